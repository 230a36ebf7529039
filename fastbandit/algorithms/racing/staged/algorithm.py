"""Racing: rounds of tests, then a fixed-sample selection. The guarantee rests on this file."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

from fastbandit import checks
from fastbandit.algorithms.racing import wealth
from fastbandit.algorithms.racing.allocation import RoundOptions
from fastbandit.algorithms.racing.base import play
from fastbandit.algorithms.racing.on_items import ItemRace, LiveItemRace
from fastbandit.algorithms.racing.staged.design import Design
from fastbandit.algorithms.racing.staged.race import RACES
from fastbandit.algorithms.racing.staged.verdicts import StagedSetting
from fastbandit.contract import guarantees
from fastbandit.contract.algorithm import FixedConfidence, RoundAlgorithm
from fastbandit.contract.certificates import IN_STAGES, WITHIN_ROUNDS
from fastbandit.contract.procedures import Batch, Goal, LiveBatch, Procedure, RoundProcedure
from fastbandit.protocol.items import ENDLESS
from fastbandit.protocol.rounds import Play
from fastbandit.protocol.sets import Scores
from fastbandit.statistics.rewards import RewardModel


@dataclass(frozen=True, kw_only=True)
class Racing(FixedConfidence, RoundAlgorithm):
    """Find the top k in at most `rounds` rounds. One round is the classical fixed-sample design.

    With probability 1 - delta, the i-th best chosen mean is within epsilon of the i-th best mean.
    If means change between rounds but keep their order, that holds of the last round's. On real
    arms it takes any pulls that do not depend on their round's rewards, and promises the greater
    of epsilon and what those pulls can prove. Shared items must be finite if `rounds` is given.

    Args:
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units. 0 asks for the exact top k.
        delta: The allowed probability of a wrong answer, at most 1/2.
        rounds: The most rounds to use, if there is a limit. It needs epsilon > 0.
        schedule: Rising totals of pulls for each undecided arm, after each of the first rounds.
            Later rounds are planned from the data, and the last is as large as it must be.

    Raises:
        ValueError: If a parameter is out of range, if `rounds` is given with epsilon = 0, or if
            `schedule` does not rise or has too many steps.

    >>> import fastbandit as fb
    >>> arms = fb.Bernoulli([0.50, 0.60, 0.10, 0.55])
    >>> fb.run(Racing(k=2, epsilon=0.01, delta=0.1, rounds=4), arms, rng=0).selected.tolist()
    [1, 3]
    >>> fb.run(Racing(epsilon=0.15, delta=0.1, rounds=1), arms, rng=0).history
    (RoundRecord(arms=4, pulls=268),)
    """

    revision: ClassVar[int] = 3
    k: int = 1
    epsilon: float
    delta: float
    rounds: int | None = None
    schedule: Sequence[int] | None = None
    _takes_shared_items: ClassVar[bool] = True
    _may_be_exact = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rounds and self.epsilon == 0:
            raise ValueError("rounds needs epsilon > 0: no fixed number of rounds can be exact")
        if self.schedule is not None:
            self._store(schedule=_checked_schedule(self.schedule, self.rounds))

    def _design(self, n: int, rewards: RewardModel) -> Design:
        setting = StagedSetting.of(self.epsilon, rewards)
        return Design(n, self.k, self.delta, self.rounds, tuple(self.schedule or ()), setting)

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        if not batch.rewards.items:
            return play(RACES[type(batch)](batch, self._design(batch.n, batch.rewards)))
        kind = LiveItemRace if isinstance(batch, LiveBatch) else ItemRace
        options = RoundOptions(self.rounds, schedule=self.schedule or ())
        return play(kind(batch, guarantees.Promise(self.k, self.epsilon, self.delta), options))

    def _most_pulls(self, n: int, rewards: RewardModel, has_earlier_data: bool) -> int | None:
        if rewards.items is not None or self.k == n:
            return super()._most_pulls(n, rewards, has_earlier_data)
        return self._design(n, rewards).most_pulls(has_earlier_data)

    def _check_against(self, n: int, rewards: RewardModel) -> None:
        super()._check_against(n, rewards)
        if rewards.items is not None:
            wealth.check_pairs("On shared items, Racing", n, self.k)
        if rewards.items == ENDLESS and self.rounds:
            raise ValueError(
                "rounds needs a finite set of items, as the last round takes all that are left; "
                "give the items, or leave rounds out"
            )

    def _procedure(self, goal: Goal, compiled: bool) -> Procedure:  # noqa: ARG002
        if not goal.on_items:
            return RoundProcedure(goal, self._play_batch, certificate=IN_STAGES)
        most = wealth.most_trials(goal.n, goal.k)
        return RoundProcedure(goal, self._play_batch, most_trials=most, certificate=WITHIN_ROUNDS)


def _checked_schedule(schedule: object, rounds: int | None) -> tuple[int, ...]:
    steps = tuple(map(int, checks.wholes("schedule", schedule, 1, checks.MOST_PULLS)))
    if any(later <= earlier for earlier, later in pairwise(steps)):
        raise ValueError(f"schedule must rise, as it counts all pulls so far, got {list(steps)}")
    most = (rounds or checks.MOST_PLANNED_ROUNDS) - 1
    if len(steps) > most:
        raise ValueError(f"schedule must have at most {most} step(s) here, got {len(steps)}")
    return steps
