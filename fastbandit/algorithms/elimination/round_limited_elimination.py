"""k-δER finds k near-best arms in a set number of rounds (Jin et al., 2019, Algs. 2 and 3)."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fastbandit.algorithms.elimination.delta_elimination import share_of
from fastbandit.contract.algorithm import FixedConfidence, RoundAlgorithm
from fastbandit.contract.procedures import Batch
from fastbandit.protocol.rounds import Guess, Play, RoundRequest, Sweep, pull
from fastbandit.protocol.sets import ArmSets, PerTrial, Scores


@dataclass(frozen=True, kw_only=True)
class RoundLimitedElimination(FixedConfidence, RoundAlgorithm):
    """k-δER (Jin, Shi, Xiao and Chen, 2019): near-best arms within a given number of rounds.

    With probability 1 - delta, the i-th best chosen mean is within epsilon of the i-th best mean.

    Args:
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units.
        delta: The allowed probability of a wrong answer, below 1/4.
        rounds: The most rounds to use.
        constants: "proved", or "authors" for those behind the paper's figures, with no guarantee.

    Raises:
        ValueError: If a number is out of range, or `constants` is not one of its choices.

    >>> import fastbandit as fb
    >>> algorithm = RoundLimitedElimination(epsilon=0.05, delta=0.1, rounds=2)
    >>> result = fb.run(algorithm, fb.instances.segment(2000), rng=0)
    >>> result.selected.tolist(), [round.arms for round in result.history]
    ([0], [2000, 3])
    """

    k: int = 1
    epsilon: float
    delta: float
    rounds: int
    constants: Literal["proved", "authors"] = "proved"
    _delta_below_a_quarter = True

    def _proviso(self) -> str | None:
        return None if self.constants == "authors" else ""

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        """Run k-δER. Comments give lines of the paper's Algorithms 2 and 3 (US, the last round)."""
        k, delta, authors = self.k, self.delta, self.constants == "authors"
        q = 57 / batch.unit(self.epsilon) ** 2
        live: ArmSets = batch.everyone
        set_aside = batch.nobody  # The paper's S'.
        guess: Guess = []
        beta: PerTrial = self._first_beta(batch.n)  # 2
        for r in range(1, self.rounds):
            delta_r = delta / 2 ** (r + 2 if authors and r > 1 else r + 1)  # 11
            picks = np.minimum(k, live.sizes)  # 5
            share = (delta_r / k) ** beta
            pulls, keep = beta * q * math.log(k / delta_r), share_of(live, 2 * share) + picks - 1
            sweep = yield from pull(live, pulls, guess, batch.top_query(live, keep))  # 4
            kept = sweep.top(keep)  # 8
            picked = kept.top(share_of(live, share / 2) + picks - 1).sample(picks)  # 6
            is_picked = kept.within(picked)
            survivors = kept.keep(~is_picked)  # 9
            set_aside = set_aside | kept.keep(is_picked)  # 7
            pulled, live, guess = live, survivors, [set_aside | survivors]
            if not live:
                break
            beta = beta * np.maximum(pulled.sizes, 1) / (2 * np.maximum(live.sizes, 1))  # 10

        live_log = math.log((8 if authors else 2) * k / delta) + self.rounds * math.log(2)
        aside_log = np.log((2 if authors else 4) * np.maximum(set_aside.sizes, 1) / delta)
        sweeps = [
            Sweep.of(live, q * beta * live_log, batch.top_query(live, k)),
            Sweep.of(set_aside, q * aside_log),
        ]
        last, retest = yield RoundRequest(sweeps, guess)  # US 2, 4
        return (last.top(k) | retest.means()).top(k)  # US 3, 5

    def _first_beta(self, n: int) -> float:
        log_base = math.log(self.k / self.delta)
        if self.constants == "authors":
            x = _iterated_log(n, self.rounds, 1.0) / log_base
            return 1 + x if x >= 1 else 1.0
        return 1 + max(1.0, _iterated_log(n, self.rounds, log_base))


def _iterated_log(x: float, times: int, log_base: float) -> float:
    for _ in range(times):
        if x <= 1:
            break
        x = math.log(x) / log_base
    return x
