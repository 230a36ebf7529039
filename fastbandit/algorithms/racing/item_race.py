"""A batch of PairwiseRacing's trials on shared items: who is in, and the next round's size."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.contract.procedures import Batch
from fastbandit.kernels.runtime.types import Floats
from fastbandit.kernels.statistics import item_race
from fastbandit.kernels.statistics.item_race import Room, Standings, Style, Terms
from fastbandit.kernels.statistics.pairwise_bets import find_shortfalls
from fastbandit.protocol.items import ENDLESS, MOST_ITEMS, ItemAnswer
from fastbandit.protocol.rounds import Sweep
from fastbandit.protocol.sets import PerTrial, Scores
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.rewards import Bounded
from fastbandit.statistics.table import ArmTable

_MOST_REWARDS_A_ROUND = 10**7  # A function's rewards for a round are all held at once.


class Pace(NamedTuple):
    """How many items a round has."""

    first_items: float
    first_share: float
    """Of a small set of items, the first round has no more than this."""
    growth: float
    """Later ones have this share of the items seen,"""
    thinning: float
    """times a power of how much the arms have thinned out, as a round then costs little."""


# From a search over tables of models' answers. They affect only the cost.
STYLE = Style(trust=0.85, caution=0.43, hope=0.25, prior_squares=2.5, loyalty=0.33)
PACE = Pace(first_items=50, first_share=0.28, growth=0.39, thinning=0.18)


class ItemRace:
    """All arms in play have seen the same items, so one that has left cannot come back."""

    def __init__(
        self, batch: Batch, k: int, margin: float, level: float, capacity: int | None, fill: bool
    ) -> None:
        n, trials, rewards = batch.n, batch.everyone.trials, batch.rewards
        assert rewards.items is not None
        zero, span, sign = rewards.units
        self._terms = Terms(
            float(rewards.items), isinstance(rewards, Bounded), margin, level, sign / span,
            -zero / span, STYLE,
        )  # fmt: skip
        self._capacity, self._fill = capacity or _MOST_REWARDS_A_ROUND, fill
        self._table = ArmTable(batch.everyone, substreams(batch.streams, Purpose.TIES))
        self._pulls, sums = (column.reshape(trials, n) for column in self._table.totals)
        plain, evidence, squares = np.zeros((3, trials, k, n))
        self._standings = Standings(
            np.full((trials, k), -1, dtype=np.int32), np.zeros((trials, n), dtype=bool), sums,
            np.zeros(trials), plain, evidence, squares, np.zeros((trials, k)),
        )  # fmt: skip
        self._room = Room(
            np.empty(max(item_race.REWARDS_IN_A_BLOCK, n)), np.empty(n, dtype=np.int32),
            np.empty((1, k), dtype=np.int32), np.empty((3, n)),
        )  # fmt: skip
        self._shortfalls = np.full((trials, n), level)
        self.running = np.ones(trials, dtype=bool)

    def plan_round(self) -> Sweep:
        """Each running trial's arms in play, and how many more items they are to be scored on."""
        seen, items = self._standings.seen, self._terms.items
        in_play = self._table.arms.keep((~self._standings.out & self.running[:, None]).ravel())
        arms = np.maximum(in_play.sizes, 1)
        affordable = np.maximum(self._capacity // arms, 1)
        count = affordable if self._fill else np.ceil(self._paced(arms))
        count = np.minimum(np.minimum(count, items - seen), affordable)
        if items == ENDLESS:  # Tied arms would never end. No round can be so large, so it stops.
            count[seen >= MOST_ITEMS] = math.inf
        return Sweep.of(in_play, count)

    def _paced(self, arms: PerTrial) -> Floats:
        seen, spent = self._standings.seen, self._pulls.sum(axis=1)
        count = PACE.growth * seen * (spent / np.maximum(seen * arms, 1)) ** PACE.thinning
        return np.where(
            seen == 0, min(PACE.first_items, PACE.first_share * self._terms.items), count
        )

    def take_in(self, answer: ItemAnswer) -> None:
        """Settle a round's bets. A trial stops `running` once every other arm is beaten."""
        table, standings, arms = self._table, self._standings, answer.sweep.arms
        self.running &= ~answer.stopped
        if answer.withdrawn is not None:
            table.withdraw(arms.keep(answer.withdrawn))
            standings.out[0, arms.column[answer.withdrawn]] = True
            if np.count_nonzero(~standings.out) < standings.leaders.size:
                self._fill_seats_from_those_out()
                return
        scored = ~standings.out & self.running[:, None]
        item_race.play_round(
            answer.rewards, arms.column, table.streams, standings, self._terms, self._room
        )
        np.copyto(self._pulls, standings.seen[:, None], where=scored)
        find_shortfalls(
            standings.evidence, standings.leaders, standings.out, self._terms.level, self.running,
            self._shortfalls,
        )  # fmt: skip
        self.running &= standings.seen < self._terms.items

    def _fill_seats_from_those_out(self) -> None:
        """Withdrawals have left a live experiment too few arms to go on with."""
        means, out = self._table.means(), self._standings.out[0]
        ranks = np.where(out, means.values, math.inf)
        leaders = self._standings.leaders
        leaders[0], self.running[0] = means.with_values(ranks).top(leaders.size).column, False

    def nearness(self) -> Floats:
        """A single trial's evidence against each arm, as a share of what beats it."""
        shares: Floats = np.maximum(1 - self._shortfalls[0] / self._terms.level, 0)
        leaders = self._standings.leaders[0]
        shares[leaders[leaders >= 0]] = math.nan
        return shares

    def top(self, counts: PerTrial) -> Scores:
        """The best of the leaders, once there are any."""
        leaders = self._standings.leaders
        are_named = leaders[:, 0] >= 0
        seated = np.where(are_named[:, None], leaders, np.arange(leaders.shape[1], dtype=np.int32))
        return self._table.means_of_leaders(seated).top(counts * are_named)
