"""The costs of the leader against every arm, and the GLR. Leaders with equal totals share a row."""

import math

import numpy as np

from fastbandit.kernels.runtime.compiler import inline
from fastbandit.kernels.runtime.intrinsics import block_of, interleave, row_slice
from fastbandit.kernels.selection.wide_tree import ROOT
from fastbandit.kernels.statistics import divergences
from fastbandit.kernels.statistics.divergences import as_chance
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.across_arms.changes import changed_arm, is_far_behind, take_row
from fastbandit.rules.engine.across_arms.ranking import catch_up_on_row, tree_of
from fastbandit.rules.engine.lanes import MOST_LANES, Lanes, copy
from fastbandit.rules.engine.stages import Stage


@inline
def _take_costs(lanes: Lanes, sd: float) -> tuple[int, int]:
    row, seen = take_row(lanes, at.COST_KEYS, sd)
    column = lanes.counts[at.SETTINGS, at.COST_COLUMN] = at.FIRST_ROW + 2 * row
    return column, seen


@Stage
def find_gaussian_costs(lanes: Lanes, _a: int, _b: int) -> None:
    """Bring the leader's row up to date, and make it the `COST_COLUMN`."""
    counts, columns, epsilon = lanes.counts, lanes.columns, lanes.numbers[at.SETTINGS, at.EPSILON]
    n, leader = counts[at.SETTINGS, at.N], np.uint64(counts[at.LEADER, 0])
    pulls, means = row_slice(columns, at.PULLS, 0, n), row_slice(columns, at.MEANS, 0, n)
    sds = row_slice(columns, at.SDS, 0, n)
    n_a, mean_a, v_a = pulls[leader], means[leader], sds[leader] * sds[leader]
    column, seen = _take_costs(lanes, sds[leader])
    costs = row_slice(columns, column, 0, n)
    if is_far_behind(lanes, seen):
        for b in range(n):
            lead = mean_a - means[b] + epsilon
            costs[b] = divergences.gaussian_cost(n_a, v_a, pulls[b], sds[b] * sds[b], lead)
        return
    for change in range(seen, counts[at.SETTINGS, at.CHANGES]):
        arm = np.uint64(changed_arm(lanes, change))
        lead = mean_a - means[arm] + epsilon
        costs[arm] = divergences.gaussian_cost(n_a, v_a, pulls[arm], sds[arm] * sds[arm], lead)


@Stage
def find_bounded_costs(lanes: Lanes, _a: int, _b: int) -> None:
    """Bring the leader's row up to date, and make it the `COST_COLUMN`."""
    counts, columns, numbers = lanes.counts, lanes.columns, lanes.numbers
    worst, per_span = numbers[at.SETTINGS, at.WORST], numbers[at.SETTINGS, at.PER_SPAN]
    n, epsilon = counts[at.SETTINGS, at.N], numbers[at.SETTINGS, at.EPSILON] * per_span
    leader = np.uint64(counts[at.LEADER, 0])
    pulls_a = columns[at.PULLS, leader]
    chance_a = as_chance(columns[at.MEANS, leader], worst, per_span)
    column, seen = _take_costs(lanes, 0.0)
    if not is_far_behind(lanes, seen):
        for change in range(seen, counts[at.SETTINGS, at.CHANGES]):
            arm = np.uint64(changed_arm(lanes, change))
            pulls = columns[at.PULLS, arm]
            chance = as_chance(columns[at.MEANS, arm], worst, per_span)
            columns[column, arm] = divergences.pair_cost(pulls_a, chance_a, pulls, chance, epsilon)
        return
    n_a, p_a, p_b = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    x = block_of(np.float64)
    for i in range(MOST_LANES):
        n_a[i], p_a[i] = pulls_a, chance_a
    for start in range(0, n, MOST_LANES):
        size = min(n - start, MOST_LANES)
        n_b = row_slice(columns, at.PULLS, start, size)
        means = row_slice(columns, at.MEANS, start, size)
        for i in range(size):
            p_b[i] = as_chance(means[i], worst, per_span)
        divergences.fill_cheapest_means(n_a, p_a, n_b, p_b, epsilon, x, size)
        for i in range(size):
            x[i] = divergences.cost_at(x[i], pulls_a, chance_a, n_b[i], p_b[i], epsilon)
            interleave()
        copy(x, row_slice(columns, column, start, size))


@Stage
def lower_glr(lanes: Lanes, rank: int, _: int) -> None:
    """Count the leader's costs against the arms outside the top k. The last rank comes first."""
    k, column = lanes.counts[at.SETTINGS, at.K], lanes.counts[at.SETTINGS, at.COST_COLUMN]
    tree = tree_of(lanes, at.BY_COST, column, -1.0)
    catch_up_on_row(lanes, at.BY_COST, tree, at.BY_MEAN, k == 1)
    so_far = math.inf if rank == k - 1 else lanes.numbers[at.GLR, 0]
    lanes.numbers[at.GLR, 0] = min(so_far, -tree.highest[ROOT])
