"""Compiles a user's functions with numba, and turns numba's errors into short messages."""

import dis
import inspect
import re
import warnings
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numba.cpython.hashing  # It defines symbols without which cached code on strings would abort.
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from fastbandit.compiler import code_reading
from fastbandit.compiler.arithmetic import EXACT_FUNCTIONS, QUICK_FUNCTIONS
from fastbandit.compiler.bytecode import without_generator
from fastbandit.compiler.code_reading import UserCode, users_function, values_read_by
from fastbandit.compiler.passes import FLAGS_NAME, USER_FLAGS, RewriteSettings
from fastbandit.compiler.records import add_member, record_type
from fastbandit.compiler.supervised import FLAGS, supervised_kernel
from fastbandit.kernels.runtime.compiler import INLINE_FLAGS, callee, with_globals

Entry = TypeVar("Entry")

_UNCOMPILED = (
    "Write it in what numba supports, or run it as plain Python with compiled = False or "
    "NUMBA_DISABLE_JIT=1"
)
_NUMBAS_PREAMBLE = re.compile(r"Failed in \w+ mode|During:|File |[-\s]*$|\x1b")
_UNCHECKED = {"flat", "as_strided", "carray", "farray", "ctypes"}
_LOADS_OF_FUNCTIONS = {"LOAD_GLOBAL", "LOAD_DEREF", *code_reading.LOADS_OF_ATTRIBUTES}
_ROUNDING_NAMES = {"int", "round", "floor", "ceil", "trunc"}

_ENTRIES: dict[str, tuple[Any, UserCode]] = {}  # By digest, so changed code is compiled anew.


class Translator:
    """Prepares a user's functions, and all that they call, to be compiled with run-time checks.

    Args:
        code: The user's functions.
        constants: The fields of `self` whose values are fixed at compile time.
        mark_of_line: Maps an index in `code.lines` to the error bits that a failed check on that
            line sets. If it is None, a failed check raises, and a `Supervisor` names the line.
        stand_ins: Maps Python functions to the compiled ones to call instead. A replacement whose
            first parameter is named `flags` is also passed the pointer to the shared flags.
        on_yield: The compiled function to call in place of `yield`, if the code may contain one.
        on_return: The compiled function to call with the value that the method `play` returns.
    """

    def __init__(
        self,
        code: UserCode,
        constants: Mapping[str, Any],
        mark_of_line: Callable[[int], int] | None = None,
        stand_ins: Mapping[Any, Any] | None = None,
        on_yield: Any = None,
        on_return: Any = None,
    ) -> None:
        self._code, self._constants, self._mark_of_line = code, constants, mark_of_line
        self._stand_ins, self._on_yield, self._on_return = stand_ins or {}, on_yield, on_return
        self._helpers: dict[FunctionType, Any] = {}
        self._path: list[FunctionType] = []
        self._methods = {it: self._copy(it, is_method=True) for it in code.methods.values()}

    def owner_type(self, digest: str, members: Mapping[str, Any]) -> tuple[Any, Any]:
        """The numba struct type for `self` in a user's compiled methods, and its constructor.

        The struct has the given `members`, followed by a pointer to the state for error reports.
        """
        record, make = record_type(f"{self._code.name}_{digest}", {**members, FLAGS_NAME: FLAGS})
        for key, method in self._code.methods.items():
            add_member(record, key, self._methods[method], USER_FLAGS)
        for key, constant in self._constants.items():
            add_member(record, key, _constant_property(constant), INLINE_FLAGS)
        return record, make

    def helper(self, value: Any) -> Any:
        """Compile a user's helper function, adding a first argument for error-reporting state."""
        function = users_function(value)
        assert function is not None
        if function not in self._helpers:
            copy, signature = self._copy(function, is_method=False), inspect.signature(function)
            flags = inspect.Parameter(FLAGS_NAME, inspect.Parameter.POSITIONAL_ONLY)
            parameters = [flags, *signature.parameters.values()]
            vars(copy)["__signature__"] = signature.replace(parameters=parameters)
            self._helpers[function] = callee(copy, USER_FLAGS)
        return self._helpers[function]

    def kernel(
        self, body: Callable[..., None], names: Mapping[str, Any], values: Any, digest: str,
        on_disk: bool, parts: Mapping[FunctionType, tuple[Any, ...]],
    ) -> Any:  # fmt: skip
        """Compile or load the entry point that runs a user's code, with Ctrl-C and line numbers.

        `values` is a numba type, and `names` replaces globals of `body`. `parts` maps the user's
        functions that `body` calls to their own arguments' types. If compilation fails, each
        is compiled alone, so that the TypeError can name the user's line.
        """
        for function, arguments in parts.items():
            try:
                inspect.signature(function).bind(*arguments)
            except TypeError:
                problem = f"it must take {len(arguments)} arguments"
                raise TypeError(self._code.located(function.__code__, None, problem)) from None
        kernel = supervised_kernel(body, names, digest, on_disk)
        try:
            kernel.compile(types.int64(types.int64, values))
        except Exception as error:  # numba's message names our code, so find the user's line.
            for function, arguments in parts.items():
                returned = self.returned_type(function, arguments)
                if isinstance(returned, types.NoneType | types.Optional) and not self._methods:
                    raise self.refusal(function, None, "it must always return a value") from None
            problem = f"what it returns is not of the right kind ({_reason(str(error))})"
            raise self.refusal(next(iter(parts)), None, problem) from error
        return kernel

    def returned_type(self, function: FunctionType, arguments: tuple[Any, ...]) -> Any:
        """Compile one user's function alone, and return its result type, or raise a TypeError."""
        if function in self._methods:
            compiled: Any = callee(self._methods[function], USER_FLAGS)
        else:
            compiled, arguments = self._helpers[function], (FLAGS, *arguments)
        try:
            compiled.compile(arguments)
        except Exception as error:  # noqa: BLE001 - numba raises many kinds
            place = _failing_line(self._code, error, function)
            raise self.refusal(*place, _reason(str(error))) from None
        return compiled.overloads[arguments].signature.return_type

    def refusal(self, function: FunctionType, line: int | None, problem: str) -> TypeError:
        """The TypeError that tells a user why a line of `function` cannot be compiled."""
        said = f"cannot compile: {problem}. {_UNCOMPILED}"
        return TypeError(self._code.located(function.__code__, line, said))

    def _copy(self, function: FunctionType, is_method: bool) -> FunctionType:
        if function in self._path:
            raise self.refusal(function, None, "it calls itself, which could overflow the stack")
        self._path.append(function)
        if self._mark_of_line is None:
            self._check_for_supervision(function)
        rounds = code_reading.names_used_by(function) & _ROUNDING_NAMES
        vectorises = self._mark_of_line and not rounds
        stand_ins = {**(QUICK_FUNCTIONS if vectorises else EXACT_FUNCTIONS), **self._stand_ins}
        changes: dict[str, Any] = {}
        for path, value in values_read_by(function):
            scope = changes
            for name in path[:-1]:  # A module stands in for each one on the way.
                scope = vars(scope.setdefault(name, ModuleType(name)))
            known = [stand_in for usual, stand_in in stand_ins.items() if value is usual]
            is_helper = users_function(value) and not known
            scope[path[-1]] = self.helper(value) if is_helper else next(iter(known), value)
        self._path.pop()
        copy = with_globals(function, changes)
        vars(copy)["settings"] = settings = self._settings(function, is_method)
        if settings.on_yield:
            copy.__code__ = without_generator(copy.__code__)
        return copy

    def _check_for_supervision(self, function: FunctionType) -> None:
        """Raise a TypeError for `try`, `with`, unchecked indexing, or a misused generator."""
        methods = self._code.methods.items()
        generators = {name for name, it in methods if inspect.isgeneratorfunction(it)}
        for path, value in values_read_by(function):
            generators |= {path[-1]} if inspect.isgeneratorfunction(value) else set()
        unstarted, line = 0, None
        for instruction in dis.get_instructions(function.__code__):
            name, line = instruction.opname, getattr(instruction.positions, "lineno", 0) or line
            if name == "PUSH_EXC_INFO":
                raise self.refusal(function, line, "`try` and `with` are not supported")
            if name in code_reading.LOADS_OF_ATTRIBUTES and instruction.argval in _UNCHECKED:
                raise self.refusal(
                    function, line, f"indices are not checked in {instruction.argval}"
                )
            is_named = name in _LOADS_OF_FUNCTIONS and instruction.argval in generators
            unstarted += is_named - (name == "GET_YIELD_FROM_ITER")
        if unstarted:
            problem = "call each generator directly, just after `yield from`"
            raise self.refusal(function, None, problem)

    def _settings(self, function: FunctionType, is_method: bool) -> RewriteSettings:
        lines, code = self._code.lines, function.__code__

        def mark_of_line(line: int) -> int:
            place = lines.index((code, line)) if (code, line) in lines else 0
            return self._mark_of_line(place) if self._mark_of_line else place

        def takes_flags(callee: object) -> bool:
            stand_ins = self._stand_ins.values()
            ours = [it for it in stand_ins if "flags" in inspect.signature(it).parameters]
            return any(callee is it for it in (*self._helpers.values(), *ours))

        inherited = self._code.inherited.get(function, {})
        if inherited and not is_method:
            problem = "a method that uses super() must be called on self, or through super()"
            raise self.refusal(function, None, problem)
        return RewriteSettings(
            is_method=is_method,
            is_supervised=self._mark_of_line is None,
            mark_of_line=mark_of_line,
            constants=self._constants,
            inherited=inherited,
            takes_flags=takes_flags,
            has_powers=self._code.has_operation(code_reading.POWER),
            on_yield=self._on_yield if inspect.isgeneratorfunction(function) else None,
            on_return=self._on_return if function is self._code.methods.get("play") else None,
        )


def _constant_property(constant: Any) -> property:
    return property(lambda _owner: constant)


def compiled_once(
    code: UserCode, constants: Mapping[str, Any], key: object, build: Callable[[str, bool], Entry]
) -> Entry:
    """Return `build(digest, on_disk)`, memoised on the user's code, `constants` and `key`.

    `digest` is a hash of those three. `on_disk` says whether the result may be cached on disk,
    which is so unless the code refers to an object whose content cannot be hashed.
    """
    lines = [(it.co_name, line - it.co_firstlineno) for it, line in code.lines]
    # An object that cannot be hashed counts by its id, which stays unique as `_ENTRIES` holds it.
    known = UserCode("", None, {}, constants)
    unread = [id(value) for value in code.opaque + known.opaque]
    digest = code.digest(key, known.digest(), lines, unread)
    with global_compiler_lock:
        if digest not in _ENTRIES:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", numba.NumbaWarning)
                warnings.filterwarnings("ignore", "Assigning a code object of non-matching type")
                _ENTRIES[digest] = build(digest, not unread), code
        return cast("Entry", _ENTRIES[digest][0])


def _failing_line(users: UserCode, error: Exception, method: FunctionType) -> tuple[Any, Any]:
    """The user's function and line number that a numba error message points to."""
    for file, line in re.findall(r'File "(.*?)", line (\d+)', str(error)):
        for function in users.functions:
            code = function.__code__
            if code.co_filename.endswith(file.lstrip("./")) and (code, int(line)) in users.lines:
                return function, int(line)
    return method, getattr(getattr(error, "loc", None), "line", None)


def _reason(message: str) -> str:
    """Extract the root cause from one of numba's long error messages, as one short line."""
    message = re.sub(r"\x1b\[\d*m", "", message).rpartition("TypingError: ")[2]
    lines = (line.strip() for line in message.splitlines() if not _NUMBAS_PREAMBLE.match(line))
    reason = next(lines, "numba gives no reason").removesuffix(" found for signature:")
    return re.sub(r"_[0-9a-f]{20}\b", "", reason)[:160].rstrip(".:")
