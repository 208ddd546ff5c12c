"""What `losses.measure` computes, and its gradient, in a few fused kernels for Hopper GPUs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from triton import cdiv
from triton.tools.tensor_descriptor import TensorDescriptor

from phototype.networks.vgg import VggFeatures
from phototype.stylize import kernels

_DEPTH, _TAPS, _COLUMNS = kernels.DEPTH.value, kernels.TAPS.value, kernels.COLUMNS.value
_RUN, _GRAM_SPAN = 128, 2048
_describe = TensorDescriptor.from_tensor


@dataclass(frozen=True)
class _Tiling:
    rows: int
    block: int
    warps: int
    stages: int
    resident: int = 0
    """How many programs stay on each multiprocessor and take tile after tile. With 0, each tile has its own."""

    def inputs(self, values: Tensor) -> TensorDescriptor:
        return _describe(values, [1, self.rows, _COLUMNS, _DEPTH])

    def outputs(self, values: Tensor | None, shrink: int = 1) -> TensorDescriptor | None:
        return None if values is None else _describe(values, [1, self.rows // shrink, _COLUMNS // shrink, self.block])

    def matrix(self, values: Tensor) -> TensorDescriptor:
        return _describe(values, [self.block, _DEPTH])

    def launch(self, kernel: Any, inputs: Tensor, weights: Tensor, *arguments: Any) -> None:
        count, height, width, _ = inputs.shape
        programs = tiles = count * cdiv(height, self.rows) * cdiv(width, _COLUMNS) * len(weights) // self.block
        if self.resident and inputs.is_cuda:
            programs = min(tiles, self.resident * torch.cuda.get_device_properties(inputs.device).multi_processor_count)
        sizes = (tiles, self.rows, self.block, self.resident > 0)
        kernel[(programs,)](
            self.inputs(inputs), self.matrix(weights), *arguments, *sizes, num_warps=self.warps, num_stages=self.stages
        )


# The quickest that were tried on Hopper, for each job and, where it differs, for the channels that it makes.
_TILINGS: dict[str | tuple[str, int], _Tiling] = {
    "forward": _Tiling(16, 128, 4, 5, 1),
    ("forward", 64): _Tiling(32, 64, 4, 2, 2),
    ("forward", 256): _Tiling(16, 256, 8, 3, 1),
    "backward": _Tiling(16, 128, 4, 2),
    ("backward", 64): _Tiling(16, 64, 4, 2),
    ("backward", 128): _Tiling(16, 128, 4, 3),
    "content": _Tiling(16, 128, 4, 5, 1),
    "unpool": _Tiling(16, 128, 8, 4, 1),
    ("unpool", 64): _Tiling(16, 64, 4, 3),
}


def _tiling(job: str, channels: int) -> _Tiling:
    return _TILINGS.get((job, channels), _TILINGS[job])


@dataclass(frozen=True)
class _Layer:
    """A convolution, its ReLU and any pooling after them."""

    weights: Tensor
    turned: Tensor
    """The weights whose convolution of the output's gradient gives the input's."""
    bias: Tensor
    pools: bool
    style: int | None
    content: bool


class FusedMeasure:
    def __init__(self, network: VggFeatures) -> None:
        self.layers, modules = [], list(network.features)
        for place, module in enumerate(modules):
            if not isinstance(module, nn.Conv2d):
                continue
            if place == 0:
                weights = turned = nn.functional.pad(module.weight.flatten(1), (0, _TAPS - 27)).T.contiguous()
            else:
                weights, turned = _packed(module.weight), _packed(module.weight.flip(2, 3).transpose(0, 1))
            pools = any(isinstance(later, nn.MaxPool2d) for later in modules[place + 2 : place + 3])
            style = network.style_layers.index(place + 1) if place + 1 in network.style_layers else None
            bias = module.get_parameter("bias").float()
            self.layers.append(_Layer(weights, turned, bias, pools, style, place + 1 == network.content_layer))

    @torch.compiler.disable
    def __call__(self, normalised: Tensor, shares: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        *grams, content = _Passes.apply(normalised.contiguous(), self.layers, shares)
        return grams, content.flatten(1, 2)


def _packed(weights: Tensor) -> Tensor:
    """A convolution's weights in the order that its kernel reads them."""
    return weights.unflatten(1, (-1, _DEPTH)).permute(0, 1, 3, 4, 2).flatten(1).contiguous()


class _Passes(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, planes: Tensor, layers: list[_Layer], shares: list[Tensor]) -> tuple[Tensor, ...]:
        values = _forward_first(planes, layers[0])
        # The backward pass needs a layer's activations or, if it pools, only its winners.
        kept = [values]
        for layer in layers[1:]:
            values, winners = _forward(values, layer)
            kept.append(values if winners is None else winners)
        context.save_for_backward(*kept)
        context.layers, context.shares = layers, shares
        pairs = list(zip(layers, kept, strict=True))
        grams = [_gram(values, shares[layer.style]) for layer, values in pairs if layer.style is not None]
        return *grams, next(values for layer, values in pairs if layer.content)

    @staticmethod
    def backward(context: Any, *received: Tensor) -> tuple[Tensor, None, None]:
        kept, layers, shares = context.saved_tensors, context.layers, context.shares
        pulls = [torch.add(pull, pull.mT, out=kept[0].new_empty(pull.shape)) for pull in received[:-1]]
        gradient = (kept[-1].flatten(1, 2) @ pulls[-1]).mul_(shares[-1]).view_as(kept[-1]).mul_(kept[-1] > 0)
        for place in reversed(range(len(layers) - 1)):
            layer, weights = layers[place], layers[place + 1].turned
            if layer.pools:
                gradient = _backward_unpool(gradient, weights, kept[place], kept[place - 1].shape[1:3])
            else:
                extra = received[-1].contiguous() if layer.content else None
                style = None if layer.style is None else (pulls[layer.style], shares[layer.style])
                gradient = _backward(gradient, weights, kept[place], extra, style)
        return _backward_first(gradient, layers[0].turned), None, None


def _forward_first(planes: Tensor, layer: _Layer) -> Tensor:
    count, _, height, width = planes.shape
    out = planes.new_empty(count, height, width, len(layer.bias))
    described = _describe(out, [1, 1, _RUN, len(layer.bias)])
    kernels.forward_first[cdiv(width, _RUN), height, count](planes, layer.weights, layer.bias, described, _RUN)
    return out


def _forward(values: Tensor, layer: _Layer) -> tuple[Tensor, Tensor | None]:
    (count, height, width, _), channels = values.shape, len(layer.bias)
    tiling, shrink = _tiling("forward", channels), 2 if layer.pools else 1
    out = values.new_empty(count, height // shrink, width // shrink, channels)
    winners = torch.empty_like(out, dtype=torch.int8) if layer.pools else None
    made = (tiling.outputs(out, shrink), tiling.outputs(winners, shrink))
    tiling.launch(kernels.forward, values, layer.weights, layer.bias, *made)
    return out, winners


def _backward(
    gradient: Tensor, weights: Tensor, values: Tensor, extra: Tensor | None, style: tuple[Tensor, Tensor] | None
) -> Tensor:
    tiling, out = _tiling("backward" if extra is None else "content", len(weights)), torch.empty_like(values)
    styled = (tiling.inputs(values), tiling.matrix(style[0].flatten(0, 1)), style[1]) if style else (None,) * 3
    tiling.launch(kernels.backward, gradient, weights, *map(tiling.outputs, (out, values, extra)), *styled)
    return out


def _backward_unpool(gradient: Tensor, weights: Tensor, winners: Tensor, size: tuple[int, ...]) -> Tensor:
    count, height, width, channels = winners.shape
    # Pooling drops an odd last row or column, so nothing writes its gradient.
    allocate = gradient.new_zeros if any(side % 2 for side in size) else gradient.new_empty
    tiling, out = _tiling("unpool", channels), allocate((count, *size, channels))
    corners = out[:, : 2 * height, : 2 * width].view(count, height, 2, width, 2 * channels)
    described = _describe(corners, [1, tiling.rows, 1, _COLUMNS, tiling.block])
    tiling.launch(kernels.backward_unpool, gradient, weights, described, tiling.outputs(winners))
    return out


def _backward_first(gradient: Tensor, weights: Tensor) -> Tensor:
    count, height, width, _ = gradient.shape
    taps = torch.bmm(weights.expand(count, -1, -1), gradient.flatten(1, 2).mT)
    planes = gradient.new_empty(count, 3, height, width)
    kernels.backward_first[cdiv(height * width, 4 * _RUN), 3, count](taps, planes, height, width, 4 * _RUN)
    return planes


def _gram(values: Tensor, shares: Tensor) -> Tensor:
    rows = values.flatten(1, 2)
    count, pixels, channels = rows.shape
    block, parts = min(channels, 128), cdiv(pixels, _GRAM_SPAN)
    out = rows.new_empty(count, parts, channels, channels, dtype=torch.float32)
    grid = ((channels // block) ** 2, parts, count)
    kernels.gram_parts[grid](_describe(rows, [1, _DEPTH, block]), shares, out, pixels, channels, _GRAM_SPAN, block)
    return out.sum(1) if parts > 1 else out[:, 0]
