"""How a photograph lies on Gatys's canvas, and where on it texture may go."""

import math

import cv2
import numpy as np

from phototype.images import aspect, resize, scale_to
from phototype.skin.colour import to_lab
from phototype.skin.detail import band_pass
from phototype.skin.photograph import Photograph
from phototype.skin.regions import REGION_SIDE, find_lesion

# Every image is worked on in one of three landscape shapes, so a compiled step is seldom compiled again.
_CANVAS_ASPECTS = (1, 4 / 3, 16 / 9)
_SMALLEST_HALVED = 256
# A found mask often misses a lesion's faint edge, so it is drawn generously.
_FOUND_STRICTNESS = 0.7
# How much of a lesion's detail may be texture that was added, in variance.
_MOST_ADDED = 0.012


class Frame:
    """A photograph's place on a canvas whose longer side is `size`, or half that if the photograph is no larger."""

    def __init__(self, pixels: np.ndarray, size: int, *, square: bool = False) -> None:
        self._upright, stretch = aspect(pixels) < 1, abs(math.log(aspect(pixels)))
        if not square and size >= _SMALLEST_HALVED and max(pixels.shape[:2]) <= size // 2:
            size //= 2
        nearest = 1 if square else min(_CANVAS_ASPECTS, key=lambda ratio: abs(math.log(ratio) - stretch))
        self.shape = (round(size / nearest), size)

    def onto(self, pixels: np.ndarray) -> np.ndarray:
        """The photograph, or any map of it, as a canvas."""
        return self.back(resize(pixels, self.shape[::-1] if self._upright else self.shape))

    def back(self, canvas: np.ndarray) -> np.ndarray:
        """A canvas turned as the photograph is."""
        return cv2.transpose(canvas) if self._upright else canvas


def texture_guide(photograph: Photograph, rendered: np.ndarray, density: np.ndarray) -> np.ndarray:
    """From 0 where the `rendered` photograph is held to 1 where it takes a grain like `density`.

    Texture that stopped at a mask would draw its outline and leave a smooth margin. So it fades as the skin turns
    into lesion, by colour, and goes as far in as the lesion's own detail can bear.
    """
    regions, lab = photograph.regions, to_lab(scale_to(rendered, REGION_SIDE))
    shape = lab.shape[:2]
    lesion, healthy, skin = (resize(plane, shape) for plane in (regions.lesion, regions.skin, photograph.matte))
    if not healthy.any():
        return np.zeros(shape, np.float32)
    held = lesion
    if photograph.modality == "dermoscopic" and not photograph.has_mask:
        held = lesion | resize(find_lesion(photograph.pixels, _FOUND_STRICTNESS), shape)

    smooth = cv2.GaussianBlur(lab, (0, 0), 2.5)
    weights = healthy.astype(np.float32)[..., None] + 1e-3
    sums = resize(cv2.GaussianBlur(scale_to(np.dstack([smooth * weights, weights]), 32), (0, 0), 4), shape)
    unlike = np.linalg.norm(smooth - sums[..., :3] / sums[..., 3:].clip(1e-4), axis=2) / 9
    mask = scale_to(held.astype(np.float32), 128)
    near, around = (resize(cv2.GaussianBlur(mask, (0, 0), width), shape) for width in (4.5, 14))
    fields = (near * (0.5 * near + unlike), around / max(float(around.max()), 1e-3), 0.25 * unlike**2)

    lightness = lab[..., 0]
    share = min(_MOST_ADDED, photograph.spare_correlation / 4)
    allowed = share * band_pass(lightness)[lesion].var() if lesion.any() else math.inf
    amplitude = band_pass(scale_to(density, REGION_SIDE)).std()
    # A change in density moves L* + 16 by a third as much.
    added, inside = (amplitude * (lightness[held][::7] + 16) / 3) ** 2, [field[held][::7] for field in fields]
    for reach in np.geomspace(1.2, 0.05, 14).tolist():
        if not held.any() or np.mean(added * _fade(reach, *inside) ** 2) <= allowed:
            break
    return skin * _fade(reach, *fields)


def _fade(reach: float, lesion_like: np.ndarray, around: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """The less `reach` a faint lesion allows, the further out the texture starts to fade, so that no edge shows."""
    return (1 - lesion_like / reach - marks).clip(0) * (1 - 1.3 * max(0, 1 - reach) * around).clip(0.15)
