"""Grades answers against the true means."""

import numpy as np

from fastbandit.algorithms.procedures import Goal
from fastbandit.kernels.runtime.types import Flags, Floats, Ids
from fastbandit.protocol.sets import ArmSets

_SLACK = 1e-12  # So that a gap of exactly epsilon is not failed by rounding.


def best_means(means: Floats, k: int) -> Floats:
    """The k highest of each row, ascending."""
    if k == 1:
        highest: Floats = means.max(axis=1, keepdims=True)
        return highest
    rows, n = means.shape  # np.partition is many times slower where most means are equal.
    everyone = ArmSets.shared(n, np.arange(n, dtype=np.int32), rows)
    best = everyone.scored(means.ravel(), np.zeros(rows, dtype=np.uint64)).top(k)
    return np.sort(best.values.reshape(rows, k), axis=1)


def grade(
    goal: Goal, span: float, selected: Ids, means: Floats, best: Floats
) -> tuple[Floats, Flags]:
    """Each trial's regret, and whether it kept the promise. Higher `means` are better."""
    chosen = means[0].take(selected) if len(means) == 1 else np.take_along_axis(means, selected, 1)
    if selected.shape[1] > 1:
        chosen.sort(axis=1)
    # Reducing across long rows is far quicker than along short ones.
    shortfalls = np.subtract(best.T, chosen.T, order="C")
    regret = shortfalls.max(axis=0)
    promised = regret if goal.each_rank else shortfalls[0]
    scale = np.minimum(span, np.maximum(np.abs(best).max(axis=1), 1.0))
    return regret, promised <= goal.epsilon + _SLACK * scale
