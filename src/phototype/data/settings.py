from typing import Literal, Self

from pydantic import Field, model_validator

from phototype.settings import Settings


class SelectionSettings(Settings):
    """Which of DATA's images a command uses."""

    where: tuple[str, ...] = ()
    """Keep only matching rows, as in: phototype=I,II label!=df"""
    limit: int | None = Field(default=None, ge=1)
    """Use a seeded sample of this many images, with every class in it."""
    sample: Literal["proportional", "equal", "malignancy"] = "proportional"
    """How --limit shares the images out: as the data does, equally by label, or half malignant and half not."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seed of every random choice."""


class DataSettings(SelectionSettings):
    """The selection, and how it is split."""

    val_share: float = Field(default=0.15, ge=0, lt=1)
    """Share of groups for validation, where DATA has no split."""
    test_share: float = Field(default=0.15, ge=0, lt=1)
    """Share of groups for testing, where DATA has no split."""

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.val_share + self.test_share >= 1:
            raise ValueError("val_share and test_share must add up to less than 1")
        return self


class ImportSettings(DataSettings):
    estimate_tone: bool = False
    """Estimate the phototypes that DATA lacks from its images, and mark them as estimated."""
