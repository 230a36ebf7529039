"""The steps of an experiment. Each is one transaction on its file."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.catalogue import CATALOGUE
from fastbandit.contract.algorithm import Algorithm
from fastbandit.experiment import migration
from fastbandit.experiment.facts import Facts, Settings
from fastbandit.experiment.items import ItemList
from fastbandit.experiment.player import (
    CannotGoOnError,
    Player,
    algorithm_for,
    check_is_the_stored_one,
)
from fastbandit.experiment.roster import MOST_PULLS_TOLD, Roster
from fastbandit.experiment.standing import OpenRequest, Standing, off_plan_sentence
from fastbandit.experiment.store import FORMAT_VERSION, NOTHING, Store, Told, exact_sum, fingerprint
from fastbandit.kernels.runtime.types import Counts
from fastbandit.protocol.limits import Status
from fastbandit.statistics.rewards import Binary, RewardModel, reward_model


def check_label(label: object) -> None:
    """Refuse what cannot be a batch's label."""
    if label is not None and not (isinstance(label, str) and label):
        raise TypeError(f"label must be a string that is not empty, got {label!r}")


class Ledger:
    """What `Experiment` and the commands both work on."""

    def __init__(
        self, store: Store, settings: Settings, names: tuple[str, ...] | None,
        algorithm: Algorithm | None,
    ) -> None:  # fmt: skip
        self.store, self.settings, self.roster = store, settings, Roster(settings.n, names)
        count = settings.rewards.items
        self.items = None if count is None else ItemList(int(count), settings.item_labels)
        self._given, self._settings_at_first = algorithm, settings
        self._facts: Facts | None = None
        self._player: Player | None = None
        self._round_seen = 1

    @classmethod
    def create(
        cls, path: str | os.PathLike[str] | None, settings: Settings,
        names: tuple[str, ...] | None, algorithm: Algorithm,
    ) -> Self:  # fmt: skip
        """Write a new file. If that is cut short, the file stays empty and can be created again."""
        player = Player(algorithm, settings)
        self = cls(Store.create(path), settings, names, algorithm)
        with self.store.transaction(write=True):
            self.store.initialise(settings.to_json(), names)
            self._store_outcome(player)
        return self

    @classmethod
    def open(cls, path: str | os.PathLike[str], algorithm: Algorithm | None = None) -> Self:
        """Read a file, after bringing an earlier format forward."""
        if not Path(path).is_file():
            raise FileNotFoundError(f"there is no experiment at {path}")
        store = Store(path)
        with store.transaction(write=False):
            is_current = store.version() == FORMAT_VERSION
        if not is_current:
            migration.migrate(path, store, algorithm)
        with store.transaction(write=False):
            stored, names = store.read_settings()
        self = cls(store, Settings.from_json(stored), names, algorithm)
        if algorithm is not None:
            check_is_the_stored_one(algorithm, self.settings, store.name)
        with self.facts() as facts:
            is_incomplete = migration.is_incomplete(facts)
        if is_incomplete and algorithm is not None and not store.is_read_only:
            with self.facts(write=True) as facts:
                migration.recover(store, facts, algorithm)
        return self

    @contextmanager
    def facts(self, write: bool = False) -> Iterator[Facts]:
        """A transaction, and all that anyone has added to the file."""
        try:
            with self.store.transaction(write):
                facts, self._facts = self._facts or Facts(self.store, self._settings_at_first), None
                facts.catch_up()
                self._facts, self._round_seen, self.settings = facts, facts.round, facts.settings
                yield facts
        except BaseException:
            if self.store.has_rolled_back_changes:  # What is in memory may hold those changes.
                self._facts = self._player = None
            raise

    def standing(self) -> Standing:
        """The table and the best arms, from all that has been told."""
        with self.facts() as facts:
            return Standing(facts, self.roster)

    def ask(self) -> OpenRequest:
        """The pulls that the open round still needs."""
        with self.facts() as facts:
            facts.require_open()
            if self._revision() != self.settings.algorithm["revision"]:
                self.player(facts)  # Or a whole round might be served in vain.
            owed = facts.owed()
            arms = facts.outcome.arms[owed > 0]
            names = self.roster.names_of(arms)
            items = tuple(map(self.items.at, facts.owed_places())) if self.items else None
            given_out = self.roster.given_out(arms)
            return OpenRequest(facts.round, given_out, names, owed[owed > 0], items)

    def tell(self, round: int, told: Told, label: str | None, late: Told = NOTHING) -> str:
        """Record a checked batch, and return its label. `late` is any part from earlier rounds."""
        if self.items is not None:
            raise ValueError(
                "this experiment's arms share their items, so it needs each reward: tell it a "
                "table with the columns name, item and reward"
            )
        check_label(label)
        round = checks.whole("round", round, 1)
        with self.facts(write=True) as facts:
            takes_any = facts.outcome.terms.takes_any_pulls
            if label is not None and (found := self.store.find(label)):
                if found[1] == fingerprint(found[0] if takes_any else round, told):
                    return label
                raise ValueError(
                    f"the label {label!r} was told in round {found[0]} with other content; use a "
                    "new label, or retract that batch first"
                )
            facts.require_open()
            if round > facts.round or (round < facts.round and not takes_any):
                raise ValueError(
                    f"these results are for round {round}, but round {facts.round} is open"
                )
            if not takes_any:
                self._refuse_unasked(facts, told.arms)
            self._refuse_overflow(facts, told)
            if label is None and (twin := facts.paid_up.get(fingerprint(round, told))):
                raise ValueError(
                    f"these results repeat {twin!r}, which paid all that its arms owed, so they "
                    "were not counted again. If they are further pulls, give them a new label"
                )
            label = label or self.new_label("batch")
            if round == facts.round and facts.is_paid_up_by(told):
                self.store.add_record("paid up", label=label, fingerprint=fingerprint(round, told))
            self.store.add_batch(facts.round, label, told)
            late = told if round < facts.round else late
            if late.arms.size and facts.outcome.terms.certificate == "pairwise":
                self.store.add_record("late batch", late.arrays(), label=label)
        return label

    def rewards_with(self, bounds: object) -> RewardModel:
        """The reward model once `bounds`, which may be None, have been declared."""
        with self.facts() as facts:
            now = facts.settings.rewards
        if bounds is None:
            return now
        declared = reward_model(
            self.settings.n, bounds=bounds, minimize=now.minimize, items=now.items
        )
        if not isinstance(now, Binary) and declared.arguments() != now.arguments():
            raise ValueError("this experiment's rewards were declared already, and cannot change")
        return declared

    def declare(self, rewards: RewardModel) -> None:
        """Go on with the bounded rewards of `rewards_with`, if they were taken to be binary.

        An algorithm that insists on its requests has sized them for the old range. So if the range
        changes, it starts again from the open round. All results stay in the table.
        """
        with self.facts(write=True) as facts:
            if isinstance(rewards, Binary) or not isinstance(facts.settings.rewards, Binary):
                return
            facts.require_open()
            had_results = facts.pulls or facts.settings.earlier is not None
            if had_results and rewards.impossible_sum(np.array([0.0, 1.0]), np.ones(2)):
                raise ValueError("bounds must hold the rewards of 0 and 1 that were told before")
            starts_again = rewards.arguments()["bounds"] != [0, 1]
            starts_again &= not facts.outcome.terms.takes_any_pulls
            self.store.add_record("bounds", rewards=rewards.arguments(), starts_again=starts_again)
            with self.facts():
                self._store_outcome(self.player(facts))
            if starts_again:
                self._refuse_unasked(facts, np.flatnonzero(facts.open.pulls))

    def _refuse_unasked(self, facts: Facts, arms: Counts) -> None:
        asked = facts.outcome.arms
        unasked = arms[asked[np.minimum(np.searchsorted(asked, arms), asked.size - 1)] != arms]
        if unasked.size:
            raise ValueError(f"round {facts.round} did not ask for {self.roster.call(unasked[0])}")

    def _refuse_overflow(self, facts: Facts, told: Told) -> None:
        too_many = told.arms[facts.open.pulls[told.arms] + told.totals.pulls > MOST_PULLS_TOLD]
        if too_many.size:
            arm = self.roster.call(too_many[0])
            raise ValueError(f"{arm} must have fewer than 2^53 pulls in a round")
        if (total := facts.pulls + told.pulls) > checks.MOST_PULLS:
            raise ValueError(
                f"an experiment must have fewer than 2^63 pulls, and this makes {total:,}"
            )

    def new_label(self, stem: str) -> str:
        """A label that no batch has."""
        label = f"{stem}-{self.store.batches_ever() + 1}"
        while self.store.find(label):
            label += "+"
        return label

    def retract(self, label: object) -> None:
        """Take back a batch of the open round."""
        with self.facts(write=True) as facts:
            if not isinstance(label, str) or (found := self.store.find(label)) is None:
                raise ValueError(f"no batch has the label {label!r}")
            if found[0] != facts.round or facts.done:
                raise ValueError(f"{label!r} cannot be retracted, as round {found[0]} is closed")
            self.store.retract(label)

    def advance(self, force: bool, round: int | None = None) -> None:
        """Close the open round, unless `round` is given and is closed already."""
        seen = self._round_seen
        with self.facts(write=True) as facts:
            if round is not None and checks.whole("round", round, 1) < facts.round:
                return
            facts.require_open()
            if round is not None and round != facts.round:
                raise ValueError(f"round {round} cannot be closed, as round {facts.round} is open")
            outcome, owed = facts.outcome, facts.owed()
            if owed.any() and not outcome.terms.takes_any_pulls:
                if not force or self.items:
                    way_out = (
                        "withdraw the arm"
                        if self.items
                        else "advance by force and lose the guarantee"
                    )
                    raise ValueError(
                        f"round {facts.round} is still owed {exact_sum(owed):,} pull(s) of "
                        f"{np.count_nonzero(owed):,} arm(s), such as "
                        f"{self.roster.call(outcome.arms[(owed > 0).argmax()])}; tell them, or "
                        f"{way_out}"
                    )
                if round is None and seen != facts.round:
                    raise ValueError(
                        f"someone else has closed round {seen}; round {facts.round} is now open"
                    )
            player = self.player(facts)
            self._player = None  # If anything fails from here on, the next call replays the file.
            off_plan = (
                facts.shares_off_plan() if outcome.terms.takes_any_pulls or not owed.any() else None
            )
            closed = facts.round
            if facts.item_rounds is not None:
                facts.store_round(Told(outcome.arms, facts.open.take(outcome.arms)), None)
                player.hear_items(facts.item_rounds.open, facts.withdrawn)
            elif outcome.terms.takes_any_pulls:
                told = Told.of_all(facts.open)
                facts.store_round(told, None, off_plan)
                player.hear_any(told, facts.late, facts.withdrawn)
            else:
                told = Told(outcome.arms, facts.open.take(outcome.arms))
                answer = facts.answer_to_request(told.totals)
                facts.store_round(told, answer, off_plan)
                player.hear_answer(answer, outcome.pulls)
            self._store_outcome(player)
        if off_plan:
            warnings.warn(off_plan_sentence(self.roster, closed, off_plan), stacklevel=3)

    def _store_outcome(self, player: Player) -> None:
        outcome = player.outcome()
        outcome.store(self.store)
        with self.facts() as facts:
            if outcome.status is not None:
                Standing(facts, self.roster).store_result(self.store, Status(outcome.status))
        self._player = player

    def player(self, facts: Facts) -> Player:
        """The algorithm, brought to the open round."""
        kept = self._player
        if kept is None or kept.rounds != len(facts.history) or kept.settings is not facts.settings:
            if (algorithm := algorithm_for(self.settings, self._given)) is None:
                raise CannotGoOnError(
                    self.store.name,
                    f"it runs {self.settings.algorithm['name']!r}, which is not built into this "
                    "fastbandit. If it is your own, open the file in Python with "
                    "Experiment.open(path, algorithm=...)",
                )
            name, stored = self.settings.algorithm["name"], self.settings.algorithm["revision"]
            # If a newer built-in algorithm asks for the same rounds, they are a run of that one.
            if name not in CATALOGUE and algorithm.revision != stored:
                reason = f"it was made with the algorithm's revision {stored}"
                raise CannotGoOnError(self.store.name, f"{reason}, not {algorithm.revision}")
            player = Player(algorithm, self.settings, facts.round)
            item_rounds = facts.item_rounds.rounds if facts.item_rounds else ()
            round = player.replay(self.store, True, item_rounds, facts.first_record_heard)
            if round is not None:
                raise CannotGoOnError(
                    self.store.name,
                    f"in round {round} the algorithm no longer asks for what is stored. Its code "
                    "has changed, or it uses randomness other than its rng",
                )
            kept = self._player = player
        return kept

    def _revision(self) -> int:
        name, stored = self.settings.algorithm["name"], self.settings.algorithm["revision"]
        now = CATALOGUE[name].kind if name in CATALOGUE else self._given
        return int(getattr(now, "revision", stored))

    def withdraw(self, arms: Counts) -> None:
        """Take arms out of the experiment. A repeat changes nothing."""
        with self.facts(write=True) as facts:
            arms = np.unique(arms[~facts.withdrawn[arms]])
            if arms.size:
                facts.require_open()
                left, k = np.count_nonzero(~facts.withdrawn) - arms.size, facts.outcome.terms.k
                if left < k:
                    raise ValueError(f"that would leave {left:,} arm(s), and k is {k:,}")
                facts.store_withdrawal(arms)

    def stop(self) -> None:
        """End the experiment, unless it has its result."""
        with self.facts(write=True) as facts:
            if facts.result is None:
                Standing(facts, self.roster).store_result(self.store, Status.STOPPED)
