"""The three families of Bernoulli arms in the experiments of Jin et al. (2019)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastbandit import checks
from fastbandit.arms.base import Arms, Source, Workspace
from fastbandit.arms.bernoulli import Bernoulli, BernoulliSource
from fastbandit.kernels.runtime.types import Floats, Words
from fastbandit.kernels.sampling.bernoulli import draw_normal_means, draw_uniform_means
from fastbandit.protocol.streams import Purpose, substreams, trial_streams

FAMILIES = ("uniform", "normal", "segment")


def _draw_means(family: str, n: int, streams: Words) -> Floats:
    means = np.empty((streams.size, n))
    if family == "uniform":
        draw_uniform_means(substreams(streams, Purpose.MEANS), means)
    else:
        draw_normal_means(substreams(streams, Purpose.MEANS), 0.5, 0.2, means)
    return means


def _drawn(family: str, n: int, rng: checks.Rng) -> Bernoulli:
    n = checks.arm_count(n)
    return Bernoulli(_draw_means(family, n, trial_streams(checks.seed(rng), range(1)))[0])


def uniform(n: int, *, rng: checks.Rng = None) -> Bernoulli:
    """Arms with means drawn uniformly from [0, 1]."""
    return _drawn("uniform", n, rng)


def normal(n: int, *, rng: checks.Rng = None) -> Bernoulli:
    """Arms with means from N(0.5, 0.2²), each redrawn until it is inside [0, 1]."""
    return _drawn("normal", n, rng)


def segment(n: int, *, k: int = 1) -> Bernoulli:
    """Arms of which the first k have mean 0.5, and the others 0.4.

    >>> segment(4, k=2).means.tolist()
    [0.5, 0.5, 0.4, 0.4]
    """
    means = np.full(checks.arm_count(n), 0.4)
    means[: checks.whole("k", k, 1, means.size)] = 0.5
    return Bernoulli(means)


@dataclass(frozen=True)
class Redrawn(Arms):
    """Bernoulli arms with new means in each trial. With one seed, all algorithms meet the same.

    Args:
        family: "uniform" or "normal".
        n: The number of arms.
    """

    family: str
    n: int

    _bernoulli: ClassVar[bool] = True

    def __post_init__(self) -> None:
        checks.choice("family", self.family, ["uniform", "normal"])
        object.__setattr__(self, "n", checks.arm_count(self.n))

    def __len__(self) -> int:
        return self.n

    def _source(self, streams: Words, workspace: Workspace) -> Source:
        return BernoulliSource(_draw_means(self.family, self.n, streams), workspace, lazy=False)

    def _identity(self) -> list[Any]:
        return ["redrawn", self.family, str(self.n)]


def by_name(family: str, n: int, *, k: int, seed: int, redraw: bool) -> Arms:
    """The instance that a command or a study file names. A segment has nothing to redraw."""
    if checks.known("instance", family, FAMILIES) == "segment":
        return segment(n, k=k)
    return Redrawn(family, n) if redraw else _drawn(family, n, seed)
