"""The interface of every race, and the loop that runs one: plan a round, and take in its rewards.

The loop converts units, and handles withdrawn arms and late results. A race sees rewards in *race
units*. Those are standard units, in which bounded rewards on pulls count from the worst reward, and
so lie in [0, 1]. Every guarantee rests on this file: a race takes in each round once, after
planning it.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np

from fastbandit.caching import cached_property
from fastbandit.contract.procedures import Batch, LiveBatch, OwnSdsBatch, RealBatch
from fastbandit.kernels.runtime.compiler import inline
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Ids
from fastbandit.kernels.sampling.item_rewards import ItemRound
from fastbandit.kernels.statistics.totals import PullRound, Totals
from fastbandit.protocol.items import ItemAnswer
from fastbandit.protocol.rounds import Answer, Play, Query, RoundRequest, Sweep
from fastbandit.protocol.sets import UNKNOWN, ArmSets, PerTrial, Scores
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.arm_table import ArmTable
from fastbandit.statistics.rewards import LEAST_VARIANCE, RewardModel, SubGaussian

Round = TypeVar("Round", PullRound, ItemRound)


def zero_of(rewards: RewardModel) -> float:
    """The offset that races subtract from standardised rewards, to put bounded ones in [0, 1]."""
    return rewards.standard_worst if math.isfinite(rewards.worst) and not rewards.items else 0.0


def in_race_units(rewards: RewardModel, pulls: Any, sums: Any) -> Any:
    """Convert reward sums from the user's units to the shifted, scaled units that races use."""
    return rewards.standard_sums(pulls, sums) - zero_of(rewards) * pulls


def relative_variances(rewards: RewardModel) -> Floats:
    """Each arm's reward variance divided by the greatest, or a single 1 if all are equal."""
    if isinstance(rewards, SubGaussian) and np.ptp(rewards.sd) > 0:
        return 4 * rewards.standard_variances(rewards.sd.size)
    return np.ones(1)


def scales_in(batch: Batch) -> Floats:
    """The arms' `relative_variances`, in a row for each trial of a batch."""
    if not isinstance(batch, OwnSdsBatch):
        return np.tile(relative_variances(batch.rewards), (batch.everyone.trials, 1))
    return np.maximum((batch.sds / batch.sds.max(axis=1, keepdims=True)) ** 2, 4 * LEAST_VARIANCE)


@inline
def scale_of(scales: Floats, at: int | np.uint32) -> float:
    """One arm's relative variance. Its pulls divided by this are its effective pulls."""
    return scales[at] if scales.size > 1 else 1.0


class Race(ABC, Generic[Round]):
    """A racing algorithm's state for a batch of trials, on simulated or real arms."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.shape = batch, (batch.everyone.trials, batch.n)
        self.ties = substreams(batch.streams, Purpose.TIES)
        self.running = np.ones(batch.everyone.trials, dtype=bool)
        """For each trial, False once a limit has stopped it, or a race marks it as finished."""

    @abstractmethod
    def plan_round(self) -> Sweep:
        """The arms to pull next in each trial, and how often. An empty request ends the race."""

    @abstractmethod
    def take_in(self, results: Round) -> None:
        """Update the race with the rewards of the round that was last planned."""

    @abstractmethod
    def top(self, counts: PerTrial) -> Scores:
        """Each trial's best `counts` arms so far, with their means. At the end, its answer."""

    def with_guarantee(self, chosen: Scores) -> Scores:
        """The chosen arms, marked `Weakened` if the pulls made prove less than was planned."""
        return chosen

    @cached_property
    def totals(self) -> Totals:
        """Each arm's pull count and reward sum, of shape (trials, n), if the race keeps them."""
        return Totals.zeros(self.shape)

    @cached_property
    def withdrawn(self) -> Flags:
        """(trials, n) the arms that can no longer be pulled."""
        return np.zeros(self.shape, dtype=bool)

    def best_of(self, leaders: Ids, counts: PerTrial) -> Scores:
        """The `counts` best of each trial's k leading arms by mean. It is empty before any pull."""
        trials, k = leaders.shape
        at = np.arange(trials).reshape(-1, 1), leaders
        means = np.where(self.withdrawn[at], UNKNOWN, self.totals.take(at).means(UNKNOWN)).ravel()
        arms = ArmSets(self.batch.n, np.arange(trials + 1) * k, leaders.flatten())
        is_blind = self.running.any() and not self.totals.pulls.any()
        return arms.scored(means, self.ties).top(0 if is_blind else counts)


class LiveRace(Race[Round]):
    """A race with hooks for a live experiment: earlier data, withdrawn arms and late results.

    It must accept pull counts that differ from those it asked for. Any other race gets just the
    pulls that it asks for, and the worst possible rewards for an arm that has been withdrawn.
    """

    def start_from(self, earlier: Totals) -> None:
        """Take each arm's data from before the experiment, for planning but never as evidence."""

    def withdraw(self, arms: Counts, withdrawals: int) -> None:  # noqa: ARG002
        """Mark arms as withdrawn. `withdrawals` counts the withdrawals so far, with this one."""
        self.withdrawn[0, arms] = True

    def take_in_late(self, results: PullRound) -> bool:  # noqa: ARG002
        """Take results that came after their round closed. Return whether the means count them."""
        return False

    def undecided(self) -> ArmSets:
        """Arms not yet ruled out, which may be in neither the answer so far nor the next round."""
        return self.batch.nobody

    def share_beaten(self) -> Floats | None:
        """For each arm, the fraction gathered of the evidence needed to rule it out, or NaN."""


def play(race: Race[Any]) -> Play[Scores]:
    """Run a racing algorithm as a generator of round requests, and return the chosen arms."""
    if isinstance(race, LiveRace):
        return _LiveLoop(race).play()
    return (_RealLoop if isinstance(race.batch, RealBatch) else _Loop)(race).play()


class _Loop:
    """Runs a racing algorithm on simulated arms, round by round, converting the rewards' units."""

    _stored_rounds = 0
    """An experiment's rounds that are left to replay, even if a newer algorithm needs fewer."""

    def __init__(self, race: Race[Any]) -> None:
        self._race, self._zero = race, zero_of(race.batch.rewards)

    def play(self) -> Play[Scores]:
        while (sweep := self._race.plan_round()).arms or self._stored_rounds > 0:
            self._take_in(*(yield self._request(sweep)))
        return self._race.with_guarantee(self.top(self._race.batch.n))

    def top(self, counts: PerTrial) -> Scores:
        """Each trial's best `counts` arms so far, with their standardised means."""
        best = self._race.top(counts)
        return best.with_values(best.values + self._zero) if self._zero else best

    def _request(self, sweep: Sweep) -> RoundRequest:
        if self._zero and sweep.query and (bar := sweep.query.bar):
            query = Query(sweep.query.top, lambda kth: bar(kth - self._zero) + self._zero)
            sweep = replace(sweep, query=query)
        return RoundRequest([sweep], [self])

    def _take_in(self, answer: Answer, *_late: Answer) -> None:
        """Pass a round's rewards to the race, less any arms below the request's threshold."""
        if (query := answer.sweep.query) and query.bar:
            answer = answer.only_at_least(query.bar(answer.top(query.top).lowest()))
        self._race.running &= ~answer.stopped
        if isinstance(answer, ItemAnswer):
            (zero, span, sign), arms = answer.units, answer.sweep.arms.column
            self._race.take_in(ItemRound(answer.rewards, arms, sign / span, -zero / span))
        else:
            self._race.take_in(self._on_pulls(answer))

    def _on_pulls(self, answer: Answer) -> PullRound:
        arms, pulls, sums = answer.sweep.arms, answer.sweep.column, answer.standardised().sums
        shifted = sums.values - self._zero * pulls if self._zero else sums.values
        return PullRound(arms.offsets, arms.column, pulls, shifted, sums.streams)


class _RealLoop(_Loop):
    """Runs a racing algorithm for one trial on real arms, and keeps its own table of their means.

    The race measures rewards from their declared lower bound. A very wide bound would cost the
    reported means their precision.
    """

    def __init__(self, race: Race[Any]) -> None:
        super().__init__(race)
        self._table = ArmTable(race.batch.everyone, race.ties)

    def top(self, counts: PerTrial) -> Scores:
        best = self._race.top(counts)
        return best.with_values(self._table.means().values[best.column])

    def _request(self, sweep: Sweep) -> RoundRequest:
        return RoundRequest([replace(sweep, query=None)], [self])

    def _take_in(self, answer: Answer, *_late: Answer) -> None:
        self._table.add(answer)
        super()._take_in(answer)

    def _on_pulls(self, answer: Answer) -> PullRound:
        results = super()._on_pulls(answer)
        if answer.withdrawn is None:
            return results
        if isinstance(self._race, LiveRace):
            pulls, sums = np.where(answer.withdrawn, 0.0, [results.pulls, results.sums])
            return results._replace(pulls=pulls, sums=sums)
        worst = 0.0 if math.isfinite(self._race.batch.rewards.worst) else UNKNOWN
        return results._replace(sums=np.where(answer.withdrawn, worst, results.sums))


class _LiveLoop(_RealLoop):
    """Runs a race in a live experiment, with earlier data, withdrawn arms and late results."""

    _race: LiveRace[Any]

    def __init__(self, race: LiveRace[Any]) -> None:
        super().__init__(race)
        batch = race.batch
        assert isinstance(batch, LiveBatch)
        self._withdrawals = batch.withdrawals
        self._stored_rounds = 0 if batch.rewards.items else batch.rounds_played
        if batch.earlier is not None:
            sums = in_race_units(batch.rewards, *batch.earlier)
            race.start_from(Totals(batch.earlier.pulls, sums))
        if batch.withdrawals:
            race.withdraw(batch.withdrawn, batch.withdrawals)

    def _request(self, sweep: Sweep) -> RoundRequest:
        undecided = self._race.undecided().unscored(self._race.ties)
        sweeps = super()._request(sweep).sweeps
        return RoundRequest(sweeps, [self, undecided], self._race.share_beaten)

    def _take_in(self, answer: Answer, *late: Answer) -> None:
        race, arms = self._race, answer.sweep.arms.column
        gone = arms[:0] if answer.withdrawn is None else arms[answer.withdrawn]
        if (new := gone[~race.withdrawn[0, gone]]).size:
            self._withdrawals += 1
            race.withdraw(new, self._withdrawals)
        super()._take_in(answer)
        if late and race.take_in_late(self._on_pulls(*late)):
            self._table.add(*late)
        self._stored_rounds -= 1
        race.running |= not race.batch.rewards.items  # Further pulls may reopen a race.
