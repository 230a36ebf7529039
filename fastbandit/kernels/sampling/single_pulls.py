"""Draws for compiled loops, which pull arms of any built-in kind one at a time."""

from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, stage
from fastbandit.kernels.runtime.types import Counts, Floats, Word
from fastbandit.kernels.sampling.normal import normal
from fastbandit.kernels.sampling.words import uniform

BERNOULLI, CATEGORICAL, GAUSSIAN = range(3)

_NO_FLOATS, _NO_COUNTS = np.empty(0), np.empty(0, dtype=np.int64)


class Law(NamedTuple):
    """The law of each arm's rewards. A kind leaves empty what it does not need."""

    kind: int
    means: Floats
    """One row, or a row for each trial."""
    sds: Floats = _NO_FLOATS
    """One for all arms, or one for each."""
    starts: Counts = _NO_COUNTS
    """Arm a's rewards are those from `starts[a]` up to `starts[a + 1]`."""
    rewards: Floats = _NO_FLOATS
    chances: Floats = _NO_FLOATS
    """Each reward's chance, given that none of the arm's earlier ones came up."""
    cumulative: Floats = _NO_FLOATS
    """The chance of each reward or an earlier one."""


@stage
def _categorical(law: Law, arm: int, u: float) -> float:
    low, high = law.starts[arm], law.starts[arm + 1] - 1
    while low < high:
        middle = (low + high) // 2
        if u < law.cumulative[middle]:
            high = middle
        else:
            low = middle + 1
    return law.rewards[low]


@inline
def pull_once(law: Law, row: int, arm: int, bits: Word) -> float:
    """One reward, made from one word."""
    mean = law.means[np.uint64(row), np.uint64(arm)]
    if law.kind == BERNOULLI:
        return 1.0 if uniform(bits) < mean else 0.0
    if law.kind == GAUSSIAN:
        return mean + law.sds[arm if law.sds.size > 1 else 0] * normal(bits)
    return _categorical(law, arm, uniform(bits))
