"""Lets long-running compiled user code be interrupted, and report the line at which it fails.

The compiled code shares a record with its `Supervisor` in Python. The user's functions also share
four integers on the stack, called the *flags*. Every call is inlined, so the flags stay in
registers, and recording the current line costs nothing.
"""

import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastbandit.compiler.code_reading import UserCode
from fastbandit.kernels.runtime import compiler
from fastbandit.kernels.runtime.calls import call_function, call_python
from fastbandit.kernels.runtime.compiler import inline, instruction, operation, with_globals
from fastbandit.kernels.runtime.intrinsics import call_llvm, seldom
from fastbandit.kernels.runtime.pipelines import EntryCompiler

SUPERVISION = [
    ("supervisor", "i8"),
    ("last_check_in", "i8"),
    ("progress", "i8"),
    ("bad_value", "f8"),
]
"""The first fields of the record that a compiled function shares with its `Supervisor`.

They are the supervisor's address, the CPU's cycle count when it was last called, a counter that
rises as the function makes progress, and the value that an `InvalidValueError` reports.
"""

LINE, ITERATIONS_LEFT, RECORD, STOPPED = range(4)
"""Indices into the flags: the current source line, the loop iterations until the clock is next
read, the address of the supervisor's record, and whether a limit has ended the trial."""

FLAGS = types.CPointer(types.int64)

_ITERATIONS_BETWEEN_CLOCK_READS = 512
_CYCLES_BETWEEN_CHECK_INS = 1 << 25  # About 10 ms.
_SECONDS_WITHOUT_PROGRESS = 10


class InvalidValueError(ValueError):
    """A user's compiled code gave the library a bad value, such as an arm that does not exist.

    Its message is a format string, which is filled in with the offending values in Python.
    """


class Supervisor:
    """Lets a compiled function be interrupted, and says in which line it failed or is stuck.

    Args:
        code: The user's functions.
        layout: The dtype of the record shared with compiled code. It starts with `SUPERVISION`.
        check_in: Called about 100 times a second. It raises if the job is to stop.
        stuck: The start of the warning to give if the record's `progress` stops rising.
        fields: Starting values for the record. An array is kept alive, and stored as its address.
    """

    def __init__(
        self, code: UserCode, layout: Any, check_in: Callable[[], None], stuck: str, **fields: Any
    ) -> None:
        self._code, self._check_in, self._stuck, self._fields = code, check_in, stuck, fields
        self._memory = np.zeros(1, layout)
        self.record, self.address = self._memory[0], int(self._memory.ctypes.data)
        for name, value in (fields | {"supervisor": id(self)}).items():
            self.record[name] = value.ctypes.data if isinstance(value, np.ndarray) else value
        self._progress, self._progressed_at = -1, time.monotonic()

    def check_in(self, place: int) -> None:
        """Raise if the job is cancelled, and warn if the code at `code.lines[place]` is stuck."""
        self._check_in()
        if self._progress != self.record["progress"]:
            self._progress, self._progressed_at = int(self.record["progress"]), time.monotonic()
        elif time.monotonic() - self._progressed_at > _SECONDS_WITHOUT_PROGRESS:
            self._progressed_at = np.inf
            problem = f"{self._stuck} for {_SECONDS_WITHOUT_PROGRESS} seconds. Does this loop end?"
            warnings.warn(self._code.located(*self._code.lines[place], problem), stacklevel=1)

    def explain(self, kind: type[Exception], value: object, place: int) -> NoReturn:
        """Re-raise an exception from compiled code as a ValueError that names the user's line."""
        arguments = value if isinstance(value, tuple) else (value,)
        error = value if isinstance(value, kind) else kind(*arguments)
        problem = str(error) if kind is ValueError else f"{kind.__name__}: {error}"
        if kind is InvalidValueError:
            fields = dict(zip(self.record.dtype.names, self.record.item(), strict=True))
            problem = str(error).format(**fields)
        raise ValueError(self._code.located(*self._code.lines[place], problem)) from error


def rarely_called(function: Callable[..., Any]) -> Any:
    """Compile a function for rare calls from a hot loop. Callers pass its arguments as one tuple.

    It preserves every register. An ordinary call overwrites the floating-point registers, so a loop
    that contained one, however rarely run, would have to keep its values in memory.
    """
    dispatcher: Any = compiler.internal(function)

    def compiled_for(arguments: Any) -> Any:
        kinds = tuple(map(types.unliteral, arguments))
        dispatcher.compile(kinds)
        return dispatcher.overloads[kinds]

    @operation(lambda arguments: compiled_for(arguments).signature.return_type(arguments))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        compiled = compiled_for(signature.args[0])
        context.add_linking_libs([compiled.library])
        inner = context.declare_function(builder.module, compiled.fndesc)
        outer = ir.Function(builder.module, inner.ftype, builder.module.get_unique_name("rare"))
        outer.linkage, outer.calling_convention = "internal", "preserve_allcc"
        outer.attributes.add("noinline")
        passing_on = ir.IRBuilder(outer.append_basic_block())
        passing_on.ret(passing_on.call(inner, outer.args))
        return call_function(context, builder, outer, signature, arguments)

    return call


def address_as(kind: Any) -> Any:
    """Make a compiled function that casts an address to the pointer or record type `kind`."""

    def cast(context: Any, builder: Any, _signature: Any, address: Any) -> Any:
        return builder.inttoptr(address, context.get_value_type(kind))

    return operation(lambda _: kind(types.int64))(cast)


def on_stack(item: Any, size: int) -> Any:
    """Make a compiled function that gives a pointer to `size` uninitialised items on the stack."""

    def allocate(context: Any, builder: Any, _signature: Any) -> Any:
        items = cgutils.alloca_once(builder, context.get_data_type(item), size=size)
        items.align = 64  # A cache line, for vector instructions.
        return items

    return operation(types.CPointer(item))(allocate)


new_integers = on_stack(types.int64, 4)
integers_at = address_as(types.CPointer(types.int64))
floats_at = address_as(types.CPointer(types.float64))


@instruction(types.int64(FLAGS, types.int64))
def note_line(builder: Any, flags: Any, line: Any) -> Any:
    """Record which of the user's source lines is running, for use in error messages."""
    builder.store(line, flags)
    return line


@instruction(types.int64())
def _cycles(builder: Any) -> Any:
    return call_llvm(builder, "llvm.readcyclecounter", ir.IntType(64))


_supervision_at = address_as(numba.from_dtype(np.dtype(SUPERVISION, align=True)))


@rarely_called
def check_in_if_due(address: int, place: int) -> None:
    """Every 10 ms or so, call back from compiled code to Python, so that Ctrl-C can stop it."""
    record = _supervision_at(address)
    if abs(_cycles() - record.last_check_in) > _CYCLES_BETWEEN_CHECK_INS:
        call_python(record.supervisor, "check_in", (place,))
        record.last_check_in = _cycles()


@inline
def count_iterations(flags: Any, iterations: int) -> None:
    """Count a loop's iterations, and now and then call Python so that Ctrl-C can stop the loop."""
    flags[ITERATIONS_LEFT] -= iterations
    if seldom(flags[ITERATIONS_LEFT] < 0):
        flags[ITERATIONS_LEFT] = _ITERATIONS_BETWEEN_CLOCK_READS
        check_in_if_due((flags[RECORD], flags[LINE]))


@inline
def is_stopped(flags: Any) -> bool:
    """Whether a limit on pulls or rounds has ended the trial, so the user's code must return."""
    return flags[STOPPED] != 0


def _explaining(body: Any) -> Any:
    """Wrap the compiled `body` so that its exceptions are re-raised with the user's source line."""

    def signature_for(flags: Any, values: Any, _supervisor: Any) -> Any:
        body.compile((flags, values))
        return types.none(flags, values, types.int64)

    @operation(signature_for)
    def run(
        context: Any, builder: Any, signature: Any, flags: Any, values: Any, supervisor: Any
    ) -> None:
        compiled = body.overloads[signature.args[:2]]
        context.add_linking_libs([compiled.library])
        status, _ = context.call_internal_no_propagate(
            builder, compiled.fndesc, compiled.signature, (flags, values)
        )
        with cgutils.if_unlikely(builder, status.is_python_exc):  # Such as Ctrl-C.
            context.call_conv.return_exc(builder)
        with cgutils.if_unlikely(builder, status.is_error):
            python = context.get_python_api(builder)
            lock = python.gil_ensure()
            context.call_conv.raise_error(builder, python, status)
            places = [cgutils.alloca_once(builder, python.pyobj) for _ in range(3)]
            python.err_fetch(*places)
            line = python.long_from_longlong(builder.load(flags))
            details = [*map(builder.load, places[:2]), line]
            python.call_method(builder.inttoptr(supervisor, python.pyobj), "explain", details)
            for reference in details:
                python.decref(reference)
            python.gil_release(lock)
            context.call_conv.return_exc(builder)

    return run


_run_body: Any = None  # Replaced in each copy of `_entry`.


def _entry(address: int, values: Any) -> int:
    flags = new_integers()
    flags[LINE], flags[ITERATIONS_LEFT], flags[RECORD], flags[STOPPED] = 0, 0, address, 0
    _run_body(flags, values, _supervision_at(address).supervisor)
    return 0


def supervised_kernel(
    body: Callable[..., None], names: Mapping[str, Any], digest: str, on_disk: bool
) -> Any:
    """Compile an entry point that runs `body` so that Python can interrupt it and explain errors.

    It is called as `f(supervisor_address, values)`, and runs `body(flags, values)`. `names`
    replaces globals of `body`. `digest`, the disk cache's key, must change with their code.
    """
    compiled = compiler.allocating(with_globals(body, names))
    entry = with_globals(_entry, {"_run_body": _explaining(compiled)})
    entry.__qualname__ = f"users_{digest}"  # Code from the disk must not share a symbol's name.
    dispatcher = numba.njit(
        entry, nogil=True, _nrt=False, no_cfunc_wrapper=True, pipeline_class=EntryCompiler
    )
    if on_disk:
        compiler.attach_cache(dispatcher, body)
    return dispatcher
