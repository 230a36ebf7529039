"""The compiler's flags, in one place."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock

from fastbandit.kernels.runtime.cache import attach_cache

Function = TypeVar("Function", bound=Callable[..., Any])

_FLAGS: dict[str, Any] = {
    "error_model": "numpy",  # Python's test for division by zero would stop loops vectorising.
    "_nrt": False,  # Nothing is allocated, so arrays need no (atomic) reference counts.
    "no_cfunc_wrapper": True,
}

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Function) -> Function:
    """Compile an entry point: Python calls it, it releases the GIL, and it is cached on disk."""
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
