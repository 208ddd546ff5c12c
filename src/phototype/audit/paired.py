"""Paired differences between two sets of answers for the same images."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from phototype.audit.endpoints import Endpoint
from phototype.audit.intervals import Difference, Estimate, placements, undefined

Runs = Sequence[pd.DataFrame]
"""One model's rows, in a table for each seed. Every table has the same images in the same order."""


def paired_figures(before: Runs, after: Runs, has_positive: bool) -> dict[str, Estimate]:
    """Each measure's change, with its value `before` and `after`."""
    run = before[0]
    positive, negative = (run[side].to_numpy() & has_positive for side in ("positive", "negative"))
    every, one_class = np.ones(len(run), bool), np.zeros(len(run), int)
    ranked = (positive | negative) & np.all([each["answered"] for each in (*before, *after)], axis=0)
    scored = not any(each["score"][ranked].hasnans for each in (*before, *after))
    ranked &= scored & positive[ranked].any() & negative[ranked].any()
    return {
        "accuracy": _change(before, after, "correct", every, one_class),
        "balanced_accuracy": _change(before, after, "correct", every, run["truth"].to_numpy()),
        "sensitivity": _change(before, after, "detected", positive, one_class),
        "specificity": _change(before, after, "detected", negative, one_class),
        "auroc": _change(before, after, "score", ranked, positive),
    }


def paired_endpoints(before: Runs, after: Runs, endpoints: Sequence[Endpoint]) -> dict[str, Estimate]:
    """The change in each endpoint of the verdict."""
    strata = before[0]["stratum"].to_numpy()
    return {
        each.name: _change(before, after, each.hits, each.strata[strata], each.classes[strata]) for each in endpoints
    }


def _change(before: Runs, after: Runs, column: str, rows: np.ndarray, classes: np.ndarray) -> Estimate:
    """The change in the mean over `classes` of a column's mean in `rows`. Scores are ranked, which gives AUROC."""
    if not rows.any():
        return undefined()

    def hits_of(run: pd.DataFrame) -> np.ndarray:
        values = run[column].to_numpy()[rows]
        return placements(values, classes[rows]) if column == "score" else values

    hits = np.array([list(map(hits_of, side)) for side in (before, after)], float)
    numbers, units = pd.factorize(classes[rows])[0], before[0]["unit"].to_numpy()[rows]
    # Side × seed.
    values = hits @ (1 / np.bincount(numbers)[numbers] / (numbers.max() + 1))
    change = Difference.of_class_means((hits[1] - hits[0]).mean(axis=0), numbers, units, summed=column == "score")
    change = change.over_seeds(values[1] - values[0])
    sides = {"before": float(values[0].mean()), "after": float(values[1].mean())}
    return change.estimate() | sides | {"detectable": change.detectable()}
