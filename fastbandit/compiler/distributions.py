"""Exact samplers of one random number, for the `rng` that users' compiled code is given.

Random bits come from SplitMix64 (Steele, Lea and Flood, 2014), seeded by the Philox generator. Its
`state` is four integers, so each pull can cheaply have a generator of its own. Every sampler takes
the state and two parameters, and those of one-parameter distributions ignore the second.
"""

import math
from typing import Any

import numpy as np

from fastbandit.compiler.supervised import floats_at, new_integers, rarely_called
from fastbandit.kernels.runtime import elementary
from fastbandit.kernels.runtime.compiler import inline, internal
from fastbandit.kernels.runtime.intrinsics import BLOCK, array_at, block_of, seldom
from fastbandit.kernels.runtime.types import Floats, Word
from fastbandit.kernels.sampling import normal as ziggurat
from fastbandit.kernels.sampling import words
from fastbandit.kernels.sampling.pmf import poisson_pmf
from fastbandit.kernels.sampling.quantile import quantile

_COUNTER, _NORMALS, _NORMALS_LEFT, _NORMALS_DRAWN = range(4)
"""Indices into a generator's state. `_NORMALS` holds the address of buffered normals, or 0."""

_FIRST_NORMALS = 8
_STEP = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_SHIFTS = np.uint64(30), np.uint64(27), np.uint64(31)
_MOST_COUNTED = 2.0**52
_MOST_MEAN_TO_INVERT, _STEPS_A_PASS = 16.0, 8

# With this start of its tail, 256 strips of equal area just cover the exponential density.
_TAIL, _STRIP_BITS = 7.69711747013105, np.uint64(255)


def _strip_edges() -> Floats:
    """The widths of the 256 layers that the ziggurat method uses to draw exponentials, then 0."""
    edges, area = [_TAIL + 1, _TAIL], (_TAIL + 1) * math.exp(-_TAIL)
    while len(edges) <= _STRIP_BITS:
        edges.append(-math.log(math.exp(-edges[-1]) + area / edges[-1]))
    return np.array([*edges, 0.0])


_EDGES = _strip_edges()
_HEIGHTS = np.exp(-_EDGES)


@inline
def start(state: Any, seed: Word, normals: int) -> None:
    """Seed a generator's state. `normals` is the address of a buffer of `BLOCK` floats, or 0.

    With a buffer, normal numbers are drawn many at a time, which is faster if many are needed.
    """
    state[_COUNTER], state[_NORMALS] = np.int64(seed), normals
    state[_NORMALS_LEFT] = state[_NORMALS_DRAWN] = 0


@inline
def next_word(state: Any) -> Word:
    """Advance a SplitMix64 generator, and return 64 random bits."""
    bits = np.uint64(state[_COUNTER]) + _STEP
    state[_COUNTER] = np.int64(bits)
    bits = (bits ^ (bits >> _SHIFTS[0])) * _MULTIPLIERS[0]
    bits = (bits ^ (bits >> _SHIFTS[1])) * _MULTIPLIERS[1]
    return bits ^ (bits >> _SHIFTS[2])


@inline
def uniform(state: Any, low: float, high: float) -> float:
    """Draw a number uniformly between `low` and `high`."""
    if not 0 <= high - low < math.inf:
        raise ValueError("low and high must be finite, and in that order")
    return low + (high - low) * words.uniform(next_word(state))


@inline
def integers(state: Any, low: int, high: int) -> int:
    """Draw an integer uniformly from `low` up to but not including `high`."""
    if low >= high:
        raise ValueError("there is no whole number to choose from")
    count = np.uint64(high) - np.uint64(low)
    while True:
        bits = next_word(state)
        rest = bits % count
        if bits - rest <= np.uint64(0) - count:  # The last, short run of words would add bias.
            return low + int(np.int64(rest))


@inline
def _check_scale(scale: float) -> None:
    if not scale >= 0:
        raise ValueError("scale must be at least 0")


@rarely_called
def _slow_normal(bits: Word) -> float:
    return ziggurat.normal(bits)


@rarely_called
def _draw_normals(seed: Word, address: int, count: int) -> None:
    state, bits = new_integers(), block_of(np.uint64)
    start(state, seed, 0)
    for i in range(count):
        bits[i] = next_word(state)
    ziggurat.fill_normals(bits, array_at(floats_at(address), (count,)))


@inline
def normal(state: Any, loc: float, scale: float) -> float:
    """Draw a normal number with the mean `loc` and the standard deviation `scale`."""
    _check_scale(scale)
    if state[_NORMALS]:
        if seldom(state[_NORMALS_LEFT] == 0):
            count = min(max(2 * state[_NORMALS_DRAWN], _FIRST_NORMALS), BLOCK)
            _draw_normals((next_word(state), state[_NORMALS], count))
            state[_NORMALS_LEFT] = state[_NORMALS_DRAWN] = count
        state[_NORMALS_LEFT] -= 1
        return loc + scale * floats_at(state[_NORMALS])[state[_NORMALS_LEFT]]
    bits = next_word(state)
    draw = ziggurat.quick_normal(bits)
    return loc + scale * (_slow_normal((bits,)) if seldom(math.isnan(draw)) else draw)


@inline
def lognormal(state: Any, mean: float, sigma: float) -> float:
    """Draw a number whose logarithm is normal, with this `mean` and standard deviation `sigma`."""
    return math.exp(normal(state, mean, sigma))


@rarely_called
def _slow_exponential(bits: Word) -> float:
    """Finish an exponential draw by rejection, if it fails the ziggurat method's quick test."""
    state = new_integers()
    start(state, bits, 0)
    while True:
        strip, u = np.int64(bits & _STRIP_BITS), uniform(state, 0.0, 1.0)
        x = words.uniform(bits) * _EDGES[strip]
        if x < _EDGES[strip + 1]:
            return x
        if strip == 0:
            return _TAIL - math.log(u)
        if _HEIGHTS[strip] + u * (_HEIGHTS[strip + 1] - _HEIGHTS[strip]) < math.exp(-x):
            return x
        bits = next_word(state)


@inline
def exponential(state: Any, scale: float, _: float) -> float:
    """Draw an exponential number with mean `scale`, by Marsaglia and Tsang's ziggurat (2000)."""
    _check_scale(scale)
    bits = next_word(state)
    strip = np.int64(bits & _STRIP_BITS)
    x = words.uniform(bits) * _EDGES[strip]
    return scale * (_slow_exponential((bits,)) if seldom(x >= _EDGES[strip + 1]) else x)


@inline
def gumbel(state: Any, loc: float, scale: float) -> float:
    """Draw from the Gumbel distribution with the mode `loc` and this `scale`."""
    _check_scale(scale)
    return loc - scale * elementary.log(-elementary.log(uniform(state, 0.0, 1.0)))


@internal
def _gamma_from(seed: Word, shape: float) -> float:
    """Draw from the gamma distribution with scale 1 and shape ≥ 1 (Marsaglia and Tsang, 2000)."""
    state, d = new_integers(), shape - 1 / 3
    c = 1.0 / math.sqrt(9.0 * d)
    start(state, seed, 0)
    while True:
        w, u = normal(state, 0.0, 1.0), uniform(state, 0.0, 1.0)
        v = (1.0 + c * w) ** 3
        if v > 0 and (
            u < 1.0 - 0.0331 * w**4 or math.log(u) < w * w / 2 + d * (1.0 - v + math.log(v))
        ):
            return d * v


@inline
def _log_gamma(state: Any, shape: float) -> float:
    """Draw the logarithm of a gamma number of any shape a, as Gamma(a + 1) × Uniform^(1 / a)."""
    larger = _gamma_from(next_word(state), shape + 1.0)
    return math.log(larger) - exponential(state, 1.0, 0.0) / shape


@inline
def gamma(state: Any, shape: float, scale: float) -> float:
    """Draw from the gamma distribution, whose mean is `shape * scale`."""
    _check_scale(scale)
    if not 0 <= shape < math.inf:
        raise ValueError("shape must be finite and at least 0")
    if shape < 1:
        return scale * math.exp(_log_gamma(state, shape))
    return scale * _gamma_from(next_word(state), shape)


@inline
def beta(state: Any, a: float, b: float) -> float:
    """Draw from the beta distribution, whose mean is `a / (a + b)`."""
    if not (0 < a < math.inf and 0 < b < math.inf):
        raise ValueError("a and b must be finite and above 0")
    if min(a, b) < 1:  # The gamma numbers themselves could underflow.
        return 1.0 / (1.0 + math.exp(_log_gamma(state, b) - _log_gamma(state, a)))
    first = _gamma_from(next_word(state), a)
    return first / (first + _gamma_from(next_word(state), b))


@inline
def binomial(state: Any, n: float, p: float) -> int:
    """Draw the number of successes in n independent tries, each with probability p."""
    if not (0 <= n <= _MOST_COUNTED and n == np.floor(n) and 0 <= p <= 1):
        raise ValueError("n must be a whole number from 0 to 2^52, and p must be from 0 to 1")
    if n == 1:
        return int(uniform(state, 0.0, 1.0) < p)
    return int(quantile(n, p, normal(state, 0.0, 1.0)))


@inline
def _small_poisson(state: Any, lam: float) -> int:
    """Draw a Poisson number by inversion, 8 terms at a time to avoid mispredicted branches."""
    mass, count, step = elementary.exp(-lam), 0, 0.0
    left = uniform(state, 0.0, 1.0) - mass
    while left > 0 and mass > 2.0**-64:  # Rounding can leave a little over when no mass is left.
        for _ in range(_STEPS_A_PASS):
            count, step = count + (left > 0), step + 1.0
            mass *= lam / step
            left -= mass
    return count


@internal
def _large_poisson(seed: Word, lam: float) -> int:
    """Draw a Poisson number with a large mean `lam`, by transformed rejection (Hörmann, 1993)."""
    state, b = new_integers(), 0.931 + 2.53 * math.sqrt(lam)
    a, sure, scale = 0.02483 * b - 0.059, 0.9277 - 3.6224 / (b - 2), 1.1239 + 1.1328 / (b - 3.4)
    start(state, seed, 0)
    while True:
        u, v = uniform(state, -0.5, 0.5), uniform(state, 0.0, 1.0)
        to_edge = 0.5 - abs(u)
        count = np.floor(lam) + np.floor((2 * a / to_edge + b) * u + (lam - np.floor(lam)) + 0.43)
        if to_edge >= 0.07 and v <= sure:
            return int(count)
        if count >= 0 and v * scale / (a / to_edge**2 + b) <= poisson_pmf(count, lam):
            return int(count)


@inline
def poisson(state: Any, lam: float, _: float) -> int:
    """Draw from the Poisson distribution with the mean `lam`."""
    if not 0 <= lam <= _MOST_COUNTED:
        raise ValueError("lam must be from 0 to 2^52")
    if lam > _MOST_MEAN_TO_INVERT:
        return _large_poisson(next_word(state), lam)
    return _small_poisson(state, lam)
