"""The decorators that compile the library's functions with numba, and their compiler options."""

import contextlib
import functools
import importlib
import inspect
import os
from collections.abc import Callable, Mapping
from types import CellType, FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.ccallback import CFunc
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, overload

from fastbandit.kernels.runtime.pipelines import CalleeCompiler, CFunctionCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

_FLAGS: dict[str, Any] = {
    "error_model": "numpy",  # Python's test for division by zero would stop loops vectorising.
    "_nrt": False,  # Nothing is allocated, so arrays need no (atomic) reference counts.
    "no_cfunc_wrapper": True,
}

_CALLEE_FLAGS = {**_FLAGS, "no_cpython_wrapper": True, "pipeline_class": CalleeCompiler}
INLINE_FLAGS = {**_CALLEE_FLAGS, "forceinline": True}
ALLOCATING_FLAGS = {**INLINE_FLAGS, "_nrt": True}

JIT_DISABLED = bool(numba.config.DISABLE_JIT)
_C_FUNCTIONS: list[Any] = []

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def attach_cache(dispatcher: Any, part: Any = None) -> None:
    """Give a numba function a disk cache, unless this numba version lacks the classes for that."""
    with contextlib.suppress(ImportError, AttributeError):  # numba's private classes may move.
        importlib.import_module("fastbandit.kernels.runtime.cache").attach(dispatcher, part)


def load_module(name: str) -> Any:
    """Import a module that is slow to load, at its first use.

    numba imports parts of SciPy while it compiles. Two threads that import those parts in different
    orders can deadlock, so this takes the compiler's lock too.
    """
    with global_compiler_lock:
        return importlib.import_module(name)


def has_feature(name: str) -> bool:
    """Whether the processor that code is compiled for has a feature, such as "avx512f"."""
    features = numba.config.CPU_FEATURES
    return f"+{name}" in (get_host_cpu_features() if features is None else features).split(",")


def kernel(function: Function) -> Function:
    """Compile a function for Python to call. It releases the GIL, and is cached on disk."""
    if JIT_DISABLED:  # Compiled code gives no warning of overflow or division by zero.
        return np.errstate(all="ignore")(function)
    dispatcher = numba.njit(nogil=True, pipeline_class=KernelCompiler, **_FLAGS)(function)
    attach_cache(dispatcher)
    return cast("Function", dispatcher)


def callee(function: Function, flags: Mapping[str, Any]) -> Function:
    """Compile a function with these numba options, but not anew for each constant argument."""
    dispatcher = numba.njit(**flags)(function)
    if not JIT_DISABLED:
        template = dispatcher.get_call_template
        dispatcher.get_call_template = lambda kinds, named: template(
            tuple(map(_widened, kinds)), named
        )
    return cast("Function", dispatcher)


def _widened(kind: Any) -> Any:
    is_constant = isinstance(kind, numba.types.IntegerLiteral | numba.types.BooleanLiteral)
    return kind.literal_type if is_constant else kind


def internal(function: Function) -> Function:
    """Compile a function that only other compiled code may call."""
    return callee(function, _CALLEE_FLAGS)


def inline(function: Function) -> Function:
    """Compile a function that is always inlined, so that a loop that calls it can vectorise."""
    return callee(function, INLINE_FLAGS)


def allocating(function: Callable[..., Any]) -> Any:
    """Compile a function that is inlined into its compiled callers, and may allocate arrays."""
    return callee(function, ALLOCATING_FLAGS)


def reduction(function: Function) -> Function:
    """Compile an inlined function whose sums and products may be reordered, so they vectorise."""
    return callee(function, {**INLINE_FLAGS, "fastmath": {"reassoc", "contract"}})


def view(function: Function) -> Function:
    """A decorator for compiled functions that return array slices, which must be inlined early."""
    return cast("Function", numba.njit(inline="always", **_FLAGS)(function))


def scalar(function: Function) -> Function:
    """Compile a function that Python can call, and that compiled callers inline."""
    for_python = kernel(function)

    @functools.wraps(function)
    def either_way(*arguments: Any) -> Any:
        return for_python(*arguments)

    return compiled_as(lambda *_: function)(cast("Function", either_way))


def c_function(
    function: Any, signature: Any, name: str, on_disk: bool = True, allocates: bool = False
) -> int:
    """Compile a function with the C calling convention, and return its permanent address.

    `name` is the key in the disk cache, so it must change whenever code that the function depends
    on does, other than the library's own.
    """
    function.__qualname__ = name  # Code from the disk must not share a symbol's name.
    options = {"error_model": "numpy", "_nrt": allocates}
    compiled = CFunc(function, signature, {}, options, pipeline_class=CFunctionCompiler)
    if on_disk:
        attach_cache(compiled)
    compiled.compile()
    _C_FUNCTIONS.append(compiled)
    return cast("int", compiled.address)


def with_globals(function: Any, changes: Mapping[str, Any]) -> FunctionType:
    """A copy of a function in which some global or closure variables have other values."""
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(CellType(changes[name]) if name in changes else cell for name, cell in cells)
    seen = {**function.__globals__, **changes}
    copy = FunctionType(code, seen, function.__name__, function.__defaults__, closure)
    copy.__qualname__, copy.__kwdefaults__ = function.__qualname__, function.__kwdefaults__
    return copy


def compiled_as(typer: Callable[..., Any]) -> Callable[[Function], Function]:
    """Decorate a Python function so that compiled callers run `typer(*argument_types)` instead."""

    def register(function: Function) -> Function:
        overload(function, jit_options=INLINE_FLAGS, strict=False)(typer)
        return function

    return register


def portable(function: Function) -> Function:
    """Let compiled code inline a function, which Python callers still run uncompiled."""
    return compiled_as(lambda *_: function)(function)


def operation(signature_for: Callable[..., Any], in_python: Any = NotImplemented) -> Any:
    """Decorate `emit(context, builder, signature, *values)`, which emits an operation's LLVM code.

    `signature_for` gets the arguments' numba types, and returns the signature, or None to refuse.
    The function `in_python` takes the operation's place if numba is off.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(context, builder, signature, *values)

        def typer(_context: Any, *kinds: Any) -> Any:
            signature = signature_for(*kinds)
            return None if signature is None else (signature, generate)

        vars(typer)["__signature__"] = inspect.signature(functools.partial(emit, None, None))
        return in_python if JIT_DISABLED else intrinsic(prefer_literal=True)(typer)

    return define


def instruction(signature: Any, in_python: Any = NotImplemented) -> Callable[..., Any]:
    """Decorate `emit(builder, *values)`, which emits an operation that has only one signature."""

    def define(emit: Callable[..., Any]) -> Any:
        def typer(*_: Any) -> Any:
            return signature, lambda _context, builder, _types, values: emit(builder, *values)

        vars(typer)["__signature__"] = inspect.signature(emit)
        return in_python if JIT_DISABLED else intrinsic(prefer_literal=True)(typer)

    return define
