"""Median Elimination finds a near-best arm by halving the arms, and PACHalving finds k of them."""

import math
from dataclasses import dataclass
from typing import ClassVar

from fastbandit.algorithms.halving.loops import halve
from fastbandit.contract.algorithm import FixedConfidence, RoundAlgorithm
from fastbandit.contract.procedures import Batch
from fastbandit.protocol.rounds import Play
from fastbandit.protocol.sets import ArmSets, PerTrial, Scores


@dataclass(frozen=True, kw_only=True)
class MedianElimination(FixedConfidence, RoundAlgorithm):
    """Find a near-best arm by dropping the worse half in each round (Even-Dar et al., 2002).

    With probability 1 - delta, the chosen mean is within epsilon of the best.

    Args:
        epsilon: The shortfall to tolerate, in the rewards' units.
        delta: The allowed probability of a wrong answer, at most 1/2.

    Raises:
        ValueError: If epsilon or delta is out of range.

    >>> import fastbandit as fb
    >>> fb.run(MedianElimination(epsilon=0.1, delta=0.1), fb.instances.segment(2000), rng=0).rounds
    11
    """

    k: ClassVar[int] = 1
    epsilon: float
    delta: float

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        return median_elimination(batch, batch.everyone, batch.unit(self.epsilon), self.delta)


def median_elimination(
    batch: Batch, live: ArmSets, epsilon: PerTrial, delta: float
) -> Play[Scores]:
    """Run Median Elimination to choose a near-best arm among each trial's `live` arms."""

    def pulls_in(r: int) -> PerTrial:
        e, d = epsilon / 4 * 0.75**r, delta / 2 * 0.5**r
        return 4 / e**2 * math.log(3 / d)

    return halve(batch, live, pulls_in, until=1)


@dataclass(frozen=True, kw_only=True)
class PACHalving(FixedConfidence, RoundAlgorithm):
    """Find k near-best arms by halving the arms each round (Kalyanakrishnan and Stone, 2010).

    With probability 1 - delta, no chosen mean is more than epsilon below the k-th best.

    Args:
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units.
        delta: The allowed probability of a wrong answer, at most 1/2.

    Raises:
        ValueError: If k, epsilon or delta is out of range.

    >>> import fastbandit as fb
    >>> result = fb.run(PACHalving(k=3, epsilon=0.1, delta=0.1), fb.instances.segment(20), rng=0)
    >>> [round.arms for round in result.history]
    [20, 10, 5]
    """

    k: int = 1
    epsilon: float
    delta: float

    _promises_each_rank: ClassVar[bool] = False

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        def pulls_in(r: int) -> PerTrial:
            e, d = batch.unit(self.epsilon) / 4 * 0.75**r, self.delta / 2 * 0.5**r
            return 2 / e**2 * math.log(3 * self.k / d)

        return halve(batch, batch.everyone, pulls_in, until=self.k, least=self.k)
