"""lil'UCB (Jamieson, Malloy, Nowak and Bubeck, 2014)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.by_pull.compiled_loop import LoopAlgorithm, LoopTrial, pulls_for_ties
from fastbandit.algorithms.by_pull.tournament import (
    DONE,
    LAST_ARM,
    PULLS,
    ROUNDS,
    STEPS_A_CALL,
    LoopState,
    best_other,
    empty_trees,
    enter,
    next_index,
    next_reward,
    winner,
)
from fastbandit.contract.algorithm import FixedConfidence
from fastbandit.contract.procedures import LoopJob, Outcomes
from fastbandit.kernels.runtime.compiler import inline, kernel
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.kernels.sampling.normal import normal
from fastbandit.kernels.sampling.quantile import quantile
from fastbandit.kernels.sampling.single_pulls import BERNOULLI
from fastbandit.kernels.sampling.words import word

_DEFAULT_MAX_PULLS = 10**10

# Its authors' λ = 9 is what the proof needs as δ goes to 0. This is enough for any δ up to 1/2.
_PROVED_DOMINANCE = 10.1
_KNOWN_BONUSES = 1 << 15
_LEAST_BULK = 24  # Fewer pulls are quicker one by one than as a binomial draw.


@dataclass(frozen=True, kw_only=True)
class LilUCB(FixedConfidence, LoopAlgorithm):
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
        super().__post_init__()
        self._store(heuristic=checks.flag("heuristic", self.heuristic))

    def _proviso(self) -> str | None:
        return None if self.heuristic else ""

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
        (tree,), bonus = empty_trees(1, n), _Bonus(width, 1 + a, d, np.zeros(_KNOWN_BONUSES))
        most_pulls = min(trial.most_pulls, trial.most_rounds)
        steps = partial(_play_steps, trial.state, bonus, tree, dominance, most_pulls)

        def pulls_at(limit: int) -> Floats:
            """An arm's run of pulls may have passed the limit. It was sure of all of them."""
            pulls = trial.table.totals.pulls.copy()
            pulls[trial.tally[LAST_ARM]] -= max(trial.tally[PULLS] - limit, 0)
            return pulls

        return trial.run(steps, pulls_at, first_rounds=n)


class _Bonus(NamedTuple):
    """The constants of the bonus, and its values for the small counts that all arms pass."""

    width: float
    stretch: float
    delta: float
    known: Floats


@inline
def _bonus(count: float, bonus: _Bonus) -> float:
    if count < bonus.known.size and bonus.known[int(count)] > 0:
        return bonus.known[int(count)]
    value = bonus.width * math.sqrt(
        math.log(math.log(bonus.stretch * count + 2.0) / bonus.delta) / count
    )
    if count < bonus.known.size:
        bonus.known[int(count)] = value
    return value


@inline
def _sum_of(pulls: float, arm: int, state: LoopState) -> float:
    if pulls >= _LEAST_BULK and state.law.kind == BERNOULLI:
        noise = normal(word(state.stream, next_index(state.tally)))
        return state.scale * quantile(pulls, state.law.means[0, arm], noise) + state.shift * pulls
    total = 0.0
    for _ in range(int(pulls)):
        total += next_reward(state, arm)
    return total


@kernel
def _play_steps(
    state: LoopState, bonus: _Bonus, tree: Counts, dominance: float, most_pulls: int, pause: int
) -> bool:
    """Play on for a moment, and return whether the trial is over, or has reached the `pause`.

    It is done when one arm has 1 + `dominance` times the pulls of all others together.
    """
    counts, sums, tally, work = state.pulls, state.sums, state.tally, 0
    while tally[PULLS] < sums.size and work < STEPS_A_CALL:
        arm = tally[PULLS]
        sums[arm], counts[arm] = next_reward(state, arm), 1.0
        enter(tree, arm, sums[arm] + _bonus(1.0, bonus))
        tally[PULLS] += 1
        work += 1

    while work < STEPS_A_CALL and tally[PULLS] < min(most_pulls, pause) and not tally[DONE]:
        arm = winner(tree, state.stream, tally)
        rival = best_other(tree, arm)
        total, count = sums[arm], counts[arm]
        others = tally[PULLS] - count
        enough = np.ceil(1.0 + dominance * others)
        last = min(enough, most_pulls - others)
        pulls = 1.0
        while True:
            total += _sum_of(pulls, arm, state)
            count += pulls
            work += 1
            index = total / count + _bonus(count, bonus)
            if index <= rival or count >= last:
                break
            # After j failures the index is still at least count / (count + j) of this one, so
            # the arm is sure of that many more pulls, and they can be one draw.
            if state.law.kind == BERNOULLI:
                pulls = min(max(np.floor(count * (index / rival - 1.0)), 1.0), last - count)
        sums[arm], counts[arm] = total, count
        enter(tree, arm, index)
        tally[PULLS], tally[DONE] = others + count, count >= enough
        tally[LAST_ARM] = arm
    tally[ROUNDS] = tally[PULLS]
    return bool(tally[DONE] or tally[PULLS] >= min(most_pulls, pause))
