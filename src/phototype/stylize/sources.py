"""A source image made ready for its variants: its regions, pigment shifts and Gatys canvas."""

import math

import cv2
import numpy as np

from phototype.images import aspect, read_image, read_image_and_mask, resize, shrink_to
from phototype.skin.phototypes import Lab
from phototype.skin.pigment import shift_image, skin_sample
from phototype.skin.regions import REGION_SIDE, Regions, distance_from, find_lesion, find_regions
from phototype.stylize.settings import StylizeSettings

# Every image is worked on in one of three landscape shapes, so a compiled step is never compiled again.
_CANVAS_ASPECTS = (1, 4 / 3, 16 / 9)
# How far from a mask texture starts and how far it takes to fade in, as shares of the longer side.
# A found mask often misses a lesion's faint edge, so it is drawn generously and texture keeps its distance.
_EXACT_FADE, _FOUND_FADE = (0, 10 / 512), (6 / 512, 60 / 512)
_FOUND_STRICTNESS = 0.75


class Source:
    def __init__(self, pixels: np.ndarray, lesion: np.ndarray | None = None, *, use_mask: bool = True) -> None:
        """Without `use_mask`, `lesion` serves only to score, and the variants are made from a found mask."""
        self.pixels, self._lesion = pixels, lesion
        self._found = lesion is None or not use_mask
        self._small = shrink_to(pixels, REGION_SIDE)
        self.regions = find_regions(self._small, None if self._found else lesion)
        self._skin = skin_sample(self._small, self.regions)

    @classmethod
    def read(cls, image: str, mask: str = "", *, use_mask: bool = True) -> "Source":
        return cls(*read_image_and_mask(image, mask), use_mask=use_mask) if mask else cls(read_image(image))

    def scoring_regions(self) -> Regions:
        return find_regions(self._small, self._lesion) if self._found and self._lesion is not None else self.regions

    def shifted(self, target: Lab, pixels: np.ndarray | None = None) -> np.ndarray:
        """The pigment shift of the source, or of `pixels` if they are the source at another size."""
        return shift_image(self.pixels if pixels is None else pixels, self._skin, target)

    def canvas(self, settings: StylizeSettings) -> tuple[np.ndarray, np.ndarray]:
        """The source and its guide at the working size."""
        if settings.recipe == "paper":
            shape = (settings.size, settings.size)
            return self._to_canvas(self.pixels, shape), np.ones(shape, np.float32)
        stretch = abs(math.log(aspect(self.pixels)))
        nearest = min(_CANVAS_ASPECTS, key=lambda ratio: abs(math.log(ratio) - stretch))
        shape = (round(settings.size / nearest), settings.size)
        ramp = _fade(self.regions.lesion | ~self.regions.field, *_EXACT_FADE)
        if self._found:
            ramp *= _fade(find_lesion(self._small, _FOUND_STRICTNESS), *_FOUND_FADE)
        return self._to_canvas(self.pixels, shape), self._to_canvas(ramp, shape)

    def add_change(self, base: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Lay the canvas's change over a full-size image, so that what Gatys held keeps all its detail."""
        return cv2.add(base, resize(self._landscape(change), base.shape), dtype=cv2.CV_8U)

    def _to_canvas(self, pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        return self._landscape(resize(pixels, shape[::-1] if aspect(self.pixels) < 1 else shape))

    def _landscape(self, pixels: np.ndarray) -> np.ndarray:
        """Transposes if the source is upright; a second call turns it back."""
        return cv2.transpose(pixels) if aspect(self.pixels) < 1 else pixels


def _fade(held: np.ndarray, margin: float, length: float) -> np.ndarray:
    return np.clip((distance_from(held) / max(held.shape) - margin) / length, 0, 1)
