"""A draw of every arm's mean from its posterior, in either layout."""

import math

import numpy as np

from fastbandit.kernels.runtime.compiler import inline
from fastbandit.kernels.runtime.intrinsics import block_of, row_slice
from fastbandit.kernels.runtime.types import Words
from fastbandit.kernels.sampling.normal import fill_normals
from fastbandit.kernels.sampling.words import word
from fastbandit.kernels.statistics.divergences import as_chance
from fastbandit.kernels.statistics.posterior import fill_gammas
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.lanes import Lanes, lane_in_run, runs_of
from fastbandit.rules.engine.stages import Stage


@inline
def _name_words(lanes: Lanes, start: int, size: int, streams: Words, indices: Words) -> None:
    """Each entry of a run has two words at each step, from this index on."""
    counts = lanes.counts
    n, first_arm = counts[at.SETTINGS, at.N], start // counts[at.SETTINGS, at.STRIDE]
    for i in range(size):
        lane = lane_in_run(lanes, i)
        arm = first_arm + i - np.int64(lane)
        streams[i] = np.uint64(counts[at.STREAM, lane])
        indices[i] = at.POSTERIOR_WORDS + 2 * (counts[at.ROUND, lane] * n + arm)


@Stage
def draw_normals(lanes: Lanes, _a: int, _b: int) -> None:
    """Fill `POSTERIOR` from Normal(mean, sd² / N)."""
    columns, (end, step, width) = lanes.columns, runs_of(lanes)
    streams, words, normals = block_of(np.uint64), block_of(np.uint64), block_of(np.float64)
    for start in range(0, end, step):
        size = min(width, end - start)
        _name_words(lanes, start, size, streams, words)
        for i in range(size):
            words[i] = word(streams[i], words[i])
        fill_normals(words, normals[:size])
        pulls = row_slice(columns, at.PULLS, start, size)
        means = row_slice(columns, at.MEANS, start, size)
        sds = row_slice(columns, at.SDS, start, size)
        out = row_slice(columns, at.POSTERIOR, start, size)
        for i in range(size):
            out[i] = means[i] + sds[i] * normals[i] / math.sqrt(pulls[i])


@Stage
def draw_betas(lanes: Lanes, _a: int, _b: int) -> None:
    """Fill `POSTERIOR` from Beta(1 + S, 1 + N - S)."""
    columns, numbers, (end, step, width) = lanes.columns, lanes.numbers, runs_of(lanes)
    worst, span = numbers[at.SETTINGS, at.WORST], numbers[at.SETTINGS, at.SPAN]
    per_span = numbers[at.SETTINGS, at.PER_SPAN]
    streams = block_of(np.uint64)
    indices = block_of(np.uint64)
    shapes, first, second = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    for start in range(0, end, step):
        size = min(width, end - start)
        pulls = row_slice(columns, at.PULLS, start, size)
        means = row_slice(columns, at.MEANS, start, size)
        _name_words(lanes, start, size, streams, indices)
        for i in range(size):
            shapes[i] = 1.0 + pulls[i] * as_chance(means[i], worst, per_span)
        fill_gammas(shapes, streams, indices, first[:size])
        for i in range(size):
            shapes[i] = max(pulls[i] + 2.0 - shapes[i], 1.0)
            indices[i] = indices[i] + np.uint64(1)
        fill_gammas(shapes, streams, indices, second[:size])
        out = row_slice(columns, at.POSTERIOR, start, size)
        for i in range(size):
            out[i] = worst + span * first[i] / (first[i] + second[i])
