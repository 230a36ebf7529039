"""k-δE finds k near-best arms by retesting a few and dropping most (Jin et al., 2019, Alg. 1)."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastbandit import checks
from fastbandit.contract.algorithm import FixedConfidence, RoundAlgorithm
from fastbandit.contract.procedures import Batch
from fastbandit.protocol.rounds import Guess, Play, pull
from fastbandit.protocol.sets import ArmSets, PerTrial, Scores
from fastbandit.statistics.rewards import RewardModel


@dataclass(frozen=True, kw_only=True)
class DeltaElimination(FixedConfidence, RoundAlgorithm):
    """k-δE (Jin, Shi, Xiao and Chen, 2019): near-best arms, nearly always in two or four rounds.

    With probability 1 - delta, the i-th best chosen mean is within epsilon of the i-th best mean.

    Args:
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units.
        delta: The allowed probability of a wrong answer, below 1/4.
        margin: An arm survives by beating the k-th best tested mean by `margin * epsilon`.
        q: Pulls grow as q / epsilon². The default is the least that is proved, 2 / (1 - margin)².

    Raises:
        ValueError: If a parameter is out of range, or q is below its default.

    >>> import fastbandit as fb
    >>> result = fb.run(DeltaElimination(epsilon=0.1, delta=0.1), fb.Bernoulli([0.2, 0.7]), rng=0)
    >>> result.selected.tolist(), result.pulls, result.rounds
    ([1], 8856, 2)
    """

    k: int = 1
    epsilon: float
    delta: float
    margin: float = 0.5
    q: float | None = None
    _delta_below_a_quarter = True

    def __post_init__(self) -> None:
        super().__post_init__()
        q = None if self.q is None else checks.real("q", self.q, 0)
        self._store(margin=checks.real("margin", self.margin, 0, 1), q=q)
        if q is not None and q < self._least_q * (1 - 1e-14):
            raise ValueError(
                f"q must be at least 2 / (1 - margin)^2 = {self._least_q:g}, or the guarantee "
                f"would not hold, got {q!r}"
            )

    @property
    def _least_q(self) -> float:
        return 2 / (1 - self.margin) ** 2

    def _resolved(self, n: int, rewards: RewardModel) -> Self:  # noqa: ARG002
        return replace(self, q=self.q or self._least_q)

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        epsilon, q = batch.unit(self.epsilon), self.q or self._least_q
        return delta_elimination(batch, batch.everyone, self.k, epsilon, self.delta, self.margin, q)


def delta_elimination(
    batch: Batch,
    live: ArmSets,
    k: PerTrial,
    epsilon: PerTrial,
    delta: float,
    margin: float = 0.5,
    q: float = 8.0,
) -> Play[Scores]:
    """Run k-δE to choose k of each trial's `live` arms. Comments give the paper's line numbers."""
    few_enough, live = live.split_by_size(k)
    best = few_enough.unscored(batch.streams)  # The top k of the paper's S'.
    guess: Guess = []
    beta: PerTrial = 1.0
    delta_r = delta / 4
    while live:
        pulls = beta * q / epsilon**2 * np.log(k / delta_r)
        picks = np.minimum(k, live.sizes)  # 6
        pool_size = share_of(live, (delta_r / k) ** beta / 2) + picks - 1
        sweep = yield from pull(live, pulls, guess, batch.top_query(live, pool_size))  # 5
        picked = sweep.top(pool_size).sample(picks)  # 7
        retest = yield from pull(picked, pulls, guess or [sweep])  # 8
        best = (best | retest.means()).top(k)
        survivors = sweep.at_least(best.lowest() + margin * epsilon) - picked  # 9, 10
        if not survivors:
            break
        shrinkage = np.maximum(live.sizes, 1) / np.maximum(survivors.sizes, 1)
        few = survivors.sizes <= 2 * delta / k * live.sizes  # 11
        beta = beta * np.where(few, shrinkage / 2, shrinkage)  # 12, 14
        delta_r /= 2  # 16
        live, guess = survivors, [best | survivors]
    return best


def share_of(live: ArmSets, share: PerTrial) -> PerTrial:
    """The number of arms that is the fraction `share` of each trial's, rounded up to 1 or more."""
    counts: PerTrial = np.maximum(1, np.ceil(share * live.sizes))
    return counts
