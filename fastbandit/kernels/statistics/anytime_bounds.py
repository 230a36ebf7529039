"""Confidence bounds that hold at all times. Rewards are on [0, 1], or have an sd of at most 1/2."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, stage
from fastbandit.kernels.runtime.intrinsics import bits_of_float
from fastbandit.kernels.runtime.types import Floats

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_HASH_SHIFT = np.uint64(50)
_MOST_MEMO_ROWS = 1 << 14
_GOLDEN_RATIO = 1.618033988749895  # Keeps apart the keys of (sum, pulls) with equal totals.
_OUTWARDS = 2.0**-50  # More than all rounding in a bound, on a scale of 1.


class Lines(NamedTuple):
    """Each line rules out the means at which slope * sum is too high for the pulls."""

    slopes: Floats
    """Falling."""
    growths: Floats
    """expm1 of the slopes."""
    levels: Floats
    """The evidence that each line demands. It never falls."""


class Bounds(NamedTuple):
    """All that an arm's interval depends on, apart from its pulls and its sum."""

    lower: Lines
    upper: Lines
    worst: float
    """The least reward, which is subtracted from each, or minus infinity."""
    sds: Floats
    """For sub-Gaussian rewards, each arm's sd over the largest."""


def empty_memo(entries: int) -> Floats:
    """Rows of (sum, pulls, lower bound, upper bound), none of which matches anything yet."""
    return np.full((min(1 << (4 * entries).bit_length(), _MOST_MEMO_ROWS), 4), -1.0)


@stage
def bounded_lower(total: float, pulls: float, lines: Lines) -> float:
    """The highest lower bound that any line gives."""
    best = 0.0
    for j in range(lines.slopes.size):
        exponent = (lines.slopes[j] * total - lines.levels[j]) / pulls
        if not exponent > best * lines.slopes[j]:  # By convexity, no later line does better.
            break
        best = max(best, math.expm1(exponent) / lines.growths[j])
    return max(best - _OUTWARDS, 0.0)


@stage
def gaussian_width(pulls: float, lines: Lines) -> float:
    """The least distance from the mean to a bound, for an sd of 1/2."""
    least = math.inf
    for j in range(lines.slopes.size):
        least = min(least, lines.levels[j] / (lines.slopes[j] * pulls) + lines.slopes[j] / 8.0)
    return least


@inline
def _slot_of(total: float, pulls: float, memo: Floats) -> int:
    key = bits_of_float(total + _GOLDEN_RATIO * pulls) * _HASH_MULTIPLIER
    return (key >> _HASH_SHIFT) & np.uint64(memo.shape[0] - 1)


@kernel
def find_bounds(
    pulls: Floats, sums: Floats, bounds: Bounds, memo: Floats, lower: Floats, upper: Floats
) -> None:
    """One trial's intervals. Many arms have the same pulls and sum, so `memo` has most of them."""
    if bounds.worst == -math.inf:
        for arm in range(pulls.size):
            m = pulls[arm]
            slot = _slot_of(0.0, m, memo)
            if memo[slot, 1] != m:
                memo[slot, 1] = m
                memo[slot, 2] = gaussian_width(m, bounds.lower)
                memo[slot, 3] = gaussian_width(m, bounds.upper)
            mean, sd = sums[arm] / max(m, 1.0), bounds.sds[arm]
            lower[arm], upper[arm] = mean - sd * memo[slot, 2], mean + sd * memo[slot, 3]
        return
    for arm in range(pulls.size):
        m, given = pulls[arm], sums[arm]
        slot = _slot_of(given, m, memo)
        if memo[slot, 0] != given or memo[slot, 1] != m:
            total = min(max(given - bounds.worst * m, 0.0), m)  # Rounding may pass the ends.
            memo[slot, 0], memo[slot, 1] = given, m
            memo[slot, 2] = bounded_lower(total, m, bounds.lower)
            memo[slot, 3] = 1.0 - bounded_lower(m - total, m, bounds.upper)
        lower[arm], upper[arm] = memo[slot, 2], memo[slot, 3]
