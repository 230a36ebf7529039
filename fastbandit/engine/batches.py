"""Plays many trials, batch by batch on threads, and grades their answers.

The threads live for one call. That, and having no parallel kernels, keeps `fork` safe.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import numpy as np

from fastbandit import checks
from fastbandit.contract.procedures import Goal
from fastbandit.engine.drivers import Driver
from fastbandit.engine.results import Trials
from fastbandit.kernels.runtime.types import Flags, Floats, Ids
from fastbandit.protocol.sets import ArmSets

_SECONDS_BETWEEN_REPORTS = 0.1
_MOST_WORKERS = 4096
_SLACK = 1e-12  # So that a gap of exactly epsilon is not failed by rounding.


def worker_count(workers: int | None) -> int:
    """Check `workers`, which defaults to the cores that this process may use."""
    if workers is not None:
        return checks.whole("workers", workers, 1, _MOST_WORKERS)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def play_all(
    driver: Driver,
    total: int,
    workers: int,
    play: Callable[[slice], None],
    progress: Callable[[int, int], object],
) -> None:
    """Call `play` on slices that cover `total` rows, and `progress` from this thread."""
    lock, started, done = threading.Lock(), 0, 0

    def work() -> None:
        """Play batches, of the size that the driver asks for, until none is left."""
        nonlocal started, done
        while not driver.cancelled.is_set():
            with lock:
                size = min(driver.batch_size, -(-total // workers), total - started)
                start, started = started, started + size
            if size == 0:
                return
            play(slice(start, start + size))
            with lock:
                done += size
            if workers == 1:
                progress(done, total)

    if workers == 1:
        work()
        return
    pool = ThreadPoolExecutor(workers)
    try:
        pending = {pool.submit(work) for _ in range(workers)}
        while pending:
            ended, pending = wait(pending, _SECONDS_BETWEEN_REPORTS, FIRST_EXCEPTION)
            for future in ended:
                future.result()
            progress(done, total)
    except BaseException:
        driver.cancelled.set()  # The threads stop at their next round, or once they have compiled.
        pool.shutdown(wait=False)
        raise
    pool.shutdown()


def play_graded(
    driver: Driver, numbers: range, workers: int, report: Callable[[int, int], object]
) -> Trials:
    """Play the trials with these numbers on `workers` threads."""
    (procedure, arms, rewards), options, total = driver.inputs, driver.options, len(numbers)
    goal, checkpoints = procedure.goal, options.limits.checkpoints
    trials = Trials(
        selected=np.empty((total, goal.k), dtype=np.int32),
        pulls=np.empty(total, dtype=np.int64),
        rounds=np.empty(total, dtype=np.int64),
        status_codes=np.empty(total, dtype=np.uint8),
        history=[()] * total if options.history else None,
        allocation=np.empty((total, arms.n), np.int64) if options.allocation else None,
        regret=np.empty(total),
        correct=np.empty(total, dtype=bool),
        numbers=numbers,
        seed=options.seed,
        guarantee=goal.guarantee,
        checkpoints=np.array(checkpoints) if checkpoints else None,
        regret_at=np.empty((total, len(checkpoints))) if checkpoints else None,
        correct_at=np.empty((total, len(checkpoints)), dtype=bool) if checkpoints else None,
    )
    last: tuple[Floats, Floats, Floats] | None = None  # True means, turned, and their best k.

    def play(rows: slice) -> None:
        nonlocal last
        outcomes, means = driver.play(numbers[rows])
        assert means is not None
        known = last
        if known is None or known[0] is not means:
            turned = -means if rewards.minimize else means
            last = known = means, turned, best_means(turned, goal.k)
        for selected, regret, correct in [
            (outcomes.selected[:, None], trials.regret[:, None], trials.correct[:, None]),
            (outcomes.selected_at, trials.regret_at, trials.correct_at),
        ]:
            if selected is not None and regret is not None and correct is not None:
                regret[rows], correct[rows] = grade(goal, rewards.span, selected, *known[1:])
        for name, part in vars(outcomes).items():
            if (whole := getattr(trials, name, None)) is not None:
                whole[rows] = part

    play_all(driver, total, workers, play, report)
    return trials


def best_means(means: Floats, k: int) -> Floats:
    """The k highest of each row, ascending."""
    if k == 1:
        highest: Floats = means.max(axis=1, keepdims=True)
        return highest
    rows, n = means.shape  # np.partition is many times slower where most means are equal.
    everyone = ArmSets.shared(n, np.arange(n, dtype=np.int32), rows)
    best = everyone.scored(means.ravel(), np.zeros(rows, dtype=np.uint64)).top(k)
    return np.sort(best.values.reshape(rows, k), axis=1)


def grade(
    goal: Goal, span: float, selected: Ids, means: Floats, best: Floats
) -> tuple[Floats, Flags]:
    """The regret of (trials, answers, k) arms, and whether they keep the promise.

    Higher `means` are better.
    """
    if len(means) == 1:
        chosen = means[0].take(selected)
    else:
        chosen = np.take_along_axis(means[:, None], selected, 2)
    if goal.k > 1:
        chosen.sort(axis=2)
    # Reducing across long rows is far quicker than along short ones.
    shortfalls = np.subtract(best.T[:, :, None], chosen.transpose(2, 0, 1), order="C")
    regret = shortfalls.max(axis=0) if goal.k > 1 else shortfalls[0]
    promised = regret if goal.each_rank else shortfalls[0]
    scale = np.minimum(span, np.maximum(np.abs(best).max(axis=1, keepdims=True), 1.0))
    return regret, promised <= goal.epsilon + _SLACK * scale
