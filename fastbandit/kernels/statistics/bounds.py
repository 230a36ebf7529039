"""Chernoff confidence bounds for means in [0, 1], always rounded outwards."""

import math

import numpy as np

from fastbandit.kernels.runtime.compiler import kernel, stage
from fastbandit.kernels.runtime.intrinsics import bits_of_float
from fastbandit.kernels.runtime.types import Array, Flags, Floats
from fastbandit.kernels.sampling.pmf import divergence

_MOST_STEPS = 50
_CLOSE_ENOUGH = 1e-9
_OUTWARDS = 2.0**-50  # More than all rounding in a bound, on a scale of 1.

_MEMO_BITS = 12
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_HASH_SHIFT = np.uint64(64 - _MEMO_BITS)


def empty_memo() -> Floats:
    """Rows of (sum, pulls, lower bound, upper bound), none of which matches anything yet."""
    return np.full((1 << _MEMO_BITS, 4), np.nan)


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


@kernel
def tighten(
    due: Flags,
    gains: Floats,
    steps: Array,
    pulls: Floats,
    upper_levels: Floats,
    lower_levels: Floats,
    memo: Floats,
    sums: Floats,
    lower: Floats,
    upper: Floats,
) -> None:
    """Add the next of `gains` to each sum that is `due`, and clip new bounds into its interval.

    Bounds depend only on the step and the sum, and few sums are common, so `memo` has most.
    """
    used = np.uint64(0)
    for i in range(due.size):
        if not due[i]:
            continue
        step = np.uint64(steps[i])
        m = pulls[step]
        total = min(max(sums[i] + gains[used], 0.0), m)
        used += np.uint64(1)
        slot = (bits_of_float(total + m) * _HASH_MULTIPLIER) >> _HASH_SHIFT
        if memo[slot, 0] != total or memo[slot, 1] != m:
            memo[slot, 0], memo[slot, 1] = total, m
            memo[slot, 2] = lower_bound(total, m, lower_levels[step])
            memo[slot, 3] = 1.0 - lower_bound(m - total, m, upper_levels[step])
        low, high = lower[i], upper[i]
        sums[i] = total
        lower[i] = min(max(memo[slot, 2], low), high)
        upper[i] = min(max(memo[slot, 3], low), high)
