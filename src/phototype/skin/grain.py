"""Generated skin grain: how the pigment of healthy skin varies under a dermatoscope."""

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
    """Pigment density round 0, at the scale of a 512-pixel image: a network, follicle openings and mottling."""
    network = np.exp(-2 * blotches(rng, shape, 5) ** 2) * (1 + 0.35 * blotches(rng, shape, 24))
    openings = (rng.random(shape) < 1 / 900) * rng.uniform(0.4, 1, shape)
    openings = cv2.GaussianBlur(openings.astype(np.float32), (0, 0), 2.8) * 2 * np.pi * 2.8**2
    density = 0.22 * cv2.GaussianBlur(network, (0, 0), 0.6) - 0.35 * np.tanh(1.5 * openings)
    density += 0.03 * blotches(rng, shape, 1.5) + 0.03 * blotches(rng, shape, 8) + 0.025 * blotches(rng, shape, 22)
    return density - density.mean()


def paint(colour: Lab, density: np.ndarray) -> np.ndarray:
    """8-bit skin of `colour`, darker where the pigment is denser."""
    return to_pixels(lab_to_linear(colour) * np.exp(-density[..., None] * MELANIN))
