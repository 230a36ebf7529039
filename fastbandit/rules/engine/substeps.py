"""Substeps: the separately compiled C functions that make up one step of an algorithm.

A substep, such as finding the best-looking arm, takes the trials' state and two integers. So does
the C function that runs a *phase*: one of the algorithm's own methods, for many trials or arms.
"""

import ctypes
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types

from fastbandit.caching import cached_property
from fastbandit.kernels.runtime.compiler import JIT_DISABLED, c_function, inline, operation, scalar
from fastbandit.kernels.runtime.types import Counts
from fastbandit.rules.engine import use
from fastbandit.rules.engine.lanes import Lanes

INDEX_PHASE, REFRESH_PHASE, RIVAL_PHASE, SCORE_PHASE = range(1, 5)
CHOOSE_PHASE, ALLOCATE_PHASE, LEVEL_PHASE = range(5, 8)
"""Codes for which of an algorithm's methods to call. Choosing and allocating first call `done`."""

FAULT, READ_OTHER_ARM = 1, 2
"""Flags that a user's method failed, or read another arm. Higher bits mark its failing line."""
FIRST_LINE_BIT, LINE_BITS = 2, 61

DRAWS_TAKEN, DREW_OWN, DREW_OTHER = 1, 1, 2
"""The index of a bit mask, and its bits: a call has used its arm's posterior draw, or another's."""

C_SIGNATURE = (Lanes.numba_type, types.int64, types.int64), types.none
C_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 3)
"""The ctypes signature of a part of a step: the state's address and length, and two integers."""

_UNCOMPILED_SUBSTEPS: dict[int, Callable[..., None]] = {}


def address_of(callback: Any) -> int:
    """Return the address of a ctypes callback, which is valid while the callback is alive."""
    return ctypes.cast(callback, ctypes.c_void_p).value or 0


def call_from_python(address: int, lanes: Lanes, a: int, b: int) -> None:
    """Call the C function at this address, or its Python version if compiling is turned off."""
    if address in _UNCOMPILED_SUBSTEPS:
        _UNCOMPILED_SUBSTEPS[address](lanes, a, b)
    else:
        C_FUNCTION(int(address))(lanes.address, lanes.column_length, int(a), int(b))


@operation(lambda *_: types.none(types.int64, *C_SIGNATURE[0]), call_from_python)
def call_at(
    _: Any, builder: Any, _signature: Any, address: Any, lanes: Any, a: Any, b: Any
) -> None:
    """Call the C function at an address, which is a substep or the rule's."""
    function = ir.FunctionType(ir.VoidType(), [lanes.type, a.type, b.type])
    builder.call(builder.inttoptr(address, function.as_pointer()), [lanes, a, b])


class Substep:
    """Decorates one part of an algorithm's step, to compile it as a C function on first use."""

    def __init__(self, body: Callable[[Lanes, int, int], None]) -> None:
        self._body = body

    @cached_property
    def address(self) -> int:
        """The address of this function's compiled C version, which is compiled on first use."""
        if JIT_DISABLED:
            return id(_UNCOMPILED_SUBSTEPS.setdefault(id(self._body), self._body))
        name = f"{self._body.__module__}.{self._body.__name__}".replace(".", "_")
        return c_function(self._body, C_SIGNATURE, name)


Call: TypeAlias = tuple[Substep, int, int]


@scalar
def decide(plan: Counts, lanes: Lanes) -> bool:
    """Run the calls in `plan`, which pick each trial's next pulls. Return False on an error."""
    for i in range(plan.shape[0]):
        call_at(plan[i, 0], lanes, plan[i, 1], plan[i, 2])
        if lanes.flags & FAULT:
            return False
    return True


@inline
def ask_rule(lanes: Lanes, phase: int, first: int, last: int) -> bool:
    """Call the algorithm's method `phase` on trials or arms `first` to `last`. False on error."""
    lanes.phase, lanes.first, lanes.last = phase, first, last
    call_at(lanes.rule, lanes, first, last)
    if lanes.flags & READ_OTHER_ARM and phase <= RIVAL_PHASE:
        lanes.uses &= ~(use.LOCAL_RIVAL_INDEX if phase == RIVAL_PHASE else use.LOCAL_INDEX)
    return not lanes.flags & FAULT


@Substep
def ask_for_each_trial(lanes: Lanes, phase: int, _: int) -> None:
    """Call the algorithm's method that has the code `phase`, in every running trial."""
    ask_rule(lanes, phase, 0, lanes.active)
