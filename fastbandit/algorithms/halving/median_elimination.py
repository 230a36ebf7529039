"""Median Elimination finds a near-best arm by halving (Even-Dar, Mannor and Mansour, 2002)."""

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
