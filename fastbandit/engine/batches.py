"""Plays many trials, batch by batch, and gathers their graded outcomes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastbandit.engine.drivers import Driver, Options, Pairing
from fastbandit.engine.grading import best_means, grade
from fastbandit.engine.results import RoundRecord
from fastbandit.engine.threads import play_all
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Ids


@dataclass(frozen=True, eq=False)
class GradedTrials:
    """Arrays with a row for each trial. `Trials` describes them."""

    selected: Ids
    pulls: Counts
    rounds: Counts
    regret: Floats
    correct: Flags
    status: NDArray[np.uint8]
    history: list[tuple[RoundRecord, ...]] | None
    allocation: Counts | None

    @classmethod
    def empty(cls, total: int, pairing: Pairing, options: Options) -> Self:
        """Room for `total` trials."""
        return cls(
            selected=np.empty((total, pairing.procedure.goal.k), dtype=np.int32),
            pulls=np.empty(total, dtype=np.int64),
            rounds=np.empty(total, dtype=np.int64),
            regret=np.empty(total),
            correct=np.empty(total, dtype=bool),
            status=np.empty(total, dtype=np.uint8),
            history=[()] * total if options.history else None,
            allocation=np.empty((total, pairing.arms.n), np.int64) if options.allocation else None,
        )


def play_graded(
    driver: Driver, numbers: range, workers: int, report: Callable[[int, int], object]
) -> GradedTrials:
    """Play the trials with these numbers on `workers` threads."""
    goal, rewards = driver.pairing.procedure.goal, driver.pairing.rewards
    out = GradedTrials.empty(len(numbers), driver.pairing, driver.options)
    last: tuple[Floats, Floats, Floats] | None = None  # True means, turned, and their best k.

    def play(rows: slice) -> None:
        nonlocal last
        outcome, means = driver.play(numbers[rows])
        assert means is not None
        known = last
        if known is None or known[0] is not means:
            turned = -means if rewards.minimize else means
            last = known = means, turned, best_means(turned, goal.k)
        out.regret[rows], out.correct[rows] = grade(
            goal, rewards.span, outcome.selected, *known[1:]
        )
        out.selected[rows], out.status[rows] = outcome.selected, outcome.status
        out.pulls[rows], out.rounds[rows] = outcome.pulls, outcome.rounds
        if out.history is not None and outcome.history is not None:
            out.history[rows] = outcome.history
        if out.allocation is not None and outcome.allocation is not None:
            out.allocation[rows] = outcome.allocation.reshape(outcome.pulls.size, -1)

    play_all(driver, len(numbers), workers, play, report)
    return out
