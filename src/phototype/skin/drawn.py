"""Lesions drawn by the program, for the demo and for tests. They say nothing about real skin."""

from collections.abc import Sequence

import cv2
import numpy as np

from phototype.skin.colour import lab_to_linear, to_pixels
from phototype.skin.grain import MELANIN, blotches


def draw_lesion(rng: np.random.Generator, irregular: bool, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """An image on light skin, and its mask. An `irregular` lesion has a ragged edge and several colours."""
    side, roughness = max(shape), rng.uniform(0.6, 1) if irregular else rng.uniform(0.05, 0.3)
    rows, columns = (np.indices(shape) - (np.array(shape) * rng.uniform(0.44, 0.56, 2))[:, None, None]) / side
    angle = np.arctan2(rows, columns)
    outline = 1 + sum(
        rng.uniform(0, 0.3 / k) * (roughness if k > 2 else 1) * np.cos(k * angle + rng.uniform(0, 7))
        for k in range(2, 10)
    )
    # 0 at the centre and 1 on the edge.
    depth = np.hypot(rows, columns) / (rng.uniform(0.14, 0.22) * outline) + 0.06 * roughness * blotches(
        rng, shape, side / 25
    )
    inside = 1 / (1 + np.exp(np.minimum((depth - 0.93) * 22, 50)))

    patches = blotches(rng, shape, side / 9)
    pigment = rng.uniform(0.7, 1.2) * (
        1.25 - 0.5 * depth.clip(0, 1) + 0.45 * roughness * np.tanh(patches)
    ) + 2 * _mottling(rng, shape)
    melanin = 0.12 * _mottling(rng, shape) + inside * pigment + 0.35 * (rows**2 + columns**2)
    # Deep pigment looks blue-grey, and blood absorbs green.
    veil = inside * roughness * np.tanh(np.maximum(blotches(rng, shape, side / 8) - 0.3, 0))
    flush = 0.02 * blotches(rng, shape, side / 10) + 0.12 * roughness * np.exp(-4 * (depth - 1) ** 2)
    density = (
        melanin[..., None] * MELANIN * (0.9, 1.15, 1.25)
        + veil[..., None] * (0.8, 0.2, -0.25)
        + flush[..., None] * (0, 1, 0.7)
    )
    skin = lab_to_linear((rng.uniform(68, 78), rng.uniform(10, 19), rng.uniform(4, 15)))
    return to_pixels(skin * np.exp(-density)), depth < 1


def _mottling(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Pigment density round 0: a soft network, paler openings and patches."""
    network = np.exp(-2 * blotches(rng, shape, 5) ** 2) * (1 + 0.35 * blotches(rng, shape, 24))
    openings = (rng.random(shape) < 1 / 900) * rng.uniform(0.4, 1, shape)
    openings = cv2.GaussianBlur(openings.astype(np.float32), (0, 0), 2.8) * 2 * np.pi * 2.8**2
    density = 0.22 * cv2.GaussianBlur(network, (0, 0), 0.6) - 0.35 * np.tanh(1.5 * openings)
    density += 0.03 * blotches(rng, shape, 1.5) + 0.03 * blotches(rng, shape, 8) + 0.025 * blotches(rng, shape, 22)
    return density - density.mean()


def paste_on_backdrop(
    rng: np.random.Generator, skin: np.ndarray, colour: Sequence[float] | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An oval, a limb or a framed piece of `skin` on a flat or creased backdrop of an sRGB `colour`, and its mask."""
    shape = skin.shape[:2]
    rows, columns = (np.indices(shape) / np.array(shape)[:, None, None] - rng.uniform(0.42, 0.58, (2, 1, 1))) * 2
    rows, columns, turn = rows / rng.uniform(0.4, 0.9), columns / rng.uniform(0.4, 0.9), rng.uniform(0, np.pi)
    outlines = (
        np.hypot(rows, columns),
        abs(rows * np.cos(turn) + columns * np.sin(turn)),
        np.abs([rows, columns]).max(0),
    )
    mask = outlines[rng.integers(len(outlines))] < 1
    creases = rng.choice([0, 0.03]) * (blotches(rng, shape, max(shape) / 10) + 0.4 * blotches(rng, shape, 2))
    backdrop = (np.asarray(colour) * (1 + creases[..., None])).clip(0, 255).astype(np.uint8)
    return np.where(mask[..., None], skin, backdrop), mask
