"""Seeded splits, folds and samples. They keep groups whole, and don't depend on the order of the rows."""

import hashlib
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from phototype.data.columns import SPLITS, id_keys
from phototype.data.groups import copy_sets, is_local, join_related, stems
from phototype.data.labels import is_malignant
from phototype.data.manifest import is_variant, origin
from phototype.data.settings import SelectionSettings
from phototype.errors import PhototypeError, some_of
from phototype.progress import log

# A class's held-out share may stray this far from the one asked for before groups are moved to correct it.
_SLACK = 1 / 3
# A publisher's split may have a few copies across it. With more than this share, it is no split at all.
_MOST_COPIED = 0.05


def seeded_draw(seed: int, *names: str) -> float:
    """A number in [0, 1) that depends only on the seed and the names."""
    digest = hashlib.blake2b("\0".join((str(seed), *names)).encode(), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


def refuse_leaks(table: pd.DataFrame) -> None:
    """Stop if a group lies in two splits."""
    if leaks := find_leaks(table):
        clinics = " If two clinics each count their patients from 1, name them in a 'collection' column."
        raise PhototypeError(
            f"The split leaks: {some_of(leaks, 3)}. Keep each group on one side, or clear the 'split' column."
            + (clinics if is_local(table["group"]).any() else "")
        )


def find_leaks(table: pd.DataFrame) -> list[str]:
    """A description of each group that lies on two sides of the split."""
    sides = table[table["split"] != ""].drop_duplicates(["group", "split"])
    return [
        f"group {group} is in " + " and ".join(f"{row.split} ({Path(row.image).name})" for row in rows.itertuples())
        for group, rows in sides[sides.duplicated("group", keep=False)].groupby("group")
    ]


def assign_splits(
    table: pd.DataFrame,
    *,
    val_share: float = 0.15,
    test_share: float = 0.15,
    seed: int = 0,
    data_sets: pd.Series | None = None,
    earlier: pd.Series | None = None,
) -> pd.DataFrame:
    """Fill the `split` column, keeping each patient and all copies of a photograph on one side.

    A supplied val or test side gains no image, and a supplied split that leaks is refused. `data_sets` numbers each
    row's data set. `earlier` holds sides that rows were given before: they keep those, and the others are not affected.
    """
    refuse_leaks(table)
    copies = copy_sets(table)
    _refuse_copied_split(table, copies)
    joined = join_related(table, copies)
    fixed = table["split"] if earlier is None else table["split"].mask(table["split"] == "", earlier)
    dealt = _deal(table.assign(group=joined), val_share, test_share, seed, _closed_splits(table, data_sets))

    order = fixed.map({split: index for index, split in enumerate(SPLITS)}).astype(float)
    first, last = (order.groupby(joined).transform(end) for end in ("min", "max"))
    if (later := (order > first) & ~is_variant(table)).any():
        log.warning(
            f"{later.sum():,} held-out images share a patient or a photograph with another split "
            f"({some_of(stems(table.loc[later, 'image']), 3)}). They keep their side, and no test figure counts them."
        )
    order = order.fillna(order.groupby(table["group"]).transform("min")).fillna(first)
    split = order.map(dict(enumerate(SPLITS))).astype("str").fillna(dealt)
    # One group on two sides would be refused when this table is read again.
    return table.assign(group=joined.mask(first < last, table["group"]), split=split)


def _refuse_copied_split(table: pd.DataFrame, copies: pd.Series) -> None:
    photographs = table.assign(copies=copies, image=origin(table))[table["split"] != ""].drop_duplicates("image")
    for split, before in (("test", ["train", "val"]), ("val", ["train"])):
        held_out = photographs[photographs["split"] == split]
        originals = photographs[photographs["split"].isin(before)].groupby("copies")["image"].first()
        copied = held_out[held_out["copies"].isin(originals.index)]
        if len(copied) > _MOST_COPIED * len(held_out):
            example = copied.iloc[0]
            raise PhototypeError(
                f"The split leaks: {len(copied):,} of the {len(held_out):,} {split} images are copies of "
                f"{' or '.join(before)} images, as {example['image']} is of {originals[example['copies']]}. "
                "'phototype data check' lists them. Remove them, or drop the supplied split to get one that holds."
            )


def _closed_splits(table: pd.DataFrame, data_sets: pd.Series | None) -> pd.DataFrame:
    """For val and test, whether each row is barred from it because its own data set, or one apart, supplies it."""
    data_sets = pd.Series(0, table.index) if data_sets is None else data_sets
    supplies = {split: (table["split"] == split).groupby(data_sets).transform("any") for split in SPLITS}
    # A data set with held-out images alone is the test of all the others. A few variants are not.
    only_held_out = ~supplies["train"] & ~is_variant(table).groupby(data_sets).transform("any")
    closed = pd.DataFrame({name: supplies[name] | (supplies[name] & only_held_out).any() for name in ("val", "test")})
    if barred := [split for split in closed if (closed[split] & (table["split"] == "")).any()]:
        log.info(f"The supplied {' and '.join(barred)} images are kept as they are: no other image joins them.")
    return closed


def _deal(table: pd.DataFrame, val_share: float, test_share: float, seed: int, closed: pd.DataFrame) -> pd.Series:
    """A side for each row. A group's own draw decides, so it hardly matters which other groups there are."""
    free = ~table["group"].isin(table.loc[table["split"] != "", "group"])
    groups = one_row_a_group(table[free])
    draws = np.array([seeded_draw(seed, "split", key) for key in id_keys(groups["group"]).tolist()])
    barred = closed.groupby(table["group"]).any().loc[groups["group"]]
    sides = np.full(len(groups), "train", object)
    for members in groups.groupby("label").indices.values():
        for split, share, nearness in (("test", test_share, draws), ("val", val_share, 1 - draws)):
            eligible = members[~barred[split].to_numpy()[members]]
            expected = share * len(eligible)
            # Even a rare class is tested and validated, so long as one group is left to train on.
            fewest, most = (max(round(expected * (1 + slack)), int(share > 0)) for slack in (-_SLACK, _SLACK))
            count = min(
                np.clip((nearness[eligible] < share).sum(), fewest, most), (sides[members] == "train").sum() - 1
            )
            eligible = eligible[sides[eligible] == "train"]
            sides[eligible[np.argsort(nearness[eligible])[:count]]] = split
    return table["group"].map(dict(zip(groups["group"].tolist(), sides, strict=True))).astype("str")


def carve_validation(table: pd.DataFrame, share: float, seed: int) -> pd.DataFrame:
    """Take a validation side out of the training side, if the split has none."""
    if (table["split"] == "val").any():
        return table
    freed = table.assign(split=table["split"].replace("train", ""))
    dealt = _deal(freed, share, 0, seed, pd.DataFrame(False, table.index, ["val", "test"]))
    return table.assign(split=dealt.fillna(table["split"]))


def assign_folds(table: pd.DataFrame, folds: int, seed: int) -> pd.Series:
    """Each row's fold, from 0, stratified by label."""
    groups = [group for stratum in shuffled_strata(table, seed) for group in stratum]
    if len(groups) < folds:
        raise PhototypeError(f"{folds} folds need at least {folds} groups, and there are {len(groups)}.")
    return table["group"].map({group: place % folds for place, group in enumerate(groups)})


def one_row_a_group(table: pd.DataFrame) -> pd.DataFrame:
    """Each group's label and tone. A patient with several diagnoses counts under the rarest."""
    photographs = table.sort_values("source_image", kind="stable")
    photographs = photographs[~origin(photographs).duplicated()]
    groups = photographs[["group", "label"]].assign(
        frequency=photographs["label"].map(photographs["label"].value_counts()),
        tone=photographs["phototype"].mask(is_variant(photographs), ""),
    )
    return groups.sort_values(["frequency", "label", "tone"]).drop_duplicates("group")


def shuffled_strata(table: pd.DataFrame, seed: int) -> list[list[str]]:
    """The groups of each label, shuffled within each phototype so that even steps take some of every tone."""
    groups = one_row_a_group(table)
    groups["draw"] = [seeded_draw(seed, group) for group in groups["group"].tolist()]
    return [rows["group"].tolist() for _, rows in groups.sort_values(["tone", "draw"]).groupby("label")]


def sample_images(table: pd.DataFrame, settings: SelectionSettings, first: Collection[str] = ()) -> pd.DataFrame:
    """`settings.limit` photographs, with their variants, starting with any that are in `first`.

    A larger limit keeps all that a smaller one chose.
    """
    if settings.limit is None:
        return table
    seed = settings.seed
    photographs = table.assign(photograph=origin(table)).drop_duplicates("photograph")
    if settings.sample == "malignancy":
        photographs["label"] = is_malignant(photographs)
    names = zip(photographs["group"].tolist(), stems(photographs["photograph"]).tolist(), strict=True)
    photographs["place"] = [seeded_draw(seed, "sample", *name) for name in names]
    # Each stratum is spread evenly from 0 to 1, so that any first so many hold their share of it.
    sides = photographs.sort_values(["place", "photograph"]).groupby(["label", "split"])
    photographs["place"] = (sides.cumcount() + 0.5) / sides["place"].transform("size")
    classes = photographs.sort_values(["place", "split"]).groupby("label")
    photographs["place"] = classes.cumcount() / (
        classes["place"].transform("size") if settings.sample == "proportional" else 1
    )
    photographs["later"] = ~photographs["photograph"].isin(first)
    chosen = photographs.sort_values(["later", "place", "label"])["photograph"].head(settings.limit)
    return table[origin(table).isin(chosen)]
