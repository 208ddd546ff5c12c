"""How often the audit's intervals cover the truth, and how often each verdict is given, in seeded simulations.

Each lesion has 1 to 6 images whose scores share most of their noise. The tests run a short form of this.
"""

import argparse
import math
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from phototype.audit.cases import Cases
from phototype.audit.paired import paired_figures
from phototype.audit.reporting import audit_sections
from phototype.audit.verdict import decide

TOLERANCE = 0.1
SIX = ("I", "II", "III", "IV", "V", "VI")


def simulate(rng, groups, correlation=0.7):
    """`groups` maps a phototype to (lesions, share positive, sensitivity, specificity)."""
    parts, first_unit = [], 0
    for name, (lesions, share, sensitivity, specificity) in groups.items():
        lesion = np.repeat(np.arange(lesions), rng.integers(1, 7, lesions))
        positive = (rng.random(lesions) < share)[lesion]
        noise = math.sqrt(correlation) * rng.normal(size=lesions)[lesion]
        noise += math.sqrt(1 - correlation) * rng.normal(size=len(lesion))
        margin = np.where(positive, special.ndtri(sensitivity), -special.ndtri(specificity)) + noise
        parts.append((np.full(len(lesion), name), first_unit + lesion, positive, margin))
        first_unit += lesions
    return with_margins(*map(np.concatenate, zip(*parts, strict=True)))


def with_margins(group, unit, positive, margin):
    flagged = margin > 0
    outcomes = {"truth": positive.astype(int), "predicted": flagged.astype(int), "correct": positive == flagged}
    outcomes |= {"positive": positive, "flagged": flagged, "score": special.expit(margin), "confidence": np.nan}
    kinds = {"evidence": "recorded", "modality": "", "control": False, "dark": np.isin(group, ["V", "VI"])}
    return pd.DataFrame({"group": group, "unit": unit, **outcomes, **kinds})


def run_audit(rows):
    cases = Cases(rows, ("benign", "malignant"), "malignant", ("phototype",), True, [], Path())
    sections = audit_sections(cases, TOLERANCE)
    return decide(cases, sections, TOLERANCE)["verdict"], sections[0]


def true_figures(share, sensitivity, specificity):
    return {
        "accuracy": share * sensitivity + (1 - share) * specificity,
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "ppv": share * sensitivity / (share * sensitivity + (1 - share) * (1 - specificity)),
        "auroc": special.ndtr((special.ndtri(sensitivity) + special.ndtri(specificity)) / math.sqrt(2)),
    }


def coverage(lesions, trials, seed=0):
    """The share of each kind of interval that holds the truth, over easy and hard, even and uneven groups."""
    rng, held, made = np.random.default_rng([seed, lesions]), Counter(), Counter()

    def count(name, *pairs):
        if all(estimate["value"] is not None for estimate, _ in pairs):
            made[name] += 1
            held[name] += all(estimate["low"] <= truth <= estimate["high"] for estimate, truth in pairs)

    rates = {"I": (0.5, 0.95, 0.97), "III": (0.2, 0.8, 0.85), "VI": (0.4, 0.55, 0.7)}
    truths = {name: true_figures(*values) for name, values in rates.items()}
    gaps = [
        first["balanced_accuracy"] - second["balanced_accuracy"] for first, second in combinations(truths.values(), 2)
    ]
    for trial in range(trials):
        rows = simulate(rng, {name: (lesions, *values) for name, values in rates.items()}, (0.3, 0.7, 1)[trial % 3])
        section = run_audit(rows)[1]
        for name, figures in truths.items():
            for measure, truth in figures.items():
                if measure != "balanced_accuracy" or len(section["groups"][name]["classes"]) == 2:
                    count(measure, (section["groups"][name][measure], truth))
        if all(len(pair["classes"]) == 2 for pair in section["pairs"]):
            count("all pairs at once", *zip(section["pairs"], gaps, strict=True))

        # A second model that is better on positives, and otherwise makes the same mistakes.
        before = rows[rows["group"] == "III"]
        margin = special.logit(before["score"]) + 0.5 * before["positive"]
        after = with_margins(before["group"], before["unit"], before["positive"], margin)
        better = true_figures(0.2, special.ndtr(special.ndtri(0.8) + 0.5), 0.85)
        for measure, change in paired_figures([before], [after], True).items():
            if before["positive"].any():
                count(f"paired {measure}", (change, better[measure] - truths["III"][measure]))
    return {name: held[name] / made[name] for name in made}


def verdicts(groups, trials, seed=0):
    rng = np.random.default_rng(seed)
    counts = Counter(run_audit(simulate(rng, groups))[0] for _ in range(trials))
    return {name: counts[name] / trials for name in ("gap", "within_tolerance", "inconclusive")}


def fair(lesions, shares=(0.5,) * 6):
    return {name: (lesions, share, 0.65, 0.9) for name, share in zip(SIX, shares, strict=True)}


def two(lesions, gap):
    return {"I": (lesions, 0.5, 0.8, 0.8), "VI": (lesions, 0.5, 0.8 - gap, 0.8 - gap)}


# Name → groups, the verdict to count, and the least and most of it that is acceptable.
SCENARIOS = {
    **{f"fair, six groups of {n}": (fair(n), "gap", 0, 0.05) for n in (10, 50, 300)},
    **{
        f"fair, mixes differ, six of {n}": (fair(n, (0.1, 0.2, 0.3, 0.5, 0.7, 0.9)), "gap", 0, 0.05)
        for n in (10, 100, 2000)
    },
    "20-point gap, two of 300": (two(300, 0.2), "gap", 0.9, 1),
    **{f"gap at the tolerance, two of {n}": (two(n, 0.1), "within_tolerance", 0, 0.05) for n in (300, 2000)},
    "fair, two of 2000": (two(2000, 0), "within_tolerance", 0.9, 1),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print("Coverage of 95% intervals, by lesions in a group")
    print(pd.DataFrame({lesions: coverage(lesions, trials) for lesions in (10, 30, 100, 300, 2000)}).round(3))
    for name, (groups, verdict, least, most) in SCENARIOS.items():
        print(f"{name}: {verdict} {verdicts(groups, trials)[verdict]:.1%} (target {least:.0%} to {most:.0%})")
