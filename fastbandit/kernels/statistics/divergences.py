"""Bernoulli's divergence and what follows from it, without branches, so that loops vectorise.

Means are on [0, 1]. By convexity, all of it holds for any rewards on [0, 1].
"""

import math

from fastbandit.kernels.runtime.compiler import inline, scalar
from fastbandit.kernels.runtime.elementary import exp, log, log_of_ratio
from fastbandit.kernels.runtime.intrinsics import interleave
from fastbandit.kernels.runtime.types import Floats

_TINY = 1e-290  # Stands for 0 in a logarithm that is then multiplied by 0, or replaced.
_LARGEST_LOGIT = 40.0  # The chance is 1 to double precision.
_ROUNDING = 2.0**-51
_HALLEY_STEPS = 2
_CLOSE_ENOUGH = 1e-9
MOST_NEWTON_STEPS = 60


@inline
def as_chance(mean: float, worst: float, per_span: float) -> float:
    """A mean of bounded rewards, on [0, 1]."""
    return min(max((mean - worst) * per_span, 0.0), 1.0)


@inline
def _deviance(a: float, b: float) -> float:
    """The term a ln(a / b) - (a - b), which keeps its digits when a is near b."""
    return a * log_of_ratio(max(a, _TINY), max(b, _TINY)) - (a - b)


@inline
def finite_kl(p: float, q: float) -> float:
    """kl(p, q), where that is finite."""
    return _deviance(p, q) + _deviance(1.0 - p, 1.0 - q)


@scalar
def kl(p: float, q: float) -> float:
    """The divergence. It is infinite where q rules out what p allows, and NaN for a bad p."""
    possible = ((q > 0) & (q < 1)) | (q == p)
    divergence = max(finite_kl(p, q), 0.0) if possible else math.inf
    return divergence if (p >= 0) & (p <= 1) & (q == q) else math.nan


@inline
def _logit_step(logit: float, p: float, target: float, halley: bool) -> float:
    """A step towards the root of ln(1 + e^logit) - p logit = target, which is convex."""
    odds = exp(logit)
    excess = log(1.0 + odds) - p * logit - target
    slope, curve = max(odds - p * (1.0 + odds), _TINY), odds  # Times (1 + odds), and its square.
    if not halley:
        return excess * (1.0 + odds) / slope
    return (
        excess * (1.0 + odds) * slope / max(slope * slope - excess * curve / 2, slope * slope / 2)
    )


@scalar
def kl_upper(p: float, level: float) -> float:
    """The greatest q with kl(p, q) <= level, rounded up.

    The last step is Newton's, which never stops short of a convex function's root.
    """
    level = max(level, 0.0)
    # Each is past the root, as kl(p, q) is at least (q - p)² / 2v for any variance v on the way.
    spread = math.sqrt(2.0 * level * (p * (1.0 - p) if p > 0.5 else 0.25))
    loose = min(p + min(spread, level + math.sqrt(level * (level + 2.0 * p))) + _ROUNDING, 1.0)
    entropy = -p * log(max(p, _TINY)) - (1.0 - p) * log(max(1.0 - p, _TINY))
    logit = log_of_ratio(max(loose, _TINY), max(1.0 - loose, _TINY))
    logit = min(logit, (level + entropy) / max(1.0 - p, _TINY), _LARGEST_LOGIT)
    target = level + entropy + _ROUNDING * (2.0 + abs(logit))
    for _ in range(_HALLEY_STEPS):
        logit = min(logit - _logit_step(logit, p, target, True), _LARGEST_LOGIT)
    logit = min(logit - _logit_step(logit, p, target, False), _LARGEST_LOGIT)
    odds = exp(max(logit, -700.0))
    solved = odds / (1.0 + odds) + _ROUNDING
    return solved if (p < solved) & (solved < loose) else loose


@inline
def cost_at(x: float, n_a: float, p_a: float, n_b: float, p_b: float, epsilon: float) -> float:
    """The evidence against arm a having the mean x, and arm b the mean x + epsilon."""
    cost = n_a * finite_kl(p_a, x) + n_b * finite_kl(p_b, min(x + epsilon, 1.0))
    return max(cost, 0.0) if (p_a + epsilon > p_b) & (n_a > 0) & (n_b > 0) else 0.0


@inline
def pooled_mean(n_a: float, p_a: float, n_b: float, p_b: float) -> float:
    """Where `cost_at` is least, for epsilon = 0."""
    return (n_a * p_a + n_b * p_b) / max(n_a + n_b, 1.0)


@inline
def _within_bracket(x: float, p_a: float, p_b: float, epsilon: float) -> float:
    return min(max(x, p_b - epsilon, 0.0), p_a, 1.0 - epsilon)


@inline
def first_guess(n_a: float, p_a: float, n_b: float, p_b: float, epsilon: float) -> float:
    """Where to start `better_guess`.

    For epsilon > 0, the least cost is at the middle root of a cubic. From its inflection point, or
    anywhere nearer, Newton's steps close in on that root from one side.
    """
    roots = n_a * (1.0 - 2.0 * epsilon + p_a) + n_b * (1.0 + p_b - epsilon)
    return _within_bracket(roots / (3.0 * max(n_a + n_b, 1.0)), p_a, p_b, epsilon)


@inline
def better_guess(x: float, n_a: float, p_a: float, n_b: float, p_b: float, epsilon: float) -> float:
    """One Newton step, or x itself once it is close enough."""
    y = x + epsilon
    v_x, v_y = x * (1.0 - x), y * (1.0 - y)
    value = n_a * (x - p_a) * v_y + n_b * (y - p_b) * v_x
    slope = n_a * (v_y + (x - p_a) * (1.0 - 2.0 * y)) + n_b * (v_x + (y - p_b) * (1.0 - 2.0 * x))
    stepped = _within_bracket(x - value / max(slope, _TINY), p_a, p_b, epsilon)
    return stepped if abs(stepped - x) > _CLOSE_ENOUGH * min(v_x, v_y, epsilon) + _ROUNDING else x


@scalar
def cheapest_mean(n_a: float, p_a: float, n_b: float, p_b: float, epsilon: float) -> float:
    """Where `cost_at` is least."""
    if epsilon == 0:
        return pooled_mean(n_a, p_a, n_b, p_b)
    x = first_guess(n_a, p_a, n_b, p_b, epsilon)
    for _ in range(MOST_NEWTON_STEPS):
        x, before = better_guess(x, n_a, p_a, n_b, p_b, epsilon), x
        if x == before:
            break
    return x


@inline
def fill_cheapest_means(
    n_a: Floats, p_a: Floats, n_b: Floats, p_b: Floats, epsilon: float, x: Floats, size: int
) -> None:
    """`cheapest_mean` for so many pairs. Those that are there stay put while the others step."""
    if epsilon == 0:
        for i in range(size):
            x[i] = pooled_mean(n_a[i], p_a[i], n_b[i], p_b[i])
        return
    for i in range(size):
        x[i] = first_guess(n_a[i], p_a[i], n_b[i], p_b[i], epsilon)
    for _ in range(MOST_NEWTON_STEPS):
        moved = False
        for i in range(size):
            better = better_guess(x[i], n_a[i], p_a[i], n_b[i], p_b[i], epsilon)
            moved |= better != x[i]
            x[i] = better
            interleave()
        if not moved:
            break


@scalar
def pair_cost(n_a: float, p_a: float, n_b: float, p_b: float, epsilon: float) -> float:
    """The evidence against arm b beating arm a by epsilon, from their pulls and means."""
    return cost_at(cheapest_mean(n_a, p_a, n_b, p_b, epsilon), n_a, p_a, n_b, p_b, epsilon)


@scalar
def gaussian_cost(n_a: float, v_a: float, n_b: float, v_b: float, lead: float) -> float:
    """`pair_cost` for variances v, where `lead` is a's mean, less b's, plus epsilon."""
    cost = lead * lead * n_a * n_b / (2.0 * max(v_a * n_b + v_b * n_a, _TINY))
    return cost if lead > 0 else 0.0


@inline
def quick_kl_upper(p: float, level: float) -> float:
    """`kl_upper` if two Newton steps from its series settle it, as after many pulls, else NaN."""
    variance = p * (1.0 - p)
    first = math.sqrt(2.0 * variance * level)
    q = (
        p
        + first
        + level * (2 / 3 * (1.0 - 2.0 * p) + (1.0 - 13.0 * variance) * level / (9 * first))
    )
    distance = step = 0.0
    for _ in range(2):
        distance = min(q - p, 1.0 - q)
        step = (finite_kl(p, q) - level) * q * (1.0 - q) / (q - p)
        q -= step
    return q + _ROUNDING if (level > 1e-20) & (abs(step) < 1e-4 * distance) else math.nan
