"""Shares a round's pulls among arms, for the races that plan as they go."""

import math

import numpy as np

from fastbandit.kernels.runtime.compiler import stage
from fastbandit.kernels.runtime.types import Floats

RANK_BINS = 256
MOST_EARLIER_PULLS = 200.0
"""Earlier data steer as at most so many pulls, so that other days cannot mislead for long."""


@stage
def weigh_ranks(means: Floats, places: float, power: float, bins: Floats, out: Floats) -> float:
    """Give each mean the weight (places / its rank)^power, at most 1, and return the weights' sum.

    Ranks come from a histogram, as sorting would cost too much.
    """
    lowest, highest = math.inf, -math.inf
    for i in range(means.size):
        lowest = means[i] if means[i] < lowest else lowest
        highest = means[i] if means[i] > highest else highest
    scale = (bins.size - 1) / (highest - lowest) if highest - lowest > 1e-300 else 0.0
    for place in range(bins.size):
        bins[place] = 0.0
    for i in range(means.size):
        bins[np.uint32((highest - means[i]) * scale)] += 1.0
    ahead = total = 0.0
    for place in range(bins.size):
        arms = bins[place]
        if arms:
            weight = places / (ahead + (arms + 1.0) / 2.0)
            bins[place] = 1.0 if weight >= 1 else weight if power == 1 else weight**power
            ahead, total = ahead + arms, total + arms * bins[place]
    for i in range(means.size):
        out[i] = bins[np.uint32((highest - means[i]) * scale)]
    return total


@stage
def round_to_total(wanted: Floats, total: float, lot: float) -> None:
    """Scale pulls to whole numbers with this total. One uniform `lot` rounds all without bias."""
    whole = so_far = given = 0.0
    for i in range(wanted.size):
        whole += wanted[i]
    for i in range(wanted.size):
        so_far += wanted[i]
        reached = min(np.floor(so_far / whole * total + lot), total)
        wanted[i], given = reached - given, reached
