"""Runs what a study still lacks."""

import heapq
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import AbstractContextManager
from typing import Any

from fastbandit import checks
from fastbandit.algorithms.base import Algorithm
from fastbandit.arms.base import Arms
from fastbandit.protocol.limits import Limits
from fastbandit.reporting.progress import Progress, Reporter, progress_reporter
from fastbandit.study.backlog import Backlog
from fastbandit.study.cells import Cell, grid
from fastbandit.study.executors import workers_for
from fastbandit.study.folder import Folder
from fastbandit.study.instances import instances_of
from fastbandit.study.manifest import EnrolledCell
from fastbandit.study.parts import Task
from fastbandit.study.results import Results, save_summary
from fastbandit.study.workers import Workers

_PARTS_IN_FLIGHT_A_SLOT = 2
_SECONDS_BETWEEN_REPORTS = 0.25


class CellError(RuntimeError):
    """Some cells raised an exception. The others were finished."""


def run(
    algorithms: Iterable[Algorithm],
    arms: Iterable[Arms] | Mapping[Any, Arms],
    *,
    trials: int,
    seed: int = 0,
    out: str | os.PathLike[str],
    executor: Executor | None = None,
    progress: Progress = False,
    minimize: bool = False,
    max_pulls: int | None = None,
    max_rounds: int | None = None,
    afresh: bool = False,
) -> Results:
    """Run every algorithm on every set of arms, doing only what the folder `out` still lacks.

    A cell's trials are those of `simulate(algorithm, arms, trials=trials, rng=seed)`.

    Args:
        algorithms: Built-in algorithms, or your own.
        arms: A list, or a dict by label.
        trials: For each cell.
        seed: An integer. A folder keeps to the seed that it was made with.
        out: The folder, which is made if need be.
        executor: Any `concurrent.futures.Executor`, or a Dask client. By default, local threads.
        progress: True for a bar on a terminal, or a function of (trials done, trials in all).
        minimize: Whether the lowest means are the best.
        max_pulls: Stop a trial before any round that would pass this.
        max_rounds: The same for rounds.
        afresh: Play again the cells that cannot be continued, such as those of a changed algorithm.
    """
    instances = instances_of(arms, checks.flag("minimize", minimize))
    cells = grid(algorithms, instances, Limits.checked(max_pulls, max_rounds))
    trials = checks.whole("trials", trials, 1, checks.MOST_TRIALS)
    seed = checks.whole("seed", seed, 0)
    afresh = checks.flag("afresh", afresh)
    return run_cells(
        dict.fromkeys(cells, trials), seed, None, out, workers_for(executor), progress, afresh
    )


def run_cells(
    cells: Mapping[Cell, int],
    seed: int,
    spec: str | None,
    out: str | os.PathLike[str],
    workers_context: AbstractContextManager[Workers],
    progress: Progress,
    afresh: bool,
) -> Results:
    """Give each cell its trials. However it ends, the folder keeps every finished part."""
    folder, reporter = Folder(out), progress_reporter(progress, "trials")
    with workers_context as workers, folder.locked(), reporter as report:
        backlogs = _enrol(folder, cells, seed, spec, afresh)
        try:
            failures = _work_off(backlogs, seed, workers, folder, report)
        except KeyboardInterrupt:
            save_summary(Results(out))
            raise
        results = Results(out)
        save_summary(results)
    for failed, error in failures.items():
        raise CellError(
            f"{len(failures)} cell(s) failed, and all other work is kept in {out}. The first was "
            f"{failed}: {type(error).__name__}: {error}"
        ) from error
    return results


def _enrol(
    folder: Folder, cells: Mapping[Cell, int], seed: int, spec: str | None, afresh: bool
) -> list[Backlog]:
    """Add the cells to the folder, all or none, and return what each has left to do."""
    finished, manifest = folder.parts(), folder.manifest_or_new(seed)
    manifest.note_run(seed, spec)
    enrolled: dict[str, tuple[EnrolledCell, int]] = {}
    for cell, trials in zip(manifest.relabelled(list(cells)), cells.values(), strict=True):
        done = sum(len(part) for part, _ in finished[manifest.id_of(cell)])
        own = manifest.enrol(cell, trials, done, afresh)
        enrolled.setdefault(own.id, (own, trials))
    for own, _ in enrolled.values():
        if own.afresh:
            folder.set_aside(own.id)
            finished[own.id].clear()
    folder.write_manifest(manifest)
    return [Backlog(own, trials, finished[own.id]) for own, trials in enrolled.values()]


def _work_off(
    backlogs: list[Backlog], seed: int, workers: Workers, folder: Folder, report: Reporter
) -> dict[Cell, BaseException]:
    """Start parts of the cell that is least far along, so that a partial study shows them all."""
    queue = [(-own.unstarted, at) for at, own in enumerate(backlogs) if own.unstarted]
    heapq.heapify(queue)
    pending: dict[Future[Any], tuple[Backlog, range]] = {}
    failures: dict[Cell, BaseException] = {}
    try:
        while True:
            while queue and len(pending) < _PARTS_IN_FLIGHT_A_SLOT * workers.slots():
                _, at = heapq.heappop(queue)
                backlog, (id, record, cell, _) = backlogs[at], backlogs[at].cell
                if cell not in failures:
                    trials = backlog.next_part(workers.slots())
                    task = Task(id, record, cell.algorithm, seed, trials)
                    pending[workers.submit(task, cell.instance)] = backlog, trials
                    if backlog.unstarted:
                        heapq.heappush(queue, (-backlog.unstarted, at))
            _report(backlogs, report)
            if not pending:
                return failures
            for future in wait(pending, _SECONDS_BETWEEN_REPORTS, FIRST_COMPLETED).done:
                backlog, trials = pending.pop(future)
                if (
                    error := OSError("it was cancelled")
                    if future.cancelled()
                    else future.exception()
                ):
                    failures.setdefault(backlog.cell.cell, error)
                else:
                    content, totals = future.result()
                    folder.write_part(backlog.cell.id, trials, content)
                    backlog.finish(totals)
    finally:
        for future in pending:
            future.cancel()


def _report(backlogs: list[Backlog], report: Reporter) -> None:
    """Weigh each cell by its measured cost, so that the time left is about right."""
    costs = [own.seconds_a_trial for own in backlogs]
    usual = max((cost for cost in costs if cost), default=1.0)
    weighed = [(own, cost or usual) for own, cost in zip(backlogs, costs, strict=True)]
    share = sum(own.done * w for own, w in weighed) / sum(own.trials * w for own, w in weighed)
    report(sum(own.done for own in backlogs), sum(own.trials for own in backlogs), share)
