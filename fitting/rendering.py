"""Fits how clinical photographs respond to melanin, and writes skin/rendering.json.

Restyling types I–II should move them as far, and the same way, as real V–VI lie from them: in the features of
ResNet-18 and DINOv2, and in plain statistics of lightness. It must also keep the skin's detail. The networks that
judge the result, EfficientNet-B0 and ConvNeXt-T, take no part.

Public dermoscopy has too little dark skin to fit on, so its constants are set by hand.
"""

import numpy as np
import timm
import torch
from shared import as_linear, fitting_half, parse, save
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from phototype.images import read_image, resize, to_square
from phototype.networks.vgg import IMAGENET_MEAN, IMAGENET_STD
from phototype.skin.colour import lab_to_linear
from phototype.skin.looks import LOOKS, MELANIN, constants
from phototype.skin.photograph import Photograph
from phototype.skin.rendering import locate_skin, render, take_apart
from phototype.skin.tone_shift import linear_to_srgb

SIDE, BATCH, LEAST_CORRELATION = 224, 12, 0.962
# Rows are brightness, red against green, and blue against green. Columns are the `parts` of `take_apart`.
TO_RGB = torch.tensor([[1, 0.7, -0.2], [1, -0.3, -0.2], [1, -0.3, 0.8]])
START = {
    "response": torch.tensor(
        [
            [0.15, 0.1, 0.2, 0, 0.15, 0.1, -0.04, 0, 0.1],
            [0, 0, 0, 0, 0, 0, -0.25, -0.05, 0.05],
            [0, 0, 0, 0, 0, 0, 0.1, 0, 0.15],
        ]
    ),
    "surface": torch.tensor([[0.03, 0.07, 0.003], [0, 0, 0], [0, 0, 0]]),
    "exposure": torch.tensor(0.35),
}
STEP_SIZES = {
    # Left free, the fit turns redness pale, so its brightness stays as it starts.
    "response": torch.tensor([[1, 0.7, 1, 1, 1, 1, 0, 0, 0.5], [0.2] * 9, [0.2] * 9]),
    "surface": torch.tensor([[0.3, 0.3, 0.03]]) * torch.tensor([[1.0], [0.1], [0.1]]),
    "exposure": torch.tensor(0.5),
}
DERMOSCOPY = {
    "response": torch.tensor(
        [
            [0.1, 0.05, 0, 0.2, 0.22, 0, -0.04, 0, 0],
            [0, 0, 0, 0, 0, 0, -0.13, 0, 0],
            [0, 0, 0, 0, 0, 0, 0.04, 0, -0.15],
        ]
    ),
    "surface": torch.tensor([[0, 0.025, 0.006], [0, 0, 0], [0, 0, 0]]),
    "exposure": torch.tensor(0.1),
}


def in_rgb(values):
    # A surface can only add light.
    return values | {"response": TO_RGB @ values["response"], "surface": (TO_RGB @ values["surface"]).abs()}


def lesion_of(path):
    """The region in which `stylize` scores a photograph's detail."""
    return resize(Photograph(read_image(path), "clinical").regions.lesion, (SIDE, SIDE))


def lightness(linear):
    return 116 * ((linear * torch.tensor([0.213, 0.715, 0.072])[:, None, None]).sum(1, True) + 0.003) ** (1 / 3) - 16


def band(planes, narrow, wide):
    first, second = (functional.avg_pool2d(planes, n, 1, n // 2, count_include_pad=False) for n in (narrow, wide))
    return first - second


class Features:
    def __init__(self):
        self.resnet = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True)
        self.dino = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=SIDE)
        for network in (self.resnet, self.dino):
            network.eval().requires_grad_(False)

    def __call__(self, linear):
        """Three groups of features, which count alike."""
        images = (linear_to_srgb(linear) - torch.tensor(IMAGENET_MEAN)[:, None, None]) / torch.tensor(IMAGENET_STD)[
            :, None, None
        ]
        stages = self.resnet(images.contiguous(memory_format=torch.channels_last))[1:]
        blocks = self.dino.forward_intermediates(images, [2, 5], norm=True, stop_early=True, intermediates_only=True)
        light = lightness(linear)
        plain = light.flatten(1).quantile(0.99, 1), light.std((1, 2, 3)), band(light, 1, 7).abs().mean((1, 2, 3)).log()
        return [
            *(torch.cat([maps.mean((2, 3)) for maps in each], 1) for each in (stages, blocks)),
            torch.stack(plain, 1),
        ]


def correlation(first, second, weights):
    first, second = (band(lightness(linear), 1, 11) * weights for linear in (first, second))
    return functional.cosine_similarity(first.flatten(1), second.flatten(1))


def main():
    options, rng, features = parse(__doc__, steps=100), np.random.default_rng(0), Features()
    half = fitting_half(options.data)
    light, dark = (half[half["phototype"].isin(tones)] for tones in (["I", "II"], ["V", "VI"]))
    chances = light["label"].map(dark["label"].value_counts() / light["label"].value_counts()).fillna(0) ** 0.7
    light = light.sample(360, weights=chances, replace=True, random_state=0)
    sources, real = (as_linear(to_square(read_image(path), SIDE) for path in rows["image"]) for rows in (light, dark))
    lesions = torch.from_numpy(np.array([lesion_of(path) for path in light["image"]]))[:, None]
    with torch.no_grad():
        before, wanted = (
            [torch.cat(group) for group in zip(*map(features, images.split(16)), strict=True)]
            for images in (sources, real)
        )
    scales = [torch.cat(pair).std(0) + 1e-3 for pair in zip(before, wanted, strict=True)]
    before, wanted = ([group / scale for group, scale in zip(each, scales, strict=True)] for each in (before, wanted))
    gaps = [after.mean(0) - first.mean(0) for first, after in zip(before, wanted, strict=True)]
    is_dark = np.arange(len(light) + len(dark)) >= len(light)
    axes = [
        torch.tensor(LogisticRegression(C=0.01, max_iter=500).fit(torch.cat(pair), is_dark).coef_[0]).float()
        for pair in zip(before[:2], wanted[:2], strict=True)
    ]

    moves = {name: torch.zeros_like(value, requires_grad=True) for name, value in START.items()}
    optimizer = torch.optim.Adam(moves.values(), 0.035, betas=(0.8, 0.98))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    finder = {name: torch.from_numpy(values[:1]) for name, values in constants().items()}
    misses = [torch.zeros_like(gap) for gap in gaps]

    def fitted():
        return in_rgb({name: START[name] + STEP_SIZES[name] * moves[name] for name in START})

    for step in range(options.steps):
        rows, looks = (
            rng.choice(len(light), BATCH, replace=False),
            [LOOKS["clinical"][tone] for tone in ("V", "VI")] * (BATCH // 2),
        )
        colours = torch.from_numpy(lab_to_linear([look.target(rng.triangular(-1, 0, 1, 3)) for look in looks]))
        added = (
            torch.tensor([look.melanin for look in looks])
            - torch.tensor(light["phototype"].iloc[rows].map(MELANIN).to_numpy()).float()
        )
        values = finder | {name: torch.atleast_2d(value)[None] for name, value in fitted().items()}
        skin = locate_skin(sources[rows], values)
        layers = take_apart(sources[rows], skin, values)
        variants = render(layers, colours[..., None, None], added[:, None, None, None]).clamp(0, 1)
        found = [
            (group / scale - first[rows]).mean(0) - gap
            for group, scale, first, gap in zip(features(variants), scales, before, gaps, strict=True)
        ]
        # Against earlier batches' misses, so that one batch's noise is not taken for a miss.
        distances = [miss @ earlier / (gap @ gap) for miss, earlier, gap in zip(found, misses, gaps, strict=True)]
        misses = [earlier.lerp(miss.detach(), 0.2) for miss, earlier in zip(found, misses, strict=True)]
        short = torch.stack([-(miss @ axis) / (gap @ axis) for miss, axis, gap in zip(found, axes, gaps, strict=False)])
        kept = correlation(sources[rows], variants, lesions[rows])
        loss = 2 * (distances[0] + distances[1]) + 0.6 * distances[2] + 0.8 * (short + 0.1).clamp_min(0).mean()
        loss = loss + 70 * (LEAST_CORRELATION - kept).clamp(0, 0.08).mean()
        loss = loss + 0.1 * sum(move.square().sum() for move in moves.values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 10 == 9:
            left = [round(float(miss @ miss / (gap @ gap)), 2) for miss, gap in zip(misses, gaps, strict=True)]
            print(
                f"{step + 1}: gaps left {left}, short of dark {short.mean():.2f}, detail {kept.median():.3f}",
                flush=True,
            )
    # Under a dermatoscope, skin that is pink all over owes that to the light.
    save("rendering.json", {"clinical": fitted() | {"flush": 1}, "dermoscopic": in_rgb(DERMOSCOPY) | {"flush": 0}})


if __name__ == "__main__":
    main()
