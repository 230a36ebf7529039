"""Where the trials in play keep their numbers: in three arrays, at places that are named here."""

from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, view
from fastbandit.kernels.runtime.types import Counts, Floats, Word

MOST_LANES = 64
ARM_SLOTS, TRIAL_SLOTS = 4, 8

# The rows of `counts`. The first two are shared, and each other has a value for each lane.
(
    SETTINGS, FIELDS, TRIAL, STREAM, T, ROUND, REWARDS_DRAWN, UNIFORMS_DRAWN,
    BEST, LEADER, RIVAL, PICKED, DONE, CHOICE, SECOND_CHOICE, REQUESTS,
) = range(16)  # fmt: skip
COUNT_ROWS = REQUESTS + 1
(
    N, K, STRIDE, ACTIVE, IS_GAUSSIAN, USES, NEXT_TRIAL, LOGGED, INDEXED, PHASE,
    FIRST_LANE, LAST_LANE, FLAGS,
) = range(13)  # fmt: skip
"""The places in its row of `SETTINGS`. The first `INDEXED` lanes have all indices but one."""

# The rows of `numbers`, after its own `SETTINGS` and `FIELDS`.
GLR, LEVEL, LEADER_INDEX, RIVAL_INDEX, PICKED_VALUE, PULLS_REQUESTED, TRIAL_MEMORY = range(2, 9)
NUMBER_ROWS = TRIAL_MEMORY + TRIAL_SLOTS
EPSILON, WORST, SPAN, PER_SPAN, SIGN, SHARED_SD = range(6)
"""The places in its row of `SETTINGS`. The last is 0 if the arms' sds differ."""

# The rows of `columns`. Each has arm a's value for a lane at a * stride + lane, but for `SDS`.
# As arm n, `PULLS` and `MEANS` repeat those of the arm that was pulled last.
(
    PULLS, SUMS, MEANS, SDS, INDICES, VALUES, SPARE, IN_TOP, TOP_ARMS, IN_LEAD, COSTS, POSTERIOR,
    UPPER, LOWER, SHARES, RATIOS, REQUESTED, REQUESTED_ARMS, ARM_MEMORY,
) = range(19)  # fmt: skip
COLUMN_ROWS = ARM_MEMORY + ARM_SLOTS

# The bits of `USES`. What a rule does not use is not computed.
(
    USES_INDEX, USES_RIVAL, USES_SCORE, USES_ALLOCATE, USES_DONE, USES_LEADER, USES_TOP,
    USES_LEAD, USES_GLR, USES_COSTS, USES_POSTERIOR, USES_SHARES, USES_MEMORY,
    USES_RANDOM, USES_LEVEL, USES_BOUNDS, USES_PAIRS, HAS_LOCAL_INDEX,
) = (1 << bit for bit in range(18))  # fmt: skip
"""A *local* index reads only its own arm's totals, so only the pulled arm's has to be refreshed."""

INDEX_PHASE, REFRESH_PHASE, RIVAL_PHASE, CHOOSE_PHASE, ALLOCATE_PHASE, SCORE_PHASE, LEVEL_PHASE = (
    range(1, 8)
)
"""Choosing and allocating start by asking `done`."""

FAULT, READ_OTHER_ARM = 1, 2
"""The low bits of what a phase returns. Each of the next `LINE_BITS` marks a fault's line."""
FIRST_LINE_BIT, LINE_BITS = 2, 61

NO_ARM = -1

# A trial's words for each purpose, apart from each other.
REWARD_WORDS, UNIFORM_WORDS, POSTERIOR_WORDS, TOP_TIES, LEADER_TIES, RIVAL_TIES, PAIR_TIES = (
    purpose << 60 for purpose in range(7)
)


class Lanes(NamedTuple):
    """The three arrays. Means are in the rewards' units, less the offset and times the sign."""

    counts: Counts
    numbers: Floats
    columns: Floats


def empty_lanes(n: int, stride: int) -> Lanes:
    """Room for `stride` trials. A column takes memory only once it is used."""
    counts = np.zeros((COUNT_ROWS, MOST_LANES), dtype=np.int64)
    counts[SETTINGS, N], counts[SETTINGS, STRIDE] = n, stride
    return Lanes(
        counts, np.zeros((NUMBER_ROWS, MOST_LANES)), np.empty((COLUMN_ROWS, (n + 1) * stride))
    )


@view
def of_arm(lanes: Lanes, column: int, arm: int) -> Floats:
    """One arm's values in a column, for the lanes in play."""
    start = arm * lanes.counts[SETTINGS, STRIDE]
    return lanes.columns[column][start : start + lanes.counts[SETTINGS, ACTIVE]]


@inline
def place(lanes: Lanes, arm: int, lane: int) -> Word:
    """Where a column has this arm's value for this lane."""
    return np.uint64(arm * lanes.counts[SETTINGS, STRIDE] + lane)


@inline
def uses(lanes: Lanes, bits: int) -> bool:
    """Whether the rule uses any of these."""
    return lanes.counts[SETTINGS, USES] & bits != 0


@inline
def as_chance(mean: float, worst: float, per_span: float) -> float:
    """A mean of bounded rewards, on [0, 1]."""
    return min(max((mean - worst) * per_span, 0.0), 1.0)
