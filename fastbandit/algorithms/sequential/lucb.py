"""LUCB1 (Kalyanakrishnan, Tewari, Auer and Stone, 2012)."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastbandit.algorithms import guarantees
from fastbandit.algorithms.procedures import LoopJob, LoopOutcome
from fastbandit.algorithms.sequential.compiled_loop import LoopAlgorithm, LoopTrial
from fastbandit.kernels.sequential import lucb
from fastbandit.kernels.sequential.tournament import empty_trees

_DEFAULT_MAX_PULLS = 10**9


@dataclass(frozen=True, kw_only=True)
class LUCB(LoopAlgorithm):
    """Pull the two arms most likely to be on the wrong side (Kalyanakrishnan et al., 2012).

    With probability 1 - delta, no chosen mean is more than epsilon below the k-th best. Each pair
    of pulls is a round. It runs on simulated arms only, and `max_pulls` defaults to 10^9.

    Args:
        k: How many arms to choose.
        epsilon: The shortfall to tolerate.
        delta: The chance of failure, at most 1/2.

    >>> import fastbandit as fb
    >>> arms = fb.Bernoulli([0.1, 0.9, 0.6])
    >>> fb.run(LUCB(k=2, epsilon=0.1, delta=0.1), arms, rng=0).selected.tolist()
    [1, 2]
    """

    k: int = 1
    epsilon: float
    delta: float

    _promises_each_rank: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._store(**guarantees.checked_pac(self.k, self.epsilon, self.delta))

    @property
    def guarantee(self) -> str:
        """What a finished run promises."""
        return guarantees.near_the_kth(self.k, self.epsilon, self.delta)

    def _play_trial(self, job: LoopJob) -> LoopOutcome:
        n, trial = job.batch.n, LoopTrial(job, _DEFAULT_MAX_PULLS)
        trees, in_top = empty_trees(lucb.TREES, n), np.zeros(n)
        epsilon, level = job.batch.unit(self.epsilon), math.log(1.25 * n / self.delta)

        def steps() -> bool:
            return lucb.play_steps(
                job.law, trial.scaling, trial.stream, self.k, epsilon, level,
                trial.most_pulls, trial.most_rounds,
                trial.table.sums, trial.table.pulls, in_top, trees, trial.tally,
            )  # fmt: skip

        return trial.run(steps, preference=in_top, first_rounds=1)
