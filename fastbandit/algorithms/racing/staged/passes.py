"""Racing's passes over its table. Bounds on bounded rewards are kept on [0, 1]."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, stage
from fastbandit.kernels.runtime.intrinsics import bits_of_float
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Ids
from fastbandit.kernels.sampling.pmf import divergence
from fastbandit.kernels.selection.ragged import members
from fastbandit.kernels.statistics.totals import Totals

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_HASH_SHIFT = np.uint64(52)
_MOST_MEMO_ROWS = 1 << 12
_SAFETY = 1e-6  # Far more than a solved bound can be off by.
_NEWTON_STEPS = 3
_MOST_STEPS = 50
_CLOSE_ENOUGH = 1e-9
_OUTWARDS = 2.0**-50  # More than all rounding in a bound, on a scale of 1.


@stage
def lower_bound(total: float, m: float, level: float) -> float:
    """At most the least y with m kl(total / m, y) <= level, and at least Hoeffding's bound.

    The divergence is convex in ln y, so Newton's steps from below never pass the root.
    """
    if total <= 0:
        return 0.0
    x = total / m
    # Each is below the root: by Pinsker's inequality, and as kl(x, y) >= x ln(x / y) - x.
    y = max(x - math.sqrt(level / (2.0 * m)), x * math.exp(-1.0 - level / total))
    if y < _OUTWARDS:
        return 0.0
    for _ in range(_MOST_STEPS):
        excess = divergence(total, m, y) - level
        if excess < _CLOSE_ENOUGH:
            break
        closer = y * math.exp(excess * (1.0 - y) / (m * (x - y)))
        if not y < closer < x:
            break
        y = closer
    return y - _OUTWARDS


class Grid(NamedTuple):
    """For each step: the pulls so far, and the evidence that each kind of bound demands."""

    pulls: Floats
    upper_level: Floats
    lower_level: Floats


class Columns(NamedTuple):
    """The table, with a value for each entry."""

    totals: Totals
    lower: Floats
    upper: Floats
    live: Flags
    withdrawn: Flags


def empty_memo(entries: int) -> Floats:
    """Rows of (sum, pulls, lower bound, upper bound), none of which matches anything yet."""
    return np.zeros((min(1 << (4 * entries).bit_length(), _MOST_MEMO_ROWS), 4))


@inline
def _step_with(grid: Grid, pulls: float) -> int:
    step = 0
    while grid.pulls[step] < pulls and step < grid.pulls.size - 1:
        step += 1
    return step


@kernel
def narrow(table: Columns, grid: Grid, worst: float, memo: Floats) -> None:
    """Clip new bounds into each live interval. `worst` is the least reward, or minus infinity.

    KL bounds depend only on the pulls and the sum, and few sums are common, so `memo` has most.
    """
    pulls, sums = table.totals
    m = below = above = 0.0
    step, last_slot = 0, np.uint64(memo.shape[0] - 1)
    for i in range(sums.size):
        if table.withdrawn[i]:
            table.lower[i] = table.upper[i] = -math.inf
        elif table.live[i] and pulls[i] > 0:
            if pulls[i] != m:
                m = pulls[i]
                step = _step_with(grid, m)
                below = math.sqrt(grid.lower_level[step] / (2.0 * m))
                above = math.sqrt(grid.upper_level[step] / (2.0 * m))
            if worst == -math.inf:
                lower, upper = sums[i] / m - below, sums[i] / m + above
            else:
                total = min(max(sums[i] - worst * m, 0.0), m)  # Rounding may pass the ends.
                if worst == 0:
                    sums[i] = total
                slot = (bits_of_float(total + m) * _HASH_MULTIPLIER >> _HASH_SHIFT) & last_slot
                if memo[slot, 0] != total or memo[slot, 1] != m:
                    memo[slot, 0], memo[slot, 1] = total, m
                    memo[slot, 2] = lower_bound(total, m, grid.lower_level[step])
                    memo[slot, 3] = 1.0 - lower_bound(m - total, m, grid.upper_level[step])
                lower, upper = memo[slot, 2], memo[slot, 3]
            low, high = table.lower[i], table.upper[i]
            table.lower[i] = min(max(lower, low), high)
            table.upper[i] = min(max(upper, low), high)


@stage
def _hopeless_below(bar: float, m: float, level: float) -> float:
    """A mean below which the upper bound is at most `bar`.

    The divergence is convex in the mean, so Newton's steps from below never pass the root.
    """
    if bar >= 1:
        return 1.0
    mean = max(bar - math.sqrt(level / (2.0 * m)), _SAFETY * bar)
    for _ in range(_NEWTON_STEPS):
        excess = divergence(mean * m, m, bar) - level
        if excess < 0:
            return -math.inf if mean == _SAFETY * bar else mean
        mean += excess / (m * math.log(bar * (1.0 - mean) / (mean * (1.0 - bar))))
    return mean


@kernel
def find_opening_bars(kth: Floats, grid: Grid, worst: float, epsilon: float, out: Floats) -> None:
    """For each k-th best mean of round 1, a mean below which an arm is sure to be out at once."""
    m = grid.pulls[0]
    for trial in range(kth.size):
        mean = kth[trial]
        if not math.isfinite(mean):
            out[trial] = -math.inf
        elif worst == -math.inf:
            width = math.sqrt(grid.lower_level[0]) + math.sqrt(grid.upper_level[0])
            out[trial] = mean + min(epsilon - width / math.sqrt(2.0 * m), 0.0) - _SAFETY
        else:
            lower = lower_bound(min(max(mean - worst, 0.0), 1.0) * m, m, grid.lower_level[0])
            hopeless = _hopeless_below(lower + epsilon, m, grid.upper_level[0]) if lower else 0.0
            # At a lower bound of 0, any arm may tie with the k-th.
            out[trial] = min(mean, hopeless + worst) - _SAFETY


@kernel
def retire(
    offsets: Counts, arms: Ids, table: Columns, leaders: Ids, bars: Floats, rivals: Floats,
    ended: Flags, leads: Flags, out_offsets: Counts, out_arms: Ids,
) -> None:  # fmt: skip
    """Retire arms, and move the entries that still count to the front of each column.

    The bar only rises, so an arm that neither leads nor may pass it is out for good. `leads` is
    false for every arm, before and after.
    """
    pulls, sums = table.totals
    kept = np.uint64(0)
    out_offsets[0] = 0
    for trial in range(bars.size):
        held, bar, rival = members(offsets, arms, trial), bars[trial], rivals[trial]
        if not ended[trial]:
            for place in leaders[trial]:
                leads[place] = True
            for j in range(held.size):
                i = np.uint64(offsets[trial] + j)
                hopeful = table.upper[i] > bar
                if hopeful or leads[j]:
                    out_arms[kept] = held[j]
                    table.live[kept] = table.live[i] & hopeful & (table.lower[i] <= rival)
                    if kept != i:
                        pulls[kept], sums[kept] = pulls[i], sums[i]
                        table.lower[kept], table.upper[kept] = table.lower[i], table.upper[i]
                        table.withdrawn[kept] = table.withdrawn[i]
                    kept += np.uint64(1)
            for place in leaders[trial]:
                leads[place] = False
        out_offsets[trial + 1] = kept
