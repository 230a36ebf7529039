"""The bets of each arm against each leader on shared items, a block of items at a time.

On such items PairwiseRacing's guarantee rests on this file, and on `carry_over`. Rewards are in
standard units, so that a difference between bounded ones lies in [-1, 1].
"""

import math
from typing import NamedTuple

from fastbandit.kernels.runtime.compiler import inline, reduction, scalar
from fastbandit.kernels.runtime.elementary import log
from fastbandit.kernels.runtime.types import Floats

LONGEST_BLOCK = 256
# With these two, an item's factor lies between 1/10 and 9, and a block's within a double's range.
_MOST_AT_RISK = 0.9
_MOST_STAKE = 4.0
_CERTAIN = 1e3  # More than any level.
_ROUNDING = 1e-9


class Claim(NamedTuple):
    """That an arm leads by the margin or more. A bet is against it."""

    margin: float
    items: float
    """How many there are. It may be infinite."""
    seen: float
    lead: float
    """The sum of the leader's reward less the arm's, over the items that were seen."""


@inline
def ceiling_under(claim: Claim) -> float:
    """If the claim is true, the differences on the unseen items average at most this."""
    if claim.items == math.inf:
        return -claim.margin
    return (-claim.margin * claim.items - claim.lead) / (claim.items - claim.seen)


@reduction
def _product(leader: Floats, arm: Floats, stake: float, ceiling: float) -> float:
    product, base = 1.0, 1.0 - stake * ceiling
    for i in range(arm.size):
        product *= base + stake * (leader[i] - arm[i])
    return product


@reduction
def _self_normalised(leader: Floats, arm: Floats, stake: float, ceiling: float) -> float:
    total = 0.0
    for i in range(arm.size):
        gain = stake * (leader[i] - arm[i] - ceiling)
        total += gain - 0.5 * gain * gain
    return total


@scalar
def log_bet(leader: Floats, arm: Floats, stake: float, ceiling: float, bounded: bool) -> float:
    """The log of a factor whose mean is at most 1, if the differences average at most `ceiling`.

    The stake is at least 0, and neither it nor the ceiling may have seen these rewards. Without
    bounds, each difference must be symmetric about its mean.
    """
    if not bounded:
        return _self_normalised(leader, arm, stake, ceiling)
    if ceiling < -1.0 - _ROUNDING:  # No rewards could do that.
        return _CERTAIN
    stake = min(stake, _MOST_AT_RISK / max(1.0 + ceiling, _MOST_AT_RISK / _MOST_STAKE))
    return log(_product(leader, arm, stake, ceiling))
