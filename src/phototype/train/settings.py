from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from phototype.data.settings import DataSettings
from phototype.settings import Role


class TrainSettings(DataSettings):
    model: str = "efficientnet_b0"
    """efficientnet_b0, efficientnet_b1, alexnet, vgg16, lenet5, or any other timm name."""
    task: Literal["multiclass", "binary", "one-vs-rest"] = "multiclass"
    """binary is malignant against benign; one-vs-rest trains a model for each label, sampled 1:1."""
    malignant: tuple[str, ...] = ()
    """The labels that count as malignant (default: the data set's own, or mel, bcc and akiec)."""
    positive: tuple[str, ...] = ()
    """The label to detect in a binary task, or the labels that get a one-vs-rest model."""
    epochs: Annotated[int, Role.EXTENT] = Field(default=20, ge=1)
    """Passes over the photographs. A rerun with more goes on from the last."""
    size: int | None = Field(default=None, ge=32, le=1024)
    """Side of the input in pixels (default: what the weights were trained at)."""
    weights: Annotated[Path | None, Role.FILE] = None
    """Pretrained weights, if not from the model hub."""
    pretrained: bool = True
    """--no-pretrained starts from random weights."""
    colour: Literal["tone", "jitter", "none"] = "tone"
    """Colour augmentation: rendering in other tones, or one of two controls."""
    consistency: float = Field(default=0, ge=0)
    """Weight of a loss that asks for one answer in two tones of an image. It doubles the work of a step."""
    constancy: bool = False
    """Remove each image's colour cast (shades of grey), in training and in prediction."""
    tone_share: float = Field(default=0.5, ge=0, le=1)
    """Chance that a photograph is shown as a stored variant, if it has any, and that an original is then shifted."""
    geometry: bool = True
    """Random crops, flips and quarter turns."""
    balance: Literal["loss", "sample", "phototype", "none"] = "loss"
    """How classes are made to count alike: in the loss, by equal draws, or by equal draws of each in each tone."""
    group_dro: bool = False
    """Give more weight to the recorded phototypes whose loss is highest (group DRO)."""
    batch_size: int | None = Field(default=None, ge=2)
    """Images a step on each device (default: 64, or fewer for a small data set)."""
    learning_rate: float | None = Field(default=None, gt=0)
    """AdamW's peak rate (default: one that suits the model)."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """cosine warms up, then decays."""
    weight_decay: float = Field(default=0.05, ge=0)
    """AdamW's weight decay."""
    dropout: float = Field(default=0.3, ge=0, lt=1)
    """Dropout before the last layers."""
    averaging: bool = True
    """Keep a running average of the weights, and use that."""
    select: Literal["auroc", "balanced_accuracy", "worst_group", "last"] = "auroc"
    """The validation measure that chooses the best epoch and stops early."""
    patience: Annotated[int, Role.EXTENT] = Field(default=8, ge=1)
    """Stop after this many epochs with no gain."""
    flips: Annotated[Literal["horizontal", "all", "none"], Role.EXTENT] = "horizontal"
    """Flips that each prediction is averaged over."""
    restyle: bool = True
    """Where no tones are recorded, also validate and test on restyled images."""
    folds: int | None = Field(default=None, ge=2)
    """Cross-validate by group, so that every image is tested once."""
    skip_unreadable: Annotated[bool, Role.EXTENT] = False
    """Leave out missing and broken images, rather than stop."""
    cache: Annotated[Path | None, Role.MACHINE] = None
    """Keep the decoded images here for later runs (default: in the run's folder until it ends)."""
    wandb: Annotated[str | None, Role.MACHINE] = None
    """Also log to this Weights & Biases project, with sample images."""
    device: Annotated[Literal["auto", "cpu", "cuda"], Role.MACHINE] = "auto"
    """Where to train."""
    devices: int = Field(default=1, ge=1)
    """GPUs or CPU processes to start on this machine. torchrun and srun set it themselves."""
    workers: Annotated[int | None, Role.MACHINE] = Field(default=None, ge=0)
    """Loader processes for each device (default: the spare cores on a GPU machine, else none)."""
    precision: Annotated[Literal["auto", "bf16", "fp32"], Role.MACHINE] = "auto"
    """auto is bf16 where the hardware has it."""
    compile: Annotated[Literal["auto", "always", "never"], Role.MACHINE] = "auto"
    """auto compiles when a GPU run repays the warm-up. never also turns CUDA graphs off."""
