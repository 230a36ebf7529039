"""Sequential Halving drops the worse arms each round, on a fixed budget (Karnin et al., 2013)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from fastbandit.algorithms.fixed_budget.budget import FixedBudget
from fastbandit.algorithms.halving.loops import follow, follow_pooled
from fastbandit.contract.procedures import Batch
from fastbandit.protocol.rounds import Play
from fastbandit.protocol.sets import Scores
from fastbandit.statistics.rewards import RewardModel


@dataclass(frozen=True, kw_only=True)
class SequentialHalving(FixedBudget):
    """Spend a fixed budget, halving the arms each round (Karnin et al., 2013). No guarantee.

    Each round gets an equal share of the budget, and the arms thin out geometrically from n to k.

    Args:
        k: How many arms to choose.
        budget: The most pulls to use, at least n for each round.
        rounds: How many rounds to use. By default ceil(log2(n / k)), which is halving.
        pooled: Rank the arms on all their pulls so far. The original forgets earlier rounds.

    Raises:
        ValueError: If k, budget or rounds is out of range.

    >>> import fastbandit as fb
    >>> result = fb.run(SequentialHalving(budget=30_000), fb.instances.segment(8), rng=0)
    >>> result.selected.tolist(), [tuple(round) for round in result.history]
    ([0], [(8, 10000), (4, 10000), (2, 10000)])
    """

    rounds: int | None = None
    pooled: bool = False

    def _rounds_for(self, n: int) -> int:
        return self.rounds or max(1, ((n - 1) // self.k).bit_length())

    def _least_budget(self, n: int) -> int:
        return n * self._rounds_for(n)

    def _resolved(self, n: int, rewards: RewardModel) -> Self:  # noqa: ARG002
        return replace(self, rounds=self._rounds_for(n))

    def _spend(self, batch: Batch) -> Play[Scores]:
        return (follow_pooled if self.pooled else follow)(batch, self._schedule(batch.n))

    def _schedule(self, n: int) -> Iterator[tuple[float, int]]:
        rounds, size = self._rounds_for(n), n
        for r in range(1, rounds + 1):
            pulls = self.budget // rounds // size
            # The factor stops a whole number that rounding has nudged up from gaining an arm.
            size = math.ceil(n * (self.k / n) ** (r / rounds) * (1 - 1e-14))
            yield pulls, size
