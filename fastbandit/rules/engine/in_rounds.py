"""The loop for rules that `allocate` whole rounds."""

import math

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, stage
from fastbandit.kernels.runtime.intrinsics import BLOCK, block_of
from fastbandit.kernels.runtime.types import Counts, Floats, Words
from fastbandit.kernels.sampling.binomial import draw_block
from fastbandit.kernels.sampling.normal import fill_normals
from fastbandit.kernels.sampling.single_pulls import BERNOULLI, CATEGORICAL, Law
from fastbandit.kernels.sampling.words import word
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine import trials
from fastbandit.rules.engine.lanes import Lanes, place
from fastbandit.rules.engine.step import decide
from fastbandit.rules.engine.trials import TrialBatch

_MOST_PULLS_OF_AN_ARM = 2.0**52
_MOST_PULLS = 2**63 - 1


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
def _draw_categorical(law: Law, arms: Counts, words: Words, m: Floats, out: Floats) -> None:
    """Each reward takes a binomial share of the pulls that are left, as in a round of sweeps."""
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
            out[i] += (
                counts[i] * law.rewards[min(law.starts[arms[i]] + j, law.starts[arms[i] + 1] - 1)]
            )
            left[i] -= counts[i]


@stage
def _draw(
    law: Law,
    lanes: Lanes,
    entries: Counts,
    arms: Counts,
    streams: Words,
    indices: Words,
    means: Floats,
) -> None:
    """Draw and count a block of requests. `entries` has their places in the columns."""
    columns, size, sign = lanes.columns, entries.size, lanes.numbers[at.SETTINGS, at.SIGN]
    words, m, gains = block_of(np.uint64), block_of(np.float64), block_of(np.float64)[:size]
    requested, pulls, sums = columns[at.REQUESTED], columns[at.PULLS], columns[at.SUMS]
    for i in range(size):
        m[i], requested[np.uint64(entries[i])] = requested[np.uint64(entries[i])], 0.0
    for i in range(size):
        words[i] = word(streams[i], indices[i])
    if law.kind == BERNOULLI:
        draw_block(words, m, means, gains)
    elif law.kind == CATEGORICAL:
        _draw_categorical(law, arms, words, m, gains)
    else:
        fill_normals(words, gains)
        for i in range(size):
            gains[i] = (
                m[i] * means[i]
                + math.sqrt(m[i]) * law.sds[min(arms[i], law.sds.size - 1)] * gains[i]
            )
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
    streams, indices = block_of(np.uint64), block_of(np.uint64)
    stride, size = counts[at.SETTINGS, at.STRIDE], np.uint64(0)
    for lane in range(counts[at.SETTINGS, at.ACTIVE]):
        requests = counts[at.REQUESTS, lane] if pulls[lane] else 0
        stream, drawn = np.uint64(counts[at.STREAM, lane]), counts[at.REWARDS_DRAWN, lane]
        row = law.means[counts[at.TRIAL, lane] if law.means.shape[0] > 1 else 0]
        for j in range(requests):
            arm = int(listed[np.uint64(j * stride + lane)])
            entries[size], arms[size], means[size] = arm * stride + lane, arm, row[np.uint64(arm)]
            streams[size], indices[size] = stream, at.REWARD_WORDS + drawn + j
            size += np.uint64(1)
            if size == BLOCK:
                _draw(law, lanes, entries, arms, streams, indices, means)
                size = np.uint64(0)
        counts[at.REWARDS_DRAWN, lane] = drawn + requests
        counts[at.REQUESTS, lane] = lanes.numbers[at.PULLS_REQUESTED, lane] = 0
    if size:
        _draw(law, lanes, entries[:size], arms, streams, indices, means)


@kernel
def play_rounds(rule: int, law: Law, batch: TrialBatch, lanes: Lanes, most_work: int) -> int:
    """Play on for a moment, and say why it has returned."""
    counts, statuses, pulls = lanes.counts, block_of(np.int64), block_of(np.int64)
    work = 0
    while not trials.log_is_full(batch, lanes):
        while trials.start_next(batch, lanes):
            pass
        active = counts[at.SETTINGS, at.ACTIVE]
        if active == 0:
            return trials.ALL_DONE
        if work >= most_work:
            break
        if not decide(rule, lanes):
            return trials.FAILED

        for lane in range(active):
            cost = _cost(lanes, lane)
            statuses[lane] = trials.status_before(batch, lanes, lane, cost)
            pulls[lane] = cost if statuses[lane] == trials.RUNNING else 0
            trials.log_round(batch, lanes, lane, counts[at.REQUESTS, lane], pulls[lane])
        _draw_requests(law, lanes, pulls)
        trials.count_rounds(lanes, pulls)
        if not trials.finish_ended(rule, batch, lanes, statuses):
            return trials.FAILED
        work += counts[at.SETTINGS, at.N] * counts[at.SETTINGS, at.K] * (active + 8)
    return trials.MORE_TO_DO
