"""From anyone's table of predictions to the columns that an audit works on."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from phototype.audit.outcomes import read_outcomes
from phototype.audit.settings import CompareSettings
from phototype.data.loading import select
from phototype.data.manifest import COLUMNS, CONTROL, MODALITIES, PHOTOTYPE_SOURCES, phototypes
from phototype.errors import PhototypeError
from phototype.files import PathLike
from phototype.skin.phototypes import PHOTOTYPES, members, tone_order
from phototype.tables import (
    booleans,
    choices,
    errors_naming,
    find_column,
    is_blank,
    read_table,
    unify_case,
    whole_numbers,
)

UNKNOWN = "unknown"
MAX_GROUPS = 100

Predictions: TypeAlias = PathLike | pd.DataFrame

_UNIT_COLUMNS = ("group", "patient_id", "lesion_id")
_KNOWN = (
    *COLUMNS,
    *_UNIT_COLUMNS,
    "prediction",
    "positive_class",
    "positive_score",
    "threshold",
    "seen_in_training",
)
_PHOTOTYPE_NAME = re.compile(r"phototype(?!_source)|fit[sz]patrick|^fst|^skin.?type$", re.IGNORECASE)


@dataclass(frozen=True)
class Cases:
    rows: pd.DataFrame
    """A row a prediction: the columns of `read_outcomes`, and group, dark, unit, evidence, modality,
    control, image and source_image."""
    classes: tuple[str, ...]
    positive: str
    """What counts as positive, in words, or "" if nothing does."""
    by: tuple[str, ...]
    by_phototype: bool
    notes: list[str]
    """What was left out or assumed."""
    folder: Path
    """What the table's paths are relative to."""

    def sections(self) -> list[tuple[str, str, pd.DataFrame]]:
        """(evidence, modality, rows) for each part that may not be pooled with another, strongest first."""
        parts = [
            (*key, rows)
            for key, rows in self.rows.groupby(["evidence", "modality"])
            if (rows["group"] != UNKNOWN).any()
        ]
        return sorted(
            parts,
            key=lambda part: (PHOTOTYPE_SOURCES.index(part[0]), -len(part[2]), part[1] != "dermoscopic"),
        )

    def group_names(self, rows: pd.DataFrame) -> list[str]:
        """The groups among `rows`, and any phototype that none of them covers."""
        names = set(rows["group"].unique())
        if self.by_phototype and len(self.by) == 1 and (covered := {tone for name in names for tone in members(name)}):
            names |= set(PHOTOTYPES) - covered
        return sorted(names, key=lambda name: (tone_order(name.split(", ")[0]), tone_order(name)))


def read_cases(predictions: Predictions, settings: CompareSettings) -> Cases:
    if isinstance(predictions, pd.DataFrame):
        return _cases(predictions.astype("str").fillna("").reset_index(drop=True), settings, Path())
    path = Path(predictions)
    path = path / "predictions.csv" if path.is_dir() else path
    table = read_table(path, known=[settings.label_column, *settings.by, *_KNOWN])
    with errors_naming(path):
        return _cases(table, settings, path.parent)


def _cases(table: pd.DataFrame, settings: CompareSettings, folder: Path) -> Cases:
    notes: list[str] = []
    table = _usable_rows(table, settings, notes)

    def optional(name: str) -> pd.Series:
        return table[name].mask(is_blank(table[name]), "") if name in table else pd.Series("", table.index, dtype="str")

    by = [
        settings.phototype_column if name.lower() == "phototype" and settings.phototype_column else name
        for name in settings.by
    ]
    by = [find_column(table, name, "Name the column to group by with --by.") for name in by]
    named = settings.phototype_column and find_column(table, settings.phototype_column)
    tone_column = next((name for name in by if name == named or _PHOTOTYPE_NAME.search(name)), None)

    evidence = choices(optional("phototype_source"), {source: source for source in PHOTOTYPE_SOURCES})
    evidence = evidence.mask(optional("source_image") != "", "synthetic").replace("", "recorded")
    if tone_column != "phototype" and not named:
        # An estimated phototype says nothing about how another column was recorded.
        evidence = evidence.replace("estimated", "recorded")
    synthetic = evidence == "synthetic"
    values = [
        phototypes(table[name], keep_other=synthetic)
        if name == tone_column
        else unify_case(whole_numbers(optional(name)))
        for name in by
    ]
    if "phototype" in table and by != ["phototype"]:
        # A variant's other columns describe its source, so it is grouped by the tone that it was given.
        groups = _combine(values).mask(
            synthetic, _combine([phototypes(optional("phototype").where(synthetic, ""), True)])
        )
    else:
        groups = _combine(values)
    if groups.nunique() > MAX_GROUPS:
        raise PhototypeError(
            f"--by {' '.join(by)} makes {groups.nunique():,} groups, over the limit of {MAX_GROUPS}. Use bands."
        )
    tones = values[by.index(tone_column)] if tone_column else optional("")

    outcomes, classes, positive = read_outcomes(table, settings, notes)
    rows = outcomes.assign(
        group=groups,
        dark=tones.isin(["V", "VI", "V-VI"]),
        unit=_units(table, settings, by, notes),
        evidence=evidence,
        modality=optional("modality").str.lower().replace(MODALITIES),
        control=optional("variant_method").str.lower() == CONTROL,
        image=optional("image"),
        source_image=optional("source_image"),
    )
    return Cases(rows, classes, positive, tuple(by), tone_column is not None, notes, folder)


def _combine(values: list[pd.Series]) -> pd.Series:
    missing = np.any([value.str.lower().isin(["", UNKNOWN]) for value in values], axis=0)
    return (values[0].str.cat(values[1:], sep=", ") if values[1:] else values[0]).mask(missing, UNKNOWN)


def _usable_rows(table: pd.DataFrame, settings: CompareSettings, notes: list[str]) -> pd.DataFrame:
    table = select(table, settings.where)
    label = find_column(table, settings.label_column, "Name the column of true labels with --label-column.")
    unusable = {"have no label": is_blank(table[label])}
    if "passed" in table:
        unusable["are variants that failed their checks"] = ~booleans(table["passed"]).fillna(True)
    if "seen_in_training" in table:
        seen = booleans(table["seen_in_training"]).fillna(False)
        if not settings.include_seen:
            unusable["are of groups that the model was trained or calibrated on (--include-seen counts them)"] = seen
        elif seen.any():
            notes.append(f"{seen.sum():,} rows are of groups that the model has seen, so the figures flatter it.")
    notes += [f"Left out {rows.sum():,} rows that {why}." for why, rows in unusable.items() if rows.any()]
    left_out = np.any([rows.to_numpy(bool) for rows in unusable.values()], axis=0)
    if left_out.all():
        raise PhototypeError(" ".join(["There are no rows to audit.", *notes]))
    return table[~left_out] if left_out.any() else table


def _units(table: pd.DataFrame, settings: CompareSettings, by: list[str], notes: list[str]) -> np.ndarray:
    """A number for each row's patient, else its lesion, else its photograph, else the row itself."""
    named = [find_column(table, settings.group_column)] if settings.group_column else []
    columns = named or [name for name in _UNIT_COLUMNS if name in table and name not in by]
    if not columns:
        notes.append("The table names no patient or lesion, so each image counts as its own (see --group-column).")
    ids = pd.Series(np.nan, table.index, dtype="str")
    for name in (*columns, "source_image", "image"):
        if name in table and ids.hasnans:
            ids = ids.fillna(table[name].mask(is_blank(table[name])).str.lower())
    units, _ = pd.factorize(ids)
    return np.where(units >= 0, units, len(units) + np.arange(len(units)))
