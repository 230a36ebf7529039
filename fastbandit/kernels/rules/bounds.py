"""Every arm's confidence bounds at the rule's `level`, for all lanes at once."""

import math

import numpy as np

from fastbandit.kernels.rules import lanes as at
from fastbandit.kernels.rules.lanes import Lanes, as_chance, of_arm
from fastbandit.kernels.runtime.compiler import stage
from fastbandit.kernels.runtime.intrinsics import BLOCK, LANE_NUMBERS, block_of, interleave
from fastbandit.kernels.runtime.types import Floats
from fastbandit.kernels.selection.packing import pack
from fastbandit.kernels.statistics.divergences import kl_upper, quick_kl_upper

_HUGE = 1e100  # A level for each pull that rules nothing out.


@stage
def _solve(p: Floats, levels: Floats, out: Floats) -> None:
    """`kl_upper` for a block: the quick way for all, then the long way for those that need it."""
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
    for j in range(count):
        out[left[j]] = solved[j]


@stage
def fill_bounds(lanes: Lanes) -> None:
    """Fill `UPPER` and `LOWER`."""
    counts, settings, level = lanes.counts, lanes.numbers[at.SETTINGS], lanes.numbers[at.LEVEL]
    n, active = counts[at.SETTINGS, at.N], counts[at.SETTINGS, at.ACTIVE]
    worst, span, per_span = settings[at.WORST], settings[at.SPAN], settings[at.PER_SPAN]
    p, levels, bounds = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    arms_a_block = BLOCK // (2 * active)
    for first in range(0, n, arms_a_block):
        arms = range(first, min(first + arms_a_block, n))
        half = len(arms) * active  # A lower bound is an upper one of the mirrored rewards.
        for arm in arms:
            pulls, means = of_arm(lanes, at.PULLS, arm), of_arm(lanes, at.MEANS, arm)
            for lane in range(active):
                own = np.uint64((arm - first) * active + lane)
                other = np.uint64((arm - first) * active + lane + half)
                levels[own] = levels[other] = (
                    min(level[lane] / pulls[lane], _HUGE) if pulls[lane] else _HUGE
                )
                p[own] = chance = as_chance(means[lane], worst, per_span)
                p[other] = 1.0 - chance
        if not counts[at.SETTINGS, at.IS_GAUSSIAN]:
            _solve(p, levels, bounds[: 2 * half])
        for arm in arms:
            upper, lower = of_arm(lanes, at.UPPER, arm), of_arm(lanes, at.LOWER, arm)
            start = (arm - first) * active
            if counts[at.SETTINGS, at.IS_GAUSSIAN]:
                means, sd = of_arm(lanes, at.MEANS, arm), lanes.columns[at.SDS, arm]
                for lane in range(active):
                    each = levels[np.uint64(start + lane)]
                    width = sd * math.sqrt(2.0 * each) if each < _HUGE else math.inf
                    upper[lane], lower[lane] = means[lane] + width, means[lane] - width
            else:
                for lane in range(active):
                    upper[lane] = worst + span * bounds[np.uint64(start + lane)]
                    lower[lane] = worst + span * (1.0 - bounds[np.uint64(start + half + lane)])
