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
            chances = special.softmax(scores / np.exp(values[0]) + values[1:], axis=1)[np.arange(len(targets)), targets]
            # The floor keeps one wildly wrong score from flattening every probability, and a weak pull towards
            # no change keeps a tiny or perfectly separated set from running away.
            return float(np.square(values - start).sum() - np.log(chances + 1e-4).sum())

        values = minimize(loss, start, method="L-BFGS-B").x
        return cls(float(np.exp(values[0])), tuple(values[1:].tolist()), tuple(prevalence.tolist()))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return special.softmax(scores.astype(float) / self.temperature + self.bias, axis=1)

    def threshold(self, positive_classes: Sequence[int]) -> float | None:
        """The cut on the positive classes' summed probability that gives the best balanced accuracy.

        For calibrated probabilities that is the prevalence. Searching the ROC curve for it chases single cases.
        """
        return round(sum(self.prevalence[place] for place in positive_classes), 6) if positive_classes else None
