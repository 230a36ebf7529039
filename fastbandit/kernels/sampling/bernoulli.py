"""A whole round of Bernoulli arms for a batch of trials."""

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel
from fastbandit.kernels.runtime.intrinsics import BLOCK, block_of
from fastbandit.kernels.runtime.types import Counts, Floats, Ids, Word, Words
from fastbandit.kernels.sampling.binomial import draw_block
from fastbandit.kernels.sampling.normal import normal_between
from fastbandit.kernels.sampling.words import fill_words, half_word, uniform, word
from fastbandit.kernels.selection.ragged import members, owner

_WORTH_A_BLOCK = 64


@inline
def _is_even_run(arms: Ids) -> bool:
    """Whether the arms are consecutive, and start from an even one."""
    first = arms[0]
    strays = first % 2
    for i in range(arms.size):
        strays |= arms[i] - first - i
    return strays == 0


@kernel
def draw_sums(
    offsets: Counts,
    arms: Ids,
    pulls: Floats,
    by_arm: bool,
    means: Floats,
    streams: Words,
    sums: Floats,
    start: int,
    stop: int,
) -> None:
    """Draw the reward sums of the entries from `start` up to `stop`.

    `pulls` has a count for each trial, or for each entry if `by_arm`. `means` has one row, or a
    row for each trial. Blocks run across trials, so small sets fill the vector lanes too.
    """
    words, lane_arms = block_of(np.uint64), block_of(np.uint64)
    m, p = block_of(np.float64), block_of(np.float64)
    trial, first = owner(offsets, start), start
    while first < stop:
        entry, last = first, min(first + BLOCK, stop)
        chances, words_ready = p, False
        while entry < last and not words_ready:
            while offsets[trial + 1] <= entry:
                trial += 1
            end = min(last, offsets[trial + 1])
            own = members(offsets, arms, trial)[entry - offsets[trial] : end - offsets[trial]]
            row = means[trial if means.shape[0] > 1 else 0]
            stream, count = streams[trial], 0.0 if by_arm else pulls[trial]
            lane = np.uint64(entry - first)
            for i in range(own.size):
                m[lane + np.uint64(i)] = count
            if entry == first and own.size >= _WORTH_A_BLOCK and _is_even_run(own):
                # As in most first rounds: the means need no copy, and two arms share a Philox call.
                fill_words(stream, own[0], words[: own.size + own.size % 2])
                chances, words_ready, last = row[own[0] :], True, end
            else:
                for i in range(own.size):
                    at, arm = lane + np.uint64(i), np.uint32(own[i])
                    words[at], lane_arms[at], p[at] = stream, arm, row[arm]
            entry = end
        if not words_ready:
            for i in range(last - first):
                words[i] = half_word(words[i], lane_arms[i])
        draw_block(words, pulls[first:last] if by_arm else m, chances, sums[first:last])
        first = last


@kernel
def draw_counts(
    pulls: Floats, means: Floats, stream: Word, out: Counts, start: int, stop: int
) -> None:
    """Draw `out` from the even index `start` up to `stop`. `pulls` may have one count for all."""
    words, m, counts = block_of(np.uint64), block_of(np.float64), block_of(np.float64)
    for i in range(BLOCK):
        m[i] = pulls[0]
    for first in range(start, stop, BLOCK):
        block = out[first : min(first + BLOCK, stop)]
        fill_words(stream, first, words[: block.size + block.size % 2])
        draw_block(
            words, pulls[first:] if pulls.size > 1 else m, means[first:], counts[: block.size]
        )
        for i in range(block.size):
            block[i] = np.int64(counts[i])


@kernel
def draw_uniform_means(streams: Words, out: Floats) -> None:
    """Fill each trial's row with uniform means."""
    for trial in range(streams.size):
        row, stream = out[trial], streams[trial]
        for arm in range(row.size):
            row[arm] = uniform(word(stream, np.uint64(arm)))


@kernel
def draw_normal_means(streams: Words, centre: float, sd: float, out: Floats) -> None:
    """Fill each trial's row with normal means, each redrawn until it is inside [0, 1]."""
    low, high = -centre / sd, (1.0 - centre) / sd
    for trial in range(streams.size):
        for arm in range(out.shape[1]):
            w = normal_between(streams[trial], np.uint64(arm), low, high)
            out[trial, arm] = min(max(centre + sd * w, 0.0), 1.0)
