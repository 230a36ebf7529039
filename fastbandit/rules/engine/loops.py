"""The compiled loops that simulate an algorithm's trials, pull by pull or round by round.

They keep the running trials packed in the first slots. Each loop does about `most_work`, and
returns MORE_TO_DO, ALL_DONE or FAILED. `first_pulls` is each arm's pulls in the opening round,
where None means one.
"""

import math

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, internal, kernel, scalar
from fastbandit.kernels.runtime.intrinsics import block_of
from fastbandit.kernels.runtime.types import Counts, Ids
from fastbandit.kernels.sampling.laws import Law, sd_of
from fastbandit.kernels.selection import wide_tree
from fastbandit.kernels.trials import FINISHED, NO_ARM, PULL_LIMIT, ROUND_LIMIT, TrialBatch
from fastbandit.rules.engine import by, drawing, use
from fastbandit.rules.engine.across_arms import draw_winner, note_pull, tree_of
from fastbandit.rules.engine.lanes import MOST_LANES, Lanes, clear, move, note_all_changed, place
from fastbandit.rules.engine.substeps import SCORE_PHASE, ask_rule, decide

RUNNING = -1

MORE_TO_DO, ALL_DONE, FAILED = range(3)
"""What a loop that plays trials returns: it has paused, it has finished, or the rule failed."""

_MOST_PULLS_OF_AN_ARM, _MOST_PULLS = 2.0**52, 2**63 - 1
_WORK_OF_A_TURN = 64  # Across arms, for each of the k. A tree that is built counts its arms.


@inline
def _status_before(lanes: Lanes, lane: int, pulls: int) -> int:
    """Return RUNNING if a trial may play a round of `pulls` pulls, or else why it must stop."""
    status = PULL_LIMIT if pulls > lanes.most_pulls[lane] - lanes.t[lane] else RUNNING
    status = ROUND_LIMIT if lanes.round[lane] >= lanes.most_rounds[lane] else status
    return FINISHED if lanes.done[lane] else status


@inline
def _count_rounds(lanes: Lanes, pulls: Counts) -> None:
    """Add a round of `pulls[lane]` pulls to each trial's counters, unless that is 0."""
    for lane in range(lanes.active):
        lanes.t[lane] += pulls[lane]
        lanes.round[lane] += 1 if pulls[lane] else 0


@inline
def _log_round(log: Counts, lanes: Lanes, lane: int, arms: int, pulls: int) -> None:
    """Add a round to the log, if there is one and the round has pulls."""
    if log.size and pulls:
        row = lanes.logged
        log[row, 0], log[row, 1], log[row, 2] = lanes.trial[lane], arms, pulls
        lanes.logged = row + 1


@inline
def _log_is_full(log: Counts, lanes: Lanes) -> bool:
    """Return whether the log of rounds may lack room for one more step of every trial."""
    return 0 < log.shape[0] < lanes.logged + 2 * MOST_LANES


@inline
def _set_checkpoint(
    checkpoint: int, checkpoints: Counts, limits: Counts, lanes: Lanes, lane: int
) -> None:
    row = lanes.trial[lane] if limits.shape[0] > 1 else 0
    lanes.checkpoint[lane], lanes.most_rounds[lane] = checkpoint, limits[row, 1]
    is_the_end = checkpoint == checkpoints.size
    lanes.most_pulls[lane] = limits[row, 0] if is_the_end else checkpoints[checkpoint]


@scalar
def score(lanes: Lanes, lane: int) -> bool:
    """Compute the scores that rank a trial's arms for its answer. Return False on an error."""
    if lanes.t[lane] > 0 and lanes.uses & use.SCORE:
        drawn = lanes.uniforms_drawn[lane]  # Scoring must not advance the trial's random stream.
        went_well = ask_rule(lanes, SCORE_PHASE, lane, lane + 1)
        lanes.uniforms_drawn[lane] = drawn
        return went_well
    # The rule stopped for the arms that it saw as the best, so ties must fall as they did then.
    leads_by_mean = lanes.uses & (use.LEADER | use.INDEX) == use.LEADER
    for arm in range(lanes.n):
        entry = place(lanes, arm, lane)
        if lanes.uses & use.TOP:
            seen_as_best = lanes.is_leading[by.MEAN][entry] != 0
        else:
            seen_as_best = leads_by_mean and arm == lanes.leader[lane]
        value = math.inf if seen_as_best else lanes.means[entry]
        lanes.spare[arm] = value if lanes.pulls[entry] else -math.inf
    return True


@internal
def _record_answer(lanes: Lanes, lane: int, selected: Ids) -> bool:
    """Record the arms that a trial would choose if it stopped now. Return False on an error."""
    if not score(lanes, lane):
        return False
    trial, checkpoint, k = lanes.trial[lane], lanes.checkpoint[lane], selected.shape[2]
    if k == lanes.n:  # The answer may have any size.
        for arm in range(k):
            selected[trial, checkpoint, arm] = arm if lanes.spare[arm] > 0 else NO_ARM
        return True
    tree = tree_of(lanes, by.SCORE, lanes.spare, 1.0)
    for leaf in range(lanes.n, tree.values.size):
        tree.values[leaf] = math.nan
    wide_tree.build(tree)
    for rank in range(k):
        arm = selected[trial, checkpoint, rank] = draw_winner(lanes, lane, by.SCORE, rank, tree)
        if rank < k - 1:
            tree.values[arm] = math.nan
            wide_tree.update(tree, arm)
    return True


@internal
def _pass_checkpoints(batch: TrialBatch, lanes: Lanes, lane: int, pulls: int) -> int:
    """Record a trial's chosen arms at each reporting budget that `pulls` more pulls would pass.

    Return the trial's status. If scoring fails, the trial ends, and `_finish` reports the failure.
    """
    while True:
        status, checkpoint = _status_before(lanes, lane, pulls), lanes.checkpoint[lane]
        if status != PULL_LIMIT or checkpoint == batch.checkpoints.size:
            return status
        if not _record_answer(lanes, lane, batch.selected):
            return status
        _set_checkpoint(checkpoint + 1, batch.checkpoints, batch.limits, lanes, lane)


@internal
def _finish(batch: TrialBatch, lanes: Lanes, lane: int, status: int) -> bool:
    """Record a trial's results, and free its slot. Return False if the algorithm failed."""
    trial, checkpoint, selected = lanes.trial[lane], lanes.checkpoint[lane], batch.selected
    if not _record_answer(lanes, lane, selected):
        return False
    for rank in range(selected.shape[2]):
        arm = selected[trial, checkpoint, rank]
        for later in range(checkpoint + 1, selected.shape[1]):
            selected[trial, later, rank] = arm
        entry = place(lanes, max(arm, 0), lane)
        batch.estimates[trial, rank] = lanes.means[entry] if lanes.pulls[entry] else -math.inf
    batch.pulls[trial], batch.rounds[trial] = lanes.t[lane], lanes.round[lane]
    batch.status[trial] = status
    for slot in range(batch.memory.shape[1]):
        batch.memory[trial, slot] = lanes.trial_memory[slot][lane]
    for arm in range(lanes.n if batch.allocation.size else 0):
        batch.allocation[trial, arm] = lanes.pulls[place(lanes, arm, lane)]
    lanes.active -= 1
    if lane < lanes.active:
        move(lanes, lanes.active, lane)
    return True


@inline
def _finish_ended(batch: TrialBatch, lanes: Lanes, statuses: Counts) -> bool:
    """Record the results of each trial that has ended. Return False if the algorithm failed."""
    for lane in range(lanes.active - 1, -1, -1):
        if statuses[lane] != RUNNING and not _finish(batch, lanes, lane, statuses[lane]):
            return False
    return True


@internal
def _fill_lanes(law: Law, batch: TrialBatch, lanes: Lanes, first_pulls: int | None) -> None:
    """Start new trials in the free slots. Each plays its opening round whole, or not at all."""
    opening = lanes.n if first_pulls is None else lanes.n * first_pulls
    while lanes.active < lanes.stride and lanes.next_trial < batch.streams.size:
        lane, trial = lanes.active, lanes.next_trial
        lanes.active, lanes.next_trial = lane + 1, trial + 1
        clear(lanes, lane, batch.streams[trial])
        lanes.trial[lane], lanes.pull_stream[lane] = trial, batch.pull_streams[trial]
        lanes.law_row[lane] = trial if law.means.shape[0] > 1 else 0
        for arm in range(lanes.n if law.sds.size > 1 else 0):  # Each trial may have its own.
            lanes.sds[place(lanes, arm, lane)] = sd_of(law, trial, arm)
        _set_checkpoint(0, batch.checkpoints, batch.limits, lanes, lane)
        if not opening:
            continue
        status = _pass_checkpoints(batch, lanes, lane, opening)
        if status == RUNNING:
            drawing.draw_opening(law, lanes, lane, first_pulls)
            lanes.t[lane], lanes.round[lane] = opening, 1
            _log_round(batch.log, lanes, lane, lanes.n, opening)
        else:
            _finish(batch, lanes, lane, status)


@kernel
def play_across_trials(
    plan: Counts, law: Law, batch: TrialBatch, lanes: Lanes, first_pulls: int | None, most_work: int
) -> int:
    """Play many trials of a rule side by side, pulling one or two arms in each at every step."""
    statuses, spent = block_of(np.int64), block_of(np.int64)
    first, second = block_of(np.int64), block_of(np.int64)
    work, any_ended = 0, True
    while not _log_is_full(batch.log, lanes):
        if any_ended:
            _fill_lanes(law, batch, lanes, first_pulls)
        active = lanes.active
        if active == 0:
            return ALL_DONE
        if work >= most_work:
            break
        if not decide(plan, lanes):
            return FAILED

        any_ended = any_second = False
        for lane in range(active):
            choice, second_choice = lanes.choice[lane], lanes.second_choice[lane]
            pulls = 2 if second_choice != NO_ARM else 1
            statuses[lane] = status = _status_before(lanes, lane, pulls)
            running = status == RUNNING
            first[lane] = choice if running else NO_ARM
            second[lane] = second_choice if running else NO_ARM
            spent[lane] = pulls if running else 0
            any_ended |= not running
            any_second |= pulls == 2
        for lane in range(active if any_ended and batch.checkpoints.size else 0):
            if statuses[lane] == PULL_LIMIT:
                pulls = 2 if lanes.second_choice[lane] != NO_ARM else 1
                statuses[lane] = _pass_checkpoints(batch, lanes, lane, pulls)
                if statuses[lane] == RUNNING:
                    first[lane] = lanes.choice[lane]
                    second[lane] = lanes.second_choice[lane]
                    spent[lane] = pulls
        drawing.pull_in_each_lane(law, lanes, first)
        if any_second:
            drawing.pull_in_each_lane(law, lanes, second)
            lanes.uses &= ~use.LOCAL_INDEX
        _count_rounds(lanes, spent)
        for lane in range(active if batch.log.size else 0):
            arms = spent[lane] - (first[lane] == second[lane])
            _log_round(batch.log, lanes, lane, arms, spent[lane])

        if any_ended and not _finish_ended(batch, lanes, statuses):
            return FAILED
        lanes.indexed = lanes.active if lanes.uses & use.LOCAL_INDEX else 0
        work += lanes.n * lanes.k * (active + 8)
    return MORE_TO_DO


@kernel
def play_across_arms(
    plan: Counts, law: Law, batch: TrialBatch, lanes: Lanes, first_pulls: int | None, most_work: int
) -> int:
    """Play a rule's trials one at a time, on many arms, pulling one or two arms at every step."""
    lane = lanes.work = 0
    while not _log_is_full(batch.log, lanes):
        if lanes.active == 0:
            _fill_lanes(law, batch, lanes, first_pulls)
            if lanes.active == 0:
                return ALL_DONE
        if lanes.work >= most_work:
            break
        lanes.work += _WORK_OF_A_TURN * lanes.k
        if not decide(plan, lanes):
            return FAILED

        first, second = lanes.choice[lane], lanes.second_choice[lane]
        pulls = 2 if second != NO_ARM else 1
        if _status_before(lanes, lane, pulls) != RUNNING:
            status = _pass_checkpoints(batch, lanes, lane, pulls)
            if status != RUNNING:
                if not _finish(batch, lanes, lane, status):
                    return FAILED
                continue
        for earlier in range(pulls):
            arm = second if earlier else first
            drawing.pull_in_one_lane(law, lanes, arm)
            note_pull(lanes, arm)
        lanes.t[lane] += pulls
        lanes.round[lane] += 1
        _log_round(batch.log, lanes, lane, pulls - (first == second), pulls)
    return MORE_TO_DO


@inline
def _requested_pulls(lanes: Lanes, lane: int) -> int:
    """Return the total pulls that a trial has requested, or 2^63 - 1 if they are too many."""
    if lanes.pulls_requested[lane] <= _MOST_PULLS_OF_AN_ARM:
        return int(lanes.pulls_requested[lane])
    total = 0  # Beyond that, a float would round.
    for j in range(lanes.requests[lane]):
        arm = lanes.requested_arms[place(lanes, j, lane)]
        pulls = lanes.requested[place(lanes, arm, lane)]
        if pulls > _MOST_PULLS_OF_AN_ARM or int(pulls) > _MOST_PULLS - total:
            return _MOST_PULLS
        total += int(pulls)
    return total


@kernel
def play_rounds(
    plan: Counts, law: Law, batch: TrialBatch, lanes: Lanes, first_pulls: int | None, most_work: int
) -> int:
    """Simulate trials of an algorithm that requests whole rounds, one round of each at a step."""
    statuses, pulls, work = block_of(np.int64), block_of(np.int64), 0
    while not _log_is_full(batch.log, lanes):
        _fill_lanes(law, batch, lanes, first_pulls)
        active = lanes.active
        if active == 0:
            return ALL_DONE
        if work >= most_work:
            break
        if not decide(plan, lanes):
            return FAILED

        for lane in range(active):
            cost = _requested_pulls(lanes, lane)
            statuses[lane] = _status_before(lanes, lane, cost)
            if statuses[lane] == PULL_LIMIT:
                statuses[lane] = _pass_checkpoints(batch, lanes, lane, cost)
            pulls[lane] = cost if statuses[lane] == RUNNING else 0
            _log_round(batch.log, lanes, lane, lanes.requests[lane], pulls[lane])
        drawing.draw_requests(law, lanes, pulls)
        _count_rounds(lanes, pulls)
        note_all_changed(lanes)
        if not _finish_ended(batch, lanes, statuses):
            return FAILED
        work += lanes.n * lanes.k * (active + 8)
    return MORE_TO_DO
