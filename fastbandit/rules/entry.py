"""Compiles the methods of a user's algorithm into one C function for the simulation loop."""

from types import FunctionType
from typing import Any, get_type_hints

from numba import types

from fastbandit.compiler.records import add_member, record_type
from fastbandit.compiler.supervised import address_as, on_stack
from fastbandit.compiler.translation import Translator, compiled_once
from fastbandit.kernels.runtime import compiler
from fastbandit.kernels.runtime.compiler import allocating, inline, with_globals
from fastbandit.kernels.runtime.intrinsics import BLOCK
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.rules.engine.lanes import Lanes
from fastbandit.rules.engine.phases import needed_phases, run_phase
from fastbandit.rules.engine.substeps import C_SIGNATURE, FAULT, FIRST_LINE_BIT, LINE_BITS
from fastbandit.rules.program import METHODS_OF_AN_ARM, Program
from fastbandit.rules.state import RuleState, Shared

_WHOLES, _REALS = types.CPointer(types.int64), types.CPointer(types.float64)

_FIELD_TYPES = {float: types.float64, int: types.int64, bool: types.boolean}
_SHARED_TYPES = _FIELD_TYPES | {Counts: _WHOLES, Floats: _REALS, Lanes: Lanes.numba_type}
_STATE_MEMBERS = {
    "_shared": types.NamedTuple(
        [_SHARED_TYPES[it] for it in get_type_hints(Shared).values()], Shared
    ),
    "_lanes": Lanes.numba_type,
    **dict.fromkeys(["_ready", "_lane", "_this_arm", "_this_slot"], types.int64),
}
_STATE_INTERNALS = _STATE_MEMBERS.keys() | {
    name for name in vars(RuleState) if name.startswith("_") and not name.startswith("__")
}

_STATE, _make_state = record_type("RuleState", _STATE_MEMBERS)
for _name, _member in vars(RuleState).items():
    if isinstance(_member, property | FunctionType) and not _name.startswith("__"):
        add_member(_STATE, _name, _member, compiler.INLINE_FLAGS)


@inline
def _new_state(shared: Shared, ready: int, lane: int, arm: int, slot: int) -> Any:
    return _make_state((shared, shared.lanes, ready, lane, arm, slot))


_new_wholes, _new_reals = on_stack(types.int64, BLOCK), on_stack(types.float64, BLOCK)
# Each rule's copy of `_entry` replaces these globals, and `run_phase`.
_new_rule: Any = None
_fields_at: Any = None


def _entry(lanes: Lanes, first: int, last: int) -> None:
    wholes, values, flags = _new_wholes(), _new_reals(), _new_wholes()
    rule = _new_rule((*_fields_at(lanes.fields)[0], flags))
    try:
        lanes.flags = run_phase(rule, lanes, first, last, (wholes, values, flags), lanes.n)
    except Exception:  # noqa: BLE001 - it is raised again when the phase is repeated in Python
        lanes.flags = FAULT


def _compile_entry(digest: str, new_rule: Any, kinds: Any, uses: int, on_disk: bool) -> int:
    phases = {
        name: allocating(with_globals(phase, {"RuleState": _new_state}))
        for name, phase in needed_phases(uses).items()
    }
    runner = allocating(with_globals(run_phase, {**phases, "USES": uses}))
    stored = types.Tuple([types.int64 if it == types.boolean else it for it in kinds])
    names = {"_new_rule": new_rule, "_fields_at": address_as(types.CPointer(stored))}
    entry = with_globals(_entry, {"run_phase": runner, **names})
    return compiler.c_function(entry, C_SIGNATURE, f"users_{digest}", on_disk, allocates=True)


def _mark_of_line(place: int) -> int:
    return FAULT | 1 << (FIRST_LINE_BIT + place % LINE_BITS)


def compiled_entry(program: Program, variables: dict[str, Any], constants: dict[str, Any]) -> int:
    """Compile a rule, and return the address of the C function that calls its methods."""
    kinds, code = {name: _FIELD_TYPES[type(it)] for name, it in variables.items()}, program.code
    if internal := code.attributes & _STATE_INTERNALS - {*code.methods, *kinds, *constants}:
        raise TypeError(f"{code.name} uses {min(internal)}, which is not part of the state")

    def build(digest: str, on_disk: bool) -> int:
        translator = Translator(code, constants, _mark_of_line)
        record, new_rule = translator.owner_type(digest, kinds)
        try:
            return _compile_entry(digest, new_rule, kinds.values(), program.uses, on_disk)
        except Exception:  # That error is about our loop, so look for the user's own line.
            for name, method in program.written.items():
                _check_method(translator, record, name, method)
            raise

    return compiled_once(code, constants, (kinds, program.uses), build)


def _check_method(translator: Translator, record: Any, name: str, method: FunctionType) -> None:
    """Raise a TypeError if a rule's method cannot be compiled, or does not return a number."""
    arguments = record, _STATE, *[types.int64] * (name in METHODS_OF_AN_ARM)
    returned = translator.returned_type(method, arguments)
    parts = returned if name == "choose" and isinstance(returned, types.BaseTuple) else [returned]
    if name != "allocate" and not all(isinstance(it, types.Number | types.Boolean) for it in parts):
        problem = f"it must always return a number, not {returned}"
        raise translator.refusal(method, None, problem) from None
