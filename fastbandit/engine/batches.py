"""Plays many trials, batch by batch on threads, and grades their answers."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import partial

import numpy as np

from fastbandit import checks
from fastbandit.contract.procedures import LoopProcedure
from fastbandit.engine.drivers import Driver
from fastbandit.engine.grading import Grades, grade
from fastbandit.engine.memory import pinned_heap
from fastbandit.engine.results import Trials
from fastbandit.kernels.runtime.types import Floats
from fastbandit.protocol.helpers import Helpers

_LEAST_SECONDS_A_SHARE = 0.005  # Less work than this is not worth a thread.
_MOST_WORKERS = 4096


def worker_count(workers: int | None) -> int:
    """The number of threads for a user's `workers`. None gives the cores that may be used."""
    if workers is not None:
        return checks.whole("workers", workers, 1, _MOST_WORKERS)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Batches(Helpers):
    """Divides a simulation's `total` trials into batches, and plays those on several threads."""

    def __init__(
        self, driver: Driver, total: int, workers: int, cancelled: threading.Event | None,
        play: Callable[[slice, Helpers], None], progress: Callable[[int, int], object],
    ) -> None:  # fmt: skip
        super().__init__(workers if driver.gains_from_threads else 1, cancelled)
        self._driver, self._total, self._play, self._progress = driver, total, play, progress
        self._handed_out = self._done = self._reported = 0
        self._counting, self._caller = threading.Lock(), threading.get_ident()
        self._threads: list[threading.Thread] = []

    def play_all(self) -> None:
        """Play every trial of the job. Only the calling thread reports progress."""
        try:
            self._play_from(self._next_rows())
            self.wait_for(self._threads)
        except BaseException as error:
            self.error = self.error or error
            if not isinstance(error, CancelledError):
                raise
        if self.error is not None:
            raise self.error

    def check_in(self) -> None:
        """Raise if the job is to stop. If not, report progress and give spare threads a batch."""
        super().check_in()
        if self._done > self._reported and threading.get_ident() == self._caller:
            self._reported = self._done
            self._progress(self._reported, self._total)
        while self.spare and (rows := self._next_rows()):
            self._threads.append(self.start(partial(self._play_from, rows)))

    def _next_rows(self) -> slice | None:
        """The next batch's trials: at most an even part of those left, unless that is tiny."""
        with self._counting:
            start, left = self._handed_out, self._total - self._handed_out
            least = int(self._done * _LEAST_SECONDS_A_SHARE / max(self.seconds, 1e-9))
            share = max(-(-left // (self.spare + 1)), least)
            size = max(self._driver.batch_size, self._driver.long_batch_size)
            self._handed_out += min(share, size, left)
            return slice(start, self._handed_out) if left else None

    def _play_from(self, rows: slice | None) -> None:
        """Play the batch of trials `rows` on this thread, then more batches until none is left."""
        with ExitStack() as stack:
            is_pinned = False
            while rows:
                self.check_in()
                if not is_pinned and rows.stop - rows.start > self._driver.batch_size:
                    stack.enter_context(pinned_heap())
                    is_pinned = True
                self._play(rows, self)
                with self._counting:
                    self._done += rows.stop - rows.start
                rows = self._next_rows()


def _empty_grades(*shape: int) -> Grades:
    return Grades(np.empty(shape), np.empty(shape, dtype=bool), np.empty(shape), np.empty(shape))


def play_graded(
    driver: Driver, numbers: range, workers: int, report: Callable[[int, int], object],
    cancelled: threading.Event | None = None,
) -> Trials:  # fmt: skip
    """Play and grade the trials with these numbers, on at most `workers` threads."""
    (procedure, arms, rewards, _), options, total = driver.inputs, driver.options, len(numbers)
    goal, checkpoints = procedure.goal, options.limits.checkpoints
    slots = procedure.memory_slots if isinstance(procedure, LoopProcedure) else 0
    final, at_checkpoints = _empty_grades(total, 1), _empty_grades(total, len(checkpoints))
    grades = {name: figure[:, 0] for name, figure in final._asdict().items()}
    if checkpoints:
        grades |= {f"{name}_at": figure for name, figure in at_checkpoints._asdict().items()}
    trials = Trials(
        selected=np.empty((total, goal.most_chosen), dtype=np.int32),
        pulls=np.empty(total, dtype=np.int64),
        rounds=np.empty(total, dtype=np.int64),
        status_codes=np.empty(total, dtype=np.uint8),
        history=[()] * total if options.history else None,
        allocation=np.empty((total, arms.n), np.int64) if options.allocation else None,
        numbers=numbers,
        memory=np.empty((total, slots)) if slots else None,
        seed=options.seed,
        guarantee=goal.guarantee,
        checkpoints=np.array(checkpoints) if checkpoints else None,
        **grades,
    )
    last: tuple[Floats, Floats, Floats] | None = None  # True means, signed, and their targets.

    def play(rows: slice, helpers: Helpers) -> None:
        nonlocal last
        outcomes, source = driver.play(numbers[rows], helpers)
        means = source.means
        assert means is not None
        known = last
        if known is None or known[0] is not means:
            turned = -means if rewards.minimize else means
            last = known = means, turned, goal.question.targets(turned, rewards)
        answers = [(outcomes.selected[:, None], final), (outcomes.selected_at, at_checkpoints)]
        for selected, figures in answers:
            if selected is not None:
                out = Grades._make(figure[rows] for figure in figures)
                grade(goal.question, selected, *known[1:], rewards.span, out)
        for name, part in vars(outcomes).items():
            if (whole := getattr(trials, name, None)) is not None:
                whole[rows] = part

    _Batches(driver, total, workers, cancelled, play, report).play_all()
    return trials
