from typing import Literal

from phototype.data.settings import SelectionSettings
from phototype.skin.phototypes import PHOTOTYPES, choose_tones


class PredictSettings(SelectionSettings):
    restyle: bool = False
    """Also predict each photograph in the six phototypes, and as a control with no change of tone."""
    phototypes: tuple[str, ...] = ()
    """With --restyle, only these phototypes."""
    explain: bool = False
    """For a KNN model, also write a page with each step's picture, the features and the nearest cases."""
    estimate_tone: bool = False
    """Estimate the phototypes that DATA lacks from its images, and mark them as estimated."""
    same_patients: bool = False
    """DATA's ids are those of the model's training data, even those that are plain numbers, as any clinic has."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where a network runs."""

    def tones(self) -> tuple[str, ...]:
        return choose_tones(self.phototypes, PHOTOTYPES) if self.restyle else ()
