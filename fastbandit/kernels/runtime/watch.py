"""Detects when numba compiles, to tell the user and to leave that time out of measurements."""

import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import event

_COARSE_TICK = 1 / 64  # Windows counts processor time in such steps, though it claims finer ones.


def _clocks() -> Any:
    """The array [this thread's CPU time, wall-clock time], in seconds."""
    return np.array([time.thread_time(), time.perf_counter()])


class _CompilerTime(threading.local, event.Listener):
    """Adds up, for each thread, the time that numba spends compiling or loading cached code."""

    depth, seconds = 0, 0.0

    def on_start(self, _event: Any) -> None:
        self.depth += 1
        if self.depth == 1:
            self._since = _clocks()

    def on_end(self, _event: Any) -> None:
        if self.depth == 1:
            self.seconds += _clocks() - self._since
        self.depth = max(self.depth - 1, 0)


_COMPILER_TIME = _CompilerTime()
event.register("numba:compiler_lock", _COMPILER_TIME)


class WorkStopwatch:
    """Measures the time that this thread works, leaving out the time that numba compiles."""

    def __init__(self) -> None:
        self._start = _clocks() - _COMPILER_TIME.seconds

    def seconds(self) -> float:
        """CPU seconds since the start, or wall-clock seconds if too few for the CPU clock."""
        processor, passed = _clocks() - _COMPILER_TIME.seconds - self._start
        return float(
            passed if passed < 4 * _COARSE_TICK or processor <= 0 else min(processor, passed)
        )


_ANNOUNCEMENTS: list[Callable[[], object]] = []


def on_first_compilation(announce: Callable[[], object]) -> None:
    """Have `announce` called once, when code is first missing from the cache and must compile."""
    _ANNOUNCEMENTS.append(announce)


def note_compilation() -> None:
    """Run, once, the callbacks that announce a compilation. The caller holds numba's lock."""
    while _ANNOUNCEMENTS:
        _ANNOUNCEMENTS.pop()()
