"""Plans Racing's rounds: each arm's pulls, and which arms are *named* (shortlisted) for a test.

This file affects only the cost, not the guarantee. Means are put on the arcsine scale of *angles*,
on which a mean of N pulls has a variance near 1 / N.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.racing.base import scale_of
from fastbandit.algorithms.racing.staged import verdicts
from fastbandit.algorithms.racing.staged.closing import ClosingRound
from fastbandit.algorithms.racing.staged.thresholds import Thresholds, look_up
from fastbandit.algorithms.racing.staged.verdicts import LiveArms, StagedSetting, Standings
from fastbandit.kernels.runtime.compiler import inline, internal, kernel, reduction
from fastbandit.kernels.runtime.elementary import total_of
from fastbandit.kernels.runtime.types import Floats, Ids
from fastbandit.kernels.selection.heap import find_highest
from fastbandit.kernels.statistics.totals import Totals

SECOND_CHANCE_SHARE, SECOND_CHANCE_GROWTH = 0.1, 10.0
"""With epsilon = 0, dropped arms return and divide this fraction of all pulls so far, once each
one's part is this many times the pulls per arm when an arm was last dropped."""

_MOST_ROUNDS_AIMED_AT = 6
_NEAR = 5.0  # Named arms within so many standard errors of the first rival get the most pulls.
_FAR_SHARE = 0.25  # Those further ahead get this share of them.


class StagedTuning(NamedTuple):
    """Tuning constants for planning Racing's rounds. They affect its cost, not its guarantee."""

    caution: float = 1.0
    """Arms are ranked by mean less (this times the test's critical value) standard errors."""
    first_pulls: float = 3.1
    """The first round's pulls per arm, as a multiple of those that tell the means 0 and 1 apart."""
    first_by_arms: float = 0.17
    """The first round's pulls per arm fall as this power of the number of arms."""
    first_by_rounds: float = 0.7
    """On a log scale, the first round's size moves 1 / (1 + this times the later rounds) of the way
    to the final round's size."""
    closing_share: float = 0.39
    """Racing plays its final round now if a testing round would cost over this fraction of it."""
    naming_reach: float = 0.95
    """An arm is shortlisted if its mean is within this many standard errors of the k-th best."""
    gap_caution: float = 0.19
    """How many standard errors are taken off each estimated gap when pulls are planned."""
    lead_trust: float = 1.4
    """Planning multiplies a top-k arm's estimated lead over the other arms by this factor."""
    margin_trust: float = 0.38
    """The fraction of epsilon that planning adds to each arm's estimated gap."""
    spare_errors: float = 2.0
    """Pulls are planned so that a worse arm is ruled out with this many standard errors to
    spare."""
    last_spare_errors: float = 1.2
    """The further standard errors of safety that are planned in the last round but one."""
    growth: float = 1.5
    """The most pulls per arm in a round, as a multiple of geometric growth to the final round."""
    least_growth: float = 1.1
    """Each round gives an undecided arm at least this multiple of its pulls so far, so runs end."""
    balance: float = 0.59
    """A shortlisted arm gets this times √(the trailing arms' Σ pulls² / the shortlist's size)."""
    open_first_pulls: float = 30.0
    """Each arm's pulls in the first round, when the rounds have no limit."""
    open_growth: float = 4.8
    """The most that an arm's pulls may grow in one round, when the rounds have no limit."""


TUNING = StagedTuning()
"""Racing's tuning constants, as found by `python -m benchmarks.tuning racing`."""


def is_open(rounds: int | None) -> bool:
    """Whether the limit on rounds is absent, or so high that runs are planned as if it were."""
    return rounds is None or rounds > _MOST_ROUNDS_AIMED_AT


def blind_pulls(closing: ClosingRound, sizes: Floats, rounds: int | None) -> Floats:
    """Each arm's pulls in a first round without data. `sizes` are those of a one-round design."""
    if rounds is None:
        return np.full_like(sizes, TUNING.open_first_pulls)
    least, n = closing.threshold**2 + 1, closing.places + closing.others
    climb = (sizes / least) ** (1 / (1 + TUNING.first_by_rounds * (rounds - 1)))
    pulls = TUNING.first_pulls * least * n**-TUNING.first_by_arms * climb
    return np.maximum(pulls, TUNING.open_first_pulls * is_open(rounds))


class PlanInputs(NamedTuple):
    """The constants and the data from which Racing plans one round of all its trials."""

    tuning: StagedTuning
    rounds_left: float
    """The rounds still allowed, including this one. It is infinite if there is no limit."""
    is_open: bool
    scheduled: float
    """Each undecided arm's pulls in this round if the user has set them, or else 0."""
    least_cap: float
    """The cap on an arm's pulls in this round is at least this, however few it has had."""
    largest_closing: float
    of_named: Thresholds
    of_closing: Thresholds
    known: Totals
    """Each undecided arm's pulls and reward sum so far, with any from before the experiment."""


@inline
def _angle(mean: float) -> float:
    """The variance-stabilising transform 2 asin(√mean) - π/2, by a series that vectorises."""
    t = (math.sqrt(mean) - math.sqrt(1.0 - mean)) / math.sqrt(2.0)
    return 2.0 * t * (1.0 + t * t * (1 / 6 + t * t * (3 / 40 + t * t * (0.04 + 0.06 * t * t))))


@internal
def _angle_below(level: float, setting: StagedSetting) -> float:
    """The size of a gap of epsilon below the mean `level`, on the variance-stabilised scale."""
    if not setting.bounded:
        return 2.0 * setting.epsilon
    level = min(max(level, setting.epsilon), 1.0)
    apart = math.asin(math.sqrt(level)) - math.asin(math.sqrt(level - setting.epsilon))
    return 2.0 * max(apart, setting.epsilon)


@internal
def _estimate(
    arms: Ids, known: Totals, setting: StagedSetting, angles: Floats, errors: Floats
) -> tuple[float, float]:
    """Estimate arms' means and errors. Return the mean effective pulls and Σ relative variances."""
    pulls, sums = known
    if setting.bounded:
        weights, scales = pulls, float(arms.size)
        for i in range(arms.size):
            angles[i] = _angle(min(max((sums[i] + 0.3) / (pulls[i] + 0.6), 0.0), 1.0))
    else:
        weights, scales = errors, 0.0
        for i in range(arms.size):
            scale = scale_of(setting.scales, arms[i])
            angles[i] = 2.0 * sums[i] / max(pulls[i], 1.0)
            weights[i], scales = pulls[i] / scale, scales + scale
    seen = total_of(weights) / arms.size
    for i in range(arms.size):
        errors[i] = 1.0 / math.sqrt(max(weights[i], 1e-12))
    return max(seen, 1.0), scales


@reduction
def _squares_up_to(rival: float, angles: Floats, pulls: Floats) -> float:
    total = 0.0
    for i in range(pulls.size):
        total += pulls[i] * pulls[i] * (angles[i] <= rival)
    return total


@kernel
def plan_round(
    live: LiveArms, standings: Standings, shared: StagedSetting, inputs: PlanInputs,
    work: verdicts.Workspace, out_pulls: Floats,
) -> None:  # fmt: skip
    """For each trial, shortlist arms and set each arm's pulls, or mark the round as its last."""
    tuning = inputs.tuning
    for trial in range(standings.places.size):
        start, stop, k = live.offsets[trial], live.offsets[trial + 1], standings.places[trial]
        standings.is_closing[trial] = start < stop
        if start == stop or inputs.rounds_left == 1:
            continue
        arms, is_named, m = live.arms[start:stop], live.is_named[start:stop], stop - start
        setting = verdicts.of_trial(shared, trial)
        angles, errors, pulls = work.means[:m], work.scores[:m], out_pulls[start:stop]
        known = Totals(inputs.known.pulls[start:stop], inputs.known.sums[start:stop])
        seen, scales = _estimate(arms, known, setting, angles, errors)
        top = work.heap[: k + 1]
        find_highest(angles, arms, np.uint64(0), top)
        rival, kth, named = angles[top[0]], math.inf, 0
        for leader in top[1:]:
            kth = min(kth, angles[leader])
        for i in range(m):
            is_named[i] = angles[i] + tuning.naming_reach * errors[i] >= kth
            named += is_named[i]

        level = min(max(0.5 + setting.epsilon / 2.0, standings.low[trial]), standings.high[trial])
        closing = (look_up(inputs.of_closing, k, m - k) / _angle_below(level, setting)) ** 2 + 1.0
        closing = min(closing, inputs.largest_closing * setting.spans[0] ** 2)
        if inputs.scheduled:
            pulls[:] = inputs.scheduled
            standings.is_closing[trial] = inputs.scheduled * m >= closing * scales
            continue

        most = tuning.open_growth * seen * inputs.is_open
        if inputs.rounds_left < math.inf:
            most = max(most, tuning.growth * seen * (closing / seen) ** (1.0 / inputs.rounds_left))
        most = min(max(most, inputs.least_cap), tuning.closing_share * closing)
        needed = look_up(inputs.of_named, k, named - k + 1) + tuning.spare_errors
        needed += tuning.last_spare_errors * (inputs.rounds_left == 2)
        level = (1.0 + math.sin(kth)) / 2.0 + setting.epsilon
        margin = tuning.margin_trust * _angle_below(level, setting)
        for i in range(m):
            gap = max(tuning.lead_trust * (angles[i] - rival), kth - angles[i])
            gap = max(gap - tuning.gap_caution * errors[i], 0.0) + margin
            pulls[i] = min(needed * needed / (gap * gap), most)
        lead = tuning.balance * math.sqrt(_squares_up_to(rival, angles, pulls) / named)
        lead, had = min(max(lead, pulls[top[0]]), closing), live.totals.pulls[start:stop]
        for i in range(m):
            share = 1.0 if angles[i] - rival < _NEAR * errors[i] else _FAR_SHARE
            wanted = max(pulls[i], lead * share * is_named[i]) * scale_of(setting.scales, arms[i])
            pulls[i] = np.ceil(max(wanted, tuning.least_growth * had[i]))
        standings.is_closing[trial] = total_of(pulls) > tuning.closing_share * closing * scales
