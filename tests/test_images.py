import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from phototype.errors import UnreadableImageError
from phototype.images import decode_own, encode_image, find_images, read_image, read_image_and_mask
from phototype.skin.regions import find_regions


def distance(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize(
    ("mode", "name", "tolerance"),
    [("RGBA", "x.png", 0), ("P", "x.png", 2), ("CMYK", "x.tif", 0), ("CMYK", "x.jpg", 3), ("RGB", "x.JPG", 3)],
)
def test_every_colour_mode_gives_the_same_picture(tmp_path, lesion, mode, name, tolerance):
    image = Image.fromarray(lesion.pixels)
    (image.quantize(256) if mode == "P" else image.convert(mode)).save(tmp_path / name)
    assert distance(read_image(tmp_path / name), lesion.pixels) <= tolerance


@pytest.mark.parametrize("name", ["x.png", "x.tif"])
def test_grey_is_the_same_in_8_and_16_bits(tmp_path, lesion, name):
    grey = lesion.pixels[..., 1]
    for values in (grey, grey.astype(np.uint16) * 257):
        Image.fromarray(values).save(tmp_path / name)
        assert np.array_equal(read_image(tmp_path / name), np.dstack([grey] * 3))


def test_16_bit_colour(tmp_path, lesion):
    import cv2

    cv2.imwrite(str(tmp_path / "x.png"), lesion.pixels[..., ::-1].astype(np.uint16) * 257)
    assert np.array_equal(read_image(tmp_path / "x.png"), lesion.pixels)


def test_an_embedded_profile_is_applied(tmp_path, lesion):
    # sRGB with its red and blue primaries exchanged.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    Image.fromarray(lesion.pixels[..., ::-1]).save(tmp_path / "x.png", icc_profile=swapped)
    assert distance(read_image(tmp_path / "x.png"), lesion.pixels) < 1


def test_transparent_pixels_are_not_skin(tmp_path, lesion):
    alpha = np.full((150, 200), 255, np.uint8)
    alpha[60:90, 5:30] = alpha[:, 180:] = 0
    Image.fromarray(np.dstack([lesion.pixels, alpha])).save(tmp_path / "x.png")
    regions = find_regions(read_image(tmp_path / "x.png"))
    assert regions.has_skin
    assert not regions.skin[alpha == 0].any()


@pytest.mark.parametrize(("turn", "quarters"), [(6, 1), (8, 3), (3, 2)])
def test_a_mask_turns_with_its_image(tmp_path, lesion, turn, quarters):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = turn
    Image.fromarray(np.rot90(lesion.pixels, quarters)).save(tmp_path / "x.jpg", exif=exif, quality=95)
    Image.fromarray(np.rot90(lesion.mask, quarters)).save(tmp_path / "mask.png")
    pixels, mask = read_image_and_mask(tmp_path / "x.jpg", tmp_path / "mask.png")
    assert distance(pixels, lesion.pixels) < 3
    assert np.array_equal(mask, lesion.mask)


def test_masks_with_an_inverted_palette_or_levels_0_and_1(tmp_path, lesion):
    Image.fromarray(lesion.pixels).save(tmp_path / "x.png")
    inverted = Image.fromarray((~lesion.mask).astype(np.uint8))
    inverted.putpalette([255, 255, 255, 0, 0, 0])
    for mask in (inverted, Image.fromarray(lesion.mask.astype(np.uint8))):
        mask.save(tmp_path / "mask.png")
        assert np.array_equal(read_image_and_mask(tmp_path / "x.png", tmp_path / "mask.png")[1], lesion.mask)


def test_bad_files_are_named_with_their_cause(tmp_path, lesion):
    (tmp_path / "cut.jpg").write_bytes(encode_image(lesion.pixels)[:3000])
    (tmp_path / "text.jpg").write_text("hello")
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    causes = {"cut.jpg": "truncated", "text.jpg": "not a JPEG", "gone.jpg": "missing", "huge.png": "64 megapixels"}
    for name, cause in causes.items():
        with pytest.raises(UnreadableImageError, match=f"{name}.*{cause}"):
            read_image(tmp_path / name)


@pytest.mark.parametrize("format", ["jpeg", "png"])
def test_a_description_is_stored_in_the_file(lesion, format):
    with Image.open(io.BytesIO(encode_image(lesion.pixels, format, description="Synthetic"))) as image:
        assert image.getexif()[ExifTags.Base.ImageDescription] == "Synthetic"


@pytest.mark.parametrize("format", ["jpeg", "png"])
def test_the_quick_decoder_gives_the_readers_pixels(lesion, format):
    content = encode_image(lesion.pixels, format, description="Synthetic")
    assert np.array_equal(decode_own(content), read_image(io.BytesIO(content)))


def test_system_files_are_not_images(tmp_path):
    for name in ("a.JPG", "._a.JPG", ".DS_Store", "Thumbs.db", ".hidden/b.jpg", "__MACOSX/._a.JPG", "[x]/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / "[x]/c.png", tmp_path / "a.JPG"]
