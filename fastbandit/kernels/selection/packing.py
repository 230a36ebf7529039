"""Counting and filtering by a comparison.

LLVM does not vectorise a filter by itself. A processor with AVX-512 can pack eight keys in one
instruction, so for it these loops are written in LLVM's own terms, with the last, partial vector
masked. Elsewhere, and with an LLVM that lacks the operation, they are plain branch-free loops.
"""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.binding import llvm_version_info
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastbandit.kernels.runtime.compiler import JIT_DISABLED, compiled_as, has_feature
from fastbandit.kernels.runtime.types import Array, Floats

_LLVM_WITH_COMPRESS = range(20, 23)  # The operation is experimental, so its form may change.
_LANES = 8
_SIZE = ir.IntType(64)
_MASK = ir.VectorType(ir.IntType(1), _LANES)
_MASK_BITS = ir.IntType(_LANES)
_BYTE_ALIGNED = ir.IntType(32)(1)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _suffix(vector: Any) -> str:
    return f"v{_LANES}{vector.element.intrinsic_name}"


def _least(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def _first_lanes(builder: Any, count: Any) -> Any:
    ones = builder.sub(builder.shl(_SIZE(1), count), _SIZE(1))
    return builder.bitcast(builder.trunc(ones, _MASK_BITS), _MASK)


def _lanes_set(builder: Any, mask: Any) -> Any:
    return builder.ctpop(builder.zext(builder.bitcast(mask, _MASK_BITS), _SIZE))


def _load(builder: Any, array: Any, at: Any, mask: Any) -> Any:
    vector = ir.VectorType(array.data.type.pointee, _LANES)
    address = builder.gep(array.data, [at])
    name = f"llvm.masked.load.{_suffix(vector)}.p0"
    return _call(builder, name, vector, address, _BYTE_ALIGNED, mask, vector(None))


@contextmanager
def _each_vector(builder: Any, keys: Any, relation: str, bar: Any) -> Iterator[tuple[Any, Any]]:
    """Emit a loop over `keys`. Yield where the vector starts, and which of its lanes pass."""
    bars = ir.VectorType(bar.type, _LANES)(None)
    for lane in range(_LANES):
        bars = builder.insert_element(bars, bar, _SIZE(lane))
    with cgutils.for_range_slice(builder, _SIZE(0), keys.nitems, _SIZE(_LANES)) as (at, _):
        inside = _first_lanes(builder, _least(builder, builder.sub(keys.nitems, at), _SIZE(_LANES)))
        passing = builder.fcmp_ordered(relation, _load(builder, keys, at, inside), bars)
        yield at, builder.and_(passing, inside)


def _count(_context: Any, keys: Any, relation: Any, _bar: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        key_array = context.make_array(keys)(context, builder, arguments[0])
        total = cgutils.alloca_once_value(builder, _SIZE(0))
        with _each_vector(builder, key_array, relation.literal_value, arguments[2]) as (_, passing):
            builder.store(builder.add(builder.load(total), _lanes_set(builder, passing)), total)
        return builder.load(total)

    if not isinstance(relation, types.StringLiteral):
        return None
    return types.int64(keys, relation, types.float64), generate


def _pack(_context: Any, items: Any, keys: Any, relation: Any, _bar: Any, out: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        item_array = context.make_array(items)(context, builder, arguments[0])
        key_array = context.make_array(keys)(context, builder, arguments[1])
        out_array = context.make_array(out)(context, builder, arguments[4])
        total = cgutils.alloca_once_value(builder, _SIZE(0))
        with _each_vector(builder, key_array, relation.literal_value, arguments[3]) as (
            at,
            passing,
        ):
            vector, kept = _load(builder, item_array, at, passing), builder.load(total)
            kind = vector.type
            compress = f"llvm.experimental.vector.compress.{_suffix(kind)}"
            packed = _call(builder, compress, kind, vector, passing, kind(ir.Undefined))
            more = _least(
                builder, _lanes_set(builder, passing), builder.sub(out_array.nitems, kept)
            )
            _call(
                builder, f"llvm.masked.store.{_suffix(kind)}.p0", ir.VoidType(), packed,
                builder.gep(out_array.data, [kept]), _BYTE_ALIGNED, _first_lanes(builder, more),
            )  # fmt: skip
            builder.store(builder.add(kept, more), total)
        return builder.load(total)

    if not isinstance(relation, types.StringLiteral):
        return None
    return types.int64(items, keys, relation, types.float64, out), generate


_RELATIONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "==": operator.eq}


def _plain_count(_keys: Any, relation: Any, _bar: Any) -> Any:
    passes = _RELATIONS[getattr(relation, "literal_value", relation)]

    def count(keys: Floats, _relation: str, bar: float) -> int:
        total = 0
        for i in range(keys.size):
            total += int(passes(keys[i], bar))
        return total

    return count


def _plain_pack(_items: Any, _keys: Any, relation: Any, _bar: Any, _out: Any) -> Any:
    passes = _RELATIONS[getattr(relation, "literal_value", relation)]

    def pack(items: Array, keys: Floats, _relation: str, bar: float, out: Array) -> int:
        kept = 0
        for i in range(keys.size):
            if kept == out.size:
                break
            passed = passes(keys[i], bar)
            out[np.uint64(kept)] = items[i]  # The next item takes this place unless it passed.
            kept += int(passed)
        return kept

    return pack


def _chosen(in_vectors: Any, plain: Any) -> Any:
    if has_feature("avx512f") and llvm_version_info[0] in _LLVM_WITH_COMPRESS and not JIT_DISABLED:
        return intrinsic(prefer_literal=True)(in_vectors)

    def in_python(*arguments: Any) -> Any:
        return plain(*arguments)(*arguments)

    return compiled_as(plain)(in_python)


count = _chosen(_count, _plain_count)
"""`count(keys, ">", bar)` is the number of keys above the bar. So for ">=", "<" and "=="."""

pack = _chosen(_pack, _plain_pack)
"""`pack(items, keys, ">", bar, out)` copies the items whose key passes, and returns how many.

They keep their order, and those that do not fit are dropped. The rest of `out` may be overwritten.
`out` may be `items` or `keys`.
"""
