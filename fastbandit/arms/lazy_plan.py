"""Decides whether a first round should be lazy, and lays out its arms if so.

A plan depends only on the means, the pulls and the query, never on the batch or the threads.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.arms.base import Workspace, slices
from fastbandit.kernels.runtime.types import Counts, Floats, Ids
from fastbandit.kernels.sampling import lazy, lazy_plan
from fastbandit.kernels.sampling.quantile import LEAST_VARIANCE

_LEAST_ARMS = 128
_BINS_PER_ROOT_PULL = 48  # Makes a bin about a twentieth of a standard deviation wide.
_MOST_BINS = 1 << 17
_MOST_PARTS = 16  # Fixed, so that the histogram's sums round alike for any number of threads.

_LEAST_CUTOFF = 1.0  # An arm below this is hit so often that a full draw is cheaper.
_BUCKET_WIDTH = 0.25

# Measured costs, in full draws: of a hit, and of one that the vector loop cannot settle.
_HIT_COST = 3.0
_NARROW_HIT_COST = 30.0
_MOST_COST_SHARE = 0.5


class Plan(NamedTuple):
    """How to find every arm whose sum reaches the count `watched`."""

    watched: float
    heavy: Ids
    """The arms to draw in full."""
    order: Ids
    """All arms, by bucket, the heavy ones first."""
    buckets: Floats


def make_plan(means: Floats, pulls: float, wanted: int, workspace: Workspace) -> Plan | None:
    """A plan for finding the best `wanted` arms, or None if drawing them all is as quick."""
    n = means.size
    if n < _LEAST_ARMS or not 0 < wanted < _MOST_COST_SHARE / 2 * n:
        return None
    bins, parts = np.empty(n, dtype=np.int32), slices(n, _MOST_PARTS)
    histograms = np.zeros((len(parts), min(int(_BINS_PER_ROOT_PULL * pulls**0.5), _MOST_BINS), 3))
    workspace.each(
        lambda i: lazy_plan.fill_histogram(means[parts[i]], bins[parts[i]], histograms[i]),
        range(len(parts)),
    )
    used = np.flatnonzero(histograms[:, :, lazy_plan.SIZE].any(axis=0))
    histograms, bin_count = histograms[:, used], histograms.shape[1]
    histogram = np.ascontiguousarray(histograms.sum(axis=0))
    histogram[:, lazy_plan.HIGHEST] = highest = histograms[:, :, lazy_plan.HIGHEST].max(axis=0)

    # Falling short costs about n draws, and each deviation of safety about √wanted hits.
    safety = math.sqrt(2 * math.log(max(n / (4 * math.sqrt(wanted)), 2.0)))
    cutoffs = np.empty(used.size)
    count = lazy_plan.choose_count(histogram, pulls, 1.01 * wanted, safety, cutoffs)
    cost = _cost(histogram[:, lazy_plan.SIZE], pulls * highest * (1 - highest), cutoffs)
    if count == 0 or cost > _MOST_COST_SHARE * n:
        return None

    # Bucket 0 has the heavy arms. Each other bucket takes the lowest cutoff of its bins.
    levels = np.maximum(np.floor((cutoffs - _LEAST_CUTOFF) / _BUCKET_WIDTH) + 1, 0).astype(np.int32)
    part_sizes = np.array(
        [np.bincount(levels, part[:, lazy_plan.SIZE]) for part in histograms], int
    )
    sizes = part_sizes.sum(axis=0)
    firsts = np.cumsum(sizes) - sizes
    bucket_cutoffs = np.full(sizes.size, np.inf)
    np.minimum.at(bucket_cutoffs, levels, cutoffs)

    buckets, order = np.zeros(bin_count, dtype=np.int32), np.empty(n, dtype=np.int32)
    buckets[used] = levels
    places = firsts + np.cumsum(part_sizes, axis=0) - part_sizes
    workspace.each(
        lambda i: lazy_plan.sort_by_bucket(
            parts[i].start, bins[parts[i]], buckets, places[i], order
        ),
        range(len(parts)),
    )
    light = np.flatnonzero(sizes[1:]) + 1
    line = _line(firsts[light], sizes[light], bucket_cutoffs[light])
    return Plan(count, order[: sizes[0]], order, line)


def _hit_chance(cutoffs: Floats) -> Floats:
    return np.exp(-(cutoffs**2) / 2) / (math.sqrt(2 * math.pi) * cutoffs)


def _cost(sizes: Floats, variances: Floats, cutoffs: Floats) -> float:
    """What a lazy trial would cost, in full draws."""
    hit_costs = np.where(variances < LEAST_VARIANCE, _NARROW_HIT_COST, _HIT_COST)
    light_costs = hit_costs * _hit_chance(np.maximum(cutoffs, _LEAST_CUTOFF))
    return float((sizes * np.where(cutoffs < _LEAST_CUTOFF, 1.0, light_costs)).sum())


def _line(firsts: Counts, sizes: Counts, cutoffs: Floats) -> Floats:
    """The table of buckets that the kernels walk."""
    arm_lengths = -np.log1p(-_hit_chance(cutoffs))
    buckets = np.empty((sizes.size, 5))
    buckets[:, lazy.END] = np.cumsum(sizes * arm_lengths)
    buckets[:, lazy.ARMS_PER_LENGTH] = 1 / arm_lengths
    buckets[:, lazy.FIRST], buckets[:, lazy.LAST] = firsts, firsts + sizes - 1
    buckets[:, lazy.CUTOFF] = cutoffs
    return buckets
