"""Who leads, and what each arm is expected to pay in the next round. It only steers."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.racing.pairwise.bets import NO_BET, Forecasts, Pulled
from fastbandit.algorithms.racing.pairwise.setting import PairwiseSetting
from fastbandit.algorithms.racing.wealth import NO_LEADER
from fastbandit.kernels.runtime.compiler import inline, kernel, stage
from fastbandit.kernels.runtime.types import Flags, Floats, Ids, Words
from fastbandit.kernels.selection.heap import find_highest
from fastbandit.kernels.statistics.totals import Totals

_SHIFT_IN_LEVEL = 6.0  # Standard errors by which a round must miss its forecasts to show one.
_LOWEST_SCORE = -1e300


class Knowledge(NamedTuple):
    """What the rounds so far have shown. Each array has a row for each trial."""

    totals: Totals
    """Of each arm, restated at the level of the latest round."""
    withdrawn: Flags
    running: Flags
    rivals: Floats
    """How many arms were unbeaten in the latest round."""
    latest_mean: Floats
    """What the arms that were bet on paid in it, leaders included, or NaN."""
    is_new: Flags
    """For each slot, whether its leader has just taken it."""
    last_in_turn: Ids
    """The rival that was last sure of a pull, under a capacity."""


class Rivals(NamedTuple):
    """A workspace of columns over one trial's unbeaten arms."""

    pulls: Floats
    means: Floats
    scales: Floats
    """Each one's variance over the largest."""
    forecasts: Floats
    forecast_variances: Floats
    shortfalls: Floats


class LeaderWorkspace(NamedTuple):
    """Columns over all n arms, and the k that come out best."""

    arms: Ids
    scores: Floats
    is_best: Flags
    best: Ids


@inline
def mean_of(pulls: float, total: float, bounded: bool) -> float:
    """An estimate. For bounded rewards it is never 0 or 1."""
    return (total + 0.5) / (pulls + 1.0) if bounded else total / max(pulls, 1.0)


@inline
def variance_at(mean: float, bounded: bool) -> float:
    """One pull's variance, for an arm whose scale is 1."""
    return mean * (1.0 - mean) if bounded else 0.25


@stage
def _score(totals: Totals, setting: PairwiseSetting, caution: float, out: Floats) -> None:
    """Each mean, less so many standard errors. Each kind of rewards has a loop that vectorises."""
    pulls, sums = totals
    if setting.bounded:
        for arm in range(out.size):
            share = 1.0 / (pulls[arm] + 1.0)
            mean = (sums[arm] + 0.5) * share
            out[arm] = mean - caution * math.sqrt(max(mean * (1.0 - mean) * share, 0.0))
    else:
        for arm in range(out.size):
            error = math.sqrt(setting.variances[arm] / (pulls[arm] + 1.0))
            out[arm] = sums[arm] / max(pulls[arm], 1.0) - caution * error


@kernel
def name_leaders(
    known: Knowledge, setting: PairwiseSetting, ties: Words, leaders: Ids, work: LeaderWorkspace
) -> None:
    """Replace `leaders` by the arms with the best scores. One that stays keeps its slot."""
    k, scores, is_best = work.best.size, work.scores, work.is_best
    for trial in range(known.running.size):
        if not known.running[trial]:
            continue
        pulls, slots, is_new = known.totals.pulls[trial], leaders[trial], known.is_new[trial]
        caution = setting.tuning.caution * known.rivals[trial] / (known.rivals[trial] + k)
        _score(Totals(pulls, known.totals.sums[trial]), setting, caution, scores)
        withdrawn = known.withdrawn[trial]
        for arm in range(scores.size):
            score = scores[arm] if pulls[arm] > 0 else _LOWEST_SCORE
            scores[arm] = -math.inf if withdrawn[arm] else score
        for arm in slots[: 0 if slots[0] == NO_LEADER else k]:
            scores[arm] += setting.tuning.loyalty * setting.epsilon
            is_best[arm] = False
        find_highest(scores, work.arms, ties[trial], work.best)
        for arm in work.best:
            is_best[arm] = True
        for slot in range(k):
            is_new[slot] = slots[slot] == NO_LEADER or not is_best[slots[slot]]
            if not is_new[slot]:
                is_best[slots[slot]] = False  # Those that stay marked need a slot.
        slot = 0
        for arm in work.best:
            if is_best[arm]:
                while not is_new[slot]:
                    slot += 1
                slots[slot], slot = arm, slot + 1


@stage
def forecast_rivals(rivals: Rivals, m: int, latest_mean: float, bounded: bool) -> None:
    """Shrink m means towards their pooled mean, by as much as their spread is only noise."""
    pulls, means, scales = rivals.pulls, rivals.means, rivals.scales
    precisions, first = rivals.forecast_variances, means[0]  # Sums around it keep their digits.
    weight = total = squares = 0.0
    for i in range(m):
        precisions[i] = pulls[i] / scales[i]
    for i in range(m):
        weight, total = weight + precisions[i], total + precisions[i] * (means[i] - first)
        squares += precisions[i] * (means[i] - first) ** 2
    pooled = first + total / weight if weight else first
    if not math.isnan(latest_mean):
        pooled = (pooled + latest_mean) / 2.0
    squares += (pooled - first) * ((pooled - first) * weight - 2.0 * total)
    noise = variance_at(pooled, bounded)
    excess = squares - noise * max(m - 2.0 * math.sqrt(2.0 * m), 0.0)
    # The pooled mean counts as so many pulls, and as fewer where there are few arms to pool.
    prior_pulls = noise * weight / excess if excess > 0 else math.inf
    for i in range(m):
        prior = min(prior_pulls, (m - 1.0) * precisions[i]) * (m - 1.0) / (m + 8.0)
        share = 1.0 / (precisions[i] + prior) if pulls[i] else 0.0
        rivals.forecasts[i] = means[i] + prior * share * (pooled - means[i])
        variance = variance_at(rivals.forecasts[i], bounded) * share
        rivals.forecast_variances[i] = variance if pulls[i] else NO_BET


@inline
def forecast_leader(
    pulls: float, total: float, scale: float, bias: float, bounded: bool
) -> tuple[float, float]:
    """Its mean less `bias` standard errors, and that forecast's variance."""
    mean = mean_of(pulls, total, bounded)
    variance = scale * variance_at(mean, bounded) / (pulls + 1.0)
    forecast = max(mean - bias * math.sqrt(variance), mean / 4.0 if bounded else -math.inf)
    return forecast, variance if pulls else NO_BET


@stage
def _restate(totals: Totals, expected: float, seen: float, bounded: bool) -> None:
    """Move all totals from the level `expected` to the one `seen`, so that no arm is favoured."""
    (pulls, sums), odds = totals, seen * (1.0 - expected) / (expected * (1.0 - seen))
    for arm in range(pulls.size):
        if not bounded:
            sums[arm] += pulls[arm] * (seen - expected)
        elif pulls[arm]:
            sums[arm] *= odds * pulls[arm] / (pulls[arm] + (odds - 1.0) * sums[arm])


@kernel
def learn(pulled: Pulled, forecasts: Forecasts, setting: PairwiseSetting, known: Knowledge) -> None:
    """Count a round's pulls."""
    bounded = setting.bounded
    for trial in range(known.running.size):
        entries = range(np.uint64(pulled.offsets[trial]), np.uint64(pulled.offsets[trial + 1]))
        means, variances = forecasts.means[trial], forecasts.variances[trial]
        totals = Totals(known.totals.pulls[trial], known.totals.sums[trial])
        count = total = expected = variance = 0.0
        for entry in entries:
            arm, more = np.uint32(pulled.arms[entry]), pulled.pulls[entry]
            if variances[arm] != NO_BET:
                noise = variance_at(means[arm], True) if bounded else setting.variances[arm]
                count, total = count + more, total + pulled.sums[entry]
                expected += more * means[arm]
                variance += more * (noise + more * variances[arm])
        known.latest_mean[trial] = mean_of(count, total, bounded) if count else math.nan
        if (total - expected) ** 2 > _SHIFT_IN_LEVEL**2 * variance > 0:
            _restate(totals, expected / count, known.latest_mean[trial], bounded)
        for entry in entries:
            arm = np.uint32(pulled.arms[entry])
            totals.pulls[arm] += pulled.pulls[entry]
            totals.sums[arm] += pulled.sums[entry]
