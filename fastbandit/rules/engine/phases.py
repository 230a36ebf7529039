"""The loops that call a rule's methods. The same text runs compiled and in Python.

Arms are the outer loop and lanes the inner one, which is what lets a user's scalar code vectorise.
The inner loops write only to the stack, so the compiler knows that they change nothing they read.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
from numba import types

from fastbandit.kernels.runtime.compiler import compiled_as, portable
from fastbandit.kernels.runtime.intrinsics import interleave
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.lanes import MOST_LANES
from fastbandit.rules.state import NO_SUCH_ARM, NOT_FOR_AN_ARM, RuleState, index_below, insist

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
    raised, flags[0] = flags[0], 0
    return raised


def run_phase(
    rule: Any, phase: int, first: int, last: int, counts: Counts, numbers: Floats, columns: Floats,
    wholes: Counts, row: Floats, flags: Counts, most_arms: int,
) -> int:  # fmt: skip
    """Run a phase for the lanes from `first` up to `last`, and return the flags that it set.

    The arrays are flat. `wholes`, `row` and `flags` are blocks to write on. A spot check asks
    about only the first `most_arms` arms.
    """
    n, stride = counts[at.N], counts[at.STRIDE]
    raised = flags[0] = 0
    known_uses = counts[at.USES] if USES == -1 else USES
    # Each loop gets a constant of its own, so that the ways that it cannot take are left out.
    for_choice, unknown = known_uses | at.USES_LEVEL, _AFTER_THE_INDEX
    if not known_uses & at.USES_INDEX:
        unknown &= ~at.USES_LEAD
    for_rival, for_index = for_choice & ~at.USES_RIVAL, for_choice & ~unknown
    for_level = for_index & ~(at.USES_LEVEL | at.USES_BOUNDS)
    # Read inside a branch of the rule's, a setting would be fetched again for every lane.
    shared = (
        counts, numbers, columns, wholes, flags, n, stride, counts[at.IS_GAUSSIAN],
        known_uses, numbers[at.EPSILON],
        numbers[at.WORST], numbers[at.SPAN], numbers[at.PER_SPAN], numbers[at.SHARED_SD],
    )  # fmt: skip
    lanes = range(max(first, 0), min(last, MOST_LANES))
    if USES & at.USES_RANDOM:
        for lane in lanes:
            wholes[lane] = counts[at.UNIFORMS_DRAWN * MOST_LANES + lane]

    if USES & at.USES_LEVEL and phase == at.LEVEL_PHASE:
        for lane in lanes:
            row[lane] = _as_number(
                flags, rule.level(RuleState(shared, for_level, lane, NOT_FOR_AN_ARM, 0))
            )
            raised |= _taken(flags)
            interleave()
        for lane in lanes:
            numbers[at.LEVEL * MOST_LANES + lane] = row[lane]

    if phase == at.CHOOSE_PHASE or phase == at.ALLOCATE_PHASE:
        for lane in lanes:
            state = RuleState(shared, for_choice, lane, NOT_FOR_AN_ARM, 0)
            row[lane] = _as_number(flags, rule.done(state))
            raised |= _taken(flags)
            interleave()
        for lane in lanes:
            counts[at.DONE * MOST_LANES + lane] = row[lane] != 0

    if phase == at.CHOOSE_PHASE:
        for lane in lanes:
            choices = at.NO_ARM, at.NO_ARM
            if row[lane] == 0:
                choices = _as_pair(
                    flags, rule.choose(RuleState(shared, for_choice, lane, NOT_FOR_AN_ARM, 0)), n
                )
            wholes[_FIRST + lane], wholes[_SECOND + lane] = choices
            raised |= _taken(flags)
        for lane in lanes:
            counts[at.CHOICE * MOST_LANES + lane] = wholes[_FIRST + lane]
            counts[at.SECOND_CHOICE * MOST_LANES + lane] = wholes[_SECOND + lane]

    if USES & at.USES_ALLOCATE and phase == at.ALLOCATE_PHASE:
        for lane in lanes:
            if row[lane] == 0:
                rule.allocate(RuleState(shared, for_choice, lane, NOT_FOR_AN_ARM, 0))
                idle = counts[at.REQUESTS * MOST_LANES + lane] == 0
                stuck = idle and counts[at.USES] & at.USES_DONE != 0
                insist(flags, not stuck, "it requests no pull, but done is {}", False)
                counts[at.DONE * MOST_LANES + lane] = idle

    if USES & at.USES_INDEX and phase == at.INDEX_PHASE:
        for arm in range(min(n, most_arms)):
            for lane in lanes:
                row[lane] = _as_number(
                    flags, rule.index(RuleState(shared, for_index, lane, arm, arm), arm)
                )
                raised |= _taken(flags)
                interleave()
            for lane in lanes:
                columns[(at.INDICES * (n + 1) + arm) * stride + lane] = row[lane]

    if USES & at.HAS_LOCAL_INDEX and phase == at.REFRESH_PHASE:
        for lane in lanes:
            arm = counts[at.CHOICE * MOST_LANES + lane]
            row[lane] = _as_number(
                flags, rule.index(RuleState(shared, for_index, lane, arm, n), arm)
            )
            raised |= _taken(flags)
            interleave()
        for lane in lanes:
            arm = counts[at.CHOICE * MOST_LANES + lane]
            columns[(at.INDICES * (n + 1) + arm) * stride + lane] = row[lane]

    if USES & at.USES_RIVAL and phase == at.RIVAL_PHASE:
        for arm in range(min(n, most_arms)):
            for lane in lanes:
                state, value = RuleState(shared, for_rival, lane, arm, arm), math.nan
                if arm != counts[at.LEADER * MOST_LANES + lane]:
                    value = _as_number(flags, rule.rival_index(state, arm))
                row[lane] = value
                raised |= _taken(flags)
                interleave()
            for lane in lanes:
                columns[(at.VALUES * (n + 1) + arm) * stride + lane] = row[lane]

    if USES & at.USES_SCORE and phase == at.SCORE_PHASE:  # Of one lane.
        for arm in range(min(n, most_arms)):
            value = _as_number(
                flags, rule.score(RuleState(shared, for_choice, first, arm, arm), arm)
            )
            columns[(at.VALUES * (n + 1) + arm) * stride + first] = value

    raised |= flags[0]
    if USES & at.USES_RANDOM and not raised & at.FAULT:  # A failed phase can be run again.
        for lane in lanes:
            counts[at.UNIFORMS_DRAWN * MOST_LANES + lane] = wholes[lane]
    return raised
