"""Exact, vectorised binomial draws, each with its own 64 random bits, count and probability."""

import numpy as np

from fastbandit.kernels.runtime.compiler import internal, kernel
from fastbandit.kernels.runtime.elementary import exp, log_of_complement
from fastbandit.kernels.runtime.intrinsics import BLOCK, block_of
from fastbandit.kernels.runtime.types import Counts, Floats, Word, Words
from fastbandit.kernels.sampling.normal import normal, quick_normal
from fastbandit.kernels.sampling.quantile import (
    LEAST_VARIANCE,
    list_unsettled,
    quantile,
    quick_quantiles,
)
from fastbandit.kernels.sampling.words import fill_words, uniform

_STEPS_A_PASS = 4
_MOST_STEPS = 96  # With a variance under 10, no count past this has a chance of 2^-64.
_NO_MASS = 2.0**-64


@internal
def draw_block(words: Words, m: Floats, p: Floats, out: Floats) -> None:
    """Draw out[i] ~ Binomial(m[i], p[i]) from the random bits words[i], which it overwrites."""
    size = out.size
    narrow = certain = 0
    if m[0] * p[0] * (1.0 - p[0]) < LEAST_VARIANCE:  # Otherwise neither shortcut can apply.
        for i in range(size):
            variance = m[i] * p[i] * (1.0 - p[i])
            narrow += variance < LEAST_VARIANCE
            certain += variance == 0
    if certain == size:
        for i in range(size):
            out[i] = m[i] * p[i]
        return

    if narrow == size:
        _invert(words, m, p, out)
        return

    w = block_of(np.float64)
    for i in range(size):
        w[i] = quick_normal(words[i])
    quick_quantiles(m, p, w, out)
    _settle(words, m, p, out)


@internal
def _settle(words: Words, m: Floats, p: Floats, out: Floats) -> None:
    """Finish the binomial draws that the fast approximation left open. Overwrites `words`."""
    lanes = block_of(np.uint64)
    unsettled = list_unsettled(out, lanes)
    narrow_m, narrow_p, counts = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    narrow = 0
    for j in range(unsettled):
        lane = lanes[j]
        if m[lane] * p[lane] * (1.0 - p[lane]) < LEAST_VARIANCE:
            lanes[narrow], words[narrow] = lane, words[lane]
            narrow_m[narrow], narrow_p[narrow] = m[lane], p[lane]
            narrow += 1
        else:
            out[lane] = quantile(m[lane], p[lane], normal(words[lane]))
    if narrow:
        _invert(words, narrow_m, narrow_p, counts[:narrow])
    for j in range(narrow):
        out[lanes[j]] = counts[j]


@internal
def _invert(words: Words, m: Floats, p: Floats, out: Floats) -> None:
    """Draw binomials of small variance by sequential inversion, with all draws stepping together.

    It counts the rarer outcome: each step takes one more term of the pmf from the draw's uniform
    number, and the count is the number of steps that leave some of it over.
    """
    left, mass, odds = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    for i in range(out.size):
        rare = min(p[i], 1.0 - p[i])
        mass[i] = exp(m[i] * log_of_complement(rare))
        odds[i] = rare / (1.0 - rare)
        left[i] = uniform(words[i]) - mass[i]
        out[i] = 0.0

    for first in range(0, _MOST_STEPS, _STEPS_A_PASS):
        going = 0
        for i in range(out.size):
            lane_left, lane_mass, count = left[i], mass[i], out[i]
            for step in range(_STEPS_A_PASS):
                j = float(first + step)
                lane_mass *= odds[i] * (m[i] - j) * (1.0 / (j + 1.0))
                # Rounding can leave a little of the uniform over when the pmf has run out.
                count += 1.0 if (lane_left > 0) & (lane_mass > _NO_MASS) else 0.0
                lane_left -= lane_mass
            left[i], mass[i], out[i] = lane_left, lane_mass, count
            going += lane_left > 0
        if going == 0:
            break

    for i in range(out.size):
        out[i] = m[i] - out[i] if p[i] > 0.5 else out[i]


@kernel
def draw_counts(
    pulls: Floats, means: Floats, stream: Word, out: Counts, start: int, stop: int
) -> None:
    """Fill `out[start:stop]` with binomial draws. `start` is even, and `pulls` may be one count."""
    words, m, counts = block_of(np.uint64), block_of(np.float64), block_of(np.float64)
    for i in range(BLOCK):
        m[i] = pulls[0]
    for first in range(start, stop, BLOCK):
        block = out[first : min(first + BLOCK, stop)]
        fill_words(stream, first, words[: block.size + block.size % 2])
        draw_block(
            words, pulls[first:] if pulls.size > 1 else m, means[first:], counts[: block.size]
        )
        for i in range(block.size):
            block[i] = np.int64(counts[i])
