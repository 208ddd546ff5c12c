from typing import Literal, Self

from pydantic import Field, model_validator

from phototype.data.settings import ColumnName, ColumnSettings


class CompareSettings(ColumnSettings):
    """How to read a table of predictions."""

    by: tuple[str, ...] = Field(default=("phototype",), min_length=1)
    """The column to group by. Several give every combination."""
    tone_scale: Literal["auto", "fitzpatrick", "monk", "milk10k", "none"] = "auto"
    """The scale of skin tone that --by is on. auto goes by the column's name and cells; none says it is no tone."""
    light_tones: tuple[str, ...] = ()
    """On a scale of your own, the values at its light end."""
    dark_tones: tuple[str, ...] = ()
    """On a scale of your own, the values at its dark end."""
    positive: tuple[str, ...] = ()
    """The labels that sensitivity is about (default: the model's own, else the malignant ones)."""
    threshold: float | None = Field(default=None, ge=0, le=1)
    """Cut on the positive probability (default: the table's frozen one, else its predictions, else 0.5)."""
    task: Literal["auto", "binary", "multiclass"] = "auto"
    """binary scores positive against negative only; auto does so if the model lacks some of the labels."""
    where: tuple[str, ...] = ()
    """Keep only matching rows, as in: modality=dermoscopic"""
    include_seen: bool = False
    """Also count images that the model was trained or calibrated on, and those of the train and val splits."""
    prediction_column: ColumnName = None
    """Column of predicted labels (default: prediction, y_pred or the like)."""
    diagnosis_column: ColumnName = None
    """Column of the diagnoses behind merged labels (default: original_label, dx, or one that names cancers)."""
    score_column: ColumnName = None
    """Column of positive probabilities (default: positive_score, else the p_<class> columns)."""
    seed: int = 0
    """Taken as by every command. Nothing here is random."""

    @model_validator(mode="after")
    def _scale_has_two_ends(self) -> Self:
        light, dark = ({tone.casefold() for tone in tones} for tones in (self.light_tones, self.dark_tones))
        if bool(light) != bool(dark) or light & dark or (dark and self.tone_scale != "auto"):
            raise ValueError("a scale of your own needs --light-tones, other --dark-tones, and no --tone-scale")
        return self


class AuditSettings(CompareSettings):
    tolerance: float = Field(default=0.1, gt=0, lt=1)
    """The largest difference between two groups, in any endpoint, that still counts as fair."""
