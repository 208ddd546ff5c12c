"""The figures of each group."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from phototype.audit.intervals import Rates, auroc, undefined

_CALIBRATION_BINS = 10
_ROC_POINTS = 120


class GroupRates:
    """Every rate of one section, with a cell for each group, or for each group and class."""

    def __init__(self, rows: pd.DataFrame, names: Sequence[str], classes: Sequence[str], has_positive: bool) -> None:
        self.names, self.classes, self.has_positive = list(names), list(classes), has_positive
        self._columns = {
            name: rows[name].to_numpy()
            for name in (
                "unit",
                "truth",
                "predicted",
                "correct",
                "positive",
                "flagged",
                "score",
                "confidence",
            )
        }
        self._group = pd.Index(names).get_indexer(rows["group"])
        correct, positive, flagged = (self._columns[name] for name in ("correct", "positive", "flagged"))
        self.accuracy = self._rates(0, 1, correct)
        self.recall = self._rates(self._columns["truth"], len(classes), correct)
        self.detection = self._rates(positive, 2, positive == flagged)
        """Specificity, then sensitivity."""
        self._predictive = self._rates(flagged, 2, positive == flagged)
        self.holds = self.recall.images.reshape(len(names), len(classes)) > 0
        """Group × class: whether the group has any image of the class."""

    def _rates(self, within: Any, width: int, hits: np.ndarray) -> Rates:
        return Rates(self._group * width + within, self._columns["unit"], hits.astype(float), len(self.names) * width)

    def recall_cells(self, group: int, classes: np.ndarray) -> np.ndarray:
        return group * len(self.classes) + np.flatnonzero(classes)

    def figures(self) -> dict[str, dict[str, Any]]:
        order = np.argsort(self._group, kind="stable")
        members = np.split(order, self.accuracy.images.cumsum()[:-1])
        return {name: self._figures_of(group, members[group]) for group, name in enumerate(self.names)}

    def _figures_of(self, group: int, members: np.ndarray) -> dict[str, Any]:
        rows = {name: values[members] for name, values in self._columns.items()}
        count, held = len(self.classes), self.recall_cells(group, self.holds[group])
        figures = {
            "n": len(members),
            "lesions": len(pd.unique(rows["unit"])),
            "classes": [self.classes[cell % count] for cell in held],
            "accuracy": self.accuracy.rate(group),
            "balanced_accuracy": self.recall.mean(held),
            "positives": None,
            **{
                name: undefined()
                for name in ("sensitivity", "specificity", "ppv", "auroc", "calibration_error", "brier")
            },
            "recall": {
                name: self.recall.rate(cell) | {"n": int(self.recall.images[cell])}
                for cell, name in enumerate(self.classes, group * count)
            },
            "confusion": np.bincount(rows["truth"] * count + rows["predicted"], minlength=count**2)
            .reshape(count, count)
            .tolist(),
            "roc": None,
            "calibration": None,
        }
        forecast, outcome = rows["confidence"], rows["correct"]
        if self.has_positive:
            figures |= {
                "positives": int(rows["positive"].sum()),
                "sensitivity": self.detection.rate(2 * group + 1),
                "specificity": self.detection.rate(2 * group),
                "ppv": self._predictive.rate(2 * group + 1),
                "auroc": (area := auroc(rows["score"], rows["positive"], rows["unit"])),
                "roc": None if area["value"] is None else _roc_curve(rows["score"], rows["positive"]),
            }
            forecast, outcome = rows["score"], rows["positive"]
        if len(members) and not np.isnan(forecast).any():
            figures |= _calibration(forecast, outcome, rows["unit"])
        return figures


def _roc_curve(scores: np.ndarray, positive: np.ndarray) -> dict[str, list[float]]:
    _, level = np.unique(-scores, return_inverse=True)
    false, true = (np.r_[0, np.bincount(level, side).cumsum()] / side.sum() for side in (~positive, positive))
    # Points at even steps along the curve, so that it stays true where it is steep.
    kept = np.unique(np.searchsorted(false + true, np.linspace(0, 2, _ROC_POINTS)))
    return {"false_positive_rate": false[kept].round(4).tolist(), "sensitivity": true[kept].round(4).tolist()}


def _calibration(forecast: np.ndarray, outcome: np.ndarray, units: np.ndarray) -> dict[str, Any]:
    bins = np.minimum(forecast * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    counts = np.bincount(bins)
    predicted, observed = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (forecast, outcome))
    counts = counts[counts > 0]
    return {
        # No interval: even a perfect model's binned error is above 0, by more in a smaller group.
        "calibration_error": {"value": float(np.average(np.abs(predicted - observed), weights=counts))},
        "brier": Rates(np.zeros(len(units), int), units, (forecast - outcome) ** 2, 1).rate(0),
        "calibration": {
            "predicted": predicted.round(4).tolist(),
            "observed": observed.round(4).tolist(),
            "n": counts.tolist(),
        },
    }
