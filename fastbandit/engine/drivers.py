"""Drivers play batches of trials: one for round-based algorithms, and one for compiled loops."""

import time
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from fastbandit.arms.base import ArmsInfo, info_of
from fastbandit.arms.source import NumberedSource, Resources, Source
from fastbandit.contract.algorithm import indexed, is_built_in, prepared
from fastbandit.contract.procedures import (
    Batch,
    LoopJob,
    LoopProcedure,
    Outcomes,
    OwnSdsBatch,
    Procedure,
    RealBatch,
    RoundProcedure,
)
from fastbandit.engine.memory import keep_freed_memory
from fastbandit.engine.runner import RoundRunner
from fastbandit.protocol.helpers import LEAST_SHARE, Helpers
from fastbandit.protocol.limits import Limits
from fastbandit.protocol.sets import ArmSets
from fastbandit.protocol.streams import trial_streams
from fastbandit.statistics.rewards import Normal, RewardModel

# A batch's Python holds the interpreter's lock, and takes about as long for any number of trials.
# So a long job has larger batches. A short one would lose more by mapping their memory.
_ENTRIES_A_BATCH, _MOST_TRIALS = 1 << 20, 1 << 13
_ENTRIES_IN_A_LONG_JOB, _TRIALS_IN_A_LONG_JOB = 4_000_000, 1 << 18  # See `memory.py`.
_LONG_JOB_FACTOR = 8  # By which a long job may pass a procedure's `most_trials`.
_SECONDS_A_LONG_JOB = 0.5  # On each worker.
_LEAST_LONG_BATCHES = 8  # For each worker, so that all end at nearly the same time.
_SECONDS_A_LONG_BATCH = 0.25  # Beside this much work, a batch's Python no longer matters,
_SECONDS_A_LONG_ROUND = 0.001  # unless its rounds are so many that each has less than this.
_GROWTH = 8
_LANES_WORTH_FILLING, _ENTRIES_IN_LANES = 128, 4096
_SECONDS_SIDE_BY_SIDE, _LEAST_SIDE_BY_SIDE = 0.5, 512  # Its last trials leave slots idle.
_SECONDS_IN_TURN = 0.03  # A batch of trials played in turn cannot be split once it has begun.
_LOOP_GROWTH = 32


class CheckedInputs(NamedTuple):
    """An algorithm and arms that have been checked against each other."""

    procedure: Procedure
    arms: ArmsInfo
    rewards: RewardModel
    plans: dict[Hashable, object]


def checked_inputs(
    algorithm: object, arms: object, minimize: object, simulated: bool
) -> CheckedInputs:
    """Check that an algorithm suits its arms, and return both in the form the engine runs."""
    info = info_of(arms, simulated)
    rewards = info.rewards.directed(minimize)
    procedure = prepared(indexed(algorithm, info.n, info.names), info.n, rewards, info.compiled)
    asked = (algorithm, minimize) if is_built_in(type(algorithm)) else None  # A key for plans.
    return CheckedInputs(procedure, info, rewards, info.plans_for(asked))


def single_batch(n: int, rewards: RewardModel, seed: int) -> Batch:
    """The batch that holds only trial 0 of this seed, as `run` plays it."""
    everyone = ArmSets.shared(n, np.arange(n, dtype=np.int32), 1)
    return Batch(everyone, rewards, trial_streams(seed, range(1)))


class Options(NamedTuple):
    """The seed, limits and recording options that all batches of one simulation share."""

    seed: int
    limits: Limits = Limits()
    threads: int = 1
    """How many threads one batch of trials may use."""
    history: bool | None = False
    """Whether to record each trial's rounds. None records them unless each is a single pull."""
    allocation: bool = False
    trials_a_worker: int = 0
    """About how many trials each worker plays in this call. Many allow larger batches.

    A study counts only one task's trials, as each task maps its batches' memory anew.
    """


class Driver(ABC):
    """Runs an algorithm on its arms for any batch of trials, and adapts the size of batches."""

    def __init__(self, inputs: CheckedInputs, options: Options) -> None:
        keep_freed_memory()
        self.inputs, self.options = inputs, options
        self._every_arm = np.arange(inputs.arms.n, dtype=np.int32)
        self._has_own_scale = inputs.arms.redraws_sds and inputs.procedure.goal.needs_scale
        may_split = inputs.arms.n >= 2 * LEAST_SHARE and not inputs.arms.draws_in_python
        self._threads = options.threads if may_split else 1
        self.batch_size = self._fitting(inputs.arms.n)
        """How many trials the next batch should have. No result depends on it."""
        self.long_batch_size = self._most_if_long = 0
        """A larger size that takes the place of `batch_size` in a long job, or else 0."""
        self.has_slow_trials = True
        """Whether one trial may take seconds, even on few arms."""
        self.trials_at_once = 1
        """How many trials take little longer than one, as they run side by side."""
        self.gains_from_threads = not inputs.arms.draws_in_python

    def check_first_round(self) -> None:  # noqa: B027 - a loop's first round is always small
        """Raise ValueError if the first round needs more pulls than can be counted."""

    def play(self, trials: range, helpers: Helpers) -> tuple[Outcomes, Source]:
        """Play these trials to their end. Return how they went, and the source of their rewards."""
        options = self.options
        streams = trial_streams(options.seed, trials)
        everyone = ArmSets.shared(self._every_arm.size, self._every_arm, len(trials))
        resources = Resources(self._threads, self.inputs.plans, trials, helpers.check_in)
        source = self.inputs.arms.source(streams, resources)
        rewards = self.inputs.rewards
        if self._has_own_scale:
            rewards = Normal(sd=source.law().sds, minimize=rewards.minimize)
        kind = Batch if self.inputs.arms.simulated else RealBatch
        batch = kind(everyone, rewards, streams, has_checkpoints=bool(options.limits.checkpoints))
        started = time.thread_time()
        outcomes = self._play(batch, source, helpers)
        trials_a_second = len(trials) / max(time.thread_time() - started, 1e-4)
        if (work := options.trials_a_worker) >= trials_a_second * _SECONDS_A_LONG_JOB:
            seconds = max(_SECONDS_A_LONG_BATCH, _SECONDS_A_LONG_ROUND * outcomes.rounds[0])
            by_time = int(trials_a_second * seconds)
            self.long_batch_size = min(self._most_if_long, by_time, work // _LEAST_LONG_BATCHES)
        return outcomes, source

    @abstractmethod
    def _play(self, batch: Batch, source: Source, helpers: Helpers) -> Outcomes: ...

    def _fitting(self, entries_a_trial: int, in_a_long_job: bool = False) -> int:
        """How many trials fit in a batch's memory. It is 1 if threads are to split each trial."""
        procedure, arms = self.inputs.procedure, self.inputs.arms
        if self._has_own_scale or self._threads > 1:
            return 1
        answers = procedure.goal.most_chosen * (len(self.options.limits.checkpoints) + 1)
        entries = max(entries_a_trial, answers, arms.extra_entries)
        if in_a_long_job:
            most = min(_LONG_JOB_FACTOR * procedure.most_trials, _TRIALS_IN_A_LONG_JOB)
            return min(_ENTRIES_IN_A_LONG_JOB // entries, most)
        return max(1, min(_ENTRIES_A_BATCH // entries, procedure.most_trials, _MOST_TRIALS))


class RoundDriver(Driver):
    """Plays a round algorithm: draws the rewards of each request, and sends it the answers."""

    def __init__(self, procedure: RoundProcedure, inputs: CheckedInputs, options: Options) -> None:
        super().__init__(inputs, options)
        self._procedure, self.has_slow_trials = procedure, procedure.opaque
        self.gains_from_threads &= not procedure.opaque  # Python holds the interpreter's lock.

    def check_first_round(self) -> None:
        """Raise ValueError if the first round needs more pulls than can be counted."""
        if not self._procedure.opaque:
            _, arms, rewards, _ = self.inputs
            RoundRunner(self._procedure, single_batch(arms.n, rewards, seed=0), Limits())

    def _play(self, batch: Batch, source: Source, helpers: Helpers) -> Outcomes:
        options, widest = self.options, 0
        history = options.history is not False
        if self._procedure.opaque and self.inputs.arms.compiled:
            source = NumberedSource(source.law(), batch.streams, batch.n)
        elif self.inputs.arms.redraws_sds and not self._has_own_scale:
            batch = OwnSdsBatch(**vars(batch), sds=source.law().sds.reshape(-1, batch.n))
        runner = RoundRunner(self._procedure, batch, options.limits, history, options.allocation)
        while runner.request is not None:
            helpers.check_in()
            answers = source.answer(runner.request)
            if isinstance(batch, OwnSdsBatch):
                answers = [answer.divided_by(batch.spans) for answer in answers]
            for answer in answers:
                answer.threads = self._threads
            runner.answer(answers)
            widest = max(widest, sum(answer.held for answer in answers))
            del answers, answer  # Or they would stay in memory while the next round is drawn.
        # Lazy sampling draws few arms, so more trials fit, unless something needs every arm.
        if widest and not (self._procedure.opaque or options.allocation or runner.has_stopped_any):
            trials = batch.everyone.trials
            entries, most = widest // trials, _GROWTH * max(trials, self.batch_size)
            self.batch_size = min(self._fitting(entries), most)
            if self.gains_from_threads and not options.limits.checkpoints:
                self._most_if_long = min(self._fitting(entries, in_a_long_job=True), most)
        return runner.outcomes()


class LoopDriver(Driver):
    """Runs an algorithm that is compiled to one loop, which draws its own rewards."""

    def __init__(self, procedure: LoopProcedure, inputs: CheckedInputs, options: Options) -> None:
        super().__init__(inputs, options)
        self._procedure, self._most = procedure, self.batch_size
        fitting = min(_LANES_WORTH_FILLING, _ENTRIES_IN_LANES // inputs.arms.n)
        self.batch_size = max(min(self._most, fitting), 1) if procedure.side_by_side else 1
        self.trials_at_once = self.batch_size
        self._most_if_long = 0 if procedure.side_by_side else self._most

    def _play(self, batch: Batch, source: Source, helpers: Helpers) -> Outcomes:
        options, started = self.options, time.perf_counter()
        history, by_pull = options.history, self._procedure.pull_by_pull
        if history is None and by_pull is not None:
            history = not by_pull
        goal, law = self._procedure.goal, source.law()
        job = LoopJob(batch, goal, law, options.limits, history, options.allocation, helpers)
        outcomes = self._procedure.play(job)
        wanted, least = _SECONDS_IN_TURN, 1
        if self._procedure.side_by_side:
            wanted, least = _SECONDS_SIDE_BY_SIDE, _LEAST_SIDE_BY_SIDE
        seconds = max(time.perf_counter() - started, wanted / _LOOP_GROWTH)
        self.batch_size = min(max(int(batch.everyone.trials * wanted / seconds), least), self._most)
        return outcomes


def driver_for(inputs: CheckedInputs, options: Options) -> Driver:
    """The object that runs this algorithm's trials: round by round, or as a compiled loop."""
    limits = options.limits
    if inputs.procedure.goal.never_stops and not limits.are_given:
        if not limits.checkpoints:
            raise TypeError(f"{inputs.procedure.goal.never_stops}, or set max_pulls")
        options = options._replace(limits=limits._replace(pulls=limits.last_checkpoint))
    if isinstance(inputs.procedure, LoopProcedure):
        return LoopDriver(inputs.procedure, inputs, options)
    return RoundDriver(inputs.procedure, inputs, options)
