"""Computes a round's e-values (*bets*) that each of the k leading arms beats each other arm.

A bet's size, or *stake*, is set against the weakest leader, and every leader takes all or part of
it. So most of the work is done once for all k. The guarantee rests on this file. The forecasts that
set a stake must not have seen this round, but may be wrong by any amount.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.racing.base import scale_of
from fastbandit.algorithms.racing.pairwise.state import NO_BET, PairwiseState, PairwiseTuning
from fastbandit.kernels.runtime.compiler import inline, internal, kernel, scalar
from fastbandit.kernels.runtime.elementary import exp, log, log1p
from fastbandit.kernels.runtime.intrinsics import bits_of_float, interleave
from fastbandit.kernels.runtime.types import Counts, Floats, Ids
from fastbandit.kernels.statistics.divergences import better_guess
from fastbandit.kernels.statistics.totals import PullRound

_MOST_AT_RISK = 0.9  # One pull's factor is at least 1 less this.
_MOST_GAIN, _MOST_LOSS = 600.0, -600.0  # The range of `exp`. A loss so large leaves nothing.
_LONGEST_EDGE = 1e100
_HASHES, _WHOLE_IN_LOW_BITS = 1 << 12, 2.0**52
_BLOCK = 2048  # So many entries at a time stay in the processor's cache.
_ROWS_AT_ONCE, _FEW_ROWS = 32, 2  # Four vectors are quicker than three rows one by one.


class Side(NamedTuple):
    """One arm's data for a pairwise test in one round: its forecast mean, pulls and reward sum."""

    forecast: float
    forecast_variance: float
    variance: float
    """The sub-Gaussian variance of one pull of the arm."""
    pulls: float
    sum: float


class Bet(NamedTuple):
    """A betting test that a leader's mean is above `level`, and an arm's below `level` + margin."""

    edge: float
    """The gap that the test is tuned to: the forecast lead plus the margin, kept above 0."""
    stake: float
    level: float
    arms_gain: float
    """The log of the factor that the non-leading arm's rewards contribute to the e-value."""


@inline
def _bounded_bet(leader: Side, arm: Side, margin: float, edge: float) -> Bet:
    """Set up the e-value of a leading arm against another arm, for rewards in [0, 1].

    Each reward Y of that arm multiplies it by 1 - b (Y - y), where b is the stake over its pulls.
    The null means x and y = x + margin are about the nearest to the forecasts. As the logarithm is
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
    """Set up the e-value of the `weakest` leading arm against `arm`, not using the former's sum."""
    gap = kelly_fraction * (weakest.forecast - arm.forecast) + margin
    gap = min(max(gap, -_LONGEST_EDGE), _LONGEST_EDGE)
    edge = (gap + math.sqrt(gap * gap + weakest.forecast_variance + arm.forecast_variance)) / 2.0
    if bounded:
        return _bounded_bet(weakest, arm, margin, edge)
    variance = arm.variance / arm.pulls
    stake = edge / (weakest.variance / weakest.pulls + variance)
    behind = weakest.forecast + margin - arm.sum / arm.pulls
    return Bet(edge, stake, weakest.forecast, stake * (behind - stake * variance / 2.0))


@scalar
def log_e_value(
    leader: Side, weakest: Side, bet: Bet, tuning: PairwiseTuning, bounded: bool
) -> float:
    """The log e-value of one round against "the other arm leads `leader` by the margin or more".

    The leader takes the share of the stake, at most 1, that suits its noise and lead. As the arm's
    gain is concave in the stake, and 0 at 0, it is then at least that share of what it was.
    """
    noisier = leader.variance / leader.pulls - weakest.variance / weakest.pulls
    noisier *= 4.0 * bet.level * (1.0 - bet.level) if bounded else 1.0
    edge = bet.edge + tuning.kelly_fraction * (leader.forecast - weakest.forecast)
    share = edge / max(bet.edge + bet.stake * noisier, edge)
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


class SettlingWorkspace(NamedTuple):
    """Scratch arrays for the e-values of a block of arms. Arms with equal data share one *row*."""

    columns: Ids
    rows: Ids
    """For each arm in the block, the index of the distinct data that it shares with equal arms."""
    row_of_hash: Ids
    """A hash table from an arm's data to its row. Entries may be stale, so each hit is checked."""
    sides: Floats
    """The distinct arms' forecasts, pulls and sums: one array for each field of `Side`."""
    bets: Floats
    """The distinct arms' test parameters (`Bet`'s fields), with the margin epsilon and without."""
    gains: Floats
    """Each distinct arm's log e-value against one leader, with the margin epsilon and without."""
    slot_of: Ids
    """Each arm's position among the k leading arms, from 1, or 0. All are 0 between calls."""
    entry_of_leader: Counts

    @staticmethod
    def empty(n: int, k: int) -> "SettlingWorkspace":
        """Allocate the scratch arrays for n arms and k leading arms."""
        most = min(n, _BLOCK) + _ROWS_AT_ONCE
        columns, rows = np.empty((2, most), dtype=np.int32)
        return SettlingWorkspace(
            columns, rows, np.zeros(_HASHES, dtype=np.int32),
            sides=np.full((len(Side._fields), most), 0.5),
            bets=np.empty((2, len(Bet._fields), most)), gains=np.empty((2, most)),
            slot_of=np.zeros(n, dtype=np.int32), entry_of_leader=np.empty(k, dtype=np.int64),
        )  # fmt: skip


@inline
def _side_in(sides: Floats, row: int) -> Side:
    return Side(sides[0, row], sides[1, row], sides[2, row], sides[3, row], sides[4, row])


@inline
def _side_of(entry: int, trial: int, pulled: PullRound, state: PairwiseState) -> Side:
    column = np.uint32(pulled.arms[entry])
    forecast = state.forecasts[trial, column], state.forecast_variances[trial, column]
    variance = scale_of(state.scales[trial], column) / 4.0
    return Side(*forecast, variance, pulled.pulls[entry], pulled.sums[entry])


@inline
def _row_for(side: Side, work: SettlingWorkspace, new: int) -> int:
    """The index of a stored arm with the same data as `side`, or else `new`, where it is stored."""
    mixed = side.forecast * 1048573.0 + side.sum * 61.0 + side.pulls * 1021.0
    slot = bits_of_float(mixed + _WHOLE_IN_LOW_BITS) % np.uint64(_HASHES)
    row = int(np.uint32(work.row_of_hash[slot]))
    known, is_known = _side_in(work.sides, row), row < new
    for field in range(len(side)):
        is_known &= known[field] == side[field]
        work.sides[field, np.uint32(new)] = side[field]
    row = work.row_of_hash[slot] = row if is_known else new
    return row


@internal
def _make_bets(
    sides: Floats, rows: int, weakest: Side, margin: float, kelly: float, bounded: bool, out: Floats
) -> None:
    """Set up each arm's e-value against the weakest leader."""
    edges, stakes, levels, gains = out[0], out[1], out[2], out[3]
    for i in range(rows):
        bet = bet_against(_side_in(sides, i), weakest, margin, kelly, bounded)
        edges[i], stakes[i], levels[i], gains[i] = bet
        interleave()


@internal
def _find_gains(
    bets: Floats, leader: Side, weakest: Side, tuning: PairwiseTuning, bounded: bool, out: Floats
) -> None:
    for i in range(out.size):
        bet = Bet(bets[0, i], bets[1, i], bets[2, i], bets[3, i])
        out[i] = log_e_value(leader, weakest, bet, tuning, bounded)
        interleave()


@inline
def _can_bet(side: Side) -> bool:
    return side.forecast_variance != NO_BET and side.pulls != 0


@inline
def _settle_block(
    trial: int, entries: range, weakest: Side, pulled: PullRound, state: PairwiseState,
    work: SettlingWorkspace,
) -> None:  # fmt: skip
    """Add one round's log e-values of each leading arm against a block of the other arms."""
    epsilon, bounded = state.epsilons[trial], state.bounded
    tuning, wealth = state.tuning, state.wealth
    kinds, size, rows = 2 if epsilon else 1, 0, 0
    for entry in entries:
        side = _side_of(entry, trial, pulled, state)
        column = np.uint32(pulled.arms[entry])
        if _can_bet(side) and not work.slot_of[column]:
            row = _row_for(side, work, rows)
            work.columns[np.uint32(size)], work.rows[np.uint32(size)] = column, row
            size, rows = size + 1, rows + (row == rows)

    # The rows that this adds are stale, and their gains are never read.
    rows = rows if rows <= _FEW_ROWS else -(-rows // _ROWS_AT_ONCE) * _ROWS_AT_ONCE
    for kind in range(kinds):
        margin, bets = 0.0 if kind else epsilon, work.bets[kind]
        _make_bets(work.sides, rows, weakest, margin, tuning.kelly_fraction, bounded, bets)
    for slot in range(work.entry_of_leader.size):
        if work.entry_of_leader[slot] < 0:
            continue
        leader = _side_of(work.entry_of_leader[slot], trial, pulled, state)
        for kind in range(kinds):
            _find_gains(work.bets[kind], leader, weakest, tuning, bounded, work.gains[kind, :rows])
        with_margin, without = work.gains[0], work.gains[kinds - 1]
        margin_sums, safe_sums = wealth.with_margin[trial, slot], wealth.safe[trial, slot]
        for i in range(size):
            column, own = np.uint32(work.columns[i]), np.uint32(work.rows[i])
            gain, other = with_margin[own], without[own]
            margin_sums[column] += gain
            safe_sums[column] += other if other < gain else gain


@kernel
def settle_bets(pulled: PullRound, state: PairwiseState, work: SettlingWorkspace) -> None:
    """Add a round's log e-values for each leader and other arm that have forecasts and pulls.

    `pulled` gives each arm as its column.
    """
    for trial in range(state.running.size):
        start, stop = pulled.offsets[trial], pulled.offsets[trial + 1]
        leaders, weakest = state.wealth.leaders[trial], Side(np.inf, 0.0, 0.0, 0.0, 0.0)
        for slot in range(leaders.size):
            work.slot_of[leaders[slot]], work.entry_of_leader[slot] = slot + 1, -1
        entry, missing = stop, leaders.size
        while missing and entry > start:  # As a rule, the leaders come last.
            entry -= 1
            own_slot = work.slot_of[pulled.arms[entry]] - 1
            if own_slot >= 0:
                missing -= 1
                side = _side_of(entry, trial, pulled, state)
                if _can_bet(side):
                    work.entry_of_leader[own_slot] = entry
                    weakest = side if side.forecast <= weakest.forecast else weakest
        for first in range(start, stop if weakest.pulls else start, _BLOCK):
            entries = range(np.uint64(first), np.uint64(min(first + _BLOCK, stop)))
            _settle_block(trial, entries, weakest, pulled, state, work)
        for leader in leaders:
            work.slot_of[leader] = 0
