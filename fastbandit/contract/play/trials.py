"""The bookkeeping for trials of a compiled `play`: limits, checkpoints, history and rewards.

These kernels are compiled once, and every user's `play` calls them by address. Only the most
frequent step, reading a reward from an arm's buffer, is compiled into the `play` itself.
"""

from typing import Any

import numba
import numpy as np
from numba import types

from fastbandit.compiler import supervised
from fastbandit.compiler.supervised import InvalidValueError, floats_at, integers_at
from fastbandit.contract.play.in_python import NEEDS_BEST
from fastbandit.kernels.runtime.calls import call_python
from fastbandit.kernels.runtime.compiler import inline, kernel
from fastbandit.kernels.runtime.intrinsics import BLOCK, array_at, block_of
from fastbandit.kernels.sampling import laws
from fastbandit.kernels.sampling.laws import Law, PullBlock
from fastbandit.kernels.trials import NO_ARM, PULL_LIMIT, ROUND_LIMIT, TrialBatch

TRIAL = np.dtype(
    [
        *supervised.SUPERVISION,
        # Fixed for the batch. Adding `shift` to a stored reward restores the user's units.
        ("n", "i8"), ("k", "i8"), ("sign", "f8"), ("shift", "f8"), ("most_ahead", "i8"),
        # The current trial. A round past `until_pulls` or `until_rounds` must call `admit_round`.
        ("number", "i8"), ("seed", "i8"), ("pull_stream", "i8"), ("pulls", "i8"), ("rounds", "i8"),
        ("checkpoint", "i8"), ("until_pulls", "i8"), ("until_rounds", "i8"), ("answer_size", "i8"),
        # The history's rows that are in use, or -1 if none is kept.
        ("logged", "i8"),
        # The addresses of the spare arrays, and of their counts of references, which are 1 if free.
        ("spares", "i8"), ("references", "i8"),
        # The addresses of the `TrialBatch`, the `Law`, and each trial's sum of rewards of each arm.
        ("batch", "i8"), ("law", "i8"), ("arm_sums", "i8"),
        # The addresses of arrays with an item for each arm, and of `rng`'s normals.
        ("arms", "i8"), ("ahead", "i8"), ("answer", "i8"),
        ("round_arms", "i8"), ("round_pulls", "i8"), ("normals", "i8"),
        # The addresses of this module's compiled functions of the same names.
        ("next_trial", "i8"), ("admit_round", "i8"), ("draw_ahead", "i8"), ("draw_round", "i8"),
    ],
    align=True,
)  # fmt: skip

ARM = np.dtype(
    [("sum", "f8"), ("drawn", "i8"), ("next", "i8"), ("end", "i8"), ("listed", "i8")], align=True
)
"""One arm's state in a trial: its sum of rewards, and the number of rewards drawn for it.

Those not yet used lie between the addresses `next` and `end`. `listed` numbers the last request
or answer that had this arm, to detect repeats.
"""

ARM_BYTES, FLOAT_BYTES = ARM.itemsize, 8
SPARE_ARRAYS = 4  # Allocating a small array would take longer than a whole round.
NO_ANSWER = -2

# An arm's buffer is refilled with about as many rewards as it has used so far. A user's simulator
# may be slow, so it draws only an eighth of that.
_SIMULATOR_SHIFT = 3
_LEAST_AHEAD = 8


_COUNTS, _COUNT_TABLE, _TABLE = types.int64[::1], types.int64[:, ::1], types.float64[:, ::1]
_BATCH = types.NamedTuple(
    [
        _COUNTS, _COUNTS, _COUNT_TABLE, _COUNTS, types.int32[:, :, ::1], _TABLE, _TABLE,
        _COUNTS, _COUNTS, types.uint8[::1], _COUNT_TABLE, _COUNT_TABLE,
    ],
    TrialBatch,
)  # fmt: skip
STORED_BYTES = 2048  # Enough for a `TrialBatch` or a `Law`.

trial_at = supervised.address_as(numba.from_dtype(TRIAL))
_arm_at = supervised.address_as(numba.from_dtype(ARM))
_batch_at = supervised.address_as(types.CPointer(_BATCH))
_law_at = supervised.address_as(types.CPointer(numba.typeof(Law(0, np.empty((0, 0))))))


@inline
def arm_of(arms: int, arm: int) -> Any:
    """Return one arm's state (its sum and buffered rewards), from the array at address `arms`."""
    return _arm_at(arms + arm * ARM_BYTES)


@inline
def _pulls_of(record: Any) -> int:
    return record.drawn - (record.end - record.next) // FLOAT_BYTES


@inline
def note_listed(trial: Any, arms: int, arm: int, listing: int) -> None:
    """Raise if an arm comes twice in one request or answer, by stamping it with the list's id."""
    record = arm_of(arms, arm)
    if record.listed == listing:
        trial.bad_value = arm
        raise InvalidValueError("arms must be distinct, but arm {bad_value:.0f} comes twice")
    record.listed = listing


@kernel
def store_batch(address: int, batch: TrialBatch, law: Law) -> None:
    """Copy array references to where a trial's record points. The caller keeps the arrays alive."""
    trial = trial_at(address)
    _batch_at(trial.batch)[0], _law_at(trial.law)[0] = batch, law


@inline
def _limits_of(batch: TrialBatch, trial: Any) -> tuple[int, int]:
    row = min(trial.number, batch.limits.shape[0] - 1)
    return batch.limits[row, 0], batch.limits[row, 1]


@inline
def _set_next_stop(batch: TrialBatch, trial: Any) -> None:
    most_pulls, most_rounds = _limits_of(batch, trial)
    if trial.checkpoint < batch.checkpoints.size:
        most_pulls = min(most_pulls, batch.checkpoints[trial.checkpoint])
    trial.until_pulls, trial.until_rounds = most_pulls, most_rounds if trial.logged < 0 else 0


@inline
def _keep_answer(batch: TrialBatch, trial: Any, place: int) -> None:
    """Validate the arms that an algorithm would choose now, and store them as answer `place`."""
    size, answer = trial.answer_size, integers_at(trial.answer)
    if size != NO_ANSWER and trial.k and size != trial.k:
        trial.bad_value = size
        raise InvalidValueError("an answer must have k = {k} arms, got {bad_value:.0f}")
    trial.progress += 1
    for i in range(size):
        note_listed(trial, trial.arms, answer[i], trial.progress)
    for i in range(batch.selected.shape[2]):
        batch.selected[trial.number, place, i] = answer[i] if i < size else NO_ARM
    if size == NO_ANSWER:
        batch.selected[trial.number, place, 0] = NO_ANSWER


@kernel
def next_trial(address: int) -> int:
    """Store the finished trial's results, and start the next. Return 1, or 0 if none is left."""
    trial = trial_at(address)
    batch, number = _batch_at(trial.batch)[0], trial.number
    if number >= 0:
        for place in range(trial.checkpoint, batch.checkpoints.size + 1):
            _keep_answer(batch, trial, place)
        batch.pulls[number], batch.rounds[number] = trial.pulls, trial.rounds
        for arm in range(trial.n):
            record = arm_of(trial.arms, arm)
            batch.allocation[number, arm] = _pulls_of(record)
            floats_at(trial.arm_sums)[number * trial.n + arm] = record.sum
            record.sum, record.drawn, record.next = 0.0, 0, record.end
    trial.number = number + 1
    if trial.number == batch.streams.size:
        return 0
    trial.seed, trial.pull_stream = batch.streams[number + 1], batch.pull_streams[number + 1]
    trial.pulls = trial.rounds = trial.checkpoint = 0
    _set_next_stop(batch, trial)
    return 1


@kernel
def admit_round(address: int, arms: int, pulls: int) -> int:
    """Before a round, record its size and any interim answer. Return 0 if it exceeds a limit."""
    trial = trial_at(address)
    batch = _batch_at(trial.batch)[0]
    most_pulls, most_rounds = _limits_of(batch, trial)
    is_forbidden = trial.rounds >= most_rounds or pulls > most_pulls - trial.pulls
    while trial.checkpoint < batch.checkpoints.size and (
        is_forbidden or pulls > batch.checkpoints[trial.checkpoint] - trial.pulls
    ):
        if trial.answer_size == NO_ANSWER and trial.pulls:
            raise InvalidValueError(NEEDS_BEST)
        _keep_answer(batch, trial, trial.checkpoint)
        trial.checkpoint += 1
    if is_forbidden:
        batch.status[trial.number] = ROUND_LIMIT if trial.rounds >= most_rounds else PULL_LIMIT
        return 0
    if trial.logged == batch.log.shape[0]:
        call_python(trial.supervisor, "empty_log", (trial.logged,))
    if trial.logged >= 0:
        row = trial.logged
        batch.log[row, 0], batch.log[row, 1], batch.log[row, 2] = trial.number, arms, pulls
        trial.logged += 1
    _set_next_stop(batch, trial)
    return 1


@kernel
def draw_ahead(address: int, arm: int) -> int:
    """Refill an arm's buffer of single rewards, which are drawn before the algorithm needs them."""
    trial = trial_at(address)
    law, record = _law_at(trial.law)[0], arm_of(trial.arms, arm)
    first, row = record.drawn, min(trial.number, law.means.shape[0] - 1)
    wanted = 1 + (first >> _SIMULATOR_SHIFT) if law.kind == laws.SIMULATOR else first + _LEAST_AHEAD
    start = trial.ahead + FLOAT_BYTES * arm * trial.most_ahead
    rewards = array_at(floats_at(start), (min(trial.most_ahead, wanted),))
    laws.draw_pulls(law, row, np.uint64(trial.pull_stream), arm, first, rewards)
    for i in range(rewards.size if trial.sign < 0 else 0):
        rewards[i] = -rewards[i]
    record.drawn = first + rewards.size
    record.next, record.end = start, start + FLOAT_BYTES * rewards.size
    return 0


@kernel
def draw_round(address: int, size: int) -> int:
    """Draw the reward sums for the `size` arms that a round requests, in place of their counts."""
    trial = trial_at(address)
    law, arms, counts = _law_at(trial.law)[0], integers_at(trial.round_arms), trial.round_pulls
    words, entries, rows = block_of(np.uint64), block_of(np.int64), block_of(np.int64)
    lane_arms, means, pulls = block_of(np.int64), block_of(np.float64), block_of(np.float64)
    sums, stream = block_of(np.float64), np.uint64(trial.pull_stream)
    row, entry = min(trial.number, law.means.shape[0] - 1), 0
    while entry < size:
        lanes = 0
        while entry < size and lanes < BLOCK:
            arm, count = arms[entry], floats_at(counts)[entry]
            entries[lanes], lane_arms[lanes], rows[lanes] = entry, arm, row
            words[lanes] = _pulls_of(arm_of(trial.arms, arm))
            means[lanes], pulls[lanes] = law.means[row, arm], count
            entry, lanes = entry + 1, lanes + (count > 0)
        for i in range(lanes):
            words[i] = laws.pull_word(stream, lane_arms[i], int(np.int64(words[i])))
        if lanes:
            block = PullBlock(words, lane_arms, means, pulls, sums[:lanes], sums[:0])
            laws.draw_sums(law, rows, block)
        for i in range(lanes):
            record = arm_of(trial.arms, lane_arms[i])
            record.drawn, record.next = _pulls_of(record) + int(pulls[i]), record.end
            record.sum += trial.sign * sums[i]
            floats_at(counts)[entries[i]] = trial.sign * sums[i] + trial.shift * pulls[i]
    return 0
