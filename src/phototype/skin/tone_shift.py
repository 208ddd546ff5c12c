"""The pigment shift for a batch on a device, as augmentation."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from phototype.errors import PhototypeError
from phototype.skin.colour import lab_to_linear
from phototype.skin.phototypes import TARGETS, Lab
from phototype.skin.pigment import shift_linear

# How far past 0 and 1 a cubic resize may take an image.
_OVERSHOOT = 0.15


def srgb_to_linear(images: Tensor) -> Tensor:
    # exp and log are several times faster than pow on a CPU.
    curve = (((images.clamp_min(0) + 0.055) / 1.055).log() * 2.4).exp()
    return torch.where(images <= 0.04045, images / 12.92, curve)


def linear_to_srgb(linear: Tensor) -> Tensor:
    curve = 1.055 * (linear.clamp_min(1e-6).log() / 2.4).exp() - 0.055
    return torch.where(linear <= 0.0031308, linear * 12.92, curve)


def estimate_skin(images: Tensor) -> Tensor:
    """The linear colour of each image's skin (n × 3 × 1 × 1), with no mask and no host sync.

    Lesions, hair and corners are mostly darker than skin and glare is lighter, so this averages the pixels
    between the 55th and 90th percentiles of brightness.
    """
    step = max(1, min(images.shape[-2:]) // 24)
    colours = srgb_to_linear(images[..., ::step, ::step].flatten(2))
    order = colours.sum(1, keepdim=True).argsort(2)
    count = order.shape[2]
    lighter = order[..., int(0.55 * count) : int(0.9 * count) + 1]
    return colours.gather(2, lighter.expand(-1, 3, -1)).mean(2)[..., None, None]


class ToneShift(nn.Module):
    """Augmentation for a batch (n × 3 × h × w, sRGB from 0 to 1) on any device.

    With probability `p` an image's skin moves to a tone drawn from the continuous range that runs through
    `targets`. Like dropout, it does nothing in evaluation mode.
    """

    path: Tensor

    def __init__(self, p: float = 0.5, targets: Sequence[Lab] = tuple(TARGETS.values())) -> None:
        super().__init__()
        self.p = p
        # The range runs a little past both ends, so that the end tones are not the rarest.
        lab = np.array(targets, np.float32)
        ends = lab[[0, -1]] + 0.5 * (lab[[0, -1]] - lab[[min(1, len(lab) - 1), max(-2, -len(lab))]])
        points = np.concatenate([ends[:1], lab, ends[1:]])
        stops = np.r_[-0.5, np.arange(len(lab)), len(lab) - 0.5]
        along = np.linspace(stops[0], stops[-1], 1024)
        path = np.stack([np.interp(along, stops, channel) for channel in points.T], axis=1)
        self.register_buffer("path", torch.from_numpy(lab_to_linear(path)), persistent=False)

    def shift(self, images: Tensor, tones: Tensor) -> Tensor:
        """Shift each image to its tone, from 0 (lightest) to 1 (darkest)."""
        target = self.path[(tones * (len(self.path) - 1)).long()][..., None, None]
        return linear_to_srgb(shift_linear(srgb_to_linear(images), estimate_skin(images), target))

    def forward(self, images: Tensor, allowed: Tensor | None = None) -> Tensor:
        """`allowed` (n booleans) marks the images that may be shifted. A single image, or 8-bit ones, will do too."""
        if not self.training:
            return images
        batch = as_unit_batch(images)
        return like(images, self.augment(batch, allowed))

    def augment(self, images: Tensor, allowed: Tensor | None = None) -> Tensor:
        """`forward` for a batch that is known to run from 0 to 1. It never waits for the GPU."""
        chance, tones = torch.rand(2, len(images), device=images.device)
        chosen = chance < self.p if allowed is None else (chance < self.p) & allowed
        return torch.where(chosen[:, None, None, None], self.shift(images, tones), images)


def as_unit_batch(images: Tensor) -> Tensor:
    """One image or a batch, 8-bit or from 0 to 1, as a batch from 0 to 1. Anything else is refused."""
    if images.ndim not in (3, 4) or images.shape[-3] != 3:
        raise PhototypeError(
            f"The tone shift needs RGB images as 3 × h × w or n × 3 × h × w, and got {tuple(images.shape)}."
        )
    batch = images.reshape(-1, *images.shape[-3:])
    if images.dtype == torch.uint8:
        return batch / 255
    # Reading the range back from a GPU can't be part of a compiled step or a CUDA graph.
    if not (torch.compiler.is_compiling() or (images.is_cuda and torch.cuda.is_current_stream_capturing())):
        least, most = torch.stack(torch.aminmax(images.detach())).tolist()
        if not (images.is_floating_point() and least >= -_OVERSHOOT and most <= 1 + _OVERSHOOT):
            raise PhototypeError(
                f"The tone shift needs sRGB from 0 to 1, or 8-bit, and got {images.dtype} from {least:.3g} to "
                f"{most:.3g}. Divide by 255, and put the shift before any normalisation."
            )
    return batch.float()


def like(images: Tensor, batch: Tensor) -> Tensor:
    """Undo `as_unit_batch`."""
    return (batch.mul(255).round() if images.dtype == torch.uint8 else batch).to(images.dtype).reshape(images.shape)
