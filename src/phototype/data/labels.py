"""Which diagnoses count as malignant."""

from collections.abc import Iterable, Sequence

import pandas as pd

MALIGNANT = ("mel", "bcc", "akiec")
BINARY_CLASSES = ("benign", "malignant")

# HAM10000's diagnoses and their kin, as other data sets and class folders spell them.
_KNOWN_MALIGNANT = (
    *MALIGNANT,
    *("malignant", "melanoma", "basal cell carcinoma", "ak", "actinic keratosis", "actinic keratoses"),
    *("scc", "squamous cell carcinoma"),
)
_KNOWN_BENIGN = (
    *(
        "nv",
        "bkl",
        "df",
        "vasc",
        "benign",
        "nevus",
        "naevus",
        "nevi",
        "melanocytic nevi",
        "melanocytic nevus",
    ),
    *("benign keratosis", "seborrheic keratosis", "dermatofibroma", "vascular lesion", "vascular lesions"),
)
_NEGATIVE = ("healthy", "normal", "control", "negative", "other", "no", "false", "0")


def malignancy(labels: pd.Series, malignant: Iterable[str]) -> pd.Series:
    """The text true where a label is one of `malignant`, false where it is not, and empty where there is none."""
    flags = _plain(labels).isin(_plain(pd.Series(list(malignant), dtype="str")))
    return flags.map({True: "true", False: "false"}).mask(labels == "", "").astype("str")


def is_malignant(table: pd.DataFrame, named: Sequence[str] = ()) -> pd.Series:
    """`malignancy` of each row: by the `named` labels if any, else by its `malignant` cell, else by its label.

    A label that none of these settles stays empty, and is never assumed benign.
    """
    labels = table["label"]
    if named:
        return malignancy(labels, named)
    flags = malignancy(labels, _KNOWN_MALIGNANT).where(_plain(labels).isin(_KNOWN_MALIGNANT + _KNOWN_BENIGN), "")
    return table["malignant"].where(table["malignant"] != "", flags) if "malignant" in table else flags


def positive_of_two(labels: Sequence[str]) -> str | None:
    """Of two labels, the one that is not plainly the negative (healthy, normal, 0), if just one is."""
    others = [label for label in labels if label.casefold().split("_")[0].split(" ")[0] not in _NEGATIVE]
    return others[0] if len(labels) == 2 and len(others) == 1 else None


def _plain(labels: pd.Series) -> pd.Series:
    return labels.str.lower().str.replace("_", " ")
