"""Test martingales (*bets*) for an arm's *gap*: its mean minus another arm's, or minus a constant.

The data are each round's pulls and sums, with bounded rewards on [0, 1], or else two arms'
differences on shared items. A race on items tests one value of a gap with `log_e_value` (see
docs/proofs/pairwise-racing.md). Thresholding and the confidence intervals test all values g at
once, by bets whose logs are linear in g (see docs/proofs/gaps.md). Guarantees rest on this file.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, internal, kernel, reduction, scalar
from fastbandit.kernels.runtime.elementary import exp, log, log1p
from fastbandit.kernels.runtime.intrinsics import block_of
from fastbandit.kernels.runtime.types import Counts, Floats

UP, DOWN, UP_SLOPE, DOWN_SLOPE = range(4)
"""Row numbers for the intercepts and slopes of log test martingales, which are linear in a gap g.

UP - UP_SLOPE * g is evidence that the true gap is above g, and DOWN + DOWN_SLOPE * g, below it.
"""
MOST_STAKE = 0.9
"""A betting test's largest stake, as a fraction of one that could lose everything on one pull."""

_FIRST_LEVELS = np.array([0.003, 0.03, 0.2, 0.5, 0.8, 0.97, 0.997])
_NEWTON_STEPS = 4

LONGEST_BLOCK, LONGEST_BLOCK_FOR_GAPS = 256, 64
# These limits keep an item's factor between 1/10 and 9, and a block's within a double's range.
_MOST_AT_RISK, _MOST_STAKE = 0.9, 4.0
_MOST_AT_RISK_FOR_GAPS = 0.8
_CERTAIN = 1e3  # A log-wealth above any rejection threshold.
_ROUNDING = 1e-9
_HALVINGS = 40


class Mixture(NamedTuple):
    """A mixture of test martingales for a gap between means, each tuned to one effect size."""

    edges: Floats
    log_weights: Floats
    """The log of each test martingale's weight in a mixture. The weights sum to at most 1."""
    level: float
    """The log test martingale at which a gap between means is rejected: ln(1 / error rate)."""


class Gaps(NamedTuple):
    """Each arm's estimated mean minus a comparison arm's or a constant, with its interval."""

    estimate: Floats
    lower: Floats
    upper: Floats
    base: Floats
    """The comparison arm's sample mean, weighted over rounds or items as each arm's gap is."""


@inline
def log_factor(stake: float, level: float, pulls: float, total: float) -> float:
    """Return log Π (1 + stake (X - level)) over `pulls` rewards X: `total` ones, the rest 0."""
    return total * log1p(stake * (1.0 - level)) + (pulls - total) * log1p(-stake * level)


@internal
def _lower_end(intercepts: Floats, slopes: Floats, level: float) -> float:
    """Return a lower confidence bound on a gap between means, from a sum of test martingales.

    At the gap g, martingale j has the log intercepts[j] - slopes[j] * g. The bound is the g where
    the log of their sum is `level`. That is convex in g, so Newton's steps from below err safely.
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
    """The pulls and the reward sum of each arm in each round that pulled it, sorted by arm."""

    offsets: Counts
    rounds: Counts
    pulls: Floats
    sums: Floats
    variances: Floats
    """Each arm's known reward variance. The array is empty for bounded rewards."""


class Reference(NamedTuple):
    """Each round's pulls and sample mean of the comparison arm. A constant has infinite pulls."""

    pulls: Floats
    means: Floats
    variance: float


@inline
def _have_same_history(history: PullHistory, arm: int, other: int) -> bool:
    offsets, rounds, pulls, sums, variances = history
    size = offsets[arm + 1] - offsets[arm]
    if size != offsets[other + 1] - offsets[other]:
        return False
    for i in range(size):
        a, b = offsets[arm] + i, offsets[other] + i
        if rounds[a] != rounds[b] or pulls[a] != pulls[b] or sums[a] != sums[b]:
            return False
    return bool(not variances.size or variances[arm] == variances[other])


@internal
def _bet_on_round(
    sign: float, stakes: Floats, levels: Floats, round: tuple[float, ...], out: Floats
) -> None:
    """Add one round's rewards to the log test martingales for a high gap, or a low one (-1)."""
    pulls, total, ref_pulls, mean = round
    share = 1.0 / (1.0 + pulls / ref_pulls)
    for j in range(stakes.size):
        out[j] += log_factor(sign * share * stakes[j], levels[j], pulls, total)
    if ref_pulls == math.inf:
        for j in range(stakes.size):
            out[j] += sign * stakes[j] * pulls * (levels[j] - mean)
    else:
        rest = -sign * pulls / (pulls + ref_pulls)
        for j in range(stakes.size):
            out[j] += log_factor(rest * stakes[j], levels[j], ref_pulls, ref_pulls * mean)


@kernel
def find_gaps_on_pulls(
    history: PullHistory, order: Counts, reference: Reference, bets: Mixture, out: Gaps
) -> None:
    """Fill `out` with each arm's mean minus the comparison arm's, and a confidence interval.

    Only rounds that pulled both count. Neighbours in `order` with equal data share one computation.
    """
    bounded, edges = history.variances.size == 0, bets.edges.size
    size = edges * _FIRST_LEVELS.size if bounded else edges
    stakes, levels = block_of(np.float64)[:size], block_of(np.float64)[:size]
    up, down, slopes = block_of(np.float64), block_of(np.float64), block_of(np.float64)[:size]
    for at in range(order.size):
        arm, before = order[at], order[max(at - 1, 0)]
        if at and _have_same_history(history, arm, before):
            out.estimate[arm], out.base[arm] = out.estimate[before], out.base[before]
            out.lower[arm], out.upper[arm] = out.lower[before], out.upper[before]
            continue
        own = 0.0 if bounded else history.variances[arm]
        for j in range(size):
            x, edge = _FIRST_LEVELS[j // edges], bets.edges[j % edges]
            usual = (own + reference.variance) / 2.0 if reference.variance else own
            levels[j] = x
            stakes[j] = min(edge / (x * (1.0 - x)), MOST_STAKE) if bounded else edge / usual
            up[j] = down[j] = bets.log_weights[j % edges] - math.log(size // edges)
        weight = lead = base = spread = 0.0
        for entry in range(history.offsets[arm], history.offsets[arm + 1]):
            round, pulls, total = history.rounds[entry], history.pulls[entry], history.sums[entry]
            ref_pulls, mean = reference.pulls[round], reference.means[round]
            if ref_pulls == 0:
                continue
            h = pulls / (1.0 + pulls / ref_pulls)
            weight, lead, base = weight + h, lead + h * (total / pulls - mean), base + h * mean
            spread += h * h * (own / pulls + reference.variance / ref_pulls)
            if bounded:
                _bet_on_round(1.0, stakes, levels, (pulls, total, ref_pulls, mean), up)
                _bet_on_round(-1.0, stakes, levels, (pulls, total, ref_pulls, mean), down)
                counted = ref_pulls if ref_pulls < math.inf else 0.0
                for j in range(size):
                    levels[j] = (total + counted * mean + 0.5) / (pulls + counted + 1.0)
        if weight:
            for j in range(size):
                if not bounded:
                    up[j] += stakes[j] * (lead - stakes[j] * spread / 2.0)
                    down[j] -= stakes[j] * (lead + stakes[j] * spread / 2.0)
                slopes[j] = stakes[j] * weight
            out.estimate[arm], out.base[arm] = lead / weight, base / weight
            out.lower[arm] = _lower_end(up, slopes, bets.level)
            out.upper[arm] = -_lower_end(down, slopes, bets.level)


@inline
def ceiling_under(margin: float, lead: float, seen: float, items: float) -> float:
    """Return the most that arm a minus arm b can average on the test items not yet seen.

    It supposes that b is ahead by `margin` over all `items`. `lead` sums a - b on the `seen` ones.
    """
    return -margin if items == math.inf else (-margin * items - lead) / (items - seen)


@reduction
def _product(differences: Floats, stake: float, centre: float) -> float:
    product, base = 1.0, 1.0 - stake * centre
    for i in range(differences.size):
        product *= base + stake * differences[i]
    return product


@reduction
def _self_normalised(differences: Floats, stake: float, centre: float) -> float:
    total = 0.0
    for i in range(differences.size):
        gain = stake * (differences[i] - centre)
        total += gain - 0.5 * gain * gain
    return total


@scalar
def log_e_value(differences: Floats, stake: float, ceiling: float, bounded: bool) -> float:
    """Return the log of an e-value for the hypothesis that the differences' mean is <= `ceiling`.

    The stake is at least 0, and neither it nor the ceiling may depend on these differences. For
    unbounded rewards, each difference must be symmetric about its mean.
    """
    if not bounded:
        return _self_normalised(differences, stake, ceiling)
    if ceiling < -1.0 - _ROUNDING:  # No bounded rewards could satisfy the hypothesis.
        return _CERTAIN
    stake = min(stake, _MOST_AT_RISK / max(1.0 + ceiling, _MOST_AT_RISK / _MOST_STAKE))
    return log(_product(differences, stake, ceiling))


class ItemRange(NamedTuple):
    """The number of items, and the least and greatest possible reward difference on an item."""

    items: float
    low: float
    high: float


SEEN, TOTAL, SQUARES = range(3)
"""Indices of a paired test's totals: items seen, sum of differences, squared forecast errors."""


@internal
def bet_on_items(
    differences: Floats, edges: Floats, known: ItemRange, so_far: Floats, lines: Floats
) -> None:
    """Update the test martingales for two arms' mean difference with new paired differences.

    `lines` holds their logs, and `so_far` the running totals. Items are taken in blocks, and the
    martingales' tuning in a block depends only on the items before it.
    """
    start, (items, low, high) = 0, known
    while start < differences.size:
        seen, total = so_far[SEEN], so_far[TOTAL]
        block = differences[start : start + min(int(seen) // 4 + 2, LONGEST_BLOCK_FOR_GAPS)]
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
            up = min(edges[j] / variance, _MOST_AT_RISK_FOR_GAPS / (centre - low))
            down = min(edges[j] / variance, _MOST_AT_RISK_FOR_GAPS / (high - centre))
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
    """Return a confidence interval for the mean of paired `differences`. `lines` is scratch."""
    so_far = block_of(np.float64)
    so_far[SEEN] = so_far[TOTAL] = so_far[SQUARES] = 0.0
    lines[:] = 0.0
    for j in range(bets.edges.size):
        lines[UP, j] = lines[DOWN, j] = bets.log_weights[j]
    bet_on_items(differences, bets.edges, known, so_far, lines)
    lower = _lower_end(lines[UP], lines[UP_SLOPE], bets.level)
    return lower, -_lower_end(lines[DOWN], lines[DOWN_SLOPE], bets.level)


@reduction
def _symmetric_log_wealth(differences: Floats, scales: Floats, stake: float, g: float) -> float:
    total = 0.0
    for i in range(differences.size):
        u = min(stake * scales[i] * (differences[i] - g), 1.0)
        total += u - u * u / 2.0
    return total


@kernel
def symmetric_lower_end(differences: Floats, scales: Floats, reach: float, bets: Mixture) -> float:
    """Return a lower confidence bound on the centre of symmetric, unbounded paired differences.

    `scales[i]` is 1 over the sd of the differences before i, and `bets` is a mixture of tests tuned
    to effects in such sds. If the bound is below -`reach`, the result is minus infinity.
    """
    low, high = -reach, reach
    for _ in range(_HALVINGS):
        g, wealth = (low + high) / 2.0, 0.0
        for j in range(bets.edges.size):
            won = _symmetric_log_wealth(differences, scales, bets.edges[j], g)
            wealth += math.exp(min(won + bets.log_weights[j] - bets.level, 1.0))
        low, high = (g, high) if wealth >= 1 else (low, g)
    return low if low > -reach else -math.inf
