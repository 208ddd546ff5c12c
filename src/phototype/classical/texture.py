"""Sixty features of grey-level texture, in seven families. Each function takes an 8-bit grey image."""

import math
from typing import Any

import cv2
import numpy as np
from scipy import special
from skimage.feature import graycomatrix

# Co-occurrence, run lengths and grey-tone differences use this many levels, numbered from 1.
LEVELS = 32
_DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1))
_REACH = 4

# NumPy scalars, which its stubs can't tell from arrays.
Features = dict[str, Any]


def quantise(grey: np.ndarray) -> np.ndarray:
    return grey // (256 // LEVELS)


def _entropy(shares: np.ndarray) -> float:
    return float(special.entr(shares).sum() / math.log(2))


def _ratio(top: Any, bottom: Any) -> float:
    """0 where there is nothing to divide by, as in a blank image."""
    return top / bottom if abs(bottom) > 1e-12 else 0.0


def _shifted(grey: np.ndarray, down: int, right: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixels that have a neighbour at this offset, and those neighbours."""
    height, width = grey.shape
    return grey[: height - down, max(0, -right) : width - max(0, right)], grey[
        down:, max(0, right) : width - max(0, -right)
    ]


def co_occurrence(grey: np.ndarray) -> Features:
    """Haralick's features and their usual companions, of one symmetric matrix over four directions."""
    counts = graycomatrix(quantise(grey), [1], np.arange(4) * np.pi / 4, LEVELS).sum(axis=(2, 3))
    p = (counts + counts.T) / (2 * counts.sum())
    i, j = np.indices(p.shape) + 1
    sums, gaps, margin = (
        np.bincount((i + j).ravel(), p.ravel()),
        np.bincount(abs(i - j).ravel(), p.ravel()),
        p.sum(axis=0),
    )
    total, gap, level = np.arange(len(sums)), np.arange(len(gaps)), np.arange(1, LEVELS + 1)
    mean, product = margin @ level, level @ p @ level
    variance, entropy, margin_entropy = margin @ (level - mean) ** 2, _entropy(p), _entropy(margin)
    information = max(0, 2 * margin_entropy - entropy)
    return {
        "energy": (p**2).sum(),
        "contrast": gaps @ gap**2,
        "correlation": _ratio(product - mean**2, variance),
        "variance": variance,
        "homogeneity": gaps @ (1 / (1 + gap**2)),
        "sum_average": 2 * mean,
        "sum_variance": sums @ (total - 2 * mean) ** 2,
        "sum_entropy": _entropy(sums),
        "entropy": entropy,
        "difference_variance": gaps @ (gap - gaps @ gap) ** 2,
        "difference_entropy": _entropy(gaps),
        "information_1": -_ratio(information, margin_entropy),
        "information_2": math.sqrt(1 - 2 ** (-2 * information)),
        "autocorrelation": product,
        "dissimilarity": gaps @ gap,
        "cluster_shade": sums @ (total - 2 * mean) ** 3,
        "cluster_prominence": sums @ (total - 2 * mean) ** 4,
        "maximum_probability": p.max(),
        "inverse_difference": gaps @ (1 / (1 + gap)),
        "normalised_homogeneity": gaps @ (1 / (1 + (gap / LEVELS) ** 2)),
    }


def run_length_matrix(levels: np.ndarray) -> np.ndarray:
    """Level × length, both from 1: the number of runs, over four directions."""
    height, width = levels.shape
    # Laid end to end with a 0 after each row, every line in a direction is a fixed stride.
    flat = np.zeros((height + 2, width + 1), np.uint8)
    flat[1:-1, :-1] = levels + 1
    lines = []
    for down, right in _DIRECTIONS:
        stride = down * (width + 1) + right
        padded = np.concatenate([flat.ravel(), np.zeros(-flat.size % stride, np.uint8)])
        lines.append(padded.reshape(-1, stride).T.ravel())
    line = np.concatenate(lines)
    starts = np.flatnonzero(line[1:] != line[:-1]) + 1
    level, length, longest = line[starts[:-1]].astype(int), np.diff(starts), max(height, width)
    cells = ((level - 1) * longest + length - 1)[level > 0]
    return np.bincount(cells, minlength=LEVELS * longest).reshape(LEVELS, longest)


def run_length(grey: np.ndarray) -> Features:
    runs = run_length_matrix(quantise(grey))
    p, level, length = runs / runs.sum(), np.arange(1, LEVELS + 1) ** 2.0, np.arange(1, runs.shape[1] + 1) ** 2.0
    by_level, by_length = p.sum(axis=1), p.sum(axis=0)
    return {
        "short_runs": by_length @ (1 / length),
        "long_runs": by_length @ length,
        # As shares rather than counts, so that they don't grow with the image.
        "level_nonuniformity": by_level @ by_level,
        "length_nonuniformity": by_length @ by_length,
        "run_percentage": runs.sum() / (4 * grey.size),
        "low_levels": by_level @ (1 / level),
        "high_levels": by_level @ level,
        "short_low": (1 / level) @ p @ (1 / length),
        "short_high": level @ p @ (1 / length),
        "long_low": (1 / level) @ p @ length,
        "long_high": level @ p @ length,
    }


def histogram(grey: np.ndarray) -> Features:
    counts, level = np.bincount(grey.ravel(), minlength=256), np.arange(256)
    p = counts / grey.size
    offset = level - p @ level
    variance = p @ offset**2
    low, median, high = np.searchsorted(counts.cumsum(), grey.size * np.array([0.25, 0.5, 0.75]))
    return {
        "mean": p @ level,
        "variance": variance,
        "skewness": _ratio(p @ offset**3, variance**1.5),
        "kurtosis": _ratio(p @ offset**4, variance**2),
        "energy": p @ p,
        "entropy": _entropy(p),
        "median": median,
        "interquartile_range": high - low,
    }


def invariant_moments(grey: np.ndarray) -> Features:
    """The size of each of Hu's seven moments, on a log scale."""
    sizes = np.log10(np.abs(cv2.HuMoments(cv2.moments(grey)).ravel()) + 1e-40)
    return {f"hu_{number}": size for number, size in enumerate(sizes, 1)}


def grey_level_difference(grey: np.ndarray) -> Features:
    counts: Any = sum(np.bincount(cv2.absdiff(*_shifted(grey, *step)).ravel(), minlength=256) for step in _DIRECTIONS)
    p, gap = counts / np.sum(counts), np.arange(256)
    return {
        "mean": p @ gap,
        "contrast": p @ gap**2,
        "energy": p @ p,
        "entropy": _entropy(p),
        "homogeneity": p @ (1 / (1 + gap**2)),
    }


def grey_tone_difference(grey: np.ndarray) -> Features:
    """Amadasun and King's features, from each inner pixel's difference to the mean of its eight neighbours."""
    levels = quantise(grey)
    inner = levels[1:-1, 1:-1].ravel()
    nine = cv2.boxFilter(levels, cv2.CV_32S, (3, 3), normalize=False)[1:-1, 1:-1].ravel()
    counts = np.bincount(inner)
    level = np.flatnonzero(counts)
    p, s = counts[level] / inner.size, np.bincount(inner, np.abs(9.0 * inner - nine) / 8)[level]
    gap, weighted, both = np.subtract.outer(level, level), p * s, np.add.outer(p, p)
    return {
        "coarseness": 1 / (weighted.sum() / inner.size + 1e-3),
        "contrast": _ratio(p @ gap**2 @ p, len(level) * (len(level) - 1)) * s.sum() / inner.size,
        "busyness": _ratio(
            weighted.sum() / inner.size, np.abs(np.subtract.outer((level + 1) * p, (level + 1) * p)).sum()
        ),
        "complexity": (np.abs(gap) * np.add.outer(weighted, weighted) / both).sum() / inner.size,
        "strength": _ratio((both * gap**2).sum(), s.sum() / inner.size),
    }


def statistical_feature_matrix(grey: np.ndarray) -> Features:
    """Wu and Chen's features, from the mean absolute difference at each offset of up to four pixels."""
    offsets = [(down, right) for down in range(_REACH + 1) for right in range(-_REACH, _REACH + 1) if down or right > 0]
    unlike = {step: cv2.norm(*(pair := _shifted(grey, *step)), cv2.NORM_L1) / pair[0].size for step in offsets}
    squared = [cv2.norm(*(pair := _shifted(grey, *step)), cv2.NORM_L2SQR) / pair[0].size for step in ((0, 1), (1, 0))]
    mean, steps = sum(unlike.values()) / len(unlike), range(1, _REACH + 1)
    # The Hurst exponent is the slope of log difference against log distance.
    along = np.log([[unlike[0, step] + 1e-3, unlike[step, 0] + 1e-3] for step in steps]).mean(axis=1)
    spread = np.log(steps) - np.log(steps).mean()
    return {
        "coarseness": 100 / (mean + 1e-3),
        "contrast": math.sqrt(sum(squared) / 2),
        "periodicity": _ratio(mean - min(unlike.values()), mean),
        "roughness": 3 - spread @ along / (spread @ spread),
    }


FAMILIES = {
    "cooccurrence": co_occurrence,
    "run": run_length,
    "histogram": histogram,
    "moment": invariant_moments,
    "difference": grey_level_difference,
    "tone": grey_tone_difference,
    "matrix": statistical_feature_matrix,
}
