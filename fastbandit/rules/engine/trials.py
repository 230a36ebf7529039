"""The start and the end of trials. The lanes in play are always the first ones."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbandit.kernels.runtime.compiler import inline, scalar, stage
from fastbandit.kernels.runtime.types import Counts, Floats, Ids
from fastbandit.kernels.selection import wide_tree
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine import updates
from fastbandit.rules.engine.across_arms.ranking import draw_winner, tree_of
from fastbandit.rules.engine.lanes import Lanes, place
from fastbandit.rules.engine.stages import ask_rule

FINISHED, PULL_LIMIT, ROUND_LIMIT = range(3)
RUNNING = -1

MORE_TO_DO, ALL_DONE, FAILED = range(3)
"""Why a loop has returned."""

WORK_A_CALL = 1 << 21
"""Arms times lanes times steps, after which a loop returns: some hundredths of a second."""


class TrialBatch(NamedTuple):
    """The trials to play, and room for how they end."""

    streams: Counts
    limits: Counts
    """The most pulls and rounds: one row, or a row for each trial."""
    checkpoints: Counts
    sds: Floats
    """A row for each trial if they are redrawn, and otherwise none."""
    selected: Ids
    """(trials, checkpoints + 1, k) the answer at each checkpoint, and at the end."""
    any_size: bool
    """If so, an answer has the arms whose score is above 0, and is padded with `NO_ARM`."""
    memory: Floats
    """Each trial's first slots at the end, if any."""
    estimates: Floats
    """(trials, k) the means of the last of those."""
    pulls: Counts
    rounds: Counts
    status: NDArray[np.uint8]
    allocation: Counts
    """(trials, n), or no rows."""
    log: Counts
    """Rows of (trial, arms, pulls) for each round, or none to keep no history."""


@inline
def status_before(lanes: Lanes, lane: int, pulls: int) -> int:
    """Whether a lane may go on to a round of so many pulls, if its next checkpoint were the end."""
    counts = lanes.counts
    status = PULL_LIMIT if pulls > counts[at.MOST_PULLS, lane] - counts[at.T, lane] else RUNNING
    status = ROUND_LIMIT if counts[at.ROUND, lane] >= counts[at.MOST_ROUNDS, lane] else status
    return FINISHED if counts[at.DONE, lane] else status


@inline
def count_rounds(lanes: Lanes, pulls: Counts) -> None:
    """Add a round of so many pulls to each lane's totals, unless it has none."""
    counts = lanes.counts
    for lane in range(counts[at.SETTINGS, at.ACTIVE]):
        counts[at.T, lane] += pulls[lane]
        counts[at.ROUND, lane] += 1 if pulls[lane] else 0


@inline
def log_round(log: Counts, lanes: Lanes, lane: int, arms: int, pulls: int) -> None:
    """Add a round to the log, if there is one and the round has pulls."""
    counts = lanes.counts
    if log.size and pulls:
        row = counts[at.SETTINGS, at.LOGGED]
        log[row, 0], log[row, 1], log[row, 2] = counts[at.TRIAL, lane], arms, pulls
        counts[at.SETTINGS, at.LOGGED] = row + 1


@inline
def log_is_full(log: Counts, lanes: Lanes) -> bool:
    """Whether one more step, with each lane's opening round, might not fit."""
    return bool(0 < log.shape[0] < lanes.counts[at.SETTINGS, at.LOGGED] + 2 * at.MOST_LANES)


@inline
def _aim_at(checkpoint: int, checkpoints: Counts, limits: Counts, lanes: Lanes, lane: int) -> None:
    counts = lanes.counts
    row = counts[at.TRIAL, lane] if limits.shape[0] > 1 else 0
    counts[at.CHECKPOINT, lane], counts[at.MOST_ROUNDS, lane] = checkpoint, limits[row, 1]
    is_the_end = checkpoint == checkpoints.size
    counts[at.MOST_PULLS, lane] = limits[row, 0] if is_the_end else checkpoints[checkpoint]


@stage
def start_next(batch: TrialBatch, lanes: Lanes) -> bool:
    """Give the next trial a lane, the last in play, unless there is no trial or no lane left."""
    counts = lanes.counts
    lane, trial = counts[at.SETTINGS, at.ACTIVE], counts[at.SETTINGS, at.NEXT_TRIAL]
    if lane == counts[at.SETTINGS, at.STRIDE] or trial == batch.streams.size:
        return False
    updates.clear(lanes, lane, batch.streams[trial])
    counts[at.TRIAL, lane] = trial
    for arm in range(counts[at.SETTINGS, at.N] if batch.sds.size else 0):
        lanes.columns[at.SDS, place(lanes, arm, lane)] = batch.sds[trial, arm]
    _aim_at(0, batch.checkpoints, batch.limits, lanes, lane)
    counts[at.SETTINGS, at.ACTIVE], counts[at.SETTINGS, at.NEXT_TRIAL] = lane + 1, trial + 1
    return True


@scalar
def score(lanes: Lanes, lane: int) -> bool:
    """Fill the start of `SPARE` with the scores of a lane's arms. Return whether all went well."""
    counts, columns = lanes.counts, lanes.columns
    n, uses = counts[at.SETTINGS, at.N], counts[at.SETTINGS, at.USES]
    has_stepped = counts[at.T, lane] > 0
    if has_stepped and uses & at.USES_SCORE:
        drawn = counts[at.UNIFORMS_DRAWN, lane]  # After a checkpoint, the trial goes on unmoved.
        went_well = ask_rule(lanes, at.SCORE_PHASE, lane, lane + 1)
        counts[at.UNIFORMS_DRAWN, lane] = drawn
        return went_well
    # The rule stopped for the arms that it saw as the best, so ties must fall as they did then.
    leads_by_mean = uses & (at.USES_LEADER | at.USES_INDEX) == at.USES_LEADER
    for arm in range(n):
        entry = place(lanes, arm, lane)
        mean = columns[at.MEANS, entry]
        if uses & at.USES_TOP:
            seen_as_best = columns[at.IN_TOP, entry] != 0
        else:
            seen_as_best = leads_by_mean and arm == counts[at.LEADER, lane]
        columns[at.SPARE, arm] = (
            (math.inf if seen_as_best else mean) if columns[at.PULLS, entry] else -math.inf
        )
    return True


@stage
def _answer(lanes: Lanes, lane: int, selected: Ids, any_size: bool) -> bool:
    """Write a lane's k arms with the highest scores at its checkpoint, and say if all went well."""
    if not score(lanes, lane):
        return False
    trial, checkpoint = lanes.counts[at.TRIAL, lane], lanes.counts[at.CHECKPOINT, lane]
    ranking, k = at.BY_SCORE, selected.shape[2]
    if any_size:
        for arm in range(k):
            selected[trial, checkpoint, arm] = (
                arm if lanes.columns[at.SPARE, arm] > 0 else at.NO_ARM
            )
        return True
    tree = tree_of(lanes, ranking, at.SPARE, 1.0)
    for leaf in range(lanes.counts[at.SETTINGS, at.N], tree.values.size):
        tree.values[leaf] = math.nan
    wide_tree.build(tree)
    for rank in range(k):
        arm = selected[trial, checkpoint, rank] = draw_winner(lanes, lane, ranking, rank, tree)
        if rank < k - 1:
            tree.values[arm] = math.nan
            wide_tree.update(tree, arm)
    return True


@stage
def pass_checkpoints(batch: TrialBatch, lanes: Lanes, lane: int, pulls: int) -> int:
    """Answer at each checkpoint that a round of so many pulls would pass, and give the status.

    If an answer fails, the lane ends here, and `finish` meets the same fault.
    """
    while True:
        status, checkpoint = status_before(lanes, lane, pulls), lanes.counts[at.CHECKPOINT, lane]
        if status != PULL_LIMIT or checkpoint == batch.checkpoints.size:
            return status
        if not _answer(lanes, lane, batch.selected, batch.any_size):
            return status
        _aim_at(checkpoint + 1, batch.checkpoints, batch.limits, lanes, lane)


@stage
def finish(batch: TrialBatch, lanes: Lanes, lane: int, status: int) -> bool:
    """Write out a lane's trial, and move the last lane here. Return whether all went well."""
    counts, columns, selected = lanes.counts, lanes.columns, batch.selected
    trial, checkpoint = counts[at.TRIAL, lane], counts[at.CHECKPOINT, lane]
    if not _answer(lanes, lane, selected, batch.any_size):
        return False
    for rank in range(selected.shape[2]):
        arm = selected[trial, checkpoint, rank]
        for later in range(checkpoint + 1, selected.shape[1]):
            selected[trial, later, rank] = arm
        entry = place(lanes, max(arm, 0), lane)
        batch.estimates[trial, rank] = (
            columns[at.MEANS, entry] if columns[at.PULLS, entry] else -math.inf
        )
    batch.pulls[trial], batch.rounds[trial] = counts[at.T, lane], counts[at.ROUND, lane]
    batch.status[trial] = status
    for slot in range(batch.memory.shape[1]):
        batch.memory[trial, slot] = lanes.numbers[at.TRIAL_MEMORY + slot, lane]
    for arm in range(counts[at.SETTINGS, at.N] if batch.allocation.size else 0):
        batch.allocation[trial, arm] = columns[at.PULLS, place(lanes, arm, lane)]
    last = counts[at.SETTINGS, at.ACTIVE] = counts[at.SETTINGS, at.ACTIVE] - 1
    if lane < last:
        updates.move(lanes, last, lane)
    return True


@inline
def finish_ended(batch: TrialBatch, lanes: Lanes, statuses: Counts) -> bool:
    """Finish each lane that is not `RUNNING`, from the last, so that none moves before its turn."""
    for lane in range(lanes.counts[at.SETTINGS, at.ACTIVE] - 1, -1, -1):
        if statuses[lane] != RUNNING and not finish(batch, lanes, lane, statuses[lane]):
            return False
    return True
