from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from phototype.data.settings import DataSettings
from phototype.errors import PhototypeError
from phototype.settings import Role
from phototype.skin.phototypes import COLORIMETER, PHOTOTYPES, Lab, choose_tones


class StylizeSettings(DataSettings):
    phototypes: Annotated[tuple[str, ...], Role.EXTENT] = ()
    """The tones to make (default: all six, or all of `targets`)."""
    method: Literal["gatys", "pigment"] = "gatys"
    """pigment is the rendering alone; gatys then adds skin texture."""
    references: Annotated[Path | None, Role.FILE] = None
    """Real photographs whose colour, exposure and texture to follow: one folder, or a subfolder for each phototype."""
    targets: dict[str, Lab] | Literal["colorimeter"] | None = None
    """Exact colours in place of the six ranges: your own, as name: [L*, a*, b*], or colorimeter."""
    modality: Annotated[Literal["auto", "clinical", "dermoscopic"], Role.SELECTION] = "auto"
    """How the images that DATA gives no modality were taken (default: what most of them look like)."""
    real: Annotated[Path | None, Role.EXTENT] = None
    """DATA of real dark skin, for the report to compare the variants with (default: the references)."""
    real_where: Annotated[tuple[str, ...], Role.EXTENT] = ()
    """Which rows of --real to use, as in: phototype=V,VI"""
    masks: Literal["train", "all", "none"] = "train"
    """Whose variants are made with the data set's masks; train spares the test split. Scores always use them."""
    backbone: Literal["vgg19", "vgg16"] = "vgg19"
    """The network whose features define style."""
    weights: Annotated[Path | None, Role.FILE] = None
    """The backbone's weights, if not from the model hub."""
    size: int = Field(default=512, ge=64, le=2048)
    """Longer side at which Gatys works. Variants keep their source's size."""
    steps: int = Field(default=6, ge=1)
    """Optimisation steps, which all the tones of a source share."""
    alpha: float = Field(default=1.0, ge=0)
    """Weight of the content loss."""
    beta: float = Field(default=10.0, ge=0)
    """Weight of the style loss."""
    optimizer: Literal["sgd", "adam", "lbfgs"] = "sgd"
    """What minimises the loss."""
    learning_rate: float | None = Field(default=None, gt=0)
    """Step size on pixels from 0 to 1 (default: one that suits the optimizer)."""
    recipe: Literal["guided", "paper"] = "guided"
    """paper drops the rendering, the masks and the scaling of gradients, and styles to a flat shade."""
    ssim_window: Literal["gaussian", "blocks"] = "gaussian"
    """blocks is the paper's SSIM over 8×8 blocks."""
    format: Literal["jpeg", "png"] = "jpeg"
    """File format of the variants."""
    batch_size: Annotated[int | None, Role.MACHINE] = Field(default=None, ge=1)
    """Variants optimised together (default: what fits the memory)."""
    device: Annotated[Literal["auto", "cpu", "cuda"], Role.MACHINE] = "auto"
    """Where Gatys runs."""
    precision: Annotated[Literal["auto", "bf16", "fp32"], Role.MACHINE] = "auto"
    """auto is bf16 where the hardware has it."""
    compile: Annotated[Literal["auto", "always", "never"], Role.MACHINE] = "auto"
    """auto compiles the step when a GPU job repays the warm-up. never also turns fused kernels and CUDA graphs off."""

    @model_validator(mode="after")
    def _each_setting_does_something(self) -> Self:
        if self.method == "gatys" and not self.beta:
            raise ValueError("with --beta 0, Gatys changes nothing. Raise it, or use --method pigment")
        if self.real_where and not self.real:
            raise ValueError("--real-where chooses rows of --real, which is not given")
        return self

    def exact_targets(self) -> dict[str, Lab] | None:
        """Name → colour of every tone, if each is one colour and not a range."""
        if not isinstance(self.targets, dict) or not self.targets:
            return COLORIMETER if self.targets or self.recipe == "paper" else None
        for name, (lightness, _, _) in self.targets.items():
            if not (name.replace("-", "").replace("_", "").isalnum() and 0 < lightness < 100):
                raise PhototypeError(f"Target '{name}' needs a name of letters and digits, and an L* from 0 to 100.")
        return self.targets

    def tones(self) -> tuple[str, ...]:
        """The tones to make."""
        return choose_tones(self.phototypes, tuple(self.exact_targets() or PHOTOTYPES))
