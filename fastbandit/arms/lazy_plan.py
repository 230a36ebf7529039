"""Decides whether a first round should be lazy, and lays out its arms if so.

A plan depends only on the means, the pulls and the query, never on the batch or the threads.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels import lazy, lazy_plan
from fastbandit.kernels.quantile import LEAST_VARIANCE
from fastbandit.kernels.types import Floats, Ids
from fastbandit.protocol.source import Workspace

_LEAST_ARMS = 128
_BINS_PER_ROOT_PULL = 48  # Makes a bin about a twentieth of a standard deviation wide.
_MOST_BINS = 1 << 18

_LEAST_CUTOFF = 1.0  # An arm below this is hit so often that a full draw is cheaper.
_BUCKET_WIDTH = 0.25

# Measured costs, in full draws: of a hit, and of one that the vector loop cannot settle.
_HIT_COST = 3.0
_NARROW_HIT_COST = 30.0
_MOST_COST_SHARE = 0.5


class Plan(NamedTuple):
    """How to find every arm whose sum reaches `count`."""

    count: float
    heavy: Ids
    """The arms to draw in full."""
    order: Ids
    """All arms, by bucket, the heavy ones first."""
    means: Floats
    """Their means, in that order."""
    buckets: Floats


def make_plan(means: Floats, pulls: float, wanted: int, workspace: Workspace) -> Plan | None:
    """A plan for finding the best `wanted` arms, or None if drawing them all is as quick."""
    n = means.size
    if n < _LEAST_ARMS or not 0 < wanted < _MOST_COST_SHARE / 2 * n:
        return None
    bins = np.empty(n, dtype=np.int32)
    histogram = np.zeros((min(int(_BINS_PER_ROOT_PULL * math.sqrt(pulls)), _MOST_BINS), 3))
    lazy_plan.fill_histogram(means, bins, histogram)
    used = np.flatnonzero(histogram[:, lazy_plan.SIZE])
    occupied = histogram[used]

    # Falling short costs about n draws, and each deviation of safety about √wanted hits.
    safety = math.sqrt(2 * math.log(max(n / (4 * math.sqrt(wanted)), 2.0)))
    cutoffs = np.empty(used.size)
    count = lazy_plan.choose_count(occupied, pulls, 1.01 * wanted, safety, cutoffs)
    sizes, highest = occupied[:, lazy_plan.SIZE], occupied[:, lazy_plan.HIGHEST]
    if count == 0 or _cost(sizes, pulls * highest * (1 - highest), cutoffs) > _MOST_COST_SHARE * n:
        return None

    levels = np.maximum(np.floor((cutoffs - _LEAST_CUTOFF) / _BUCKET_WIDTH) + 1, 0).astype(np.int32)
    bucket_sizes = np.bincount(levels, sizes).astype(np.int64)
    bucket_cutoffs = np.full(bucket_sizes.size, np.inf)
    np.minimum.at(bucket_cutoffs, levels, cutoffs)
    firsts = np.cumsum(bucket_sizes) - bucket_sizes
    light = np.flatnonzero(bucket_sizes[1:]) + 1

    bucket_of_bin = np.zeros(len(histogram), dtype=np.int32)
    bucket_of_bin[used] = levels
    order, sorted_means = np.empty(n, dtype=np.int32), np.empty(n)
    lazy_plan.sort_by_bucket(means, bins, bucket_of_bin, firsts.copy(), order, sorted_means)
    buckets = _line(firsts[light], bucket_sizes[light], bucket_cutoffs[light])
    return Plan(count, order[: bucket_sizes[0]], order, sorted_means, buckets)


def _hit_chance(cutoffs: Floats) -> Floats:
    return np.exp(-(cutoffs**2) / 2) / (math.sqrt(2 * math.pi) * cutoffs)


def _cost(sizes: Floats, variances: Floats, cutoffs: Floats) -> float:
    """What a lazy trial would cost, in full draws."""
    hit_costs = np.where(variances < LEAST_VARIANCE, _NARROW_HIT_COST, _HIT_COST)
    light_costs = hit_costs * _hit_chance(np.maximum(cutoffs, _LEAST_CUTOFF))
    return float((sizes * np.where(cutoffs < _LEAST_CUTOFF, 1.0, light_costs)).sum())


def _line(firsts: np.ndarray, sizes: np.ndarray, cutoffs: Floats) -> Floats:
    """The table of buckets that the kernels walk."""
    arm_lengths = -np.log1p(-_hit_chance(cutoffs))
    buckets = np.empty((sizes.size, 5))
    buckets[:, lazy.END] = np.cumsum(sizes * arm_lengths)
    buckets[:, lazy.ARMS_PER_LENGTH] = 1 / arm_lengths
    buckets[:, lazy.FIRST], buckets[:, lazy.LAST] = firsts, firsts + sizes - 1
    buckets[:, lazy.CUTOFF] = cutoffs
    return buckets
