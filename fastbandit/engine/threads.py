"""Shares the batches of a simulation among threads.

The threads live for one call. That, and having no parallel kernels, keeps `fork` safe.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from fastbandit import checks
from fastbandit.engine.drivers import Driver

_SECONDS_BETWEEN_REPORTS = 0.1
_MOST_WORKERS = 4096


def worker_count(workers: int | None) -> int:
    """Check `workers`, which defaults to the cores that this process may use."""
    if workers is not None:
        return checks.whole("workers", workers, 1, _MOST_WORKERS)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _BatchQueue:
    """Hands out rows in batches of the size that the driver asks for."""

    def __init__(self, driver: Driver, total: int, workers: int) -> None:
        self._driver, self._total = driver, total
        self._fair_share = -(-total // workers)
        self._lock = threading.Lock()
        self._started = self.done = 0

    def work(self, play: Callable[[slice], None], report: Callable[[], None]) -> None:
        """Play batches until none is left."""
        while not self._driver.cancelled.is_set():
            with self._lock:
                start = self._started
                size = min(self._driver.batch_size, self._fair_share, self._total - start)
                self._started += size
            if size == 0:
                return
            play(slice(start, start + size))
            with self._lock:
                self.done += size
            report()


def play_all(
    driver: Driver,
    total: int,
    workers: int,
    play: Callable[[slice], None],
    progress: Callable[[int, int], object],
) -> None:
    """Call `play` on slices that cover `total` rows, and `progress` from this thread."""
    queue = _BatchQueue(driver, total, workers)

    def report() -> None:
        progress(queue.done, total)

    if workers == 1:
        queue.work(play, report)
        return
    pool = ThreadPoolExecutor(workers)
    try:
        pending = {pool.submit(queue.work, play, lambda: None) for _ in range(workers)}
        while pending:
            ended, pending = wait(pending, _SECONDS_BETWEEN_REPORTS, FIRST_EXCEPTION)
            for future in ended:
                future.result()
            report()
    except BaseException:
        driver.cancelled.set()  # The threads stop at their next round, or once they have compiled.
        pool.shutdown(wait=False)
        raise
    pool.shutdown()
