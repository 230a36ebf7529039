"""Compiled functions that count or copy the array elements that pass a comparison.

LLVM does not vectorise a filter by itself. A processor with AVX-512 can pack eight keys in one
instruction, with the last, partial vector masked. Elsewhere, and with an LLVM that lacks the
operation, these are plain branch-free loops. Both are in LLVM's own terms, so they compile at once.
"""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from llvmlite.binding import llvm_version_info
from numba import types
from numba.core import cgutils

from fastbandit.kernels.runtime.compiler import has_feature, operation
from fastbandit.kernels.runtime.intrinsics import call_llvm
from fastbandit.kernels.runtime.types import Array, Floats

_LLVM_WITH_COMPRESS = range(20, 23)  # The operation is experimental, so its form may change.
_CAN_PACK = has_feature("avx512f") and llvm_version_info[0] in _LLVM_WITH_COMPRESS
_RELATIONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "==": operator.eq}
_LANES = 8
_SIZE = ir.IntType(64)
_MASK = ir.VectorType(ir.IntType(1), _LANES)
_MASK_BITS = ir.IntType(_LANES)
_BYTE_ALIGNED = ir.IntType(32)(1)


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
    return call_llvm(builder, name, vector, address, _BYTE_ALIGNED, mask, vector(None))


@contextmanager
def _each_vector(builder: Any, keys: Any, relation: str, bar: Any) -> Iterator[tuple[Any, Any]]:
    """Emit an LLVM loop over vectors of `keys`. Yield each one's index and comparison mask."""
    bars = ir.VectorType(bar.type, _LANES)(None)
    for lane in range(_LANES):
        bars = builder.insert_element(bars, bar, _SIZE(lane))
    with cgutils.for_range_slice(builder, _SIZE(0), keys.nitems, _SIZE(_LANES)) as (at, _):
        inside = _first_lanes(builder, _least(builder, builder.sub(keys.nitems, at), _SIZE(_LANES)))
        passing = builder.fcmp_ordered(relation, _load(builder, keys, at, inside), bars)
        yield at, builder.and_(passing, inside)


def _pack_in_vectors(builder: Any, items: Any, keys: Any, relation: str, bar: Any, out: Any) -> Any:
    total = cgutils.alloca_once_value(builder, _SIZE(0))
    with _each_vector(builder, keys, relation, bar) as (at, passing):
        vector, kept = _load(builder, items, at, passing), builder.load(total)
        kind = vector.type
        compress = f"llvm.experimental.vector.compress.{_suffix(kind)}"
        packed = call_llvm(builder, compress, kind, vector, passing, kind(ir.Undefined))
        more = _least(builder, _lanes_set(builder, passing), builder.sub(out.nitems, kept))
        call_llvm(
            builder, f"llvm.masked.store.{_suffix(kind)}.p0", ir.VoidType(), packed,
            builder.gep(out.data, [kept]), _BYTE_ALIGNED, _first_lanes(builder, more),
        )  # fmt: skip
        builder.store(builder.add(kept, more), total)
    return builder.load(total)


def _pack_one_by_one(builder: Any, items: Any, keys: Any, relation: str, bar: Any, out: Any) -> Any:
    total = cgutils.alloca_once_value(builder, _SIZE(0))
    with cgutils.for_range(builder, keys.nitems) as loop:
        kept = builder.load(total)
        with builder.if_then(builder.icmp_signed("==", kept, out.nitems), likely=False):
            loop.do_break()
        passed = _passes(builder, keys, loop.index, relation, bar)
        item = builder.load(builder.gep(items.data, [loop.index]))
        builder.store(item, builder.gep(out.data, [kept]))  # The next may replace it.
        builder.store(builder.add(kept, passed), total)
    return builder.load(total)


def _passes(builder: Any, keys: Any, at: Any, relation: str, bar: Any) -> Any:
    key = builder.load(builder.gep(keys.data, [at]))
    return builder.zext(builder.fcmp_ordered(relation, key, bar), _SIZE)


@operation(
    lambda keys, relation, _bar: types.int64(keys, relation, types.float64),
    lambda keys, relation, bar: int(_RELATIONS[relation](keys, bar).sum()),
)
def count(context: Any, builder: Any, signature: Any, keys: Any, _relation: Any, bar: Any) -> Any:
    """`count(keys, ">", bar)` is how many keys are above `bar`. It also takes ">=", "<", "=="."""
    keys = context.make_array(signature.args[0])(context, builder, keys)
    relation, total = signature.args[1].literal_value, cgutils.alloca_once_value(builder, _SIZE(0))
    if _CAN_PACK:
        with _each_vector(builder, keys, relation, bar) as (_, passing):
            builder.store(builder.add(builder.load(total), _lanes_set(builder, passing)), total)
    else:
        with cgutils.for_range(builder, keys.nitems) as loop:
            passed = _passes(builder, keys, loop.index, relation, bar)
            builder.store(builder.add(builder.load(total), passed), total)
    return builder.load(total)


def _pack_signature(items: Any, keys: Any, relation: Any, _bar: Any, out: Any) -> Any:
    fits = items.dtype == out.dtype
    return types.int64(items, keys, relation, types.float64, out) if fits else None


def _pack_in_python(items: Array, keys: Floats, relation: str, bar: float, out: Array) -> int:
    kept = items[: keys.size][_RELATIONS[relation](keys, bar)][: out.size]
    out[: kept.size] = kept
    return int(kept.size)


@operation(_pack_signature, _pack_in_python)
def pack(
    context: Any, builder: Any, signature: Any, items: Any, keys: Any, _: Any, bar: Any, out: Any
) -> Any:
    """`pack(items, keys, ">", bar, out)` copies the items whose key passes, and returns how many.

    They keep their order, and those that do not fit are dropped. The rest of `out` may be
    overwritten. `out` may be `items` or `keys`.
    """
    kinds, emit = signature.args, _pack_in_vectors if _CAN_PACK else _pack_one_by_one
    items = context.make_array(kinds[0])(context, builder, items)
    keys = context.make_array(kinds[1])(context, builder, keys)
    out = context.make_array(kinds[4])(context, builder, out)
    return emit(builder, items, keys, kinds[2].literal_value, bar, out)
