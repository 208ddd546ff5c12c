"""From any DATA argument to one manifest table."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from phototype import images, tables
from phototype.data.groups import complete_groups
from phototype.data.importers import read_folder
from phototype.data.manifest import is_variant, phototypes, read_manifest, stack, tidy, write_manifest
from phototype.data.settings import DataSettings, ImportSettings
from phototype.data.splits import assign_splits, refuse_leaks, sample_images
from phototype.data.tones import estimate_phototypes
from phototype.errors import PhototypeError, UnreadableImageError, nearest_name, some_of
from phototype.files import PathLike
from phototype.progress import map_ahead, progress_bar

Data: TypeAlias = PathLike | pd.DataFrame | Sequence[PathLike | pd.DataFrame]

_INHERITED = ("label", "group", "split", "mask", "modality")


def load_data(data: Data, where: Sequence[str] = ()) -> pd.DataFrame:
    """Read manifests, public data sets, class folders, folders of images or single images into one table.

    Every row gets a group. `where` keeps the photographs that match, as in `["phototype=I,II"]`.
    """
    parts = [data] if isinstance(data, str | pd.DataFrame) or not isinstance(data, Sequence) else data
    table = stack(map(_read_one, parts))
    if table.empty:
        raise PhototypeError("The data lists no images.")
    table["label"] = tables.unify_case(table["label"])
    return select(_inherit(_merge_repeats(complete_groups(table))), where).reset_index(drop=True)


def load_split_data(data: Data, settings: DataSettings) -> pd.DataFrame:
    """`load_data`, then the split, then the sample: so a sample never changes an image's side."""
    table = load_data(data, settings.where)
    table = assign_splits(table, val_share=settings.val_share, test_share=settings.test_share, seed=settings.seed)
    return sample_images(table, settings).reset_index(drop=True)


def import_data(data: Data, out: PathLike, settings: ImportSettings | None = None) -> pd.DataFrame:
    """Write DATA's manifest to `out`, with groups and a seeded split."""
    if Path(out).exists():
        raise PhototypeError(f"{out} exists, and may hold your edits. Choose another --out, or delete it.")
    settings = settings or ImportSettings()
    table = load_split_data(data, settings)
    table = estimate_phototypes(table) if settings.estimate_tone else table
    write_manifest(table, out)
    settings.save(Path(out).parent, f"{Path(out).stem}-")
    return table


def _read_one(data: PathLike | pd.DataFrame) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return tidy(data)
    path = Path(data).expanduser()
    if (path / "manifest.csv").is_file():
        return read_manifest(path / "manifest.csv")
    if path.is_dir():
        return tidy(read_folder(path.resolve()))
    if not path.exists():
        raise PhototypeError(f"There is no file or folder {path}. Check the path.")
    if path.suffix.lower() in tables.SUFFIXES:
        return read_manifest(path)
    if path.suffix.lower() in images.SUFFIXES:
        return tidy(pd.DataFrame({"image": [(path.parent.resolve() / path.name).as_posix()]}))
    raise PhototypeError(f"{path} is not a manifest ({some_of(tables.SUFFIXES)}), an image or a folder.")


def _merge_repeats(table: pd.DataFrame) -> pd.DataFrame:
    """One row for an image that is listed twice, as when originals are passed along with their variants."""
    repeated = table["image"].duplicated(keep=False)
    if not repeated.any():
        return table
    refuse_leaks(table[repeated])
    rows = table[repeated].replace("", np.nan).groupby("image", sort=False, as_index=False)
    labels = rows["label"].nunique()
    if (labels["label"] > 1).any():
        disputed = labels.loc[labels["label"] > 1, "image"]
        raise PhototypeError(f"{some_of(disputed, 3)} is listed with two labels. Keep one.")
    return stack([rows.first()[table.columns], table[~repeated]])


def _inherit(table: pd.DataFrame) -> pd.DataFrame:
    variants, sources = is_variant(table), table.set_index("image")
    for column in _INHERITED if variants.any() else ():
        inherited = table["source_image"].map(sources[column]).fillna("")
        table[column] = table[column].mask(variants & (table[column] == ""), inherited)
    return table


def select(table: pd.DataFrame, where: Sequence[str]) -> pd.DataFrame:
    """Rows that meet every condition. A variant follows its source, where that is listed."""
    conditions: list[tuple[str, list[str]]] = []
    for piece in ",".join(where).split(",") if where else ():
        name, equals, value = piece.rpartition("=")
        if equals:
            conditions.append((name.strip(), []))
        if not conditions:
            raise PhototypeError(f"'{piece}' is no condition. Write column=value, as in phototype=V,VI.")
        conditions[-1][1].append(value.strip())
    for name, values in conditions:
        negated, name = name.endswith("!"), name.removesuffix("!")
        column, wanted = table[tables.find_column(table, name)], pd.Series(values, name=name)
        if column.name == "phototype":
            wanted = phototypes(wanted, keep_other=True)
        matches = tables.whole_numbers(column).str.lower().isin(tables.whole_numbers(wanted).str.lower()) ^ negated
        if not matches.any():
            raise PhototypeError(f"No row has {name}={','.join(values)}. {nearest_name(values[0], column.unique())}")
        if "source_image" in table and "image" in table and column.name != "phototype_source":
            has_source = table["source_image"].isin(table["image"])
            source_matches = table["source_image"].isin(table.loc[matches & ~is_variant(table), "image"])
            matches = matches.mask(has_source, source_matches)
        table = table[matches]
    return table


def find_unreadable(paths: Sequence[str]) -> dict[str, str]:
    """Path → what is wrong, for each file that does not decode to its end."""

    def problem(path: str) -> str:
        try:
            images.read_image(path, at_least=images.MIN_SIDE)
        except UnreadableImageError as error:
            return str(error)
        return ""

    problems = progress_bar("Checking files", len(paths), map_ahead(problem, paths))
    return {path: message for message, path in zip(problems, paths, strict=True) if message}
