"""Time and peak memory of every command and of its Python function, on a small input and a very large one.

The function is timed on its second call in one process, as in a notebook. Later commands use what earlier ones made.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import psutil
from audit_speed import predictions
from common import command, in_own_process, parse, seconds
from processes import Server

from phototype.data import DataSettings, write_manifest
from phototype.data.loading import load_split_data
from phototype.files import write_file
from phototype.images import encode_image, read_image, resize
from phototype.progress import map_ahead

# Mostly 12-megapixel phone photos, with other sizes and shapes among them.
SHAPES = [(3024, 4032), (4032, 3024), (3024, 4032), (1080, 1920), (3024, 4032), (300, 300)]
ROWS = {"small": 1000, "large": 100_000}
STUDY = """
data: images.csv
train: {task: binary, size: 96, epochs: 1}
seeds: [0]
control: jitter
arms: {jitter: {colour: jitter}, tone: {}}
"""
SECOND_CALL = """
import sys, time
from phototype.cli import main
for call in "12":
    started = time.perf_counter()
    main([argument.replace("CALL", call) for argument in sys.argv[1:]])
print(time.perf_counter() - started)
"""


def photographs(data, scratch):
    table = load_split_data(data / "ham10000", DataSettings(limit=48, sample="malignancy"))
    noise, photos = np.random.default_rng(0).integers(0, 5, (4032, 4032, 1), np.uint8), []
    for number, path in enumerate(table["image"]):
        height, width = SHAPES[number // 2 % len(SHAPES)]
        pixels = np.minimum(resize(read_image(path), (height, width)), 250) + noise[:height, :width]
        photos.append(write_file(scratch / "large" / f"{number}.jpg", encode_image(pixels, quality=90)).as_posix())
    for size, rows in (("small", table), ("large", table.assign(image=photos, mask=""))):
        write_manifest(rows[::2], scratch / size / "images.csv")
        write_manifest(rows[1::2], scratch / size / "more.csv")
        predictions(ROWS[size]).to_csv(scratch / size / "rows.csv", index=False)
        write_file(scratch / size / "study.yaml", STUDY)


def loose_images(data, folder, count):
    """Crops with no lesion id, so that copies have to be looked for among them."""
    sources = sorted((data / "ham10000").glob("*/*.jpg"))[: count // 10]

    def crop(number):
        pixels = read_image(sources[number])
        for part, (top, left) in enumerate(np.ndindex(2, 5)):
            write_file(folder / f"{number}-{part}.jpg", encode_image(pixels[75 * top :, 30 * left :][:75, :75]))

    list(map_ahead(crop, range(len(sources))))


def commands(folder):
    """CALL stands for 0 in the command, and for 1 and 2 in the function's calls."""
    images, rows, more = (folder / f"{name}.csv" for name in ("images", "rows", "more"))
    run, variants = folder / "train-0", folder / "stylize, pigment-0"
    arguments = {
        "data import": ("data", "import", rows),
        "data import, ungrouped": ("data", "import", folder / "loose"),
        "data check": ("data", "check", images),
        "stylize, pigment": ("stylize", images, "--method", "pigment", "--limit", 12),
        "stylize, gatys": ("stylize", images, "--config", "demo", "--limit", 2),
        "train": ("train", images, "--size", 96, "--epochs", 1, "--task", "binary"),
        "predict": ("predict", run, images),
        "predict, restyled": ("predict", run, images, "--restyle"),
        "export": ("export", run),
        "audit": ("audit", rows),
        "compare": ("compare", rows, rows),
        "study": ("study", folder / "study.yaml", "--data", folder),
        "knn fit": ("knn", "fit", images),
        "psoriasis fit": ("psoriasis", "fit", images, "--folds", 3),
        "psoriasis evaluate": ("psoriasis", "evaluate", images, more, "--folds", 2),
    }
    return {name: (*given, "--out", folder / f"{name}-CALL") for name, given in arguments.items()} | {
        "knn add": ("knn", "add", folder / "grown-CALL", more),
        "realism": ("realism", variants, more, "--size", 96),
    }


def time_command(name, folder):
    arguments = list(map(str, commands(folder)[name]))
    for call in "012" if name == "knn add" else ():
        shutil.copytree(folder / "knn fit-0", folder / f"grown-{call}")
    taken, peak = command(*(argument.replace("CALL", "0") for argument in arguments))
    function = float(in_own_process("-c", SECOND_CALL, *arguments)[2][-1])
    print(f"{name}, {folder.name}: command {taken:.1f} s, function {function:.1f} s, peak {peak:.0f} MB", flush=True)


def time_service(scratch):
    server = Server("edge", "--model", scratch / "small" / "train-0", "--state", scratch / "state")
    try:
        started, client = seconds(server.start), server.client("ann")
        photo = {"photo": (scratch / "large" / "0.jpg").read_bytes()}
        answered = seconds(lambda: client.post("/api/cases", files=photo).raise_for_status(), 5)
        held = psutil.Process(server.process.pid).memory_info().rss / 2**20
        print(
            f"serve: starts in {started:.1f} s, answers a 12-megapixel photo in {answered:.2f} s, holds {held:.0f} MB"
        )
    finally:
        server.kill()


def main(scratch):
    options = parse(__doc__, *commands(Path()), "serve")
    print(f"--help: {command('train', '--help')[0]:.2f} s")
    photographs(options.data, scratch)
    for name in options.only:
        if name == "serve":
            time_service(scratch)
            continue
        for size in list(ROWS)[: 1 if name == "export" else 2]:
            if name == "data import, ungrouped":
                loose_images(options.data, scratch / size / "loose", ROWS[size])
            time_command(name, scratch / size)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
