"""Plays an algorithm that is written as a `Rule` on simulated arms, in compiled loops."""

import threading
import time

import numpy as np

from fastbandit.contract.compiled_trials import empty_batch, outcomes_of, warn_of_default_limit
from fastbandit.contract.procedures import LoopJob, Outcomes
from fastbandit.kernels.runtime.types import Counts
from fastbandit.kernels.trials import TrialBatch
from fastbandit.rules.calling import RuleCaller
from fastbandit.rules.engine import loops, use
from fastbandit.rules.engine.lanes import MOST_LANES
from fastbandit.rules.engine.loops import play_across_arms, play_across_trials, play_rounds
from fastbandit.rules.engine.step import plan_for
from fastbandit.rules.program import Program
from fastbandit.rules.spot_check import SpotCheck

# The most work (arms × trials × steps) after which a loop returns to Python, which sees Ctrl-C.
_WORK_A_CALL, _WORK_A_CALL_IN_PYTHON = 1 << 21, 1 << 12
_MANY_ARMS, _SECONDS_A_CALL = 200, 0.1
# Arms times lanes. `allocate` walks over one lane's arms, so those have to lie closer together.
_MOST_ENTRIES, _MOST_ENTRIES_IN_ROUNDS = 1 << 20, 1 << 10


class _Loop:
    """Plays a rule's trials on one thread, and hands half of them to any thread that is idle."""

    def __init__(
        self, program: Program, job: LoopJob, batch: TrialBatch, stride: int, logs: list[Counts]
    ) -> None:
        self._program, self._job, self._batch, self._logs = program, job, batch, logs
        self._lanes = lanes = program.lanes_for(job.batch, stride)
        self._caller, self._plan = RuleCaller(program, lanes, program.compiled), plan_for(lanes)

    def play(self) -> None:
        program, lanes, helpers, law = self._program, self._lanes, self._job.helpers, self._job.law
        check = None
        if program.compiled:
            check = SpotCheck(program, lanes, law.kind, self._caller.fields)
        by_pull = play_across_arms if program.uses & use.ACROSS_ARMS else play_across_trials
        play, state = play_rounds if program.in_rounds else by_pull, loops.MORE_TO_DO
        most_work = _WORK_A_CALL if program.compiled else _WORK_A_CALL_IN_PYTHON
        # Calls start short if the spot check is to see early steps, or if a step may be slow.
        work = 0 if lanes.n > _MANY_ARMS or (check and check.is_new) else most_work
        first_pulls = program.first_pulls if program.in_rounds or program.first_pulls > 1 else None
        threads: list[threading.Thread] = []
        while state == loops.MORE_TO_DO:
            helpers.check_in()
            left = lanes.active + self._batch.streams.size - lanes.next_trial
            if helpers.spare and left > 1 and program.compiled:
                threads.append(helpers.start(self._split().play))
            started = time.perf_counter()
            state = play(self._plan, law, self._batch, lanes, first_pulls, work)
            was_quick = time.perf_counter() - started < _SECONDS_A_CALL
            work = min(2 * work if was_quick else work // 2, most_work) or 1
            if check and state == loops.MORE_TO_DO:
                check.run_if_due()
            if self._job.history:
                self._logs.append(self._batch.log[: lanes.logged].copy())
                lanes.logged = 0
        if state == loops.FAILED:
            raise self._caller.failure()
        if threads:
            helpers.wait_for(threads)

    def _split(self) -> "_Loop":
        """Return a loop, for another thread, with half of the running and the waiting trials."""
        batch, ours = self._batch, self._lanes
        own_log = batch._replace(log=np.empty_like(batch.log))
        other = _Loop(self._program, self._job, own_log, ours.stride, self._logs)
        theirs, moved = other._lanes, ours.active // 2
        ours.active, ours.indexed = ours.active - moved, 0
        theirs.take_trials(ours, ours.active, moved)
        theirs.next_trial = (ours.next_trial + batch.streams.size) // 2
        self._batch = batch._replace(streams=batch.streams[: theirs.next_trial])
        return other


def play_on_law(program: Program, job: LoopJob) -> Outcomes:
    """Play a batch of a rule's trials on simulated arms, and return their outcomes."""
    if job.limits.checkpoints and program.score_writes:
        raise ValueError(
            f"{program.name}.score sets a memory slot, so a checkpoint would change the trial"
        )
    fitting = (_MOST_ENTRIES_IN_ROUNDS if program.in_rounds else _MOST_ENTRIES) // job.batch.n
    stride = max(min(fitting, job.batch.everyone.trials, MOST_LANES), 1) if program.compiled else 1
    played = empty_batch(
        program.rule, job, program.in_rounds, program.first_pulls, program.memory_slots
    )
    logs: list[Counts] = []
    _Loop(program, job, played, stride, logs).play()
    if method := program.written.get("done") or program.written.get("allocate"):
        warn_of_default_limit(played, job, program.code, method)
    return outcomes_of(played, job, logs)
