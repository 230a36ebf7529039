"""Lets an algorithm written for one trial in plain NumPy play on the batched protocol."""

import inspect
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.algorithms.batch import Batch
from fastbandit.kernels.runtime.types import Floats, Ids
from fastbandit.protocol.rounds import Play, RoundRequest, Sweep
from fastbandit.protocol.sets import UNKNOWN, ArmSets, Scores, offsets_of
from fastbandit.protocol.streams import Purpose, substreams


@dataclass(frozen=True, eq=False)
class Request:
    """One round of a user's algorithm."""

    arms: ArrayLike
    """Distinct indices."""
    pulls: ArrayLike
    """How often to pull them: one whole number, or one for each arm."""


Trial: TypeAlias = Generator[Request, Floats, ArrayLike]

_NO_ARMS = np.empty(0, dtype=np.int32)
_NO_PULLS = np.empty(0)


class _Player:
    """One trial of a user's algorithm, with all that it says checked."""

    def __init__(self, trial: Trial, name: str, k: int, means: Floats) -> None:
        if not inspect.isgenerator(trial):
            raise TypeError(f"{name}.play must yield a Request for each round, but has no yield")
        self._trial, self._name, self._k, self._means = trial, name, k, means
        self._sums, self._counts = np.zeros(means.size), np.zeros(means.size)
        self.arms: Ids = _NO_ARMS
        self.pulls: Floats = _NO_PULLS
        self.chosen: Ids = _NO_ARMS
        self._resume(None)

    def hear(self, sums: Floats) -> None:
        """Pass on the sums of `arms`. No sums mean that a limit has stopped the trial."""
        if sums.size == 0:
            self.arms, self.pulls = _NO_ARMS, _NO_PULLS
            self._trial.close()
            return
        self._sums[self.arms] += sums
        self._counts[self.arms] += self.pulls
        self._means[self.arms] = self._sums[self.arms] / self._counts[self.arms]
        reply = np.zeros(self._pulled.size)
        reply[self._pulled] = sums
        self._resume(reply)

    def _resume(self, reply: Any) -> None:
        try:
            request = self._trial.send(reply)
        except StopIteration as end:
            self._read("returned a bad answer", self._read_answer, end.value)
        else:
            self._read("yielded a bad request", self._read_request, request)

    def _read(self, fault: str, reader: Callable[[Any], None], said: object) -> None:
        try:
            reader(said)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self._name}.play {fault}: {error}") from None

    def _read_request(self, request: object) -> None:
        if not isinstance(request, Request):
            raise TypeError(f"it must be a fastbandit.Request(arms, pulls), got {request!r:.80}")
        arms = checks.distinct_arms("arms", request.arms, self._means.size)
        pulls = checks.pull_counts(request.pulls, arms.size, checks.MOST_PULLS)
        self._pulled = pulls > 0
        if not self._pulled.any():
            raise ValueError("it must pull at least one arm at least once")
        self.arms, self.pulls = arms[self._pulled], pulls[self._pulled]

    def _read_answer(self, answer: Any) -> None:
        if answer is None:
            raise TypeError(f"it must be k = {self._k} indices of arms, got None")
        self.chosen = checks.distinct_arms("arms", np.atleast_1d(answer), self._means.size)
        if self.chosen.size != self._k:
            raise ValueError(f"it must have k = {self._k} arms, got {self.chosen.size}")
        self.arms, self.pulls = _NO_ARMS, _NO_PULLS


def _stacked(n: int, lists: list[Ids]) -> ArmSets:
    return ArmSets(n, offsets_of(np.array([arms.size for arms in lists])), np.concatenate(lists))


def play_trials(
    play: Callable[[int, np.random.Generator], Trial], name: str, k: int, batch: Batch
) -> Play[Scores]:
    """Run `play` for each trial, in step. Estimates and guesses use all of an arm's pulls."""
    means = np.full((batch.everyone.trials, batch.n), UNKNOWN)
    seeds = substreams(batch.streams, Purpose.USER).tolist()
    players = [
        _Player(play(batch.n, np.random.Generator(np.random.PCG64(seed))), name, k, row)
        for seed, row in zip(seeds, means, strict=True)
    ]
    ties = substreams(batch.streams, Purpose.TIES)
    while asked := _stacked(batch.n, [player.arms for player in players]):
        sweep = Sweep(asked, np.concatenate([player.pulls for player in players]), by_arm=True)
        guess = batch.everyone.scored(batch.scale.to_unit(means.ravel()), ties)
        (answer,) = yield RoundRequest([sweep], [guess])
        offsets = answer.sums.offsets.tolist()
        for trial in np.flatnonzero(asked.sizes).tolist():
            players[trial].hear(answer.sums.values[offsets[trial] : offsets[trial + 1]])
    chosen = _stacked(batch.n, [player.chosen for player in players])
    estimates = means[chosen.spread(np.arange(chosen.trials)), chosen.arms]
    return chosen.scored(batch.scale.to_unit(estimates), ties)
