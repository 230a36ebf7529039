"""Draws every arm of a sweep."""

from functools import partial

import numpy as np

from fastbandit.arms.base import SeededRequest, Workspace
from fastbandit.kernels.runtime.types import Floats
from fastbandit.kernels.sampling.bernoulli import draw_sums
from fastbandit.protocol.rounds import Sweep
from fastbandit.protocol.sets import Scores


def draw_bernoulli(
    sweep: Sweep, means: Floats, order: SeededRequest, workspace: Workspace
) -> Scores:
    """The sums of a sweep of Bernoulli arms. `means` has one row, or one for each trial."""
    arms = sweep.arms
    sums = np.empty(arms.entries)
    if arms:
        given = arms.offsets, arms.arms, sweep.pulls, sweep.by_arm, means, order.rewards, sums
        workspace.share_out(arms.entries, partial(draw_sums, *given))
    return arms.scored(sums, order.ties)
