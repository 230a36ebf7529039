"""A set of arms for each trial of a batch, and the operations that algorithms use on such sets.

An argument that is "for each trial" may be an array or one number for all. An *entry* is one arm
in one trial's set, and a *column* is a flat array with a value for each entry.

Python holds the interpreter's lock between calls, so each operation makes few of them. As a rule,
one kernel finds the result's offsets, and a second copies its entries.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias, cast

import numpy as np

from fastbandit.caching import cached_property
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats, Ids, Words
from fastbandit.kernels.selection import ragged
from fastbandit.kernels.selection import top as selection
from fastbandit.kernels.trials import NO_ARM
from fastbandit.protocol.helpers import map_on_threads, slices
from fastbandit.protocol.streams import Purpose, substreams

PerTrial: TypeAlias = Array | float

UNKNOWN = -np.inf
"""The score of an arm that has not been pulled. It ranks last, and users see it as NaN."""

_NO_SCORES = np.empty(0)
_SAMPLE_SIZE = 1 << 14  # Its quantiles leave about 4% of a large set for one thread to rank.
_SAMPLE_DEVIATIONS = 4


def offsets_of(sizes: Array) -> Counts:
    """Where each set starts in a flat array of sets with these sizes, and then the total size."""
    offsets = np.zeros(sizes.size + 1, dtype=np.int64)
    np.add.accumulate(sizes, out=offsets[1:])
    return offsets


@dataclass(eq=False)
class ArmSets:
    """Some of n arms for each trial, in no order. A trial that has ended has none.

    It is never modified. It is not declared frozen, as that would double the time to make one.
    """

    n: int
    offsets: Counts
    """Trial t's arms are at the flat positions `offsets[t]` to `offsets[t + 1]`."""
    arms: Ids
    """All trials' arms, one trial after another, or one list that all non-empty trials share."""

    def __post_init__(self) -> None:
        self.trials = len(self.offsets) - 1
        self.entries: int = self.offsets.item(-1)
        """The total number of arms in all trials' sets."""

    @staticmethod
    def shared(n: int, arms: Ids, trials: int) -> ArmSets:
        """The same arms for every trial, without a copy for each."""
        return ArmSets(n, np.arange(trials + 1) * arms.size, arms)

    @cached_property
    def sizes(self) -> Counts:
        """How many arms each trial has."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def column(self) -> Ids:
        """All trials' arms as one flat array, one trial after another."""
        if self.arms.size == self.entries:
            return self.arms
        column = np.empty(self.entries, dtype=self.arms.dtype)  # `np.tile` would hold the lock.
        column.reshape(-1, self.arms.size)[:] = self.arms
        return column

    def __bool__(self) -> bool:
        """Whether any trial has an arm."""
        return self.entries > 0

    def per_trial(self, values: PerTrial) -> Floats:
        """An array with a float for each trial, from such an array or from one number."""
        return np.full(self.trials, values, dtype=np.float64)

    def spread(self, values: Array) -> Array:
        """Repeat each trial's value once for each of its arms, as one flat array."""
        column = np.empty(self.entries, dtype=values.dtype)
        ragged.spread(self.offsets, np.ascontiguousarray(values), column)
        return column

    def within(self, other: ArmSets) -> Flags:
        """For each (trial, arm) pair here, whether `other` has that arm in the same trial."""
        found = np.empty(self.entries, dtype=bool)
        marks = np.zeros(self.n, dtype=bool)
        ragged.find_members(self.offsets, self.arms, other.offsets, other.arms, marks, found)
        return found

    def scored(self, values: Floats, streams: Words) -> Scores:
        """These arms with a score each. `streams` has each trial's random seed for ties."""
        return Scores(self.n, self.offsets, self.arms, values, streams)

    def unscored(self, streams: Words) -> Scores:
        """These arms, each with the score minus infinity, which means "not yet pulled"."""
        return self.scored(np.full(self.entries, UNKNOWN) if self else _NO_SCORES, streams)

    def take(self, entries: Counts) -> ArmSets:
        """The (trial, arm) pairs at these ascending flat positions, without any scores."""
        shared = self.arms.size < self.entries
        arms = self.arms[entries % self.arms.size if shared else entries]
        return ArmSets(self.n, np.searchsorted(entries, self.offsets), arms)

    def keep(self, wanted: Flags) -> Self:
        """Keep only the (trial, arm) pairs whose flag in `wanted` is true."""
        offsets = np.empty(self.trials + 1, dtype=np.int64)
        ragged.count_wanted(self.offsets, wanted, offsets)
        return self._subset(offsets, ragged.copy_wanted, wanted)

    def where(self, trials: Flags) -> Self:
        """The sets of the trials whose flag is true, and empty sets for the others."""
        if not self:
            return self
        offsets = np.empty(self.trials + 1, dtype=np.int64)
        ragged.count_in_trials(self.offsets, self._for_kernel(trials), offsets)
        return self._whole_sets(offsets)

    def split_by_size(self, most: PerTrial) -> tuple[Self, Self]:
        """Split the trials' sets into those with at most `most` arms, and those with more."""
        if not self:
            return self, self
        small, large = np.empty((2, self.trials + 1), dtype=np.int64)
        ragged.count_by_size(self.offsets, self._for_kernel(most), small, large)
        return self._whole_sets(small), self._whole_sets(large)

    def __sub__(self, other: ArmSets) -> Self:
        return self.keep(~self.within(other)) if self and other else self

    def _for_kernel(self, values: PerTrial, dtype: type | None = None) -> Array:
        """Make `values` a contiguous array with one value per trial, or a single one for all."""
        array = np.ascontiguousarray(values, dtype)
        if len(array) not in (1, self.trials):
            raise ValueError(f"cannot broadcast {len(array)} values to {self.trials} trials")
        return array

    def _whole_sets(self, offsets: Counts) -> Self:
        """Empty the arm sets of the trials t for which `offsets[t] == offsets[t + 1]`."""
        if type(self) is ArmSets and self.arms.size < self.entries and offsets.item(-1):
            is_all = offsets.item(-1) == self.entries
            return self if is_all else self._rebuilt(offsets, self.arms, _NO_SCORES)
        return self._subset(offsets, ragged.copy_sets)

    def _subset(self, offsets: Counts, copy: Callable[..., None], *arguments: Array) -> Self:
        """Build a subset with these `offsets`, using the compiled function `copy` to fill it."""
        entries, scores = offsets.item(-1), getattr(self, "values", _NO_SCORES)
        if entries == self.entries:
            return self
        arms, values = np.empty(entries, dtype=np.int32), np.empty(min(entries, len(scores)))
        if entries:
            copy(self.offsets, self.arms, scores, *arguments, offsets, arms, values)
        return self._rebuilt(offsets, arms, values)

    def _rebuilt(self, offsets: Counts, arms: Ids, _values: Floats) -> Self:
        return type(self)(self.n, offsets, arms)


@dataclass(eq=False)
class Scores(ArmSets):
    """A set of arms for each trial, in which each arm has a score, usually its sample mean."""

    values: Floats
    streams: Words
    """Each trial's random seed for breaking ties, so that the same scores always rank alike."""

    def top(self, counts: PerTrial, threads: int = 1) -> Scores:
        """Each trial's best `counts` arms, or all that it has. One large set may use `threads`."""
        offsets, longest = self._capped(counts), min(self.n, self.entries)
        if offsets.item(-1) == self.entries:
            return self
        if threads > 1 and len(parts := self._parts_for(threads)) > 1:
            return self._top_on_threads(offsets, parts)
        workspace = np.empty(longest, dtype=np.int32), np.empty((2, longest))
        return self._subset(offsets, selection.select_top, self.streams, *workspace)

    def at_least(self, bars: PerTrial) -> Scores:
        """The arms whose score is at least their trial's threshold in `bars`."""
        offsets, bars = np.empty(self.trials + 1, dtype=np.int64), self._for_kernel(bars, float)
        ragged.count_at_least(self.offsets, self.values, bars, offsets)
        return self._subset(offsets, ragged.copy_at_least, bars)

    def above(self, bars: PerTrial) -> Scores:
        """The arms whose score is above their trial's threshold in `bars`."""
        return self.at_least(np.nextafter(bars, np.inf))

    def sample(self, counts: PerTrial) -> ArmSets:
        """`counts` of each trial's arms, picked uniformly at random."""
        if self._capped(counts).item(-1) == self.entries:
            return self
        return self.with_values(self._lots(substreams(self.streams, Purpose.PICKS))).top(counts)

    def lowest(self) -> Floats:
        """Each trial's lowest score, or infinity if it has no arm."""
        lowest = np.empty(self.trials)
        ragged.find_lowest(self.offsets, self.values, lowest)
        return lowest

    def divided_by(self, divisors: Floats, threads: int = 1) -> Scores:
        """Each score over its trial's divisor. One large set may use `threads`."""
        values, divisors = np.empty(self.entries), self._for_kernel(divisors, float)
        if threads > 1 and len(parts := self._parts_for(threads)) > 1:
            map_on_threads(lambda at: np.divide(self.values[at], divisors, values[at]), parts)
        elif self:
            ragged.divide(self.offsets, self.values, divisors, values)
        return self.with_values(values)

    def without_scores(self) -> ArmSets:
        """The same sets of arms, without their scores."""
        return ArmSets(self.n, self.offsets, self.arms)

    def with_values(self, values: Floats) -> Scores:
        """The same arms and tie-breaking seeds, with `values` as their scores."""
        return self.scored(values, self.streams)

    def padded(self, width: int) -> tuple[Ids, Floats]:
        """Arms and scores as (trials, width) arrays: best first, then `NO_ARM` and `UNKNOWN`."""
        is_filled = np.arange(longest := self.sizes.max()) < self.sizes[:, None]
        arms = np.full((self.trials, width), NO_ARM, np.int32)
        keys = np.full(is_filled.shape, np.inf)
        arms[:, :longest][is_filled] = self.column
        keys[is_filled] = -np.maximum(self.values, -np.finfo(float).max)
        order, values = keys.argsort(axis=1), np.full(arms.shape, UNKNOWN)
        values[:, :longest][is_filled] = self.values
        for table in (arms, values):
            table[:, :longest] = np.take_along_axis(table, order, 1)
        return arms, values

    def ranked(self, streams: Words) -> tuple[Ids, Floats]:
        """Arms and scores as (trials, k) arrays, best first. Every trial must have k arms."""
        arms, values = self.column.reshape(self.trials, -1), self.values.reshape(self.trials, -1)
        if arms.shape[1] == 1:
            return arms, values
        if arms.shape[1] <= selection.LONGEST_COUNTED_ROW:
            ranked_arms, ranked_values = np.empty_like(arms), np.empty_like(values)
            selection.rank_rows(arms, values, streams, ranked_arms, ranked_values)
            return ranked_arms, ranked_values
        order = np.lexsort((-self._lots(streams).reshape(arms.shape), -values))
        return np.take_along_axis(arms, order, 1), np.take_along_axis(values, order, 1)

    def __or__(self, other: Scores) -> Scores:
        """The union of disjoint sets of scored arms. Ties use `other`'s seed where it has arms."""
        if not other:
            return self
        offsets, streams = np.empty_like(self.offsets), np.empty_like(self.streams)
        ragged.count_union(
            self.offsets, self.streams, other.offsets, other.streams, offsets, streams
        )
        if not self:
            return other.scored(other.values, streams)
        arms, values = np.empty(offsets.item(-1), dtype=np.int32), np.empty(offsets.item(-1))
        ragged.copy_union(
            self.offsets, self.column, self.values, other.offsets, other.column, other.values,
            arms, values,
        )  # fmt: skip
        return Scores(self.n, offsets, arms, values, streams)

    def _rebuilt(self, offsets: Counts, arms: Ids, values: Floats) -> Self:
        return cast("Self", Scores(self.n, offsets, arms, values, self.streams))

    def _capped(self, counts: PerTrial) -> Counts:
        """The start positions of the trials' sets, if each were cut to at most `counts` arms."""
        offsets = np.empty(self.trials + 1, dtype=np.int64)
        ragged.count_up_to(self.offsets, self._for_kernel(counts), offsets)
        return offsets

    def _lots(self, streams: Words) -> Floats:
        """A uniform number for each (trial, arm), fixed by the arm and the trial's random seed."""
        lots = np.empty(self.entries)
        ragged.draw_lots(self.offsets, self.column, streams, lots)
        return lots

    def _parts_for(self, threads: int) -> list[slice]:
        """Slices that split a single trial's arms among threads. Several trials get none."""
        return slices(self.entries, threads) if self.trials == 1 else []

    def _top_on_threads(self, offsets: Counts, parts: list[slice]) -> Scores:
        """Select a single trial's best `offsets[-1]` arms, with a thread for each of `parts`.

        A sample gives two thresholds that the last selected score should lie between. Each thread
        copies its arms above the higher one, and those in between. Only the latter are ranked.
        """
        count, stride = offsets.item(-1), self.entries // _SAMPLE_SIZE
        sample = np.concatenate([[np.inf], np.sort(self.values[::stride])[::-1], [-np.inf]])
        place, error = count / stride, _SAMPLE_DEVIATIONS * (math.sqrt(count / stride) + 1)
        high, low = sample.take([int(place - error), int(place + error)], mode="clip")
        bars = low, np.nextafter(high, np.inf)
        sizes = map_on_threads(lambda at: selection.count_by_bars(self.values[at], *bars), parts)
        starts = offsets_of(np.transpose(sizes).ravel())  # The high entries of all parts are first.
        certain = starts[len(parts)]
        if not certain <= count <= starts[-1]:
            return self.top(count)
        arms, values = np.empty(starts[-1], dtype=np.int32), np.empty(starts[-1])

        def copy(i: int) -> None:
            above, between = (slice(*starts[j : j + 2]) for j in (i, len(parts) + i))
            selection.copy_by_bars(
                self.arms[parts[i]], self.values[parts[i]], *bars,
                arms[above], values[above], arms[between], values[between],
            )  # fmt: skip

        map_on_threads(copy, range(len(parts)))
        near = ArmSets.shared(self.n, arms[certain:], 1).scored(values[certain:], self.streams)
        rest = near.top(count - certain)
        arms[certain:count], values[certain:count] = rest.arms, rest.values
        return Scores(self.n, offsets, arms[:count], values[:count], self.streams)
