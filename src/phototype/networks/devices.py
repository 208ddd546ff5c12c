"""Choosing a device and a precision, and setting the process up to use them well."""

import ctypes
import platform

import psutil
import torch

from phototype.errors import PhototypeError
from phototype.ranks import Rank


def pick_device(name: str = "auto") -> torch.device:
    """This rank's GPU if there is one, else the CPU."""
    if name == "cuda" and not torch.cuda.is_available():
        raise PhototypeError("--device cuda was asked for, but PyTorch finds no GPU. Use --device cpu.")
    if name == "cpu" or not torch.cuda.is_available():
        keep_freed_memory()
        return torch.device("cpu")
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    return torch.device("cuda", Rank.from_environment().local % torch.cuda.device_count())


def uses_bf16(device: torch.device, precision: str = "auto") -> bool:
    """Whether to compute in bf16: on request, or where the hardware does it natively."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel: the page faults cost half a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
