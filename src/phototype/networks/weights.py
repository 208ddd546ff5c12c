"""Finding and reading pretrained weights. Nothing here falls back to random ones."""

import pickle
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from phototype.errors import PhototypeError


def hub_weights(repository: str) -> Path:
    """A model's weights from the Hugging Face hub, without a connection if they are in its cache."""
    import huggingface_hub

    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        raise download_failed(repository, error) from error


def download_failed(name: str, error: Exception) -> PhototypeError:
    return PhototypeError(
        f"The weights of {name} could not be downloaded ({type(error).__name__}). "
        "Fetch them on a machine that is online, and pass the file as --weights FILE."
    )


def read_weights(path: Path, prefix: str = "") -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, from safetensors or a PyTorch state dict."""
    try:
        if path.suffix in (".pt", ".pth", ".bin"):
            state = torch.load(path, map_location="cpu", weights_only=True)
            return {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}
        with safetensors.safe_open(path, "pt") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            return {name.removeprefix(prefix): file.get_tensor(name) for name in names}
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError, safetensors.SafetensorError) as error:
        raise PhototypeError(
            f"--weights {path} can't be read ({type(error).__name__}). Give a .safetensors file or a .pth state dict."
        ) from error
