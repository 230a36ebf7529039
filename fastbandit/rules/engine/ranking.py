"""Finds each lane's highest arms, with ties broken uniformly at random."""

import math

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, stage
from fastbandit.kernels.runtime.intrinsics import LANE_NUMBERS, block_of
from fastbandit.kernels.sampling.words import uniform, word
from fastbandit.kernels.selection.packing import pack
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.lanes import Lanes, of_arm, place

_ARMS_A_PASS = 4  # So that the running best stays in registers for a while.
_LANES_A_VECTOR_IS_WORTH = 12  # With a tie in fewer lanes than one in so many, they go one by one.


@inline
def tie_to_take(stream: int, index: int, tied: float) -> float:
    """Which of so many tied candidates wins, counted from 0."""
    return np.floor(uniform(word(np.uint64(stream), np.uint64(index))) * tied)


@stage
def pick_highest(
    lanes: Lanes, column: int, ties: int, rank: int, arm_row: int, value_row: int
) -> None:
    """Write each lane's highest value in a column, and an arm that has it. NaN never wins."""
    counts = lanes.counts
    n, active = counts[at.SETTINGS, at.N], counts[at.SETTINGS, at.ACTIVE]
    highest, tied, winner = block_of(np.float64), block_of(np.float64), block_of(np.int64)
    for lane in range(active):
        highest[lane], tied[lane], winner[lane] = -math.inf, 0.0, 0
    values, stride = lanes.columns[column], counts[at.SETTINGS, at.STRIDE]
    for first in range(0, n, _ARMS_A_PASS):
        for lane in range(active):
            best, count, best_arm = highest[lane], tied[lane], winner[lane]
            for step in range(_ARMS_A_PASS):
                arm = min(first + step, n - 1)
                value = values[np.uint64(arm * stride + lane)] + (
                    0.0 if first + step < n else math.nan
                )
                count = 1.0 if value > best else count + (1.0 if value == best else 0.0)
                best_arm = arm if value >= best else best_arm
                best = value if value > best else best
            highest[lane], tied[lane], winner[lane] = best, count, best_arm

    # Each lane with a tie draws how many of its tied arms to pass over.
    streams, rounds, with_ties = counts[at.STREAM], counts[at.ROUND], block_of(np.uint64)
    count_with_ties = pack(LANE_NUMBERS, tied[:active], ">", 1.0, with_ties)
    if count_with_ties * _LANES_A_VECTOR_IS_WORTH <= active:
        for j in range(count_with_ties):
            one = with_ties[j]
            skipped = tie_to_take(streams[one], ties + rounds[one] * n + rank, tied[one])
            for arm in range(n):
                is_tied = values[np.uint64(arm * stride) + one] == highest[one]
                winner[one] = arm if is_tied & (skipped == 0) else winner[one]
                skipped -= 1.0 if is_tied else 0.0
    else:
        for lane in range(active):
            tied[lane] = tie_to_take(streams[lane], ties + rounds[lane] * n + rank, tied[lane])
        for first in range(0, n, _ARMS_A_PASS):
            for lane in range(active):
                best, count, best_arm = highest[lane], tied[lane], winner[lane]
                for step in range(_ARMS_A_PASS):
                    arm = min(first + step, n - 1)
                    is_tied = (values[np.uint64(arm * stride + lane)] == best) & (first + step < n)
                    best_arm = arm if is_tied & (count == 0) else best_arm
                    count -= 1.0 if is_tied else 0.0
                tied[lane], winner[lane] = count, best_arm
    arms, best_values = counts[arm_row], lanes.numbers[value_row]
    for lane in range(active):
        arms[lane], best_values[lane] = winner[lane], highest[lane]


@stage
def mark_highest(lanes: Lanes, column: int, ties: int, first_row: int, marks: int) -> None:
    """Mark each lane's k highest arms with 1, given the first. `TOP_ARMS` then lists them."""
    counts, columns = lanes.counts, lanes.columns
    n, k = counts[at.SETTINGS, at.N], counts[at.SETTINGS, at.K]
    active = counts[at.SETTINGS, at.ACTIVE]
    first = counts[first_row]
    for arm in range(n):
        values = of_arm(lanes, column, arm)
        left = of_arm(lanes, at.SPARE, arm)
        marked = of_arm(lanes, marks, arm)
        for lane in range(active):
            marked[lane] = 1.0 if first[lane] == arm else 0.0
        if k > 1:
            for lane in range(active):
                left[lane] = math.nan if first[lane] == arm else values[lane]
    for rank in range(1, k):
        pick_highest(lanes, at.SPARE, ties, rank, at.PICKED, at.PICKED_VALUE)
        for lane in range(active):
            arm = counts[at.PICKED, lane]
            columns[at.SPARE, place(lanes, arm, lane)] = math.nan
            columns[marks, place(lanes, arm, lane)] = 1.0
            columns[at.TOP_ARMS, place(lanes, rank, lane)] = arm
