"""Ask and tell."""

import os
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.algorithms.catalogue import name_of
from fastbandit.arms.oracle import Pull, checked_sums
from fastbandit.contract.algorithm import Algorithm, prepared, resolved
from fastbandit.engine.results import Result
from fastbandit.experiment.records import OpenRequest, Progress
from fastbandit.experiment.result_tables import read_results
from fastbandit.experiment.roster import Roster, check_names
from fastbandit.experiment.settings import Settings
from fastbandit.experiment.standing import Standing
from fastbandit.experiment.state import ExperimentState
from fastbandit.experiment.store import MOST_ARMS
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.statistics.rewards import RewardModel, reward_model
from fastbandit.tables.columns import ColumnNames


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
        earlier: tuple[Any, Any] | None = None,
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
            earlier: For `AnytimeRacing`: each arm's pulls and sum of rewards from before.
        """
        n, names = checks.count_and_names(n_or_names)
        checks.whole("the number of arms in an experiment", n, 1, MOST_ARMS)
        if names:
            check_names(names)
        sd = checks.in_order_of(names, "sd", sd)
        rewards = reward_model(n, bounds=bounds, sd=sd, minimize=minimize)
        procedure = prepared(algorithm, n, rewards)
        if earlier is not None:
            if algorithm.k < n and not getattr(procedure, "anytime_bounds", None):
                raise ValueError(
                    f"only AnytimeRacing can start from earlier data, not {name_of(algorithm)}"
                )
            earlier = _checked_earlier(earlier, Roster(n, names), rewards)
        settings = Settings(resolved(algorithm, n, rewards), n, rewards, checks.seed(rng), earlier)
        return cls(ExperimentState.create(path, settings, names))

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, algorithm: Algorithm | None = None) -> Self:
        """Open an experiment, and check it by replaying its rounds. Pass your own `algorithm`."""
        return cls(ExperimentState.open(path, algorithm))

    @property
    def done(self) -> bool:
        """Whether the algorithm has ended, or has been stopped."""
        with self._state.current() as replay:
            return replay.done

    @property
    def result(self) -> Result | None:
        """The result, or None until the experiment is done."""
        with self._state.current() as replay:
            return self._state.standing().result() if replay.done else None

    def ask(self) -> OpenRequest:
        """List the pulls that the open round still needs. Asking changes nothing."""
        return self._state.ask()

    def tell(
        self,
        table: Any = None,
        /,
        *,
        round: int | None = None,
        arms: Any = None,
        pulls: Any = None,
        sums: Any = None,
        label: str | None = None,
    ) -> str:
        """Record results for the open round, or any part of it: all of them, or on an error none.

        Args:
            table: A DataFrame in place of `arms`, `pulls` and `sums`. It has the arms' names, and
                either pulls and sums or a reward for each pull, in columns that say so.
            round: The round that they belong to. A table goes to its own, or else to the open one.
            arms: Indices, or names.
            pulls: How often each was pulled. More than was asked for is fine, provided that the
                count did not depend on the rewards. `AnytimeRacing` takes any.
            sums: The sum of each one's rewards. A dict or a pandas Series, here or as `pulls`, is
                matched to the arms by its labels.
            label: Makes a retry safe: told again with the same content, it changes nothing.

        Returns:
            The batch's label, which is made up if none was given.
        """
        state = self._state
        given = [own is not None for own in (arms, pulls, sums)]
        if table is None and round is not None and all(given):
            batch = state.roster.batch(arms, pulls, sums, state.settings.rewards)
            return state.tell(round, batch, label)
        if table is None or any(given) or isinstance(table, str | os.PathLike):
            raise TypeError("tell needs round, arms, pulls and sums, or else a DataFrame")
        results = read_results(table, state.roster, state.settings.rewards, ColumnNames())
        with state.current(write=True) as replay:
            return state.tell(
                results.round_for(state, replay, round, label), results.merged(), label
            )

    def retract(self, label: str) -> None:
        """Take back a batch of the open round. Its label can then be used again."""
        with self._state.current(write=True) as replay:
            found = self._state.store.find(label) if isinstance(label, str) else None
            if found is None:
                raise ValueError(f"no batch has the label {label!r}")
            if found[0] != replay.round or replay.stopped:
                raise ValueError(f"{label!r} cannot be retracted, as round {found[0]} is closed")
            self._state.store.retract(label)

    def advance(self, *, force: bool = False, round: int | None = None) -> None:
        """Close the open round, and let the algorithm decide on the next.

        Args:
            force: Go on though pulls are owed, at the cost of the guarantee. An arm with too few
                pulls keeps its mean, and one with none drops out. `AnytimeRacing` needs no force.
            round: The round to close. If it is closed already, nothing changes: a retry is safe.
        """
        self._state.advance(checks.flag("force", force), round)

    def withdraw(self, arms: Any) -> None:
        """Never ask for or choose these arms again. Give names or indices."""
        self._state.withdraw(
            self._state.roster.indices([arms] if np.isscalar(arms) else arms).astype(np.int64)
        )

    def stop(self) -> Result:
        """End the experiment now. The result promises `Progress.certified_epsilon`."""
        self._state.stop()
        return self._state.standing().result()

    def run(self, pull: Pull) -> Result:
        """Ask, call `pull` and tell, until the experiment is done. It may be killed and run again.

        Args:
            pull: As for `Oracle`: given arrays of arm indices and of pull counts, it returns each
                arm's sum of rewards. If a run is killed inside it, those pulls are asked for again.
        """
        if not callable(pull):
            raise TypeError(f"pull must be a function of (arms, pulls), got {pull!r:.80}")
        while (result := self.result) is None:
            owed = self.ask()
            if owed.arms.size:
                sums = pull(np.array(owed.arms), owed.pulls.copy())
                self.tell(round=owed.round, arms=owed.arms, pulls=owed.pulls, sums=sums)
            self.advance(round=owed.round)
        return result

    def progress(self) -> Progress:
        """Where the experiment stands."""
        state = self._state
        with state.current() as replay:
            told, labels = state.told(replay)
            standing = Standing(replay, told, state.roster.names)
            return Progress(
                done=replay.done,
                round=None if replay.done else replay.round,
                rounds=len(replay.history),
                pulls=sum(record.pulls for record in replay.history) + sum(told.pulls.tolist()),
                round_pulls=0 if replay.done else int(replay.wanted().sum()),
                owed=0 if replay.done else int(state.owed(replay, told).sum()),
                arms_in_play=int(standing.in_play.sum()),
                best=state.roster.given_out(standing.best),
                best_names=state.roster.names_of(standing.best),
                estimates=standing.estimates,
                labels=() if replay.done else tuple(labels),
                guarantee=standing.guarantee(),
                certified_epsilon=standing.certified_epsilon,
                delta=standing.delta,
                table=standing.table(),
            )

    def __repr__(self) -> str:
        settings = self._state.settings
        return f"<Experiment: {name_of(settings.algorithm)} on {settings.n:,} arms>"


def _checked_earlier(earlier: Any, roster: Roster, rewards: RewardModel) -> tuple[Counts, Floats]:
    if not isinstance(earlier, tuple | list) or len(earlier) != 2:
        raise TypeError(f"earlier must be a pair (pulls, sums), got {earlier!r:.80}")
    everyone = np.arange(roster.n)
    pulls, sums = (checks.aligned("earlier", own, everyone, roster.names) for own in earlier)
    counts = checks.pull_counts(pulls, roster.n, checks.MOST_PULLS_OF_AN_ARM)
    return counts.astype(np.int64), checked_sums(sums, counts, rewards, roster.call)
