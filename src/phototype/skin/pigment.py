"""The pigment shift: a uniform absorbing layer, like epidermal melanin, that brings skin to a target colour.

Each channel is scaled in linear light, so a lesion darkens with the skin round it.
"""

from typing import Any, TypeVar

import cv2
import numpy as np

from phototype.images import shrink_to
from phototype.skin.colour import LINEAR, lab_to_linear, to_lab, to_pixels
from phototype.skin.phototypes import Lab
from phototype.skin.regions import REGION_SIDE, Regions, sample

# NumPy arrays and torch tensors alike.
Array = TypeVar("Array", bound=Any)

# Light that bounces off the surface never meets the pigment. It keeps shadows from crushing to black.
SURFACE_REFLECTION = 0.015


def _surface(linear: Array) -> Array:
    # Fades out near black, so that a dermatoscope's corners stay black.
    return SURFACE_REFLECTION * linear / (linear + SURFACE_REFLECTION)


def shift_linear(linear: Array, skin: Array, target: Array) -> Array:
    """Linear light with the pigment changed so that the colour `skin` lands on `target`."""
    skin_surface = _surface(skin)
    gain = (target - skin_surface).clip(0) / (skin - skin_surface).clip(1e-4)
    return (gain * linear + (1 - gain) * _surface(linear)).clip(0, 1)


def skin_sample(pixels: np.ndarray, regions: Regions) -> np.ndarray:
    """Pixels of the healthy skin or, where the lesion leaves too little, of the image's lightest fifth."""
    small = shrink_to(pixels, REGION_SIDE)
    if regions.has_skin:
        return sample(small, regions.skin, 2000)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    return sample(small, grey >= np.percentile(grey, 80), 2000)


def shift_image(pixels: np.ndarray, skin: np.ndarray, target: Lab) -> np.ndarray:
    """Shift an 8-bit image so that the mean L*a*b* of its `skin` pixels (n × 3) becomes `target`."""
    skin_colour = lab_to_linear(to_lab(skin).mean(axis=0))

    def table(aim: np.ndarray) -> np.ndarray:
        """The shift acts on each channel alone, so its 256 results for each are all there is to work out."""
        return to_pixels(shift_linear(LINEAR[:, None], skin_colour, lab_to_linear(aim)))[None]

    # Clipped highlights and uneven skin pull the mean off target, so aim once more, past the miss.
    aim = np.asarray(target)
    miss = to_lab(cv2.LUT(skin[None], table(aim)))[0].mean(axis=0) - aim
    return cv2.LUT(pixels, table(aim - miss))
