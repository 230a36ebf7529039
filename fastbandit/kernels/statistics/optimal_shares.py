"""The optimal allocation w*: the shares of pulls that show soonest that one arm is the best.

Let x be a rival's pulls divided by the best arm's. Let a pull of the best arm add A, and a pull of
the rival B, to the pair's log-likelihood ratio (its *cost*). At the optimum, g = A + x B is the
same for all rivals, and r = A / B sums to 1 (Garivier and Kaufmann, 2016). Newton's method solves
both conditions at once, from any x. The characteristic time T* is then (1 + the sum of x) / g.
"""

from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, internal, kernel
from fastbandit.kernels.runtime.intrinsics import block_of, interleave, row_slice
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.kernels.statistics.divergences import as_chance, cheapest_mean, finite_kl

_MOST_STEPS = 200
_LEAST_RATIO = 1e-14
_TINY = 1e-140
_FINE = 1e-7

MEANS, SDS, RATIOS, COSTS, SLOPES, PRICES = range(6)
"""Row numbers in the table (a column for each arm) used to solve for optimal shares of pulls."""


class Problems(NamedTuple):
    """Where many problems of optimal pull allocation lie in one table: arm * stride + problem."""

    rows: tuple[int, int, int, int, int]
    """The solver's row numbers for arms' means, sds, pulls relative to the best, and scratch."""
    n: int
    stride: int
    is_gaussian: bool
    epsilon: float
    worst: float
    per_span: float


@inline
def _exact_terms(best: float, mean: float, x: float) -> tuple[float, float, float]:
    """Return kl(best, c), kl(mean, c) and -d kl(mean, c)/dx, for c = (best + x mean)/(1 + x)."""
    share = 1.0 / (1.0 + x)
    c = (best + x * mean) * share
    fall = (c - mean) ** 2 * share / max(c * (1.0 - c), _TINY)
    return finite_kl(best, c), finite_kl(mean, c), fall


@inline
def _curvature(p: float, q: float) -> float:
    return p / max(q * q, _TINY) + (1.0 - p) / max((1.0 - q) ** 2, _TINY)


@internal
def _terms_with_epsilon(
    best: float, mean: float, x: float, epsilon: float
) -> tuple[float, float, float]:
    c = cheapest_mean(1.0, best, x, mean, epsilon)
    raised = min(c + epsilon, 1.0)
    slope = (raised - mean) / max(raised * (1.0 - raised), _TINY)
    fall = slope * slope / (_curvature(best, c) + x * _curvature(mean, raised))
    return finite_kl(best, c), finite_kl(mean, raised), fall


@inline
def _gaussian_terms(
    lead: float, v_best: float, v_own: float, x: float
) -> tuple[float, float, float]:
    share = 1.0 / (v_own + x * v_best)
    scale = (lead * share) ** 2 / 2
    return scale * x * x * v_best, scale * v_own, 2.0 * scale * v_own * v_best * share


@inline
def _stepped(x: float, step: float) -> float:
    """Return x + step, damped so that a Newton step far from the root leaves x above 0."""
    return max(min(x + step, 2.0 * x + 0.5) if x + step > 0 else x / 4, _LEAST_RATIO)


@internal
def solve(
    table: Floats, problems: Problems, first: int, best_arms: Counts, unsolved: Floats,
    prices: Floats, tolerance: float,
) -> None:  # fmt: skip
    """Find each arm's optimal pulls relative to the best arm's, by Newton's method, in `table`.

    It solves the `unsolved` problems from `first` on, until a step is below `tolerance` times its
    ratio. If `prices` has a price for each arm's pull, it minimises the total price, not the pulls.
    """
    (means_row, sds_row, x_row, g_row, slope_row), n, stride, is_gaussian, epsilon = problems[:5]
    worst, per_span, size = problems.worst, problems.per_span, unsolved.size
    best, v_best, moved = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    to_best, to_own, fall = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    level, weight = block_of(np.float64), block_of(np.float64)
    for i in range(size):
        entry = best_arms[i] * stride + first + i
        mean = table[means_row, entry]
        best[i] = mean + epsilon if is_gaussian else as_chance(mean, worst, per_span)
        v_best[i] = table[sds_row, entry] ** 2

    for _ in range(_MOST_STEPS):
        for i in range(size):
            level[i], weight[i], moved[i] = prices[best_arms[i]] if prices.size else 1.0, _TINY, 0.0
        for arm in range(n):
            start, price = arm * stride + first, prices[arm] if prices.size else 1.0
            means = row_slice(table, means_row, start, size)
            x = row_slice(table, x_row, start, size)
            if is_gaussian:
                sds = row_slice(table, sds_row, start, size)
                for i in range(size):
                    lead, v_own = best[i] - means[i], sds[i] * sds[i]
                    to_best[i], to_own[i], fall[i] = _gaussian_terms(lead, v_best[i], v_own, x[i])
            elif epsilon:
                for i in range(size):
                    p, slack = as_chance(means[i], worst, per_span), epsilon * per_span
                    to_best[i], to_own[i], fall[i] = _terms_with_epsilon(best[i], p, x[i], slack)
            else:
                for i in range(size):
                    p = as_chance(means[i], worst, per_span)
                    to_best[i], to_own[i], fall[i] = _exact_terms(best[i], p, x[i])
                    interleave()
            for i in range(size):
                per_own = 1.0 / max(to_own[i], _TINY)
                own_g, is_rival = to_best[i] + x[i] * to_own[i], arm != best_arms[i]
                rise = price * fall[i] * per_own * (own_g * per_own) * per_own  # dr/dg
                level[i] += rise * own_g - price * to_best[i] * per_own if is_rival else 0.0
                weight[i] += rise if is_rival else 0.0
                to_best[i], to_own[i] = own_g, per_own if is_rival else 0.0
            g = row_slice(table, g_row, start, size)
            slope = row_slice(table, slope_row, start, size)
            for i in range(size):
                g[i], slope[i] = to_best[i], to_own[i]
        for i in range(size):
            level[i] /= weight[i]
        for start in range(first, n * stride, stride):
            g = row_slice(table, g_row, start, size)
            slope = row_slice(table, slope_row, start, size)
            x = row_slice(table, x_row, start, size)
            for i in range(size):
                step = (level[i] - g[i]) * slope[i]
                fall[i] = _stepped(x[i], step) if (unsolved[i] > 0) & (slope[i] > 0) else x[i]
                moved[i] += 1.0 if abs(fall[i] - x[i]) > tolerance * x[i] else 0.0
            for i in range(size):
                x[i] = fall[i]
        any_unsolved = False
        for i in range(size):
            unsolved[i] = moved[i]
            any_unsolved |= moved[i] > 0
        if not any_unsolved:
            break


@inline
def _pair_terms(
    table: Floats, is_gaussian: bool, epsilon: float, a: int, b: int, x: float
) -> tuple[float, float, float]:
    if is_gaussian:
        lead = table[MEANS, a] + epsilon - table[MEANS, b]
        return _gaussian_terms(lead, table[SDS, a] ** 2, table[SDS, b] ** 2, x)
    return _terms_with_epsilon(table[MEANS, a], table[MEANS, b], x, epsilon)


@kernel
def find_pulls(table: Floats, is_gaussian: bool, epsilon: float, best: int, pulls: Floats) -> None:
    """Fill `pulls` with the cheapest counts at which `best` beats each arm by log-likelihood 1."""
    n, best_arms, unsolved = pulls.size, block_of(np.int64), block_of(np.float64)[:1]
    best_arms[0], unsolved[0], table[RATIOS, best] = best, 1.0, 1.0
    problem = Problems((MEANS, SDS, RATIOS, COSTS, SLOPES), n, 1, is_gaussian, epsilon, 0.0, 1.0)
    solve(table, problem, 0, best_arms, unsolved, table[PRICES], _FINE)
    least = np.inf
    for arm in range(n):
        if arm != best:
            x = table[RATIOS, arm]
            to_best, to_own, _ = _pair_terms(table, is_gaussian, epsilon, best, arm, x)
            least = min(least, to_best + x * to_own)
    total = 0.0
    for arm in range(n):
        pulls[arm] = table[RATIOS, arm] / least
        total += table[PRICES, arm] * pulls[arm]
    # A mean within epsilon of 1 may need only its own pulls, which Newton's steps never reach.
    if not is_gaussian and table[MEANS, best] + epsilon > 1:
        alone = 1.0 / finite_kl(table[MEANS, best], 1.0 - epsilon)
        for arm in range(n if table[PRICES, best] * alone < total else 0):
            pulls[arm] = alone if arm == best else 0.0


@kernel
def fill_parts(
    table: Floats, is_gaussian: bool, epsilon: float, pairs: Counts, pulls: Floats, out: Floats
) -> None:
    """Split each pair's log-likelihood ratio into its two arms' parts, in the rows of `out`."""
    for i in range(pairs.shape[1]):
        a, b = pairs[0, i], pairs[1, i]
        to_first, to_second, _ = _pair_terms(table, is_gaussian, epsilon, a, b, pulls[b] / pulls[a])
        out[0, i], out[1, i] = pulls[a] * to_first, pulls[b] * to_second
