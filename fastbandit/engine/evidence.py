"""A real run's gaps: against what they are taken, how sure they are, and what they certify."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbandit import checks
from fastbandit.contract.questions import Line, Question
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats
from fastbandit.kernels.statistics.gap_bets import Gaps
from fastbandit.statistics.gaps import Observed, Reference

USUAL_DELTA = 0.05
"""For an algorithm that has none."""
STATES = np.array(["out", "in play", "leading", "chosen", "withdrawn", "control"], dtype=object)
OUT, IN_PLAY, LEADING, CHOSEN, WITHDRAWN, CONTROL = range(STATES.size)

_MOST_PAIRS = 5 * 10**6  # Of a leader and a rival, besides those of the first leader.


def chance_or_none(delta: object) -> float | None:
    """A user's algorithm may mean something else by its delta."""
    return delta if isinstance(delta, float) and 0 < delta < 1 else None


@dataclass(frozen=True, eq=False)
class GapFinder:
    """The gaps of one run, each at the chance that its use needs."""

    observed: Observed
    question: Question
    delta: float

    def named_before(self, to: Reference) -> Gaps:
        """Against a reference that was fixed before the run."""
        others = max(self.observed.n - (to.arm is not None), 1)
        return self.observed.gaps(to, self.delta / others, self.question.epsilon)

    def found_later(self, arm: int) -> Gaps:
        """Against an arm that the results may have picked, so all pairs must hold."""
        pairs = max(self.observed.n * (self.observed.n - 1), 1)
        return self.observed.gaps(Reference(arm), self.delta / pairs, self.question.epsilon)

    def turned(self, gaps: Gaps) -> tuple[Floats, Floats]:
        """The lower and the upper ends, so that higher is better."""
        return (-gaps.upper, -gaps.lower) if self.observed.rewards.minimize else gaps[1:3]

    def shortfall_of(self, leaders: Counts, withdrawn: Flags) -> float:
        """The most that any other arm could be ahead of one of these."""
        others = np.delete(np.arange(withdrawn.size), np.append(leaders, np.flatnonzero(withdrawn)))
        if (leaders.size - 1) * others.size > _MOST_PAIRS:
            return math.inf
        uppers = (self.turned(self.found_later(arm))[1][others] for arm in leaders.tolist())
        return max(float(upper.max(initial=0.0)) for upper in uppers) if others.size else 0.0


class GapTable(NamedTuple):
    """Every arm's gap over one reference, with all that is shown beside it."""

    arms: Counts
    """The best first. It is the order of each column."""
    columns: dict[str, Array]
    """Name, gap, lower, upper, state, pulls and last round, and a control's mean as base."""
    reference: str
    meaning: list[str]
    """Sentences on what the intervals promise."""


@dataclass(frozen=True, eq=False)
class RunEvidence:
    """What `gaps` and `report` need of a run."""

    finder: GapFinder
    names: tuple[str, ...] | None
    chosen: Counts
    """Best first."""
    states: Array
    """For each arm, a place in `STATES`."""
    withheld: str | None = None
    """Why there are no intervals, if there are none."""

    @staticmethod
    def of_run(
        finder: GapFinder, names: tuple[str, ...] | None, chosen: Counts, is_finished: bool
    ) -> "RunEvidence":
        """For a run that has ended. If a limit ended it, the arms of its last round are in play."""
        last_rounds = finder.observed.last_rounds
        states = np.where(is_finished | (last_rounds < last_rounds.max()), OUT, IN_PLAY)
        states[chosen] = CHOSEN if is_finished else LEADING
        if (control := getattr(finder.question, "control", None)) is not None:
            states[control] = CONTROL
        return RunEvidence(finder, names, chosen, states)

    def name_of(self, arm: int) -> str:
        """An arm, as a sentence calls it."""
        return self.names[arm] if self.names else f"arm {arm}"

    def _against(self, to: object) -> tuple[Reference, Gaps]:
        finder, question = self.finder, self.finder.question
        control = question.control if isinstance(question, Line) else None
        arm = control if to is None else checks.one_arm("to", to, finder.observed.n, self.names)
        if arm is None and isinstance(question, Line) and question.above is not None:
            line = Reference(None, question.above)
            return line, finder.named_before(line)
        if arm is not None and (arm == control or arm not in self.chosen):
            return Reference(arm), finder.named_before(Reference(arm))
        if arm is None:
            last = 0 if isinstance(question, Line) else -1
            arm = int(self.chosen[last] if self.chosen.size else finder.observed.pulls.argmax())
        return Reference(arm), finder.found_later(arm)

    def _columns(self, gaps: Gaps) -> dict[str, Array]:
        names = np.arange(self.states.size) if self.names is None else np.array(self.names, object)
        known = np.nan if self.withheld else 1.0
        return {
            "name": names,
            "gap": gaps.estimate,
            "lower": known * gaps.lower,
            "upper": known * gaps.upper,
        }

    def gaps(self, to: object) -> dict[str, Array]:
        """The table for users, in the order of the arms."""
        return self._columns(self._against(to)[1])

    def table(self, to: object) -> GapTable:
        """The table for people to read."""
        (reference, gaps), observed = self._against(to), self.finder.observed
        columns = self._columns(gaps) | {"state": STATES[self.states], "pulls": observed.pulls}
        columns["last round"] = observed.last_rounds
        is_control = reference.arm is not None and (
            to is not None or reference.arm == getattr(self.finder.question, "control", None)
        )
        if is_control and getattr(observed.rewards, "low", -1) >= 0:
            columns["base"] = np.where(gaps.base > 0, gaps.base, np.nan)
        groups = np.array([2, 1, 0, 0, 3, 2])[self.states]  # The chosen come first.
        order = np.lexsort((-observed.rewards.sign * gaps.estimate, groups))
        called = f"{reference.number:g}" if reference.arm is None else self.name_of(reference.arm)
        meaning = [
            f"With probability {1 - self.finder.delta:.6g}, no gap is ever below its lower end, "
            "and the same holds of the upper ends.",
            observed.meaning,
        ]
        if ((self.states == OUT) & (self.finder.turned(gaps)[1] >= 0)).any():
            meaning.append(
                "An arm may be out though its interval reaches 0: the intervals must hold for "
                "every arm, and so are wider than the choice needed."
            )
        ordered = {name: column[order] for name, column in columns.items()}
        return GapTable(order, ordered, called, [self.withheld] if self.withheld else meaning)

    def answer(self) -> str:
        """The choice, in words."""
        question, shown = self.finder.question, [*map(self.name_of, self.chosen[:10].tolist())]
        if (more := self.chosen.size - len(shown)) > 0:
            shown.append(f"{more:,} more")
        listed = " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
        if not isinstance(question, Line):
            return f"Choose {listed}."
        if question.control is None:
            line = "the line" if question.above is None else f"{question.above:g}"
        elif shown:
            line = f"the control, {self.name_of(question.control)}"
        else:
            return f"Keep the control, {self.name_of(question.control)}."
        return f"{listed or 'No arm'} {'beat' if self.chosen.size > 1 else 'beats'} {line}."
