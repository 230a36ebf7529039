"""The state of the trials that are simulated side by side. A trial's slot is called its *lane*."""

import numpy as np
from numba import float64, int64

from fastbandit.kernels.runtime.compiler import inline, scalar
from fastbandit.kernels.runtime.types import Array, Counts, Floats
from fastbandit.kernels.sampling.laws import squares_between
from fastbandit.kernels.sampling.words import uniform, word
from fastbandit.kernels.selection import wide_tree
from fastbandit.kernels.trials import NO_ARM
from fastbandit.rules.engine import by, use
from fastbandit.rules.engine.record import Record, Table

MOST_LANES = JOURNAL_SIZE = 64
ARM_SLOTS, TRIAL_SLOTS = 4, 8
NOTHING_SEEN = -(2**62)

COST_ROW, RIVAL_ROW = range(2)
"""The two kinds of cached comparison with the leading arm: likelihood ratios, challenger scores."""

# Where each purpose's words start in a trial's stream.
UNIFORM_WORDS, POSTERIOR_WORDS, TIE_WORDS, PAIR_TIE_WORDS = (it << 60 for it in (1, 2, 3, 6))
_RANKING_SHIFT = 60  # `by.COST` draws no ties, and leaves its words to `PAIR_TIE_WORDS`.


class Lanes(Record):
    """The settings, arm totals and scratch space of the trials that are simulated side by side.

    A trial's slot is its *lane*. Rewards are in their own units, less the offset, times the sign.
    """

    whole_settings, real_settings = Table(int64), Table(float64)
    lane_counts, lane_numbers = Table(int64, MOST_LANES), Table(float64, MOST_LANES)
    whole_columns, columns = Table(int64, None), Table(float64, None)
    leader_rows = Table(float64, None)  # Leaders' costs and rival indices against each arm.

    # What all lanes share.
    n: int = whole_settings.entry()
    k: int = whole_settings.entry()
    uses: int = whole_settings.entry()
    gaussian: int = whole_settings.entry()
    epsilon: float = real_settings.entry()
    sign: float = real_settings.entry()
    worst: float = real_settings.entry()
    span: float = real_settings.entry()
    per_span: float = real_settings.entry()
    shared_sd: float = real_settings.entry()  # 0 if the arms' sds differ.
    fields: int = whole_settings.entry()  # The address of what the rule reads from `self`.
    stride: int = whole_settings.entry()  # The lanes that there is room for.
    length: int = whole_settings.entry()  # The length of a column.
    carried: Counts = whole_settings.entries(16)  # The `columns` that last from step to step.
    carried_count: int = whole_settings.entry()
    active: int = whole_settings.entry()  # The lanes in play, which are the first ones.
    indexed: int = whole_settings.entry()  # Lanes in which only one arm's index is out of date.
    next_trial: int = whole_settings.entry()
    logged: int = whole_settings.entry()

    # The address of the rule's C function, and the arguments and the result of its last call.
    rule: int = whole_settings.entry()
    phase: int = whole_settings.entry()
    first: int = whole_settings.entry()
    last: int = whole_settings.entry()
    flags: int = whole_settings.entry()

    # A value for each lane.
    trial: Counts = lane_counts.entry()
    law_row: Counts = lane_counts.entry()  # The row of the law's means that the trial has.
    stream: Counts = lane_counts.entry()  # For the rule's own random choices, and for ties.
    pull_stream: Counts = lane_counts.entry()
    t: Counts = lane_counts.entry()
    round: Counts = lane_counts.entry()
    most_pulls: Counts = lane_counts.entry()
    most_rounds: Counts = lane_counts.entry()
    checkpoint: Counts = lane_counts.entry()
    uniforms_drawn: Counts = lane_counts.entry()
    leader: Counts = lane_counts.entry()
    leader_index: Floats = lane_numbers.entry()
    rival: Counts = lane_counts.entry()
    rival_index: Floats = lane_numbers.entry()
    glr: Floats = lane_numbers.entry()
    level: Floats = lane_numbers.entry()
    pair_leader: Counts = lane_counts.entry()  # The leader of the closest pair so far.
    pair_rival: Counts = lane_counts.entry()
    pair_index: Floats = lane_numbers.entry()
    pairs_tied: Floats = lane_numbers.entry()
    done: Counts = lane_counts.entry()
    choice: Counts = lane_counts.entry()
    second_choice: Counts = lane_counts.entry()
    requests: Counts = lane_counts.entry()  # The number of `requested_arms`.
    pulls_requested: Floats = lane_numbers.entry()
    trial_memory: Floats = lane_numbers.entries(TRIAL_SLOTS)

    # A value for each arm and lane, at `place`. Across trials, the pulls, the mean and the squared
    # deviations of the arm that was pulled last are repeated as those of arm n.
    pulls: Floats = columns.entry()
    means: Floats = columns.entry()
    squares: Floats = columns.entry()
    sums: Floats = columns.entry()
    sds: Floats = columns.entry()
    indices: Floats = columns.entry()
    posterior: Floats = columns.entry()
    upper: Floats = columns.entry()
    lower: Floats = columns.entry()
    shares: Floats = columns.entry()
    ratios: Floats = columns.entry()  # Each optimal share over the leader's, or 0 at first.
    next_noise: Floats = columns.entry()  # Across arms: for an arm's next pull, or 0 if not drawn.
    requested: Floats = columns.entry()
    requested_arms: Counts = whole_columns.entry()
    arm_memory: Floats = columns.entries(ARM_SLOTS)
    is_leading: Floats = columns.entries(2)  # By mean and by index: 1 for the first k arms.
    leading_arms: Counts = whole_columns.entries(2)  # The first k arms, in order.
    tie_bits: Counts = whole_columns.entry()
    spare: Floats = columns.entry()

    # Across arms: the changes so far, and the trees and rows that follow them (see `changes`).
    work: int = whole_settings.entry()
    changes: int = whole_settings.entry()
    journal: Counts = whole_settings.entries(JOURNAL_SIZE)
    indices_seen: int = whole_settings.entry()
    first_parent: int = whole_settings.entry()
    tree_seen: Counts = whole_settings.entries(by.COUNT)
    tree_leader: Counts = whole_settings.entries(by.COUNT)  # Whose row each tree was built on.
    tree_highest: Floats = columns.entries(by.COUNT)
    tree_ties: Counts = whole_columns.entries(by.COUNT)
    rows: int = whole_settings.entry()  # The `leader_rows` of each kind, or 0 across trials.
    current_row: Counts = whole_settings.entries(2)  # For each kind of row, as below.
    row_pulls: Floats = columns.entries(2)  # These three identify the leader that a row is for.
    row_mean: Floats = columns.entries(2)
    row_rest: Floats = columns.entries(2)
    row_seen: Counts = whole_columns.entries(2)
    row_of_arm: Counts = whole_columns.entries(2)  # The row that an arm had when it last led.

    def __init__(self, n: int, uses: int, stride: int, rows: int = 0) -> None:
        """Allocate state for `stride` trials, or for one that caches `rows` leading arms' data."""
        nodes = wide_tree.node_count(n)
        length = max(wide_tree.padded((n + 1) * stride), nodes)
        super().__init__(length, more_columns=2 * max(rows, 1))
        self.n, self.uses, self.stride, self.length, self.rows = n, uses, stride, length, rows
        self.first_parent, self.current_row[RIVAL_ROW] = wide_tree.first_parent(n), RIVAL_ROW
        self.indices_seen = self.tree_seen[:] = NOTHING_SEEN
        names = [name for name, bit in _CARRIED.items() if uses & bit or not bit]
        carried = np.r_[*(vars(Lanes)[name].index for name in names)]
        self.carried[: carried.size], self.carried_count = carried, carried.size
        self.tree_highest[by.MEAN if rows else by.SCORE :, :nodes] = np.nan
        if rows:
            for table in (self.columns, self.leader_rows):
                table[:, n : wide_tree.padded(n)] = np.nan
            self.is_leading[:] = self.leading_arms[:] = self.row_of_arm[:] = 0
            self.row_seen[:, :rows], self.row_pulls[:, :rows] = 0, np.nan

    def take_trials(self, source: "Lanes", first: int, count: int) -> None:
        """Copy the state of `count` running trials from `source`, starting at its slot `first`."""
        self.lane_counts[:, :count] = source.lane_counts[:, first : first + count]
        self.lane_numbers[:, :count] = source.lane_numbers[:, first : first + count]
        carried, self.active = self.carried[: self.carried_count], count
        for lane in range(count):
            values = source.columns[carried, first + lane : self.n * source.stride : source.stride]
            self.columns[carried, lane : self.n * self.stride : self.stride] = values


_CARRIED = {
    "sds": 0, "pulls": 0, "means": 0, "sums": 0, "squares": use.VARIANCE, "ratios": use.SHARES,
    "indices": use.LOCAL_INDEX, "requested": use.ALLOCATE, "arm_memory": use.MEMORY,
    "next_noise": use.ACROSS_ARMS,
}  # fmt: skip
"""The per-arm arrays kept between steps, each with the feature bit that needs it (0: always)."""
_LANE_COUNTS, _LANE_NUMBERS = Lanes.lane_counts.size, Lanes.lane_numbers.size


@inline
def place(lanes: Lanes, arm: int, lane: int) -> int:
    """Return the index of an arm's value, for the trial in slot `lane`, in a flat per-arm array."""
    return arm * lanes.stride + lane


@inline
def copy(values: Array, out: Array, start: int, size: int) -> None:
    """Write the first `size` values to `out`, from `start` on."""
    for i in range(size):
        out[start + i] = values[i]


@inline
def note_all_changed(lanes: Lanes) -> None:
    """Mark all cached per-arm values as out of date, so that each is recomputed."""
    lanes.changes += 2 * JOURNAL_SIZE


@scalar
def clear(lanes: Lanes, lane: int, stream: int) -> None:
    """Reset the totals and memory in the slot `lane`, for a new trial with the seed `stream`."""
    for row in range(_LANE_COUNTS):
        lanes.lane_counts[row][lane] = 0
    for row in range(_LANE_NUMBERS):
        lanes.lane_numbers[row][lane] = 0.0
    lanes.stream[lane], lanes.rival[lane] = stream, NO_ARM
    for i in range(1, lanes.carried_count):  # The first has the sds, which stay.
        column = lanes.columns[lanes.carried[i]]
        for arm in range(lanes.n):
            column[place(lanes, arm, lane)] = 0.0
    note_all_changed(lanes)


@inline
def move(lanes: Lanes, source: int, lane: int) -> None:
    """Move a running trial's state from the slot `source` to the slot `lane`."""
    for row in range(_LANE_COUNTS):
        lanes.lane_counts[row][lane] = lanes.lane_counts[row][source]
    for row in range(_LANE_NUMBERS):
        lanes.lane_numbers[row][lane] = lanes.lane_numbers[row][source]
    for i in range(lanes.carried_count):
        column = lanes.columns[lanes.carried[i]]
        for arm in range(lanes.n + 1):
            column[place(lanes, arm, lane)] = column[place(lanes, arm, source)]


@inline
def add_pulls(lanes: Lanes, entry: int, pulls: float, total: float) -> None:
    """Add pulls and their reward sum (already times the sign) to an arm's totals and mean."""
    pulls, total = lanes.pulls[entry] + pulls, lanes.sums[entry] + total
    lanes.pulls[entry], lanes.sums[entry], lanes.means[entry] = pulls, total, total / pulls


@inline
def add_squares(lanes: Lanes, entry: int, pulls: float, total: float, squares: float) -> None:
    """Add new pulls' squared deviations to an arm's total. Call this before `add_pulls`."""
    between = squares_between(lanes.pulls[entry], lanes.means[entry], pulls, total)
    lanes.squares[entry] += squares + between


@inline
def first_tie_word(ranking: int) -> int:
    """Return where the random numbers that break a ranking's ties start, in a trial's sequence."""
    return TIE_WORDS + (ranking << _RANKING_SHIFT)


@inline
def tie_to_take(stream: int, index: int, tied: float) -> int:
    """Return the position, from 0, of a uniformly drawn winner among `tied` arms."""
    return int(np.int32(uniform(word(np.uint64(stream), np.uint64(index))) * tied))
