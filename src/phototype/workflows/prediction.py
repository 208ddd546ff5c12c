"""`predict`: any bundle on any DATA."""

import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from phototype.bundles import Model
from phototype.data.loading import Data, load_data
from phototype.data.manifest import CONTROL, is_variant, write_manifest
from phototype.data.splits import sample_images
from phototype.errors import PhototypeError, UnreadableImageError, some_of
from phototype.files import PathLike
from phototype.images import encode_image, read_image, shrink_to
from phototype.progress import in_batches, log, map_ahead, progress_bar
from phototype.skin.phototypes import TARGETS
from phototype.tables import read_table
from phototype.workflows.models import load_model
from phototype.workflows.settings import PredictSettings

_AS_IS = ""
_OUTPUTS = ("prediction", "positive_class", "positive_score", "threshold", "seen_in_training")
_RESTYLE_SIDE = 640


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
    if out is not None and (Path(out).is_dir() or (Path(out).exists() and "prediction" not in read_table(out))):
        raise PhototypeError(
            f"{out} exists and holds no predictions, so it won't be overwritten. Choose another --out."
        )
    loaded = load_model(model, settings.device) if isinstance(model, str | os.PathLike) else model
    table = sample_images(load_data(data, settings.where), settings)
    predicted = predict_table(loaded, table, restyle=settings.tones())
    if not (seen := predicted.table.loc[predicted.table["seen_in_training"] == "true", "group"]).empty:
        log.warning(
            f"{len(seen):,} rows are of groups that the model was trained or calibrated on ({some_of(seen.unique(), 3)}). "
            "They are marked seen_in_training, and audit leaves them out."
        )
    if out is not None:
        write_manifest(predicted.table, out)
    return predicted


def predict_table(model: Model, table: pd.DataFrame, *, restyle: Sequence[str] = ()) -> Predicted:
    """`restyle` names tones. Each photograph then gains a control and, unless it has stored variants, those."""
    bundle = model.bundle
    # DATA may be an earlier model's predictions, whose columns must not pass for this one's.
    stale = table.filter(regex=f"^(p_.*|{'|'.join(_OUTPUTS)})$") if "prediction" in table else ()
    table = bundle.task.relabel(table.drop(columns=list(stale))).reset_index(drop=True)
    versions = [(_AS_IS,)] * len(table)
    if restyle:
        stored = table["image"].isin(table["source_image"])
        versions = [
            (_AS_IS,) if variant else (_AS_IS, CONTROL) if has_stored else (_AS_IS, CONTROL, *restyle)
            for variant, has_stored in zip(is_variant(table), stored, strict=True)
        ]

    made: list[tuple[int, str]] = []
    errors: list[str] = []

    def inputs() -> Iterator[np.ndarray]:
        jobs = zip(table["image"].tolist(), versions, strict=True)
        prepared = map_ahead(lambda job: _prepare(model, *job), jobs, ahead=2 * model.batch_size)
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
    seen = rows["group"].isin([group for groups in bundle.groups.values() for group in groups])
    rows["seen_in_training"] = seen.map({True: "true", False: "false"})
    return Predicted(pd.concat([rows, bundle.decide(np.concatenate(scores))], axis=1), errors)


def _prepare(model: Model, path: str, versions: tuple[str, ...]) -> list[np.ndarray] | str:
    try:
        pixels = read_image(path, at_least=model.decode_side)
        inputs = [model.prepare(pixels)]
    except UnreadableImageError as error:
        return str(error) if path in str(error) else f"{path}: {error}"
    if versions[1:]:
        from phototype.stylize.sources import Source

        # With no mask from the data set, as for any variant that tests a model.
        source = Source(shrink_to(pixels, max(_RESTYLE_SIDE, model.decode_side)))
        restyled = (source.pixels if name == CONTROL else source.shifted(TARGETS[name]) for name in versions[1:])
        inputs += [model.prepare(read_image(io.BytesIO(encode_image(image)))) for image in restyled]
    return inputs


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
