"""Arms that are drawn anew in each trial."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.arms.base import Arms, Resources, Source
from fastbandit.arms.bernoulli import BernoulliSource
from fastbandit.arms.gaussian import WIDEST_SPREAD, Gaussian, GaussianSource
from fastbandit.arms.lazy.binomial_plans import plan_for_redrawn
from fastbandit.arms.lazy.plan import Demand, Plan
from fastbandit.arms.synthetic import FAMILIES, draw_means, normal, segment, uniform
from fastbandit.kernels.runtime.types import Floats, Words
from fastbandit.protocol.streams import Purpose, substreams, trial_streams
from fastbandit.statistics.rewards import BINARY, LARGEST_REWARD, Normal, RewardModel

_MEANS_TO_PROBE = 1 << 14
_MEANS = "the means from Redrawn's function"


@dataclass(frozen=True)
class Redrawn(Arms):
    """Arms with new means in each trial. With one seed, all algorithms meet the same.

    They are Bernoulli, unless they have an `sd`, or the function returns sds too.

    Args:
        family: "uniform", "normal", or a function of (a NumPy Generator, n) that returns n means,
            or a pair of means and sds. It must take every random choice from that generator.
        n: The number of arms.
        sd: For Gaussian arms, the standard deviation of one pull: one number, or one for each arm.

    >>> rates = Redrawn(lambda rng, n: rng.beta(4, 396, n), 1000)
    >>> bool(0.009 < rates.means(trial=7, rng=0).mean() < 0.011)
    True
    >>> noisy = Redrawn(lambda rng, n: (rng.normal(size=n), rng.uniform(1, 3, n)), 20)
    """

    family: str | Callable[[np.random.Generator, int], Any]
    n: int
    sd: ArrayLike | None = field(default=None, repr=False)

    _compiled: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not callable(self.family):
            checks.choice("family, unless it is a function,", self.family, ["uniform", "normal"])
        object.__setattr__(self, "n", checks.arm_count(self.n))
        object.__setattr__(self, "_extra_entries", self.n)
        name = (
            self.family
            if isinstance(self.family, str)
            else getattr(self.family, "__name__", "function")
        )
        attributes: dict[str, Any] = {"kind": f"{name}, redrawn"}
        if self.sd is not None:
            sds = Normal.checked(self.sd, self.n).sd.tolist()
            attributes |= {"sd": sds[0]} if len(sds) == 1 else {}
            object.__setattr__(self, "sd", sds[0] if len(sds) == 1 else tuple(sds))
        object.__setattr__(self, "_attributes", attributes)

    def __len__(self) -> int:
        return self.n

    @cached_property
    def _redraws_sds(self) -> bool:  # type: ignore[override]
        has_sds = callable(self.family) and _is_pair(self.family(np.random.default_rng(0), self.n))
        if has_sds and self.sd is not None:
            raise ValueError("Redrawn's function returns sds, so give it no sd as well")
        return has_sds

    @cached_property
    def _rewards(self) -> RewardModel:  # type: ignore[override]
        if self._redraws_sds:  # They differ, so that no algorithm takes one sd to be every arm's.
            return Normal(sd=np.linspace(0.5, 1.0, self.n))
        return BINARY if self.sd is None else Normal.checked(self.sd, self.n)

    def means(self, trial: int = 0, *, rng: checks.Rng) -> Floats:
        """(n,) the means of one trial, in a simulation with the seed `rng`."""
        trial = checks.whole("trial", trial, 0, checks.LAST_TRIAL)
        return self._drawn(trial_streams(checks.seed(rng), range(trial, trial + 1)))[0].ravel()

    def _drawn(self, streams: Words) -> tuple[Floats, Floats | None]:
        """A row of means for each trial, and the sds of Gaussian arms, as a `Law` has them."""
        sds = (
            np.empty((streams.size, self.n))
            if self._redraws_sds
            else getattr(self._rewards, "sd", None)
        )
        if isinstance(self.family, str):
            return draw_means(self.family, self.n, streams), sds
        means = np.empty((streams.size, self.n))
        ends = (0, 1) if sds is None else (-LARGEST_REWARD, LARGEST_REWARD)
        for row, seed in enumerate(substreams(streams, Purpose.MEANS).tolist()):
            drawn = self.family(np.random.default_rng(seed), self.n)
            if _is_pair(drawn) != self._redraws_sds:
                raise ValueError("Redrawn's function must return sds in every trial, or in none")
            if sds is not None and self._redraws_sds:
                drawn, sds[row] = drawn[0], Normal.checked(drawn[1], self.n).sd
            if (drawn := checks.reals(_MEANS, drawn, *ends)).size != self.n:
                raise ValueError(f"{_MEANS} must number n = {self.n:,}, got {drawn.size:,}")
            means[row] = drawn
        if sds is not None and (np.abs(means) > WIDEST_SPREAD * sds).any():
            raise ValueError(f"{_MEANS} must lie within 2^40 times their sd of 0")
        return means, None if sds is None else sds.ravel()

    def _source(self, streams: Words, resources: Resources) -> Source:
        means, sds = self._drawn(streams)
        if sds is None:
            return _RedrawnBernoulli(means, resources, lambda: self._probes()[0])
        return _RedrawnGaussian(means, sds, resources)

    def _probes(self) -> tuple[Floats, Floats | None]:
        """What a few trials draw, the same for every seed."""
        return self._drawn(trial_streams(0, range(min(max(_MEANS_TO_PROBE // self.n, 1), 64))))

    def _identity(self) -> list[Any]:
        means, sds = self._probes()  # A function is known by what it draws.
        family = self.family if isinstance(self.family, str) else means
        return ["redrawn", family, str(self.n), *([] if sds is None else [sds])]


def _is_pair(drawn: object) -> bool:
    return isinstance(drawn, tuple | list) and len(drawn) == 2 and np.ndim(drawn[0]) == 1


class _RedrawnBernoulli(BernoulliSource):
    def __init__(self, means: Floats, resources: Resources, probes: Callable[[], Floats]) -> None:
        super().__init__(means, resources)
        self._probes = probes

    def make_plan(self, demand: Demand) -> Plan | None:
        return plan_for_redrawn(self._probes(), demand, self.resources)


class _RedrawnGaussian(GaussianSource):
    def make_plan(self, demand: Demand) -> None:
        """Every arm is drawn, as a plan holds for one set of means."""


def by_name(
    family: str, n: int, *, k: int, seed: int, redraw: bool, sd: float | None = None
) -> Arms:
    """The instance that a command or a study file names. With `sd`, its rewards are Gaussian."""
    if checks.known("instance", family, FAMILIES) == "segment":  # It has nothing to redraw.
        arms = segment(n, k=k)
    elif redraw:
        return Redrawn(family, n, sd)
    else:
        arms = (uniform if family == "uniform" else normal)(n, rng=seed)
    return arms if sd is None else Gaussian(arms.means, sd)
