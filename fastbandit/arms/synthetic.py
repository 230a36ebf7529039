"""The three families of Bernoulli arms in the experiments of Jin et al. (2019)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.arms.base import Arms, Source
from fastbandit.arms.bernoulli import Bernoulli, BernoulliSource, of_a_family
from fastbandit.arms.gaussian import Gaussian
from fastbandit.arms.lazy.binomial_plans import plan_for_redrawn
from fastbandit.arms.lazy.plan import Plan, Wish
from fastbandit.arms.workspace import Workspace
from fastbandit.kernels.runtime.types import Floats, Words
from fastbandit.kernels.sampling.bernoulli import draw_normal_means, draw_uniform_means
from fastbandit.protocol.streams import Purpose, substreams, trial_streams

FAMILIES = ("uniform", "normal", "segment")

_MEANS_TO_PROBE = 1 << 14


def _draw_means(family: str, n: int, streams: Words) -> Floats:
    means = np.empty((streams.size, n))
    if family == "uniform":
        draw_uniform_means(substreams(streams, Purpose.MEANS), means)
    else:
        draw_normal_means(substreams(streams, Purpose.MEANS), 0.5, 0.2, means)
    return means


def _drawn(family: str, n: int, rng: checks.Rng) -> Bernoulli:
    n = checks.arm_count(n)
    return of_a_family(
        _draw_means(family, n, trial_streams(checks.seed(rng), range(1)))[0], kind=family
    )


def uniform(n: int, *, rng: checks.Rng = None) -> Bernoulli:
    """Arms with means drawn uniformly from [0, 1]."""
    return _drawn("uniform", n, rng)


def normal(n: int, *, rng: checks.Rng = None) -> Bernoulli:
    """Arms with means from N(0.5, 0.2²), each redrawn until it is inside [0, 1]."""
    return _drawn("normal", n, rng)


def segment(
    n: int, *, k: int = 1, high: float = 0.5, low: float = 0.4, rng: checks.Rng = None
) -> Bernoulli:
    """Arms of which k have the mean `high`, and the others `low`.

    Without `rng` the best arms come first, which hides a bias towards low indices: an algorithm
    that always answers arm 0 is never wrong. With `rng`, they stand at random places.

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


@dataclass(frozen=True)
class Redrawn(Arms):
    """Bernoulli arms with new means in each trial. With one seed, all algorithms meet the same.

    Args:
        family: "uniform", "normal", or a function of (a NumPy Generator, n) that returns n means
            in [0, 1]. It must take every random choice from that generator.
        n: The number of arms.

    >>> rates = Redrawn(lambda rng, n: rng.beta(4, 396, n), 1000)
    >>> bool(0.009 < rates.means(trial=7, rng=0).mean() < 0.011)
    True
    """

    family: str | Callable[[np.random.Generator, int], ArrayLike]
    n: int

    _compiled: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not callable(self.family):
            checks.choice("family, unless it is a function,", self.family, ["uniform", "normal"])
        object.__setattr__(self, "n", checks.arm_count(self.n))
        object.__setattr__(self, "_upkeep", self.n)
        name = getattr(
            self.family, "__name__", self.family if isinstance(self.family, str) else "function"
        )
        object.__setattr__(self, "_attributes", {"kind": f"{name}, redrawn"})

    def __len__(self) -> int:
        return self.n

    def means(self, trial: int = 0, *, rng: checks.Rng) -> Floats:
        """(n,) the means of one trial, in a simulation with the seed `rng`."""
        trial = checks.whole("trial", trial, 0, checks.LAST_TRIAL)
        return self._means_of(trial_streams(checks.seed(rng), range(trial, trial + 1))).ravel()

    def _means_of(self, streams: Words) -> Floats:
        if isinstance(self.family, str):
            return _draw_means(self.family, self.n, streams)
        means, name = np.empty((streams.size, self.n)), "the means from Redrawn's function"
        for row, seed in zip(means, substreams(streams, Purpose.MEANS).tolist(), strict=True):
            drawn = checks.reals(name, self.family(np.random.default_rng(seed), self.n), 0, 1)
            if drawn.size != self.n:
                raise ValueError(f"{name} must number n = {self.n:,}, got {drawn.size:,}")
            row[:] = drawn
        return means

    def _source(self, streams: Words, workspace: Workspace) -> Source:
        return _RedrawnSource(self._means_of(streams), workspace, self._probes)

    def _probes(self) -> Floats:
        """The means of a few trials, the same for every seed."""
        return self._means_of(trial_streams(0, range(min(max(_MEANS_TO_PROBE // self.n, 1), 64))))

    def _identity(self) -> list[Any]:
        if isinstance(self.family, str):
            return ["redrawn", self.family, str(self.n)]
        return ["redrawn", self._probes(), str(self.n)]  # A function is known by what it draws.


class _RedrawnSource(BernoulliSource):
    def __init__(self, means: Floats, workspace: Workspace, probes: Callable[[], Floats]) -> None:
        super().__init__(means, workspace)
        self._probes = probes

    def make_plan(self, wish: Wish) -> Plan | None:
        return plan_for_redrawn(self._probes(), wish, self.workspace)


def by_name(
    family: str, n: int, *, k: int, seed: int, redraw: bool, sd: float | None = None
) -> Arms:
    """The instance that a command or a study file names. With `sd`, its rewards are Gaussian."""
    if checks.known("instance", family, FAMILIES) == "segment":  # It has nothing to redraw.
        arms = segment(n, k=k)
    elif not redraw:
        arms = _drawn(family, n, seed)
    elif sd is None:
        return Redrawn(family, n)
    else:
        raise ValueError("redrawn arms are Bernoulli, so they take no sd")
    return arms if sd is None else Gaussian(arms.means, sd)
