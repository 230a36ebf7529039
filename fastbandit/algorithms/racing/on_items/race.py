"""A batch of trials on shared items: who is still in, and how large the next round is."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fastbandit.algorithms.racing import wealth
from fastbandit.algorithms.racing.allocation import affordable_items, items_by_even_ratios
from fastbandit.algorithms.racing.on_items import blocks
from fastbandit.algorithms.racing.on_items.blocks import ItemSetting, ItemTuning
from fastbandit.contract.procedures import Batch
from fastbandit.kernels.runtime.types import Floats
from fastbandit.protocol.items import ENDLESS, MOST_ITEMS, ItemAnswer
from fastbandit.protocol.rounds import Play, RoundRequest, Sweep
from fastbandit.protocol.sets import PerTrial, Scores
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.arm_table import ArmTable

TUNING = ItemTuning(
    kelly_fraction=0.85, caution=0.43, least_edge=0.25, prior_squares=2.5, loyalty=0.33,
    first_items=50.0, first_share=0.28, growth=0.43,
)  # fmt: skip
"""`python -m benchmarks.tuning items` checks them. The first three gain only together."""


class ItemRace:
    """All arms in play have seen the same items, so one that has left cannot come back."""

    def __init__(self, batch: Batch, k: int, margin: float, delta: float) -> None:
        n, trials, rewards = batch.n, batch.everyone.trials, batch.rewards
        assert rewards.items is not None
        (zero, span, sign), level = rewards.units, wealth.level_after(batch.withdrawals, k, delta)
        self._setting = ItemSetting(
            items=float(rewards.items), bounded=math.isfinite(rewards.worst), margin=margin,
            level=level, scale=sign / span, shift=-zero / span, tuning=TUNING,
        )  # fmt: skip
        self._table = ArmTable(batch.everyone, substreams(batch.streams, Purpose.TIES))
        self._pulls, sums = (column.reshape(trials, n) for column in self._table.totals)
        self._state = blocks.ItemState(
            wealth=wealth.Wealth.at_start(trials, k, n), out=np.zeros((trials, n), dtype=bool),
            sums=sums, seen=np.zeros(trials), squares=np.zeros((trials, k, n)),
            weights=np.zeros((trials, k)),
        )  # fmt: skip
        self._state.out[0, batch.withdrawn] = True
        self._workspace = blocks.BlockWorkspace(
            np.empty(max(blocks.REWARDS_IN_A_BLOCK, n)),
            np.empty(n, np.int32),
            np.empty(k, np.int32),
        )
        self._leaders, self._shortfalls = self._state.wealth.leaders, np.full((trials, n), level)
        self._sizes = np.full(trials, n)
        self._running, self._rounds = np.ones(trials, dtype=bool), 0

    def play(self, next_items: Callable[[], PerTrial]) -> Play[Scores]:
        """Score the arms in play on so many further items a round, until all others are beaten."""
        while self._running.any():
            seen, items = self._state.seen, self._setting.items
            count = np.minimum(next_items(), items - seen)
            if items == ENDLESS:  # Tied arms would never end. No round can be so large.
                count[seen >= MOST_ITEMS] = math.inf
            in_play = self._table.arms.keep((~self._state.out & self._running[:, None]).ravel())
            (answer,) = yield RoundRequest([Sweep.of(in_play, count)], [self], self._nearness)
            assert isinstance(answer, ItemAnswer)
            self._take_in(answer)
            self._rounds += 1
        return self.top(self._leaders.shape[1])

    def grow(self, capacity: int | None, fill: bool) -> PerTrial:
        """The next round's items, where there is no limit on rounds."""
        seen, arms = self._state.seen, np.maximum((~self._state.out).sum(axis=1), 1)
        affordable = affordable_items(capacity, arms)
        count = np.where(seen == 0, self._first_items, TUNING.growth * seen)
        return affordable if fill else np.minimum(np.ceil(count), affordable)

    def keep_to(self, rounds: int | None, schedule: Sequence[int]) -> PerTrial:
        """The next round's items. Under a limit, the totals rise by even ratios to all items."""
        seen, items = self._state.seen, self._setting.items
        if self._rounds < len(schedule):
            return schedule[self._rounds] - seen
        if rounds is None:
            return self.grow(None, fill=False)
        return items_by_even_ratios(seen, self._first_items, items, rounds - self._rounds)

    @property
    def _first_items(self) -> float:
        return min(TUNING.first_items, TUNING.first_share * self._setting.items)

    def _take_in(self, answer: ItemAnswer) -> None:
        table, state, arms = self._table, self._state, answer.sweep.arms
        self._running &= ~answer.stopped
        scored = ~state.out & self._running[:, None]
        blocks.play_round(
            answer.rewards, arms.column, table.streams, state, self._setting, self._workspace
        )
        np.copyto(self._pulls, state.seen[:, None], where=scored)
        level = self._setting.level
        wealth.find_shortfalls(
            state.wealth, self._sizes, level, state.out, self._running, self._shortfalls
        )
        self._running &= state.seen < self._setting.items

    def _nearness(self) -> Floats:
        return wealth.share_beaten(self._shortfalls[0], self._setting.level, self._leaders[0])

    def top(self, counts: PerTrial) -> Scores:
        """The best of the leaders, once there are any."""
        are_named = self._leaders[:, :1] != wealth.NO_LEADER
        leaders = np.where(
            are_named, self._leaders, np.arange(self._leaders.shape[1], dtype=np.int32)
        )
        return self._table.best_leaders(leaders, counts * are_named[:, 0], needs_pulls=False)
