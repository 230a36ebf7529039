"""Draws for compiled loops, which pull arms of any built-in kind one at a time."""

from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, stage
from fastbandit.kernels.runtime.types import Counts, Floats, Word, Words
from fastbandit.kernels.sampling.normal import fill_normals, normal
from fastbandit.kernels.sampling.words import uniform

BERNOULLI, CATEGORICAL, GAUSSIAN = range(3)

_NO_FLOATS, _NO_COUNTS = np.empty(0), np.empty(0, dtype=np.int64)


class Law(NamedTuple):
    """The law of each arm's rewards. A kind leaves empty what it does not need."""

    kind: int
    means: Floats
    """One row, or a row for each trial."""
    sds: Floats = _NO_FLOATS
    """One for all arms, one for each, or each trial's n in turn."""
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
def sd_of(law: Law, trial: int, arm: int) -> float:
    """The sd of a Gaussian arm."""
    size, n = law.sds.size, law.means.shape[1]
    return float(law.sds[np.uint64(trial * n + arm if size > n else min(arm, size - 1))])


@inline
def fill_noise(law: Law, words: Words, out: Floats) -> None:
    """What `reward_of` needs of each word. That does not depend on the arm, so it vectorises."""
    if law.kind == GAUSSIAN:
        fill_normals(words, out)
    else:
        for i in range(out.size):
            out[i] = uniform(words[i])


@inline
def reward_of(law: Law, row: int, arm: int, noise: float) -> float:
    """One reward, from a normal number for Gaussian arms, and otherwise from a uniform one."""
    mean = law.means[np.uint64(row), np.uint64(arm)]
    if law.kind == BERNOULLI:
        return 1.0 if noise < mean else 0.0
    if law.kind == GAUSSIAN:
        return mean + sd_of(law, row, arm) * noise
    return _categorical(law, arm, noise)


@inline
def pull_once(law: Law, row: int, arm: int, bits: Word) -> float:
    """One reward, made from one word."""
    return reward_of(law, row, arm, normal(bits) if law.kind == GAUSSIAN else uniform(bits))
