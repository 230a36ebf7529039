"""A batch of PairwiseRacing's trials on pulls."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.racing import wealth
from fastbandit.algorithms.racing.allocation import MOST_EARLIER_PULLS, Allocation, NextRound
from fastbandit.algorithms.racing.pairwise import columns, forecasts, planning, setting
from fastbandit.algorithms.racing.pairwise.forecasts import NO_BET, Forecasts, Pulled
from fastbandit.algorithms.racing.pairwise.settling import SettlingWorkspace, settle_bets
from fastbandit.algorithms.racing.wealth import NO_LEADER, Wealth
from fastbandit.contract.procedures import Batch
from fastbandit.kernels.runtime.types import Floats, Ids
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.rounds import Answer, Sweep
from fastbandit.protocol.sets import PerTrial, Scores
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.arm_table import ArmTable


class _PastRound(NamedTuple):
    """Enough of a live experiment's round to settle its bets again."""

    leaders: Ids
    pulled: Pulled
    forecasts: Forecasts
    """Of the arms that were pulled."""


class PairwiseRace:
    """Its arrays have a row for each trial, and its leaders go by their columns."""

    def __init__(
        self, batch: Batch, k: int, margin: float, capacity: int | None, fill: bool
    ) -> None:
        n, trials, rewards = batch.n, batch.everyone.trials, batch.rewards
        bounded, variances = math.isfinite(rewards.worst), rewards.standard_variances(n)
        self._setting = setting.PairwiseSetting(
            margin, float(capacity or math.inf), fill, bounded, variances, setting.TUNING
        )
        self._worst = rewards.standard_worst if bounded else 0.0
        self._table = ArmTable(batch.everyone, substreams(batch.streams, Purpose.TIES))
        self._past: list[_PastRound] | None = [] if batch.is_live else None
        self.wealth, self.running = Wealth.at_start(trials, k, n), np.ones(trials, dtype=bool)
        self.has_bets, self._may_drop = False, margin > 0 and not batch.is_live
        self.withdrawals = 0
        """The rounds in which arms were withdrawn."""

        self._known = forecasts.Knowledge(
            columns=columns.Columns.of_all(trials, n),
            totals=Totals(*np.zeros((2, trials, n))),
            withdrawn=self._table.withdrawn.reshape(trials, n),
            running=self.running,
            rivals=np.full(trials, float(n)),
            latest_mean=np.full(trials, math.nan),
            is_new=np.ones((trials, k), dtype=bool),
            last_in_turn=np.full(trials, -1, dtype=np.int32),
        )
        self._plan = planning.PairwisePlan(
            shortfalls=np.empty((trials, n)),
            forecasts=Forecasts(np.zeros((trials, n)), np.full((trials, n), NO_BET)),
            next_round=NextRound.empty(trials, n),
            rivals=forecasts.Rivals(*np.empty((len(forecasts.Rivals._fields), n))),
            allocation=Allocation.empty(n),
        )
        self._settling, self._level = SettlingWorkspace.empty(n, k), math.inf
        self._leader_workspace = forecasts.LeaderWorkspace(
            np.empty(n), np.empty(n, dtype=bool), np.empty(k, dtype=np.int32)
        )

        first, self._opening = math.ceil(setting.TUNING.first_pulls), None
        if batch.earlier is not None:
            earlier = batch.standard_earlier()
            pulls = np.minimum(earlier.pulls, MOST_EARLIER_PULLS)
            self._known.totals.add_at(0, Totals(pulls, pulls * (earlier.means(0.0) - self._worst)))
        elif np.ptp(variances) == 0 and not fill and first * n <= self._setting.capacity:
            self._opening = Sweep.of(batch.everyone, first)  # As planning gives, but quicker.

    def name_leaders(self) -> None:
        """Choose the leaders from the rounds so far, and carry the wealth over to them."""
        leaders, old = self.wealth.leaders, self.wealth.leaders.copy()
        if self._opening is not None:  # Nothing is known, and nothing will be bet.
            leaders[:] = np.arange(leaders.shape[1])
            return
        if not self.has_bets:  # There is nothing to lose by a change.
            leaders[self.running] = NO_LEADER
        ties = self._table.streams
        forecasts.name_leaders(self._known, self._setting, ties, leaders, self._leader_workspace)
        if self.has_bets:
            wealth.change_leaders(self.wealth, old, self._known.columns.sizes)

    def find_the_unbeaten(self, level: float) -> None:
        """A trial stops `running` when it has none."""
        self._level, known = level, self._known
        wealth.find_shortfalls(
            self.wealth, known.columns.sizes, level, known.withdrawn, self.running,
            self._plan.shortfalls,
        )  # fmt: skip

    def drop_arms_beaten_for_good(self) -> None:
        """An exact or a live race keeps all, as they may be pulled again, or be needed again."""
        if self._may_drop and self.has_bets:
            known = self._known
            columns.drop_for_good(
                known.columns, self.wealth, known.totals, self._level, self.running
            )

    @property
    def leaders(self) -> Ids:
        """(trials, k) the arms that lead."""
        return np.take_along_axis(self._known.columns.arms, self.wealth.leaders, axis=1)

    def nearness(self) -> Floats:
        """How near each arm of a single trial is to being beaten."""
        arms, sizes, *_ = self._known.columns
        shortfalls = np.zeros(arms.shape[1])
        shortfalls[arms[0, : sizes[0]]] = self._plan.shortfalls[0, : sizes[0]]
        return wealth.share_beaten(shortfalls, self._level, self.leaders[0])

    def plan_round(self) -> Sweep:
        """Forecast each running trial's round, and list its pulls."""
        if self._opening is not None:
            opening, self._opening = self._opening, None
            return opening
        leaders, lots = self.wealth.leaders, self._table.streams
        planning.plan_round(leaders, self._known, self._setting, lots, self._plan)
        return self._plan.next_round.sweep(self._table.arms.n)

    def settle_bets(self, answer: Answer) -> None:
        """Add the round to the wealth. Neither leaders nor forecasts have seen its rewards."""
        pulled = self._pulled = self._as_pulled(answer)
        made = self._plan.forecasts
        self.has_bets = self.has_bets or bool((made.variances != NO_BET).any())
        if self.has_bets:
            settle_bets(pulled, made, self._setting, self.wealth, self._settling)
        if self._past is not None:
            kept = Forecasts(*(column[0, pulled.arms] for column in made))
            self._past.append(_PastRound(self.wealth.leaders[0].copy(), pulled, kept))

    def learn_from(self, answer: Answer, late: Answer | None = None) -> None:
        """Take in the round that was just settled, and any pulls that belong to earlier ones."""
        table, is_live = self._table, self._past is not None
        withdrawn = is_live and np.count_nonzero(table.withdrawn)
        forecasts.learn(self._pulled, self._plan.forecasts, self._setting, self._known)
        table.add(answer)
        table.streams = answer.sums.streams
        if late is not None:
            table.add(late)
            pulled = self._as_pulled(late)
            self._known.totals.add_at((0, pulled.arms), Totals(pulled.pulls, pulled.sums))
        if is_live and np.count_nonzero(table.withdrawn) > withdrawn:
            self.withdrawals += 1
            self._forget_withdrawn_leaders()
        self.running[:] = (self.running | is_live) & ~answer.stopped

    def _forget_withdrawn_leaders(self) -> None:
        """Only the other rounds are sure to have had a leader no better than the new best arms."""
        self.wealth, made = Wealth.at_start(*self.wealth.safe.shape), self._plan.forecasts
        for past in self._past or ():
            if not self._known.withdrawn[0, past.leaders].any():
                for column, values in zip(made, past.forecasts, strict=True):
                    column[0, past.pulled.arms] = values
                leaders, old = self.wealth.leaders, self.wealth.leaders.copy()
                leaders[~np.isin(old, past.leaders)] = np.setdiff1d(past.leaders, old)
                wealth.change_leaders(self.wealth, old, self._known.columns.sizes)
                settle_bets(past.pulled, made, self._setting, self.wealth, self._settling)

    def _as_pulled(self, answer: Answer) -> Pulled:
        arms = answer.sweep.arms
        pulls = answer.sweep.column
        sums = answer.standardised().sums.values
        if answer.withdrawn is not None:
            pulls, sums = pulls * ~answer.withdrawn, np.where(answer.withdrawn, 0.0, sums)
        sums = sums - self._worst * pulls if self._worst else sums
        places = ids = arms.column
        if self._may_drop and self.has_bets:
            places = np.empty_like(ids)
            columns.find_columns(self._known.columns, arms.offsets, ids, places)
        return Pulled(arms.offsets, ids, places, pulls, sums)

    def top(self, counts: PerTrial) -> Scores:
        """The best of the leaders, once any arm has been pulled."""
        return self._table.best_leaders(self.leaders, counts, self.running.any())
