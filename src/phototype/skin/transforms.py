"""The pigment shift as an albumentations transform, for pipelines that augment one image at a time."""

from typing import Any

import numpy as np
import torch
from albumentations import ImageOnlyTransform

from phototype.skin.tone_shift import ToneShift


class RandomPhototype(ImageOnlyTransform):
    """Moves the skin of an RGB image (8-bit, or float from 0 to 1) to a random tone between I and VI."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p=p)
        self._tone_shift = ToneShift()

    def get_params(self) -> dict[str, float]:
        return {"tone": self.py_random.random()}

    def apply(self, img: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        scale = 255 if img.dtype == np.uint8 else 1
        image = torch.from_numpy(img.astype(np.float32) / scale).permute(2, 0, 1)
        shifted = self._tone_shift.shift(image[None], torch.tensor([params["tone"]]))[0].permute(1, 2, 0).numpy()
        return np.rint(shifted * 255).astype(np.uint8) if scale == 255 else shifted.clip(0, 1).astype(img.dtype)
