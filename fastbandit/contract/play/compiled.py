"""Compiles the `play` method of a user's algorithm, and runs its trials on simulated arms."""

import itertools
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from fastbandit.compiler import distributions, supervised
from fastbandit.compiler.code_reading import UserCode
from fastbandit.compiler.generator import RNG, as_array, new_rng
from fastbandit.compiler.supervised import RECORD, STOPPED, Supervisor
from fastbandit.compiler.translation import Translator, compiled_once
from fastbandit.contract.compiled_trials import empty_batch, outcomes_of, warn_of_default_limit
from fastbandit.contract.play import requests, tools, trials
from fastbandit.contract.play.in_python import top_means
from fastbandit.contract.play.trials import NO_ANSWER, SPARE_ARRAYS, STORED_BYTES, trial_at
from fastbandit.contract.procedures import LoopJob, Outcomes
from fastbandit.kernels.runtime.calls import call_kernel, kernel_address
from fastbandit.kernels.runtime.compiler import allocating
from fastbandit.kernels.runtime.intrinsics import BLOCK
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.kernels.trials import TrialBatch
from fastbandit.protocol.sets import UNKNOWN
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.arm_table import ArmTable

_MOST_AHEAD, _ENTRIES_AHEAD = 128, 1 << 17  # Buffered rewards for one arm, and for all arms.
_LONGEST_TUPLE = 64  # A longer tuple field is slow to compile, so it is passed as an array.

_new_self: Any = None  # Replaced in each algorithm's copy of `_play_trials`.


def _play_trials(flags: Any, fields: Any) -> None:
    algorithm, state = _new_self((*fields, flags)), supervised.new_integers()
    trial = trial_at(flags[RECORD])
    normals = trial.normals
    if not normals:  # Never true, but LLVM can then drop the code for a missing buffer.
        return
    while call_kernel(trial.next_trial, (flags[RECORD],)):
        distributions.start(state, trial.seed, normals)
        flags[STOPPED] = 0
        algorithm.play(trial.n, new_rng((state,)))
        supervised.count_iterations(flags, 1)


@allocating
def _count(start: int = 0, step: int = 1) -> range:
    if start != int(start) or step != int(step):
        raise ValueError("in compiled code, itertools.count takes only whole numbers")
    return range(int(start), 2**62 if step > 0 else -(2**62), int(step))


_shares_of = allocating(tools.shares_of)


@allocating
def _optimal_shares(means: Any, sd: Any = None) -> Any:
    values = as_array(means).astype(np.float64)
    if sd is None:
        return _shares_of(values, np.empty(0))
    return _shares_of(values, np.asarray(sd, np.float64).ravel().copy())


_STAND_INS = {
    tools.Request: requests.new_request,
    tools.top_k: requests.top_k,
    tools.optimal_shares: _optimal_shares,
    itertools.count: _count,
}


@cache
def _kernel_addresses() -> dict[str, int]:
    arguments = {"next_trial": 1, "admit_round": 3, "draw_ahead": 2, "draw_round": 2}
    return {
        name: kernel_address(getattr(trials, name), [types.int64] * count)
        for name, count in arguments.items()
    }


def _as_argument(value: Any) -> Any:
    """Convert a numeric tuple or array field for passing to compiled code. Others give None."""
    if not isinstance(value, tuple | np.ndarray) or hasattr(value, "_fields"):
        return None
    try:
        array = np.asarray(value, order="C").view()
    except ValueError:  # Its rows differ in length.
        return None
    if array.dtype.kind not in "biuf":
        return None
    array.flags.writeable = False
    is_short = isinstance(value, tuple) and array.ndim == 1 and array.size <= _LONGEST_TUPLE
    return value if is_short else array


class _PlaySupervisor(Supervisor):
    """Watches a user's compiled algorithm for Ctrl-C and errors, and collects its rounds' sizes."""

    def __init__(self, code: UserCode, job: LoopJob, played: TrialBatch, arm_sums: Floats) -> None:
        n, rewards = job.batch.n, job.batch.rewards
        most_ahead = min(_MOST_AHEAD, 1 << (_ENTRIES_AHEAD // n).bit_length())
        super().__init__(
            code, trials.TRIAL, job.helpers.check_in, "this algorithm has made no request",
            n=n, k=0 if job.goal.any_size else job.k, most_ahead=most_ahead, number=-1,
            sign=rewards.sign, shift=rewards.sign * rewards.offset,
            logged=0 if played.log.size else -1,
            batch=np.empty(STORED_BYTES, np.uint8), law=np.empty(STORED_BYTES, np.uint8),
            arm_sums=arm_sums, arms=np.zeros(n, trials.ARM), ahead=np.empty(n * most_ahead),
            answer=np.empty(n, np.int64), round_arms=np.empty(n, np.int64), round_pulls=np.empty(n),
            spares=np.empty(SPARE_ARRAYS * n), references=np.ones(SPARE_ARRAYS, np.int64),
            normals=np.empty(BLOCK), **_kernel_addresses(),
        )  # fmt: skip
        trials.store_batch(self.address, played, job.law)
        self._history, self._log = job.history, played.log
        self._logs: list[Counts] = []

    def empty_log(self, rows: int) -> None:
        """Empty the full buffer of rounds' sizes. Stop recording unless the user asked for them."""
        self._logs.append(self._log[:rows].copy())
        self.record["logged"] = 0 if self._history else -1

    def logs(self) -> list[Counts]:
        """The parts of the history, or none if it was not recorded to the end."""
        rows = self.record["logged"]
        return [] if rows < 0 else [*self._logs, self._log[:rows]]


class CompiledPlay:
    """A user's `play` method, compiled, with the current values of its algorithm's fields."""

    def __init__(self, code: UserCode) -> None:
        variables, others = code.fields()
        constants = {}
        for name, value in others.items():
            if (argument := _as_argument(value)) is None:
                constants[name] = value
            else:
                variables[name] = argument
        kinds = {name: numba.typeof(value) for name, value in variables.items()}
        self._code, self._fields = code, variables

        def build(digest: str, on_disk: bool) -> Any:
            code.refuse_other_randomness("rng")
            translator = Translator(
                code,
                constants,
                stand_ins=_STAND_INS,
                on_yield=requests.send,
                on_return=requests.finish,
            )
            owner, new_self = translator.owner_type(digest, kinds)
            names, values = {"_new_self": new_self}, types.Tuple(list(kinds.values()))
            parts = {code.methods["play"]: (owner, types.int64, RNG)}
            return translator.kernel(_play_trials, names, values, digest, on_disk, parts)

        self._kernel = compiled_once(code, constants, ("play", kinds), build)

    def __call__(self, job: LoopJob, **fields: Any) -> Outcomes:
        """Run a batch of trials. `fields` override the algorithm's, and have the same types."""
        # A trial that a limit stops may need every arm's mean, so the allocation is always kept.
        played = empty_batch(self._code.owner, job._replace(allocation=True), in_rounds=True)
        sums = np.empty(played.allocation.shape)
        supervisor = _PlaySupervisor(self._code, job, played, sums)
        values = tuple(fields.get(name, value) for name, value in self._fields.items())
        self._kernel(supervisor.address, values)
        warn_of_default_limit(played, job, self._code, self._code.methods["play"])

        _fill_missing_answers(played, sums, job)
        played.selected[:, -1].sort()  # Equal means are then listed alike, compiled or not.
        chosen = np.arange(len(sums))[:, None], played.selected[:, -1]
        totals = Totals(played.allocation[chosen].ravel().astype(np.float64), sums[chosen].ravel())
        played.estimates.ravel()[:] = totals.means(UNKNOWN)
        return outcomes_of(played, job, supervisor.logs())


def _fill_missing_answers(played: TrialBatch, sums: Floats, job: LoopJob) -> None:
    """Choose the arms with the top sample means wherever a stopped algorithm gave no answer.

    A checkpoint can lack an answer only before the first pull, so its arms are chosen at random.
    """
    batch, selected, width = job.batch, played.selected, job.goal.most_chosen
    is_missing = selected[:, :, 0] == NO_ANSWER
    if not is_missing.any():
        return
    table = ArmTable(batch.everyone, substreams(batch.streams, Purpose.TIES))
    table.units = batch.rewards.units
    trials, checkpoints = np.nonzero(is_missing[:, :-1])
    if trials.size:
        answers = top_means(table, job.goal, batch, width).padded(width)[0]
        selected[trials, checkpoints] = answers[trials]
    table.totals = Totals(played.allocation.ravel().astype(np.float64), sums.ravel())
    answers = top_means(table, job.goal, batch, width).padded(width)[0]
    selected[is_missing[:, -1], -1] = answers[is_missing[:, -1]]
