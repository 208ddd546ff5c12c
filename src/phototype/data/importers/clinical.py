"""Clinical photographs with recorded phototypes. Further raters go in `phototype_<rater>` columns."""

import ast
from pathlib import Path

import pandas as pd

from phototype.data.groups import join_groups, stems
from phototype.data.importers.folder import Folder, read_published
from phototype.data.labels import malignancy
from phototype.errors import PhototypeError
from phototype.tables import choices, errors_naming, refuse_cells, whole_numbers

_PAD_NAMES = {"ack": "akiec", "nev": "nv", "sek": "bkl", "bcc": "bcc", "mel": "mel", "scc": "scc"}
_SCIN_MALIGNANT = r"carcinoma|\bmelanoma|\bscc\b|sarcoma|lymphoma|metastasis|actinic keratosis"


def fitzpatrick17k(folder: Folder, path: Path) -> pd.DataFrame:
    first_release = {"fitzpatrick": "fitzpatrick_scale"}
    table = read_published(path, "md5hash", "label", "three_partition_label").rename(columns=first_release)
    table = table.rename(columns={"fitzpatrick_scale": "phototype", "fitzpatrick_centaur": "phototype_centaur"})
    # There are no patient ids, and md5hash differs between copies of one photograph, so no group is given.
    return table.drop(columns=["url", "url_alphanum"], errors="ignore").assign(
        image_key=table["md5hash"],
        malignant=malignancy(table["three_partition_label"], ["malignant"]),
        modality="clinical",
    )


def ddi(folder: Folder, path: Path) -> pd.DataFrame:
    table = read_published(path, "DDI_ID", "DDI_file", "skin_tone", "malignant", "disease")
    table = table.drop(columns="column_1", errors="ignore").rename(
        columns={"disease": "label", "skin_tone": "phototype"}
    )
    return table.assign(
        image_key=stems(table["DDI_file"]), group="DDI_" + whole_numbers(table["DDI_ID"]), modality="clinical"
    )


def pad_ufes_20(folder: Folder, path: Path) -> pd.DataFrame:
    table = read_published(path, "patient_id", "img_id", "diagnostic", "fitspatrick")
    with errors_naming(path):
        labels = choices(table["diagnostic"], _PAD_NAMES)
    # Lesion ids repeat across patients, so the patient is the only safe group.
    return table.rename(columns={"fitspatrick": "phototype"}).assign(
        image_key=stems(table["img_id"]),
        label=labels,
        malignant=malignancy(labels, ["mel", "bcc", "scc", "akiec"]),
        group=table["patient_id"],
        modality="clinical",
    )


def scin(folder: Folder, path: Path) -> pd.DataFrame:
    labels_path = folder.table_named("scin_labels")
    if labels_path is None:
        raise PhototypeError(f"scin_labels.csv is not beside {path}. Download it too.")
    ratings = {f"phototype_dermatologist_{n}": f"dermatologist_fitzpatrick_skin_type_label_{n}" for n in (1, 2, 3)}
    cases = read_published(path, "case_id", "fitzpatrick_skin_type", "image_1_path")
    labelled = read_published(labels_path, "case_id", "weighted_skin_condition_label", *ratings.values())
    with errors_naming(path):
        # A spreadsheet rounds ids this long, after which they match nothing.
        refuse_cells(cases["case_id"], ~cases["case_id"].isin(labelled["case_id"]), f"a case in {labels_path.name}")
    cases = cases.merge(labelled, on="case_id")
    raters = {name: cases[column] for name, column in ratings.items()}
    labels = cases["weighted_skin_condition_label"].map(_leading_condition)
    table = cases.filter(regex="^(case_id|age_group|sex_at_birth|monk_skin_tone_label|image_._path)").assign(
        label=labels,
        malignant=malignancy(labels, labels[labels.str.contains(_SCIN_MALIGNANT, case=False)]),
        group="SCIN_" + cases["case_id"],
        phototype=raters["phototype_dermatologist_1"],
        phototype_self_reported=cases["fitzpatrick_skin_type"],
        **raters,
        modality="clinical",
    )
    shots = table.filter(regex="^image_._path").columns
    table = table.melt(table.columns.difference(shots, sort=False), shots, value_name="image_key")
    table = table[table["image_key"] != ""].drop(columns="variable")
    names = stems(table["image_key"])
    # Some photographs were sent in under more than one case.
    return table.assign(image_key=names, group=join_groups(table["group"], names))


def _leading_condition(weights: str) -> str:
    """The condition with the most weight, or "" where the dermatologists named none or were tied."""
    try:
        ranked = sorted(ast.literal_eval(weights or "{}").items(), key=lambda item: -item[1])
    except (ValueError, SyntaxError, AttributeError):
        raise PhototypeError(f"SCIN's weighted_skin_condition_label can't be read: {weights}") from None
    return ranked[0][0] if ranked and (len(ranked) == 1 or ranked[0][1] > ranked[1][1]) else ""
