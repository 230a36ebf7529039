"""The costs of each lane's leader against every arm, and the GLR."""

import math

import numpy as np

from fastbandit.kernels.runtime.intrinsics import block_of, interleave, row_slice
from fastbandit.kernels.statistics import divergences
from fastbandit.kernels.statistics.divergences import as_chance
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.lanes import ARMS_A_PASS, Lanes, copy, place
from fastbandit.rules.engine.stages import Stage


@Stage
def find_gaussian_costs(lanes: Lanes, _a: int, _b: int) -> None:
    """Fill `COSTS`."""
    counts, columns, epsilon = lanes.counts, lanes.columns, lanes.numbers[at.SETTINGS, at.EPSILON]
    stride, active = counts[at.SETTINGS, at.STRIDE], counts[at.SETTINGS, at.ACTIVE]
    n_a, mean_a, v_a = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    costs = block_of(np.float64)
    for lane in range(active):
        entry = place(lanes, counts[at.LEADER, lane], lane)
        n_a[lane], mean_a[lane] = columns[at.PULLS, entry], columns[at.MEANS, entry]
        v_a[lane] = columns[at.SDS, entry] * columns[at.SDS, entry]
    for start in range(0, counts[at.SETTINGS, at.N] * stride, stride):
        n_b = row_slice(columns, at.PULLS, start, active)
        means = row_slice(columns, at.MEANS, start, active)
        sds = row_slice(columns, at.SDS, start, active)
        for lane in range(active):
            lead, v_b = mean_a[lane] - means[lane] + epsilon, sds[lane] * sds[lane]
            costs[lane] = divergences.gaussian_cost(n_a[lane], v_a[lane], n_b[lane], v_b, lead)
        copy(costs, row_slice(columns, at.COSTS, start, active))


@Stage
def find_bounded_costs(lanes: Lanes, _a: int, _b: int) -> None:
    """Fill `COSTS`. Each lane skips its leader, by taking the next arm from there on."""
    counts, columns, numbers = lanes.counts, lanes.columns, lanes.numbers
    stride, active = counts[at.SETTINGS, at.STRIDE], counts[at.SETTINGS, at.ACTIVE]
    worst, per_span = numbers[at.SETTINGS, at.WORST], numbers[at.SETTINGS, at.PER_SPAN]
    n, epsilon = counts[at.SETTINGS, at.N], numbers[at.SETTINGS, at.EPSILON] * per_span
    n_a, p_a, x = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    n_b, p_b, costs = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    leaders = row_slice(counts, at.LEADER, 0, active)
    for lane in range(active):
        entry = place(lanes, leaders[lane], lane)
        n_a[lane] = columns[at.PULLS, entry]
        p_a[lane] = as_chance(columns[at.MEANS, entry], worst, per_span)
    for arm in range(n - 1):
        pulls = row_slice(columns, at.PULLS, arm * stride, active)
        means = row_slice(columns, at.MEANS, arm * stride, active)
        next_pulls = row_slice(columns, at.PULLS, (arm + 1) * stride, active)
        next_means = row_slice(columns, at.MEANS, (arm + 1) * stride, active)
        for lane in range(active):
            skipped, pulls_here, mean_here = arm >= leaders[lane], pulls[lane], means[lane]
            pulls_next, mean_next = next_pulls[lane], next_means[lane]
            n_b[lane] = pulls_next if skipped else pulls_here
            p_b[lane] = as_chance(mean_next if skipped else mean_here, worst, per_span)
        divergences.fill_cheapest_means(n_a, p_a, n_b, p_b, epsilon, x, active)
        for lane in range(active):
            cost = divergences.cost_at(x[lane], n_a[lane], p_a[lane], n_b[lane], p_b[lane], epsilon)
            x[lane], costs[lane] = cost if arm < leaders[lane] else costs[lane], cost
            interleave()
        copy(x, row_slice(columns, at.COSTS, arm * stride, active))
    copy(costs, row_slice(columns, at.COSTS, (n - 1) * stride, active))


@Stage
def lower_glr(lanes: Lanes, rank: int, _: int) -> None:
    """Count the leader's costs against the arms outside the top k. The last rank comes first."""
    counts, least = lanes.counts, block_of(np.float64)
    stride, active = counts[at.SETTINGS, at.STRIDE], counts[at.SETTINGS, at.ACTIVE]
    glr = row_slice(lanes.numbers, at.GLR, 0, active)
    is_first = rank == counts[at.SETTINGS, at.K] - 1
    for lane in range(active):
        least[lane] = math.inf if is_first else glr[lane]
    n, costs, in_top = counts[at.SETTINGS, at.N], lanes.columns[at.COSTS], lanes.columns[at.IN_TOP]
    for first in range(0, n, ARMS_A_PASS):
        for lane in range(active):
            lowest = least[lane]
            for step in range(ARMS_A_PASS):
                entry = np.uint64(min(first + step, n - 1) * stride + lane)
                cost = costs[entry] + (0.0 if in_top[entry] == 0 else math.inf)
                lowest = cost if cost < lowest else lowest
            least[lane] = lowest
    copy(least, glr)
