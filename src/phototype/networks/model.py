"""A trained network, ready to predict."""

import numpy as np
import torch
from torch import Tensor, nn

from phototype.bundles import Bundle
from phototype.images import to_square
from phototype.networks.devices import pick_device
from phototype.networks.factory import Architecture, Classifier, as_batch
from phototype.networks.speed import fold_batch_norms

_FLIPS: dict[str, list[tuple[int, ...]]] = {"none": [()], "horizontal": [(), (3,)], "all": [(), (3,), (2,), (2, 3)]}


def decode_side(size: int) -> int:
    """How small a photograph may be decoded for an input of `size`. Twice as large loses nothing visible."""
    return 2 * size


class FlipAveraged(nn.Module):
    """A classifier for inference only: its scores, averaged over flips of the image."""

    def __init__(self, classifier: Classifier, flips: str) -> None:
        super().__init__()
        self.classifier, self.flips = classifier.eval().requires_grad_(False), _FLIPS[flips]
        fold_batch_norms(classifier.network)

    def forward(self, images: Tensor) -> Tensor:
        views = torch.cat([images.flip(axes) if axes else images for axes in self.flips])
        return self.classifier(views).unflatten(0, (len(self.flips), -1)).mean(0)


class NetworkModel:
    def __init__(self, bundle: Bundle, device: str = "auto") -> None:
        self.bundle, self.device, preprocessing = bundle, pick_device(device), bundle.preprocessing
        self.size, self.decode_side = preprocessing["size"], decode_side(preprocessing["size"])
        inputs = {name: value for name, value in preprocessing.items() if name != "flips"}
        architecture = Architecture(bundle.architecture["name"], **inputs)
        classifier = Classifier(architecture, len(bundle.task.classes))
        classifier.load_state_dict({name: torch.from_numpy(value) for name, value in bundle.tensors.items()})
        self.network = FlipAveraged(classifier, preprocessing["flips"]).to(self.device)
        self.batch_size = inference_batch_size(self.size, self.device)

    def prepare(self, pixels: np.ndarray) -> np.ndarray:
        return to_square(pixels, self.size)

    @torch.inference_mode()
    def scores(self, inputs: np.ndarray) -> np.ndarray:
        return self.network(as_batch(torch.tensor(inputs).to(self.device))).cpu().numpy()


def inference_batch_size(size: int, device: torch.device) -> int:
    """A GPU wants many pixels at once; a CPU wants the activations to stay in its cache."""
    return min(256, max(1, (64 if device.type == "cuda" else 2) * 224**2 // size**2))
