"""How many pulls AnytimeRacing asks of each arm. It affects only the cost, not the guarantee.

The *leaders* are the k arms that look best, and the *rivals* are those that may still pass them.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.racing import allocation
from fastbandit.kernels.runtime.compiler import inline, internal
from fastbandit.kernels.runtime.elementary import total_of
from fastbandit.kernels.runtime.intrinsics import bits_of_float, float_from_bits
from fastbandit.kernels.runtime.types import Flags, Floats, Ids, Word
from fastbandit.kernels.sampling.words import uniform, word
from fastbandit.kernels.selection.heap import find_highest
from fastbandit.kernels.statistics import anytime_bounds
from fastbandit.kernels.statistics.anytime_bounds import Bounds, Lines
from fastbandit.kernels.statistics.totals import Totals

_DROPPED_BITS = np.uint64((1 << 50) - 1)  # Of a double's 52, which leaves four steps an octave.
_LONGEST_STEP = 64.0  # No target is further than this many times the most pulls so far.


class AnytimeTuning(NamedTuple):
    """Tuning constants for how fast each arm's pull count grows from round to round."""

    first_pulls: float = 11.0
    least_growth: float = 1.75
    most_growth: float = 2.6
    """The greatest factor by which an arm's pulls grow in a round, unless it ranks near the top."""


TUNING = AnytimeTuning()
"""AnytimeRacing's tuning constants. `python -m benchmarks.tuning anytime` checks them."""


class LiveArms(NamedTuple):
    """Scratch arrays for planning a round, with an element for each undecided arm of one trial."""

    pulls: Floats
    means: Floats
    sds: Floats
    caps: Floats
    targets: Floats
    """The total pull count that each arm should reach by the end of the round."""


class Plan(NamedTuple):
    """The constants, scratch arrays and output of planning AnytimeRacing's next round."""

    epsilon: float
    bounds: Bounds
    closing_pulls: float
    """The pull count after which no arm's confidence interval is wider than epsilon."""
    capacity: float
    tuning: AnytimeTuning
    earlier: Totals
    """Each arm's pulls and reward sum from before the experiment. Empty if there are none."""
    every_arm: Ids
    live: LiveArms
    best: Ids
    next_round: allocation.NextRound


@inline
def _gather(listed: Ids, totals: Totals, plan: Plan) -> LiveArms:
    """The listed arms' pulls, sds and means. A mean is over the arm's own and any earlier data."""
    (pulls, means, sds, caps, targets), earlier, size = plan.live, plan.earlier, listed.size
    for i in range(size):
        at = np.uint32(listed[i])
        pulls[i], means[i], sds[i] = totals.pulls[at], totals.sums[at], plan.bounds.sds[at]
    for i in range(size if earlier.pulls.size else 0):
        m, total = pulls[i], means[i] + earlier.sums[listed[i]]
        means[i] = total / max(m + earlier.pulls[listed[i]], 1.0) * max(m, 1.0)
    for i in range(size):
        m, total = pulls[i], means[i]
        means[i] = total / max(m, 1.0) if plan.bounds.gaussian else (total + 0.5) / (m + 1.0)
    return LiveArms(pulls[:size], means[:size], sds[:size], caps[:size], targets[:size])


@inline
def _drift(lines: Lines, j: int, mean: float, gaussian: bool) -> float:
    """The penalty per pull in the j-th log-martingale that tests the null mean `mean`."""
    if gaussian:
        return lines.slopes[j] * (mean + lines.slopes[j] / 8.0)
    return math.log1p(max(mean, 0.0) * lines.growths[j])


@inline
def _aim_rivals(live: LiveArms, bar: float, most: float, plan: Plan) -> None:
    """Set each arm's target to the pulls that would lower its upper confidence bound to `bar`."""
    lines, gaussian, tuning = plan.bounds.upper, plan.bounds.gaussian, plan.tuning
    rates = live.targets  # The share of the needed evidence that one pull brings.
    rates[:] = 0.0
    for j in range(lines.slopes.size if bar > -math.inf else 0):
        if lines.slopes[j] ** 2 * most * _LONGEST_STEP < lines.levels[j]:
            break
        slope = lines.slopes[j] / lines.levels[j]
        at_bar = slope * (1.0 - bar) - _drift(lines, j, 1.0 - bar, gaussian) / lines.levels[j]
        for i in range(rates.size):
            rates[i] = max(rates[i], at_bar + slope * (bar - live.means[i]) / live.sds[i])
    for i in range(rates.size):
        enough = max(1.0 / rates[i], tuning.least_growth * live.pulls[i], tuning.first_pulls)
        live.targets[i] = min(enough, live.caps[i])


@internal
def _pulls_to_reach(bar: float, mean: float, sd: float, lines: Lines, gaussian: bool) -> float:
    """The pulls that would raise an arm's lower confidence bound to `bar`, if its mean holds."""
    rate = 0.0
    for j in range(lines.slopes.size):
        gain = lines.slopes[j] * (bar + (mean - bar) / sd) - _drift(lines, j, bar, gaussian)
        rate = max(rate, gain / lines.levels[j])
    return 1.0 / rate if rate > 0 else math.inf


@inline
def _set_targets(live: LiveArms, leaders: Ids, plan: Plan) -> None:
    """Set each undecided arm's target pull count. `leaders` indexes those with the best means."""
    bounds, tuning, bins = plan.bounds, plan.tuning, plan.next_round.rank_bins
    weights = allocation.weigh_ranks(live.means, leaders.size, 1.0, bins, live.caps)
    by_rank, most = total_of(live.pulls) / weights, tuning.first_pulls
    for i in range(live.caps.size):  # Top arms get higher caps, to find the best early.
        cap = max(tuning.most_growth * live.pulls[i], live.caps[i] * by_rank, tuning.first_pulls)
        live.targets[i] = live.caps[i] = cap
        most = max(most, cap)
    reach, bar, lines = 0.0, 0.0, bounds.lower
    leader_weight = total_of(lines.levels) / total_of(bounds.upper.levels)
    for _ in range(2):  # The leaders' pulls set the bar, and that sets the pulls of their rivals.
        for leader in leaders:
            live.targets[leader] = 0.0
        squares = 0.0
        for i in range(live.targets.size):
            squares += live.targets[i] ** 2
        reach, bar = math.sqrt(leader_weight * squares / leaders.size), math.inf
        for leader in leaders:
            m, mean = max(reach, live.pulls[leader], 1.0), live.means[leader]
            if bounds.gaussian:
                bar = min(bar, mean - live.sds[leader] * anytime_bounds.gaussian_width(m, lines))
            else:
                bar = min(bar, anytime_bounds.bounded_lower(mean * m, m, lines))
        _aim_rivals(live, bar + plan.epsilon, most, plan)
    for leader in leaders:
        m = live.pulls[leader]
        enough = _pulls_to_reach(bar, live.means[leader], live.sds[leader], lines, bounds.gaussian)
        wanted = min(max(enough, tuning.least_growth * m), reach)
        live.targets[leader] = wanted if m else tuning.first_pulls
    for i in range(live.targets.size):
        # On a coarse ladder of counts many arms come to the same sum, whose bounds are then known.
        bits = bits_of_float(live.targets[i]) + (_DROPPED_BITS >> np.uint64(1))
        live.targets[i] = max(np.ceil(float_from_bits(bits & ~_DROPPED_BITS)), live.pulls[i] + 1.0)


@inline
def allocate(
    trial: int, rivals: int, size: int, totals: Totals, withdrawn: Flags, ties: Word, plan: Plan
) -> int:
    """Set the pulls of the `size` arms in a trial's list, rivals first. Return its new size."""
    (listed, wanted), n = allocation.list_of(plan.next_round, trial), np.uint64(withdrawn.size)
    live, best = _gather(listed[:size], totals, plan), plan.best[: size - rivals]
    find_highest(live.means, plan.every_arm, word(ties, n + np.uint64(1)), best)
    _set_targets(live, best, plan)
    for i in range(size):  # A rival always gets a pull, so rounding cannot stall a race.
        more = min(live.targets[i], plan.closing_pulls) - live.pulls[i]
        wanted[i] = max(more, 1.0 * (i < rivals))
    if plan.epsilon == 0:
        size = allocation.add_neglected(plan.next_round, trial, size, totals.pulls, withdrawn)
    if total_of(wanted[:size]) > plan.capacity:
        allocation.round_to_total(wanted[:size], plan.capacity, uniform(word(ties, n)))
    return size
