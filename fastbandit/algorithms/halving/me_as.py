"""ME-AS finds k near-best arms by repeated halving (Cao, Li, Tao and Li, 2015)."""

import math
from dataclasses import dataclass

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.halving.loops import halve
from fastbandit.contract.algorithm import FixedConfidence, RoundAlgorithm
from fastbandit.contract.procedures import Batch
from fastbandit.protocol.rounds import Play, pull
from fastbandit.protocol.sets import Scores
from fastbandit.statistics.rewards import Bounded, RewardModel


@dataclass(frozen=True, kw_only=True)
class MEAS(FixedConfidence, RoundAlgorithm):
    """Find k near-best arms: halve down to 4k, then pull those in one round (Cao et al., 2015).

    With probability 1 - delta, the i-th best chosen mean is within epsilon of the i-th best mean,
    provided that no mean is above `scale`. The original's search for the scale is left out.

    Args:
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units.
        delta: The allowed probability of a wrong answer, at most 1/2.
        scale: The top mean, or a bound on it, as a share of the rewards' range. 1 is always safe.
            When minimising, it is measured down from the greatest reward.

    Raises:
        ValueError: If k, epsilon, delta or scale is out of range.

    >>> import fastbandit as fb
    >>> fb.run(MEAS(k=20, epsilon=0.1, delta=0.1), fb.instances.segment(2000, k=20), rng=0).rounds
    6
    """

    k: int = 1
    epsilon: float
    delta: float
    scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(scale=checks.real("scale", self.scale, 0, 1, "(]"))

    def _proviso(self) -> str | None:
        return f"no mean is above {self.scale:g} of the rewards' range" if self.scale < 1 else ""

    def _check_against(self, n: int, rewards: RewardModel) -> None:
        super()._check_against(n, rewards)
        if not isinstance(rewards, Bounded):
            raise ValueError(
                "MEAS needs bounded rewards: its proof takes each variance to be at most the mean, "
                "which a known sd does not give"
            )
        checks.real("scale", self.scale, self.epsilon / rewards.span, 1, "(]")

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        relative = float(batch.unit(self.epsilon)) / self.scale

        def pulls_in(r: int) -> float:
            errors = [relative / 16 * 0.75**j for j in range(r + 1)]
            height = self.scale * math.prod(1 - e for e in errors[:-1])
            d = self.delta / 8 * 0.5**r
            return 12 * math.log(6 * self.k / d) / (errors[-1] ** 2 * height)

        live = yield from halve(batch, batch.everyone, pulls_in, until=4 * self.k)
        log = np.log(4 * np.maximum(live.sizes, 1) / self.delta)
        pulls = 96 * log / (relative**2 * (1 - relative / 2) * self.scale)
        return (yield from pull(live, pulls, [live])).top(self.k)
