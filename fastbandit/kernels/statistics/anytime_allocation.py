"""How many pulls AnytimeRacing asks of each live arm. Its guarantee rests on none of this."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, stage
from fastbandit.kernels.runtime.intrinsics import bits_of_float, float_from_bits
from fastbandit.kernels.runtime.types import Floats, Ids
from fastbandit.kernels.statistics.anytime_bounds import (
    Bounds,
    Lines,
    bounded_lower,
    gaussian_width,
)
from fastbandit.kernels.statistics.shares import weigh_ranks

_DROPPED_BITS = np.uint64((1 << 50) - 1)  # Of a double's 52, which leaves four steps an octave.
_LONGEST_STEP = 64.0  # No target is further than this many times the most pulls so far.


class Pace(NamedTuple):
    """How boldly the pulls grow from round to round."""

    first_pulls: float
    least_growth: float
    most_growth: float
    """A rival's pulls grow by a factor between these two, unless its share is more."""
    shared_out: float
    """This part of the live arms' pulls so far is shared by rank, which finds leaders early."""
    to_the_beaten: float
    """In an exact race, an arm that is out is pulled again below this share of the mean pulls."""
    margin: float
    """Over the pulls that would just settle an arm if its mean held."""
    leader_weight: float
    """A leader's pulls, squared, over the sum of the same for its rivals."""


class LiveArms(NamedTuple):
    """Columns over one trial's live arms."""

    pulls: Floats
    means: Floats
    sds: Floats
    caps: Floats
    targets: Floats
    """The pulls to reach by the end of the round."""


@stage
def _set_caps(live: LiveArms, places: int, pace: Pace, shares: Floats) -> None:
    spent = 0.0
    for i in range(live.pulls.size):
        spent += live.pulls[i]
    all_shares = weigh_ranks(live.means, float(places), 1.0, shares, live.caps)
    for i in range(live.caps.size):
        share = live.caps[i] * (pace.shared_out * spent / all_shares)
        live.caps[i] = max(pace.most_growth * live.pulls[i], share, pace.first_pulls)


@inline
def _drift(lines: Lines, j: int, mean: float, gaussian: bool) -> float:
    """What each pull takes from line j's evidence against this mean."""
    if gaussian:
        return lines.slopes[j] * (mean + lines.slopes[j] / 8.0)
    return math.log1p(max(mean, 0.0) * lines.growths[j])


@stage
def _aim_rivals(
    live: LiveArms, bar: float, lines: Lines, gaussian: bool, pace: Pace, most: float
) -> None:
    """Aim each arm at the pulls that would bring its upper bound down to the bar."""
    rates = live.targets  # The share of the needed evidence that one pull brings.
    for i in range(rates.size):
        rates[i] = 0.0
    for j in range(lines.slopes.size if bar > -math.inf else 0):
        if lines.slopes[j] ** 2 * most * _LONGEST_STEP < lines.levels[j]:
            break
        slope = lines.slopes[j] / lines.levels[j]
        at_bar = slope * (1.0 - bar) - _drift(lines, j, 1.0 - bar, gaussian) / lines.levels[j]
        for i in range(rates.size):
            rates[i] = max(rates[i], at_bar + slope * (bar - live.means[i]) / live.sds[i])
    for i in range(rates.size):
        enough = max(pace.margin / rates[i], pace.least_growth * live.pulls[i], pace.first_pulls)
        live.targets[i] = min(enough, live.caps[i])


@stage
def _pulls_to_reach(bar: float, mean: float, sd: float, lines: Lines, gaussian: bool) -> float:
    """The pulls that would bring an arm's lower bound up to the bar."""
    rate = 0.0
    for j in range(lines.slopes.size):
        gain = lines.slopes[j] * (bar + (mean - bar) / sd) - _drift(lines, j, bar, gaussian)
        rate = max(rate, gain / lines.levels[j])
    return 1.0 / rate if rate > 0 else math.inf


@stage
def allocate(
    live: LiveArms, leaders: Ids, epsilon: float, bounds: Bounds, pace: Pace, shares: Floats
) -> None:
    """Set the targets. `leaders` are the places of the live arms with the best means."""
    gaussian, most = bounds.worst == -math.inf, pace.first_pulls
    _set_caps(live, leaders.size, pace, shares)
    for i in range(live.caps.size):
        live.targets[i], most = live.caps[i], max(most, live.caps[i])
    reach = bar = 0.0
    for _ in range(2):  # The leaders' pulls set the bar, and that sets the pulls of their rivals.
        for leader in leaders:
            live.targets[leader] = 0.0
        squares = 0.0
        for i in range(live.targets.size):
            squares += live.targets[i] ** 2
        reach, bar = math.sqrt(pace.leader_weight * squares / leaders.size), math.inf
        for leader in leaders:
            m, mean = max(reach, live.pulls[leader], 1.0), live.means[leader]
            if gaussian:
                bar = min(bar, mean - live.sds[leader] * gaussian_width(m, bounds.lower))
            else:
                bar = min(bar, bounded_lower(mean * m, m, bounds.lower))
        _aim_rivals(live, bar + epsilon, bounds.upper, gaussian, pace, most)
    for leader in leaders:
        m = live.pulls[leader]
        enough = _pulls_to_reach(bar, live.means[leader], live.sds[leader], bounds.lower, gaussian)
        wanted = min(max(pace.margin * enough, pace.least_growth * m), reach)
        live.targets[leader] = wanted if m else pace.first_pulls
    for i in range(live.targets.size):
        # On a coarse ladder of counts many arms come to the same sum, whose bounds are then known.
        nearest = (
            bits_of_float(live.targets[i]) + (_DROPPED_BITS >> np.uint64(1))
        ) & ~_DROPPED_BITS
        live.targets[i] = max(np.ceil(float_from_bits(nearest)), live.pulls[i] + 1.0)
