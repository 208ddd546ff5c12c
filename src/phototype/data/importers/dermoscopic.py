"""HAM10000, MILK10k and the ISIC sets. Diagnoses get HAM10000's names where it has them."""

from pathlib import Path

import pandas as pd

from phototype.data.columns import read_modalities
from phototype.data.groups import ham10000_duplicates, join_groups
from phototype.data.importers.folder import Folder, read_published
from phototype.data.labels import MALIGNANT, malignancy
from phototype.errors import PhototypeError
from phototype.skin.looks import MODALITIES
from phototype.tables import errors_naming, numbers

_HAM10000_NAMES = {"ak": "akiec", "unk": "", "unknown": "", "nevus": "nv", "melanoma": "mel"} | dict.fromkeys(
    ("seborrheic keratosis", "lichenoid keratosis", "solar lentigo"), "bkl"
)


def ham10000(folder: Folder, path: Path) -> pd.DataFrame:
    table = read_published(path, "lesion_id", "image_id", "dx").rename(columns={"dx": "label"})
    table["label"] = table["label"].str.lower()
    # Joined here, on the whole table, since either image of a pair may be absent from the folder.
    groups = join_groups(
        table["lesion_id"].replace("", None).fillna(table["image_id"]),
        table["image_id"],
        ham10000_duplicates(),
    )
    return table.assign(image_key=table["image_id"], group=groups, modality="dermoscopic")


def milk10k(folder: Folder, path: Path) -> pd.DataFrame:
    table = read_published(path, "lesion_id", "isic_id", "image_type")
    if truth := folder.table_named(path.stem.lower().replace("metadata", "groundtruth")):
        labels = _one_hot(truth, "lesion_id")
        table["label"] = table["lesion_id"].map(labels).fillna("")
        table["malignant"] = malignancy(table["label"], (*MALIGNANT, "sccka", "mal_oth"))
    # skin_tone_class keeps its name: it runs from dark to light, and is not the Fitzpatrick scale.
    return table.assign(image_key=table["isic_id"], group=table["lesion_id"], modality=_modality(table["image_type"]))


def isic2018(folder: Folder, path: Path) -> pd.DataFrame:
    # HAM10000's download includes the 2018 test set, in HAM10000's own columns.
    groupings = folder.table_named(r"isic2018_task3_training_lesiongroupings")
    table = ham10000(folder, path) if "dx" in folder.columns(path) else _challenge(path, groupings)
    part = path.stem.lower().split("_")[2]
    return table.assign(split="" if part == "training" else part)


def isic2019(folder: Folder, path: Path) -> pd.DataFrame:
    return _challenge(path, folder.table_named(path.stem.lower().replace("groundtruth", "metadata")))


def isic2020(folder: Folder, path: Path) -> pd.DataFrame:
    table = read_published(path, "image_name", "patient_id", "diagnosis", "benign_malignant")
    copies = folder.table_named(r"isic_2020_training_duplicates")
    pairs = read_published(copies).iloc[:, :2].itertuples(index=False, name=None) if copies else []
    # Most benign lesions have no diagnosis.
    labels = (
        table["diagnosis"]
        .str.lower()
        .replace(_HAM10000_NAMES)
        .replace("", None)
        .fillna(table["benign_malignant"].str.lower())
    )
    return table.assign(
        image_key=table["image_name"],
        label=labels,
        malignant=malignancy(table["benign_malignant"], ["malignant"]),
        group=join_groups(table["patient_id"], table["image_name"], pairs),
        modality="dermoscopic",
    )


def isic_archive(folder: Folder, path: Path) -> pd.DataFrame:
    table = read_published(path, "isic_id")

    def first_of(*columns: str) -> pd.Series:
        present = table.reindex(columns=columns, fill_value="")
        return present.mask(present == "").bfill(axis=1).iloc[:, 0].fillna("").astype("str")

    verdict = first_of("diagnosis_1", "benign_malignant").str.lower()
    labels = first_of("diagnosis_3", "diagnosis", "diagnosis_2", "diagnosis_1", "benign_malignant")
    malignant = verdict.map({"malignant": "true", "benign": "false"}).fillna("")
    return table.assign(
        image_key=table["isic_id"],
        label=labels,
        # The archive calls actinic keratosis indeterminate; HAM10000's akiec, which holds it, is malignant.
        malignant=malignant.mask(labels.str.contains("actinic keratosis", case=False), "true"),
        group=first_of("patient_id", "lesion_id"),
        phototype=first_of("fitzpatrick_skin_type"),
        modality=_modality(first_of("image_type")),
    )


def _challenge(truth: Path, metadata: Path | None) -> pd.DataFrame:
    table = _one_hot(truth, "image").rename("label").reset_index()
    if metadata:
        table = table.merge(read_published(metadata, "image"), on="image", how="left").fillna("")
    return table.rename(columns={"image": "image_key"}).assign(
        group=table.get("lesion_id", ""),
        malignant=malignancy(table["label"], (*MALIGNANT, "scc")),
        modality="dermoscopic",
    )


def _one_hot(path: Path, key: str) -> pd.Series:
    """Id → label, going by the columns' names, since their order differs between sets."""
    cells = read_published(path, key)
    # A column of remarks has no 0 or 1 in it.
    flags = [
        name
        for name in cells.columns.drop(key)
        if cells[name].str.match(r"[01]\b").any() and not name.endswith("_weight")
    ]
    if not flags:
        raise PhototypeError(f"{path} has no column of 0 and 1 for any diagnosis. Download it again.")
    with errors_naming(path):
        table = cells[flags].apply(numbers).set_axis(cells[key])
    if (unclear := table.index[(table == 1).sum(axis=1) > 1]).size:
        raise PhototypeError(f"{path} gives {unclear[0]} more than one diagnosis. Keep one.")
    labels = table.fillna(0).idxmax(axis=1).replace(_HAM10000_NAMES)
    return labels.where((table == 1).any(axis=1), "")


def _modality(image_type: pd.Series) -> pd.Series:
    return read_modalities(image_type).where(lambda kinds: kinds.isin(MODALITIES), "")
