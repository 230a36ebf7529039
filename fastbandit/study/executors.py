"""Chooses where parts are played: local threads, a user's executor, or a Dask cluster."""

import sys
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

from fastbandit.engine.threads import worker_count
from fastbandit.study.workers import Workers


@contextmanager
def workers_for(executor: object, threads: int | None = None) -> Iterator[Workers]:
    """The workers for a user's `executor` argument. Only our own threads are shut down after."""
    if executor is None:
        pool = ThreadPoolExecutor(worker_count(threads))
        try:
            yield Workers(pool)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return
    client = getattr(executor, "_client", executor)  # Dask's own executor keeps its client there.
    workers: Workers
    if "distributed" in sys.modules and isinstance(client, sys.modules["distributed"].Client):
        from fastbandit.study.cluster import Cluster  # noqa: PLC0415 - needs the dask extra

        workers = Cluster(client)
    elif isinstance(executor, Executor):
        workers = Workers(executor)
    else:
        raise TypeError(
            f"executor must be None, an Executor or a Dask Client, got {executor!r:.80}"
        )
    try:
        yield workers
    finally:
        workers.close()
