"""A trial's totals: how they start, grow, and move to another lane."""

from typing import Any

from fastbandit.kernels.runtime.compiler import inline, portable, scalar
from fastbandit.kernels.runtime.types import Word
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.lanes import MOST_LANES, Lanes, place


@inline
def _is_kept(lanes: Lanes, column: int) -> bool:
    """Whether a column carries anything from one step to the next."""
    uses = lanes.counts[at.SETTINGS, at.USES]
    if column >= at.ARM_MEMORY:
        return bool(uses & at.USES_MEMORY)
    if column == at.SQUARES:
        return bool(uses & at.USES_VARIANCE)
    if column == at.RATIOS:
        return bool(uses & at.USES_SHARES)
    if column == at.INDICES:
        return bool(uses & at.HAS_LOCAL_INDEX)
    if column == at.REQUESTED:
        return bool(uses & at.USES_ALLOCATE)
    return column <= at.SUMS


@inline
def note_all_changed(lanes: Lanes) -> None:
    """Leave all that is kept across arms too far behind to catch up."""
    lanes.counts[at.SETTINGS, at.CHANGES] += 2 * MOST_LANES


@scalar
def clear(lanes: Lanes, lane: int, stream: int) -> None:
    """Give a lane to a new trial."""
    counts, columns = lanes.counts, lanes.columns
    for row in range(at.TRIAL, at.COUNT_ROWS):
        counts[row, lane] = 0
    for row in range(at.TRIAL, at.NUMBER_ROWS):
        lanes.numbers[row, lane] = 0.0
    counts[at.STREAM, lane], counts[at.RIVAL, lane] = stream, at.NO_ARM
    for column in range(at.HIGHEST):
        if _is_kept(lanes, column):
            for arm in range(counts[at.SETTINGS, at.N]):
                columns[column, place(lanes, arm, lane)] = 1.0 if column == at.RATIOS else 0.0
    note_all_changed(lanes)


@inline
def move(lanes: Lanes, source: int, lane: int) -> None:
    """Move a trial from one lane to another."""
    counts, columns = lanes.counts, lanes.columns
    for row in range(at.TRIAL, at.COUNT_ROWS):
        counts[row, lane] = counts[row, source]
    for row in range(at.TRIAL, at.NUMBER_ROWS):
        lanes.numbers[row, lane] = lanes.numbers[row, source]
    for column in range(at.HIGHEST):
        if column == at.SDS or _is_kept(lanes, column):
            for arm in range(counts[at.SETTINGS, at.N] + 1):
                columns[column, place(lanes, arm, lane)] = columns[
                    column, place(lanes, arm, source)
                ]


@inline
def add_pulls(lanes: Lanes, entry: Word, pulls: float, total: float) -> None:
    """Count pulls of one arm, whose rewards have been multiplied by the sign."""
    columns = lanes.columns
    pulls, total = columns[at.PULLS, entry] + pulls, columns[at.SUMS, entry] + total
    columns[at.PULLS, entry], columns[at.SUMS, entry] = pulls, total
    columns[at.MEANS, entry] = total / pulls


@portable
def squares_between(pulls: Any, mean: Any, more_pulls: Any, more_sum: Any) -> Any:
    """What joining two groups of pulls adds to their squared deviations (Chan et al., 1979)."""
    distance = more_sum / more_pulls - mean
    return distance * distance * (pulls * more_pulls / (pulls + more_pulls))


@inline
def add_squares(lanes: Lanes, entry: Word, pulls: float, total: float, squares: float) -> None:
    """Before `add_pulls`: count the same pulls' squared deviations from their own mean."""
    columns = lanes.columns
    between = squares_between(columns[at.PULLS, entry], columns[at.MEANS, entry], pulls, total)
    columns[at.SQUARES, entry] += squares + between
