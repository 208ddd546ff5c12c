"""One factory for every classifier: a name in, and out comes the network with its pre-processing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn

from phototype.errors import PhototypeError, nearest_name
from phototype.networks.lenet import LeNet5
from phototype.networks.vgg import IMAGENET_MEAN, IMAGENET_STD
from phototype.networks.weights import download_failed, hub_weights, misfits, read_weights

_ALIASES = {
    "b0": "efficientnet_b0.ra_in1k",
    "b1": "efficientnet_b1.ra4_e3600_r240_in1k",
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
    "efficientnet_b1": "efficientnet_b1.ra4_e3600_r240_in1k",
    "vgg16": "vgg16.tv_in1k",
    "dinov2": "vit_small_patch14_dinov2.lvd142m",
    "lenet": "lenet5",
    "lenet_5": "lenet5",
}
# Networks without batch normalisation, and transformers, lose their pretraining at the usual rate.
_LEARNING_RATES = {
    "efficientnet": 1e-3,
    "lenet5": 1e-3,
    "resnet": 1e-3,
    "vgg": 1e-4,
    "alexnet": 1e-4,
    "vit": 3e-5,
}
_SMALLEST_SIDES = {"alexnet": 63}


@dataclass(frozen=True)
class Architecture:
    name: str
    size: int
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    constancy: bool = False

    @classmethod
    def named(cls, name: str, size: int | None = None) -> "Architecture":
        """The architecture with the pre-processing that its weights were trained with, at `size` if given."""
        name = _ALIASES.get(name.lower().replace("-", "_"), name.lower())
        if size and size < _SMALLEST_SIDES.get(name, 0):
            raise PhototypeError(f"{name} needs --size {_SMALLEST_SIDES[name]} or more.")
        if name in ("lenet5", "alexnet"):
            return cls(name, size or (32 if name == "lenet5" else 224))
        try:
            config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
        except RuntimeError:
            config = None
        if config is None:
            known = ["alexnet", "lenet5", *timm.list_models()]
            raise PhototypeError(f"There is no model '{name}'. {nearest_name(name, known)}")
        return cls(name, size or config.input_size[-1], tuple(config.mean), tuple(config.std))

    @property
    def learning_rate(self) -> float:
        return next((rate for family, rate in _LEARNING_RATES.items() if self.name.startswith(family)), 2e-4)

    def pretrained_weights(self) -> Path | None:
        """The file of ImageNet weights, downloaded if need be. LeNet-5 has none."""
        if self.name == "lenet5":
            return None
        if self.name == "alexnet":
            weights = torchvision.models.AlexNet_Weights.IMAGENET1K_V1
            try:
                weights.get_state_dict(check_hash=True)
            except (OSError, RuntimeError) as error:
                raise download_failed(self.name, error) from error
            return Path(torch.hub.get_dir(), "checkpoints", Path(weights.url).name)
        config = timm.get_pretrained_cfg(self.name)
        if not (config and config.hf_hub_id):
            raise PhototypeError(f"{self.name} has no weights on the hub. Give --weights FILE or --no-pretrained.")
        return hub_weights(config.hf_hub_id)


class Classifier(nn.Module):
    """From sRGB in 0–1 (n × 3 × size × size) to class scores."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        architecture: Architecture,
        classes: int,
        weights: Path | None = None,
        dropout: float = 0,
    ) -> None:
        """With no `weights` the network is random, for training from scratch or for loading a bundle into."""
        super().__init__()
        self.constancy = architecture.constancy
        self.network = _build(architecture, classes, dropout)
        if weights:
            self.network = _pretrained(self.network, architecture, classes, dropout, weights)
        self.register_buffer("mean", torch.tensor(architecture.mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(architecture.std).view(1, 3, 1, 1), persistent=False)
        self.to(memory_format=torch.channels_last)

    def head(self) -> nn.Module:
        """The last layer, which is new."""
        return _head(self.network)

    def forward(self, images: Tensor) -> Tensor:
        if self.constancy:
            # Finlayson and Trezzi take the light's colour to be each channel's 6-norm.
            light = images.pow(6).mean((2, 3), keepdim=True).pow(1 / 6) + 1e-4
            images = (images * light.mean(1, keepdim=True) / light).clamp(0, 1)
        return self.network((images - self.mean) / self.std)


def as_batch(pixels: Tensor) -> Tensor:
    """8-bit images (n × h × w × 3) as a channels-last batch from 0 to 1."""
    return pixels.permute(0, 3, 1, 2) / 255


def _head(network: Any) -> nn.Module:
    return network.get_classifier() if hasattr(network, "get_classifier") else list(network.modules())[-1]


def _build(
    architecture: Architecture, classes: int, dropout: float, state: dict[str, Tensor] | None = None
) -> nn.Module:
    """A random network, or one that timm has adapted `state` to."""
    if architecture.name == "lenet5":
        return LeNet5(classes, dropout)
    if architecture.name == "alexnet":
        return torchvision.models.alexnet(num_classes=classes, dropout=dropout)
    config = timm.get_pretrained_cfg(architecture.name)
    options: dict[str, Any] = {"img_size": architecture.size} if config and config.fixed_input_size else {}
    if state:
        # Told of another number of classes, timm would pass over any tensor that is missing or has another name.
        options["pretrained_cfg_overlay"] = {"state_dict": state, "num_classes": classes, "label_offset": 0}
    return timm.create_model(architecture.name, bool(state), num_classes=classes, drop_rate=dropout, **options)


def _pretrained(
    network: nn.Module, architecture: Architecture, classes: int, dropout: float, weights: Path
) -> nn.Module:
    """The network with every tensor but its last layer's from the file."""
    own, config = (
        network.state_dict(),
        timm.get_pretrained_cfg(architecture.name) if timm.is_model(architecture.name) else None,
    )
    heads = (
        config.classifier if config else [name for name, module in network.named_modules() if module is _head(network)]
    )
    new = tuple(f"{name}." for name in ([heads] if isinstance(heads, str) else heads or ()))
    state = {name: value for name, value in read_weights(weights, own).items() if not name.startswith(new)}
    state |= {name: value for name, value in own.items() if name.startswith(new)}
    if not (problems := misfits(state, own)):
        network.load_state_dict(state)
    else:
        refusal = PhototypeError(f"--weights {weights} does not fit {architecture.name}: {problems}. Check --model.")
        if not (config and state):
            raise refusal
        try:
            # timm resizes a transformer's positions to the input, and knows the layouts of the networks' authors.
            network = _build(architecture, classes, dropout, state)
        except (RuntimeError, KeyError, IndexError, ValueError, AssertionError) as error:
            raise refusal from error
    if isinstance(head := _head(network), nn.Linear) and architecture.name != "lenet5":
        # timm scales a new head by the number of classes, so with few the first steps wreck the features.
        nn.init.normal_(head.weight, std=1e-3)
    return network
