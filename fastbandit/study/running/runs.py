"""`study.run`: simulates the trials that a study's folder lacks, and stores them as they finish."""

import heapq
import math
import os
import sys
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from fastbandit import checks
from fastbandit.arms.base import Arms
from fastbandit.contract.algorithm import Algorithm, checked_algorithm
from fastbandit.protocol.interrupts import HeldInterrupt
from fastbandit.protocol.limits import Limits
from fastbandit.reporting.progress_bar import ProgressOption, Reporter, progress_reporter
from fastbandit.reporting.text import csv_bytes
from fastbandit.study.analysis.results import Results, stored_summary
from fastbandit.study.analysis.tables import flattened
from fastbandit.study.running.cells import Cell, instances_of
from fastbandit.study.running.enrolment import Backlog, enrol
from fastbandit.study.running.spec import Spec
from fastbandit.study.running.workers import Threads, Workers
from fastbandit.study.storage.folder import Folder

_PARTS_IN_FLIGHT_A_SLOT = 2
_SECONDS_BETWEEN_REPORTS = 0.25
_SECONDS_A_CELL = 2e-4


def run(
    algorithms: Iterable[Algorithm],
    arms: Iterable[Arms] | Mapping[Any, Arms],
    *,
    trials: int,
    seed: int = 0,
    out: str | os.PathLike[str],
    executor: Executor | None = None,
    progress: ProgressOption = False,
    minimize: bool = False,
    max_pulls: int | None = None,
    max_rounds: int | None = None,
    checkpoints: Iterable[int] | None = None,
    afresh: bool = False,
) -> Results:
    """Simulate every algorithm on every set of arms, and store the trials in the folder `out`.

    Each pair is a cell, whose trials are those of `simulate(algorithm, arms, rng=seed)`. Trials
    that the folder already has are not played again.

    Args:
        algorithms: Built-in algorithms, or your own.
        arms: A list of sets of simulated arms, or a dict of them by label.
        trials: The number of trials for each cell.
        seed: An integer. A folder can be continued only with the seed that it was made with.
        out: The study's folder, which is made if it does not exist.
        executor: Any `concurrent.futures.Executor`, or a Dask client. By default, local threads.
        progress: True for a bar on a terminal, or a function of (trials done, trials in all).
        minimize: Whether the lowest means are the best.
        max_pulls: Stop a trial before any round that would take it past this many pulls.
        max_rounds: Stop a trial after this many rounds.
        checkpoints: Increasing numbers of pulls, at which each trial's answer is also graded.
        afresh: Restart the cells that cannot be continued, such as those of an edited algorithm.

    Returns:
        The `Results` of all the cells in the folder, including those of earlier runs.

    Raises:
        ValueError: An argument is out of range, or the folder's trials cannot be continued.
        OSError: Another run is using the folder, or the folder cannot be written.
        RuntimeError: Some cell raised an exception. The other cells are finished first.
    """
    instances = instances_of(arms, checks.flag("minimize", minimize))
    limits = Limits.checked(max_pulls, max_rounds, checkpoints)
    given = algorithms if isinstance(algorithms, Iterable) else [algorithms]
    cells = [Cell(*pair, limits) for pair in product(map(checked_algorithm, given), instances)]
    if not cells:
        raise ValueError("a study needs at least one algorithm and one set of arms")
    trials = checks.whole("trials", trials, 1, checks.MOST_TRIALS)
    seed = checks.whole("seed", seed, 0)
    afresh = checks.flag("afresh", afresh)
    return run_spec(Spec(dict.fromkeys(cells, trials), seed), Path(out), executor, progress, afresh)


def _workers_of(executor: object) -> Workers:
    client = getattr(executor, "_client", executor)  # Dask's executor has no public client.
    if "distributed" in sys.modules and isinstance(client, sys.modules["distributed"].Client):
        from fastbandit.study.running.cluster import Cluster  # noqa: PLC0415 - needs the dask extra

        return Cluster(client, {} if executor is client else getattr(executor, "_kwargs", {}))
    if executor is None or isinstance(executor, ThreadPoolExecutor):
        return Threads(executor)
    if isinstance(executor, Executor):
        return Workers(executor)
    raise TypeError(f"executor must be None, an Executor or a Dask Client, got {executor!r:.80}")


def run_spec(
    spec: Spec, out: Path, executor: object, progress: ProgressOption, afresh: bool
) -> Results:
    """Simulate the trials of `spec` that the folder `out` lacks. An error loses no stored ones."""
    folder, reporter = Folder(out), progress_reporter(progress, "trials")
    with closing(_workers_of(executor)) as workers, folder.locked(), reporter as report:
        backlogs = enrol(folder, spec, afresh, workers)
        try:
            with HeldInterrupt() as interrupt:
                failures = _play_backlogs(backlogs, workers, folder, report, interrupt)
        except KeyboardInterrupt:
            _save_summary(folder)
            raise
        results = _save_summary(folder)
    if failures:
        failed, error = next(iter(failures.items()))
        raise RuntimeError(
            f"{len(failures)} cell(s) failed, and all other work is kept in {out}. The first was "
            f"{failed}: {type(error).__name__}: {error}"
        ) from error
    return results


def _save_summary(folder: Folder) -> Results:
    """Load a study, and write its `summary.csv` and, if it has checkpoints, `checkpoints.csv`."""
    _, rows = stored_summary(results := Results(folder.path))
    folder.write("summary.csv", csv_bytes(flattened(rows)))
    if points := [point for row in rows for point in row.at_each_checkpoint()]:
        folder.write("checkpoints.csv", csv_bytes(flattened(points)))
    return results


def _play_backlogs(
    backlogs: list[Backlog], workers: Workers, folder: Folder, report: Reporter,
    interrupt: HeldInterrupt,
) -> dict[Cell, BaseException]:  # fmt: skip
    """Simulate a study's missing trials, largest backlog first. Return any errors that occur."""
    queue = [(-backlog.unstarted, at) for at, backlog in enumerate(backlogs) if backlog.unstarted]
    heapq.heapify(queue)
    pending: dict[Future[Any], tuple[Backlog, range]] = {}
    failures: dict[Cell, BaseException] = {}
    reported = -math.inf
    try:
        while True:
            interrupt.raise_if_pressed()
            while queue and len(pending) < _PARTS_IN_FLIGHT_A_SLOT * workers.slots():
                _, at = heapq.heappop(queue)
                if (backlog := backlogs[at]).cell not in failures:
                    task = backlog.next_task(workers.slots())
                    pending[workers.submit(task, backlog.cell.instance)] = backlog, task.trials
                    if backlog.unstarted:
                        heapq.heappush(queue, (-backlog.unstarted, at))
            # Reporting progress visits every cell, so a larger study reports less often.
            if not pending or time.monotonic() > reported + _SECONDS_A_CELL * len(backlogs):
                _report(backlogs, report)
                reported = time.monotonic()
            if not pending:
                return failures
            for future in wait(pending, _SECONDS_BETWEEN_REPORTS, FIRST_COMPLETED).done:
                backlog, trials = pending.pop(future)
                if future.cancelled():
                    failures.setdefault(backlog.cell, OSError("a part was cancelled"))
                elif error := future.exception():
                    failures.setdefault(backlog.cell, error)
                else:
                    content, totals = future.result()
                    folder.write_part(backlog.whole.cell, trials, content)
                    backlog.finish(totals)
    finally:
        for future in pending:
            future.cancel()


def _report(backlogs: list[Backlog], report: Reporter) -> None:
    """Report a study's progress, weighting trials by their cost so that the time left is right."""
    usual = max(backlog.seconds_a_trial for backlog in backlogs) or 1.0
    costs = np.array([backlog.seconds_a_trial or usual for backlog in backlogs])
    done = [backlog.done for backlog in backlogs]
    planned = [len(backlog.whole.trials) for backlog in backlogs]
    report(sum(done), sum(planned), float(costs @ done / (costs @ planned)))
