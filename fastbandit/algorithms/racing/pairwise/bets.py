"""The e-value of one round's pulls of a leader and another arm.

The forecasts set its stake. They must not have seen this round, but may be as wrong as they like.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.racing.pairwise.setting import PairwiseSetting, PairwiseTuning
from fastbandit.algorithms.racing.wealth import Wealth
from fastbandit.kernels.runtime.compiler import inline, kernel, scalar, stage
from fastbandit.kernels.runtime.elementary import exp, log, log1p
from fastbandit.kernels.runtime.intrinsics import bits_of_float, interleave
from fastbandit.kernels.runtime.types import Counts, Floats, Ids
from fastbandit.kernels.statistics.divergences import better_guess

NO_BET = -1.0
"""In place of a forecast's variance."""

_MOST_AT_RISK = 0.9  # One pull's factor is at least 1 less this.
_MOST_GAIN, _MOST_LOSS = 600.0, -600.0  # The range of `exp`. A loss so large leaves nothing.
_LONGEST_EDGE = 1e100
_HASHES, _WHOLE_IN_LOW_BITS = 1 << 12, 2.0**52
_ROWS_AT_ONCE = 32  # Four vectors. A last few rows would take longer one by one.


class Side(NamedTuple):
    """One arm in one round."""

    forecast: float
    forecast_variance: float
    variance: float
    """Of one sub-Gaussian pull."""
    pulls: float
    sum: float


class Sides(NamedTuple):
    """A workspace, with an array for each field of `Side`. Arms that are alike share a row."""

    columns: Ids
    rows: Ids
    """The row for each of `columns`."""
    row_of_hash: Ids
    """A guess, which may be left from another trial."""
    forecasts: Floats
    forecast_variances: Floats
    variances: Floats
    pulls: Floats
    sums: Floats
    with_margin: Floats
    without_margin: Floats
    slot_of: Ids
    """-1 for every column, between calls."""
    entry_of_leader: Counts

    @staticmethod
    def empty(n: int, k: int) -> "Sides":
        """For n arms and k leaders."""
        columns, rows, slots = np.full((3, n), -1, dtype=np.int32)
        guesses, entries = np.zeros(_HASHES, dtype=np.int32), np.empty(k, dtype=np.int64)
        return Sides(columns, rows, guesses, *np.full((7, n + _ROWS_AT_ONCE), 0.5), slots, entries)  # type: ignore[call-arg]


class Forecasts(NamedTuple):
    """Made before a round, with a row for each trial and a column for each arm that it keeps."""

    means: Floats
    variances: Floats


class Pulled(NamedTuple):
    """A round's pulls, as ragged sets."""

    offsets: Counts
    arms: Ids
    columns: Ids
    pulls: Floats
    sums: Floats


@inline
def _edge(leader: Side, arm: Side, margin: float, kelly_fraction: float) -> float:
    """The gap to stake on. A bet matters only if the arm is behind, so it stays above 0."""
    gap = kelly_fraction * (leader.forecast - arm.forecast) + margin
    gap = min(max(gap, -_LONGEST_EDGE), _LONGEST_EDGE)
    return (gap + math.sqrt(gap * gap + leader.forecast_variance + arm.forecast_variance)) / 2.0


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
    of_leader = leader.sum * log1p(a * (1.0 - x)) + (leader.pulls - leader.sum) * log1p(-a * x)
    return of_leader + arm.sum * log1p(-b * (1.0 - y)) + (arm.pulls - arm.sum) * log1p(b * y)


@inline
def _gaussian_log_factor(leader: Side, arm: Side, margin: float, edge: float) -> float:
    stake = edge / (leader.variance / leader.pulls + arm.variance / arm.pulls)
    return stake * (leader.sum / leader.pulls - arm.sum / arm.pulls + margin - edge / 2.0)


@scalar
def log_e_value(
    leader: Side, arm: Side, margin: float, tuning: PairwiseTuning, bounded: bool
) -> float:
    """The log of a factor whose mean is at most 1 if the arm is ahead by the margin or more."""
    edge = _edge(leader, arm, margin, tuning.kelly_fraction)
    if bounded:
        gain = _bounded_log_factor(leader, arm, margin, edge)
    else:
        gain = _gaussian_log_factor(leader, arm, margin, edge)
    gain = min(gain, _MOST_GAIN) if gain > _MOST_LOSS else _MOST_LOSS
    return log(tuning.held_back + (1.0 - tuning.held_back) * exp(gain))


@inline
def _side(sides: Sides, i: int | np.uint32) -> Side:
    forecast = sides.forecasts[i], sides.forecast_variances[i]
    return Side(forecast[0], forecast[1], sides.variances[i], sides.pulls[i], sides.sums[i])


@inline
def _pulled_side(
    pulled: Pulled, entry: int, means: Floats, variances: Floats, setting: PairwiseSetting
) -> Side:
    column, own = np.uint32(pulled.columns[entry]), setting.variances[np.uint32(pulled.arms[entry])]
    return Side(means[column], variances[column], own, pulled.pulls[entry], pulled.sums[entry])


@inline
def _row_for(side: Side, rivals: Sides, size: np.uint32) -> np.uint32:
    """A row that has this side already, or else the new row `size`. Early rounds have few kinds."""
    mixed = side.forecast * 1048573.0 + side.sum * 61.0 + side.pulls * 1021.0
    slot = bits_of_float(mixed + _WHOLE_IN_LOW_BITS) % np.uint64(_HASHES)
    row = np.uint32(rivals.row_of_hash[slot])
    known = _side(rivals, row)
    is_known = (
        (row < size) & (known.sum == side.sum) & (known.pulls == side.pulls)
        & (known.forecast == side.forecast) & (known.forecast_variance == side.forecast_variance)
        & (known.variance == side.variance)
    )  # fmt: skip
    rivals.forecasts[size], rivals.forecast_variances[size] = side.forecast, side.forecast_variance
    rivals.variances[size], rivals.pulls[size] = side.variance, side.pulls
    rivals.sums[size] = side.sum
    row = row if is_known else size
    rivals.row_of_hash[slot] = row
    return row


@stage
def _bet_against_all(
    leader: Side, rivals: Sides, margin: float, setting: PairwiseSetting, out: Floats
) -> None:
    """Each kind of rewards has a loop of its own, so that it vectorises."""
    if setting.bounded:
        for i in range(out.size):
            out[i] = log_e_value(leader, _side(rivals, i), margin, setting.tuning, True)
            interleave()
    else:
        for i in range(out.size):
            out[i] = log_e_value(leader, _side(rivals, i), margin, setting.tuning, False)


@kernel
def settle_bets(
    pulled: Pulled, forecasts: Forecasts, setting: PairwiseSetting, wealth: Wealth, rivals: Sides
) -> None:
    """Add a round's log e-values to the log-wealth."""
    for trial in range(wealth.leaders.shape[0]):
        start, stop = pulled.offsets[trial], pulled.offsets[trial + 1]
        size, rows = np.uint64(0), np.uint32(0)
        if start == stop:
            continue
        means, variances = forecasts.means[trial], forecasts.variances[trial]
        leaders = wealth.leaders[trial]
        for slot in range(leaders.size):
            rivals.slot_of[leaders[slot]], rivals.entry_of_leader[slot] = slot, -1
        for entry in range(np.uint64(start), np.uint64(stop)):
            column = np.uint32(pulled.columns[entry])
            if variances[column] == NO_BET or pulled.pulls[entry] == 0:
                continue
            if rivals.slot_of[column] >= 0:
                rivals.entry_of_leader[rivals.slot_of[column]] = entry
                continue
            row = _row_for(_pulled_side(pulled, entry, means, variances, setting), rivals, rows)
            rivals.columns[size], rivals.rows[size] = column, row
            size, rows = size + np.uint64(1), np.uint32(rows + (row == rows))

        padded = rows if rows < 3 else -(-np.int64(rows) // _ROWS_AT_ONCE) * _ROWS_AT_ONCE
        with_margin = rivals.with_margin[:padded]
        without_margin = rivals.without_margin[:padded] if setting.epsilon else with_margin
        for slot in range(leaders.size):
            rivals.slot_of[leaders[slot]] = -1
            if rivals.entry_of_leader[slot] < 0:
                continue
            leader = _pulled_side(pulled, rivals.entry_of_leader[slot], means, variances, setting)
            _bet_against_all(leader, rivals, setting.epsilon, setting, with_margin)
            if setting.epsilon:
                _bet_against_all(leader, rivals, 0.0, setting, without_margin)
            all_with_margin, all_safe = wealth.with_margin[trial, slot], wealth.safe[trial, slot]
            for i in range(size):
                column, row = np.uint32(rivals.columns[i]), np.uint32(rivals.rows[i])
                gain, without = with_margin[row], without_margin[row]
                all_with_margin[column] += gain
                all_safe[column] += without if without < gain else gain
