"""Long loops: a bar with the time left, and threads that work a bounded distance ahead."""

import logging
import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

from tqdm.auto import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

log = logging.getLogger("phototype")


def progress_bar(description: str, total: int, items: Iterable[Any] | None = None, unit: str = "image") -> Any:
    """A tqdm bar that stays away for quick work, and writes to a log file only twice a minute."""
    interval = 0.5 if sys.stderr.isatty() else 30
    return tqdm(
        items,
        description,
        total,
        unit=unit,
        mininterval=interval,
        maxinterval=60,
        delay=interval,
        smoothing=0.05,
    )


def usable_cores() -> int:
    """This process's share of the cores, under a scheduler's limits and beside other ranks."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 0, share: float = 1
) -> Iterator[Result]:
    """`map` in order, on threads for a `share` of the cores. Unlike `Executor.map` it holds only a few results."""
    workers = math.ceil(share * usable_cores())
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > max(ahead, 2 * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def map_in_chunks(function: Callable[[Item], Result], items: Sequence[Item], description: str) -> list[Result]:
    """`map_ahead` with a bar, for work so quick that handing it out one item at a time would cost as much."""
    size = min(64, 1 + len(items) // (4 * usable_cores()))
    chunks = map_ahead(lambda chunk: list(map(function, chunk)), in_batches(items, size))
    return list(progress_bar(description, len(items), chain.from_iterable(chunks)))


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    stream = iter(items)
    return iter(lambda: list(islice(stream, size)), [])
