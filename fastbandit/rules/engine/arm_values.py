"""Computes every arm's confidence bounds and posterior draw, across trials or across arms."""

import math

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, internal
from fastbandit.kernels.runtime.intrinsics import BLOCK, LANE_NUMBERS, block_of, interleave
from fastbandit.kernels.runtime.types import Floats, Words
from fastbandit.kernels.sampling.normal import fill_normals
from fastbandit.kernels.sampling.words import word
from fastbandit.kernels.selection.packing import pack
from fastbandit.kernels.statistics.divergences import as_chance, kl_upper, quick_kl_upper
from fastbandit.kernels.statistics.posterior import fill_gammas
from fastbandit.rules.engine import use
from fastbandit.rules.engine.lanes import MOST_LANES, POSTERIOR_WORDS, Lanes
from fastbandit.rules.engine.substeps import Substep

_HUGE = 1e100  # A level for each pull that rules nothing out.


@inline
def _runs_of(lanes: Lanes) -> tuple[int, int, int]:
    """Return (end, step, width) for looping over a flat (arm, trial) array in contiguous pieces.

    A piece holds one arm's value in each trial or, if only one trial runs, some of its arms.
    """
    if lanes.uses & use.ACROSS_ARMS:
        return lanes.n, MOST_LANES, MOST_LANES
    return lanes.n * lanes.stride, lanes.stride, lanes.active


@inline
def _lane_in_run(lanes: Lanes, i: int) -> int:
    """Return the slot of the trial that owns item i of a contiguous piece of a per-arm array."""
    return 0 if lanes.uses & use.ACROSS_ARMS else i


@inline
def _for_each_pull(level: float, pulls: float) -> float:
    return min(level / pulls, _HUGE) if pulls else _HUGE


@Substep
def find_gaussian_bounds(lanes: Lanes, _a: int, _b: int) -> None:
    """Compute every arm's upper and lower confidence bound in each trial, for Gaussian rewards."""
    (end, step, width), level, widths = _runs_of(lanes), block_of(np.float64), block_of(np.float64)
    for i in range(width):
        level[i] = lanes.level[_lane_in_run(lanes, i)]
    for start in range(0, end, step):
        size = min(width, end - start)
        for i in range(size):
            each = _for_each_pull(level[i], lanes.pulls[start + i])
            widths[i] = lanes.sds[start + i] * math.sqrt(2.0 * each) if each < _HUGE else math.inf
        for i in range(size):
            mean = lanes.means[start + i]
            lanes.upper[start + i], lanes.lower[start + i] = mean + widths[i], mean - widths[i]


@internal
def _solve(p: Floats, levels: Floats, out: Floats) -> None:
    """Fill `out` with the greatest q with kl(p, q) <= level, trying a fast method first."""
    missing, left = block_of(np.float64), block_of(np.uint64)
    solved, their_levels = block_of(np.float64), block_of(np.float64)
    for i in range(out.size):
        out[i] = bound = quick_kl_upper(p[i], levels[i])
        missing[i] = 1.0 if math.isnan(bound) else 0.0
        interleave()
    count = pack(LANE_NUMBERS, missing[: out.size], ">", 0.0, left)
    padded = min(-(-count // 8) * 8, BLOCK)  # Whole vectors are quicker than a scalar remainder.
    for j in range(padded):
        solved[j], their_levels[j] = p[left[min(j, count - 1)]], levels[left[min(j, count - 1)]]
    for j in range(padded):
        solved[j] = kl_upper(solved[j], their_levels[j])
        interleave()
    for j in range(count):
        out[left[j]] = solved[j]


@Substep
def find_kl_bounds(lanes: Lanes, _a: int, _b: int) -> None:
    """Compute each arm's upper and lower KL confidence bound in each trial, for bounded rewards."""
    (end, step, width), level = _runs_of(lanes), block_of(np.float64)
    worst, span, per_span = lanes.worst, lanes.span, lanes.per_span
    p, levels, bounds = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    for i in range(width):
        level[i] = lanes.level[_lane_in_run(lanes, i)]
    reach = BLOCK // (2 * width) * step  # Of as many runs as a block holds.
    for first in range(0, end, reach):
        starts, filled = range(first, min(first + reach, end), step), 0
        for start in starts:
            size = min(width, end - start)
            for i in range(size):
                entry, mirrored = np.uint64(filled + i), np.uint64(filled + size + i)
                levels[entry] = levels[mirrored] = _for_each_pull(level[i], lanes.pulls[start + i])
                p[entry] = chance = as_chance(lanes.means[start + i], worst, per_span)
                p[mirrored] = 1.0 - chance
            filled += 2 * size
        _solve(p, levels, bounds[:filled])
        filled = 0
        for start in starts:
            size = min(width, end - start)
            for i in range(size):
                lanes.upper[start + i] = worst + span * bounds[np.uint64(filled + i)]
                lanes.lower[start + i] = worst + span * (1.0 - bounds[np.uint64(filled + size + i)])
            filled += 2 * size


@inline
def _locate_words(lanes: Lanes, start: int, size: int, streams: Words, indices: Words) -> None:
    first_arm = start // lanes.stride
    for i in range(size):
        lane = _lane_in_run(lanes, i)
        arm = first_arm + i - lane
        streams[i] = np.uint64(lanes.stream[lane])
        indices[i] = POSTERIOR_WORDS + 2 * (lanes.round[lane] * lanes.n + arm)


@Substep
def draw_normals(lanes: Lanes, _a: int, _b: int) -> None:
    """Draw each arm's mean from its posterior, Normal(mean, sd² / pulls), in each trial."""
    end, step, width = _runs_of(lanes)
    streams, words, normals = block_of(np.uint64), block_of(np.uint64), block_of(np.float64)
    for start in range(0, end, step):
        size = min(width, end - start)
        _locate_words(lanes, start, size, streams, words)
        for i in range(size):
            words[i] = word(streams[i], words[i])
        fill_normals(words, normals[:size])
        for i in range(size):
            error = lanes.sds[start + i] * normals[i] / math.sqrt(lanes.pulls[start + i])
            lanes.posterior[start + i] = lanes.means[start + i] + error


@Substep
def draw_betas(lanes: Lanes, _a: int, _b: int) -> None:
    """Draw each arm's mean from its posterior, Beta(1 + successes, 1 + failures), in each trial."""
    (end, step, width), streams, indices = _runs_of(lanes), block_of(np.uint64), block_of(np.uint64)
    pulls, worst, span, per_span = lanes.pulls, lanes.worst, lanes.span, lanes.per_span
    shapes, first, second = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    for start in range(0, end, step):
        size = min(width, end - start)
        _locate_words(lanes, start, size, streams, indices)
        for i in range(size):
            shapes[i] = 1.0 + pulls[start + i] * as_chance(lanes.means[start + i], worst, per_span)
        fill_gammas(shapes, streams, indices, first[:size])
        for i in range(size):
            shapes[i] = max(pulls[start + i] + 2.0 - shapes[i], 1.0)
            indices[i] = indices[i] + np.uint64(1)
        fill_gammas(shapes, streams, indices, second[:size])
        for i in range(size):
            lanes.posterior[start + i] = worst + span * first[i] / (first[i] + second[i])
