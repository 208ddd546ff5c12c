"""Fitting the classical models, with the same test, audit and card as a network."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from phototype.bundles import Bundle, find_bundle
from phototype.classical import knn, psoriasis
from phototype.classical.settings import KnnSettings, PsoriasisSettings
from phototype.data.loading import Data, load_data, load_split_data
from phototype.data.manifest import without_failed_variants
from phototype.data.settings import SelectionSettings
from phototype.data.splits import sample_images
from phototype.data.tasks import Task
from phototype.errors import PhototypeError
from phototype.files import PathLike, atomic_path
from phototype.outputs import MODEL, claim_folder, lock
from phototype.pages import figure
from phototype.progress import log
from phototype.workflows.models import load_model
from phototype.workflows.runs import Run, finish_run


def fit_knn(data: Data, out: PathLike, settings: KnnSettings | None = None) -> Run:
    """Fit the KNN lesion classifier on DATA's train and val images, and audit it on the rest."""
    settings = settings or KnnSettings()
    with claim_folder(out, MODEL, reusable=False) as folder:
        table = load_split_data(data, settings)
        task = Task.from_table(table, binary=settings.task == "binary", malignant=settings.malignant)
        run = _fit(knn.fit_knn, table, task, folder, settings)
        _draw_accuracy_by_k(Bundle.load(folder), folder / "accuracy-by-k.png")
    return run


def _draw_accuracy_by_k(bundle: Bundle, path: Path) -> None:
    with figure(5, 3.2) as drawing, atomic_path(path) as partial:
        axes, results = drawing.subplots(), bundle.provenance["cross_validation"]
        for measure in ("accuracy", "balanced_accuracy"):
            axes.semilogx(results["k"], results[measure], ".-", label=measure.replace("_", " "))
        axes.axvline(bundle.architecture["k"], color="0.6", linestyle=":", label=f"k = {bundle.architecture['k']}")
        axes.set_xticks(results["k"], list(map(str, results["k"])))
        axes.minorticks_off()
        axes.set(xlabel="k", title="Cross-validation by group")
        axes.legend()
        drawing.savefig(partial, format="png", dpi=130)


def fit_psoriasis(data: Data, out: PathLike, settings: PsoriasisSettings | None = None) -> Run:
    """Fit the psoriasis classifier on DATA's train and val images, and audit it on the rest."""
    settings = settings or PsoriasisSettings()
    with claim_folder(out, MODEL, reusable=False) as folder:
        table = load_split_data(data, settings)
        task = Task.from_table(table, binary=True, positive=settings.positive or "")
        return _fit(psoriasis.fit_psoriasis, table, task, folder, settings)


def _fit(
    fit: Callable[..., tuple[Bundle, list[str]]],
    table: pd.DataFrame,
    task: Task,
    out: Path,
    settings: KnnSettings | PsoriasisSettings,
) -> Run:
    table = task.training_rows(table)
    bundle, errors = fit(without_failed_variants(table[table["split"] != "test"]), task, settings)
    bundle.save(out / "model")
    settings.save(out)
    run = finish_run(load_model(bundle), table, out, restyle=settings.restyle)
    return replace(run, errors=errors + run.errors)


def add_to_knn(model: PathLike, data: Data, settings: SelectionSettings | None = None) -> tuple[int, list[str]]:
    """Add DATA's labelled images to a KNN bundle, in place. Returns how many were new, and what failed."""
    settings, folder = settings or SelectionSettings(), find_bundle(model)
    table = without_failed_variants(sample_images(load_data(data, settings.where, settings), settings))
    if (held_out := table["split"] == "test").any():
        log.info(f"Leaving out {held_out.sum():,} images of the test split.")
    with lock(folder):
        bundle = Bundle.load(folder)
        if bundle.kind != "knn":
            raise PhototypeError(f"{model} is a {bundle.kind} model, and only a KNN model takes new cases.")
        grown, errors = knn.add_cases(bundle, table[~held_out])
        grown.save(folder)
    return len(grown.tensors["targets"]) - len(bundle.tensors["targets"]), errors
