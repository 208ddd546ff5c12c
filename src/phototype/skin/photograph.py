"""One photograph, taken apart once and then rendered in any tone."""

import math

import cv2
import numpy as np

from phototype.images import resize, shrink_to
from phototype.skin.colour import lab_to_linear, linear_to_lab, to_lab, to_linear, to_pixels
from phototype.skin.detail import MIN_CORRELATION, LesionDetail
from phototype.skin.finder import FoundSkin, log_light
from phototype.skin.looks import LOOKS, MODALITIES, Look, constants, recorded_melanin
from phototype.skin.phototypes import Lab
from phototype.skin.regions import REGION_SIDE, Regions, find_regions, grow
from phototype.skin.rendering import guess_melanin, locate_skin, render, take_apart

# A larger photograph is rendered at this size, and its own pixels then take the same change.
_RENDER_SIDE = 800
# Keeps the ratio of two near-black levels steady.
_FLOOR = 8
# With more `doubt` than this, the skin finder is often wrong.
MAX_DOUBT = 0.15
_RESTRAINTS, _MARGIN = (1, 0.7, 0.45), 0.015


class Photograph:
    """`lesion` is a mask, if there is one, and `phototype` the recorded one, if any."""

    def __init__(
        self, pixels: np.ndarray, modality: str, lesion: np.ndarray | None = None, phototype: str = ""
    ) -> None:
        self.pixels, self.modality, self.has_mask = pixels, modality, lesion is not None
        self._working, self._small = shrink_to(pixels, _RENDER_SIDE), shrink_to(pixels, REGION_SIDE)
        linear = _as_planes(to_linear(self._working))
        own = {name: values[MODALITIES.index(modality)][None] for name, values in constants().items()}
        found = locate_skin(linear, own)
        self.skin, self._typical = (resize(each[0, 0], self._small.shape) for each in (found.skin, found.healthy()))
        self.regions = self.regions_with(lesion)
        healthy = self.regions.skin.astype(np.float32)[None, None] if self.regions.has_skin else None
        self._layers = take_apart(linear, found, own, healthy)
        self.doubt = found.doubt().item() if _could_be_skin(self.skin_colour()) else math.inf
        """The area that might or might not be skin, over the skin's own."""
        recorded = recorded_melanin(phototype)
        self.melanin = guess_melanin(self._layers).item() if recorded is None else recorded
        self.spare_correlation = self._spare_lesion(found) - MIN_CORRELATION
        """How far the lesion's correlation is above its limit, in the tone that changes it most."""

    def _spare_lesion(self, found: FoundSkin) -> float:
        """Gloss and fading redness can outweigh a lesion's own detail. Where they would, it gets less of them."""
        detail, whole, kept = LesionDetail(to_lab(self._small), self.regions.lesion), self._layers, 1.0
        furthest = max(LOOKS[self.modality].values(), key=lambda look: abs(look.melanin - self.melanin))
        for share in _RESTRAINTS if detail.exists else ():
            if share < 1:
                self._layers = whole.restrained(share, found.matte(log_light(whole.linear)))
            kept = detail.correlation(to_lab(self.render(furthest, furthest.colour, whole=False)))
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

    def render(self, look: Look, target: Lab, *, whole: bool = True) -> np.ndarray:
        """The photograph with a look's melanin and healthy skin of the colour `target`: at its size if `whole`."""
        colour, added = lab_to_linear(target).reshape(1, 3, 1, 1), np.full((1,) * 4, look.melanin - self.melanin, "f4")
        linear = render(self._layers, colour, added, None if look.contrast == 1 else look.contrast)
        rendered = cv2.merge(list(to_pixels(linear[0])))
        if self._working is self.pixels or not whole:
            return rendered
        return scale_levels(self.pixels, gain(self._working, rendered))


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
