"""Racing's per-arm table, with a confidence interval for every arm that still counts."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.racing.staged import passes as kernels
from fastbandit.algorithms.racing.staged.passes import Columns, Grid
from fastbandit.contract.procedures import Batch
from fastbandit.kernels.runtime.types import Flags, Floats, Ids, Words
from fastbandit.kernels.statistics import certificate
from fastbandit.protocol.rounds import Answer, Play, Query, RoundRequest, Sweep, pull
from fastbandit.protocol.sets import ArmSets
from fastbandit.statistics.arm_table import ArmTable


class IntervalCertificate(NamedTuple):
    """From a confidence interval for each arm. Every field has a row for each trial."""

    leaders: Ids
    """(trials, k) places among a trial's entries."""
    bar: Floats
    """The leaders' lowest lower bound."""
    rival: Floats
    """The other arms' highest upper bound."""

    @staticmethod
    def of(
        arms: ArmSets, lower: Floats, upper: Floats, k: int, streams: Words
    ) -> "IntervalCertificate":
        """For the k arms with the highest lower bounds. A trial without arms has no rival."""
        found = np.zeros((arms.trials, k), np.int32), np.empty(arms.trials), np.empty(arms.trials)
        certificate.certify(arms.offsets, arms.arms, lower, upper, streams, np.empty(k), *found)
        return IntervalCertificate(*found)

    def holds(self, epsilon: float) -> Flags:
        """The trials whose leaders fall short by at most epsilon."""
        return self.rival <= self.bar + epsilon

    def leading(self, arms: ArmSets, trials: Flags) -> ArmSets:
        """The leaders of these trials, if they have arms."""
        trials = trials & (arms.sizes > 0)
        entries = arms.offsets[:-1][trials, None] + self.leaders[trials]
        return arms.take(np.sort(entries, axis=None))


class IntervalTable(ArmTable):
    """An arm that is not live has retired, and keeps its interval."""

    def __init__(self, first: Answer, grid: Grid, worst: float) -> None:
        super().__init__(first.sweep.arms, first.sums.streams)
        entries, bounded = self.arms.entries, math.isfinite(worst)
        self._grid, self._worst, self._memo = grid, worst, kernels.empty_memo(entries)
        self._lower = np.full(entries, 0.0 if bounded else -math.inf)
        self._upper = np.full(entries, 1.0 if bounded else math.inf)
        self._live = np.ones(entries, dtype=bool)
        self._marks = np.zeros(self.arms.n, dtype=bool)
        self._narrow(first)

    def bring_to(self, step: int, ahead: int = 0) -> Play[None]:
        """Pull the live arms up to a step of the grid, and the best two `ahead` steps further."""
        totals = self._grid.pulls
        if ahead:
            front = self.arms.within(self.means().keep(self._live).top(2))
            far = totals[min(step + ahead, totals.size - 1)]
            pulls = np.where(front, far, totals[step]) - self.totals.pulls
            due = self._live & (pulls > 0)
            sweep = Sweep(self.arms.keep(due), pulls[due], by_arm=True)
        else:
            sweep = Sweep.of(self.arms.keep(self._live), totals[step] - totals[step - 1])
        (answer,) = yield RoundRequest([sweep], [self])
        self._narrow(answer)

    def certificate(self, k: int) -> IntervalCertificate:
        """Each trial's leaders, bar and rival."""
        return IntervalCertificate.of(self.arms, self._lower, self._upper, k, self.streams)

    def retire(self, certificate: IntervalCertificate, epsilon: float, done: Flags) -> None:
        """Retire the arms that cannot pass the bar or are clear of the rival, and `done` trials."""
        held, (leaders, bar, rival) = self.arms, certificate
        offsets, arms = np.empty_like(held.offsets), np.empty(held.entries, dtype=np.int32)
        kernels.retire(
            held.offsets, held.arms, self._columns, leaders, bar + epsilon, rival,
            done | self._stopped, self._marks, offsets, arms,
        )  # fmt: skip
        kept = slice(offsets[-1])
        self.keep_entries(ArmSets(held.n, offsets, arms[kept]), kept)
        self._lower = self._lower[kept]
        self._upper = self._upper[kept]
        self._live = self._live[kept]

    @property
    def _columns(self) -> Columns:
        return Columns(self.totals, self._lower, self._upper, self._live, self.withdrawn)

    def _narrow(self, answer: Answer) -> None:
        self.add(answer.standardised())
        self.streams, self._stopped = answer.sums.streams, answer.stopped
        kernels.narrow(self._columns, self._grid, self._worst, self._memo)


def opening_round(batch: Batch, grid: Grid, k: int, epsilon: float) -> Play[IntervalTable]:
    """Pull all arms to the first step. Those that it surely retires never enter the table."""
    worst = batch.rewards.standard_worst

    def hopeless_below(kth_means: Floats) -> Floats:
        bars = np.empty_like(kth_means)
        kernels.find_opening_bars(kth_means, grid, worst, epsilon, bars)
        return bars

    answer = yield from pull(batch.everyone, grid.pulls[0], [], Query(k, hopeless_below))
    hopeful = answer.only_at_least(hopeless_below(answer.top(k).lowest()))
    return IntervalTable(hopeful, grid, worst)
