"""Plays a rule: on simulated arms in compiled loops, or round by round on real ones."""

from collections import Counter

import numpy as np

from fastbandit.contract.procedures import Batch, LoopJob, Outcomes
from fastbandit.kernels.runtime.types import Flags, Floats
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.rounds import Play, RoundRequest, Sweep
from fastbandit.protocol.sets import UNKNOWN, ArmSets, PerTrial, Scores
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.rules.calling import RuleCaller
from fastbandit.rules.default_limits import trial_limits, warn_of_default_limit
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine import trials, updates
from fastbandit.rules.engine.in_rounds import play_rounds
from fastbandit.rules.engine.lanes import Lanes
from fastbandit.rules.engine.pull_by_pull import play_across_arms, play_across_trials
from fastbandit.rules.engine.stages import decide
from fastbandit.rules.engine.step import plan_for
from fastbandit.rules.program import Program
from fastbandit.rules.spot_check import SpotCheck
from fastbandit.statistics.arm_table import ArmTable

_LOG_ROWS = 1 << 14
_WORK_A_CALL_IN_PYTHON = 1 << 12
# Arms times lanes. `allocate` walks over one lane's arms, so those have to lie closer together.
_MOST_ENTRIES, _MOST_ENTRIES_IN_ROUNDS = 1 << 20, 1 << 10


def play_on_law(program: Program, job: LoopJob) -> Outcomes:
    """Play a batch."""
    batch, compiled = job.batch, program.compiled
    count, n, width = batch.everyone.trials, batch.n, job.goal.most_chosen
    fitting = (_MOST_ENTRIES_IN_ROUNDS if program.in_rounds else _MOST_ENTRIES) // n
    lanes = program.lanes_for(batch, max(min(fitting, count, at.MOST_LANES), 1) if compiled else 1)
    caller, plan = RuleCaller(program, lanes, compiled), plan_for(lanes)
    checkpoints, limits = np.array(job.limits.checkpoints, np.int64), trial_limits(program, job)
    if checkpoints.size and program.score_writes:
        raise ValueError(
            f"{program.name}.score sets a memory, so a checkpoint would change its trial"
        )
    played = trials.TrialBatch(
        streams=substreams(batch.streams, Purpose.USER).view(np.int64), limits=limits,
        checkpoints=checkpoints,
        sds=job.law.sds.reshape(count, n) if job.redraws_sds else np.empty((0, n)),
        selected=np.empty((count, checkpoints.size + 1, width), np.int32),
        any_size=job.goal.any_size, memory=np.empty((count, program.memory_slots)),
        estimates=np.empty((count, width)), pulls=np.empty(count, np.int64),
        rounds=np.empty(count, np.int64), status=np.empty(count, np.uint8),
        allocation=np.empty((count * job.allocation, n), np.int64),
        log=np.empty((_LOG_ROWS * job.history, 3), np.int64),
    )  # fmt: skip

    by_pull = play_across_arms if program.uses & at.ACROSS_ARMS else play_across_trials
    play, logs = play_rounds if program.in_rounds else by_pull, []
    spot_check = SpotCheck(program, lanes, job.law.kind) if compiled else None
    most_work, state = trials.WORK_A_CALL if compiled else _WORK_A_CALL_IN_PYTHON, trials.MORE_TO_DO
    # The first calls are short and double in length, so that the spot check sees early steps.
    work = 0 if spot_check and spot_check.is_new else most_work
    while state == trials.MORE_TO_DO:
        job.raise_if_cancelled()
        state = play(plan, job.law, played, lanes, work)
        work = min(2 * work or 1, most_work)
        if spot_check and state == trials.MORE_TO_DO:
            spot_check.run_if_due()
        if job.history:
            logs.append(played.log[: lanes.counts[at.SETTINGS, at.LOGGED]].copy())
            lanes.counts[at.SETTINGS, at.LOGGED] = 0
    if state == trials.FAILED:
        raise caller.failure()
    if not job.limits.are_given and played.status.any():
        warn_of_default_limit(program, limits[played.status.argmax() % len(limits)])

    means = batch.rewards.units.to_standard(played.estimates.ravel())
    answers = played.selected[:, -1].ravel()
    chosen = Scores(n, np.arange(count + 1) * width, answers, means, batch.streams)
    chosen = chosen.keep(answers != at.NO_ARM) if job.goal.any_size else chosen
    memory = played.memory if program.memory_slots else None
    log = np.concatenate(logs) if job.history else None
    ends = played.pulls, played.rounds, played.status, played.allocation
    return job.outcomes(chosen, *ends, selected_at=played.selected[:, :-1], log=log, memory=memory)


class _SingleTrial:
    """One trial in one lane. Its table's columns are the lane's own."""

    def __init__(self, program: Program, batch: Batch) -> None:
        self._program, self._lanes = program, program.lanes_for(batch, stride=1)
        self._caller = RuleCaller(program, self._lanes, compiled=False)
        self._plan = plan_for(self._lanes)
        updates.clear(self._lanes, 0, substreams(batch.streams, Purpose.USER).view(np.int64)[0])
        self._lanes.counts[at.SETTINGS, at.ACTIVE] = 1
        self.table = ArmTable(batch.everyone, substreams(batch.streams, Purpose.TIES))
        self.table.totals = Totals(
            *(self._lanes.columns[it, : batch.n] for it in (at.PULLS, at.SUMS))
        )

    def play_round(self, pulls: dict[int, float]) -> Play[None]:
        """Ask for so many pulls of these arms, and count them."""
        table, (counts, _, columns) = self.table, self._lanes
        arms = ArmSets.shared(table.arms.n, np.array(list(pulls), dtype=np.int32), 1)
        sweep = Sweep(arms, np.array(list(pulls.values()), dtype=np.float64), by_arm=True)
        (answer,) = yield RoundRequest([sweep], [self])
        before = table.totals.pulls[arms.arms]
        table.add(answer)
        sums, are_alike = answer.sums.values, sweep.pulls == 1
        # A withdrawn arm's pulls count all the same, or the rule would ask for it for ever.
        if answer.withdrawn is not None:
            missed = sweep.pulls * answer.withdrawn
            made_up = missed * self._poor_mean()
            table.add_sums(Sweep(arms, missed, by_arm=True), made_up)
            sums = np.where(answer.withdrawn, made_up, sums)
            are_alike = are_alike | answer.withdrawn
        if self._program.uses & at.USES_VARIANCE:
            self._add_squares(sweep, sums, are_alike, before)
        columns[at.MEANS, arms.arms] = table.totals.sums[arms.arms] / table.totals.pulls[arms.arms]
        counts[at.T, 0] += sum(map(int, pulls.values()))
        counts[at.ROUND, 0] += 1

    def _add_squares(self, sweep: Sweep, sums: Floats, are_alike: Flags, before: Floats) -> None:
        """A sum settles the squares only if its rewards must all be alike. Others become NaN."""
        counts, numbers, columns = self._lanes
        if not counts[at.SETTINGS, at.IS_GAUSSIAN]:
            worst, span = numbers[at.SETTINGS, [at.WORST, at.SPAN]]
            are_alike = (
                are_alike | (sums == sweep.pulls * worst) | (sums == sweep.pulls * (worst + span))
            )
        arms = sweep.arms.arms
        between = updates.squares_between(before, columns[at.MEANS, arms], sweep.pulls, sums)
        columns[at.SQUARES, arms] += np.where(are_alike, between, np.nan)

    def _poor_mean(self) -> float:
        """The worst reward or, for Gaussian arms, a mean that is far behind all others."""
        counts, numbers, _ = self._lanes
        if not counts[at.SETTINGS, at.IS_GAUSSIAN]:
            return float(numbers[at.SETTINGS, at.WORST])
        served = ~self.table.withdrawn & (self.table.totals.pulls > 0)
        means = self.table.totals.sums[served] / self.table.totals.pulls[served]
        return float(means.min() - numbers[at.SETTINGS, at.SPAN])

    def next_pulls(self) -> dict[int, float]:
        """What the rule wants next, which is nothing if it is done."""
        if not decide(self._plan, self._lanes):
            raise self._caller.failure()
        if self._lanes.counts[at.DONE, 0]:
            return {}
        return _take_requests(self._lanes) if self._program.in_rounds else _choices(self._lanes)

    def top(self, counts: PerTrial) -> Scores:
        """The arms with the highest scores, with their means."""
        table, scores = self.table, np.zeros(self.table.arms.n)
        if self._lanes.counts[at.T, 0]:
            if not trials.score(self._lanes, 0):
                raise self._caller.failure()
            scores = np.where(
                table.withdrawn, UNKNOWN, self._lanes.columns[at.SPARE, : scores.size]
            )
        ranked = table.arms.scored(scores, table.streams)
        ranked = ranked.keep(scores > 0) if self._program.goal.any_size else ranked
        return table.means(of=ranked.top(counts))


def _choices(lanes: Lanes) -> dict[int, float]:
    arms = lanes.counts[[at.CHOICE, at.SECOND_CHOICE], 0].tolist()
    return dict(Counter(arm for arm in arms if arm != at.NO_ARM))


def _take_requests(lanes: Lanes) -> dict[int, float]:
    counts, numbers, columns = lanes
    arms = columns[at.REQUESTED_ARMS, : counts[at.REQUESTS, 0]].astype(np.int64)
    pulls = dict(zip(arms.tolist(), columns[at.REQUESTED, arms].tolist(), strict=True))
    columns[at.REQUESTED, arms] = counts[at.REQUESTS, 0] = numbers[at.PULLS_REQUESTED, 0] = 0
    return pulls


def play_on_source(program: Program, batch: Batch) -> Play[Scores]:
    """Play a batch of one."""
    trial = _SingleTrial(program, batch)
    if not program.in_rounds:
        yield from trial.play_round(dict.fromkeys(range(batch.n), 1))
    while pulls := trial.next_pulls():
        yield from trial.play_round(pulls)
    return trial.top(program.goal.most_chosen)
