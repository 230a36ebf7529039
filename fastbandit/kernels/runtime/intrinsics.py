"""The few machine operations that numba does not offer."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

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


float_from_bits: Any = intrinsic(_float_from_bits)
bits_of_float: Any = intrinsic(_bits_of_float)

fma: Any = intrinsic(_fma)
"""`a * b + c` with one rounding."""

block_of: Any = intrinsic(_block_of)
"""An uninitialised array of `BLOCK` items on the stack. It must not outlive its function."""
