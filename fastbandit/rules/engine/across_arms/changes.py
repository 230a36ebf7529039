"""What a pull has changed.

The `JOURNAL` lists the arms that were pulled last. Whatever is kept from step to step notes how
many changes it has seen, and then catches up on those arms, or on all if there are too many.

A *row* has one leader's costs or rival indices for every arm. A few are kept, so a leader that
comes back, or has its next turn among k, finds its own again.
"""

import numpy as np

from fastbandit.kernels.runtime.compiler import inline
from fastbandit.kernels.runtime.intrinsics import row_of_wholes
from fastbandit.kernels.runtime.types import Word
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.lanes import MOST_LANES, Lanes

_ARMS_IN_THE_TIME_OF_ONE = 16  # In a pass over all of them.


@inline
def note_pull(lanes: Lanes, arm: int) -> None:
    """Add an arm to the journal."""
    changes = lanes.counts[at.SETTINGS, at.CHANGES]
    lanes.counts[at.JOURNAL, changes & (MOST_LANES - 1)] = arm
    lanes.counts[at.SETTINGS, at.CHANGES] = changes + 1


@inline
def changed_arm(lanes: Lanes, change: int) -> int:
    """The arm of one of the last changes."""
    return int(lanes.counts[at.JOURNAL, change & (MOST_LANES - 1)])


@inline
def is_far_behind(lanes: Lanes, seen: int) -> bool:
    """Whether what has seen so many changes is to be found again for all arms."""
    most = min(lanes.counts[at.SETTINGS, at.N] // _ARMS_IN_THE_TIME_OF_ONE + 2, MOST_LANES)
    return bool(lanes.counts[at.SETTINGS, at.CHANGES] - seen > most)


@inline
def take_row(lanes: Lanes, keys: int, rest: float) -> tuple[int, int]:
    """The leader's row and the changes that it has seen. The caller brings it up to date.

    A row goes by the leader's pulls and mean, and the `rest` of what its values depend on. If there
    is none yet, the one that has gone unused for longest gives way.
    """
    columns, leader = lanes.columns, np.uint64(lanes.counts[at.LEADER, 0])
    pulls, mean = columns[at.PULLS, leader], columns[at.MEANS, leader]
    seen = row_of_wholes(columns, keys + at.ROW_SEEN, 0, lanes.counts[at.SETTINGS, at.ROWS])
    last_rows = row_of_wholes(columns, keys + at.ROW_OF_ARM, 0, lanes.counts[at.SETTINGS, at.N])
    row = np.uint64(last_rows[leader])
    if not _is_for(lanes, keys, row, pulls, mean, rest):
        for other in range(seen.size):
            if _is_for(lanes, keys, np.uint64(other), pulls, mean, rest):
                row = np.uint64(other)
                break
            row = np.uint64(other) if seen[other] < seen[row] else row
        else:
            columns[keys + at.KEY_PULLS, row], columns[keys + at.KEY_MEAN, row] = pulls, mean
            columns[keys + at.KEY_REST, row], seen[row] = rest, at.NOTHING_SEEN
        last_rows[leader] = row
    before, seen[row] = seen[row], lanes.counts[at.SETTINGS, at.CHANGES]
    return int(np.int64(row)), before


@inline
def _is_for(lanes: Lanes, keys: int, row: Word, pulls: float, mean: float, rest: float) -> bool:
    return bool(
        (lanes.columns[keys + at.KEY_PULLS, row] == pulls)
        & (lanes.columns[keys + at.KEY_MEAN, row] == mean)
        & (lanes.columns[keys + at.KEY_REST, row] == rest)
    )
