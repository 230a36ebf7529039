"""Runs a compiled sequential loop in spells, so that it can be interrupted between them."""

from collections.abc import Callable

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.base import SequentialRun
from fastbandit.algorithms.batch import Limits, Status
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.kernels.sequential.tournament import DONE, PULLS, ROUNDS, TALLY_SIZE
from fastbandit.protocol.sets import UNKNOWN


class Spells:
    """The counts of one trial, and its limits."""

    def __init__(self, n: int, limits: Limits, default_pulls: int) -> None:
        self.most_pulls = min(
            default_pulls if limits.pulls is None else limits.pulls, checks.MOST_PULLS_OF_AN_ARM
        )
        self.most_rounds = checks.MOST_PULLS if limits.rounds is None else limits.rounds
        self.sums, self.counts = np.zeros(n), np.zeros(n)
        self.tally: Counts = np.zeros(TALLY_SIZE, dtype=np.int64)

    def run(
        self,
        spell: Callable[[], bool],
        checkpoint: Callable[[], None],
        preference: Floats,
        opening_rounds: int,
    ) -> SequentialRun:
        """Call `spell` until it says that the trial is over. Its first call pulls every arm."""
        if self.most_rounds < opening_rounds:
            status = Status.ROUND_LIMIT
        elif self.most_pulls < self.sums.size:
            status = Status.PULL_LIMIT
        else:
            while not spell():
                checkpoint()
            at_round_limit = self.tally[ROUNDS] >= self.most_rounds
            stopped = Status.ROUND_LIMIT if at_round_limit else Status.PULL_LIMIT
            status = Status.FINISHED if self.tally[DONE] else stopped
        estimates = np.full(self.sums.size, UNKNOWN)
        np.divide(self.sums, self.counts, out=estimates, where=self.counts > 0)
        pulls, rounds = self.tally[[PULLS, ROUNDS]].tolist()
        return SequentialRun(preference, estimates, pulls, rounds, status)
