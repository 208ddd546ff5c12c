"""Finding one photograph under two names, even if resized, re-encoded, recoloured, mirrored or turned on its side."""

import itertools
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from phototype.images import resize

SIDE, BAND = 64, 20
# The lowest frequencies only say "a blob in the middle", which is true of every lesion.
KEPT = np.add.outer(np.arange(BAND), np.arange(BAND)) >= 6
# Unrelated images agree on half their bits, give or take 3%.
MIN_AGREEMENT = 0.78
# The least correlation of the bits that screen pairs. At that limit it is 0.56 ± 0.08, and by chance 0 ± 0.1.
_SCREEN = 0.33
_BLOCK = 512

_ROWS, _COLUMNS = np.nonzero(KEPT)
# Mirroring an image negates its odd frequencies along that axis, and transposing it swaps the axes.
_MIRRORS = np.array([(-1.0) ** (down * _ROWS + across * _COLUMNS) for down in (0, 1) for across in (0, 1)], np.float32)
_TRANSPOSED = np.lexsort((_ROWS, _COLUMNS))
_UNMIRRORED = (_MIRRORS == 1).all(axis=0)


def perceptual_hash(pixels: np.ndarray) -> bytes:
    """The signs of the image's middle frequencies. A blank image has none."""
    grey = resize(_without_bars(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)).astype(np.float32), (SIDE, SIDE))
    top = max(1.0, float(grey.max()))
    inside = _inside_frame(grey, top)
    if inside is None:
        detail = grey - _blur(grey, 2)
    else:
        weight = _blur(inside, 2)
        detail = (grey - _blur(grey * inside, 2) / (weight + 1e-6)) * inside * np.maximum(2 * weight - 1, 0)
    # With its contrast evened out, a watermark or a ruler counts for no more than its area.
    frequencies = cv2.dct(detail / (_blur(np.abs(detail), 3) + 0.03 * top))[:BAND, :BAND][KEPT]
    return np.packbits(frequencies > 0).tobytes() if np.median(np.abs(frequencies)) > 1e-3 else b""


def _without_bars(grey: np.ndarray) -> np.ndarray:
    """The picture inside a letterbox or a border of any one shade."""
    for axis in (0, 1):
        lines = np.moveaxis(grey, axis, 0)
        lines = lines[_bar_width(lines) : len(lines) - _bar_width(lines[::-1])]
        grey = np.moveaxis(lines, 0, axis)
    return np.ascontiguousarray(grey)


def _bar_width(lines: np.ndarray) -> int:
    """How many of the first lines are a bar: all of one shade, up to a straight and hard edge."""
    if int(lines[0].max()) - int(lines[0].min()) > 6:
        return 0
    distance = np.abs(lines[: int(0.45 * len(lines)), :: max(1, lines.shape[1] // SIDE)].astype(np.int16) - lines[0, 0])
    shares = (distance > 15).mean(axis=1)
    width = int(np.argmax(shares > 0.2))
    return width if shares[width : width + 2].max() > 0.5 and distance[: max(1, width - 1)].mean() < 3 else 0


def _inside_frame(grey: np.ndarray, top: float) -> np.ndarray | None:
    """1 clear of a black or white frame, if there is one. A dermatoscope's rim would make all its images copies."""
    spread = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    flat = spread < 0.012 * top
    frame, white = flat & (grey < 0.12 * top), flat & (grey > 0.99 * top)
    # Overexposed skin is white too, but has no hard edge.
    if white.mean() > 0.02 and (white & (cv2.dilate(spread, np.ones((5, 5), np.uint8)) > 0.2 * top)).sum() > SIDE:
        frame |= white
    return cv2.erode((~frame).astype(np.float32), np.ones((9, 9), np.uint8)) if frame.mean() > 0.02 else None


def _blur(values: np.ndarray, sigma: int) -> np.ndarray:
    return cv2.GaussianBlur(values, (4 * sigma + 1,) * 2, sigma, borderType=cv2.BORDER_REFLECT)


def as_signs(hashes: Sequence[bytes | str]) -> np.ndarray:
    """A row of ±1 for each hash, and of 0 where there is none."""
    usable = np.array([isinstance(bits, bytes) and bool(bits) for bits in hashes], bool)
    packed = np.frombuffer(b"".join(bits for bits in hashes if isinstance(bits, bytes)), np.uint8)
    signs = np.zeros((len(hashes), len(_ROWS)), np.int8)
    signs[usable] = 2 * np.unpackbits(packed.reshape(-1, -(-len(_ROWS) // 8)), 1, len(_ROWS)).view(np.int8) - 1
    return signs


def near_pairs(
    signs: np.ndarray, others: np.ndarray | None = None, *, least: float = MIN_AGREEMENT, turned: bool = True
) -> Iterator[tuple[int, int, float]]:
    """Each pair of rows of `signs`, or of `signs` and `others`, that are copies, and the share of bits that agree."""
    second_signs = signs if others is None else others
    (even, odd), (second_even, second_odd) = _screen(signs), _screen(second_signs)
    for top, left in itertools.product(range(0, len(signs), _BLOCK), range(0, len(second_signs), _BLOCK)):
        if others is None and left < top:
            continue
        rows, columns = slice(top, top + _BLOCK), slice(left, left + _BLOCK)
        alike = odd[rows] @ second_odd[columns].T
        np.abs(alike, out=alike)
        alike += even[rows] @ second_even[columns].T
        found = np.flatnonzero(alike >= _SCREEN * _UNMIRRORED.sum())
        first, second = np.divmod(found, alike.shape[1]) + np.array([[top], [left]])
        if others is None:
            first, second = first[first < second], second[first < second]
        views = [signs[first], signs[first][:, _TRANSPOSED]] if turned else [signs[first]]
        best = np.max([((view * second_signs[second]) @ _MIRRORS.T).max(axis=1) for view in views], axis=0)
        agreement = (best / len(_ROWS) + 1) / 2
        for pair in np.flatnonzero(agreement >= least):
            yield int(first[pair]), int(second[pair]), float(agreement[pair])


def _screen(signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The quarter of the bits that no mirror moves, as the part that transposing keeps and the part that it negates.

    They rule out nearly every pair, in all eight orientations at once.
    """
    above, diagonal = _UNMIRRORED & (_ROWS < _COLUMNS), _UNMIRRORED & (_ROWS == _COLUMNS)
    own, opposite = (signs[:, places] * np.float32(0.5**0.5) for places in (above, _TRANSPOSED[above]))
    return np.hstack([own + opposite, signs[:, diagonal]]), own - opposite
