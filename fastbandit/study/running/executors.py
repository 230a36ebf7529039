"""Chooses where parts are played: local threads, a user's executor, or a Dask cluster."""

import sys
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

from fastbandit.engine.batches import worker_count
from fastbandit.study.running.workers import Threads, Workers


@contextmanager
def workers_for(executor: object, threads: int | None = None) -> Iterator[Workers]:
    """The workers for a user's `executor` argument. Only our own threads are shut down after."""
    with ExitStack() as stack:
        if executor is None:
            executor = pool = ThreadPoolExecutor(worker_count(threads))
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        yield stack.enter_context(closing(_workers_of(executor)))


def _workers_of(executor: object) -> Workers:
    client = getattr(executor, "_client", executor)  # Dask's executor keeps these two to itself.
    if "distributed" in sys.modules and isinstance(client, sys.modules["distributed"].Client):
        from fastbandit.study.running.cluster import Cluster  # noqa: PLC0415 - needs the dask extra

        return Cluster(client, {} if executor is client else getattr(executor, "_kwargs", {}))
    if isinstance(executor, ThreadPoolExecutor):
        return Threads(executor)
    if isinstance(executor, Executor):
        return Workers(executor)
    raise TypeError(f"executor must be None, an Executor or a Dask Client, got {executor!r:.80}")
