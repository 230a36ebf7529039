"""Keeps two runs of one experiment from both paying for its pulls."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path


@contextmanager
def only_run(experiment: Path | None) -> Iterator[None]:
    """Hold a lock on a file beside it, which ends with the process.

    The lock is SQLite's, as that also parts threads, and is not inherited by a pool's workers.
    """
    if experiment is None:
        yield
        return
    path = Path(f"{experiment}-run")
    path.touch()
    before = path.stat()
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as lock:
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            is_ours = os.path.samestat(before, path.stat())  # Or another run came and went.
        except (sqlite3.OperationalError, FileNotFoundError):
            is_ours = False
        if not is_ours:
            raise RuntimeError(
                f"{experiment} is being run elsewhere, and both would pay for the same pulls. Wait "
                "for that run, or end it. To make more calls at once, give one run an executor"
            )
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()
