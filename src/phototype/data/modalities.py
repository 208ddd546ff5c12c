"""Whether images that nobody described are dermoscopy or clinical photographs, which are restyled differently."""

import cv2
import numpy as np
import pandas as pd

from phototype.errors import UnreadableImageError
from phototype.images import read_image, resize
from phototype.progress import log, map_ahead
from phototype.skin.colour import to_lab

_VOTERS, _SIDE, _RIM = 41, 48, 5


def complete_modalities(table: pd.DataFrame, given: str = "auto", earlier: pd.DataFrame | None = None) -> pd.Series:
    """Each row's modality. Those with none get `given`, else what they had `earlier`, else what most look like."""
    modalities = table["modality"]
    if not (unknown := modalities == "").any():
        return modalities
    if given == "auto" and earlier is not None:
        kept = earlier[earlier["image"].isin(table.loc[unknown, "image"]) & (earlier["modality"] != "")]
        modalities = modalities.mask(unknown, table["image"].map(dict(kept[["image", "modality"]].to_numpy()))).fillna(
            ""
        )
        given = given if kept.empty else kept["modality"].mode()[0]
    if given == "auto":
        images = table.loc[unknown, "image"].sort_values().tolist()
        votes = list(map_ahead(_looks_dermoscopic, images[:: len(images) // _VOTERS + 1]))
        given = "dermoscopic" if votes.count(True) > votes.count(False) else "clinical"
        agreeing = votes.count(given == "dermoscopic")
        log.info(
            f"Images with no modality ({len(images):,}) are all restyled as {given}: {agreeing} of the {len(votes)} "
            "tried look so. To say otherwise, or for a mix, add a column named modality that holds clinical or "
            "dermoscopic. stylize also takes --modality."
        )
    return modalities.mask(modalities == "", given).astype("str")


def _looks_dermoscopic(path: str) -> bool | None:
    """A dermatoscope lights skin evenly and coolly. This logistic regression is right four times in five or more."""
    try:
        lightness, _, yellow = cv2.split(resize(to_lab(read_image(path, at_least=_SIDE)), (_SIDE, _SIDE)))
    except UnreadableImageError:
        return None
    rim = ~np.pad(np.ones((_SIDE - 2 * _RIM,) * 2, bool), _RIM)
    lopsided = np.log(np.abs(lightness - lightness[::-1, ::-1])[rim].mean() + 0.5)
    together = np.mean((lightness - lightness.mean()) * (yellow - yellow.mean())) / (
        lightness.std() * yellow.std() + 1e-6
    )
    return bool(6.26 - 0.16 * np.median(yellow[rim]) - 2.48 * lopsided - 1.71 * together > 0)
