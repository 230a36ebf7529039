"""The three families of Bernoulli arms in the experiments of Jin et al. (2019)."""

import numpy as np

from fastbandit import checks
from fastbandit.arms.bernoulli import Bernoulli, of_a_family
from fastbandit.kernels.runtime.types import Floats, Words
from fastbandit.kernels.sampling.means import draw_normal_means, draw_uniform_means
from fastbandit.protocol.streams import Purpose, substreams, trial_streams

FAMILIES = ("uniform", "normal", "segment")


def draw_means(family: str, n: int, streams: Words) -> Floats:
    """Draw n means in [0, 1] for each trial's seed, from the "uniform" or "normal" family."""
    means = np.empty((streams.size, n))
    if family == "uniform":
        draw_uniform_means(substreams(streams, Purpose.MEANS), means)
    else:
        draw_normal_means(substreams(streams, Purpose.MEANS), 0.5, 0.2, means)
    return means


def _drawn(family: str, n: int, rng: checks.Rng) -> Bernoulli:
    n = checks.arm_count(n)
    return of_a_family(
        draw_means(family, n, trial_streams(checks.seed(rng), range(1)))[0], kind=family
    )


def uniform(n: int, *, rng: checks.Rng = None) -> Bernoulli:
    """Return n Bernoulli arms whose means are drawn uniformly from [0, 1], with the seed `rng`."""
    return _drawn("uniform", n, rng)


def normal(n: int, *, rng: checks.Rng = None) -> Bernoulli:
    """Return n Bernoulli arms with means from N(0.5, 0.2²) truncated to [0, 1], seeded by `rng`."""
    return _drawn("normal", n, rng)


def segment(
    n: int, *, k: int = 1, high: float = 0.5, low: float = 0.4, rng: checks.Rng = None
) -> Bernoulli:
    """Return n Bernoulli arms, of which k have the mean `high`, and the others `low`.

    Without `rng` the best arms come first, which hides a bias towards low indices: an algorithm
    that always answers arm 0 is never wrong. With `rng`, they stand at random places.

    Raises:
        ValueError: Unless 1 <= k <= n and 0 <= low <= high <= 1.

    >>> segment(4, k=2).means.tolist()
    [0.5, 0.5, 0.4, 0.4]
    """
    n, high = checks.arm_count(n), checks.real("high", high, 0, 1, "[]")
    k, means = checks.whole("k", k, 1, n), np.full(n, checks.real("low", low, 0, high, "[]"))
    if rng is None:
        means[:k] = high
    else:
        means[np.random.default_rng(checks.seed(rng)).choice(n, k, replace=False)] = high
    return of_a_family(means, kind="segment", best=k, gap=round(high - float(low), 12), high=high)
