"""AnytimeRacing races arms on confidence sequences. The guarantee rests on this file."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastbandit.algorithms.racing import allocation
from fastbandit.algorithms.racing.anytime import planning
from fastbandit.algorithms.racing.anytime.planning import LiveArms
from fastbandit.algorithms.racing.base import LiveRace, Race, play
from fastbandit.contract.algorithm import FixedConfidence, RoundAlgorithm
from fastbandit.contract.certificates import ON_INTERVALS, bounds_for_top
from fastbandit.contract.guarantees import Promise, checked_capacity
from fastbandit.contract.procedures import Batch, Goal, LiveBatch, Procedure, RoundProcedure
from fastbandit.kernels.runtime.compiler import inline, kernel
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Ids, Words
from fastbandit.kernels.selection.heap import find_highest, place_of_highest
from fastbandit.kernels.statistics.anytime_bounds import empty_memo, find_bounds
from fastbandit.kernels.statistics.totals import PullRound, Totals, add_to_totals
from fastbandit.protocol.rounds import Play, Sweep
from fastbandit.protocol.sets import PerTrial, Scores


@dataclass(frozen=True, kw_only=True)
class AnytimeRacing(FixedConfidence, RoundAlgorithm):
    """Find the top k by confidence intervals that hold at all times. It suits a large k.

    With probability 1 - delta, the i-th best chosen mean is within epsilon of the i-th best mean.
    In a live experiment that holds whatever was really pulled: more than asked, fewer, or late.

    Args:
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units. 0 asks for the exact top k.
        delta: The allowed probability of a wrong answer, at most 1/2.
        capacity: The most pulls to ask for in one round, if there is a limit.

    Raises:
        ValueError: If k, epsilon, delta or capacity is out of range.

    >>> import fastbandit as fb
    >>> arms = fb.Bernoulli([0.50, 0.60, 0.10, 0.55])
    >>> result = fb.run(AnytimeRacing(k=2, epsilon=0.01, delta=0.1, capacity=2000), arms, rng=0)
    >>> result.selected.tolist(), max(record.pulls for record in result.history)
    ([1, 3], 2000)
    """

    revision: ClassVar[int] = 3
    k: int = 1
    epsilon: float
    delta: float
    capacity: int | None = None
    _may_be_exact = True
    _needs_scale = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(capacity=checked_capacity(self.capacity, fill=False, least=1))

    def _procedure(self, goal: Goal, compiled: bool) -> Procedure:  # noqa: ARG002
        return RoundProcedure(goal, self._play_batch, certificate=ON_INTERVALS)

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        kind = LiveAnytimeRace if isinstance(batch, LiveBatch) else AnytimeRace
        return play(kind(batch, Promise(self.k, self.epsilon, self.delta), self.capacity))


class AnytimeRace(Race[PullRound]):
    """AnytimeRacing's state for a batch of trials. No arm is dropped, so any can come back."""

    def __init__(self, batch: Batch, promise: Promise, capacity: int | None) -> None:
        super().__init__(batch)
        (trials, n), k, self._promise = self.shape, promise.k, promise
        self._leaders = np.tile(np.arange(k, dtype=np.int32), (trials, 1))
        self._memo = empty_memo(batch.everyone.entries)
        bounds = bounds_for_top(promise, n, batch.rewards, after_a_withdrawal=False)
        self._plan = planning.Plan(
            float(batch.unit(promise.epsilon)), bounds.for_kernels, bounds.closing_pulls(),
            capacity=float(capacity or math.inf), tuning=planning.TUNING, earlier=Totals.zeros(0),
            every_arm=batch.everyone.arms, live=LiveArms(*np.empty((len(LiveArms._fields), n))),
            best=np.empty(k, dtype=np.int32), next_round=allocation.NextRound.empty(trials, n),
        )  # fmt: skip
        self._is_blind = True

    def plan_round(self) -> Sweep:
        """Request pulls in each trial where another arm may still beat the k leading arms."""
        first = min(math.ceil(planning.TUNING.first_pulls), self._plan.closing_pulls)
        if self._is_blind and first * self.batch.n <= self._plan.capacity:
            return Sweep.of(self.batch.everyone, first)
        state = self.totals, self.withdrawn, self.running, self._leaders
        _step(*state, self.ties, self._memo, self._plan)
        return self._plan.next_round.sweep(self.batch.n)

    def take_in(self, results: PullRound) -> None:
        """Add the round to each arm's pull count and reward sum, the race's only statistics."""
        add_to_totals(results, self.totals)
        self.ties, self._is_blind = results.ties, False

    def top(self, counts: PerTrial) -> Scores:
        """The best `counts` of each trial's k arms with the highest lower confidence bounds."""
        return self.best_of(self._leaders, counts)


class LiveAnytimeRace(AnytimeRace, LiveRace[PullRound]):
    """AnytimeRacing in a live experiment, which may have earlier data and withdrawn arms."""

    def start_from(self, earlier: Totals) -> None:
        """Use data from before the experiment to plan the first rounds, but not as evidence."""
        self._plan = self._plan._replace(earlier=allocation.as_few_pulls(earlier))
        self._is_blind = False

    def withdraw(self, arms: Counts, withdrawals: int) -> None:
        """Withdraw arms, and widen the upper bounds, as any other arm may now be in the top k."""
        super().withdraw(arms, withdrawals)
        n, rewards = self.batch.n, self.batch.rewards
        new = bounds_for_top(self._promise, n, rewards, after_a_withdrawal=True)
        self._plan = self._plan._replace(bounds=new.for_kernels, closing_pulls=new.closing_pulls())
        self._memo = empty_memo(n)


@inline
def _list_live(
    leaders: Ids, epsilon: float, lower: Floats, upper: Floats, listed: Ids
) -> tuple[int, int]:
    """List the arms to pull, and return how many are challengers and how many there are in all.

    First come the challengers, whose upper confidence bounds are over epsilon above the lower bound
    of a leading arm. Then come the leading arms that have such a challenger.
    """
    bar, rivals = math.inf, np.uint64(0)
    for leader in leaders:
        bar, upper[leader] = min(bar, lower[leader] + epsilon), -math.inf
    rival = upper[place_of_highest(upper)]
    for arm in range(upper.size if rival > bar else 0):
        listed[rivals] = arm
        rivals += np.uint64(upper[arm] > bar)
    size = np.int64(rivals)
    for leader in leaders:
        if lower[leader] + epsilon < rival:
            listed[size], size = leader, size + 1
    return int(np.int64(rivals)), int(size)


@kernel
def _step(
    totals: Totals, withdrawn: Flags, running: Flags, leaders: Ids, ties: Words, memo: Floats,
    plan: planning.Plan,
) -> None:  # fmt: skip
    """For each running trial, find the k best lower bounds, then stop or list the next pulls."""
    lower, upper = plan.live.caps, plan.live.targets  # Planning needs these only afterwards.
    for trial in range(ties.size):
        rivals = size = 0
        own, is_gone = Totals(totals.pulls[trial], totals.sums[trial]), withdrawn[trial]
        if running[trial]:
            find_bounds(own.pulls, own.sums, plan.bounds, memo, lower, upper)
            for arm in range(lower.size):  # A withdrawn arm ranks below even one without a bound.
                lower[arm] = -math.inf if is_gone[arm] else max(lower[arm], -1e300)
                upper[arm] = -math.inf if is_gone[arm] else upper[arm]
            find_highest(lower, plan.every_arm, ties[trial], leaders[trial])
            listed, _ = allocation.list_of(plan.next_round, trial)
            rivals, size = _list_live(leaders[trial], plan.epsilon, lower, upper, listed)
            running[trial] = rivals > 0
        if rivals:
            size = planning.allocate(trial, rivals, size, own, is_gone, ties[trial], plan)
        allocation.end_list(plan.next_round, trial, size)
