"""`train`: fit a network, predict the test images, audit them, and write the model card."""

import re
import shutil
from pathlib import Path

import pandas as pd

from phototype.audit import audit
from phototype.data.loading import Data, load_split_data
from phototype.data.manifest import read_manifest, stack, write_manifest
from phototype.data.splits import assign_folds, carve_validation
from phototype.data.tasks import Task, find_label
from phototype.errors import PhototypeError
from phototype.files import PathLike
from phototype.progress import log
from phototype.train import TrainSettings, fit
from phototype.workflows.models import load_model
from phototype.workflows.runs import Run, finish_run


def train(data: Data, out: PathLike, settings: TrainSettings | None = None) -> Run | None:
    """Train on DATA into `out`, resuming an unfinished run there. Ranks other than the first return None."""
    settings, out = settings or TrainSettings(), Path(out)
    table = load_split_data(data, settings)
    cache = settings.cache or out / ".cache"
    run = (_one_vs_rest if settings.task == "one-vs-rest" else _train_task)(table, out, settings, cache)
    if run and not settings.cache:
        shutil.rmtree(cache)
    return run


def _one_vs_rest(table: pd.DataFrame, out: Path, settings: TrainSettings, cache: Path) -> Run | None:
    labels = sorted(set(table["label"]) - {""})
    chosen = [find_label(label, labels) for label in settings.positive] or labels
    if not chosen:
        raise PhototypeError("The data has no labels. Give class folders, or a manifest with a 'label' column.")
    folders = {label: re.sub(r"[^\w-]+", "_", label) for label in chosen}
    if len(set(folders.values())) < len(folders):
        raise PhototypeError("Two labels differ only in punctuation, so their runs would share a folder. Rename one.")
    each = settings.replace(task="binary", balance="sample")
    runs = {
        label: _train_task(table, out / name, each.replace(positive=(label,)), cache) for label, name in folders.items()
    }
    parts = {label: run for label, run in runs.items() if run}
    return Run(out, parts=parts) if parts else None


def _train_task(table: pd.DataFrame, out: Path, settings: TrainSettings, cache: Path) -> Run | None:
    if len(settings.positive) > 1:
        raise PhototypeError("--positive takes one label here. For several, use --malignant or --task one-vs-rest.")
    positive = "".join(settings.positive)
    task = Task.from_table(table, binary=settings.task == "binary", malignant=settings.malignant, positive=positive)
    table = task.training_rows(table)

    def train_on(sides: pd.DataFrame, folder: Path) -> Run | None:
        sides = carve_validation(sides, settings.val_share, settings.seed)
        bundle = fit(sides, task, folder, settings, cache)
        if bundle is None:
            return None
        return finish_run(load_model(bundle, settings.device), sides, folder, restyle=settings.restyle)

    if not settings.folds:
        return train_on(table, out)
    log.info(f"Every image is tested in one of {settings.folds} folds, whatever split DATA has.")
    table = table.assign(fold=(assign_folds(table, settings.folds, settings.seed) + 1).astype("str"))
    runs = [
        train_on(
            table.assign(split=(table["fold"] == str(fold)).map({True: "test", False: "train"})),
            out / f"fold-{fold}",
        )
        for fold in range(1, settings.folds + 1)
    ]
    if not all(runs):
        return None
    pooled = write_manifest(
        stack(read_manifest(run.out / "predictions.csv") for run in runs if run), out / "predictions.csv"
    )
    settings.save(out)
    return Run(out, audit(pooled, out))
