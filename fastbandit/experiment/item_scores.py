"""The items of an experiment, and each arm's rewards on them."""

import numbers
import unicodedata
from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastbandit import checks
from fastbandit.arms.item_oracle import count_of
from fastbandit.experiment.arm_list import check_names
from fastbandit.experiment.store import Told
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.items import MOST_ITEMS


class ItemList:
    """The items as users speak of them. Without `labels`, they are the numbers from 0."""

    def __init__(self, count: int, labels: list[str | int] | None) -> None:
        self.count, self.labels = count, labels

    @staticmethod
    def checked(items: Any) -> "ItemList":
        """For a user's count, or sequence of distinct texts or whole numbers."""
        if isinstance(items, numbers.Real):
            return ItemList(checks.whole("items", items, 1, MOST_ITEMS), None)
        count = count_of(items)
        if isinstance(items, range) and items == range(count):
            return ItemList(count, None)
        labels = items.tolist() if hasattr(items, "tolist") else list(items)
        for label in labels:
            if isinstance(label, bool) or not isinstance(label, str | numbers.Integral):
                raise TypeError(
                    "an experiment stores its items, so each must be a text or a whole number, "
                    f"such as its id or its place in your list; got {label!r:.60}"
                )
        made = ItemList(
            count, [label if isinstance(label, str) else int(label) for label in labels]
        )
        check_names(tuple(map(str, labels)), "item")
        if len(made._place_of) < count:
            label, times = Counter(map(_spelling, labels)).most_common(1)[0]
            raise ValueError(f"items must be distinct, but {label!r:.60} comes {times} times")
        return made

    @cached_property
    def _place_of(self) -> dict[str, int]:
        return {_spelling(label): place for place, label in enumerate(self.labels or ())}

    def at(self, places: Array) -> list[Any]:
        """The items at these places."""
        listed: list[Any] = places.tolist()
        return listed if self.labels is None else [self.labels[place] for place in listed]

    def place_of(self, cell: str) -> int:
        """The item that a table's cell names, or -1."""
        text = _spelling(cell)
        for spelling in (text, text.removeprefix("'"), text.removesuffix(".0")):
            if spelling in self._place_of:
                return self._place_of[spelling]
            if self.labels is None and spelling.isdecimal() and int(spelling) < self.count:
                return int(spelling)
        return -1


def _spelling(label: object) -> str:
    return unicodedata.normalize("NFC", str(label).strip().replace("\r\n", "\n"))


class Scored(NamedTuple):
    """Rewards, each of an arm on the item at a place in the user's list."""

    arms: Counts
    places: Counts
    rewards: Floats

    def take(self, rows: Flags | Counts) -> "Scored":
        """Only these rewards."""
        return Scored(self.arms[rows], self.places[rows], self.rewards[rows])

    def by_arm(self) -> Told:
        """Each arm's totals."""
        arms, entries = np.unique(self.arms, return_inverse=True)
        pulls = np.bincount(entries).astype(np.float64)
        return Told(arms, Totals(pulls, np.bincount(entries, self.rewards).astype(np.float64)))


class ItemRound(NamedTuple):
    """The arms of a round, ascending, its items' places, and the rewards that have been told."""

    arms: Counts
    places: Counts
    rewards: Floats
    """A row for each item and a column for each arm, with NaN where one is owed."""


class ItemRounds:
    """The rewards of every round so far. The last round is the open one."""

    def __init__(self, items: int) -> None:
        self._round_of, self._row_of = np.full((2, items), -1, dtype=np.int32)
        self.rounds: list[ItemRound] = []
        self._batches: dict[str, Scored] = {}

    @property
    def open(self) -> ItemRound:
        """The last round that was asked for."""
        return self.rounds[-1]

    def begin(self, arms: Counts, places: Counts) -> None:
        """Open a round."""
        self._round_of[places], self._row_of[places] = len(self.rounds), np.arange(places.size)
        self.rounds.append(ItemRound(arms, places, np.full((places.size, arms.size), np.nan)))
        self._batches = {}

    def add(self, label: str, scored: Scored) -> None:
        """Take in a batch of rewards that the open round was owed."""
        self._batches[label] = scored
        self._write(scored, scored.rewards)

    def retract(self, label: str) -> None:
        """Owe a batch's rewards again."""
        self._write(self._batches.pop(label), np.nan)

    def _write(self, scored: Scored, rewards: Floats | float) -> None:
        columns = np.searchsorted(self.open.arms, scored.arms)
        self.open.rewards[self._row_of[scored.places], columns] = rewards

    def look_up(self, scored: Scored) -> tuple[Floats, Flags]:
        """For each pair, the reward that was told or NaN, and whether the open round has it."""
        told, are_open = np.full(scored.arms.size, np.nan), np.zeros(scored.arms.size, dtype=bool)
        numbers = self._round_of[scored.places]
        for number in np.unique(numbers[numbers >= 0]).tolist():
            round, pairs = self.rounds[number], np.flatnonzero(numbers == number)
            columns = np.searchsorted(round.arms[:-1], scored.arms[pairs])
            were_asked = round.arms[columns] == scored.arms[pairs]
            pairs, columns = pairs[were_asked], columns[were_asked]
            told[pairs] = round.rewards[self._row_of[scored.places[pairs]], columns]
            are_open[pairs] = round is self.open
        return told, are_open

    def label_of(self, arm: int, place: int) -> str | None:
        """The open round's batch that told this pair, if one did."""
        for label, batch in self._batches.items():
            if ((batch.arms == arm) & (batch.places == place)).any():
                return label
        return None
