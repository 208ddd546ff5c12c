"""VGG as a fixed feature extractor for style transfer."""

from pathlib import Path

import torch
from torch import Tensor, nn

from phototype.errors import PhototypeError
from phototype.networks.weights import hub_weights, read_weights

# Convolutions in each block, as far as relu5_1: nothing deeper is needed.
_DEPTHS = {"vgg16": (2, 2, 3, 3, 1), "vgg19": (2, 2, 4, 4, 1)}
_WIDTHS = (64, 128, 256, 512, 512)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def vgg_weights(backbone: str, given: Path | None) -> Path:
    if given and not given.is_file():
        raise PhototypeError(f"--weights {given} does not exist. Check the path.")
    return given or hub_weights(f"timm/{backbone}.tv_in1k")


class VggFeatures(nn.Module):
    """From a normalised image to the style layers (relu1_1 to relu5_1) and the content layer (relu4_2)."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: str) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        self.style_layers, channels = [], 3
        for depth, width in zip(_DEPTHS[backbone], _WIDTHS, strict=True):
            self.style_layers.append(len(layers) + 1)
            for _ in range(depth):
                layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
                channels = width
            layers.append(nn.MaxPool2d(2))
        self.content_layer = self.style_layers[3] + 2
        self.features = nn.Sequential(*layers[:-1]).requires_grad_(False)
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(1, 3, 1, 1), persistent=False)

    @classmethod
    def pretrained(cls, backbone: str, weights: Path) -> "VggFeatures":
        network = cls(backbone)
        state = read_weights(weights, network.state_dict())
        try:
            network.load_state_dict({name: state[name] for name in network.state_dict()})
        except (KeyError, RuntimeError):
            raise PhototypeError(
                f"--weights {weights} does not hold torchvision's or timm's {backbone}. Check --backbone."
            ) from None
        return network

    def normalise(self, images: Tensor) -> Tensor:
        """sRGB from 0 to 1 as the network's input."""
        return ((images - self.mean) / self.std).to(next(self.parameters()).dtype)

    def forward(self, normalised: Tensor) -> tuple[list[Tensor], Tensor]:
        activations = normalised.contiguous(memory_format=torch.channels_last)
        styles, content = [], activations
        for index, layer in enumerate(self.features):
            activations = layer(activations)
            if index in self.style_layers:
                styles.append(activations)
            if index == self.content_layer:
                content = activations
        return styles, content
