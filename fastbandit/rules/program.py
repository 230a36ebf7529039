"""Inspects a rule: which methods it defines, and which statistics and fields they read."""

import copy
import math
from typing import Any

import numpy as np

from fastbandit import checks
from fastbandit.compiler.code_reading import LOOP, UserCode, digest_of, do_the_same, users_function
from fastbandit.contract.algorithm import is_built_in
from fastbandit.contract.procedures import Batch, Goal
from fastbandit.kernels.runtime.compiler import JIT_DISABLED
from fastbandit.rules.engine import substeps, use
from fastbandit.rules.engine.lanes import TRIAL_SLOTS, Lanes
from fastbandit.rules.state import RuleState
from fastbandit.statistics.rewards import SubGaussian

METHODS = {
    substeps.INDEX_PHASE: "index",
    substeps.RIVAL_PHASE: "rival_index",
    substeps.REFRESH_PHASE: "index",
    substeps.CHOOSE_PHASE: "choose",
    substeps.ALLOCATE_PHASE: "allocate",
    substeps.SCORE_PHASE: "score",
    substeps.LEVEL_PHASE: "level",
}
METHODS_OF_AN_ARM = {"index", "rival_index", "score"}

_USES_OF_METHODS = {
    "index": use.INDEX,
    "rival_index": use.RIVAL | use.LEADER,
    "done": use.DONE,
    "allocate": use.ALLOCATE,
    "score": use.SCORE,
    "level": use.LEVEL,
}
_USES_OF_ATTRIBUTES = {
    "leader": use.LEADER,
    "leader_index": use.LEADER,
    "rival": use.RIVAL | use.LEADER,
    "rival_index": use.RIVAL | use.LEADER,
    "in_top": use.TOP,
    "in_lead": use.LEAD | use.TOP,
    "glr": use.GLR | use.TOP,
    "cost": use.COSTS | use.LEADER,
    "cost_share": use.COSTS | use.LEADER,
    "posterior_draw": use.RANDOM,
    "optimal_share": use.SHARES | use.TOP,
    "variance": use.VARIANCE,
    "random": use.RANDOM,
    "normal": use.RANDOM,
    "beta": use.RANDOM,
    "arm_memory": use.MEMORY,
    "set_arm_memory": use.MEMORY,
}
_OF_ONE_ARM = {"n", "gaussian", "pulls", "mean", "variance", "sd", "kl", "upper", "lower"}
_LOCAL_METHODS = {
    "index": (use.LOCAL_INDEX, _OF_ONE_ARM),
    "rival_index": (use.LOCAL_RIVAL_INDEX, _OF_ONE_ARM | {"leader", "cost", "cost_share"}),
}
"""What each method that ranks arms may read, if its value is to be cached between pulls."""

MANY_ARMS, MANY_ARMS_WITH_LOCAL_INDEX = 64, 200
"""The numbers of arms from which a simulation vectorises over one trial's arms, not over trials.

The second is for an index that reads only its own arm. If each of the top k needs its likelihood
ratios against the rest, the arms are counted k times.
"""
_ROWS_FOR_EACH_LEADER, _MOST_ENTRIES_IN_ROWS = 8, 1 << 20


class Program:
    """A user's algorithm analysed for one problem: what it reads, and how it will be vectorised."""

    def __init__(self, rule: Any, base: Any, goal: Goal, simulated: bool) -> None:
        self.goal, self.name = goal, type(rule).__name__
        if constants := rule.setup(goal.n):
            if digest_of(constants) != digest_of(rule.setup(goal.n)):
                raise TypeError(
                    f"{self.name}.setup gives other numbers each time, which the seed "
                    "would not repeat; take random choices from state.random()"
                )
            rule = copy.copy(rule)
            vars(rule).update(constants)
        if goal.any_size:  # The engine asks for scores, and takes the arms whose score is not 0.
            if type(rule).score is not base.score:
                raise TypeError(f"{self.name} has both score and chosen, but takes only one")
            rule = copy.copy(rule)
            vars(rule)["score"] = rule.chosen
        self.rule = rule
        methods = {name: self._method(name) for name in ["done", *METHODS.values()]}
        self.written = {
            name: method for name, method in methods.items() if method is not getattr(base, name)
        }
        """The methods that the rule overrides, by name."""
        if do_the_same(methods["index"], base.index):  # The best mean is found in any case.
            self.written.pop("index", None)
        self.in_rounds = "allocate" in self.written
        if self.in_rounds and "choose" in self.written:
            raise TypeError(f"{self.name} has both choose and allocate, but a rule takes only one")
        most = min(checks.MOST_PULLS_OF_AN_ARM, checks.MOST_PULLS // (2 * goal.n))
        self.first_pulls = checks.whole("first_pulls", rule.first_pulls, 1 - self.in_rounds, most)
        self.code = UserCode(self.name, rule, self.written)
        self.code.methods = methods | self.code.methods
        self.code.refuse_other_randomness("state.random()")
        self.uses = 0 if self.in_rounds else use.LEADER
        self.uses |= use.LOOPS if self.code.has_operation(LOOP) else 0
        for name in self.written:
            self.uses |= _USES_OF_METHODS.get(name, 0)
        for name in self.code.attributes:
            self.uses |= _USES_OF_ATTRIBUTES.get(name, 0)
        if "level" in self.written and self.code.attributes & {"upper", "lower"}:
            self.uses |= use.BOUNDS
        if rule.pairs and goal.k > 1:
            self.uses |= use.PAIRS | use.RIVAL | _USES_OF_ATTRIBUTES["in_lead"]
        for name, (bit, allowed) in _LOCAL_METHODS.items():
            read = self._read_by(name)
            self.uses |= use.POSTERIOR if "posterior_draw" in read else 0
            at_the_level = self.uses & use.BOUNDS and read & {"upper", "lower"}
            if read <= allowed and not (self.in_rounds or at_the_level):
                self.uses |= bit if name == "rival_index" or name in self.written else 0
        self.compiled = simulated and bool(rule.compiled) and not JIT_DISABLED
        many = MANY_ARMS_WITH_LOCAL_INDEX if self.uses & use.LOCAL_INDEX else MANY_ARMS
        with_costs = self.uses & use.GLR or (self.uses & use.PAIRS and self.uses & use.COSTS)
        leaders = goal.k if with_costs else 1
        if self.compiled and goal.n * leaders >= many and not self.uses & use.SHARES:
            self.uses |= use.ACROSS_ARMS

    def _method(self, name: str) -> Any:
        method = users_function(getattr(getattr(self.rule, name), "__func__", None))
        wanted = ["self", "state", "arm"][: 2 + (name in METHODS_OF_AN_ARM)]
        if method is None and name in getattr(self.rule, "__dataclass_fields__", ()):
            raise TypeError(
                f"{self.name} has a field {name}, but that is the name of a rule's method"
            )
        if method is None or method.__code__.co_argcount != len(wanted):
            raise TypeError(f"{self.name}.{name} must be a method {name}({', '.join(wanted)})")
        return method

    def _read_by(self, name: str) -> set[str]:
        """The members of the state that one method uses, directly or through what it calls."""
        code = UserCode(self.name, self.rule, {name: self.code.methods[name]})
        return code.attributes & vars(RuleState).keys()

    @property
    def memory_slots(self) -> int:
        """How many numbers of its own a user's algorithm reports for each trial: 0 if built in."""
        reports = "set_trial_memory" in self.code.attributes and not is_built_in(type(self.rule))
        return TRIAL_SLOTS if reports else 0

    @property
    def score_writes(self) -> bool:
        """Whether the algorithm's `score` method, which ranks the answer, changes stored state."""
        return bool(self._read_by("score") & {"set_arm_memory", "set_trial_memory"})

    def lanes_for(self, batch: Batch, stride: int) -> Lanes:
        """Return empty state for simulating `stride` trials side by side (one, on many arms)."""
        n, rewards, rows = batch.n, batch.rewards, 0
        if self.uses & use.ACROSS_ARMS:
            fitting = max(_MOST_ENTRIES_IN_ROWS // n, 2)
            stride, rows = 1, min(_ROWS_FOR_EACH_LEADER * self.goal.k, fitting, n)
        lanes = Lanes(n, self.uses, stride, rows)
        lanes.k, lanes.epsilon = self.goal.k, self.goal.question.epsilon
        lanes.gaussian, lanes.sign = isinstance(rewards, SubGaussian), rewards.sign
        lanes.span, lanes.per_span = rewards.span, 1 / rewards.span
        lanes.worst = rewards.worst if math.isfinite(rewards.worst) else 0.0
        sds = np.reshape(getattr(rewards, "sd", rewards.span / 2), (-1, 1))
        lanes.sds[: n * stride].reshape(n, stride)[:] = sds
        lanes.shared_sd = sds[0, 0] if sds.min() == sds.max() else 0.0
        return lanes
