"""Notices compilation, so that it can be announced, and left out of timings."""

import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import event

_COARSE_TICK = 1 / 64  # Windows counts processor time in such steps, though it claims finer ones.


def _clocks() -> Any:
    """This thread's processor time and the time that has passed."""
    return np.array([time.thread_time(), time.perf_counter()])


class _CompilerTime(event.Listener):
    """Adds up, for each thread, the time spent compiling and loading kernels."""

    def __init__(self) -> None:
        self.thread = threading.local()

    def on_start(self, _event: Any) -> None:
        state = self.thread.__dict__
        state["depth"] = state.get("depth", 0) + 1
        if state["depth"] == 1:
            state["since"] = _clocks()

    def on_end(self, _event: Any) -> None:
        state = self.thread.__dict__
        state["depth"] = max(state.get("depth", 0) - 1, 0)
        if state["depth"] == 0 and "since" in state:
            state["seconds"] = state.get("seconds", 0.0) + _clocks() - state.pop("since")


_COMPILER_TIME = _CompilerTime()
event.register("numba:compiler_lock", _COMPILER_TIME)


class WorkStopwatch:
    """Times this thread's work, less what goes on compiling."""

    def __init__(self) -> None:
        self._start = self._now()

    @staticmethod
    def _now() -> Any:
        return _clocks() - getattr(_COMPILER_TIME.thread, "seconds", 0.0)

    def seconds(self) -> float:
        """Processor time or, where that clock may be too coarse, the time that has passed."""
        processor, passed = self._now() - self._start
        return float(
            passed if passed < 4 * _COARSE_TICK or processor <= 0 else min(processor, passed)
        )


_ANNOUNCEMENTS: list[Callable[[], object]] = []


def on_first_compilation(announce: Callable[[], object]) -> None:
    """Call `announce` once, when a kernel or a rule is not in the cache and has to be compiled."""
    _ANNOUNCEMENTS.append(announce)


def note_compilation() -> None:
    """Make the announcements that are still to be made. The compiler's lock is held."""
    while _ANNOUNCEMENTS:
        _ANNOUNCEMENTS.pop()()
