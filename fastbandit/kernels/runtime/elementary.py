"""Logarithms and exponentials in plain arithmetic, as a call to libm stops a loop vectorising.

Each is a textbook series, cut where the next term is below the rounding error.
"""

import math

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, scalar
from fastbandit.kernels.runtime.intrinsics import bits_of_float, float_from_bits, fma

# ln 2 as a double, and what that double lacks.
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
_TERMS_FOR_RATIO = 12
_HALF_A_DOUBLING = np.uint64(2**51)
_LEAST_NORMAL = 2.0**-1022
_SUBNORMAL_DOUBLINGS = 64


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
def log(x: float) -> float:
    """Ln x for a positive, normal x, which is split into 2^doublings times a number near 1."""
    bits = bits_of_float(x) + (_BITS_OF_ONE - _BITS_OF_SQRT_HALF)
    exponent = float_from_bits(_BITS_OF_INTEGER_GRID | (bits >> _MANTISSA_BITS))
    doublings = exponent - (_INTEGER_GRID + _EXPONENT_BIAS)
    near_one = float_from_bits((bits & _MANTISSA) + _BITS_OF_SQRT_HALF)
    z = (near_one - 1.0) / (near_one + 1.0)
    total = 0.0
    for j in range(_TERMS_FOR_LOG):
        total = fma(total, z * z, _ATANH_SERIES[_TERMS_FOR_LOG - 1 - j])
    return fma(doublings, _LN2, 2.0 * z * total)


@inline
def log_of_ratio(a: float, b: float) -> float:
    """ln(a / b) for positive, normal numbers, in one division, and accurate near a = b too.

    The difference of their bits says by which power of 2 to bring b near a.
    """
    biased = (
        bits_of_float(a) + _BITS_OF_ONE + _HALF_A_DOUBLING - bits_of_float(b)
    ) >> _MANTISSA_BITS
    doublings = float_from_bits(_BITS_OF_INTEGER_GRID | biased) - (_INTEGER_GRID + _EXPONENT_BIAS)
    near_a = b * float_from_bits(biased << _MANTISSA_BITS)
    z = (a - near_a) / (a + near_a)
    total = 0.0
    for j in range(_TERMS_FOR_RATIO):
        total = fma(total, z * z, _ATANH_SERIES[_TERMS_FOR_RATIO - 1 - j])
    return fma(doublings, _LN2, 2.0 * z * total)


@scalar
def any_log(x: float) -> float:
    """Ln x for every x, as C gives it."""
    tiny = x < _LEAST_NORMAL
    scaled = log(x * 2.0**_SUBNORMAL_DOUBLINGS if tiny else x)
    usual = scaled - _SUBNORMAL_DOUBLINGS * _LN2 if tiny else scaled
    special = -math.inf if x == 0 else math.inf if x > 0 else math.nan
    return usual if (x > 0) & (x < math.inf) else special


@scalar
def any_exp(x: float) -> float:
    """e^x for every x, as C gives it. Beyond the reach of `exp`, it squares e^(x / 2)."""
    far = abs(x) > 700.0
    power = exp(min(max(x / 2, -700.0), 700.0) if far else x)
    return power * power if far else power
