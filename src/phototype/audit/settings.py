from typing import Literal

from pydantic import Field

from phototype.settings import Settings


class CompareSettings(Settings):
    """How to read a table of predictions."""

    by: tuple[str, ...] = Field(default=("phototype",), min_length=1)
    """The column to group by. Several give every combination."""
    positive: tuple[str, ...] = ()
    """The labels that sensitivity is about (default: the model's own, else the malignant ones)."""
    threshold: float | None = Field(default=None, ge=0, le=1)
    """Cut on the positive probability (default: the table's frozen one, else its predictions)."""
    task: Literal["auto", "binary", "multiclass"] = "auto"
    """binary scores positive against negative only; auto does so if the model lacks some of the labels."""
    where: tuple[str, ...] = ()
    """Keep only matching rows, as in: modality=dermoscopic"""
    include_seen: bool = False
    """Also count images of groups that the model was trained or calibrated on."""
    label_column: str = "label"
    """Column of true labels."""
    prediction_column: str | None = None
    """Column of predicted labels (default: prediction)."""
    score_column: str | None = None
    """Column of positive probabilities (default: positive_score, else the p_<class> columns)."""
    group_column: str | None = None
    """Column of patient or lesion ids (default: group, patient_id or lesion_id)."""
    phototype_column: str | None = None
    """Column of phototypes, such as a second rater's (default: phototype)."""
    seed: int = 0
    """Taken as by every command. Nothing here is random."""


class AuditSettings(CompareSettings):
    tolerance: float = Field(default=0.1, gt=0, lt=1)
    """The largest difference in mean recall between two groups that still counts as fair."""
