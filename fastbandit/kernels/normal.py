"""Standard normal numbers from a ziggurat (Marsaglia and Tsang, 2000).

The half density is covered by `_LAYERS` strips of equal area. A word's low bits pick a strip and
a sign, and its top 52 bits a point along the strip. Nearly always the point lies under the strip
above, and so under the curve.
"""

import math

import numpy as np

from fastbandit.kernels.compiler import inline, stage
from fastbandit.kernels.intrinsics import bits_of_float, float_from_bits
from fastbandit.kernels.types import Floats, Word
from fastbandit.kernels.words import uniform, word_pair

_LAYERS = 1024
_LAYER_BITS = np.uint64(_LAYERS - 1)
_SIGN_BIT = np.uint64(_LAYERS)
_TO_FLOAT_SIGN = np.uint64(63 - 10)
_ONE = np.uint64(1)
_MOST_ATTEMPTS = 200  # Each fails with a chance below 1/2, so this bound is never met.

# Where the tail begins: the one value for which the top strip ends at the density's peak.
_TAIL = 4.038849846109505


def _strip_widths() -> Floats:
    """The width of each strip from the bottom up, and last a zero for the peak."""
    height = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    widths = [area / height, _TAIL]
    while len(widths) < _LAYERS:
        height += area / widths[-1]
        widths.append(math.sqrt(-2 * math.log(height)))
    return np.array([*widths, 0.0])


WIDTHS = _strip_widths()
_HEIGHTS = np.exp(-(WIDTHS**2) / 2)


@inline
def _signed(magnitude: float, bits: Word) -> float:
    return float_from_bits(bits_of_float(magnitude) | ((bits & _SIGN_BIT) << _TO_FLOAT_SIGN))


@inline
def quick_normal(bits: Word) -> float:
    """The normal number that starts from this word, or NaN (0.4%) if it takes more words."""
    layer = bits & _LAYER_BITS
    x = uniform(bits) * WIDTHS[layer]
    return _signed(x, bits) if x < WIDTHS[layer + _ONE] else math.nan


@stage
def normal(bits: Word) -> float:
    """The normal number that starts from this word, which names the stream of any further ones."""
    stream = bits
    for attempt in range(_MOST_ATTEMPTS):
        layer = bits & _LAYER_BITS
        x = uniform(bits) * WIDTHS[layer]
        if x < WIDTHS[layer + _ONE]:
            break
        spare, retry = word_pair(stream, np.uint64(attempt))
        if layer == 0:
            x = _tail(spare)
            break
        floor, ceiling = _HEIGHTS[layer], _HEIGHTS[layer + _ONE]
        if floor + uniform(spare) * (ceiling - floor) < math.exp(-0.5 * x * x):
            break
        bits = retry
    return _signed(x, bits)


@stage
def _tail(stream: Word) -> float:
    """A normal number beyond `_TAIL`: a Rayleigh proposal x, kept with chance `_TAIL` / x."""
    for attempt in range(_MOST_ATTEMPTS):
        bits, spare = word_pair(stream, np.uint64(attempt))
        x = math.sqrt(_TAIL * _TAIL - 2.0 * math.log(uniform(bits)))
        if uniform(spare) * x < _TAIL:
            break
    return x


@stage
def normal_between(stream: Word, index: Word, low: float, high: float) -> float:
    """A normal number conditioned on lying in (low, high), which must hold half the mass."""
    for _ in range(_MOST_ATTEMPTS):
        bits, stream = word_pair(stream, index)
        w = normal(bits)
        if low < w < high:
            break
    return w


@inline
def upper_tail(w: float) -> float:
    """The chance that a normal number exceeds w."""
    return 0.5 * math.erfc(w * math.sqrt(0.5))
