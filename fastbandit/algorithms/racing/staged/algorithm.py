"""Racing: rounds of tests, then a fixed-sample selection, on simulated or on real arms.

The guarantee rests on this file. On real arms, it tests with the pulls that were really made.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.racing import wealth
from fastbandit.algorithms.racing.allocation import RoundOptions, as_few_pulls
from fastbandit.algorithms.racing.base import LiveRace, Race, play, relative_variances, scales_in
from fastbandit.algorithms.racing.on_items import ItemRace, LiveItemRace
from fastbandit.algorithms.racing.staged import closing, planning, verdicts
from fastbandit.algorithms.racing.staged.design import Design
from fastbandit.algorithms.racing.staged.verdicts import LiveArms, Standings, Workspace
from fastbandit.contract import guarantees, procedures
from fastbandit.contract.algorithm import FixedConfidence, RoundAlgorithm
from fastbandit.contract.certificates import IN_STAGES, WITHIN_ROUNDS
from fastbandit.contract.procedures import Batch, LiveBatch, OwnSdsBatch, RealBatch, RoundProcedure
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats, Words
from fastbandit.kernels.statistics.totals import PullRound, Totals
from fastbandit.protocol.items import ENDLESS
from fastbandit.protocol.rounds import Play, Query, Sweep
from fastbandit.protocol.sets import UNKNOWN, ArmSets, PerTrial, Scores, offsets_of
from fastbandit.statistics.rewards import Binary, Bounded, Normal, RewardModel

_NEARLY_SERVED = 0.9  # With less of any arm's pulls, an early closing round counts as a test.


@dataclass(frozen=True, kw_only=True)
class Racing(FixedConfidence, RoundAlgorithm):
    """Find the top k in at most `rounds` rounds. One round is the classical fixed-sample design.

    With probability 1 - delta, the i-th best chosen mean is within epsilon of the i-th best mean.
    If means change between rounds but keep their order, that holds of the last round's. On real
    arms it takes any pulls that do not depend on their round's rewards, and promises the greater
    of epsilon and what those pulls can prove. Shared items must be finite if `rounds` is given.

    Args:
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units. 0 asks for the exact top k.
        delta: The allowed probability of a wrong answer, at most 1/2.
        rounds: The most rounds to use, if there is a limit. It needs epsilon > 0.
        schedule: Rising totals of pulls for each undecided arm, after each of the first rounds.
            Later rounds are planned from the data, and the last is as large as it must be.

    Raises:
        ValueError: If a parameter is out of range, if `rounds` is given with epsilon = 0, or if
            `schedule` does not rise or has too many steps.

    >>> import fastbandit as fb
    >>> arms = fb.Bernoulli([0.50, 0.60, 0.10, 0.55])
    >>> fb.run(Racing(k=2, epsilon=0.01, delta=0.1, rounds=4), arms, rng=0).selected.tolist()
    [1, 3]
    >>> fb.run(Racing(epsilon=0.15, delta=0.1, rounds=1), arms, rng=0).history
    (RoundRecord(arms=4, pulls=268),)
    """

    revision: ClassVar[int] = 3
    k: int = 1
    epsilon: float
    delta: float
    rounds: int | None = None
    schedule: Sequence[int] | None = None
    _takes_shared_items: ClassVar[bool] = True
    _may_be_exact = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rounds and self.epsilon == 0:
            raise ValueError("rounds needs epsilon > 0: no fixed number of rounds can be exact")
        if self.schedule is not None:
            self._store(schedule=_checked_schedule(self.schedule, self.rounds))

    def _design(self, n: int, rewards: RewardModel) -> Design:
        bounded, normal_scores = isinstance(rewards, Bounded), isinstance(rewards, Binary | Normal)
        epsilon, scales = self.epsilon / rewards.span, relative_variances(rewards)
        setting = verdicts.StagedSetting(epsilon, bounded, normal_scores, scales, np.ones(1))
        return Design(n, self.k, self.delta, self.rounds, tuple(self.schedule or ()), setting)

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        if not batch.rewards.items:
            if_real = LiveStagedRace if isinstance(batch, LiveBatch) else RealRace
            on_pulls = if_real if isinstance(batch, RealBatch) else StagedRace
            return play(on_pulls(batch, self._design(batch.n, batch.rewards)))
        kind = LiveItemRace if isinstance(batch, LiveBatch) else ItemRace
        options = RoundOptions(self.rounds, schedule=self.schedule or ())
        return play(kind(batch, guarantees.Promise(self.k, self.epsilon, self.delta), options))

    def _most_pulls(self, n: int, rewards: RewardModel, has_earlier_data: bool) -> int | None:
        if rewards.items is not None or self.k == n:
            return super()._most_pulls(n, rewards, has_earlier_data)
        return self._design(n, rewards).most_pulls(has_earlier_data)

    def _check_against(self, n: int, rewards: RewardModel) -> None:
        super()._check_against(n, rewards)
        if rewards.items is not None:
            wealth.check_pairs("On shared items, Racing", n, self.k)
        if rewards.items == ENDLESS and self.rounds:
            raise ValueError(
                "rounds needs a finite set of items, as the last round takes all that are left; "
                "give the items, or leave rounds out"
            )

    def _procedure(self, goal: procedures.Goal, compiled: bool) -> RoundProcedure:  # noqa: ARG002
        if not goal.on_items:
            return RoundProcedure(goal, self._play_batch, certificate=IN_STAGES)
        most = wealth.most_trials(goal.n, goal.k)
        return RoundProcedure(goal, self._play_batch, most_trials=most, certificate=WITHIN_ROUNDS)


def _checked_schedule(schedule: object, rounds: int | None) -> tuple[int, ...]:
    steps = tuple(map(int, checks.wholes("schedule", schedule, 1, checks.MOST_PULLS)))
    if any(later <= earlier for earlier, later in pairwise(steps)):
        raise ValueError(f"schedule must rise, as it counts all pulls so far, got {list(steps)}")
    most = (rounds or checks.MOST_PLANNED_ROUNDS) - 1
    if len(steps) > most:
        raise ValueError(f"schedule must have at most {most} step(s) here, got {len(steps)}")
    return steps


class StagedRace(Race[PullRound]):
    """Racing on simulated arms, whose means are fixed and which get exactly the pulls requested."""

    def __init__(self, batch: Batch, design: Design) -> None:
        super().__init__(batch)
        if isinstance(batch, OwnSdsBatch):
            setting = design.setting._replace(scales=scales_in(batch).ravel(), spans=batch.spans)
            design = replace(design, setting=setting)
        trials, k = batch.everyone.trials, design.k
        self._design, self._setting, self._played = design, design.setting, 0
        self._arms, self._totals, self._earlier = batch.everyone, Totals.zeros(0), Totals.zeros(0)
        self._is_named = np.empty(0, dtype=bool)
        self._standings = Standings(
            places=np.full(trials, k), chosen=np.zeros((trials, k), dtype=np.int32),
            chosen_means=np.zeros((trials, k)), low=np.zeros(trials), high=np.ones(trials),
            is_closing=np.zeros(trials, dtype=bool),
        )  # fmt: skip
        self._spent, self._pulls_at_exit = np.zeros(trials), np.full(trials, math.inf)
        """For epsilon = 0: each trial's total pulls, and its pulls per arm at its latest drop."""

    def _start_with(self, arms: ArmSets, totals: Totals) -> None:
        """Set up the per-arm arrays. Simulations wait for round one, which drops most arms."""
        self._arms = ArmSets(arms.n, arms.offsets, arms.column.copy())
        self._totals, self._is_named = totals, np.ones(arms.entries, dtype=bool)

    @property
    def _live(self) -> LiveArms:
        return LiveArms(self._arms.offsets, self._arms.arms, self._totals, self._is_named)

    def plan_round(self) -> Sweep:
        """Shortlist arms, decide which trials play their final round, and request the pulls."""
        self._asked = self._next_sweep()
        return self._asked

    def _next_sweep(self) -> Sweep:
        if not self._arms:
            return Sweep.of(self._arms, 1)
        if self._played or self._earlier.pulls.size:
            sweep = self._informed_round()
            return sweep if self._setting.epsilon else self._with_second_chances(sweep)
        pulls, self._standings.is_closing[:] = self._design.first_round
        if pulls.size > 1 or isinstance(self.batch, OwnSdsBatch):
            return Sweep(self._arms, (pulls + np.zeros(self.shape)).ravel(), by_arm=True)
        return Sweep.of(self._arms, pulls.item(), self._first_query(pulls.item()))

    def _first_query(self, pulls: float) -> Query:
        """Ask round one for only its top k arms, and those with means too high to drop."""
        c = 0.0 if self._standings.is_closing[0] else self._design.first_threshold

        def bar(kth: Floats) -> Floats:
            bars = np.empty_like(kth)
            verdicts.find_bars(kth, pulls, c, self._setting, bars)
            return bars

        return Query(self._design.k, bar)

    def _informed_round(self) -> Sweep:
        arms, known, earlier = self._arms, self._totals, self._earlier
        if earlier.pulls.size:
            known = known.plus((as_few_pulls(earlier) if self._played else earlier).take(arms.arms))
        pulls, work = np.empty(arms.entries), Workspace.empty(arms.sizes.max(), self._design.k)
        inputs = self._design.plan_inputs(self._played, known)
        planning.plan_round(self._live, self._standings, self._setting, inputs, work, pulls)
        del work  # On many arms, it would add to the peak of memory below.
        if (closes := self._standings.is_closing).any():
            ending, sizes = arms.where(closes), np.zeros(closes.size)
            sizes[closes] = self._closing_sizes()
            weights = ending.spread(sizes * self._setting.spans**2)
            pulls[arms.spread(closes)] = np.ceil(weights * self._scales_of(ending))
        return Sweep(arms, pulls, by_arm=True)

    def _scales_of(self, arms: ArmSets) -> Floats:
        """Each arm's pulls that are worth one pull of the noisiest arm, or a single 1 for all."""
        if (scales := self._setting.scales).size == 1:
            return scales
        rows = np.arange(arms.trials) * arms.n % scales.size  # All 0, if trials share their sds.
        return scales[arms.spread(rows) + arms.column]

    def _with_second_chances(self, sweep: Sweep) -> Sweep:
        """Bring the dropped arms back into the round, in trials where that has become cheap.

        With epsilon = 0, a race that has wrongly dropped a best arm might otherwise tie for ever.
        """
        everyone, k = self.batch.everyone, self._design.k
        spent, sizes = self._asked.totals, self._asked.arms.sizes
        self._spent += spent
        np.divide(spent, sizes, out=self._pulls_at_exit, where=self._arms.sizes < sizes)
        spare = planning.SECOND_CHANCE_SHARE * self._spent / everyone.n
        is_cheap = spare > planning.SECOND_CHANCE_GROWTH * self._pulls_at_exit
        if not (is_due := is_cheap & (self._arms.sizes > 0)).any():
            return sweep
        back = everyone.where(is_due) - sweep.arms
        zeros = np.zeros(back.entries)

        def joined(own: Array, theirs: Array) -> Scores:
            return self._arms.scored(own * 1.0, self.ties) | back.scored(theirs, self.ties)

        pulls = joined(sweep.pulls, back.spread(np.ceil(spare)))
        self._totals = Totals(*(joined(column, zeros).values for column in self._totals))
        self._is_named = (joined(self._is_named, zeros).values > 0) | pulls.spread(is_due)
        self._arms = ArmSets(everyone.n, pulls.offsets, pulls.column.copy())
        self._standings.places[is_due] = k
        return Sweep(pulls.without_scores(), pulls.values, by_arm=True)

    def _closing_sizes(self) -> Floats:
        """Pulls per arm for each trial in its final round. Inputs are rounded, to share work."""
        (places, _, _, low, high, closes), design = self._standings, self._design
        keys = np.stack([
            _rounded_up(places, 3), _rounded_up(self._arms.sizes - places, 3),
            1 - _rounded_up(1 - low, 4), _rounded_up(high, 4),
        ], axis=1)[closes]  # fmt: skip
        distinct, inverse = np.unique(keys.view("V32").ravel(), return_inverse=True)
        sizes = [
            design.closing_size(design.closing(self._played, int(k), int(others), *ends))
            for k, others, *ends in distinct.view(np.float64).reshape(-1, 4).tolist()
        ]
        return np.array(sizes)[inverse]

    def take_in(self, results: PullRound) -> None:
        """Drop, accept and choose arms from a round. Round one may omit arms sure to be dropped."""
        served = Totals(results.pulls, results.sums)
        if self._played:
            if results.arms.size < self._arms.entries:
                self._keep(self._arms.spread(self.running))
            self._totals.add_at(slice(None), served)
        else:
            self._start_with(ArmSets(self.batch.n, results.offsets, results.arms), served)
        self._judge(served, results.ties, least_arms=0 if self._played else self.batch.n)

    def _keep(self, entries: Flags) -> None:
        self._arms, self._totals = self._arms.keep(entries), self._totals.take(entries)
        self._is_named = self._is_named[entries]

    def _judge(self, served: Totals, ties: Words, least_arms: int = 0) -> None:
        arms, offsets = self._arms, np.empty_like(self._arms.offsets)
        work = Workspace.empty(arms.sizes.max(), self._design.k)
        tests = self._design.tests(self._played, least_arms)
        verdicts.judge_round(
            self._live, served, self._standings, self._setting, tests, ties, work, offsets
        )
        kept = slice(offsets[-1])
        self._arms = ArmSets(arms.n, offsets, arms.arms[kept])
        self._totals, self._is_named = self._totals.take(kept), self._is_named[kept]
        self._played += 1

    def top(self, counts: PerTrial) -> Scores:
        """The best `counts` arms so far: the accepted ones, then the undecided ones by mean."""
        (places, arms, means, *_), k = self._standings, self._design.k
        filled, offsets = np.arange(k) >= places[:, None], offsets_of(k - places)
        accepted = Scores(self.batch.n, offsets, arms[filled], means[filled], self.ties).top(counts)
        if not self._totals.pulls.any():
            return accepted
        live = self._arms.scored(self._totals.means(UNKNOWN), self.ties)
        return accepted | live.top(counts - accepted.sizes)


def _rounded_up(values: Array, bits: int) -> Floats:
    """Round values up to floats that have only `bits` binary digits after the leading one."""
    fractions, exponents = np.frexp(values.astype(np.float64))
    return np.ldexp(np.ceil(np.ldexp(fractions, bits + 1)), exponents - bits - 1)


class RealRace(StagedRace):
    """Racing on real arms, whose means may drift, and whose pulls may differ from the request."""

    def __init__(self, batch: Batch, design: Design) -> None:
        super().__init__(batch, design)
        self._start_with(batch.everyone, Totals.zeros(batch.n))
        self._levels = 0.0, 1.0
        self._earned = design.setting.epsilon
        """The epsilon that the pulls really made can guarantee, in standardised reward units."""

    def _closing(self, low: float, high: float) -> closing.ClosingRound:
        places = int(self._standings.places[0])
        round = self._design.closing(self._played, places, self._arms.entries - places, low, high)
        relies_on_levels = (round.low, round.high) != (0, 1)
        return round._replace(share=round.share * (1 - closing.LEVEL_SHARE * relies_on_levels))

    def _closing_sizes(self) -> Floats:
        """The final round's pulls per arm, for the range of best means it is likely to show."""
        size, (low,), (high,) = self._design.closing_size, self._standings.low, self._standings.high
        pulls, self._levels = size(self._closing(0.0, 1.0)), (0.0, 1.0)
        if self._setting.bounded:
            narrow = self._closing(low, high)
            levels = closing.shown_levels(narrow, size(narrow), low, high)
            if size(self._closing(*levels)) < pulls:
                self._levels, pulls = levels, size(self._closing(*levels))
        return np.array([pulls])

    def take_in(self, results: PullRound) -> None:
        """Test arms on a round. An empty round, or a last one that lacks an arm, is repeated."""
        every_arm, asked = Totals.zeros(self.batch.n), np.zeros(self.batch.n)
        every_arm.add_at(results.arms, Totals(results.pulls, results.sums))
        asked[self._asked.arms.column] = self._asked.column
        served, ties = every_arm.take(self._arms.arms), results.ties
        if not served.pulls.any():
            return
        self._totals = self._totals.plus(served)
        least_served = (served.pulls / asked[self._arms.arms]).min()
        is_last = self._played + 1 == self._design.rounds
        self._standings.is_closing[0] &= is_last or least_served >= _NEARLY_SERVED
        if not self._standings.is_closing[0]:
            self._standings.low[0], self._standings.high[0] = 0.0, 1.0
            self._judge(served, ties)
        elif least_served > 0:
            self._close(served, ties)

    def _close(self, served: Totals, ties: Words) -> None:
        """Choose the final round's highest means, and find the epsilon that its pulls prove."""
        weights = served.pulls / self._scales_of(self._arms)
        round, means = self._closing(*self._levels), np.sort(served.means())
        if (round.low, round.high) != (0, 1):  # The level may have moved, so bound it afresh.
            ends = closing.shown_levels(round, served.pulls.min(), means[-round.places], means[-1])
            round = round._replace(low=ends[0], high=ends[1])
        earned = closing.earned_epsilon(round, weights, self._setting.epsilon)
        self._earned = max(self._earned, earned)
        if round.bounded and round.normal_scores and np.ptp(served.pulls) == 0:
            self._judge(served, ties)  # The exact design needs its ties to fall by lot.
        else:
            self._end_with(self._arms.arms[np.lexsort((-served.pulls, -served.means()))])

    def _end_with(self, arms: Array) -> None:
        """End the race, filling what is left of the top k with the first of these arms."""
        (places,), (chosen,), *_ = self._standings
        chosen[:places], self._standings.places[0] = arms[:places], 0
        self._keep(np.zeros(self._arms.entries, dtype=bool))

    def with_guarantee(self, chosen: Scores) -> Scores:
        """The chosen arms, with a weaker guarantee if the pulls prove only a larger epsilon."""
        design, rewards = self._design, self.batch.rewards
        if self._earned <= design.setting.epsilon:
            return chosen
        epsilon = guarantees.rounded_up(self._earned * rewards.span)
        promise = guarantees.by_rank(design.k, epsilon, design.delta) + rewards.proviso
        is_empty = self._earned >= (1 if design.setting.bounded else math.inf)
        promise = guarantees.NO_GUARANTEE if is_empty else promise
        fields = chosen.n, chosen.offsets, chosen.arms, chosen.values, chosen.streams
        return procedures.Weakened(*fields, epsilon, promise)


class LiveStagedRace(RealRace, LiveRace[PullRound]):
    """Racing in a live experiment, which may have earlier data and withdrawn arms."""

    def start_from(self, earlier: Totals) -> None:
        """Keep data from before the experiment for planning: in full for round one, then less."""
        self._earlier = earlier

    def _with_second_chances(self, sweep: Sweep) -> Sweep:
        """Bring no dropped arm back, since a user can stop an experiment whose arms tie."""
        return sweep

    def withdraw(self, arms: Counts, withdrawals: int) -> None:
        """Remove withdrawn arms. The guarantee is void if one may have been in the top k.

        That is because the arm that now belongs in its place may have been dropped.
        """
        super().withdraw(arms, withdrawals)
        if not self._arms:
            return
        ((places,), (chosen,), *_), (withdrawn,) = self._standings, self.withdrawn
        gone, k = withdrawn[self._arms.arms], self._design.k
        accepted = chosen[places:][~withdrawn[chosen[places:]]]
        staying = np.count_nonzero(~gone) + accepted.size
        if staying < gone.size + k - places and staying < np.count_nonzero(~withdrawn):
            self._earned = math.inf
        self._keep(~gone)
        places = self._standings.places[0] = k - accepted.size
        chosen[places:] = accepted
        if self._arms.entries <= places:
            # An experiment replaces the withdrawn arms of an answer by the best of the others.
            self._end_with(np.append(self._arms.arms, np.flatnonzero(withdrawn)))
