"""Arms that pay one of finitely many rewards, such as ratings."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.arms.base import SeededRequest, Source, Workspace
from fastbandit.arms.bernoulli import KnownArms
from fastbandit.kernels.runtime.types import Array, Floats, Words
from fastbandit.kernels.sampling.categorical import draw_categorical_sums
from fastbandit.protocol.rounds import Answer, Sweep
from fastbandit.protocol.scale import Scale
from fastbandit.protocol.sets import offsets_of


class Categorical(KnownArms):
    """Arms that pay one of `values`, each arm by its own weights.

    The rewards range from the least value to the greatest, and epsilon is in their units. A round
    takes time in proportion to the values that an arm can pay, however often it is pulled.

    Args:
        values: (c,) the possible rewards.
        weights: (n, c) counts or probabilities. Each row is divided by its sum. The labels of a
            pandas DataFrame serve as names.
        names: A distinct name for each arm.

    >>> Categorical(values=[1, 2, 3], weights=[[1, 0, 1], [0, 1, 3]]).means.tolist()
    [2.0, 2.75]
    """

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
    def _from_log(cls, arms: Array, rewards: Floats, names: Iterable[object]) -> Self:
        """Arms that replay a log with replacement. Nothing of size n by c is built."""
        values, codes = np.unique(rewards, return_inverse=True)
        pairs, counts = np.unique(arms.astype(np.int64) * values.size + codes, return_counts=True)
        self = cls.__new__(cls)
        weights = counts.astype(np.float64)
        self._lay_out(pairs // values.size, values[pairs % values.size], weights, _range_of(values))
        self._name(names, None)
        return self

    def _lay_out(self, arms: Array, rewards: Floats, weights: Floats, scale: Scale) -> None:
        # Rare rewards come first, so that no chance is a rounded "nearly 1".
        order = np.lexsort((rewards, weights, arms))
        arms, self._rewards, weights = arms[order], rewards[order], weights[order]
        sizes = np.bincount(arms)
        self._starts, self._scale = offsets_of(sizes), scale
        remaining = np.empty_like(weights)
        for size in np.unique(sizes):  # Arms with equally many rewards form a matrix.
            backwards = self._starts[1:][sizes == size, None] - 1 - np.arange(size)
            remaining[backwards] = np.cumsum(weights[backwards], axis=1)
        self._chances = weights / remaining
        self._means = (np.bincount(arms, weights * self._rewards) / np.bincount(arms, weights))[
            None
        ]

    @property
    def _upkeep(self) -> int:
        return self._rewards.size // 2

    def _source(self, streams: Words, workspace: Workspace) -> Source:  # noqa: ARG002
        return _CategoricalSource(self, workspace)

    def _identity(self) -> list[Any]:
        return ["categorical", np.array(self._scale), self._starts, self._rewards, self._chances]


def _range_of(rewards: Floats) -> Scale:
    if rewards.size == 0 or rewards.min() == rewards.max():
        raise ValueError(f"values must have two or more different rewards, got {rewards.tolist()}")
    return Scale(float(rewards.min()), float(rewards.max()))


class _CategoricalSource(Source):
    def __init__(self, arms: Categorical, workspace: Workspace) -> None:
        self.means, self._arms, self._workspace = arms._means, arms, workspace

    def answer(self, order: SeededRequest) -> list[Answer]:
        return [self._draw(sweep, order) for sweep in order.sweeps]

    def _draw(self, sweep: Sweep, order: SeededRequest) -> Answer:
        arms, sets = self._arms, sweep.arms
        sums = np.empty(sets.entries)
        law = arms._starts, arms._rewards, arms._chances
        given = sets.offsets, sets.arms, sweep.column, *law, order.rewards, sums
        self._workspace.share_out(sets.entries, partial(draw_categorical_sums, *given))
        return Answer(sweep, sets.scored(sums, order.ties), arms._scale)
