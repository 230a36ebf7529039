"""`binomial`, the public function that draws exact binomial random numbers."""

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.kernels.runtime.types import Counts
from fastbandit.kernels.sampling.binomial import draw_counts
from fastbandit.protocol.streams import trial_streams

_DRAWS_A_CALL = 1 << 24  # Python handles Ctrl-C only between calls.


def binomial(pulls: ArrayLike, means: ArrayLike, *, rng: checks.Rng = None) -> Counts:
    """Draw the number of successes in `pulls` pulls of Bernoulli arms, exactly.

    Args:
        pulls: The numbers of tries: whole numbers from 0 to 2^52.
        means: The probabilities of success, from 0 to 1.
        rng: A seed, a Generator, or anything else that `numpy.random.default_rng` takes.

    Returns:
        An int64 array with the shape to which `pulls` and `means` broadcast.

    Raises:
        ValueError: If a number is out of range, or the two shapes do not broadcast.

    >>> binomial(10**15, [0.0, 1.0], rng=0).tolist()
    [0, 1000000000000000]
    """
    counts = checks.wholes("pulls", pulls, 0, checks.MOST_PULLS_OF_AN_ARM, dimensions=None)
    chances = checks.reals("means", means, 0, 1, dimensions=None, copy=False)
    try:
        shape = np.broadcast_shapes(counts.shape, chances.shape)
    except ValueError:
        raise ValueError(
            f"pulls and means must broadcast, got shapes {counts.shape} and {chances.shape}"
        ) from None
    out = np.empty(shape, dtype=np.int64)
    if counts.size != 1 and counts.shape != shape:
        counts = np.broadcast_to(counts, shape).copy()
    if chances.shape != shape:
        chances = np.broadcast_to(chances, shape).copy()
    (stream,) = trial_streams(checks.seed(rng), range(1))
    for start in range(0, out.size, _DRAWS_A_CALL):
        stop = min(start + _DRAWS_A_CALL, out.size)
        draw_counts(counts.ravel(), chances.ravel(), stream, out.ravel(), start, stop)
    return out
