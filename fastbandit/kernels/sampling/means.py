"""Draws the means of the synthetic families of arms, for a batch of trials."""

import numpy as np

from fastbandit.kernels.runtime.compiler import kernel
from fastbandit.kernels.runtime.intrinsics import BLOCK, LANE_NUMBERS, block_of
from fastbandit.kernels.runtime.types import Floats, Words
from fastbandit.kernels.sampling.normal import normal_between, quick_normal
from fastbandit.kernels.sampling.words import uniform, word
from fastbandit.kernels.selection.packing import pack


@kernel
def draw_uniform_means(streams: Words, out: Floats) -> None:
    """Fill each trial's row of `out` with arm means drawn uniformly from [0, 1]."""
    for trial in range(streams.size):
        row, stream = out[trial], streams[trial]
        for arm in range(row.size):
            row[arm] = uniform(word(stream, np.uint64(arm)))


@kernel
def draw_normal_means(streams: Words, centre: float, sd: float, out: Floats) -> None:
    """Fill each trial's row with normal means, each redrawn until it is inside [0, 1]."""
    low, high = -centre / sd, (1.0 - centre) / sd
    words, lanes, again = block_of(np.uint64), block_of(np.uint64), block_of(np.float64)
    for trial in range(streams.size):
        stream = streams[trial]
        for first in range(0, out.shape[1], BLOCK):
            w = out[trial][first : first + BLOCK]
            for i in range(w.size):
                words[i] = word(stream, np.uint64(first + i))
            for i in range(w.size):  # The first attempt of `normal_between`, which seldom fails.
                w[i] = attempt = quick_normal(words[i])
                again[i] = 0.0 if (low < attempt) & (attempt < high) else 1.0
            for j in range(pack(LANE_NUMBERS, again[: w.size], ">", 0.0, lanes)):
                w[lanes[j]] = normal_between(stream, np.uint64(first) + lanes[j], low, high)
            for i in range(w.size):
                w[i] = min(max(centre + sd * w[i], 0.0), 1.0)
