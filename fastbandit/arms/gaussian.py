"""Arms with normal rewards."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.arms.known import KnownArms
from fastbandit.arms.lazy_plans import plan_for_gaussian
from fastbandit.arms.simulated import SimulatedSource
from fastbandit.arms.source import Resources, Source
from fastbandit.kernels.runtime.types import Words
from fastbandit.kernels.sampling.laws import GAUSSIAN, Law
from fastbandit.statistics.rewards import LARGEST_REWARD, Normal, offset_for

WIDEST_SPREAD = 2.0**40  # In sds. Further apart, a double would have few digits left for noise.


class Gaussian(KnownArms):
    """Arms with normal rewards, whose standard deviations the algorithms know.

    Args:
        means: (n,) numbers. They are copied. The keys of a dict, or the labels of a pandas
            Series, serve as names.
        sd: The standard deviation of one pull: one number, or one for each arm.
        names: A distinct name for each arm.

    Raises:
        ValueError: If a mean or sd is out of range, or the sds or names do not match the arms.

    >>> import fastbandit as fb
    >>> arms = Gaussian({"slow": 210.0, "quick": 180.0}, sd=40)
    >>> fb.run(fb.Racing(epsilon=5, delta=0.1), arms, minimize=True, rng=0).names
    ('quick',)
    """

    _rewards: Normal
    _compiled: ClassVar[bool] = True

    def __init__(
        self,
        means: ArrayLike | Mapping[Any, float],
        sd: ArrayLike = 1.0,
        names: Iterable[object] | None = None,
    ) -> None:
        centres = self._take_means(means, names, -LARGEST_REWARD, LARGEST_REWARD)
        rewards = Normal.checked(checks.in_order_of(self._names, "sd", sd), centres.size)
        low, high, least_sd = float(centres.min()), float(centres.max()), rewards.sd.min()
        if high - low > WIDEST_SPREAD * least_sd:
            raise ValueError(
                f"means must lie within 2^40 times the least sd of each other, but they range from "
                f"{low:g} to {high:g}, and sd is {least_sd:g}"
            )
        self._rewards = replace(rewards, offset=offset_for(low, high, least_sd))
        self._means -= self._rewards.offset
        self._attributes = {"sd": float(least_sd)} if least_sd == rewards.sd.max() else {}

    def _source(self, streams: Words, resources: Resources) -> Source:  # noqa: ARG002
        law = Law(GAUSSIAN, self._means, np.require(self._rewards.sd, None, "W"))
        return SimulatedSource(law, resources, partial(plan_for_gaussian, self._means[0], law.sds))

    def _identity(self) -> list[Any]:
        return ["gaussian", self._means, self._rewards.sd, repr(self._rewards.offset)]
