"""The cumulative pull counts at which Racing looks at its arms, fixed before any pull."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.racing.staged.passes import Grid

_FIRST_OPEN_STEP = 30
_OPEN_GROWTH = 3

# For 2, 3, and 4 or more rounds: the last step over each earlier one, counting back. The last step
# allows for the greatest variance, at a mean of 1/2, and a step near a fifteenth of it already
# settles rates of a few percent. The numbers come from a search over the benchmarks' instances.
_DIVISORS = {2: [40], 3: [15, 140], 4: [13, 64]}
_FURTHER_DIVISOR = 8.0


class GridInputs(NamedTuple):
    """What a grid depends on. Epsilon is in standard units."""

    n: int
    k: int
    epsilon: float
    delta: float

    def levels(self, weight: float) -> tuple[float, float]:
        """The levels (a, b) of upper and lower bounds, for a step with this share of delta."""
        share = weight * self.delta
        return math.log(2 * self.k / share), math.log(2 * self.n / share)

    def closing_pulls(self, weight: float) -> float:
        """Pulls after which, by Pinsker's inequality, no interval is wider than epsilon."""
        if self.epsilon == 0:
            return math.inf
        a, b = self.levels(weight)
        return math.ceil((math.sqrt(a) + math.sqrt(b)) ** 2 / (2 * self.epsilon**2))


def open_schedule(start: Sequence[int]) -> tuple[int, ...]:
    """Extend `start` geometrically, up to a step that the limit on pulls forbids."""
    steps = [0, *(start or [_FIRST_OPEN_STEP])]
    while steps[-1] - steps[-2] <= checks.MOST_PULLS_OF_AN_ARM:
        steps.append(steps[-1] * _OPEN_GROWTH)
    return tuple(steps[1:])


def limited_schedule(inputs: GridInputs, rounds: int) -> tuple[int, ...]:
    """The default steps before the last of `rounds`."""
    last = min(inputs.closing_pulls(1 / rounds), checks.MOST_PULLS)
    first = min(last, 4 * inputs.levels(1 / rounds)[1])
    steps, divisors = [], _DIVISORS[min(max(rounds, 2), 4)]
    for j in range(1, rounds):
        back = rounds - j
        fraction = _FURTHER_DIVISOR ** min(len(divisors) - back, 0) / divisors[:back][-1]
        # No step is so early that a geometric climb from `first` would pass it.
        climb = (j - 1) / (rounds - 1) if rounds > 2 else 0.5
        steps.append(max(last * fraction, first * (last / first) ** climb))
    return tuple(sorted({min(math.ceil(step), int(last)) for step in steps}))


def make_grid(inputs: GridInputs, rounds: int | None, schedule: Sequence[int]) -> Grid:
    """Follow `schedule` until a step closes every interval. The weights sum to at most 1."""
    steps: list[float] = [*schedule, math.inf] if rounds else list(open_schedule(schedule))
    rows: list[tuple[float, float, float]] = []
    for j, step in enumerate(steps, start=1):
        weight = 1 / rounds if rounds else 1 / (j * (j + 1))
        closing = inputs.closing_pulls(weight)
        rows.append((min(step, closing), *inputs.levels(weight)))
        if closing <= step:  # It never falls from one step to the next, so the grid rises.
            break
    return Grid(*np.array(rows, dtype=np.float64).T.copy())
