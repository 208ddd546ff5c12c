"""Batches of image planes (n × channels × height × width, float32), as NumPy arrays or torch tensors alike.

The rendering is written once on these few operations. So files are restyled without torch, and training restyles on
the GPU without waiting for it.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import cv2
import numpy as np

Planes: TypeAlias = Any


def library(planes: Planes) -> Any:
    """numpy or torch, for the functions that both spell alike."""
    return np if isinstance(planes, np.ndarray) else sys.modules["torch"]


def join(*planes: Planes) -> Planes:
    """The planes as channels of one batch."""
    return library(planes[0]).concatenate(planes, axis=1)


def channels(planes: Planes) -> list[Planes]:
    """Each channel as a batch of its own."""
    return [planes[:, index : index + 1] for index in range(planes.shape[1])]


def sigmoid(planes: Planes) -> Planes:
    """The logistic function, with no overflow."""
    return 0.5 + 0.5 * library(planes).tanh(0.5 * planes)


def weighted_mean(planes: Planes, weights: Planes) -> Planes:
    """Each image's mean of each channel (n × channels × 1 × 1)."""
    return (planes * weights).sum((2, 3), keepdims=True) / (weights.sum((2, 3), keepdims=True) + 1e-12)


def mix(weights: Planes, planes: Planes) -> Planes:
    """Weighted sums of each image's channels. `weights` is n × outputs × channels."""
    if isinstance(planes, np.ndarray):
        # Not BLAS, whose own threads fight those that work on other images.
        return np.einsum("noc,nchw->nohw", weights, planes)
    return (weights @ planes.flatten(2)).unflatten(2, planes.shape[2:])


def resample(planes: Planes, shape: tuple[int, ...]) -> Planes:
    """Resize to (height, width): by area if that is smaller, else bilinearly."""
    if tuple(planes.shape[2:]) == tuple(shape):
        return planes
    shrinks = shape[0] * shape[1] < planes.shape[2] * planes.shape[3]
    if isinstance(planes, np.ndarray):
        kind = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        return _each(planes, shape, lambda plane, out: cv2.resize(plane, shape[::-1], out, interpolation=kind))
    return library(planes).nn.functional.interpolate(planes, tuple(shape), mode="area" if shrinks else "bilinear")


def box_blur(planes: Planes) -> Planes:
    """The mean of each 3 × 3 pixels."""
    if isinstance(planes, np.ndarray):
        return _each(planes, planes.shape[2:], lambda plane, out: cv2.blur(plane, (3, 3), out, (-1, -1), _REPEAT))
    padded = library(planes).nn.functional.pad(planes, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def running_minimum(planes: Planes, axis: int) -> Planes:
    """The least value so far along an axis."""
    return np.minimum.accumulate(planes, axis) if isinstance(planes, np.ndarray) else planes.cummin(axis).values


_REPEAT = cv2.BORDER_REPLICATE


def _each(planes: np.ndarray, shape: tuple[int, ...], write: Callable[[np.ndarray, np.ndarray], object]) -> np.ndarray:
    out = np.empty((*planes.shape[:2], *shape), planes.dtype)
    for index in np.ndindex(planes.shape[:2]):
        write(planes[index], out[index])
    return out
