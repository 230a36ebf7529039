"""The evidence that each arm is not ahead of the *leaders*, the k arms that now look best.

The evidence is a *log-wealth*: the log of a product of e-values, or bets. The guarantees of
PairwiseRacing and of the race on shared items rest on this file's rules for a change of leaders.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, internal, kernel
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Ids

NO_LEADER = -1

_MOST_PAIRS = 2 * 10**7  # Of an arm and a leader. Each has two sums.
_PAIRS_A_BATCH = 1 << 19
_PAIRS_FOR_THE_REST = 3  # An arm's other numbers take about as much memory as so many pairs.
_BEFORE_WITHDRAWALS = 0.95  # The share of delta used until an arm is withdrawn.


def check_pairs(name: str, n: int, k: int) -> None:
    """Raise ValueError if the n times k sums that compare arms with leaders would be too many."""
    if k < n and n * k > _MOST_PAIRS:
        raise ValueError(
            f"{name} keeps sums for each arm and leader, so n times k must be at most "
            f"{_MOST_PAIRS:,}, got {n:,} times {k:,}; on pulls, Racing and AnytimeRacing take more"
        )


def level_after(withdrawals: int, k: int, delta: float) -> float:
    """The log e-value needed to rule out an arm. It rises with each withdrawal of arms."""
    share = _BEFORE_WITHDRAWALS
    if withdrawals:
        share = (1 - _BEFORE_WITHDRAWALS) / (withdrawals * (withdrawals + 1))
    return math.log(k / (share * delta))


def most_trials(n: int, k: int) -> int:
    """How many trials a batch may have, so that their n times k sums take little memory."""
    return max(_PAIRS_A_BATCH // (n * (k + _PAIRS_FOR_THE_REST)), 1)


class Wealth(NamedTuple):
    """The k leading arms, each in a fixed *slot*, and each one's log e-value against every arm."""

    leaders: Ids
    """(trials, k) the arm in each of the k slots for the arms that now look best."""
    with_margin: Floats
    """(trials, k, n) the log e-value against "this arm is epsilon or more ahead of this leader"."""
    safe: Floats
    """(trials, k, n) a lower bound on the log e-values of a leader against an arm, both with the
    margin epsilon and without it. A change of leaders can pass it on."""
    sizes: Counts
    """For each trial, how many of the n columns are in use, as beaten arms may be removed."""
    shortfalls: Floats
    """(trials, n) the log e-value that is still needed to rule out each arm."""

    @staticmethod
    def at_start(trials: int, k: int, n: int) -> "Wealth":
        """The state before any data: no leading arms, and all log e-values 0."""
        leaders, sums = np.full((trials, k), NO_LEADER, np.int32), np.zeros((2, trials, k, n))
        return Wealth(leaders, sums[0], sums[1], np.full(trials, n), np.full((trials, n), math.inf))

    def share_beaten(self, level: float) -> Floats:
        """The fraction gathered of the evidence that rules out each arm. Leading arms get NaN."""
        shares = np.maximum(1 - self.shortfalls[0] / level, 0)
        shares[self.leaders[self.leaders != NO_LEADER]] = np.nan
        return shares


@inline
def _lower_to(values: Floats, ceilings: Floats, size: int) -> None:
    for i in range(size):
        values[i] = min(values[i], ceilings[i])


@inline
def _copy(values: Floats, out: Floats, size: int) -> None:
    for i in range(size):
        out[i] = values[i]


@internal
def carry_over(wealth: Wealth, trial: int, old: Ids) -> None:
    """When a trial's leading arms change from `old`, lower its log e-values so they stay valid."""
    new, with_margin, safe = wealth.leaders[trial], wealth.with_margin[trial], wealth.safe[trial]
    size = wealth.sizes[trial]
    first = -1  # The first slot that changes hands gathers the least over all that do.
    for slot in range(new.size):
        if old[slot] != new[slot] and first < 0:
            first = slot
        elif old[slot] != new[slot]:
            _lower_to(safe[first], safe[slot], size)
            _lower_to(with_margin[first], with_margin[slot], size)
    if first < 0:
        return
    for slot in range(new.size):  # A leader that stays falls to those that left.
        if old[slot] == new[slot]:
            _lower_to(safe[slot], safe[first], size)
            _lower_to(with_margin[slot], with_margin[first], size)
    for slot in range(new.size):
        if old[slot] == new[slot]:
            _lower_to(safe[first], safe[slot], size)
    for slot in range(new.size):  # A new one starts at the least safe log-wealth.
        if old[slot] != new[slot]:
            _copy(safe[first], with_margin[slot], size)
            _copy(safe[first], safe[slot], size)


@kernel
def change_leaders(wealth: Wealth, old: Ids) -> None:
    """In every trial, pass the log e-values against each arm from the old leaders to the new."""
    for trial in range(old.shape[0]):
        carry_over(wealth, trial, old[trial])


@internal
def find_least(sums: Floats, size: int, out: Floats) -> None:
    """For each of the first `size` arms, write the minimum over the k rows of `sums` to `out`."""
    _copy(sums[0], out, size)
    for slot in range(1, sums.shape[0]):
        _lower_to(out, sums[slot], size)


@kernel
def find_shortfalls(wealth: Wealth, level: float, gone: Flags, running: Flags) -> None:
    """Find the log e-value still needed to rule out each arm, and stop trials that need none."""
    for trial in range(running.size):
        if not running[trial]:
            continue
        shortfalls, is_gone, unbeaten = wealth.shortfalls[trial], gone[trial], 0
        find_least(wealth.with_margin[trial], wealth.sizes[trial], shortfalls)
        for leader in wealth.leaders[trial]:
            shortfalls[leader] = level
        for arm in range(wealth.sizes[trial]):
            lacking = max(level - shortfalls[arm], 0.0)
            shortfalls[arm] = 0.0 if is_gone[arm] else lacking
            unbeaten += shortfalls[arm] != 0
        running[trial] = unbeaten > 0
