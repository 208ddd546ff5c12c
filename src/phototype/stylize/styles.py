"""The style of each tone: real skin from `--references`, else generated grain, shifted to the target."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from torch import Tensor

from phototype.data.splits import seeded_draw
from phototype.errors import PhototypeError
from phototype.images import read_image, resize, shrink_to
from phototype.networks.devices import pick_device
from phototype.networks.vgg import VggFeatures
from phototype.skin.colour import to_lab
from phototype.skin.grain import grain, paint
from phototype.skin.phototypes import TARGETS
from phototype.skin.pigment import shift_image
from phototype.skin.regions import field_of_view, sample
from phototype.stylize.gatys import Gatys
from phototype.stylize.settings import StylizeSettings

_GRAIN_SHAPE = (384, 512)


class Styles:
    """Gram matrices of the styles, each computed once."""

    def __init__(self, gatys: Gatys, references: dict[str, list[Path]]) -> None:
        self.gatys, self._references = gatys, references
        self._settings, self._tones = gatys.settings, gatys.settings.tones()
        # 2.4 MB each, so a very large set of references is not all kept.
        self.grams = lru_cache(maxsize=256)(self._grams)

    @classmethod
    def load(
        cls, weights: Path, settings: StylizeSettings, references: dict[str, list[Path]], variants: int
    ) -> "Styles":
        network = VggFeatures.pretrained(settings.backbone, weights)
        return cls(Gatys(network, settings, pick_device(settings.device), variants), references)

    def choose(self, tone: str, name: str) -> Path | None:
        """The reference for the source called `name`: a seeded choice that no other image affects."""
        choices = self._references.get(tone)
        return choices[int(seeded_draw(self._settings.seed, name, tone) * len(choices))] if choices else None

    def _grams(self, tone: str, reference: Path | None) -> list[Tensor]:
        target = self._tones[tone]
        if reference:
            style = shrink_to(read_image(reference), 512)
        elif self._settings.recipe == "paper":
            style = paint(target, np.zeros(_GRAIN_SHAPE, np.float32))
        else:
            density = grain(np.random.default_rng(self._settings.seed), _GRAIN_SHAPE)
            style = paint(target, _texture_strength(target[0]) * density)
        # Texture keeps its size relative to the frame, whatever the working size.
        style = resize(style, tuple(max(32, side * self._settings.size // 512) for side in style.shape[:2]))
        field = field_of_view(to_lab(style))
        if not field.any():
            raise PhototypeError(f"The reference {reference} shows no skin. Remove it.")
        skin = sample(style, field, 2000)
        kept = min(1, _texture_strength(target[0]) / _texture_strength(to_lab(skin)[:, 0].mean()))
        style = np.rint(kept * style + (1 - kept) * skin.mean(axis=0)).astype(np.uint8)
        style = shift_image(style, sample(style, field, 2000), target)
        return self.gatys.style_grams(style, field.astype(np.float32))


def _texture_strength(lightness: float) -> float:
    """Pigment patterns are plain in dark skin and faint in light, so a lightened reference must fade too."""
    return float(np.interp(lightness, [TARGETS["VI"][0], TARGETS["I"][0]], [1.5, 0.6]))
