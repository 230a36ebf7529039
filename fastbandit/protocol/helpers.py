"""Threads that join a job once it has lasted a while, so that a short job pays for none.

They live for one call. That, and having no parallel kernels, keeps `fork` safe.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError

from fastbandit.protocol.interrupts import HeldInterrupt

_SECONDS_ALONE = 0.02
_SECONDS_BETWEEN_LOOKS = 0.1


class Helpers:
    """At most `workers` threads work at once, the calling thread included."""

    def __init__(self, workers: int = 1, cancelled: threading.Event | None = None) -> None:
        self._cancelled, self._lock = cancelled, threading.Lock()
        self._free, self._started = workers - 1, time.perf_counter()
        self.error: BaseException | None = None
        """The first that any thread met. The others stop when they next check in."""

    @property
    def seconds(self) -> float:
        """How long the job has lasted."""
        return time.perf_counter() - self._started

    @property
    def spare(self) -> int:
        """How many more threads may start now."""
        return self._free if self._free > 0 and self.seconds >= _SECONDS_ALONE else 0

    def check_in(self) -> None:
        """Each thread calls this every few moments. It raises if the job is to stop."""
        if self.error is not None or (self._cancelled and self._cancelled.is_set()):
            raise CancelledError

    def start(self, work: Callable[[], object]) -> threading.Thread:
        """Begin `work` on a new thread."""
        self._add_free(-1)
        with HeldInterrupt():
            thread = threading.Thread(target=self._help, args=[work])
            thread.start()
        return thread

    def wait_for(self, threads: Sequence[threading.Thread]) -> None:
        """Wait until these threads have ended, and let another work meanwhile."""
        self._add_free(1)
        for thread in threads:
            while thread.is_alive():
                self.check_in()
                thread.join(_SECONDS_BETWEEN_LOOKS)
        self._add_free(-1)
        self.check_in()

    def _help(self, work: Callable[[], object]) -> None:
        try:
            work()
        except BaseException as error:  # noqa: BLE001 - the calling thread raises it
            self.error = self.error or error
        finally:
            self._add_free(1)

    def _add_free(self, change: int) -> None:
        with self._lock:
            self._free += change
