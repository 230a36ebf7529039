"""Selection with random ties, for users' own algorithms."""

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.kernels.runtime.types import Counts
from fastbandit.protocol.sets import ArmSets
from fastbandit.protocol.streams import trial_streams


def top_k(values: ArrayLike, k: int, *, rng: checks.Rng = None) -> Counts:
    """The indices of the k highest values, highest first, with ties in uniformly random order.

    Args:
        values: One-dimensional, without NaN. They are compared as doubles.
        k: From 1 to the number of values.
        rng: A seed, a Generator, or anything else that `numpy.random.default_rng` takes.

    >>> top_k([0.1, 0.9, 0.5], 2, rng=0).tolist()
    [1, 2]
    """
    scores = checks.comparable("values", values)
    n = checks.whole("the number of values", scores.size, 1, checks.MOST_ARMS)
    k = checks.whole("k", k, 1, n)
    streams = trial_streams(checks.seed(rng), range(1))
    best = ArmSets.shared(n, np.arange(n, dtype=np.int32), 1).scored(scores, streams).top(k)
    return best.ranked(streams)[0].ravel().astype(np.int64)
