"""What an algorithm is asked: how large an answer may be, and when it is right."""

import copy
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastbandit import checks
from fastbandit.kernels.runtime.types import Flags, Floats, Ids
from fastbandit.protocol.sets import NO_ARM, ArmSets
from fastbandit.statistics.rewards import LARGEST_REWARD, RewardModel

LINE_FIELDS = "above", "control", "within"

_SHORT_ROW = 32
_SLACK = 1e-12  # So that a gap of exactly epsilon is not misjudged by rounding.
_Algorithm = TypeVar("_Algorithm")


class BestK(NamedTuple):
    """The k best arms, each within epsilon, which is in the rewards' units."""

    k: int
    epsilon: float
    each_rank: bool = True
    """If false, each chosen mean need only be within epsilon of the k-th best."""

    def targets(self, means: Floats, _rewards: RewardModel) -> Floats:
        """The k highest of each row, ascending. Means are less the offset, and turned."""
        if self.k == 1 and means.shape[1] <= _SHORT_ROW < len(means):  # `max` is slow on those.
            return np.asarray(reduce(np.maximum, means.T))[:, None]
        if self.k == 1:
            highest: Floats = means.max(axis=1, keepdims=True)
            return highest
        rows, n = means.shape  # np.partition is many times slower where most means are equal.
        everyone = ArmSets.shared(n, np.arange(n, dtype=np.int32), rows)
        best = everyone.scored(means.ravel(), np.zeros(rows, dtype=np.uint64)).top(self.k)
        return np.sort(best.values.reshape(rows, self.k), axis=1)

    def gaps(self, means: Floats, _rewards: RewardModel) -> Floats:
        """How far each arm is from the other side of the answer."""
        after, kth = np.sort(means)[:, [-self.k - 1, -self.k]].T[:, :, None]
        gaps: Floats = np.maximum(means - after, kth - means)
        return gaps

    def grade(
        self, selected: Ids, means: Floats, best: Floats, span: float
    ) -> tuple[Floats, Flags]:
        """The regret of (trials, answers, k) arms, and whether they are right."""
        if len(means) == 1:
            chosen = means[0].take(selected)
        else:
            chosen = np.take_along_axis(means[:, None], selected, 2)
        if self.k > 1:
            chosen.sort(axis=2)
        # Reducing across long rows is far quicker than along short ones.
        shortfalls = np.subtract(best.T[:, :, None], chosen.transpose(2, 0, 1), order="C")
        regret = shortfalls.max(axis=0) if self.k > 1 else shortfalls[0]
        promised = regret if self.each_rank else shortfalls[0]
        return regret, promised <= self.epsilon + _slack(best, span)


class Line(NamedTuple):
    """Any number of arms: all must be above a line, and none that is epsilon above be left out.

    The line is a number, the mean of a control arm, or the best mean less a number.
    """

    epsilon: float
    above: float | None = None
    control: int | None = None
    within: float | None = None

    @staticmethod
    def asked_by(algorithm: object, epsilon: float, n: int) -> "Line":
        """From an algorithm's fields. Its control must be an index by now."""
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
        """The line of each row, as a column. Means are less the offset, and turned."""
        if self.above is not None:
            return np.full((len(means), 1), rewards.sign * (self.above - rewards.offset))
        if self.control is not None:
            return means[:, [self.control]]
        lines: Floats = means.max(axis=1, keepdims=True) - (self.within or 0.0)
        return lines

    def gaps(self, means: Floats, rewards: RewardModel) -> Floats:
        """How far each arm is from the line. The control has nothing to settle."""
        gaps = np.abs(means - self.targets(means, rewards))
        if self.control is not None:
            gaps[:, self.control] = np.inf
        return gaps

    def grade(
        self, selected: Ids, means: Floats, line: Floats, span: float
    ) -> tuple[Floats, Flags]:
        """The regret of (trials, answers, n) padded arms, and whether they are right."""
        gaps, slack = (means - line)[:, None], _slack(line, span)
        is_chosen = np.zeros((*selected.shape[:2], means.shape[1] - NO_ARM), dtype=bool)
        np.put_along_axis(is_chosen, selected, values=True, axis=2)  # The padding marks the spare.
        worst_in = np.where(is_chosen[:, :, :NO_ARM], gaps, np.inf).min(axis=2)
        best_out = np.where(is_chosen[:, :, :NO_ARM], -np.inf, gaps).max(axis=2)
        is_right = (worst_in > slack) & (best_out <= np.maximum(self.epsilon - slack, slack))
        return np.maximum(np.maximum(-worst_in, best_out), 0.0), is_right


Question = BestK | Line


def _slack(targets: Floats, span: float) -> Floats:
    scale = np.minimum(span, np.maximum(np.abs(targets).max(axis=1, keepdims=True), 1.0))
    slack: Floats = _SLACK * scale
    return slack


def has_a_line(algorithm: object) -> bool:
    """Whether it has a field that sets a line."""
    return any(getattr(algorithm, name, None) is not None for name in LINE_FIELDS)


def with_control_as_index(
    algorithm: _Algorithm, n: int, names: tuple[str, ...] | None
) -> _Algorithm:
    """An algorithm that asks about a control, with that arm's index in place of its name."""
    control: Any = getattr(algorithm, "control", None)
    if control is None:
        return algorithm
    indexed = copy.copy(algorithm)
    object.__setattr__(indexed, "control", checks.one_arm("control", control, n, names))
    return indexed
