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
    change: np.ndarray
    """What to add to the canvas, in 8-bit levels. It is not finite if the optimisation diverged."""
    style_loss_ratio: float
    """The style loss at the end over that at the start."""
