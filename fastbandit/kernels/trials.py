"""The arrays that a compiled loop of whole trials reads and fills, for a rule or a `play`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbandit.kernels.runtime.types import Counts, Floats, Ids

NO_ARM = -1
"""The filler in an array of chosen arms, where fewer were chosen than it has room for."""

FINISHED, PULL_LIMIT, ROUND_LIMIT = range(3)
"""The codes for how a trial ended, which are indices into `protocol.limits.STATUSES`."""


class TrialBatch(NamedTuple):
    """A batch of trials to simulate: their random seeds and limits, and arrays for the results."""

    streams: Counts
    """Each trial's seed for the algorithm's own random choices."""
    pull_streams: Counts
    limits: Counts
    """The limits on pulls and on rounds: one row for all trials, or a row for each."""
    checkpoints: Counts
    selected: Ids
    """(trials, checkpoints + 1, k) the chosen arms at each checkpoint, and at the end.

    If an answer may have any size, k is n and `NO_ARM` fills it up. Otherwise k is below n.
    """
    memory: Floats
    """The numbers that the algorithm stored for each trial, as of its end. It may be empty."""
    estimates: Floats
    """(trials, k) the sample means of each trial's finally chosen arms."""
    pulls: Counts
    rounds: Counts
    status: NDArray[np.uint8]
    allocation: Counts
    """(trials, n) each arm's pulls in each trial, or no rows if they were not asked for."""
    log: Counts
    """The history: a row of (trial, arms pulled, pulls) for each round. Empty if none is kept."""
