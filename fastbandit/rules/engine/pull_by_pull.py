"""The loop for rules that `choose` a pull or two at a time."""

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, stage
from fastbandit.kernels.runtime.intrinsics import block_of, interleave
from fastbandit.kernels.runtime.types import Counts
from fastbandit.kernels.sampling.single_pulls import BERNOULLI, Law, pull_once
from fastbandit.kernels.sampling.words import uniform, word
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine import trials
from fastbandit.rules.engine.lanes import Lanes, uses
from fastbandit.rules.engine.step import add_pulls, decide
from fastbandit.rules.engine.trials import TrialBatch

_MOST_ARMS_TO_SCAN = 8


@inline
def _row_of(law: Law, lanes: Lanes, lane: int) -> int:
    return lanes.counts[at.TRIAL, lane] if law.means.shape[0] > 1 else 0


@stage
def _start_trials(rule: int, law: Law, batch: TrialBatch, lanes: Lanes) -> None:
    """Fill the free lanes. A trial opens with one pull of every arm, or not at all."""
    n, sign = lanes.counts[at.SETTINGS, at.N], lanes.numbers[at.SETTINGS, at.SIGN]
    while trials.start_next(batch, lanes):
        lane = lanes.counts[at.SETTINGS, at.ACTIVE] - 1
        status = trials.status_before(batch, lanes, lane, n)
        if status != trials.RUNNING:
            trials.finish(rule, batch, lanes, lane, status)
            continue
        stream, row = np.uint64(lanes.counts[at.STREAM, lane]), _row_of(law, lanes, lane)
        for arm in range(n):
            reward = pull_once(law, row, arm, word(stream, np.uint64(at.REWARD_WORDS + arm)))
            add_pulls(lanes, arm, lane, 1.0, sign * reward)
        lanes.counts[at.T, lane], lanes.counts[at.ROUND, lane] = n, 1
        trials.log_round(batch, lanes, lane, n, n)


@stage
def _pull(law: Law, lanes: Lanes, arms: Counts, earlier: int) -> None:
    """Pull an arm, or `NO_ARM`, in each lane, after so many `earlier` pulls in this round."""
    counts, columns, sign = lanes.counts, lanes.columns, lanes.numbers[at.SETTINGS, at.SIGN]
    n, stride = counts[at.SETTINGS, at.N], counts[at.SETTINGS, at.STRIDE]
    active = counts[at.SETTINGS, at.ACTIVE]
    streams, spent, numbers = counts[at.STREAM], counts[at.T], counts[at.TRIAL]
    words, draws = block_of(np.uint64), block_of(np.float64)
    for lane in range(active):
        words[lane] = word(
            np.uint64(streams[lane]), np.uint64(at.REWARD_WORDS + spent[lane] + earlier)
        )
        draws[lane] = uniform(words[lane])
        interleave()
    true_means, n_rows = law.means, law.means.shape[0]
    if law.kind == BERNOULLI and n_rows == 1 and n <= _MOST_ARMS_TO_SCAN:
        chances = block_of(np.float64)  # A pass for each arm beats a look-up for each lane.
        for arm in range(n):
            mean = true_means[0, arm]
            for lane in range(active):
                chances[lane] = mean if arms[lane] == arm else chances[lane]
        for lane in range(active):
            draws[lane] = 1.0 if draws[lane] < chances[lane] else 0.0
    elif law.kind == BERNOULLI:  # As `pull_once`, but with nothing to decide inside the loop.
        for lane in range(active):
            mean = true_means[
                np.uint64(numbers[lane] * (n_rows > 1)), np.uint64(max(arms[lane], 0))
            ]
            draws[lane] = 1.0 if draws[lane] < mean else 0.0
    else:
        for lane in range(active):
            draws[lane] = pull_once(law, _row_of(law, lanes, lane), max(arms[lane], 0), words[lane])

    pulls, sums, means = columns[at.PULLS], columns[at.SUMS], columns[at.MEANS]
    for lane in range(active):
        if arms[lane] != at.NO_ARM:
            entry, copy = np.uint64(arms[lane] * stride + lane), np.uint64(n * stride + lane)
            count, total = pulls[entry] + 1.0, sums[entry] + sign * draws[lane]
            pulls[entry] = pulls[copy] = count
            means[entry] = means[copy] = total / count
            sums[entry] = total


@kernel
def play_pulls(rule: int, law: Law, batch: TrialBatch, lanes: Lanes, most_work: int) -> int:
    """Play on for a moment, and say why it has returned."""
    counts, settings, statuses = lanes.counts, lanes.counts[at.SETTINGS], block_of(np.int64)
    first, second, spent = block_of(np.int64), block_of(np.int64), block_of(np.int64)
    work, any_ended = 0, True
    while not trials.log_is_full(batch, lanes):
        if any_ended:
            _start_trials(rule, law, batch, lanes)
        active = settings[at.ACTIVE]
        if active == 0:
            return trials.ALL_DONE
        if work >= most_work:
            break
        if not decide(rule, lanes):
            return trials.FAILED

        any_ended = any_second = False
        for lane in range(active):
            choice, second_choice = counts[at.CHOICE, lane], counts[at.SECOND_CHOICE, lane]
            pulls = 2 if second_choice != at.NO_ARM else 1
            statuses[lane] = status = trials.status_before(batch, lanes, lane, pulls)
            running = status == trials.RUNNING
            first[lane] = choice if running else at.NO_ARM
            second[lane] = second_choice if running else at.NO_ARM
            spent[lane] = pulls if running else 0
            any_ended |= not running
            any_second |= pulls == 2
        _pull(law, lanes, first, 0)
        if any_second:
            _pull(law, lanes, second, 1)
            settings[at.USES] &= ~at.HAS_LOCAL_INDEX
        trials.count_rounds(lanes, spent)
        for lane in range(active if batch.log.size else 0):
            trials.log_round(
                batch, lanes, lane, spent[lane] - (first[lane] == second[lane]), spent[lane]
            )
        if any_ended and not trials.finish_ended(rule, batch, lanes, statuses):
            return trials.FAILED
        settings[at.INDEXED] = settings[at.ACTIVE] if uses(lanes, at.HAS_LOCAL_INDEX) else 0
        work += settings[at.N] * settings[at.K] * (active + 8)
    return trials.MORE_TO_DO
