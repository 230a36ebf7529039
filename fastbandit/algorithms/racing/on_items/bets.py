"""The e-value of a block of shared items, for a leader and another arm.

Rewards are in standard units, so that a difference between bounded ones lies in [-1, 1].
"""

import math

from fastbandit.kernels.runtime.compiler import inline, reduction, scalar
from fastbandit.kernels.runtime.elementary import log
from fastbandit.kernels.runtime.types import Floats

LONGEST_BLOCK = 256
# With these two, an item's factor lies between 1/10 and 9, and a block's within a double's range.
_MOST_AT_RISK = 0.9
_MOST_STAKE = 4.0
_CERTAIN = 1e3  # More than any level.
_ROUNDING = 1e-9


@inline
def ceiling_under(margin: float, lead: float, seen: float, items: float) -> float:
    """If the arm leads by the margin or more, the unseen differences average at most this.

    `lead` is the sum of the leader's reward less the arm's, over the items that were seen.
    """
    return -margin if items == math.inf else (-margin * items - lead) / (items - seen)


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
def log_e_value(leader: Floats, arm: Floats, stake: float, ceiling: float, bounded: bool) -> float:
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
