"""Low-level operations that numba lacks: bit masks, fused multiply-add, arrays on the stack."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from fastbandit.kernels.runtime import compiler
from fastbandit.kernels.runtime.compiler import inline, instruction, operation

BLOCK = 256
"""How many items a kernel handles at a time: enough to vectorise, few enough for the L1 cache."""

LANE_NUMBERS = np.arange(BLOCK, dtype=np.uint64)
_WHOLE = ir.IntType(64)


@instruction(types.float64(types.uint64), lambda bits: np.uint64(bits).view(np.float64))
def float_from_bits(builder: Any, bits: Any) -> Any:
    """The float64 that has the same 64 bits as an unsigned integer."""
    return builder.bitcast(bits, ir.DoubleType())


@instruction(types.uint64(types.float64), lambda value: np.float64(value).view(np.uint64))
def bits_of_float(builder: Any, value: Any) -> Any:
    """The unsigned integer that has the same 64 bits as a float64."""
    return builder.bitcast(value, _WHOLE)


def _fma_in_python(a: float, b: float, c: float) -> float:
    if not math.isfinite(a * b + c):
        return np.float64(a) * b + c
    return np.float64(Fraction(a) * Fraction(b) + Fraction(c))


@instruction(types.float64(types.float64, types.float64, types.float64), _fma_in_python)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Fused multiply-add: `a * b + c`, rounded only once."""
    return builder.fma(a, b, c)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`, which returns the LLVM type `result`."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@instruction(types.boolean(types.boolean), bool)
def seldom(builder: Any, condition: Any) -> Any:
    """Return `condition`, and tell the optimiser that it is nearly always false."""
    return call_llvm(builder, "llvm.expect.i1", condition.type, condition, condition.type(0))


@instruction(types.int64(types.int64), lambda bits: (int(bits) % 2**64).bit_count())
def bit_count(builder: Any, bits: Any) -> Any:
    """The number of bits that are set in a 64-bit integer."""
    return builder.ctpop(bits)


@instruction(types.int64(types.int64), lambda bits: bit_count(~int(bits) & int(bits) - 1))
def lowest_bit(builder: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set in a 64-bit integer, or 64 if none is set."""
    return builder.cttz(bits, ir.IntType(1)(0))


@instruction(types.int64(types.int64, types.int64))
def _deposited(builder: Any, bits: Any, mask: Any) -> Any:
    return call_llvm(builder, "llvm.x86.bmi.pdep.64", _WHOLE, bits, mask)


@inline
def _in_one_instruction(bits: int, skipped: int) -> int:
    return int(lowest_bit(_deposited(1 << (skipped & 63), bits)))


@inline
def _bit_by_bit(bits: int, skipped: int) -> int:
    for _ in range(skipped & 63):
        bits &= bits - 1
    return int(lowest_bit(bits))


_CAN_DEPOSIT = compiler.has_feature("bmi2") and not compiler.JIT_DISABLED
bit_after = _in_one_instruction if _CAN_DEPOSIT else _bit_by_bit
"""`bit_after(bits, skipped)` is the position of the set bit with `skipped` set bits below it."""


def array_over(
    context: Any, builder: Any, kind: Any, data: Any, shape: list[Any], owner: Any = None
) -> Any:
    """Emit a 1-D or 2-D array over existing memory. Any `owner` points to its reference count."""
    width = context.get_constant(types.intp, kind.dtype.bitwidth // 8)
    strides = [builder.mul(width, shape[-1]), width][-len(shape) :]
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=width, meminfo=owner
    )
    return array._getvalue()  # noqa: SLF001 - how numba's own intrinsics return an array


@operation(lambda dtype: dtype.instance_type[::1](dtype), lambda dtype: np.zeros(BLOCK, dtype))
def block_of(context: Any, builder: Any, signature: Any, _dtype: Any) -> Any:
    """An uninitialised array of `BLOCK` items, on the stack. Never return it."""
    kind = signature.return_type
    data = cgutils.alloca_once(builder, context.get_data_type(kind.dtype), size=BLOCK)
    data.align = 64
    return array_over(context, builder, kind, data, [_WHOLE(BLOCK)])


@operation(
    lambda array, *_: array.dtype[::1](array, types.int64, types.int64, types.int64),
    lambda array, row, start, size: array[row, start:][:size],
)
def row_slice(
    context: Any, builder: Any, signature: Any, array: Any, row: Any, start: Any, size: Any
) -> Any:
    """`array[row, start:start + size]`, without checks."""
    whole = context.make_array(signature.args[0])(context, builder, array)
    offset = builder.add(builder.mul(row, builder.extract_value(whole.shape, 1)), start)
    data = builder.gep(whole.data, [offset])
    return array_over(context, builder, signature.return_type, data, [size])


def _array_signature(pointer: Any, shape: Any) -> Any:
    kind = types.Array(pointer.dtype, len(shape), "C")
    return kind(pointer, types.UniTuple(types.int64, len(shape)))


def _array_in_python(row: Any, shape: tuple[int, ...]) -> Any:
    strides = (shape[-1] * row.itemsize, row.itemsize)[-len(shape) :]
    return np.lib.stride_tricks.as_strided(row, shape, strides)


@operation(_array_signature, _array_in_python)
def array_at(context: Any, builder: Any, signature: Any, pointer: Any, shape: Any) -> Any:
    """The array of one or two dimensions that starts at a pointer."""
    sizes = cgutils.unpack_tuple(builder, shape)
    return array_over(context, builder, signature.return_type, pointer, sizes)


def interleave() -> None:
    """Call this last in a loop's body, to have LLVM process four SIMD vectors in each iteration.

    That hides the latency of a long chain of dependent arithmetic, such as a logarithm's.
    """


def _hint_to_interleave(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> None:
    hint = builder.module.add_metadata(["llvm.loop.interleave.count", ir.IntType(32)(4)])
    loop = builder.module.add_metadata([hint, f"loop {len(builder.module.metadata)}"])
    loop.operands = loop, hint  # LLVM wants a loop's node to start with itself.

    def branch_with_hint(target: Any) -> Any:  # The next branch is the one that loops back.
        del builder.branch
        jump = builder.branch(target)
        jump.set_metadata("llvm.loop", loop)
        return jump

    builder.branch = branch_with_hint


# Unlike an intrinsic, this can also be called from Python, where rules run uncompiled.
type_callable(interleave)(lambda _context: lambda: types.none)
lower_builtin(interleave)(_hint_to_interleave)
