"""Groups: the patients or lesions that splits and intervals keep whole, together with all copies of their images."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from phototype.data.catalogue import COLLECTIONS
from phototype.data.columns import find_role, id_keys, optional_column
from phototype.data.duplicates import as_signs, near_pairs
from phototype.data.hashing import hash_files
from phototype.data.manifest import origin
from phototype.files import content_hash
from phototype.progress import map_in_chunks

BY_CONTENT = "image-"
# A bare count, such as 7 or patient_07, which any clinic might have given to one of its own patients.
_LOCAL_ID = r"(?i)(?:[a-z]|pt|pat|patient|sub|subj|subject|participant|person|case|id|pid|les|lesion)?[ _#-]*\d{1,5}"
# The names that exporters and augmentation scripts give to copies. Each captures the original's name.
_EXPORTED = (
    r"(.+?)_(?:jpe?g|png|bmp|tiff?|webp)\.rf\.\w+",
    r".+?_original_(.+)\.\w+_[0-9a-f-]{36}",
    r"(.*?\d.*?)(?:[ _-]+(?:aug|augmented|[hv]?flip|flipped|rot|rotate|rotated|mirror|mirrored|crop|cropped|zoom|copy)"
    r"(?:[ _-]*\d+)?)+",
    r"aug(?:mented)?[_-]*\d*[_-]+(.*[a-z].*\d.*)",
)


@cache
def ham10000_duplicates() -> list[tuple[str, str]]:
    pairs = pd.read_csv(Path(__file__).with_name("ham10000_duplicates.csv"), comment="#")
    return list(pairs.itertuples(index=False, name=None))


def join_groups(groups: pd.Series, names: pd.Series, pairs: Iterable[tuple[str, str]] = ()) -> pd.Series:
    """Merge the groups of rows that share a name or form one of `pairs`, under the smallest group id."""
    pairs = list(pairs)
    links = pd.DataFrame({"name": names, "group": groups})[names != ""].drop_duplicates()
    links = links[links["name"].duplicated(keep=False) | links["name"].isin([name for pair in pairs for name in pair])]
    sets = DisjointSet(links["group"].tolist())
    group_of: dict[str, str] = {}
    for name, group in zip(links["name"].tolist(), links["group"].tolist(), strict=True):
        sets.merge(group_of.setdefault(name, group), group)
    for first, second in pairs:
        if first in group_of and second in group_of:
            sets.merge(group_of[first], group_of[second])
    merged: dict[str, str] = {}
    for subset in sets.subsets():
        merged |= dict.fromkeys(subset, min(subset))
    return groups.map(merged).fillna(groups).astype("str") if merged else groups


def stems(paths: pd.Series) -> pd.Series:
    return paths.str.replace(r"^.*/|\.[^./]*$", "", regex=True)


def is_local(ids: pd.Series) -> pd.Series:
    """Whether each id is a bare count, which means nothing outside its own data set."""
    return ids.str.fullmatch(_LOCAL_ID)


def scoped(ids: pd.Series, table: pd.DataFrame) -> pd.Series:
    """Ids, with the user's own `collection` put before each that is a bare count."""
    if "collection" not in table:
        return ids
    own = ~table["collection"].isin(["", *COLLECTIONS]) & is_local(id_keys(ids))
    return ids.mask(own, table["collection"] + "/" + id_keys(ids))


def patient_keys(table: pd.DataFrame) -> pd.Series:
    """Each row's patient by the table's own column for that, which may be wider than its `group`.

    A stored manifest may name its groups by content although it has lesion ids. Then the lesion stands in.
    """
    patients, lesions = (optional_column(table, find_role(table, role)) for role in ("patient", "lesion"))
    by_content = (patients == "") & table["group"].str.startswith(BY_CONTENT)
    return id_keys(scoped(patients.mask(by_content, lesions), table))


def unify_groups(table: pd.DataFrame) -> pd.DataFrame:
    """Give each group one spelling, in all the data sets that a command reads."""
    groups = scoped(table["group"], table)
    return table.assign(group=join_groups(groups, id_keys(groups)))


def complete_groups(table: pd.DataFrame) -> pd.DataFrame:
    """Give every row a group, and join the groups that are known to show one lesion.

    An image with no group is named by its content, so copies of one file stay together, and a model knows
    its training images under any name.
    """
    photographs = origin(table)
    known = table["group"].replace("", np.nan).groupby(photographs).transform("first")
    groups = table["group"].where(table["group"] != "", known).astype("str")
    groups = _fill_with_content_names(groups, photographs)
    isic_ids = stems(photographs).str.extract(r"^(ISIC_\d{7})(?:_downsampled)?$")[0]
    return table.assign(group=join_groups(groups, isic_ids.fillna(photographs), ham10000_duplicates()))


def identities(table: pd.DataFrame) -> pd.Series:
    """A name for each row's photograph that is the same in any data set: its ISIC id, else its content's hash."""
    photographs = origin(table)
    return _fill_with_content_names(_isic_ids_within(photographs), photographs)


def _isic_ids_within(paths: pd.Series) -> pd.Series:
    return stems(paths).str.extract(r"(ISIC_\d{7})(?!\d)")[0]


def copy_sets(table: pd.DataFrame) -> pd.Series:
    """For each row, a name that all copies of its photograph share, going by their pixels and by their file names."""
    photographs = origin(table)
    paths = photographs.unique().tolist()
    hashes = hash_files(paths)
    # Images with one hash are compared once, however many there are.
    names = [bits.hex() if bits and isinstance(bits, bytes) else "" for bits in hashes]
    distinct = list(dict.fromkeys(filter(None, names)))
    pairs = ((distinct[a], distinct[b]) for a, b, _ in near_pairs(as_signs(list(map(bytes.fromhex, distinct)))))
    sets = join_groups(photographs, photographs.map(dict(zip(paths, names, strict=True))), pairs)
    return join_groups(sets, originals_by_name(table))


def originals_by_name(table: pd.DataFrame) -> pd.Series:
    """The name of the original that an augmented copy's file name shows, for the copy and for that original."""
    photographs = origin(table)
    names = stems(photographs).str.lower()
    pattern = re.compile("|".join(f"(?:{each})" for each in _EXPORTED))
    suspects = names[names.str.contains("rf|original|aug|flip|rot|mirror|crop|zoom|copy")].unique()
    originals = {name: found[found.lastindex or 0] for name in suspects if (found := pattern.fullmatch(name))}
    # Class folders often reuse names such as 1.jpg, and so do patients' folders.
    prefix, derived = table["label"] + "/", names.map(originals).astype("str")
    plain = (prefix + names).where(derived.isna() & names.isin(originals.values()))
    plain = plain.where(photographs.groupby(plain).transform("nunique") == 1)
    return _isic_ids_within(photographs).fillna(prefix + derived).fillna(plain).fillna("")


def join_related(table: pd.DataFrame, copies: pd.Series | None = None) -> pd.Series:
    """Each row's group, joined with those of the same patient and of any copy of its photographs."""
    return join_groups(join_groups(table["group"], patient_keys(table)), copy_sets(table) if copies is None else copies)


def content_hashes(paths: pd.Series) -> pd.Series:
    """The hash of each file's bytes, or "" where it is missing."""
    distinct = paths.unique().tolist()
    hashes = map_in_chunks(content_hash, distinct, "Reading")
    return paths.map(dict(zip(distinct, hashes, strict=True))).astype("str")


def _fill_with_content_names(names: pd.Series, photographs: pd.Series) -> pd.Series:
    nameless = photographs[names.isna()]
    hashes = content_hashes(nameless)
    return names.astype("str").fillna((BY_CONTENT + hashes.str[:16]).where(hashes != "", nameless))
