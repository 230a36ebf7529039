"""Racing on KL confidence bounds, in batches, certified rank by rank."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from fastbandit import checks
from fastbandit.algorithms import guarantees
from fastbandit.algorithms.base import Algorithm
from fastbandit.algorithms.batch import Batch
from fastbandit.algorithms.racing_grid import Problem, limited_schedule, make_grid, open_schedule
from fastbandit.algorithms.racing_intervals import Field
from fastbandit.protocol.rounds import Play, RoundRequest
from fastbandit.protocol.scale import Scale
from fastbandit.protocol.sets import Scores


@dataclass(frozen=True, kw_only=True)
class Racing(Algorithm):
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
    schedule: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        self._store(
            k=guarantees.checked_k(self.k),
            epsilon=checks.real("epsilon", self.epsilon, 0, ends="[)"),
            delta=guarantees.checked_delta(self.delta),
            rounds=None if self.rounds is None else guarantees.checked_rounds(self.rounds),
        )
        if self.rounds and self.epsilon == 0:
            raise ValueError("rounds needs epsilon > 0: no fixed number of rounds can be exact")
        if self.schedule is not None:
            self._store(schedule=_checked_schedule(self.schedule, self.rounds))

    @property
    def guarantee(self) -> str:
        """What a finished run promises."""
        return guarantees.by_rank(self.k, self.epsilon, self.delta)

    def _problem(self, n: int, scale: Scale) -> Problem:
        return Problem(n, self.k, self.epsilon / scale.span, self.delta)

    def _schedule(self, problem: Problem) -> tuple[int, ...]:
        if self.rounds is None:
            return open_schedule(self.schedule or ())
        return limited_schedule(problem, self.rounds) if self.schedule is None else self.schedule

    def _resolved(self, n: int, scale: Scale) -> Self:
        return replace(self, schedule=self._schedule(self._problem(n, scale)))

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        problem = self._problem(batch.n, batch.scale)
        grid = make_grid(problem, self.rounds, self._schedule(problem))
        last = grid.pulls.size - 1
        field = Field(batch, grid)
        chosen, guess = batch.nobody, [batch.nobody]
        for step in range(last + 1):
            targets = np.full(field.arms.entries, step, dtype=np.int16)
            if self.epsilon == 0 and self.k == 1 and step > 0:
                # The leaders set the bar for all others, so it pays to know them early.
                targets[field.arms.within(guess[0].keep(field.live).top(2))] = min(step + 2, last)
            field.record(*(yield RoundRequest([field.sweep_to(targets)], guess)))
            guess.clear()  # With millions of arms, every column that is let go counts.

            leaders = field.lower().top(self.k)
            bar = leaders.lowest() + problem.epsilon
            leads, hopeful = field.arms.within(leaders), field.may_exceed(bar)
            # The bar only rises, so an arm that neither leads nor may pass it is out for good.
            leads, hopeful = field.keep(leads | hopeful, leads, hopeful)

            rival = field.highest_upper(among=~leads)
            certain = field.lower().values > field.arms.spread(rival)
            field.live &= hopeful & ~certain
            ended = field.arms.spread((rival <= bar) | (step == last))
            if ended.any():
                chosen = chosen | field.means().keep(leads & ended)
            field.keep(~ended)
            if not field.arms:
                break
            guess.append(field.means())
        return chosen


def _checked_schedule(schedule: object, rounds: int | None) -> tuple[int, ...]:
    steps = tuple(map(int, checks.wholes("schedule", schedule, 1, checks.MOST_PULLS)))
    if any(later <= earlier for earlier, later in pairwise(steps)):
        raise ValueError(f"schedule must rise, as it counts all pulls so far, got {list(steps)}")
    most = (rounds or checks.MOST_PLANNED_ROUNDS) - 1
    if len(steps) > most:
        raise ValueError(f"schedule must have at most {most} step(s) here, got {len(steps)}")
    return steps
