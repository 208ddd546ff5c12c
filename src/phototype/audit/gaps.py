"""Differences between the groups of one section."""

import math
from itertools import combinations
from typing import Any

import numpy as np
from scipy import special

from phototype.audit.cases import UNKNOWN
from phototype.audit.intervals import Estimate, undefined
from phototype.audit.metrics import GroupRates


def compared_groups(rates: GroupRates) -> list[int]:
    return [group for group, name in enumerate(rates.names) if name != UNKNOWN and rates.holds[group].any()]


def across_groups(rates: GroupRates, groups: dict[str, Any], alpha: float, tolerance: float) -> dict[str, Any]:
    """The figures across `groups`, each of which also gains its standardised accuracy.

    `alpha` is each pair's share of the 5% chance that any interval of the verdict misses.
    """
    compared = compared_groups(rates)
    pairs, needed = [], dict.fromkeys(compared, 0)
    for first, second in combinations(compared, 2):
        shared = rates.holds[first] & rates.holds[second]
        cells = [rates.recall_cells(group, shared) for group in (first, second)]
        gap = rates.recall.difference(cells[0], cells[1], alpha)
        names = [rates.names[first], rates.names[second]]
        pairs.append(
            {
                "groups": names,
                "classes": np.array(rates.classes)[shared].tolist(),
                **gap,
                "finding": _finding(gap, tolerance),
            }
        )
        if pairs[-1]["finding"] == "inconclusive" and shared.any():
            lesions = np.array([groups[name]["lesions"] for name in names])
            variances = np.array([rates.recall.variance_of_mean(part) for part in cells])
            for group, more in zip(
                (first, second), _more_lesions(gap, variances, lesions, alpha, tolerance), strict=True
            ):
                needed[group] = max(needed[group], more)

    # One mix of diagnoses for all: the pooled one, over the classes that every group holds.
    common = np.asarray(rates.holds[compared].all(axis=0))
    mix = rates.recall.images.reshape(rates.holds.shape)[compared].sum(axis=0)[common]
    for group, name in enumerate(rates.names):
        complete = rates.holds[group][common].all()
        groups[name]["standardised_accuracy"] = (
            rates.recall.mean(rates.recall_cells(group, common), mix) if complete else undefined()
        )

    worst = min(
        (rates.names[group] for group in compared),
        key=lambda name: groups[name]["balanced_accuracy"]["value"],
    )
    return {
        "worst_group": {"group": worst, **groups[worst]["balanced_accuracy"]},
        "largest_gap": _largest(pairs),
        "equal_opportunity": _largest_detection_gap(rates, compared, sides=(1,)),
        "equalised_odds": _largest_detection_gap(rates, compared, sides=(1, 0)),
        "standard_mix": dict(
            zip(np.array(rates.classes)[common].tolist(), (mix / max(1, mix.sum())).tolist(), strict=True)
        ),
        "pairs": pairs,
        "more_lesions_needed": {rates.names[group]: more for group, more in needed.items() if more},
    }


def _finding(gap: Estimate, tolerance: float) -> str:
    if gap["value"] is None:
        return "inconclusive"
    if (gap["low"] > 0 or gap["high"] < 0) and abs(gap["value"]) > tolerance:
        return "gap"
    return "within_tolerance" if -tolerance < gap["low"] and gap["high"] < tolerance else "inconclusive"


def _more_lesions(
    gap: Estimate, variances: np.ndarray, lesions: np.ndarray, alpha: float, tolerance: float
) -> list[int]:
    """About how many more lesions in each of two groups would decide their pair, if its estimate held."""
    size = abs(gap["value"])
    # A gap right at the tolerance could never be decided, so the margin has a floor.
    margin = size if size > tolerance else max(tolerance - size, tolerance / 4)
    # The real interval is a little wider than the normal one, and it is the real one that must shrink.
    z = max(-special.ndtri(alpha / 2), (gap["high"] - gap["low"]) / 2 / math.sqrt(variances.sum()))
    each = lesions.min() * 1.05
    while z * math.sqrt((variances * lesions / np.maximum(lesions, each)).sum()) > margin:
        each *= 1.05
    return [int(float(f"{math.ceil(max(0, each - have)):.2g}")) for have in lesions]


def _largest(pairs: list[dict[str, Any]]) -> Estimate:
    """The largest absolute difference, bounded by the pairs' simultaneous intervals."""
    defined = [pair for pair in pairs if pair["value"] is not None]
    if not defined:
        return undefined()
    widest = max(defined, key=lambda pair: abs(pair["value"]))
    return {
        "value": abs(widest["value"]),
        "low": max(max(0, pair["low"], -pair["high"]) for pair in defined),
        "high": max(max(pair["high"], -pair["low"]) for pair in defined),
        "groups": widest["groups"],
    }


def _largest_detection_gap(rates: GroupRates, compared: list[int], sides: tuple[int, ...]) -> Estimate:
    """The largest difference in sensitivity (side 1) or specificity (side 0), among groups that have one."""
    by_side = [
        [(side, *pair) for pair in combinations([g for g in compared if rates.detection.images[2 * g + side]], 2)]
        for side in sides
    ]
    if not (rates.has_positive and all(by_side)):
        return undefined()
    pairs = [pair for side in by_side for pair in side]
    return _largest(
        [
            rates.detection.difference(np.array([2 * first + side]), np.array([2 * second + side]), 0.05 / len(pairs))
            | {"groups": [rates.names[first], rates.names[second]]}
            for side, first, second in pairs
        ]
    )
