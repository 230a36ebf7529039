"""The per-arm table: the pulls and the sum of every arm so far, for each trial of a batch."""

import numpy as np

from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Words
from fastbandit.kernels.statistics import totals
from fastbandit.protocol.rounds import Answer, Sweep, Units
from fastbandit.protocol.sets import UNKNOWN, ArmSets, PerTrial, Scores


class ArmTable:
    """Columns over the entries of `arms`. Sums are in the units of the answers that it is given."""

    def __init__(self, arms: ArmSets, streams: Words) -> None:
        self.arms = arms
        self.pulls: Floats = np.zeros(arms.entries)
        self.sums: Floats = np.zeros(arms.entries)
        self.withdrawn: Flags = np.zeros(arms.entries, dtype=bool)
        """Entries that could not be pulled. They keep their totals, and rank last."""
        self.streams = streams
        """Breaks each trial's ties."""
        self.units = Units()
        in_order = arms.arms.size == arms.n and bool((arms.arms[1:] > arms.arms[:-1]).all())
        self._in_order = arms if in_order else None

    def add(self, answer: Answer) -> None:
        """Count a round. The table must have all of its arms."""
        sweep, sums, self.units = answer.sweep, answer.sums.values, answer.units
        if answer.withdrawn is not None:
            self.withdraw(sweep.arms.keep(answer.withdrawn))
            sums = np.where(answer.withdrawn, 0.0, sums)
            sweep = Sweep(sweep.arms, sweep.column * ~answer.withdrawn, by_arm=True)
        self.add_sums(sweep, sums)

    def add_round(self, answer: Answer) -> None:
        """As `add`, but also take the round's ties, and forget the trials that have stopped."""
        self.add(answer)
        self.streams = answer.sums.streams
        if answer.stopped.any():
            self.keep(self.arms.where(~answer.stopped))

    def add_sums(self, sweep: Sweep, sums: Floats) -> None:
        """Count a sweep's pulls, and a sum for each of its entries."""
        own, other = self.arms, sweep.arms
        placed = own is self._in_order and own.entries == own.n * own.trials
        totals.add_round(
            own.offsets, own.arms, self.pulls, self.sums,
            other.offsets, other.arms, sweep.pulls, sweep.by_arm, sums,
            own.arms if placed else np.empty(own.n, dtype=np.int32), placed,
        )  # fmt: skip

    def withdraw(self, arms: ArmSets) -> None:
        """Rank these arms last from now on."""
        self.withdrawn |= self.arms.within(arms)

    def keep(self, arms: ArmSets) -> None:
        """Forget all other arms."""
        entries = np.flatnonzero(self.arms.within(arms))
        self.arms, self.withdrawn = self.arms.take(entries), self.withdrawn[entries]
        self.pulls, self.sums = self.pulls[entries], self.sums[entries]

    def keep_best(self, count: int) -> None:
        """Forget all but each trial's best `count` arms. A trial's arms must have equal pulls."""
        own, sizes = self.arms, self.arms.sizes
        if self.withdrawn.any() or not (sizes == count + 1).all():
            self.keep(self.top(count))
            return
        kept = slice(own.entries - own.trials)
        arms = np.empty(kept.stop, dtype=np.int32)
        totals.drop_lowest(own.offsets, own.arms, self.pulls, self.sums, self.streams, arms)
        self.arms = ArmSets(own.n, np.arange(own.trials + 1) * count, arms)
        self.pulls = self.pulls[kept]
        self.sums = self.sums[kept]
        self.withdrawn = self.withdrawn[kept]

    def means(self, of: ArmSets | None = None) -> Scores:
        """The means in standard units, of all arms or of some. Without pulls, it is `UNKNOWN`."""
        entries: Counts | slice = slice(None)
        arms = self.arms
        if of is not None:
            entries = np.flatnonzero(arms.within(of)) if of else np.empty(0, dtype=np.int64)
            arms = arms.take(entries)
        pulls, means = self.pulls[entries], np.full(arms.entries, UNKNOWN)
        known = (pulls > 0) & ~self.withdrawn[entries]
        np.divide(self.sums[entries], pulls, out=means, where=known)
        return arms.scored(self.units.to_standard(means), self.streams)

    def top(self, counts: PerTrial) -> Scores:
        """Each trial's `counts` arms with the best means."""
        return self.means().top(counts)
