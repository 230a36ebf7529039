"""Rounds and their answers, and the ways to combine algorithms that ask for them."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

import numpy as np

from fastbandit.kernels.runtime.types import Flags, Floats
from fastbandit.protocol.scale import UNIT, Scale
from fastbandit.protocol.sets import ArmSets, PerTrial, Scores

Returned = TypeVar("Returned")


@dataclass(frozen=True, eq=False)
class Sweep:
    """Arms to pull, and how often."""

    arms: ArmSets
    pulls: Floats
    """A whole number of at least 1 for each trial, or for each entry if `by_arm`."""
    by_arm: bool = False

    @staticmethod
    def of(arms: ArmSets, pulls: PerTrial) -> Sweep:
        """Pull each of a trial's arms equally often. The counts round up."""
        return Sweep(arms, np.ceil(arms.per_trial(pulls)))

    @property
    def column(self) -> Floats:
        """The pulls of each entry."""
        return self.pulls if self.by_arm else self.arms.spread(self.pulls)

    def where(self, trials: Flags) -> Sweep:
        """The part of the sweep that belongs to these trials."""
        pulls = self.pulls[self.arms.spread(trials)] if self.by_arm else self.pulls
        return Sweep(self.arms.where(trials), pulls, self.by_arm)


class Answer:
    """What a sweep gave. Its queries speak of empirical means on [0, 1].

    Ask for no more than you need: `top` and `at_least` let a simulator leave most arms undrawn.
    A sweep `by_arm` can be asked only for its `sums`.

    A trial that a limit has stopped is answered with an empty set, whatever it asked for, so an
    algorithm must take its next sets from its answers.
    """

    def __init__(self, sweep: Sweep, sums: Scores, scale: Scale) -> None:
        self.sweep = sweep
        self.scale = scale
        self._sums = sums

    @property
    def sums(self) -> Scores:
        """Every arm's sum in the rewards' own units, in the order of the sweep's entries."""
        return self._sums

    @property
    def held(self) -> int:
        """How many entries this answer keeps in memory."""
        return self.sweep.arms.entries

    def means(self) -> Scores:
        """Every arm's mean."""
        return self._as_means(self.sums)

    def of(self, arms: ArmSets) -> Scores:
        """The means of the given arms."""
        return self._as_means(self.sums.keep(self.sums.within(arms)))

    def top(self, counts: PerTrial) -> Scores:
        """Each trial's best `counts` arms."""
        return self._as_means(self._top_sums(counts))

    def at_least(self, bars: Floats) -> Scores:
        """The arms whose mean reaches their trial's bar."""
        return self._as_means(self._sums_at_least(self.scale.from_unit(bars) * self.sweep.pulls))

    def mirrored(self) -> Answer:
        """The answer that rewards of 1 - x would have given."""
        negated = self.sums.with_values(-self.sums.values)
        return Answer(self.sweep, negated, Scale(-self.scale.high, -self.scale.low))

    def _top_sums(self, counts: PerTrial) -> Scores:
        return self.sums.top(counts)

    def _sums_at_least(self, bars: Floats) -> Scores:
        return self.sums.at_least(bars)

    def _as_means(self, sums: Scores) -> Scores:
        means = sums.divided_by(self.sweep.pulls)
        return means if self.scale == UNIT else means.with_values(self.scale.to_unit(means.values))


Guess: TypeAlias = Sequence[Scores | Answer]
"""Rankings from which to take the best k so far: as many as possible from the first, and so on.

Together with the round's sweeps, they hold every arm that has not been ruled out.
"""


@dataclass(frozen=True, eq=False)
class RoundRequest:
    """Sweeps over disjoint arms, and what to return for a trial that may not have them."""

    sweeps: Sequence[Sweep]
    guess: Guess


Play: TypeAlias = Generator[RoundRequest, Sequence[Answer], Returned]


def pull(arms: ArmSets, pulls: PerTrial, guess: Guess) -> Play[Answer]:
    """Ask for a round of one sweep."""
    (answer,) = yield RoundRequest([Sweep.of(arms, pulls)], guess)
    return answer


def _relayed(
    play: Play[Returned],
    outward: Callable[[RoundRequest], RoundRequest],
    inward: Callable[[Answer], Answer],
) -> Play[Returned]:
    try:
        asked = next(play)
        while True:
            answers = yield outward(asked)
            asked = play.send([inward(answer) for answer in answers])
    except StopIteration as end:
        returned: Returned = end.value
        return returned


def subroutine(play: Play[Returned], guess: Guess) -> Play[Returned]:
    """Run `play` for a caller, whose guess stands in place of its own."""
    return _relayed(play, lambda asked: replace(asked, guess=guess), lambda answer: answer)


def mirrored(play: Play[Returned]) -> Play[Returned]:
    """Run `play` on rewards of 1 - x, so that it seeks the worst arms."""
    return _relayed(play, lambda asked: asked, Answer.mirrored)


def side_by_side(*plays: Play[Returned], guess: Guess) -> Play[list[Returned]]:
    """Run subroutines on disjoint arms, sharing their rounds.

    A caller that has no guess yet takes the answers to the first round for one.
    """
    asking: dict[int, RoundRequest] = {}
    returned: dict[int, Returned] = {}

    def resume(index: int, answers: Sequence[Answer] | None) -> None:
        try:
            asking[index] = next(plays[index]) if answers is None else plays[index].send(answers)
        except StopIteration as end:
            returned[index] = end.value
            asking.pop(index, None)

    for index in range(len(plays)):
        resume(index, None)
    while asking:
        heard = yield RoundRequest(
            [sweep for asked in asking.values() for sweep in asked.sweeps], guess
        )
        answers, guess = iter(heard), guess or heard
        for index, asked in list(asking.items()):
            resume(index, [next(answers) for _ in asked.sweeps])
    return [returned[index] for index in range(len(plays))]
