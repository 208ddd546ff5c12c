from typing import Literal

from phototype.data.settings import SelectionSettings


class PredictSettings(SelectionSettings):
    restyle: bool = False
    """Also predict each photograph in the six phototypes, and as a control with no change of tone."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where a network runs."""
