"""The loops that call a rule's methods. The same text runs compiled and in Python.

The inner loop goes over the lanes or, across arms, over a run of arms, which is what lets a user's
scalar code vectorise. It writes only to the stack, so the compiler knows that it changes nothing
that it reads.
"""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastbandit.kernels.runtime.compiler import compiled_as, portable
from fastbandit.kernels.runtime.intrinsics import BLOCK, interleave
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.lanes import MOST_LANES
from fastbandit.rules.state import (
    NO_SUCH_ARM,
    NOT_FOR_AN_ARM,
    RuleState,
    Shared,
    index_below,
    insist,
)

_FIRST, _SECOND = MOST_LANES, 2 * MOST_LANES
"""Where the block of whole numbers has each lane's choices, after its count of uniform numbers."""

_AFTER_THE_INDEX = at.USES_LEADER | at.USES_LEAD | at.USES_COSTS | at.USES_RIVAL

USES = -1
"""The bits of what the rule may use. A compiled copy has its own, and leaves out all the rest."""


def _one_arm(flags: Counts, choice: Any, n: int) -> tuple[int, int]:
    return index_below(flags, choice, n, NO_SUCH_ARM), at.NO_ARM


def _two_arms(flags: Counts, choice: Any, n: int) -> tuple[int, int]:
    insist(flags, len(choice) == 2, "it must return an arm or a pair, got {}", choice)
    first, second = choice[0], choice[-1]
    return index_below(flags, first, n, NO_SUCH_ARM), index_below(flags, second, n, NO_SUCH_ARM)


@compiled_as(lambda *kinds: _two_arms if isinstance(kinds[1], types.BaseTuple) else _one_arm)
def _as_pair(flags: Counts, choice: Any, n: int) -> tuple[int, int]:
    insist(flags, isinstance(choice, Real | tuple), "it must return an arm, got {}", choice)
    return (_two_arms if isinstance(choice, tuple) else _one_arm)(flags, choice, n)


def _compiled_number(flags: Counts, value: float) -> float:
    insist(flags, not math.isnan(value), "", value)
    return value


@compiled_as(lambda *_: _compiled_number)
def _as_number(flags: Counts, value: Any) -> float:
    is_number = isinstance(value, Real | np.bool_) and not math.isnan(value)
    insist(flags, is_number, "it must return a number, got {}", value)
    return float(value)


@portable
def _taken(flags: Counts) -> int:
    """Read and clear the flags. Gathered once a lane, they do not stop a loop vectorising."""
    raised, flags[0], flags[at.DRAWS_TAKEN] = flags[0], 0, 0
    return raised


@portable
def _ready_for_index(uses: int) -> int:
    """What is known by then. As each loop has its own constant, it leaves out all other ways."""
    unknown = _AFTER_THE_INDEX if uses & at.USES_INDEX else _AFTER_THE_INDEX & ~at.USES_LEAD
    return (uses | at.USES_LEVEL) & ~unknown


def _nothing(*_: Any) -> int:
    return 0


def find_levels(rule: Any, shared: Shared, lanes: range) -> int:
    """The phase of `level`. Like the others, it returns the flags that it has set."""
    values, flags, raised = shared.values, shared.flags, 0
    ready = _ready_for_index(shared.uses) & ~(at.USES_LEVEL | at.USES_BOUNDS)
    for lane in lanes:
        values[lane] = _as_number(
            flags, rule.level(RuleState(shared, ready, lane, NOT_FOR_AN_ARM, 0))
        )
        raised |= _taken(flags)
        interleave()
    for lane in lanes:
        shared.numbers[at.LEVEL * MOST_LANES + lane] = values[lane]
    return raised


def find_indices(rule: Any, shared: Shared, lanes: range, arms: range) -> int:
    """The phase of `index`."""
    values, flags, across_arms = shared.values, shared.flags, shared.uses & at.ACROSS_ARMS != 0
    ready, raised = _ready_for_index(shared.uses) | at.FOR_AN_ARM, 0
    for start in arms:
        run = range(min(arms.stop - start, BLOCK)) if across_arms else lanes
        for i in run:
            arm, lane = (start + i, 0) if across_arms else (start, i)
            values[i] = _as_number(flags, rule.index(RuleState(shared, ready, lane, arm, arm), arm))
            raised |= _taken(flags)
            interleave()
        for i in run:
            shared.columns[at.INDICES * shared.length + start * shared.stride + i] = values[i]
    return raised


def refresh_indices(rule: Any, shared: Shared, lanes: range) -> int:
    """The phase of a local `index` across trials, for the arm that each lane pulled last."""
    counts, values, flags, n = shared.counts, shared.values, shared.flags, shared.n
    ready, raised = _ready_for_index(shared.uses) | at.FOR_AN_ARM, 0
    for lane in lanes:
        arm = counts[at.CHOICE * MOST_LANES + lane]
        values[lane] = _as_number(flags, rule.index(RuleState(shared, ready, lane, arm, n), arm))
        raised |= _taken(flags)
        interleave()
    for lane in lanes:
        arm = counts[at.CHOICE * MOST_LANES + lane]
        shared.columns[at.INDICES * shared.length + arm * shared.stride + lane] = values[lane]
    return raised


def find_rival_indices(rule: Any, shared: Shared, lanes: range, arms: range) -> int:
    """The phase of `rival_index`. The leader's own is NaN."""
    counts, values, flags = shared.counts, shared.values, shared.flags
    across_arms = shared.uses & at.ACROSS_ARMS != 0
    ready = (shared.uses | at.USES_LEVEL | at.FOR_AN_ARM) & ~at.USES_RIVAL
    column, raised = counts[at.RIVAL_COLUMN], 0
    for start in arms:
        run = range(min(arms.stop - start, BLOCK)) if across_arms else lanes
        for i in run:
            arm, lane = (start + i, 0) if across_arms else (start, i)
            state, value = RuleState(shared, ready, lane, arm, arm), math.nan
            leader = counts[at.LEADER * MOST_LANES + lane]
            if (i != leader - start) if across_arms else (arm != leader):
                value = _as_number(flags, rule.rival_index(state, arm))
            values[i] = value
            raised |= _taken(flags)
            interleave()
        for i in run:
            shared.columns[column * shared.length + start * shared.stride + i] = values[i]
    return raised


def ask_if_done(rule: Any, shared: Shared, lanes: range) -> int:
    """The start of choosing or allocating. It leaves 0 in `values` for the lanes that go on."""
    values, flags, ready, raised = shared.values, shared.flags, shared.uses | at.USES_LEVEL, 0
    for lane in lanes:
        values[lane] = _as_number(
            flags, rule.done(RuleState(shared, ready, lane, NOT_FOR_AN_ARM, 0))
        )
        raised |= _taken(flags)
        interleave()
    for lane in lanes:
        shared.counts[at.DONE * MOST_LANES + lane] = values[lane] != 0
    return raised


def choose(rule: Any, shared: Shared, lanes: range) -> int:
    """The phase of `choose`."""
    counts, wholes, flags = shared.counts, shared.wholes, shared.flags
    ready, raised = shared.uses | at.USES_LEVEL, 0
    for lane in lanes:
        choices = at.NO_ARM, at.NO_ARM
        if shared.values[lane] == 0:
            state = RuleState(shared, ready, lane, NOT_FOR_AN_ARM, 0)
            choices = _as_pair(flags, rule.choose(state), shared.n)
        wholes[_FIRST + lane], wholes[_SECOND + lane] = choices
        raised |= _taken(flags)
    for lane in lanes:
        counts[at.CHOICE * MOST_LANES + lane] = wholes[_FIRST + lane]
        counts[at.SECOND_CHOICE * MOST_LANES + lane] = wholes[_SECOND + lane]
    return raised


def allocate(rule: Any, shared: Shared, lanes: range) -> int:
    """The phase of `allocate`."""
    counts, flags, uses = shared.counts, shared.flags, shared.uses
    for lane in lanes:
        if shared.values[lane] == 0:
            rule.allocate(RuleState(shared, uses | at.USES_LEVEL, lane, NOT_FOR_AN_ARM, 0))
            idle = counts[at.REQUESTS * MOST_LANES + lane] == 0
            stuck = idle and uses & at.USES_DONE != 0
            insist(flags, not stuck, "it requests no pull, but done is {}", False)
            counts[at.DONE * MOST_LANES + lane] = idle
    return _taken(flags)


def find_scores(rule: Any, shared: Shared, lane: int, arms: int) -> int:
    """The phase of `score`, for the first so many arms of one lane."""
    flags, uses = shared.flags, shared.uses
    for arm in range(arms):
        state = RuleState(shared, uses | at.USES_LEVEL, lane, arm, arm)
        shared.columns[at.SPARE * shared.length + arm] = _as_number(flags, rule.score(state, arm))
    return _taken(flags)


def needed_phases(uses: int) -> dict[str, Callable[..., int]]:
    """The functions that `run_phase` calls, by name. Those that a rule never reaches do nothing."""
    local = at.HAS_LOCAL_INDEX
    reached: dict[Callable[..., int], int] = {
        find_levels: uses & at.USES_LEVEL,
        find_indices: uses & at.USES_INDEX,
        refresh_indices: uses & (local | at.ACROSS_ARMS) == local,
        find_rival_indices: uses & at.USES_RIVAL,
        ask_if_done: True,
        choose: not uses & at.USES_ALLOCATE,
        allocate: uses & at.USES_ALLOCATE,
        find_scores: uses & at.USES_SCORE,
    }
    return {
        phase.__name__: phase if is_reached else _nothing for phase, is_reached in reached.items()
    }


class PhaseMemory(NamedTuple):
    """The lanes' three arrays, flat, and three blocks to write on."""

    counts: Counts
    numbers: Floats
    columns: Floats
    wholes: Counts
    values: Floats
    flags: Counts


def run_phase(
    rule: Any, phase: int, first: int, last: int, memory: PhaseMemory, most_arms: int
) -> int:
    """Run a phase for the lanes from `first` up to `last`, and return the flags that it set.

    Across arms there is one lane, and indices are found for the arms in that range. A spot check
    asks about only the first `most_arms` arms.
    """
    counts, numbers, wholes, flags = memory.counts, memory.numbers, memory.wholes, memory.flags
    uses = counts[at.USES] if USES == -1 else USES
    n, stride, cost_column = counts[at.N], counts[at.STRIDE], at.COSTS
    lanes, arms = range(max(first, 0), min(last, MOST_LANES)), range(min(n, most_arms))
    if uses & at.ACROSS_ARMS:
        lanes, arms = range(1), range(first, min(last, most_arms), BLOCK)
        stride, cost_column = 1, counts[at.COST_COLUMN]
    shared = Shared(
        counts=counts, numbers=numbers, columns=memory.columns, wholes=wholes, values=memory.values,
        flags=flags, uses=int(uses), n=int(n), stride=int(stride), length=int(counts[at.LENGTH]),
        cost_column=int(cost_column), gaussian=int(counts[at.IS_GAUSSIAN]),
        epsilon=float(numbers[at.EPSILON]), worst=float(numbers[at.WORST]),
        span=float(numbers[at.SPAN]), per_span=float(numbers[at.PER_SPAN]),
        sd=float(numbers[at.SHARED_SD]),
    )  # fmt: skip
    flags[0] = flags[at.DRAWS_TAKEN] = 0
    if uses & at.USES_RANDOM:
        for lane in lanes:
            wholes[lane] = counts[at.UNIFORMS_DRAWN * MOST_LANES + lane]

    # One arm alone gets its own copy of the loop, which is then no loop at all.
    is_one_arm, one_arm = uses & at.ACROSS_ARMS != 0 and last == first + 1, range(first, first + 1)
    if phase == at.INDEX_PHASE and is_one_arm:
        raised = find_indices(rule, shared, lanes, one_arm)
    elif phase == at.RIVAL_PHASE and is_one_arm:
        raised = find_rival_indices(rule, shared, lanes, one_arm)
    elif phase == at.INDEX_PHASE:
        raised = find_indices(rule, shared, lanes, arms)
    elif phase == at.REFRESH_PHASE:
        raised = refresh_indices(rule, shared, lanes)
    elif phase == at.RIVAL_PHASE:
        raised = find_rival_indices(rule, shared, lanes, arms)
    elif phase == at.LEVEL_PHASE:
        raised = find_levels(rule, shared, lanes)
    elif phase == at.SCORE_PHASE:
        raised = find_scores(rule, shared, lanes.start, min(n, most_arms))
    else:
        raised = ask_if_done(rule, shared, lanes)
        if phase == at.CHOOSE_PHASE:
            raised |= choose(rule, shared, lanes)
        else:
            raised |= allocate(rule, shared, lanes)

    if uses & at.USES_RANDOM and not raised & at.FAULT:  # A failed phase can be run again.
        for lane in lanes:
            counts[at.UNIFORMS_DRAWN * MOST_LANES + lane] = wholes[lane]
    return raised
