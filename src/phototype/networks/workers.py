"""Preparing images in other processes: threads share one interpreter, which can't keep a GPU fed."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader

from phototype.progress import usable_cores

Job = TypeVar("Job")
Note = TypeVar("Note")

_JOBS_AT_A_TIME = 16


def loader_workers(devices: int = 1) -> int:
    """How many processes to feed each GPU with."""
    return max(0, min(12, usable_cores() // devices - 1))


def prepare_in_processes(
    prepare: Callable[[Job], tuple[Sequence[np.ndarray], Note]], jobs: Sequence[Job]
) -> Iterator[tuple[Sequence[np.ndarray], Note]]:
    """`map`, for a function that gives arrays of one shape and a small note. It needs a system that can fork."""

    def pack(chunk: list[Job]) -> tuple[torch.Tensor, list[tuple[int, Note]]]:
        results = list(map(prepare, chunk))
        # As one tensor, they come back through shared memory.
        packed = torch.from_numpy(np.array([array for arrays, _ in results for array in arrays]))
        return packed, [(len(arrays), note) for arrays, note in results]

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
    for packed, notes in loader:
        arrays = iter(packed.numpy())
        yield from (([next(arrays) for _ in range(count)], note) for count, note in notes)
