"""What a round would cost each trial, counted exactly."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbandit import checks
from fastbandit.kernels.runtime.types import Array, Counts, Flags
from fastbandit.protocol.rounds import Sweep


class RoundCost(NamedTuple):
    """What a round would cost each trial."""

    arms: Counts
    pulls: Counts
    impossible: Flags
    """Where it would pass the library's own limits. `pulls` is then 0."""


def cost_of(sweeps: Sequence[Sweep], spent: Counts) -> RoundCost:
    """The cost of these sweeps, for trials that have `spent` so many pulls."""
    arms = np.zeros(spent.size, dtype=np.int64)
    pulls: Array = np.zeros(spent.size)
    for sweep in sweeps:
        sizes = sweep.arms.sizes
        arms += sizes
        if sweep.by_arm:
            pulling = sizes > 0
            pulls[pulling] += np.add.reduceat(sweep.pulls, sweep.arms.offsets[:-1][pulling])
        else:
            pulls += sizes * np.minimum(sweep.pulls, 2.0 * checks.MOST_PULLS_OF_AN_ARM)
    impossible = np.zeros(spent.size, dtype=bool)
    if pulls.max() <= checks.MOST_PULLS_OF_AN_ARM and spent.max() <= checks.MOST_PULLS // 2:
        return RoundCost(arms, pulls.astype(np.int64), impossible)
    exact = (pulls <= checks.MOST_PULLS_OF_AN_ARM) & (spent <= checks.MOST_PULLS // 2)
    costs = np.where(exact, pulls, 0).astype(np.int64)
    for trial in np.flatnonzero(~exact).tolist():  # Floats round here, and int64 may overflow.
        cost = _exact_cost(sweeps, trial)
        if cost is None or cost > checks.MOST_PULLS - int(spent[trial]):
            impossible[trial] = True
        else:
            costs[trial] = cost
    return RoundCost(arms, costs, impossible)


def _exact_cost(sweeps: Sequence[Sweep], trial: int) -> int | None:
    """One trial's pulls as a Python integer, or None if an arm would get too many."""
    cost = 0
    for sweep in sweeps:
        start, stop = sweep.arms.offsets[trial : trial + 2].tolist()
        if start < stop:
            counts = sweep.pulls[start:stop] if sweep.by_arm else sweep.pulls[trial : trial + 1]
            if counts.max() > checks.MOST_PULLS_OF_AN_ARM:
                return None
            cost += sum(map(int, counts.tolist())) * (1 if sweep.by_arm else stop - start)
    return cost
