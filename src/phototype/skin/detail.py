"""A lesion's detail, which every variant must keep."""

import math

import cv2
import numpy as np

from phototype.images import resize, scale_to
from phototype.skin.regions import REGION_SIDE

MIN_CORRELATION = 0.93


def band_pass(lightness: np.ndarray) -> np.ndarray:
    """The detail of an image whose longer side is `REGION_SIDE`."""
    return cv2.blur(lightness, (3, 3)) - cv2.blur(lightness, (25, 25))


class LesionDetail:
    """The band-passed L* inside a source's `lesion`. Images are given as L*a*b*, of any size."""

    def __init__(self, source: np.ndarray, lesion: np.ndarray) -> None:
        self._inside = scale_to(lesion, REGION_SIDE)
        self.exists = bool(self._inside.any())
        self._own = self._of(source) if self.exists else np.zeros(0)

    def correlation(self, variant: np.ndarray) -> float:
        """From 1, where the variant has the source's detail at any strength, down to −1."""
        first, second = self._own, self._of(variant)
        spread = math.sqrt(float((first * first).sum()) * float((second * second).sum()))
        return float((first * second).sum()) / spread if spread else float(np.array_equal(first, second))

    def _of(self, lab: np.ndarray) -> np.ndarray:
        detail = band_pass(resize(cv2.extractChannel(lab, 0), self._inside.shape))[self._inside]
        return detail - detail.mean()
