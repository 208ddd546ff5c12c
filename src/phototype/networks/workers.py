"""Preparing images in other processes: threads share one interpreter, which can't keep a GPU fed."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader

from phototype.progress import usable_cores

Job = TypeVar("Job")

_JOBS_AT_A_TIME = 16


def loader_workers(devices: int = 1) -> int:
    """How many processes to feed each GPU with."""
    return max(0, min(12, usable_cores() // devices - 1))


def prepare_in_processes(
    prepare: Callable[[Job], Sequence[np.ndarray] | str], jobs: Sequence[Job]
) -> Iterator[Sequence[np.ndarray] | str]:
    """`map`, for a function that gives arrays of one shape, or why it can't. It needs a system that can fork."""

    def pack(chunk: list[Job]) -> tuple[torch.Tensor, list[int | str]]:
        results = list(map(prepare, chunk))
        arrays = [array for result in results if not isinstance(result, str) for array in result]
        counts = [result if isinstance(result, str) else len(result) for result in results]
        # As one tensor, they come back through shared memory.
        return torch.from_numpy(np.array(arrays)), counts

    listed: Any = jobs
    loader = DataLoader(
        listed,
        _JOBS_AT_A_TIME,
        num_workers=max(1, loader_workers()),
        collate_fn=pack,
        pin_memory=torch.cuda.is_available(),
        multiprocessing_context="fork",
        generator=torch.Generator(),
    )
    for packed, counts in loader:
        arrays = iter(packed.numpy())
        yield from (count if isinstance(count, str) else [next(arrays) for _ in range(count)] for count in counts)
