"""Computes an experiment's progress or result: its best arms, intervals and guarantee."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastbandit.caching import cached_property
from fastbandit.contract import guarantees
from fastbandit.contract.certificates import AGAINST_A_LINE
from fastbandit.contract.guarantees import NO_GUARANTEE
from fastbandit.contract.procedures import RoundRecord
from fastbandit.contract.questions import Line
from fastbandit.engine import evidence
from fastbandit.engine.results import HasGaps, Result
from fastbandit.experiment.arm_list import ArmList, ArmTotals, exact_sum
from fastbandit.experiment.state import ExperimentState
from fastbandit.kernels.runtime.types import Array, Counts, Floats
from fastbandit.protocol.limits import Status
from fastbandit.protocol.sets import UNKNOWN, ArmSets
from fastbandit.protocol.streams import trial_streams
from fastbandit.statistics.diagnostics import OffPlan
from fastbandit.statistics.gaps import Reference
from fastbandit.statistics.intervals import AnytimeBounds, ItemBounds, MeanBounds

_ON_DRIFTING_GAPS = " It assumes that no such average can move between 0 or less and more than 0."


@dataclass(frozen=True, eq=False)
class Progress(HasGaps):
    """An experiment's current round, best arms and intervals, from `Experiment.progress`."""

    done: bool
    """Whether the experiment is over, because its algorithm has finished or it was stopped."""
    round: int | None
    """The number of the open round, counted from 1, or None if the experiment is done."""
    rounds: int
    """The number of the experiment's rounds that have been closed."""
    pulls: int
    """The number of pulls recorded so far, including those of the open round."""
    round_pulls: int
    """The total number of pulls that the open round requests."""
    owed: int
    """The number of pulls that the current round requests whose results have not yet arrived."""
    arms_in_play: int
    """The number of arms that the algorithm has not yet ruled out."""
    best: Counts
    """The indices of the best k arms in the closed rounds, or none before the first closes.

    With `AnytimeRacing`, the open round counts too.
    """
    best_names: tuple[str, ...] | None
    """The names of the best arms so far, or None if the arms have no names."""
    estimates: Floats
    """The sample mean of each of the best arms so far, in the order of `best`."""
    labels: tuple[str, ...]
    """The labels of the batches of results in the open round, which can still be retracted."""
    guarantee: str
    """The guarantee that the final result will have, or "none". Interim leaders do not have it."""
    certified_epsilon: float
    """How far the best arms so far may fall short of the true best, with confidence 1 - delta."""
    delta: float
    """The highest probability that the reported error bound, or any interval, is ever wrong."""
    unsteady: str | None
    """A sentence that names an arm whose mean has changed between rounds, or else None."""
    table: dict[str, Array] = field(repr=False)
    """Each arm's name, pulls, mean, confidence interval (lower, upper) and state, as columns.

    Means and intervals pool all recorded pulls, so they assume that the true means are constant,
    and a winner's mean is biased upwards. Compare arms by `gaps`. A state is "leading", "in play",
    "out", "withdrawn", "control" or "chosen".

    With earlier data, `pulls` includes those, and a column `earlier` counts them. They are in
    neither the mean nor the interval. On shared items, only closed rounds count, and a column
    `failed` counts the rewards that were substituted for failed calls. With `PairwiseRacing`, a
    column `beaten` has the fraction gathered so far of the evidence needed to rule each arm out.
    """
    _evidence: evidence.RunEvidence | None = field(default=None, repr=False)

    def report(self, path: str | os.PathLike[str], to: str | int | None = None) -> Path:
        """Write an HTML page on the unfinished experiment to `path`, and return that path.

        The page shows each arm's gap over the arm `to`, as `Result.report` does, but has no
        guarantee. Raises ValueError if the experiment is done.
        """
        if self.done:
            raise ValueError("the experiment is done, so take the report of its result")
        return self._report(path, to, f"round {self.round} is open")


class _Certified(NamedTuple):
    arms: Counts
    epsilon: float


def off_plan_sentence(arm_list: ArmList, round: int, off_plan: OffPlan) -> str:
    """Return the warning that a round's pulls were split among arms far from the planned ratio."""
    arm, served, planned = off_plan
    return (
        f"In round {round}, {arm_list.call(arm)} had {100 * served:.3g}% of the pulls where "
        f"{100 * planned:.3g}% were planned, which chance cannot explain. If results were lost, "
        "the guarantee does not hold."
    )


def _unsteady_sentence(state: ExperimentState) -> str | None:
    """Return a sentence that says which arm's mean first changed between rounds, or else None."""
    in_the_open_round = state.steadiness.unsteady_arm(*ArmTotals.of_all(state.open))
    round, arm = state.unsteady or (state.round, in_the_open_round)
    if arm is None:
        return None
    return (
        f"The rewards of {state.arm_list.call(arm)} up to round {round} contradict its earlier "
        "ones, so the arms are not steady: a mean has changed. Any confidence interval or "
        "guarantee that assumes constant means is withheld."
    )


class Assessment:
    """Computes an experiment's best arms, confidence intervals and guarantee from its state.

    The arms' means count the unfinished round's pulls too. Differences between arms do not.
    """

    def __init__(self, state: ExperimentState) -> None:
        self._state, self._arm_list, self._spec = state, state.arm_list, state.decision.spec
        n, self._rewards = state.settings.n, state.settings.rewards
        self.delta = self._spec.delta or evidence.USUAL_DELTA
        self._everyone = ArmSets.shared(n, np.arange(n, dtype=np.int32), 1)
        self._ties = trial_streams(state.settings.seed, range(1))
        if self._rewards.items:  # The first scores of an open round may be a biased sample.
            self._totals = state.closed
            self._bounds: MeanBounds = ItemBounds(n, self._rewards, self.delta)
        else:
            self._totals = state.closed.plus(state.open)
            self._bounds = AnytimeBounds.simultaneous(n, self._rewards, self.delta)
        self._unsteady = _unsteady_sentence(state)
        self._pools_rounds = self._spec.certificate.pools_rounds
        self._means = self._totals.means()
        self._failed = state.failures(self._totals.pulls.astype(np.int64))
        self._promise = guarantees.Promise(self._spec.k, self._spec.epsilon, self.delta)
        observed, question = state.observed(self.delta), self._spec.question
        self._finder = evidence.GapFinder(observed, question, self.delta)
        certificate, any_withdrawn = self._spec.certificate, bool(state.withdrawn.any())
        certificate.align_gaps(observed, question, state.settings.earlier, state.last_tested)
        self._own_bounds = certificate.own_bounds(self._promise, n, self._rewards, any_withdrawn)
        """The confidence bounds of the algorithm's own stopping rule, or None if it has none."""
        self.best, self.estimates = self._algorithms_best()
        self._in_play = state.decision.in_play & ~state.withdrawn & (not state.done)
        if not state.done and (self._own_bounds or self.best.size) and not self._spec.line:
            self._use_certified_best()
        self._in_play[self.best] = True

    def _use_certified_best(self) -> None:
        """Set the best arms of an unfinished experiment to those that `stop` would return."""
        if self._own_bounds:  # A capacity may leave arms out of a round.
            lower, upper = self._own_bounds.turned(*self._totals)
            is_hopeful = upper > lower[self._certified.arms].min() + self._spec.epsilon
            self._in_play |= is_hopeful & ~self._state.withdrawn
        if self._totals.pulls.any() and not np.array_equal(self._certified.arms, self.best):
            self.best = self._certified.arms
            self.estimates = self._means[self.best]

    @cached_property
    def _certified(self) -> _Certified:
        """The best arms so far, and a confidence bound on their shortfall from the true best."""
        if self._spec.line:
            return self._certified_against(self._spec.line)
        return self._certified_by_means() if self._pools_rounds else self._certified_by_gaps()

    def _top(self, ranks: Floats) -> Counts:
        """Return the k arms with the highest `ranks`. NaN ranks low, and withdrawn arms lowest."""
        ranks = np.where(self._state.withdrawn, -np.inf, np.fmax(ranks, -np.finfo(float).max))
        return self._everyone.scored(ranks, self._ties).top(self._spec.k).column.astype(np.int64)

    def _best_first(self, arms: Counts, values: Floats) -> Counts:
        return arms[np.argsort(-self._rewards.sign * values[arms], kind="stable")]

    def _certified_by_means(self) -> _Certified:
        lower, upper = (self._own_bounds or self._bounds).turned(*self._totals)
        upper[self._state.withdrawn] = -np.inf
        leaders = self.best if self.best.size else self._best_first(self._top(lower), self._means)
        bar, rival = lower[leaders].min(), np.delete(upper, leaders).max(initial=-np.inf)
        shortfall = 0.0 if rival <= bar else float(rival - bar)
        return _Certified(leaders, math.inf if self._unsteady else shortfall)

    def _certified_by_gaps(self) -> _Certified:
        """Return the algorithm's best arms, or the observed best if their error bound is lower."""
        finder, withdrawn = self._finder, self._state.withdrawn
        gaps = finder.found_later(int((finder.observed.pulls * ~withdrawn).argmax())).estimate
        gaps = gaps if finder.observed.pulls.any() else self._means  # No round has closed.
        by_gap = self._best_first(self._top(self._rewards.sign * gaps), gaps)
        choices = [self.best] if self.best.size else [by_gap]
        if not self._state.done and {*choices[0].tolist()} != {*by_gap.tolist()}:
            choices.append(by_gap)
        found = [_Certified(arms, finder.shortfall_of(arms, withdrawn)) for arms in choices]
        return min(found, key=lambda it: it.epsilon)

    def _certified_against(self, line: Line) -> _Certified:
        """Return the arms proved to beat a threshold or control, and a bound on others' lead."""
        if line.within is not None or (self._pools_rounds and self._unsteady):
            return _Certified(self.best, math.inf)
        gaps = self._finder.named_before(Reference(line.control, line.above or 0.0))
        lower, upper = np.where(self._state.withdrawn, -np.inf, self._finder.turned(gaps))
        arms = self._best_first(np.flatnonzero(lower > 0), gaps.estimate)
        arms = arms if self._spec.opaque else self.best
        return _Certified(arms, float(np.delete(upper, arms).max(initial=0.0)))

    @property
    def certified_epsilon(self) -> float:
        """A confidence bound on how far the current best arms fall short of the true best."""
        state = self._state
        has_its_own = state.decision.status == Status.FINISHED and not state.lost_an_arm_in_play
        if has_its_own and self._guarantee(Status.FINISHED) != NO_GUARANTEE:
            return self._spec.epsilon
        return self._certified.epsilon

    def _algorithms_best(self) -> tuple[Counts, Floats]:
        """Return the algorithm's best arms and means, or none if confidence bounds pick them."""
        state, decision = self._state, self._state.decision
        if state.result is not None:
            stored = state.result.arrays
            return stored["best"].astype(np.int64), stored["estimates"].copy()
        if self._own_bounds and not state.done:
            return decision.best[:0], decision.estimates[:0]
        arms, estimates = decision.best, decision.estimates
        lost = (state.withdrawn | state.dropped)[arms]
        if self._spec.line:
            arms, estimates = arms[~lost], estimates[~lost]
        elif lost.any():  # The best remaining arms replace the lost ones.
            means = state.closed.means()
            ranks = np.where(state.dropped | np.isnan(means), UNKNOWN, self._rewards.sign * means)
            others = self._everyone.scored(ranks, self._ties).keep(~state.withdrawn)
            kept = ArmSets.shared(self._everyone.n, arms[~lost].astype(np.int32), 1)
            (more,), _ = (others - kept).top(lost.sum()).ranked(self._ties)
            arms, estimates = np.append(arms[~lost], more), np.append(estimates[~lost], means[more])
        return arms, np.where(self._totals.pulls[arms] > 0, estimates, np.nan)

    def promise_now(self) -> str:
        """Return the guarantee, in words, for the best arms if the experiment stops now."""
        widest = self._rewards.span if math.isfinite(self._rewards.worst) else math.inf
        if self._certified.epsilon >= widest:
            return NO_GUARANTEE
        epsilon, line = guarantees.rounded_up(self._certified.epsilon), self._spec.line
        if line:
            promise = guarantees.beats_the_line(line.above, epsilon, self.delta)
        else:
            promise = guarantees.by_rank(self._spec.k, epsilon, self.delta)
        promise += self._rewards.proviso
        if not self._rewards.items:
            promise += f" {self._finder.observed.meaning}"
        if self._unsteady and self._spec.certificate is AGAINST_A_LINE:
            promise += _ON_DRIFTING_GAPS
        return self._with_provisos(promise, self.run_evidence.failed)

    def _with_provisos(self, promise: str, failed: Counts | None, on_withdrawals: str = "") -> str:
        if promise == NO_GUARANTEE:
            return promise
        promise += evidence.failure_sentence(failed, self._arm_list.names)
        if any(file.get("by_user") and file["label"] for file in self._state.files):
            promise += " One pull is one user, with their mean in the first table that had them."
        if self._state.withdrawn.any():
            promise += f" Withdrawn arms do not count{on_withdrawals}."
        if self._state.off_plan:
            promise += f" {off_plan_sentence(self._arm_list, *self._state.off_plan)}"
        return promise

    def _guarantee(self, status: Status | None) -> str:
        """Return the guarantee, in words, of a result with this `status`, or of a future one."""
        state = self._state
        lost_an_arm = state.lost_an_arm_in_play
        if status is Status.STOPPED or (status and lost_an_arm and not state.was_forced):
            return self.promise_now()
        if status not in {None, Status.FINISHED} or state.was_forced or lost_an_arm:
            return NO_GUARANTEE
        promise, certificate = self._spec.guarantee, self._spec.certificate
        if self._unsteady and promise != NO_GUARANTEE:
            promise = certificate.if_unsteady(self._promise, promise)
        return self._with_provisos(promise, self._failed, certificate.withdrawal_proviso)

    def store_result(self, status: Status) -> None:
        """End the experiment by writing its current best arms and their guarantee to its file."""
        best, estimates = self.best, self.estimates
        if status is Status.STOPPED or not (best.size or self._spec.line):
            best, estimates = self._certified.arms, self._means[self._certified.arms]
        arrays, guarantee = {"best": best, "estimates": estimates}, self._guarantee(status)
        self._state.store.add_record("result", arrays, status=status, guarantee=guarantee)
        self._state.catch_up()

    @cached_property
    def run_evidence(self) -> evidence.RunEvidence:
        """The experiment's data, from which its confidence intervals, report and plot are made."""
        state, finder = self._state, self._finder
        are_chosen = state.done or (self._spec.line and not self._spec.opaque)
        states = self._in_play.astype(np.int8)
        states[self.best] = evidence.CHOSEN if are_chosen else evidence.LEADING
        states[state.withdrawn] = evidence.WITHDRAWN
        if finder.control is not None:
            states[finder.control] = evidence.CONTROL
        withheld = self._unsteady if self._pools_rounds else None
        guarantee = state.result.about["guarantee"] if state.result else NO_GUARANTEE
        names, failed = self._arm_list.names, state.failures(finder.observed.pulls)
        return evidence.RunEvidence(finder, names, self.best, states, withheld, guarantee, failed)

    def _table(self) -> dict[str, Array]:
        state, names, states = self._state, self._arm_list.names, self.run_evidence.states
        labels = np.arange(states.size) if names is None else np.array(names, dtype=object)
        table = {"name": labels, "pulls": self._totals.pulls.astype(np.int64)}
        if self._failed is not None:
            table["failed"] = self._failed
        if state.settings.earlier is not None:
            table["earlier"] = state.settings.earlier.pulls.astype(np.int64)
            table["pulls"] += table["earlier"]
        lower, upper = self._bounds.of(*self._totals)
        if self._unsteady:
            lower[:] = upper[:] = np.nan
        table |= {"mean": self._means, "lower": lower, "upper": upper}
        if self._spec.certificate.shows_beaten:
            shares = 1.0 if state.decision.beaten is None else state.decision.beaten
            table["beaten"] = np.where(states < evidence.LEADING, shares, np.nan)
        return table | {"state": evidence.STATES[states]}

    def progress(self) -> Progress:
        """Return the `Progress` record that `Experiment.progress` gives to the user."""
        state, done = self._state, self._state.done
        return Progress(
            done=done,
            round=None if done else state.round,
            rounds=len(state.history),
            pulls=state.pulls,
            round_pulls=0 if done else exact_sum(state.requested()),
            owed=0 if done else exact_sum(state.pending()),
            arms_in_play=int(self._in_play.sum()),
            best=self._arm_list.for_user(self.best),
            best_names=self._arm_list.names_of(self.best),
            estimates=self.estimates,
            labels=() if done else tuple(state.labels),
            guarantee=state.result.about["guarantee"] if state.result else self._guarantee(None),
            certified_epsilon=self.certified_epsilon,
            delta=self.delta,
            unsteady=self._unsteady,
            table=self._table(),
            _evidence=self.run_evidence,
        )

    def result(self) -> Result:
        """Return a finished experiment's `Result`, with the pulls made, not those requested."""
        state, last = self._state, ArmTotals.of_all(self._state.open)
        if state.result is None:
            raise ValueError(state.why_no_result)
        history = list(state.history)
        if last.arms.size:
            history.append(RoundRecord(last.arms.size, last.pulls))
        return Result(
            selected=self.best,
            names=self._arm_list.names_of(self.best),
            estimates=self.estimates,
            pulls=state.pulls,
            rounds=len(history),
            status=Status(state.result.about["status"]),
            history=tuple(history),
            seed=state.settings.seed,
            guarantee=state.result.about["guarantee"],
            table=self._table(),
            _scores=state.scores(),
            _evidence=self.run_evidence,
        )
