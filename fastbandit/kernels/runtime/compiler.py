"""The compiler's flags, in one place."""

import contextlib
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, overload

Function = TypeVar("Function", bound=Callable[..., Any])

_FLAGS: dict[str, Any] = {
    "error_model": "numpy",  # Python's test for division by zero would stop loops vectorising.
    "_nrt": False,  # Nothing is allocated, so arrays need no (atomic) reference counts.
    "no_cfunc_wrapper": True,
}

INLINE_FLAGS = {**_FLAGS, "forceinline": True}

JIT_DISABLED = bool(numba.config.DISABLE_JIT)

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def attach_cache(dispatcher: Any, variant: str = "", sources: Path | None = None) -> None:
    """Cache `dispatcher` on disk, as `cache.attach` does, or leave it to compile in memory."""
    with contextlib.suppress(ImportError, AttributeError):  # numba's private classes may move.
        importlib.import_module("fastbandit.kernels.runtime.cache").attach(
            dispatcher, variant, sources
        )


def load_module(name: str) -> Any:
    """Import a module that is slow to load, at its first use.

    numba imports parts of SciPy while it compiles. Two threads that import those parts in different
    orders can deadlock, so this takes the compiler's lock too.
    """
    with global_compiler_lock:
        return importlib.import_module(name)


def has_feature(name: str) -> bool:
    """Whether the processor that kernels are compiled for has a feature, such as "avx512f"."""
    features = numba.config.CPU_FEATURES
    return f"+{name}" in (get_host_cpu_features() if features is None else features).split(",")


def kernel(function: Function) -> Function:
    """Compile an entry point: Python calls it, it releases the GIL, and it is cached on disk."""
    if JIT_DISABLED:  # Compiled code wraps around and divides by zero in silence.
        return np.errstate(all="ignore")(function)
    dispatcher = numba.njit(nogil=True, **_FLAGS)(function)
    attach_cache(dispatcher)
    return cast("Function", dispatcher)


def stage(function: Function) -> Function:
    """Compile a step that only other compiled code may call."""
    return cast("Function", numba.njit(no_cpython_wrapper=True, **_FLAGS)(function))


def inline(function: Function) -> Function:
    """Compile a step that must melt into its caller's loop for that loop to vectorise."""
    return cast(
        "Function", numba.njit(no_cpython_wrapper=True, forceinline=True, **_FLAGS)(function)
    )


def view(function: Function) -> Function:
    """Paste a step into its caller before typing, the only way for it to return a slice."""
    return cast("Function", numba.njit(inline="always", **_FLAGS)(function))


def scalar(function: Function) -> Function:
    """As `inline`, for a function of numbers that Python may call too."""
    if JIT_DISABLED:
        return kernel(function)
    dispatcher = numba.njit(**INLINE_FLAGS)(function)
    attach_cache(dispatcher)
    return cast("Function", dispatcher)


def compiled_as(typer: Callable[..., Any]) -> Callable[[Function], Function]:
    """Leave a function to Python, but have compiled code run what `typer` gives for its types."""

    def register(function: Function) -> Function:
        overload(function, jit_options=INLINE_FLAGS, strict=False, prefer_literal=True)(typer)
        return function

    return register


def portable(function: Function) -> Function:
    """Leave a function to Python, and have compiled code inline the same text."""
    return compiled_as(lambda *_: function)(function)


def machine_code(generator: Callable[..., Any], in_python: Callable[..., Any]) -> Any:
    """An operation that LLVM's own terms state. `in_python` does the same without the compiler."""
    return in_python if JIT_DISABLED else intrinsic(prefer_literal=True)(generator)
