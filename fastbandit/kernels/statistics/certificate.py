"""The certificate on intervals: whether some k arms may be returned, and who stands in the way.

The *leaders* are the k arms with the highest lower bounds, and the *bar* is the least of those
bounds. The *rival* is the highest upper bound among the other arms. If the bounds hold, no leader
falls short of its rank by more than the rival less the bar.
"""

import math

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, stage
from fastbandit.kernels.runtime.types import Counts, Floats, Ids, Word, Words
from fastbandit.kernels.sampling.words import word
from fastbandit.kernels.selection.ragged import members


@inline
def _is_below(values: Floats, arms: Ids, stream: Word, first: int, second: int) -> bool:
    if values[first] != values[second]:
        return values[first] < values[second]
    return bool(word(stream, np.uint64(arms[first])) < word(stream, np.uint64(arms[second])))


@stage
def _sink(values: Floats, arms: Ids, stream: Word, heap: Ids, at: int) -> None:
    while 2 * at + 1 < heap.size:
        child = 2 * at + 1
        if child + 1 < heap.size and _is_below(values, arms, stream, heap[child + 1], heap[child]):
            child += 1
        if not _is_below(values, arms, stream, heap[child], heap[at]):
            break
        heap[at], heap[child], at = heap[child], heap[at], child


@stage
def find_highest(values: Floats, arms: Ids, stream: Word, heap: Ids) -> None:
    """Fill `heap` with the places of the highest values, the lowest first.

    Ties fall by each arm's random word, as they do in `select_top`.
    """
    for i in range(heap.size):
        heap[i] = i
    for i in range(heap.size // 2, -1, -1):
        _sink(values, arms, stream, heap, i)
    least, its_lot = values[heap[0]], word(stream, np.uint64(arms[heap[0]]))
    for i in range(np.uint64(heap.size), np.uint64(values.size)):
        if values[i] > least or (values[i] == least and word(stream, np.uint64(arms[i])) > its_lot):
            heap[0] = i
            _sink(values, arms, stream, heap, 0)
            least, its_lot = values[heap[0]], word(stream, np.uint64(arms[heap[0]]))


@stage
def highest_rival(upper: Floats, leaders: Ids) -> float:
    """The highest upper bound of the other arms. The leaders' own become minus infinity."""
    rival = -math.inf
    for leader in leaders:
        upper[leader] = -math.inf
    for i in range(upper.size):
        if upper[i] > rival:
            rival = upper[i]
    return rival


@kernel
def certify(
    offsets: Counts, arms: Ids, lower: Floats, upper: Floats, streams: Words, aside: Floats,
    leaders: Ids, bars: Floats, rivals: Floats,
) -> None:  # fmt: skip
    """Find each trial's certificate. A row of `leaders` gets places among that trial's entries."""
    for trial in range(bars.size):
        start, stop = offsets[trial], offsets[trial + 1]
        bars[trial], rivals[trial] = math.inf, -math.inf
        if start < stop:
            lows, highs = lower[start:stop], upper[start:stop]
            find_highest(lows, members(offsets, arms, trial), streams[trial], leaders[trial])
            for slot, place in enumerate(leaders[trial]):
                bars[trial], aside[slot] = min(bars[trial], lows[place]), highs[place]
            rivals[trial] = highest_rival(highs, leaders[trial])
            for slot, place in enumerate(leaders[trial]):
                highs[place] = aside[slot]
