"""Finds the best arm by dropping arms at ever smaller gaps (Karnin, Koren and Somekh, 2013)."""

import math
from dataclasses import dataclass
from itertools import count
from typing import ClassVar, Literal

from fastbandit.algorithms.elimination.delta_elimination import delta_elimination
from fastbandit.algorithms.halving.median_elimination import median_elimination
from fastbandit.contract.algorithm import FixedConfidence, RoundAlgorithm
from fastbandit.contract.procedures import Batch
from fastbandit.protocol.rounds import Guess, Play, pull
from fastbandit.protocol.sets import ArmSets, Scores
from fastbandit.protocol.subroutines import subroutine


@dataclass(frozen=True, kw_only=True)
class ExponentialGap(FixedConfidence, RoundAlgorithm):
    """Find the best arm by Exponential-Gap Elimination. By default it is Jin et al.'s EG-δE.

    With probability 1 - delta, the chosen arm is the best. If the two best means are equal, the
    run ends with the status "pull_limit".

    Args:
        delta: The allowed probability of a wrong answer, below 1/4.
        subroutine: "delta-elimination", or "median-elimination" for the original.
        constants: "proved", or "authors" for the δE of the paper's Table 5, with no guarantee.

    Raises:
        ValueError: If delta is out of range, or another parameter is not one of its choices.

    >>> import fastbandit as fb
    >>> arms = fb.Bernoulli([0.50, 0.52, 0.10, 0.51])
    >>> fb.run(ExponentialGap(delta=0.1), arms, rng=0).selected.tolist()
    [1]
    """

    k: ClassVar[int] = 1
    delta: float
    subroutine: Literal["delta-elimination", "median-elimination"] = "delta-elimination"
    constants: Literal["proved", "authors"] = "proved"
    _delta_below_a_quarter = True

    def _proviso(self) -> str | None:
        return None if (self.constants, self.subroutine) == ("authors", "delta-elimination") else ""

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        winners = batch.nobody
        live: ArmSets = batch.everyone
        guess: Guess = []
        for r in count(1):
            e, d = 2.0**-r / 4, self.delta / (50 * r**3)
            sweep = yield from pull(live, 2 / e**2 * math.log(2 / d), guess)
            leader = yield from subroutine(self._near_best(batch, live, e / 2, d), [sweep])
            survivors = sweep.at_least(sweep.of(leader).lowest() - e)
            alone, live = survivors.split_by_size(1)
            winners, guess = winners | alone, [survivors]
            if not live:
                break
        return winners

    def _near_best(self, batch: Batch, live: ArmSets, epsilon: float, delta: float) -> Play[Scores]:
        if self.subroutine == "median-elimination":
            return median_elimination(batch, live, epsilon, delta)
        q = 8.0 if self.constants == "proved" else 2.0
        return delta_elimination(batch, live, 1, epsilon, delta, q=q)
