"""The pigment shift: a uniform absorbing layer, like epidermal melanin, that brings skin to a target colour.

Each channel is scaled in linear light, so a lesion darkens with the skin round it. `shift_linear` is the
whole model; the rest applies it to one 8-bit image (`shift_image`) or to a batch on a device (`ToneShift`).
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from phototype.images import shrink_to
from phototype.skin.colour import LINEAR, lab_to_linear, to_lab, to_pixels
from phototype.skin.phototypes import TARGETS, Lab
from phototype.skin.regions import REGION_SIDE, Regions, sample

# Light that bounces off the surface never meets the pigment. It keeps shadows from crushing to black.
SURFACE_REFLECTION = 0.015


def _surface(linear: Tensor) -> Tensor:
    # Fades out near black, so that a dermatoscope's corners stay black.
    return SURFACE_REFLECTION * linear / (linear + SURFACE_REFLECTION)


def shift_linear(linear: Tensor, skin: Tensor, target: Tensor) -> Tensor:
    """Linear light with the pigment changed so that the colour `skin` lands on `target`."""
    skin_surface = _surface(skin)
    gain = (target - skin_surface).clamp_min(0) / (skin - skin_surface).clamp_min(1e-4)
    return torch.lerp(_surface(linear), linear, gain).clamp(0, 1)


def skin_sample(pixels: np.ndarray, regions: Regions) -> np.ndarray:
    """Pixels of the healthy skin or, where the lesion leaves too little, of the image's lightest fifth."""
    small = shrink_to(pixels, REGION_SIDE)
    if regions.has_skin:
        return sample(small, regions.skin, 2000)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    return sample(small, grey >= np.percentile(grey, 80), 2000)


def shift_image(pixels: np.ndarray, skin: np.ndarray, target: Lab) -> np.ndarray:
    """Shift an 8-bit image so that the mean L*a*b* of its `skin` pixels (n × 3) becomes `target`."""
    levels = torch.from_numpy(LINEAR)[:, None]
    skin_colour = torch.from_numpy(lab_to_linear(to_lab(skin).mean(axis=0)))

    def table(aim: np.ndarray) -> np.ndarray:
        return to_pixels(shift_linear(levels, skin_colour, torch.from_numpy(lab_to_linear(aim))).numpy())[None]

    # Clipped highlights and uneven skin pull the mean off target, so aim once more, past the miss.
    aim = np.asarray(target)
    miss = to_lab(cv2.LUT(skin[None], table(aim)))[0].mean(axis=0) - aim
    return cv2.LUT(pixels, table(aim - miss))


def srgb_to_linear(images: Tensor) -> Tensor:
    # exp and log are several times faster than pow on a CPU.
    curve = (((images + 0.055) / 1.055).log() * 2.4).exp()
    return torch.where(images <= 0.04045, images / 12.92, curve)


def linear_to_srgb(linear: Tensor) -> Tensor:
    curve = 1.055 * (linear.clamp_min(1e-6).log() / 2.4).exp() - 0.055
    return torch.where(linear <= 0.0031308, linear * 12.92, curve)


def estimate_skin(images: Tensor) -> Tensor:
    """The linear colour of each image's skin (n × 3 × 1 × 1), with no mask and no host sync.

    Lesions, hair and corners are mostly darker than skin and glare is lighter, so this averages the pixels
    between the 55th and 90th percentiles of brightness.
    """
    step = max(1, min(images.shape[-2:]) // 24)
    colours = srgb_to_linear(images[..., ::step, ::step].flatten(2))
    order = colours.sum(1, keepdim=True).argsort(2)
    count = order.shape[2]
    lighter = order[..., int(0.55 * count) : int(0.9 * count) + 1]
    return colours.gather(2, lighter.expand(-1, 3, -1)).mean(2)[..., None, None]


class ToneShift(nn.Module):
    """Augmentation for a batch (n × 3 × h × w, sRGB from 0 to 1) on any device.

    With probability `p` an image's skin moves to a tone drawn from the continuous range that runs through
    `targets`. Like dropout, it does nothing in evaluation mode.
    """

    path: Tensor

    def __init__(self, p: float = 0.5, targets: Sequence[Lab] = tuple(TARGETS.values())) -> None:
        super().__init__()
        self.p = p
        # The range runs a little past both ends, so that the end tones are not the rarest.
        lab = np.array(targets, np.float32)
        ends = lab[[0, -1]] + 0.5 * (lab[[0, -1]] - lab[[min(1, len(lab) - 1), max(-2, -len(lab))]])
        points = np.concatenate([ends[:1], lab, ends[1:]])
        stops = np.r_[-0.5, np.arange(len(lab)), len(lab) - 0.5]
        along = np.linspace(stops[0], stops[-1], 1024)
        path = np.stack([np.interp(along, stops, channel) for channel in points.T], axis=1)
        self.register_buffer("path", torch.from_numpy(lab_to_linear(path)), persistent=False)

    def shift(self, images: Tensor, tones: Tensor) -> Tensor:
        """Shift each image to its tone, from 0 (lightest) to 1 (darkest)."""
        target = self.path[(tones * (len(self.path) - 1)).long()][..., None, None]
        return linear_to_srgb(shift_linear(srgb_to_linear(images), estimate_skin(images), target))

    def forward(self, images: Tensor, allowed: Tensor | None = None) -> Tensor:
        """`allowed` (n booleans) marks the images that may be shifted."""
        if not self.training:
            return images
        chance, tones = torch.rand(2, len(images), device=images.device)
        chosen = chance < self.p if allowed is None else (chance < self.p) & allowed
        return torch.where(chosen[:, None, None, None], self.shift(images, tones), images)
