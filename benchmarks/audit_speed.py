"""The audit beside fairlearn's MetricFrame, and its time and memory up to a million rows."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import command, parse, seconds, versus
from fairlearn.metrics import MetricFrame
from sklearn import metrics

from phototype.audit import audit
from phototype.skin.phototypes import PHOTOTYPES


def predictions(rows):
    rng = np.random.default_rng(0)
    truth = rng.random(rows) < 0.3
    score = 1 / (1 + np.exp(1 - 2 * truth - rng.normal(size=rows)))
    lesion = rng.integers(0, rows // 2, rows)
    names = np.array(["benign", "malignant"])
    columns = {"image": [f"images/ISIC_{n:07}.jpg" for n in range(rows)], "group": [f"lesion_{n}" for n in lesion]}
    columns |= {
        "phototype": np.array(PHOTOTYPES)[lesion % 6],
        "label": names[1 * truth],
        "prediction": names[1 * (score > 0.5)],
    }
    return pd.DataFrame(columns | {"p_benign": (1 - score).round(6), "p_malignant": score.round(6)})


def with_fairlearn(table, resamples):
    measures = {"accuracy": metrics.accuracy_score, "balanced_accuracy": metrics.balanced_accuracy_score}
    measures |= {"sensitivity": metrics.recall_score, "specificity": partial(metrics.recall_score, pos_label=False)}
    truth, flagged = (table[column] == "malignant" for column in ("label", "prediction"))
    resampling = {"n_boot": resamples, "ci_quantiles": [0.025, 0.975], "random_state": 0}
    return MetricFrame(
        metrics=measures, y_true=truth, y_pred=flagged, sensitive_features=table["phototype"], **resampling
    )


if __name__ == "__main__":
    options, table = parse(__doc__, resamples=200), predictions(10_000)
    # Ours works out every figure of the report and needs no resamples; fairlearn does four of them.
    ours, theirs = seconds(lambda: audit(table), 5), seconds(lambda: with_fairlearn(table, options.resamples))
    versus("10,000 rows", 1000 * ours, 1000 * theirs, "ms", f"fairlearn with {options.resamples} resamples")
    with tempfile.TemporaryDirectory() as folder:
        for rows in (10_000, 100_000, 1_000_000):
            predictions(rows).to_csv(path := Path(folder, "predictions.csv"), index=False)
            taken, peak = command("audit", path, "--out", folder)
            print(f"The command, with its page, on {rows:,} rows: {taken:.1f} s, peak {peak:.0f} MB")
