"""Sets of up to 64 things, as the bits of a whole number."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastbandit.kernels.runtime.compiler import JIT_DISABLED, has_feature, inline, machine_code

_WHOLE = ir.IntType(64)


def _bit_count(_context: Any, _bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, bits: builder.ctpop(*bits)


def _lowest_bit(_context: Any, _bits: Any) -> Any:
    def generate(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(*arguments, ir.IntType(1)(0))

    return types.int64(types.int64), generate


def _deposit(_context: Any, _bits: Any, _mask: Any) -> Any:
    def generate(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(_WHOLE, [_WHOLE, _WHOLE]), "llvm.x86.bmi.pdep.64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return types.int64(types.int64, types.int64), generate


bit_count = machine_code(_bit_count, lambda bits: (int(bits) % 2**64).bit_count())
lowest_bit = machine_code(_lowest_bit, lambda bits: bit_count(~int(bits) & int(bits) - 1))
"""The place of the lowest bit that is set, or 64 if there is none."""
_deposited = machine_code(_deposit, int)


@inline
def _in_one_instruction(bits: int, skipped: int) -> int:
    return int(lowest_bit(_deposited(1 << (skipped & 63), bits)))


@inline
def _bit_by_bit(bits: int, skipped: int) -> int:
    for _ in range(skipped & 63):
        bits &= bits - 1
    return int(lowest_bit(bits))


bit_after = _in_one_instruction if has_feature("bmi2") and not JIT_DISABLED else _bit_by_bit
"""`bit_after(bits, skipped)` is the place of the set bit that has so many others below it."""
