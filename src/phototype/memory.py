"""Two settings of the whole process that spare it needless work on memory."""

import atexit
import ctypes
import gc
import platform


def keep_freed_memory() -> None:
    """Stop glibc from handing each large array back to the kernel: the page faults cost half a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def collect_garbage_seldom() -> None:
    """PyTorch's imports make a million lasting objects, which Python would search again and again, and at exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
