"""Hands a rule's methods to numba, and explains in a few words what numba cannot take."""

import re
import warnings
from types import FunctionType, ModuleType
from typing import Any

import numba
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from fastbandit.algorithms.code_reading import own_function, values_read_by
from fastbandit.algorithms.rules.messages import located
from fastbandit.algorithms.rules.program import METHODS_OF_AN_ARM, Program
from fastbandit.kernels.rules import compilation
from fastbandit.kernels.rules.compilation import STAND_INS, USER_FLAGS, with_globals
from fastbandit.kernels.rules.state import RuleState

_UNCOMPILED = "To run it as plain Python, set compiled = False on the class, or NUMBA_DISABLE_JIT=1"
_STATE_INTERNALS = compilation.STATE_MEMBERS.keys() | {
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
    record, load = compilation.rule_type(f"{program.name}_{digest}", kinds, methods)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaWarning)
        try:
            return compilation.compile_entry(
                digest, load, program.uses, on_disk=program.is_built_in
            )
        except Exception:
            # That error is about our loop. Compiling each method alone finds the user's own line.
            for name in program.written:
                _compile_alone(program, name, methods[name], record)
            raise


def _compile_alone(program: Program, name: str, method: FunctionType, record: Any) -> None:
    function, alone = program.written[name], _jit(method)
    arguments = (record, compilation.state_type()[0], *[types.int64] * (name in METHODS_OF_AN_ARM))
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
