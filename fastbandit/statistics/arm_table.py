"""The per-arm table: the pulls and the sum of every arm so far, for each trial of a batch."""

import numpy as np

from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Words
from fastbandit.kernels.statistics.totals import PullRound, Totals, add_to_totals, drop_lowest
from fastbandit.protocol.rounds import Answer, Sweep, Units
from fastbandit.protocol.sets import UNKNOWN, ArmSets, PerTrial, Scores


class ArmTable:
    """Each arm's total pulls and reward sum in each trial, in the units of the rewards added."""

    def __init__(self, everyone: ArmSets, streams: Words) -> None:
        self.arms = self._everyone = everyone
        self.totals = Totals.zeros(everyone.entries)
        self.withdrawn: Flags = np.zeros(everyone.entries, dtype=bool)
        """Flags the arms that could not be pulled. They keep their totals, and rank last."""
        self.streams = streams
        """Each trial's random seed for breaking ties between equal means."""
        self.units = Units()

    def add(self, answer: Answer) -> None:
        """Add a round's pulls and sums. The table must have every arm of the round."""
        sweep, sums, self.units = answer.sweep, answer.sums.values, answer.units
        if answer.withdrawn is not None:
            self.withdrawn |= self.arms.within(sweep.arms.keep(answer.withdrawn))
            sums = np.where(answer.withdrawn, 0.0, sums)
            sweep = Sweep(sweep.arms, sweep.column * ~answer.withdrawn, by_arm=True)
        self.add_sums(sweep, sums)

    def add_round(self, answer: Answer) -> None:
        """Add a round's rewards, adopt its tie-breaking seeds, and drop stopped trials."""
        self.add(answer)
        self.streams = answer.sums.streams
        if np.count_nonzero(answer.stopped):
            self.keep(self.arms.where(~answer.stopped))

    def add_sums(self, sweep: Sweep, sums: Floats) -> None:
        """Add the pull counts in `sweep`, and a reward sum for each of its (trial, arm) pairs."""
        held, arms, pulls = self.arms, sweep.arms, sweep.column
        if arms is held:
            np.add(self.totals.pulls, pulls, out=self.totals.pulls)
            np.add(self.totals.sums, sums, out=self.totals.sums)
        elif held is self._everyone:
            rows = Totals(*(column.reshape(held.trials, -1) for column in self.totals))
            add_to_totals(PullRound(arms.offsets, arms.column, pulls, sums, self.streams), rows)
        else:
            keys = held.spread(np.arange(held.trials)) * held.n + held.column
            wanted = arms.spread(np.arange(held.trials)) * held.n + arms.column
            order = keys.argsort()
            entries = order[np.searchsorted(keys, wanted, sorter=order)]
            self.totals.add_at(entries, Totals(pulls, sums))

    def keep(self, arms: ArmSets) -> None:
        """Drop from each trial's table every arm that is not in `arms`."""
        entries = np.flatnonzero(self.arms.within(arms))
        self.arms, self.totals = self.arms.take(entries), self.totals.take(entries)
        self.withdrawn = self.withdrawn[entries]

    def keep_best(self, count: int) -> None:
        """Drop all but each trial's best `count` arms. All arms must have equal pulls."""
        held, (pulls, sums) = self.arms, self.totals
        if np.count_nonzero(self.withdrawn):
            self.keep(self.top(count))
            return
        if held.entries == held.trials * (count + 1) and (held.sizes == count + 1).all():
            arms = np.empty(held.entries - held.trials, dtype=np.int32)
            drop_lowest(held.offsets, held.arms, sums, self.streams, arms)
            self.arms = ArmSets(held.n, np.arange(held.trials + 1) * count, arms)
        else:
            best = held.scored(sums, self.streams).top(count)
            self.arms, sums = best.without_scores(), best.values
        kept = slice(self.arms.entries)
        self.totals, self.withdrawn = Totals(pulls[kept], sums[kept]), self.withdrawn[kept]

    def means(self, of: ArmSets | None = None) -> Scores:
        """The standardised means of all arms, or `of` some. An unpulled arm has minus infinity."""
        entries: Counts | slice = slice(None)
        arms = self.arms
        if of is not None:
            entries = np.flatnonzero(arms.within(of)) if of else np.empty(0, dtype=np.int64)
            arms = arms.take(entries)
        means = self.totals.take(entries).means(UNKNOWN)
        means[self.withdrawn[entries]] = UNKNOWN
        return arms.scored(self.units.to_standard(means), self.streams)

    def top(self, counts: PerTrial) -> Scores:
        """Each trial's `counts` arms with the best means."""
        return self.means().top(counts)

    def allocation(self) -> Counts:
        """(trials, n) each arm's pulls. The table must have all arms."""
        return self.totals.pulls.astype(np.int64).reshape(self.arms.trials, -1)
