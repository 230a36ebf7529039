"""Racing's per-arm table, with a confidence interval for every arm that still counts."""

import math

import numpy as np

from fastbandit.contract.procedures import Batch
from fastbandit.kernels.runtime.types import Flags, Floats
from fastbandit.kernels.statistics import racing as kernels
from fastbandit.kernels.statistics.racing import Columns, Grid
from fastbandit.protocol.rounds import Answer, Play, Query, RoundRequest, Sweep, pull
from fastbandit.protocol.sets import ArmSets, Scores
from fastbandit.statistics.table import ArmTable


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
            pulls = np.where(front, far, totals[step]) - self.pulls
            due = self._live & (pulls > 0)
            sweep = Sweep(self.arms.keep(due), pulls[due], by_arm=True)
        else:
            sweep = Sweep.of(self.arms.keep(self._live), totals[step] - totals[step - 1])
        (answer,) = yield RoundRequest([sweep], [self])
        self._narrow(answer)

    def lower_bounds(self) -> Scores:
        """Every arm's lower bound."""
        return self.arms.scored(self._lower, self.streams)

    def highest_upper_bound(self, outside: ArmSets) -> Floats:
        """Each trial's highest upper bound among its other arms, or minus infinity."""
        own, highest = self.arms, np.empty(self.arms.trials)
        kernels.find_highest_outside(
            own.offsets, own.arms, self._upper, outside.offsets, outside.arms, self._marks, highest
        )
        return highest

    def retire(self, leaders: ArmSets, bar: Floats, rival: Floats, done: Flags) -> None:
        """Retire the arms that cannot pass the bar or are clear of the rival, and `done` trials."""
        own = self.arms
        offsets, arms = np.empty_like(own.offsets), np.empty(own.entries, dtype=np.int32)
        kernels.retire(
            own.offsets, own.arms, self._columns, leaders.offsets, leaders.arms,
            bar, rival, done | self._stopped, self._marks, offsets, arms,
        )  # fmt: skip
        kept = slice(offsets[-1])
        self.arms = ArmSets(own.n, offsets, arms[kept])
        self.pulls = self.pulls[kept]
        self.sums = self.sums[kept]
        self.withdrawn = self.withdrawn[kept]
        self._lower = self._lower[kept]
        self._upper = self._upper[kept]
        self._live = self._live[kept]

    @property
    def _columns(self) -> Columns:
        return Columns(self.pulls, self.sums, self._lower, self._upper, self._live, self.withdrawn)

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
