"""Simulated arms whose rewards take finitely many values, such as ratings."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.arms.known import KnownArms
from fastbandit.arms.simulated import SimulatedSource
from fastbandit.arms.source import Resources, Source
from fastbandit.kernels.runtime.types import Array, Floats, Words
from fastbandit.kernels.sampling.laws import CATEGORICAL, Law
from fastbandit.protocol.sets import offsets_of
from fastbandit.statistics.rewards import Bounded


class Categorical(KnownArms):
    """Simulated arms whose reward is one of `values`, drawn with each arm's own weights.

    The rewards range from the least value to the greatest, and epsilon is in their units. A round
    takes time in proportion to the values that an arm can take, however often it is pulled.

    Args:
        values: (c,) the possible rewards.
        weights: (n, c) counts or probabilities. Each row is divided by its sum. The labels of a
            pandas DataFrame serve as names.
        names: A distinct name for each arm.

    Raises:
        ValueError: If the shapes do not match, all values are equal, a weight is negative, or an
            arm has no positive weight.

    >>> Categorical(values=[1, 2, 3], weights=[[1, 0, 1], [0, 1, 3]]).means.tolist()
    [2.0, 2.75]
    """

    _rewards: Bounded
    _compiled: ClassVar[bool] = True

    def __init__(
        self, values: ArrayLike, weights: ArrayLike, names: Iterable[object] | None = None
    ) -> None:
        rewards = checks.reals("values", values, -1e100, 1e100)
        table = checks.reals("weights", weights, 0, 1e100, dimensions=2)
        if table.shape[1] != rewards.size:
            raise ValueError(
                f"weights must have a column for each of {rewards.size} values, "
                f"got shape {table.shape}"
            )
        checks.arm_count(len(table))
        empty = np.flatnonzero(~table.any(axis=1))
        if empty.size:
            raise ValueError(f"every arm needs a positive weight, but weights[{empty[0]}] has none")
        arms, columns = np.nonzero(table)
        self._lay_out(arms, rewards[columns], table[arms, columns], _range_of(rewards))
        self._name(names, weights)

    @classmethod
    def _from_log(
        cls, arms: Array, rewards: Floats, names: Iterable[object], span: Bounded
    ) -> Self:
        values, codes = np.unique(rewards, return_inverse=True)
        pairs, counts = np.unique(arms.astype(np.int64) * values.size + codes, return_counts=True)
        self = cls.__new__(cls)
        weights = counts.astype(np.float64)
        self._lay_out(pairs // values.size, values[pairs % values.size], weights, span)
        self._name(names, None)
        return self

    def _lay_out(self, arms: Array, rewards: Floats, weights: Floats, model: Bounded) -> None:
        # Rare rewards come first, so that no chance is a rounded "nearly 1".
        order = np.lexsort((rewards, weights, arms))
        arms, self._values, weights = arms[order], rewards[order] - model.offset, weights[order]
        sizes, totals = np.bincount(arms), np.bincount(arms, weights)
        self._starts = offsets_of(sizes)
        self._rewards = model
        self._extra_entries = rewards.size // 2
        remaining, so_far = np.empty_like(weights), np.empty_like(weights)
        for size in np.unique(sizes):  # Arms with equally many rewards form a matrix.
            places = self._starts[:-1][sizes == size, None] + np.arange(size)
            so_far[places] = np.cumsum(weights[places], axis=1)
            remaining[places[:, ::-1]] = np.cumsum(weights[places[:, ::-1]], axis=1)
        self._chances, self._cumulative = weights / remaining, so_far / totals[arms]
        self._means = (np.bincount(arms, weights * self._values) / totals)[None]

    def _source(self, streams: Words, resources: Resources) -> Source:  # noqa: ARG002
        law = Law(
            CATEGORICAL, self._means, starts=self._starts, rewards=self._values,
            chances=self._chances, cumulative=self._cumulative,
        )  # fmt: skip
        return SimulatedSource(law, resources)

    def _identity(self) -> list[Any]:
        ends = np.array([self._rewards.low, self._rewards.high])
        return ["categorical", ends, self._starts, self._values, self._chances]


def replaying(arms: Array, rewards: Floats, names: Iterable[object], span: Bounded) -> Categorical:
    """Arms that resample their logged rewards with replacement, stored without a dense table."""
    return Categorical._from_log(arms, rewards, names, span)  # noqa: SLF001 - a second constructor


def _range_of(rewards: Floats) -> Bounded:
    if rewards.size == 0 or rewards.min() == rewards.max():
        raise ValueError(f"values must have two or more different rewards, got {rewards.tolist()}")
    return Bounded.between(float(rewards.min()), float(rewards.max()))
