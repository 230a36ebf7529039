"""An experiment's file, and the replay that is kept in step with it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np

from fastbandit import checks
from fastbandit.contract.algorithm import Algorithm
from fastbandit.experiment.records import OpenRequest
from fastbandit.experiment.replay import Replay
from fastbandit.experiment.roster import MOST_PULLS_TOLD, Roster
from fastbandit.experiment.settings import Settings, from_json, to_json
from fastbandit.experiment.standing import Standing
from fastbandit.experiment.store import Rewards, Store, fingerprint
from fastbandit.kernels.runtime.types import Counts

_WITHDRAW, _STOP = "withdraw", "stop"


class ExperimentState:
    """What `Experiment` and the commands both work on."""

    def __init__(self, store: Store, settings: Settings, names: tuple[str, ...] | None) -> None:
        self.store, self.settings, self.roster = store, settings, Roster(settings.n, names)
        self._replay: Replay | None = None
        self._batches_added_up, self._pulls_ever = 0, 0.0

    @classmethod
    def create(
        cls, path: str | os.PathLike[str] | None, settings: Settings, names: tuple[str, ...] | None
    ) -> Self:
        """Write a new file. If that is cut short, the file stays empty and can be created again."""
        stored, replay = to_json(settings), Replay(settings)
        self = cls(Store.create(path), settings, names)
        with self.store.transaction(write=True):
            self.store.initialise(stored, names)
            self._record_request(replay)
        self._replay = replay
        return self

    @classmethod
    def open(cls, path: str | os.PathLike[str], algorithm: Algorithm | None = None) -> Self:
        """Read a file, and check it by replaying its rounds."""
        if not Path(path).is_file():
            raise FileNotFoundError(f"there is no experiment at {path}")
        store = Store(path)
        with store.transaction(write=False):
            stored, names = store.inspect()
        settings = from_json(stored, algorithm, store.name)
        self = cls(store, settings, None if names is None else tuple(names))
        with self.current():
            return self

    def ask(self) -> OpenRequest:
        """The pulls that the open round still needs."""
        with self.current() as replay:
            owed = self.owed(replay, self.told(replay)[0])
            arms = replay.open_round().arms[owed > 0]
            names = self.roster.names_of(arms)
            return OpenRequest(replay.round, self.roster.given_out(arms), names, owed[owed > 0])

    def tell(self, round: int, rewards: Rewards, label: str | None) -> str:
        """Record a checked batch, and return its label."""
        if label is not None and not (isinstance(label, str) and label):
            raise TypeError(f"label must be a string that is not empty, got {label!r}")
        round = checks.whole("round", round, 1)
        with self.current(write=True) as replay:
            if label is not None and (found := self.store.find(label)):
                if found[1] == fingerprint(found[0] if replay.anytime_bounds else round, rewards):
                    return label
                raise ValueError(
                    f"the label {label!r} was told in round {found[0]} with other content; use a "
                    "new label, or retract that batch first"
                )
            asked = replay.open_round()
            if round > replay.round or (round < replay.round and not replay.anytime_bounds):
                raise ValueError(
                    f"these results are for round {round}, but round {replay.round} is open"
                )
            if not replay.anytime_bounds:
                places = np.minimum(np.searchsorted(asked.arms, rewards.arms), asked.arms.size - 1)
                for arm in rewards.arms[asked.arms[places] != rewards.arms][:1]:
                    raise ValueError(f"round {round} did not ask for {self.roster.call(arm)}")
            self._refuse_overflow(replay, rewards)
            label = label or self._new_label()
            self.store.add_batch(replay.round, label, rewards)
        return label

    def _refuse_overflow(self, replay: Replay, new: Rewards) -> None:
        last = self.store.batches_ever()
        if last < self._batches_added_up:  # Some were rolled back.
            self._batches_added_up = 0
        self._pulls_ever += self.store.pulls_after(self._batches_added_up)
        self._batches_added_up = last
        if self._pulls_ever + new.pulls.sum(dtype=float) < MOST_PULLS_TOLD / 2:
            return
        told = self.told(replay)[0]
        _, here, there = np.intersect1d(new.arms, told.arms, True, return_indices=True)
        for arm in new.arms[here][new.pulls[here] + told.pulls[there] > MOST_PULLS_TOLD][:1]:
            raise ValueError(f"{self.roster.call(arm)} must have fewer than 2^53 pulls in a round")
        total = sum(
            [*(own.pulls for own in replay.history), *told.pulls.tolist(), *new.pulls.tolist()]
        )
        if total > checks.MOST_PULLS:
            raise ValueError(
                f"an experiment must have fewer than 2^63 pulls, and this makes {total:,}"
            )

    def advance(self, force: bool, round: int | None = None) -> None:
        """Close the open round, unless `round` is given and is closed already."""
        seen = self._replay and self._replay.round
        with self.current(write=True) as replay:
            if round is not None and checks.whole("round", round, 1) < replay.round:
                return
            asked, told = replay.open_round(), self.told(replay)[0]
            if round is not None and round != replay.round:
                raise ValueError(f"round {round} cannot be closed, as round {replay.round} is open")
            owed = self.owed(replay, told)
            if owed.any() and not replay.anytime_bounds:
                if not force:
                    raise ValueError(
                        f"round {replay.round} is still owed {sum(owed.tolist()):,} pull(s) of "
                        f"{np.count_nonzero(owed):,} arm(s), such as "
                        f"{self.roster.call(asked.arms[(owed > 0).argmax()])}; tell them, or "
                        "advance by force and lose the guarantee"
                    )
                if round is None and seen and seen != replay.round:
                    raise ValueError(
                        f"someone else has closed round {seen}; round {replay.round} is now open"
                    )
            self._replay = None  # If anything fails from here on, the next call replays the file.
            self.store.add_totals(replay.round, told.pulls, told.sums)
            replay.close_round(told)
            self._record_request(replay)
        self._replay = replay

    def withdraw(self, arms: Counts) -> None:
        """Take arms out of the experiment. A repeat changes nothing."""
        with self.current(write=True) as replay:
            arms = np.unique(arms[~replay.withdrawn[arms]])
            if arms.size:
                replay.open_round()
                left, k = np.count_nonzero(~replay.withdrawn) - arms.size, self.settings.algorithm.k
                if left < k:
                    raise ValueError(f"that would leave {left:,} arm(s), and k is {k:,}")
                self.store.add_event(replay.round, _WITHDRAW, arms)

    def stop(self) -> None:
        """End the experiment, unless it is done."""
        with self.current(write=True) as replay:
            if not replay.done:
                self.store.add_event(replay.round, _STOP, np.empty(0, dtype=np.int64))

    def standing(self) -> Standing:
        """The table and the best arms, from all that has been told."""
        with self.current() as replay:
            return Standing(replay, self.told(replay)[0], self.roster.names)

    @contextmanager
    def current(self, write: bool = False) -> Iterator[Replay]:
        """A transaction, and the replay of all that anyone has done."""
        with self.store.transaction(write):
            replay, self._replay = self._replay, None
            if replay is None:
                replay = Replay(self.settings)
                self._verify_request(replay)
            events = self.store.events()
            _apply_events(replay, events)
            while replay.asked and (totals := self.store.totals(replay.round)):
                arms = self.told(replay)[0].arms if replay.anytime_bounds else replay.asked.arms
                if arms.size != totals[0].size:
                    raise self.store.damaged("a batch is missing")
                replay.close_round(Rewards(arms, *totals))
                self._verify_request(replay)
                _apply_events(replay, events)
            closed = len(replay.history)
            if self.store.rounds_stored() != (closed + (replay.asked is not None), closed):
                raise self.store.damaged("a round is missing")
            self._replay = replay
            yield replay

    def _record_request(self, replay: Replay) -> None:
        if replay.asked is not None:
            self.store.add_request(replay.round, replay.asked.arms, replay.asked.pulls)

    def _verify_request(self, replay: Replay) -> None:
        stored = self.store.request(replay.round) or []
        replayed = [] if replay.asked is None else [replay.asked.arms, replay.asked.pulls]
        if len(stored) != len(replayed) or not all(map(np.array_equal, stored, replayed)):
            raise ValueError(
                f"{self.store.name} cannot go on: in round {replay.round} the algorithm no longer "
                "asks for what is stored. Has its code changed, or does it use randomness other "
                "than its rng?"
            )

    def told(self, replay: Replay) -> tuple[Rewards, list[str]]:
        """The open round so far, for each arm that was asked for or told, and its labels."""
        pulls, sums, labels = np.zeros(self.settings.n, np.int64), np.zeros(self.settings.n), []
        for label, rewards in self.store.batches(replay.round):
            pulls[rewards.arms] += rewards.pulls
            sums[rewards.arms] += rewards.sums
            labels.append(label)
        arms = (
            replay.asked.arms
            if replay.asked and not replay.anytime_bounds
            else np.flatnonzero(pulls)
        )
        return Rewards(arms, pulls[arms], sums[arms]), labels

    def owed(self, replay: Replay, told: Rewards) -> Counts:
        """What each arm of the open round's request still needs."""
        pulls = np.zeros(self.settings.n, dtype=np.int64)
        pulls[told.arms] = told.pulls
        owed: Counts = np.maximum(replay.wanted() - pulls[replay.open_round().arms], 0)
        return owed

    def _new_label(self) -> str:
        label = f"batch-{self.store.batches_ever() + 1}"
        while self.store.find(label):
            label += "+"
        return label


def _apply_events(replay: Replay, events: list[tuple[int, str, Counts]]) -> None:
    """Apply those of the open round that the replay has not seen."""
    for round, kind, arms in events[replay.events_applied :]:
        if round > replay.round:
            break
        if kind == _STOP:
            replay.stopped = True
        else:
            replay.withdraw(arms)
        replay.events_applied += 1
