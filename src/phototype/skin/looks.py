"""How each phototype looks in a photograph of each modality, and the fitted constants of the rendering."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources

import numpy as np

from phototype.skin.phototypes import COLORIMETER, PHOTOTYPES, Lab, members

MODALITIES = ("clinical", "dermoscopic")

# Steps in the optical density of measured skin, scaled so that I–II to V–VI is one unit.
MELANIN = dict(zip(PHOTOTYPES, (-0.07, 0.07, 0.28, 0.55, 0.87, 1.22), strict=True))


@dataclass(frozen=True)
class Look:
    """Healthy skin of one tone, as a camera records it."""

    colour: Lab
    """The middle of its range."""
    spread: Lab
    """How far the range reaches each way."""
    melanin: float
    contrast: float = 1
    """The strength of its grain, over what its melanin gives."""

    def target(self, place: np.ndarray) -> Lab:
        """The colour at a `place` in the range: three numbers from −1 to 1."""
        lightness, a, b = np.round(np.add(self.colour, np.multiply(self.spread, place)), 2).tolist()
        return lightness, a, b


_COLOURS = {
    "clinical": ((73, 11, 11), (68, 13, 14), (62, 14, 19), (56, 15, 20), (49.5, 14, 17), (42, 11, 11.5)),
    "dermoscopic": ((73, 11, 3), (68, 11, 7), (63, 11, 11), (57, 12, 14.5), (50, 12, 15.5), (41, 11, 13.5)),
}
_SPREAD = (8, 4, 5.5)
LOOKS = {
    modality: {tone: Look(colour, _SPREAD, MELANIN[tone]) for tone, colour in zip(PHOTOTYPES, colours, strict=True)}
    for modality, colours in _COLOURS.items()
}


def typical_contrast(modality: str, melanin: float) -> float:
    """The strength of the grain in real photographs of skin with this much melanin."""
    light, dark = {"clinical": (0.052, 0.084), "dermoscopic": (0.032, 0.046)}[modality]
    return light + melanin * (dark - light)


def exact_looks(targets: Mapping[str, Lab]) -> dict[str, Look]:
    """Looks of one colour each, with the melanin of measured skin of that lightness."""
    lightness = [-colour[0] for colour in COLORIMETER.values()]
    return {
        name: Look(colour, (0, 0, 0), float(np.interp(-colour[0], lightness, list(MELANIN.values()))))
        for name, colour in targets.items()
    }


def recorded_melanin(phototype: str) -> float | None:
    """The melanin of a phototype or a band of them, or None for any other name."""
    covered = [MELANIN[member] for member in members(phototype)]
    return sum(covered) / len(covered) if covered else None


@cache
def constants() -> dict[str, np.ndarray]:
    """Name → modalities × rows × columns. The scripts in `fitting/` write them."""
    files = (resources.files(__package__) / name for name in ("finder.json", "rendering.json"))
    return {
        name: np.array([np.atleast_2d(fitted[modality][name]) for modality in MODALITIES], np.float32)
        for fitted in (json.loads(file.read_text("utf-8")) for file in files)
        for name in fitted[MODALITIES[0]]
    }
