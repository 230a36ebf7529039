"""Checks on a live experiment's rounds: for a sample ratio mismatch, and for means that change."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.statistics.rewards import Bounded, RewardModel, SubGaussian

FALSE_ALARM = 0.001
"""Roughly the highest probability that an experiment falsely reports a change in a mean."""
FALSE_OFF_PLAN = 1e-4
"""The highest chance of reporting a sample ratio mismatch when pulls were split at random."""


class OffPlan(NamedTuple):
    """A sample ratio mismatch: an arm, and its actual and planned shares of a round's pulls."""

    arm: int
    served: float
    planned: float


def arm_off_plan(arms: Counts, planned: Counts, served: Counts, round: int) -> OffPlan | None:
    """Test whether a round's pulls match the requested split. Return the arm furthest off, if any.

    Chernoff's bound must reject both the planned split and an even one, which a platform may use.
    """
    arms, planned, served = (column[planned > 0] for column in (arms, planned, served))
    total = served.sum(dtype=np.float64)
    if arms.size < 2 or not total:
        return None
    shares, plan = served / total, planned / planned.sum(dtype=np.float64)
    against_plan, against_even = (total * _divergence(shares, it) for it in (plan, 1 / arms.size))
    level = math.log(2 * arms.size * round * (round + 1) / FALSE_OFF_PLAN)
    if min(against_plan.max(), against_even.max()) <= level:
        return None
    at = int(against_plan.argmax())
    return OffPlan(int(arms[at]), float(shares[at]), float(plan[at]))


def _divergence(p: Floats, q: Floats | float) -> Floats:
    """Return the Kullback-Leibler divergence of Bernoulli(p) from Bernoulli(q), kept finite."""
    p, q = (np.minimum(np.maximum(mean, 1e-15), 1 - 1e-15) for mean in (p, q))
    return p * np.log1p((p - q) / q) + (1 - p) * np.log1p((q - p) / (1 - q))


class Steadiness:
    """Tests whether an arm's mean has changed, by comparing its rounds before and after a split.

    Recent split points lie closer together, so both a jump and a slow trend show. In round r, they
    are after round r - 1, and after that number with its lowest binary ones cleared.
    """

    def __init__(self, n: int, rewards: RewardModel) -> None:
        self._n, self.rewards, self._round = n, rewards, 1
        self._cuts: dict[int, Totals] = {}

    def close_round(self, so_far: Totals) -> None:
        """Record all arms' cumulative totals after a round. The caller must not modify them."""
        closed, self._round = self._round, self._round + 1
        kept = {closed >> bits << bits for bits in range(closed.bit_length())}
        self._cuts = {cut: so_far if cut == closed else self._cuts[cut] for cut in kept}

    def unsteady_arm(self, arms: Counts, this_round: Totals) -> int | None:
        """Return an arm whose mean has changed significantly, given a round's totals, or None."""
        if not (self._cuts and arms.size):
            return None
        tests = self._n * self._round * (self._round + 1) * len(self._cuts)
        level = math.log(tests / FALSE_ALARM)
        level += math.log(4 * (1 + 2 * level))  # P(two divergences add to c) <= 4 (1 + c) / e^c.
        now = self._cuts[self._round - 1].take(arms).plus(this_round)
        before = np.array([so_far.take(arms) for so_far in self._cuts.values()])
        evidence = self._evidence(arms, np.array([before, np.array(now) - before]), now).max(axis=0)
        return int(arms[evidence.argmax()]) if evidence.max() > level else None

    def _evidence(self, arms: Counts, sides: Floats, both: Totals) -> Floats:
        """For each change point and arm, the log-likelihood ratio of two means against one.

        `sides` has the shape (2, cuts, 2, arms): before and after each cut, the pulls and the sums.
        """
        rewards, pulls, pooled = self.rewards, sides[:, :, 0], both.means(0.0)
        means = sides[:, :, 1] / np.maximum(pulls, 1)
        if isinstance(rewards, SubGaussian):
            divergences = ((means - pooled) / np.broadcast_to(rewards.sd, self._n)[arms]) ** 2 / 2
        else:
            assert isinstance(rewards, Bounded)
            means, pooled = ((it - rewards.low) / rewards.span for it in (means, pooled))
            divergences = _divergence(means, pooled)
        evidence: Floats = (pulls * divergences).sum(axis=0)
        return evidence
