"""The manifest: a row an image. In memory every cell is text and every path is absolute."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from phototype.files import PathLike
from phototype.skin.phototypes import parse_phototype
from phototype.tables import (
    choices,
    errors_naming,
    is_blank,
    read_table,
    refuse_cells,
    true_or_false,
    unify_case,
    write_table,
)

PATH_COLUMNS = ("image", "mask", "source_image")
CORE_COLUMNS = (
    "image",
    "mask",
    "label",
    "group",
    "split",
    "phototype",
    "phototype_source",
    "modality",
    "source_image",
)
SCORE_COLUMNS = ("ssim", "kl", "delta_e", "lesion_correlation")
COLUMNS = (*CORE_COLUMNS, *SCORE_COLUMNS, "passed", "malignant", "collection", "variant_method")

SPLITS = ("train", "val", "test")
SPLIT_SPELLINGS = {split: split for split in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "testing": "test",
}
# Strongest evidence first.
PHOTOTYPE_SOURCES = ("recorded", "estimated", "synthetic")
# The `variant_method` of a variant that was resized and encoded like the others, with no change of tone.
CONTROL = "control"

MODALITIES = {"dermoscopic": "dermoscopic", "dermoscopy": "dermoscopic", "clinical": "clinical"}


def read_manifest(path: PathLike) -> pd.DataFrame:
    table = read_table(path, required=["image"], known=COLUMNS)
    with errors_naming(path):
        refuse_cells(table["image"], table["image"] == "", "the path of an image")
        return tidy(resolve_paths(table, Path(path).parent))


def write_manifest(table: pd.DataFrame, path: PathLike) -> Path:
    """Write a manifest, or predictions, with paths relative to the file."""
    folder = Path(path).parent.resolve()
    table = table.copy()
    for column in table.columns.intersection(PATH_COLUMNS):
        table[column] = _map_folders(table[column], lambda parent: os.path.relpath(parent, folder))
    return write_table(table, Path(path))


def resolve_paths(table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Make the path columns absolute, so that one file always has one name."""
    for column in table.columns.intersection(PATH_COLUMNS):
        paths = table[column].mask(is_blank(table[column]), "").str.replace("\\", "/")
        table[column] = _map_folders(paths, lambda parent: (folder / parent).resolve())
    return table


def _map_folders(paths: pd.Series, change: Callable[[str], PathLike]) -> pd.Series:
    """Change the folder of each path, working once a folder rather than once a file."""
    parts = [path.rpartition("/") for path in paths.tolist()]
    prefixes = {
        parent: (Path(change(parent)).as_posix().rstrip("/") + "/").removeprefix("./")
        for parent in {parent + slash for parent, slash, name in parts if name}
    }
    changed = [prefixes[parent + slash] + name if name else "" for parent, slash, name in parts]
    return pd.Series(changed, paths.index, dtype="str")


def tidy(table: pd.DataFrame) -> pd.DataFrame:
    """Add the core columns that are missing, and give each value its standard spelling."""
    table = table.reindex(columns=[*CORE_COLUMNS, *table.columns.difference(CORE_COLUMNS, sort=False)], fill_value="")
    table = table.astype("str").fillna("")
    for column in ("label", "group"):
        table[column] = unify_case(table[column].mask(is_blank(table[column]), ""))
    table["split"] = choices(table["split"], SPLIT_SPELLINGS)
    table["modality"] = choices(table["modality"], MODALITIES)
    table["phototype"] = phototypes(table["phototype"], keep_other=table["source_image"] != "")
    sources = choices(table["phototype_source"], {source: source for source in PHOTOTYPE_SOURCES})
    sources = sources.mask((sources == "") & (table["phototype"] != ""), "recorded")
    table["phototype_source"] = sources.mask(table["source_image"] != "", "synthetic")
    for column in table.columns.intersection(["passed", "malignant"]):
        table[column] = true_or_false(table[column])
    return table


def phototypes(column: pd.Series, keep_other: pd.Series | bool = False) -> pd.Series:
    """Phototypes in standard spelling. Where `keep_other`, other names (a user's own tones) stay as they are."""
    parsed = column.map({text: parse_phototype(text) for text in column.unique()})
    parsed = parsed.astype("str").mask(parsed.isna() & keep_other, column)
    refuse_cells(column, parsed.isna(), "a phototype (I to VI, 1 to 6, or a band such as V-VI)")
    return parsed


def is_variant(table: pd.DataFrame) -> pd.Series:
    return table["source_image"] != ""


def origin(table: pd.DataFrame) -> pd.Series:
    """The photograph behind each row: a variant's source, else the image itself."""
    return table["source_image"].where(is_variant(table), table["image"])


def without_failed_variants(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["passed"] != "false"] if "passed" in table else table


def stack(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Tables one under another, with "" where one lacks a column."""
    return pd.concat([table.astype("str") for table in tables], ignore_index=True).fillna("")
