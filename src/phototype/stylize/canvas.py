"""What goes into the optimiser, and what comes out."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Canvas:
    """One variant to optimise, at the working size."""

    start: np.ndarray
    guide: np.ndarray
    """From 0 where the image is held to 1 where it takes the style."""
    style_grams: list["Tensor"]


@dataclass(frozen=True)
class Styled:
    """What the optimiser found for a canvas."""

    style_loss: float
    """That of the canvas's start."""
    change: np.ndarray | None
    """What to add to the canvas, in 8-bit levels, if it was optimised. It is not finite if that diverged."""
