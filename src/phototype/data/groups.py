"""Groups: the patients or lesions that splits and resampling keep whole."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from phototype.data.duplicates import hash_file, near_pairs
from phototype.data.manifest import origin
from phototype.files import sha256
from phototype.progress import in_batches, map_ahead, progress_bar

_BY_CONTENT = "image-"
# More look-alikes than this are a kind of picture, such as a blank frame, and not copies of one.
_MOST_COPIES = 5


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
    groups = _fill_with_content_names(groups, photographs)
    return table.assign(group=join_groups(groups, _isic_ids(photographs).fillna(photographs), ham10000_duplicates()))


def identities(table: pd.DataFrame) -> pd.Series:
    """A name for each row's photograph that is the same in any data set: its ISIC id, else its content's hash."""
    photographs = origin(table)
    return _fill_with_content_names(_isic_ids(photographs), photographs)


def _isic_ids(paths: pd.Series) -> pd.Series:
    return stems(paths).str.extract(r"^(ISIC_\d{7})(?:_downsampled)?$")[0]


def join_near_duplicates(table: pd.DataFrame) -> pd.DataFrame:
    """Before a split: give one group to copies of a photograph that has no patient or lesion to keep them together.

    The group is their own names joined by "+", so that a model still knows each of them alone.
    """
    loose = table[table["group"].str.fullmatch(_BY_CONTENT + "[0-9a-f]{16}") & (table["split"] == "")]
    loose = loose.assign(image=origin(loose)).drop_duplicates("group")
    if len(loose) < 2:
        return table
    hashes = progress_bar("Looking for copies", len(loose), map_ahead(hash_file, loose["image"].tolist()))
    read = {
        group: bits for bits, group in zip(hashes, loose["group"].tolist(), strict=True) if not isinstance(bits, str)
    }
    names, sets = list(read), DisjointSet(read)
    for first, second, _ in near_pairs(np.array(list(read.values()))) if read else ():
        sets.merge(names[first], names[second])
    joined = {
        name: "+".join(sorted(copies))
        for copies in sets.subsets()
        if 1 < len(copies) <= _MOST_COPIES
        for name in copies
    }
    return table.assign(group=table["group"].map(lambda group: joined.get(group, group)))


def among(groups: pd.Series, others: Iterable[str]) -> pd.Series:
    """Whether each group is one of `others`, or shares a photograph with one."""

    def names(group: str) -> list[str]:
        return group.split("+") if group.startswith(_BY_CONTENT) else [group]

    known = {name for group in others for name in names(group)}
    return groups.isin([group for group in groups.unique() if not known.isdisjoint(names(group))])


def _fill_with_content_names(names: pd.Series, photographs: pd.Series) -> pd.Series:
    def name_all(paths: list[str]) -> dict[str, str]:
        return {path: f"{_BY_CONTENT}{sha256(path)[:16]}" if Path(path).is_file() else path for path in paths}

    chunks = map_ahead(name_all, in_batches(photographs[names.isna()].unique().tolist(), 64))
    found = {path: name for chunk in chunks for path, name in chunk.items()}
    return names.fillna(photographs.map(found).astype("str"))
