"""Logarithms and exponentials in plain arithmetic, as a call to libm stops a loop vectorising.

Each is a power series, truncated where the next term is below the rounding error.
"""

import math
from fractions import Fraction

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, reduction, scalar
from fastbandit.kernels.runtime.intrinsics import bits_of_float, float_from_bits, fma
from fastbandit.kernels.runtime.types import Floats

# ln 2 as a double, and that double's rounding error.
_LN2 = math.log(2)
_LN2_REST = 2.3190468138462996e-17

_MANTISSA_BITS = np.uint64(52)
_MANTISSA = np.uint64(2**52 - 1)
_EXPONENT_BIAS = 1023
_BITS_OF_SQRT_HALF = np.float64(math.sqrt(0.5)).view(np.uint64)
_BITS_OF_ONE = np.float64(1).view(np.uint64)

# Between 2^52 and 2^53 the doubles are the integers, so the low bits of such a double hold an
# integer. That replaces conversions between int64 and float64, which AVX2 lacks.
_INTEGER_GRID = 2.0**52
_BITS_OF_INTEGER_GRID = np.float64(_INTEGER_GRID).view(np.uint64)

_EXP_SERIES = np.array([1 / math.factorial(j) for j in range(14)])
_ATANH_SERIES = np.array([1 / (2 * j + 1) for j in range(17)])
_TERMS_FOR_LOG = 10
_HALF_A_DOUBLING = np.uint64(2**51)
_LEAST_NORMAL = 2.0**-1022
_SUBNORMAL_DOUBLINGS = 64


def _economised(terms: int, reach: Fraction) -> Floats:
    """Polynomial coefficients for atanh(z) / z in powers of z², accurate for z² up to `reach`.

    Chebyshev economisation shortens the Taylor series to this number of `terms`.
    """
    series = [Fraction(1, 2 * j + 1) for j in range(_ATANH_SERIES.size)]
    for n in range(len(series) - 1, terms - 1, -1):
        chebyshev = [
            Fraction(math.comb(n + j, 2 * j), n + j) * (-4 / reach) ** j for j in range(n + 1)
        ]
        series = [
            term - series[n] * other / chebyshev[n]
            for term, other in zip(series[:n], chebyshev, strict=False)
        ]
    return np.array(series, dtype=np.float64)


_SHORT_ATANH_SERIES = _economised(8, Fraction(41, 1000))


@inline
def _short_atanh(z: float) -> float:
    """The inverse hyperbolic tangent of z, for |z| up to 0.2."""
    total = _SHORT_ATANH_SERIES[_SHORT_ATANH_SERIES.size - 1]
    for j in range(1, _SHORT_ATANH_SERIES.size):
        total = fma(total, z * z, _SHORT_ATANH_SERIES[_SHORT_ATANH_SERIES.size - 1 - j])
    return z * total


@inline
def exp(x: float) -> float:
    """e^x for x in [-700, 700]."""
    shifted = fma(x, 1 / _LN2, _INTEGER_GRID + _EXPONENT_BIAS)
    doublings = shifted - (_INTEGER_GRID + _EXPONENT_BIAS)
    rest = fma(-doublings, _LN2_REST, fma(-doublings, _LN2, x))
    total = 0.0
    for j in range(_EXP_SERIES.size):
        total = fma(total, rest, _EXP_SERIES[_EXP_SERIES.size - 1 - j])
    return total * float_from_bits(bits_of_float(shifted) << _MANTISSA_BITS)


@inline
def log_of_complement(p: float) -> float:
    """ln(1 - p) for p in [0, 1/2], as -2 atanh(p / (2 - p)), accurate for tiny p too."""
    z = p / (2.0 - p)
    total = 0.0
    for j in range(_ATANH_SERIES.size):
        total = fma(total, z * z, _ATANH_SERIES[_ATANH_SERIES.size - 1 - j])
    return -2.0 * z * total


@inline
def _split(x: float) -> tuple[float, float]:
    """Return (e, z) with x = 2^e (1 + z) / (1 - z), for a positive x that is not subnormal."""
    bits = bits_of_float(x) + (_BITS_OF_ONE - _BITS_OF_SQRT_HALF)
    exponent = float_from_bits(_BITS_OF_INTEGER_GRID | (bits >> _MANTISSA_BITS))
    doublings = exponent - (_INTEGER_GRID + _EXPONENT_BIAS)
    near_one = float_from_bits((bits & _MANTISSA) + _BITS_OF_SQRT_HALF)
    return doublings, (near_one - 1.0) / (near_one + 1.0)


@inline
def log(x: float) -> float:
    """The natural log of a positive, non-subnormal x. Seeded draws depend on its exact rounding."""
    doublings, z = _split(x)
    total = 0.0
    for j in range(_TERMS_FOR_LOG):
        total = fma(total, z * z, _ATANH_SERIES[_TERMS_FOR_LOG - 1 - j])
    return fma(doublings, _LN2, 2.0 * z * total)


@inline
def log_of_ratio(a: float, b: float) -> float:
    """ln(a / b) for positive a and b that are not subnormal. It is accurate near a = b too.

    It needs one division, since the difference of their bit patterns gives the power of 2 that
    brings b near a.
    """
    difference = bits_of_float(a) + _BITS_OF_ONE + _HALF_A_DOUBLING - bits_of_float(b)
    biased = difference >> _MANTISSA_BITS
    doublings = float_from_bits(_BITS_OF_INTEGER_GRID | biased) - (_INTEGER_GRID + _EXPONENT_BIAS)
    near_a = b * float_from_bits(biased << _MANTISSA_BITS)
    return fma(doublings, _LN2, 2.0 * _short_atanh((a - near_a) / (a + near_a)))


@inline
def log1p(u: float) -> float:
    """ln(1 + u), accurate for tiny u too."""
    rounded = 1.0 + u
    return log_of_ratio(rounded, 1.0) + (u - (rounded - 1.0))


@scalar
def any_log(x: float) -> float:
    """The natural logarithm of any float, with C's results for 0, negatives, infinity and NaN."""
    tiny = x < _LEAST_NORMAL
    doublings, z = _split(x * 2.0**_SUBNORMAL_DOUBLINGS if tiny else x)
    doublings = doublings - _SUBNORMAL_DOUBLINGS if tiny else doublings
    usual = fma(doublings, _LN2, 2.0 * _short_atanh(z))
    special = -math.inf if x == 0 else math.inf if x > 0 else math.nan
    return usual if (x > 0) & (x < math.inf) else special


@scalar
def any_exp(x: float) -> float:
    """e^x for any float x. Outside [-700, 700], it is computed as the square of e^(x / 2)."""
    far = abs(x) > 700.0
    power = exp(min(max(x / 2, -700.0), 700.0) if far else x)
    return power * power if far else power


@reduction
def total_of(values: Floats) -> float:
    """The sum of an array, added in any order so that the loop vectorises."""
    total = 0.0
    for i in range(values.size):
        total += values[i]
    return total
