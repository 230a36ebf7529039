"""How many pulls or items a race's round asks for. It affects the cost, not the guarantee."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, internal
from fastbandit.kernels.runtime.elementary import total_of
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Ids
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.items import ENDLESS, MOST_ITEMS
from fastbandit.protocol.rounds import Sweep
from fastbandit.protocol.sets import ArmSets

_MOST_EARLIER_PULLS = 200.0
_MOST_RANK_BINS = 256
_NEGLECTED_BELOW = 0.03  # As a share of the mean pulls.
_MOST_REWARDS_A_ROUND = 10**7  # A function's rewards for a round are all held at once.


class RoundOptions(NamedTuple):
    """The user's options for a race's rounds: their number, their most pulls, and fixed sizes."""

    rounds: int | None = None
    capacity: int | None = None
    fill: bool = False
    schedule: Sequence[int] = ()


def as_few_pulls(earlier: Totals) -> Totals:
    """Shrink earlier data to few pulls with the same means, so old data soon stop misleading."""
    pulls = np.minimum(earlier.pulls, _MOST_EARLIER_PULLS)
    return Totals(pulls, pulls * earlier.means(0.0))


class NextRound(NamedTuple):
    """The arms to pull next and their pull counts, for all trials. `offsets` marks each start."""

    offsets: Counts
    arms: Ids
    pulls: Floats
    is_listed: Flags
    """Scratch marks of the arms that one trial has listed. All are False between calls."""
    rank_bins: Floats

    @staticmethod
    def empty(trials: int, n: int) -> "NextRound":
        """Room for every arm of every trial, plus one element so that writes need no branch."""
        offsets, arms = np.zeros(trials + 1, np.int64), np.empty(trials * n + 1, np.int32)
        bins = np.empty(min(_MOST_RANK_BINS, 8 * n))
        return NextRound(offsets, arms, np.empty(arms.size), np.zeros(n, dtype=bool), bins)

    def sweep(self, n: int) -> Sweep:
        """The planned arms and pull counts as a request. Planning the next round overwrites it."""
        arms = ArmSets(n, self.offsets.copy(), self.arms[: self.offsets[-1]])
        return Sweep(arms, self.pulls[: arms.entries], by_arm=True)


@inline
def list_of(out: NextRound, trial: int) -> tuple[Ids, Floats]:
    """The arrays in which a trial lists its arms and their pulls, after the trials before it."""
    return out.arms[out.offsets[trial] :], out.pulls[out.offsets[trial] :]


@internal
def end_list(out: NextRound, trial: int, size: int) -> None:
    """End a trial's list after `size` arms, rounding their pulls up and leaving out zeros."""
    (arms, pulls), kept = list_of(out, trial), np.uint64(0)
    for i in range(size):
        arms[kept], pulls[kept] = arms[i], np.ceil(pulls[i])
        kept += np.uint64(pulls[kept] > 0)
    out.offsets[trial + 1] = out.offsets[trial] + np.int64(kept)


@internal
def add_neglected(out: NextRound, trial: int, size: int, pulls: Floats, withdrawn: Flags) -> int:
    """Add to the next round each arm that has had very few pulls, and return the list's new size.

    Such an arm's pulls double, so a best arm that was wrongly ruled out can come back. With epsilon
    = 0, the other arms might otherwise tie for ever.
    """
    (arms, wanted), listed, total = list_of(out, trial), size, total_of(pulls)
    for i in range(listed):
        out.is_listed[arms[i]] = True
    for arm in range(pulls.size):
        is_behind = pulls[arm] * pulls.size < _NEGLECTED_BELOW * total
        if is_behind and not (out.is_listed[arm] or withdrawn[arm]):
            arms[size], wanted[size] = arm, max(pulls[arm], 1.0)
            size += 1
    for i in range(listed):
        out.is_listed[arms[i]] = False
    return size


@internal
def weigh_ranks(means: Floats, places: int, power: float, bins: Floats, out: Floats) -> float:
    """Give each mean the weight (places / its rank)^power, at most 1, and return the weights' sum.

    Ranks come from a histogram, as sorting would cost too much.
    """
    lowest, highest = math.inf, -math.inf
    for i in range(means.size):
        lowest = means[i] if means[i] < lowest else lowest
        highest = means[i] if means[i] > highest else highest
    scale = (bins.size - 1) / (highest - lowest) if highest - lowest > 1e-300 else 0.0
    bins[:] = 0.0
    for i in range(means.size):
        bins[np.uint32((highest - means[i]) * scale)] += 1.0
    ahead = total = 0.0
    for place in range(bins.size):
        arms = bins[place]
        if arms:
            weight = min(places / (ahead + (arms + 1.0) / 2.0), 1.0)
            bins[place] = (
                weight if power == 1 else math.sqrt(weight) if power == 0.5 else weight**power
            )
            ahead, total = ahead + arms, total + arms * bins[place]
    for i in range(means.size):
        out[i] = bins[np.uint32((highest - means[i]) * scale)]
    return total


@internal
def round_to_total(wanted: Floats, total: float, lot: float) -> None:
    """Scale `wanted` to whole numbers that sum to `total`. A uniform `lot` makes it unbiased."""
    whole, so_far, given = total_of(wanted), 0.0, 0.0
    for i in range(wanted.size):
        so_far += wanted[i]
        reached = min(np.floor(so_far / whole * total + lot), total)
        wanted[i], given = reached - given, reached


class ItemSchedule:
    """Sets each round's item count. Counts grow geometrically, to all items if rounds are limited.

    Args:
        items: How many items there are, which may be `ENDLESS`.
        first: The items of a first round that the options do not set.
        growth: The items of a later round, as a share of those seen.
        options: The user's limits on the number and the size of rounds.
    """

    def __init__(self, items: float, first: float, growth: float, options: RoundOptions) -> None:
        self._items, self._first, self._growth, self._options = items, first, growth, options
        self._played, self._seen = 0, np.zeros(1)

    def next_sweep(self, arms: ArmSets) -> Sweep:
        """The request for the next round, in which `arms` are scored on the next items."""
        (rounds, capacity, fill, schedule), seen, items = self._options, self._seen, self._items
        if self._played < len(schedule):
            count = schedule[self._played] - seen
        elif rounds:
            start, left = np.where(seen == 0, self._first, seen), rounds - self._played
            total = np.ceil(start * (items / start) ** (1 / left)) if left > 1 else items
            count = np.maximum(total - seen, 1)
        else:
            most = np.maximum((capacity or _MOST_REWARDS_A_ROUND) // np.maximum(arms.sizes, 1), 1)
            wanted = np.ceil(np.where(seen == 0, self._first, self._growth * seen))
            count = most if fill else np.minimum(wanted, most)
        count = np.minimum(count, items - seen)
        self._played, self._seen = self._played + 1, seen + count
        # Tied arms would never end on endless items. No round can be infinite, so the run stops.
        return Sweep.of(arms, np.where((items == ENDLESS) & (seen >= MOST_ITEMS), math.inf, count))
