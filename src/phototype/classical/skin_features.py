"""The psoriasis system's 87 features of a patch of skin: 60 of texture, 24 of colour, redness and chaoticness."""

import cv2
import numpy as np

from phototype.classical.texture import FAMILIES
from phototype.images import MIN_SIDE, resize, shrink_to
from phototype.skin.colour import to_lab

SIDE = 256
_BOXES = np.array([2, 4, 8])


def skin_features(pixels: np.ndarray) -> dict[str, float]:
    """A larger image is first shrunk to `SIDE`."""
    pixels = shrink_to(pixels, SIDE)
    pixels = resize(pixels, tuple(max(MIN_SIDE, side) for side in pixels.shape[:2]))
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    features = {
        f"{family}_{name}": value for family, measure in FAMILIES.items() for name, value in measure(grey).items()
    }
    features |= colour(pixels)
    features["redness_to_green"], features["redness_to_blue"] = (
        features["rgb_r_mean"] / max(features[f"rgb_{other}_mean"], 1) for other in "gb"
    )
    features["chaoticness"] = box_counting_dimension(grey)
    return {name: float(value) for name, value in features.items()}


def colour(pixels: np.ndarray) -> dict[str, float]:
    fractions = pixels.astype(np.float32) / 255
    hsv = cv2.cvtColor(fractions, cv2.COLOR_RGB2HSV)
    # Skin's hue lies either side of red, so the circle is cut at cyan.
    hsv[..., 0] -= 360 * (hsv[..., 0] > 180)
    spaces = {
        ("rgb", "r", "g", "b"): pixels,
        ("hsv", "h", "s", "v"): hsv,
        ("ycbcr", "y", "cr", "cb"): cv2.cvtColor(fractions, cv2.COLOR_RGB2YCrCb),
        ("lab", "l", "a", "b"): to_lab(pixels),
    }
    return {
        f"{space}_{channel}_{statistic}": value
        for (space, *channels), image in spaces.items()
        for statistic, values in zip(("mean", "deviation"), cv2.meanStdDev(image), strict=True)
        for channel, value in zip(channels, values.ravel(), strict=True)
    }


def box_counting_dimension(grey: np.ndarray) -> float:
    """The fractal dimension of the grey surface: 2 if it is flat, and nearer 3 the more chaotic it is."""
    height, width = (side - side % _BOXES[-1] for side in grey.shape)
    low = high = grey[:height, :width]
    counts = []
    for box in _BOXES:
        low, high = (
            pick(pick(v[::2, ::2], v[1::2, ::2]), pick(v[::2, 1::2], v[1::2, 1::2]))
            for pick, v in ((np.minimum, low), (np.maximum, high))
        )
        counts.append(((high - low) / box + 1).sum())
    return float(np.log(counts[0] / counts[-1]) / np.log(_BOXES[-1] / _BOXES[0]))
