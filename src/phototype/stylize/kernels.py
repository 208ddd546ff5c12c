"""Triton kernels for VGG's two passes. Each convolution also does the pointwise and pooling work that follows it.

Tensors are n × height × width × channels, and are read through descriptors, whose zeros outside an image are the
padding. A tile is `BLOCK` channels of `ROWS` × `COLUMNS` pixels. Its sums are kept as channels × pixels, since only
in that order do both factors go straight from shared memory to the matrix unit.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language import tensor_descriptor as descriptor

# Channels summed at a time: 128 bytes in bf16, the width that Hopper's copy engine moves best.
DEPTH = constexpr(64)
# conv1_1's 27 inputs, padded for the matrix unit.
TAPS = constexpr(32)
COLUMNS = constexpr(8)


@triton.jit
def _turns(tiles: tensor) -> tensor:
    return tl.cdiv(tiles - tl.program_id(0), tl.num_programs(0))


@triton.jit
def _place(turn: tensor, pixels: descriptor, channels: tensor, ROWS: constexpr, BLOCK: constexpr) -> tl.tuple:
    """The image, top, left and first channel of this program's tile. Tiles of the same pixels are made together."""
    tile = turn * tl.num_programs(0) + tl.program_id(0)
    blocks, down, across = channels // BLOCK, tl.cdiv(pixels.shape[1], ROWS), tl.cdiv(pixels.shape[2], COLUMNS)
    patch = tile // blocks
    return patch // across // down, patch // across % down * ROWS, patch % across * COLUMNS, tile % blocks * BLOCK


@triton.jit
def _convolve(total: tensor, inputs: descriptor, weights: descriptor, place: tl.tuple) -> tensor:
    """Add a 3×3 convolution to `total`. A row of `weights` has the nine taps of `DEPTH` inputs, then of the next."""
    image, top, left, first = place
    for step in range(9 * (inputs.shape[3] // DEPTH)):
        window = inputs.load([image, top + step % 9 // 3 - 1, left + step % 3 - 1, step // 9 * DEPTH])
        total = tl.dot(weights.load([first, step * DEPTH]), window.reshape(total.shape[1], DEPTH).T, total)
    return total


@triton.jit
def _as_tile(values: tensor, out: descriptor) -> tensor:
    return values.to(out.dtype).T.reshape(out.block_shape)


@triton.jit(do_not_specialize=["tiles"])
def forward(
    inputs: descriptor,
    weights: descriptor,
    bias: tensor,
    out: descriptor,
    winners: descriptor,
    tiles: tensor,
    ROWS: constexpr,
    BLOCK: constexpr,
    RESIDENT: constexpr,
) -> None:
    """A convolution and its ReLU. With `winners` it also pools, and notes there which of the four pixels won."""
    for turn in tl.range(_turns(tiles) if RESIDENT else 1, flatten=RESIDENT):
        place = _place(turn, inputs, out.shape[3], ROWS, BLOCK)
        image, top, left, first = place
        total = _convolve(tl.zeros((BLOCK, ROWS * COLUMNS), tl.float32), inputs, weights, place)
        total = tl.maximum(total + tl.load(bias + first + tl.arange(0, BLOCK))[:, None], 0)
        if winners is None:
            out.store([image, top, left, first], _as_tile(total, out))
        else:
            # Floats that are not negative sort like their bits, so the two lowest can carry the pixel's corner.
            pixel = tl.arange(0, ROWS * COLUMNS)[None, :]
            keys = total.to(tl.int32, bitcast=True) & ~3 | (pixel // COLUMNS % 2 * 2 + pixel % 2)
            keys = keys.reshape(BLOCK, ROWS // 2, 2, COLUMNS // 2, 2).max(4).max(2).reshape(BLOCK, ROWS * COLUMNS // 4)
            pooled = (keys & ~3).to(tl.float32, bitcast=True)
            out.store([image, top // 2, left // 2, first], _as_tile(pooled, out))
            # 4 is no corner: where the ReLU cut all four off, none gets a gradient.
            winners.store([image, top // 2, left // 2, first], _as_tile(tl.where(pooled > 0, keys & 3, 4), winners))


@triton.jit(do_not_specialize=["tiles"])
def backward(
    gradients: descriptor,
    weights: descriptor,
    out: descriptor,
    activations: descriptor,
    extra: descriptor,
    styled: descriptor,
    pulls: descriptor,
    shares: tensor,
    tiles: tensor,
    ROWS: constexpr,
    BLOCK: constexpr,
    RESIDENT: constexpr,
) -> None:
    """The gradient before the ReLU that made `activations`, from that after the next convolution.

    The content layer adds its `extra` gradient. A style layer adds that of its Gram matrix: `styled` is the
    activations again, and `pulls` is the loss's gradient for the matrix plus its transpose.
    """
    height, width, channels = out.shape[1], out.shape[2], out.shape[3]
    for turn in tl.range(_turns(tiles) if RESIDENT else 1, flatten=RESIDENT):
        place = _place(turn, gradients, channels, ROWS, BLOCK)
        image, top, left, first = place
        total = tl.zeros((BLOCK, ROWS * COLUMNS), tl.float32)
        if pulls is not None:
            pixel = tl.arange(0, ROWS * COLUMNS)[None, :]
            y, x = top + pixel // COLUMNS, left + pixel % COLUMNS
            share = tl.load(
                shares + image.to(tl.int64) * height * width + (y * width + x), (y < height) & (x < width), 0
            )
            for depth in range(0, channels, DEPTH):
                window = styled.load([image, top, left, depth]).reshape(ROWS * COLUMNS, DEPTH)
                total = tl.dot(pulls.load([image * channels + first, depth]), window.T, total)
            total *= share
        gradient = _as_tile(_convolve(total, gradients, weights, place), out)
        if extra is not None:
            gradient += extra.load([image, top, left, first])
        out.store([image, top, left, first], tl.where(activations.load([image, top, left, first]) > 0, gradient, 0))


@triton.jit(do_not_specialize=["tiles"])
def backward_unpool(
    gradients: descriptor,
    weights: descriptor,
    out: descriptor,
    winners: descriptor,
    tiles: tensor,
    ROWS: constexpr,
    BLOCK: constexpr,
    RESIDENT: constexpr,
) -> None:
    """As `backward`, through a pooling: each gradient goes to the pixel that won.

    `out` is seen as n × half the height × 2 × half the width × (2 · channels).
    """
    channels = winners.shape[3]
    for turn in tl.range(_turns(tiles) if RESIDENT else 1, flatten=RESIDENT):
        place = _place(turn, gradients, channels, ROWS, BLOCK)
        image, top, left, first = place
        gradient = _as_tile(_convolve(tl.zeros((BLOCK, ROWS * COLUMNS), tl.float32), gradients, weights, place), out)
        winner = winners.load([image, top, left, first]).reshape(out.block_shape)
        for corner in tl.static_range(4):
            where = [image, top, corner // 2, left, corner % 2 * channels + first]
            out.store(where, tl.where(winner == corner, gradient, 0))


@triton.jit
def forward_first(planes: tensor, weights: tensor, bias: tensor, out: descriptor, RUN: constexpr) -> None:
    """conv1_1 and its ReLU for a run of pixels in one row, from n × 3 × height × width."""
    height, width = out.shape[1], out.shape[2]
    left, top, image = tl.program_id(0) * RUN, tl.program_id(1), tl.program_id(2)
    tap, channel = tl.arange(0, TAPS)[None, :], tl.arange(0, 64)[None, :]
    y, x = top + tap // 3 % 3 - 1, left + tl.arange(0, RUN)[:, None] + tap % 3 - 1
    present = (tap < 27) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
    planes += image.to(tl.int64) * 3 * height * width
    window = tl.load(planes + ((tap // 9 * height + y) * width + x), present, 0)
    total = tl.dot(window, tl.load(weights + tap.T * 64 + channel)) + tl.load(bias + channel)
    out.store([image, top, left, 0], tl.maximum(total, 0).to(out.dtype).reshape(out.block_shape))


@triton.jit(do_not_specialize=["height", "width"])
def backward_first(taps: tensor, out: tensor, height: tensor, width: tensor, RUN: constexpr) -> None:
    """Sum the gradients of conv1_1's inputs (n × `TAPS` × pixels) into the planes that they came from."""
    pixel, plane, image = tl.program_id(0) * RUN + tl.arange(0, RUN), tl.program_id(1), tl.program_id(2).to(tl.int64)
    total = tl.zeros((RUN,), tl.float32)
    for tap in tl.static_range(9):
        y, x = pixel // width + 1 - tap // 3, pixel % width + 1 - tap % 3
        present = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        total += tl.load(taps + (image * TAPS + plane * 9 + tap) * height * width + (y * width + x), present, 0)
    tl.store(out + (image * 3 + plane) * height * width + pixel, total, pixel < height * width)


@triton.jit
def gram_parts(
    rows: descriptor, shares: tensor, out: tensor, pixels: tensor, channels: tensor, SPAN: constexpr, BLOCK: constexpr
) -> None:
    """Each `SPAN` pixels' part of a Gram matrix, in fp32. Summing parts, unlike atomics, gives one result."""
    blocks, part, image = channels // BLOCK, tl.program_id(1), tl.program_id(2)
    down, across = tl.program_id(0) // blocks * BLOCK, tl.program_id(0) % blocks * BLOCK
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(part * SPAN, tl.minimum(pixels, (part + 1) * SPAN), DEPTH):
        pixel = start + tl.arange(0, DEPTH)
        share = tl.load(shares + image.to(tl.int64) * pixels + pixel, pixel < pixels, 0)
        weighted = (rows.load([image, start, down]).reshape(DEPTH, BLOCK).T * share[None, :]).to(rows.dtype)
        total = tl.dot(weighted, rows.load([image, start, across]).reshape(DEPTH, BLOCK), total)
    side = tl.arange(0, BLOCK)
    matrix = out + (image * tl.num_programs(1) + part).to(tl.int64) * channels * channels
    tl.store(matrix + (down + side[:, None]) * channels + across + side[None, :], total)
