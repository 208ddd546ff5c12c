"""Features of many images, on all cores."""

from collections.abc import Callable

import joblib
import numpy as np
import pandas as pd

from phototype.data.splits import assign_folds
from phototype.errors import PhototypeError, UnreadableImageError, some_of
from phototype.images import read_image
from phototype.progress import in_batches, progress_bar, usable_cores

Describe = Callable[[np.ndarray], np.ndarray]

# Small NumPy calls hold the interpreter's lock, but processes take a second to start.
_IMAGES_THAT_REPAY_PROCESSES = 1000
_CHUNK = 16


def extract(table: pd.DataFrame, describe: Describe, decode_side: int) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """The rows that could be described, their features, and why each of the others could not."""
    prefer = "processes" if len(table) >= _IMAGES_THAT_REPAY_PROCESSES else "threads"
    chunks = joblib.Parallel(usable_cores(), prefer=prefer, return_as="generator")(
        joblib.delayed(_describe_files)(paths, describe, decode_side) for paths in in_batches(table["image"], _CHUNK)
    )
    results = list(progress_bar("Measuring", len(table), (result for chunk in chunks for result in chunk)))
    errors = [result for result in results if isinstance(result, str)]
    if len(errors) == len(table):
        raise PhototypeError(f"No image could be used: {some_of(errors, 3) or 'there are none to train on'}.")
    usable = [not isinstance(result, str) for result in results]
    return table[usable].reset_index(drop=True), np.array([r for r in results if not isinstance(r, str)]), errors


def _describe_files(paths: list[str], describe: Describe, decode_side: int) -> list[np.ndarray | str]:
    results: list[np.ndarray | str] = []
    for path in paths:
        try:
            results.append(describe(read_image(path, at_least=decode_side)))
        except UnreadableImageError as error:
            results.append(error.naming(path))
    return results


class Scaling:
    """Standard scores. A constant feature becomes 0, and no outlier can outweigh all the other features."""

    def __init__(self, mean: np.ndarray, deviation: np.ndarray) -> None:
        self.mean, self.deviation = mean, deviation

    @classmethod
    def fit(cls, features: np.ndarray) -> "Scaling":
        constant = features.min(axis=0) == features.max(axis=0)
        return cls(features.mean(axis=0), np.where(constant, np.inf, features.std(axis=0)))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return ((features - self.mean) / self.deviation).clip(-5, 5)


def folds_by_group(table: pd.DataFrame, folds: int, seed: int) -> np.ndarray:
    """Each row's fold, after making sure that every fold will have every class to learn from."""
    groups = table.groupby("label")["group"].nunique()
    if len(groups) < 2 or groups.min() < 2 or table["group"].nunique() < folds:
        have = some_of((f"{label}: {count}" for label, count in groups.items()), 10)
        raise PhototypeError(
            f"{folds} folds need {folds} groups, and two of each of at least two classes. The training images have "
            f"{have}. Add images, or lower --folds."
        )
    return assign_folds(table, folds, seed).to_numpy()
