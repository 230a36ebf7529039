"""An experiment on shared items, which stores one reward for each pair of an arm and an item."""

import numbers
from collections import Counter
from collections.abc import Container
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fastbandit import checks
from fastbandit.arms.item_list import ItemNames, count_of, is_label, spelling
from fastbandit.arms.known_scores import KnownScores, Scored
from fastbandit.arms.scoring import Call, Scorer, ScoringRound
from fastbandit.arms.source import ScoreTable
from fastbandit.experiment.arm_list import ArmTotals, check_names
from fastbandit.experiment.file import ExperimentFile, OpenRequest
from fastbandit.experiment.player import Player
from fastbandit.experiment.result_tables import Receipt, TableInput, read_scores
from fastbandit.experiment.settings import Decision
from fastbandit.experiment.state import ExperimentState
from fastbandit.experiment.store import Record
from fastbandit.kernels.runtime.types import Counts, Flags, Ids
from fastbandit.protocol.items import MOST_ITEMS, ItemAnswer, Shuffle
from fastbandit.protocol.rounds import FlatRequest
from fastbandit.protocol.streams import trial_streams
from fastbandit.statistics.gaps import ItemScores, Observed

_ROUNDING = 1e-14  # A spreadsheet keeps 15 digits.


def by_arm(scored: Scored) -> ArmTotals:
    """Return each arm's number of scores and their sum, from scores on shared items."""
    return ArmTotals.added_up(scored.arms, np.ones(scored.arms.size), scored.rewards)


def checked_items(items: Any) -> ItemNames:
    """Check an experiment's `items`, a count or distinct strings or integers, and label them."""
    if isinstance(items, numbers.Real):
        return ItemNames(checks.whole("items", items, 1, MOST_ITEMS), None)
    count = count_of(items)
    if isinstance(items, range) and items == range(count):
        return ItemNames(count, None)
    labels = items.tolist() if hasattr(items, "tolist") else list(items)
    if others := [label for label in labels if not is_label(label)]:
        raise TypeError(
            "an experiment stores its items, so each must be a text or a whole number, such as its "
            f"id or its place in your list; got {others[0]!r:.60}"
        )
    check_names(tuple(map(str, labels)), "item")
    label, times = Counter(map(spelling, labels)).most_common(1)[0]
    if times > 1:
        raise ValueError(f"items must be distinct, but {label!r:.60} comes {times} times")
    return ItemNames(count, [it if isinstance(it, str) else int(it) for it in labels])


class _ItemPlayer(Player):
    """Replays an algorithm on an experiment's stored item scores, whatever rounds gave them.

    So after a withdrawal it can start again without that arm, and score dropped arms further.
    """

    def _start(self, **changes: Any) -> None:
        self._shuffle = Shuffle(int(self.settings.rewards.items or 0), self._batch.streams)
        self._used, self._stop = np.zeros(self.settings.n, dtype=np.int64), 0
        super()._start(**changes)

    def _next_request(self) -> FlatRequest | None:
        if (asked := super()._next_request()) is not None:
            self._places = self._shuffle.next_of_one(asked.pulls[0]).astype(np.int64)
            self._stop += self._places.size
        return asked

    def catch_up(self, state: ExperimentState) -> None:
        assert isinstance(state, ItemFile)
        state.catch_up()
        if not np.array_equal(state.withdrawn, self._withdrawn):
            self._withdrawn = state.withdrawn.copy()
            self._start(withdrawn=np.flatnonzero(state.withdrawn), withdrawals=state.withdrawals)
        self._used, self.rounds = state.closed.pulls.astype(np.int64), len(state.history)
        while (asked := self._asked) and not self._lacking(asked.arms).any():
            table = state.known.look_up(asked.arms[:, None], self._places).T
            table[:, (self._used[asked.arms] < self._stop) | np.isnan(table).any(axis=0)] = np.nan
            answer = ItemAnswer.of_one(asked.seeded, table - self.settings.rewards.offset)
            self._runner.answer([answer])
            self._asked = self._next_request()

    def _lacking(self, arms: Counts) -> Counts:
        return np.maximum(self._stop - self._used[arms], 0) * ~self._withdrawn[arms]

    def decision(self) -> Decision:
        decision = super().decision()
        if decision.status is not None:
            return decision
        pulls = self._lacking(decision.arms)
        arms, pulls = decision.arms[pulls > 0], pulls[pulls > 0]
        return decision._replace(arms=arms, pulls=pulls, places=self._places)


class ItemFile(ExperimentFile):
    """An open experiment on shared items, which stores every score that it is given.

    A score counts as a pull once a round requests it. An arm's pulls in the closed rounds are the
    first items of the shuffled order. The open round adds some next items, and an arm with p
    requested pulls is scored on the last p of those.
    """

    can_be_forced = False
    player_type: ClassVar[type[Player]] = _ItemPlayer

    def _reset(self) -> None:
        super()._reset()
        self.items = ItemNames(int(self.settings.rewards.items or 0), self.settings.item_labels)
        self.known = KnownScores()
        self.withdrawals = 0
        """The number of rounds in which the user has withdrawn at least one arm."""
        self._batches: dict[str, Scored] = {}
        """The batches of scores that were recorded in the open round, by their labels."""
        self._last_rounds, self._last_withdrawal = np.zeros(self.settings.n, np.int64), 0
        self._open_places = self._rows = np.empty(0, dtype=np.int64)
        """The current round's items as sorted indices, and each one's place in the round."""

    def _first_items(self, count: int) -> Ids:
        streams = trial_streams(self.settings.seed, range(1))
        return Shuffle(self.items.count, streams).next_of_one(count)

    def observed(self, _delta: float) -> Observed:
        """Return each arm's scores in the shuffled order, up to the first item that it lacks."""
        longest = self.known.counts(self.settings.n).max()
        scores = self.known.starts(self.settings.n, self._first_items(longest))
        return ItemScores(self.settings.rewards, scores, self._last_rounds.copy())

    def failures(self, pulls: Counts) -> Counts:
        """Count, among each arm's first `pulls` rewards, the substitutes for failed calls."""
        return self.known.failures(pulls, self._first_items(pulls.max()))

    def ask(self) -> OpenRequest:
        """Return the open round's pending pulls, with the items to score each arm on."""
        return replace(super().ask(), items=tuple(map(self.items.at, self.pending_places())))

    def scores(self) -> ScoreTable:
        """Return a function that makes the table of all stored scores, by arm and item."""
        return partial(self.known.all().table, self.arm_list.names, self.items)

    def _asked(self) -> Scored:
        """Return each (arm, item) pair of the open round, with its reward, or NaN if pending."""
        arms, pulls, places = self.decision.arms, self.decision.pulls, self.decision.places
        if places is None:
            return Scored.joined([])
        is_asked = np.arange(places.size) >= places.size - pulls[:, None]
        pairs = [np.broadcast_to(it, is_asked.shape)[is_asked] for it in (arms[:, None], places)]
        return Scored.of(pairs[0], pairs[1], self.known.look_up(arms[:, None], places)[is_asked])

    def pending_places(self) -> list[Counts]:
        """Return the positions of the items still to be scored, for each arm with pending pulls."""
        asked = self._asked()
        pending = asked.take(np.isnan(asked.rewards) & ~self.withdrawn[asked.arms])
        starts = np.flatnonzero(np.diff(pending.arms, prepend=-1))
        return np.split(pending.places, starts)[1:]

    def are_asked(self, scored: Scored) -> Flags:
        """Return a mask of the (arm, item) pairs in `scored` that the open round requests."""
        arms, pulls = self.decision.arms, self.decision.pulls
        if not arms.size:
            return np.zeros(scored.arms.size, dtype=bool)
        entries = np.searchsorted(arms[:-1], scored.arms)
        at = np.searchsorted(self._open_places[:-1], scored.places)
        is_late_enough = self._rows[at] >= self._rows.size - pulls[entries]
        found: Flags = (arms[entries] == scored.arms) & (self._open_places[at] == scored.places)
        return found & is_late_enough

    def _apply(self, record: Record) -> None:
        kind = record.about["kind"]
        if kind == "round":
            self._last_rounds[record.arrays["arms"]], self._batches = self.round, {}
        super()._apply(record)
        if kind == "item batch":
            scored = self._batches[record.about["label"]] = Scored.of(**record.arrays)
            self.known.add(scored)
            self._add_batch(by_arm(scored.take(self.are_asked(scored))))
        elif kind == "withdrawal":
            self.withdrawals += self._last_withdrawal != self.round
            self._last_withdrawal, self.lost_an_arm_in_play = self.round, False
        elif kind in {"decision", "retraction"}:
            if kind == "retraction":
                self.known.remove(self._batches.pop(record.about["label"]))
            elif self.decision.places is not None:
                self._rows = np.argsort(self.decision.places)
                self._open_places = self.decision.places[self._rows]
            asked = self._asked()
            self._add_batch(by_arm(asked.take(~np.isnan(asked.rewards))))

    def tell_table(self, given: TableInput) -> Receipt:
        """Record a table's scores of (arm, item) pairs that are new, and say what was counted."""
        if any(given.flags):
            raise ValueError("each arm and item counts once, so give no flag for how to count rows")
        self.rewards_with(given.bounds)
        scored = read_scores(given, self, self.items)
        with self.transaction(write=True):
            new = self._new_among(scored)
            if given.round is not None and checks.whole("round", given.round, 1) > self.round:
                raise ValueError(
                    f"these results are for round {given.round}, but round {self.round} is open"
                )
            if new.arms.size:
                self.require_open()
            labels = self._add(new, given.label)
            unasked = int(np.count_nonzero(~self.are_asked(new)))
        repeated = scored.arms.size - new.arms.size
        return Receipt(labels, new.arms.size, repeated, by_arm(new), unasked)

    def call_for_round(self, scorer: Scorer, _request: OpenRequest) -> None:
        """Call a user's `score` for the open round's pending items, and save after each call."""
        with self.transaction():
            arms, places = self.decision.arms[self.pending() > 0].tolist(), self.pending_places()
        names = self.arm_list.names or range(self.settings.n)
        ScoringRound(scorer, names, self.items.at, self._keep).make(map(Call, arms, places))

    def _keep(self, scored: Scored) -> Container[int]:
        """Store new scores even if the experiment has ended. Return the arms that need no more."""
        with self.transaction(write=True):
            self._add(scored.take(np.isnan(self.known.look_up(*scored[:2]))), None)
            withdrawn = {*np.flatnonzero(self.withdrawn).tolist()}
            return range(self.settings.n) if self.done else withdrawn

    def _add(self, new: Scored, label: str | None) -> list[str]:
        if not new.arms.size:
            return []
        if label is not None and self.store.find(label):
            raise ValueError(f"the label {label!r} was told with other content; use a new one")
        label = label or self.store.new_label("batch")
        self.store.add_batch(self.round, label, by_arm(new))
        self.store.add_record("item batch", new._asdict(), label=label)
        return [label]

    def _new_among(self, scored: Scored) -> Scored:
        """Return the scores not yet stored. Raise if a stored (arm, item) has another reward."""
        told = self.known.look_up(*scored[:2])
        is_new = np.isnan(told)
        if not (changed := ~is_new & ~np.isclose(told, scored.rewards, _ROUNDING, 0)).any():
            return scored.take(is_new)
        at = int(changed.argmax())
        (item,), way_out = self.items.at(scored.places[[at]]), "Its round is closed"
        for label, batch in self._batches.items():
            if ((batch.arms == scored.arms[at]) & (batch.places == scored.places[at])).any():
                way_out = f"To correct it, retract {label} first"
        raise ValueError(
            f"{self.arm_list.call(scored.arms[at])} was told a reward of {told[at]:.15g} on the "
            f"item {item!r:.60} before, not {scored.rewards[at]:.15g}. {way_out}. Nothing was "
            "recorded"
        )
