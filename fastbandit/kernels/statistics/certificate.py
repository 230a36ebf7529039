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


@kernel
def bar_and_rival(lower: Floats, upper: Floats, leaders: Ids, room: Floats) -> tuple[float, float]:
    """For leaders at these places. `room` has a number for each, and is overwritten."""
    bar, rival = math.inf, -math.inf
    for seat in range(leaders.size):  # Their upper bounds step aside, so that one pass will do.
        bar = min(bar, lower[leaders[seat]])
        room[seat], upper[leaders[seat]] = upper[leaders[seat]], -math.inf
    for i in range(upper.size):
        if upper[i] > rival:
            rival = upper[i]
    for seat in range(leaders.size):
        upper[leaders[seat]] = room[seat]
    return bar, rival


@kernel
def certify(
    offsets: Counts, arms: Ids, lower: Floats, upper: Floats, streams: Words, room: Floats,
    leaders: Ids, bars: Floats, rivals: Floats,
) -> None:  # fmt: skip
    """Find each trial's certificate. A row of `leaders` gets places among that trial's entries."""
    for trial in range(bars.size):
        start, stop = offsets[trial], offsets[trial + 1]
        bars[trial], rivals[trial] = math.inf, -math.inf
        if start < stop:
            lows, highs = lower[start:stop], upper[start:stop]
            find_highest(lows, members(offsets, arms, trial), streams[trial], leaders[trial])
            bars[trial], rivals[trial] = bar_and_rival(lows, highs, leaders[trial], room)
