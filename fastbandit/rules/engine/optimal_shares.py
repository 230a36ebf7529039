"""The shares of the pulls that find the best arm soonest, if the empirical means are true.

Let x be an arm's share over the best arm's, and c their mean when weighted so. At the optimum,
g = kl(best, c) + x kl(mean, c) is the same for all arms, and r = kl(best, c) / kl(mean, c) sums to
1 (Garivier and Kaufmann, 2016). Newton's method solves both at once, from the last step's x.
"""

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, stage
from fastbandit.kernels.runtime.intrinsics import block_of, interleave
from fastbandit.kernels.statistics.divergences import finite_kl
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.lanes import Lanes, as_chance, of_arm, place

TOLERANCE = 1e-4
"""A step this small, relative to x, is the last. It leaves an error of about its square."""

_MOST_STEPS = 100
_LEAST_RATIO = 1e-14
_TINY = 1e-140
_GROUP = 32  # A group steps until its slowest lane is there, so small groups waste fewer steps.


@inline
def _bounded_terms(best: float, mean: float, x: float) -> tuple[float, float, float]:
    """kl(best, c), kl(mean, c), and how fast the second falls as x rises."""
    share = 1.0 / (1.0 + x)
    c = (best + x * mean) * share
    fall = (c - mean) ** 2 * share / max(c * (1.0 - c), _TINY)
    return finite_kl(best, c), finite_kl(mean, c), fall


@inline
def _gaussian_terms(
    gap: float, v_best: float, v_own: float, x: float
) -> tuple[float, float, float]:
    share = 1.0 / (v_own + x * v_best)
    scale = (gap * share) ** 2 / 2
    return scale * x * x * v_best, scale * v_own, 2.0 * scale * v_own * v_best * share


@inline
def _stepped(x: float, step: float) -> float:
    """Far from the root a full step may overshoot, even past 0."""
    return max(min(x + step, 2.0 * x + 0.5) if x + step > 0 else x / 4, _LEAST_RATIO)


@stage
def _solve(lanes: Lanes, first: int, size: int) -> None:
    """Bring `RATIOS` up to date for a group of lanes, except those whose best mean is tied."""
    counts, columns, settings = lanes.counts, lanes.columns, lanes.numbers[at.SETTINGS]
    n, worst, per_span = counts[at.SETTINGS, at.N], settings[at.WORST], settings[at.PER_SPAN]
    best_arm = counts[at.BEST][first:]
    best, v_best, going = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    to_best, to_own, fall = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    level, weight, moved = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    for i in range(size):
        best[i] = columns[at.MEANS, place(lanes, best_arm[i], first + i)]
        v_best[i] = columns[at.SDS, np.uint64(best_arm[i])] ** 2
        going[i] = lanes.numbers[at.PICKED_VALUE, np.uint64(first + i)] == 1

    for _ in range(_MOST_STEPS):
        for i in range(size):
            level[i], weight[i], moved[i] = 1.0, _TINY, 0.0
        for arm in range(n):
            means, x = of_arm(lanes, at.MEANS, arm)[first:], of_arm(lanes, at.RATIOS, arm)[first:]
            g, slope = of_arm(lanes, at.VALUES, arm)[first:], of_arm(lanes, at.SPARE, arm)[first:]
            if counts[at.SETTINGS, at.IS_GAUSSIAN]:
                v_own = columns[at.SDS, arm] ** 2
                for i in range(size):
                    to_best[i], to_own[i], fall[i] = _gaussian_terms(
                        best[i] - means[i], v_best[i], v_own, x[i]
                    )
            else:
                for i in range(size):
                    p_best = as_chance(best[i], worst, per_span)
                    p_own = as_chance(means[i], worst, per_span)
                    to_best[i], to_own[i], fall[i] = _bounded_terms(p_best, p_own, x[i])
                    interleave()
            for i in range(size):
                per_own = 1.0 / max(to_own[i], _TINY)
                own_g, is_rival = to_best[i] + x[i] * to_own[i], means[i] < best[i]
                rise = fall[i] * per_own * (own_g * per_own) * per_own  # Of r, with g.
                level[i] += rise * own_g - to_best[i] * per_own if is_rival else 0.0
                weight[i] += rise if is_rival else 0.0
                to_best[i], to_own[i] = own_g, per_own if is_rival else 0.0
            for i in range(size):
                g[i], slope[i] = to_best[i], to_own[i]
        for i in range(size):
            level[i] /= weight[i]
        for arm in range(n):
            x = of_arm(lanes, at.RATIOS, arm)[first:]
            g, slope = of_arm(lanes, at.VALUES, arm)[first:], of_arm(lanes, at.SPARE, arm)[first:]
            for i in range(size):
                step = (level[i] - g[i]) * slope[i]
                fall[i] = _stepped(x[i], step) if (going[i] > 0) & (slope[i] > 0) else x[i]
                moved[i] += 1.0 if abs(fall[i] - x[i]) > TOLERANCE * x[i] else 0.0
            for i in range(size):
                x[i] = fall[i]
        any_going = False
        for i in range(size):
            going[i] = moved[i]
            any_going |= moved[i] > 0
        if not any_going:
            break


@stage
def find_optimal_shares(lanes: Lanes) -> None:
    """Fill `SHARES`. Where several arms have the best mean, they share all pulls equally."""
    n, active = lanes.counts[at.SETTINGS, at.N], lanes.counts[at.SETTINGS, at.ACTIVE]
    best, total, tied = block_of(np.float64), block_of(np.float64), lanes.numbers[at.PICKED_VALUE]
    for lane in range(active):
        best[lane] = lanes.columns[at.MEANS, place(lanes, lanes.counts[at.BEST, lane], lane)]
        tied[lane] = total[lane] = 0.0
    for arm in range(n):
        means = of_arm(lanes, at.MEANS, arm)
        for lane in range(active):
            tied[lane] += 1.0 if means[lane] == best[lane] else 0.0
    for first in range(0, active, _GROUP):
        _solve(lanes, first, min(_GROUP, active - first))
    for arm in range(n):
        means = of_arm(lanes, at.MEANS, arm)
        x = of_arm(lanes, at.RATIOS, arm)
        shares = of_arm(lanes, at.SHARES, arm)
        for lane in range(active):
            shares[lane] = 1.0 if means[lane] == best[lane] else x[lane] if tied[lane] == 1 else 0.0
            total[lane] += shares[lane]
    for arm in range(n):
        shares = of_arm(lanes, at.SHARES, arm)
        for lane in range(active):
            shares[lane] /= total[lane]
