"""The compiled twins of a rule and its state, and the C function that the engine's loops call."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from types import FunctionType
from typing import Any, get_type_hints

import numpy as np
from numba import types
from numba.extending import intrinsic

from fastbandit.kernels.runtime.compiler import (
    INLINE_FLAGS,
    c_function,
    callee,
    inline,
    with_globals,
)
from fastbandit.kernels.runtime.intrinsics import C_SIGNATURE, block_of
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.rules.compiler.passes import FLAGS_NAME, PythonicCompiler
from fastbandit.rules.compiler.twins import add_method, add_property, record_type
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.phases import PhaseMemory, needed_phases, run_phase
from fastbandit.rules.state import RuleState, Shared

_WHOLES, _REALS = types.CPointer(types.int64), types.CPointer(types.float64)

# Users' code may allocate, and an index past the end of one of their arrays must raise.
USER_FLAGS = {**INLINE_FLAGS, "_nrt": True, "boundscheck": True, "pipeline_class": PythonicCompiler}

_SHARED_TYPES = {Counts: _WHOLES, Floats: _REALS, int: types.int64, float: types.float64}
STATE_MEMBERS = {
    "_shared": types.NamedTuple(
        [_SHARED_TYPES[it] for it in get_type_hints(Shared).values()], Shared
    ),
    **dict.fromkeys(["_ready", "_lane", "_this_arm", "_this_slot"], types.int64),
}
FIELD_TYPES = {float: types.float64, int: types.int64, bool: types.boolean}


@cache
def state_type() -> tuple[Any, Any]:
    """The compiled twin of `RuleState`, and its constructor."""
    record, make = record_type("RuleState", STATE_MEMBERS)
    for name, member in vars(RuleState).items():
        if isinstance(member, property) and member.fget:
            add_property(record, name, member.fget, INLINE_FLAGS)
        elif isinstance(member, FunctionType) and not name.startswith("__"):
            add_method(record, name, member, INLINE_FLAGS)

    def new_state(shared: Shared, ready: int, lane: int, arm: int, slot: int) -> Any:
        return make((shared, ready, lane, arm, slot))

    return record, inline(new_state)


def rule_type(
    name: str, variables: Mapping[str, type], constants: Mapping[str, Any],
    methods: Mapping[str, Callable[..., Any]],
) -> tuple[Any, Any]:  # fmt: skip
    """The compiled twin of a rule, and a function that loads one from the lanes' `FIELDS`."""
    kinds = {key: FIELD_TYPES[kind] for key, kind in variables.items()}
    record, _ = record_type(name, kinds | {FLAGS_NAME: _WHOLES})
    for key, method in methods.items():
        add_method(record, key, method, USER_FLAGS)
    for key, constant in constants.items():
        add_property(record, key, _giving(constant), INLINE_FLAGS)

    def load(_context: Any, counts: Any, numbers: Any, flags: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            rule = builder.insert_value(context.get_constant_null(record), arguments[2], len(kinds))
            for number, kind in enumerate(kinds.values()):
                is_real = kind == types.float64
                place = context.get_constant(types.intp, at.FIELDS * at.MOST_LANES + number)
                value = builder.load(builder.gep(arguments[is_real], [place]))
                value = context.cast(builder, value, kind if is_real else types.int64, kind)
                rule = builder.insert_value(rule, value, number)
            return rule

        return record(counts, numbers, flags), generate

    return record, intrinsic(load)


def _giving(constant: Any) -> Callable[[Any], Any]:
    return lambda _rule: constant


def _first_item(_context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


_address_of = intrinsic(_first_item)
_load_rule: Any = None  # Each rule's copy of `_entry` has its own, and its own `run_phase`.


def _entry(phase: int, first: int, last: int, counts: Any, numbers: Any, columns: Any) -> int:
    wholes, values = _address_of(block_of(np.int64)), _address_of(block_of(np.float64))
    memory = PhaseMemory(counts, numbers, columns, wholes, values, _address_of(block_of(np.int64)))
    try:
        rule = _load_rule(counts, numbers, memory.flags)
        return run_phase(rule, phase, first, last, memory, counts[at.N])
    except Exception:  # noqa: BLE001 - it is raised again when the phase is repeated in Python
        return at.FAULT


def compile_entry(digest: str, load_rule: Any, uses: int, on_disk: bool) -> int:
    """The address of the C function for the rule whose code has this digest."""
    jit = partial(callee, flags={**INLINE_FLAGS, "_nrt": True})
    phases = {
        name: jit(with_globals(phase, {"RuleState": state_type()[1]}))
        for name, phase in needed_phases(uses).items()
    }
    runner = jit(with_globals(run_phase, {**phases, "USES": uses}))
    entry = with_globals(_entry, {"run_phase": runner, "_load_rule": load_rule})
    return c_function(entry, C_SIGNATURE, f"rule_{digest}", on_disk, allocates=True)
