"""Chernoff confidence bounds for means in [0, 1], always rounded outwards."""

import math

from fastbandit.kernels.runtime.compiler import stage
from fastbandit.kernels.sampling.pmf import divergence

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
