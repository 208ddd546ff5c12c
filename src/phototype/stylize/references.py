"""The user's photographs of real skin: which tone each serves, and keeping them out of any test."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import pandas as pd

from phototype.data.groups import stems
from phototype.errors import PhototypeError
from phototype.files import fingerprint, sha256
from phototype.images import find_images
from phototype.skin.phototypes import members, parse_phototype

# Shorter file names and ids, such as "1", would match by accident.
_MIN_ID_LENGTH = 6


def owners_of(path: Path, folder: Path, tones: Collection[str]) -> tuple[str, ...]:
    """The tones that a reference's subfolder is named for, if any."""
    name = path.relative_to(folder).parts[0] if folder in path.parent.parents else ""
    return (name,) if name in tones else members(parse_phototype(name) or "")


def find_references(folder: Path | None, tones: Sequence[str]) -> dict[str, list[Path]]:
    """Each tone's photographs: those in its subfolder, else those in none, else those of the nearest tone."""
    if folder is None:
        return {}
    owners = {path: owners_of(path, folder, tones) for path in ([folder] if folder.is_file() else find_images(folder))}
    if not owners:
        raise PhototypeError(f"--references {folder} has no image. Check the path.")
    shared = [path for path in owners if not owners[path]]
    own = [[path for path in owners if tone in owners[path]] or shared for tone in tones]
    places = [place for place, paths in enumerate(own) if paths]
    return {
        tone: own[min(places, key=lambda other: abs(other - place))] if places else list(owners)
        for place, tone in enumerate(tones)
    }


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
