"""A batch of AnytimeRacing's trials. Each step depends on the per-arm table alone."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.racing import allocation
from fastbandit.algorithms.racing.allocation import MOST_EARLIER_PULLS, Allocation, NextRound
from fastbandit.algorithms.racing.anytime import planning
from fastbandit.algorithms.racing.anytime.planning import AnytimeTuning, LiveArms, allocate
from fastbandit.contract.procedures import Batch
from fastbandit.kernels.runtime.compiler import kernel, stage
from fastbandit.kernels.runtime.elementary import total_of
from fastbandit.kernels.runtime.types import Flags, Floats, Ids, Word, Words
from fastbandit.kernels.sampling.words import uniform, word
from fastbandit.kernels.selection.heap import find_highest, highest_rival
from fastbandit.kernels.statistics.anytime_bounds import Bounds, empty_memo, find_bounds
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.rounds import Sweep
from fastbandit.protocol.sets import PerTrial, Scores
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.arm_table import ArmTable
from fastbandit.statistics.intervals import AnytimeBounds


class _Setting(NamedTuple):
    """What all trials share."""

    epsilon: float
    closing_pulls: float
    """After so many, no interval is wider than epsilon."""
    capacity: float
    bounds: Bounds
    tuning: AnytimeTuning
    earlier: Totals
    """Empty if there are no earlier data."""


class _State(NamedTuple):
    """Each array has a row for each trial."""

    totals: Totals
    withdrawn: Flags
    ended: Flags
    leaders: Ids


class _Workspace(NamedTuple):
    """For one trial."""

    every_arm: Ids
    lower: Floats
    upper: Floats
    memo: Floats
    live: LiveArms
    best: Ids
    allocation: Allocation


class AnytimeRace(ArmTable):
    """Every arm stays in it, so one that has fallen behind can come back."""

    def __init__(self, batch: Batch, k: int, epsilon: float, capacity: int | None) -> None:
        super().__init__(batch.everyone, substreams(batch.streams, Purpose.TIES))
        n, trials = batch.n, self.arms.trials
        self.ended, self._next_round = np.zeros(trials, dtype=bool), NextRound.empty(trials, n)
        self._state = _State(
            Totals(*(column.reshape(trials, n) for column in self.totals)),
            self.withdrawn.reshape(trials, n), self.ended,
            np.tile(np.arange(k, dtype=np.int32), (trials, 1)),
        )  # fmt: skip
        self._batch, self._epsilon, self._capacity = batch, epsilon, float(capacity or math.inf)
        self._is_opening = batch.earlier is None

    def use_bounds(self, bounds: AnytimeBounds) -> None:
        """Find the intervals with these from now on."""
        n, k = self.arms.n, self._state.leaders.shape[1]
        self._setting = _Setting(
            self._epsilon, bounds.closing_pulls(), self._capacity, bounds.for_kernels,
            planning.TUNING, self._batch.standard_earlier(),
        )  # fmt: skip
        self._workspace = _Workspace(
            every_arm=self.arms.arms, lower=np.empty(n), upper=np.empty(n),
            memo=empty_memo(self.arms.entries),
            live=LiveArms(*np.empty((len(LiveArms._fields), n))),
            best=np.empty(k, dtype=np.int32), allocation=Allocation.empty(n),
        )  # fmt: skip

    def next_sweep(self) -> Sweep:
        """The next pulls of each trial in which a rival may still pass the leaders."""
        is_opening, self._is_opening = self._is_opening, False
        first = min(math.ceil(planning.TUNING.first_pulls), self._setting.closing_pulls)
        if is_opening and first * self.arms.n <= self._capacity:
            return Sweep.of(self.arms, first)
        _step(self._setting, self._state, self.streams, self._workspace, self._next_round)
        return self._next_round.sweep(self.arms.n)

    def top(self, counts: PerTrial) -> Scores:
        """The best of the k arms with the highest lower bounds, once any arm has been pulled."""
        return self.best_leaders(self._state.leaders, counts)


@stage
def _list_live(leaders: Ids, bar: float, epsilon: float, work: _Workspace) -> tuple[int, int]:
    """List the arms that may pass the bar, and then the leaders that are not clear of them all.

    Return how many of the first there are, and how many in all.
    """
    rival, listed, rivals = highest_rival(work.upper, leaders), work.allocation.arms, np.uint64(0)
    for arm in range(work.upper.size if rival > bar + epsilon else 0):
        listed[rivals] = arm
        rivals += np.uint64(work.upper[arm] > bar + epsilon)
    size = np.int64(rivals)
    for leader in leaders:
        if rivals and work.lower[leader] + epsilon < rival:
            listed[size], size = leader, size + 1
    return int(np.int64(rivals)), int(size)


@stage
def _plan(
    totals: Totals, rivals: int, size: int, setting: _Setting, lots: Word, work: _Workspace
) -> None:
    """Give each listed arm its pulls. Earlier data draw its mean, and fade as its pulls grow."""
    listed = work.allocation.arms
    bounds = setting.bounds
    earlier = setting.earlier
    whole = work.live
    live = LiveArms(
        whole.pulls[:size], whole.means[:size], whole.sds[:size], whole.caps[:size],
        whole.targets[:size]
    )  # fmt: skip
    for i in range(size):
        at = np.uint32(listed[i])
        live.pulls[i] = totals.pulls[at]
        live.means[i] = totals.sums[at]
        live.sds[i] = bounds.sds[at]
    for i in range(size if earlier.pulls.size else 0):
        weight = min(earlier.pulls[listed[i]], MOST_EARLIER_PULLS)
        total = live.means[i] + weight * earlier.sums[listed[i]] / max(
            earlier.pulls[listed[i]], 1.0
        )
        live.means[i] = total / max(live.pulls[i] + weight, 1.0) * max(live.pulls[i], 1.0)
    for i in range(size):
        m, total = live.pulls[i], live.means[i]
        is_gaussian = bounds.worst == -math.inf
        live.means[i] = (
            total / max(m, 1.0) if is_gaussian else (total - bounds.worst * m + 0.5) / (m + 1.0)
        )
    best = work.best[: size - rivals]
    find_highest(live.means, work.every_arm, lots, best)
    allocate(live, best, setting.epsilon, bounds, setting.tuning, work.allocation.rank_bins)
    for i in range(size):  # A rival always gets a pull, so rounding cannot stall a race.
        more = min(live.targets[i], setting.closing_pulls) - live.pulls[i]
        work.allocation.pulls[i] = max(more, 1.0 * (i < rivals))


@kernel
def _step(setting: _Setting, state: _State, ties: Words, work: _Workspace, out: NextRound) -> None:
    """For each trial that has not ended, find its leaders, and end it or list its next pulls."""
    n, lower, upper, wanted = work.lower.size, work.lower, work.upper, work.allocation.pulls
    for trial in range(ties.size):
        rivals = size = 0
        totals = Totals(state.totals.pulls[trial], state.totals.sums[trial])
        withdrawn, leaders, bar = state.withdrawn[trial], state.leaders[trial], math.inf
        if not state.ended[trial]:
            find_bounds(totals.pulls, totals.sums, setting.bounds, work.memo, lower, upper)
            for arm in range(n):  # A withdrawn arm ranks below even one that has no bound yet.
                lower[arm] = -math.inf if withdrawn[arm] else max(lower[arm], -1e300)
                upper[arm] = -math.inf if withdrawn[arm] else upper[arm]
            find_highest(lower, work.every_arm, ties[trial], leaders)
            for leader in leaders:
                bar = min(bar, lower[leader])
            rivals, size = _list_live(leaders, bar, setting.epsilon, work)
            state.ended[trial] = rivals == 0
        if rivals:
            _plan(totals, rivals, size, setting, word(ties[trial], np.uint64(n + 1)), work)
            if setting.epsilon == 0:
                size = allocation.add_neglected(work.allocation, size, totals.pulls, withdrawn)
            if total_of(wanted[:size]) > setting.capacity:
                allocation.round_to_total(
                    wanted[:size], setting.capacity, uniform(word(ties[trial], np.uint64(n)))
                )
        allocation.add_trial(out, trial, work.allocation, size)
