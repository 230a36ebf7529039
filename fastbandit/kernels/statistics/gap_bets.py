"""Bets on an arm's gap over a reference, as docs/proofs/gaps.md states them.

Each bet's log-wealth against a gap g is a line in g. Bounded rewards are on [0, 1].
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, reduction, stage
from fastbandit.kernels.runtime.elementary import exp, log, log1p
from fastbandit.kernels.runtime.intrinsics import block_of
from fastbandit.kernels.runtime.types import Counts, Floats

UP, DOWN, UP_SLOPE, DOWN_SLOPE = range(4)
"""The rows of `lines`. The log-wealths are UP - UP_SLOPE * g and DOWN + DOWN_SLOPE * g."""
MOST_STAKE = 0.9
"""Of what would risk all the wealth on one pull."""
LONGEST_BLOCK = 64

_FIRST_LEVELS = np.array([0.003, 0.03, 0.2, 0.5, 0.8, 0.97, 0.997])
_MOST_STAKE_ON_ITEMS = 0.8
_NEWTON_STEPS = 4
_HALVINGS = 40


class Mixture(NamedTuple):
    """The bets. Each has the stake that suits a gap of its edge."""

    edges: Floats
    log_weights: Floats
    """The weights add up to at most 1."""
    level: float
    """The log-wealth that rules a gap out."""


class Gaps(NamedTuple):
    """Columns over the arms."""

    estimate: Floats
    lower: Floats
    upper: Floats
    base: Floats
    """The reference's own mean, with the same weights."""


@inline
def log_factor(stake: float, level: float, pulls: float, total: float) -> float:
    """The log of the product of 1 + stake (X - level), if a sum counts as ones and zeros."""
    return total * log1p(stake * (1.0 - level)) + (pulls - total) * log1p(-stake * level)


@stage
def lower_end(intercepts: Floats, slopes: Floats, level: float) -> float:
    """The g at which the mixture of the lines falls to the level, or a little less.

    That is convex in g, so Newton's steps from where one line alone reaches it never pass it.
    """
    g = -math.inf
    for j in range(slopes.size):
        g = max(g, (intercepts[j] - level) / slopes[j])
    for _ in range(_NEWTON_STEPS):
        wealth = falls = 0.0
        for j in range(slopes.size):
            part = exp(min(max(intercepts[j] - level - slopes[j] * g, -700.0), 700.0))
            wealth, falls = wealth + part, falls + part * slopes[j]
        g += max(log(wealth), 0.0) * wealth / falls
    return g


class PullHistory(NamedTuple):
    """Each arm's rounds that had pulls, one arm after another."""

    offsets: Counts
    rounds: Counts
    pulls: Floats
    sums: Floats
    variances: Floats
    """Each arm's, or none for bounded rewards."""


class Reference(NamedTuple):
    """Columns over the rounds. A number has endless pulls."""

    pulls: Floats
    means: Floats
    variance: float


@inline
def _have_one_history(history: PullHistory, arm: int, other: int) -> bool:
    first, second = history.offsets[arm], history.offsets[other]
    size = history.offsets[arm + 1] - first
    if size != history.offsets[other + 1] - second:
        return False
    for i in range(size):
        a, b = first + i, second + i
        if history.rounds[a] != history.rounds[b] or history.pulls[a] != history.pulls[b]:
            return False
        if history.sums[a] != history.sums[b]:
            return False
    return bool(not history.variances.size or history.variances[arm] == history.variances[other])


@stage
def _bet_on_round(
    stakes: Floats, levels: Floats, pulls: float, total: float, theirs: float, mean: float,
    lines: Floats,
) -> None:  # fmt: skip
    """For bounded rewards, against a reference with these pulls and this mean."""
    share = 1.0 / (1.0 + pulls / theirs)
    for side in range(2):
        sign, line = 1.0 - 2.0 * side, lines[side]
        for j in range(stakes.size):
            line[j] += log_factor(sign * share * stakes[j], levels[j], pulls, total)
        if theirs == math.inf:
            for j in range(stakes.size):
                line[j] += sign * stakes[j] * pulls * (levels[j] - mean)
        else:
            rest = -sign * pulls / (pulls + theirs)
            for j in range(stakes.size):
                line[j] += log_factor(rest * stakes[j], levels[j], theirs, theirs * mean)


@kernel
def find_gaps_on_pulls(
    history: PullHistory,
    order: Counts,
    reference: Reference,
    bets: Mixture,
    lines: Floats,
    out: Gaps,
) -> None:
    """Fill `out` for the arms that share a round with the reference. Alike arms should be adjacent.

    `lines` is a workspace with a column for each edge and, if bounded, for each first level.
    """
    bounded, edges, size = history.variances.size == 0, bets.edges.size, lines.shape[1]
    stakes, levels = block_of(np.float64)[:size], block_of(np.float64)[:size]
    for at in range(order.size):
        arm, before = order[at], order[max(at - 1, 0)]
        if at and _have_one_history(history, arm, before):
            out.estimate[arm], out.base[arm] = out.estimate[before], out.base[before]
            out.lower[arm], out.upper[arm] = out.lower[before], out.upper[before]
            continue
        own = 0.0 if bounded else history.variances[arm]
        for j in range(size):
            x, edge = _FIRST_LEVELS[j // edges], bets.edges[j % edges]
            usual = (own + reference.variance) / 2.0 if reference.variance else own
            levels[j] = x
            stakes[j] = min(edge / (x * (1.0 - x)), MOST_STAKE) if bounded else edge / usual
            lines[UP, j] = lines[DOWN, j] = bets.log_weights[j % edges] - math.log(size // edges)
        weight = lead = base = spread = 0.0
        for entry in range(history.offsets[arm], history.offsets[arm + 1]):
            round, pulls, total = history.rounds[entry], history.pulls[entry], history.sums[entry]
            theirs, mean = reference.pulls[round], reference.means[round]
            if theirs == 0:
                continue
            h = pulls / (1.0 + pulls / theirs)
            weight, lead, base = weight + h, lead + h * (total / pulls - mean), base + h * mean
            spread += h * h * (own / pulls + reference.variance / theirs)
            if bounded:
                _bet_on_round(stakes, levels, pulls, total, theirs, mean, lines)
                counted = theirs if theirs < math.inf else 0.0
                for j in range(size):
                    levels[j] = (total + counted * mean + 0.5) / (pulls + counted + 1.0)
        if weight:
            for j in range(size):
                if not bounded:
                    lines[UP, j] += stakes[j] * (lead - stakes[j] * spread / 2.0)
                    lines[DOWN, j] -= stakes[j] * (lead + stakes[j] * spread / 2.0)
                lines[UP_SLOPE, j] = stakes[j] * weight
            out.estimate[arm], out.base[arm] = lead / weight, base / weight
            out.lower[arm] = lower_end(lines[UP], lines[UP_SLOPE], bets.level)
            out.upper[arm] = -lower_end(lines[DOWN], lines[UP_SLOPE], bets.level)


class ItemRange(NamedTuple):
    """How many items there are, and the least and the greatest difference on one."""

    items: float
    low: float
    high: float


SEEN, TOTAL, SQUARES = range(3)
"""The places in `so_far`: the items, their differences' sum, and the forecasts' squared errors."""


@reduction
def _product(differences: Floats, stake: float, centre: float) -> float:
    product = 1.0
    for i in range(differences.size):
        product *= 1.0 + stake * (differences[i] - centre)
    return product


@stage
def bet_on_items(
    differences: Floats, edges: Floats, known: ItemRange, so_far: Floats, lines: Floats
) -> None:
    """Add the next items. The stakes are set anew for each block, from the items before it."""
    start, (items, low, high) = 0, known
    while start < differences.size:
        seen, total = so_far[SEEN], so_far[TOTAL]
        block = differences[start : start + min(int(seen) // 4 + 2, LONGEST_BLOCK)]
        centre = (total + (low + high) / 2.0) / (seen + 1.0)
        variance = (so_far[SQUARES] + (high - low) ** 2 / 8.0) / (seen + 1.0)
        # At the gap g, the means of the items left add up to `slope` * g - `offset`.
        slope = offset = squares = 0.0
        for i in range(block.size):
            share = 1.0 / (items - seen - i)
            slope += items * share if items < math.inf else 1.0
            offset, total = offset + total * share, total + block[i]
            squares += (block[i] - centre) ** 2
        for j in range(edges.size):
            up = min(edges[j] / variance, _MOST_STAKE_ON_ITEMS / (centre - low))
            down = min(edges[j] / variance, _MOST_STAKE_ON_ITEMS / (high - centre))
            shift = block.size * centre + offset
            lines[UP, j] += log(_product(block, up, centre)) + up * shift
            lines[DOWN, j] += log(_product(block, -down, centre)) - down * shift
            lines[UP_SLOPE, j] += up * slope
            lines[DOWN_SLOPE, j] += down * slope
        so_far[SEEN], so_far[TOTAL] = seen + block.size, total
        so_far[SQUARES] += squares
        start += block.size


@kernel
def ends_on_items(
    differences: Floats, bets: Mixture, known: ItemRange, lines: Floats
) -> tuple[float, float]:
    """The interval for the mean difference, from at least one item. `lines` is a workspace."""
    so_far = block_of(np.float64)
    so_far[SEEN] = so_far[TOTAL] = so_far[SQUARES] = 0.0
    for j in range(bets.edges.size):
        lines[UP, j] = lines[DOWN, j] = bets.log_weights[j]
        lines[UP_SLOPE, j] = lines[DOWN_SLOPE, j] = 0.0
    bet_on_items(differences, bets.edges, known, so_far, lines)
    lower = lower_end(lines[UP], lines[UP_SLOPE], bets.level)
    return lower, -lower_end(lines[DOWN], lines[DOWN_SLOPE], bets.level)


@reduction
def _symmetric_log_wealth(differences: Floats, scales: Floats, stake: float, g: float) -> float:
    total = 0.0
    for i in range(differences.size):
        u = min(stake * scales[i] * (differences[i] - g), 1.0)
        total += u - u * u / 2.0
    return total


@kernel
def symmetric_lower_end(differences: Floats, scales: Floats, reach: float, bets: Mixture) -> float:
    """For differences with no known range, each with one over the sd of those before it.

    The edges are in such sds. An end that is not within `reach` of 0 is minus infinity.
    """
    low, high = -reach, reach
    for _ in range(_HALVINGS):
        g, wealth = (low + high) / 2.0, 0.0
        for j in range(bets.edges.size):
            won = _symmetric_log_wealth(differences, scales, bets.edges[j], g)
            wealth += math.exp(min(won + bets.log_weights[j] - bets.level, 1.0))
        low, high = (g, high) if wealth >= 1 else (low, g)
    return low if low > -reach else -math.inf
