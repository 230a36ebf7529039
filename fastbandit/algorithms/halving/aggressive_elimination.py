"""Aggressive Elimination finds the top k in few rounds, given a gap (Agarwal et al., 2017)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from fastbandit import checks
from fastbandit.algorithms.halving.loops import follow
from fastbandit.contract.algorithm import FixedConfidence, RoundAlgorithm
from fastbandit.contract.procedures import Batch
from fastbandit.protocol.rounds import Play
from fastbandit.protocol.sets import PerTrial, Scores
from fastbandit.statistics.rewards import RewardModel


@dataclass(frozen=True, kw_only=True)
class AggressiveElimination(FixedConfidence, RoundAlgorithm):
    """The exact top k in few rounds, for a known gap (Agarwal, Agarwal, Assadi and Khanna, 2017).

    With probability 1 - delta, the chosen arms are the best k, provided that `gap` is true.

    Args:
        k: How many arms to choose.
        gap: A lower bound on the k-th best mean less the next, in the rewards' units.
        delta: The allowed probability of a wrong answer, at most 1/2.
        rounds: The most rounds to use.

    Raises:
        ValueError: If k, gap, delta or rounds is out of range.

    >>> import fastbandit as fb
    >>> algorithm = AggressiveElimination(gap=0.1, delta=0.1, rounds=2)
    >>> result = fb.run(algorithm, fb.instances.segment(2000), rng=0)
    >>> result.selected.tolist(), [round.arms for round in result.history]
    ([0], [2000, 265])
    """

    k: int = 1
    gap: float
    delta: float
    rounds: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(gap=checks.real("gap", self.gap, 0))

    def _proviso(self) -> str | None:
        return f"the gap after rank {self.k} is at least {self.gap:g}"

    def _check_against(self, n: int, rewards: RewardModel) -> None:
        super()._check_against(n, rewards)
        if self.gap != rewards.span:
            rewards.check_difference("gap", self.gap)

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        return follow(batch, self._schedule(batch.n, batch.unit(self.gap)))

    def _schedule(self, size: int, gap: PerTrial) -> Iterator[tuple[PerTrial, int]]:
        k, d, left = self.k, self.delta, self.rounds
        while size > k:
            while left > 1 and _ilog(left - 1, size) <= 1:  # Such a round would drop no arm.
                left -= 1
            pulls = 2 / gap**2 * (_ilog(left, size) + math.log(8 * k / d))
            size = k if left == 1 else min(size, k + math.ceil(size / _ilog(left - 1, size)))
            yield pulls, size
            d, left = d / 2, 1 if size <= 2 * k else left - 1


def _ilog(times: int, x: float) -> float:
    for _ in range(times):
        x = max(1.0, math.log(x))
    return x
