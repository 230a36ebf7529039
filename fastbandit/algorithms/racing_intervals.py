"""Racing's books: the sum, the step and the confidence interval of every arm that still counts."""

import numpy as np

from fastbandit.algorithms.batch import Batch
from fastbandit.algorithms.racing_grid import Grid
from fastbandit.kernels.runtime.types import Array, Flags, Floats
from fastbandit.kernels.statistics.bounds import empty_memo, tighten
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
        arms = self.arms.keep(self._due)
        before, after = self._steps[self._due], targets[self._due]
        np.copyto(self._steps, targets, where=self._due)
        if arms and np.ptp(before) == np.ptp(after) == 0:  # As always, unless arms run ahead.
            sweep = Sweep.of(arms, self._totals[after[0]] - self._totals[before[0]])
        else:
            sweep = Sweep(arms, self._totals[after] - self._totals[before], by_arm=True)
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
        if wanted.all():
            return list(columns)
        entries = np.flatnonzero(wanted)
        self.arms = self.arms.take(entries)
        self.live, self._steps = self.live[entries], self._steps[entries]
        columns = tuple(column[entries] for column in columns)
        # Positions are quicker than a mask, but when most entries stay they cost much memory.
        chooser: Array = wanted if 2 * entries.size > wanted.size else entries
        del entries
        self._sums = self._sums[chooser]
        self._lower = self._lower[chooser]
        self._upper = self._upper[chooser]
        return list(columns)

    def may_exceed(self, bars: Floats) -> Flags:
        """Which entries have an upper bound above their trial's bar."""
        return self._upper > self.arms.spread(bars)

    def lower(self) -> Scores:
        """The lower bounds."""
        return self.arms.scored(self._lower, self._streams)

    def highest_upper(self, among: Flags) -> Floats:
        """Each trial's highest upper bound among these entries, or minus infinity."""
        negated = np.negative(self._upper, out=np.full(among.size, np.inf), where=among)
        return -self.arms.scored(negated, self._streams).lowest()

    def means(self) -> Scores:
        """The means over all pulls so far."""
        pulls = self._totals[self._steps]
        return self.arms.scored(np.divide(self._sums, pulls, out=pulls), self._streams)
