"""Picks PairwiseRacing's k leading arms, forecasts each arm's mean, and plans each arm's pulls.

A trial's list has its m unbeaten arms (the *rivals*), then the k that look best (the *leaders*).
This file affects only the cost, not the guarantee.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.racing import allocation
from fastbandit.algorithms.racing.base import scale_of
from fastbandit.algorithms.racing.pairwise.state import NO_BET, PairwiseState
from fastbandit.algorithms.racing.wealth import NO_LEADER
from fastbandit.kernels.runtime.compiler import inline, internal, kernel, reduction
from fastbandit.kernels.runtime.elementary import total_of
from fastbandit.kernels.runtime.intrinsics import bits_of_float, float_from_bits
from fastbandit.kernels.runtime.types import Floats, Ids, Words
from fastbandit.kernels.sampling.words import uniform, word
from fastbandit.kernels.selection.heap import find_highest
from fastbandit.kernels.selection.packing import pack
from fastbandit.kernels.statistics.totals import PullRound, add_to_totals

_SHIFT_IN_LEVEL = 6.0  # Standard errors by which a round must miss its forecast to show drift.
_LOWEST_SCORE = -1e300
_MOST_LEADER_GROWTH = 4.0
_LEAST_LEADER_SHARE = 0.02  # Of the weakest leader's pulls, as a forecast may be far too high.


class Workspace(NamedTuple):
    """Scratch arrays for planning one trial's round. Other steps also use `means` for scratch."""

    pulls: Floats
    means: Floats
    forecasts: Floats
    scales: Floats
    """The pulls, means, forecasts and relative variances of the rivals, in the list's order."""
    best: Ids
    next_round: allocation.NextRound


@inline
def _mean_of(pulls: float, total: float, bounded: bool) -> float:
    """An arm's estimated mean. For bounded rewards it is smoothed, so that it is never 0 or 1."""
    return (total + 0.5) / (pulls + 1.0) if bounded else total / max(pulls, 1.0)


@inline
def _variance_at(mean: float, bounded: bool) -> float:
    """One pull's variance for the noisiest arm: Bernoulli's at this mean, or 1/4 if unbounded."""
    return mean * (1.0 - mean) if bounded else 0.25


@kernel
def name_leaders(state: PairwiseState, ties: Words, scratch: Floats, best: Ids) -> None:
    """Make each trial's k arms with the best cautious means its leaders. Old ones keep slots."""
    k = best.size
    for trial in range(state.running.size):
        if not state.running[trial]:
            continue
        slots, is_new = state.wealth.leaders[trial], state.is_new[trial]
        caution = state.tuning.caution * state.rivals[trial] / (state.rivals[trial] + k)
        pulls, sums = state.totals.pulls[trial], state.totals.sums[trial]
        scales, withdrawn = state.scales[trial], state.withdrawn[trial]
        scores = scratch[: state.wealth.sizes[trial]]
        for i in range(scores.size):
            if state.bounded:
                share = 1.0 / (pulls[i] + 1.0)
                mean = (sums[i] + 0.5) * share
                variance = max(mean * (1.0 - mean) * share, 0.0)
            else:
                mean = sums[i] / max(pulls[i], 1.0)
                variance = scale_of(scales, i) / 4.0 / (pulls[i] + 1.0)
            score = mean - caution * math.sqrt(variance) if pulls[i] > 0 else _LOWEST_SCORE
            scores[i] = -math.inf if withdrawn[i] else score
        for column in slots[: 0 if slots[0] == NO_LEADER else k]:
            scores[column] += state.tuning.loyalty * state.epsilons[trial]
        find_highest(scores, state.arms[trial], ties[trial], best)
        for column in best:  # From here on, infinity marks the best arms that still need a slot.
            scores[column] = math.inf
        for slot in range(k):
            is_new[slot] = slots[slot] == NO_LEADER or scores[slots[slot]] != math.inf
            if not is_new[slot]:
                scores[slots[slot]] = 0.0
        slot = 0
        for column in best:
            if scores[column] == math.inf:
                while not is_new[slot]:
                    slot += 1
                slots[slot], slot = column, slot + 1


@reduction
def _weighted_sums(weights: Floats, values: Floats, m: int) -> tuple[float, float, float]:
    """The sums of w, w d and w d², for weights w and each value's distance d from the first."""
    weight = total = squares = 0.0
    for i in range(m):
        distance = values[i] - values[0]
        weight, total = weight + weights[i], total + weights[i] * distance
        squares += weights[i] * distance * distance
    return weight, total, squares


@internal
def _shrink(work: Workspace, m: int, latest_mean: float, bounded: bool, variances: Floats) -> None:
    """Forecast m arms' means by shrinking them towards their pooled mean (empirical Bayes)."""
    pulls, means = work.pulls, work.means
    precisions, first = variances, means[0]  # Sums around the first mean keep their digits.
    for i in range(m):
        precisions[i] = pulls[i] / scale_of(work.scales, i)
    weight, total, squares = _weighted_sums(precisions, means, m)
    pooled = first + total / weight if weight else first
    if not math.isnan(latest_mean):
        pooled = (pooled + latest_mean) / 2.0
    squares += (pooled - first) * ((pooled - first) * weight - 2.0 * total)
    noise = _variance_at(pooled, bounded)
    excess = squares - noise * max(m - 2.0 * math.sqrt(2.0 * m), 0.0)
    # The pooled mean counts as so many pulls, and as fewer where there are few arms to pool.
    prior_pulls = noise * weight / excess if excess > 0 else math.inf
    for i in range(m):
        prior = min(prior_pulls, (m - 1.0) * precisions[i]) * (m - 1.0) / (m + 8.0)
        share = 1.0 / (precisions[i] + prior) if pulls[i] else 0.0
        work.forecasts[i] = means[i] + prior * share * (pooled - means[i])
        variance = _variance_at(work.forecasts[i], bounded) * share
        variances[i] = variance if pulls[i] else NO_BET


@inline
def _forecast(trial: int, state: PairwiseState, work: Workspace) -> tuple[int, float]:
    """List and forecast the m unbeaten arms and k leaders. Return m and the worst leader's mean."""
    arms, leaders, bounded = state.arms[trial], state.wealth.leaders[trial], state.bounded
    pulls, sums, scales = state.totals.pulls[trial], state.totals.sums[trial], state.scales[trial]
    forecasts, variances = state.forecasts[trial], state.forecast_variances[trial]
    shortfalls = state.wealth.shortfalls[trial, : state.wealth.sizes[trial]]
    listed, listed_variances = allocation.list_of(work.next_round, trial)
    m = pack(arms, shortfalls, ">", 0.0, listed)
    pack(pulls, shortfalls, ">", 0.0, work.pulls)
    pack(sums, shortfalls, ">", 0.0, work.means)
    if scales.size > 1:
        pack(scales, shortfalls, ">", 0.0, work.scales)
    for i in range(m):
        work.means[i] = _mean_of(work.pulls[i], work.means[i], bounded)
    _shrink(work, m, state.latest_mean[trial], bounded, listed_variances)
    place = np.uint64(0)
    for column in range(shortfalls.size):  # Without a branch, so other arms get unused forecasts.
        is_rival = shortfalls[column] > 0
        forecasts[column], variance = work.forecasts[place], listed_variances[place]
        variances[column] = variance if is_rival else NO_BET
        place += np.uint64(is_rival)

    state.rivals[trial], weakest = m, math.inf
    bias = state.tuning.selection_bias * math.sqrt(2.0 * math.log1p(m / leaders.size))
    for slot, column in enumerate(leaders):  # A new leader's mean is cut by `bias` standard errors.
        listed[m + slot], mean = arms[column], _mean_of(pulls[column], sums[column], bounded)
        variance = scale_of(scales, column) * _variance_at(mean, bounded) / (pulls[column] + 1.0)
        forecast = mean - bias * state.is_new[trial, slot] * math.sqrt(variance)
        forecasts[column] = max(forecast, mean / 4.0) if bounded else forecast
        variances[column] = variance if pulls[column] else NO_BET
        weakest = min(weakest, forecasts[column])
    return m, weakest


@inline
def _aim_rivals(trial: int, m: int, weakest: float, state: PairwiseState, work: Workspace) -> None:
    """Plan the pulls to rule out each unbeaten arm. They at most double, unless it ranks high."""
    epsilon, bounded = state.epsilons[trial], state.bounded
    tuning, wealth = state.tuning, state.wealth
    (_, wanted), bins = allocation.list_of(work.next_round, trial), work.next_round.rank_bins
    spent, scales, k = total_of(work.pulls[:m]), 0.0, work.best.size
    for column in wealth.leaders[trial]:
        spent += state.totals.pulls[trial, column]
        scales += scale_of(state.scales[trial], column)
    by_rank = spent / allocation.weigh_ranks(work.means[:m], k, tuning.rank_power, bins, wanted)
    by_column, shortfalls = wealth.shortfalls[trial, : wealth.sizes[trial]], work.means
    pack(by_column, by_column, ">", 0.0, shortfalls)  # The means are no longer needed.
    bar, leaders_part = min(weakest + epsilon, 1.0 if bounded else math.inf), math.sqrt(scales / m)
    for i in range(m):
        pulls, gap, sd = work.pulls[i], bar - work.forecasts[i], math.sqrt(scale_of(work.scales, i))
        variance = _variance_at(bar - gap / 3.0, bounded) * sd * (sd + leaders_part)
        to_win = tuning.wealth_to_win * shortfalls[i]
        needed = 2.0 * to_win * variance / (gap * gap) if gap > 0 else math.inf
        most = max(pulls, by_rank * wanted[i] * sd)
        least = max(tuning.least_growth * pulls, tuning.first_pulls * sd - pulls)
        wanted[i] = np.ceil(max(min(needed, most), least))


@reduction
def _sums_over(work: Workspace, wanted: Floats, m: int) -> tuple[float, float, float, float]:
    """Over m arms: the planned pulls, expected reward, Σ pulls² / scale and max pulls / scale."""
    total = squares = expected = 0.0
    most = np.uint64(0)  # Positive numbers are in the order of their bits, which vectorises.
    for i in range(m):
        total, expected = total + wanted[i], expected + wanted[i] * work.forecasts[i]
        precision = wanted[i] / scale_of(work.scales, i)
        squares += precision * (wanted[i] if wanted[i] > 1 else 1.0)
        most = max(most, bits_of_float(precision))
    return total, expected, squares, float_from_bits(most)


@inline
def _aim_leaders(trial: int, m: int, weakest: float, state: PairwiseState, work: Workspace) -> None:
    """Plan the k leading arms' pulls to balance the others' noise. One far ahead gets fewer."""
    (_, wanted), leaders = allocation.list_of(work.next_round, trial), state.wealth.leaders[trial]
    total, expected, squares, most = _sums_over(work, wanted, m)
    error = math.sqrt(_variance_at(weakest, state.bounded) / most)
    gap = max(weakest + state.epsilons[trial] - expected / total, error)
    shares = wanted[m : m + leaders.size]
    for slot, column in enumerate(leaders):
        ahead = state.forecasts[trial, column] - weakest
        shares[slot] = max((gap / (gap + ahead)) ** 2, _LEAST_LEADER_SHARE)
    each = math.sqrt(squares / total_of(shares) * (1.0 + math.log(total_of(shares))))
    for slot, column in enumerate(leaders):
        had = state.totals.pulls[trial, column]
        sd = math.sqrt(scale_of(state.scales[trial], column))
        balanced = min(shares[slot] * each * sd, _MOST_LEADER_GROWTH * (had + total))
        wanted[m + slot] = max(balanced if had else state.tuning.first_pulls * sd, 1.0)


@internal
def _fit_to_capacity(
    wanted: Floats, m: int, k: int, turn: int, capacity: float, lot: float
) -> None:
    """Scale the planned pulls to whole numbers that add up to the round's capacity.

    Each of the k leading arms gets a pull, and so does the unbeaten arm whose `turn` it is. So each
    unbeaten arm is tested against all leaders at least once in n rounds.
    """
    scale = capacity / total_of(wanted)
    for i in range(wanted.size):
        wanted[i] = max(wanted[i] * scale - (i == turn or m <= i < m + k), 1e-300)
    allocation.round_to_total(wanted, capacity - k - 1, lot)
    for i in range(wanted.size):
        wanted[i] += i == turn or m <= i < m + k


@kernel
def plan_round(state: PairwiseState, lots: Words, work: Workspace) -> None:
    """Forecast the arms' means in each running trial, and list the pulls of its next round."""
    capacity, k, out = state.capacity, work.best.size, work.next_round
    for trial in range(state.running.size):
        if not state.running[trial]:
            allocation.end_list(out, trial, 0)
            continue
        (listed, wanted), pulls = allocation.list_of(out, trial), state.totals.pulls[trial]
        m, weakest = _forecast(trial, state, work)
        _aim_rivals(trial, m, weakest, state, work)
        _aim_leaders(trial, m, weakest, state, work)
        size = m + k
        if state.epsilons[trial] == 0:  # Every arm has kept its column.
            size = allocation.add_neglected(out, trial, size, pulls, state.withdrawn[trial])
        asked = 0.0
        for i in range(size if capacity < math.inf else 0):
            asked += np.ceil(wanted[i])
        if asked > capacity or state.fill:
            scale = capacity / total_of(wanted[:size])
            for i in range(size):
                wanted[i] *= scale
            if asked > capacity and pulls[state.wealth.leaders[trial, 0]]:
                # Where rivals get under a pull each, leaders need more.
                _aim_leaders(trial, m, weakest, state, work)
            turn = 0
            for i in range(m):  # The next arm in ascending order, or else the first.
                turn += listed[i] <= state.last_in_turn[trial]
            turn %= m
            state.last_in_turn[trial] = listed[turn]
            lot = uniform(word(lots[trial], np.uint64(pulls.size)))
            _fit_to_capacity(wanted[:size], m, k, turn, capacity, lot)
        allocation.end_list(out, trial, size)


@kernel
def learn(pulled: PullRound, state: PairwiseState) -> None:
    """Add a round to each column's totals, first adjusting them if all means have clearly moved."""
    bounded = state.bounded
    for trial in range(state.running.size):
        means, variances = state.forecasts[trial], state.forecast_variances[trial]
        count = total = expected = variance = 0.0
        for entry in range(np.uint64(pulled.offsets[trial]), np.uint64(pulled.offsets[trial + 1])):
            column, more = np.uint32(pulled.arms[entry]), pulled.pulls[entry]
            if variances[column] != NO_BET:
                noise = _variance_at(means[column], bounded) * scale_of(state.scales[trial], column)
                count, total = count + more, total + pulled.sums[entry]
                expected += more * means[column]
                variance += more * (noise + more * variances[column])
        state.latest_mean[trial] = _mean_of(count, total, bounded) if count else math.nan
        if (total - expected) ** 2 > _SHIFT_IN_LEVEL**2 * variance > 0:
            pulls, sums = state.totals.pulls[trial], state.totals.sums[trial]
            was, now = expected / count, state.latest_mean[trial]
            odds = now * (1.0 - was) / (was * (1.0 - now))
            for i in range(state.wealth.sizes[trial]):
                if not bounded:
                    sums[i] += pulls[i] * (now - was)
                elif pulls[i]:
                    sums[i] *= odds * pulls[i] / (pulls[i] + (odds - 1.0) * sums[i])
    add_to_totals(pulled, state.totals)
