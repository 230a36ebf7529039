"""The confidence bounds, costs, GLR and posterior draws of all lanes at once."""

import math

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, stage
from fastbandit.kernels.runtime.intrinsics import BLOCK, LANE_NUMBERS, block_of, interleave
from fastbandit.kernels.runtime.types import Floats
from fastbandit.kernels.sampling.normal import fill_normals
from fastbandit.kernels.sampling.words import word
from fastbandit.kernels.selection.packing import pack
from fastbandit.kernels.statistics import divergences
from fastbandit.kernels.statistics.divergences import kl_upper, quick_kl_upper
from fastbandit.kernels.statistics.posterior import fill_gammas
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.lanes import Lanes, as_chance, of_arm, place

_HUGE = 1e100  # A level for each pull that rules nothing out.


@stage
def _solve(p: Floats, levels: Floats, out: Floats) -> None:
    """`kl_upper` for a block: the quick way for all, then the long way for those that need it."""
    missing, left = block_of(np.float64), block_of(np.uint64)
    solved, their_levels = block_of(np.float64), block_of(np.float64)
    for i in range(out.size):
        out[i] = bound = quick_kl_upper(p[i], levels[i])
        missing[i] = 1.0 if math.isnan(bound) else 0.0
        interleave()
    count = pack(LANE_NUMBERS, missing[: out.size], ">", 0.0, left)
    padded = min(-(-count // 8) * 8, BLOCK)  # Whole vectors are quicker than a scalar remainder.
    for j in range(padded):
        solved[j], their_levels[j] = p[left[min(j, count - 1)]], levels[left[min(j, count - 1)]]
    for j in range(padded):
        solved[j] = kl_upper(solved[j], their_levels[j])
    for j in range(count):
        out[left[j]] = solved[j]


@stage
def fill_bounds(lanes: Lanes) -> None:
    """Fill `UPPER` and `LOWER`."""
    counts, settings, level = lanes.counts, lanes.numbers[at.SETTINGS], lanes.numbers[at.LEVEL]
    n, active = counts[at.SETTINGS, at.N], counts[at.SETTINGS, at.ACTIVE]
    worst, span, per_span = settings[at.WORST], settings[at.SPAN], settings[at.PER_SPAN]
    p, levels, bounds = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    arms_a_block = BLOCK // (2 * active)
    for first in range(0, n, arms_a_block):
        arms = range(first, min(first + arms_a_block, n))
        half = len(arms) * active  # A lower bound is an upper one of the mirrored rewards.
        for arm in arms:
            pulls, means = of_arm(lanes, at.PULLS, arm), of_arm(lanes, at.MEANS, arm)
            for lane in range(active):
                entry = np.uint64((arm - first) * active + lane)
                other = np.uint64((arm - first) * active + lane + half)
                levels[entry] = levels[other] = (
                    min(level[lane] / pulls[lane], _HUGE) if pulls[lane] else _HUGE
                )
                p[entry] = chance = as_chance(means[lane], worst, per_span)
                p[other] = 1.0 - chance
        if not counts[at.SETTINGS, at.IS_GAUSSIAN]:
            _solve(p, levels, bounds[: 2 * half])
        for arm in arms:
            upper, lower = of_arm(lanes, at.UPPER, arm), of_arm(lanes, at.LOWER, arm)
            start = (arm - first) * active
            if counts[at.SETTINGS, at.IS_GAUSSIAN]:
                means, sd = of_arm(lanes, at.MEANS, arm), lanes.columns[at.SDS, arm]
                for lane in range(active):
                    each = levels[np.uint64(start + lane)]
                    width = sd * math.sqrt(2.0 * each) if each < _HUGE else math.inf
                    upper[lane], lower[lane] = means[lane] + width, means[lane] - width
            else:
                for lane in range(active):
                    upper[lane] = worst + span * bounds[np.uint64(start + lane)]
                    lower[lane] = worst + span * (1.0 - bounds[np.uint64(start + half + lane)])


@stage
def _find_cheapest(
    n_a: Floats, p_a: Floats, n_b: Floats, p_b: Floats, epsilon: float, out: Floats
) -> None:
    """`cheapest_mean` for epsilon > 0. Lanes that are there stay put while the others step."""
    x = block_of(np.float64)
    for i in range(n_b.size):
        x[i] = divergences.first_guess(n_a[i], p_a[i], n_b[i], p_b[i], epsilon)
    for _ in range(divergences.MOST_NEWTON_STEPS):
        moved = False
        for i in range(n_b.size):
            better = divergences.better_guess(x[i], n_a[i], p_a[i], n_b[i], p_b[i], epsilon)
            moved |= better != x[i]
            x[i] = better
            interleave()
        if not moved:
            break
    for i in range(n_b.size):
        out[i] = x[i]


@inline
def _copy(values: Floats, out: Floats) -> None:
    for i in range(out.size):
        out[i] = values[i]


@stage
def fill_costs(lanes: Lanes, arm_row: int, column: int) -> None:
    """Fill a column with the cost of each lane's arm in `arm_row` against every arm."""
    counts, columns, settings = lanes.counts, lanes.columns, lanes.numbers[at.SETTINGS]
    n, active = counts[at.SETTINGS, at.N], counts[at.SETTINGS, at.ACTIVE]
    worst, per_span, epsilon = settings[at.WORST], settings[at.PER_SPAN], settings[at.EPSILON]
    n_a, mean_a, costs = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    for lane in range(active):
        entry = place(lanes, counts[arm_row, lane], lane)
        n_a[lane], mean_a[lane] = columns[at.PULLS, entry], columns[at.MEANS, entry]

    if counts[at.SETTINGS, at.IS_GAUSSIAN]:
        v_a = block_of(np.float64)
        for lane in range(active):
            v_a[lane] = columns[at.SDS, np.uint64(counts[arm_row, lane])] ** 2
        for arm in range(n):
            n_b = of_arm(lanes, at.PULLS, arm)
            means = of_arm(lanes, at.MEANS, arm)
            v_b = columns[at.SDS, arm] ** 2
            for lane in range(active):
                lead = 0.0 if arm == counts[arm_row, lane] else mean_a[lane] - means[lane] + epsilon
                costs[lane] = divergences.gaussian_cost(n_a[lane], v_a[lane], n_b[lane], v_b, lead)
            _copy(costs, of_arm(lanes, column, arm))
        return

    p_a, x = block_of(np.float64), block_of(np.float64)
    n_b, p_b, anchors = block_of(np.float64)[:active], block_of(np.float64), counts[arm_row]
    epsilon *= per_span
    for lane in range(active):
        p_a[lane] = as_chance(mean_a[lane], worst, per_span)
    # An arm's cost against itself is 0. Each lane skips it, by taking the next arm from there on.
    for arm in range(n - 1):
        pulls, next_pulls = of_arm(lanes, at.PULLS, arm), of_arm(lanes, at.PULLS, arm + 1)
        means, next_means = of_arm(lanes, at.MEANS, arm), of_arm(lanes, at.MEANS, arm + 1)
        for lane in range(active):
            skipped, pulls_here, mean_here = arm >= anchors[lane], pulls[lane], means[lane]
            pulls_next, mean_next = next_pulls[lane], next_means[lane]
            n_b[lane] = pulls_next if skipped else pulls_here
            p_b[lane] = as_chance(mean_next if skipped else mean_here, worst, per_span)
            x[lane] = divergences.pooled_mean(n_a[lane], p_a[lane], n_b[lane], p_b[lane])
        if epsilon > 0:
            _find_cheapest(n_a, p_a, n_b, p_b, epsilon, x)
        out = of_arm(lanes, column, arm)
        for lane in range(active):
            cost = divergences.cost_at(x[lane], n_a[lane], p_a[lane], n_b[lane], p_b[lane], epsilon)
            x[lane] = cost if arm < anchors[lane] else costs[lane] if arm > anchors[lane] else 0.0
            costs[lane] = cost
            interleave()
        _copy(x, out)
    last = of_arm(lanes, column, n - 1)
    for lane in range(active):
        last[lane] = 0.0 if anchors[lane] == n - 1 else costs[lane]


@stage
def find_glr(lanes: Lanes) -> None:
    """The least cost across the empirical top k. `COSTS` is left with those of the best arm."""
    counts, least = lanes.counts, block_of(np.float64)
    n, k = counts[at.SETTINGS, at.N], counts[at.SETTINGS, at.K]
    active = counts[at.SETTINGS, at.ACTIVE]
    for lane in range(active):
        least[lane] = math.inf
    for rank in range(k - 1, -1, -1):
        if rank:
            listed = of_arm(lanes, at.TOP_ARMS, rank)
            for lane in range(active):
                counts[at.PICKED, lane] = int(listed[lane])
        fill_costs(lanes, at.PICKED if rank else at.BEST, at.COSTS)
        for arm in range(n):
            costs, in_top = of_arm(lanes, at.COSTS, arm), of_arm(lanes, at.IN_TOP, arm)
            for lane in range(active):
                least[lane] = min(least[lane], math.inf if in_top[lane] else costs[lane])
    _copy(least, lanes.numbers[at.GLR][:active])


@stage
def draw_posteriors(lanes: Lanes) -> None:
    """Draw each arm's mean from Beta(1 + S, 1 + N - S), or from Normal(mean, sd² / N)."""
    counts, settings = lanes.counts, lanes.numbers[at.SETTINGS]
    n, active = counts[at.SETTINGS, at.N], counts[at.SETTINGS, at.ACTIVE]
    worst, span, per_span = settings[at.WORST], settings[at.SPAN], settings[at.PER_SPAN]
    streams, indices, words = block_of(np.uint64), block_of(np.uint64), block_of(np.uint64)
    shapes, first, second = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    for arm in range(n):
        pulls, means = of_arm(lanes, at.PULLS, arm), of_arm(lanes, at.MEANS, arm)
        out = of_arm(lanes, at.POSTERIOR, arm)
        for lane in range(active):
            streams[lane] = np.uint64(counts[at.STREAM, lane])
            indices[lane] = at.POSTERIOR_WORDS + 2 * (counts[at.ROUND, lane] * n + arm)
        if counts[at.SETTINGS, at.IS_GAUSSIAN]:
            for lane in range(active):
                words[lane] = word(streams[lane], indices[lane])
            fill_normals(words, first[:active])
            sd = lanes.columns[at.SDS, arm]
            for lane in range(active):
                out[lane] = means[lane] + sd * first[lane] / math.sqrt(pulls[lane])
            continue
        for lane in range(active):
            shapes[lane] = 1.0 + pulls[lane] * as_chance(means[lane], worst, per_span)
        fill_gammas(shapes, streams, indices, first[:active])
        for lane in range(active):
            shapes[lane] = max(pulls[lane] + 2.0 - shapes[lane], 1.0)
            indices[lane] = indices[lane] + np.uint64(1)
        fill_gammas(shapes, streams, indices, second[:active])
        for lane in range(active):
            out[lane] = worst + span * first[lane] / (first[lane] + second[lane])
