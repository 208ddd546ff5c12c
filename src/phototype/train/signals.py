"""Stopping on SIGTERM or Ctrl-C at the end of a step, with a checkpoint and the usual exit status."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import lightning
import torch

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SECONDS_FOR_WORKERS = 60


class _Stop(BaseException):
    """Unlike a KeyboardInterrupt, Lightning lets this through without making it exit status 1."""


class StopRequest:
    """The signal that has asked training to stop, if any."""

    def __init__(self) -> None:
        self._signal = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        """A signal ends this block as it would have ended the program: by KeyboardInterrupt, or with status 143."""
        before = self.listen()
        try:
            yield
        except _Stop:
            pass
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)
        if self._signal:
            raise KeyboardInterrupt if self._signal == signal.SIGINT else SystemExit(128 + self._signal)

    def listen(self) -> dict[int, Any]:
        """Take the signals over, and return their earlier handlers. Only the main thread can."""
        if threading.current_thread() is not threading.main_thread():
            return {}
        return {number: signal.signal(number, self._note) for number in _SIGNALS}

    def _note(self, number: int, frame: Any) -> None:
        impatient, self._signal = self._signal == number == signal.SIGINT, number
        if impatient:
            raise _Stop

    def is_made(self, trainer: lightning.Trainer) -> bool:
        """Whether any rank has had a signal. All ranks must ask at the same step."""
        if trainer.world_size > 1:
            own = torch.tensor(int(self._signal), device=trainer.strategy.root_device)
            agreed = int(trainer.strategy.reduce(own, reduce_op="max"))
            self._signal = agreed or self._signal
            return bool(agreed)
        return bool(self._signal)

    def stop(self) -> None:
        """Leave the `listening` block."""
        raise _Stop


def outlast_signals(worker: int) -> None:
    """For a loader process. A scheduler signals a job's every process, and the checkpoint needs this one to the end."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(_SECONDS_FOR_WORKERS))
