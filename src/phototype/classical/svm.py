"""PCA polling, and the least-squares SVM."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from phototype.classical.extraction import Scaling
from phototype.errors import PhototypeError

DEGREES = {"linear": 1, "quadratic": 2, "cubic": 3}


class Polling:
    """Chooses original features, not components, so that each keeps its meaning."""

    def __init__(self, scaled: np.ndarray) -> None:
        variances, components = np.linalg.eigh(np.cov(scaled, rowvar=False))
        self._explained, self._loadings = variances[::-1].clip(0).cumsum(), np.abs(components[:, ::-1])

    def select(self, cutoff: float) -> np.ndarray:
        """With m components reaching `cutoff`, the m features that load most on them, strongest first."""
        count = int(np.searchsorted(self._explained, cutoff * self._explained[-1] * (1 - 1e-12))) + 1
        return np.argsort(-self._loadings[:, :count].sum(axis=1), kind="stable")[:count]


def linear_kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The polynomial kernels are its powers. Dividing by the number of features keeps their values near 1."""
    return first @ (second.T / first.shape[1]) + 1


def raise_to(kernel: np.ndarray, degree: int) -> np.ndarray:
    # NumPy's power is quick only for squares.
    return kernel.copy() if degree == 1 else kernel**2 if degree == 2 else kernel**2 * kernel


def solve(kernel: np.ndarray, positive: np.ndarray, gamma: float) -> tuple[np.ndarray, float]:
    """Suykens's weights and bias, with both classes weighted alike. It overwrites `kernel`."""
    share = np.where(positive, positive.mean(), 1 - positive.mean())
    kernel[np.diag_indices_from(kernel)] += 2 * share / gamma
    factor = linalg.cho_factor(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    ones, signs = linalg.cho_solve(factor, np.c_[np.ones(len(kernel)), 2.0 * positive - 1], check_finite=False).T
    bias = signs.sum() / ones.sum()
    return signs - bias * ones, float(bias)


def cross_validate(
    features: np.ndarray,
    positive: np.ndarray,
    folds: np.ndarray,
    kernels: Sequence[str],
    cutoffs: Sequence[float],
    gamma: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Held-out scores (kernel × cut-off × image), and which features were kept (fold × cut-off × feature).

    Scaling and selection are fitted inside each fold.
    """
    scores = np.zeros((len(kernels), len(cutoffs), len(features)))
    kept = np.zeros((folds.max() + 1, len(cutoffs), features.shape[1]), bool)
    for fold in range(len(kept)):
        held = folds == fold
        if positive[~held].all() or not positive[~held].any():
            raise PhototypeError("A fold has only one class to learn from. Add groups, or lower --folds.")
        scaled = Scaling.fit(features[~held])(features)
        polling = Polling(scaled[~held])
        for place, cutoff in enumerate(cutoffs):
            chosen = polling.select(cutoff)
            kept[fold, place, chosen] = True
            if place and np.array_equal(kept[fold, place], kept[fold, place - 1]):
                scores[:, place, held] = scores[:, place - 1, held]
                continue
            known = scaled[~held][:, chosen]
            within, across = linear_kernel(known, known), linear_kernel(scaled[held][:, chosen], known)
            for row, kernel in enumerate(kernels):
                weights, bias = solve(raise_to(within, DEGREES[kernel]), positive[~held], gamma)
                scores[row, place, held] = raise_to(across, DEGREES[kernel]) @ weights + bias
    return scores, kept
