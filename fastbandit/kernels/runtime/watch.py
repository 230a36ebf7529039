"""Notices compilation, so that it can be announced, and left out of timings."""

import threading
import time
from collections.abc import Callable
from typing import Any

from numba.core import event


class _Stopwatch(event.Listener):
    """Adds up, for each thread, the processor time spent compiling and loading kernels."""

    def __init__(self) -> None:
        self.thread = threading.local()

    def on_start(self, _event: Any) -> None:
        state = self.thread.__dict__
        state["depth"] = state.get("depth", 0) + 1
        if state["depth"] == 1:
            state["since"] = time.thread_time()

    def on_end(self, _event: Any) -> None:
        state = self.thread.__dict__
        state["depth"] = max(state.get("depth", 0) - 1, 0)
        if state["depth"] == 0 and "since" in state:
            state["seconds"] = state.get("seconds", 0.0) + time.thread_time() - state.pop("since")


_STOPWATCH = _Stopwatch()
event.register("numba:compiler_lock", _STOPWATCH)


def working_time() -> float:
    """This thread's processor time, in seconds, less what went on compiling."""
    return time.thread_time() - getattr(_STOPWATCH.thread, "seconds", 0.0)


class _FirstCompilationListener(event.Listener):
    def __init__(self, announce: Callable[[], object]) -> None:
        self._pending = [announce]

    def on_start(self, _event: Any) -> None:
        if self._pending:
            self._pending.pop()()

    def on_end(self, _event: Any) -> None:
        pass


def on_first_compilation(announce: Callable[[], object]) -> None:
    """Call `announce` once, when a kernel is not in the cache and has to be compiled."""
    event.register("numba:compile", _FirstCompilationListener(announce))
