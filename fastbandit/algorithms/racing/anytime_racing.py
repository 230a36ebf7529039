"""Racing on bounds that hold at all times, so that any allocation keeps the guarantee."""

import math
from dataclasses import dataclass
from itertools import count
from typing import ClassVar

import numpy as np

from fastbandit import checks
from fastbandit.contract import guarantees
from fastbandit.contract.algorithm import RoundAlgorithm
from fastbandit.contract.procedures import Batch, Goal, Procedure, RoundProcedure
from fastbandit.kernels.statistics.anytime_allocation import Pace
from fastbandit.kernels.statistics.anytime_racing import Race, plan_round, scratch_for
from fastbandit.protocol.rounds import Play, RoundRequest, Sweep
from fastbandit.protocol.sets import ArmSets, PerTrial, Scores
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.intervals import AnytimeBounds
from fastbandit.statistics.table import ArmTable

# From a search over the benchmarks' instances.
_PACE = Pace(
    first_pulls=11.0,
    least_growth=1.75,
    most_growth=2.6,
    shared_out=0.65,
    to_the_beaten=0.02,
    margin=1.2,
    leader_weight=0.6,
)


@dataclass(frozen=True, kw_only=True)
class AnytimeRacing(RoundAlgorithm):
    """Racing that plans each round from the data so far. It needs fewer pulls, and more rounds.

    With probability 1 - delta, the i-th best chosen mean is within epsilon of the i-th best mean.
    In a live experiment that holds whatever was really pulled: more than asked, fewer, or late.

    Args:
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units. 0 asks for the exact top k.
        delta: The chance of failure, at most 1/2.
        capacity: The most pulls to ask for in one round, if there is a limit.

    >>> import fastbandit as fb
    >>> arms = fb.Bernoulli([0.50, 0.60, 0.10, 0.55])
    >>> result = fb.run(AnytimeRacing(k=2, epsilon=0.01, delta=0.1, capacity=2000), arms, rng=0)
    >>> result.selected.tolist(), max(record.pulls for record in result.history)
    ([1, 3], 2000)
    """

    revision: ClassVar[int] = 2
    k: int = 1
    epsilon: float
    delta: float
    capacity: int | None = None

    def __post_init__(self) -> None:
        self._store(
            k=guarantees.checked_k(self.k),
            epsilon=checks.real("epsilon", self.epsilon, 0, ends="[)"),
            delta=guarantees.checked_delta(self.delta),
        )
        if self.capacity is not None:
            most = checks.MOST_PULLS_OF_AN_ARM
            self._store(capacity=checks.whole("capacity", self.capacity, 1, most))

    @property
    def guarantee(self) -> str:
        """What a finished run promises."""
        return guarantees.by_rank(self.k, self.epsilon, self.delta)

    def _procedure(self, goal: Goal, compiled: bool) -> Procedure:  # noqa: ARG002
        return RoundProcedure(goal, self._play_batch, takes_any_pulls=True, certificate="intervals")

    def _race(self, batch: Batch, after_a_withdrawal: bool) -> Race:
        question = self.k, batch.n, batch.rewards, self.epsilon, self.delta
        bounds = AnytimeBounds.for_top(*question, after_a_withdrawal)
        lower, upper = (lines.levels.mean() for lines in bounds.for_kernels[:2])
        return Race(
            batch.unit(self.epsilon), bounds.closing_pulls(), float(self.capacity or math.inf),
            bounds.for_kernels, _PACE._replace(leader_weight=_PACE.leader_weight * lower / upper),
            batch.standard_earlier(),
        )  # fmt: skip

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        table = _RaceTable(batch, self.k, self._race(batch, after_a_withdrawal=False))
        for round in count():
            sweep, may_end = table.next_sweep(), round >= batch.rounds_played
            if may_end and not sweep.arms:
                break
            (answer,) = yield RoundRequest([sweep], [table])
            if answer.withdrawn is not None and answer.withdrawn.any() != table.withdrawn.any():
                table.change_race(self._race(batch, after_a_withdrawal=True))
            table.add(answer.standardised())
            table.streams = answer.sums.streams
            table.ended = answer.stopped | (table.ended & may_end)
        return table.top(self.k)


class _RaceTable(ArmTable):
    """Every arm stays in it, so one that has fallen behind can come back."""

    def __init__(self, batch: Batch, k: int, race: Race) -> None:
        super().__init__(batch.everyone, substreams(batch.streams, Purpose.TIES))
        trials, entries = self.arms.trials, self.arms.entries
        self.ended = np.zeros(trials, dtype=bool)
        self._race, self._scratch = race, scratch_for(batch.n, k, trials)
        self._leaders = np.tile(np.arange(k, dtype=np.int32), trials)
        self._room = np.empty(entries + 1, dtype=np.int32), np.empty(entries + 1)
        self._is_opening = batch.earlier is None

    def change_race(self, race: Race) -> None:
        """Go on with other bounds, and forget those that were found."""
        self._race = race
        self._scratch = scratch_for(self.arms.n, self._scratch.best.size, self.arms.trials)

    def next_sweep(self) -> Sweep:
        """The next pulls of each trial in which a rival may still pass the leaders."""
        race, opening, self._is_opening = self._race, self._is_opening, False
        first = min(race.pace.first_pulls, race.closing_pulls)
        if opening and first * self.arms.n <= race.capacity:
            return Sweep.of(self.arms, first)
        offsets, (arms, pulls) = np.empty_like(self.arms.offsets), self._room
        plan_round(
            race, self.arms.arms, self.totals, self.withdrawn, self.streams, self._scratch,
            self.ended, self._leaders, offsets, arms, pulls,
        )  # fmt: skip
        listed = ArmSets(self.arms.n, offsets, arms[: offsets[-1]])
        return Sweep(listed, pulls[: offsets[-1]], by_arm=True)

    def top(self, counts: PerTrial) -> Scores:
        """The best of the k arms with the highest lower bounds, once any arm has been pulled."""
        return self.means_of_leaders(self._leaders).top(counts if self.totals.pulls.any() else 0)
