from typing import Literal

from pydantic import Field

from phototype.data.settings import DataSettings, SelectionSettings
from phototype.settings import Settings

Kernel = Literal["linear", "quadratic", "cubic"]
Segmentation = Literal["finder", "paper"]


class KnnSettings(DataSettings):
    task: Literal["binary", "multiclass"] = "binary"
    """binary is malignant against benign."""
    malignant: tuple[str, ...] = ()
    """The labels that count as malignant (default: the data set's own, or mel, bcc and akiec)."""
    k: int | None = Field(default=None, ge=1)
    """Neighbours that vote (default: the best in cross-validation)."""
    features: Literal["all", "paper"] = "all"
    """paper leaves out our colour and border features."""
    segmentation: Segmentation = "finder"
    """paper is its adaptive threshold."""
    cases_per_class: int | None = Field(default=None, ge=2)
    """Keep only this many training images of each class, as the paper keeps 40."""
    folds: int = Field(default=5, ge=2)
    """Folds of the cross-validation by group that chooses k and calibrates."""
    restyle: bool = True
    """Where no tones are recorded, also test on restyled images."""


class _SvmSettings(Settings):
    positive: str | None = None
    """The diseased class, if the other is not called healthy or normal."""
    kernel: Kernel = "quadratic"
    """The least-squares SVM's kernel."""
    cutoff: float = Field(default=0.99, gt=0, le=1)
    """Share of the variance that decides how many features PCA polling keeps."""
    gamma: float = Field(default=10, gt=0)
    """How closely the SVM fits its training images."""
    folds: int = Field(default=10, ge=2)
    """Folds of each cross-validation."""


class PsoriasisSettings(_SvmSettings, DataSettings):
    restyle: bool = True
    """Where no tones are recorded, also test on restyled images."""


class ProtocolSettings(_SvmSettings, SelectionSettings):
    trials: int = Field(default=20, ge=1)
    """Times that each cross-validation is repeated with other folds."""
    split: Literal["patient", "image"] = "patient"
    """image also runs the paper's split by image, and shows it beside the split by patient."""
    shuffle_labels: bool = False
    """A check on the method: with shuffled labels, accuracy should be at chance."""
