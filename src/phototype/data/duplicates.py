"""Finding one photograph under two names, even if resized, re-encoded, recoloured or mirrored."""

import itertools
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
# The least correlation of the bits that screen pairs. At that limit it is 0.6 ± 0.08, and by chance 0 ± 0.1.
_SCREEN = 0.3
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
    least, unmoved = (2 * MIN_AGREEMENT - 1) * len(rows), (mirrors == 1).all(axis=0)
    # The quarter of the bits that no mirror moves rules out nearly every pair, for a sixteenth of the work.
    screen = hashes[:, unmoved].astype(np.float32)
    for top, left in itertools.combinations_with_replacement(range(0, len(hashes), _BLOCK), 2):
        alike = screen[top : top + _BLOCK] @ screen[left : left + _BLOCK].T >= _SCREEN * screen.shape[1]
        first, second = np.divmod(np.flatnonzero(alike), alike.shape[1]) + np.array([[top], [left]])
        first, second = first[first < second], second[first < second]
        best = ((hashes[first] * hashes[second]) @ mirrors.T).max(axis=1)
        for pair in np.flatnonzero(best >= least):
            yield int(first[pair]), int(second[pair]), float(best[pair] / len(rows) + 1) / 2
