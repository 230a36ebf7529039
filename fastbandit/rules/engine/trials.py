"""The start and the end of trials. The lanes in play are always the first ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbandit.kernels.runtime.compiler import inline, stage
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.lanes import Lanes, place
from fastbandit.rules.engine.step import clear, is_kept, score

FINISHED, PULL_LIMIT, ROUND_LIMIT = range(3)
RUNNING = -1

MORE_TO_DO, ALL_DONE, FAILED = range(3)
"""Why a loop has returned."""

WORK_A_CALL = 1 << 21
"""Arms times lanes times steps, after which a loop returns: some hundredths of a second."""


class TrialBatch(NamedTuple):
    """The trials to play, and room for how they end."""

    streams: Counts
    most_pulls: int
    most_rounds: int
    totals: Totals
    """Each trial's n arms in turn, as in `scores`."""
    scores: Floats
    pulls: Counts
    rounds: Counts
    status: NDArray[np.uint8]
    log: Counts
    """Rows of (trial, arms, pulls) for each round, or none to keep no history."""


@inline
def status_before(batch: TrialBatch, lanes: Lanes, lane: int, pulls: int) -> int:
    """Whether a lane may go on to a round of so many pulls."""
    counts = lanes.counts
    done, rounds, spent = counts[at.DONE, lane], counts[at.ROUND, lane], counts[at.T, lane]
    status = PULL_LIMIT if pulls > batch.most_pulls - spent else RUNNING
    return FINISHED if done else ROUND_LIMIT if rounds >= batch.most_rounds else status


@inline
def count_rounds(lanes: Lanes, pulls: Counts) -> None:
    """Add a round of so many pulls to each lane's totals, unless it has none."""
    spent, rounds = lanes.counts[at.T], lanes.counts[at.ROUND]
    for lane in range(lanes.counts[at.SETTINGS, at.ACTIVE]):
        spent[lane] += pulls[lane]
        rounds[lane] += 1 if pulls[lane] else 0


@inline
def log_round(batch: TrialBatch, lanes: Lanes, lane: int, arms: int, pulls: int) -> None:
    """Add a round to the log, if there is one and the round has pulls."""
    counts, log = lanes.counts, batch.log
    if log.size and pulls:
        row = counts[at.SETTINGS, at.LOGGED]
        log[row, 0], log[row, 1], log[row, 2] = counts[at.TRIAL, lane], arms, pulls
        counts[at.SETTINGS, at.LOGGED] = row + 1


@inline
def log_is_full(batch: TrialBatch, lanes: Lanes) -> bool:
    """Whether one more step, with each lane's opening round, might not fit."""
    return 0 < batch.log.shape[0] < lanes.counts[at.SETTINGS, at.LOGGED] + 2 * at.MOST_LANES


@stage
def start_next(batch: TrialBatch, lanes: Lanes) -> bool:
    """Give the next trial a lane, the last in play, unless there is no trial or no lane left."""
    settings = lanes.counts[at.SETTINGS]
    lane, trial = settings[at.ACTIVE], settings[at.NEXT_TRIAL]
    if lane == settings[at.STRIDE] or trial == batch.streams.size:
        return False
    clear(lanes, lane, trial, batch.streams)
    settings[at.ACTIVE], settings[at.NEXT_TRIAL] = lane + 1, trial + 1
    return True


@stage
def finish(rule: int, batch: TrialBatch, lanes: Lanes, lane: int, status: int) -> bool:
    """Write out a lane's trial, and move the last lane here. Return whether all went well."""
    counts, columns = lanes.counts, lanes.columns
    n, last = counts[at.SETTINGS, at.N], counts[at.SETTINGS, at.ACTIVE] - 1
    trial = counts[at.TRIAL, lane]
    if counts[at.T, lane] and not score(rule, lanes, lane):
        return False
    batch.pulls[trial], batch.rounds[trial] = counts[at.T, lane], counts[at.ROUND, lane]
    batch.status[trial] = status
    for arm in range(n if counts[at.T, lane] else 0):
        source, entry = place(lanes, arm, lane), trial * n + arm
        batch.totals.pulls[entry] = columns[at.PULLS, source]
        batch.totals.sums[entry] = columns[at.SUMS, source]
        batch.scores[entry] = columns[at.VALUES, source]

    counts[at.SETTINGS, at.ACTIVE] = last
    for row in range(at.TRIAL, at.COUNT_ROWS):
        counts[row, lane] = counts[row, last]
    for row in range(at.GLR, at.NUMBER_ROWS):
        lanes.numbers[row, lane] = lanes.numbers[row, last]
    for column in range(at.COLUMN_ROWS if lane < last else 0):
        if is_kept(lanes, column):
            for arm in range(n + 1):
                columns[column, place(lanes, arm, lane)] = columns[column, place(lanes, arm, last)]
    return True


@stage
def finish_ended(rule: int, batch: TrialBatch, lanes: Lanes, statuses: Counts) -> bool:
    """Finish each lane that is not `RUNNING`, from the last, so that none moves before its turn."""
    for lane in range(lanes.counts[at.SETTINGS, at.ACTIVE] - 1, -1, -1):
        if statuses[lane] != RUNNING and not finish(rule, batch, lanes, lane, statuses[lane]):
            return False
    return True
