"""Anytime-valid confidence bounds on a mean, for rewards on [0, 1] or with an sd of at most 1/2."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import internal, kernel
from fastbandit.kernels.runtime.intrinsics import bits_of_float
from fastbandit.kernels.runtime.types import Floats

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_HASH_SHIFT = np.uint64(50)
_MOST_MEMO_ROWS = 1 << 14
_GOLDEN_RATIO = 1.618033988749895  # Keeps apart the keys of (sum, pulls) with equal totals.
_OUTWARDS = 2.0**-50  # More than all rounding in a bound, on a scale of 1.


class Lines(NamedTuple):
    """The Chernoff tests behind an anytime confidence bound on a mean, one for each exponent λ."""

    slopes: Floats
    """The exponent λ of each Chernoff test of a mean, in decreasing order."""
    growths: Floats
    """exp(λ) - 1 for the exponent λ of each Chernoff test of a mean."""
    levels: Floats
    """The log-likelihood ratio at which each Chernoff test rejects a mean, in increasing order."""


class Bounds(NamedTuple):
    """The settings of the arms' confidence intervals: each side's tests and the reward scale."""

    lower: Lines
    upper: Lines
    gaussian: bool
    """Whether the rewards are sub-Gaussian. Otherwise they lie in [0, 1]."""
    sds: Floats
    """For sub-Gaussian rewards, each arm's sd divided by the largest sd."""


def empty_memo(entries: int) -> Floats:
    """Return an empty hash table for caching rows of (sum, pulls, lower bound, upper bound)."""
    return np.full((min(1 << (4 * entries).bit_length(), _MOST_MEMO_ROWS), 4), -1.0)


@internal
def bounded_lower(total: float, pulls: float, lines: Lines) -> float:
    """Return a lower confidence bound on the mean of `pulls` rewards on [0, 1] with this sum."""
    best = 0.0
    for j in range(lines.slopes.size):
        exponent = (lines.slopes[j] * total - lines.levels[j]) / pulls
        if not exponent > best * lines.slopes[j]:  # By convexity, no later line does better.
            break
        best = max(best, math.expm1(exponent) / lines.growths[j])
    return max(best - _OUTWARDS, 0.0)


@internal
def gaussian_width(pulls: float, lines: Lines) -> float:
    """Return the distance from a sample mean to its confidence bound, for an sd of 1/2."""
    least = math.inf
    for j in range(lines.slopes.size):
        least = min(least, lines.levels[j] / (lines.slopes[j] * pulls) + lines.slopes[j] / 8.0)
    return least


@kernel
def find_bounds(
    pulls: Floats, sums: Floats, bounds: Bounds, memo: Floats, lower: Floats, upper: Floats
) -> None:
    """Fill `lower` and `upper` with each arm's confidence bounds, cached in `memo` by totals."""
    for arm in range(pulls.size):
        m, given = pulls[arm], 0.0 if bounds.gaussian else sums[arm]
        key = bits_of_float(given + _GOLDEN_RATIO * m) * _HASH_MULTIPLIER
        known = memo[(key >> _HASH_SHIFT) & np.uint64(memo.shape[0] - 1)]
        if known[0] != given or known[1] != m:
            known[0], known[1] = given, m
            if bounds.gaussian:  # The distances to the bounds depend only on the pulls.
                known[2] = gaussian_width(m, bounds.lower)
                known[3] = gaussian_width(m, bounds.upper)
            else:
                total = min(max(given, 0.0), m)  # Rounding may pass the ends.
                known[2] = bounded_lower(total, m, bounds.lower)
                known[3] = 1.0 - bounded_lower(m - total, m, bounds.upper)
        lower[arm], upper[arm] = known[2], known[3]
    for arm in range(pulls.size if bounds.gaussian else 0):
        mean, sd = sums[arm] / max(pulls[arm], 1.0), bounds.sds[arm]
        lower[arm], upper[arm] = mean - sd * lower[arm], mean + sd * upper[arm]
