"""CUDA graphs. A GPU outruns the Python that launches its kernels, above all while other threads decode and score."""

import gc
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from phototype.progress import log

Function = Callable[..., Sequence[Tensor]]


class Replayed:
    """A function of GPU tensors that is recorded once for each set of shapes, and then replayed in one launch.

    It may depend on nothing but its inputs and tensors that stay in place. It is not for several threads at once.
    """

    def __init__(self, function: Function, changes: Callable[[], Iterable[Tensor]] = tuple) -> None:
        """`changes` gives the tensors that the function alters, which are put back after its trial runs."""
        self._function, self._changes = function, changes
        self._replays: dict[tuple[torch.Size, ...], Function] = {}
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._replays:
            self._replays[shapes] = self._record([tensor.clone() for tensor in inputs])
        return self._replays[shapes](*inputs)

    def _record(self, slots: list[Tensor]) -> Function:
        # Graphs of finished jobs hold gigabytes until they are collected, which must not happen while recording.
        gc.collect()
        if self._trial_waits_for_gpu(slots):
            log.info("This work reads values back from the GPU as it goes, so it runs without a CUDA graph.")
            return self._function
        graph = torch.cuda.CUDAGraph()
        # Other threads go on using the GPU, to pin memory and to wait for results.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = self._function(*slots)
        return partial(_replay, graph, slots, outputs)

    def _trial_waits_for_gpu(self, inputs: list[Tensor]) -> bool:
        """Build the kernels, and see whether recording would fail: after that PyTorch can draw no random numbers."""
        before = [(tensor, tensor.clone()) for tensor in self._changes()]
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream), torch.random.fork_rng([inputs[0].device]):
            self._function(*inputs)
            with warnings.catch_warnings(record=True, action="always") as raised:
                torch.cuda.set_sync_debug_mode("warn")
                try:
                    self._function(*inputs)
                finally:
                    torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        for tensor, value in before:
            tensor.copy_(value)
        return any("called a synchronizing" in str(warning.message) for warning in raised or ())


def _replay(
    graph: torch.cuda.CUDAGraph, slots: list[Tensor], outputs: Sequence[Tensor], *inputs: Tensor
) -> list[Tensor]:
    for slot, tensor in zip(slots, inputs, strict=True):
        slot.copy_(tensor)
    graph.replay()
    return [output.clone() for output in outputs]
