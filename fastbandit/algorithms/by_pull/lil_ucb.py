"""lil'UCB (Jamieson, Malloy, Nowak and Bubeck, 2014)."""

import math
from dataclasses import dataclass
from typing import ClassVar

from fastbandit import checks
from fastbandit.algorithms.by_pull.compiled_loop import LoopAlgorithm, LoopTrial, pulls_for_ties
from fastbandit.contract import guarantees
from fastbandit.contract.algorithm import NO_GUARANTEE
from fastbandit.contract.outcomes import Outcomes
from fastbandit.contract.procedures import LoopJob
from fastbandit.kernels.runtime.types import Floats
from fastbandit.kernels.sequential import lil_ucb
from fastbandit.kernels.sequential.tournament import LAST_ARM, PULLS, empty_trees

_DEFAULT_MAX_PULLS = 10**10

# Its authors' λ = 9 is what the proof needs as δ goes to 0. This is enough for any δ up to 1/2.
_PROVED_DOMINANCE = 10.1


@dataclass(frozen=True, kw_only=True)
class LilUCB(LoopAlgorithm):
    """Always pull the arm with the highest upper bound (Jamieson, Malloy, Nowak and Bubeck, 2014).

    With probability 1 - delta, the chosen arm is the best. Each pull counts as a round. It runs on
    simulated arms only, and `max_pulls` defaults to 10^10, or to far less if the best means tie.

    Args:
        delta: The chance of failure, at most 1/2.
        heuristic: Use its authors' far cheaper settings, which have no guarantee.

    >>> import fastbandit as fb
    >>> fb.run(LilUCB(delta=0.1), fb.Bernoulli([0.3, 0.7, 0.5]), rng=0).selected.tolist()
    [1]
    """

    k: ClassVar[int] = 1
    revision: ClassVar[int] = 2
    delta: float
    heuristic: bool = False

    def __post_init__(self) -> None:
        self._store(
            delta=guarantees.checked_delta(self.delta),
            heuristic=checks.flag("heuristic", self.heuristic),
        )

    @property
    def guarantee(self) -> str:
        """What a finished run promises."""
        return NO_GUARANTEE if self.heuristic else guarantees.by_rank(1, 0, self.delta)

    def _constants(self, n: int) -> tuple[float, float, float, float]:
        """Its authors' (ε, β, λ, δ)."""
        if self.heuristic:
            return 0.0, 0.5, 1 + 10 / n, self.delta / 5
        a = 0.01
        c = (2 + a) / a / math.log1p(a) ** (1 + a)
        return a, 1.0, _PROVED_DOMINANCE, math.expm1(math.log1p(self.delta) / 2) ** 2 / (4 * c)

    def _play_trial(self, job: LoopJob) -> Outcomes:
        n, trial = job.batch.n, LoopTrial(job, pulls_for_ties(job, 1) or _DEFAULT_MAX_PULLS)
        a, b, dominance, d = self._constants(n)
        width = (1 + b) * (1 + math.sqrt(a)) * math.sqrt((1 + a) / 2)
        (tree,), bonuses = empty_trees(1, n), lil_ucb.empty_bonus_table()

        def steps(pause: int) -> bool:
            return lil_ucb.play_steps(
                job.law, trial.scaling, trial.stream, (width, 1 + a, d), dominance,
                min(trial.most_pulls, trial.most_rounds), pause,
                trial.table.totals.sums, trial.table.totals.pulls, bonuses, tree, trial.tally,
            )  # fmt: skip

        def pulls_at(limit: int) -> Floats:
            """An arm's run of pulls may have passed the limit. It was sure of all of them."""
            pulls = trial.table.totals.pulls.copy()
            pulls[trial.tally[LAST_ARM]] -= max(trial.tally[PULLS] - limit, 0)
            return pulls

        return trial.run(steps, pulls_at, first_rounds=n)
