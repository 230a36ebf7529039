"""Thresholding's e-values, or *bets*, which test each arm's gap against 0 and against epsilon.

They choose or reject arms, on independent pulls or on shared items. The control's *level* is an
estimate of its mean from earlier rounds. The guarantee rests on this file.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.racing.base import in_race_units
from fastbandit.contract.procedures import Batch
from fastbandit.contract.questions import Line
from fastbandit.kernels.runtime.compiler import inline, internal, kernel
from fastbandit.kernels.runtime.elementary import total_of
from fastbandit.kernels.runtime.intrinsics import block_of
from fastbandit.kernels.runtime.types import Array, Floats
from fastbandit.kernels.sampling.item_rewards import ItemRound, read_rewards
from fastbandit.kernels.statistics import gap_bets
from fastbandit.kernels.statistics.gap_bets import DOWN, DOWN_SLOPE, UP, ItemRange, log_factor
from fastbandit.kernels.statistics.totals import PullRound, Totals, add_to_totals

UNDECIDED, CHOSEN, REJECTED, CONTROL = range(4)
NO_CONTROL = -1

_NEAR_EDGES = np.array([0.25, 0.5, 1, 2, 4])  # In epsilons. More lead on to the widest.
_WIDEST_EDGE, _MOST_RATIO = 0.5, 4.0
_FEWEST_WIDE_EDGES, _MOST_WIDE_EDGES = 3, 24
_LEVEL_PULLS = 30.0  # An estimate of the control's mean counts as so many pulls in the next.
_SAFEST_STAKE = 3.0  # Times epsilon. It wins at any level, so every arm is decided in the end.
_NEARLY_ONE = 1.0 - 1e-9
_ROUNDING = 1e-12  # A mean that is no further above the threshold than this is on it.


class Tests(NamedTuple):
    """The constants of the tests, and each arm's decision and totals, with a row for each trial."""

    epsilon: float
    control: int
    number: float
    edges: Floats
    starts: Floats
    """Each e-value's initial log, against a gap of 0 and then of epsilon. It is that of its weight
    times delta per arm, so that 0 decides."""
    fates: Array
    totals: Totals

    @staticmethod
    def of(batch: Batch, line: Line, delta: float, weights: list[float], totals: Totals) -> "Tests":
        """The tests before any data, as mixtures of e-values with about these weights."""
        epsilon, control = float(batch.unit(line.epsilon)), line.control
        number = float(in_race_units(batch.rewards, 1.0, line.above or 0.0))
        edges, shares = _mixture(epsilon, weights)
        starts = np.tile(np.log(shares * delta / max(batch.n - (control is not None), 1)), 2)
        fates = np.full(totals.pulls.shape, UNDECIDED, dtype=np.int8)
        if control is not None:
            fates[:, control] = CONTROL
        control = NO_CONTROL if control is None else control
        return Tests(epsilon, control, number, edges, starts, fates, totals)


class PullState(NamedTuple):
    """The arms' variances, and the state of the tests against a control, on independent pulls."""

    variances: Floats
    """Each arm's reward variance. It is empty for bounded rewards."""
    log_wealths: Floats
    """Each trial's and arm's log e-values against the control: for a gap of 0, then of epsilon."""
    first_levels: Floats
    """The control's estimated mean when testing began, which tunes the e-values. NaN until then."""
    levels: Floats
    """The latest estimate of the control arm's mean, or NaN before its first pull."""


def _mixture(epsilon: float, weights: list[float]) -> tuple[Floats, Floats]:
    """The effect sizes that a mixture of e-values is tuned to, from epsilon, and their weights."""
    reach, near = _WIDEST_EDGE / (4 * epsilon), _NEAR_EDGES.size
    wide = min(max(math.ceil(math.log(reach, _MOST_RATIO)), _FEWEST_WIDE_EDGES), _MOST_WIDE_EDGES)
    edges = np.append(_NEAR_EDGES, 4 * max(reach ** (1 / wide), 2.0) ** np.arange(1, wide + 1))
    shared = weights[near:] if edges.size == len(weights) else [sum(weights[near:]) / wide] * wide
    return epsilon * edges, np.array(weights[:near] + shared)


@inline
def _has_won(log_wealths: Floats) -> bool:
    """Whether the sum of exp(`log_wealths`), a scaled mixture of e-values, has reached 1."""
    best = -math.inf
    for j in range(log_wealths.size):
        best = max(best, log_wealths[j])
    if not -math.log(log_wealths.size) <= best < 0:
        return best >= 0
    total = 0.0
    for j in range(log_wealths.size):
        total += math.exp(log_wealths[j])
    return total >= 1


@inline
def _fate(log_wealths: Floats) -> int:
    bets = log_wealths.size // 2
    if _has_won(log_wealths[:bets]):
        return CHOSEN
    return REJECTED if _has_won(log_wealths[bets:]) else UNDECIDED


class _Round(NamedTuple):
    """The control arm's pulls, sum and variance in a round, and two prior estimates of its mean."""

    pulls: float
    total: float
    variance: float
    first_level: float
    level: float


@internal
def _payoffs(tests: Tests, control: _Round, pulls: float, variance: float, out: Floats) -> None:
    """Write the intercepts, then slopes, of an arm's log e-values as lines in its reward sum."""
    has_control, bets = tests.control != NO_CONTROL, tests.edges.size
    share = control.pulls / (control.pulls + pulls) if has_control else 1.0
    for side in range(2):
        sign, gap = 1.0 - 2.0 * side, side * tests.epsilon
        line = (control.total / control.pulls if has_control else tests.number) + gap
        x = control.level if has_control else min(line, _NEARLY_ONE)
        first = control.first_level if has_control else x
        most = gap_bets.MOST_STAKE / (1.0 if has_control else 1.0 - x if side else x)
        theirs = control.variance if has_control else variance
        usual = (variance + theirs) / 2.0 if variance else first * (1.0 - first)
        for j in range(bets):
            stake, at = tests.edges[j] / usual, side * bets + j
            stake = min(stake, _SAFEST_STAKE * tests.epsilon) if j == 0 else stake
            if variance:
                own = sign * share * stake
                spread = variance * pulls
                spread += theirs * pulls**2 / control.pulls if has_control else 0.0
                out[at], out[2 * bets + at] = -own * (pulls * line + own * spread / 2.0), own
                continue
            stake = sign * min(stake, most)
            miss = log_factor(share * stake, x, 1.0, 0.0)
            hit = log_factor(share * stake, x, 1.0, 1.0)
            out[at], out[2 * bets + at] = pulls * miss, hit - miss
            if has_control:
                out[at] += log_factor((share - 1.0) * stake, x, control.pulls, control.total)
                out[at] -= stake * share * pulls * gap


@kernel
def bet_against_number(results: PullRound, tests: Tests, variances: Floats) -> None:
    """Add a round's rewards, and decide which arms' means are above or below a fixed number.

    The e-values depend only on an arm's totals, and are monotone in its sum. So among arms with
    equal pulls, a sum between two sums with the same decision gets that decision too.
    """
    bets, offsets, arms = tests.edges.size, results.offsets, results.arms
    payoffs, wealths = block_of(np.float64), block_of(np.float64)[: 2 * bets]
    lowest, highest, pulls, variance = block_of(np.float64), block_of(np.float64), -1.0, -1.0
    for trial in range(offsets.size - 1):
        fates, all_pulls, sums = tests.fates[trial], tests.totals[0][trial], tests.totals[1][trial]
        for entry in range(np.uint64(offsets[trial]), np.uint64(offsets[trial + 1])):
            arm = np.uint32(arms[entry])
            all_pulls[arm] += results.pulls[entry]
            total = sums[arm] = sums[arm] + results.sums[entry]
            if fates[arm] != UNDECIDED or results.pulls[entry] == 0:
                continue
            own = variances[arm] if variances.size else 0.0
            if all_pulls[arm] != pulls or own != variance:
                pulls, variance = all_pulls[arm], own
                _payoffs(tests, _Round(0.0, 0.0, 0.0, 0.0, 0.0), pulls, variance, payoffs)
                lowest[:CONTROL], highest[:CONTROL] = math.inf, -math.inf
            is_chosen = total >= lowest[CHOSEN]
            is_rejected = total <= highest[REJECTED]
            is_open = (total >= lowest[UNDECIDED]) & (total <= highest[UNDECIDED])
            fates[arm] = is_chosen * CHOSEN + is_rejected * REJECTED
            if not (is_chosen | is_rejected | is_open):
                for j in range(2 * bets):
                    wealths[j] = tests.starts[j] + payoffs[j] + payoffs[2 * bets + j] * total
                fate = fates[arm] = _fate(wealths)
                lowest[fate], highest[fate] = min(lowest[fate], total), max(highest[fate], total)


@kernel
def bet_against_control(results: PullRound, tests: Tests, state: PullState) -> None:
    """Add a round's rewards, and decide which arms' means are above or below the control's."""
    payoffs, offsets, arms = block_of(np.float64), results.offsets, results.arms
    slopes, variances = payoffs[2 * tests.edges.size :], state.variances
    theirs = variances[tests.control] if variances.size else 0.0
    add_to_totals(results, tests.totals)
    for trial in range(state.levels.size):
        entries, fates = range(offsets[trial], offsets[trial + 1]), tests.fates[trial]
        level, count, total = state.levels[trial], 0.0, 0.0
        for entry in entries:
            if arms[entry] == tests.control:
                count, total = results.pulls[entry], results.sums[entry]
        if count == 0:
            continue
        if math.isnan(state.first_levels[trial]):
            if math.isnan(level) or len(entries) == 1:
                at = trial, tests.control
                state.levels[trial] = (tests.totals.sums[at] + 0.5) / (tests.totals.pulls[at] + 1.0)
                continue
            state.first_levels[trial] = level
        control = _Round(count, total, theirs, state.first_levels[trial], level)
        level = (total + _LEVEL_PULLS * level) / (count + _LEVEL_PULLS)
        state.levels[trial], pulls, variance = level, -1.0, -1.0
        for entry in entries:
            arm = np.uint32(arms[entry])
            if fates[arm] != UNDECIDED or results.pulls[entry] == 0:
                continue
            own = variances[arm] if variances.size else 0.0
            if results.pulls[entry] != pulls or own != variance:
                pulls, variance = results.pulls[entry], own
                _payoffs(tests, control, pulls, variance, payoffs)
            wealths, total = state.log_wealths[trial, arm], results.sums[entry]
            for j in range(wealths.size):
                wealths[j] += payoffs[j] + slopes[j] * total
            fates[arm] = _fate(wealths)


@internal
def _fate_on_items(so_far: Floats, lines: Floats, epsilon: float, items: float) -> int:
    """Whether an arm is chosen, rejected or undecided: by e-values, or exactly after all items."""
    if so_far[gap_bets.SEEN] == items:
        return CHOSEN if so_far[gap_bets.TOTAL] > _ROUNDING * items else REJECTED
    wealths, bets = block_of(np.float64), lines.shape[1]
    for j in range(bets):
        wealths[j] = lines[UP, j]
        wealths[bets + j] = lines[DOWN, j] + lines[DOWN_SLOPE, j] * epsilon
    return _fate(wealths[: 2 * bets])


@kernel
def bet_on_scores(
    round: ItemRound, tests: Tests, known: ItemRange, so_far: Floats, lines: Floats
) -> None:
    """Add a round of item scores to each trial's and arm's `so_far` and `lines`, and decide."""
    line, differences, rewards = block_of(np.float64), block_of(np.float64), round.rewards
    for trial in range(rewards.starts.size):
        entries, control = range(rewards.offsets[trial], rewards.offsets[trial + 1]), -1
        for entry in entries:
            control = entry if round.arms[entry] == tests.control else control
        block = gap_bets.LONGEST_BLOCK_FOR_GAPS
        for start in range(rewards.starts[trial], rewards.stops[trial], block):
            stop = min(start + block, rewards.stops[trial])
            rows, own = rewards.rows[trial, start:stop], differences[: stop - start]
            line[: rows.size] = tests.number
            if control >= 0:
                read_rewards(round, rows, control, line)
            for entry in entries:
                at = trial, round.arms[entry]
                read_rewards(round, rows, entry, own)
                tests.totals.pulls[at] += rows.size
                tests.totals.sums[at] += total_of(own)
                if tests.fates[at] == UNDECIDED:
                    for i in range(rows.size):
                        own[i] -= line[i]
                    gap_bets.bet_on_items(own, tests.edges, known, so_far[at], lines[at])
                    fate = _fate_on_items(so_far[at], lines[at], tests.epsilon, known.items)
                    tests.fates[at] = fate
