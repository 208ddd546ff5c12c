"""Estimating a phototype from an image, by the individual typology angle (ITA) of its healthy skin."""

import math
from dataclasses import dataclass

import numpy as np

from phototype.skin.colour import to_lab
from phototype.skin.phototypes import ITA_CUTS, PHOTOTYPES
from phototype.skin.pigment import skin_sample
from phototype.skin.regions import find_regions

# Real skin is yellower than this. Below it the camera's white balance, not pigment, sets the angle.
_MIN_YELLOW = 5


@dataclass(frozen=True)
class ToneEstimate:
    phototype: str
    ita: float
    reliable: bool


def estimate_tone(pixels: np.ndarray, lesion: np.ndarray | None = None) -> ToneEstimate:
    regions = find_regions(pixels, lesion)
    lightness, _, yellow = np.median(to_lab(skin_sample(pixels, regions)), axis=0)
    # With atan in place of atan2, the negative b* of pale pink skin would make it type VI.
    angle = math.degrees(math.atan2(lightness - 50, yellow))
    phototype = PHOTOTYPES[sum(angle <= cut for cut in ITA_CUTS)]
    return ToneEstimate(phototype, angle, bool(regions.has_skin and yellow >= _MIN_YELLOW))
