"""`psoriasis evaluate`: the paper's two protocols, and its measures of reliability and stability."""

from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy import stats

from phototype.classical.extraction import folds_by_group
from phototype.classical.psoriasis import feature_names, measure_skin
from phototype.classical.settings import ProtocolSettings
from phototype.classical.svm import DEGREES, cross_validate
from phototype.data.groups import join_related
from phototype.data.loading import Data, load_data
from phototype.data.manifest import is_variant
from phototype.data.splits import sample_images
from phototype.data.tasks import Task
from phototype.files import PathLike, write_json
from phototype.outputs import PROTOCOLS, claim_folder
from phototype.pages import embed_figure, figure, write_page
from phototype.progress import progress_bar, usable_cores

CUTOFFS = tuple(round(0.9 + step / 100, 2) for step in range(10))
SIZES = 11
# The time grows with the cube of the number of images.
MAX_IMAGES = 2000
MEASURES = ("accuracy", "sensitivity", "specificity", "auroc")


def evaluate_psoriasis(data: Data, out: PathLike, settings: ProtocolSettings | None = None) -> dict[str, Any]:
    """Run both protocols on two classes of skin. The result is `out/report.json`, which has a page beside it."""
    with claim_folder(out, PROTOCOLS) as folder:
        return _evaluate(data, folder, settings or ProtocolSettings())


def _evaluate(data: Data, out: Path, settings: ProtocolSettings) -> dict[str, Any]:
    table = sample_images(load_data(data, settings.where, settings), settings)
    table = table.assign(group=join_related(table))
    task = Task.from_table(table, binary=True, positive=settings.positive or "")
    table, features, errors = measure_skin(task.training_rows(table[~is_variant(table)]), MAX_IMAGES)
    if settings.shuffle_labels:
        table["label"] = np.random.default_rng(settings.seed).permutation(table["label"].tolist())
    splits = {"patient": table} | ({"image": table.assign(group=table["image"])} if settings.split == "image" else {})
    report = {
        "format": 1,
        "classes": list(task.classes),
        "images": len(table),
        "groups": table["group"].nunique(),
        "errors": errors,
        "splits": {name: run_protocols(rows, features, task.classes[1], settings) for name, rows in splits.items()},
        "settings": settings.plain(),
    }
    settings.save(out)
    write_json(out / "report.json", report)
    write_page(out / "report.html", "psoriasis.html", report=report, plot=_plot(report["splits"]))
    return report


def run_protocols(
    table: pd.DataFrame, features: np.ndarray, diseased: str, settings: ProtocolSettings
) -> dict[str, Any]:
    table = table[["image", "source_image", "label", "group", "phototype"]].reset_index(drop=True)
    folds_by_group(table, settings.folds, settings.seed)  # Refuses too few cases before any process starts.
    positive = (table["label"] == diseased).to_numpy()
    trials = joblib.Parallel(usable_cores(), return_as="generator")(
        joblib.delayed(_trial)(table, features, positive, settings, settings.seed + trial)
        for trial in range(settings.trials)
    )
    grids, kept, by_size = (
        np.array(part) for part in zip(*progress_bar("Trials", settings.trials, trials, "trial"), strict=True)
    )
    # Trial and fold × cut-off × feature.
    kept = kept.reshape(-1, *kept.shape[2:])
    retained = (kept[:, :-1] & kept[:, 1:]).sum(axis=2) / kept[:, :-1].sum(axis=2)
    accuracies, chosen = by_size[..., 1], kept.mean(axis=(0, 1))
    means = accuracies.mean(axis=0)
    sizes = [
        {"images": round(images), **dict(zip(MEASURES, values, strict=True)), "reliability": reliability(column)}
        for (images, *values), column in zip(by_size.mean(axis=0).tolist(), accuracies.T, strict=True)
    ]
    return {
        "kernels": {
            kernel: [
                {"cutoff": cutoff, "features": float(count), **dict(zip(MEASURES, values, strict=True))}
                for cutoff, count, values in zip(CUTOFFS, kept.sum(axis=2).mean(axis=0), grid.tolist(), strict=True)
            ]
            for kernel, grid in zip(DEGREES, grids.mean(axis=0), strict=True)
        },
        "sizes": sizes,
        "reliability": float(np.mean([size["reliability"] for size in sizes])),
        "largest_deviation": (deviation := float(np.abs(means / max(means.mean(), 1e-9) - 1).max())),
        "stable": deviation <= 0.02,
        "retaining_power": float(100 * retained.mean()),
        "dominant_features": {
            feature_names()[place]: float(chosen[place]) for place in np.argsort(-chosen)[:15] if chosen[place]
        },
    }


def reliability(accuracies: np.ndarray) -> float:
    return float(100 * (1 - accuracies.std() / accuracies.mean())) if accuracies.any() else 0.0


def _trial(
    table: pd.DataFrame, features: np.ndarray, positive: np.ndarray, settings: ProtocolSettings, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    folds = folds_by_group(table, settings.folds, seed)
    scores, kept = cross_validate(features, positive, folds, list(DEGREES), CUTOFFS, settings.gamma)

    # Each size takes its share of every fold's images of each class, so the folds still keep patients apart.
    shuffled = (
        pd.DataFrame({"fold": folds, "positive": positive})
        .sample(frac=1, random_state=seed)
        .groupby(["fold", "positive"])
    )
    place = (shuffled.cumcount() / shuffled["fold"].transform("size")).sort_index().to_numpy()
    by_size = []
    for share in np.arange(1, SIZES + 1) / SIZES:
        rows = place < share
        part, _ = cross_validate(
            features[rows], positive[rows], folds[rows], [settings.kernel], [settings.cutoff], settings.gamma
        )
        by_size.append([rows.sum(), *_measures(part[0, 0], positive[rows])])
    return _measures(scores, positive), kept, np.array(by_size)


def _measures(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """`MEASURES` along a new last axis, in place of the images'."""
    right, diseased = (scores > 0) == positive, positive.sum()
    area = (stats.rankdata(scores, axis=-1)[..., positive].mean(axis=-1) - (diseased + 1) / 2) / (
        len(positive) - diseased
    )
    return np.stack(
        [right.mean(axis=-1), right[..., positive].mean(axis=-1), right[..., ~positive].mean(axis=-1), area], axis=-1
    )


def _plot(splits: dict[str, Any]) -> str:
    with figure(11, 3.3) as drawing:
        by_cutoff, by_size, reliable = drawing.subplots(1, 3)
        for (name, results), line in zip(splits.items(), ("-", ":"), strict=False):
            for place, (kernel, cells) in enumerate(results["kernels"].items()):
                by_cutoff.plot(
                    CUTOFFS, [cell["accuracy"] for cell in cells], f"C{place}.{line}", label=f"{kernel}, by {name}"
                )
            sizes = pd.DataFrame(results["sizes"])
            by_size.plot(sizes["images"], sizes["accuracy"], f"k.{line}", label=f"by {name}")
            reliable.plot(sizes["images"], sizes["reliability"], f"k.{line}")
        by_cutoff.set(title="Accuracy by kernel", xlabel="PCA cut-off")
        by_size.set(title="Accuracy by data size", xlabel="Images")
        reliable.set(title="Reliability (%)", xlabel="Images")
        by_cutoff.legend(fontsize=7)
        by_size.legend(fontsize=7)
        return embed_figure(drawing)
