"""Checks that make compiled arithmetic fail where Python would raise or give another result.

The compiler inserts a check after each of a user's operations, such as a division. A check takes a
pointer to the error flags and a `mark`, the bits that identify the source line. On failure it sets
those bits without branching, so loops still vectorise. If `mark` is None, it raises instead. Checks
apply to scalars only, and do nothing on arrays.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastbandit.compiler.records import by_types
from fastbandit.kernels.runtime import elementary
from fastbandit.kernels.runtime.compiler import inline, operation
from fastbandit.kernels.runtime.intrinsics import call_llvm

LARGEST_WHOLE = 9.2e18  # Far enough below 2^63 that adding small constants cannot overflow.
LARGEST_EXACT = 2.0**53
_SMALL = 1 << 16

CHECKS: list[Any] = []

_TOO_LARGE = OverflowError("a whole number must be finite and, in compiled code, below 2^63")
_NOT_EXACT = OverflowError("an index or a count must be a whole number, and below 2^53")
_BY_ZERO = ZeroDivisionError("division by zero")
_BAD_REMAINDER = ArithmeticError("division by zero, or `//` or `%` of a float or power above 2^53")
_BAD_SHIFT = ValueError("a shift must be by 0 to 63 bits, and its result below 2^63")


def _plain(kind: Any) -> Any:
    return types.unliteral(kind.type if isinstance(kind, types.Optional) else kind)


def is_number(kind: Any) -> bool:
    """Whether a numba type is that of one number or truth value."""
    return isinstance(_plain(kind), types.Integer | types.Float | types.Boolean)


def _is_real(kind: Any) -> bool:
    return isinstance(_plain(kind), types.Float)


class _Double:
    """A scalar, cast to float64 in LLVM code, with methods that emit comparisons of it."""

    def __init__(
        self, builder: Any, value: Any, kind: Any = types.float64, whole: Any = None
    ) -> None:
        self.builder, self.value, self.kind = builder, value, kind
        self.whole = whole
        """The number's exact int64 value, if it is an integer and the code need not vectorise."""

    def compared(self, relation: str, number: float) -> Any:
        return self.builder.fcmp_ordered(relation, self.value, ir.DoubleType()(number))

    def reaches(self, size: float) -> Any:
        """Emit the test that the number's absolute value is at least `size`, or is NaN."""
        value = call_llvm(self.builder, "llvm.fabs.f64", self.value.type, self.value)
        return self.builder.fcmp_unordered(">=", value, ir.DoubleType()(size))

    def is_nan(self) -> Any:
        return self.builder.fcmp_unordered("uno", self.value, self.value)


def _report(context: Any, builder: Any, flags: Any, mark: Any, fails: Any, error: Any) -> None:
    if isinstance(mark.type, ir.IntType):
        marks = builder.or_(builder.load(flags), builder.select(fails, mark, mark.type(0)))
        builder.store(marks, flags)
    else:  # The mark is None.
        with cgutils.if_unlikely(builder, fails):
            context.call_conv.return_user_exc(builder, type(error), error.args)


def _check(fails: Callable[..., Any], error: Exception) -> Any:
    """Make a compiled check of an operation's (result, first operand, last operand).

    `fails` emits the condition under which to report `error`, or returns None if operands of these
    types need no check.
    """

    @operation(lambda flags, mark, *kinds: types.none(flags, types.unliteral(mark), *kinds))
    def check(
        context: Any, builder: Any, signature: Any, flags: Any, mark: Any, result: Any, a: Any,
        b: Any,
    ) -> None:  # fmt: skip
        kinds, is_scalar, numbers = signature.args[2:], signature.args[1] is types.none, []
        if not all(map(is_number, kinds)):
            return
        for value, kind in zip((result, a, b), kinds, strict=True):
            real = context.cast(builder, value, kind, types.float64)
            whole = value if is_scalar and types.unliteral(kind) == types.int64 else None
            numbers.append(_Double(builder, real, kind, whole))
        if (failed := fails(builder, *numbers)) is not None:
            _report(context, builder, flags, mark, failed, error)

    CHECKS.append(check)
    return check


def _overflows(instruction: str) -> Any:
    def is_small(number: _Double) -> bool:
        size = abs(getattr(number.kind, "literal_value", math.inf))
        return isinstance(number.kind, types.Boolean) or size < _SMALL

    def fails(builder: Any, result: _Double, a: _Double, b: _Double) -> Any:
        if _is_real(result.kind) or (instruction != "fmul" and (is_small(a) or is_small(b))):
            return None
        if a.whole and b.whole:
            pair = getattr(builder, f"s{instruction[1:]}_with_overflow")(a.whole, b.whole)
            whole, wraps = (builder.extract_value(pair, part) for part in range(2))
            most = int(LARGEST_WHOLE)
            shifted = builder.add(whole, whole.type(most))
            return builder.or_(wraps, builder.icmp_unsigned(">", shifted, whole.type(2 * most)))
        exact = getattr(builder, instruction)(a.value, b.value)
        return _Double(builder, exact).reaches(LARGEST_WHOLE)

    return _check(fails, _TOO_LARGE)


def _bad_shift(builder: Any, _result: _Double, _a: _Double, b: _Double) -> Any:
    return builder.or_(b.compared("<", 0), b.compared(">", 63))


def _bad_left_shift(builder: Any, result: _Double, a: _Double, b: _Double) -> Any:
    power = call_llvm(builder, "llvm.exp2.f64", b.value.type, b.value)
    exact = _Double(builder, builder.fmul(a.value, power))
    return builder.or_(_bad_shift(builder, result, a, b), exact.reaches(LARGEST_WHOLE))


def _bad_remainder(builder: Any, _result: _Double, a: _Double, b: _Double) -> Any:
    """Test `a // b` or `a % b` for b = 0, and for a float `a` too large to be an exact integer."""
    by_zero = b.compared("==", 0)
    return builder.or_(by_zero, a.reaches(LARGEST_EXACT)) if _is_real(a.kind) else by_zero


def _out_of_range(builder: Any, result: _Double, a: _Double, b: _Double) -> Any:
    """Test what makes `math` raise: a NaN from non-NaN operands, or infinity from finite ones."""
    if not _is_real(result.kind):
        return None
    new_nan = builder.and_(result.is_nan(), builder.not_(builder.or_(a.is_nan(), b.is_nan())))
    were_finite = builder.not_(builder.or_(a.reaches(math.inf), b.reaches(math.inf)))
    return builder.or_(new_nan, builder.and_(result.reaches(math.inf), were_finite))


def _too_large_from(size: float, error: Exception) -> Any:
    def fails(_builder: Any, result: _Double, a: _Double, _b: _Double) -> Any:
        return a.reaches(size) if _is_real(a.kind) and not _is_real(result.kind) else None

    return _check(fails, error)


OUT_OF_RANGE = _check(_out_of_range, ValueError("math domain error, or too large a result"))
NEGATIVE = _check(
    lambda _builder, _result, a, _b: a.compared("<", 0),
    ValueError("square root of a negative number"),
)
NOT_POSITIVE = _check(
    lambda _builder, _result, a, _b: a.compared("<=", 0), ValueError("logarithm of 0 or less")
)
IS_FALSE = _check(
    lambda _builder, result, _a, _b: result.compared("==", 0),
    UnboundLocalError("a variable is read before it is set"),
)
NOT_WHOLE = _too_large_from(LARGEST_WHOLE, _TOO_LARGE)
NOT_EXACT = _too_large_from(LARGEST_EXACT, _NOT_EXACT)
AFTER_OPERATOR = {
    operator.add: _overflows("fadd"),
    operator.sub: _overflows("fsub"),
    operator.mul: _overflows("fmul"),
    operator.truediv: _check(lambda _builder, _result, _a, b: b.compared("==", 0), _BY_ZERO),
    operator.floordiv: _check(_bad_remainder, _BAD_REMAINDER),
    operator.mod: _check(_bad_remainder, _BAD_REMAINDER),
    operator.pow: OUT_OF_RANGE,
    operator.lshift: _check(_bad_left_shift, _BAD_SHIFT),
    operator.rshift: _check(_bad_shift, _BAD_SHIFT),
}


def _conversion(applies: Callable[[Any], bool], to: Any, must_be_exact: bool = False) -> Any:
    def signature_for(flags: Any, mark: Any, kind: Any) -> Any:
        converts = is_number(kind) and applies(_plain(kind))
        return (to if converts else kind)(flags, types.unliteral(mark), kind)

    @operation(signature_for)
    def convert(context: Any, builder: Any, signature: Any, flags: Any, mark: Any, a: Any) -> Any:
        kind = signature.args[2]
        if signature.return_type == kind:
            context.nrt.incref(builder, kind, a)
            return a
        if not must_be_exact:
            return context.cast(builder, a, kind, to)
        real = context.cast(builder, a, kind, types.float64)
        floor = call_llvm(builder, "llvm.floor.f64", real.type, real)
        has_fraction = builder.fcmp_unordered("!=", floor, real)
        fails = builder.or_(has_fraction, _Double(builder, real).reaches(LARGEST_EXACT))
        _report(context, builder, flags, mark, fails, _NOT_EXACT)
        return builder.fptosi(builder.select(fails, real.type(0), real), ir.IntType(64))

    return convert


AS_REAL = _conversion(lambda kind: not _is_real(kind), types.float64)
"""Casts the base of `**` to float, so that `2 ** -1` is 0.5 and `2 ** 70` does not overflow."""
AS_WHOLE = _conversion(_is_real, types.int64, must_be_exact=True)
"""Casts a float that is used as an index or a count to int64, and fails if that is not exact."""
AS_NUMBER = _conversion(lambda kind: isinstance(kind, types.Boolean), types.int64)
"""Casts a bool to int64 before `-`, `~` or a `math` function, as Python treats True as 1."""


def _extreme(relation: str) -> Any:
    def typer(context: Any, a: Any, b: Any) -> Any:
        if not (is_number(a) and is_number(b)):
            return None
        kind = context.unify_types(_plain(a), _plain(b))

        def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            compare = (
                builder.icmp_signed if getattr(kind, "signed", False) else builder.icmp_unsigned
            )
            compare = builder.fcmp_ordered if _is_real(kind) else compare
            first, second = arguments
            return builder.select(compare(relation, second, first), second, first)

        return kind(kind, kind), generate

    return intrinsic(typer)


EXTREMES = {max: _extreme(">"), min: _extreme("<")}
"""Compiled `max` and `min` of two scalars. As in Python, they return the first if one is NaN."""


def _stand_in(usual: Callable[..., Any], quick: Callable[[float], float]) -> Callable[..., Any]:
    def of_number(x: Any, base: Any = None) -> float:
        return quick(float(x)) if base is None else quick(float(x)) / quick(float(base))

    def of_array(x: Any, base: Any = None) -> Any:  # noqa: ARG001
        return usual(x)

    def choose(x: Any, base: Any = None) -> Any:  # noqa: ARG001
        return of_array if isinstance(x, types.Array) else of_number

    return by_types(choose)


@inline
def _log_of_libm(x: float) -> float:
    return math.log(x)


# Calls to the C library's log and exp would stop a loop vectorising, so rules use our own. Those
# may differ in the last bit, so a function that rounds to integers keeps the C library's.
# `EXACT_FUNCTIONS` only adds the argument `base`, which numba's `math.log` lacks.
QUICK_FUNCTIONS = {
    math.log: _stand_in(math.log, elementary.any_log),
    np.log: _stand_in(np.log, elementary.any_log),
    math.exp: _stand_in(math.exp, elementary.any_exp),
    np.exp: _stand_in(np.exp, elementary.any_exp),
}
EXACT_FUNCTIONS = {math.log: _stand_in(math.log, _log_of_libm)}
USUAL_OF = {ours: usual for usual, ours in (*QUICK_FUNCTIONS.items(), *EXACT_FUNCTIONS.items())}
"""Maps each of those replacements to the function that it replaces."""
