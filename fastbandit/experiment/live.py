"""Ask and tell."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.algorithms.base import Algorithm
from fastbandit.algorithms.catalogue import name_of
from fastbandit.arms.oracle import FlatRequest, checked_sums
from fastbandit.engine.results import Result
from fastbandit.experiment.records import OpenRequest, Progress
from fastbandit.experiment.replay import Replay
from fastbandit.experiment.settings import Settings, from_json, resolved, to_json
from fastbandit.experiment.store import Rewards, Store, fingerprint
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.protocol.scale import Scale


class Experiment:
    """An algorithm that waits for real rewards. Make one with `create` or `open`.

    Every call is saved before it returns, and several processes may share the file.

    >>> import fastbandit as fb
    >>> world, means = np.random.default_rng(0), np.array([0.2, 0.7, 0.4])
    >>> algorithm = fb.Racing(epsilon=0.05, delta=0.1, rounds=3)
    >>> experiment = Experiment.create(None, algorithm, ["a", "b", "c"], rng=0)
    >>> while not experiment.done:
    ...     owed = experiment.ask()
    ...     sums = world.binomial(owed.pulls, means[owed.arms])
    ...     label = experiment.tell(round=owed.round, arms=owed.arms, pulls=owed.pulls, sums=sums)
    ...     experiment.advance()
    >>> experiment.result.names
    ('b',)
    """

    def __init__(self, store: Store, settings: Settings, names: tuple[str, ...] | None) -> None:
        if not isinstance(store, Store):
            raise TypeError("make an experiment with Experiment.create or Experiment.open")
        self._store, self._settings, self._names = store, settings, names
        self._replay: Replay | None = None

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str] | None,
        algorithm: Algorithm,
        n_or_names: int | Iterable[object],
        *,
        rng: checks.Rng = None,
        bounds: tuple[float, float] = (0, 1),
    ) -> Self:
        """Start an experiment.

        Args:
            path: A file that does not exist yet, or None to keep the experiment in memory.
            algorithm: Any round-based algorithm, or your own.
            n_or_names: The number of arms, or a distinct name for each.
            rng: Seeds the algorithm's own random choices.
            bounds: The least and the greatest reward of one pull.
        """
        (n, names), scale = checks.count_and_names(n_or_names), Scale.checked(bounds)
        settings = Settings(resolved(algorithm, n, scale), n, scale, checks.seed(rng))
        stored, replay = to_json(settings), Replay(settings)
        self = cls(Store.create(path), settings, names)
        try:
            with self._store.transaction(write=True):
                self._store.initialise(stored, names)
                self._record_request(replay)
        except BaseException:
            if path is not None:
                Path(path).unlink()
            raise
        self._replay = replay
        return self

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, algorithm: Algorithm | None = None) -> Self:
        """Open an experiment, and check it by replaying its rounds. Pass your own `algorithm`."""
        if not Path(path).is_file():
            raise FileNotFoundError(f"there is no experiment at {path}")
        store = Store(path)
        with store.transaction(write=False):
            stored, names = store.inspect()
        settings = from_json(stored, algorithm, store.name)
        self = cls(store, settings, None if names is None else tuple(names))
        with self._current():
            return self

    @property
    def done(self) -> bool:
        """Whether the algorithm has ended."""
        with self._current() as replay:
            return replay.asked is None

    @property
    def result(self) -> Result | None:
        """The result, or None until the experiment is done."""
        with self._current() as replay:
            return None if replay.asked else replay.result(self._names)

    def ask(self) -> OpenRequest:
        """List the pulls that the open round still needs. Asking changes nothing."""
        with self._current() as replay:
            asked = _open_round(replay)
            owed = asked.pulls - self._told(replay.round, asked)[0]
            arms = asked.arms[owed > 0]
            return OpenRequest(replay.round, arms, self._names_of(arms), owed[owed > 0])

    def tell(
        self,
        *,
        round: int,
        arms: ArrayLike,
        pulls: ArrayLike,
        sums: ArrayLike,
        label: str | None = None,
    ) -> str:
        """Record results for the open round, or any part of it: all of them, or on an error none.

        Args:
            round: The round that they belong to.
            arms: Indices, or names.
            pulls: How often each was pulled. More than was asked for is fine, provided that the
                count did not depend on the rewards.
            sums: The sum of each one's rewards.
            label: Makes a retry safe: told again with the same content, it changes nothing.

        Returns:
            The batch's label, which is made up if none was given.
        """
        if label is not None and not (isinstance(label, str) and label):
            raise TypeError(f"label must be a string that is not empty, got {label!r}")
        round, rewards = checks.whole("round", round, 1), self._checked(arms, pulls, sums)
        with self._current(write=True) as replay:
            if label is not None and (found := self._store.find(label)):
                if found[1] == fingerprint(round, rewards):
                    return label
                raise ValueError(
                    f"the label {label!r} was told in round {found[0]} with other content; use a "
                    "new label, or retract that batch first"
                )
            asked = _open_round(replay)
            if round != replay.round:
                raise ValueError(
                    f"these results are for round {round}, but round {replay.round} is open"
                )
            places = np.minimum(np.searchsorted(asked.arms, rewards.arms), asked.arms.size - 1)
            for arm in rewards.arms[asked.arms[places] != rewards.arms][:1]:
                raise ValueError(f"round {round} did not ask for {self._call(arm)}")
            label = label or self._new_label()
            self._store.add_batch(round, label, rewards)
        return label

    def retract(self, label: str) -> None:
        """Take back a batch of the open round. Its label can then be used again."""
        with self._current(write=True) as replay:
            found = self._store.find(label) if isinstance(label, str) else None
            if found is None:
                raise ValueError(f"no batch has the label {label!r}")
            if found[0] != replay.round:
                raise ValueError(f"{label!r} cannot be retracted, as round {found[0]} is closed")
            self._store.retract(label)

    def advance(self, *, force: bool = False) -> None:
        """Close the open round, and let the algorithm decide on the next.

        Args:
            force: Go on though pulls are owed, at the cost of the guarantee. An arm with too few
                pulls keeps its mean, and one with none scores the lowest reward.
        """
        force, seen = checks.flag("force", force), self._replay and self._replay.round
        with self._current(write=True) as replay:
            asked, round = _open_round(replay), replay.round
            pulls, sums, _ = self._told(round, asked)
            short = np.flatnonzero(pulls < asked.pulls)
            if short.size and force and seen and seen != round:
                raise ValueError(f"someone else has closed round {seen}; round {round} is now open")
            if short.size and not force:
                raise ValueError(
                    f"round {round} is still owed {sum((asked.pulls - pulls)[short].tolist()):,} "
                    f"pull(s) of {short.size:,} arm(s), such as {self._call(asked.arms[short[0]])}"
                    "; tell them, or advance by force and lose the guarantee"
                )
            self._replay = None  # If anything fails from here on, the next call replays the file.
            self._store.add_totals(round, pulls, sums)
            replay.close_round(pulls, sums)
            self._record_request(replay)
        self._replay = replay

    def progress(self) -> Progress:
        """Where the experiment stands."""
        with self._current() as replay:
            asked, (best, estimates) = replay.asked, replay.best()
            wanted = told = np.empty(0, dtype=np.int64)
            labels: list[str] = []
            if asked is not None:
                wanted, (told, _, labels) = asked.pulls, self._told(replay.round, asked)
            return Progress(
                done=asked is None,
                round=None if asked is None else replay.round,
                rounds=len(replay.history),
                pulls=sum(record.pulls for record in replay.history) + sum(told.tolist()),
                round_pulls=int(wanted.sum()),
                owed=int(np.maximum(wanted - told, 0).sum()),
                arms_in_play=best.size if asked is None else replay.runner.in_play(),
                best=best,
                best_names=self._names_of(best),
                estimates=estimates,
                labels=tuple(labels),
                guarantee=replay.guarantee if asked else replay.result(None).guarantee,
            )

    def __repr__(self) -> str:
        return f"<Experiment: {name_of(self._settings.algorithm)} on {self._settings.n:,} arms>"

    @contextmanager
    def _current(self, write: bool = False) -> Iterator[Replay]:
        """A transaction, and the replay of every round that anyone has closed."""
        with self._store.transaction(write):
            replay, self._replay = self._replay, None
            if replay is None:
                replay = Replay(self._settings)
                self._verify_request(replay)
            while replay.asked and (totals := self._store.totals(replay.round)):
                replay.close_round(*totals)
                self._verify_request(replay)
            closed = len(replay.history)
            if self._store.rounds_stored() != (closed + (replay.asked is not None), closed):
                raise self._store.damaged("a round is missing")
            self._replay = replay
            yield replay

    def _record_request(self, replay: Replay) -> None:
        if replay.asked is not None:
            self._store.add_request(replay.round, replay.asked.arms, replay.asked.pulls)

    def _verify_request(self, replay: Replay) -> None:
        stored = self._store.request(replay.round) or []
        replayed = [] if replay.asked is None else [replay.asked.arms, replay.asked.pulls]
        if len(stored) != len(replayed) or not all(map(np.array_equal, stored, replayed)):
            raise ValueError(
                f"{self._store.name} cannot go on: in round {replay.round} the algorithm no longer "
                "asks for what is stored. Has its code changed, or does it use randomness other "
                "than its rng?"
            )

    def _told(self, round: int, asked: FlatRequest) -> tuple[Counts, Floats, list[str]]:
        """The pulls and sums so far of each arm that was asked for, and the batches' labels."""
        pulls, sums, labels = np.zeros_like(asked.pulls), np.zeros(asked.arms.size), []
        for label, rewards in self._store.batches(round):
            places = np.searchsorted(asked.arms, rewards.arms.astype(np.int64))
            pulls[places] += rewards.pulls
            sums[places] += rewards.sums
            labels.append(label)
        return pulls, sums, labels

    def _checked(self, arms: Any, pulls: ArrayLike, sums: ArrayLike) -> Rewards:
        """A batch in its one canonical form, whatever the order or grouping that it came in."""
        if np.iterable(arms) and not isinstance(arms, str) and isinstance(next(iter(arms), 0), str):
            arms = [self._index_of(name) for name in arms]
        listed = checks.arm_indices("arms", arms, self._settings.n)
        counts = checks.pull_counts(pulls, listed.size, checks.MOST_PULLS_OF_AN_ARM)
        totals = checked_sums(sums, counts, self._settings.scale, lambda at: self._call(listed[at]))
        distinct, places = np.unique(listed, return_inverse=True)
        merged = np.bincount(places, counts).astype(np.int64)
        return Rewards(distinct.astype(np.int64), merged, np.bincount(places, totals).astype(float))

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {name: arm for arm, name in enumerate(self._names or ())}

    def _index_of(self, name: str) -> int:
        if name not in self._indices:
            raise ValueError(f"no arm is named {str(name)!r}")
        return self._indices[name]

    def _names_of(self, arms: Counts) -> tuple[str, ...] | None:
        return self._names and tuple(self._names[arm] for arm in arms.tolist())

    def _call(self, arm: int) -> str:
        return f"arm {self._names[arm]!r}" if self._names else f"arm {arm}"

    def _new_label(self) -> str:
        label = f"batch-{self._store.batches_ever() + 1}"
        while self._store.find(label):
            label += "+"
        return label


def _open_round(replay: Replay) -> FlatRequest:
    if replay.asked is None:
        raise ValueError("the experiment is done: it needs nothing more, and its result is ready")
    return replay.asked
