"""`realism`: how far restyled light skin is from real dark skin, in a pretrained network's features."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import distance

from phototype.data.loading import Data, load_data
from phototype.data.manifest import is_variant, without_failed_variants
from phototype.data.seen import record_of, were_seen
from phototype.errors import PhototypeError
from phototype.images import read_image, to_square
from phototype.networks.devices import pick_device
from phototype.networks.factory import Architecture, Classifier
from phototype.networks.model import Inference, decode_side
from phototype.progress import in_batches, map_ahead, progress_bar
from phototype.skin.phototypes import PHOTOTYPES, choose_tones
from phototype.study.settings import RealismSettings

_DRAWS = 300
_MIN_IMAGES = 8


def realism(variants: Data, real: Data, settings: RealismSettings | None = None) -> dict[str, dict[str, Any]]:
    """The energy distance to real dark skin from the variants, their sources, and more real dark skin.

    It is 0 for samples of one kind of image. Each of many draws takes half of the real lesions as the
    reference, and light skin with the same mix of diagnoses; `low` and `high` span 95% of the draws.
    """
    settings = settings or RealismSettings()
    table, dark = without_failed_variants(load_data(variants)), load_data(real, settings.real_where, settings)
    restyled = table[is_variant(table) & table["phototype"].isin(choose_tones(settings.phototypes, PHOTOTYPES))]
    restyled = restyled.sample(frac=1, random_state=settings.seed).drop_duplicates("source_image")
    dark = dark[~is_variant(dark)]
    dark = dark[~were_seen(dark, record_of(restyled), same_patients=True)].sample(frac=1, random_state=settings.seed)
    if dark["label"].isin(restyled["label"]).any():
        dark, restyled = dark[dark["label"].isin(restyled["label"])], restyled[restyled["label"].isin(dark["label"])]
    dark, restyled = dark.drop_duplicates("group").head(settings.limit), restyled.head(settings.limit)
    if min(len(dark), len(restyled)) < _MIN_IMAGES:
        raise PhototypeError(
            f"There are {len(restyled)} variants and {len(dark)} real lesions, and each needs {_MIN_IMAGES}. "
            "Give the output of stylize, and check --phototypes and --real-where."
        )

    features = _features([*dark["image"], *restyled["source_image"], *restyled["image"]], settings)
    distances = distance.squareform(distance.pdist(features / np.linalg.norm(features, axis=1, keepdims=True)))

    def energy(first: np.ndarray, second: np.ndarray) -> float:
        # A draw may repeat an image, and an image's distance from itself is left out.
        within = (distances[np.ix_(rows, rows)][rows[:, None] != rows].mean() for rows in (first, second))
        return float(2 * distances[np.ix_(first, second)].mean() - sum(within))

    chances = (
        (restyled["label"].map(dark["label"].value_counts() / restyled["label"].value_counts())).fillna(1).to_numpy()
    )
    rng, draws = np.random.default_rng(settings.seed), []
    for _ in range(_DRAWS):
        reference, rest = np.array_split(rng.permutation(len(dark)), 2)
        light = len(dark) + rng.choice(len(restyled), len(restyled), p=chances / chances.sum())
        draws.append([energy(rows, reference) for rows in (light, light + len(restyled), rest)])
    figures = pd.DataFrame(draws, columns=["unchanged", "restyled", "real"])
    figures["restyled_minus_unchanged"] = figures["restyled"] - figures["unchanged"]
    return {
        name: {
            "n": len(dark if name == "real" else restyled),
            "value": values.mean(),
            "low": values.quantile(0.025),
            "high": values.quantile(0.975),
        }
        for name, values in figures.items()
    }


def _features(paths: list[str], settings: RealismSettings) -> np.ndarray:
    architecture = Architecture.named(settings.model, settings.size)
    if architecture.name in ("lenet5", "alexnet"):
        raise PhototypeError("--model needs a pretrained timm network here, such as efficientnet_b0 or dinov2.")
    headless, size = Classifier(architecture, 0, architecture.pretrained_weights()), architecture.size
    inference = Inference(headless, "none", size, pick_device())
    images = map_ahead(lambda path: to_square(read_image(path, at_least=decode_side(size)), size), paths)
    batches = in_batches(progress_bar("Reading features", len(paths), images), inference.batch_size)
    return np.concatenate([inference(np.stack(batch)) for batch in batches])
