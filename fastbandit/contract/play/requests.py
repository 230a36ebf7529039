"""Compiled replacements for `yield`, `return`, `Request` and `top_k` in a user's algorithm."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError

from fastbandit import checks
from fastbandit.compiler import supervised
from fastbandit.compiler.distributions import next_word
from fastbandit.compiler.generator import as_array, item_of
from fastbandit.compiler.records import by_types, present
from fastbandit.compiler.supervised import RECORD, InvalidValueError, floats_at, integers_at
from fastbandit.contract.play import trials
from fastbandit.contract.play.trials import FLOAT_BYTES, NO_ANSWER, trial_at
from fastbandit.kernels.runtime.calls import call_kernel
from fastbandit.kernels.runtime.compiler import allocating, inline, operation
from fastbandit.kernels.runtime.intrinsics import array_at, array_over, seldom
from fastbandit.kernels.selection.heap import is_below, sift_down

_MOST_PULLS, _MOST_PULLS_OF_AN_ARM = checks.MOST_PULLS, checks.MOST_PULLS_OF_AN_ARM


class _Request(NamedTuple):
    arms: Any
    pulls: Any
    best: Any


@allocating
def new_request(arms: Any, pulls: Any, best: Any = None) -> _Request:
    """The compiled replacement for `fastbandit.Request`: a tuple of the same three fields."""
    return _Request(arms, pulls, best)


@operation(lambda *kinds: kinds[-1].instance_type[::1](*kinds))
def _counted_array(
    context: Any, builder: Any, signature: Any, address: Any, size: Any, references: Any, _: Any
) -> Any:
    """An array of the last argument's dtype, from the addresses of its items and its references."""
    kind, owner = signature.return_type, builder.inttoptr(references, cgutils.voidptr_t)
    data = builder.inttoptr(address, context.get_data_type(kind.dtype).as_pointer())
    return array_over(context, builder, kind, data, [size], owner)


@allocating
def _new_array(address: int, size: int, dtype: Any) -> Any:
    """An uninitialised array. To save time, it reuses a preallocated buffer if one is free."""
    trial = trial_at(address)
    for spare in range(trials.SPARE_ARRAYS if size <= trial.n else 0):
        references = trial.references + FLOAT_BYTES * spare
        if integers_at(references)[0] == 1:
            integers_at(references)[0] = 2
            items = trial.spares + FLOAT_BYTES * trial.n * spare
            return _counted_array(items, size, references, dtype)
    return np.empty(size, dtype)


@allocating
def top_k(flags: Any, values: Any, k: int, rng: Any) -> Any:
    """The compiled replacement for `fastbandit.top_k`: the indices of the k highest values."""
    scores, size, tie_seed = as_array(values), int(k), next_word(rng.state)
    if not (1 <= k <= len(scores) and k == size):
        raise ValueError("k must be from 1 to the number of values")
    for place in range(len(scores)):
        if seldom(item_of(scores, place) != item_of(scores, place)):
            raise ValueError("values must not be NaN")
    heap = _new_array(flags[RECORD], size, np.int64)
    for place in range(size - 1, -1, -1):
        sift_down(scores, None, tie_seed, heap, size, place, place)
    for place in range(size, len(scores)):
        if is_below(scores, None, tie_seed, heap[0], place):
            sift_down(scores, None, tie_seed, heap, size, 0, place)
    for last in range(size - 1, 0, -1):
        place, heap[last] = heap[last], heap[0]
        sift_down(scores, None, tie_seed, heap, last, 0, place)
    return heap


@inline
def _checked_arm(trial: Any, n: int, arm: Any) -> int:
    if seldom(not (0 <= arm < n and arm == int(arm))):
        trial.bad_value = arm
        raise InvalidValueError("an arm must be a whole number below n = {n}, got {bad_value:.15g}")
    return int(arm)


@inline
def _checked_pulls(trial: Any, pulls: Any) -> int:
    if seldom(not ((pulls >= 0) & (pulls < _MOST_PULLS) & (pulls == int(pulls)))):
        trial.bad_value = pulls
        raise InvalidValueError("pulls must be whole numbers from 0 to 2^63, got {bad_value:.15g}")
    return int(pulls)


def _check_are_indices(arms: Any) -> None:
    item = getattr(arms, "dtype", arms)
    if isinstance(item, types.Boolean):
        raise TypingError("arms must be indices, not a mask: use np.flatnonzero(mask)")
    if getattr(arms, "ndim", 1) != 1:
        raise TypingError("arms must have one dimension")


@by_types
def _set_answer(_trial: Any, arms: Any) -> Any:
    """Store the arms that a user's algorithm would choose now (one, several, or None)."""

    def of_one(trial: Any, arm: int) -> None:
        integers_at(trial.answer)[0], trial.answer_size = _checked_arm(trial, trial.n, arm), 1

    def of_several(trial: Any, arms: Any) -> None:
        listed = as_array(arms)
        if len(listed) > trial.n:
            raise InvalidValueError("an answer must have distinct arms, but has more than {n}")
        for i in range(len(listed)):
            integers_at(trial.answer)[i] = _checked_arm(trial, trial.n, listed[i])
        trial.answer_size = len(listed)

    def of_optional(trial: Any, arms: Any) -> None:
        if arms is None:
            trial.answer_size = NO_ANSWER
        else:
            _set_answer(trial, present(arms))

    if isinstance(arms, types.Optional | types.NoneType):
        return of_optional
    _check_are_indices(arms)
    return of_one if isinstance(arms, types.Number) else of_several


@allocating
def finish(flags: Any, answer: Any) -> None:
    """Store the arms that a user's compiled algorithm returns as its trial's final answer."""
    trial = trial_at(flags[RECORD])
    _set_answer(trial, answer)
    if trial.answer_size == NO_ANSWER:
        raise InvalidValueError("it must return the indices of its chosen arms, got None")


@supervised.rarely_called
def _call_rarely(kernel: int, arguments: tuple[int, ...]) -> int:
    return call_kernel(kernel, arguments)


@allocating
def _is_admitted(flags: Any, arms: int, pulls: int, best: Any) -> bool:
    """Count a round's pulls and return True, or stop the trial if they would exceed a limit."""
    trial = trial_at(flags[RECORD])
    if seldom(pulls == 0):
        raise InvalidValueError("a request must pull at least one arm at least once")
    if seldom((pulls > trial.until_pulls - trial.pulls) | (trial.rounds >= trial.until_rounds)):
        _set_answer(trial, best)
        if not _call_rarely((trial.admit_round, (flags[RECORD], arms, pulls))):
            flags[supervised.STOPPED] = 1
            return False
    trial.pulls += pulls
    trial.rounds += 1
    return True


@inline
def _next_reward(address: int, arms: int, arm: int) -> float:
    record = trials.arm_of(arms, arm)
    if seldom(record.next == record.end):
        _call_rarely((trial_at(address).draw_ahead, (address, arm)))
    reward = floats_at(record.next)[0]
    record.next += FLOAT_BYTES
    record.sum += reward
    return reward


def _pull_one_arm(flags: Any, request: _Request) -> float:
    address = flags[RECORD]
    trial = trial_at(address)
    arm, pulls = _checked_arm(trial, trial.n, request.arms), _checked_pulls(trial, request.pulls)
    trial.progress += 1
    cost = pulls if pulls <= _MOST_PULLS_OF_AN_ARM else _MOST_PULLS
    if not _is_admitted(flags, 1, cost, request.best):
        return 0.0
    if pulls == 1:
        return _next_reward(address, trial.arms, arm) + trial.shift
    integers_at(trial.round_arms)[0], floats_at(trial.round_pulls)[0] = arm, pulls
    call_kernel(trial.draw_round, (address, 1))
    return floats_at(trial.round_pulls)[0]


@allocating
def _pull_each_once(flags: Any, arms: Any, best: Any) -> Any:
    address, trial = flags[RECORD], trial_at(flags[RECORD])
    if not _is_admitted(flags, len(arms), len(arms), best):
        return array_at(floats_at(0), (0,))
    sums = _new_array(address, len(arms), np.float64)
    n, records, shift = trial.n, trial.arms, trial.shift
    listing = trial.progress = trial.progress + 1
    for i in range(len(arms)):
        arm = _checked_arm(trial, n, item_of(arms, i))
        trials.note_listed(trial, records, arm, listing)
        sums[np.uint64(i)] = _next_reward(address, records, arm) + shift
    return sums


@allocating
def _pull_in_bulk(flags: Any, arms: Any, counts: Any, best: Any) -> Any:
    address, trial = flags[RECORD], trial_at(flags[RECORD])
    trial.progress += 1
    pulled = cost = 0
    for i in range(len(arms)):
        arm = _checked_arm(trial, trial.n, item_of(arms, i))
        pulls = _checked_pulls(trial, item_of(counts, i))
        trials.note_listed(trial, trial.arms, arm, trial.progress)
        integers_at(trial.round_arms)[i], floats_at(trial.round_pulls)[i] = arm, pulls
        fits = (pulls <= _MOST_PULLS_OF_AN_ARM) & (cost <= _MOST_PULLS - pulls)
        pulled, cost = pulled + (pulls > 0), cost + pulls if fits else _MOST_PULLS
    if not _is_admitted(flags, pulled, cost, best):
        return array_at(floats_at(0), (0,))
    call_kernel(trial.draw_round, (address, len(arms)))
    sums = _new_array(address, len(arms), np.float64)
    for i in range(len(arms)):
        sums[np.uint64(i)] = floats_at(trial.round_pulls)[i]
    return sums


def _pull_arms_equally(flags: Any, request: _Request) -> Any:
    arms = as_array(request.arms)
    supervised.count_iterations(flags, len(arms))
    if request.pulls == 1:
        return _pull_each_once(flags, arms, request.best)
    return _pull_in_bulk(flags, arms, request.pulls, request.best)


def _pull_arms(flags: Any, request: _Request) -> Any:
    arms = as_array(request.arms)
    supervised.count_iterations(flags, len(arms))
    if len(request.pulls) != len(arms):
        raise InvalidValueError("pulls must be one number, or one for each of the arms")
    return _pull_in_bulk(flags, arms, as_array(request.pulls), request.best)


@by_types
def send(_flags: Any, yielded: Any) -> Any:
    """The compiled replacement for `yield`: pull a request's arms, and return their reward sums.

    For `yield from`, the argument is the inner generator's return value, which is passed through.
    """

    def of_nothing(flags: Any, _yielded: None) -> None:
        if not supervised.is_stopped(flags):
            raise InvalidValueError("it must yield a fastbandit.Request(arms, pulls), got None")

    if getattr(yielded, "instance_class", None) is _Request:
        _check_are_indices(yielded[0])
        if isinstance(yielded[0], types.Number):
            return _pull_one_arm
        is_one_count = isinstance(yielded[1], types.Number | types.Boolean)
        return _pull_arms_equally if is_one_count else _pull_arms
    if isinstance(yielded, types.Optional) and isinstance(yielded.type, types.BaseTuple):
        return lambda _flags, returned: returned
    if yielded is types.none:
        return of_nothing
    raise TypingError(f"it must yield a fastbandit.Request(arms, pulls), not {yielded}")
