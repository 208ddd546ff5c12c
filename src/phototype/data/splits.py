"""Seeded splits, folds and samples. They keep groups whole, and don't depend on the order of the rows."""

import hashlib
from pathlib import Path

import pandas as pd

from phototype.data.groups import join_near_duplicates, stems
from phototype.data.labels import is_malignant
from phototype.data.manifest import is_variant, origin
from phototype.data.settings import SelectionSettings
from phototype.errors import PhototypeError, some_of


def seeded_draw(seed: int, *names: str) -> float:
    """A number in [0, 1) that depends only on the seed and the names."""
    digest = hashlib.blake2b("\0".join((str(seed), *names)).encode(), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


def refuse_leaks(table: pd.DataFrame) -> None:
    if leaks := find_leaks(table):
        raise PhototypeError(
            f"The split leaks: {some_of(leaks, 3)}. Keep each group on one side, or clear the 'split' column."
        )


def find_leaks(table: pd.DataFrame) -> list[str]:
    """A description of each group that lies on two sides of the split."""
    sides = table[table["split"] != ""].drop_duplicates(["group", "split"])
    return [
        f"group {group} is in " + " and ".join(f"{row.split} ({Path(row.image).name})" for row in rows.itertuples())
        for group, rows in sides[sides.duplicated("group", keep=False)].groupby("group")
    ]


def assign_splits(
    table: pd.DataFrame, *, val_share: float = 0.15, test_share: float = 0.15, seed: int = 0
) -> pd.DataFrame:
    """Fill the `split` column. A group that already has a side keeps it, and a split that leaks is refused."""
    refuse_leaks(table)
    return _deal(join_near_duplicates(table), val_share, test_share, seed)


def _deal(table: pd.DataFrame, val_share: float, test_share: float, seed: int) -> pd.DataFrame:
    given = table[table["split"] != ""].drop_duplicates("group")
    side = dict(zip(given["group"], given["split"], strict=True))
    for groups in _strata(table[~table["group"].isin(given["group"])], seed):
        side |= dict.fromkeys(groups, "train")
        for name, share in (("test", test_share), ("val", val_share)):
            free = [group for group in groups if side[group] == "train"]
            # Even a rare class is tested and validated, so long as one group is left to train on.
            count = min(max(round(share * len(groups)), share > 0), len(free) - 1)
            side |= {free[int((place + 0.5) * len(free) / count)]: name for place in range(count)}
    return table.assign(split=table["group"].map(side).astype("str"))


def carve_validation(table: pd.DataFrame, share: float, seed: int) -> pd.DataFrame:
    """Take a validation side out of the training side, if the split has none."""
    if (table["split"] == "val").any():
        return table
    freed = table.assign(split=table["split"].replace("train", ""))
    return _deal(freed, share, 0, seed)


def assign_folds(table: pd.DataFrame, folds: int, seed: int) -> pd.Series:
    """Each row's fold, from 0, stratified by label."""
    groups = [group for stratum in _strata(table, seed) for group in stratum]
    if len(groups) < folds:
        raise PhototypeError(f"{folds} folds need at least {folds} groups, and there are {len(groups)}.")
    return table["group"].map({group: place % folds for place, group in enumerate(groups)})


def _strata(table: pd.DataFrame, seed: int) -> list[list[str]]:
    """The groups of each label, shuffled within each phototype so that even steps take some of every tone."""
    photographs = table.sort_values("source_image", kind="stable")
    photographs = photographs[~origin(photographs).duplicated()]
    # A patient with several diagnoses counts under the rarest.
    groups = photographs.assign(
        frequency=photographs["label"].map(photographs["label"].value_counts()),
        tone=photographs["phototype"].mask(is_variant(photographs), ""),
    )
    groups = groups.sort_values(["frequency", "label", "tone"]).drop_duplicates("group")
    groups["draw"] = [seeded_draw(seed, group) for group in groups["group"].tolist()]
    return [rows["group"].tolist() for _, rows in groups.sort_values(["tone", "draw"]).groupby("label")]


def sample_images(table: pd.DataFrame, settings: SelectionSettings) -> pd.DataFrame:
    """`settings.limit` photographs, with their variants. A larger limit keeps all that a smaller one chose."""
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
    chosen = photographs.sort_values(["place", "label"])["photograph"].head(settings.limit)
    return table[origin(table).isin(chosen)]
