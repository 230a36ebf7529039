"""Plays an algorithm that is written as a `Rule` on real arms, requesting a round at a time."""

import numpy as np

from fastbandit.contract.procedures import Batch
from fastbandit.kernels.runtime.types import Flags, Floats
from fastbandit.kernels.sampling.laws import squares_between
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.kernels.trials import NO_ARM
from fastbandit.protocol.rounds import Play, RoundRequest, Sweep
from fastbandit.protocol.sets import UNKNOWN, ArmSets, PerTrial, Scores
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.rules.calling import RuleCaller
from fastbandit.rules.engine import use
from fastbandit.rules.engine.lanes import clear
from fastbandit.rules.engine.loops import score
from fastbandit.rules.engine.step import plan_for
from fastbandit.rules.engine.substeps import decide
from fastbandit.rules.program import Program
from fastbandit.statistics.arm_table import ArmTable
from fastbandit.statistics.rewards import Binary


class _SingleTrial:
    """The state of one run of an algorithm on real arms: each arm's totals and the next pulls."""

    def __init__(self, program: Program, batch: Batch) -> None:
        self._program, self._lanes = program, program.lanes_for(batch, stride=1)
        self._caller = RuleCaller(program, self._lanes, compiled=False)
        self._plan, self._is_binary = plan_for(self._lanes), isinstance(batch.rewards, Binary)
        clear(self._lanes, 0, substreams(batch.streams, Purpose.USER).view(np.int64)[0])
        self._lanes.active = 1
        self.table = ArmTable(batch.everyone, substreams(batch.streams, Purpose.TIES))
        self.table.totals = Totals(self._lanes.pulls[: batch.n], self._lanes.sums[: batch.n])

    def play_opening(self) -> Play[None]:
        """Request each arm's first pulls, one a round if their sum would hide a needed variance."""
        n, pulls = self.table.arms.n, self._program.first_pulls
        rounds = pulls if self._program.uses & use.VARIANCE and not self._is_binary else 1
        for _ in range(rounds):
            yield from self._pull(dict.fromkeys(range(n), pulls // rounds))
        self._lanes.t[0], self._lanes.round[0] = n * pulls, 1

    def play_round(self, pulls: dict[int, float]) -> Play[None]:
        """Request one round with `pulls[arm]` pulls of each arm, and record its rewards."""
        yield from self._pull(pulls)
        self._lanes.t[0] += sum(map(int, pulls.values()))
        self._lanes.round[0] += 1

    def _pull(self, pulls: dict[int, float]) -> Play[None]:
        table, lanes = self.table, self._lanes
        arms = ArmSets.shared(table.arms.n, np.array(list(pulls), dtype=np.int32), 1)
        sweep = Sweep(arms, np.array(list(pulls.values()), dtype=np.float64), by_arm=True)
        (answer,) = yield RoundRequest([sweep], [self])
        before = table.totals.pulls[arms.arms]
        table.add(answer)
        sums, are_alike = answer.sums.values, sweep.pulls == 1
        # Give a withdrawn arm poor rewards, or the rule would request it for ever.
        if answer.withdrawn is not None:
            missed = sweep.pulls * answer.withdrawn
            made_up = missed * self._mean_for_withdrawn()
            table.add_sums(Sweep(arms, missed, by_arm=True), made_up)
            sums = np.where(answer.withdrawn, made_up, sums)
            are_alike = are_alike | answer.withdrawn
        if self._program.uses & use.VARIANCE:
            self._add_squares(sweep, sums, are_alike, before)
        lanes.means[arms.arms] = table.totals.sums[arms.arms] / table.totals.pulls[arms.arms]

    def _add_squares(self, sweep: Sweep, sums: Floats, are_alike: Flags, before: Floats) -> None:
        """Update the arms' squared deviations, or make them NaN where a sum cannot give them."""
        lanes, arms, pulls = self._lanes, sweep.arms.arms, sweep.pulls
        if not lanes.gaussian:
            worst, best = pulls * lanes.worst, pulls * (lanes.worst + lanes.span)
            are_alike = are_alike | (sums == worst) | (sums == best)
        within = abs(sums) * (pulls - abs(sums)) / pulls if self._is_binary else np.nan
        between = squares_between(before, lanes.means[arms], pulls, sums)
        lanes.squares[arms] += between + np.where(are_alike, 0.0, within)

    def _mean_for_withdrawn(self) -> float:
        """Return a reward to impute to a withdrawn arm: the least possible, or a very low one."""
        if not self._lanes.gaussian:
            return float(self._lanes.worst)
        served = ~self.table.withdrawn & (self.table.totals.pulls > 0)
        means = self.table.totals.sums[served] / self.table.totals.pulls[served]
        return float(means.min() - self._lanes.span)

    def next_pulls(self) -> dict[int, float]:
        """Return the pulls of each arm that the rule requests next, or {} if it is done."""
        lanes = self._lanes
        if not decide(self._plan, lanes):
            raise self._caller.failure()
        if lanes.done[0]:
            return {}
        if not self._program.in_rounds:
            choices = int(lanes.choice[0]), int(lanes.second_choice[0])
            return {arm: choices.count(arm) for arm in choices if arm != NO_ARM}
        arms = lanes.requested_arms[: lanes.requests[0]]
        pulls = dict(zip(arms.tolist(), lanes.requested[arms].tolist(), strict=True))
        lanes.requested[arms] = lanes.requests[0] = lanes.pulls_requested[0] = 0
        return pulls

    def top(self, counts: PerTrial) -> Scores:
        """Return the arms to which the rule gives the highest scores, with their sample means."""
        table, scores = self.table, np.zeros(self.table.arms.n)
        if self._lanes.t[0]:
            if not score(self._lanes, 0):
                raise self._caller.failure()
            scores = np.where(table.withdrawn, UNKNOWN, self._lanes.spare[: scores.size])
        ranked = table.arms.scored(scores, table.streams)
        ranked = ranked.keep(scores > 0) if self._program.goal.any_size else ranked
        return table.means(of=ranked.top(counts))


def play_on_source(program: Program, batch: Batch) -> Play[Scores]:
    """Play one run of a rule on real arms, yielding each round, and return the chosen arms."""
    trial = _SingleTrial(program, batch)
    if program.first_pulls:
        yield from trial.play_opening()
    while pulls := trial.next_pulls():
        yield from trial.play_round(pulls)
    return trial.top(program.goal.most_chosen)
