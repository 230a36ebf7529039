"""PairwiseRacing tests each arm against the k leading arms.

The guarantee rests on this file, which fixes each test before its rewards are known.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from fastbandit.algorithms.racing import wealth
from fastbandit.algorithms.racing.allocation import NextRound, RoundOptions, as_few_pulls
from fastbandit.algorithms.racing.base import LiveRace, Race, play, scales_in
from fastbandit.algorithms.racing.on_items import ItemRace, LiveItemRace
from fastbandit.algorithms.racing.pairwise import bets, planning
from fastbandit.algorithms.racing.pairwise import state as states
from fastbandit.contract import guarantees
from fastbandit.contract.algorithm import FixedConfidence, RoundAlgorithm
from fastbandit.contract.certificates import WITHIN_ROUNDS
from fastbandit.contract.guarantees import Promise
from fastbandit.contract.procedures import Batch, Goal, LiveBatch, Procedure, RoundProcedure
from fastbandit.kernels.runtime.types import Counts, Floats, Ids
from fastbandit.kernels.statistics.totals import PullRound, Totals, add_to_totals
from fastbandit.protocol.rounds import Play, Sweep
from fastbandit.protocol.sets import PerTrial, Scores
from fastbandit.statistics.rewards import RewardModel


@dataclass(frozen=True, kw_only=True)
class PairwiseRacing(FixedConfidence, RoundAlgorithm):
    """Find the top k in few pulls and about ten rounds, even if means drift. Start with this one.

    With probability 1 - delta, the i-th best chosen mean is within epsilon of the i-th best mean.
    If means change between rounds but keep their order, the promise is only that no chosen arm is
    more than epsilon behind in every round. A live experiment may serve more or fewer pulls than
    asked, provided that the counts do not depend on that round's rewards. On shared items it
    tests each item's difference, and never costs more than all items.

    Args:
        k: How many arms to choose. n times k must be at most 20,000,000.
        epsilon: The shortfall to tolerate, in the rewards' units. 0 asks for the exact top k.
        delta: The allowed probability of a wrong answer, at most 1/2.
        capacity: The most pulls to ask for in one round, if there is a limit. It must exceed k.
        fill: Ask for the whole capacity in each round, as when a day's visitors come anyway.

    Raises:
        ValueError: If k, epsilon, delta or capacity is out of range, or if `fill` has no capacity.

    >>> import fastbandit as fb
    >>> arms = fb.Bernoulli([0.50, 0.60, 0.10, 0.55])
    >>> daily = PairwiseRacing(k=2, epsilon=0.01, delta=0.01, capacity=2000, fill=True)
    >>> result = fb.run(daily, arms, rng=0)
    >>> result.selected.tolist(), {record.pulls for record in result.history}
    ([1, 3], {2000})
    """

    revision: ClassVar[int] = 2
    k: int = 1
    epsilon: float
    delta: float
    capacity: int | None = None
    fill: bool = False
    _takes_shared_items: ClassVar[bool] = True
    _may_be_exact = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(
            capacity=guarantees.checked_capacity(self.capacity, self.fill, least=self.k + 1)
        )

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        options = RoundOptions(capacity=self.capacity, fill=self.fill)
        on_items, on_pulls = (ItemRace, LiveItemRace), (PairwiseRace, LivePairwiseRace)
        kind = (on_items if batch.rewards.items else on_pulls)[isinstance(batch, LiveBatch)]
        return play(kind(batch, Promise(self.k, self.epsilon, self.delta), options))

    def _check_against(self, n: int, rewards: RewardModel) -> None:
        super()._check_against(n, rewards)
        wealth.check_pairs("PairwiseRacing", n, self.k)
        guarantees.check_capacity_on_items(self.capacity, n, rewards)

    def _procedure(self, goal: Goal, compiled: bool) -> Procedure:  # noqa: ARG002
        most = wealth.most_trials(goal.n, goal.k)
        return RoundProcedure(goal, self._play_batch, most_trials=most, certificate=WITHIN_ROUNDS)


class PairwiseRace(Race[PullRound]):
    """PairwiseRacing's state for a batch of trials. Leaders are stored as columns of its arrays."""

    def __init__(self, batch: Batch, promise: Promise, options: RoundOptions) -> None:
        super().__init__(batch)
        (trials, n), (k, epsilon, self._delta) = self.shape, promise
        capacity, bounded = float(options.capacity or math.inf), math.isfinite(batch.rewards.worst)
        self.wealth, scales = wealth.Wealth.at_start(trials, k, n), scales_in(batch)
        epsilons = batch.everyone.per_trial(batch.unit(epsilon))
        self._state = states.PairwiseState(
            epsilons, capacity, options.fill, bounded, states.TUNING,
            wealth=self.wealth, arms=np.tile(batch.everyone.arms, (trials, 1)),
            scales=scales, totals=Totals.zeros(self.shape),
            forecasts=np.zeros(self.shape), forecast_variances=np.full(self.shape, states.NO_BET),
            withdrawn=self.withdrawn, running=self.running, rivals=np.full(trials, float(n)),
            latest_mean=np.full(trials, math.nan), is_new=np.ones((trials, k), dtype=bool),
            last_in_turn=np.full(trials, -1, dtype=np.int32),
        )  # fmt: skip
        self._work = planning.Workspace(
            pulls=np.empty(n), means=np.empty(n), forecasts=np.empty(n), scales=scales[0].copy(),
            best=np.empty(k, dtype=np.int32), next_round=NextRound.empty(trials, n),
        )  # fmt: skip
        self._settling = bets.SettlingWorkspace.empty(n, k)
        self._level = wealth.level_after(0, k, self._delta)
        self.has_bets, self._may_drop = False, epsilon > 0  # An exact race may pull any arm again.
        first, self._opening = math.ceil(states.TUNING.first_pulls), None
        if scales.shape[1] == 1 and not options.fill and first * n <= capacity:
            self._opening = Sweep.of(batch.everyone, first)  # As planning gives, but quicker.
            self.wealth.leaders[:] = np.arange(k)  # Any will do, as nothing will be bet.

    def plan_round(self) -> Sweep:
        """Pick k leading arms, end trials where all other arms are beaten, and plan a round."""
        if self._opening is not None:
            return self._opening
        self.name_leaders()
        wealth.find_shortfalls(self.wealth, self._level, self.withdrawn, self.running)
        planning.plan_round(self._state, self.ties, self._work)
        return self._work.next_round.sweep(self.batch.n)

    def name_leaders(self) -> None:
        """Choose the k leading arms from the rounds so far, and carry the e-values over to them."""
        leaders, old = self.wealth.leaders, self.wealth.leaders.copy()
        if not self.has_bets:  # There is nothing to lose by a change.
            leaders[self.running] = wealth.NO_LEADER
        planning.name_leaders(self._state, self.ties, self._work.means, self._work.best)
        if self.has_bets:
            wealth.change_leaders(self.wealth, old)

    def take_in(self, results: PullRound) -> None:
        """Update the e-values with a round's rewards, and only then update the forecasts."""
        pulled, state = self._by_column(results), self._state
        self.has_bets = self.has_bets or bool((state.forecast_variances != states.NO_BET).any())
        if self.has_bets:
            bets.settle_bets(pulled, state, self._settling)
        planning.learn(pulled, state)
        add_to_totals(results, self.totals)
        self.ties, self._opening = results.ties, None
        if self._may_drop and self.has_bets:
            states.drop_for_good(state, self._level, self._work.means)

    def _by_column(self, results: PullRound) -> PullRound:
        """A round's results, with each arm replaced by its column."""
        if not (self._may_drop and self.has_bets):
            return results
        columns, scratch = np.empty_like(results.arms), self._work.means.view(np.int32)
        states.find_columns(results, self._state.arms, self.wealth.sizes, scratch, columns)
        return results._replace(arms=columns)

    @property
    def leaders(self) -> Ids:
        """Each trial's k arms that now look best, as an array of shape (trials, k)."""
        return np.take_along_axis(self._state.arms, self.wealth.leaders, axis=1)

    def top(self, counts: PerTrial) -> Scores:
        """The best `counts` of each trial's k leading arms, with their means."""
        return self.best_of(self.leaders, counts)


class _PastRound(NamedTuple):
    """What is kept of a live experiment's round, so that its e-values can be computed again."""

    leaders: Ids
    results: PullRound
    forecasts: Floats
    forecast_variances: Floats
    """The forecasts made before the round, for only the arms that were pulled in it."""


class LivePairwiseRace(PairwiseRace, LiveRace[PullRound]):
    """PairwiseRacing in a live experiment. It keeps all arms and rounds, for withdrawals."""

    def __init__(self, batch: Batch, promise: Promise, options: RoundOptions) -> None:
        super().__init__(batch, promise, options)
        self._may_drop = self._has_lost_arms = False
        self._past: list[_PastRound] = []

    def start_from(self, earlier: Totals) -> None:
        """Use data from before the experiment for the first leading arms and forecasts."""
        self._state.totals.add_at(0, as_few_pulls(earlier))
        self._opening = None

    def withdraw(self, arms: Counts, withdrawals: int) -> None:
        """Withdraw these arms, and test with the part of delta reserved for this withdrawal."""
        super().withdraw(arms, withdrawals)
        self._level = wealth.level_after(withdrawals, self.wealth.leaders.size, self._delta)
        self._has_lost_arms = True

    def take_in(self, results: PullRound) -> None:
        """Update the tests with a round's rewards, and store the round in case of a withdrawal."""
        super().take_in(results)
        state, at = self._state, (0, results.arms)
        made = state.forecasts[at], state.forecast_variances[at]
        self._past.append(_PastRound(self.wealth.leaders[0].copy(), results, *made))
        if self._has_lost_arms:
            self._forget_withdrawn_leaders()

    def _forget_withdrawn_leaders(self) -> None:
        """Recompute the e-values, leaving out the rounds in which a now withdrawn arm was a leader.

        Only the other rounds are sure to have had a leader no better than the new best arms.
        """
        state, leaders, self._has_lost_arms = self._state, self.wealth.leaders, False
        leaders[:], self.wealth.with_margin[:], self.wealth.safe[:] = wealth.NO_LEADER, 0.0, 0.0
        for past in self._past:
            if not self.withdrawn[0, past.leaders].any():
                state.forecasts[0, past.results.arms] = past.forecasts
                state.forecast_variances[0, past.results.arms] = past.forecast_variances
                old = leaders.copy()
                leaders[~np.isin(old, past.leaders)] = np.setdiff1d(past.leaders, old)
                wealth.change_leaders(self.wealth, old)
                bets.settle_bets(past.results, state, self._settling)

    def take_in_late(self, results: PullRound) -> bool:
        """Count results that came late in the forecasts and the means, but not in any test."""
        add_to_totals(results, self.totals)
        add_to_totals(results, self._state.totals)
        return True

    def share_beaten(self) -> Floats:
        """The fraction gathered of the evidence that rules out each arm. Leading arms get NaN."""
        return self.wealth.share_beaten(self._level)
