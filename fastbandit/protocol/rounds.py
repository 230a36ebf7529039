"""The types with which an algorithm requests a round of pulls, and receives the rewards."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats, Words
from fastbandit.protocol.sets import UNKNOWN, ArmSets, PerTrial, Scores


class Units(NamedTuple):
    """A reward x counts as (sign * x - zero) / span in *standard units*, where higher is better."""

    zero: float = 0.0
    span: float = 1.0
    sign: float = 1.0

    def to_standard(self, means: Floats) -> Floats:
        """Shift and scale means, already multiplied by `sign`, to standardised units."""
        return means if self.are_standard else (means - self.zero) / self.span

    def from_standard(self, means: Floats) -> Floats:
        """Undo the shift and scaling of standardised means. They stay multiplied by `sign`."""
        return means if self.are_standard else self.zero + means * self.span

    @property
    def are_standard(self) -> bool:
        """Whether rewards need no shift and no scaling to be in standardised units."""
        return self.zero == 0 and self.span == 1

    def mirrored(self) -> Units:
        """The conversion that maps a reward to 1 - v where this one maps it to v."""
        return Units(-(self.zero + self.span), self.span, -self.sign)


Returned = TypeVar("Returned")


class Query(NamedTuple):
    """Says which arms of a round will be looked at, so that a simulator may skip drawing others.

    It affects only speed: any arm's mean can still be asked for. Declare one only for a round of
    all arms that every trial is sure to request, before any reward has been looked at.
    """

    top: int
    """How many of the arms with the highest sample means the algorithm will look at."""
    bar: Callable[[Floats], Floats] | None = None
    """Maps the lowest mean of the `top` arms to a threshold. Arms that reach it are needed too."""


@dataclass(eq=False)
class Sweep:
    """The arms that each trial pulls in a round, and how often."""

    arms: ArmSets
    pulls: Floats
    """How often to pull each arm, at least once: a count per trial, or per arm if `by_arm`."""
    by_arm: bool = False
    query: Query | None = None

    def __post_init__(self) -> None:
        if self.pulls.size != (self.arms.entries if self.by_arm else self.arms.trials):
            raise ValueError("a round needs one count of pulls for each trial, or each pulled arm")

    @staticmethod
    def of(arms: ArmSets, pulls: PerTrial, query: Query | None = None) -> Sweep:
        """A request to pull each of a trial's `arms` equally often. Counts are rounded up."""
        return Sweep(arms, np.ceil(pulls, out=np.empty(arms.trials)), query=query)

    @property
    def column(self) -> Floats:
        """The requested pull count of each (trial, arm) pair, as a flat array."""
        return self.pulls if self.by_arm else self.arms.spread(self.pulls)

    @property
    def totals(self) -> Floats:
        """The total pulls requested in each trial. Past 2^53 they are rounded."""
        sizes = self.arms.sizes
        if not self.by_arm:
            return sizes * self.pulls
        totals, pulling = np.zeros(sizes.size), sizes > 0
        totals[pulling] = np.add.reduceat(self.pulls, self.arms.offsets[:-1][pulling])
        return totals

    def where(self, trials: Flags) -> Sweep:
        """The part of this request for pulls that belongs to the flagged trials."""
        pulls = self.pulls[self.arms.spread(trials)] if self.by_arm else self.pulls
        return Sweep(self.arms.where(trials), pulls, self.by_arm)


class Answer:
    """The rewards from pulling a set of arms in each trial. Methods use standardised means."""

    threads = 1
    """How many threads may share the search of one trial's many arms."""

    def __init__(
        self,
        sweep: Sweep,
        sums: Scores,
        units: Units,
        stopped: Flags,
        withdrawn: Flags | None = None,
    ) -> None:
        self.sweep, self.units, self._sums = sweep, units, sums
        self.stopped = stopped
        """Flags the trials that a limit has stopped. They get no rewards, whatever they
        requested."""
        self.withdrawn = withdrawn
        """Flags the (trial, arm) pairs that could not be pulled, or is None. They rank last."""

    @property
    def sums(self) -> Scores:
        """Each pulled arm's reward sum, negated when minimising, in the order requested."""
        return self._sums

    @property
    def held(self) -> int:
        """How many (trial, arm) reward sums this answer keeps in memory."""
        return self.sweep.arms.entries

    def means(self) -> Scores:
        """Each pulled arm's sample mean in this round, in standardised units."""
        if not self.sweep.by_arm:
            return self._as_means(self.sums)
        return self.sums.with_values(self.units.to_standard(self.sums.values / self.sweep.pulls))

    def of(self, arms: ArmSets) -> Scores:
        """The sample means in this round of only the given arms."""
        wanted = self.sums.within(arms)
        if self.sweep.by_arm:
            return self.means().keep(wanted)
        return self._as_means(self.sums.keep(wanted))

    def top(self, counts: PerTrial) -> Scores:
        """Each trial's `counts` arms with the highest sample means in this round."""
        if self.sweep.by_arm:
            return self.means().top(counts)
        return self._as_means(self._top_sums(counts))

    def at_least(self, bars: Floats) -> Scores:
        """The arms whose sample mean is at least their trial's threshold in `bars`."""
        if self.sweep.by_arm:
            return self.means().at_least(bars)
        sums = self.units.from_standard(bars) * self.sweep.pulls
        return self._as_means(self._sums_at_least(sums))

    def only_at_least(self, bars: Floats) -> Answer:
        """Keep arms with means of at least `bars`. It needs equal pulls, and none withdrawn."""
        sums = self._sums_at_least(self.units.from_standard(bars) * self.sweep.pulls)
        sweep = Sweep(sums.without_scores(), self.sweep.pulls)
        return Answer(sweep, sums, self.units, self.stopped)

    def standardised(self) -> Answer:
        """A copy of these rewards whose sums are shifted and scaled to standardised units."""
        if self.units.are_standard:
            return self
        sums = (self.sums.values - self.units.zero * self.sweep.column) / self.units.span
        return self._with_sums(sums, Units())

    def divided_by(self, divisors: Floats) -> Answer:
        """These rewards, with each trial's divided by its own positive number."""
        return self._with_sums(self.sums.divided_by(divisors).values, self.units)

    def mirrored(self) -> Answer:
        """These rewards with each x replaced by 1 - x, so that the worst arms look best."""
        return self._with_sums(-self.sums.values, self.units.mirrored())

    def _with_sums(self, sums: Floats, units: Units) -> Answer:
        answer = Answer(
            self.sweep, self.sums.with_values(sums), units, self.stopped, self.withdrawn
        )
        answer.threads = self.threads
        return answer

    def _top_sums(self, counts: PerTrial) -> Scores:
        return self.sums.top(counts, self.threads)

    def _sums_at_least(self, bars: Floats) -> Scores:
        return self.sums.at_least(bars)

    def _as_means(self, sums: Scores) -> Scores:
        means = sums.divided_by(self.sweep.pulls, self.threads)
        if self.units.are_standard:
            return means
        return means.with_values(self.units.to_standard(means.values))


class Ranking(Protocol):
    """Anything that can list each trial's best arms, such as scores or a round's rewards."""

    def top(self, counts: PerTrial) -> Scores:
        """Each trial's `counts` highest-ranked arms, with their scores."""


Guess: TypeAlias = Sequence[Ranking]
"""Rankings that give the best k arms if a run is stopped early: as many as possible from the first
ranking, and so on. An answer that may have any size is all of the first. With the arms that the
round pulls, they hold every arm that has not been ruled out."""


@dataclass(eq=False)
class RoundRequest:
    """One round's pulls, on disjoint sets of arms, and the best arms so far in case of a stop."""

    sweeps: Sequence[Sweep]
    guess: Guess
    share_beaten: Callable[[], Floats | None] = lambda: None
    """Returns each arm's fraction of the evidence needed to rule it out, or NaN if it leads."""


class SeededRequest(NamedTuple):
    """A round's pulls that fit the limits, with each trial's random seeds for rewards and ties."""

    sweeps: Sequence[Sweep]
    rewards: Words
    ties: Words
    units: Units
    stopped: Flags

    def answer(self, sweep: Sweep, sums: Floats, withdrawn: Flags | None = None) -> Answer:
        """Wrap the reward sums for one requested set of arms as an `Answer` for the algorithm."""
        if self.units.sign < 0:
            sums = -sums
        if withdrawn is not None:
            sums = np.where(withdrawn, UNKNOWN, sums)
        scores = sweep.arms.scored(sums, self.ties)
        return Answer(sweep, scores, self.units, self.stopped, withdrawn)


Play: TypeAlias = Generator[RoundRequest, Sequence[Answer], Returned]


def pull(arms: ArmSets, pulls: PerTrial, guess: Guess, query: Query | None = None) -> Play[Answer]:
    """Request one round of `pulls` of each arm, and return the rewards. Use with `yield from`."""
    (answer,) = yield RoundRequest([Sweep.of(arms, pulls, query)], guess)
    return answer


class FlatRequest:
    """A round's request as two flat arrays, of arms in ascending order and their pull counts."""

    def __init__(self, request: SeededRequest) -> None:
        self.seeded = request
        arms = np.concatenate([sweep.arms.column for sweep in request.sweeps])
        self._sorting = np.argsort(arms, kind="stable")
        pulls = np.concatenate([sweep.column for sweep in request.sweeps])
        self.arms: Counts = arms[self._sorting].astype(np.int64)
        self.pulls: Counts = pulls[self._sorting].astype(np.int64)

    def answers(self, sums: Floats, withdrawn: Flags | None = None) -> list[Answer]:
        """Split reward sums, in the order of `arms`, into an `Answer` per requested set of arms."""
        sweeps = self.seeded.sweeps
        missing = self._by_sweep(withdrawn) if withdrawn is not None else [None] * len(sweeps)
        return list(map(self.seeded.answer, sweeps, self._by_sweep(sums), missing))

    def _by_sweep(self, column: Array) -> list[Array]:
        unsorted = np.empty_like(column)
        unsorted[self._sorting] = column
        ends = np.cumsum([sweep.arms.entries for sweep in self.seeded.sweeps])
        return np.split(unsorted, ends[:-1])
