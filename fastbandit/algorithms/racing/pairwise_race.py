"""A batch of PairwiseRacing's trials in play: their certificate, and all that steers them."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.contract.procedures import Batch
from fastbandit.kernels.runtime.types import Floats, Ids
from fastbandit.kernels.statistics import pairwise_allocation, pairwise_beliefs
from fastbandit.kernels.statistics.pairwise_allocation import Pace, Plan
from fastbandit.kernels.statistics.pairwise_beliefs import Beliefs, Outlook
from fastbandit.kernels.statistics.pairwise_bets import NO_BET, Forecasts, Pulled, Style
from fastbandit.kernels.statistics.shares import MOST_EARLIER_PULLS, RANK_BINS
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.rounds import Answer, Sweep
from fastbandit.protocol.sets import ArmSets, PerTrial, Scores
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.certificates import PairwiseCertificate
from fastbandit.statistics.rewards import SubGaussian
from fastbandit.statistics.table import ArmTable

_LEAST_VARIANCE = 1e-30  # In standard units. To overstate a variance keeps the guarantee.


def tuning(k: int) -> tuple[Style, Outlook, Pace]:
    """From a search over the benchmarks' instances. It affects only the cost."""
    many = 1 - k**-0.5  # Many leaders often change, which loses evidence: so smaller steps pay.
    style = Style(
        trust=0.71 * 0.79**many, hope=0.5, hope_without_margin=0.76, held_back=0.18 * 2.8**many
    )
    outlook = Outlook(
        caution=0.47, caution_in_a_crowd=3.4 * 0.46**many, crowd=2.0, loyalty=0.11,
        loyalty_in_epsilons=0.35, old_luck=0.19, new_luck=0.44, most_shrinkage=11.0,
    )  # fmt: skip
    pace = Pace(
        first_pulls=13.0, least_growth=0.17 * 0.8**many, growth=0.65, early_growth=3.5,
        by_rank=0.67**many, rank_power=0.7, margin=0.81 * 0.58**many,
        leader_weight=0.77 * 0.85**many, sparing=0.92, to_the_beaten=0.05,
    )  # fmt: skip
    return style, outlook, pace


class _PastRound(NamedTuple):
    """Enough of a live experiment's round to settle its bets again."""

    leaders: Ids
    pulled: Pulled
    forecasts: Forecasts
    """Of the arms that were pulled."""


class PairwiseRace:
    """Every arm stays in it, so one that has been beaten can come back."""

    def __init__(
        self, batch: Batch, k: int, margin: float, capacity: int | None, fill: bool
    ) -> None:
        n, trials, rewards = batch.n, batch.everyone.trials, batch.rewards
        variances, self._worst = np.zeros(n), rewards.standard_worst
        if isinstance(rewards, SubGaussian):
            variances += np.maximum((rewards.sd / rewards.span) ** 2, _LEAST_VARIANCE)
            self._worst = 0.0
        style, outlook, pace = tuning(k)
        self._plan = Plan(margin, float(capacity or math.inf), fill, variances, outlook, pace)
        self._terms = trials, k, variances, margin, style
        self.certificate = PairwiseCertificate(*self._terms)
        self.running = np.ones(trials, dtype=bool)
        self.withdrawals = 0
        """The rounds in which arms were withdrawn."""

        self._table = ArmTable(batch.everyone, substreams(batch.streams, Purpose.TIES))
        self._withdrawn = self._table.withdrawn.reshape(trials, n)
        self._past: list[_PastRound] | None = [] if batch.is_live else None
        self._beliefs = Beliefs(
            Totals(np.zeros((trials, n)), np.zeros((trials, n))), np.full(trials, float(n)),
            np.full(trials, math.nan), np.ones((trials, k), dtype=bool),
            np.full(trials, -1, dtype=np.int32),
        )  # fmt: skip
        if batch.earlier is not None:
            self._believe(batch.standard_earlier())
        self._opening: Sweep | None = None  # The same as planning gives, and quicker to draw.
        first, are_alike = pace.first_pulls, np.ptp(variances) == 0
        if batch.earlier is None and are_alike and not fill and first * n <= self._plan.capacity:
            self._opening = Sweep.of(batch.everyone, first)
        self._forecasts = Forecasts(np.zeros((trials, n)), np.full((trials, n), NO_BET))
        self._shortfalls, self._level = np.empty((trials, n)), math.inf
        self._room, self._ids = np.empty((7, n)), np.empty(n + 1, dtype=np.int32)
        self._listed = np.empty(trials * n + 1, dtype=np.int32), np.empty(trials * n + 1)

    def name_leaders(self) -> None:
        """Choose the leaders from the rounds so far, and carry the evidence over to them."""
        leaders, plan = self.certificate.leaders.copy(), self._plan
        if self._opening is not None:  # Nothing is known, and nothing will be bet.
            leaders[:] = np.arange(leaders.shape[1])
            self.certificate.change_leaders(leaders)
            return
        if not self.certificate.has_bets:  # There is nothing to lose by a change.
            leaders[self.running] = -1
        pairwise_beliefs.name_leaders(
            self._beliefs, plan.variances, self._withdrawn, self.running, self._table.streams,
            plan.epsilon, plan.outlook, leaders, self._table.arms.arms, self._room,
            self._ids[: leaders.shape[1]],
        )  # fmt: skip
        self.certificate.change_leaders(leaders)

    def find_the_unbeaten(self, level: float) -> None:
        """A trial stops `running` when it has none."""
        self._level = level
        self.certificate.find_shortfalls(level, self._withdrawn, self.running, self._shortfalls)

    def nearness(self) -> Floats:
        """A single trial's evidence against each arm, as a share of what beats it."""
        shares: Floats = np.maximum(1 - self._shortfalls[0] / self._level, 0)
        shares[self.certificate.leaders[0]] = math.nan
        return shares

    def plan_round(self) -> Sweep:
        """Forecast each running trial's round, and list its pulls."""
        everyone, (arms, pulls) = self._table.arms, self._listed
        if self._opening is not None:
            opening, self._opening = self._opening, None
            return opening
        offsets, bins = np.empty_like(everyone.offsets), np.empty(min(RANK_BINS, 8 * everyone.n))
        pairwise_allocation.plan_round(
            self._plan, self._beliefs, self.certificate.leaders, self._shortfalls, self._withdrawn,
            self.running, self._table.streams, self._room, bins, self._ids,
            self._forecasts, offsets, arms, pulls,
        )  # fmt: skip
        listed = ArmSets(everyone.n, offsets, arms[: offsets[-1]])
        return Sweep(listed, pulls[: offsets[-1]], by_arm=True)

    def settle_bets(self, answer: Answer) -> None:
        """Add the round to the evidence."""
        self._pulled = self._as_pulled(answer)
        self.certificate.settle(self._pulled, self._forecasts)
        if self._past is not None:
            forecasts = Forecasts(*(column[0, self._pulled.arms] for column in self._forecasts))
            self._past.append(_PastRound(self.certificate.leaders.copy(), self._pulled, forecasts))

    def learn_from(self, answer: Answer, late: Answer | None = None) -> None:
        """Take in the round that was just settled, and any pulls that belong to earlier ones."""
        table, withdrawn = self._table, np.count_nonzero(self._withdrawn)
        pairwise_beliefs.learn(self._pulled, self._forecasts, self._plan.variances, self._beliefs)
        table.add(answer)
        table.streams = answer.sums.streams
        if late is not None:
            table.add(late)
            _, arms, *totals = self._as_pulled(late)
            self._beliefs.totals.add_at((0, arms), Totals(*totals))
        if np.count_nonzero(self._withdrawn) > withdrawn:
            self.withdrawals += 1
            self._forget_withdrawn_leaders()
        self.running = (self.running | (self._past is not None)) & ~answer.stopped

    def _forget_withdrawn_leaders(self) -> None:
        """Only the other rounds are sure to have had a leader no better than the new best arms."""
        self.certificate = PairwiseCertificate(*self._terms)
        for past in self._past or ():
            if not self._withdrawn[0, past.leaders].any():
                for column, values in zip(self._forecasts, past.forecasts, strict=True):
                    column[0, past.pulled.arms] = values
                self._reseat(past.leaders[0])
                self.certificate.settle(past.pulled, self._forecasts)

    def _reseat(self, leaders: Ids) -> None:
        seats = self.certificate.leaders.copy()
        seats[~np.isin(seats, leaders)] = np.setdiff1d(leaders, seats)
        self.certificate.change_leaders(seats)

    def _as_pulled(self, answer: Answer) -> Pulled:
        arms, pulls, sums = (
            answer.sweep.arms,
            answer.sweep.column,
            answer.standardised().sums.values,
        )
        if answer.withdrawn is not None:
            pulls, sums = pulls * ~answer.withdrawn, np.where(answer.withdrawn, 0.0, sums)
        return Pulled(arms.offsets, arms.column, pulls, self._from_the_worst(pulls, sums))

    def _from_the_worst(self, pulls: Floats, sums: Floats) -> Floats:
        return sums - self._worst * pulls if self._worst else sums

    def _believe(self, earlier: Totals) -> None:
        weights = np.minimum(earlier.pulls, MOST_EARLIER_PULLS)
        sums = self._from_the_worst(weights, weights * earlier.means(0.0))
        self._beliefs.totals.add_at(0, Totals(weights, sums))

    def top(self, counts: PerTrial) -> Scores:
        """The best of the leaders, once any arm has been pulled."""
        is_known = self._table.totals.pulls.any() or not self.running.any()
        return self._table.means_of_leaders(self.certificate.leaders).top(counts if is_known else 0)
