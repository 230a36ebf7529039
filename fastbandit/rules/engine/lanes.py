"""Where the trials in play keep their numbers: in three arrays, at places that are named here."""

from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline
from fastbandit.kernels.runtime.types import Counts, Floats, Word
from fastbandit.kernels.selection import wide_tree

MOST_LANES = 64
ARMS_A_PASS = 4  # Over the lanes, so that a running best stays in registers for a while.
ARM_SLOTS, TRIAL_SLOTS = 4, 8

BY_MEAN, BY_INDEX, BY_RIVAL_INDEX, BY_COST, BY_SCORE = range(5)
"""The rankings of the arms. Each is added to the names below that say "for each ranking"."""
RANKINGS, NO_RANKING = BY_SCORE + 1, -1

# The rows of `counts`. The first three are shared, and each other has a value for each lane.
(
    SETTINGS, FIELDS, JOURNAL, TRIAL, STREAM, T, ROUND, MOST_PULLS, MOST_ROUNDS, CHECKPOINT,
    REWARDS_DRAWN, UNIFORMS_DRAWN, LEADER, RIVAL, PAIR_LEADER, PAIR_RIVAL, DONE, CHOICE,
    SECOND_CHOICE, REQUESTS,
) = range(20)  # fmt: skip
COUNT_ROWS = REQUESTS + 1

# The places in its row of `SETTINGS`.
N, K, STRIDE, LENGTH, ACTIVE, IS_GAUSSIAN, USES, NEXT_TRIAL, LOGGED, FIRST_PARENT = range(10)
RULE, PHASE, FIRST, LAST, FLAGS = range(10, 15)
"""The address of the rule's C function, and its last call."""
INDEXED = 15
"""Across trials, so many lanes have all indices but that of the arm that was pulled last."""
CHANGES, INDICES_SEEN, ROWS, COST_COLUMN, RIVAL_COLUMN, WORK = range(16, 22)
"""Across arms: the changes so far, of which `JOURNAL` has the last, and what follows them."""
TREE_SEEN, TREE_LEADER = 22, 22 + RANKINGS
"""For each ranking: the changes that its tree has seen, and for which leader."""
NOTHING_SEEN = -(2**62)

# The rows of `numbers`, after its own `SETTINGS` and `FIELDS`.
(
    GLR, LEVEL, LEADER_INDEX, RIVAL_INDEX, PAIR_INDEX, PAIRS_TIED, PULLS_REQUESTED, TRIAL_MEMORY,
) = range(TRIAL, TRIAL + 8)  # fmt: skip
NUMBER_ROWS = TRIAL_MEMORY + TRIAL_SLOTS

EPSILON, WORST, SPAN, PER_SPAN, SIGN, SHARED_SD = range(6)
"""The places in its row of `SETTINGS`. The last is 0 if the arms' sds differ."""

# The rows of `columns`. Each has arm a's value for a lane at a * stride + lane. Across trials, the
# first three repeat as arm n the arm that was pulled last. `SQUARES` sums the squared deviations.
(
    PULLS, MEANS, SQUARES, SUMS, SDS, INDICES, VALUES, SPARE, TIE_BITS, IN_TOP, IN_LEAD, TOP_ARMS,
    LEAD_ARMS, COSTS, POSTERIOR, UPPER, LOWER, SHARES, RATIOS, REQUESTED, REQUESTED_ARMS,
    ARM_MEMORY,
) = range(22)  # fmt: skip
HIGHEST = ARM_MEMORY + ARM_SLOTS
TREE_TIES = HIGHEST + RANKINGS
"""For each ranking, the nodes of its tree."""
COST_KEYS, RIVAL_KEYS, FIRST_ROW = (TREE_TIES + RANKINGS + 5 * i for i in range(3))
"""Across arms, `ROWS` columns keep the costs of leaders, and as many again their rival indices."""
KEY_PULLS, KEY_MEAN, KEY_REST, ROW_SEEN, ROW_OF_ARM = range(5)
"""Added to `COST_KEYS` or `RIVAL_KEYS`: what each such row is for, and where to look first.

The last two hold whole numbers' bits, as do `TREE_TIES`, `TIE_BITS`, `TOP_ARMS` and `LEAD_ARMS`.
"""

# The bits of `USES`. What a rule does not use is not computed.
(
    USES_INDEX, USES_RIVAL, USES_SCORE, USES_ALLOCATE, USES_DONE, USES_LEADER, USES_TOP,
    USES_LEAD, USES_GLR, USES_COSTS, USES_POSTERIOR, USES_SHARES, USES_MEMORY, USES_RANDOM,
    USES_LEVEL, USES_BOUNDS, USES_PAIRS, USES_VARIANCE, HAS_LOCAL_INDEX, HAS_LOCAL_RIVAL_INDEX,
    ACROSS_ARMS, FOR_AN_ARM,
) = (1 << bit for bit in range(22))  # fmt: skip
"""A *local* index reads only its own arm's totals, and a local rival index also the leader's.

The last bit is for a state that has been made for one arm.
"""

INDEX_PHASE, REFRESH_PHASE, RIVAL_PHASE, SCORE_PHASE, CHOOSE_PHASE, ALLOCATE_PHASE, LEVEL_PHASE = (
    range(1, 8)
)
"""Choosing and allocating start by asking `done`."""

FAULT, READ_OTHER_ARM = 1, 2
"""The low bits of what a phase returns. Each of the next `LINE_BITS` marks a fault's line."""
FIRST_LINE_BIT, LINE_BITS = 2, 61

DRAWS_TAKEN, DREW_OWN, DREW_OTHER = 1, 1, 2
"""The place after those flags, and its bits: which of the step's draws a method has had."""

NO_ARM = -1

# A trial's words for each purpose, apart from each other.
REWARD_WORDS, UNIFORM_WORDS, POSTERIOR_WORDS, PAIR_TIES, TIES = (
    purpose << 60 for purpose in (0, 1, 2, 6, 3)
)
_CACHE_LINE = 64


class Lanes(NamedTuple):
    """The three arrays. Means are in the rewards' units, less the offset and times the sign."""

    counts: Counts
    numbers: Floats
    columns: Floats


def empty_lanes(n: int, stride: int, rows: int = 0) -> Lanes:
    """Room for `stride` trials or, with `rows`, across arms. A column takes memory once used."""
    nodes = wide_tree.node_count(n)
    length = max(wide_tree.padded((n + 1) * stride), nodes)
    counts = np.zeros((COUNT_ROWS, MOST_LANES), dtype=np.int64)
    counts[SETTINGS, [N, STRIDE, LENGTH, ROWS]] = n, stride, length, rows
    counts[SETTINGS, [COST_COLUMN, RIVAL_COLUMN]] = COSTS, VALUES
    counts[SETTINGS, [INDICES_SEEN, *range(TREE_SEEN, TREE_LEADER)]] = NOTHING_SEEN
    counts[SETTINGS, FIRST_PARENT] = wide_tree.first_parent(n)
    size = (FIRST_ROW + 2 * rows) * length
    memory = np.empty(size + _CACHE_LINE)
    columns = memory[-memory.ctypes.data % _CACHE_LINE // 8 :][:size].reshape(-1, length)
    columns[HIGHEST if rows else HIGHEST + BY_SCORE : TREE_TIES, :nodes] = np.nan
    if rows:
        columns[:, n : wide_tree.padded(n)] = np.nan
        columns[IN_TOP : LEAD_ARMS + 1] = 0.0
        for keys in (COST_KEYS, RIVAL_KEYS):
            columns[keys : keys + ROW_OF_ARM + 1] = 0.0
            columns[keys + KEY_PULLS, :rows] = np.nan
    return Lanes(counts, np.zeros((NUMBER_ROWS, MOST_LANES)), columns)


@inline
def place(lanes: Lanes, arm: int, lane: int) -> Word:
    """Where a column has this arm's value for this lane."""
    return np.uint64(arm * lanes.counts[SETTINGS, STRIDE] + lane)


@inline
def copy(values: Floats, out: Floats) -> None:
    """Fill `out` from the start of `values`."""
    for i in range(out.size):
        out[i] = values[i]


@inline
def runs_of(lanes: Lanes) -> tuple[int, int, int]:
    """For stages that serve both layouts: the end of a column, and its runs' distance and width.

    A run has one arm's lanes or, across arms, some of the arms. The last may be cut by the end.
    """
    counts = lanes.counts
    end = counts[SETTINGS, N] * counts[SETTINGS, STRIDE]
    if counts[SETTINGS, USES] & ACROSS_ARMS:
        return end, MOST_LANES, MOST_LANES
    return end, counts[SETTINGS, STRIDE], counts[SETTINGS, ACTIVE]


@inline
def lane_in_run(lanes: Lanes, i: int) -> Word:
    """Whose is the i-th entry of a run."""
    return np.uint64(0 if lanes.counts[SETTINGS, USES] & ACROSS_ARMS else i)
