"""An experiment on shared items. Each reward is known by its arm and its item, and counts once."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from fastbandit import checks
from fastbandit.arms.item_oracle import Scorer
from fastbandit.experiment.assessment import OpenRequest
from fastbandit.experiment.facts import Facts, Settings
from fastbandit.experiment.file import Counting, ExperimentFile, Receipt, ToldTable
from fastbandit.experiment.intake.item_tables import ITEM_SHEET_COLUMNS, read_scored
from fastbandit.experiment.item_scores import ItemList, ItemRounds, Scored
from fastbandit.experiment.player import Player
from fastbandit.experiment.store import Record, Store, Told
from fastbandit.kernels.runtime.types import Array, Counts
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.items import ItemAnswer, Shuffle
from fastbandit.protocol.rounds import Answer, FlatRequest
from fastbandit.statistics.intervals import ItemBounds, MeanBounds

_ROUNDING = 1e-14  # A spreadsheet keeps 15 digits.


class ItemFacts(Facts):
    """With every reward besides the totals."""

    can_be_forced = False

    def __init__(self, store: Store, settings: Settings) -> None:
        super().__init__(store, settings)
        self.item_rounds = ItemRounds(int(settings.rewards.items or 0))

    @property
    def evidence(self) -> Totals:
        """Items that come back first need not be a fair sample, so only closed rounds count."""
        return self.closed

    def bounds(self, delta: float) -> MeanBounds:
        """For the means over all items."""
        return ItemBounds(self.settings.n, self.settings.rewards, delta)

    def owed_places(self) -> list[Counts]:
        """For each arm that is still owed anything, the items that it lacks."""
        _, places, rewards = self.item_rounds.open
        return [places[np.isnan(rewards[:, at])] for at in np.flatnonzero(self.owed())]

    def close_round(self) -> None:
        """Close the open round in the file."""
        self.store_round(Told(self.outcome.arms, self.open.take(self.outcome.arms)), None)

    def _apply(self, record: Record) -> None:
        super()._apply(record)
        match record.about["kind"]:
            case "outcome" if self.outcome.places is not None:
                self.item_rounds.begin(self.outcome.arms, self.outcome.places)
            case "item batch":
                self.item_rounds.add(record.about["label"], Scored(**record.arrays))
            case "retraction":
                self.item_rounds.retract(record.about["label"])

    def _watch_for_change(self) -> None:
        """An arm's reward on an item is a fixed fact."""

    def _may_have_beaten_others(self, arms: Counts) -> bool:
        return self.round > 1 and super()._may_have_beaten_others(arms)


class _ItemPlayer(Player):
    may_take_any_pulls = False  # Each arm owes certain items.

    @cached_property
    def _shuffle(self) -> Shuffle:
        return Shuffle(int(self.settings.rewards.items or 0), self._batch.streams)

    def _next_request(self) -> FlatRequest | None:
        asked = super()._next_request()
        self._places = self._shuffle.next_of_one(asked.pulls[0]).astype(np.int64) if asked else None
        return asked

    def _asks_for(self, stored: dict[str, Array], same_pulls: bool) -> bool:
        has_its_items = self._places is None or np.array_equal(
            stored.get("places", ()), self._places
        )
        return has_its_items and super()._asks_for(stored, same_pulls)

    def _answers(self, asked: FlatRequest, facts: Facts) -> list[Answer]:
        assert isinstance(facts, ItemFacts)
        round = facts.item_rounds.rounds[self.rounds]
        table = round.rewards - self.settings.rewards.offset
        table[:, self._withdrawn[round.arms]] = np.nan
        return [ItemAnswer.of_one(asked.seeded, table)]


class ItemFile(ExperimentFile[ItemFacts]):
    """It takes those rewards that the open round is owed."""

    facts_type = ItemFacts
    player_type: ClassVar[type[Player]] = _ItemPlayer
    sheet_format: ClassVar[str] = "v2"
    sheet_columns: ClassVar[list[str]] = ITEM_SHEET_COLUMNS

    @cached_property
    def _items(self) -> ItemList:
        return ItemList(int(self.settings.rewards.items or 0), self.settings.item_labels)

    def _items_owed(self, facts: ItemFacts) -> tuple[list[Any], ...]:
        return tuple(map(self._items.at, facts.owed_places()))

    def tell_table(self, told: ToldTable) -> Receipt:
        """Record what is new in a table."""
        if told.counting != Counting():
            raise ValueError("each arm and item counts once, so give no flag for how to count rows")
        self.rewards_with(told.bounds)
        scored = read_scored(told, self.arm_list, self._items, self.settings)
        return self._record(scored, told.round, told.label)

    def tell_sums(self, *_: Any) -> str:
        """Refuse them."""
        raise ValueError(
            "this experiment's arms share their items, so it needs each reward: tell it a table "
            "with the columns name, item and reward"
        )

    def server(
        self, function: Any, executor: Executor | None, bounds: object
    ) -> Callable[[], None]:
        """Each call is saved as it returns."""
        return partial(self._serve, Scorer.checked(function, executor, self.rewards_with(bounds)))

    def _serve(self, scorer: Scorer) -> None:
        with self.facts() as facts:
            arms, places = facts.outcome.arms[facts.owed() > 0], facts.owed_places()
        names = self.arm_list.names_of(arms) or arms.tolist()
        for at, rewards in scorer.results(
            list(zip(names, map(self._items.at, places), strict=True))
        ):
            self._record(Scored(np.full(rewards.size, arms[at]), places[at], rewards), None, None)

    def _record(self, scored: Scored, round: int | None, label: str | None) -> Receipt:
        with self.facts(write=True) as facts:
            told, are_open = facts.item_rounds.look_up(scored)
            were_told = ~np.isnan(told)
            if (changed := were_told & ~np.isclose(told, scored.rewards, _ROUNDING, 0)).any():
                raise self._changed_reward(
                    facts.item_rounds, scored.take(changed), told[changed][0]
                )
            new = scored.take(are_open & ~were_told & ~facts.withdrawn[scored.arms])
            repeated, labels = int(were_told.sum()), []
            unasked = scored.arms.size - repeated - new.arms.size
            is_a_retry = round is not None and checks.whole("round", round, 1) < facts.round
            if round not in {None, facts.round} and (new.arms.size or not is_a_retry):
                raise ValueError(
                    f"these results are for round {round}, but round {facts.round} is open"
                )
            if new.arms.size or not repeated:
                facts.require_open()
                if not new.arms.size:
                    raise ValueError(
                        f"round {facts.round} asked for none of these {unasked:,} reward(s); ask "
                        "shows which items each arm owes"
                    )
                if label is not None and self.store.find(label):
                    raise ValueError(
                        f"the label {label!r} was told with other content; use a new one"
                    )
                labels = [label or self.new_label("batch")]
                self.store.add_batch(facts.round, labels[0], new.by_arm())
                self.store.add_record("item batch", new._asdict(), label=labels[0])
        return Receipt(labels, new.arms.size, repeated, new.by_arm(), unasked)

    def _changed_reward(self, rounds: ItemRounds, changed: Scored, was: float) -> ValueError:
        label = rounds.label_of(changed.arms[0], changed.places[0])
        (item,) = self._items.at(changed.places[:1])
        way_out = f"To correct it, retract {label} first" if label else "Its round is closed"
        return ValueError(
            f"{self.arm_list.call(changed.arms[0])} was told a reward of {was:.15g} on the item "
            f"{item!r:.60} before, not {changed.rewards[0]:.15g}. {way_out}. Nothing was recorded"
        )

    def sheet_rows(self, owed: OpenRequest) -> Iterator[tuple[object, ...]]:
        """A row for each arm and item."""
        arms = owed.arms.tolist()
        for arm, name, items in zip(arms, owed.names or arms, owed.items or (), strict=True):
            yield from ((arm, self._items.place_of(str(item)), name, item) for item in items)
