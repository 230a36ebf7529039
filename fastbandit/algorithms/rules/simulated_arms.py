"""Plays a rule on simulated arms, in the engine's compiled loops."""

import warnings

import numpy as np

from fastbandit.algorithms.procedures import LoopJob, LoopOutcome
from fastbandit.algorithms.rules.calling import RuleCaller, runs_compiled
from fastbandit.algorithms.rules.messages import located
from fastbandit.algorithms.rules.program import Program
from fastbandit.kernels.rules import lanes as at
from fastbandit.kernels.rules import trials
from fastbandit.kernels.rules.in_rounds import play_rounds
from fastbandit.kernels.rules.pull_by_pull import play_pulls
from fastbandit.protocol.limits import Limits
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.table import ArmTable

_LOG_ROWS = 1 << 14
_WORK_A_CALL_IN_PYTHON = 1 << 12
# Arms times lanes. `allocate` walks over one lane's arms, so those have to lie closer together.
_MOST_ENTRIES, _MOST_ENTRIES_IN_ROUNDS = 1 << 20, 1 << 10


def play_on_law(program: Program, job: LoopJob) -> LoopOutcome:
    """Play a batch."""
    batch, compiled = job.batch, runs_compiled(program)
    count, n = batch.everyone.trials, batch.n
    fitting = (_MOST_ENTRIES_IN_ROUNDS if program.in_rounds else _MOST_ENTRIES) // n
    lanes = program.lanes_for(batch, max(min(fitting, count, at.MOST_LANES), 1) if compiled else 1)
    caller = RuleCaller(program, lanes, compiled)
    table, scores = ArmTable(batch.everyone, batch.streams), np.zeros(count * n)
    table.units = batch.rewards.units
    played = trials.TrialBatch(
        substreams(batch.streams, Purpose.USER).view(np.int64),
        *program.limits(n, job.limits),
        table.pulls.reshape(count, n), table.sums.reshape(count, n), scores.reshape(count, n),
        np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count, np.uint8),
        np.empty((_LOG_ROWS * job.history, 3), np.int64),
    )  # fmt: skip

    play, logs = play_rounds if program.in_rounds else play_pulls, []
    work, state = trials.WORK_A_CALL if compiled else _WORK_A_CALL_IN_PYTHON, trials.MORE_TO_DO
    while state == trials.MORE_TO_DO:
        job.checkpoint()
        state = play(caller.address, job.law, played, lanes, work)
        if job.history:
            logs.append(played.log[: lanes.counts[at.SETTINGS, at.LOGGED]].copy())
            lanes.counts[at.SETTINGS, at.LOGGED] = 0
    if state == trials.FAILED:
        raise caller.failure()
    if job.limits == Limits() and played.status.any() and not program.is_built_in:
        _warn_of_default_limit(program, n)
    log = np.concatenate(logs) if job.history else None
    return LoopOutcome(table, scores, played.pulls, played.rounds, played.status, log)


def _warn_of_default_limit(program: Program, n: int) -> None:
    pulls, rounds = program.limits(n, Limits())
    limit = (
        f"{rounds:,} rounds, or 2^52 pulls of an arm" if program.in_rounds else f"{pulls:,} pulls"
    )
    method = program.written.get("done") or program.written["allocate"]
    problem = (
        f"the rule had not stopped at the default limit of {limit}. If that is to be expected, as "
        "on tied arms, set max_pulls or max_rounds"
    )
    warnings.warn(located(program, method.__code__, None, problem), stacklevel=2)
