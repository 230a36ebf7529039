"""The loop for rules that `allocate` whole rounds."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, stage
from fastbandit.kernels.runtime.intrinsics import BLOCK, block_of
from fastbandit.kernels.runtime.types import Counts, Floats, Word, Words
from fastbandit.kernels.sampling.binomial import draw_block
from fastbandit.kernels.sampling.normal import fill_normals, normal
from fastbandit.kernels.sampling.single_pulls import BERNOULLI, CATEGORICAL, Law, sd_of
from fastbandit.kernels.sampling.words import word
from fastbandit.kernels.statistics.posterior import gamma
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine import trials
from fastbandit.rules.engine.lanes import Lanes, place
from fastbandit.rules.engine.stages import decide
from fastbandit.rules.engine.trials import TrialBatch
from fastbandit.rules.engine.updates import add_squares, note_all_changed, squares_between

_MOST_PULLS_OF_AN_ARM = 2.0**52
_MOST_PULLS = 2**63 - 1
_SQUARES_WORD = np.uint64(2**32)  # In the stream of a sum's word, past all that the sum may use.


@inline
def _cost(lanes: Lanes, lane: int) -> int:
    """The pulls that a lane has requested, or more than any limit allows."""
    if lanes.numbers[at.PULLS_REQUESTED, lane] <= _MOST_PULLS_OF_AN_ARM:
        return int(lanes.numbers[at.PULLS_REQUESTED, lane])
    total = 0  # Beyond that, a float would round.
    for j in range(lanes.counts[at.REQUESTS, lane]):
        arm = int(lanes.columns[at.REQUESTED_ARMS, place(lanes, j, lane)])
        pulls = lanes.columns[at.REQUESTED, place(lanes, arm, lane)]
        if pulls > _MOST_PULLS_OF_AN_ARM or int(pulls) > _MOST_PULLS - total:
            return _MOST_PULLS
        total += int(pulls)
    return total


@stage
def _draw_categorical(
    law: Law, arms: Counts, words: Words, m: Floats, out: Floats, squares: Floats
) -> None:
    """Each reward takes a binomial share of the pulls that are left. `squares` may be empty."""
    left, p, counts = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    bits, longest = block_of(np.uint64), 0
    for i in range(out.size):
        left[i], out[i] = m[i], 0.0
        longest = max(longest, law.starts[arms[i] + 1] - law.starts[arms[i]])
    for j in range(longest):
        for i in range(out.size):
            p[i] = law.chances[min(law.starts[arms[i]] + j, law.starts[arms[i] + 1] - 1)]
            bits[i] = word(words[i], np.uint64(j))
        draw_block(bits, left, p, counts[: out.size])
        for i in range(out.size):
            reward = law.rewards[min(law.starts[arms[i]] + j, law.starts[arms[i] + 1] - 1)]
            if squares.size and counts[i] and left[i] < m[i]:
                drawn = m[i] - left[i]
                squares[i] += squares_between(drawn, out[i] / drawn, counts[i], counts[i] * reward)
            out[i] += counts[i] * reward
            left[i] -= counts[i]


@stage
def _chi_squared(degrees: float, stream: Word) -> float:
    if degrees >= 2:
        return 2.0 * gamma(degrees / 2, stream, _SQUARES_WORD)
    return degrees * normal(word(stream, _SQUARES_WORD)) ** 2


class _Requests(NamedTuple):
    """A block of requests, from any lanes."""

    entries: Counts
    """Their places in the columns."""
    arms: Counts
    means: Floats
    streams: Words
    indices: Words


@stage
def _draw(law: Law, lanes: Lanes, block: _Requests, size: int) -> None:
    """Draw and count the first so many requests."""
    columns, sign = lanes.columns, lanes.numbers[at.SETTINGS, at.SIGN]
    entries, arms, means = block.entries, block.arms, block.means
    words, m, gains = block_of(np.uint64), block_of(np.float64), block_of(np.float64)[:size]
    requested, pulls, sums = columns[at.REQUESTED], columns[at.PULLS], columns[at.SUMS]
    for i in range(size):
        m[i], requested[np.uint64(entries[i])] = requested[np.uint64(entries[i])], 0.0
    for i in range(size):
        words[i] = word(block.streams[i], block.indices[i])
    has_variance = lanes.counts[at.SETTINGS, at.USES] & at.USES_VARIANCE
    squares = block_of(np.float64)[: size if has_variance else 0]
    if law.kind == BERNOULLI:
        draw_block(words, m, means, gains)
        for i in range(squares.size):
            squares[i] = gains[i] * (m[i] - gains[i]) / m[i]
    elif law.kind == CATEGORICAL:
        for i in range(squares.size):
            squares[i] = 0.0
        _draw_categorical(law, arms, words, m, gains, squares)
    else:
        sds, stride = block_of(np.float64), lanes.counts[at.SETTINGS, at.STRIDE]
        fill_normals(words, gains)
        for i in range(size):
            sds[i] = sd_of(law, lanes.counts[at.TRIAL, entries[i] - arms[i] * stride], arms[i])
            gains[i] = m[i] * means[i] + math.sqrt(m[i]) * sds[i] * gains[i]
        for i in range(squares.size):  # They are independent of the sum.
            squares[i] = sds[i] ** 2 * _chi_squared(m[i] - 1.0, words[i])
    for i in range(squares.size):
        add_squares(lanes, np.uint64(entries[i]), m[i], sign * gains[i], squares[i])
    estimates = columns[at.MEANS]
    for i in range(size):
        entry = np.uint64(entries[i])
        count, total = pulls[entry] + m[i], sums[entry] + sign * gains[i]
        pulls[entry], sums[entry], estimates[entry] = count, total, total / count


@stage
def _draw_requests(law: Law, lanes: Lanes, pulls: Counts) -> None:
    """Draw what each lane with `pulls` has requested, in blocks that run across lanes."""
    counts, listed = lanes.counts, lanes.columns[at.REQUESTED_ARMS]
    entries, arms, means = block_of(np.int64), block_of(np.int64), block_of(np.float64)
    block = _Requests(entries, arms, means, block_of(np.uint64), block_of(np.uint64))
    stride, size = counts[at.SETTINGS, at.STRIDE], np.uint64(0)
    for lane in range(counts[at.SETTINGS, at.ACTIVE]):
        requests = counts[at.REQUESTS, lane] if pulls[lane] else 0
        stream, drawn = np.uint64(counts[at.STREAM, lane]), counts[at.REWARDS_DRAWN, lane]
        row = law.means[counts[at.TRIAL, lane] if law.means.shape[0] > 1 else 0]
        for j in range(requests):
            arm = int(listed[np.uint64(j * stride + lane)])
            entries[size], arms[size], means[size] = arm * stride + lane, arm, row[np.uint64(arm)]
            block.streams[size], block.indices[size] = stream, at.REWARD_WORDS + drawn + j
            size += np.uint64(1)
            if size == BLOCK:
                _draw(law, lanes, block, BLOCK)
                size = np.uint64(0)
        counts[at.REWARDS_DRAWN, lane] = drawn + requests
        counts[at.REQUESTS, lane] = lanes.numbers[at.PULLS_REQUESTED, lane] = 0
    if size:
        _draw(law, lanes, block, int(np.int64(size)))


@kernel
def play_rounds(plan: Counts, law: Law, batch: TrialBatch, lanes: Lanes, most_work: int) -> int:
    """Play on for a moment, and say why it has returned."""
    counts, statuses, pulls = lanes.counts, block_of(np.int64), block_of(np.int64)
    work = 0
    while not trials.log_is_full(batch.log, lanes):
        while trials.start_next(batch, lanes):
            pass
        active = counts[at.SETTINGS, at.ACTIVE]
        if active == 0:
            return trials.ALL_DONE
        if work >= most_work:
            break
        if not decide(plan, lanes):
            return trials.FAILED

        for lane in range(active):
            cost = _cost(lanes, lane)
            statuses[lane] = trials.status_before(lanes, lane, cost)
            if statuses[lane] == trials.PULL_LIMIT:
                statuses[lane] = trials.pass_checkpoints(batch, lanes, lane, cost)
            pulls[lane] = cost if statuses[lane] == trials.RUNNING else 0
            trials.log_round(batch.log, lanes, lane, counts[at.REQUESTS, lane], pulls[lane])
        _draw_requests(law, lanes, pulls)
        trials.count_rounds(lanes, pulls)
        note_all_changed(lanes)
        if not trials.finish_ended(batch, lanes, statuses):
            return trials.FAILED
        work += counts[at.SETTINGS, at.N] * counts[at.SETTINGS, at.K] * (active + 8)
    return trials.MORE_TO_DO
