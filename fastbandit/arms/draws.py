"""Draws every arm of a sweep."""

from functools import partial

import numpy as np

from fastbandit.kernels.bernoulli import draw_sums
from fastbandit.kernels.types import Floats
from fastbandit.protocol.rounds import Sweep
from fastbandit.protocol.sets import Scores
from fastbandit.protocol.source import Order, Workspace


def draw_bernoulli(sweep: Sweep, means: Floats, order: Order, workspace: Workspace) -> Scores:
    """The sums of a sweep of Bernoulli arms. `means` has one row, or one for each trial."""
    arms = sweep.arms
    sums = np.empty(arms.entries)
    if arms:
        given = arms.offsets, arms.arms, sweep.pulls, sweep.by_arm, means, order.rewards, sums
        workspace.share_out(arms.entries, partial(draw_sums, *given))
    return arms.scored(sums, order.ties)
