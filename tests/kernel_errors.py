"""How far the fused kernels are from PyTorch. Run as a script, it uses Triton's interpreter, which needs no GPU."""

import copy
from functools import partial

import numpy as np
import torch

from phototype.networks.vgg import VggFeatures
from phototype.stylize.losses import content_loss, measure, pixel_shares, style_losses


def kernel_errors(backbone, shape, device, dtype):
    """PyTorch's and the kernels' errors in `dtype`, against fp32: five Gram matrices, the content and the gradient."""
    from phototype.stylize.fused import FusedMeasure

    torch.manual_seed(1)  # With some seeds, rounding tips a ReLU at 0 over, and the gradient with it.
    exact = VggFeatures(backbone).to(device)
    for weight in (parameter for parameter in exact.parameters() if parameter.ndim == 4):
        torch.nn.init.kaiming_normal_(weight)
    rounded = copy.deepcopy(exact).to(dtype)
    images = torch.randn(shape[0], 3, *shape[1:], device=device, requires_grad=True)
    shares = pixel_shares(torch.rand(shape[0], 1, *shape[1:], device=device))

    def results(function, dtype):
        grams, content = function(images.to(dtype), shares)
        loss = style_losses(grams, [gram.detach().roll(1, 1) for gram in grams]).sum()
        loss = loss + content_loss(content, content.detach().roll(1, 1))
        return [*grams, content.float(), *torch.autograd.grad(loss, images)]

    expected = results(partial(measure, exact), torch.float32)
    return [
        np.array([((a - b).norm() / b.norm()).item() for a, b in zip(results(function, dtype), expected, strict=True)])
        for function in (partial(measure, rounded), FusedMeasure(rounded))
    ]


if __name__ == "__main__":
    print(kernel_errors("vgg16", (2, 18, 21), "cpu", torch.float32)[1].max())
