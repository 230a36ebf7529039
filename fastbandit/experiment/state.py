"""An experiment's state, computed from the records in its file, without running its algorithm."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Self

import numpy as np

from fastbandit.arms.source import ScoreTable
from fastbandit.contract.algorithm import Algorithm
from fastbandit.contract.procedures import RoundRecord
from fastbandit.experiment.arm_list import ArmList, ArmTotals
from fastbandit.experiment.settings import Decision, Settings
from fastbandit.experiment.store import Record, Store
from fastbandit.kernels.runtime.types import Counts
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.statistics.diagnostics import OffPlan, Steadiness
from fastbandit.statistics.gaps import Observed, RoundTotals
from fastbandit.statistics.rewards import reward_model


class AlreadyDoneError(ValueError):
    """The experiment has ended, so it accepts no more results and closes no more rounds."""


class ExperimentState:
    """An experiment's totals and status, accumulated from the records in its file."""

    decision: Decision
    can_be_forced = True

    def __init__(
        self, store: Store, settings: Settings, arm_list: ArmList, given: Algorithm | None
    ) -> None:
        self.store, self.arm_list, self.given_algorithm = store, arm_list, given
        self._settings_at_first = settings
        self._reset()

    def _reset(self) -> None:
        """Go back to the state before the file's first record."""
        self.settings, n = self._settings_at_first, self.arm_list.n
        self._last_record = self._last_batch = 0
        self._revision: object = None
        self._rollbacks: int | None = self.store.rollbacks
        """The store's count of rollbacks at the last update, or None if that was interrupted."""
        self.attachment = cache(self.store.attachment)
        """A cached reader of stored arrays, such as hashes to compare new tables with."""
        self.history: list[RoundRecord] = []
        self._rounds: list[ArmTotals] = []
        """The arms' totals in each closed round, without late results of earlier rounds."""
        self.closed = Totals.zeros(n)
        """Every arm's pulls and sum of rewards over all closed rounds."""
        self.open = Totals.zeros(n)
        """Every arm's pulls and sum of rewards in the open round."""
        self.pulls = self._closed_pulls = 0
        """The number of pulls recorded in the experiment, over all rounds and arms."""
        self.labels: list[str] = []
        """The labels of the batches of results that were recorded in the open round."""
        self.late_parts: dict[str, ArmTotals] = {}
        """For each batch label in the open round, the pulls that were made in earlier rounds."""
        self.last_tested = np.zeros(n, dtype=np.int64)
        """For each arm, the last closed round at whose start it was still undecided."""
        self.withdrawn = np.zeros(n, dtype=bool)
        self.dropped = np.zeros(n, dtype=bool)
        """A mask of the arms that dropped out, as the user ended a round without their pulls."""
        self.was_forced = self.lost_an_arm_in_play = False
        self.steadiness = Steadiness(n, self.settings.rewards)
        self.unsteady: tuple[int, int] | None = None
        """The first closed round in which an arm's mean was seen to change, and that arm."""
        self.off_plan: tuple[int, OffPlan] | None = None
        """The first round with a sample ratio mismatch, and the arm that was furthest off."""
        self.completing_batches: dict[str, str] = {}
        """By hash, the labels of result batches that completed their pulls, to spot repeats."""
        self.refused: Record | None = None
        """The record of the invalid sums that `Experiment.run` got in the open round, or None."""
        self.restart_record = 0
        """The id of the record at which new reward bounds restarted the algorithm, or 0."""
        self.files: list[dict[str, Any]] = []
        """The stored description of each table of results that was recorded and not retracted."""
        self.result: Record | None = None
        self.why_no_result = ""
        """The message for an old, finished experiment whose file has no stored result."""

    @property
    def round(self) -> int:
        """The number of the experiment's open round, counted from 1."""
        return len(self.history) + 1

    @property
    def done(self) -> bool:
        """Whether the experiment is over, because its algorithm has finished or it was stopped."""
        return self.result is not None or self.decision.status is not None

    @property
    def late(self) -> Totals:
        """The pulls and sums that were recorded in the open round, but made in earlier rounds."""
        totals = Totals.zeros(self.settings.n)
        for part in self.late_parts.values():
            totals.add_at(*part)
        return totals

    def requested(self) -> Counts:
        """Return the pulls that the open round requests of each of its arms, or 0 if withdrawn."""
        return np.where(self.withdrawn[self.decision.arms], 0, self.decision.pulls)

    def pending(self) -> Counts:
        """Return the pending pulls of each arm in the open round: those requested but not made."""
        pending: Counts = np.maximum(self.requested() - self.served(), 0)
        return pending

    def served(self) -> Counts:
        """Return the pulls made in the open round of each arm that the round requests."""
        return self._without_late(self.open).pulls[self.decision.arms].astype(np.int64)

    def _without_late(self, totals: Totals) -> Totals:
        return totals.minus(self.late) if self.late_parts else totals

    def observed(self, delta: float) -> Observed:
        """Return the data for comparing arms: finished rounds, and the current one if pooled."""
        n, rewards, rounds = self.settings.n, self.settings.rewards, self._rounds
        if self.decision.spec.certificate.pools_rounds:
            return RoundTotals(n, rewards, [*rounds, ArmTotals.of_all(self.open)], delta)
        return RoundTotals(n, rewards, rounds)

    def failures(self, pulls: Counts) -> Counts | None:
        """Count failed scoring calls in each arm's first `pulls` items. None without items."""

    def scores(self) -> ScoreTable | None:
        """Return a function that tabulates all arms' scores by item, or None without items."""

    def require_open(self) -> None:
        """Raise `AlreadyDoneError` if the experiment has finished or has been stopped."""
        if self.done:
            raise AlreadyDoneError(
                "the experiment is done: it needs no more pulls, and its result is ready"
            )

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Self]:
        """Open a transaction on the file, and yield this state with all processes' changes."""
        with self.store.transaction(write):
            self.catch_up()
            yield self

    def catch_up(self) -> None:
        """Apply the records and batches that any process has added to the file since last time."""
        if self._rollbacks != self.store.rollbacks:  # The state may hold writes that were undone.
            self._reset()
        elif self._revision == self.store.revision:
            return
        self._rollbacks = None
        for record in self.store.records(after=self._last_record):
            self._apply(record)
            self._last_record = record.id
        if not self._last_record:
            raise self.store.damaged("a record is missing")
        for id, label, batch in self.store.batches_of(self.round, after=self._last_batch):
            if self.settings.rewards.items is None:  # A score counts once a round requests it.
                self._add_batch(batch)
            self.labels.append(label)
            self._last_batch = id
        self._rollbacks, self._revision = self.store.rollbacks, self.store.revision

    def _add_batch(self, batch: ArmTotals) -> None:
        self.open.add_at(batch.arms, batch.totals)
        self.pulls += batch.pulls

    def _apply(self, record: Record) -> None:
        about, arrays = record.about, record.arrays
        match about["kind"]:
            case "decision":
                self.decision = Decision.of(record, self.settings.n)
            case "round":
                self._add_round(ArmTotals.from_arrays(arrays), about)
            case "answer":
                self.dropped[self.decision.arms[np.isnan(arrays["sums"])]] = True
            case "withdrawal":
                self.withdrawn[arrays["arms"]] = True
                self.lost_an_arm_in_play |= about["in_play"]
            case "retraction":
                label, completing = about["label"], self.completing_batches.items()
                self.files = [file for file in self.files if file["label"] != label]
                self.late_parts.pop(label, None)
                self.completing_batches = {key: it for key, it in completing if it != label}
                self._empty_the_open_round()
            case "late batch":
                self.late_parts[about["label"]] = ArmTotals.from_arrays(arrays)
            case "completing batch":
                self.completing_batches[about["fingerprint"]] = about["label"]
            case "refused batch":
                self.refused = record
            case "bounds":
                rewards = reward_model(self.settings.n, **about["rewards"])
                self.settings = self.settings._replace(rewards=rewards)
                self.steadiness.rewards = rewards
                self.restart_record = record.id if about["starts_again"] else 0
            case "file":
                self.files.append(about)
            case "result":
                self.result = record
            case "no result":
                self.why_no_result = about["why"]

    def _add_round(self, served: ArmTotals, about: dict[str, Any]) -> None:
        if about["unsteady_arm"] is not None and self.unsteady is None:
            self.unsteady = self.round, about["unsteady_arm"]
        if about["off_plan"] and self.off_plan is None:
            self.off_plan = self.round, OffPlan(*about["off_plan"])
        self.was_forced |= about["forced"]
        undecided = self.decision.in_play.copy()
        undecided[self.decision.best] = False
        self.last_tested[undecided] = self.round
        totals = served.of_every_arm(self.settings.n)
        self._rounds.append(ArmTotals.of_all(self._without_late(totals)))
        self.late_parts, self.refused = {}, None
        self.history.append(RoundRecord(int(np.count_nonzero(served.totals.pulls)), served.pulls))
        self._closed_pulls += served.pulls
        self.closed = self.closed.plus(totals)
        if self.settings.rewards.items is None:  # An arm's reward on an item cannot change.
            self.steadiness.close_round(self.closed)
        self._empty_the_open_round()

    def _empty_the_open_round(self) -> None:
        self.open, self.labels = Totals.zeros(self.settings.n), []
        self.pulls, self._last_batch = self._closed_pulls, 0
