"""The Bernoulli KL divergence, with the confidence bounds and likelihood ratios built on it.

Means are on [0, 1], and by convexity the results hold for any rewards on [0, 1]. The code avoids
branches, so that loops vectorise. The *cost* of arm a against arm b, with n_a and n_b pulls and
sample means p_a and p_b, is the log-likelihood ratio against b leading a by epsilon or more.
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
    """Rescale a mean of bounded rewards to [0, 1], given the least reward and 1 / range."""
    return min(max((mean - worst) * per_span, 0.0), 1.0)


@inline
def _deviance(a: float, b: float) -> float:
    """Return a ln(a / b) - (a - b), without losing precision when a is near b."""
    return a * log_of_ratio(max(a, _TINY), max(b, _TINY)) - (a - b)


@inline
def finite_kl(p: float, q: float) -> float:
    """Return the Bernoulli KL divergence kl(p, q), for a p and q at which it is finite."""
    return _deviance(p, q) + _deviance(1.0 - p, 1.0 - q)


@scalar
def kl(p: float, q: float) -> float:
    """Return the KL divergence of Bernoulli means p and q. It may be inf, or NaN for a bad p."""
    possible = ((q > 0) & (q < 1)) | (q == p)
    divergence = max(finite_kl(p, q), 0.0) if possible else math.inf
    return divergence if (p >= 0) & (p <= 1) & (q == q) else math.nan


@inline
def _logit_step(logit: float, p: float, target: float, halley: bool) -> float:
    """Return a Newton or Halley step for solving ln(1 + e^logit) - p * logit = target."""
    odds = exp(logit)
    excess = log(1.0 + odds) - p * logit - target
    slope, curve = max(odds - p * (1.0 + odds), _TINY), odds  # Times (1 + odds), and its square.
    if not halley:
        return excess * (1.0 + odds) / slope
    corrected = max(slope * slope - excess * curve / 2, slope * slope / 2)
    return excess * (1.0 + odds) * slope / corrected


@scalar
def kl_upper(p: float, level: float) -> float:
    """Return the KL upper confidence bound: the greatest q with kl(p, q) <= level, rounded up.

    The last step is Newton's, which never stops short of a convex function's root.
    """
    level = max(level, 0.0)
    # Start above the root: kl(p, q) >= (q - p)² / 2v, for the largest variance v from p to q.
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
    """Return the log-likelihood ratio against two Bernoulli arms' means being x and x + ε."""
    cost = n_a * finite_kl(p_a, x) + n_b * finite_kl(p_b, min(x + epsilon, 1.0))
    return max(cost, 0.0) if (p_a + epsilon > p_b) & (n_a > 0) & (n_b > 0) else 0.0


@inline
def pooled_mean(n_a: float, p_a: float, n_b: float, p_b: float) -> float:
    """Return the mean of two arms' rewards together, from each arm's pulls and sample mean."""
    return (n_a * p_a + n_b * p_b) / max(n_a + n_b, 1.0)


@inline
def _within_bracket(x: float, p_a: float, p_b: float, epsilon: float) -> float:
    return min(max(x, p_b - epsilon, 0.0), p_a, 1.0 - epsilon)


@inline
def first_guess(n_a: float, p_a: float, n_b: float, p_b: float, epsilon: float) -> float:
    """Return where Newton's search starts for arm a's likeliest mean, if b's is epsilon higher.

    For epsilon > 0, that mean is the middle root of a cubic. From the cubic's inflection point, or
    anywhere nearer, Newton's steps approach that root from one side.
    """
    roots = n_a * (1.0 - 2.0 * epsilon + p_a) + n_b * (1.0 + p_b - epsilon)
    return _within_bracket(roots / (3.0 * max(n_a + n_b, 1.0)), p_a, p_b, epsilon)


@inline
def better_guess(x: float, n_a: float, p_a: float, n_b: float, p_b: float, epsilon: float) -> float:
    """Move x one Newton step towards arm a's likeliest mean, if arm b's is epsilon higher."""
    y = x + epsilon
    v_x, v_y = x * (1.0 - x), y * (1.0 - y)
    value = n_a * (x - p_a) * v_y + n_b * (y - p_b) * v_x
    slope = n_a * (v_y + (x - p_a) * (1.0 - 2.0 * y)) + n_b * (v_x + (y - p_b) * (1.0 - 2.0 * x))
    stepped = _within_bracket(x - value / max(slope, _TINY), p_a, p_b, epsilon)
    return stepped if abs(stepped - x) > _CLOSE_ENOUGH * min(v_x, v_y, epsilon) + _ROUNDING else x


@scalar
def cheapest_mean(n_a: float, p_a: float, n_b: float, p_b: float, epsilon: float) -> float:
    """Return the likeliest mean of arm a, supposing that arm b's mean is epsilon higher."""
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
    """Fill `x` with arm a's likeliest mean, if arm b's is epsilon higher, for `size` pairs."""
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
    """Return the log-likelihood ratio against arm b's mean being epsilon or more above a's."""
    return cost_at(cheapest_mean(n_a, p_a, n_b, p_b, epsilon), n_a, p_a, n_b, p_b, epsilon)


@scalar
def gaussian_cost(n_a: float, v_a: float, n_b: float, v_b: float, lead: float) -> float:
    """Return the log-likelihood ratio against b leading a by epsilon, for Gaussian arms.

    The arms have n pulls and the variances v. `lead` is a's sample mean minus b's, plus epsilon.
    """
    cost = lead * lead * n_a * n_b / (2.0 * max(v_a * n_b + v_b * n_a, _TINY))
    return cost if lead > 0 else 0.0


@inline
def quick_kl_upper(p: float, level: float) -> float:
    """Return the q > p with kl(p, q) = level, or NaN if two Newton steps do not find it."""
    variance = p * (1.0 - p)
    first = math.sqrt(2.0 * variance * level)
    second = 2 / 3 * (1.0 - 2.0 * p) + (1.0 - 13.0 * variance) * level / (9 * first)
    q = p + first + level * second
    distance = step = 0.0
    for _ in range(2):
        distance = min(q - p, 1.0 - q)
        step = (finite_kl(p, q) - level) * q * (1.0 - q) / (q - p)
        q -= step
    return q + _ROUNDING if (level > 1e-20) & (abs(step) < 1e-4 * distance) else math.nan
