"""`Rule`, the base class for algorithms that are written as functions of one arm in one trial."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from fastbandit.contract.algorithm import Algorithm
from fastbandit.contract.certificates import AS_ASKED, PULL_BY_PULL
from fastbandit.contract.procedures import Goal, LoopProcedure, Procedure, RoundProcedure
from fastbandit.contract.questions import has_a_line
from fastbandit.rules.on_law import play_on_law
from fastbandit.rules.on_source import play_on_source
from fastbandit.rules.program import Program
from fastbandit.rules.state import RuleState

_MOST_TRIALS = 1 << 13


class _Default:
    """A default that `dataclass` does not see, so that a subclass may require that field."""

    def __init__(self, value_for: Callable[[Any], int]) -> None:
        self._value_for = value_for

    def __get__(self, rule: object, _kind: type) -> int:
        if rule is None:
            raise AttributeError("only an instance has this default")
        return self._value_for(rule)


class Rule(Algorithm):
    """A bandit algorithm written as a few scalar functions, which the library compiles.

    An opening round pulls every arm `first_pulls` times (by default once). Then, at each step, the
    library finds `state.leader` and `state.rival`, calls `done`, and pulls what `choose` returns.
    A rule that works in rounds defines `allocate` instead of `choose`, and by default has no
    opening round. Each method gets the trial's `RuleState`. Fields may be numbers, strings, tuples
    or None. `k` defaults to 1, and `Algorithm` describes `epsilon`, `guarantee` and `revision`.

    >>> import math
    >>> from dataclasses import dataclass
    >>> import fastbandit as fb
    >>> @dataclass(frozen=True, kw_only=True)
    ... class MyUCB(fb.Rule):
    ...     budget: int
    ...
    ...     def index(self, state, arm):
    ...         return state.mean(arm) + math.sqrt(8 / state.pulls(arm))
    ...
    ...     def done(self, state):
    ...         return state.t >= self.budget
    >>> fb.run(MyUCB(budget=1000), fb.Bernoulli([0.2, 0.8, 0.5]), rng=0).selected.tolist()
    [1]
    """

    if not TYPE_CHECKING:
        k = _Default(lambda _rule: 1)
        first_pulls = _Default(lambda rule: int(rule.allocate.__func__ is Rule.allocate))

    compiled: ClassVar[bool] = True
    """Whether simulations compile the rule. Set it to False to debug its methods in Python."""

    pairs: ClassVar[bool] = False
    """For k > 1, whether each of the k top-ranked arms is tried against its own challenger.

    The step then uses the pair of a top arm and an outside arm with the highest `rival_index`.
    """

    def setup(self, n: int) -> Mapping[str, float]:  # noqa: ARG002
        """Return constants for a run on n arms, by name, which the methods can read from `self`."""
        return {}

    def level(self, state: RuleState) -> float:  # noqa: ARG002
        """Return a number, such as an exploration rate, computed once a step as `state.level`."""
        return 0.0

    def index(self, state: RuleState, arm: int) -> float:
        """Return an arm's ranking value (by default its mean). The top arm is `state.leader`."""
        return state.mean(arm)

    def rival_index(self, state: RuleState, arm: int) -> float:
        """Return an arm's score as a challenger (default: its mean). The top is `state.rival`."""
        return state.mean(arm)

    def done(self, state: RuleState) -> bool:  # noqa: ARG002
        """Return whether the trial should stop before its next step. The default is never."""
        return False

    def choose(self, state: RuleState) -> int | tuple[int, int]:
        """Return the arm to pull next, or two for one round. By default, the highest `index`."""
        return state.leader

    def allocate(self, state: RuleState) -> None:
        """Plan the next round by calling `state.request(arm, pulls)`. Use instead of `choose`."""

    def score(self, state: RuleState, arm: int) -> float:
        """Return an arm's final score (by default its mean). The k highest are the answer."""
        return state.mean(arm)

    def chosen(self, state: RuleState, arm: int) -> bool:  # noqa: ARG002
        """Return whether an arm passes the threshold (`above`, `control` or `within`)."""
        return False

    @property
    def _asks_for_a_line(self) -> bool:
        return has_a_line(self) and type(self).chosen is not Rule.chosen

    def _procedure(self, goal: Goal, compiled: bool) -> Procedure:
        program = Program(self, Rule, goal, simulated=compiled)
        if not program.written.keys() & {"done", "allocate"}:
            endless = f"{program.name} would never stop: give it a method done(self, state)"
            goal = goal._replace(never_stops=endless)
        if compiled:
            goal = goal._replace(needs_scale=False)  # Each lane takes its own sds from the law.
            play = partial(play_on_law, program)
            return LoopProcedure(
                goal, play, _MOST_TRIALS, not program.in_rounds, program.memory_slots
            )
        rounds = partial(play_on_source, program)
        certificate = AS_ASKED if program.in_rounds else PULL_BY_PULL
        return RoundProcedure(goal, rounds, opaque=True, most_trials=1, certificate=certificate)
