"""LUCB1 (Kalyanakrishnan, Tewari, Auer and Stone, 2012)."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.by_pull.compiled_loop import LoopAlgorithm, LoopTrial, pulls_for_ties
from fastbandit.contract import guarantees
from fastbandit.contract.outcomes import Outcomes
from fastbandit.contract.procedures import LoopJob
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
        epsilon: The shortfall to tolerate, in the rewards' units. 0 asks for the exact top k.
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
        self._store(
            k=guarantees.checked_k(self.k),
            epsilon=checks.real("epsilon", self.epsilon, 0, ends="[)"),
            delta=guarantees.checked_delta(self.delta),
        )

    @property
    def guarantee(self) -> str:
        """What a finished run promises."""
        return guarantees.near_the_kth(self.k, self.epsilon, self.delta)

    def _play_trial(self, job: LoopJob) -> Outcomes:
        on_ties = None if self.epsilon else pulls_for_ties(job, self.k)
        n, trial = job.batch.n, LoopTrial(job, on_ties or _DEFAULT_MAX_PULLS)
        trees, in_top = empty_trees(lucb.TREES, n), np.zeros(n)
        epsilon, level = job.batch.unit(self.epsilon), math.log(1.25 * n / self.delta)

        def steps(most_pulls: int) -> bool:
            return lucb.play_steps(
                job.law, trial.scaling, trial.stream, self.k, epsilon, level,
                most_pulls, trial.most_rounds,
                trial.table.totals.sums, trial.table.totals.pulls, in_top, trees, trial.tally,
            )  # fmt: skip

        return trial.run(steps, lambda _: in_top.copy(), first_rounds=1)
