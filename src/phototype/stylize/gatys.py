"""Gatys style transfer on a batch. Each image is its own problem: none affects another's result."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from phototype.errors import PhototypeError
from phototype.networks.devices import free_memory, uses_bf16
from phototype.networks.vgg import VggFeatures
from phototype.stylize.canvas import Canvas, Styled
from phototype.stylize.losses import GatysLoss, gram_matrix, pixel_shares
from phototype.stylize.settings import StylizeSettings

_RATES = {"sgd": 0.003, "adam": 0.005, "lbfgs": 1.0}
# Peak bytes for each pixel of a step in bf16, with room to spare.
_BYTES_PER_PIXEL = 3000
# Compiling takes about 20 s and saves most of a millisecond a step for each 512² image.
_STEPS_THAT_REPAY_COMPILING = 30_000


class Gatys:
    def __init__(self, network: VggFeatures, settings: StylizeSettings, device: torch.device, variants: int) -> None:
        """`variants` is how many the job will make, which decides whether compiling pays."""
        self.settings, self.device = settings, device
        self.dtype = torch.bfloat16 if uses_bf16(device, settings.precision) else torch.float32
        self.network = network.to(device)
        network.features.to(dtype=self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.eager_loss = GatysLoss(network)
        work = variants * settings.steps * (settings.size / 512) ** 2
        repays = device.type == "cuda" and work >= _STEPS_THAT_REPAY_COMPILING
        self.compiled = settings.compile == "always" or (settings.compile == "auto" and repays)
        self.loss = torch.compile(self.eager_loss, dynamic=False) if self.compiled else self.eager_loss
        self.batch_size = 1 if settings.optimizer == "lbfgs" else settings.batch_size or self._batch_that_fits()

    def _batch_that_fits(self) -> int:
        pixels = self.settings.size**2
        fits = int(0.6 * free_memory(self.device)) // (pixels * _BYTES_PER_PIXEL * self.dtype.itemsize // 2)
        # A GPU is full at a dozen 512² images; a CPU is quickest when the batch stays near its cache.
        enough = (12 * 512**2 if self.device.type == "cuda" else 256**2) // pixels
        return max(1, min(fits, enough, 96))

    def to_batch(self, images: Sequence[np.ndarray]) -> Tensor:
        """8-bit images as a channels-last batch from 0 to 1."""
        return torch.from_numpy(np.stack(images)).to(self.device).permute(0, 3, 1, 2) / 255

    @torch.no_grad()
    def style_grams(self, style: np.ndarray, guide: np.ndarray) -> list[Tensor]:
        shares = pixel_shares(torch.from_numpy(guide).to(self.device)[None, None])
        styles, _ = self.network(self.to_batch([style]))
        return [gram_matrix(features, share)[0] for features, share in zip(styles, shares, strict=True)]

    def run(self, canvases: Sequence[Canvas]) -> list[Styled]:
        """Optimise canvases of one shape, in smaller batches if the memory runs out."""
        results: list[Styled] = []
        while len(results) < len(canvases):
            batch = list(canvases[len(results) : len(results) + self.batch_size])
            # A compiled step has one batch size, so a short batch is padded rather than compiled again.
            padding = batch[-1:] * (self.batch_size - len(batch)) if self.compiled else []
            try:
                results += self._optimise(batch + padding)[: len(batch)]
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise PhototypeError(
                        "The GPU has no memory for even one image. Finished variants are kept: free some, and rerun."
                    ) from None
                self.batch_size = max(1, len(batch) // 2)
        return results

    def _optimise(self, canvases: list[Canvas]) -> list[Styled]:
        settings = self.settings
        start = self.to_batch([canvas.start for canvas in canvases])
        guide = torch.from_numpy(np.stack([canvas.guide for canvas in canvases])).to(self.device)[:, None]
        shares = pixel_shares(guide)
        grams = [torch.stack(layer) for layer in zip(*(canvas.style_grams for canvas in canvases), strict=True)]
        content_shape = (len(start), start.shape[2] // 8, start.shape[3] // 8, 512)
        content_target = start.new_zeros(content_shape, dtype=self.dtype).permute(0, 3, 1, 2)
        # L-BFGS flattens its parameters, which channels-last does not allow.
        layout = torch.contiguous_format if settings.optimizer == "lbfgs" else torch.channels_last
        pixels = start.clone(memory_format=layout).requires_grad_()
        shape_gradient = _guided_gradient(guide, settings.optimizer) if settings.recipe == "guided" else None
        first_style_loss: list[Tensor] = []

        def closure() -> Tensor:
            content_loss, style_loss, content = self.loss(pixels, shares, grams, content_target)
            # The first pass doubles as the pass that finds the content target, where that loss is 0.
            loss = (settings.alpha * bool(first_style_loss) * content_loss + settings.beta * style_loss).sum()
            (gradient,) = torch.autograd.grad(loss, pixels)
            if not first_style_loss:
                first_style_loss.append(style_loss.detach())
                content_target.copy_(content)
            pixels.grad = (shape_gradient(gradient) if shape_gradient else gradient).contiguous(memory_format=layout)
            return loss.detach()

        optimizer = self._optimizer(pixels)
        rate = optimizer.param_groups[0]["lr"]
        for step in range(settings.steps):
            if shape_gradient and settings.optimizer != "lbfgs":
                optimizer.param_groups[0]["lr"] = rate * (1 - step / settings.steps)
            optimizer.step(closure)  # type: ignore[arg-type]

        with torch.no_grad():
            pixels.clamp_(0, 1)
            last_style_loss = self.eager_loss(pixels, shares, grams, content_target)[1]
            ratios = last_style_loss / first_style_loss[0].clamp_min(1e-30)
            changes = ((pixels - start) * 255).permute(0, 2, 3, 1).cpu().numpy()
        return [Styled(change, ratio) for change, ratio in zip(changes, ratios.tolist(), strict=True)]

    def _optimizer(self, pixels: Tensor) -> torch.optim.Optimizer:
        name = self.settings.optimizer
        rate = self.settings.learning_rate or _RATES[name]
        if name == "lbfgs":
            return torch.optim.LBFGS([pixels], rate, max_iter=1, history_size=10, tolerance_grad=0, tolerance_change=0)
        if name == "adam":
            return torch.optim.Adam([pixels], rate, betas=(0.7, 0.99))
        return torch.optim.SGD([pixels], rate, momentum=0.8 if self.settings.recipe == "guided" else 0)


def _guided_gradient(guide: Tensor, optimizer: str) -> Callable[[Tensor], Tensor]:
    """Our departure from Gatys: the gradient may add texture to the skin, and do nothing else."""
    # The Gram matrices already fade the gradient towards the lesion; fading it twice leaves a smooth ring.
    guide = (3 * guide).clamp(max=1)
    area = guide.square().mean((1, 2, 3), keepdim=True).clamp_min(1e-6)
    cell = max(4, max(guide.shape[2:]) // 16)
    coarse_guide = functional.avg_pool2d(guide, cell, ceil_mode=True).clamp_min(0.1)

    def shape(gradient: Tensor) -> Tensor:
        # A light blur removes the grid that pooling leaves in the gradient.
        gradient = torch.lerp(gradient, functional.avg_pool2d(gradient, 3, 1, 1), 0.6)
        # Pigment varies mostly in lightness. Free changes of hue show as green and purple specks.
        lightness = gradient.mean(1, keepdim=True)
        hue = 0.3 * (gradient - lightness)
        if optimizer != "lbfgs":  # L-BFGS learns curvature from gradients, so theirs must keep their scale.
            size = (lightness.square().mean((1, 2, 3), keepdim=True) / area).sqrt().clamp_min(1e-20)
            lightness, hue = (lightness / size).clamp(-3, 3), (hue / size).clamp(-0.15, 0.15)
        gradient = lightness + hue
        # With no change to the local mean, the tone stays on target and meets the lesion without a halo.
        mean = functional.avg_pool2d(gradient * guide, cell, ceil_mode=True) / coarse_guide
        return (gradient - functional.interpolate(mean, guide.shape[2:], mode="bilinear")) * guide

    return shape
