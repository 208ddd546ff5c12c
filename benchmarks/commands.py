"""Time and peak memory of every command, on a small input and a very large one.

"Function" is the time without Python's imports: what a notebook waits for on a second call.
"""

import re
import tempfile
from pathlib import Path

import numpy as np
from audit_speed import predictions
from common import in_own_process, parse

from phototype.data import DataSettings, write_manifest
from phototype.data.loading import load_split_data
from phototype.files import write_file
from phototype.images import encode_image, read_image, resize

# Mostly 12-megapixel phone photos, with other sizes and shapes among them.
SHAPES = [(3024, 4032), (4032, 3024), (3024, 4032), (1080, 1920), (3024, 4032), (300, 300)]


def inputs(data, scratch):
    table = load_split_data(data / "ham10000", DataSettings(limit=24, sample="malignancy"))
    write_manifest(table, scratch / "small" / "images.csv")
    rng, photos = np.random.default_rng(0), []
    noise = rng.integers(0, 5, (4032, 4032, 1), np.uint8)
    for number, path in enumerate(table["image"]):
        height, width = SHAPES[number % len(SHAPES)]
        pixels = np.minimum(resize(read_image(path), (height, width)), 250) + noise[:height, :width]
        photos.append(write_file(scratch / "large" / f"{number}.jpg", encode_image(pixels, quality=90)).as_posix())
    write_manifest(table.assign(image=photos, mask=""), scratch / "large" / "images.csv")
    for size, rows in (("small", 1000), ("large", 100_000)):
        predictions(rows).to_csv(scratch / size / "rows.csv", index=False)


def commands(folder):
    images, rows, run = folder / "images.csv", folder / "rows.csv", folder / "train"
    return {
        "data import": ("data", "import", rows),
        "data check": ("data", "check", images),
        "stylize, pigment": ("stylize", images, "--method", "pigment", "--limit", 6),
        "stylize, gatys": ("stylize", images, "--config", "demo", "--limit", 2),
        "train": ("train", images, "--size", 96, "--epochs", 1, "--task", "binary"),
        "predict": ("predict", run, images),
        "predict, restyled": ("predict", run, images, "--restyle"),
        "audit": ("audit", rows),
        "compare": ("compare", rows, rows),
        "knn": ("knn", "fit", images),
        "psoriasis": ("psoriasis", "fit", images, "--folds", 3),
        "export": ("export", run),
    }


if __name__ == "__main__":
    options = parse(__doc__, *commands(Path()))
    print(f"--help: {in_own_process('-m', 'phototype', 'train', '--help')[0]:.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        inputs(options.data, Path(scratch))
        for name in options.only:
            for folder in (Path(scratch, "small"), Path(scratch, "large"))[: 1 if name == "export" else 2]:
                arguments = (*commands(folder)[name], "--out", folder / name)
                taken, peak, _, errors = in_own_process("-X", "importtime", "-m", "phototype", *arguments)
                imports = sum(map(int, re.findall(r"^import time: +(\d+)", errors, re.MULTILINE))) / 1e6
                print(
                    f"{name}, {folder.name}: command {taken:.1f} s, function {taken - imports:.1f} s, "
                    f"peak {peak:.0f} MB"
                )
