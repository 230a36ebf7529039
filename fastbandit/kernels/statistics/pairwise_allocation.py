"""How many pulls PairwiseRacing asks of each arm. Its guarantee rests on none of this."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import kernel, stage
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Ids, Words
from fastbandit.kernels.sampling.words import uniform, word
from fastbandit.kernels.statistics.pairwise_beliefs import (
    Beliefs,
    Outlook,
    Rivals,
    forecast_leader,
    forecast_rivals,
    mean_of,
    noise_at,
    scale_of,
)
from fastbandit.kernels.statistics.pairwise_bets import NO_BET, Forecasts
from fastbandit.kernels.statistics.shares import round_to_total, weigh_ranks

_MOST_LEADER_GROWTH = 4.0
_LEAST_LEADER_SHARE = 0.02  # Of the weakest leader's pulls. Its forecast may be nothing but luck.


class Pace(NamedTuple):
    """How boldly the pulls grow from round to round. Growth is a share of an arm's pulls so far."""

    first_pulls: float
    least_growth: float
    growth: float
    """A rival gets no more, unless its share by rank is more."""
    early_growth: float
    """More of it, while the rivals have few successes or few failures."""
    by_rank: float
    """This part of all live arms' pulls so far is shared by rank, which finds leaders early."""
    rank_power: float
    margin: float
    """Times the pulls that would just beat a rival, if the forecasts held."""
    leader_weight: float
    """A leader's pulls over the root of the sum of its rivals' squared pulls."""
    sparing: float
    """How much a leader's pulls fall with its distance from the weakest leader."""
    to_the_beaten: float
    """In an exact race, a beaten arm is pulled again below this share of the mean pulls."""


class Plan(NamedTuple):
    """What all trials share."""

    epsilon: float
    capacity: float
    fill: bool
    variances: Floats
    outlook: Outlook
    pace: Pace


@stage
def _aim_rivals(
    rivals: Rivals, lacking: Floats, bar: float, leaders: tuple[float, float, float], noise: float,
    plan: Plan, bins: Floats, wanted: Floats,
) -> None:  # fmt: skip
    """Give each what would beat it, within limits. `leaders` are their count, pulls and scale."""
    pace, (k, spent, leaders_scale), m = plan.pace, leaders, rivals.pulls.size
    bounded, rivals_pulls = plan.variances[0] == 0, 0.0
    for i in range(m):
        rivals_pulls += rivals.pulls[i]
    growth = pace.growth + pace.early_growth / (1.0 + noise * rivals_pulls / m)
    by_rank = pace.by_rank * (spent + rivals_pulls)
    by_rank /= weigh_ranks(rivals.means, k, pace.rank_power, bins, wanted)
    leaders_part = math.sqrt(leaders_scale * k / m)
    for i in range(m):
        pulls, gap, sd = rivals.pulls[i], bar - rivals.forecasts[i], math.sqrt(rivals.scales[i])
        variance = noise_at(bar - gap / 3.0, bounded) * sd * (sd + leaders_part)
        needed = 2.0 * pace.margin * lacking[i] * variance / (gap * gap) if gap > 0 else math.inf
        most = max(growth * pulls, by_rank * wanted[i] * sd)
        least = max(pace.least_growth * pulls, pace.first_pulls * sd - pulls)
        wanted[i] = np.ceil(max(min(needed, most), least))


@stage
def _aim_leaders(
    rivals: Rivals, wanted: Floats, seats: Ids, forecasts: Floats, pulls: Floats, weakest: float,
    plan: Plan, out: Floats,
) -> None:  # fmt: skip
    """Balance the leaders' noise against their rivals'. One that is far ahead needs fewer pulls."""
    pace, bounded = plan.pace, plan.variances[0] == 0
    total = squares = pack = most = 0.0
    for i in range(wanted.size):
        total, pack = total + wanted[i], pack + wanted[i] * rivals.forecasts[i]
        precision = wanted[i] if bounded else wanted[i] / rivals.scales[i]
        squares += precision * (wanted[i] if wanted[i] > 1 else 1.0)
        most = precision if precision > most else most
    gap = max(weakest + plan.epsilon - pack / total, math.sqrt(noise_at(weakest, bounded) / most))
    shares = 0.0
    for seat in range(seats.size):
        out[seat] = (gap / (gap + pace.sparing * (forecasts[seats[seat]] - weakest))) ** 2
        out[seat] = max(out[seat], _LEAST_LEADER_SHARE)
        shares += out[seat]
    each = pace.leader_weight * math.sqrt(squares / shares * (1.0 + math.log(shares)))
    for seat in range(seats.size):
        had, sd = pulls[seats[seat]], math.sqrt(scale_of(plan.variances[seats[seat]]))
        balanced = min(out[seat] * each * sd, _MOST_LEADER_GROWTH * (had + total))
        out[seat] = max(balanced, 1.0) if had else max(pace.first_pulls * sd, 1.0)


@stage
def _add_the_neglected(
    pulls: Floats, lacking: Floats, gone: Flags, seats: Ids, share: float, listed: Ids,
    wanted: Floats, size: int,
) -> int:  # fmt: skip
    """Double the pulls of each beaten arm that is far behind in pulls, and return the new size.

    An arm that ill luck has beaten can thus come to lead. Otherwise the others might tie for ever.
    """
    total = 0.0
    for arm in range(pulls.size):
        total += pulls[arm]
    for arm in seats:
        lacking[arm] = 1.0
    for arm in range(pulls.size):
        if pulls[arm] * pulls.size < share * total and not (lacking[arm] or gone[arm]):
            listed[size], wanted[size], size = arm, max(pulls[arm], 1.0), size + 1
    for arm in seats:
        lacking[arm] = 0.0
    return size


@stage
def _scale_to(capacity: float, fill: bool, wanted: Floats) -> float:
    """The factor that brings the pulls to the capacity, or 1 if they may stay below it."""
    total = 0.0
    for i in range(wanted.size if capacity < math.inf else 0):
        total += np.ceil(wanted[i])
    return capacity / total if fill or total > capacity else 1.0


@stage
def _next_in_turn(rivals: Ids, last: int) -> int:
    """The place of the first of these ascending arms after the `last`, going round."""
    for i in range(rivals.size):
        if rivals[i] > last:
            return i
    return 0


@stage
def _fit_to_capacity(
    wanted: Floats, m: int, k: int, turn: int, capacity: float, lot: float
) -> None:
    """Scale the pulls of m rivals, then k leaders, then any others, to whole numbers.

    Every leader gets a pull, and so does the rival whose `turn` it is. So however small its share,
    each unbeaten arm is bet on against all leaders at least once in n rounds.
    """
    total = 0.0
    for i in range(wanted.size):
        total += wanted[i]
    for i in range(wanted.size):
        is_sure = i == turn or m <= i < m + k
        wanted[i] = max(wanted[i] * capacity / total - is_sure, 1e-300)
    round_to_total(wanted, capacity - k - 1, lot)
    for i in range(wanted.size):
        wanted[i] += i == turn or m <= i < m + k


@kernel
def plan_round(
    plan: Plan, beliefs: Beliefs, leaders: Ids, shortfalls: Floats, withdrawn: Flags,
    running: Flags, streams: Words, room: Floats, bins: Floats, listed: Ids,
    forecasts: Forecasts, out_offsets: Counts, out_arms: Ids, out_pulls: Floats,
) -> None:  # fmt: skip
    """Make each running trial's forecasts, and list its next pulls."""
    k, bounded, entries = leaders.shape[1], plan.variances[0] == 0, np.uint64(0)
    lacking, rivals_doubts, wanted = room[4], room[5], room[6]
    for trial in range(running.size):
        out_offsets[trial], means, doubts = entries, forecasts.means[trial], forecasts.doubts[trial]
        if not running[trial]:
            continue
        pulls, sums, seats = beliefs.totals.pulls[trial], beliefs.totals.sums[trial], leaders[trial]
        shortfall, found = shortfalls[trial], np.uint64(0)
        for arm in range(pulls.size):
            listed[found], doubts[arm] = arm, NO_BET
            found += np.uint64(shortfall[arm] != 0)
        m = np.int64(found)
        rivals = Rivals(listed[:m], room[0, :m], room[1, :m], room[2, :m], room[3, :m])
        for i in range(m):
            at = np.uint32(listed[i])
            rivals.pulls[i], rivals.means[i], lacking[i] = pulls[at], sums[at], shortfall[at]
            rivals.scales[i] = scale_of(plan.variances[at])
        for i in range(m):
            rivals.means[i] = mean_of(rivals.pulls[i], rivals.means[i], bounded)

        noise = forecast_rivals(
            rivals, beliefs.rivals_mean[trial], bounded, plan.outlook, rivals_doubts
        )
        for i in range(m):
            at = np.uint32(listed[i])
            means[at], doubts[at] = rivals.forecasts[i], rivals_doubts[i]
        beliefs.rivals[trial], weakest, spent, scales = m, math.inf, 0.0, 0.0
        for seat in range(k):
            leader = listed[m + seat] = seats[seat]
            variance, is_new = plan.variances[leader], beliefs.is_new[trial, seat]
            means[leader], doubts[leader] = forecast_leader(
                pulls[leader], sums[leader], variance, is_new, m / k, plan.outlook
            )
            weakest = min(weakest, means[leader])
            spent, scales = spent + pulls[leader], scales + scale_of(variance)

        bar = min(weakest + plan.epsilon, 1.0 if bounded else math.inf)
        of_rivals, of_leaders, size = wanted[:m], wanted[m : m + k], m + k
        _aim_rivals(
            rivals, lacking, bar, (float(k), spent, scales / k), noise, plan, bins, of_rivals
        )
        _aim_leaders(rivals, of_rivals, seats, means, pulls, weakest, plan, of_leaders)
        factor = _scale_to(plan.capacity, plan.fill, wanted[:size])
        if factor < 1:  # With under a pull for each rival, the leaders need a larger share.
            for i in range(m):
                wanted[i] *= factor
            _aim_leaders(rivals, of_rivals, seats, means, pulls, weakest, plan, of_leaders)
            for seat in range(k):
                of_leaders[seat] *= 1.0 if pulls[seats[seat]] else factor
        if plan.epsilon == 0:
            share, gone = plan.pace.to_the_beaten, withdrawn[trial]
            size = _add_the_neglected(pulls, shortfall, gone, seats, share, listed, wanted, size)
            for i in range(m + k, size):
                wanted[i] *= min(factor, 1.0)
        if factor < 1 or _scale_to(plan.capacity, plan.fill, wanted[:size]) != 1 or plan.fill:
            lot = uniform(word(streams[trial], np.uint64(pulls.size)))
            turn = _next_in_turn(listed[:m], beliefs.last_in_turn[trial])
            beliefs.last_in_turn[trial] = listed[turn]
            _fit_to_capacity(wanted[:size], int(m), k, turn, plan.capacity, lot)
        for i in range(size):
            out_arms[entries], out_pulls[entries] = listed[i], np.ceil(wanted[i])
            entries += np.uint64(wanted[i] > 0)
    out_offsets[running.size] = entries
