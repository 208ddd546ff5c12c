"""Gatys style transfer on a batch. Each image is its own problem: none affects another's result."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from phototype.errors import PhototypeError
from phototype.networks.devices import can_compile, free_memory, stack_on, uses_bf16
from phototype.networks.graphs import Replayed
from phototype.networks.vgg import VggFeatures
from phototype.stylize.canvas import Canvas, Styled
from phototype.stylize.losses import content_loss, measure, pixel_shares, style_losses
from phototype.stylize.settings import StylizeSettings

_RATES = {"sgd": 0.003, "adam": 0.005, "lbfgs": 1.0}
# Peak bytes for each pixel of a step in bf16, with room to spare.
_BYTES_PER_PIXEL = 3000
# For each 512² image, compiling saves most of a millisecond a step and takes 30 s; beside the fused kernels, a tenth
# and 10 s.
_STEPS_THAT_REPAY_COMPILING, _STEPS_THAT_REPAY_WHEN_FUSED = 40_000, 100_000

Pending = Callable[[], Styled]


class Gatys:
    def __init__(self, network: VggFeatures, settings: StylizeSettings, device: torch.device, sources: int) -> None:
        """`sources` is how many the job will optimise, which decides whether compiling pays."""
        self.settings, self.device = settings, device
        self.dtype = torch.bfloat16 if uses_bf16(device, settings.precision) else torch.float32
        self.network = network.to(device)
        network.features.to(dtype=self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._measure: Callable[[Tensor, list[Tensor]], tuple[list[Tensor], Tensor]] = partial(measure, network)
        builds = settings.compile != "never" and can_compile(device)
        # The kernels' tiles are sized for Hopper, and have run on nothing else.
        fused = builds and self.dtype == torch.bfloat16 and torch.cuda.get_device_capability(device) == (9, 0)
        if fused:
            from phototype.stylize.fused import FusedMeasure

            self._measure = FusedMeasure(network)
        enough = _STEPS_THAT_REPAY_WHEN_FUSED if fused else _STEPS_THAT_REPAY_COMPILING
        repays = builds and sources * settings.steps * (settings.size / 512) ** 2 >= enough
        compiles = settings.compile == "always" or repays
        tuned: Any = partial(torch.compile, dynamic=False, disable=not compiles)
        self._step_losses, self._shape_gradient = tuned(self._losses), tuned(_guided_gradient)
        replays = device.type == "cuda" and settings.compile != "never" and settings.optimizer != "lbfgs"
        self._runs = {
            optimises: Replayed(run) if replays else run
            for optimises, run in ((True, self._optimise), (False, self._loss))
        }
        # Compiled steps and graphs have one batch size, so a short batch is padded rather than built again.
        self._pads = compiles or replays
        self.batch_size = 1 if settings.optimizer == "lbfgs" else settings.batch_size or self._batch_that_fits()

    def _batch_that_fits(self) -> int:
        pixels = self.settings.size**2
        fits = int(0.6 * free_memory(self.device)) // (pixels * _BYTES_PER_PIXEL * self.dtype.itemsize // 2)
        # A GPU is full at a dozen 512² images; a CPU is quickest when the batch stays near its cache.
        enough = (12 * 512**2 if self.device.type == "cuda" else 256**2) // pixels
        return max(1, min(fits, enough, 96))

    def _grams(self, images: Tensor, shares: list[Tensor]) -> list[Tensor]:
        return self._measure(self.network.normalise(images), shares)[0]

    @torch.no_grad()
    def style_grams(self, style: np.ndarray, guide: np.ndarray) -> list[Tensor]:
        shares = pixel_shares(stack_on(self.device, [guide])[:, None])
        return [gram[0] for gram in self._grams(_as_planes(stack_on(self.device, [style])), shares)]

    def submit(self, canvases: Sequence[Canvas], *, optimises: bool = True) -> list[Pending]:
        """Start optimising, or only measuring, canvases of one shape, in smaller batches if the memory runs out.

        Calling a result waits for it, so a GPU can be given its next batch first.
        """
        results: list[Pending] = []
        while len(results) < len(canvases):
            batch = canvases[len(results) : len(results) + self.batch_size]
            try:
                results += self._submit_batch(batch, optimises)
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise PhototypeError(
                        "The GPU has no memory for even one image. Finished variants are kept: free some, and rerun."
                    ) from None
                self.batch_size = max(1, len(batch) // 2)
        return results

    def _submit_batch(self, canvases: Sequence[Canvas], optimises: bool) -> list[Pending]:
        batch = [*canvases, *[canvases[-1]] * (self.batch_size - len(canvases)) * self._pads]
        starts = stack_on(self.device, [canvas.start for canvas in batch])
        guides = stack_on(self.device, [canvas.guide for canvas in batch])
        grams = [torch.stack(layer) for layer in zip(*(canvas.style_grams for canvas in batch), strict=True)]
        made = self._runs[optimises](starts, guides, *grams)
        losses, *changes = (out.to("cpu", non_blocking=True).numpy() for out in made)
        copied = torch.cuda.Event(blocking=True) if self.device.type == "cuda" else None
        if copied:
            copied.record()

        def result(place: int) -> Styled:
            if copied:
                copied.synchronize()
            return Styled(float(losses[place]), changes[0][place] if changes else None)

        return [partial(result, place) for place in range(len(canvases))]

    @torch.no_grad()
    def _loss(self, starts: Tensor, guides: Tensor, *style_grams: Tensor) -> list[Tensor]:
        return [style_losses(self._grams(_as_planes(starts), pixel_shares(guides[:, None])), list(style_grams))]

    def _optimise(self, starts: Tensor, guides: Tensor, *style_grams: Tensor) -> list[Tensor]:
        """Each canvas's style loss at the start, and its change in 8-bit levels."""
        settings, start, guide, grams = self.settings, _as_planes(starts), guides[:, None], list(style_grams)
        shares = pixel_shares(guide)
        content_target = start.new_zeros(*shares[3].shape[:2], 512, dtype=self.dtype)
        pixels = start.clone().requires_grad_()
        guided = settings.recipe == "guided"
        reach = _reach(guide)
        first_style_loss: list[Tensor] = []

        def closure() -> Tensor:
            content_error, style_loss, content = self._step_losses(pixels, shares, grams, content_target)
            # The first pass doubles as the pass that finds the content target, where that loss is 0.
            loss = settings.alpha * bool(first_style_loss) * content_error + settings.beta * style_loss.sum()
            (gradient,) = torch.autograd.grad(loss, pixels)
            gradient = gradient.contiguous()
            pixels.grad = self._shape_gradient(gradient, *reach, settings.optimizer) if guided else gradient
            if not first_style_loss:
                first_style_loss.append(style_loss.detach())
                content_target.copy_(content)
            return loss.detach()

        optimizer = self._optimizer(pixels)
        rate = optimizer.param_groups[0]["lr"]
        for step in range(settings.steps):
            if guided and settings.optimizer != "lbfgs":
                optimizer.param_groups[0]["lr"] = rate * (1 - step / settings.steps)
            optimizer.step(closure)  # type: ignore[arg-type]

        changes = (pixels.detach().clamp(0, 1) - start) * 255
        return [first_style_loss[0], changes.permute(0, 2, 3, 1).contiguous()]

    def _losses(
        self, pixels: Tensor, shares: list[Tensor], style_grams: list[Tensor], content_target: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The content loss, each image's style loss, and the content features."""
        grams, content = self._measure(self.network.normalise(pixels), shares)
        return content_loss(content, content_target), style_losses(grams, style_grams), content.detach()

    def _optimizer(self, pixels: Tensor) -> torch.optim.Optimizer:
        name = self.settings.optimizer
        rate = self.settings.learning_rate or _RATES[name]
        if name == "lbfgs":
            return torch.optim.LBFGS([pixels], rate, max_iter=1, history_size=10, tolerance_grad=0, tolerance_change=0)
        if name == "adam":
            return torch.optim.Adam([pixels], rate, betas=(0.7, 0.99), capturable=pixels.is_cuda)
        return torch.optim.SGD(
            [pixels], rate, momentum=0.8 if self.settings.recipe == "guided" else 0, fused=pixels.is_cuda
        )


def _as_planes(images: Tensor) -> Tensor:
    """8-bit images as n × 3 × height × width, from 0 to 1."""
    return images.permute(0, 3, 1, 2).contiguous() / 255


def _local_mean(images: Tensor) -> Tensor:
    return functional.avg_pool2d(images, max(4, max(images.shape[2:]) // 16), ceil_mode=True)


def _reach(guide: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """How strongly each pixel may change, with the local mean and the mean square of that."""
    # The Gram matrices already fade the gradient towards the lesion; fading it twice leaves a smooth ring.
    reach = (3 * guide).clamp(max=1)
    return reach, _local_mean(reach).clamp_min(0.1), reach.square().mean((1, 2, 3), keepdim=True).clamp_min(1e-6)


def _guided_gradient(gradient: Tensor, reach: Tensor, local_reach: Tensor, area: Tensor, optimizer: str) -> Tensor:
    """Our departure from Gatys: the gradient may add texture to the skin, and do nothing else."""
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
    mean = _local_mean(gradient * reach) / local_reach
    return (gradient - functional.interpolate(mean, reach.shape[2:], mode="bilinear")) * reach
