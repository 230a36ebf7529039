"""`Source`, which supplies the rewards that a batch of trials requests in each round."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastbandit.kernels.runtime.types import Array, Counts, Floats, Words
from fastbandit.kernels.sampling.laws import Law, draw_next_sums
from fastbandit.protocol.rounds import Answer, SeededRequest, Sweep
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.gaps import ItemScores, Observed
from fastbandit.statistics.rewards import RewardModel

ScoreTable: TypeAlias = Callable[[], dict[str, Array]]
"""A function that builds a run's table of scores on demand, with the columns name, item, reward."""


@dataclass(frozen=True)
class Resources:
    """The threads, cache and trial numbers that a reward simulator gets for a batch of trials."""

    threads: int = 1
    """How many threads may be used to draw one round's rewards."""
    plans: dict[Hashable, Any] = field(default_factory=dict)
    """A cache of plans for drawing only the likely top arms. A call's batches share it, as do equal
    calls on fixed arms."""
    trials: range = range(1)
    """The indices, within the whole simulation, of the trials in this batch."""
    check_in: Callable[[], None] = lambda: None
    """Raises if the job is to stop, and may start other threads. A long draw calls it often."""


class Source:
    """Supplies the rewards for one batch of trials.

    For precision, the reward model's `offset` is subtracted from every reward and mean it gives.
    """

    means: Floats | None = None
    """The arms' true means, if known: one row for all trials, or one row for each."""

    def answer(self, request: SeededRequest) -> list[Answer]:
        """Draw one round: the reward sums for each set of arms and pull counts in the request."""
        return [
            request.answer(sweep, self.draw(sweep, request.rewards)) for sweep in request.sweeps
        ]

    def draw(self, sweep: Sweep, streams: Words) -> Floats:
        """Draw the reward sum of each (trial, arm) pair in `sweep`, a set of arms with pull counts.

        A sum may depend only on the arm, its number of pulls and the trial's seed in `streams`.
        """
        raise NotImplementedError

    def law(self) -> Law:
        """The rewards' distribution as arrays for compiled loops. Only some arms provide it."""
        raise NotImplementedError

    def observed(self, run: "PlayedRun") -> Observed:
        """The data that a finished run saw, for confidence intervals on differences of means."""
        raise NotImplementedError

    def failed(self, run: "PlayedRun") -> Counts | None:  # noqa: ARG002
        """For each arm, how many of a run's rewards were substitutes for failed pulls, or None."""
        return None

    def scores(self, run: "PlayedRun") -> ScoreTable | None:  # noqa: ARG002
        """The table of a run's score for each arm and item, or None if arms share no items."""
        return None


class NumberedSource(Source):
    """Draws rewards by each arm's pull number, so compiled and Python runs get the same ones."""

    def __init__(self, law: Law, streams: Words, n: int) -> None:
        self._law, self._streams = law, substreams(streams, Purpose.PULLS)
        self._pulled = np.zeros((streams.size, n), dtype=np.int64)

    def draw(self, sweep: Sweep, streams: Words) -> Floats:  # noqa: ARG002
        """Draw each requested (trial, arm) pair's reward sum, seeded by its earlier pull count."""
        sums, trials = np.empty(sweep.arms.entries), sweep.arms.spread(np.arange(len(self._pulled)))
        draw_next_sums(
            self._law, self._streams, self._pulled, trials, sweep.arms.column, sweep.column, sums
        )
        return sums


class PlayedRun(NamedTuple):
    """The details of a finished run that are needed to rebuild the rewards that it observed."""

    names: tuple[str, ...] | None
    rewards: RewardModel
    pooled_at: float | None
    """The run's error probability, if its rounds must be pooled to compare arms, or else None."""
    pulls: Counts | None
    """How many items each arm was scored on, or None if the arms share no items."""
    items_by_round: list[int]

    def on_items(self, scores: Sequence[Floats]) -> ItemScores:
        """Package a run's scores on test items, given each arm's rewards in the order scored."""
        assert self.pulls is not None
        totals = np.cumsum([0, *self.items_by_round])
        return ItemScores(self.rewards, scores, np.searchsorted(totals, self.pulls))
