"""The loops that call a user's algorithm, one method (*phase*) at a time, compiled or in Python.

The inner loop goes over trials or, on many arms, over a range of arms, which lets a user's scalar
code vectorise. It writes only to the stack, so the compiler knows that it changes nothing that it
reads. Each loop returns the error flags that it set.
"""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from numba import types

from fastbandit.kernels.runtime.compiler import compiled_as, portable
from fastbandit.kernels.runtime.intrinsics import BLOCK, interleave
from fastbandit.kernels.runtime.types import Counts
from fastbandit.kernels.trials import NO_ARM
from fastbandit.rules.engine import substeps, use
from fastbandit.rules.engine.lanes import COST_ROW, MOST_LANES, RIVAL_ROW, Lanes
from fastbandit.rules.engine.substeps import FAULT
from fastbandit.rules.state import NOT_FOR_AN_ARM, RuleState, Shared, index_below, require

_FIRST, _SECOND = MOST_LANES, 2 * MOST_LANES
"""Where each trial's first and second arm to pull are stored, in an array of scratch integers."""

_AFTER_THE_INDEX = use.LEADER | use.LEAD | use.COSTS | use.RIVAL

USES = -1
"""Bits for the statistics that an algorithm uses, fixed to drop unused code; -1 if not fixed."""


def _one_arm(flags: Counts, choice: Any, n: int) -> tuple[int, int]:
    return index_below(flags, choice, n), NO_ARM


def _two_arms(flags: Counts, choice: Any, n: int) -> tuple[int, int]:
    require(flags, len(choice) == 2, "it must return an arm or a pair, got {}", choice)
    return index_below(flags, choice[0], n), index_below(flags, choice[-1], n)


@compiled_as(lambda *kinds: _two_arms if isinstance(kinds[1], types.BaseTuple) else _one_arm)
def _as_pair(flags: Counts, choice: Any, n: int) -> tuple[int, int]:
    require(flags, isinstance(choice, Real | tuple), "it must return an arm, got {}", choice)
    return (_two_arms if isinstance(choice, tuple) else _one_arm)(flags, choice, n)


def _compiled_number(flags: Counts, value: float) -> float:
    require(flags, not math.isnan(value), "", value)
    return value


@compiled_as(lambda *_: _compiled_number)
def _as_number(flags: Counts, value: Any) -> float:
    is_number = isinstance(value, Real | np.bool_) and not math.isnan(value)
    require(flags, is_number, "it must return a number, got {}", value)
    return float(value)


@portable
def _pop_flags(flags: Counts) -> int:
    """Return and clear a call's error flags. Doing so for each trial lets a loop vectorise."""
    raised, flags[0], flags[substeps.DRAWS_TAKEN] = flags[0], 0, 0
    return raised


@portable
def _ready_for_index(uses: int) -> int:
    unknown = _AFTER_THE_INDEX if uses & use.INDEX else _AFTER_THE_INDEX & ~use.LEAD
    return (uses | use.LEVEL) & ~unknown


def _nothing(*_: Any) -> int:
    return 0


def find_levels(rule: Any, shared: Shared, active: range) -> int:
    """Store each trial's value of the algorithm's `level` method, and return the error flags."""
    values, flags, raised = shared.values, shared.flags, 0
    ready = _ready_for_index(shared.uses) & ~(use.LEVEL | use.BOUNDS)
    for lane in active:
        state = RuleState(shared, ready, lane, NOT_FOR_AN_ARM, 0)
        values[lane] = _as_number(flags, rule.level(state))
        raised |= _pop_flags(flags)
        interleave()
    for lane in active:
        shared.lanes.level[lane] = values[lane]
    return raised


def find_indices(rule: Any, shared: Shared, active: range, arms: range) -> int:
    """Store the algorithm's ranking value (`index`) of these arms, and return the error flags."""
    values, flags, across_arms = shared.values, shared.flags, shared.uses & use.ACROSS_ARMS != 0
    ready, raised = _ready_for_index(shared.uses) | use.FOR_AN_ARM, 0
    for start in arms:
        run = range(min(arms.stop - start, BLOCK)) if across_arms else active
        for i in run:
            arm, lane = (start + i, 0) if across_arms else (start, i)
            values[i] = _as_number(flags, rule.index(RuleState(shared, ready, lane, arm, arm), arm))
            raised |= _pop_flags(flags)
            interleave()
        for i in run:
            shared.lanes.indices[start * shared.stride + i] = values[i]
    return raised


def refresh_indices(rule: Any, shared: Shared, active: range) -> int:
    """Recompute the `index` of only each trial's last pulled arm, and return the error flags."""
    values, flags, n = shared.values, shared.flags, shared.n
    ready, raised = _ready_for_index(shared.uses) | use.FOR_AN_ARM, 0
    for lane in active:
        arm = shared.lanes.choice[lane]
        values[lane] = _as_number(flags, rule.index(RuleState(shared, ready, lane, arm, n), arm))
        raised |= _pop_flags(flags)
        interleave()
    for lane in active:
        arm = shared.lanes.choice[lane]
        shared.lanes.indices[arm * shared.stride + lane] = values[lane]
    return raised


def find_rival_indices(rule: Any, shared: Shared, active: range, arms: range) -> int:
    """Score these arms as challengers to the leading arm (itself NaN), and return error flags."""
    values, flags, across_arms = shared.values, shared.flags, shared.uses & use.ACROSS_ARMS != 0
    ready = (shared.uses | use.LEVEL | use.FOR_AN_ARM) & ~use.RIVAL
    row, raised = shared.lanes.leader_rows[shared.lanes.current_row[RIVAL_ROW]], 0
    for start in arms:
        run = range(min(arms.stop - start, BLOCK)) if across_arms else active
        for i in run:
            arm, lane = (start + i, 0) if across_arms else (start, i)
            state, value = RuleState(shared, ready, lane, arm, arm), math.nan
            leader = shared.lanes.leader[lane]
            if (i != leader - start) if across_arms else (arm != leader):
                value = _as_number(flags, rule.rival_index(state, arm))
            values[i] = value
            raised |= _pop_flags(flags)
            interleave()
        for i in run:
            row[start * shared.stride + i] = values[i]
    return raised


def ask_if_done(rule: Any, shared: Shared, active: range) -> int:
    """Ask the algorithm whether each trial should stop, store that, and return the error flags."""
    values, flags, ready, raised = shared.values, shared.flags, shared.uses | use.LEVEL, 0
    for lane in active:
        state = RuleState(shared, ready, lane, NOT_FOR_AN_ARM, 0)
        values[lane] = _as_number(flags, rule.done(state))
        raised |= _pop_flags(flags)
        interleave()
    for lane in active:
        shared.lanes.done[lane] = values[lane] != 0
    return raised


def choose(rule: Any, shared: Shared, active: range) -> int:
    """Ask the algorithm which arms each unfinished trial pulls next, and return the error flags."""
    wholes, flags, ready, raised = shared.wholes, shared.flags, shared.uses | use.LEVEL, 0
    for lane in active:
        choices = NO_ARM, NO_ARM
        if shared.values[lane] == 0:
            state = RuleState(shared, ready, lane, NOT_FOR_AN_ARM, 0)
            choices = _as_pair(flags, rule.choose(state), shared.n)
        wholes[_FIRST + lane], wholes[_SECOND + lane] = choices
        raised |= _pop_flags(flags)
    for lane in active:
        shared.lanes.choice[lane] = wholes[_FIRST + lane]
        shared.lanes.second_choice[lane] = wholes[_SECOND + lane]
    return raised


def allocate(rule: Any, shared: Shared, active: range) -> int:
    """Ask the algorithm for each unfinished trial's next round, and return the error flags."""
    flags, uses, ready = shared.flags, shared.uses, shared.uses | use.LEVEL | use.IN_ALLOCATE
    for lane in active:
        if shared.values[lane] == 0:
            rule.allocate(RuleState(shared, ready, lane, NOT_FOR_AN_ARM, 0))
            idle = shared.lanes.requests[lane] == 0
            stuck = idle and uses & use.DONE != 0
            require(flags, not stuck, "it requests no pull, but done is {}", False)
            shared.lanes.done[lane] = idle
    return _pop_flags(flags)


def find_scores(rule: Any, shared: Shared, lane: int, arms: int) -> int:
    """Store the final scores of one trial's first `arms` arms, and return the error flags."""
    flags, uses = shared.flags, shared.uses
    for arm in range(arms):
        state = RuleState(shared, uses | use.LEVEL, lane, arm, arm)
        shared.lanes.spare[arm] = _as_number(flags, rule.score(state, arm))
    return _pop_flags(flags)


def needed_phases(uses: int) -> dict[str, Callable[..., int]]:
    """Return by name the loops that call an algorithm's methods, with no-ops for unused ones."""
    local = use.LOCAL_INDEX
    reached: dict[Callable[..., int], int] = {
        find_levels: uses & use.LEVEL,
        find_indices: uses & use.INDEX,
        refresh_indices: uses & (local | use.ACROSS_ARMS) == local,
        find_rival_indices: uses & use.RIVAL,
        ask_if_done: True,
        choose: not uses & use.ALLOCATE,
        allocate: uses & use.ALLOCATE,
        find_scores: uses & use.SCORE,
    }
    return {
        phase.__name__: phase if is_reached else _nothing for phase, is_reached in reached.items()
    }


def run_phase(
    rule: Any, lanes: Lanes, first: int, last: int, blocks: tuple[Any, Any, Any], most_arms: int
) -> int:
    """Call the algorithm's current method for the trials `first` to `last`, and return error flags.

    If one trial runs on many arms, that range is of arms. `blocks` are scratch arrays. Only the
    first `most_arms` arms are evaluated.
    """
    (wholes, values, flags), uses = blocks, lanes.uses if USES == -1 else USES
    phase, n, stride = lanes.phase, int(lanes.n), int(lanes.stride)
    active, arms = range(max(first, 0), min(last, MOST_LANES)), range(min(n, most_arms))
    if uses & use.ACROSS_ARMS:
        active, arms, stride = range(1), range(first, min(last, most_arms), BLOCK), 1
    shared = Shared(
        lanes=lanes, costs=lanes.leader_rows[lanes.current_row[COST_ROW]], wholes=wholes,
        values=values, flags=flags, uses=int(uses), n=n, stride=stride,
        gaussian=int(lanes.gaussian), epsilon=float(lanes.epsilon), worst=float(lanes.worst),
        span=float(lanes.span), per_span=float(lanes.per_span), sd=float(lanes.shared_sd),
    )  # fmt: skip
    flags[0] = flags[substeps.DRAWS_TAKEN] = 0
    if uses & use.RANDOM:
        for lane in active:
            wholes[lane] = lanes.uniforms_drawn[lane]

    # One arm alone gets its own copy of the loop, which is then no loop at all.
    is_one_arm, one_arm = uses & use.ACROSS_ARMS != 0 and last == first + 1, range(first, first + 1)
    if phase == substeps.INDEX_PHASE and is_one_arm:
        raised = find_indices(rule, shared, active, one_arm)
    elif phase == substeps.RIVAL_PHASE and is_one_arm:
        raised = find_rival_indices(rule, shared, active, one_arm)
    elif phase == substeps.INDEX_PHASE:
        raised = find_indices(rule, shared, active, arms)
    elif phase == substeps.REFRESH_PHASE:
        raised = refresh_indices(rule, shared, active)
    elif phase == substeps.RIVAL_PHASE:
        raised = find_rival_indices(rule, shared, active, arms)
    elif phase == substeps.LEVEL_PHASE:
        raised = find_levels(rule, shared, active)
    elif phase == substeps.SCORE_PHASE:
        raised = find_scores(rule, shared, active.start, min(n, most_arms))
    else:
        raised = ask_if_done(rule, shared, active)
        if phase == substeps.CHOOSE_PHASE:
            raised |= choose(rule, shared, active)
        else:
            raised |= allocate(rule, shared, active)

    if uses & use.RANDOM and not raised & FAULT:  # A failed phase can be run again.
        for lane in active:
            lanes.uniforms_drawn[lane] = wholes[lane]
    return raised
