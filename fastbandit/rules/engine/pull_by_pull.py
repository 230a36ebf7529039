"""The loops for rules that `choose` a pull or two at a time: one for each layout."""

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, stage
from fastbandit.kernels.runtime.intrinsics import BLOCK, block_of, interleave
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.kernels.sampling.single_pulls import BERNOULLI, Law, fill_noise, reward_of
from fastbandit.kernels.sampling.words import word
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine import trials
from fastbandit.rules.engine.across_arms.changes import note_pull
from fastbandit.rules.engine.lanes import Lanes, place
from fastbandit.rules.engine.stages import decide
from fastbandit.rules.engine.trials import TrialBatch
from fastbandit.rules.engine.updates import add_pulls, add_squares

_MOST_ARMS_TO_SCAN = 8
_PULLS_AHEAD = 64
_WORK_OF_A_TURN = 64  # Across arms, for each of the k. A tree that is built counts its arms.


@stage
def _draw_ahead(law: Law, stream: int, first: int, noise: Floats) -> None:
    """The noise of a trial's pulls, from the one with this number on."""
    words = block_of(np.uint64)
    for i in range(noise.size):
        words[i] = word(np.uint64(stream), np.uint64(at.REWARD_WORDS + first + i))
        interleave()
    fill_noise(law, words, noise)


@inline
def _row_of(law: Law, lanes: Lanes, lane: int) -> int:
    return int(lanes.counts[at.TRIAL, lane]) if law.means.shape[0] > 1 else 0


@stage
def _start_trials(law: Law, batch: TrialBatch, lanes: Lanes) -> None:
    """Fill the free lanes. A trial opens with one pull of every arm, or not at all."""
    n, sign = lanes.counts[at.SETTINGS, at.N], lanes.numbers[at.SETTINGS, at.SIGN]
    while trials.start_next(batch, lanes):
        lane = lanes.counts[at.SETTINGS, at.ACTIVE] - 1
        status = trials.pass_checkpoints(batch, lanes, lane, n)
        if status != trials.RUNNING:
            trials.finish(batch, lanes, lane, status)
            continue
        row, noise = _row_of(law, lanes, lane), block_of(np.float64)
        for arm in range(n):
            if arm % BLOCK == 0:
                _draw_ahead(law, lanes.counts[at.STREAM, lane], arm, noise[: min(n - arm, BLOCK)])
            reward = reward_of(law, row, arm, noise[arm % BLOCK])
            add_pulls(lanes, place(lanes, arm, lane), 1.0, sign * reward)
        lanes.counts[at.T, lane], lanes.counts[at.ROUND, lane] = n, 1
        trials.log_round(batch.log, lanes, lane, n, n)


@stage
def _pull_in_each_lane(law: Law, lanes: Lanes, arms: Counts, earlier: int) -> None:
    """Pull an arm, or `NO_ARM`, in each lane, after so many `earlier` pulls in this round."""
    counts, columns, sign = lanes.counts, lanes.columns, lanes.numbers[at.SETTINGS, at.SIGN]
    n, stride = counts[at.SETTINGS, at.N], counts[at.SETTINGS, at.STRIDE]
    active = counts[at.SETTINGS, at.ACTIVE]
    words, draws = block_of(np.uint64), block_of(np.float64)
    for lane in range(active):
        index = at.REWARD_WORDS + counts[at.T, lane] + earlier
        words[lane] = word(np.uint64(counts[at.STREAM, lane]), np.uint64(index))
        interleave()
    fill_noise(law, words, draws[:active])

    true_means, n_rows = law.means, law.means.shape[0]
    if law.kind == BERNOULLI and n_rows == 1 and n <= _MOST_ARMS_TO_SCAN:
        chances = block_of(np.float64)  # A pass for each arm beats a look-up for each lane.
        for arm in range(n):
            mean = true_means[0, arm]
            for lane in range(active):
                chances[lane] = mean if arms[lane] == arm else chances[lane]
        for lane in range(active):
            draws[lane] = 1.0 if draws[lane] < chances[lane] else 0.0
    elif law.kind == BERNOULLI:  # As `reward_of`, but with nothing to decide inside the loop.
        for lane in range(active):
            row = np.uint64(counts[at.TRIAL, lane] * (n_rows > 1))
            draws[lane] = (
                1.0 if draws[lane] < true_means[row, np.uint64(max(arms[lane], 0))] else 0.0
            )
    else:
        for lane in range(active):
            draws[lane] = reward_of(law, _row_of(law, lanes, lane), max(arms[lane], 0), draws[lane])

    for lane in range(active if counts[at.SETTINGS, at.USES] & at.USES_VARIANCE else 0):
        if arms[lane] != at.NO_ARM:
            entry = place(lanes, arms[lane], lane)
            add_squares(lanes, entry, 1.0, sign * draws[lane], 0.0)
            columns[at.SQUARES, place(lanes, n, lane)] = columns[at.SQUARES, entry]
    pulls, sums, means = columns[at.PULLS], columns[at.SUMS], columns[at.MEANS]
    for lane in range(active):
        if arms[lane] != at.NO_ARM:
            entry, copy = np.uint64(arms[lane] * stride + lane), np.uint64(n * stride + lane)
            count, total = pulls[entry] + 1.0, sums[entry] + sign * draws[lane]
            pulls[entry] = pulls[copy] = count
            means[entry] = means[copy] = total / count
            sums[entry] = total


@kernel
def play_across_trials(
    plan: Counts, law: Law, batch: TrialBatch, lanes: Lanes, most_work: int
) -> int:
    """Play on for a moment, and say why it has returned."""
    counts, statuses, spent = lanes.counts, block_of(np.int64), block_of(np.int64)
    first, second = block_of(np.int64), block_of(np.int64)
    work, any_ended = 0, True
    while not trials.log_is_full(batch.log, lanes):
        if any_ended:
            _start_trials(law, batch, lanes)
        active = counts[at.SETTINGS, at.ACTIVE]
        if active == 0:
            return trials.ALL_DONE
        if work >= most_work:
            break
        if not decide(plan, lanes):
            return trials.FAILED

        any_ended = any_second = False
        for lane in range(active):
            choice, second_choice = counts[at.CHOICE, lane], counts[at.SECOND_CHOICE, lane]
            pulls = 2 if second_choice != at.NO_ARM else 1
            statuses[lane] = status = trials.status_before(lanes, lane, pulls)
            running = status == trials.RUNNING
            first[lane] = choice if running else at.NO_ARM
            second[lane] = second_choice if running else at.NO_ARM
            spent[lane] = pulls if running else 0
            any_ended |= not running
            any_second |= pulls == 2
        for lane in range(active if any_ended and batch.checkpoints.size else 0):
            if statuses[lane] == trials.PULL_LIMIT:
                pulls = 2 if counts[at.SECOND_CHOICE, lane] != at.NO_ARM else 1
                statuses[lane] = trials.pass_checkpoints(batch, lanes, lane, pulls)
                if statuses[lane] == trials.RUNNING:
                    first[lane] = counts[at.CHOICE, lane]
                    second[lane] = counts[at.SECOND_CHOICE, lane]
                    spent[lane] = pulls
        for earlier in range(1 + any_second):
            _pull_in_each_lane(law, lanes, second if earlier else first, earlier)
        if any_second:
            counts[at.SETTINGS, at.USES] &= ~at.HAS_LOCAL_INDEX
        trials.count_rounds(lanes, spent)
        for lane in range(active if batch.log.size else 0):
            arms = spent[lane] - (first[lane] == second[lane])
            trials.log_round(batch.log, lanes, lane, arms, spent[lane])

        if any_ended and not trials.finish_ended(batch, lanes, statuses):
            return trials.FAILED
        is_local = counts[at.SETTINGS, at.USES] & at.HAS_LOCAL_INDEX
        counts[at.SETTINGS, at.INDEXED] = counts[at.SETTINGS, at.ACTIVE] if is_local else 0
        work += counts[at.SETTINGS, at.N] * counts[at.SETTINGS, at.K] * (active + 8)
    return trials.MORE_TO_DO


@kernel
def play_across_arms(
    plan: Counts, law: Law, batch: TrialBatch, lanes: Lanes, most_work: int
) -> int:
    """Play on for a moment, and say why it has returned."""
    counts, lane, sign = lanes.counts, 0, lanes.numbers[at.SETTINGS, at.SIGN]
    # The rule's own `choose` may well walk over all arms.
    a_step = (
        _WORK_OF_A_TURN * counts[at.SETTINGS, at.K] + counts[at.SETTINGS, at.N] // _WORK_OF_A_TURN
    )
    counts[at.SETTINGS, at.WORK] = 0
    noise, drawn_from = block_of(np.float64)[:_PULLS_AHEAD], -_PULLS_AHEAD
    while not trials.log_is_full(batch.log, lanes):
        if counts[at.SETTINGS, at.ACTIVE] == 0:
            _start_trials(law, batch, lanes)
            drawn_from = -_PULLS_AHEAD
            if counts[at.SETTINGS, at.ACTIVE] == 0:
                return trials.ALL_DONE
        if counts[at.SETTINGS, at.WORK] >= most_work:
            break
        counts[at.SETTINGS, at.WORK] += a_step
        if not decide(plan, lanes):
            return trials.FAILED

        first, second = counts[at.CHOICE, lane], counts[at.SECOND_CHOICE, lane]
        pulls = 2 if second != at.NO_ARM else 1
        if trials.status_before(lanes, lane, pulls) != trials.RUNNING:
            status = trials.pass_checkpoints(batch, lanes, lane, pulls)
            if status != trials.RUNNING:
                if not trials.finish(batch, lanes, lane, status):
                    return trials.FAILED
                continue
        for earlier in range(pulls):
            arm, ahead = second if earlier else first, counts[at.T, lane] + earlier - drawn_from
            if not 0 <= ahead < noise.size:
                drawn_from, ahead = drawn_from + ahead, 0
                _draw_ahead(law, counts[at.STREAM, lane], drawn_from, noise)
            reward = sign * reward_of(law, _row_of(law, lanes, lane), arm, noise[ahead])
            if counts[at.SETTINGS, at.USES] & at.USES_VARIANCE:
                add_squares(lanes, np.uint64(arm), 1.0, reward, 0.0)
            add_pulls(lanes, np.uint64(arm), 1.0, reward)
            note_pull(lanes, arm)
        counts[at.T, lane] += pulls
        counts[at.ROUND, lane] += 1
        trials.log_round(batch.log, lanes, lane, pulls - (first == second), pulls)
    return trials.MORE_TO_DO
