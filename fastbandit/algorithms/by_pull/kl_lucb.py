"""KL-LUCB: finds the top k by pulling the two arms whose KL confidence bounds overlap most."""

import math
from dataclasses import dataclass

from fastbandit.algorithms.by_pull import stopping
from fastbandit.algorithms.by_pull.stopping import KLBoundsRule
from fastbandit.rules.state import RuleState


@dataclass(frozen=True, kw_only=True)
class KLLUCB(KLBoundsRule):
    """Find the top k by pulling the two arms whose KL confidence bounds overlap most.

    This is Kaufmann and Kalyanakrishnan's (2013) algorithm. Each pair of pulls is a round.
    With probability 1 - delta, no chosen mean is more than epsilon below the k-th best.

    Args:
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units. 0 asks for the exact top k.
        delta: The chance of failure, at most 1/2.
        threshold: "proved", or the customary "heuristic", which has no guarantee.

    >>> import fastbandit as fb
    >>> fb.run(KLLUCB(k=2, delta=0.1), fb.Bernoulli([0.3, 0.7, 0.5]), rng=0).selected.tolist()
    [1, 2]
    """

    def level(self, state: RuleState) -> float:
        """Return this step's β: an arm's bounds are the q with pulls * kl(mean, q) = β."""
        if self.threshold == "heuristic":
            return stopping.heuristic_threshold(max(state.t, 1), self.delta)
        z = math.log(405.5 * state.n / self.delta) + 1.1 * math.log(max(state.t, 1))
        return z + math.log(z)

    def index(self, state: RuleState, arm: int) -> float:
        """Return minus the lower confidence bound of an arm in the empirical top k, else -inf."""
        return -state.lower(arm, state.level) if state.in_top(arm) else -math.inf

    def rival_index(self, state: RuleState, arm: int) -> float:
        """Return the upper confidence bound of an arm outside the empirical top k, else -inf."""
        return -math.inf if state.in_top(arm) else state.upper(arm, state.level)

    def done(self, state: RuleState) -> bool:
        """Return whether the top k's lower bounds all beat the rest's upper bounds, less ε."""
        return state.rival_index + state.leader_index < self.epsilon

    def choose(self, state: RuleState) -> tuple[int, int]:
        """Pull the top k's arm with the lowest lower bound, and the rest's highest upper bound."""
        return state.leader, state.rival
