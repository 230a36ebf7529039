"""What a lazy round needs to know, whatever the arms' law."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.types import Array, Counts, Floats, Ids
from fastbandit.kernels.sampling import lazy
from fastbandit.protocol.rounds import Query, Units

LEAST_CUTOFF = 1.0  # An arm below this is hit so often that a full draw is cheaper.
HIT_COST = 3.0  # Measured, in full draws.
MOST_COST_SHARE = 0.5

_LEAST_ARMS = 128
_BUCKET_WIDTH = 0.25


class Plan(NamedTuple):
    """How to find every arm whose sum, times the units' sign, is above `ceiling`."""

    ceiling: float
    heavy: Ids
    """The arms to draw in full."""
    order: Ids
    """All arms, by bucket, the heavy ones first."""
    buckets: Floats
    heavy_above: float = math.inf
    """Where each trial has its own means: those above this, times the sign, are the heavy ones."""


class Demand(NamedTuple):
    """What a plan is for."""

    pulls: float
    query: Query
    units: Units

    def may_pay(self, n: int) -> bool:
        """Whether the query leaves enough of n arms alone."""
        return n >= _LEAST_ARMS and 0 < self.query.top < MOST_COST_SHARE / 2 * n

    def safety(self, n: int) -> float:
        """Deviations to spare. Falling short costs about n draws, and each one about √top hits."""
        return math.sqrt(2 * math.log(max(n / (4 * math.sqrt(self.query.top)), 2.0)))

    def lowest_sum(self, last_of_top: float) -> float:
        """The lowest sum that the query asks about, if its top ends at this one."""
        if self.query.bar is None:
            return last_of_top
        bar = self.query.bar(self.units.to_standard(np.array([last_of_top / self.pulls])))
        return min(last_of_top, float(self.units.from_standard(bar)[0]) * self.pulls)


def hit_chance(cutoffs: Floats) -> Floats:
    """The chance that an arm with this cutoff is hit."""
    return np.exp(-(cutoffs**2) / 2) / (math.sqrt(2 * math.pi) * cutoffs)


def cost_of(sizes: Array | float, cutoffs: Floats, hit_costs: Floats | float = HIT_COST) -> float:
    """What a lazy trial would cost, in full draws, with `sizes` arms at each cutoff."""
    light_costs = hit_costs * hit_chance(np.maximum(cutoffs, LEAST_CUTOFF))
    return float((sizes * np.where(cutoffs < LEAST_CUTOFF, 1.0, light_costs)).sum())


def buckets_of(cutoffs: Floats) -> tuple[Ids, Floats]:
    """The bucket of each cutoff, and each bucket's lowest. Bucket 0 has the heavy arms."""
    levels = np.maximum(np.floor((cutoffs - LEAST_CUTOFF) / _BUCKET_WIDTH) + 1, 0).astype(np.int32)
    lowest = np.full(levels.max() + 1, np.inf)
    np.minimum.at(lowest, levels, cutoffs)
    return levels, lowest


def laid_out(ceiling: float, order: Ids, sizes: Counts, cutoffs: Floats) -> Plan:
    """The plan for arms in `order`, given each bucket's size and cutoff."""
    light = np.flatnonzero(sizes[1:]) + 1
    firsts = (np.cumsum(sizes) - sizes)[light]
    arm_lengths = -np.log1p(-hit_chance(cutoffs[light]))
    buckets = np.empty((light.size, 5))
    buckets[:, lazy.END] = np.cumsum(sizes[light] * arm_lengths)
    buckets[:, lazy.ARMS_PER_LENGTH] = 1 / arm_lengths
    buckets[:, lazy.FIRST], buckets[:, lazy.LAST] = firsts, firsts + sizes[light] - 1
    buckets[:, lazy.CUTOFF] = cutoffs[light]
    return Plan(ceiling, order[: sizes[0]], order, buckets)
