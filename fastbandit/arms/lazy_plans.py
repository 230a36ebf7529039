"""The plan of a lazy round, which draws only the arms whose sums may exceed a *ceiling*.

An arm's *cutoff* is the z-score that its draw needs for that. *Heavy* arms have low cutoffs, form
bucket 0, and are always drawn. Any other arm is drawn only if a random process *hits* it. When
minimising, the plans for Bernoulli arms count failures. A plan depends only on the means, the
pulls and what the algorithm will look at, never on the batch or the threads.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastbandit.arms.source import Resources
from fastbandit.kernels.runtime.types import Array, Counts, Floats, Ids
from fastbandit.kernels.sampling import lazy, lazy_plan
from fastbandit.kernels.sampling.lazy_plan import HIGHEST, SIZE, TOTAL
from fastbandit.kernels.sampling.quantile import LEAST_VARIANCE
from fastbandit.protocol.helpers import map_on_threads, slices
from fastbandit.protocol.rounds import Query, Units

_LEAST_CUTOFF = 1.0  # Below this z-score, it is cheaper always to draw an arm.
_HIT_COST = 3.0  # The measured time to draw one hit arm, as a multiple of a plain draw.
_MOST_COST_SHARE = 0.5
_LEAST_ARMS = 128
_BUCKET_WIDTH = 0.25
_MOST_ARMS_TO_WEIGH = 512
_BINS_PER_ROOT_PULL = 48  # Makes a bin about a twentieth of a standard deviation wide.
_MOST_BINS = 1 << 17
_MOST_PARTS = 16  # Fixed, so that the histogram's sums round alike for any number of threads.
_ROUNDING = 2.0**-53  # Of 1 - p. A chance that is rounded up gives a safe cutoff.
_NARROW_HIT_COST = 30.0  # In full draws, of a hit that the vector loop cannot settle.


class Plan(NamedTuple):
    """How to find all arms whose reward sum exceeds `ceiling` without drawing most others."""

    ceiling: float
    heavy: Ids
    """The arms that are so likely to exceed the threshold that they are always drawn."""
    order: Ids
    """All arms, grouped by how likely they are to exceed the threshold, the likeliest first."""
    buckets: Floats
    heavy_above: float = math.inf
    """If each trial has its own means, the arms whose signed mean exceeds this are always drawn."""


class Demand(NamedTuple):
    """What lazy sampling must provide: the pulls per arm, and which top arms will be looked at."""

    pulls: float
    query: Query
    units: Units

    def may_pay(self, n: int) -> bool:
        """Whether few enough of the n arms are needed for skipping the others to save time."""
        return n >= _LEAST_ARMS and 0 < self.query.top < _MOST_COST_SHARE / 2 * n

    def safety(self, n: int) -> float:
        """The margin in sds for drawing enough top arms. Too few cost n draws, an sd about √top."""
        return math.sqrt(2 * math.log(max(n / (4 * math.sqrt(self.query.top)), 2.0)))

    def lowest_sum(self, last_of_top: float) -> float:
        """The lowest reward sum the algorithm will look at, if its last top arm has this sum."""
        if self.query.bar is None:
            return last_of_top
        bar = self.query.bar(self.units.to_standard(np.array([last_of_top / self.pulls])))
        return min(last_of_top, float(self.units.from_standard(bar)[0]) * self.pulls)


def _hit_chance(cutoffs: Floats) -> Floats:
    """φ(c) / c for each z-score c: the normal tail bound with which an arm is picked for a draw."""
    return np.exp(-(cutoffs**2) / 2) / (math.sqrt(2 * math.pi) * cutoffs)


def _cost_of(sizes: Array | float, cutoffs: Floats, hit_costs: Floats | float = _HIT_COST) -> float:
    """A trial's expected work with lazy sampling, in plain draws, for `sizes` arms per z-score."""
    light_costs = hit_costs * _hit_chance(np.maximum(cutoffs, _LEAST_CUTOFF))
    return float((sizes * np.where(cutoffs < _LEAST_CUTOFF, 1.0, light_costs)).sum())


def _buckets_of(cutoffs: Floats) -> tuple[Ids, Floats]:
    """Group z-scores into buckets. Return each one's bucket, and each bucket's lowest z-score."""
    levels = np.maximum(np.floor((cutoffs - _LEAST_CUTOFF) / _BUCKET_WIDTH) + 1, 0).astype(np.int32)
    lowest = np.full(levels.max() + 1, np.inf)
    np.minimum.at(lowest, levels, cutoffs)
    return levels, lowest


def _laid_out(ceiling: float, order: Ids, sizes: Counts, cutoffs: Floats) -> Plan:
    """Build lazy sampling's tables for the arms in `order`, from each group's size and z-score."""
    light = np.flatnonzero(sizes[1:]) + 1
    firsts = (np.cumsum(sizes) - sizes)[light]
    arm_lengths = -np.log1p(-_hit_chance(cutoffs[light]))
    buckets = np.empty((light.size, 5))
    buckets[:, lazy.END] = np.cumsum(sizes[light] * arm_lengths)
    buckets[:, lazy.ARMS_PER_LENGTH] = 1 / arm_lengths
    buckets[:, lazy.FIRST], buckets[:, lazy.LAST] = firsts, firsts + sizes[light] - 1
    buckets[:, lazy.CUTOFF] = cutoffs[light]
    return Plan(ceiling, order[: sizes[0]], order, buckets)


def plan_for_gaussian(means: Floats, sds: Floats, demand: Demand) -> Plan | None:
    """Plan how to draw only the likely top Gaussian arms, or None if drawing all is as quick."""
    n, top = means.size, demand.query.top
    centres = demand.units.sign * demand.pulls * means
    spreads = np.broadcast_to(math.sqrt(demand.pulls) * sds, n)

    # The ceiling affects only speed, so a few of the arms near the top can stand for the others.
    floor = np.partition(centres, n - top)[n - top] - lazy_plan.FAR * sds.max() * demand.pulls**0.5
    near = np.flatnonzero(centres >= floor)
    stride = -(-near.size // _MOST_ARMS_TO_WEIGH)
    near = near[np.argsort(centres[near])[stride // 2 :: stride]]
    last_of_top = lazy_plan.choose_sum(
        centres[near], spreads[near], float(stride), 1.01 * top, demand.safety(n)
    )
    ceiling = demand.lowest_sum(last_of_top)
    cutoffs = np.clip((ceiling - centres) / spreads, -lazy_plan.FAR, lazy_plan.FAR)
    if _cost_of(1.0, cutoffs) > _MOST_COST_SHARE * n:
        return None
    levels, bucket_cutoffs = _buckets_of(cutoffs)
    order = np.argsort(levels.astype(np.int8), kind="stable").astype(np.int32)
    return _laid_out(ceiling, order, np.bincount(levels), bucket_cutoffs)


class _Histogram(NamedTuple):
    """A histogram of the arms' means, in narrow bins. Only the `used` bins have a row."""

    bins: Ids
    used: Counts
    parts: list[slice]
    part_sizes: Floats
    rows: Floats


def _histogram(means: Floats, demand: Demand, resources: Resources) -> _Histogram:
    chances = means if demand.units.sign > 0 else np.minimum(1 - means + 2 * _ROUNDING, 1)
    bins, parts = np.empty(means.size, dtype=np.int32), slices(means.size, _MOST_PARTS)
    bin_count = min(int(_BINS_PER_ROOT_PULL * demand.pulls**0.5), _MOST_BINS)
    each = np.zeros((len(parts), bin_count, 3))
    map_on_threads(
        lambda i: lazy_plan.fill_histogram(chances[parts[i]], bins[parts[i]], each[i]),
        range(len(parts)),
        resources.threads,
    )
    used = np.flatnonzero(each[:, :, SIZE].any(axis=0))
    each = each[:, used]
    rows = np.ascontiguousarray(each.sum(axis=0))
    rows[:, HIGHEST] = each[:, :, HIGHEST].max(axis=0)
    return _Histogram(bins, used, parts, each[:, :, SIZE], rows)


def _ceiling_and_cutoffs(
    rows: Floats, demand: Demand, wanted: float, safety: float
) -> tuple[float, Floats] | None:
    """A sum the needed arms should pass, and each bin's z-score for it. None if all are needed."""
    shift = 0.0 if demand.units.sign > 0 else demand.pulls  # From a sum times the sign, to a count.
    last_of_top = lazy_plan.choose_count(rows, demand.pulls, wanted, safety)
    count = np.floor(demand.lowest_sum(last_of_top - shift) + shift)
    if count < 1:
        return None
    cutoffs = np.empty(len(rows))
    lazy_plan.find_cutoffs(rows, demand.pulls, count - 1, cutoffs)
    return count - 1 - shift, cutoffs


def _hit_costs(rows: Floats, demand: Demand) -> Floats:
    variances = demand.pulls * rows[:, HIGHEST] * (1 - rows[:, HIGHEST])
    return np.where(variances < LEAST_VARIANCE, _NARROW_HIT_COST, _HIT_COST)


def plan_for_fixed(means: Floats, resources: Resources, demand: Demand) -> Plan | None:
    """Plan how to draw only the likely top Bernoulli arms, or None if drawing all is as quick."""
    n = means.size
    bins, used, parts, bin_sizes, rows = _histogram(means, demand, resources)
    found = _ceiling_and_cutoffs(rows, demand, 1.01 * demand.query.top, demand.safety(n))
    if found is None:
        return None
    ceiling, cutoffs = found
    if _cost_of(rows[:, SIZE], cutoffs, _hit_costs(rows, demand)) > _MOST_COST_SHARE * n:
        return None

    levels, bucket_cutoffs = _buckets_of(cutoffs)
    part_sizes = np.array([np.bincount(levels, part) for part in bin_sizes], int)
    sizes = part_sizes.sum(axis=0)
    buckets, order = np.zeros(used[-1] + 1, dtype=np.int32), np.empty(n, dtype=np.int32)
    buckets[used] = levels
    places = np.cumsum(sizes) - sizes + np.cumsum(part_sizes, axis=0) - part_sizes
    map_on_threads(
        lambda i: lazy_plan.sort_by_bucket(
            parts[i].start, bins[parts[i]], buckets, places[i], order
        ),
        range(len(parts)),
        resources.threads,
    )
    return _laid_out(ceiling, order, sizes, bucket_cutoffs)


def plan_for_redrawn(
    probes: Callable[[], Floats], resources: Resources, demand: Demand
) -> Plan | None:
    """Plan how to draw only the likely top arms, when each trial has means like `probes()`."""
    (trials, n), top = (means := probes()).shape, demand.query.top
    rows = _histogram(means.ravel(), demand, resources).rows
    rows[:, [SIZE, TOTAL]] /= trials
    # How many arms are near the top varies from trial to trial too, as a Poisson count does.
    safety = demand.safety(n)
    wanted = (safety / 2 + math.sqrt(safety**2 / 4 + top)) ** 2
    if (found := _ceiling_and_cutoffs(rows, demand, wanted, 0.0)) is None:
        return None
    ceiling, cutoffs = found
    hits = n * _hit_costs(rows, demand) * _hit_chance(np.maximum(cutoffs, _LEAST_CUTOFF))
    costs = np.where(cutoffs < _LEAST_CUTOFF, np.inf, n - np.cumsum(rows[:, SIZE]) + hits)
    last_light = costs.argmin()
    if costs[last_light] > _MOST_COST_SHARE * n:
        return None
    order = np.arange(n, dtype=np.int32)
    plan = _laid_out(ceiling, order, np.array([0, n]), np.full(2, cutoffs[last_light]))
    highest = rows[last_light, HIGHEST]
    return plan._replace(heavy_above=highest if demand.units.sign > 0 else highest - 1 - _ROUNDING)
