"""Fits the skin finder's two logistic regressions, and writes skin/finder.json.

No public set has masks of skin, so these are model-labelled: patches of unmistakable colour teach a linear classifier
on DINOv2's features, which labels the rest. Skin pasted on drawn backdrops adds exact masks.
"""

import cv2
import numpy as np
import pandas as pd
import timm
import torch
from scipy.ndimage import binary_fill_holes
from shared import as_linear, fitting_half, parse, save
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from phototype.data import load_data
from phototype.images import read_image, resize
from phototype.networks.vgg import IMAGENET_MEAN, IMAGENET_STD
from phototype.skin.colour import to_lab
from phototype.skin.drawn import paste_on_backdrop
from phototype.skin.finder import GRID, colour_features, layout_features, log_light
from phototype.skin.planes import resample
from phototype.skin.regions import field_of_view

PATCHES, PATCH = 20, 14
SIDE = PATCHES * PATCH
TINTS = [(1, 1, 1), (1, 1, 1), (1, 1, 1), (1, 0.985, 0.96), (0.35, 0.6, 1), (0.3, 0.85, 0.6), (0.8, 0.9, 1)]
rng = np.random.default_rng(0)


@torch.inference_mode()
def patch_features(images):
    network = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=SIDE).eval()
    found = []
    for batch in torch.from_numpy(images).split(8):
        batch = ((batch / 255 - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)).permute(0, 3, 1, 2)
        found += network.forward_intermediates(batch, [8], stop_early=True, intermediates_only=True, norm=True)
    return torch.cat(found).permute(0, 2, 3, 1).numpy()


def model_labels(images):
    """1 for skin, 0 for anything else, and NaN where the model is unsure."""
    lab = np.stack([to_lab(image) for image in images]).reshape(-1, PATCHES, PATCH, PATCHES, PATCH, 3)
    (light, a, b), spread = np.moveaxis(lab.mean((2, 4)), -1, 0), lab.std((2, 4)).sum(-1)
    out = np.abs(np.mgrid[-1 : 1 : PATCHES * 1j, -1 : 1 : PATCHES * 1j]).max(0)
    skin = ((a > 7) & (b > 3) & (light > 28) & (b < 3 * a) & (out < 0.6)) | ((out < 0.2) & (light > 15) & (a > 3))
    skin |= (a > 10) & (a < 32) & (b > 8) & (b < 2.5 * a) & (light > 35) & (spread < 14)
    other = (out > 0.6) & ((light < 7) | ((b < -9) & (a < 4)) | (a < -9) | ((np.hypot(a, b) < 3) & (spread < 3)))
    features = patch_features(images).reshape(light.size, -1)
    features = (features - features.mean(0)) / features.std(0)
    for _ in range(2):
        rows = np.r_[rng.choice(np.flatnonzero(skin), 24_000), rng.choice(np.flatnonzero(other), 12_000)]
        model = LogisticRegression(C=0.003).fit(features[rows], np.arange(len(rows)) < 24_000)
        chance = model.predict_proba(features)[:, 1].reshape(light.shape)
        skin, other = (chance > 0.7) & ~other, (chance < 0.3) & ~(skin & (chance > 0.1))
    # What skin encloses is a lesion, whatever its colour.
    chance = np.where([binary_fill_holes(patches > 0.5) & (patches <= 0.5) for patches in chance], 1, chance)
    chance = np.stack([resize(patches.astype(np.float32), GRID) for patches in chance])
    return np.where(chance > 0.75, 1, np.where(chance < 0.03, 0, np.nan))


def dermoscopy_labels(image):
    field = resize(field_of_view(to_lab(image)), GRID).astype(np.float32)
    return np.where(np.isin(cv2.blur(field, (5, 5)).round(3), (0, 1)), field, np.nan)


def pasted(image):
    """The middle of a photograph, sometimes darkened, on a white, cream, grey, blue or green backdrop."""
    tint = rng.choice(TINTS)
    colour = min(255, rng.uniform(190 if tint[0] > tint[2] else 70, 290)) * tint
    middle = resize(image[SIDE // 5 : -SIDE // 5, SIDE // 5 : -SIDE // 5], image.shape)
    middle = (
        middle if rng.random() < 0.7 else (middle * rng.uniform(0.35, 0.7) * np.array([1, 0.85, 0.7])).astype(np.uint8)
    )
    pixels, mask = paste_on_backdrop(rng, middle, colour)
    share = resize(mask.astype(np.float32), GRID)
    return pixels, np.where(np.isin(share.round(3), (0, 1)), share, np.nan)


def washed_out(image):
    """As a camera gives it with too much light and the wrong white balance, when pale skin is nearly white."""
    faded = image + rng.uniform(0.2, 0.75) * (image.mean(axis=2, keepdims=True) - image)
    gain = (
        rng.uniform(215, 275) / np.percentile(faded.mean(axis=2), 90) * rng.uniform((0.95, 0.98, 0.97), (1, 1.02, 1.05))
    )
    return (faded * gain).clip(0, 255).astype(np.uint8)


def letterboxed(image, labels):
    bars, turns = rng.integers(3, 9), rng.integers(2)
    image, labels = np.rot90(image, turns).copy(), np.rot90(labels, turns).copy()
    image[: bars * SIDE // GRID[0]] = image[-bars * SIDE // GRID[0] :] = rng.choice([204, 255, rng.integers(100, 255)])
    labels[:bars] = labels[-bars:] = 0
    return image, labels


def fit(images, labels, steps):
    linear, labels = resample(as_linear(images), GRID), torch.tensor(np.array(labels), dtype=torch.float32)[:, None]
    features, edges, border = colour_features(log_light(linear))
    # Near black, nothing that is done to a pixel shows.
    weights = ~labels.isnan() * (linear.amax(1, keepdim=True) / 0.05).clamp(0.15, 1)

    def regression(planes):
        chosen = torch.from_numpy(rng.choice(labels.numel(), 600_000))
        rows = planes.flatten(2)[chosen // np.prod(GRID), :, chosen % np.prod(GRID)].double()
        truth, counts = labels.nan_to_num().flatten()[chosen].double(), weights.flatten()[chosen].double()
        found = torch.zeros(rows.shape[1], dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.LBFGS([found], max_iter=steps, line_search_fn="strong_wolfe")

        def loss():
            optimizer.zero_grad()
            value = functional.binary_cross_entropy_with_logits(rows @ found, truth, counts) + 2e-5 * found @ found
            value.backward()
            return value

        optimizer.step(loss)
        logits = torch.einsum("c,nchw->nhw", found.detach().float(), planes)[:, None]
        wrong = ((logits > 0) != (labels > 0.5)) * weights
        print(f"Wrong on {wrong.sum() / weights.sum():.2%} of the labelled pixels that it was fitted on")
        return found.detach(), logits

    colour, logits = regression(features)
    return {"colour": colour, "layout": regression(layout_features(logits, edges, border))[0]}


def read(table):
    return np.stack([resize(read_image(path), (SIDE, SIDE)) for path in table["image"]])


def main():
    options, constants = parse(__doc__, steps=200), {}
    half = fitting_half(options.data)
    bands = {("I", "II"): 330, ("III", "IV"): 110}
    chosen = [half[half["phototype"].isin(band)].sample(count, random_state=0) for band, count in bands.items()]
    clinical = read(pd.concat([*chosen, half[half["phototype"].isin(["V", "VI"])]]))
    milk = load_data(options.data / "milk10k", ["modality=dermoscopic"]).sample(200, random_state=0)
    dermoscopy = read(pd.concat([load_data(options.data / "ham10000").sample(300, random_state=0), milk]))
    labels = model_labels(clinical)
    real = {
        "clinical": [*zip(clinical, labels, strict=True), *((x, dermoscopy_labels(x)) for x in dermoscopy[:100])],
        "dermoscopic": [(image, dermoscopy_labels(image)) for image in dermoscopy],
    }
    all_skin = clinical[(labels[:, 11:-11, 11:-11] == 1).all((1, 2))]
    real["clinical"] += [(washed_out(image), np.ones(GRID)) for image in clinical[(labels != 0).all((1, 2))][:110]]
    # Blue and grey lesions are rare among the clinical photographs, and common in dermoscopy.
    real["clinical"] += [(image, dermoscopy_labels(image)) for image in dermoscopy[-60:]]
    real["clinical"] += [letterboxed(*pair) for pair in real["clinical"][::7]]
    for modality, pairs in real.items():
        sources = [*all_skin, *dermoscopy[::4]] if modality == "clinical" else dermoscopy
        constants[modality] = fit(*zip(*pairs, *map(pasted, sources), strict=True), options.steps)
    # Skin fills nearly every dermatoscope's view, and a patch that is left pale is the worse mistake.
    constants["dermoscopic"]["layout"][0] += 1
    save("finder.json", constants)


if __name__ == "__main__":
    main()
