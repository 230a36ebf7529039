"""Sets up a batch of trials for a compiled rule or `play`, with limits, and collects results."""

import warnings
from functools import cache
from itertools import pairwise
from types import FunctionType

import numpy as np

from fastbandit import checks
from fastbandit.compiler.code_reading import UserCode
from fastbandit.contract.procedures import LoopJob, Outcomes, RoundRecord
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.kernels.trials import NO_ARM, TrialBatch
from fastbandit.protocol.sets import Scores
from fastbandit.protocol.streams import Purpose, substreams

# Floors on the limit. A step may take time in proportion to n, so its work is capped too.
_LEAST_STEPS, _LEAST_WORK, _LEAST_ROUNDS = 10**7, 4 * 10**8, 10**6
_STEPS_FOR_HARDNESS = 2000  # KL-LUCB, the costliest built-in rule, needs about 300.
_MOST_STEPS = 10**10  # An instance that would need more steps is treated as having tied arms.
_UNLIMITED = checks.MOST_PULLS - 1
_LOG_ROWS = 1 << 14


def empty_batch(
    algorithm: object, job: LoopJob, in_rounds: bool, first_pulls: int = 1, memory_slots: int = 0
) -> TrialBatch:
    """The seeds and limits of a job's trials, with room for their results."""
    batch, count, width = job.batch, job.batch.everyone.trials, job.goal.most_chosen
    return TrialBatch(
        streams=substreams(batch.streams, Purpose.USER).view(np.int64),
        pull_streams=substreams(batch.streams, Purpose.PULLS).view(np.int64),
        limits=_limits(algorithm, job, in_rounds, first_pulls),
        checkpoints=np.array(job.limits.checkpoints, np.int64),
        selected=np.empty((count, len(job.limits.checkpoints) + 1, width), np.int32),
        memory=np.empty((count, memory_slots)),
        estimates=np.empty((count, width)),
        pulls=np.empty(count, np.int64),
        rounds=np.empty(count, np.int64),
        status=np.zeros(count, np.uint8),
        allocation=np.empty((count * job.allocation, batch.n), np.int64),
        log=np.empty((0 if job.history is False else _LOG_ROWS, 3), np.int64),
    )


def _limits(algorithm: object, job: LoopJob, in_rounds: bool, first_pulls: int) -> Counts:
    """The limits (most pulls, most rounds): one row for all trials, or one row for each.

    They are the user's if any were given. Otherwise they grow with the instance's hardness, and
    apply to rounds if `in_rounds`, and else to pulls.
    """
    given, n = job.limits, job.batch.n
    if given.are_given:
        limits = [_UNLIMITED if it is None else min(it, _UNLIMITED) for it in given[:2]]
        return np.array([limits], dtype=np.int64)
    opening = n * first_pulls
    least = min(_LEAST_ROUNDS if in_rounds else _LEAST_STEPS, _LEAST_WORK // (n * job.k))
    budget = getattr(algorithm, "budget", 0)
    if isinstance(budget, int | float | np.integer) and budget < _UNLIMITED - opening:
        least = max(least, int(budget))
    least = max(least, min(given.last_checkpoint, _UNLIMITED - opening))
    ample = _STEPS_FOR_HARDNESS * _hardness(job)
    steps = np.maximum(np.where(ample <= _MOST_STEPS, ample, 0).astype(np.int64), least)
    unlimited = np.full_like(steps, _UNLIMITED)
    return np.column_stack((unlimited, steps) if in_rounds else (opening + steps, unlimited))


def _hardness(job: LoopJob) -> Floats:
    """Each instance's sum of (sd / gap)² over its arms, with gaps raised to at least epsilon."""
    rewards, question = job.batch.rewards, job.goal.question
    gaps = np.maximum(question.gaps(rewards.sign * job.law.means, rewards), question.epsilon)
    sds = job.law.sds if job.law.sds.size else np.array([rewards.span / 2])
    with np.errstate(divide="ignore", over="ignore"):
        hardness: Floats = ((sds.reshape(-1, min(sds.size, job.batch.n)) / gaps) ** 2).sum(axis=1)
    return hardness


def warn_of_default_limit(
    played: TrialBatch, job: LoopJob, code: UserCode, method: FunctionType
) -> None:
    """Warn, naming the user's `method`, if a trial ran until a limit that the user did not set."""
    if job.limits.are_given or not played.status.any():
        return
    pulls, rounds = played.limits[played.status.argmax() % len(played.limits)]
    limit = f"{pulls:,} pulls" if pulls < rounds else f"{rounds:,} rounds, or 2^52 pulls of an arm"
    problem = (
        f"a trial had not stopped at the default limit of {limit}. If that is to be expected, as "
        "on tied arms, set max_pulls or max_rounds"
    )
    warnings.warn(code.located(method.__code__, None, problem), stacklevel=2)


def outcomes_of(played: TrialBatch, job: LoopJob, logs: list[Counts]) -> Outcomes:
    """Collect a batch's results. `logs` has the parts of its history, if that was kept."""
    batch, (count, width) = job.batch, played.estimates.shape
    arms, means = played.selected[:, -1].ravel(), played.estimates.ravel()
    offsets, values = np.arange(count + 1) * width, batch.rewards.units.to_standard(means)
    chosen = Scores(batch.n, offsets, arms, values, batch.streams)
    return Outcomes(
        *batch.reported(chosen.keep(arms != NO_ARM) if job.goal.any_size else chosen, job.goal),
        pulls=played.pulls,
        rounds=played.rounds,
        status_codes=played.status,
        history=_by_trial(np.concatenate(logs), count) if logs else None,
        allocation=played.allocation if job.allocation else None,
        selected_at=played.selected[:, :-1],
        memory=played.memory if played.memory.size else None,
    )


def _by_trial(log: Counts, trials: int) -> list[tuple[RoundRecord, ...]]:
    log = log[np.argsort(log[:, 0], kind="stable")]
    records = list(map(cache(RoundRecord), log[:, 1].tolist(), log[:, 2].tolist()))
    starts = np.searchsorted(log[:, 0], np.arange(trials + 1)).tolist()
    return [tuple(records[start:stop]) for start, stop in pairwise(starts)]
