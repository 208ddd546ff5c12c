"""Candidates that go beyond the uniform pigment shift."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2.functional import jpeg

from phototype.skin.tone_shift import ToneShift, estimate_skin, linear_to_srgb, shift_linear, srgb_to_linear


class EffectShift(ToneShift):
    def __init__(self, p: float, effects: tuple[str, ...]) -> None:
        super().__init__(p)
        self.effects = effects

    def shift(self, images: Tensor, tones: Tensor) -> Tensor:
        if not self.training or not self.effects:
            return super().shift(images, tones)
        n = len(images)

        def draw(low: float, high: float, channels: int = 1) -> Tensor:
            return low + (high - low) * torch.rand(n, channels, 1, 1, device=images.device)

        def field(cells: int) -> Tensor:
            noise = torch.randn(n, 1, cells, cells, device=images.device)
            return functional.interpolate(noise, images.shape[2:], mode="bilinear")

        target = self.path[(tones * (len(self.path) - 1)).long()][..., None, None]
        linear, skin, dark = srgb_to_linear(images), estimate_skin(images), tones.view(n, 1, 1, 1)
        relative = ((linear + 0.01) / (skin + 0.01)).log()
        shifted = shift_linear(linear, skin, target)
        if "lesion" in self.effects:
            redness = (relative[:, :1] - relative[:, 1:2]).clamp_min(0)
            masked = (
                dark * draw(0.3, 1) * redness * torch.tensor([-1.0, -0.2, -0.2], device=images.device).view(1, 3, 1, 1)
            )
            pale = (relative.mean(1, keepdim=True).clamp(0, 0.6) / 0.6) * dark * draw(0, 1)
            shifted = torch.lerp(shifted * (masked + 0.12 * dark * field(8)).exp(), linear, pale)
        if "camera" in self.effects:
            exposure = (draw(0.2, 0.45) / target.mean(1, keepdim=True)) ** draw(0.5, 1)
            glare = (field(4) - 0.5).clamp_min(0) * (0.5 + field(24).clamp(0, 2)) * draw(0, 0.12) * dark
            shifted = shifted * exposure * draw(-0.2, 0.2, 3).exp() + glare
        result = linear_to_srgb(shifted.clamp(0, 1))
        if "camera" in self.effects:
            result = (result + torch.randn_like(result) * draw(0, 0.012)).clamp(0, 1)
            result = (
                jpeg((result * 255).round().byte().cpu().contiguous(), int(torch.randint(75, 100, ()))).to(
                    images.device
                )
                / 255
            )
        return result
