"""Conversions between 8-bit sRGB, linear light and CIE L*a*b* (D65)."""

from collections.abc import Sequence

import cv2
import numpy as np

_LEVELS = np.arange(256) / 255
LINEAR = np.where(_LEVELS <= 0.04045, _LEVELS / 12.92, ((_LEVELS + 0.055) / 1.055) ** 2.4).astype(np.float32)
# A table is far quicker than a search. Its steps are finer than the levels, so one comparison makes it exact.
_STEPS, _UPPER_ENDS = 8192, np.append((LINEAR[1:] + LINEAR[:-1]) / 2, np.float32(np.inf))
_NEAREST_BELOW = np.searchsorted(_UPPER_ENDS, np.arange(_STEPS + 1) / _STEPS).astype(np.uint8)


def to_linear(pixels: np.ndarray) -> np.ndarray:
    return cv2.LUT(pixels, LINEAR)


def to_lab(pixels: np.ndarray) -> np.ndarray:
    """L*a*b* of 8-bit pixels in an array of any shape that ends in 3."""
    # OpenCV's direct route from sRGB interpolates a coarse table, and is off by 0.5 in dark skin.
    rows = pixels.reshape(len(pixels) if pixels.ndim == 3 else 1, -1, 3)
    return cv2.cvtColor(to_linear(rows), cv2.COLOR_LRGB2Lab).reshape(pixels.shape)


def lab_to_linear(lab: Sequence[float] | np.ndarray) -> np.ndarray:
    colours = np.asarray(lab, np.float32)
    return cv2.cvtColor(colours.reshape(1, -1, 3), cv2.COLOR_Lab2LRGB).reshape(colours.shape)


def linear_to_lab(linear: np.ndarray) -> np.ndarray:
    """L*a*b* of linear light in an array of any shape that ends in 3."""
    return cv2.cvtColor(linear.reshape(1, -1, 3), cv2.COLOR_LRGB2Lab).reshape(linear.shape)


def to_pixels(linear: np.ndarray) -> np.ndarray:
    """The nearest 8-bit sRGB levels to linear light."""
    rows = linear.reshape(len(linear) if linear.ndim > 1 else 1, -1)
    levels = _NEAREST_BELOW.take(cv2.addWeighted(rows, _STEPS, rows, 0, -0.5, dtype=cv2.CV_16U), mode="clip")
    return (levels + (rows > cv2.LUT(levels, _UPPER_ENDS))).reshape(linear.shape)


def delta_e(first: Sequence[float] | np.ndarray, second: Sequence[float] | np.ndarray) -> float:
    """CIE76 distance."""
    return float(np.linalg.norm(np.subtract(first, second)))
