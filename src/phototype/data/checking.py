"""`data check`: what would spoil a result before any model is trained."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from phototype.data.columns import id_keys
from phototype.data.duplicates import as_signs, near_pairs
from phototype.data.groups import (
    complete_groups,
    content_hashes,
    is_local,
    join_groups,
    originals_by_name,
    patient_keys,
    unify_groups,
)
from phototype.data.hashing import hash_files
from phototype.data.labels import unify_labels
from phototype.data.loading import Data, as_parts, find_unreadable, merge_rows, read_data_sets
from phototype.data.manifest import is_variant, stack
from phototype.data.settings import ColumnSettings
from phototype.data.splits import find_leaks
from phototype.files import PathLike
from phototype.outputs import claim_file, not_ours
from phototype.skin.phototypes import tone_order
from phototype.tables import read_table, write_table

_PAIR_COLUMNS = ["first", "second", "kind", "agreement", "across"]


@dataclass(frozen=True)
class Check:
    images: int
    unreadable: list[str]
    leaks: list[str]
    """Groups that lie in two splits or two data sets."""
    duplicates: pd.DataFrame
    """A row a pair: first, second, kind (exact, near or named), agreement, across (splits, data sets or groups)."""
    shared_numbers: list[str]
    """Plain numbers that two data sets use as ids. They may be the same patients, or may not."""
    counts: dict[str, pd.DataFrame]
    """Label × phototype, for each source of phototypes."""

    @property
    def problems(self) -> list[str]:
        """Duplicates across groups on one side are not among them, since a new split keeps them together."""
        crossing = self.duplicates[self.duplicates["across"] != "groups"]
        pairs = [
            f"{row.first} and {row.second} are {row.kind} duplicates across {row.across}"
            for row in crossing.itertuples()
        ]
        return [*self.unreadable, *self.leaks, *pairs]


def check(data_sets: Sequence[Data], settings: ColumnSettings | None = None, out: PathLike | None = None) -> Check:
    """Check data sets, each in itself and against the others. `out` gets the table of duplicates."""
    if out is None:
        return _check(data_sets, settings or ColumnSettings())
    with claim_file(out) as existing:
        if existing and list(read_table(existing).columns) != _PAIR_COLUMNS:
            raise not_ours(existing)
        result = check(data_sets, settings)
        write_table(result.duplicates, Path(out))
    return result


def _check(data_sets: Sequence[Data], settings: ColumnSettings) -> Check:
    parts = read_data_sets([part for data in data_sets for part in as_parts(data)], settings)
    table = stack(merge_rows(part).assign(data_set=number) for number, part in enumerate(parts, 1))
    table = complete_groups(unify_groups(table.assign(label=unify_labels(table["label"]))))
    patients = table.assign(group=join_groups(table["group"], patient_keys(table)))
    shared = patients.drop_duplicates(["group", "data_set"])
    shared = shared[shared["group"].duplicated(keep=False)].groupby("group")["data_set"].agg(" and ".join)
    named = patients.loc[patients["collection"] != "", "group"] if "collection" in patients else []
    local = is_local(id_keys(shared.index.to_series())) & ~shared.index.isin(named)
    leaks = find_leaks(patients) + [f"group {group} is in data sets {sets}" for group, sets in shared[~local].items()]

    photographs = table[~is_variant(table)].drop_duplicates("image").reset_index(drop=True)
    hashes = hash_files(photographs["image"].tolist())
    others = [*table.loc[is_variant(table), "image"].unique(), *table.loc[table["mask"] != "", "mask"].unique()]
    unreadable = [bits for bits in hashes if isinstance(bits, str)] + list(find_unreadable(others).values())
    duplicates = _duplicates(photographs, hashes).sort_values("agreement", ascending=False, kind="stable")
    table = table.drop_duplicates("image")
    return Check(len(table), unreadable, leaks, duplicates, shared.index[local].tolist(), _counts(table))


def _duplicates(photographs: pd.DataFrame, hashes: list[bytes | str]) -> pd.DataFrame:
    found: dict[tuple[int, int], tuple[str, float | None]] = {
        (first, second): ("near", round(share, 3)) for first, second, share in near_pairs(as_signs(hashes))
    }
    found = dict.fromkeys(_repeats(originals_by_name(photographs)), ("named", None)) | found
    # A blank image has no bits to agree on, but its copies are still copies.
    found |= dict.fromkeys(_repeats(content_hashes(photographs["image"])), ("exact", 1.0))
    rows = list(photographs[["image", "split", "data_set", "group"]].itertuples())
    pairs = [
        (rows[first].image, rows[second].image, *how, across)
        for (first, second), how in found.items()
        if (across := _boundary(rows[first], rows[second]))
    ]
    return pd.DataFrame(pairs, columns=_PAIR_COLUMNS)


def _repeats(names: pd.Series) -> list[tuple[int, int]]:
    """For each row whose name stood before, the row where it first stood, and itself."""
    first: dict[str, int] = {}
    return [
        (first[name], row) for row, name in enumerate(names.tolist()) if name and first.setdefault(name, row) != row
    ]


def _boundary(first: Any, second: Any) -> str:
    if first.split and second.split and first.split != second.split:
        return "splits"
    return "data sets" if first.data_set != second.data_set else "groups" if first.group != second.group else ""


def _counts(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    counts = {}
    for source, rows in table.groupby(table["phototype_source"].replace("", "recorded")):
        grid = pd.crosstab(rows["label"].replace("", "unlabelled"), rows["phototype"].replace("", "unknown"))
        counts[source] = grid[sorted(grid.columns, key=tone_order)]
    return counts
