"""Generated skin grain: how the pigment of healthy skin varies, under a dermatoscope and to the eye."""

import cv2
import numpy as np

from phototype.skin.colour import lab_to_linear, to_pixels
from phototype.skin.phototypes import Lab

# Melanin absorbs blue more than red.
MELANIN = np.array([0.8, 1.05, 1.25], np.float32)


def blotches(rng: np.random.Generator, shape: tuple[int, int], scale: float) -> np.ndarray:
    """Smooth noise of unit deviation, with features about `scale` pixels wide."""
    noise = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (0, 0), scale / 2)
    return (noise - noise.mean()) / noise.std()


def grain(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Pigment density round 0 under a dermatoscope, at the scale of a 512-pixel image.

    Dark skin shows a brown network with lighter holes, and crisp pale dots where sweat ducts and follicles open.
    """
    # Its holes are rounded and uneven, and it comes and goes in patches.
    network = -np.tanh(_ripples(rng, shape, 3)) * (1 + 0.4 * blotches(rng, shape, 26)).clip(0.2)
    network += 0.9 * _cell_walls(rng, shape, 6.5) * (1 + 0.5 * blotches(rng, shape, 40)).clip(0)
    dots = np.maximum(_dots(rng, shape, 22, (1.3, 2.8)), 0.7 * _dots(rng, shape, 60, (3.2, 5.5)))
    density = 0.105 * (network - network.mean()) * (1 - dots) - 0.5 * dots + 0.3 * cv2.GaussianBlur(dots, (0, 0), 3.5)
    density += 0.012 * blotches(rng, shape, 1.5) + 0.015 * blotches(rng, shape, 14)
    return density - density.mean()


def relief(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Density round 0 in a clinical photograph, at the same scale: fine furrows, and the gloss between them."""
    density = 0.2 * _cell_walls(rng, shape, 5.5) + 0.04 * blotches(rng, shape, 2.5)
    density *= (1 + 0.3 * blotches(rng, shape, 40)).clip(0.3)
    return density - density.mean()


def _ripples(rng: np.random.Generator, shape: tuple[int, int], scale: float) -> np.ndarray:
    """Noise of unit deviation whose features are all about one size."""
    noise = cv2.Laplacian(blotches(rng, shape, scale * 1.3), cv2.CV_32F)
    return noise / noise.std()


def _scatter(rng: np.random.Generator, shape: tuple[int, int], spacing: float) -> np.ndarray:
    """Rows and columns of points that lie at random, but about `spacing` apart."""
    grid = np.mgrid[0 : shape[0] : spacing, 0 : shape[1] : spacing].reshape(2, -1).T.astype(float)
    grid[:, 1] += spacing / 2 * (np.round(grid[:, 0] / spacing) % 2)
    return (grid + rng.normal(0, 0.3 * spacing, grid.shape)).astype(int) % shape


def _cells(centres: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's distance from the nearest of these points, and a number for that point."""
    empty = np.ones(shape, np.uint8)
    empty[tuple(centres.T)] = 0
    return cv2.distanceTransformWithLabels(empty, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)


def _cell_walls(rng: np.random.Generator, shape: tuple[int, int], spacing: float) -> np.ndarray:
    """A mesh: about 1 half-way between two scattered points, and 0 near one."""
    cells = _cells(_scatter(rng, shape, spacing), shape)[1]
    walls = (cells != np.roll(cells, 1, 0)) | (cells != np.roll(cells, 1, 1))
    return (1.5 * cv2.GaussianBlur(walls.astype(np.float32), (0, 0), spacing / 10)).clip(0, 1)


def _dots(rng: np.random.Generator, shape: tuple[int, int], spacing: float, radii: tuple[float, float]) -> np.ndarray:
    """Discs of uneven size, outline and strength, up to 1, with sharp edges."""
    distance, nearest = _cells(_scatter(rng, shape, spacing), shape)
    radius, strength = (rng.uniform(low, high, nearest.max() + 1)[nearest] for low, high in (radii, (0.25, 1)))
    radius *= 1 + 0.15 * blotches(rng, shape, 4)
    return (strength * ((radius - distance) / 1.5 + 0.5).clip(0, 1)).astype(np.float32)


def paint(colour: Lab, density: np.ndarray) -> np.ndarray:
    """8-bit skin of `colour`, darker where the pigment is denser."""
    return to_pixels(lab_to_linear(colour) * np.exp(-density[..., None] * MELANIN))
