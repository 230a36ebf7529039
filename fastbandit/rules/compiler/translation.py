"""Hands a rule's methods to numba, and explains in a few words what numba cannot take."""

import dis
import inspect
import math
import re
import warnings
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from fastbandit.contract.code_reading import Code, names_used_by, users_function, values_read_by
from fastbandit.kernels.runtime import elementary
from fastbandit.kernels.runtime.compiler import callee, compiled_as, inline, with_globals
from fastbandit.rules.compiler import entry
from fastbandit.rules.compiler.passes import FLAGS_NAME, FunctionFacts
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.program import METHODS_OF_AN_ARM, Program, located
from fastbandit.rules.state import RuleState

_UNCOMPILED = "To run it as plain Python, set compiled = False on the class, or NUMBA_DISABLE_JIT=1"
_STATE_INTERNALS = entry.STATE_MEMBERS.keys() | {
    name for name in vars(RuleState) if name.startswith("_") and not name.startswith("__")
}
_NUMBAS_PREAMBLE = re.compile(r"Failed in \w+ mode|During:|File |[-\s]*$|\x1b")
_ROUNDING_NAMES = {"int", "round", "floor", "ceil", "trunc"}

_ENTRIES: dict[str, tuple[int, Code]] = {}  # By digest, so code that has changed is compiled anew.


def _stand_in(usual: Callable[..., Any], quick: Callable[[float], float]) -> Callable[..., Any]:
    def stand_in(x: Any, base: Any = None) -> Any:
        return usual(x) if base is None else usual(x, base)

    def of_number(x: Any, base: Any = None) -> float:
        return quick(float(x)) if base is None else quick(float(x)) / quick(float(base))

    def of_array(x: Any, base: Any = None) -> Any:  # noqa: ARG001
        return usual(x)

    def choose(x: Any, base: Any = None) -> Any:  # noqa: ARG001
        return of_array if isinstance(x, types.Array) else of_number

    return compiled_as(choose)(stand_in)


@inline
def _log_of_libm(x: float) -> float:
    return math.log(x)


# The C library would stop a loop vectorising. But the quick ones may differ in their last bit, so
# a function that rounds to whole numbers keeps the library's. numba's `math.log` takes no base.
_QUICK = {
    usual: _stand_in(usual, quick)
    for usuals, quick in [
        ((math.log, np.log), elementary.any_log),
        ((math.exp, np.exp), elementary.any_exp),
    ]
    for usual in usuals
}
_EXACT = {math.log: _stand_in(math.log, _log_of_libm)}
_USUAL_OF = {stand_in: usual for some in (_QUICK, _EXACT) for usual, stand_in in some.items()}


def _has_powers(code: CodeType) -> bool:
    return any(
        it.argrepr in {"**", "**="} or it.argval == "pow" or (
            isinstance(it.argval, CodeType) and _has_powers(it.argval)
        )
        for it in dis.get_instructions(code)
    )  # fmt: skip


class _Translator:
    """Copies functions so that all they call is compiled too, with the same precautions."""

    def __init__(self, program: Program, constants: dict[str, Any]) -> None:
        self._program, self._constants = program, constants
        self._has_powers = any(_has_powers(it.__code__) for it in program.code.functions)
        self._helpers: dict[FunctionType, Any] = {}
        self._path: list[FunctionType] = []

    def copy(self, function: FunctionType, is_method: bool) -> FunctionType:
        if function in self._path:
            problem = "it calls itself, which could overflow the stack"
            raise _refusal(self._program, function, None, problem)
        self._path.append(function)
        stand_ins = _EXACT if names_used_by(function) & _ROUNDING_NAMES else _QUICK
        changes: dict[str, Any] = {}
        for path, value in values_read_by(function):
            scope = changes
            for name in path[:-1]:  # A module stands in for each one on the way.
                scope = vars(scope.setdefault(name, ModuleType(name)))
            known = (stand_in for usual, stand_in in stand_ins.items() if value is usual)
            scope[path[-1]] = self._helper(value) if users_function(value) else next(known, value)
        self._path.pop()
        copy = with_globals(function, changes)
        vars(copy)["facts"] = self._facts(function, is_method)
        return copy

    def _helper(self, value: Any) -> Any:
        """A compiled copy that takes the flags first."""
        function = users_function(value)
        assert function is not None
        if function not in self._helpers:
            copy, signature = self.copy(function, is_method=False), inspect.signature(function)
            flags = inspect.Parameter(FLAGS_NAME, inspect.Parameter.POSITIONAL_ONLY)
            parameters = [flags, *signature.parameters.values()]
            vars(copy)["__signature__"] = signature.replace(parameters=parameters)
            self._helpers[function] = _jit(copy)
        return self._helpers[function]

    def _facts(self, function: FunctionType, is_method: bool) -> FunctionFacts:
        lines, code = self._program.lines, function.__code__

        def mark_of_line(line: int) -> int:
            place = lines.index((code, line)) if (code, line) in lines else 0
            return at.FAULT | 1 << (at.FIRST_LINE_BIT + place % at.LINE_BITS)

        def takes_flags(callee: object) -> bool:
            return any(callee is helper for helper in self._helpers.values())

        inherited = self._program.code.inherited.get(function, {})
        if inherited and not is_method:
            problem = "a method that uses super() must be called on self, or through super()"
            raise _refusal(self._program, function, None, problem)
        return FunctionFacts(
            is_method, mark_of_line, self._constants, inherited, takes_flags, _USUAL_OF,
            self._has_powers,
        )  # fmt: skip


def _jit(function: FunctionType) -> Any:
    return callee(function, entry.USER_FLAGS)


def _refusal(program: Program, function: FunctionType, line: int | None, problem: str) -> TypeError:
    return TypeError(
        located(program, function.__code__, line, f"cannot compile: {problem}. {_UNCOMPILED}")
    )


def compiled_entry(program: Program, variables: dict[str, Any], constants: dict[str, Any]) -> int:
    """The address of a C function that runs the rule's phases, with these `variables` in order."""
    kinds, code = {name: type(value) for name, value in variables.items()}, program.code
    lines = [(it.co_name, line - it.co_firstlineno) for it, line in program.lines]
    # What cannot be read goes by its identity. The entry keeps it alive, so that stays its own.
    known = Code(None, {}, constants)
    unread = [id(value) for value in code.opaque + known.opaque]
    digest = code.digest(kinds, known.digest(), program.uses, lines, unread)
    with global_compiler_lock:
        if digest not in _ENTRIES:
            _ENTRIES[digest] = _compile(program, kinds, constants, digest, not unread), code
        return _ENTRIES[digest][0]


def _compile(
    program: Program, kinds: dict[str, type], constants: dict[str, Any], digest: str, on_disk: bool
) -> int:
    code = program.code
    if internal := code.attributes & _STATE_INTERNALS - {*code.methods, *kinds, *constants}:
        raise TypeError(f"{program.name} uses {min(internal)}, which is not part of the state")
    translator = _Translator(program, constants)
    methods = {name: translator.copy(it, is_method=True) for name, it in code.methods.items()}
    record, load = entry.rule_type(f"{program.name}_{digest}", kinds, constants, methods)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaWarning)
        try:
            return entry.compile_entry(digest, load, program.uses, on_disk)
        except Exception:
            # That error is about our loop. Compiling each method alone finds the user's own line.
            for name in program.written:
                _compile_alone(program, name, methods[name], record)
            raise


def _compile_alone(program: Program, name: str, method: FunctionType, record: Any) -> None:
    function, alone = program.written[name], _jit(method)
    arm = [types.int64] if name in METHODS_OF_AN_ARM else []
    arguments = (record, entry.state_type()[0], *arm)
    try:
        alone.compile(arguments)
    except Exception as error:  # noqa: BLE001 - numba raises many kinds
        function, line = _culprit(program, str(error), function, getattr(error, "loc", None))
        raise _refusal(program, function, line, _reason(str(error))) from None
    returned = alone.overloads[arguments].signature.return_type
    parts = returned if name == "choose" and isinstance(returned, types.BaseTuple) else [returned]
    if name != "allocate" and not all(
        isinstance(part, types.Number | types.Boolean) for part in parts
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
                int(line) == its_line for *_, its_line in code.co_lines()
            ):
                return function, int(line)
    return method, getattr(place, "line", None)


def _reason(message: str) -> str:
    """The innermost of the reasons that numba lists."""
    message = re.sub(r"\x1b\[\d*m", "", message).rpartition("TypingError: ")[2]
    lines = (line.strip() for line in message.splitlines() if not _NUMBAS_PREAMBLE.match(line))
    reason = next(lines, "numba gives no reason").removesuffix(" found for signature:")
    return re.sub(r"_[0-9a-f]{20}\b", "", reason)[:160].rstrip(".:")
