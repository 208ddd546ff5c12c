"""Self-learning on HAM10000: 10% of the training labels, then the rest unlabelled, with and without the filter.

It uses the edge node's own filter and the cloud's own retraining, without the network between them.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import parse

from phototype.audit import audit, compare
from phototype.bundles import Bundle
from phototype.cli.output import format_estimate
from phototype.data import DataSettings
from phototype.data.loading import load_split_data
from phototype.data.splits import sample_images
from phototype.images import encode_image, read_image, shrink_to
from phototype.serve import ServeSettings
from phototype.serve.cloud.retraining import retrain
from phototype.serve.edge import selection
from phototype.serve.edge.node import PHOTO_SIDE
from phototype.skin.phototypes import PHOTOTYPES
from phototype.train import TrainSettings
from phototype.workflows import load_model, train
from phototype.workflows.prediction import predict_table


def main(scratch):
    options = parse(__doc__, size=224, epochs=15)
    table = load_split_data(options.data / "ham10000", DataSettings())
    test, pool = table[table["split"] == "test"], table[table["split"] != "test"]
    labelled = sample_images(pool, DataSettings(limit=len(pool) // 10))
    stream = pool[~pool["group"].isin(labelled["group"])].sample(frac=1, random_state=0)
    train(
        labelled,
        scratch / "start",
        TrainSettings(task="binary", size=options.size, epochs=options.epochs, restyle=False),
    )
    start = Bundle.load(scratch / "start")

    seen = predict_table(load_model(start), stream).table
    chances = seen.filter(regex="^p_").to_numpy()
    entropies, share = list(map(selection.entropy, chances)), ServeSettings().keep_share
    kept = np.array([value < selection.threshold(entropies[:n], share) for n, value in enumerate(entropies)])
    lessons = seen[["image", "group"]].assign(label=np.array(start.task.classes)[chances.argmax(axis=1)])
    sizes = np.array(
        [len(encode_image(shrink_to(read_image(path), PHOTO_SIDE), quality=90)) for path in lessons["image"]]
    )

    tested = {}
    for name, sent in (("no self-learning", kept & False), ("filter", kept), ("no filter", kept | True)):
        bundle = retrain(start, labelled, lessons[sent], scratch / name) if sent.any() else start
        tested[name] = predict_table(load_model(bundle), test, restyle=PHOTOTYPES).table
        report, change = (
            audit(tested[name]),
            compare(tested["no self-learning"], tested[name])["overall"]["dermoscopic"],
        )
        print(f"\n{name}: {sent.sum():,} photos and {sizes[sent].sum() / 1e6:.1f} MB sent", end="")
        if sent.any():
            print(f", {(lessons['label'] == seen['label'])[sent].mean():.1%} of pseudo-labels right,", end=" ")
            print(f"{(lessons['label'] == 'malignant')[sent].mean():.1%} malignant; balanced accuracy", end=" ")
            print(format_estimate(change["balanced_accuracy"], "+", 3), end="")
        groups = report["overall"] | report["groups"]
        figures = {
            tone: {key: group[key]["value"] for key in ("accuracy", "balanced_accuracy", "auroc")}
            for tone, group in groups.items()
        }
        print("", pd.DataFrame(figures).round(3), sep="\n", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
