"""From a model's raw scores to probabilities and decisions, fitted on data that it did not train on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Calibration:
    """Probabilities are softmax(scores / temperature + bias)."""

    temperature: float
    bias: tuple[float, ...]
    prevalence: tuple[float, ...]
    """The share of each class where it was fitted. Dividing by it makes every class count alike."""

    @classmethod
    def fit(cls, scores: np.ndarray, targets: np.ndarray) -> "Calibration":
        from scipy.optimize import minimize

        counts = np.bincount(targets, minlength=scores.shape[1]) + 0.5
        prevalence = counts / counts.sum()
        start = np.r_[0, np.log(prevalence)]

        def loss(values: np.ndarray) -> float:
            logs = special.log_softmax(scores / np.exp(values[0]) + values[1:], axis=1)
            # A weak pull towards no change keeps a tiny or perfectly separated set from running away.
            return float(np.square(values - start).sum() - logs[np.arange(len(targets)), targets].sum())

        values = minimize(loss, start, method="L-BFGS-B").x
        return cls(float(np.exp(values[0])), tuple(values[1:].tolist()), tuple(prevalence.tolist()))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return special.softmax(scores.astype(float) / self.temperature + self.bias, axis=1)


def fit_threshold(probabilities: np.ndarray, targets: np.ndarray, positive_classes: Sequence[int]) -> float | None:
    """The cut on the positive classes' summed probability with the best balanced accuracy."""
    if not positive_classes:
        return None
    positive = np.isin(targets, positive_classes)
    if positive.all() or not positive.any():
        return 0.5
    odds = special.logit(probabilities[:, positive_classes].sum(axis=1).clip(1e-6, 1 - 1e-6))
    # Softened hits keep the cut from chasing single cases, and put it mid-way across a clean gap.
    softness = max(0.15 * odds.std(), 1e-6)

    def balanced_accuracy(cut: float) -> float:
        above = special.expit((odds - cut) / softness)
        return float(above[positive].mean() - above[~positive].mean())

    return round(float(special.expit(max(np.linspace(odds.min(), odds.max(), 201), key=balanced_accuracy))), 6)
