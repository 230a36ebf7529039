"""Simulated arms whose rewards are 1 or 0."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from fastbandit.arms.known import KnownArms
from fastbandit.arms.lazy_plans import plan_for_fixed
from fastbandit.arms.simulated import SimulatedSource
from fastbandit.arms.source import Resources, Source
from fastbandit.kernels.runtime.types import Floats, Words
from fastbandit.kernels.sampling.laws import BERNOULLI, Law
from fastbandit.statistics.rewards import BINARY


class Bernoulli(KnownArms):
    """Simulated arms whose reward is 1 with the given probabilities, and 0 otherwise.

    Args:
        means: (n,) numbers in [0, 1]. They are copied. The keys of a dict, or the labels of a
            pandas Series, serve as names.
        names: A distinct name for each arm.

    Raises:
        ValueError: If a mean is outside [0, 1], or the names are not one distinct name per arm.

    >>> arms = Bernoulli([0.5, 0.4], names=["a", "b"])
    >>> len(arms), arms.means.tolist(), arms.names
    (2, [0.5, 0.4], ('a', 'b'))
    """

    _rewards = BINARY
    _compiled: ClassVar[bool] = True

    def __init__(
        self, means: ArrayLike | Mapping[Any, float], names: Iterable[object] | None = None
    ) -> None:
        self._take_means(means, names, 0, 1)

    def _source(self, streams: Words, resources: Resources) -> Source:  # noqa: ARG002
        make_plan = partial(plan_for_fixed, self._means[0], resources)
        return SimulatedSource(Law(BERNOULLI, self._means), resources, make_plan)

    def _identity(self) -> list[Any]:
        return ["bernoulli", self._means]


def of_a_family(means: Floats, **attributes: Any) -> Bernoulli:
    """Bernoulli arms with `attributes` that record how their means were generated."""
    arms = Bernoulli(means)
    arms._attributes = attributes  # noqa: SLF001 - a second, inner constructor
    return arms
