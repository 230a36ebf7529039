"""Compiles users' functions that draw rewards (`draw`, `total`) or each trial's means."""

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any, cast

import numba
import numpy as np
from numba import types

from fastbandit.arms.simulator import ROUNDING
from fastbandit.compiler import distributions, supervised
from fastbandit.compiler.arithmetic import is_number
from fastbandit.compiler.code_reading import UserCode, users_function
from fastbandit.compiler.generator import RNG, as_array, item_of, new_rng
from fastbandit.compiler.records import by_types
from fastbandit.compiler.supervised import RECORD, InvalidValueError, Supervisor
from fastbandit.compiler.translation import Translator, compiled_once
from fastbandit.kernels.runtime.calls import kernel_address
from fastbandit.kernels.runtime.compiler import inline, reduction
from fastbandit.kernels.runtime.intrinsics import BLOCK, block_of
from fastbandit.kernels.runtime.types import Floats, Words
from fastbandit.kernels.sampling.laws import PullBlock

_SETTINGS = np.dtype(
    [*supervised.SUPERVISION, ("low", "f8"), ("high", "f8"), ("offset", "f8"), ("pulls", "f8")],
    align=True,
)
_settings_at = supervised.address_as(numba.from_dtype(_SETTINGS))
_BLOCK = types.NamedTuple(
    [types.uint64[::1], types.int64[::1], *[types.float64[::1]] * 4], PullBlock
)
_INSTANCES = types.Tuple([types.uint64[::1], types.float64[:, ::1], types.float64[:, ::1]])

# Placeholders, which `_compiled` replaces with the user's compiled functions.
_draw: Any = None
_total: Any = None
_family: Any = None
_HAS_TOTAL = False

_BLOCKS_BETWEEN_CHECK_INS = 16  # Reading the clock takes longer than one simple draw.


@inline
def _within_bounds(settings: Any, total: float, pulls: float) -> float:
    """Raise if a sum of `pulls` rewards is out of bounds. Return it less a constant per pull."""
    low, high = pulls * settings.low, pulls * settings.high
    if low <= total <= high:
        return total - pulls * settings.offset
    if not low - ROUNDING * abs(low) <= total <= high + ROUNDING * abs(high):
        settings.bad_value, settings.pulls = total, pulls
        raise InvalidValueError(
            "rewards must be from {low:.15g} to {high:.15g}, but got {bad_value:.15g} as the "
            "sum of {pulls:,.0f} pull(s)"
        )
    return min(max(total, low), high) - pulls * settings.offset


@reduction
def _sums_of(settings: Any, rewards: Floats, mean: float) -> tuple[float, float, int]:
    """Return (sum of reward - offset, sum of (reward - mean)², number of rewards out of bounds)."""
    low, high, offset = settings.low, settings.high, settings.offset
    total, squares, outside = 0.0, 0.0, 0
    for i in range(rewards.size):
        reward = min(max(rewards[i], low), high)
        outside += reward != rewards[i]
        total += reward - offset if offset else reward
        squares += (reward - mean) * (reward - mean)
    return total, squares, outside


def _draw_block(flags: Any, block: PullBlock) -> None:
    words, arms, means, counts, sums, squares = block
    settings, rewards = _settings_at(flags[RECORD]), block_of(np.float64)
    state = supervised.new_integers()
    rng = new_rng((state,))
    settings.progress += 1
    if settings.progress % _BLOCKS_BETWEEN_CHECK_INS == 0:
        supervised.check_in_if_due((flags[RECORD], 0))
    offset, is_once_each = settings.offset, True
    for i in range(sums.size):
        is_once_each &= counts[i] == 1
    if is_once_each:  # With the checks apart, a simple `draw` vectorises across the entries.
        for i in range(sums.size):
            distributions.start(state, words[i], 0)
            rewards[i] = np.float64(_draw(flags, rng, arms[i], means[i] + offset))
        for i in range(sums.size):
            sums[i] = _within_bounds(settings, rewards[i], 1.0)
        for i in range(squares.size):
            squares[i] = 0.0
        return
    for i in range(sums.size):
        arm, mean, pulls = arms[i], means[i] + offset, counts[i]
        distributions.start(state, words[i], 0)
        total = deviations = 0.0
        if _HAS_TOTAL and pulls > 1 and not squares.size:
            whole = np.float64(_total(flags, rng, arm, mean, int(pulls)))
            total = _within_bounds(settings, whole, pulls)
        else:
            for first in range(0, int(pulls), BLOCK):
                size = min(int(pulls) - first, BLOCK)
                for j in range(size):
                    rewards[j] = np.float64(_draw(flags, rng, arm, mean))
                more, more_deviations, outside = _sums_of(settings, rewards[:size], mean)
                for j in range(size if outside else 0):
                    _within_bounds(settings, rewards[j], 1.0)
                total, deviations = total + more, deviations + more_deviations
                settings.progress += 1
                supervised.count_iterations(flags, size)
            deviations = max(deviations - (total - pulls * means[i]) ** 2 / pulls, 0.0)
        sums[i] = total
        if squares.size:
            squares[i] = deviations


def _compiled(
    code: UserCode, body: Callable[..., None], values: Any, functions: dict[str, tuple[Any, ...]]
) -> Any:
    """Compile `body`, with the user's functions in place of the globals that `functions` names.

    `functions` maps each name to a tuple: the function, then its argument types after `rng`.
    """

    def build(digest: str, on_disk: bool) -> Any:
        code.refuse_other_randomness("rng")
        translator = Translator(code, {})
        names = {name: translator.helper(function) for name, (function, *_) in functions.items()}
        names = {"_total": names.get("_draw"), **names, "_HAS_TOTAL": "_total" in names}
        parts = {
            cast("FunctionType", users_function(function)): (RNG, *later)
            for function, *later in functions.values()
        }
        return translator.kernel(body, names, values, digest, on_disk, parts)

    return compiled_once(code, {}, list(functions), build)


def compile_draws(code: UserCode, draw: Any, total: Any) -> tuple[int, Callable[..., Supervisor]]:
    """Compile a user's functions that draw one reward or a sum, to draw many sums in one call.

    Returns:
        That call's address, and a function of (check_in, low=, high=, offset=) that makes the
        object which passes the rewards' bounds to it, and reports its errors.
    """
    functions: dict[str, tuple[Any, ...]] = {"_draw": (draw, types.int64, types.float64)}
    if total is not None:
        functions["_total"] = total, types.int64, types.float64, types.int64
    address = kernel_address(_compiled(code, _draw_block, _BLOCK, functions), [types.int64, _BLOCK])
    return address, partial(Supervisor, code, _SETTINGS, stuck="this function has drawn no reward")


@by_types
def _store(drawn: Any, _means: Any, _sds: Any) -> Any:
    """Copy a user's drawn instance, either means or a pair (means, sds), to the output rows."""

    def of_means(drawn: Any, means: Floats, _sds: Floats) -> None:
        if len(drawn) != means.size:
            raise InvalidValueError("return a mean, and any sd, for each of the n arms")
        values = as_array(drawn)
        for arm in range(means.size):
            means[arm] = item_of(values, arm)

    def of_pair(drawn: Any, means: Floats, sds: Floats) -> None:
        _store(drawn[0], means, sds)
        _store(drawn[1], sds, sds)

    def of_means_and_one_sd(drawn: Any, means: Floats, sds: Floats) -> None:
        _store(drawn[0], means, sds)
        sds.fill(drawn[1])

    if isinstance(drawn, types.BaseTuple) and len(drawn) == 2 and not is_number(drawn[0]):
        return of_means_and_one_sd if is_number(drawn[1]) else of_pair
    return of_means


def _draw_instances(flags: Any, values: tuple[Words, Floats, Floats]) -> None:
    (seeds, means, sds), state = values, supervised.new_integers()
    for row in range(seeds.size):
        distributions.start(state, seeds[row], 0)
        drawn = _family(flags, new_rng((state,)), means.shape[1])
        _store(drawn, means[row], sds[min(row, len(sds) - 1)])
        _settings_at(flags[RECORD]).progress += 1
        supervised.count_iterations(flags, means.shape[1])


def draw_instances(family: Any, seeds: Words, means: Floats, sds: Floats | None) -> None:
    """Compile a user's `family`, and draw a row of `means`, and of any `sds`, from each seed."""
    code = UserCode("Redrawn", None, {}, {"family": family})
    kernel = _compiled(code, _draw_instances, _INSTANCES, {"_family": (family, types.int64)})
    supervisor = Supervisor(code, _SETTINGS, lambda: None, "this function has drawn no instance")
    kernel(supervisor.address, (seeds, means, np.empty_like(means[:1]) if sds is None else sds))
