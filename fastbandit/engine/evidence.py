"""Confidence intervals for the gaps between arms' means in a real run, and its answer in words."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbandit import checks
from fastbandit.contract import guarantees
from fastbandit.contract.guarantees import NO_GUARANTEE
from fastbandit.contract.questions import Line, Question
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats
from fastbandit.kernels.statistics.gap_bets import Gaps
from fastbandit.statistics.gaps import Observed, Reference
from fastbandit.statistics.rewards import Bounded

USUAL_DELTA = 0.05
"""The default error probability of each side of the confidence intervals, absent any delta."""
STATES = np.array(["out", "in play", "leading", "chosen", "withdrawn", "control"], dtype=object)
OUT, IN_PLAY, LEADING, CHOSEN, WITHDRAWN, CONTROL = range(STATES.size)

_MOST_PAIRS = 5 * 10**6  # The most pairs of a leader and a rival that are compared.
_MEANS_SHARE = 0.1  # The share of delta for each end of the interval on a lift's denominator.
_ARMS_NAMED = 10
_ALL_HOLD = "all the confidence intervals hold together"


def chance_or_none(delta: object) -> float | None:
    """An algorithm's `delta` if it is a probability, or else None, as a user's might not be one."""
    return delta if isinstance(delta, float) and 0 < delta < 1 else None


def failure_sentence(failed: Counts | None, names: tuple[str, ...] | None) -> str:
    """A sentence, after a space, that counts each arm's failed scoring calls. Empty if none did."""
    if failed is None or not failed.any():
        return ""
    arms = np.argsort(-failed, kind="stable")[: np.count_nonzero(failed)]
    each = _listed(arms, lambda arm: f"{failed[arm]:,} of {_name_of(arm, names)}")
    return f" Some rewards stand in for calls that failed, and count as real ones: {each}."


def _name_of(arm: int, names: tuple[str, ...] | None) -> str:
    return names[arm] if names else f"arm {arm}"


def _listed(arms: Counts, described: Callable[[int], str]) -> str:
    """List the first ten arms in words, as in "a, b and 3 more"."""
    shown = [*map(described, arms[:_ARMS_NAMED].tolist())]
    if (more := arms.size - len(shown)) > 0:
        shown.append(f"{more:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


@dataclass(frozen=True, eq=False)
class GapFinder:
    """Computes simultaneous confidence intervals for differences between arms' means in a run."""

    observed: Observed
    question: Question
    delta: float

    @property
    def control(self) -> int | None:
        """The index of the control arm, if the question has one."""
        return self.question.control if isinstance(self.question, Line) else None

    def named_before(self, to: Reference) -> Gaps:
        """Each arm's mean minus that of `to`, with intervals valid if `to` was fixed in advance."""
        others = max(self.observed.n - (to.arm is not None), 1)
        return self.observed.gaps(to, self.delta / others, self.question.epsilon)

    def found_later(self, arm: int) -> Gaps:
        """Each arm's mean minus `arm`'s, with intervals valid even if the data picked `arm`."""
        pairs = max(self.observed.n * (self.observed.n - 1), 1)
        return self.observed.gaps(Reference(arm), self.delta / pairs, self.question.epsilon)

    def means(self) -> Gaps:
        """Each arm's observed mean, with an interval that is valid for one arm fixed in advance."""
        rewards = self.observed.rewards
        zero = rewards.low if isinstance(rewards, Bounded) else rewards.offset
        chance, epsilon = _MEANS_SHARE * self.delta, self.question.epsilon
        gaps = self.observed.gaps(Reference(None, zero), chance, epsilon)
        return Gaps(*(zero + column for column in gaps))

    def turned(self, gaps: Gaps) -> tuple[Floats, Floats]:
        """The ends of the `gaps`' confidence intervals, negated and swapped if lower is better."""
        return (-gaps.upper, -gaps.lower) if self.observed.rewards.minimize else gaps[1:3]

    def shortfall_of(self, leaders: Counts, withdrawn: Flags) -> float:
        """An upper confidence bound on how far any other arm is ahead of one of the `leaders`."""
        others = np.delete(np.arange(withdrawn.size), np.append(leaders, np.flatnonzero(withdrawn)))
        if (leaders.size - 1) * others.size > _MOST_PAIRS:
            return math.inf
        uppers = (self.turned(self.found_later(arm))[1][others] for arm in leaders.tolist())
        return max(float(upper.max(initial=0.0)) for upper in uppers) if others.size else 0.0


class GapTable(NamedTuple):
    """A table, for display, of each arm's mean minus a baseline's, with confidence intervals."""

    arms: Counts
    """The index of the arm in each row of the table, best first."""
    columns: dict[str, Array]
    """The table's name, state, mean, gap, lower, upper, pulls, last round, failed and lift.

    The last two may be absent. "lift" is (n, 3): the estimate, the lower end and the upper end.
    """
    reference: str
    """The name of the baseline arm, or the threshold, that all means are compared with."""
    reference_arm: int | None
    meaning: list[str]
    """Notes to print with the table. The first gives the confidence level of its intervals."""
    cut_ends: list[float]
    """The values at which the run's guarantee has truncated some confidence interval."""


@dataclass(frozen=True, eq=False)
class RunEvidence:
    """A real run's observations and chosen arms, from which its intervals and report are made."""

    finder: GapFinder
    names: tuple[str, ...] | None
    chosen: Counts
    """The indices of the chosen arms, best first."""
    states: Array
    """For each arm, a code for its state, such as chosen or eliminated: an index into `STATES`."""
    withheld: str | None = None
    """The reason why the run has no valid confidence intervals, or None if it has them."""
    guarantee: str = NO_GUARANTEE
    """The guarantee on the chosen arms, or "none" if the run has not finished."""
    failed: Counts | None = None
    """How many of each arm's rewards are substitutes for scoring calls that failed, if any."""

    @staticmethod
    def states_at_the_end(finder: GapFinder, chosen: Counts, is_finished: bool) -> Array:
        """Code each arm's final state, such as chosen, eliminated or (at a limit) undecided."""
        last_rounds = finder.observed.last_rounds
        states = np.where(is_finished | (last_rounds < last_rounds.max()), OUT, IN_PLAY)
        states[chosen] = CHOSEN if is_finished else LEADING
        if finder.control is not None:
            states[finder.control] = CONTROL
        return states

    def name_of(self, arm: int) -> str:
        """An arm's name, or "arm 3" and so on if the arms have no names."""
        return _name_of(arm, self.names)

    def _uncut_gaps(self, to: object) -> tuple[Reference, Gaps]:
        finder, question, control = self.finder, self.finder.question, self.finder.control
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

    def _proved_ends(self, reference: Reference) -> tuple[Floats, Floats] | None:
        """The bounds on each arm's mean minus `reference`'s that the guarantee implies, or None.

        Higher is better in them. Only the plain sentences of `by_rank` and `beats_the_line` give
        bounds; a weaker or conditional guarantee gives none. docs/proofs/gaps.md derives them.
        """
        question, delta = self.finder.question, self.finder.delta
        is_chosen, is_out = self.states == CHOSEN, self.states == OUT
        if isinstance(question, Line):
            claim = guarantees.beats_the_line(question.above, question.epsilon, delta)
            least, most, applies = 0.0, question.epsilon, reference.arm == question.control
        else:
            claim = guarantees.by_rank(question.k, question.epsilon, delta)
            reach = question.k * question.epsilon
            least, most = (-math.inf, reach) if is_chosen[reference.arm] else (-reach, math.inf)
            applies = self.states[reference.arm] != WITHDRAWN
        if not (applies and self.guarantee.startswith(claim)):
            return None
        return np.where(is_chosen, least, -math.inf), np.where(is_out, most, math.inf)

    def _against(self, to: object) -> tuple[Reference, Gaps, list[float] | None]:
        """Return the baseline `to`, each arm's lead over it, and any bounds from the guarantee."""
        reference, gaps = self._uncut_gaps(to)
        if self.withheld:
            lower, upper = np.full((2, gaps.lower.size), np.nan)
            return reference, gaps._replace(lower=lower, upper=upper), None
        if (proved := self._proved_ends(reference)) is None:
            return reference, gaps, None
        least, most = (-proved[1], -proved[0]) if self.finder.observed.rewards.minimize else proved
        lower, upper = np.maximum(gaps.lower, least), np.minimum(gaps.upper, most)
        # An interval that contradicts the guarantee stays whole, so that the reader sees that.
        lower, upper = np.where(lower <= upper, (lower, upper), (gaps.lower, gaps.upper)) + 0.0
        moved = np.unique(np.append(lower[lower > gaps.lower], upper[upper < gaps.upper]))
        return reference, gaps._replace(lower=lower, upper=upper), moved.tolist()

    def _columns(self, gaps: Gaps) -> dict[str, Array]:
        names = np.arange(self.states.size) if self.names is None else np.array(self.names, object)
        return {"name": names, "gap": gaps.estimate, "lower": gaps.lower, "upper": gaps.upper}

    def gaps(self, to: object) -> dict[str, Array]:
        """Each arm's mean minus arm `to`'s, with its interval, as name, gap, lower and upper."""
        return self._columns(self._against(to)[1])

    def table(self, to: object) -> GapTable:
        """A table for display of each arm's mean minus arm `to`'s, with the best arm first."""
        (reference, gaps, cut_ends), observed = self._against(to), self.finder.observed
        means, rewards = self.finder.means(), observed.rewards
        columns = self._columns(gaps) | {"state": STATES[self.states], "mean": means.estimate}
        columns |= {"pulls": observed.pulls, "last round": observed.last_rounds}
        if self.failed is not None and self.failed.any():
            columns["failed"] = self.failed
        called = f"{reference.number:g}" if reference.arm is None else self.name_of(reference.arm)
        chance: float = 2 + (cut_ends is not None)  # Deltas for each side, and the guarantee.
        meaning = [observed.meaning]
        if rewards.proviso not in self.guarantee:
            meaning[0] += rewards.proviso
        is_control = to is not None or reference.arm == self.finder.control
        if reference.arm is not None and is_control and getattr(rewards, "low", -1) >= 0:
            columns["lift"] = _lifts(gaps, *(column[reference.arm] for column in means[:3]))
            chance += 2 * _MEANS_SHARE
            meaning.append(f"A lift is a gap as a percentage of the mean reward of {called}.")
        if cut_ends:
            ends = " or ".join(f"{end:+g}" if end else "0" for end in cut_ends)
            meaning.append(f"An end at exactly {ends} is the limit that the guarantee sets.")
        meaning.insert(0, guarantees.likely(min(chance * self.finder.delta, 1.0), _ALL_HOLD))
        groups = np.array([2, 1, 0, 0, 3, 2])[self.states]  # The chosen come first.
        order = np.lexsort((-rewards.sign * gaps.estimate, groups))
        ordered = {name: column[order] for name, column in columns.items()}
        meaning = [self.withheld] if self.withheld else meaning
        return GapTable(order, ordered, called, reference.arm, meaning, cut_ends or [])

    def answer(self) -> str:
        """The run's answer as a sentence, which names the chosen arms or keeps the control."""
        question, listed = self.finder.question, _listed(self.chosen, self.name_of)
        if not isinstance(question, Line):
            return f"Choose {listed}."
        if question.control is None:
            line = "the line" if question.above is None else f"{question.above:g}"
        elif listed:
            line = f"the control, {self.name_of(question.control)}"
        else:
            return f"Keep the control, {self.name_of(question.control)}."
        return f"{listed or 'No arm'} {'beat' if self.chosen.size > 1 else 'beats'} {line}."


def _lifts(gaps: Gaps, mean: float, least: float, most: float) -> Floats:
    """Each arm's relative lift and its interval: its lead divided by the baseline's `mean`."""
    ends = np.stack(gaps[:3], axis=1)
    means = np.where(ends > 0, [mean, most, least], [mean, least, most])
    with np.errstate(divide="ignore", invalid="ignore"):
        lifts: Floats = np.maximum(np.where(ends == 0, 0.0, ends / means), -1.0)
    return lifts if mean > 0 else np.full_like(lifts, np.nan)
