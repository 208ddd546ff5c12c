// Shrinks the photo before it is sent. Drawing it anew also drops its location and other metadata.
const input = document.querySelector("input[type=file]");
const preview = document.querySelector("#preview");
const send = document.querySelector("#send");

input.addEventListener("change", async () => {
  if (!input.files.length) return;
  send.disabled = true;
  try {
    const photo = await createImageBitmap(input.files[0]);
    const scale = Math.min(1, input.dataset.side / Math.max(photo.width, photo.height));
    const canvas = document.createElement("canvas");
    canvas.width = Math.round(photo.width * scale);
    canvas.height = Math.round(photo.height * scale);
    const context = canvas.getContext("2d");
    context.imageSmoothingQuality = "high";
    context.drawImage(photo, 0, 0, canvas.width, canvas.height);
    const jpeg = await new Promise((done) => canvas.toBlob(done, "image/jpeg", 0.85));
    const files = new DataTransfer();
    files.items.add(new File([jpeg], "photo.jpg", { type: "image/jpeg" }));
    input.files = files.files;
    preview.src = URL.createObjectURL(jpeg);
    preview.hidden = false;
  } catch {
    // The browser can't read it, so it goes as it is, and the server says what is wrong.
    preview.hidden = true;
  } finally {
    send.disabled = false;
  }
});
