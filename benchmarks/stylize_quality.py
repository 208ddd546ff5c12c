"""The scores of finished `stylize` folders, and the skin's style loss measured afresh from their files."""

import sys
from pathlib import Path

import pandas as pd
import torch

from phototype.data import read_manifest
from phototype.images import read_image, resize
from phototype.networks.vgg import vgg_weights
from phototype.stylize import StylizeSettings
from phototype.stylize.references import find_references
from phototype.stylize.report import scored_variants, summarise
from phototype.stylize.sources import Source
from phototype.stylize.styles import Styles


def style_loss_left(row, styles, settings):
    """Over all the skin outside the data set's mask, and relative to the pure pigment shift."""
    source = Source.read(row.source_image, row.mask)
    canvas, guide = source.canvas(settings)
    targets = styles.grams(row.phototype, styles.choose(row.phototype, Path(row.source_image).stem))
    after, before = (
        sum(map(torch.nn.functional.mse_loss, styles.gatys.style_grams(resize(pixels, canvas.shape), guide), targets))
        for pixels in (read_image(row.image), source.shifted(settings.tones()[row.phototype]))
    )
    return float(after / before)


for folder in map(Path, sys.argv[1:]):
    settings, manifest = StylizeSettings.load(folder / "settings.yaml"), read_manifest(folder / "manifest.csv")
    variants = scored_variants(manifest)
    if settings.method == "gatys":
        references = find_references(settings.references, settings.tones())
        styles = Styles.load(vgg_weights(settings.backbone, settings.weights), settings, references, 0)
        variants["left_in_files"] = [
            style_loss_left(row, styles, settings) for row in manifest.loc[variants.index].itertuples()
        ]
        print("Most style loss left in any file:", round(variants["left_in_files"].max(), 3))
    print(folder, pd.DataFrame(summarise(variants)).round(3).to_string(index=False), sep="\n")
