"""The rendering as an albumentations transform, for pipelines that augment one image at a time."""

from typing import Any

import numpy as np
import torch
from albumentations import ImageOnlyTransform

from phototype.skin.tone_shift import ToneShift, as_unit_batch, like


class RandomPhototype(ImageOnlyTransform):
    """Moves the skin of an RGB image (8-bit, or float from 0 to 1) to a random tone between I and VI."""

    def __init__(self, p: float = 0.5, modality: str = "clinical") -> None:
        super().__init__(p=p)
        self.modality = modality
        self._tone_shift = ToneShift(modality=modality)

    def get_params(self) -> dict[str, float]:
        return {"tone": self.py_random.random(), "place": self.py_random.random()}

    def apply(self, img: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        image = torch.from_numpy(np.moveaxis(img, -1, 0).copy())
        shifted = self._tone_shift.shift(as_unit_batch(image), torch.tensor([[params["tone"], params["place"]]]))
        return like(image, shifted).permute(1, 2, 0).contiguous().numpy()
