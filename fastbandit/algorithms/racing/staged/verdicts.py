"""Racing's tests, which drop, accept or choose arms after a round, and the data that they work on.

The *leaders* are the arms that would fill the top k now, and the other undecided arms are *rivals*.
The *cost* of a pair is its log-likelihood ratio against the rival being the better arm. The
guarantee rests on this file.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.racing.base import scale_of
from fastbandit.algorithms.racing.staged.thresholds import Thresholds, look_up
from fastbandit.kernels.runtime.compiler import inline, internal, kernel
from fastbandit.kernels.runtime.elementary import log_of_ratio
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats, Ids, Words
from fastbandit.kernels.selection.heap import find_highest, place_of_highest
from fastbandit.kernels.statistics import divergences
from fastbandit.kernels.statistics.totals import Totals

_RIVAL, _LEADER, _DROPPED, _ACCEPTED = range(4)  # The first two are live.
_HALVINGS = 11
_NO_PULLS = -1e300  # The rank of such an arm, which is above that of one that may not lead.
_NEWTON_STEPS = 3
_SAFETY = 1e-9  # Far more than rounding can move a mean.


class StagedSetting(NamedTuple):
    """Racing's tolerance, and what is known of the rewards: their range, tails and variances."""

    epsilon: float
    bounded: bool
    normal_scores: bool
    """Whether normal tail bounds apply, as for binary and normal rewards, or only Chernoff's."""
    scales: Floats
    """Each arm's variance divided by the greatest, or a single 1 if all are equal."""
    spans: Floats
    """A single 1, or each trial's unit if it has its own sds. Then `scales` covers all trials."""


@inline
def of_trial(setting: StagedSetting, trial: int) -> StagedSetting:
    """The setting for one trial, with that trial's own variances and its rescaled epsilon."""
    epsilon, bounded, normal_scores, scales, spans = setting
    row, n = trial if spans.size > 1 else 0, scales.size // spans.size
    own = scales[row * n : (row + 1) * n], spans[row : row + 1]
    return StagedSetting(epsilon / spans[row], bounded, normal_scores, *own)


class LiveArms(NamedTuple):
    """The arms that are neither dropped nor accepted, and their data, one trial after another."""

    offsets: Counts
    arms: Ids
    totals: Totals
    """Each arm's pulls and reward sum over all rounds. No test uses them."""
    is_named: Flags


class Standings(NamedTuple):
    """Each trial's progress in Racing: the arms accepted so far, and whether it is about to end."""

    places: Counts
    """For each trial, how many of the k arms are still to be chosen."""
    chosen: Ids
    """(trials, k) the accepted arms, filled from the end. The first `places` are not yet set."""
    chosen_means: Floats
    low: Floats
    high: Floats
    """The true means of each trial's best undecided arms lie between `low` and `high`."""
    is_closing: Flags
    """For each trial, whether the current round is its last, which picks the highest means."""


class Workspace(NamedTuple):
    """Scratch arrays for testing or planning a round of one trial's undecided arms."""

    means: Floats
    weights: Floats
    scores: Floats
    fates: Array
    heap: Ids

    @staticmethod
    def empty(m: int, k: int) -> "Workspace":
        """Allocate scratch arrays for up to m arms, of which k are to be chosen."""
        means, weights, scores = np.empty((3, m))
        return Workspace(means, weights, scores, np.empty(m, np.int8), np.empty(k + 1, np.int32))


class Tests(NamedTuple):
    """The critical values of one round's tests, and the other constants that all trials share."""

    of_named: Thresholds
    of_all: Thresholds
    """Critical values for the test of all arms, with the delta that the shortlist's test leaves."""
    of_all_alone: Thresholds
    """Critical values with the round's whole delta, for a trial with no separate shortlist test."""
    caution: float
    """Arms rank by mean less (this times the critical value) standard errors. Any value is
    valid."""
    least_arms: int
    """The number of arms that the round really had, if its worst were dropped without being
    drawn."""


class _Pulled(NamedTuple):
    """One trial's undecided arms in the round that is being tested, with an element for each."""

    bounded: bool
    correction: float
    """The continuity correction of a reward sum: one success for binary rewards, or else 0."""
    served: Totals
    weights: Floats
    """Each arm's pulls over its relative variance."""
    behind: Floats
    """Each arm's mean, continuity-corrected up for use as a rival."""
    scratch: Floats
    fates: Array


@inline
def _mean(arm: _Pulled, i: int, sign: float) -> float:
    """An arm's mean, continuity-corrected down (-1) for use as a leader, or up (1) as a rival."""
    mean = (arm.served.sums[i] + sign * arm.correction) * (1.0 / max(arm.served.pulls[i], 1.0))
    return min(max(mean, 0.0), 1.0) if arm.bounded else mean


@inline
def _bounded_cost(a: float, a_pulls: float, b: float, b_pulls: float) -> float:
    """The Bernoulli log-likelihood ratio of the sample means a and b against equal true means."""
    pooled = divergences.pooled_mean(a_pulls, a, b_pulls, b)
    return divergences.cost_at(pooled, a_pulls, a, b_pulls, b, 0.0)


@kernel
def find_bars(kth: Floats, pulls: float, c: float, setting: StagedSetting, out: Floats) -> None:
    """For each trial's k-th best mean at equal pulls, a mean below which an arm is surely dropped.

    The test statistic is convex in that mean, so Newton's steps from below never pass the root.
    """
    level = c * c / (2.0 * pulls)
    correction = (setting.bounded and setting.normal_scores and c > 0) / pulls
    for trial in range(kth.size):
        a = kth[trial] - correction
        b = a - math.sqrt(level)
        if setting.bounded and level:
            b = max(b, _SAFETY * a)
            is_beaten = a > 0 and (b > _SAFETY * a or _bounded_cost(a, 1.0, b, 1.0) > level)
            for _ in range(_NEWTON_STEPS if is_beaten else 0):
                x = (a + b) / 2.0
                slope = log_of_ratio(x * (1.0 - b), b * (1.0 - x))
                b += max(_bounded_cost(a, 1.0, b, 1.0) - level, 0.0) / slope
            b = b if is_beaten else -1.0
        out[trial] = b - correction - _SAFETY * (1.0 + abs(b))


@inline
def _read_round(served: Totals, arms: Ids, setting: StagedSetting, work: Workspace) -> _Pulled:
    m, one = arms.size, 1.0 * (setting.bounded and setting.normal_scores)
    weights = work.weights[:m] if setting.scales.size > 1 else served.pulls
    scratch = work.means[:m], work.scores[:m], work.fates[:m]
    arm = _Pulled(setting.bounded, one, served, weights, *scratch)
    for i in range(m):
        arm.behind[i], arm.fates[i] = _mean(arm, i, 1.0), _RIVAL
    for i in range(m if setting.scales.size > 1 else 0):
        weights[i] = served.pulls[i] / scale_of(setting.scales, arms[i])
    return arm


@internal
def _rank_cautiously(arm: _Pulled, errors: float) -> None:
    """Put each undecided arm's mean less `errors` standard errors in `scratch`, for ranking."""
    for i in range(arm.scratch.size):
        mean, inverse = _mean(arm, i, -1.0), 1.0 / arm.weights[i]
        variance = mean * (1.0 - mean) + errors * errors * inverse / 2.0 if arm.bounded else 0.25
        rank = mean - errors * math.sqrt(variance * inverse) if arm.weights[i] else _NO_PULLS
        arm.scratch[i] = rank if arm.fates[i] <= _LEADER else -math.inf


@inline
def _is_implied(arm: _Pulled, leaders: Ids, slot: int) -> bool:
    """Whether a leading arm needs no test, as another has no higher mean or precision."""
    mean, weight = _mean(arm, leaders[slot], -1.0), arm.weights[leaders[slot]]
    for other in range(leaders.size):
        its_mean, its_weight = _mean(arm, leaders[other], -1.0), arm.weights[leaders[other]]
        is_equal = its_mean == mean and its_weight == weight
        if its_mean <= mean and its_weight <= weight and (other < slot or not is_equal):
            return True
    return False


@inline
def _cost_with_margin(a: float, a_pulls: float, b: float, b_pulls: float, margin: float) -> float:
    """A lower bound on the Bernoulli log-likelihood ratio against "b's arm leads by `margin`"."""
    low, high = max(b - margin, 0.0), min(a, 1.0 - margin)
    for _ in range(_HALVINGS):
        x = (low + high) / 2.0
        y = x + margin
        rises = b_pulls * (y - b) * x * (1.0 - x) > a_pulls * (a - x) * y * (1.0 - y)
        low, high = low if rises else x, x if rises else high
    cost = a_pulls * divergences.finite_kl(a, high)
    cost += b_pulls * divergences.finite_kl(b, low + margin)
    return cost if a + margin > b else 0.0


@inline
def _is_unbeaten(arm: _Pulled, i: int, a: float, weight: float, c: float, margin: float) -> bool:
    """Whether arm i is a rival that may still lead the leader with the mean `a` by `margin`."""
    b = arm.behind[i]
    if arm.bounded:
        cost = _cost_with_margin(a, weight, b, arm.weights[i], margin)
    else:
        cost = divergences.gaussian_cost(weight, 0.25, arm.weights[i], 0.25, a + margin - b)
    return (cost <= c * c / 2.0) & (arm.fates[i] == _RIVAL)


@internal
def _beats_all(arm: _Pulled, leader: int, strongest: int, c: float, margin: float) -> bool:
    """Whether a leader beats every rival with the margin. To try the strongest first saves work."""
    a, weight, left = _mean(arm, leader, -1.0), arm.weights[leader], 0
    if _is_unbeaten(arm, strongest, a, weight, c, margin):
        return False
    for i in range(arm.fates.size if arm.fates[strongest] == _RIVAL else 0):
        left += _is_unbeaten(arm, i, a, weight, c, margin)
    return not left


@internal
def _test(arm: _Pulled, leaders: Ids, c: float, epsilon: float) -> bool:
    """Drop the arms that every leading arm beats at critical value c. Return whether to stop."""
    costs = arm.scratch
    costs[:] = math.inf
    for slot in range(leaders.size):
        a, weight = _mean(arm, leaders[slot], -1.0), arm.weights[leaders[slot]]
        for i in range(0 if _is_implied(arm, leaders, slot) else costs.size):
            b = arm.behind[i]
            if arm.bounded:
                cost = _bounded_cost(a, weight, b, arm.weights[i])
            else:
                cost = divergences.gaussian_cost(weight, 0.25, arm.weights[i], 0.25, a - b)
            costs[i] = min(costs[i], cost)
    for i in range(costs.size):
        arm.fates[i] = _DROPPED if costs[i] > c * c / 2.0 else arm.fates[i]
    strongest = _lead(arm, leaders)
    for slot in range(leaders.size):
        is_implied = _is_implied(arm, leaders, slot)
        if not (is_implied or _beats_all(arm, leaders[slot], strongest, c, epsilon)):
            return False
    return True


@internal
def _lead(arm: _Pulled, leaders: Ids) -> int:
    """Mark these arms as the only leading ones, and return the rival with the best mean, if any."""
    for i in range(arm.fates.size):
        arm.fates[i] = _RIVAL if arm.fates[i] == _LEADER else arm.fates[i]
    for leader in leaders:
        arm.fates[leader] = _LEADER
    for i in range(arm.fates.size):
        arm.scratch[i] = arm.behind[i] if arm.fates[i] == _RIVAL else -math.inf
    return place_of_highest(arm.scratch)


@internal
def _accept(arm: _Pulled, leaders: Ids, c: float) -> None:
    strongest = _lead(arm, leaders)
    for leader in leaders:
        if _beats_all(arm, leader, strongest, c, 0.0):
            arm.fates[leader] = _ACCEPTED


@internal
def _bound_level(arm: _Pulled, leaders: Ids, c: float, standings: Standings, trial: int) -> None:
    """Tighten a confidence bound on the best arms' means. Only one that excludes 1/2 is of use."""
    level, low, high = c * c / 2.0, 1.0, 0.0
    for leader in leaders:
        low = min(low, _mean(arm, leader, -1.0))
    if low > 0.5:
        for leader in leaders:
            mirrored = 1.0 - _mean(arm, leader, -1.0)
            low = min(low, 1.0 - divergences.kl_upper(mirrored, level / arm.weights[leader]))
        standings.low[trial] = max(standings.low[trial], low)
        return
    for i in range(arm.fates.size):
        if arm.fates[i] <= _LEADER and high < 0.5:
            b, reach = arm.behind[i], level / arm.weights[i]
            if not b + reach + math.sqrt(reach * (reach + 2.0 * b)) <= high:  # A looser bound.
                high = max(high, divergences.kl_upper(b, reach) if arm.weights[i] else 1.0)
    standings.high[trial] = min(standings.high[trial], high if high < 0.5 else 1.0)


@kernel
def judge_round(
    live: LiveArms, served: Totals, standings: Standings, shared: StagedSetting, tests: Tests,
    all_ties: Words, work: Workspace, out_offsets: Counts,
) -> None:  # fmt: skip
    """Test a round's rewards, record the arms accepted, and move the undecided ones to the front.

    The live arms' totals must count the round already. They may be the very arrays of `served`.
    """
    kept = out_offsets[0] = 0
    for trial in range(standings.places.size):
        start, stop, k = live.offsets[trial], live.offsets[trial + 1], standings.places[trial]
        if start == stop:
            out_offsets[trial + 1] = kept
            continue
        arms, is_named, ties = live.arms[start:stop], live.is_named[start:stop], all_ties[trial]
        own = Totals(served.pulls[start:stop], served.sums[start:stop])
        setting = of_trial(shared, trial)
        arm, leaders, named = _read_round(own, arms, setting, work), work.heap[:k], 0
        for i in range(arms.size):
            named += is_named[i]

        others, ends = max(arms.size, tests.least_arms) - k, standings.is_closing[trial]
        has_two_tests = k <= named < arms.size
        if ends:
            for i in range(arms.size):
                arm.scratch[i] = own.sums[i] / own.pulls[i]
            find_highest(arm.scratch, arms, ties, leaders)
        elif has_two_tests:
            c = look_up(tests.of_named, k, named - k + 1)
            _rank_cautiously(arm, tests.caution * c)
            for i in range(arms.size):
                arm.scratch[i] = arm.scratch[i] if is_named[i] else -math.inf
            find_highest(arm.scratch, arms, ties, leaders)
            ends = _test(arm, leaders, c, setting.epsilon)
        if not ends:
            c = look_up(tests.of_all if has_two_tests else tests.of_all_alone, k, others)
            _rank_cautiously(arm, tests.caution * c)
            find_highest(arm.scratch, arms, ties, leaders)
            is_news = not has_two_tests
            for leader in leaders:  # Named leaders have had an easier test already.
                is_news |= not is_named[leader]
            ends = is_news and _test(arm, leaders, c, setting.epsilon)
            if not ends and k > 1:
                _accept(arm, leaders, c)
            if not ends and setting.bounded and setting.epsilon:
                _bound_level(arm, leaders, c, standings, trial)

        pulls, sums = live.totals.pulls[start:stop], live.totals.sums[start:stop]
        left = 0
        for i in range(0 if ends else arms.size):
            left += arm.fates[i] != _DROPPED
        for leader in leaders:
            if left <= leaders.size or arm.fates[leader] == _ACCEPTED:
                k -= 1
                standings.chosen[trial, k] = arms[leader]
                standings.chosen_means[trial, k] = sums[leader] / pulls[leader]
        standings.places[trial] = k
        for i in range(arms.size if k else 0):
            at = np.uint64(kept)
            live.arms[at], live.totals.pulls[at], live.totals.sums[at] = arms[i], pulls[i], sums[i]
            kept += arm.fates[i] <= _LEADER
        out_offsets[trial + 1] = kept
