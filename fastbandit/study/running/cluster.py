"""Simulates a study's trials on a Dask cluster, which need share no files with this machine."""

import ctypes
import os
import platform
import time
import uuid
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import distributed

from fastbandit.arms.base import Arms
from fastbandit.study.running.cells import Instance
from fastbandit.study.running.workers import Workers, packed, play_packed_part
from fastbandit.study.storage.parts import PartSummary, Task

_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_COUNTS = 2
_TRIES, _SECONDS_BETWEEN_TRIES = 10, 0.5

_TRIM_VARIABLE = "MALLOC_TRIM_THRESHOLD_"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
_KEPT_BYTES, _USUAL_MMAP_BYTES = 64 << 20, 128 << 10


def connect(address: str) -> Any:
    """A client of the Dask scheduler at `address`."""
    try:
        return distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(f"cannot reach a Dask scheduler at {address}: {error}") from None


class _ArmsPlugin(distributed.WorkerPlugin):  # type: ignore[misc]
    """A Dask plugin that holds a set of arms, so that every worker gets them once.

    A plugin also reaches workers that join later, and survives the loss of any worker.
    """

    def __init__(self, arms: Arms) -> None:
        self.arms = arms

    def setup(self, worker: Any) -> None:  # noqa: ARG002
        # Dask makes glibc release freed memory at once. The page faults would halve the speed.
        _set_allocator(_KEPT_BYTES, _KEPT_BYTES // 2)

    def teardown(self, worker: Any) -> None:  # noqa: ARG002
        _set_allocator(int(os.environ.get(_TRIM_VARIABLE, "0")), _USUAL_MMAP_BYTES)


def _set_allocator(trim_from: int, map_from: int) -> None:
    if _TRIM_VARIABLE in os.environ and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, trim_from)
        libc.mallopt(_M_MMAP_THRESHOLD, map_from)


def _play_on_sent_arms(task: bytes, plugin: str) -> tuple[bytes, PartSummary]:
    return play_packed_part(task, distributed.get_worker().plugins[plugin].arms)


class Cluster(Workers):
    """The workers of a Dask client. `options` are keywords for `Client.get_executor`."""

    def __init__(self, client: Any, options: dict[str, Any]) -> None:
        super().__init__(client.get_executor(**options | {"pure": False}))
        self._client = client
        self._plugins: dict[Instance, str] = {}
        self._threads, self._counted = 1, -float("inf")

    def slots(self) -> int:
        """The number of threads in the cluster, which is counted again every few seconds."""
        if time.monotonic() > self._counted + _SECONDS_BETWEEN_COUNTS:
            self._threads = max(sum(self._client.nthreads().values()), 1)
            self._counted = time.monotonic()
        return self._threads

    def submit(self, task: Task, instance: Instance) -> Future[tuple[bytes, PartSummary]]:
        """Start a task on the cluster, first sending its arms to the workers if they are new."""
        if instance not in self._plugins:
            self._plugins[instance] = name = f"fastbandit-{uuid.uuid4().hex}"
            for tries_left in reversed(range(_TRIES)):
                try:
                    self._client.register_plugin(_ArmsPlugin(instance.arms), name=name)
                    break
                except OSError:  # This fails until the scheduler notices that a worker has died.
                    if not tries_left:
                        raise
                    time.sleep(_SECONDS_BETWEEN_TRIES)
        part = packed(task, instance, with_arms=False)
        return self._executor.submit(_play_on_sent_arms, part, self._plugins[instance])

    def close(self) -> None:
        """Remove the study's arms from the Dask workers, if the cluster is still running."""
        for name in self._plugins.values():
            # If a worker has died, the call fails, but only after reaching all the live ones.
            if self._client.status == "running":
                with suppress(OSError, ValueError):
                    self._client.unregister_worker_plugin(name)
