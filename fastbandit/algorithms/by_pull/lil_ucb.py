"""lil'UCB, which finds the best arm by upper confidence bounds (Jamieson et al., 2014)."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastbandit.algorithms.by_pull.built_in_play import BuiltInPlay
from fastbandit.algorithms.by_pull.tournament import best_other, empty_tournament, enter, winner
from fastbandit.contract.play.in_python import Trial
from fastbandit.contract.play.tools import Request

# The stopping rule's λ. The paper's 9 suffices as δ goes to 0, and this for any δ up to 1/2.
_PROVED_PULL_RATIO = 10.1
_KNOWN_BONUSES = 1 << 15
_LEAST_BULK = 24  # Fewer pulls are quicker one by one than as a binomial draw.


@dataclass(frozen=True, kw_only=True)
class LilUCB(BuiltInPlay):
    """Find the best arm by always pulling the arm with the highest upper confidence bound.

    This is lil'UCB (Jamieson, Malloy, Nowak and Bubeck, 2014). With probability at least 1 - delta,
    the chosen arm is the best. Each pull counts as a round. It runs on simulated arms only, and
    `max_pulls` defaults to 10^10, or to far less if the best means tie.

    Args:
        delta: The chance of failure, at most 1/2.
        heuristic: Use the paper's settings that need far fewer pulls, but have no guarantee.

    Raises:
        ValueError: If delta is out of range.

    >>> import fastbandit as fb
    >>> fb.run(LilUCB(delta=0.1), fb.Bernoulli([0.3, 0.7, 0.5]), rng=0).selected.tolist()
    [1]
    """

    k: ClassVar[int] = 1
    revision: ClassVar[int] = 2
    delta: float
    heuristic: bool = False

    _default_limit = 10**10
    _counts_pulls_as_rounds = True

    def _proviso(self) -> str | None:
        return None if self.heuristic else ""

    def _constants(self, n: int) -> tuple[float, float, float, float]:
        """The tuning constants (ε, β, λ, δ) of lil'UCB's confidence bound and stopping rule."""
        if self.heuristic:
            return 0.0, 0.5, 1 + 10 / n, self.delta / 5
        a = 0.01
        c = (2 + a) / a / math.log1p(a) ** (1 + a)
        return a, 1.0, _PROVED_PULL_RATIO, math.expm1(math.log1p(self.delta) / 2) ** 2 / (4 * c)

    def play(self, n: int, rng: np.random.Generator) -> Trial:
        """Pull the arm with the highest upper bound, until its pulls reach 1 + λ × all others'."""
        a, b, pull_ratio, d = self._constants(n)
        width = (1 + b) * (1 + math.sqrt(a)) * math.sqrt((1 + a) / 2)
        tree, counts, spent, best = empty_tournament(n), np.ones(n), float(n), int(rng.integers(n))
        sums = ((yield Request(np.arange(n), 1, best)) - self._zero) / self._span
        bonuses, known = np.empty(_KNOWN_BONUSES), 1
        bonuses[1] = _bonus(1.0, width, a, d)
        for arm in range(n):
            enter(tree, arm, sums[arm] + bonuses[1])
        while True:
            arm = winner(tree, rng)
            rival, total, count, pulls = best_other(tree, arm), sums[arm], counts[arm], 1.0
            others = spent - count
            enough = np.ceil(1 + pull_ratio * others)
            while True:
                if pulls < _LEAST_BULK:
                    for _ in range(int(pulls)):
                        total += ((yield Request(arm, 1, best)) - self._zero) / self._span
                else:
                    total += ((yield Request(arm, pulls, best)) - self._zero * pulls) / self._span
                count += pulls
                best = arm if count > counts[best] else best
                if count >= enough:
                    return arm
                while known < count < _KNOWN_BONUSES:
                    known += 1
                    bonuses[known] = _bonus(known, width, a, d)
                index = total / count + (
                    bonuses[int(count)] if count <= known else _bonus(count, width, a, d)
                )
                if index <= rival:
                    break
                if self._is_bounded:
                    # Even after j worst rewards, the index keeps count / (count + j) of its value.
                    # While that beats the rival's, the pulls are certain, and can be one draw.
                    last = enough if arm == best else min(enough, counts[best])
                    last = min(last, self._limit - others)
                    pulls = max(min(np.floor(count * (index / rival - 1.0)), last - count), 1.0)
            sums[arm], counts[arm], spent = total, count, others + count
            enter(tree, arm, index)


def _bonus(count: float, width: float, a: float, d: float) -> float:
    return width * math.sqrt(math.log(math.log((1 + a) * count + 2.0) / d) / count)
