"""Finding one photograph under two names, even if resized, re-encoded, recoloured or mirrored."""

from collections.abc import Iterator

import cv2
import numpy as np

from phototype.errors import UnreadableImageError
from phototype.images import read_image, resize

_SIDE, _BAND = 64, 20
# The lowest frequencies only say "a blob in the middle", which is true of every lesion.
_KEPT = np.add.outer(np.arange(_BAND), np.arange(_BAND)) >= 6
# Unrelated images agree on half their bits, give or take 3%.
MIN_AGREEMENT = 0.8
_BLOCK = 512


def perceptual_hash(pixels: np.ndarray) -> np.ndarray:
    """The signs of the image's middle frequencies, with 0 where one is too faint to have a sign."""
    grey = resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32), (_SIDE, _SIDE))
    frequencies = cv2.dct(grey)[:_BAND, :_BAND][_KEPT]
    return (np.sign(frequencies) * (np.abs(frequencies) > 0.01)).astype(np.int8)


def hash_file(path: str) -> np.ndarray | str:
    """The file's perceptual hash, or why it can't be read."""
    try:
        return perceptual_hash(read_image(path, at_least=2 * _SIDE))
    except UnreadableImageError as error:
        return str(error)


def near_pairs(hashes: np.ndarray) -> Iterator[tuple[int, int, float]]:
    """Each pair of rows that agree, in some mirror image, with the share of their bits that do."""
    rows, columns = (1 - 2 * (places % 2) for places in np.nonzero(_KEPT))
    # Mirroring an image negates its odd frequencies along that axis.
    mirrors = np.array([np.ones_like(rows), rows, columns, rows * columns], np.float32)
    signs, least = hashes.astype(np.float32), (2 * MIN_AGREEMENT - 1) * len(rows)
    for start in range(0, len(signs), _BLOCK):
        block, later = signs[start : start + _BLOCK], signs[start:].T
        best = block @ later
        for mirror in mirrors[1:]:
            np.maximum(best, (block * mirror) @ later, out=best)
        for first, second in zip(*np.nonzero(best >= least), strict=True):
            if first < second:
                yield start + int(first), start + int(second), float(best[first, second] / len(rows) + 1) / 2
