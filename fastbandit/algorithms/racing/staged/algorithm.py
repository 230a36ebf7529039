"""Racing on KL confidence bounds, in batches, certified rank by rank."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import Self

from fastbandit import checks
from fastbandit.algorithms.racing.staged.grid import (
    GridInputs,
    limited_schedule,
    make_grid,
    open_schedule,
)
from fastbandit.algorithms.racing.staged.interval_table import opening_round
from fastbandit.contract import guarantees
from fastbandit.contract.algorithm import FixedConfidence, RoundAlgorithm
from fastbandit.contract.procedures import Batch
from fastbandit.protocol.rounds import Play
from fastbandit.protocol.sets import Scores
from fastbandit.statistics.rewards import RewardModel


@dataclass(frozen=True, kw_only=True)
class Racing(FixedConfidence, RoundAlgorithm):
    """Pull each arm only until its confidence interval settles its fate. The usual choice.

    With probability 1 - delta, the i-th best chosen mean is within epsilon of the i-th best mean.
    The bounds are those of KL-Racing (Kaufmann and Kalyanakrishnan, 2013).

    Args:
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units. 0 asks for the exact top k.
        delta: The chance of failure, at most 1/2.
        rounds: The most rounds to use, if there is a limit. It needs epsilon > 0.
        schedule: Rising totals of pulls for an arm after each round. With `rounds` they replace
            the steps before the last; without, they are the first steps.

    >>> import fastbandit as fb
    >>> arms = fb.Bernoulli([0.50, 0.60, 0.10, 0.55])
    >>> fb.run(Racing(k=2, epsilon=0.01, delta=0.1, rounds=4), arms, rng=0).selected.tolist()
    [1, 3]
    """

    k: int = 1
    epsilon: float
    delta: float
    rounds: int | None = None
    schedule: Sequence[int] | None = None
    _may_be_exact = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rounds is not None:
            self._store(rounds=guarantees.checked_rounds(self.rounds))
        if self.rounds and self.epsilon == 0:
            raise ValueError("rounds needs epsilon > 0: no fixed number of rounds can be exact")
        if self.schedule is not None:
            self._store(schedule=_checked_schedule(self.schedule, self.rounds))

    def _inputs(self, n: int, rewards: RewardModel) -> GridInputs:
        return GridInputs(n, self.k, self.epsilon / rewards.span, self.delta)

    def _schedule(self, inputs: GridInputs) -> tuple[int, ...]:
        if self.rounds is None:
            return open_schedule(self.schedule or ())
        if self.schedule is None:
            return limited_schedule(inputs, self.rounds)
        return tuple(self.schedule)

    def _resolved(self, n: int, rewards: RewardModel) -> Self:
        return replace(self, schedule=self._schedule(self._inputs(n, rewards)))

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        """The comments number the four steps of the manual."""
        inputs = self._inputs(batch.n, batch.rewards)
        grid = make_grid(inputs, self.rounds, self._schedule(inputs))
        # The leaders set the bar for all others, so in an exact race it pays to know them early.
        ahead = 2 if self.epsilon == 0 and self.k == 1 else 0
        chosen = batch.nobody
        table = yield from opening_round(batch, grid, self.k, inputs.epsilon)  # 1
        for next_step in count(1):
            certificate = table.certificate(self.k)  # 2
            done = certificate.holds(inputs.epsilon) | (next_step == grid.pulls.size)  # 3
            chosen = chosen | table.means(of=certificate.leading(table.arms, done))
            table.retire(certificate, inputs.epsilon, done)  # 4
            if not table.arms:
                break
            yield from table.bring_to(next_step, ahead)  # 1
        return chosen


def _checked_schedule(schedule: object, rounds: int | None) -> tuple[int, ...]:
    steps = tuple(map(int, checks.wholes("schedule", schedule, 1, checks.MOST_PULLS)))
    if any(later <= earlier for earlier, later in pairwise(steps)):
        raise ValueError(f"schedule must rise, as it counts all pulls so far, got {list(steps)}")
    most = (rounds or checks.MOST_PLANNED_ROUNDS) - 1
    if len(steps) > most:
        raise ValueError(f"schedule must have at most {most} step(s) here, got {len(steps)}")
    return steps
