"""A whole round of Bernoulli arms for a batch of trials."""

import numpy as np

from fastbandit.kernels.binomial import draw_block
from fastbandit.kernels.compiler import kernel
from fastbandit.kernels.intrinsics import BLOCK, block_of
from fastbandit.kernels.normal import normal_between
from fastbandit.kernels.ragged import members, owner
from fastbandit.kernels.types import Counts, Floats, Ids, Words
from fastbandit.kernels.words import uniform, word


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
    lane_streams, indices = block_of(np.uint64), block_of(np.uint64)
    m, p = block_of(np.float64), block_of(np.float64)
    trial = owner(offsets, start)
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        entry = first
        while entry < last:
            while offsets[trial + 1] <= entry:
                trial += 1
            end = min(last, offsets[trial + 1])
            own = members(offsets, arms, trial)[entry - offsets[trial] : end - offsets[trial]]
            row = means[trial if means.shape[0] > 1 else 0]
            stream, count = streams[trial], 0.0 if by_arm else pulls[trial]
            lane = np.uint64(entry - first)
            scattered = 0
            for i in range(own.size):
                at = lane + np.uint64(i)
                lane_streams[at], indices[at], m[at] = stream, np.uint32(own[i]), count
                scattered |= own[i] - i - own[0]
            if scattered:
                for i in range(own.size):
                    p[lane + np.uint64(i)] = row[np.uint32(own[i])]
            else:  # Consecutive arms, as in most first rounds, need only a vector copy.
                consecutive = row[own[0] :]
                for i in range(own.size):
                    p[lane + np.uint64(i)] = consecutive[i]
            entry = end
        draw_block(lane_streams, indices, pulls[first:last] if by_arm else m, p, sums[first:last])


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
