"""Recolouring a whole image, as a uniform absorbing layer would, so that its skin has a standard colour.

Features and style losses are measured after it, so that they don't depend on the tone. It is not how dark skin looks.
"""

import cv2
import numpy as np

from phototype.images import shrink_to
from phototype.skin.colour import LINEAR, lab_to_linear, to_lab, to_pixels
from phototype.skin.phototypes import Lab
from phototype.skin.regions import REGION_SIDE, Regions, sample

# Light that bounces off the surface never meets the pigment. It keeps shadows from crushing to black.
SURFACE_REFLECTION = 0.015


def _surface(linear: np.ndarray) -> np.ndarray:
    # Fades out near black, so that a dermatoscope's corners stay black.
    return SURFACE_REFLECTION * linear / (linear + SURFACE_REFLECTION)


def _shift_linear(linear: np.ndarray, skin: np.ndarray, target: np.ndarray) -> np.ndarray:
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


def recolour(pixels: np.ndarray, skin: Lab, target: Lab) -> np.ndarray:
    """Shift an 8-bit image so that the colour `skin` lands on `target`."""
    # It acts on each channel alone, so its 256 results for each are all there is to work out.
    return cv2.LUT(pixels, to_pixels(_shift_linear(LINEAR[:, None], lab_to_linear(skin), lab_to_linear(target)))[None])


def shift_image(pixels: np.ndarray, skin: np.ndarray, target: Lab) -> np.ndarray:
    """Shift an 8-bit image so that the mean L*a*b* of its `skin` pixels (n × 3) becomes `target`."""
    colour = to_lab(skin).mean(axis=0)
    # Clipped highlights and uneven skin pull the mean off target, so aim once more, past the miss.
    miss = to_lab(recolour(skin[None], colour, target))[0].mean(axis=0) - target
    return recolour(pixels, colour, target - miss)
