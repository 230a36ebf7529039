"""The bets of each arm against each leader. PairwiseRacing's guarantee rests on this file alone.

Rewards are in standard units, counted from the worst if they are bounded.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, scalar, stage
from fastbandit.kernels.runtime.elementary import exp, log, log_of_ratio
from fastbandit.kernels.runtime.intrinsics import interleave
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Ids
from fastbandit.kernels.statistics.divergences import better_guess

NO_BET = -1.0
"""In place of a forecast's variance."""

_MOST_AT_RISK = 0.9  # One pull's factor is at least 1 less this.
_MOST_GAIN, _MOST_LOSS = 600.0, -600.0  # The range of `exp`. A loss so large leaves nothing.
_LONGEST_EDGE = 1e100


class Style(NamedTuple):
    """How boldly to bet. Any values keep the guarantee, if `held_back` is between 0 and 1."""

    trust: float
    """The share of the forecast gap that is staked on."""
    hope: float
    """A bet counts only if its arm is behind. So this many standard errors keep it above 0."""
    hope_without_margin: float
    held_back: float


class Side(NamedTuple):
    """One arm in one round."""

    forecast: float
    doubt: float
    """The forecast's variance."""
    variance: float
    """Of one sub-Gaussian pull. It is 0 for rewards in [0, 1]."""
    pulls: float
    sum: float


class Forecasts(NamedTuple):
    """Made before a round, with a row for each trial and a column for each arm."""

    means: Floats
    doubts: Floats


class Pulled(NamedTuple):
    """A round's pulls, as ragged sets."""

    offsets: Counts
    arms: Ids
    pulls: Floats
    sums: Floats


@inline
def _log1p(u: float) -> float:
    rounded = 1.0 + u
    return log_of_ratio(rounded, 1.0) + (u - (rounded - 1.0))


@inline
def _edge(leader: Side, arm: Side, margin: float, trust: float, hope: float) -> float:
    gap = min(max(trust * (leader.forecast - arm.forecast) + margin, -_LONGEST_EDGE), _LONGEST_EDGE)
    return (gap + math.sqrt(gap * gap + hope * hope * (leader.doubt + arm.doubt))) / 2.0


@inline
def _bounded_log_factor(leader: Side, arm: Side, margin: float, edge: float) -> float:
    """Each reward X of the leader multiplies by 1 + a (X - x), and each Y by 1 - b (Y - y).

    The pair y = x + margin is about the nearest to the forecasts. As the logarithm is concave, to
    treat a sum as so many ones and zeros only lowers the product.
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
    # a and b are one stake over each side's pulls, so a mean that both share cancels.
    size = edge / (x * (1.0 - x) * (1.0 - weight) + y * (1.0 - y) * weight)
    size = min(size, _MOST_AT_RISK / max(x * (1.0 - weight), (1.0 - y) * weight))
    a, b = size * (1.0 - weight), size * weight
    of_leader = leader.sum * _log1p(a * (1.0 - x)) + (leader.pulls - leader.sum) * _log1p(-a * x)
    return of_leader + arm.sum * _log1p(-b * (1.0 - y)) + (arm.pulls - arm.sum) * _log1p(b * y)


@inline
def _gaussian_log_factor(leader: Side, arm: Side, margin: float, edge: float) -> float:
    stake = edge / (leader.variance / leader.pulls + arm.variance / arm.pulls)
    return stake * (leader.sum / leader.pulls - arm.sum / arm.pulls + margin - edge / 2.0)


@scalar
def log_bet(leader: Side, arm: Side, margin: float, style: Style, bounded: bool) -> float:
    """The log of a factor whose mean is at most 1 if the arm is ahead by the margin or more."""
    edge = _edge(
        leader, arm, margin, style.trust, style.hope if margin else style.hope_without_margin
    )
    if bounded:
        gain = _bounded_log_factor(leader, arm, margin, edge)
    else:
        gain = _gaussian_log_factor(leader, arm, margin, edge)
    gain = min(gain, _MOST_GAIN) if gain > _MOST_LOSS else _MOST_LOSS
    return log(style.held_back + (1.0 - style.held_back) * exp(gain))


@stage
def _bet_all(
    leader: Side, sides: Floats, size: np.int64, margin: float, style: Style, out: Floats
) -> None:
    """`sides` has a row for each field of `Side`. Each kind of rewards has a loop of its own."""
    forecasts, doubts, variances, pulls, sums = sides[0], sides[1], sides[2], sides[3], sides[4]
    if leader.variance == 0:
        for i in range(size):
            arm = Side(forecasts[i], doubts[i], 0.0, pulls[i], sums[i])
            out[i] = log_bet(leader, arm, margin, style, True)
            interleave()
    else:
        for i in range(size):
            arm = Side(forecasts[i], doubts[i], variances[i], pulls[i], sums[i])
            out[i] = log_bet(leader, arm, margin, style, False)


@kernel
def settle_bets(
    pulled: Pulled, forecasts: Forecasts, variances: Floats, leaders: Ids, margin: float,
    style: Style, sure: Floats, evidence: Floats, room: Floats, betting: Ids, seat_of: Ids,
) -> None:  # fmt: skip
    """Add a round's bets to the sums, which have the shape (trials, k, n).

    `room` has nine rows of n numbers. `seat_of` is -1 for every arm, before and after.
    """
    plain, helped, leaders_pulls, leaders_sums = room[5], room[6], room[7], room[8]
    for trial in range(leaders.shape[0]):
        start, stop, size = pulled.offsets[trial], pulled.offsets[trial + 1], np.int64(0)
        if start == stop:
            continue
        means, doubts, seats = forecasts.means[trial], forecasts.doubts[trial], leaders[trial]
        for seat in range(seats.size):
            seat_of[seats[seat]], leaders_pulls[seat] = seat, 0.0
        for entry in range(np.uint64(start), np.uint64(stop)):
            arm, pulls, total = (
                np.uint32(pulled.arms[entry]),
                pulled.pulls[entry],
                pulled.sums[entry],
            )
            if doubts[arm] == NO_BET or pulls == 0:
                continue
            if seat_of[arm] >= 0:
                leaders_pulls[seat_of[arm]], leaders_sums[seat_of[arm]] = pulls, total
            else:
                room[0, size], room[1, size], room[2, size] = (
                    means[arm],
                    doubts[arm],
                    variances[arm],
                )
                room[3, size], room[4, size], betting[size], size = pulls, total, arm, size + 1
        for seat in range(seats.size):
            at, seat_of[seats[seat]] = seats[seat], -1
            if leaders_pulls[seat] == 0:
                continue
            leader = Side(
                means[at], doubts[at], variances[at], leaders_pulls[seat], leaders_sums[seat]
            )
            _bet_all(leader, room, size, margin, style, helped)
            if margin:
                _bet_all(leader, room, size, 0.0, style, plain)
            sures, evidences = sure[trial, seat], evidence[trial, seat]
            for i in range(size):
                arm = np.uint32(betting[i])
                evidences[arm] += helped[i]
                sures[arm] += min(plain[i], helped[i]) if margin else helped[i]


@inline
def _lower_to(values: Floats, ceilings: Floats) -> None:
    for i in range(values.size):
        values[i] = min(values[i], ceilings[i])


@inline
def _copy(values: Floats, out: Floats) -> None:
    for i in range(values.size):
        out[i] = values[i]


@kernel
def carry_over(old: Ids, new: Ids, sure: Floats, evidence: Floats, room: Floats) -> None:
    """Carry the sums from one row of leaders to the next. One that stays has kept its seat."""
    least, sure_of_leavers, evidence_of_leavers = room[0], room[1], room[2]
    for trial in range(old.shape[0]):
        leavers = 0
        for seat in range(old.shape[1]):
            if old[trial, seat] != new[trial, seat]:
                if leavers == 0:
                    _copy(sure[trial, seat], sure_of_leavers)
                    _copy(evidence[trial, seat], evidence_of_leavers)
                _lower_to(sure_of_leavers, sure[trial, seat])
                _lower_to(evidence_of_leavers, evidence[trial, seat])
                leavers += 1
        if leavers == 0:
            continue
        _copy(sure_of_leavers, least)
        for seat in range(old.shape[1]):
            _lower_to(least, sure[trial, seat])
        for seat in range(old.shape[1]):
            if old[trial, seat] == new[trial, seat]:
                _lower_to(sure[trial, seat], sure_of_leavers)
                _lower_to(evidence[trial, seat], evidence_of_leavers)
            else:
                _copy(least, sure[trial, seat])
                _copy(least, evidence[trial, seat])


@kernel
def find_shortfalls(
    evidence: Floats, leaders: Ids, withdrawn: Flags, level: float, running: Flags, out: Floats
) -> None:
    """What each arm's least evidence lacks of the level. A trial stops if none lacks any."""
    for trial in range(running.size):
        if not running[trial]:
            continue
        lacking, gone, unbeaten = out[trial], withdrawn[trial], 0
        _copy(evidence[trial, 0], lacking)
        for seat in range(1, leaders.shape[1]):
            _lower_to(lacking, evidence[trial, seat])
        for leader in leaders[trial]:
            lacking[leader] = level
        for arm in range(lacking.size):
            lacking[arm] = 0.0 if gone[arm] else max(level - lacking[arm], 0.0)
            unbeaten += lacking[arm] != 0
        running[trial] = unbeaten > 0
