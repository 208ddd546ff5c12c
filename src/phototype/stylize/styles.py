"""The style of each tone: real skin from `--references`, else generated grain, shifted to the target."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from torch import Tensor

from phototype.data.groups import stems
from phototype.data.splits import seeded_draw
from phototype.errors import PhototypeError
from phototype.files import fingerprint, sha256
from phototype.images import find_images, read_image, resize, shrink_to
from phototype.skin.colour import to_lab
from phototype.skin.grain import grain, paint
from phototype.skin.phototypes import TARGETS, members, parse_phototype
from phototype.skin.pigment import shift_image
from phototype.skin.regions import field_of_view, sample
from phototype.stylize.gatys import Gatys

_GRAIN_SHAPE = (384, 512)
# Shorter file names and ids, such as "1", would match by accident.
_MIN_ID_LENGTH = 6


def find_references(folder: Path | None, tones: Iterable[str]) -> dict[str, list[Path]]:
    """Each tone's photographs: those in its subfolder, else those in no phototype's subfolder."""
    if folder is None:
        return {}
    files = [folder] if folder.is_file() else find_images(folder)

    def owners(path: Path) -> tuple[str, ...]:
        name = path.relative_to(folder).parts[0] if folder in path.parent.parents else ""
        return (name,) if name in tones else members(parse_phototype(name) or "")

    references = {}
    for tone in tones:
        references[tone] = [path for path in files if tone in owners(path)] or [
            path for path in files if not owners(path)
        ]
        if not references[tone]:
            raise PhototypeError(
                f"--references {folder} has no image for {tone}. Add some there or in a subfolder named {tone}."
            )
    return references


def keep_references_in_training(table: pd.DataFrame, references: Iterable[Path]) -> pd.DataFrame:
    """Put each lesion that a reference shows on the training side, or refuse if it is already held out.

    A reference shows a lesion if it is a copy of one of its images, or has its image's or group's id in its name.
    """
    references = set(references)
    if not references:
        return table
    names, sizes = stems(table["image"]), table["image"].map(lambda path: fingerprint(path).partition(":")[0])
    for reference in sorted(references):
        edges = [
            0,
            *(place for gap in re.finditer(r"[\W_]", reference.stem) for place in gap.span()),
            len(reference.stem),
        ]
        ids = {reference.stem[start:end] for start in edges for end in edges if end - start >= _MIN_ID_LENGTH}
        alike = table.loc[sizes == str(reference.stat().st_size), "image"]
        copies = [path for path in alike if sha256(path) == sha256(reference)]
        groups = table.loc[names.isin(ids) | table["group"].isin(ids) | table["image"].isin(copies), "group"]
        shown = table["group"].isin(groups)
        if not (held_out := table[shown & table["split"].isin(["val", "test"])]).empty:
            raise PhototypeError(
                f"The reference {reference.name} shows {held_out['group'].iloc[0]}, which is in the "
                f"{held_out['split'].iloc[0]} split. Take references from training images only."
            )
        table = table.assign(split=table["split"].mask(shown, "train"))
    return table


class Styles:
    """Gram matrices of the styles, each computed once."""

    def __init__(self, gatys: Gatys, references: dict[str, list[Path]]) -> None:
        self.gatys, self._references = gatys, references
        self._settings, self._tones = gatys.settings, gatys.settings.tones()
        # 2.4 MB each, so a very large set of references is not all kept.
        self.grams = lru_cache(maxsize=256)(self._grams)

    def choose(self, tone: str, name: str) -> Path | None:
        """The reference for the source called `name`: a seeded choice that no other image affects."""
        choices = self._references.get(tone)
        return choices[int(seeded_draw(self._settings.seed, name, tone) * len(choices))] if choices else None

    def _grams(self, tone: str, reference: Path | None) -> list[Tensor]:
        target = self._tones[tone]
        if reference:
            style = shrink_to(read_image(reference), 512)
        elif self._settings.recipe == "paper":
            style = paint(target, np.zeros(_GRAIN_SHAPE, np.float32))
        else:
            density = grain(np.random.default_rng(self._settings.seed), _GRAIN_SHAPE)
            style = paint(target, _texture_strength(target[0]) * density)
        # Texture keeps its size relative to the frame, whatever the working size.
        style = resize(style, tuple(max(32, side * self._settings.size // 512) for side in style.shape[:2]))
        field = field_of_view(to_lab(style))
        if not field.any():
            raise PhototypeError(f"The reference {reference} shows no skin. Remove it.")
        skin = sample(style, field, 2000)
        kept = min(1, _texture_strength(target[0]) / _texture_strength(to_lab(skin)[:, 0].mean()))
        style = np.rint(kept * style + (1 - kept) * skin.mean(axis=0)).astype(np.uint8)
        style = shift_image(style, sample(style, field, 2000), target)
        return self.gatys.style_grams(style, field.astype(np.float32))


def _texture_strength(lightness: float) -> float:
    """Pigment patterns are plain in dark skin and faint in light, so a lightened reference must fade too."""
    return float(np.interp(lightness, [TARGETS["VI"][0], TARGETS["I"][0]], [1.5, 0.6]))
