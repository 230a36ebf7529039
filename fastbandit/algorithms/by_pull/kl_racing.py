"""KL-Racing: pulls all undecided arms, and accepts or rejects them by KL confidence bounds."""

import math
from dataclasses import dataclass

from fastbandit.algorithms.by_pull import stopping
from fastbandit.algorithms.by_pull.stopping import KLBoundsRule
from fastbandit.rules.state import RuleState

_REJECTED, _LIVE, _ACCEPTED = -1, 0, 1  # In each arm's memory.


@dataclass(frozen=True, kw_only=True)
class KLRacing(KLBoundsRule):
    """A race on KL confidence bounds (Kaufmann and Kalyanakrishnan, 2013).

    Each round accepts or rejects at most one arm, and pulls each undecided arm once. With
    probability 1 - delta, no chosen mean is more than epsilon below the k-th best. The proved
    threshold uses epsilon only to accept arms, as shortfalls could add up over several rejections.

    Args:
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units. 0 asks for the exact top k.
        delta: The chance of failure, at most 1/2.
        threshold: "proved", or the customary "heuristic", which has no guarantee.

    >>> import fastbandit as fb
    >>> fb.run(KLRacing(k=2, delta=0.1), fb.Bernoulli([0.3, 0.7, 0.5]), rng=0).selected.tolist()
    [1, 2]
    """

    def level(self, state: RuleState) -> float:
        """Return this round's β: an arm's bounds are the q with pulls * kl(mean, q) = β."""
        if self.threshold == "heuristic":
            return stopping.heuristic_threshold(max(state.t, 1), self.delta)
        # The paper's Theorem 1.
        return math.log(11.1 * state.n / self.delta) + 1.1 * math.log(max(state.round, 1))

    def index(self, state: RuleState, arm: int) -> float:
        """Return an undecided arm's mean, +inf for an accepted arm, or -inf for a rejected one."""
        verdict = state.arm_memory(arm)
        return state.mean(arm) if verdict == _LIVE else verdict * math.inf

    def score(self, state: RuleState, arm: int) -> float:
        """Rank arms for the answer: accepted arms first, then undecided ones by sample mean."""
        return self.index(state, arm)

    def allocate(self, state: RuleState) -> None:
        """Accept or reject at most one arm, then pull each undecided arm if the race goes on."""
        if state.t:
            self._settle_one(state)
        accepted = rejected = 0
        for arm in range(state.n):
            accepted += state.arm_memory(arm) == _ACCEPTED
            rejected += state.arm_memory(arm) == _REJECTED
        if accepted < self.k and rejected < state.n - self.k:
            for arm in range(state.n):
                state.request(arm, int(state.arm_memory(arm) == _LIVE))

    def _settle_one(self, state: RuleState) -> None:
        # Arms go by their bounds, which are not in the order of their means where sds differ.
        best, worst = _extreme(state, True, 1), _extreme(state, False, -1)
        if state.lower(best, state.level) + self.epsilon <= state.upper(worst, state.level):
            return  # No two bounds are clear of each other.
        weakest, strongest = _extreme(state, True, -1), _extreme(state, False, 1)
        slack = self.epsilon if self.threshold == "heuristic" else 0.0
        accept = state.lower(best, state.level) - state.upper(strongest, state.level) + self.epsilon
        reject = state.lower(weakest, state.level) - state.upper(worst, state.level) + slack
        if accept > 0 and accept >= reject:
            state.set_arm_memory(best, _ACCEPTED)
        elif reject > 0:
            state.set_arm_memory(worst, _REJECTED)


def _extreme(state: RuleState, leading: bool, sign: int) -> int:
    """Return the undecided arm with the highest (`sign` 1) or lowest (-1) confidence bound.

    With `leading`, compare the top k's lower bounds, else the others' upper. Ties fall at random.
    """
    found, highest, tied = 0, -math.inf, 0
    for arm in range(state.n):
        if state.arm_memory(arm) != _LIVE or state.in_lead(arm) != leading:
            continue
        value = sign * (state.lower(arm, state.level) if leading else state.upper(arm, state.level))
        if value >= highest:
            tied = tied + 1 if value == highest else 1
            if tied == 1 or tied * state.random() < 1:
                found, highest = arm, value
    return found
