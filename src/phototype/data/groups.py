"""Groups: the patients or lesions that splits and resampling keep whole."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from phototype.data.manifest import origin
from phototype.files import sha256
from phototype.progress import map_ahead


@cache
def ham10000_duplicates() -> list[tuple[str, str]]:
    pairs = pd.read_csv(Path(__file__).with_name("ham10000_duplicates.csv"), comment="#")
    return list(pairs.itertuples(index=False, name=None))


def join_groups(groups: pd.Series, names: pd.Series, pairs: Iterable[tuple[str, str]]) -> pd.Series:
    """Merge the groups of images that share a name or form one of `pairs`, under the smallest group id."""
    pairs = list(pairs)
    involved = names.duplicated(keep=False) | names.isin([name for pair in pairs for name in pair])
    links = pd.DataFrame({"name": names, "group": groups})[involved].drop_duplicates()
    sets = DisjointSet(links["group"].tolist())
    group_of: dict[str, str] = {}
    for name, group in zip(links["name"].tolist(), links["group"].tolist(), strict=True):
        sets.merge(group_of.setdefault(name, group), group)
    for first, second in pairs:
        if first in group_of and second in group_of:
            sets.merge(group_of[first], group_of[second])
    merged = {group: min(subset) for subset in sets.subsets() if len(subset) > 1 for group in subset}
    return groups.map(merged).fillna(groups).astype("str") if merged else groups


def stems(paths: pd.Series) -> pd.Series:
    return paths.str.replace(r"^.*/|\.[^./]*$", "", regex=True)


def complete_groups(table: pd.DataFrame) -> pd.DataFrame:
    """Give every row a group, and join the groups that are known to show one lesion.

    An image with no group is named by its content, so copies of one file stay together, and a model knows
    its training images under any name.
    """
    photographs = origin(table)
    known = table["group"].replace("", np.nan).groupby(photographs).transform("first")
    groups = table["group"].where(table["group"] != "", known).astype("str")
    nameless = photographs[groups.isna()].unique().tolist()
    groups = groups.fillna(photographs.map(dict(zip(nameless, _content_names(nameless), strict=True))))
    # An ISIC id names one photograph in every data set; any other file name is only its own path.
    names = stems(photographs).str.removesuffix("_downsampled")
    names = names.where(names.str.fullmatch(r"ISIC_\d{7}"), photographs)
    return table.assign(group=join_groups(groups, names, ham10000_duplicates()))


def _content_names(paths: list[str]) -> list[str]:
    def name_all(some: list[str]) -> list[str]:
        return [f"image-{sha256(path)[:16]}" if Path(path).is_file() else path for path in some]

    chunks = (paths[start : start + 64] for start in range(0, len(paths), 64))
    return [name for names in map_ahead(name_all, chunks) for name in names]
