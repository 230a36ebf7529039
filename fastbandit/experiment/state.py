"""An experiment's file, and the replay that is kept in step with it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.algorithms.base import Algorithm
from fastbandit.arms.oracle import checked_sums
from fastbandit.experiment.replay import Replay
from fastbandit.experiment.settings import Settings, from_json, to_json
from fastbandit.experiment.store import Rewards, Store, fingerprint
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.protocol.flat_request import FlatRequest


class ExperimentState:
    """What `Experiment` and the commands both work on."""

    def __init__(self, store: Store, settings: Settings, names: tuple[str, ...] | None) -> None:
        self.store, self.settings, self.names = store, settings, names
        self._replay: Replay | None = None

    @classmethod
    def create(
        cls, path: str | os.PathLike[str] | None, settings: Settings, names: tuple[str, ...] | None
    ) -> Self:
        """Write a new file."""
        stored, replay = to_json(settings), Replay(settings)
        self = cls(Store.create(path), settings, names)
        try:
            with self.store.transaction(write=True):
                self.store.initialise(stored, names)
                self._record_request(replay)
        except BaseException:
            if path is not None:
                Path(path).unlink()
            raise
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

    def tell(self, round: int, rewards: Rewards, label: str | None) -> str:
        """Record a checked batch, and return its label."""
        if label is not None and not (isinstance(label, str) and label):
            raise TypeError(f"label must be a string that is not empty, got {label!r}")
        round = checks.whole("round", round, 1)
        with self.current(write=True) as replay:
            if label is not None and (found := self.store.find(label)):
                if found[1] == fingerprint(round, rewards):
                    return label
                raise ValueError(
                    f"the label {label!r} was told in round {found[0]} with other content; use a "
                    "new label, or retract that batch first"
                )
            asked = open_round(replay)
            if round != replay.round:
                raise ValueError(
                    f"these results are for round {round}, but round {replay.round} is open"
                )
            places = np.minimum(np.searchsorted(asked.arms, rewards.arms), asked.arms.size - 1)
            for arm in rewards.arms[asked.arms[places] != rewards.arms][:1]:
                raise ValueError(f"round {round} did not ask for {self.call(arm)}")
            label = label or self._new_label()
            self.store.add_batch(round, label, rewards)
        return label

    def advance(self, force: bool) -> None:
        """Close the open round."""
        seen = self._replay and self._replay.round
        with self.current(write=True) as replay:
            asked, round = open_round(replay), replay.round
            pulls, sums, _ = self.told(round, asked)
            short = np.flatnonzero(pulls < asked.pulls)
            if short.size and force and seen and seen != round:
                raise ValueError(f"someone else has closed round {seen}; round {round} is now open")
            if short.size and not force:
                raise ValueError(
                    f"round {round} is still owed {sum((asked.pulls - pulls)[short].tolist()):,} "
                    f"pull(s) of {short.size:,} arm(s), such as {self.call(asked.arms[short[0]])}"
                    "; tell them, or advance by force and lose the guarantee"
                )
            self._replay = None  # If anything fails from here on, the next call replays the file.
            self.store.add_totals(round, pulls, sums)
            replay.close_round(pulls, sums)
            self._record_request(replay)
        self._replay = replay

    @contextmanager
    def current(self, write: bool = False) -> Iterator[Replay]:
        """A transaction, and the replay of every round that anyone has closed."""
        with self.store.transaction(write):
            replay, self._replay = self._replay, None
            if replay is None:
                replay = Replay(self.settings)
                self._verify_request(replay)
            while replay.asked and (totals := self.store.totals(replay.round)):
                replay.close_round(*totals)
                self._verify_request(replay)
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

    def told(self, round: int, asked: FlatRequest) -> tuple[Counts, Floats, list[str]]:
        """The pulls and sums so far of each arm that was asked for, and the batches' labels."""
        pulls, sums, labels = np.zeros_like(asked.pulls), np.zeros(asked.arms.size), []
        for label, rewards in self.store.batches(round):
            places = np.searchsorted(asked.arms, rewards.arms.astype(np.int64))
            pulls[places] += rewards.pulls
            sums[places] += rewards.sums
            labels.append(label)
        return pulls, sums, labels

    def checked(self, arms: Any, pulls: ArrayLike, sums: ArrayLike) -> Rewards:
        """A batch in its one canonical form, whatever the order or grouping that it came in."""
        if np.iterable(arms) and not isinstance(arms, str) and isinstance(next(iter(arms), 0), str):
            arms = [self._index_of(name) for name in arms]
        listed = checks.arm_indices("arms", arms, self.settings.n)
        counts = checks.pull_counts(pulls, listed.size, checks.MOST_PULLS_OF_AN_ARM)
        totals = checked_sums(sums, counts, self.settings.rewards, lambda at: self.call(listed[at]))
        distinct, places = np.unique(listed, return_inverse=True)
        merged = np.bincount(places, counts).astype(np.int64)
        return Rewards(distinct.astype(np.int64), merged, np.bincount(places, totals).astype(float))

    @cached_property
    def indices(self) -> dict[str, int]:
        """The index of each name."""
        return {name: arm for arm, name in enumerate(self.names or ())}

    def _index_of(self, name: str) -> int:
        if name not in self.indices:
            raise ValueError(f"no arm is named {str(name)!r}")
        return self.indices[name]

    def names_of(self, arms: Counts) -> tuple[str, ...] | None:
        """The names of these arms, if the arms have names."""
        return self.names and tuple(self.names[arm] for arm in arms.tolist())

    def call(self, arm: int) -> str:
        """An arm, as a message calls it."""
        return f"arm {self.names[arm]!r}" if self.names else f"arm {arm}"

    def _new_label(self) -> str:
        label = f"batch-{self.store.batches_ever() + 1}"
        while self.store.find(label):
            label += "+"
        return label


def open_round(replay: Replay) -> FlatRequest:
    """The request of the open round, of which there must be one."""
    if replay.asked is None:
        raise ValueError("the experiment is done: it needs nothing more, and its result is ready")
    return replay.asked
