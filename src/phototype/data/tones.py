"""Filling in the phototypes that a table lacks, marked as estimated."""

import pandas as pd

from phototype.data.manifest import is_variant
from phototype.errors import UnreadableImageError
from phototype.images import read_image, read_image_and_mask
from phototype.progress import log, map_ahead, progress_bar
from phototype.skin.regions import REGION_SIDE
from phototype.skin.tone import estimate_tone

_COLUMNS = ["phototype", "phototype_source", "ita", "ita_reliable"]


def estimate_phototypes(table: pd.DataFrame) -> pd.DataFrame:
    """A recorded phototype is never replaced, and an unreadable image keeps none."""
    lacking = table[(table["phototype"] == "") & ~is_variant(table)]
    estimates = map_ahead(_estimate, zip(lacking["image"].tolist(), lacking["mask"].tolist(), strict=True))
    table = table.assign(ita=table.get("ita", ""), ita_reliable=table.get("ita_reliable", ""))
    if len(lacking):
        table.loc[lacking.index, _COLUMNS] = list(progress_bar("Estimating tones", len(lacking), estimates))
    return table


def _estimate(paths: tuple[str, str]) -> list[str]:
    image, mask = paths
    try:
        tone = (
            estimate_tone(*read_image_and_mask(image, mask))
            if mask
            else estimate_tone(read_image(image, at_least=REGION_SIDE))
        )
    except UnreadableImageError as error:
        log.warning(f"No tone was estimated: {error}.")
        return [""] * len(_COLUMNS)
    return [tone.phototype, "estimated", f"{tone.ita:.1f}", str(tone.reliable).lower()]
