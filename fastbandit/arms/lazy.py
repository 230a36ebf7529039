"""A first round that draws only as many arms as its queries need."""

from collections.abc import Callable

import numpy as np

from fastbandit.arms.base import SeededRequest, Workspace
from fastbandit.arms.draws import draw_bernoulli
from fastbandit.arms.lazy_plan import Plan, make_plan
from fastbandit.kernels.runtime.types import Counts, Flags, Floats
from fastbandit.kernels.sampling import lazy
from fastbandit.protocol.rounds import Answer, Sweep
from fastbandit.protocol.scale import UNIT
from fastbandit.protocol.sets import ArmSets, PerTrial, Scores, offsets_of

_ENTRIES_AT_A_TIME = 1 << 19


class LazyAnswer(Answer):
    """The answer to an opening sweep of all arms, which every trial asks for and queries alike.

    The first query decides. If it is for a small top, a plan finds the arms that reach some count.
    A trial whose query needs more draws the rest, given that they fall short. Any other first
    query draws every arm. Either way, all queries see one and the same round.
    """

    def __init__(
        self, sweep: Sweep, means: Floats, order: SeededRequest, workspace: Workspace
    ) -> None:
        self.sweep, self.scale = sweep, UNIT
        self._means, self._order, self._workspace = means, order, workspace
        self._plan: Plan | None = None
        self._all: Scores | None = None

    @property
    def queried(self) -> bool:
        """Whether anything has been drawn."""
        return self._plan is not None or self._all is not None

    def settle(self) -> None:
        """Draw every arm, unless a query has already decided how the round is drawn."""
        if not self.queried:
            self._all = draw_bernoulli(self.sweep, self._means, self._order, self._workspace)

    @property
    def sums(self) -> Scores:
        """Every arm's sum."""
        self.settle()
        if self._all is None:
            self._all = self._completed(np.arange(self.sweep.arms.trials))
        return self._all

    @property
    def held(self) -> int:
        """How many entries this answer keeps in memory."""
        return self._drawn.entries if self._plan and self._all is None else super().held

    def _top_sums(self, counts: PerTrial) -> Scores:
        if not self.queried:
            self._start(int(np.max(counts)))
        if self._plan is None:
            return self.sums.top(counts)
        top = self._drawn.top(counts)
        short = (top.sizes < counts) | (top.lowest() < self._plan.watched)
        return self._mended(top, short, counts, Scores.top)

    def _sums_at_least(self, bars: Floats) -> Scores:
        if self._plan is None:
            return self.sums.at_least(bars)
        short = bars <= self._plan.watched - 1
        return self._mended(self._drawn.at_least(bars), short, bars, Scores.at_least)

    def _start(self, wanted: int) -> None:
        pulls, plans = float(self.sweep.pulls[0]), self._workspace.plans
        if (pulls, wanted) not in plans:
            plans[pulls, wanted] = make_plan(self._means[0], pulls, wanted, self._workspace)
        self._plan = plan = plans[pulls, wanted]
        if plan is not None:
            everyone = self.sweep.arms
            heavy = Sweep(ArmSets.shared(everyone.n, plan.heavy, everyone.trials), self.sweep.pulls)
            in_full = draw_bernoulli(heavy, self._means, self._order, self._workspace)
            self._drawn = in_full | self._hits(plan, pulls)

    def _hits(self, plan: Plan, pulls: float) -> Scores:
        streams = self._order.rewards
        offsets = np.empty(streams.size + 1, dtype=np.int64)
        room = int(1.1 * streams.size * plan.buckets[-1, lazy.END]) + 64
        while True:
            arms, sums = np.empty(room, dtype=np.int32), np.empty(room)
            if lazy.find_hits(plan.buckets, streams, offsets, arms, sums):
                break
            room *= 2
        arms, sums = arms[: offsets[-1]], sums[: offsets[-1]]
        lazy.draw_hits(offsets, streams, pulls, plan.order, self._means[0], arms, sums)
        return Scores(self.sweep.arms.n, offsets, arms, sums, self._order.ties)

    def _mended(
        self,
        found: Scores,
        short: Flags,
        arguments: PerTrial,
        query: Callable[[Scores, PerTrial], Scores],
    ) -> Scores:
        """Ask `query` again, of all arms, for the trials that are `short`, a few at a time."""
        trials = np.flatnonzero(short)
        if trials.size == 0:
            return found
        each, step = found.per_trial(arguments), max(1, _ENTRIES_AT_A_TIME // found.n)
        parts = [
            query(self._completed(some), each[some])
            for some in np.split(trials, range(step, trials.size, step))
        ]
        sizes = np.zeros_like(found.sizes)
        sizes[trials] = np.concatenate([part.sizes for part in parts])
        arms = np.concatenate([part.column for part in parts])
        values = np.concatenate([part.values for part in parts])
        return found.where(~short) | Scores(found.n, offsets_of(sizes), arms, values, found.streams)

    def _completed(self, trials: Counts) -> Scores:
        """Every arm's sum, as a batch of only these trials."""
        plan, drawn, everyone = self._plan, self._drawn, self.sweep.arms
        assert plan is not None
        rows = np.empty((trials.size, everyone.n))
        arms, pulls = drawn.column, self.sweep.pulls[0]
        for row, trial in zip(rows, trials.tolist(), strict=True):
            stream = self._order.rewards[trial]
            lazy.draw_rest(plan.buckets, stream, pulls, plan.order, self._means[0], row)
            own = slice(*drawn.offsets[trial : trial + 2])
            known = drawn.values[own] != lazy.UNDRAWN
            row[arms[own][known]] = drawn.values[own][known]
        sets = ArmSets.shared(everyone.n, everyone.arms, trials.size)
        return sets.scored(rows.ravel(), self._order.ties[trials])
