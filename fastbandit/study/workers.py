"""Plays parts on an executor."""

from concurrent.futures import Executor, Future

from fastbandit.engine.threads import worker_count
from fastbandit.study.cells import Instance
from fastbandit.study.parts import Task, Totals, play_part


class Workers:
    """Any `concurrent.futures.Executor`."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def slots(self) -> int:
        """How many parts can be played at once."""
        return int(getattr(self._executor, "_max_workers", None) or worker_count(None))

    def submit(self, task: Task, instance: Instance) -> Future[tuple[bytes, Totals]]:
        """Start a part."""
        return self._executor.submit(play_part, task, instance.arms)

    def close(self) -> None:
        """Take back whatever was sent ahead."""
