"""Gatys's content and style losses for a batch, in which no image affects another's gradient."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from phototype.networks.vgg import VggFeatures


def _rows(features: Tensor) -> Tensor:
    """n × pixels × channels, which is no copy for a channels-last tensor."""
    return features.permute(0, 2, 3, 1).flatten(1, 2)


class _Gram(torch.autograd.Function):
    """Sums in fp32, but keeps and differentiates the features in their own precision, with one product."""

    @staticmethod
    def forward(context: Any, rows: Tensor, shares: Tensor) -> Tensor:
        context.save_for_backward(rows, shares)
        weighted = rows.to(torch.float32, copy=True).mul_(shares.sqrt())
        return weighted.mT @ weighted

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        rows, shares = context.saved_tensors
        return (rows @ (gradient + gradient.mT).to(rows.dtype)).mul_(shares.to(rows.dtype)), None


def gram_matrix(features: Tensor, shares: Tensor | None = None) -> Tensor:
    """One fp32 Gram matrix for each image: a mean over pixels, weighted by `shares` (n × pixels × 1)."""
    rows = _rows(features)
    if shares is None:
        shares = torch.full((1, 1, 1), 1 / rows.shape[1], device=rows.device)
    return _Gram.apply(rows, shares)


def pixel_shares(guide: Tensor) -> list[Tensor]:
    """A soft mask (n × 1 × h × w) at each style layer's resolution, summing to 1."""
    layers = [_rows(functional.avg_pool2d(guide, 2**depth)) for depth in range(5)]
    return [layer / layer.sum(1, keepdim=True).clamp_min(1e-6) for layer in layers]


def measure(network: VggFeatures, normalised: Tensor, shares: list[Tensor]) -> tuple[list[Tensor], Tensor]:
    """Each style layer's Gram matrices, and the content features (n × pixels × channels)."""
    styles, content = network(normalised)
    return [gram_matrix(features, share) for features, share in zip(styles, shares, strict=True)], _rows(content)


def style_losses(grams: list[Tensor], targets: list[Tensor]) -> Tensor:
    """Each image's style loss. Gatys et al. divide a summed error by 4N²M²; this is the same but for the 4."""
    errors = [functional.mse_loss(*pair, reduction="none").mean((1, 2)) for pair in zip(grams, targets, strict=True)]
    return torch.stack(errors).sum(0)


def content_loss(content: Tensor, target: Tensor) -> Tensor:
    """The sum of the images' content losses."""
    return functional.mse_loss(content, target, reduction="sum").float() / content[0].numel()
