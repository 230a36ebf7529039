"""Ask and tell."""

import os
from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.algorithms.base import Algorithm, prepared, resolved
from fastbandit.algorithms.catalogue import name_of
from fastbandit.engine.results import Result
from fastbandit.experiment.records import OpenRequest, Progress
from fastbandit.experiment.settings import Settings
from fastbandit.experiment.state import ExperimentState, open_round
from fastbandit.statistics.rewards import reward_model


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

    def __init__(self, state: ExperimentState) -> None:
        if not isinstance(state, ExperimentState):
            raise TypeError("make an experiment with Experiment.create or Experiment.open")
        self._state = state

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str] | None,
        algorithm: Algorithm,
        n_or_names: int | Iterable[object],
        *,
        rng: checks.Rng = None,
        bounds: tuple[float, float] | None = None,
        sd: ArrayLike | None = None,
        minimize: bool = False,
    ) -> Self:
        """Start an experiment.

        Args:
            path: A file that does not exist yet, or None to keep the experiment in memory.
            algorithm: Any round-based algorithm, or your own.
            n_or_names: The number of arms, or a distinct name for each.
            rng: Seeds the algorithm's own random choices.
            bounds: The least and the greatest reward of one pull. By default 0 and 1.
            sd: In place of `bounds`, for normal or sub-Gaussian rewards: the standard deviation
                of one pull, as one number or one for each arm.
            minimize: Whether the lowest means are the best.
        """
        n, names = checks.count_and_names(n_or_names)
        sd = checks.in_order_of(names, "sd", sd)
        rewards = reward_model(n, bounds=bounds, sd=sd, minimize=minimize)
        prepared(algorithm, n, rewards)
        settings = Settings(resolved(algorithm, n, rewards), n, rewards, checks.seed(rng))
        return cls(ExperimentState.create(path, settings, names))

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, algorithm: Algorithm | None = None) -> Self:
        """Open an experiment, and check it by replaying its rounds. Pass your own `algorithm`."""
        return cls(ExperimentState.open(path, algorithm))

    @property
    def done(self) -> bool:
        """Whether the algorithm has ended."""
        with self._state.current() as replay:
            return replay.asked is None

    @property
    def result(self) -> Result | None:
        """The result, or None until the experiment is done."""
        with self._state.current() as replay:
            return None if replay.asked else replay.result(self._state.names)

    def ask(self) -> OpenRequest:
        """List the pulls that the open round still needs. Asking changes nothing."""
        with self._state.current() as replay:
            asked = open_round(replay)
            owed = asked.pulls - self._state.told(replay.round, asked)[0]
            arms = asked.arms[owed > 0]
            return OpenRequest(replay.round, arms, self._state.names_of(arms), owed[owed > 0])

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
        return self._state.tell(round, self._state.checked(arms, pulls, sums), label)

    def retract(self, label: str) -> None:
        """Take back a batch of the open round. Its label can then be used again."""
        with self._state.current(write=True) as replay:
            found = self._state.store.find(label) if isinstance(label, str) else None
            if found is None:
                raise ValueError(f"no batch has the label {label!r}")
            if found[0] != replay.round:
                raise ValueError(f"{label!r} cannot be retracted, as round {found[0]} is closed")
            self._state.store.retract(label)

    def advance(self, *, force: bool = False) -> None:
        """Close the open round, and let the algorithm decide on the next.

        Args:
            force: Go on though pulls are owed, at the cost of the guarantee. An arm with too few
                pulls keeps its mean, and one with none drops out.
        """
        self._state.advance(checks.flag("force", force))

    def progress(self) -> Progress:
        """Where the experiment stands."""
        with self._state.current() as replay:
            asked, (best, estimates) = replay.asked, replay.best()
            wanted = told = np.empty(0, dtype=np.int64)
            labels: list[str] = []
            if asked is not None:
                wanted, (told, _, labels) = asked.pulls, self._state.told(replay.round, asked)
            return Progress(
                done=asked is None,
                round=None if asked is None else replay.round,
                rounds=len(replay.history),
                pulls=sum(record.pulls for record in replay.history) + sum(told.tolist()),
                round_pulls=int(wanted.sum()),
                owed=int(np.maximum(wanted - told, 0).sum()),
                arms_in_play=best.size if asked is None else int(replay.runner.in_play().sum()),
                best=best,
                best_names=self._state.names_of(best),
                estimates=estimates,
                labels=tuple(labels),
                guarantee=replay.guarantee if asked else replay.result(None).guarantee,
            )

    def __repr__(self) -> str:
        settings = self._state.settings
        return f"<Experiment: {name_of(settings.algorithm)} on {settings.n:,} arms>"
