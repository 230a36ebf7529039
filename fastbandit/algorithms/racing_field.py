"""Racing's books: the sum, the step and the confidence interval of every arm that still counts."""

import numpy as np

from fastbandit.algorithms.racing_grid import Grid
from fastbandit.kernels.bounds import empty_memo, tighten
from fastbandit.kernels.types import Array, Flags, Floats
from fastbandit.protocol.batch import Batch
from fastbandit.protocol.rounds import Answer, Sweep
from fastbandit.protocol.scale import UNIT
from fastbandit.protocol.sets import ArmSets, Scores


class Field:
    """Columns over `arms`. An arm that is not `live` has retired, and keeps its interval."""

    def __init__(self, batch: Batch, grid: Grid) -> None:
        entries = batch.everyone.entries
        self.arms: ArmSets = batch.everyone
        self.live = np.ones(entries, dtype=bool)
        self._grid, self._memo, self._streams = grid, empty_memo(), batch.streams
        self._totals = np.append(grid.pulls, 0.0)  # Step -1 comes before any pull.
        self._steps: Array = np.full(entries, -1, dtype=np.int16)
        self._sums, self._lower, self._upper = (
            np.zeros(entries),
            np.zeros(entries),
            np.ones(entries),
        )

    def sweep_to(self, targets: Array) -> Sweep:
        """The sweep that takes each live arm to its target step, unless it is there or past it."""
        self._due = self.live & (self._steps < targets)
        before, self._steps = self._steps, np.where(self._due, targets, self._steps)
        if before.max() < 0:
            sweep = Sweep.of(self.arms, self._totals[0])
        else:
            due = np.flatnonzero(self._due)
            pulls = self._totals[targets[due]] - self._totals[before[due]]
            sweep = Sweep(self.arms.take(due), pulls, by_arm=True)
        self._asking = sweep.arms.sizes > 0
        return sweep

    def record(self, answer: Answer) -> None:
        """Add the rewards of the last sweep, and narrow those arms' intervals."""
        stopped = self._asking & (answer.sums.sizes == 0)
        if stopped.any():
            (self._due,) = self.keep(self.arms.spread(~stopped), self._due)
        gains = answer.sums.values
        if answer.scale != UNIT:
            gains = (gains - answer.scale.low * answer.sweep.column) / answer.scale.span
        books = self._sums, self._lower, self._upper
        tighten(self._due, gains, self._steps, *self._grid, self._memo, *books)
        self._streams = answer.sums.streams

    def keep(self, wanted: Flags, *columns: Array) -> list[Array]:
        """Forget the other entries. Return the caller's `columns` without them too."""
        entries = np.flatnonzero(wanted)
        if entries.size == wanted.size:
            return list(columns)
        self.arms = self.arms.take(entries)
        self.live, self._steps = self.live[entries], self._steps[entries]
        self._sums = self._sums[entries]
        self._lower = self._lower[entries]
        self._upper = self._upper[entries]
        return [column[entries] for column in columns]

    def may_exceed(self, bars: Floats) -> Flags:
        """Which entries have an upper bound above their trial's bar."""
        return self._upper > self.arms.spread(bars)

    def lower(self) -> Scores:
        """The lower bounds."""
        return self.arms.scored(self._lower, self._streams)

    def upper(self) -> Scores:
        """The upper bounds."""
        return self.arms.scored(self._upper, self._streams)

    def means(self) -> Scores:
        """The means over all pulls so far."""
        return self.arms.scored(self._sums / self._totals[self._steps], self._streams)
