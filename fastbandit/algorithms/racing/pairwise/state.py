"""PairwiseRacing's constants and arrays for a batch. The arrays have a *column* for each arm kept.

Once an arm's `safe` log e-value has reached the threshold against every leading arm, no change of
leaders can bring it back. Without such arms, a round's work is in proportion to the arms in doubt.
The guarantee rests on dropping no other arm, and on all the constants but the tuning.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.racing.wealth import Wealth, find_least
from fastbandit.kernels.runtime.compiler import inline, kernel
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats, Ids
from fastbandit.kernels.selection.packing import count, pack
from fastbandit.kernels.statistics.totals import PullRound, Totals

NO_BET = -1.0
"""A marker, stored as a forecast's variance, for an arm that is not tested in this round."""

_MOST_KEPT = 0.75  # To drop fewer of a trial's columns would take longer than to keep them.


class PairwiseTuning(NamedTuple):
    """PairwiseRacing's tuning constants. Any values keep the guarantee, if 0 < `held_back` < 1."""

    kelly_fraction: float = 0.65
    """The fraction of the forecast gap between two arms that their e-value is tuned to."""
    held_back: float = 0.24
    """Each round's e-value E is replaced by h + (1 - h) E for this h, which limits the loss."""
    caution: float = 3.0
    """How many standard errors are taken off each mean, to pick leaders from very many arms."""
    loyalty: float = 0.35
    """A leader stays until it trails by this fraction of epsilon, as a change loses evidence."""
    selection_bias: float = 0.44
    """The fraction of the winner's-curse bias that is taken off a new leading arm's forecast."""
    first_pulls: float = 13.0
    least_growth: float = 0.16
    """An unbeaten arm's pull count grows by at least this fraction in each round."""
    wealth_to_win: float = 0.6
    """A round aims to gather this fraction of the log e-value still needed to rule out an arm."""
    rank_power: float = 0.5
    """The cap on an unbeaten arm's new pulls falls as this power of its rank by mean."""


TUNING = PairwiseTuning()
"""PairwiseRacing's tuning constants. `python -m benchmarks.tuning pairwise` checks them."""


class PairwiseState(NamedTuple):
    """PairwiseRacing's constants, and what it has learned so far, with a row for each trial."""

    epsilons: Floats
    capacity: float
    fill: bool
    bounded: bool
    tuning: PairwiseTuning
    wealth: Wealth
    arms: Ids
    """The arm in each column, in ascending order. At first, column i is arm i."""
    scales: Floats
    """Each column's reward variance divided by the greatest (1/4), or a single 1 for all."""
    totals: Totals
    """Each kept arm's pulls and reward sum, adjusted for any drift that all arms' means share."""
    forecasts: Floats
    forecast_variances: Floats
    """Each arm's predicted mean reward in the next round, and the variance of that prediction."""
    withdrawn: Flags
    """Whether each arm is withdrawn. Only experiments withdraw arms, and they drop no column."""
    running: Flags
    rivals: Floats
    """For each trial, how many arms outside the leading k were unbeaten in the latest round."""
    latest_mean: Floats
    """The mean reward in the latest round of the arms that were tested in it, or NaN."""
    is_new: Flags
    """For each of the k leading arms, whether it has only just become a leader."""
    last_in_turn: Ids
    """The last arm to get the one pull that rotates among unbeaten arms when rounds are capped."""


@inline
def _keep(row: Array, least: Floats, level: float) -> None:
    if row.size > 1:  # A single value stands for all columns.
        pack(row, least, "<", level, row)


@kernel
def drop_for_good(state: PairwiseState, level: float, scratch: Floats) -> None:
    """Remove the arms that are beaten for good from each trial's arrays. Leading arms stay."""
    wealth = state.wealth
    for trial in range(state.running.size):
        if not state.running[trial]:
            continue
        leaders, least = wealth.leaders[trial], scratch[: wealth.sizes[trial]]
        find_least(wealth.safe[trial], least.size, least)
        for leader in leaders:
            least[leader] = -math.inf
        kept = count(least, "<", level)
        if kept > _MOST_KEPT * least.size:
            continue
        wealth.sizes[trial] = kept
        _keep(state.arms[trial], least, level)
        _keep(state.scales[trial], least, level)
        _keep(state.totals.pulls[trial], least, level)
        _keep(state.totals.sums[trial], least, level)
        for slot in range(leaders.size):
            leaders[slot] = count(least[: leaders[slot]], "<", level)
            _keep(wealth.with_margin[trial, slot], least, level)
            _keep(wealth.safe[trial, slot], least, level)


@kernel
def find_columns(results: PullRound, kept: Ids, sizes: Counts, column_of: Ids, out: Ids) -> None:
    """Write the column of each arm in a round to `out`. `column_of` is scratch space."""
    for trial in range(sizes.size):
        start, stop = np.uint64(results.offsets[trial]), np.uint64(results.offsets[trial + 1])
        for column in range(sizes[trial] if start < stop else 0):
            column_of[np.uint32(kept[trial, column])] = column
        for entry in range(start, stop):
            out[entry] = column_of[np.uint32(results.arms[entry])]
