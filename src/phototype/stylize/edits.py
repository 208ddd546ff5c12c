"""Writing a folder's manifest again without losing what a curator has done to it."""

from pathlib import Path

import pandas as pd

from phototype.data.groups import BY_CONTENT
from phototype.data.manifest import MEASURED_COLUMNS, is_variant, origin, read_manifest, stack, tidy, write_manifest
from phototype.errors import PhototypeError
from phototype.progress import log

# What a variant must share with its source, so that an edit to the source's row reaches the variants.
_FOLLOWS_SOURCE = ("label", "group", "split")


def write_keeping_edits(made: pd.DataFrame, out: Path, as_written: Path, *, is_part: bool) -> pd.DataFrame:
    """Write `made` as the folder's manifest, with the cells, columns and rows that the user changed, added or deleted.

    Those are the differences between the manifest and `as_written`, which then becomes `made`. If `made`
    `is_part` of the data, the rest of the folder stays listed.
    """
    path, made = out / "manifest.csv", tidy(made)
    manifest = made
    if path.exists():
        current = _by_image(read_manifest(path), path)
        base = (
            _by_image(read_manifest(as_written), as_written) if as_written.exists() else _as_it_was(made, current, out)
        )
        others = base[~origin(base).isin(origin(made))]
        if is_part:
            made = stack([made, others[[Path(file).exists() for file in others["image"]]]])
        elif len(others):
            log.warning(
                f"{origin(others).nunique():,} sources are gone from the data or have changed, and are not listed."
            )
        manifest = _merge(_by_image(made, path), base, current)
    write_manifest(manifest, path)
    write_manifest(made, as_written)
    return manifest


def _by_image(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    if table["image"].duplicated().any():
        raise PhototypeError(f"{path} lists {table['image'][table['image'].duplicated()].iloc[0]} twice. Keep one row.")
    return table.set_index(table["image"].rename(None))


def _as_it_was(made: pd.DataFrame, current: pd.DataFrame, out: Path) -> pd.DataFrame:
    """For a folder with no record of its manifest: the rows that it must have had when its last run ended."""
    ended = (card if (card := out / "data-card.json").exists() else out / "manifest.csv").stat().st_mtime_ns
    older = is_variant(made) & made["image"].map(
        lambda file: Path(file).stat().st_mtime_ns < ended if Path(file).exists() else False
    )
    base = _by_image(made[older | made["image"].isin(current.index)], out)
    # A cell that is empty there may just not have been filled then, and is no edit.
    return base.mask(current.reindex_like(base) == "", "")


def _merge(made: pd.DataFrame, base: pd.DataFrame, current: pd.DataFrame) -> pd.DataFrame:
    # Scores describe the file, whatever a spreadsheet has rounded them to.
    columns = [column for column in current if column not in MEASURED_COLUMNS]
    edited = current[columns] != base.reindex(index=current.index, columns=columns, fill_value="")
    edited &= current.index.isin(base.index)[:, None] | (current[columns] != "")
    deleted = base.index.difference(current.index)
    only_listed = current[~current.index.isin(made.index) & edited.any(axis=1)]

    every = list(dict.fromkeys([*current.columns, *made.columns]))
    merged = made.drop(index=deleted, errors="ignore").reindex(columns=every, fill_value="")
    for column in columns:
        changes = current.loc[edited[column], column]
        if column in _FOLLOWS_SOURCE:
            merged[column] = merged["source_image"].map(changes).astype("str").fillna(merged[column])
        merged[column] = merged["image"].map(changes).astype("str").fillna(merged[column])
    # Groups named by content stay too, since the sides that they were dealt may part a patient. That is no edit.
    edited["group"] &= ~current["group"].str.startswith(BY_CONTENT)
    if (changed := edited.any(axis=1).sum()) or len(deleted):
        log.info(f"Kept your edits to the manifest: {changed:,} rows changed, {len(deleted):,} deleted.")
    return stack([merged, only_listed])
