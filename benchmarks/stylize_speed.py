"""stylize beside its baselines: the Gatys step, files to files, the pigment method, and memory."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import command, in_own_process, parse, released_command, seconds, versus
from safetensors.torch import save_file
from torch.nn import functional
from torchvision.models import vgg

from phototype.data import load_data, write_manifest
from phototype.images import decode_own, encode_image, read_image_and_mask
from phototype.networks.devices import pick_device
from phototype.networks.vgg import VggFeatures
from phototype.progress import map_ahead
from phototype.skin.photograph import Photograph
from phototype.skin.phototypes import COLORIMETER
from phototype.skin.regions import find_regions
from phototype.stylize import StylizeSettings, stylize
from phototype.stylize.canvas import Canvas
from phototype.stylize.gatys import Gatys
from phototype.stylize.scores import Scorer

GPU = torch.cuda.is_available()
STEPS = 15 if GPU else 5


def seeded_vgg19():
    """Speed does not depend on the weights' values."""
    torch.manual_seed(0)
    layers = vgg.make_layers(vgg.cfgs["E"])[:30].requires_grad_(False)
    for weight in (layer.weight for layer in layers if isinstance(layer, torch.nn.Conv2d)):
        torch.nn.init.kaiming_normal_(weight)
    return layers


def plain_step_seconds():
    """The usual loop: fp32, one image, targets computed once, and no layer past relu5_1."""
    layers = seeded_vgg19().to("cuda" if GPU else "cpu")

    def measure(image):
        found = [image]
        for layer in layers:
            found.append(layer(found[-1]))
        flat = [found[place + 1][0].flatten(1) for place in (1, 6, 11, 20, 29)]
        return found[23], [rows @ rows.T / rows.shape[1] for rows in flat]

    pixels, style = torch.rand(2, 1, 3, 512, 512, device=layers[0].weight.device)
    content_target, style_targets = measure(pixels)[0], measure(style)[1]
    optimizer = torch.optim.SGD([pixels := pixels.clone().requires_grad_()], 1e-9)

    def step():
        content, grams = measure(pixels)
        loss = functional.mse_loss(content, content_target) + sum(map(functional.mse_loss, grams, style_targets))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()

    step()
    return seconds(step, STEPS)


def tuned_step_seconds(weights, sources=60_000, **values):
    """A whole run over its steps, so it includes the copies to and from the device."""
    settings = StylizeSettings(steps=STEPS, **values)
    gatys = Gatys(VggFeatures.pretrained("vgg19", weights), settings, pick_device(), sources)
    start, style = np.random.default_rng(0).integers(0, 256, (2, 512, 512, 3), np.uint8)
    guide = np.ones((512, 512), np.float32)
    batch = [Canvas(start, guide, gatys.style_grams(style, guide))] * gatys.batch_size
    gatys.submit(batch)[0]()
    # Several batches back to back, as in a job, and long enough for a GPU to reach its power limit.
    batches = batch * (10 if GPU else 1)
    return seconds(lambda: gatys.submit(batches)[-1](), 3 if GPU else 1) / STEPS / len(batches)


def decoding_scoring_and_encoding(rows):
    """The pigment method's work without any finding of skin or rendering, which are done before the clock starts."""
    photographs = [
        Photograph(pixels, "dermoscopic", mask)
        for pixels, mask in map(read_image_and_mask, rows["image"], rows["mask"])
    ]

    def work(job):
        pixels, mask = read_image_and_mask(*job[1:])
        scorer = Scorer(job[0], find_regions(pixels, mask))
        return [scorer.score(decode_own(encode_image(pixels)), target) for target in COLORIMETER.values()]

    return lambda: list(map_ahead(work, zip(photographs, rows["image"], rows["mask"], strict=True)))


def main(scratch):
    options = parse(__doc__, "step", "files", "pigment", "memory")
    full_size, weights = options.data / "ham10000_full_size", scratch / "vgg19.safetensors"
    full_size = full_size if full_size.is_dir() else options.data / "ham10000"
    save_file(seeded_vgg19().state_dict(prefix="features."), weights)
    print(torch.cuda.get_device_name() if GPU else "No GPU")
    if "step" in options.only:
        # In a process of its own, so that it gains nothing from our allocator's settings.
        plain = 1000 * float(in_own_process(__file__, "plain")[2][-1])
        others = {"a short job": {"sources": 12}} if GPU else {"fp32": {"precision": "fp32"}}
        for name, values in ({"default": {}} | others).items():
            tuned = 1000 * tuned_step_seconds(weights, **values)
            versus(f"Gatys step, VGG19, 512², {name}", tuned, plain, "ms", "plain fp32 loop")
    if "files" in options.only:
        # Links make the full-size images go round a job that is long enough for a GPU.
        table = pd.concat([load_data(full_size)] * 15).head(1000 if GPU else 2)
        links = [scratch / f"{number}.jpg" for number in range(len(table))]
        for link, image in zip(links, table["image"], strict=True):
            link.symlink_to(image)
        manifest = write_manifest(table.assign(image=list(map(str, links)), split="train"), scratch / "links.csv")
        arguments = ("stylize", manifest, "--weights", weights, "--out")
        ours = 6 * len(table) / command(*arguments, scratch / "gatys")[0]
        before = 6 * len(table) / released_command(scratch / "release", *arguments, scratch / "released")[0]
        versus("The Gatys command, VGG19, default settings", ours, before, "variants a second", "0.1.0", True)
    if "pigment" in options.only:
        settings, outs = StylizeSettings(method="pigment", limit=70), (scratch / f"pigment-{n}" for n in range(3))
        ours = seconds(lambda: stylize(full_size, next(outs), settings), 3)
        floor = seconds(decoding_scoring_and_encoding(load_data(full_size).head(70)), 3)
        print(
            f"Pigment, 420 variants and the report: {ours:.2f} s; "
            f"decode, score and encode {floor:.2f} s; {ours / floor:.2f}×"
        )
    if "memory" in options.only:
        for count in (100, 10_000):
            arguments = ("--method", "pigment", "--limit", count, "--out", scratch / str(count))
            taken, peak = command("stylize", options.data / "ham10000", *arguments)
            print(f"Pigment, {count:,} images: {taken:.0f} s, peak {peak:.0f} MB")


if __name__ == "__main__":
    if sys.argv[1:] == ["plain"]:
        print(plain_step_seconds())
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(Path(folder))
