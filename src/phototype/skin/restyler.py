"""The Restyler: the one interface through which stored variants, `predict --restyle` and training change a tone."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from phototype.skin.colour import lab_to_linear
from phototype.skin.looks import LOOKS, MODALITIES, Look, constants
from phototype.skin.photograph import Photograph
from phototype.skin.phototypes import Lab
from phototype.skin.planes import Planes, library
from phototype.skin.rendering import flushed, guess_melanin, locate_skin, render, take_apart

# Modality → tone → look.
Looks: TypeAlias = Mapping[str, Mapping[str, Look]]

_TONE_STEPS, _PLACES = 96, 64


@dataclass(frozen=True)
class Order:
    """A photograph, and the tones to make of it."""

    photograph: Photograph
    name: str
    """With the seed, this decides where in each tone's range its variants lie."""
    tones: tuple[str, ...]


@dataclass(frozen=True)
class Variant:
    """A photograph in another tone."""

    tone: str
    target: Lab
    """The colour that its healthy skin was meant to have."""
    pixels: np.ndarray
    rendered: np.ndarray
    """The rendering alone, before any texture."""
    style_loss_ratio: float | None = None
    """Where texture was added, the style loss over that of the rendering. It is not finite if Gatys diverged."""


AnyOrder = TypeVar("AnyOrder", bound=Order)


class Restyler:
    """Changes the tone by the rendering alone. `GatysRestyler` adds texture to that."""

    ahead = 0
    """How many variants a caller should take from `restyle` before it waits for the first."""

    def __init__(self, looks: Looks = LOOKS, seed: int = 0) -> None:
        self.looks, self.seed = looks, seed

    def draws(self, order: Order, purpose: int = 0) -> np.random.Generator:
        """Random numbers that depend on the seed and the photograph's name alone."""
        return np.random.default_rng([self.seed, zlib.crc32(order.name.encode(errors="replace")), purpose])

    def aim(self, order: Order, tone: str) -> tuple[Look, Lab]:
        """A tone's look, and its target for this photograph. All its tones share a camera, so they stay in order."""
        look = self.looks[order.photograph.modality][tone]
        return look, order.photograph.target(look, draw_place(self.draws(order)))

    def variant(self, order: Order, tone: str) -> Variant:
        """The rendering of one tone."""
        look, target = self.aim(order, tone)
        pixels = order.photograph.enlarge(order.photograph.render(look, target))
        return Variant(tone, target, pixels, pixels)

    def restyle(self, orders: Iterable[AnyOrder]) -> Iterator[tuple[AnyOrder, Callable[[], Variant]]]:
        """Each variant of each order, as a function that finishes it on any thread."""
        return ((order, partial(self.variant, order, tone)) for order in orders for tone in order.tones)

    def tables(self) -> dict[str, np.ndarray]:
        """All that `restyle_batch` needs, for a caller to put on its device."""
        rng = np.random.default_rng(self.seed)
        places = np.array([np.zeros(3), *(draw_place(rng) for _ in range(_PLACES - 1))])
        colours, melanin = [], []
        for modality in MODALITIES:
            looks = np.array([[*look.colour, *look.spread, look.melanin] for look in self.looks[modality].values()])
            # Each look has an equal share of the range, and neighbours blend.
            along = (np.arange(_TONE_STEPS) + 0.5) / _TONE_STEPS * len(looks) - 0.5
            path = np.stack([np.interp(along, np.arange(len(looks)), column) for column in looks.T], axis=1)
            colours.append(lab_to_linear(path[:, None, :3] + path[:, None, 3:6] * places))
            melanin.append(path[:, 6])
        return constants() | {"colours": np.array(colours), "melanin": np.array(melanin, np.float32)}


def draw_place(rng: np.random.Generator) -> np.ndarray:
    """A place in a look's range, most often near its middle."""
    return rng.triangular(-1, 0, 1, 3)


def restyle_batch(linear: Planes, tables: Mapping[str, Planes], wanted: Planes, sources: Planes) -> Planes:
    """Restyle a batch in linear light, wherever it and the Restyler's `tables` are. It never waits for a GPU.

    `wanted` (n × 2, from 0 to 1) is each image's tone, from lightest to darkest, and its place in that tone's range,
    where 0 is the middle. `sources` (n × 2) is its index in `MODALITIES`, and its recorded melanin or NaN.
    """
    xp = library(linear)
    modality, tone, place = (
        xp.asarray(index, dtype=xp.int64)
        for index in (sources[:, 0], wanted[:, 0] * (_TONE_STEPS - 1e-3), wanted[:, 1] * (_PLACES - 1e-3))
    )
    own = {name: tables[name][modality] for name in constants()}
    layers, recorded = take_apart(linear, locate_skin(linear, own), own), sources[:, 1, None, None, None]
    melanin = xp.where(xp.isnan(recorded), guess_melanin(layers), recorded)
    wanted_melanin, colour = (
        tables["melanin"][modality, tone][:, None, None, None],
        tables["colours"][modality, tone, place],
    )
    colour = flushed(colour[..., None, None], layers.skin_colour(), wanted_melanin, own)
    return render(layers, colour, wanted_melanin - melanin)
