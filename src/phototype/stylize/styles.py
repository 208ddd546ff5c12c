"""The style of each tone: the grain of real skin from `--references`, else a generated one, in the tone's colour."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from torch import Tensor

from phototype.images import resize, scale_to
from phototype.skin.colour import to_linear
from phototype.skin.grain import grain, paint, relief
from phototype.skin.looks import Look
from phototype.skin.regions import REGION_SIDE, grow
from phototype.stylize.gatys import Gatys
from phototype.stylize.reference_looks import read_reference

# Larger than a canvas, so that each source takes another piece.
_SHEET, _PATCH, _OVERLAP = 704, 40, 8
# In a grain of greater deviation, a faint lesion would show as a smooth hole.
_STRONGEST = {"dermoscopic": 0.125, "clinical": 0.07}


@dataclass(frozen=True)
class Style:
    """A kind of grain."""

    modality: str
    reference: Path | None


def texture_strength(look: Look) -> float:
    """Pigment patterns are plain in dark skin and faint in light."""
    return float(np.interp(look.melanin, (-0.07, 0.87, 1.22), (0.48, 1, 1.2)))


class Styles:
    """Each style's sheet of grain and its Gram matrices, worked out once."""

    def __init__(self, gatys: Gatys) -> None:
        self._gatys, self._seed = gatys, gatys.settings.seed
        self._making = threading.Lock()
        # About 2 MB each, so a very large set of references is not all kept.
        self._sheets, self.grams = lru_cache(128)(self._sheet), lru_cache(256)(self._grams)

    def density(self, style: Style, shape: tuple[int, int], rng: np.random.Generator | None = None) -> np.ndarray:
        """A piece of the style's grain for a canvas, chosen by `rng`. It keeps its size relative to the frame."""
        with self._making:
            sheet = self._sheets(style)
        if rng:
            sheet = np.rot90(sheet, int(rng.integers(4)))[rng.integers(_SHEET - REGION_SIDE) :]
            sheet = sheet[:, rng.integers(_SHEET - REGION_SIDE) :]
        return resize(np.ascontiguousarray(sheet[: REGION_SIDE * shape[0] // shape[1], :REGION_SIDE]), shape)

    def _grams(self, style: Style | None, look: Look, shape: tuple[int, int]) -> list[Tensor]:
        """With no style, those of a flat shade."""
        density = texture_strength(look) * self.density(style, shape) if style else np.zeros(shape, np.float32)
        return self._gatys.style_grams(paint(look.colour, density), np.ones(shape, np.float32))

    def _sheet(self, style: Style) -> np.ndarray:
        rng = np.random.default_rng(self._seed)
        if style.reference and (patches := _clean_patches(style.reference, style.modality)):
            sheet = _quilt(patches, rng)
            return sheet * min(1, _STRONGEST[style.modality] / max(float(sheet.std()), 1e-6))
        return (grain if style.modality == "dermoscopic" else relief)(rng, (_SHEET, _SHEET))


def _clean_patches(reference: Path, modality: str) -> list[np.ndarray]:
    """The grain of a photograph's healthiest pieces of skin, with the least hair, stubble and marks in them."""
    photograph = read_reference(reference, modality)
    # A cut patch is only a part of its frame, so it is not enlarged to a whole one.
    pixels = scale_to(photograph.pixels, min(REGION_SIDE, 2 * max(photograph.pixels.shape)))
    light = np.log(to_linear(pixels).mean(axis=2) + 0.003)
    density = cv2.GaussianBlur(light, (0, 0), 8 if modality == "dermoscopic" else 3) - light
    healthy = resize(photograph.regions.skin, light.shape)
    if not healthy.any() or min(light.shape) < _PATCH:
        return []
    usual = 1.5 * np.median(np.abs(density[healthy])) + 1e-4
    flaws = grow(density > 3.2 * usual, 2) | ~healthy
    density = density.clip(-5 * usual, 2.5 * usual)
    corners = np.mgrid[: len(light) - _PATCH + 1 : 6, : light.shape[1] - _PATCH + 1 : 6].reshape(2, -1).T
    flawed = cv2.boxFilter(flaws.astype(np.float32), -1, (_PATCH, _PATCH), anchor=(0, 0))[tuple(corners.T)]
    cleanest = corners[flawed <= max(1e-3, np.percentile(flawed, 10))]
    patches = [density[top : top + _PATCH, left : left + _PATCH] for top, left in cleanest]
    # The busier half holds the creases and scars.
    return sorted(patches, key=np.std)[: 1 + len(patches) // 2]


def _quilt(patches: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """A sheet of patches, turned at random and blended where they overlap so that the grain keeps its strength."""
    edge = np.sin(
        np.pi / 2 * (np.minimum(np.arange(_PATCH), np.arange(_PATCH)[::-1]) + 0.5).clip(0, _OVERLAP) / _OVERLAP
    )
    window, sheet = np.outer(edge, edge), np.zeros((_SHEET + 2 * _PATCH,) * 2, np.float32)
    for top, left in (
        np.mgrid[: _SHEET + _PATCH : _PATCH - _OVERLAP, : _SHEET + _PATCH : _PATCH - _OVERLAP].reshape(2, -1).T
    ):
        patch = np.rot90(patches[rng.integers(len(patches))], int(rng.integers(4)))[:: rng.choice([-1, 1])]
        sheet[top : top + _PATCH, left : left + _PATCH] += window * (patch - patch.mean())
    return sheet[_OVERLAP : _OVERLAP + _SHEET, _OVERLAP : _OVERLAP + _SHEET]
