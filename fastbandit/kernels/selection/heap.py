"""Finds the k highest of one trial's values, and the highest of the rest, inside a kernel."""

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, internal
from fastbandit.kernels.runtime.intrinsics import seldom
from fastbandit.kernels.runtime.types import Array, Floats, Ids, Word
from fastbandit.kernels.sampling.words import word
from fastbandit.kernels.selection.packing import count

_BLOCK = 32  # Most blocks have no new high, which one comparison of vectors shows.


@inline
def is_below(values: Array, arms: Ids | None, stream: Word, first: int, second: int) -> bool:
    """Whether `values[first]` ranks below `values[second]`. Ties fall by a seeded draw per arm.

    `arms` has the arm of each value, or is None if a value's position is its arm.
    """
    ours, theirs = values[np.uint64(first)], values[np.uint64(second)]
    if not seldom(ours == theirs):
        return ours < theirs
    if arms is None:
        return bool(word(stream, np.uint64(first)) < word(stream, np.uint64(second)))
    return bool(word(stream, np.uint64(arms[first])) < word(stream, np.uint64(arms[second])))


@inline
def sift_down(
    values: Array, arms: Ids | None, stream: Word, heap: Array, size: int, at: int, place: int
) -> None:
    """Put the position `place` at or below node `at`, in a min-heap of `size` positions."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and is_below(values, arms, stream, heap[child + 1], heap[child])
        if not is_below(values, arms, stream, heap[child], place):
            break
        heap[at], at = heap[child], child
    heap[at] = place


@internal
def find_highest(values: Floats, arms: Ids, stream: Word, heap: Ids) -> None:
    """Fill a min-heap with the highest values' positions. Ties fall by a seeded draw per arm."""
    for i in range(heap.size - 1, -1, -1):
        sift_down(values, arms, stream, heap, heap.size, i, i)
    least, tie_word = values[heap[0]], word(stream, np.uint64(arms[heap[0]]))
    for start in range(heap.size, values.size, _BLOCK):
        block = values[start : start + _BLOCK]
        for i in range(start, start + block.size if count(block, ">=", least) else 0):
            value = values[np.uint64(i)]
            if value > least or (value == least and word(stream, np.uint64(arms[i])) > tie_word):
                sift_down(values, arms, stream, heap, heap.size, 0, i)
                least, tie_word = values[heap[0]], word(stream, np.uint64(arms[heap[0]]))


@internal
def place_of_highest(values: Floats) -> int:
    """Return the position of the highest value, or of the first if several tie."""
    place, highest = 0, values[0]
    for start in range(0, values.size, _BLOCK):
        block = values[start : start + _BLOCK]
        for i in range(block.size if count(block, ">", highest) else 0):
            if block[i] > highest:
                place, highest = start + i, block[i]
    return place
