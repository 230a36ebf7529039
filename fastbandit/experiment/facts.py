"""What an experiment's file says. None of it needs the algorithm, or changes if that does."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbandit.contract.certificates import CERTIFICATES, Certificate
from fastbandit.contract.procedures import RoundRecord
from fastbandit.contract.questions import BestK, Line, Question
from fastbandit.experiment.store import Record, Store, Told
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.statistics.diagnostics import OffPlan, Steadiness, arm_off_plan
from fastbandit.statistics.gaps import Observed, totals_observed
from fastbandit.statistics.intervals import AnytimeBounds, MeanBounds
from fastbandit.statistics.rewards import RewardModel, reward_model


class Settings(NamedTuple):
    """What an experiment was created with."""

    algorithm: dict[str, Any]
    """Its name, its parameters and its revision."""
    n: int
    rewards: RewardModel
    seed: int
    earlier: Totals | None
    """Each arm's totals from before the experiment."""
    token: str
    """Tells apart experiments that are otherwise alike. Sheets carry it."""
    created_by: str
    item_labels: Sequence[str | int] | None = None
    """The shared items, unless there are none or they go by their numbers."""

    def to_json(self) -> dict[str, Any]:
        """The settings as they are stored."""
        earlier = self.earlier and [column.tolist() for column in self.earlier]
        return self._asdict() | {"rewards": self.rewards.arguments(), "earlier": earlier}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Settings":
        """The inverse of `to_json`."""
        earlier = stored["earlier"] and Totals(*np.array(stored["earlier"], dtype=np.float64))
        rewards = reward_model(stored["n"], **stored["rewards"])
        return Settings(**stored)._replace(rewards=rewards, earlier=earlier)


class Terms(NamedTuple):
    """What the algorithm promises, and how it is to be served. `RoundProcedure` explains them."""

    k: int
    epsilon: float
    delta: float | None
    guarantee: str
    opaque: bool
    takes_any_pulls: bool
    certificate: Certificate
    line: Line | None = None

    @property
    def question(self) -> Question:
        """What the algorithm was asked."""
        return self.line or BestK(self.k, self.epsilon)


class Outcome(NamedTuple):
    """What the algorithm made of the closed rounds, and what it asks for next."""

    terms: Terms
    status: str | None
    """How it has ended, if it has."""
    arms: Counts
    pulls: Counts
    best: Counts
    """The best k so far. It is empty if they are not known."""
    estimates: Floats
    in_play: Flags
    nearness: Floats | None = None
    """How near each arm is to being beaten, if the algorithm says."""
    places: Counts | None = None
    """The items that it asks for, if the arms share their items."""

    def store(self, store: Store) -> None:
        """Add it to the file."""
        arrays = {name: value for name, value in self._asdict().items() if hasattr(value, "dtype")}
        arrays["in_play"] = np.packbits(self.in_play)
        line = self.terms.line and self.terms.line._asdict()
        terms = self.terms._asdict() | {"certificate": self.terms.certificate.name, "line": line}
        store.add_record("outcome", arrays, terms=terms, status=self.status)

    @staticmethod
    def of(record: Record, n: int) -> "Outcome":
        """The inverse of `store`."""
        arrays: dict[str, Array] = {
            name: array.astype(np.int64 if array.dtype.kind == "i" else array.dtype)
            for name, array in record.arrays.items()
        }
        arrays["in_play"] = np.unpackbits(arrays["in_play"], count=n).astype(bool)
        terms = record.about["terms"]
        line = terms.get("line") and Line(**terms["line"])
        terms = terms | {"certificate": CERTIFICATES[terms["certificate"]], "line": line}
        return Outcome(Terms(**terms), record.about["status"], **arrays)


class Facts:
    """The file's records, added up. `catch_up` reads only those that are new."""

    outcome: Outcome
    can_be_forced = True

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store, self.settings, n = store, settings, settings.n
        self._last_record = self._last_batch = 0
        self.history: list[RoundRecord] = []
        self._rounds: list[Told] = []
        """Each closed round's own totals, without any that came late for earlier rounds."""
        self.closed = Totals.zeros(n)
        """Every arm's totals in the closed rounds."""
        self.open = Totals.zeros(n)
        """And in the open round."""
        self.pulls = self._closed_pulls = 0
        """In all rounds."""
        self.labels: list[str] = []
        """Of the open round's batches."""
        self.late_parts: dict[str, Told] = {}
        """By label, what those batches hold of earlier rounds, if that matters to the algorithm."""
        self.withdrawn = np.zeros(n, dtype=bool)
        self.dropped = np.zeros(n, dtype=bool)
        """Arms that a forced round left without pulls."""
        self.was_forced = self.lost_an_arm_in_play = False
        self.steadiness = Steadiness(n, settings.rewards)
        self.unsteady: tuple[int, int] | None = None
        """The first round that contradicted those before it, and the arm."""
        self.off_plan: tuple[int, OffPlan] | None = None
        """The first round whose shares were far from those that it asked for."""
        self.paid_up: dict[str, str] = {}
        """By fingerprint, the label of each batch that paid all that its arms owed."""
        self.refused: Record | None = None
        """The sums that the open round last refused from a user's function."""
        self.first_record_heard = 0
        """An algorithm that has had to start again hears no round before this record."""
        self.files: list[dict[str, Any]] = []
        """What is known of each file that was handed in, unless it has been retracted."""
        self.result: Record | None = None

    @property
    def round(self) -> int:
        """The number of the open round, from 1."""
        return len(self.history) + 1

    @property
    def done(self) -> bool:
        """Whether the algorithm has ended, or the user has stopped it."""
        return self.result is not None or self.outcome.status is not None

    @property
    def totals(self) -> Totals:
        """Every arm's totals in all rounds. Earlier data are not among them."""
        return self.closed.plus(self.open)

    @property
    def late(self) -> Told:
        """The part of the open round's totals that belongs to earlier rounds."""
        totals = Totals.zeros(self.settings.n)
        for part in self.late_parts.values():
            totals.add_at(*part)
        return Told.of_all(totals)

    def wanted(self) -> Counts:
        """The pulls of each arm in the open round's request, and none of a withdrawn one."""
        wanted: Counts = self.outcome.pulls * ~self.withdrawn[self.outcome.arms]
        return wanted

    def owed(self) -> Counts:
        """What each arm of the open round's request still needs."""
        owed: Counts = np.maximum(self.wanted() - self._served(), 0)
        return owed

    def _served(self) -> Counts:
        """The open round's own pulls of each arm in its request."""
        told = self.open
        if self.late_parts:
            told = told.minus(self.late.of_every_arm(self.settings.n))
        return told.pulls[self.outcome.arms].astype(np.int64)

    def is_paid_up_by(self, told: Told) -> bool:
        """Whether a batch is the last that its arms owe. One pull may just be one of a stream."""
        asked = self.outcome.arms
        places = np.searchsorted(asked[:-1], told.arms)
        wanted = (
            np.where(asked[places] == told.arms, self.outcome.pulls[places], 0) if asked.size else 0
        )
        owed = wanted - self.open.pulls[told.arms]
        is_of_a_stream = told.pulls == 1 and np.max(wanted) > 1
        return bool((owed > 0).any() and (told.totals.pulls >= owed).all() and not is_of_a_stream)

    @property
    def evidence(self) -> Totals:
        """The totals that intervals may rest on."""
        return self.totals

    def bounds(self, delta: float) -> MeanBounds:
        """Intervals for all arms, which hold together."""
        return AnytimeBounds.simultaneous(self.settings.n, self.settings.rewards, delta)

    def observed(self, delta: float) -> Observed:
        """What the gaps rest on. Pooled gaps count the open round too."""
        n, rewards, rounds = self.settings.n, self.settings.rewards, self._rounds
        if self.outcome.terms.certificate.pools_rounds:
            return totals_observed(n, rewards, [*rounds, Told.of_all(self.open)], delta)
        return totals_observed(n, rewards, rounds, None)

    def require_open(self) -> None:
        """Refuse to go on with an experiment that is done."""
        if self.done:
            raise ValueError(
                "the experiment is done: it needs nothing more, and its result is ready"
            )

    def catch_up(self) -> None:
        """Read what anyone has added to the file."""
        for record in self.store.records(after=self._last_record):
            self._apply(record)
            self._last_record = record.id
        if not self._last_record:
            raise self.store.damaged("a record is missing")
        for id, label, told in self.store.batches_of(self.round, after=self._last_batch):
            self._add_batch(told)
            self.labels.append(label)
            self._last_batch = id

    def _add_batch(self, told: Told) -> None:
        self.open.add_at(told.arms, told.totals)
        self.pulls += told.pulls

    def _apply(self, record: Record) -> None:
        about, arrays = record.about, record.arrays
        match about["kind"]:
            case "outcome":
                self.outcome = Outcome.of(record, self.settings.n)
            case "round":
                self._add_round(Told.from_arrays(arrays), about)
            case "answer":
                self.dropped[self.outcome.arms[np.isnan(arrays["sums"])]] = True
            case "withdrawal":
                self.withdrawn[arrays["arms"]] = True
                self.lost_an_arm_in_play |= about["in_play"]
            case "retraction":
                self.files = [file for file in self.files if file["label"] != about["label"]]
                self.late_parts.pop(about["label"], None)
                self.paid_up = {key: it for key, it in self.paid_up.items() if it != about["label"]}
                self._empty_the_open_round()
            case "late batch":
                self.late_parts[about["label"]] = Told.from_arrays(arrays)
            case "paid up":
                self.paid_up[about["fingerprint"]] = about["label"]
            case "refused batch":
                self.refused = record
            case "bounds":
                rewards = reward_model(self.settings.n, **about["rewards"])
                self.settings = self.settings._replace(rewards=rewards)
                self.steadiness.rewards = rewards
                self.first_record_heard = record.id if about["starts_again"] else 0
            case "file":
                self.files.append(about)
            case "result":
                self.result = record

    def _add_round(self, told: Told, about: dict[str, Any]) -> None:
        if about["unsteady_arm"] is not None and self.unsteady is None:
            self.unsteady = self.round, about["unsteady_arm"]
        if about.get("off_plan") and self.off_plan is None:
            self.off_plan = self.round, OffPlan(*about["off_plan"])
        self.was_forced |= about["forced"]
        own = told
        if self.late_parts:
            n = self.settings.n
            own = Told.of_all(told.of_every_arm(n).minus(self.late.of_every_arm(n)))
        self._rounds.append(own)
        self.late_parts, self.refused = {}, None
        self.history.append(RoundRecord(int(np.count_nonzero(told.totals.pulls)), told.pulls))
        self._closed_pulls += told.pulls
        self.closed = self.closed.plus(told.of_every_arm(self.settings.n))
        self._watch_for_change()
        self._empty_the_open_round()

    def _watch_for_change(self) -> None:
        self.steadiness.close_round(self.closed)

    def _empty_the_open_round(self) -> None:
        self.open, self.labels = Totals.zeros(self.settings.n), []
        self.pulls, self._last_batch = self._closed_pulls, 0

    def answer_to_request(self, told: Totals) -> Floats:
        """What an algorithm that insists on its request hears, given the totals of those arms.

        Sums are scaled to the pulls that were asked for. An arm that has none gets NaN.
        """
        arms, asked, rewards = self.outcome.arms, self.outcome.pulls, self.settings.rewards
        missing = self.withdrawn[arms]
        if told.pulls.any():
            sums = rewards.clipped(told.sums * (asked / np.maximum(told.pulls, 1)), asked)
            missing = missing | (told.pulls == 0)
        else:  # Nothing has been learnt, so each arm keeps the mean that it has.
            unknown = rewards.offset + rewards.sign * rewards.units.zero
            sums = self.closed.take(arms).means(unknown) * asked
        return np.where(missing, math.nan, sums)

    def close_round(self) -> OffPlan | None:
        """Close the open round in the file. Return any arm whose share is far from the plan."""
        arms, takes_any = self.outcome.arms, self.outcome.terms.takes_any_pulls
        told = Told.of_all(self.open) if takes_any else Told(arms, self.open.take(arms))
        off_plan = None
        if takes_any or not self.owed().any():
            off_plan = arm_off_plan(arms, self.wanted(), self._served(), self.round)
        self.store_round(told, None if takes_any else self.answer_to_request(told.totals), off_plan)
        return off_plan

    def store_round(
        self, told: Told, answer: Floats | None, off_plan: OffPlan | None = None
    ) -> None:
        """Close the open round in the file. `answer` is for the arms of its request."""
        forced = False
        if answer is not None:
            forced = bool((told.totals.pulls < self.wanted()).any())
            if not np.array_equal(answer, told.totals.sums):
                self.store.add_record("answer", {"sums": answer})
        if self.late_parts:
            self.store.add_record("late", self.late.arrays())
        unsteady_arm = self.steadiness.unsteady_arm(*told)
        self.store.add_record(
            "round", told.arrays(), forced=forced, unsteady_arm=unsteady_arm, off_plan=off_plan
        )

    def store_withdrawal(self, arms: Counts) -> None:
        """Withdraw arms in the file. Others may have been ruled out for being worse than they."""
        self.store.add_record(
            "withdrawal", {"arms": arms}, in_play=self._may_have_beaten_others(arms)
        )

    def _may_have_beaten_others(self, arms: Counts) -> bool:
        terms, in_play = self.outcome.terms, self.outcome.in_play
        any_has_left = bool(self.history) and not (in_play | self.withdrawn).all()
        if terms.takes_any_pulls and not (terms.certificate.drops_for_good and any_has_left):
            return False
        return bool(terms.opaque or in_play[arms].any())
