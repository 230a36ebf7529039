"""The two kinds of task: find the best k arms, or find every arm that beats a threshold."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from fastbandit import checks
from fastbandit.kernels.runtime.types import Floats
from fastbandit.protocol.sets import ArmSets
from fastbandit.statistics.rewards import LARGEST_REWARD, RewardModel

LINE_FIELDS = "above", "control", "within"

_SHORT_ROW = 32


class BestK(NamedTuple):
    """The task of finding the k best arms, each to within epsilon in the rewards' units."""

    k: int
    epsilon: float
    each_rank: bool = True
    """Whether the i-th chosen mean must be near the i-th best, or only near the k-th best."""

    def targets(self, means: Floats, _rewards: RewardModel) -> Floats:
        """The k highest true means of each instance, ascending, to grade answers against."""
        rows, n = means.shape
        if self.k == 1 and n <= _SHORT_ROW < rows:  # `max` is slow on short rows.
            return np.asarray(reduce(np.maximum, means.T))[:, None]
        if self.k == 1:
            highest: Floats = means.max(axis=1, keepdims=True)
            return highest
        # np.partition is many times slower where most means are equal.
        everyone = ArmSets.shared(n, np.arange(n, dtype=np.int32), rows)
        best = everyone.scored(means.ravel(), np.zeros(rows, dtype=np.uint64)).top(self.k)
        return np.sort(best.values.reshape(rows, self.k), axis=1)

    def gaps(self, means: Floats, _rewards: RewardModel) -> Floats:
        """Each arm's gap: its distance to the nearest mean across the boundary of the top k."""
        after, kth = np.sort(means)[:, [-self.k - 1, -self.k]].T[:, :, None]
        gaps: Floats = np.maximum(means - after, kth - means)
        return gaps


class Line(NamedTuple):
    """The task of finding the arms whose means are above a threshold, called the line.

    Every chosen arm must be above the line, and every arm that is epsilon above must be chosen. The
    line is the number `above`, the mean of the arm `control`, or the best mean minus `within`.
    """

    epsilon: float
    above: float | None = None
    control: int | None = None
    within: float | None = None

    @staticmethod
    def asked_by(algorithm: object, epsilon: float, n: int) -> "Line":
        """Build the threshold task from an algorithm's `above`, `control` index or `within`."""
        given = {name: getattr(algorithm, name, None) for name in LINE_FIELDS}
        if sum(value is not None for value in given.values()) != 1:
            raise ValueError(f"exactly one of above, control and within must be set, got {given}")
        above, control, within = given.values()
        return Line(
            epsilon,
            None if above is None else checks.real("above", above, -LARGEST_REWARD, LARGEST_REWARD),
            None if control is None else checks.whole("control", control, 0, n - 1),
            None if within is None else checks.real("within", within, 0, LARGEST_REWARD),
        )

    def targets(self, means: Floats, rewards: RewardModel) -> Floats:
        """The threshold to beat in each instance (row of `means`), signed so higher is better."""
        if self.above is not None:
            return np.full((len(means), 1), rewards.sign * (self.above - rewards.offset))
        if self.control is not None:
            return means[:, [self.control]]
        lines: Floats = means.max(axis=1, keepdims=True) - (self.within or 0.0)
        return lines

    def gaps(self, means: Floats, rewards: RewardModel) -> Floats:
        """How far each arm's mean is from the threshold. The control's own distance is infinite."""
        gaps = np.abs(means - self.targets(means, rewards))
        if self.control is not None:
            gaps[:, self.control] = np.inf
        return gaps


Question = BestK | Line


def has_a_line(algorithm: object) -> bool:
    """Whether an algorithm sets a threshold, by a field `above`, `control` or `within`."""
    return any(getattr(algorithm, name, None) is not None for name in LINE_FIELDS)
