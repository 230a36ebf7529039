"""The critical values of Racing's tests and of its final round. The guarantee rests on them.

A *score* is a sample mean's standardised error. Each critical value is set for U, the highest
upward score among some worse arms, and D, one better arm's downward score.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, internal, kernel
from fastbandit.kernels.runtime.intrinsics import bits_of_float, float_from_bits
from fastbandit.kernels.runtime.types import Floats

ROUGHLY, EXACTLY = 13, 30
"""The bisection steps that find a critical value to within 0.001, and to eight digits."""

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)  # For each half unit of an integral.
_NORMAL_REACH = 8.5  # The chance of a normal number beyond it is under 10^-17.
_SAFETY = 1e-7  # More than the relative error of the integrals.
_LADDER_SHIFT = np.uint64(49)  # Three bits of a double's mantissa are left.
_FIRST_RUNG = np.float64(1).view(np.uint64) >> _LADDER_SHIFT


@inline
def score_tail(z: float, normal_scores: bool) -> float:
    """A bound on P(a standardised error exceeds z): the normal tail, or else Chernoff's bound."""
    if normal_scores:
        return math.erfc(z / math.sqrt(2.0)) / 2.0
    return math.exp(-z * z / 2.0) if z > 0 else 1.0


@inline
def any_of(others: float, chance: float) -> float:
    """The probability that at least one of `others` independent events of this `chance` occurs."""
    return -math.expm1(others * math.log1p(-chance)) if chance < 1 else 1.0


@inline
def _density(z: float, normal_scores: bool) -> float:
    return math.exp(-z * z / 2.0) * (1.0 / math.sqrt(2.0 * math.pi) if normal_scores else z)


@internal
def _outside_circle(c: float, others: float, normal_scores: bool) -> float:
    """P(U₊² + D₊² > c²) + P(Z > c), for z-scores Z and D, and the highest U of `others` more."""
    tail, panels = score_tail(c, normal_scores), int(math.pi * c) + 1
    chance = 2.0 * tail + (1.0 - score_tail(0.0, normal_scores)) * any_of(others, tail)
    half = math.pi / (4.0 * panels)
    for panel in range(panels):
        for node in range(_NODES.size):
            turn = (2 * panel + 1 + _NODES[node]) * half
            down, up = c * math.sin(turn), c * math.cos(turn)
            passed = any_of(others, score_tail(up, normal_scores))
            chance += _WEIGHTS[node] * half * up * _density(down, normal_scores) * passed
    return chance


@internal
def _beyond_line(h: float, others: float, normal_scores: bool) -> float:
    """P(U + D > h), for a z-score D and the highest U of `others` more (Bechhofer's integral)."""
    reach = _NORMAL_REACH if normal_scores else 0.0
    chance, panels = score_tail(h + reach, normal_scores), int(2.0 * (h + 2.0 * reach)) + 1
    half = (h + 2.0 * reach) / (2.0 * panels)
    for panel in range(panels):
        for node in range(_NODES.size):
            down = (2 * panel + 1 + _NODES[node]) * half - reach
            passed = any_of(others, score_tail(h - down, normal_scores))
            chance += _WEIGHTS[node] * half * _density(down, normal_scores) * passed
    return chance if normal_scores else min(chance, others * math.exp(-h * h / 4.0))


@kernel
def solve_threshold(
    others: float, chance: float, normal_scores: bool, circle: bool, halvings: int
) -> float:
    """Bisect for the critical value exceeded with this `chance`: a test's, or the final round's."""
    low, high = 0.0, math.sqrt((4.0 - 2.0 * circle) * (math.log(others / chance) + 6.0))
    for _ in range(halvings):
        z = (low + high) / 2.0
        if circle:
            passed = _outside_circle(z, others, normal_scores)
        else:
            passed = _beyond_line(z, others, normal_scores)
        low, high = (low, z) if passed * (1.0 + _SAFETY) <= chance else (z, high)
    return high


@lru_cache(1 << 14)
def closing_threshold(others: int, chance: float, normal_scores: bool) -> float:
    """The final round's critical value against so many other arms, to eight digits."""
    return solve_threshold(float(others), chance, normal_scores, False, EXACTLY)


class Thresholds(NamedTuple):
    """A table of critical values for one error probability, each computed when first needed.

    Arm counts round up to a grid with every number to 16, and then eight steps to each doubling.
    """

    share: float
    normal_scores: bool
    circle: bool
    solved: Floats
    """Critical values by the rounded counts of arms to choose and of other arms, or NaN if not yet
    computed. Threads may share the table, as all would write the same number."""


@lru_cache(256)
def thresholds_for(share: float, normal_scores: bool, circle: bool, k: int, n: int) -> Thresholds:
    """The cached table of critical values at the error probability `share`, for k of n arms."""
    rungs = [8 * count.bit_length() + 1 for count in (k, n)]
    return Thresholds(share, normal_scores, circle, np.full(rungs, math.nan))


@inline
def on_ladder(count: float) -> float:
    """Round a count up to a grid with every number to 16, then eight steps to each doubling."""
    rung = ((bits_of_float(count) - np.uint64(1)) >> _LADDER_SHIFT) + np.uint64(1)
    return float_from_bits(rung << _LADDER_SHIFT)


@internal
def look_up(thresholds: Thresholds, places: int, others: int) -> float:
    """The critical value when `places` arms are still to be chosen, against `others` other arms."""
    k, rivals = on_ladder(float(places)), on_ladder(float(others))
    row = thresholds.solved[(bits_of_float(k) >> _LADDER_SHIFT) - _FIRST_RUNG]
    rung = (bits_of_float(rivals) >> _LADDER_SHIFT) - _FIRST_RUNG
    if math.isnan(row[rung]):
        share, normal_scores, circle, _ = thresholds
        halvings = int(np.int64(ROUGHLY))  # A constant would compile the kernel a second time.
        row[rung] = solve_threshold(rivals, share / k, normal_scores, circle, halvings)
    return float(row[rung])
