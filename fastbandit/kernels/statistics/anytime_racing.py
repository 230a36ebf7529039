"""One step of AnytimeRacing for each trial of a batch. It depends on the per-arm table alone."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, stage
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Ids, Words
from fastbandit.kernels.sampling.words import uniform, word
from fastbandit.kernels.statistics.anytime_allocation import RANK_BINS, LiveArms, Pace, allocate
from fastbandit.kernels.statistics.anytime_bounds import Bounds, empty_memo, find_bounds


class Race(NamedTuple):
    """What all trials share."""

    epsilon: float
    closing_pulls: float
    """After so many, no interval is wider than epsilon."""
    capacity: float
    bounds: Bounds
    pace: Pace


class Scratch(NamedTuple):
    """Room for one trial."""

    columns: Floats
    live: Ids
    best: Ids
    shares: Floats
    memo: Floats


def scratch_for(n: int, k: int, trials: int) -> Scratch:
    """Room for n arms."""
    ids = np.empty(n, dtype=np.int32), np.empty(k, dtype=np.int32)
    return Scratch(np.empty(7 * n), *ids, np.empty(RANK_BINS), empty_memo(n * trials))


@inline
def _is_below(values: Floats, stream: np.uint64, first: Any, second: Any) -> bool:
    if values[first] != values[second]:
        return values[first] < values[second]
    return bool(word(stream, np.uint64(first)) < word(stream, np.uint64(second)))


@stage
def _sink(values: Floats, stream: np.uint64, heap: Ids, at: int) -> None:
    while 2 * at + 1 < heap.size:
        child = 2 * at + 1
        if child + 1 < heap.size and _is_below(values, stream, heap[child + 1], heap[child]):
            child += 1
        if not _is_below(values, stream, heap[child], heap[at]):
            break
        heap[at], heap[child], at = heap[child], heap[at], child


@stage
def _find_highest(values: Floats, stream: np.uint64, heap: Ids) -> None:
    """Fill `heap` with the places of the highest values, the lowest first. Ties fall at random."""
    for i in range(heap.size):
        heap[i] = i
    for i in range(heap.size // 2, -1, -1):
        _sink(values, stream, heap, i)
    least = values[heap[0]]
    for i in range(np.uint64(heap.size), np.uint64(values.size)):
        if values[i] >= least and _is_below(values, stream, heap[0], np.int32(i)):
            heap[0] = i
            _sink(values, stream, heap, 0)
            least = values[heap[0]]


@stage
def _find_live(
    lower: Floats, upper: Floats, leaders: Ids, epsilon: float, out: Ids
) -> tuple[np.int64, np.int64]:
    """List the rivals that may pass the bar, and then the leaders that are not clear of them.

    Return how many rivals there are, and how many arms in all. It overwrites the leaders' `upper`.
    """
    bar, rivals, highest = lower[leaders[0]] + epsilon, np.uint64(0), -math.inf
    for leader in leaders:
        upper[leader] = -math.inf
    for arm in range(upper.size):
        out[rivals] = arm
        rivals += np.uint64(upper[arm] > bar)
    for i in range(rivals):
        highest = max(highest, upper[np.uint32(out[i])])
    size = np.int64(rivals)
    for leader in leaders:
        if lower[leader] + epsilon < highest:
            out[size], size = leader, size + 1
    return np.int64(rivals), size


@stage
def _fit_capacity(wanted: Floats, capacity: float, offset: float) -> None:
    """Scale the pulls down to the capacity. One random offset rounds them all without bias."""
    total = 0.0
    for i in range(wanted.size):
        total += wanted[i]
    if total > capacity:
        so_far = given = 0.0
        for i in range(wanted.size):
            so_far += wanted[i]
            reached = min(np.floor(so_far / total * capacity + offset), capacity)
            wanted[i], given = reached - given, reached


@kernel
def plan_round(
    race: Race, all_pulls: Floats, all_sums: Floats, withdrawn: Flags, streams: Words,
    scratch: Scratch, ended: Flags, all_leaders: Ids,
    out_offsets: Counts, out_arms: Ids, out_pulls: Floats,
) -> None:  # fmt: skip
    """For each trial that has not `ended`, find its leaders, and end it or list its next pulls."""
    n, k, room = scratch.live.size, scratch.best.size, scratch.columns
    lower, upper, bounds, listed = room[:n], room[n : 2 * n], race.bounds, np.uint64(0)
    gaussian = bounds.worst == -math.inf
    for trial in range(ended.size):
        out_offsets[trial] = listed
        if ended[trial]:
            continue
        own, leaders = slice(trial * n, (trial + 1) * n), all_leaders[trial * k : (trial + 1) * k]
        pulls, sums, gone, stream = all_pulls[own], all_sums[own], withdrawn[own], streams[trial]
        find_bounds(pulls, sums, bounds, scratch.memo, lower, upper)
        for arm in range(n):  # A withdrawn arm ranks below even one that has no bound yet.
            lower[arm] = -math.inf if gone[arm] else max(lower[arm], -1e300)
            upper[arm] = -math.inf if gone[arm] else upper[arm]
        _find_highest(lower, stream, leaders)
        rivals, size = _find_live(lower, upper, leaders, race.epsilon, scratch.live)
        if rivals == 0:
            ended[trial] = True
            continue

        live = LiveArms(
            room[2 * n : 2 * n + size], room[3 * n : 3 * n + size], room[4 * n : 4 * n + size],
            room[5 * n : 5 * n + size], room[6 * n : 6 * n + size],
        )  # fmt: skip
        for i in range(size):
            at = np.uint32(scratch.live[i])
            live.pulls[i], live.means[i], live.sds[i] = pulls[at], sums[at], bounds.sds[at]
        for i in range(size):
            m, total = live.pulls[i], live.means[i]
            live.means[i] = (
                total / max(m, 1.0) if gaussian else (total - bounds.worst * m + 0.5) / (m + 1.0)
            )
        best = scratch.best[: size - rivals]
        _find_highest(live.means, word(stream, np.uint64(n + 1)), best)  # With lots of its own.
        allocate(live, best, race.epsilon, bounds, race.pace, scratch.shares)

        wanted = live.targets
        for i in range(size):  # A rival always gets a pull, so rounding cannot stall a race.
            wanted[i] = max(min(wanted[i], race.closing_pulls) - live.pulls[i], 1.0 * (i < rivals))
        if race.capacity < math.inf:
            _fit_capacity(wanted, race.capacity, uniform(word(stream, np.uint64(n))))
        for i in range(size):
            out_arms[listed], out_pulls[listed] = scratch.live[i], wanted[i]
            listed += np.uint64(wanted[i] > 0)
    out_offsets[ended.size] = listed
