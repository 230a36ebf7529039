"""What PairwiseRacing expects of each arm, and who leads. Its guarantee rests on none of this."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, stage
from fastbandit.kernels.runtime.types import Flags, Floats, Ids, Words
from fastbandit.kernels.statistics.certificate import find_highest
from fastbandit.kernels.statistics.pairwise_bets import NO_BET, Forecasts, Pulled
from fastbandit.kernels.statistics.totals import Totals

_SURPRISE = 6.0  # Standard errors by which a round must miss its forecasts to count as another day.
_LOWEST_SCORE = -1e300


class Outlook(NamedTuple):
    """How far to distrust luck. Most fields are numbers of standard errors."""

    caution: float
    """Off each arm's mean, when leaders are chosen."""
    caution_in_a_crowd: float
    """More of it, half of which applies at `crowd` rivals a leader."""
    crowd: float
    loyalty: float
    """In a leader's favour, as a change of leaders costs evidence."""
    loyalty_in_epsilons: float
    old_luck: float
    """Off the forecast for a leader that stays."""
    new_luck: float
    """Off that for a new one, times the luck that the best of so many would have."""
    most_shrinkage: float
    """A rival's forecast is drawn to the pack's mean, with at most this times its own weight."""


class Beliefs(NamedTuple):
    """Each array has a row for each trial."""

    totals: Totals
    """Of all that is known of each arm, as it would have paid in the latest round."""
    rivals: Floats
    """How many arms were unbeaten in the latest round."""
    rivals_mean: Floats
    """What the arms that were bet on paid in it, or NaN."""
    is_new: Flags
    """For each seat, whether its leader has just taken it."""
    last_in_turn: Ids
    """The rival that was last sure of a pull, under a capacity."""


class Rivals(NamedTuple):
    """Columns over one trial's unbeaten arms."""

    arms: Ids
    pulls: Floats
    means: Floats
    scales: Floats
    """Each one's variance as a share of the largest. It is 1 for bounded rewards."""
    forecasts: Floats


@inline
def mean_of(pulls: float, total: float, bounded: bool) -> float:
    """An estimate. For bounded rewards it is never 0 or 1."""
    return (total + 0.5) / (pulls + 1.0) if bounded else total / max(pulls, 1.0)


@inline
def noise_at(mean: float, bounded: bool) -> float:
    """One pull's variance, for an arm whose scale is 1."""
    return mean * (1.0 - mean) if bounded else 0.25


@inline
def scale_of(variance: float) -> float:
    """The field of `Rivals`, given that of `Side`."""
    return 4.0 * variance if variance else 1.0


@inline
def _error(pulls: float, mean: float, variance: float, bounded: bool) -> float:
    return math.sqrt((mean * (1.0 - mean) if bounded else variance) / (pulls + 1.0))


@stage
def _score(
    pulls: Floats, sums: Floats, variances: Floats, gone: Flags, caution: float, out: Floats
) -> None:
    """Each kind of rewards has a loop of its own, so that it vectorises."""
    if variances[0] == 0:
        for arm in range(out.size):
            share = 1.0 / (pulls[arm] + 1.0)
            mean = (sums[arm] + 0.5) * share
            out[arm] = mean - caution * math.sqrt(max(mean * (1.0 - mean) * share, 0.0))
    else:
        for arm in range(out.size):
            error = math.sqrt(variances[arm] / (pulls[arm] + 1.0))
            out[arm] = sums[arm] / max(pulls[arm], 1.0) - caution * error
    for arm in range(out.size):
        score = out[arm] if pulls[arm] > 0 else _LOWEST_SCORE
        out[arm] = -math.inf if gone[arm] else score


@kernel
def name_leaders(
    beliefs: Beliefs, variances: Floats, withdrawn: Flags, running: Flags, streams: Words,
    epsilon: float, outlook: Outlook, leaders: Ids, everyone: Ids, room: Floats, best: Ids,
) -> None:  # fmt: skip
    """Replace `leaders`, whose seats are empty if they hold -1. One that stays keeps its seat."""
    scores, is_best, k, bounded = room[0], room[1], best.size, variances[0] == 0
    for trial in range(running.size):
        if not running[trial]:
            continue
        pulls, sums, seats = beliefs.totals.pulls[trial], beliefs.totals.sums[trial], leaders[trial]
        crowding = beliefs.rivals[trial] / (beliefs.rivals[trial] + outlook.crowd * k)
        caution, gone = outlook.caution + outlook.caution_in_a_crowd * crowding, withdrawn[trial]
        _score(pulls, sums, variances, gone, caution, scores)
        for arm in seats[: k if seats[0] >= 0 else 0]:
            mean = mean_of(pulls[arm], sums[arm], bounded)
            scores[arm] += outlook.loyalty * _error(pulls[arm], mean, variances[arm], bounded)
            scores[arm] += outlook.loyalty_in_epsilons * epsilon
            is_best[arm] = False
        find_highest(scores, everyone, streams[trial], best)
        for arm in best:
            is_best[arm] = True
        for seat in range(k):
            beliefs.is_new[trial, seat] = seats[seat] < 0 or not is_best[seats[seat]]
            if not beliefs.is_new[trial, seat]:
                is_best[seats[seat]] = False  # Those that are left need a seat.
        seat = 0
        for arm in best:
            if is_best[arm]:
                while not beliefs.is_new[trial, seat]:
                    seat += 1
                seats[seat], seat = arm, seat + 1


@stage
def forecast_rivals(
    rivals: Rivals, latest_mean: float, bounded: bool, outlook: Outlook, doubts: Floats
) -> float:
    """Draw each mean towards the pack's, by as much as their spread is only noise.

    `doubts` gets the forecasts' variances. Return one pull's variance in the pack.
    """
    pulls, means, scales, m = rivals.pulls, rivals.means, rivals.scales, rivals.means.size
    weight = total = squares = 0.0
    first = means[0]  # Sums are taken around it, to keep their digits.
    for i in range(m):
        doubts[i] = pulls[i] / scales[i]
    for i in range(m):
        weight, total = weight + doubts[i], total + doubts[i] * (means[i] - first)
        squares += doubts[i] * (means[i] - first) ** 2
    pack = first + total / weight if weight else first
    if latest_mean == latest_mean:
        pack = (pack + latest_mean) / 2.0
    squares += (pack - first) * ((pack - first) * weight - 2.0 * total)
    noise = noise_at(pack, bounded)
    excess = squares - noise * max(m - 2.0 * math.sqrt(2.0 * m), 0.0)
    pack_weight, few = noise * weight / excess if excess > 0 else math.inf, (m - 1.0) / (m + 8.0)
    for i in range(m):
        drawn = few * min(pack_weight, outlook.most_shrinkage * doubts[i])
        share = 1.0 / (doubts[i] + drawn) if pulls[i] else 0.0
        rivals.forecasts[i] = means[i] + drawn * share * (pack - means[i])
        doubts[i] = noise_at(rivals.forecasts[i], bounded) * share if pulls[i] else NO_BET
    return noise


@inline
def forecast_leader(
    pulls: float, total: float, variance: float, is_new: bool, crowding: float, outlook: Outlook
) -> tuple[float, float]:
    """A little below its mean, as it may owe its place to luck; and that forecast's variance."""
    bounded = variance == 0
    mean = mean_of(pulls, total, bounded)
    error = _error(pulls, mean, variance, bounded)
    luck = outlook.new_luck * math.sqrt(2.0 * math.log1p(crowding)) if is_new else outlook.old_luck
    forecast = max(mean - luck * error, mean / 4.0 if bounded else -math.inf)
    return forecast, error * error if pulls else NO_BET


@stage
def _move_to_another_day(
    pulls: Floats, sums: Floats, expected: float, seen: float, bounded: bool
) -> None:
    """Restate all totals at the level of the latest round, so that days do not favour any arm."""
    odds = seen * (1.0 - expected) / (expected * (1.0 - seen))
    for arm in range(pulls.size):
        if not bounded:
            sums[arm] += pulls[arm] * (seen - expected)
        elif pulls[arm]:
            sums[arm] *= odds * pulls[arm] / (pulls[arm] + (odds - 1.0) * sums[arm])


@kernel
def learn(pulled: Pulled, forecasts: Forecasts, variances: Floats, beliefs: Beliefs) -> None:
    """Count a round's pulls."""
    bounded = variances[0] == 0
    for trial in range(beliefs.rivals.size):
        entries = range(np.uint64(pulled.offsets[trial]), np.uint64(pulled.offsets[trial + 1]))
        means, doubts = forecasts.means[trial], forecasts.doubts[trial]
        pulls, sums = beliefs.totals.pulls[trial], beliefs.totals.sums[trial]
        count = total = expected = variance = 0.0
        for entry in entries:
            arm, more = np.uint32(pulled.arms[entry]), pulled.pulls[entry]
            if doubts[arm] != NO_BET:
                noise = noise_at(means[arm], True) if bounded else variances[arm]
                count, total = count + more, total + pulled.sums[entry]
                expected += more * means[arm]
                variance += more * (noise + more * doubts[arm])
        beliefs.rivals_mean[trial] = mean_of(count, total, bounded) if count else math.nan
        if (total - expected) ** 2 > _SURPRISE**2 * variance > 0:
            _move_to_another_day(pulls, sums, expected / count, beliefs.rivals_mean[trial], bounded)
        for entry in entries:
            arm = np.uint32(pulled.arms[entry])
            pulls[arm] += pulled.pulls[entry]
            sums[arm] += pulled.sums[entry]
