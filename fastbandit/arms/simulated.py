"""Draws a round of simulated arms: all of them, or lazily only those that may rank high."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastbandit.arms.lazy_plans import Demand, Plan
from fastbandit.arms.source import Resources, Source
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Words
from fastbandit.kernels.sampling import lazy, rounds
from fastbandit.kernels.sampling.laws import BERNOULLI, CATEGORICAL, GAUSSIAN, Law
from fastbandit.kernels.sampling.rounds import draw_simulated_sums
from fastbandit.protocol.helpers import map_on_threads, slices
from fastbandit.protocol.rounds import Answer, Query, SeededRequest, Sweep
from fastbandit.protocol.sets import ArmSets, PerTrial, Scores, offsets_of

_ENTRIES_AT_A_TIME = 1 << 19
_ENTRIES_BETWEEN_CHECKS = 1 << 22  # About 20 ms of draws.


class SimulatedSource(Source):
    """Draws the rewards of simulated arms from their `law`.

    `make_plan` works out how to draw only the likely top arms, or returns None if drawing all is as
    quick. `kept_alive` is any object whose address the law holds.
    """

    def __init__(
        self,
        law: Law,
        resources: Resources,
        make_plan: Callable[[Demand], Plan | None] = lambda _: None,
        kept_alive: object = None,
    ) -> None:
        self.means, self._law, self._resources = law.means, law, resources
        self.make_plan, self._kept_alive = make_plan, kept_alive

    def law(self) -> Law:
        """The arms' distributions, in the form that compiled algorithms draw from."""
        return self._law

    def draw(self, sweep: Sweep, streams: Words, use_total: bool = True) -> Floats:
        """Draw each (trial, arm) pair's reward sum. A simulator's `total` serves if `use_total`."""
        law, arms, sums = self._law, sweep.arms, np.empty(sweep.arms.entries)
        draws = rounds.Draws(arms.offsets, arms.arms, sweep.pulls, sweep.by_arm, streams, sums)
        if law.kind == BERNOULLI:
            draw = partial(rounds.draw_bernoulli_sums, draws, law.means)
        elif law.kind == GAUSSIAN:
            sds = law.sds.reshape(-1, min(law.sds.size, arms.n))
            draw = partial(rounds.draw_gaussian_sums, draws, law.means, sds)
        elif law.kind == CATEGORICAL:
            draw = partial(rounds.draw_categorical_sums, draws, law)
        else:
            draw = partial(draw_simulated_sums, draws, law, use_total)
        if (threads := self._resources.threads) > 1:
            map_on_threads(lambda part: draw(part.start, part.stop), slices(sums.size, threads))
            return sums
        for start in range(0, sums.size, _ENTRIES_BETWEEN_CHECKS):
            if start:
                self._resources.check_in()
            draw(start, min(start + _ENTRIES_BETWEEN_CHECKS, sums.size))
        return sums

    def answer(self, request: SeededRequest) -> list[Answer]:
        """Draw a round's rewards, skipping arms that will not be looked at if that is quicker."""
        return [
            LazyAnswer(self, request, sweep, plan)
            if sweep.query and (plan := self._plan_for(sweep, sweep.query, request))
            else request.answer(sweep, self.draw(sweep, request.rewards))
            for sweep in request.sweeps
        ]

    def _plan_for(self, sweep: Sweep, query: Query, request: SeededRequest) -> Plan | None:
        demand, plans = Demand(float(sweep.pulls[0]), query, request.units), self._resources.plans
        key = demand.pulls, query.top
        if key not in plans:
            plans[key] = self.make_plan(demand) if demand.may_pay(sweep.arms.n) else None
        plan: Plan | None = plans[key]
        return plan


class LazyAnswer(Answer):
    """A round's rewards, drawn at first only for the arms whose sums may exceed a threshold.

    If a trial turns out to need more arms, the others are drawn from their conditional
    distribution. Every lookup sees the same rewards.
    """

    def __init__(self, source: Source, request: SeededRequest, sweep: Sweep, plan: Plan) -> None:
        self._law, self._request, self._plan = source.law(), request, plan
        self._pulls, self._all = float(sweep.pulls[0]), False
        heavy = Sweep(self._heavy_arms(sweep.arms), sweep.pulls)
        in_full = request.answer(heavy, source.draw(heavy, request.rewards)).sums
        self._drawn = in_full | self._hits(sweep.arms.n)
        super().__init__(sweep, self._drawn, request.units, request.stopped)

    @property
    def sums(self) -> Scores:
        """Every arm's reward sum. The first use draws all arms that were skipped."""
        if not self._all:
            self._sums, self._all = self._completed(np.arange(self.sweep.arms.trials)), True
        return self._sums

    @property
    def held(self) -> int:
        """How many (trial, arm) reward sums have been drawn and are kept in memory."""
        return self._sums.entries

    def _top_sums(self, counts: PerTrial) -> Scores:
        top = self._drawn.top(counts)
        short = (top.sizes < counts) | (top.lowest() <= self._plan.ceiling)
        return self._with_all_drawn(top, short, counts, Scores.top)

    def _sums_at_least(self, bars: Floats) -> Scores:
        short = bars <= self._plan.ceiling
        return self._with_all_drawn(self._drawn.at_least(bars), short, bars, Scores.at_least)

    def _heavy_arms(self, everyone: ArmSets) -> ArmSets:
        plan, means = self._plan, self._law.means.ravel()
        if plan.heavy_above == np.inf:
            return ArmSets.shared(everyone.n, plan.heavy, everyone.trials)
        turned = everyone.scored(
            means if self._request.units.sign > 0 else -means, self._request.ties
        )
        return turned.above(plan.heavy_above).without_scores()

    def _hits(self, n: int) -> Scores:
        plan, law, streams = self._plan, self._law, self._request.rewards
        offsets = np.empty(streams.size + 1, dtype=np.int64)
        size = int(1.1 * streams.size * plan.buckets[-1, lazy.END]) + 64
        while True:
            arms, sums = np.empty(size, dtype=np.int32), np.empty(size)
            if lazy.find_hits(plan.buckets, streams, offsets, arms, sums):
                break
            size *= 2
        arms, sums = arms[: offsets[-1]], sums[: offsets[-1]]
        lazy.draw_hits(
            offsets, streams, self._pulls, plan.order, law.means, law.sds,
            self._request.units.sign, plan.heavy_above, arms, sums,
        )  # fmt: skip
        return Scores(n, offsets, arms, sums, self._request.ties)

    def _with_all_drawn(
        self,
        found: Scores,
        short: Flags,
        arguments: PerTrial,
        query: Callable[[Scores, PerTrial], Scores],
    ) -> Scores:
        """Repeat the lookup `query` on all arms in the `short` trials, which had too few drawn."""
        trials = short.nonzero()[0]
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
        """Draw the skipped arms of these trials, and return all arms' sums for just them."""
        plan, law, drawn, everyone = self._plan, self._law, self._drawn, self.sweep.arms
        rows = np.empty((trials.size, everyone.n))
        lazy.draw_rest(
            plan.buckets, self._request.rewards, self._pulls, plan.order, law.means, law.sds,
            self.units.sign, drawn.offsets, drawn.arms, drawn.values, trials, rows,
        )  # fmt: skip
        sets = ArmSets.shared(everyone.n, everyone.arms, trials.size)
        return sets.scored(rows.ravel(), self._request.ties[trials])
