"""`predict`: any bundle on any DATA."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from phototype.bundles import Model
from phototype.data.loading import Data, load_data
from phototype.data.manifest import CONTROL, is_variant, write_manifest
from phototype.data.splits import sample_images
from phototype.data.tones import estimate_phototypes
from phototype.errors import PhototypeError, UnreadableImageError, some_of
from phototype.files import PathLike
from phototype.images import decode_own, encode_image, read_image, shrink_to
from phototype.progress import in_batches, log, map_ahead, progress_bar
from phototype.skin.phototypes import TARGETS
from phototype.stylize.sources import Source
from phototype.tables import refuse_other_table
from phototype.workflows.models import load_model
from phototype.workflows.settings import PredictSettings

_AS_IS = ""
_OUTPUTS = ("prediction", "positive_class", "positive_score", "threshold", "seen_in_training")
_RESTYLE_SIDE = 640
_INPUTS_THAT_REPAY_PROCESSES = 1000
# An image, and the versions of it to predict.
_Job = tuple[str, tuple[str, ...]]


@dataclass(frozen=True)
class Predicted:
    table: pd.DataFrame
    errors: list[str]
    """Why each image that has no row could not be read."""


def predict(
    model: PathLike | Model, data: Data, out: PathLike | None = None, settings: PredictSettings | None = None
) -> Predicted:
    """Predict every image of DATA, labelled or not, and write the table to `out` if given."""
    settings = settings or PredictSettings()
    if out is not None:
        refuse_other_table(out, "prediction")
    loaded = load_model(model, settings.device) if isinstance(model, str | os.PathLike) else model
    if settings.explain and (loaded.bundle.kind != "knn" or out is None):
        raise PhototypeError("--explain needs a KNN model, and --out to put its page beside.")
    table = sample_images(load_data(data, settings.where), settings)
    table = estimate_phototypes(table) if settings.estimate_tone else table
    predicted = predict_table(loaded, table, restyle=settings.tones())
    if not (seen := predicted.table.loc[predicted.table["seen_in_training"] == "true", "group"]).empty:
        log.warning(
            f"{len(seen):,} rows are of groups that the model was trained or calibrated on "
            f"({some_of(seen.unique(), 3)}). They are marked seen_in_training, and audit leaves them out."
        )
    if out is not None:
        write_manifest(predicted.table, out)
        settings.save(Path(out).parent, f"{Path(out).stem}-")
        if settings.explain:
            from phototype.workflows.explanations import write_explanations

            write_explanations(loaded, predicted.table, Path(out).with_suffix(".html"))
    return predicted


def predict_table(model: Model, table: pd.DataFrame, *, restyle: Sequence[str] = ()) -> Predicted:
    """`restyle` names tones. Each photograph then gains a control and, unless it has stored variants, those."""
    bundle = model.bundle
    # DATA may be an earlier model's predictions, whose columns must not pass for this one's.
    stale = table.filter(regex=f"^(p_.*|{'|'.join(_OUTPUTS)})$") if "prediction" in table else ()
    table = bundle.task.relabel(table.drop(columns=list(stale))).reset_index(drop=True)
    versions: list[tuple[str, ...]] = [(_AS_IS,)] * len(table)
    if restyle:
        stored = table["image"].isin(table["source_image"])
        versions = [
            (_AS_IS,) if variant else (_AS_IS, CONTROL) if has_stored else (_AS_IS, CONTROL, *restyle)
            for variant, has_stored in zip(is_variant(table), stored, strict=True)
        ]

    made: list[tuple[int, str]] = []
    errors: list[str] = []

    def inputs() -> Iterator[np.ndarray]:
        prepared = _prepare_all(model, list(zip(table["image"].tolist(), versions, strict=True)))
        for row, result in enumerate(progress_bar("Predicting", len(table), prepared)):
            if isinstance(result, str):
                errors.append(result)
            else:
                made.extend((row, version) for version in versions[row])
                yield from result

    scores = [model.scores(np.stack(batch)) for batch in in_batches(inputs(), model.batch_size)]
    if not scores:
        raise PhototypeError(f"No image could be used: {some_of(errors, 3)}.")
    rows = _describe(table, pd.DataFrame(made, columns=["row", "version"]))
    seen = bundle.has_seen(rows)
    rows["seen_in_training"] = seen.map({True: "true", False: "false"})
    return Predicted(pd.concat([rows, bundle.decide(np.concatenate(scores))], axis=1), errors)


def _prepare_all(model: Model, jobs: list[_Job]) -> Iterator[Sequence[np.ndarray] | str]:
    if model.on_gpu and sys.platform == "linux" and sum(len(job[1]) for job in jobs) >= _INPUTS_THAT_REPAY_PROCESSES:
        from phototype.networks.workers import prepare_in_processes

        return prepare_in_processes(partial(_prepare, model), jobs)
    return map_ahead(partial(_prepare, model), jobs, ahead=2 * model.batch_size)


def _prepare(model: Model, job: _Job) -> list[np.ndarray] | str:
    path, versions = job
    try:
        pixels = read_image(path, at_least=model.decode_side)
        return [model.prepare(image) for image in chain([pixels], _restyled(pixels, versions[1:], model.decode_side))]
    except UnreadableImageError as error:
        return error.naming(path)


def _restyled(pixels: np.ndarray, versions: tuple[str, ...], least_side: int) -> Iterator[np.ndarray]:
    if versions:
        # With no mask from the data set, as for any variant that tests a model.
        source = Source(shrink_to(pixels, max(_RESTYLE_SIDE, least_side)))
        for name in versions:
            yield decode_own(encode_image(source.pixels if name == CONTROL else source.shifted(TARGETS[name])))


def _describe(table: pd.DataFrame, made: pd.DataFrame) -> pd.DataFrame:
    """The manifest's row for each input. One that was restyled in memory names its source's file."""
    rows = table.iloc[made["row"]].reset_index(drop=True)
    restyled, control = made["version"] != _AS_IS, made["version"] == CONTROL
    if not restyled.any():
        return rows
    changes = {
        "source_image": rows["image"],
        "phototype": made["version"].mask(control, ""),
        "phototype_source": "synthetic",
        "variant_method": control.map({True: CONTROL, False: "pigment"}),
    }
    rows = rows.assign(variant_method=rows.get("variant_method", ""))
    return rows.assign(**{name: rows[name].mask(restyled, value) for name, value in changes.items()})
