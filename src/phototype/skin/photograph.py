"""One photograph, taken apart once and then rendered in any tone."""

import math
from collections.abc import Iterable

import cv2
import numpy as np

from phototype.images import resize, shrink_to
from phototype.skin.colour import lab_to_linear, linear_to_lab, to_lab, to_linear, to_pixels
from phototype.skin.detail import MIN_CORRELATION, LesionDetail
from phototype.skin.finder import FoundSkin, log_light
from phototype.skin.looks import LOOKS, MELANIN, MODALITIES, Look, constants, recorded_melanin
from phototype.skin.phototypes import Lab
from phototype.skin.regions import REGION_SIDE, Regions, find_regions, grow
from phototype.skin.rendering import flushed, guess_melanin, locate_skin, render, take_apart

# A larger photograph is rendered at this size, and its own pixels then take the same change.
_RENDER_SIDE = 800
# Keeps the ratio of two near-black levels steady.
_FLOOR = 8
# With more `doubt` than this, the skin finder is often wrong.
MAX_DOUBT = 0.15
# The shares of its effects that a rendering tries in turn, until the lesion's correlation clears its limit by this.
_RESTRAINTS, _MARGIN = (1, 0.7, 0.45, 0.25), 0.015


class Photograph:
    """An 8-bit image with its skin found. `lesion` is its mask and `phototype` its recorded one, if it has those.

    `looks` are those that it may be given, if not the built-in ones.
    Its `skin` (from 0 to 1), its `regions` and its `lab` are at the size of `REGION_SIDE`.
    """

    def __init__(
        self,
        pixels: np.ndarray,
        modality: str,
        lesion: np.ndarray | None = None,
        phototype: str = "",
        looks: Iterable[Look] = (),
    ) -> None:
        self.pixels, self.modality, self.has_mask = pixels, modality, lesion is not None
        self._working, self._small = shrink_to(pixels, _RENDER_SIDE), shrink_to(pixels, REGION_SIDE)
        self.lab, linear = to_lab(self._small), _as_planes(to_linear(self._working))
        self._constants = own = {name: values[MODALITIES.index(modality)][None] for name, values in constants().items()}
        found = locate_skin(linear, own)
        self.skin, self._typical = (resize(each[0, 0], self._small.shape) for each in (found.skin, found.healthy()))
        self.regions = self.regions_with(lesion)
        healthy = self.regions.skin.astype(np.float32)[None, None] if self.regions.has_skin else None
        self._layers = take_apart(linear, found, own, healthy)
        self.doubt = found.doubt().item() if _could_be_skin(self.skin_colour()) else math.inf
        """The area that might or might not be skin, over the skin's own."""
        recorded = recorded_melanin(phototype)
        self.melanin = guess_melanin(self._layers).item() if recorded is None else recorded
        self._is_dark = recorded is not None and recorded >= MELANIN["V"]
        self.spare_correlation = self._spare_lesion(found, looks or LOOKS[modality].values()) - MIN_CORRELATION
        """How far the lesion's correlation is above its limit, in the tone that changes it most."""

    def _spare_lesion(self, found: FoundSkin, looks: Iterable[Look]) -> float:
        """Gloss and fading redness can outweigh a lesion's own detail. Where they would, it gets less of them."""
        detail, whole, kept = LesionDetail(self.lab, self.regions.lesion), self._layers, 1.0
        furthest = max(looks, key=lambda look: abs(look.melanin - self.melanin))
        for share in _RESTRAINTS if detail.exists else ():
            if share < 1:
                self._layers = whole.restrained(share, found.matte(log_light(whole.linear)))
            kept = detail.correlation(to_lab(self.render(furthest, furthest.colour)))
            if kept >= MIN_CORRELATION + _MARGIN:
                break
        return kept

    def regions_with(self, lesion: np.ndarray | None) -> Regions:
        """The regions, given a mask or none. Their `field` is all the skin, healthy or not."""
        field = ~grow(self.skin < 0.5, max(self._small.shape) / 80)
        # The lesion finder takes the frame's edge for skin, unless it is black.
        regions = find_regions(self._small if field.all() else self._small * field[..., None], lesion)
        if self.modality == "dermoscopic":
            return regions
        # Detail is judged clear of the skin's outline, whose contrast with the backdrop is meant to change.
        inner, typical = ~grow(~field, max(field.shape) / 60), field & (self._typical > 0.35)
        if lesion is not None:
            return Regions(regions.lesion, typical & ~regions.lesion, field)
        # A rash has no outline to find, so then all the skin is what must keep its detail.
        found = regions.lesion & inner
        outlined = found.any() and (typical & ~found).sum() > 0.3 * typical.sum()
        return Regions(found, typical & ~found, field) if outlined else Regions(inner, typical, field)

    @property
    def matte(self) -> np.ndarray:
        """How much of each pixel takes melanin, at the size that it is rendered at."""
        return self._layers.matte[0, 0]

    def skin_colour(self) -> Lab:
        """The healthy skin's mean L*a*b*."""
        lightness, a, b = linear_to_lab(self._layers.skin_colour().ravel()).tolist()
        return lightness, a, b

    def contrast(self) -> float:
        """The strength of the healthy skin's grain."""
        return float(self._layers.contrast().item())

    def target(self, look: Look, place: np.ndarray) -> Lab:
        """The look's colour at a `place` in its range, unless that would take away what the photograph shows."""
        if not any(look.spread):
            return look.colour
        if self._is_dark:
            # Real dark skin must not come out lighter in its own tone, so its variants keep its exposure.
            own = min(LOOKS[self.modality].values(), key=lambda each: abs(each.melanin - self.melanin))
            place = np.minimum(place, [max(-2, (self.skin_colour()[0] - own.colour[0]) / own.spread[0]), 1, 1])
        colour = lab_to_linear(look.target(place)).reshape(1, 3, 1, 1)
        redder = flushed(colour, self._layers.skin_colour(), np.float32(look.melanin), self._constants)
        if np.array_equal(redder, colour):
            return look.target(place)
        lightness, a, b = linear_to_lab(redder.ravel()).astype(float).round(2).tolist()
        return lightness, a, b

    def render(self, look: Look, target: Lab) -> np.ndarray:
        """The photograph with a look's melanin and healthy skin of the colour `target`, before `enlarge`."""
        colour, added = lab_to_linear(target).reshape(1, 3, 1, 1), np.full((1,) * 4, look.melanin - self.melanin, "f4")
        linear = render(self._layers, colour, added, None if look.contrast == 1 else look.contrast)
        return cv2.merge([to_pixels(plane) for plane in linear[0]])

    def enlarge(self, rendered: np.ndarray) -> np.ndarray:
        """What `render` gave, at the photograph's own size."""
        return rendered if self._working is self.pixels else scale_levels(self.pixels, gain(self._working, rendered))


def gain(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The factor that takes each level of `before` to `after`."""
    return (after + np.float32(_FLOOR)) / (before + np.float32(_FLOOR))


def scale_levels(pixels: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Apply a `gain` of any size to an image, which keeps all its own detail."""
    factors = resize(factors, pixels.shape)
    return cv2.addWeighted(
        cv2.multiply(pixels, factors, dtype=cv2.CV_32F), 1, factors, _FLOOR, -_FLOOR, dtype=cv2.CV_8U
    )


def _could_be_skin(colour: Lab) -> bool:
    """The finder takes the commonest colour for skin, even in a picture that has none."""
    lightness, a, b = colour
    return lightness > 6 and a > -14 and b > -30 and math.hypot(a, b) > 0.5


def _as_planes(image: np.ndarray) -> np.ndarray:
    return np.stack(cv2.split(image))[None]
