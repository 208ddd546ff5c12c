"""The AI-Skin paper's delay test, and 20 clients at once, against `phototype serve` on loopback."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import parse
from processes import Server
from skimage import data as pictures

from phototype.data import load_data
from phototype.images import encode_image, resize, shrink_to
from phototype.train import TrainSettings
from phototype.workflows import train
from phototype.workflows.demonstration import draw_data_set

LINK_BYTES_A_SECOND = 2e6 / 8
TRIALS, CLIENTS = 30, 20


def send(user, photo):
    """Computation, transmission at 2 Mbit/s, and the rest of the round trip, in ms."""
    started = time.perf_counter()
    answer = user.post("/api/cases", files={"photo": photo}).raise_for_status()
    taken, computation = 1000 * (time.perf_counter() - started), answer.json()["computation_ms"]
    carried = int(answer.request.headers["Content-Length"]) + len(answer.content)
    return computation, 1000 * carried / LINK_BYTES_A_SECOND, taken - computation


def main(scratch):
    options = parse(__doc__, seconds=60)
    face = resize(pictures.astronaut()[:260, 130:325], (2400, 1800))
    large = (face + np.random.default_rng(0).normal(0, 2.5, face.shape)).clip(0, 255).astype(np.uint8)
    photos = {
        "large": encode_image(large, quality=92),
        "as the page shrinks it": encode_image(shrink_to(large, 640), quality=85),
        "small": encode_image(shrink_to(large, 160), quality=70),
    }
    # Delay does not depend on what a model has learnt, so these learn drawn images for one step.
    table = load_data(draw_data_set(scratch / "drawn", 12))
    table["label"] = table["label"].map({"benign": "other", "malignant": "acne"})
    for name, size in (("lenet5", 228), ("alexnet", 227)):
        train(table, scratch / name, TrainSettings(model=name, size=size, epochs=1, pretrained=False, restyle=False))
        with Server("--model", scratch / name, "--state", scratch / f"state-{name}") as server:
            while server.models() != {name: "1"}:
                time.sleep(0.2)
            users = [server.client(f"user{number}") for number in range(CLIENTS)]
            for kind, photo in photos.items():
                trials = np.array([send(users[0], photo) for _ in range(TRIALS)])
                computation, transmission, rest = trials.mean(axis=0)
                print(
                    f"{name}, {kind} ({len(photo) / 1000:,.0f} kB): computation {computation:.0f} ms, transmission "
                    f"{transmission:,.0f} ms, other {rest:.0f} ms; "
                    f"in all {trials.sum(1).mean():,.0f} ± {trials.sum(1).std():.0f} ms"
                )
            if name == "alexnet":
                end = time.monotonic() + options.seconds

                def keep_sending(user, end=end):
                    return [
                        sum(send(user, photos["as the page shrinks it"])[::2])
                        for _ in iter(lambda: time.monotonic() < end, False)
                    ]

                with ThreadPoolExecutor(CLIENTS) as pool:
                    waits = np.concatenate(list(pool.map(keep_sending, users)))
                # `send` raises on any error, so reaching this line means that there was none.
                print(
                    f"{CLIENTS} clients for {options.seconds} s: {len(waits):,} reports, no error, "
                    f"median wait {np.median(waits):.0f} ms"
                )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
