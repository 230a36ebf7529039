"""Confidence intervals for arms' means that hold at all times, however the pulls were chosen."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.kernels.runtime.types import Array, Floats
from fastbandit.kernels.statistics.anytime_bounds import Bounds, Lines, empty_memo, find_bounds
from fastbandit.statistics.rewards import RewardModel, declared_rewards

_FIRST_SLOPE = 4.0
_MOST_LINES = 40  # The last suits more than 2^63 pulls.


def _lines(chance: float, epsilon: float) -> Lines:
    """Straight-line boundaries for a running sum of rewards, ever crossed with at most `chance`.

    They make anytime confidence bounds. With `epsilon` above 0, widths below it need no boundary.
    """
    steps = np.arange(_MOST_LINES)
    weights = 3 / ((steps + 3) * (steps + 4))
    if epsilon:
        count = min(max(2, math.ceil(math.log2(2 / epsilon)) + 1), _MOST_LINES)
        weights = np.full(count, 1 / count)
    slopes = _FIRST_SLOPE / 2.0 ** steps[: weights.size]
    return Lines(slopes, np.expm1(slopes), -np.log(weights * chance))


class MeanBounds(ABC):
    """Computes a lower and an upper confidence bound on each arm's mean, from pulls and sums."""

    _rewards: RewardModel

    @abstractmethod
    def turned(self, pulls: Array, sums: Floats) -> tuple[Floats, Floats]:
        """Lower and upper confidence bounds on the arms' means, shifted, with higher as better."""

    def of(self, pulls: Array, sums: Floats) -> tuple[Floats, Floats]:
        """Each arm's lower and upper confidence bound, in the rewards' own units."""
        lower, upper = self.turned(pulls, sums)
        if self._rewards.minimize:
            lower, upper = -upper, -lower
        if offset := self._rewards.offset:  # Adding it rounds, which must not narrow an interval.
            return np.nextafter(lower + offset, -np.inf), np.nextafter(upper + offset, np.inf)
        return lower + 0.0, upper + 0.0  # Without minus zero.


class AnytimeBounds(MeanBounds):
    """Anytime confidence bounds on each arm's mean, with error probabilities `lower`, `upper`."""

    def __init__(
        self, n: int, rewards: RewardModel, lower: float, upper: float, epsilon: float = 0.0
    ) -> None:
        self._rewards, self._epsilon = rewards, epsilon / rewards.span
        sds = 2 * np.sqrt(rewards.standard_variances(n))
        lines = _lines(lower, self._epsilon), _lines(upper, self._epsilon)
        self.for_kernels = Bounds(*lines, not math.isfinite(rewards.worst), sds)

    @classmethod
    def simultaneous(cls, n: int, rewards: RewardModel, delta: float) -> "AnytimeBounds":
        """Confidence bounds on n means that all hold at all times, with probability 1 - delta."""
        return cls(n, rewards, delta / (2 * n), delta / (2 * n))

    def closing_pulls(self) -> float:
        """The pulls of an arm after which its confidence interval is at most epsilon wide."""
        lower, upper = self.for_kernels[:2]
        spare = self._epsilon - np.add.outer(lower.slopes, upper.slopes) / 8
        needed = np.add.outer(lower.levels / lower.slopes, upper.levels / upper.slopes)
        return float(np.ceil((needed[spare > 0] / spare[spare > 0]).min(initial=math.inf)))

    def turned(self, pulls: Array, sums: Floats) -> tuple[Floats, Floats]:
        """Lower and upper confidence bounds on the arms' means, shifted, with higher as better."""
        rewards, pulls = self._rewards, pulls.astype(np.float64)
        gains, start = rewards.standard_sums(pulls, sums), 0.0
        if not self.for_kernels.gaussian:  # Count from the worst reward.
            gains, start = gains - rewards.standard_worst * pulls, rewards.worst
        lower, upper = np.empty((2, pulls.size))
        find_bounds(pulls, gains, self.for_kernels, empty_memo(pulls.size), lower, upper)
        return start + rewards.span * lower, start + rewards.span * upper


class ItemBounds(MeanBounds):
    """Confidence bounds on each arm's mean over a finite set of items, from a random sample.

    They are Serfling's (1974), with a fraction 1 / (t (t + 1)) of the error probability at t items,
    and never wider than the unseen items could make the mean.
    """

    def __init__(self, n: int, rewards: RewardModel, delta: float) -> None:
        self._rewards, self._chance = rewards, delta / (2 * n)

    def turned(self, pulls: Array, sums: Floats) -> tuple[Floats, Floats]:
        """Lower and upper confidence bounds on the arms' means, shifted, with higher as better."""
        rewards, items, t = self._rewards, self._rewards.items or 0, np.maximum(pulls, 1)
        gains = rewards.standard_sums(pulls, sums) - rewards.standard_worst * pulls
        radius = np.sqrt((1 - (t - 1) / items) * np.log(t * (t + 1) / self._chance) / (2 * t))
        lower = np.maximum(gains / t - radius, gains / items)
        upper = np.minimum(gains / t + radius, (gains + (items - pulls)) / items)
        return rewards.worst + rewards.span * lower, rewards.worst + rewards.span * upper


def intervals(
    pulls: ArrayLike,
    sums: ArrayLike,
    delta: float = 0.05,
    *,
    binary: bool = False,
    bounds: tuple[float, float] | None = None,
    sd: ArrayLike | None = None,
) -> tuple[Floats, Floats]:
    """Confidence intervals for the arms' means, which stay valid however often you look.

    With probability 1 - delta all the intervals hold at all times. So you may also choose the next
    pulls by what you see.

    Args:
        pulls: How often each arm has been pulled: one number, or one for each arm.
        sums: (n,) the sum of each arm's rewards.
        delta: The probability that any interval ever misses its mean.
        binary: Each reward is 0 or 1. Exactly one of `binary`, `bounds` and `sd` is required.
        bounds: The least and the greatest reward of one pull.
        sd: In place of `bounds`, for normal or sub-Gaussian rewards: the standard deviation of one
            pull, as one number or one for each arm.

    Returns:
        The lower ends and the upper ends, as two arrays in the order of `sums`.

    Raises:
        ValueError: The kind of reward is not declared, or a sum is impossible for its pulls.

    >>> lower, upper = intervals([100], [60], binary=True)
    >>> round(float(lower[0]), 3), round(float(upper[0]), 3)
    (0.417, 0.764)
    """
    labels = checks.labels_of(sums)
    names = None if labels is None else checks.arm_names(labels)
    totals = checks.reals("sums", np.atleast_1d(checks.in_order_of(names, "sums", sums)))
    n = checks.arm_count(totals.size)
    counts = checks.pull_counts(checks.in_order_of(names, "pulls", pulls), n, 2**53 - 1)
    sds = checks.in_order_of(names, "sd", sd)
    rewards = declared_rewards(n, binary=binary, bounds=bounds, sd=sds)
    if fault := rewards.impossible_sum(totals, counts):
        raise ValueError(f"sums[{fault[0]}] {fault[1]}")
    delta = checks.real("delta", checks.failure_chance(delta, 0.5, "(]"), 1e-100, 1, "[)")
    return AnytimeBounds.simultaneous(n, rewards, delta).of(counts, totals)
