"""Rounds on shared items, in which all arms of a trial are scored on the same next items."""

import math

import numpy as np

from fastbandit.caching import cached_property
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Ids, Words
from fastbandit.kernels.sampling.item_rewards import ItemRewards, add_up, shuffle_further
from fastbandit.protocol.rounds import Answer, SeededRequest
from fastbandit.protocol.sets import Scores
from fastbandit.protocol.streams import Purpose, substreams

ENDLESS = math.inf
"""The number of items when they never run out, as with random seeds."""
MOST_ITEMS = 10**8
"""The most items in a finite set, and the number after which a run on endless items stops."""
_SEED_MASK = 2**31 - 1
_ODD_MULTIPLIERS = 0x45D9F3B, 0x2C1B3C6D


class Shuffle:
    """A random order of a finite set of items for each trial, shuffled only as far as needed."""

    def __init__(self, items: int, streams: Words) -> None:
        self._streams = substreams(streams, Purpose.ITEMS)
        self.order: Ids = np.tile(np.arange(items, dtype=np.int32), (streams.size, 1))
        self._used = np.zeros(streams.size, dtype=np.int64)

    def next(self, counts: Counts) -> tuple[Counts, Counts]:
        """Take each trial's next `counts` items. Return their start and stop in `order`'s row."""
        starts, self._used = self._used, self._used + counts
        if self._used.max() > self.order.shape[1]:
            raise ValueError(f"the algorithm asked for more than all {self.order.shape[1]:,} items")
        shuffle_further(self._streams, starts, self._used, self.order)
        return starts, self._used

    def next_of_one(self, count: int) -> Ids:
        """Return the indices of the next `count` shuffled items, when there is only one trial."""
        (start,), (stop,) = self.next(np.array([count]))
        return self.order[0, start:stop]


class Seeds:
    """An endless supply of items for one trial: distinct integers below 2^31, to use as seeds."""

    def __init__(self, streams: Words) -> None:
        self._next = int(substreams(streams, Purpose.ITEMS)[0]) & _SEED_MASK

    def next_of_one(self, count: int) -> Counts:
        """Return the next `count` seeds, scrambled to be distinct but not consecutive."""
        seeds = np.arange(self._next, self._next + count, dtype=np.int64) & _SEED_MASK
        self._next += count
        for multiplier in _ODD_MULTIPLIERS:
            seeds = (seeds ^ (seeds >> 16)) * multiplier & _SEED_MASK
        return seeds ^ (seeds >> 16)


def items_asked(request: SeededRequest) -> Counts:
    """Return the number of shared items that each trial asks for in this round's request."""
    (sweep,) = request.sweeps
    assert not sweep.by_arm
    return np.where(sweep.arms.sizes > 0, sweep.pulls, 0).astype(np.int64)


class ItemAnswer(Answer):
    """A round's results on shared items: each single reward, less the reward model's offset."""

    def __init__(
        self, request: SeededRequest, rewards: ItemRewards, withdrawn: Flags | None = None
    ) -> None:
        (self.sweep,), self.units, self.stopped = request.sweeps, request.units, request.stopped
        self._request, self.rewards, self.withdrawn = request, rewards, withdrawn

    @staticmethod
    def of_one(request: SeededRequest, table: Floats) -> "ItemAnswer":
        """Make one trial's results from rewards with a row per item and a column per arm.

        The columns are in ascending order of the arms, and a withdrawn arm's column is NaN.
        """
        arms = request.sweeps[0].arms
        columns = np.argsort(np.argsort(arms.column)).astype(np.int32)
        rows, missing = np.arange(len(table), dtype=np.int32)[None], np.isnan(table[0])
        known = np.ascontiguousarray(np.nan_to_num(table))
        starts, stops = np.array([0]), np.array([len(table)])
        rewards = ItemRewards(known, rows, starts, stops, arms.offsets, columns)
        return ItemAnswer(request, rewards, missing[columns] if missing.any() else None)

    @cached_property
    def sums(self) -> Scores:
        """Each pulled arm's sum over the round's items, negated if lower rewards are better."""
        sums = np.zeros(self.sweep.arms.entries)
        add_up(self.rewards, sums)
        return self._request.answer(self.sweep, sums, self.withdrawn).sums
