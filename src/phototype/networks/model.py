"""A trained network, ready to predict."""

import numpy as np
import torch
from torch import Tensor, nn

from phototype.bundles import Bundle
from phototype.images import to_square
from phototype.networks.devices import pick_device, stack_on
from phototype.networks.factory import Architecture, Classifier, as_batch
from phototype.networks.graphs import Replayed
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


class Inference:
    """Raw scores of 8-bit images at the input's size. It takes the classifier over."""

    def __init__(self, classifier: Classifier, flips: str, size: int, device: torch.device) -> None:
        self.network, self.device = FlipAveraged(classifier, flips).to(device), device
        # A GPU wants many pixels at once; a CPU wants the activations to stay in its cache.
        self.batch_size = min(256, max(1, (64 if device.type == "cuda" else 2) * 224**2 // size**2))
        self._replayed = Replayed(self._scores) if device.type == "cuda" else None

    @torch.no_grad()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        # A single image, as the service sends from many threads, is not worth a graph.
        if self._replayed and len(images) > 1:
            # cuDNN takes seconds to plan for each new batch size, so a short batch is padded.
            (scores,) = self._replayed(stack_on(self.device, images, self.batch_size))
        else:
            (scores,) = self._scores(stack_on(self.device, images))
        return scores[: len(images)].cpu().numpy()

    def _scores(self, pixels: Tensor) -> list[Tensor]:
        return [self.network(as_batch(pixels))]


class NetworkModel:
    def __init__(self, bundle: Bundle, device: str = "auto") -> None:
        self.bundle, preprocessing = bundle, bundle.preprocessing
        self.size, self.decode_side = preprocessing["size"], decode_side(preprocessing["size"])
        inputs = {name: value for name, value in preprocessing.items() if name != "flips"}
        architecture = Architecture(bundle.architecture["name"], **inputs)
        classifier = Classifier(architecture, len(bundle.task.classes))
        classifier.load_state_dict({name: torch.from_numpy(value) for name, value in bundle.tensors.items()})
        self._inference = Inference(classifier, preprocessing["flips"], self.size, pick_device(device))
        self.network, self.batch_size = self._inference.network, self._inference.batch_size
        self.on_gpu = self._inference.device.type == "cuda"

    def prepare(self, pixels: np.ndarray) -> np.ndarray:
        return to_square(pixels, self.size)

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        return self._inference(inputs)
