"""An algorithm as the engine gets it: checked against its arms, in one of two forms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbandit.kernels.runtime.types import Counts, Floats, Words
from fastbandit.kernels.sampling.single_pulls import Law
from fastbandit.protocol.limits import Limits
from fastbandit.protocol.rounds import Play, Query
from fastbandit.protocol.sets import ArmSets, PerTrial, Scores
from fastbandit.statistics.intervals import AnytimeBounds
from fastbandit.statistics.rewards import RewardModel
from fastbandit.statistics.table import ArmTable


@dataclass(frozen=True, eq=False)
class Batch:
    """Trials that are played together. There is no true mean in here."""

    everyone: ArmSets
    rewards: RewardModel
    streams: Words

    @property
    def n(self) -> int:
        """The number of arms."""
        return self.everyone.n

    @property
    def nobody(self) -> Scores:
        """An empty set for each trial."""
        offsets = np.zeros_like(self.everyone.offsets)
        return Scores(self.n, offsets, np.empty(0, dtype=np.int32), np.empty(0), self.streams)

    def top_query(self, arms: ArmSets, counts: PerTrial) -> Query | None:
        """Declare that a sweep will be asked for its top, if it is an opening sweep of all arms."""
        return Query(int(np.max(counts))) if arms is self.everyone else None

    def unit(self, difference: float) -> float:
        """A difference between means, such as epsilon, in standard units."""
        return difference / self.rewards.span


class Goal(NamedTuple):
    """What counts as a correct answer."""

    n: int
    k: int
    epsilon: float
    """In the rewards' units."""
    each_rank: bool
    """If false, each chosen mean need only be within epsilon of the k-th best."""


@dataclass(frozen=True)
class RoundProcedure:
    """A generator that asks a source for each round."""

    goal: Goal
    play: Callable[[Batch], Play[Scores]]
    """Plays a batch with k < n, and returns k arms for each trial, with their means."""
    opaque: bool = False
    """Whether it is a user's code: of unknown speed, and silent on which arms it has ruled out."""
    most_trials: int = 1 << 13
    """In one batch."""
    anytime_bounds: Callable[[int, RewardModel], AnytimeBounds] | None = None
    """If it takes any pulls in place of those that it asked for: the bounds it stops on."""


class LoopJob(NamedTuple):
    """A batch with k < n, for a compiled loop."""

    batch: Batch
    law: Law
    limits: Limits
    history: bool
    checkpoint: Callable[[], None]
    """To be called every few moments. It raises if the run has been cancelled."""


class LoopOutcome(NamedTuple):
    """How the trials of a compiled loop ended."""

    table: ArmTable
    preference: Floats
    """A column over the table. Each trial's k highest are chosen."""
    pulls: Counts
    rounds: Counts
    status: NDArray[np.uint8]
    history: Counts | None = None
    """If it was asked for, a row of (trial, arms, pulls) for each round."""


@dataclass(frozen=True)
class LoopProcedure:
    """A compiled loop that draws its own rewards, as it has too many rounds to ask for each."""

    goal: Goal
    play: Callable[[LoopJob], LoopOutcome]
    most_trials: int = 1
    """In one batch."""
    pull_by_pull: bool = True
    """Whether its history is too long to keep unless it is asked for."""


Procedure = RoundProcedure | LoopProcedure
