"""Compiles `run_phase` for one rule, into a C function that the engine's loops can call."""

import math
import re
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from fastbandit.contract.code_reading import own_function, values_read_by
from fastbandit.kernels.runtime import elementary
from fastbandit.kernels.runtime.compiler import INLINE_FLAGS, attach_cache, compiled_as, inline
from fastbandit.kernels.runtime.intrinsics import block_of
from fastbandit.rules.compiler.passes import GuardingCompiler
from fastbandit.rules.compiler.records import Text, add_method, add_property, record_type
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.phases import run_phase
from fastbandit.rules.program import METHODS_OF_AN_ARM, Program, located
from fastbandit.rules.state import RuleState

_WHOLES, _REALS = types.CPointer(types.int64), types.CPointer(types.float64)
_SIGNATURE = (types.int64, types.int64, types.int64, _WHOLES, _REALS, _REALS), types.int64

# Users' code may allocate, and an index past the end of one of their arrays must raise.
USER_FLAGS = {**INLINE_FLAGS, "_nrt": True, "boundscheck": True, "pipeline_class": GuardingCompiler}

STATE_MEMBERS = {
    "_counts": _WHOLES, "_numbers": _REALS, "_columns": _REALS,
    "_uniforms": _WHOLES, "_flags": _WHOLES,
    **dict.fromkeys(["_n", "_stride", "_gaussian", "_has_bounds"], types.int64),
    **dict.fromkeys(["_epsilon", "_worst", "_span", "_per_span"], types.float64),
    **dict.fromkeys(["_lane", "_own_arm", "_own_slot"], types.int64),
}  # fmt: skip
FIELD_TYPES = {float: types.float64, int: types.int64, bool: types.boolean, type(None): types.none}


def _vectorising(usual: Callable[..., Any], own: Callable[[float], float]) -> Callable[..., Any]:
    def stand_in(x: Any) -> Any:
        return usual(x)

    def of_number(x: Any) -> float:
        return own(float(x))

    def of_array(x: Any) -> Any:
        return usual(x)

    return compiled_as(lambda x: of_array if isinstance(x, types.Array) else of_number)(stand_in)


_LOG, _EXP = _vectorising(np.log, elementary.any_log), _vectorising(np.exp, elementary.any_exp)
STAND_INS = {math.log: _LOG, np.log: _LOG, math.exp: _EXP, np.exp: _EXP}
"""What compiled rules call in place of the C library, which would stop their loops vectorising."""


@cache
def state_type() -> tuple[Any, Any]:
    """The compiled twin of `RuleState`, and its constructor."""
    record, make = record_type("RuleState", STATE_MEMBERS)
    for name, member in vars(RuleState).items():
        if isinstance(member, property) and member.fget:
            add_property(record, name, member.fget, INLINE_FLAGS)
        elif isinstance(member, FunctionType) and not name.startswith("__"):
            add_method(record, name, member, INLINE_FLAGS)

    def new_state(shared: tuple[Any, ...], lane: int, own_arm: int, own_slot: int) -> Any:
        return make(shared + (lane, own_arm, own_slot))  # noqa: RUF005 - numba's way to join tuples

    return record, inline(new_state)


def rule_type(
    name: str, fields: Mapping[str, type | str], methods: Mapping[str, Callable[..., Any]]
) -> tuple[Any, Any]:
    """The compiled twin of a rule, and a function that loads one from the lanes' `FIELDS`.

    A field is given by its type or, if it is a string, by its value.
    """
    kinds = {
        key: Text(own) if isinstance(own, str) else FIELD_TYPES[own] for key, own in fields.items()
    }
    record, _ = record_type(name, kinds)
    for key, method in methods.items():
        add_method(record, key, method, USER_FLAGS)

    def load(_context: Any, counts: Any, numbers: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            rule = context.get_constant_null(record)
            for number, kind in enumerate(kinds.values()):
                if isinstance(kind, types.Number | types.Boolean):
                    is_real = kind == types.float64
                    place = context.get_constant(types.intp, at.FIELDS * at.MOST_LANES + number)
                    value = builder.load(builder.gep(arguments[is_real], [place]))
                    value = context.cast(builder, value, kind if is_real else types.int64, kind)
                    rule = builder.insert_value(rule, value, number)
            return rule

        return record(counts, numbers), generate

    return record, intrinsic(load)


def _first_item(_context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


_address_of = intrinsic(_first_item)
_load_rule: Any = None  # Each rule's copy of `_entry` has its own, and its own `run_phase`.


def _entry(phase: int, first: int, last: int, counts: Any, numbers: Any, columns: Any) -> int:
    wholes, row = _address_of(block_of(np.int64)), _address_of(block_of(np.float64))
    flags = _address_of(block_of(np.int64))
    try:
        rule = _load_rule(counts, numbers)
        return run_phase(rule, phase, first, last, counts, numbers, columns, wholes, row, flags)
    except Exception:  # noqa: BLE001 - it is raised again when the phase is repeated in Python
        return at.FAULT


def with_globals(function: Any, changes: Mapping[str, Any]) -> FunctionType:
    """A copy of a function that sees other values for some global or enclosed names."""
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(CellType(changes[name]) if name in changes else cell for name, cell in cells)
    seen = {**function.__globals__, **changes}
    copy = FunctionType(code, seen, function.__name__, function.__defaults__, closure)
    copy.__qualname__, copy.__kwdefaults__ = function.__qualname__, function.__kwdefaults__
    return copy


def compile_entry(digest: str, load_rule: Any, uses: int, on_disk: bool) -> Any:
    """The C function for the rule whose code has this digest. It has an `address`."""
    entry = with_globals(_entry, {})
    entry.__qualname__ = f"rule_{digest}"  # Code from the disk must not share a symbol's name.
    compiled = CFunc(entry, _SIGNATURE, locals={}, options={"error_model": "numpy"})
    if on_disk:
        attach_cache(compiled, digest, Path(__file__).parents[1])
    phases = with_globals(run_phase, {"RuleState": state_type()[1], "USES": uses})
    entry.__globals__["run_phase"] = numba.njit(inline="always")(phases)
    entry.__globals__["_load_rule"] = load_rule
    compiled.compile()
    return compiled


_UNCOMPILED = "To run it as plain Python, set compiled = False on the class, or NUMBA_DISABLE_JIT=1"
_STATE_INTERNALS = STATE_MEMBERS.keys() | {
    name for name in vars(RuleState) if name.startswith("_") and not name.startswith("__")
}
_NUMBAS_PREAMBLE = re.compile(r"Failed in \w+ mode|During:|File |[-\s]*$|\x1b")

_ENTRIES: dict[str, Any] = {}  # By digest, so code that has changed is compiled afresh.


class _Translator:
    """Copies functions so that all they call is compiled too, with the same precautions."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._helpers: dict[FunctionType, Any] = {}
        self._path: list[FunctionType] = []

    def copy(self, function: FunctionType) -> FunctionType:
        if function in self._path:
            raise self._refusal(function, "it calls itself, which could overflow the stack")
        self._path.append(function)
        changes: dict[str, Any] = {}
        for path, value in values_read_by(function):
            if "random" in path[:-1]:
                raise self._refusal(function, f"use state.random(), not {'.'.join(path)}")
            scope = changes
            for name in path[:-1]:  # A module stands in for each one on the way.
                scope = vars(scope.setdefault(name, ModuleType(name)))
            scope[path[-1]] = self._stand_in(value)
        self._path.pop()
        return with_globals(function, changes)

    def _stand_in(self, value: Any) -> Any:
        if helper := own_function(value):
            if helper not in self._helpers:
                self._helpers[helper] = _jit(self.copy(helper))
            return self._helpers[helper]
        return next((own for usual, own in STAND_INS.items() if value is usual), value)

    def _refusal(self, function: FunctionType, problem: str) -> TypeError:
        return _refusal(self._program, function, None, problem)


def _jit(function: FunctionType) -> Any:
    return numba.njit(no_cpython_wrapper=True, **USER_FLAGS)(function)


def _refusal(program: Program, function: FunctionType, line: int | None, problem: str) -> TypeError:
    return TypeError(
        located(program, function.__code__, line, f"cannot compile: {problem}. {_UNCOMPILED}")
    )


def compiled_entry(program: Program, fields: dict[str, Any]) -> Any:
    """The C function that runs the rule's phases, with its `fields` in this order."""
    kinds = {name: own if isinstance(own, str) else type(own) for name, own in fields.items()}
    digest = program.code.digest(kinds, program.uses)
    with global_compiler_lock:
        if digest not in _ENTRIES:
            _ENTRIES[digest] = _compile(program, kinds, digest)
        return _ENTRIES[digest]


def _compile(program: Program, kinds: dict[str, Any], digest: str) -> Any:
    if (
        internal := program.code.attributes
        & _STATE_INTERNALS - program.code.methods.keys() - kinds.keys()
    ):
        raise TypeError(f"{program.name} uses {min(internal)}, which is not part of the state")
    translator = _Translator(program)
    methods = {name: translator.copy(own) for name, own in program.code.methods.items()}
    record, load = rule_type(f"{program.name}_{digest}", kinds, methods)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaWarning)
        try:
            return compile_entry(digest, load, program.uses, on_disk=program.is_built_in)
        except Exception:
            # That error is about our loop. Compiling each method alone finds the user's own line.
            for name in program.written:
                _compile_alone(program, name, methods[name], record)
            raise


def _compile_alone(program: Program, name: str, method: FunctionType, record: Any) -> None:
    function, alone = program.written[name], _jit(method)
    arguments = (record, state_type()[0], *[types.int64] * (name in METHODS_OF_AN_ARM))
    try:
        alone.compile(arguments)
    except Exception as error:  # noqa: BLE001 - numba raises many kinds
        function, line = _culprit(program, str(error), function, getattr(error, "loc", None))
        raise _refusal(program, function, line, _reason(str(error))) from None
    returned = alone.overloads[arguments].signature.return_type
    parts = returned if name == "choose" and isinstance(returned, types.BaseTuple) else [returned]
    if name != "allocate" and not all(
        isinstance(own, types.Number | types.Boolean) for own in parts
    ):
        raise _refusal(
            program, function, None, f"it must always return a number, not {returned}"
        ) from None


def _culprit(
    program: Program, message: str, method: FunctionType, place: Any
) -> tuple[FunctionType, int | None]:
    """The innermost of the user's functions that numba's message points to, and the line."""
    for file, line in re.findall(r'File "(.*?)", line (\d+)', message):
        for function in program.code.functions:
            code = function.__code__
            if code.co_filename.endswith(file.lstrip("./")) and any(
                int(line) == own for *_, own in code.co_lines()
            ):
                return function, int(line)
    return method, getattr(place, "line", None)


def _reason(message: str) -> str:
    """The innermost of the reasons that numba lists."""
    message = re.sub(r"\x1b\[\d*m", "", message).rpartition("TypingError: ")[2]
    lines = (line.strip() for line in message.splitlines() if not _NUMBAS_PREAMBLE.match(line))
    reason = next(lines, "numba gives no reason").removesuffix(" found for signature:")
    return re.sub(r"_[0-9a-f]{20}\b", "", reason)[:160].rstrip(".:")
