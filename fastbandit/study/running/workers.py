"""Simulates a study's trials on local threads, or on a user's `concurrent.futures` executor."""

import ctypes
import sys
import threading
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor

import cloudpickle

from fastbandit.arms.base import Arms, info_of
from fastbandit.compiler.code_reading import digest_of_users_code
from fastbandit.contract.algorithm import Algorithm
from fastbandit.engine.batches import worker_count
from fastbandit.study.running.cells import Instance
from fastbandit.study.storage.parts import PartSummary, Task, play_part

_SECONDS_TO_STOP = 0.5


def _code_of(arms: Arms) -> list[str]:
    """The strings that identify a set of arms, including a hash of any user's reward function."""
    return [part for part in info_of(arms).identity() if isinstance(part, str)]


def packed(task: Task, instance: Instance, with_arms: bool) -> bytes:
    """Pickle a task (a range of trials) for another process, with any user's code that it needs."""
    arms, python = instance.arms if with_arms else None, sys.implementation.cache_tag
    return bytes(cloudpickle.dumps((task, arms, _code_of(instance.arms), python)))


def play_packed_part(part: bytes, arms: Arms | None = None) -> tuple[bytes, PartSummary]:
    """Unpickle a range of trials in a worker and simulate it, on `arms` if those came separately.

    A module that the worker imported may have been edited since, so its code is checked first.
    """
    task, packed_arms, code_of_arms, python = cloudpickle.loads(part)
    arms, code = arms or packed_arms, task.record["code"]
    if python == sys.implementation.cache_tag and (
        (code and digest_of_users_code(task.algorithm) != code["digest"])
        or _code_of(arms) != code_of_arms
    ):
        raise RuntimeError(
            f"a worker has other code for {task.record['algorithm']} or for its arms. If a module "
            "has been edited since the worker imported it, start the workers again"
        )
    return play_part(task, arms)


class Workers:
    """Sends a study's tasks to any `concurrent.futures.Executor`, such as a process pool."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def slots(self) -> int:
        """How many tasks the executor can run at once."""
        return int(getattr(self._executor, "_max_workers", None) or worker_count(None))

    def submit(self, task: Task, instance: Instance) -> Future[tuple[bytes, PartSummary]]:
        """Start a task. Its future gives the trials as a Parquet file, and their totals."""
        return self._executor.submit(play_packed_part, packed(task, instance, with_arms=True))

    def close(self) -> None:
        """Release what the study has put on the workers. A plain executor holds nothing."""


class Threads(Workers):
    """Runs a study's tasks on a thread pool, or on a new one for None, and can cancel them."""

    def __init__(self, executor: ThreadPoolExecutor | None) -> None:
        super().__init__(executor or ThreadPoolExecutor(worker_count(None)))
        self._owns_executor = executor is None
        self._cancelled, self._lock = threading.Event(), threading.Condition()
        self._in_users_python: set[int] = set()

    def submit(self, task: Task, instance: Instance) -> Future[tuple[bytes, PartSummary]]:
        """Start a task on a thread. Its future gives a Parquet file of trials, and their totals."""
        return self._executor.submit(self._play, task, instance.arms)

    def _play(self, task: Task, arms: Arms) -> tuple[bytes, PartSummary]:
        has_play = type(task.algorithm).play is not Algorithm.play
        if task.record["code"] and (has_play or not task.algorithm.compiled):
            with self._lock:
                self._in_users_python.add(threading.get_ident())
        try:
            return play_part(task, arms, self._cancelled)
        finally:
            with self._lock:
                self._in_users_python.discard(threading.get_ident())
                self._lock.notify()

    def close(self) -> None:
        """Cancel all tasks at their next round, and interrupt any stuck in a user's code."""
        self._cancelled.set()
        if self._owns_executor:
            self._executor.shutdown(wait=False)
        with self._lock:
            self._lock.wait_for(lambda: not self._in_users_python, _SECONDS_TO_STOP)
            for thread in map(ctypes.c_ulong, self._in_users_python):
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(CancelledError))
