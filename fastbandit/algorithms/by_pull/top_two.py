"""Top-two sampling: pulls either the arm that looks best or its closest competitor."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from fastbandit.algorithms.by_pull.stopping import GLRRule
from fastbandit.rules.state import RuleState

_UCB_FACTOR = 5.28  # In TTUCB's bonus.
_TURNS, _PULLS_AS_LEADER = range(2)  # Slots of each arm's memory.


@dataclass(frozen=True, kw_only=True)
class TopTwo(GLRRule):
    """Pull either the arm that looks best (the leader) or the arm hardest to tell from it.

    With probability 1 - delta, the i-th best chosen mean is within epsilon of the i-th best mean.
    For k > 1 it takes the least separated pair across the leading k, as in You et al. (2023).

    Args:
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units. 0 asks for the exact top k.
        delta: The chance of failure, at most 1/2.
        leader: "empirical" for EB-TCI (Jourdan et al., 2022), "thompson" for T3C (Shang et al.,
            2020), or "ucb" for TTUCB (Jourdan and Degenne, 2023).
        threshold: "proved", or the customary "heuristic", which has no guarantee.

    >>> import fastbandit as fb
    >>> fb.run(TopTwo(delta=0.1), fb.Bernoulli([0.3, 0.7, 0.5]), rng=0).selected.tolist()
    [1]
    """

    k: int = 1
    epsilon: float = 0.0
    delta: float
    leader: Literal["empirical", "thompson", "ucb"] = "empirical"
    threshold: Literal["proved", "heuristic"] = "proved"

    revision: ClassVar[int] = 2
    pairs: ClassVar[bool] = True

    # A property picks each method, so that a variant computes only the statistics that it uses.

    @property
    def index(self) -> Callable[..., Any]:
        """The method that picks the best-looking arm: by mean, posterior draw or upper bound."""
        others = {"thompson": self._posterior_draw, "ucb": self._upper_bound}
        return others.get(self.leader, super().index)

    @property
    def rival_index(self) -> Callable[..., Any]:
        """The method that picks the challenger: the arm hardest to tell from the best so far."""
        if self.leader != "empirical":
            return self._minus_cost
        return self._minus_cost_with_bonus if self.k == 1 else self._minus_cost_with_bonuses

    @property
    def choose(self) -> Callable[..., Any]:
        """The method that decides whether to pull the best-looking arm or its challenger."""
        if self.k > 1:
            return self._by_share_of_cost
        return self._by_turns if self.leader == "ucb" else self._by_coin

    def _posterior_draw(self, state: RuleState, arm: int) -> float:
        return state.posterior_draw(arm)

    def _upper_bound(self, state: RuleState, arm: int) -> float:
        width = math.sqrt(_UCB_FACTOR * math.log(state.t) / state.pulls(arm))
        return state.mean(arm) + state.sd(arm) * width

    def _minus_cost(self, state: RuleState, arm: int) -> float:
        return -state.cost(state.leader, arm)

    def _minus_cost_with_bonus(self, state: RuleState, arm: int) -> float:
        return -state.cost(state.leader, arm) - math.log(state.pulls(arm))

    def _minus_cost_with_bonuses(self, state: RuleState, arm: int) -> float:
        both = state.pulls(arm) * state.pulls(state.leader)
        return -state.cost(state.leader, arm) - math.log(both)

    def _by_coin(self, state: RuleState) -> int:
        return state.leader if state.random() < 0.5 else state.rival

    def _by_share_of_cost(self, state: RuleState) -> int:
        leader, rival = state.leader, state.rival
        share = state.cost_share(leader, rival)
        if state.mean(leader) < state.mean(rival):  # Its share of the cost may then stay at 0.
            share = state.pulls(rival) / (state.pulls(leader) + state.pulls(rival))
        return state.leader if state.random() < share else state.rival

    def _by_turns(self, state: RuleState) -> int:
        turns = state.arm_memory(state.leader, _TURNS) + 1
        pulled = state.arm_memory(state.leader, _PULLS_AS_LEADER)
        state.set_arm_memory(state.leader, turns, _TURNS)
        if pulled > turns / 2:
            return state.rival
        state.set_arm_memory(state.leader, pulled + 1, _PULLS_AS_LEADER)
        return state.leader
