"""Successive Rejects drops one arm per phase, on a fixed budget (Audibert et al., 2010)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from fastbandit.algorithms.fixed_budget.budget import FixedBudget
from fastbandit.algorithms.halving.loops import follow_pooled
from fastbandit.contract.procedures import Batch
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.protocol.rounds import Play, pull
from fastbandit.protocol.sets import Scores
from fastbandit.statistics.arm_table import ArmTable


@dataclass(frozen=True, kw_only=True)
class SuccessiveRejects(FixedBudget):
    """Spend a fixed budget in n - 1 phases, dropping one arm after each (Audibert et al., 2010).

    For k > 1 it is Successive Accepts and Rejects (Bubeck, Wang and Viswanathan, 2013). It has no
    guarantee. A phase that adds no pull does not count as a round.

    Args:
        k: How many arms to choose.
        budget: The most pulls to use, which must be more than the number of arms.

    Raises:
        ValueError: If k or budget is out of range.

    >>> import fastbandit as fb
    >>> result = fb.run(SuccessiveRejects(budget=1000), fb.Bernoulli([0.3, 0.7, 0.5]), rng=0)
    >>> result.selected.tolist(), [tuple(round) for round in result.history]
    ([1], [(3, 750), (2, 248)])
    """

    def _least_budget(self, n: int) -> int:
        return n + 1

    def _schedule(self, n: int) -> Iterator[tuple[float, int]]:
        """Each round's new pulls of an arm, and how many arms are left before the next round."""
        sizes = np.arange(n, 1, -1)
        totals = np.ceil((self.budget - n) / ((0.5 + (1 / sizes).sum()) * sizes))
        new_pulls = np.diff(totals, prepend=0)
        phases = np.flatnonzero(new_pulls)
        return zip(new_pulls[phases].tolist(), [*sizes[phases[1:]].tolist(), 1], strict=True)

    def _spend(self, batch: Batch) -> Play[Scores]:
        play = follow_pooled if self.k == 1 else self._accepts_and_rejects
        return play(batch, self._schedule(batch.n))

    def _accepts_and_rejects(
        self, batch: Batch, schedule: Iterable[tuple[float, int]]
    ) -> Play[Scores]:
        table, accepted = ArmTable(batch.everyone, batch.streams), batch.nobody
        size, places = batch.n, self.k - accepted.sizes
        for pulls, kept in schedule:
            table.add_round((yield from pull(table.arms, pulls, [accepted, table])))
            means, accepts = table.means(), np.zeros_like(places)
            running, rows = means.sizes > 0, means.values.reshape(-1, size)
            accepts[running] = _accepts_among(rows, places[running], size - kept)
            accepted = accepted | means.top(accepts)
            rest = means.top(kept + accepts) - accepted

            size, places = kept, places - accepts
            accepted = accepted | rest.where(rest.sizes == places)
            table.keep(rest.where((places > 0) & (places < rest.sizes)))
            if not table.arms:
                break
        return accepted


def _accepts_among(means: Floats, places: Counts, decisions: int) -> Counts:
    """How many of each trial's next `decisions` accept an arm, when no pulls come between them.

    Each decision takes the arm whose mean is furthest from the other side of the best `places`,
    and a tie rejects. Those distances stay the same, so the i-th best arm is accepted if it is
    further than the arm that would be rejected in its stead. `means` has a row for each trial.
    """
    ranked, trials = np.sort(means)[:, ::-1], np.arange(len(means))
    last_in, first_out = ranked[trials, places - 1, None], ranked[trials, places, None]
    with np.errstate(invalid="ignore"):  # A withdrawn arm's mean is minus infinity.
        is_accepted = ranked[:, :decisions] - first_out > last_in - ranked[:, -decisions:]
    return np.maximum(is_accepted.sum(axis=1), decisions - (means.shape[1] - places))
