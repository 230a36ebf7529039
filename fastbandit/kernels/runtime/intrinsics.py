"""The few machine operations that numba does not offer."""

import ctypes
import math
from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from fastbandit.kernels.runtime.compiler import machine_code

BLOCK = 256
"""Arms handled at a time: enough to fill vector loops, few enough to stay in the first cache."""

LANE_NUMBERS = np.arange(BLOCK, dtype=np.uint64)


def _reinterpret(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


def _float_from_bits(_context: Any, _bits: Any) -> Any:
    return types.float64(types.uint64), _reinterpret


def _bits_of_float(_context: Any, _value: Any) -> Any:
    return types.uint64(types.float64), _reinterpret


def _fma(_context: Any, _a: Any, _b: Any, _c: Any) -> Any:
    def generate(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), generate


def _block_of(_context: Any, dtype: Any) -> Any:
    array_type = types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        item = context.get_data_type(array_type.dtype)
        data = cgutils.alloca_once(builder, item, size=BLOCK)
        data.align = 64
        width = context.get_constant(types.intp, context.get_abi_sizeof(item))
        length = context.get_constant(types.intp, BLOCK)
        array = context.make_array(array_type)(context, builder)
        context.populate_array(
            array, data=data, shape=[length], strides=[width], itemsize=width, meminfo=None
        )
        return array._getvalue()  # noqa: SLF001 - how numba's own intrinsics return an array

    return array_type(dtype), generate


def _call_at(_context: Any, address: Any, a: Any, b: Any, c: Any, x: Any, y: Any, z: Any) -> Any:
    kinds = address, a, b, c, x, y, z

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array)
            else value
            for kind, value in zip(kinds[1:], arguments[1:], strict=True)
        ]  # fmt: skip
        function = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.call(builder.inttoptr(arguments[0], function.as_pointer()), values)

    return types.int64(*map(types.unliteral, kinds)), generate


def interleave() -> None:
    """As a loop's last statement, has it work on four vectors at once.

    A long chain of arithmetic, such as a logarithm's, otherwise leaves the processor waiting.
    """


def _hint_to_interleave(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
    hint = builder.module.add_metadata(["llvm.loop.interleave.count", ir.IntType(32)(4)])
    loop = builder.module.add_metadata([hint, f"loop {len(builder.module.metadata)}"])
    loop.operands = loop, hint  # LLVM wants a loop's node to start with itself.

    def branch_with_hint(target: Any) -> Any:  # The next branch is the one that loops back.
        del builder.branch
        jump = builder.branch(target)
        jump.set_metadata("llvm.loop", loop)
        return jump

    builder.branch = branch_with_hint
    return context.get_dummy_value()


# Unlike an intrinsic, this can also be called from Python, where rules run uncompiled.
type_callable(interleave)(lambda _context: lambda: types.none)
lower_builtin(interleave)(_hint_to_interleave)

C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * 3)
"""The kind of function that `call_at` calls."""


def _call_in_python(address: int, *arguments: Any) -> Any:
    return C_FUNCTION(address)(*(getattr(a, "ctypes", None) or int(a) for a in arguments))


def _fma_in_python(a: float, b: float, c: float) -> float:
    if not math.isfinite(a * b + c):
        return np.float64(a) * b + c
    return np.float64(Fraction(a) * Fraction(b) + Fraction(c))


float_from_bits = machine_code(_float_from_bits, lambda bits: np.uint64(bits).view(np.float64))
bits_of_float = machine_code(_bits_of_float, lambda value: np.float64(value).view(np.uint64))

fma = machine_code(_fma, _fma_in_python)
"""`a * b + c` with one rounding."""

call_at = machine_code(_call_at, _call_in_python)
"""`call_at(address, a, b, c, x, y, z)` calls a `C_FUNCTION` on three integers and three arrays."""

block_of = machine_code(_block_of, lambda dtype: np.zeros(BLOCK, dtype))
"""An uninitialised array of `BLOCK` items on the stack. It must not outlive its function."""
