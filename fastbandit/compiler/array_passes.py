"""A compiler pass that makes indexing and in-place operators on arrays behave as in NumPy."""

from functools import cache
from itertools import takewhile
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, ir

from fastbandit.compiler import arithmetic
from fastbandit.kernels.runtime.compiler import allocating, operation


@allocating
def _fitting_mask(array: Any, mask: Any) -> Any:
    if mask.shape != array.shape[: mask.ndim]:
        raise IndexError("a mask must have the shape of the array that it selects from")
    return mask


@cache
def _mask_check(axis: int) -> Any:
    """Make the compiled check of a mask that is one of several indices, as in `table[:, mask]`."""

    def check(array: Any, index: Any) -> None:
        if len(index[axis]) != array.shape[axis]:
            raise IndexError("a mask must have the length of the axis that it selects from")

    return allocating(check)


@allocating
def _unshared(target: Any, operand: Any) -> Any:
    """The right side of `target += operand`, copied if it overlaps, as in `a[1:] += a[:-1]`."""
    reach = 0
    for axis in range(target.ndim):
        reach += abs(target.strides[axis]) * target.shape[axis]
    for axis in range(operand.ndim):
        reach += abs(operand.strides[axis]) * operand.shape[axis]
    distance = abs(np.int64(target.ctypes.data) - np.int64(operand.ctypes.data))
    is_alike = operand.shape == target.shape and operand.strides == target.strides
    return operand if distance >= reach or (distance == 0 and is_alike) else operand.copy()


def _index_signature(array: Any, index: Any) -> Any:
    is_tuple = isinstance(index, types.BaseTuple)
    return (types.UniTuple(types.uintp, len(index)) if is_tuple else types.uintp)(array, index)


@operation(_index_signature)
def _checked_index(context: Any, builder: Any, signature: Any, array: Any, index: Any) -> Any:
    """Check an index, or a tuple of them, against an array's shape, and return it as unsigned.

    Negative indices count from the end. numba adjusts for that on every access, whereas here only
    indices that fail one unsigned comparison take the slower path.
    """
    shape = context.make_array(signature.args[0])(context, builder, array).shape

    def along(axis: int, value: Any, kind: Any) -> Any:
        length, zero = builder.extract_value(shape, axis), cgutils.intp_t(0)
        whole = context.cast(builder, value, kind, types.intp)
        place = cgutils.alloca_once_value(builder, whole)
        builder.assume(builder.icmp_signed(">=", length, zero))
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", whole, length)):
            from_end = builder.add(whole, length)
            is_outside = builder.or_(
                builder.icmp_signed(">=", whole, zero), builder.icmp_signed("<", from_end, zero)
            )
            with cgutils.if_unlikely(builder, is_outside):
                context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
            builder.store(from_end, place)
        checked = builder.load(place)
        builder.assume(builder.icmp_unsigned("<", checked, length))
        return checked

    if not isinstance(kinds := signature.args[1], types.BaseTuple):
        return along(0, index, kinds)
    parts = [along(at, builder.extract_value(index, at), kind) for at, kind in enumerate(kinds)]
    return context.make_tuple(builder, signature.return_type, parts)


def follow_numpy(state: Any) -> None:
    """Insert checks of array indices, masks and overlapping operands, after type inference.

    It also removes the scalar arithmetic checks whose operands turned out to be arrays. They would
    do nothing, but would keep numba from fusing `a * b + c` into one loop.
    """
    idle = {state.typingctx.resolve_value_type(check) for check in arithmetic.CHECKS}
    for block in state.func_ir.blocks.values():
        statements, block.body = block.body, []
        for statement in statements:
            part = statement.value if isinstance(statement, ir.Assign) else statement
            name = part.op if isinstance(part, ir.Expr) else None
            if name == "call" and state.typemap[part.func.name] in idle:
                if not all(arithmetic.is_number(state.typemap[it.name]) for it in part.args[2:]):
                    continue
            elif name == "getitem" and _are_arrays(state, part.value):
                _check_indexing(state, block, part, part.value)
            elif isinstance(part, ir.SetItem) and _are_arrays(state, part.target):
                _check_indexing(state, block, part, part.target)
            elif name == "inplace_binop" and _are_arrays(state, part.lhs, part.rhs):
                part.rhs = _insert_call(state, block, _unshared, part.lhs, part.rhs)
                _retype_second_operand(state, part, part.rhs)
            block.body.append(statement)


def _check_indexing(state: Any, block: Any, access: Any, array: Any) -> None:
    index = state.typemap[access.index.name]
    parts = index if isinstance(index, types.BaseTuple) and len(index) else [index]
    if isinstance(index, types.Array) and index.dtype == types.boolean:
        _insert_call(state, block, _fitting_mask, array, access.index)
    elif all(isinstance(part, types.Integer) and part.signed for part in parts):
        access.index = _insert_call(state, block, _checked_index, array, access.index)
        _retype_second_operand(state, access, access.index)
    elif isinstance(index, types.BaseTuple):
        leading = takewhile(lambda part: part not in (types.none, types.ellipsis), index)
        for axis, part in enumerate(leading):
            if getattr(part, "dtype", None) == types.boolean:
                _insert_call(state, block, _mask_check(axis), array, access.index)


def _retype_second_operand(state: Any, statement: Any, operand: Any) -> None:
    old = state.calltypes.pop(statement)
    kinds = old.args[0], state.typemap[operand.name], *old.args[2:]
    state.calltypes[statement] = old.replace(args=kinds)


def _are_arrays(state: Any, *variables: Any) -> bool:
    return all(isinstance(state.typemap[it.name], types.Array) for it in variables)


def _insert_call(state: Any, block: Any, function: Any, *arguments: Any) -> Any:
    """Append a typed call to a block of numba's IR, and return the variable for its result."""
    place, kind = arguments[0].loc, state.typingctx.resolve_value_type(function)
    callee, result = (block.scope.redefine("$guard", place) for _ in range(2))
    call = ir.Expr.call(callee, arguments, (), place)
    given = tuple(state.typemap[it.name] for it in arguments)
    state.calltypes[call] = signature = state.typingctx.resolve_function_type(kind, given, {})
    state.typemap[callee.name], state.typemap[result.name] = kind, signature.return_type
    block.body.append(ir.Assign(ir.Global("guard", function, place), callee, place))
    block.body.append(ir.Assign(call, result, place))
    return result
