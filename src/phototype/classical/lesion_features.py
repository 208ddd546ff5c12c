"""One lesion's pre-processing, segmentation and features, with a picture of each step."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from phototype.classical.settings import Segmentation
from phototype.errors import UnreadableImageError
from phototype.images import scale_to
from phototype.skin.colour import to_lab
from phototype.skin.pigment import shift_image, skin_sample
from phototype.skin.regions import distance_from, find_lesion, find_regions
from phototype.skin.thresholding import remove_hair, threshold_lesion

SIDE = 200
PAPER_FEATURES = (
    *("fourier_mean", "deviation", "histogram_mean", "histogram_deviation", "edge_area", "edge_holes"),
    *("log_edge_area", "log_edge_holes", "asymmetry", "mean", "compactness", "colours", "diameter", "psnr"),
)
# White, red, light brown, dark brown, blue-grey and black: the colours of the ABCD rule, as seen on `_PLAIN_SKIN`.
_LESION_COLOURS = np.array([(82, 4, 4), (48, 42, 20), (55, 18, 26), (32, 18, 20), (45, 4, -8), (14, 4, 2)], np.float32)
_PLAIN_SKIN = (70.0, 12.0, 12.0)
_MIN_PIXELS = 12


@dataclass(frozen=True)
class Analysis:
    steps: dict[str, np.ndarray]
    """The picture after each step: input, grey, pre-processed and detected."""
    lesion: np.ndarray
    features: dict[str, float]


def analyse_lesion(pixels: np.ndarray, segmentation: Segmentation = "finder") -> Analysis:
    pixels = scale_to(pixels, SIDE)
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    equalised = cv2.equalizeHist(remove_hair(grey))
    lesion = threshold_lesion(equalised) if segmentation == "paper" else find_lesion(pixels)
    if lesion.sum() < _MIN_PIXELS or lesion.all():
        raise UnreadableImageError("No lesion stands out from the skin")
    outlines, _ = cv2.findContours(lesion.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    # Colours are read with the skin brought to one tone, so that they describe the lesion and not the person.
    plain = shift_image(pixels, skin_sample(pixels, find_regions(pixels, lesion)), _PLAIN_SKIN)
    lab = to_lab(plain)
    plain_grey = cv2.cvtColor(plain, cv2.COLOR_RGB2GRAY)
    features = _paper_features(plain_grey, equalised, lab, lesion, outlines) | _colour_and_border(lab, lesion)
    detected = cv2.drawContours(pixels.copy(), outlines, -1, (0, 255, 160), 1)
    steps = {"input": pixels, "grey": grey, "pre-processed": equalised, "detected": detected}
    return Analysis(steps, lesion, {name: float(value) for name, value in features.items()})


def _paper_features(
    grey: np.ndarray, equalised: np.ndarray, lab: np.ndarray, lesion: np.ndarray, outlines: list[np.ndarray]
) -> dict[str, float]:
    """The paper only names these. docs/classical.md says how each is read here."""
    area = int(lesion.sum())
    edges = cv2.Canny(grey, 40, 100).astype(bool) & lesion
    holes = int(ndimage.binary_fill_holes(edges).sum() - edges.sum())
    nearest = np.square(lab[lesion][::3, None] - _LESION_COLOURS).sum(axis=2).argmin(axis=1)
    error = np.square(grey.astype(np.float32) - remove_hair(grey))[lesion].mean()
    return {
        "fourier_mean": np.abs(np.fft.rfft2(grey * lesion)).mean() / math.sqrt(area),
        "deviation": grey[lesion].std(),
        "histogram_mean": equalised[lesion].mean(),
        "histogram_deviation": equalised[lesion].std(),
        "edge_area": int(edges.sum()),
        "edge_holes": holes,
        "log_edge_area": math.log1p(edges.sum()),
        "log_edge_holes": math.log1p(holes),
        "asymmetry": np.mean(
            [(lesion & ~(mirrored > 0.5)).sum() / area for mirrored in _mirrored(lesion.astype(np.float32), lesion)]
        ),
        "mean": grey[lesion].mean(),
        "compactness": sum(cv2.arcLength(outline, True) for outline in outlines) ** 2 / (4 * math.pi * area),
        "colours": (np.bincount(nearest) > 0.05 * len(nearest)).sum(),
        "diameter": 2 * cv2.minEnclosingCircle(np.concatenate(outlines))[1] / SIDE,
        "psnr": 10 * math.log10(255**2 / max(error, 0.01)),
    }


def _colour_and_border(lab: np.ndarray, lesion: np.ndarray) -> dict[str, float]:
    features = {"log_area": math.log(lesion.mean())}
    smooth, depth = cv2.GaussianBlur(lab, (0, 0), 1.5), distance_from(~lesion)
    core, rim = depth >= depth.max() / 2, lesion & (depth <= max(2, depth.max() / 5))
    inside, mirrors = smooth[lesion], _mirrored(smooth, lesion)
    spread, percentiles = inside.std(axis=0), np.percentile(inside[::2], [3, 97], axis=0)
    fine = np.abs(lab - smooth)[lesion].mean(axis=0)
    coarse = np.abs(smooth - cv2.blur(smooth, (15, 15)))[lesion].mean(axis=0)
    unlike_mirror = np.mean([np.abs(mirrored[lesion] - inside).mean(axis=0) for mirrored in mirrors], axis=0)
    by_channel = {
        "mean": inside.mean(axis=0),
        "low": percentiles[0],
        "high": percentiles[1],
        "spread": np.log(spread + 0.1),
        "core_to_rim": smooth[core].mean(axis=0) - smooth[rim].mean(axis=0),
        "asymmetry": np.log(unlike_mirror + 0.1),
        "fine_texture": np.log(fine + 0.1),
        "coarse_texture": np.log(coarse + 0.1),
    }
    features |= {
        f"{channel}_{name}": value
        for name, values in by_channel.items()
        for channel, value in zip("Lab", values, strict=True)
    }
    slope = np.hypot(*np.gradient(smooth[..., 0]))[rim]
    features["border_sharpness"] = math.log(slope.mean() + 0.01)
    features["border_unevenness"] = slope.std() / (slope.mean() + 0.01)
    features["blue_grey_share"] = math.sqrt(((inside[:, 2] < 5) & (inside[:, 0] < 60)).mean())
    return features


def _mirrored(values: np.ndarray, lesion: np.ndarray) -> list[np.ndarray]:
    """`values` reflected in each of the lesion's two principal axes."""
    moments = cv2.moments(lesion.view(np.uint8))
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    angle = math.atan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"])
    reflection = np.array([[math.cos(angle), math.sin(angle)], [math.sin(angle), -math.cos(angle)]])
    return [
        cv2.warpAffine(
            values, np.c_[matrix, centre - matrix @ centre], lesion.shape[::-1], borderMode=cv2.BORDER_REPLICATE
        )
        for matrix in (reflection, -reflection)
    ]
