"""`demo`: stylize, train and audit on a sample small enough for two CPU cores."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from phototype.data.loading import load_split_data
from phototype.data.manifest import write_manifest
from phototype.data.settings import DataSettings
from phototype.data.tasks import Task
from phototype.files import PathLike, write_file
from phototype.images import encode_image
from phototype.progress import log
from phototype.skin.drawn import draw_lesion
from phototype.stylize import StylizeResult, StylizeSettings, stylize
from phototype.train import TrainSettings
from phototype.workflows.runs import Run
from phototype.workflows.training import train


@dataclass(frozen=True)
class Demo:
    variants: StylizeResult
    run: Run | None


def demo(data: PathLike | None = None, out: PathLike = "data/demo", *, images: int = 160, seed: int = 0) -> Demo:
    """Run the whole chain on a sample of `data`, or on drawn lesions if there is none."""
    out = Path(out)
    if data is None:
        log.info("No --data was given, so these lesions are drawn by the program. They are not photographs.")
        data = draw_data_set(out / "drawn", images, seed)
    # As many malignant as benign, since a small sample would otherwise hold hardly any.
    sample = load_split_data(data, DataSettings(limit=images, sample="malignancy", test_share=0.25, seed=seed))
    Task.from_table(sample, binary=True)  # Refuses data that can't be trained on before minutes go into it.

    log.info(f"1 of 2: restyling {len(sample)} images into six phototypes, at a small size.")
    variants = stylize(sample, out / "variants", StylizeSettings.load("demo", seed=seed))
    log.info("2 of 2: training on the originals and their variants, then auditing.")
    return Demo(variants, train(variants.out, out / "run", TrainSettings.load("demo", seed=seed)))


def draw_data_set(folder: Path, count: int, seed: int = 0, shape: tuple[int, int] = (192, 256)) -> Path:
    """Write `count` drawn lesions with their masks, half of each class, and return their manifest."""
    rows = []
    for number in range(count):
        label = ("benign", "malignant")[number % 2]
        image, mask = (folder.resolve() / f"drawn-{seed}-{number:04}{ending}" for ending in (".jpg", "_mask.png"))
        if not (image.exists() and mask.exists()):
            pixels, lesion = draw_lesion(np.random.default_rng([seed, number]), label == "malignant", shape)
            write_file(image, encode_image(pixels, description="Synthetic image: a lesion drawn by Phototype"))
            write_file(mask, encode_image(lesion.astype(np.uint8) * 255, "png"))
        rows.append({"image": image.as_posix(), "mask": mask.as_posix(), "label": label, "group": image.stem})
    return write_manifest(pd.DataFrame(rows).assign(collection="drawn"), folder / "manifest.csv")
