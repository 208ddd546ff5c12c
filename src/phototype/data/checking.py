"""`data check`: what would spoil a result before any model is trained."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from phototype.data.duplicates import hash_file, near_pairs
from phototype.data.groups import complete_groups
from phototype.data.loading import Data, find_unreadable, load_data
from phototype.data.manifest import is_variant, stack
from phototype.data.splits import find_leaks
from phototype.files import sha256
from phototype.progress import map_ahead, progress_bar
from phototype.skin.phototypes import tone_order


@dataclass(frozen=True)
class Check:
    images: int
    unreadable: list[str]
    leaks: list[str]
    """Groups that lie in two splits or two data sets."""
    duplicates: pd.DataFrame
    """A row a pair: first, second, kind (exact or near), agreement, across (splits, data sets or groups)."""
    counts: dict[str, pd.DataFrame]
    """Label × phototype, for each source of phototypes."""

    @property
    def problems(self) -> list[str]:
        """Duplicates across groups on one side are not among them, though a new split could part them."""
        crossing = self.duplicates[self.duplicates["across"] != "groups"]
        pairs = [
            f"{row.first} and {row.second} are {row.kind} duplicates across {row.across}"
            for row in crossing.itertuples()
        ]
        return [*self.unreadable, *self.leaks, *pairs]


def check(data_sets: Sequence[Data]) -> Check:
    table = complete_groups(stack(load_data(data).assign(data_set=number) for number, data in enumerate(data_sets, 1)))
    leaks = find_leaks(table)
    shared = table.drop_duplicates(["group", "data_set"]).groupby("group")["data_set"].agg(list)
    leaks += [f"group {group} is in data sets {' and '.join(sets)}" for group, sets in shared.items() if len(sets) > 1]

    table = table.drop_duplicates("image")
    photographs = table[~is_variant(table)]
    stamps = list(progress_bar("Reading", len(photographs), map_ahead(_stamp, photographs["image"].tolist())))
    others = [*table.loc[is_variant(table), "image"], *table.loc[table["mask"] != "", "mask"].unique()]
    unreadable = [stamp for stamp in stamps if isinstance(stamp, str)] + list(find_unreadable(others).values())

    read = [
        (row, *stamp) for row, stamp in zip(photographs.itertuples(), stamps, strict=True) if isinstance(stamp, tuple)
    ]
    agreements = {(a, b): share for a, b, share in near_pairs(np.array([item[2] for item in read]))} if read else {}
    # A blank image has no bits to agree on, but its copies are still copies.
    first_copy: dict[str, int] = {}
    agreements |= {
        (first_copy[item[1]], b): 1.0 for b, item in enumerate(read) if first_copy.setdefault(item[1], b) != b
    }
    pairs = [
        (first.image, second.image, "exact" if read[a][1] == read[b][1] else "near", round(share, 3), across)
        for (a, b), share in agreements.items()
        for first, second in [(read[a][0], read[b][0])]
        if (across := _boundary(first, second))
    ]
    duplicates = pd.DataFrame(pairs, columns=["first", "second", "kind", "agreement", "across"])
    return Check(len(table), unreadable, leaks, duplicates.sort_values("agreement", ascending=False), _counts(table))


def _stamp(path: str) -> tuple[str, np.ndarray] | str:
    bits = hash_file(path)
    return bits if isinstance(bits, str) else (sha256(path), bits)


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
