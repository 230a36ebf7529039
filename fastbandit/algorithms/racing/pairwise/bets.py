"""The e-value of one round's pulls of a leader and another arm. The guarantee rests on this.

Each arm's stake is set against the weakest leader, and every leader takes it or a part of it. So
most of a bet is worked out once for all k leaders. The forecasts that set a stake must not have
seen this round, but may be as wrong as they like.
"""

import math
from typing import NamedTuple

from fastbandit.algorithms.racing.pairwise.setting import PairwiseTuning
from fastbandit.kernels.runtime.compiler import inline, scalar
from fastbandit.kernels.runtime.elementary import exp, log, log1p
from fastbandit.kernels.statistics.divergences import better_guess

_MOST_AT_RISK = 0.9  # One pull's factor is at least 1 less this.
_MOST_GAIN, _MOST_LOSS = 600.0, -600.0  # The range of `exp`. A loss so large leaves nothing.
_LONGEST_EDGE = 1e100


class Side(NamedTuple):
    """One arm in one round."""

    forecast: float
    forecast_variance: float
    variance: float
    """Of one sub-Gaussian pull."""
    pulls: float
    sum: float


class Bet(NamedTuple):
    """That a leader pays more than a level, and that an arm pays less than that and the margin."""

    edge: float
    stake: float
    level: float
    arms_gain: float
    """The log of the factor that the arm's rewards give."""


@inline
def _edge(leader: Side, arm: Side, margin: float, kelly_fraction: float) -> float:
    """The gap to stake on. A bet matters only if the arm is behind, so it stays above 0."""
    gap = kelly_fraction * (leader.forecast - arm.forecast) + margin
    gap = min(max(gap, -_LONGEST_EDGE), _LONGEST_EDGE)
    return (gap + math.sqrt(gap * gap + leader.forecast_variance + arm.forecast_variance)) / 2.0


@inline
def _bounded_bet(leader: Side, arm: Side, margin: float, edge: float) -> Bet:
    """Each reward Y of the arm multiplies by 1 - b (Y - y), where b is the stake over its pulls.

    The level x and y = x + margin are about the nearest to the forecasts. As the logarithm is
    concave, to treat a sum as so many ones and zeros only lowers the product.
    """
    weight = leader.pulls / (leader.pulls + arm.pulls)
    lowest = (1.0 - margin) * weight * leader.forecast / 2.0
    highest = (1.0 - margin) * (1.0 - (1.0 - weight) * (1.0 - arm.forecast) / 2.0)
    x = weight * leader.forecast + (1.0 - weight) * (arm.forecast - margin)
    x = min(max(x, lowest), highest)
    if margin:  # Where x and y differ much in variance, that x could lose round after round.
        x = better_guess(x, weight, leader.forecast, 1.0 - weight, arm.forecast, margin)
        x = min(max(x, lowest), highest)
    y = x + margin
    size = edge / (x * (1.0 - x) * (1.0 - weight) + y * (1.0 - y) * weight)
    b = weight * min(size, _MOST_AT_RISK / max(x * (1.0 - weight), (1.0 - y) * weight))
    gain = arm.sum * log1p(-b * (1.0 - y)) + (arm.pulls - arm.sum) * log1p(b * y)
    return Bet(edge, b * arm.pulls, x, gain)


@scalar
def bet_against(
    arm: Side, weakest: Side, margin: float, kelly_fraction: float, bounded: bool
) -> Bet:
    """The bet that this arm is behind. It does not read the `weakest` leader's sum."""
    edge = _edge(weakest, arm, margin, kelly_fraction)
    if bounded:
        return _bounded_bet(weakest, arm, margin, edge)
    variance = arm.variance / arm.pulls
    stake = edge / (weakest.variance / weakest.pulls + variance)
    behind = weakest.forecast + margin - arm.sum / arm.pulls
    return Bet(edge, stake, weakest.forecast, stake * (behind - stake * variance / 2.0))


@inline
def _share_of_stake(leader: Side, weakest: Side, bet: Bet, kelly: float, bounded: bool) -> float:
    """About what the leader would have staked by itself, if that is less."""
    noisier = leader.variance / leader.pulls - weakest.variance / weakest.pulls
    noisier *= 4.0 * bet.level * (1.0 - bet.level) if bounded else 1.0
    edge = bet.edge + kelly * (leader.forecast - weakest.forecast)
    return edge / max(bet.edge + bet.stake * noisier, edge)


@scalar
def log_e_value(
    leader: Side, weakest: Side, bet: Bet, tuning: PairwiseTuning, bounded: bool
) -> float:
    """The log of a factor whose mean is at most 1 if the arm is ahead by the margin or more.

    The leader takes a share of the stake. As the arm's gain is concave in the stake, and 0 at 0, it
    is then at least that share of what it was.
    """
    share = _share_of_stake(leader, weakest, bet, tuning.kelly_fraction, bounded)
    if bounded:  # Each reward X of the leader multiplies by 1 + a (X - level).
        whole = bet.stake * (1.0 / leader.pulls)
        share = min(share, _MOST_AT_RISK / (whole * bet.level))
        a, failures = share * whole, leader.pulls - leader.sum
        gain = leader.sum * log1p(a * (1.0 - bet.level)) + failures * log1p(-a * bet.level)
    else:
        stake, ahead = share * bet.stake, leader.sum / leader.pulls - bet.level
        gain = stake * (ahead - stake * (leader.variance / leader.pulls / 2.0))
    gain += share * bet.arms_gain
    gain = min(gain, _MOST_GAIN) if gain > _MOST_LOSS else _MOST_LOSS
    return log(tuning.held_back + (1.0 - tuning.held_back) * exp(gain))
