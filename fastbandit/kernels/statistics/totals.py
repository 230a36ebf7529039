"""Each arm's total pulls and sum of rewards, and the loops that update them."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import kernel
from fastbandit.kernels.runtime.types import Counts, Floats, Ids, Words
from fastbandit.kernels.sampling.words import uniform, word
from fastbandit.kernels.selection.ragged import members


class Totals(NamedTuple):
    """The pull count and the reward sum of each of some arms, as two arrays of the same shape."""

    pulls: Floats
    sums: Floats

    @staticmethod
    def zeros(shape: int | tuple[int, int]) -> "Totals":
        """Pull counts and reward sums of zero, in arrays of this shape."""
        return Totals(np.zeros(shape), np.zeros(shape))

    def take(self, entries: Any) -> "Totals":
        """The pull counts and reward sums at these indices. A slice gives views."""
        return Totals(*[column[entries] for column in self])

    def add_at(self, entries: Any, more: "Totals") -> None:
        """Add `more` pulls and reward sums in place, at these distinct indices."""
        for column, gains in zip(self, more, strict=True):
            column[entries] += gains

    def plus(self, more: "Totals") -> "Totals":
        """New pull counts and reward sums, with those of `more` added."""
        return Totals(*map(np.add, self, more))

    def minus(self, some: "Totals") -> "Totals":
        """New pull counts and reward sums, with those of `some` subtracted."""
        return Totals(*map(np.subtract, self, some))

    def means(self, unpulled: float = math.nan) -> Floats:
        """Each arm's mean reward, or `unpulled` for an arm with no pulls."""
        means = np.full(self.pulls.shape, unpulled)
        return np.divide(self.sums, self.pulls, out=means, where=self.pulls > 0)


class PullRound(NamedTuple):
    """Each pulled arm's pull count and reward sum in one round, for one trial after another."""

    offsets: Counts
    arms: Ids
    pulls: Floats
    sums: Floats
    ties: Words
    """A fresh random seed for each trial, to break ties."""


@kernel
def add_to_totals(results: PullRound, totals: Totals) -> None:
    """Add one round's pull counts and reward sums to running totals of shape (trials, n)."""
    for trial in range(results.offsets.size - 1):
        pulls, sums = totals.pulls[trial], totals.sums[trial]
        for i in range(np.uint64(results.offsets[trial]), np.uint64(results.offsets[trial + 1])):
            pulls[np.uint32(results.arms[i])] += results.pulls[i]
            sums[np.uint32(results.arms[i])] += results.sums[i]


@kernel
def drop_lowest(offsets: Counts, arms: Ids, sums: Floats, streams: Words, out_arms: Ids) -> None:
    """Remove each trial's arm with the lowest sum, in place, breaking ties as `select_top` does."""
    for trial in range(streams.size):
        held, start = members(offsets, arms, trial), np.uint64(offsets[trial])
        size, lowest, place, tied = np.uint64(held.size), math.inf, np.uint64(0), 0
        for i in range(size):
            lowest = min(lowest, sums[start + i])
        for i in range(size):
            is_lowest = sums[start + i] == lowest
            place, tied = np.uint64(i) if is_lowest else place, tied + is_lowest
        if tied > 1:
            least_lot = math.inf
            for i in range(size):
                if sums[start + i] == lowest:
                    lot = uniform(word(streams[trial], np.uint64(held[i])))
                    place = np.uint64(i) if lot < least_lot else place
                    least_lot = min(lot, least_lot)
        last, to = size - np.uint64(1), start - np.uint64(trial)
        last_sum = sums[start + last]
        for i in range(last):  # The last entry takes the lowest one's place.
            out_arms[to + i], sums[to + i] = held[i], sums[start + i]
        if place < last:
            out_arms[to + place], sums[to + place] = held[last], last_sum
