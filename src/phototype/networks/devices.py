"""Choosing a device and a precision, and setting the process up to use them well."""

from collections.abc import Sequence
from subprocess import CalledProcessError

import numpy as np
import psutil
import torch
from torch import Tensor

from phototype.errors import PhototypeError
from phototype.memory import keep_freed_memory
from phototype.progress import log
from phototype.ranks import Rank


def pick_device(name: str = "auto") -> torch.device:
    """This rank's GPU if there is one, else the CPU."""
    if name == "cuda" and not torch.cuda.is_available():
        raise PhototypeError("--device cuda was asked for, but PyTorch finds no GPU. Use --device cpu.")
    keep_freed_memory()
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.set_float32_matmul_precision("high")
    device = torch.device("cuda", Rank.from_environment().local % torch.cuda.device_count())
    # Triton launches on the current device, wherever its tensors are.
    torch.cuda.set_device(device)
    return device


def stack_on(device: torch.device, arrays: Sequence[np.ndarray] | np.ndarray, count: int = 0) -> Tensor:
    """Stack arrays on a device, repeating the last until there are `count`."""
    arrays = [*arrays, *[arrays[-1]] * (count - len(arrays))]
    # From pinned memory the copy is several times as quick, and the host does not wait for it.
    dtype = getattr(torch, arrays[0].dtype.name)
    staged = torch.empty(len(arrays), *arrays[0].shape, dtype=dtype, pin_memory=device.type == "cuda")
    np.stack(arrays, out=staged.numpy())
    return staged.to(device, non_blocking=True)


def uses_bf16(device: torch.device, precision: str = "auto") -> bool:
    """Whether to compute in bf16: on request, or where the hardware does it natively."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def can_compile(device: torch.device) -> bool:
    """Whether this is a GPU that Triton can build kernels for, which takes a C compiler."""
    if device.type != "cuda":
        return False
    try:
        import triton

        triton.runtime.driver.active.get_current_target()
    except (ImportError, RuntimeError, CalledProcessError) as error:
        log.info(f"Triton can't build kernels here, so the GPU runs slower ({error}).")
        return False
    return True


def free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
