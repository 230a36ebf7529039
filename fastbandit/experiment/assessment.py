"""Where an experiment stands: its table, its best arms, and what can be promised of them."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastbandit.contract import guarantees
from fastbandit.contract.guarantees import NO_GUARANTEE
from fastbandit.contract.procedures import RoundRecord
from fastbandit.engine.results import Result
from fastbandit.experiment.arm_list import ArmList
from fastbandit.experiment.facts import Facts
from fastbandit.experiment.store import Told, exact_sum
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.limits import Status
from fastbandit.protocol.sets import UNKNOWN, ArmSets
from fastbandit.protocol.streams import trial_streams
from fastbandit.reporting.text import json_ready
from fastbandit.statistics.diagnostics import OffPlan
from fastbandit.statistics.intervals import MeanBounds

RESULT_NOT_STORED = (
    "this experiment ended before results were stored, and only its algorithm as it was then knows "
    "which arms it chose. Open it once with Experiment.open(path, algorithm=...), or `stop` it to "
    "take the arms that the intervals favour"
)

_USUAL_DELTA = 0.05  # For an algorithm that has none.
_STATES = np.array(["out", "in play", "leading", "chosen", "withdrawn"], dtype=object)
_LEADING, _CHOSEN, _WITHDRAWN = 2, 3, 4


@dataclass(frozen=True, eq=False)
class OpenRequest:
    """The pulls that the open round still needs."""

    round: int
    """Counted from 1."""
    arms: Counts
    """Indices, ascending."""
    names: tuple[str, ...] | None
    """The names of `arms`, if the arms have names."""
    pulls: Counts
    """For each of `arms`."""
    items: tuple[list[Any], ...] | None = None
    """If the arms share their items: those that each of `arms` is still to be scored on."""

    def to_dict(self) -> dict[str, Any]:
        """The fields, ready for JSON."""
        fields = dict(json_ready(vars(self)))
        return {name: it for name, it in fields.items() if name != "items" or it is not None}


@dataclass(frozen=True, eq=False)
class Progress:
    """Where an experiment stands."""

    done: bool
    round: int | None
    """The open round, counted from 1, or None at the end."""
    rounds: int
    """Rounds closed."""
    pulls: int
    """Pulls told so far, in the open round too."""
    round_pulls: int
    """What the open round asks for in all."""
    owed: int
    """How much of that has not been told."""
    arms_in_play: int
    """Arms not yet ruled out."""
    best: Counts
    """The best k so far, from the closed rounds. Empty before the first one closes.

    `AnytimeRacing` counts the open round too.
    """
    best_names: tuple[str, ...] | None
    estimates: Floats
    """The empirical means of `best`."""
    labels: tuple[str, ...]
    """The open round's batches, which can still be retracted."""
    guarantee: str
    """What the result will promise, or "none". It says nothing of `best` until then."""
    certified_epsilon: float
    """The shortfall that `stop` could promise now, for `best` if that is not empty."""
    delta: float
    """The chance that this promise, or any interval of the table, is ever wrong."""
    unsteady: str | None
    """If an arm's rounds contradict one another, a sentence that says so."""
    table: dict[str, Array] = field(repr=False)
    """Columns name, pulls, mean, lower, upper and state, over all pulls told so far.

    On shared items they are over the closed rounds.

    With earlier data, `pulls` counts those too, and a column `earlier` says how many they are.
    They have no part in the mean or the interval.

    With `PairwiseRacing`, a column `beaten` has the closed rounds' evidence against each arm that
    does not lead, from 0 to the 1 that beats it.

    A state is "leading", "in play", "out", "withdrawn" or, at the end, "chosen".
    """

    def to_dict(self) -> dict[str, Any]:
        """The fields, ready for JSON. NaN and infinity become None."""
        return dict(json_ready(vars(self)))


def off_plan_sentence(arm_list: ArmList, round: int, off_plan: OffPlan) -> str:
    """What to say of a round whose shares were far from its plan."""
    arm, served, planned = off_plan
    return (
        f"In round {round}, {arm_list.call(arm)} had {100 * served:.3g}% of the pulls where "
        f"{100 * planned:.3g}% were planned, which chance cannot explain. If results were lost, "
        "the guarantee does not hold."
    )


class Assessment:
    """All pulls count here, those of the open round too."""

    def __init__(self, facts: Facts, arm_list: ArmList) -> None:
        self._facts, self._arm_list, self._terms = facts, arm_list, facts.outcome.terms
        n, self._rewards = facts.settings.n, facts.settings.rewards
        self.delta = self._terms.delta or _USUAL_DELTA
        self._everyone = ArmSets.shared(n, np.arange(n, dtype=np.int32), 1)
        self._ties = trial_streams(facts.settings.seed, range(1))
        self._totals, self._unsteady = self._evidence(), self._first_contradiction()
        self._means = self._totals.means()
        self._question = guarantees.Question(self._terms.k, self._terms.epsilon, self.delta)
        self._shown, self._own = facts.bounds(self.delta), self._own_bounds()

        lower, upper = (self._own or self._shown).turned(*self._totals)
        upper[facts.withdrawn] = -np.inf
        self.best, self.estimates = self._algorithms_best()
        self._leaders = self.best
        if not self.best.size:  # A withdrawn arm ranks below even one that has no bound yet.
            ranks = np.where(facts.withdrawn, -np.inf, np.maximum(lower, -np.finfo(float).max))
            leaders = self._everyone.scored(ranks, self._ties).top(self._terms.k)
            self._leaders = leaders.column.astype(np.int64)
        bar = float(lower[self._leaders].min())
        rival = float(np.delete(upper, self._leaders).max(initial=-np.inf))
        self.certified_epsilon = 0.0 if rival <= bar else rival - bar
        if self._unsteady:
            self.certified_epsilon = math.inf

        self._in_play: Flags = np.zeros(n, dtype=bool)
        if not facts.done:
            self._in_play = facts.outcome.in_play & ~facts.withdrawn
            if self._own:  # A capacity may leave arms out of a round.
                self._in_play |= upper > bar + self._terms.epsilon
                if self._totals.pulls.any():
                    self.best, self.estimates = self._leaders_by_mean()
        self._in_play[self.best] = True

    def _evidence(self) -> Totals:
        return self._facts.evidence

    def _first_contradiction(self) -> tuple[int, int] | None:
        facts = self._facts
        arm = facts.steadiness.unsteady_arm(*Told.of_all(facts.open))
        return facts.unsteady or (None if arm is None else (facts.round, arm))

    def _own_bounds(self) -> MeanBounds | None:
        """An algorithm that stops on intervals has tighter ones than the table shows."""
        n, any_withdrawn = self._everyone.n, bool(self._facts.withdrawn.any())
        return self._terms.certificate.own_bounds(self._question, n, self._rewards, any_withdrawn)

    def _algorithms_best(self) -> tuple[Counts, Floats]:
        """Its best arms and their estimates, or none where the intervals are to say."""
        facts, outcome = self._facts, self._facts.outcome
        if facts.result is not None:
            stored = facts.result.arrays
            return stored["best"].astype(np.int64), stored["estimates"].copy()
        if self._own and not facts.done:
            return outcome.best[:0], outcome.estimates[:0]
        arms, estimates = outcome.best, outcome.estimates
        if (lost := (facts.withdrawn | facts.dropped)[arms]).any():  # The best others step in.
            means = facts.closed.means()
            ranks = np.where(facts.dropped | np.isnan(means), UNKNOWN, self._rewards.sign * means)
            others = self._everyone.scored(ranks, self._ties).keep(~facts.withdrawn)
            kept = ArmSets.shared(self._everyone.n, arms[~lost].astype(np.int32), 1)
            (more,), _ = (others - kept).top(lost.sum()).ranked(self._ties)
            arms, estimates = np.append(arms[~lost], more), np.append(estimates[~lost], means[more])
        return arms, np.where(self._totals.pulls[arms] > 0, estimates, np.nan)

    def _leaders_by_mean(self) -> tuple[Counts, Floats]:
        order = np.argsort(-self._rewards.sign * self._means[self._leaders], kind="stable")
        return self._leaders[order], self._means[self._leaders[order]]

    def unsteady(self) -> str | None:
        """The sentence for rounds that contradict one another."""
        if self._unsteady is None:
            return None
        round, arm = self._unsteady
        return (
            f"The rewards of {self._arm_list.call(arm)} up to round {round} contradict its earlier "
            "ones, so the arms are not steady. The intervals are withheld, and so is any "
            "guarantee that assumes steady arms."
        )

    def promise_now(self) -> str:
        """What holds of the best k if the experiment stops now."""
        widest = self._rewards.span if math.isfinite(self._rewards.worst) else math.inf
        if self.certified_epsilon >= widest:
            return NO_GUARANTEE
        epsilon = guarantees.rounded_up(self.certified_epsilon)
        promise = guarantees.by_rank(self._terms.k, epsilon, self.delta)
        return self._with_provisos(promise + self._rewards.proviso)

    def _with_provisos(self, promise: str, on_withdrawals: str = "") -> str:
        if promise == NO_GUARANTEE:
            return promise
        if self._facts.withdrawn.any():
            promise += f" Withdrawn arms do not count{on_withdrawals}."
        if self._facts.off_plan:
            promise += f" {off_plan_sentence(self._arm_list, *self._facts.off_plan)}"
        return promise

    def _guarantee(self, status: Status | None) -> str:
        """What a result that ends so promises. Without a status, what it can still come to."""
        facts = self._facts
        lost_an_arm = facts.lost_an_arm_in_play
        if status is Status.STOPPED or (status and lost_an_arm and not facts.was_forced):
            return self.promise_now()
        if status not in {None, Status.FINISHED} or facts.was_forced or lost_an_arm:
            return NO_GUARANTEE
        promise, certificate = self._terms.guarantee, self._terms.certificate
        if self._unsteady and promise != NO_GUARANTEE:
            promise = certificate.if_unsteady(self._question)
        return self._with_provisos(promise, certificate.withdrawal_proviso)

    def store_result(self, status: Status) -> None:
        """End the experiment in its file, with the best arms as they stand."""
        has_chosen = self.best.size and status is not Status.STOPPED
        best, estimates = (self.best, self.estimates) if has_chosen else self._leaders_by_mean()
        arrays = {"best": best, "estimates": estimates}
        self._facts.store.add_record(
            "result", arrays, status=status, guarantee=self._guarantee(status)
        )

    def _table(self) -> dict[str, Array]:
        facts, names, earlier = self._facts, self._arm_list.names, self._facts.settings.earlier
        states = self._in_play.astype(np.int8)
        states[self.best] = _CHOSEN if facts.done else _LEADING
        states[facts.withdrawn] = _WITHDRAWN
        lower, upper = self._shown.of(*self._totals)
        if self._unsteady:
            lower[:] = upper[:] = np.nan
        counts = {"pulls": self._totals.pulls.astype(np.int64)}
        if earlier is not None:
            counts["earlier"] = earlier.pulls.astype(np.int64)
            counts["pulls"] += counts["earlier"]
        nearness = {}
        if self._terms.certificate.shows_beaten:
            known = facts.outcome.nearness
            shares = np.ones(states.size) if known is None else known
            nearness["beaten"] = np.where(states < _LEADING, shares, np.nan)
        return {
            "name": np.arange(states.size) if names is None else np.array(names, dtype=object),
            **counts, "mean": self._means, "lower": lower, "upper": upper, **nearness,
            "state": _STATES[states],
        }  # fmt: skip

    def progress(self) -> Progress:
        """All of it, for the user."""
        facts, done = self._facts, self._facts.done
        return Progress(
            done=done,
            round=None if done else facts.round,
            rounds=len(facts.history),
            pulls=facts.pulls,
            round_pulls=0 if done else exact_sum(facts.wanted()),
            owed=0 if done else exact_sum(facts.owed()),
            arms_in_play=int(self._in_play.sum()),
            best=self._arm_list.given_out(self.best),
            best_names=self._arm_list.names_of(self.best),
            estimates=self.estimates,
            labels=() if done else tuple(facts.labels),
            guarantee=facts.result.about["guarantee"] if facts.result else self._guarantee(None),
            certified_epsilon=self.certified_epsilon,
            delta=self.delta,
            unsteady=self.unsteady(),
            table=self._table(),
        )

    def result(self) -> Result:
        """The result of an experiment that is done. It counts the pulls that were really made."""
        facts, last = self._facts, Told.of_all(self._facts.open)
        if facts.result is None:
            raise ValueError(RESULT_NOT_STORED)
        history = list(facts.history)
        if last.arms.size:
            history.append(RoundRecord(last.arms.size, last.pulls))
        return Result(
            selected=self.best,
            names=self._arm_list.names_of(self.best),
            estimates=self.estimates,
            pulls=facts.pulls,
            rounds=len(history),
            status=Status(facts.result.about["status"]),
            history=tuple(history),
            seed=facts.settings.seed,
            guarantee=facts.result.about["guarantee"],
            table=self._table(),
        )
