"""Plays many trials, batch by batch on threads, and grades their answers.

The threads live for one call. That, and having no parallel kernels, keeps `fork` safe.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress

import numpy as np

from fastbandit import checks
from fastbandit.contract.procedures import LoopProcedure
from fastbandit.engine.drivers import Driver
from fastbandit.engine.results import Trials
from fastbandit.kernels.runtime.types import Floats

_SECONDS_ALONE = 0.02
_SECONDS_BETWEEN_REPORTS = 0.1
_MOST_WORKERS = 4096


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
    """Call `play` on slices that cover `total` rows, and `progress` from this thread.

    This thread begins alone. Others join only a job of several batches that is not soon over.
    """
    lock, started, done, sharing = threading.Lock(), 0, 0, 1
    is_handed_out = threading.Event()

    def work(is_helper: bool) -> None:
        """Play batches, of the size that the driver asks for, until none is left."""
        nonlocal started, done
        while not driver.cancelled.is_set():
            with lock:
                size = min(driver.batch_size, -(-total // sharing), total - started)
                start, started = started, started + size
            if start + size == total:
                is_handed_out.set()
            if size == 0:
                return
            play(slice(start, start + size))
            with lock:
                done += size
            if not is_helper:
                progress(done, total)

    def help_out(helpers: int) -> None:
        """Each helper starts the next, so a short job pays for only one."""
        nonlocal sharing
        if is_handed_out.wait(_SECONDS_ALONE if sharing == 1 else 0):
            return
        try:
            sharing = workers
            if helpers > 1:
                start_helper(helpers - 1)
            work(is_helper=True)
        except BaseException as error:  # noqa: BLE001 - the calling thread raises it
            errors.append(error)
            driver.cancelled.set()

    def start_helper(helpers: int) -> None:
        thread = threading.Thread(target=help_out, args=[helpers])
        thread.start()
        threads.append(thread)

    errors: list[BaseException] = []
    threads: list[threading.Thread] = []
    if workers == 1 or total <= driver.batch_size or not driver.gains_from_threads:
        work(is_helper=False)
        return
    try:
        start_helper(workers - 1)
        with suppress(CancelledError):
            work(is_helper=False)
        while alive := [thread for thread in threads if thread.is_alive()]:
            alive[0].join(_SECONDS_BETWEEN_REPORTS)
            progress(done, total)
    except BaseException:
        driver.cancelled.set()  # The threads stop at their next round, or once they have compiled.
        is_handed_out.set()
        raise
    if driver.cancelled.is_set():
        raise errors[0] if errors else CancelledError
    progress(done, total)


def play_graded(
    driver: Driver, numbers: range, workers: int, report: Callable[[int, int], object]
) -> Trials:
    """Play the trials with these numbers on `workers` threads."""
    (procedure, arms, rewards), options, total = driver.inputs, driver.options, len(numbers)
    goal, checkpoints = procedure.goal, options.limits.checkpoints
    slots = procedure.memory_slots if isinstance(procedure, LoopProcedure) else 0
    trials = Trials(
        selected=np.empty((total, goal.most_chosen), dtype=np.int32),
        pulls=np.empty(total, dtype=np.int64),
        rounds=np.empty(total, dtype=np.int64),
        status_codes=np.empty(total, dtype=np.uint8),
        history=[()] * total if options.history else None,
        allocation=np.empty((total, arms.n), np.int64) if options.allocation else None,
        regret=np.empty(total),
        correct=np.empty(total, dtype=bool),
        numbers=numbers,
        memory=np.empty((total, slots)) if slots else None,
        seed=options.seed,
        guarantee=goal.guarantee,
        checkpoints=np.array(checkpoints) if checkpoints else None,
        regret_at=np.empty((total, len(checkpoints))) if checkpoints else None,
        correct_at=np.empty((total, len(checkpoints)), dtype=bool) if checkpoints else None,
    )
    last: tuple[Floats, Floats, Floats] | None = None  # True means, turned, and their targets.

    def play(rows: slice) -> None:
        nonlocal last
        outcomes, source = driver.play(numbers[rows])
        means = source.means
        assert means is not None
        known = last
        if known is None or known[0] is not means:
            turned = -means if rewards.minimize else means
            last = known = means, turned, goal.question.targets(turned, rewards)
        for selected, regret, correct in [
            (outcomes.selected[:, None], trials.regret[:, None], trials.correct[:, None]),
            (outcomes.selected_at, trials.regret_at, trials.correct_at),
        ]:
            if selected is not None and regret is not None and correct is not None:
                regret[rows], correct[rows] = goal.question.grade(
                    selected, *known[1:], rewards.span
                )
        for name, part in vars(outcomes).items():
            if (whole := getattr(trials, name, None)) is not None:
                whole[rows] = part

    play_all(driver, total, workers, play, report)
    return trials
