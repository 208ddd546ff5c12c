"""Paired differences between two sets of answers for the same images."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from phototype.audit.intervals import Difference, Estimate, placements, undefined

MEASURES = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "auroc")


def paired_figures(
    before: Sequence[pd.DataFrame], after: Sequence[pd.DataFrame], has_positive: bool
) -> dict[str, Estimate]:
    """Each measure's change, with its value `before` and `after`.

    Every table has the same images in the same order. There is one on each side for each seed.
    """
    figures = {}
    for measure in MEASURES:
        rows, classes = _scope(before[0], measure, has_positive)
        if not rows.any() or (measure == "auroc" and any(run["score"].hasnans for run in (*before, *after))):
            figures[measure] = undefined()
            continue
        hits = np.array([[_hits(run, measure)[rows] for run in side] for side in (before, after)], float)
        classes = pd.factorize(classes[rows])[0]
        # Side × seed.
        values = hits @ (1 / np.bincount(classes)[classes] / (classes.max() + 1))
        units = before[0]["unit"].to_numpy()[rows]
        change = Difference.of_class_means((hits[1] - hits[0]).mean(axis=0), classes, units, summed=measure == "auroc")
        change = change.over_seeds(values[1] - values[0])
        sides = {"before": float(values[0].mean()), "after": float(values[1].mean())}
        figures[measure] = change.estimate() | sides | {"detectable": change.detectable()}
    return figures


def _scope(run: pd.DataFrame, measure: str, has_positive: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows that a measure counts, and the classes whose means it averages."""
    positive, every, one_class = run["positive"].to_numpy(), np.ones(len(run), bool), np.zeros(len(run), int)
    return {
        "accuracy": (every, one_class),
        "balanced_accuracy": (every, run["truth"].to_numpy()),
        "sensitivity": (positive & has_positive, one_class),
        "specificity": (~positive & has_positive, one_class),
        "auroc": (every & has_positive & positive.any() & ~positive.all(), positive),
    }[measure]


def _hits(run: pd.DataFrame, measure: str) -> np.ndarray:
    if measure == "auroc":
        return placements(run["score"].to_numpy(), run["positive"].to_numpy())
    return (run["correct"] if measure.endswith("accuracy") else run["positive"] == run["flagged"]).to_numpy()
