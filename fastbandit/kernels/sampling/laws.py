"""Draws simulated arms' rewards in compiled code: singly, or as the sum of many at once.

A pull's random bits depend only on the trial, the arm, and how often that arm has been pulled. So
all algorithms that go pull by pull see the same rewards under one seed: common random numbers.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastbandit.kernels.runtime.calls import call_kernel, call_python
from fastbandit.kernels.runtime.compiler import inline, internal, kernel, portable
from fastbandit.kernels.runtime.intrinsics import BLOCK, block_of, interleave
from fastbandit.kernels.runtime.types import Counts, Floats, Ids, Word, Words
from fastbandit.kernels.sampling.binomial import draw_block
from fastbandit.kernels.sampling.normal import fill_normals, normal
from fastbandit.kernels.sampling.words import keyed_word_pair, uniform, word
from fastbandit.kernels.statistics.posterior import gamma

BERNOULLI, CATEGORICAL, GAUSSIAN, SIMULATOR = range(4)

_NO_FLOATS, _NO_COUNTS = np.empty(0), np.empty(0, dtype=np.int64)
_SQUARES_WORD = np.uint64(2**32)  # In the stream of a sum's word, past all that the sum may use.


class Law(NamedTuple):
    """The arms' reward distributions, as arrays. Fields that their kind does not use are empty."""

    kind: int
    means: Floats
    """The arms' true means: one row for all trials, or a row for each trial."""
    sds: Floats = _NO_FLOATS
    """The rewards' standard deviations: one for all arms, one per arm, or one per trial and arm."""
    starts: Counts = _NO_COUNTS
    """For categorical arms, arm a's possible rewards are `rewards[starts[a] : starts[a + 1]]`."""
    rewards: Floats = _NO_FLOATS
    chances: Floats = _NO_FLOATS
    """Each possible reward's probability, given that none listed earlier for its arm is drawn."""
    cumulative: Floats = _NO_FLOATS
    """For categorical arms, the cumulative probabilities of each arm's possible rewards."""
    simulator: int = 0
    """The address of the compiled function that draws a user's rewards, or 0 if Python does."""
    supervisor: int = 0
    """The address of the Python object, or compiled code's settings, for a user's simulator."""


class PullBlock(NamedTuple):
    """The inputs and outputs for drawing a small batch of reward sums, one for each of `sums`."""

    words: Words
    """For each reward sum, the 64 random bits that determine it: those of its first pull."""
    arms: Counts
    means: Floats
    pulls: Floats
    """The number of rewards in each sum, which is at least 1."""
    sums: Floats
    squares: Floats
    """For each sum, its rewards' sum of squared deviations from their mean. Empty if not wanted."""


@inline
def pull_word(stream: Word, arm: int, number: int) -> Word:
    """The 64 random bits for an arm's pull, from the trial's seed and the arm's earlier pulls."""
    even, odd = keyed_word_pair(stream, np.uint64(number >> 1), np.uint64(arm))
    return odd if number & 1 else even


@internal
def run_simulator(law: Law, block: PullBlock) -> None:
    """Draw a batch of reward sums and squared deviations with a user's simulator. It may raise."""
    if law.simulator:
        call_kernel(law.simulator, (law.supervisor, block))
    else:
        words, arms, means, pulls, sums, squares = block
        columns = sums.size, squares.size, words, arms, means, pulls, sums, squares
        call_python(law.supervisor, "draw_block", columns)


@internal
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
    """The standard deviation of one reward of a Gaussian arm in this trial."""
    size, n = law.sds.size, law.means.shape[1]
    return float(law.sds[np.uint64(trial * n + arm if size > n else min(arm, size - 1))])


@inline
def fill_noise(law: Law, words: Words, out: Floats) -> None:
    """Turn random 64-bit integers into standard normals for Gaussian arms, or else uniforms."""
    if law.kind == GAUSSIAN:
        fill_normals(words, out)
    else:
        for i in range(out.size):
            out[i] = uniform(words[i])


@inline
def reward_of(law: Law, row: int, arm: int, noise: float) -> float:
    """Turn `noise` into one reward of an arm: a normal number if Gaussian, else a uniform one.

    `row` picks the trial's means. A user's simulator needs `run_simulator` instead.
    """
    mean = law.means[np.uint64(row), np.uint64(arm)]
    if law.kind == BERNOULLI:
        return 1.0 if noise < mean else 0.0
    if law.kind == GAUSSIAN:
        return mean + sd_of(law, row, arm) * noise
    return _categorical(law, arm, noise)


@internal
def draw_pulls(law: Law, row: int, stream: Word, arm: int, first: int, out: Floats) -> None:
    """Fill `out` with an arm's next single rewards, given that it has had `first` pulls.

    `stream` is the trial's seed, `row` picks its means, and `out` holds at most `BLOCK` - 2.
    """
    pairs = block_of(np.uint64)
    for pair in range((out.size + (first & 1) + 1) >> 1):
        number = np.uint64((first >> 1) + pair)
        pairs[2 * pair], pairs[2 * pair + 1] = keyed_word_pair(stream, number, np.uint64(arm))
        interleave()
    words, mean = pairs[first & 1 :], law.means[row, arm]
    if law.kind == BERNOULLI:
        for i in range(out.size):
            out[i] = 1.0 if uniform(words[i]) < mean else 0.0
    elif law.kind == GAUSSIAN:
        sd = sd_of(law, row, arm)
        fill_normals(words, out)
        for i in range(out.size):
            out[i] = mean + sd * out[i]
    elif law.kind == CATEGORICAL:
        for i in range(out.size):
            out[i] = _categorical(law, arm, uniform(words[i]))
    else:
        arms, means, ones = block_of(np.int64), block_of(np.float64), block_of(np.float64)
        for i in range(out.size):
            arms[i], means[i], ones[i] = arm, mean, 1.0
        run_simulator(law, PullBlock(words, arms, means, ones, out, out[:0]))


@portable
def squares_between(pulls: Any, mean: Any, more_pulls: Any, more_sum: Any) -> Any:
    """The rise in the sum of squared deviations when two samples are merged (Chan et al., 1979)."""
    distance = more_sum / more_pulls - mean
    return distance * distance * (pulls * more_pulls / (pulls + more_pulls))


@internal
def _draw_bernoulli(block: PullBlock) -> None:
    words, _, means, pulls, sums, squares = block
    spent_words, any_several = block_of(np.uint64), False
    for i in range(sums.size):
        spent_words[i], any_several = words[i], any_several | (pulls[i] > 1)
    if any_several:
        draw_block(spent_words, pulls, means, sums)
    for i in range(sums.size):
        single = 1.0 if uniform(words[i]) < means[i] else 0.0
        sums[i] = single if pulls[i] == 1 else sums[i]
    for i in range(squares.size):
        squares[i] = sums[i] * (pulls[i] - sums[i]) / pulls[i]


@inline
def _chi_squared(degrees: float, stream: Word) -> float:
    if degrees >= 2:
        return 2.0 * gamma(degrees / 2, stream, _SQUARES_WORD)
    return degrees * normal(word(stream, _SQUARES_WORD)) ** 2


@internal
def _draw_gaussian(law: Law, rows: Counts, block: PullBlock) -> None:
    words, arms, means, pulls, sums, squares = block
    sds = block_of(np.float64)
    fill_normals(words, sums)
    for i in range(sums.size):
        sds[i] = sd_of(law, rows[i], arms[i])
    for i in range(sums.size):
        sums[i] = pulls[i] * means[i] + math.sqrt(pulls[i]) * sds[i] * sums[i]
    for i in range(squares.size):  # They are independent of the sum.
        squares[i] = sds[i] ** 2 * _chi_squared(pulls[i] - 1.0, words[i])


@internal
def _draw_categorical(law: Law, block: PullBlock) -> None:
    """Draw categorical arms' reward sums, with a conditional binomial count for each value."""
    words, arms, _, pulls, sums, squares = block
    left, p, counts = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    bits, longest = block_of(np.uint64), 0
    for i in range(squares.size):
        squares[i] = 0.0
    for i in range(sums.size):
        if pulls[i] == 1:
            left[i], sums[i] = 0.0, reward_of(law, 0, arms[i], uniform(words[i]))
        else:
            left[i], sums[i] = pulls[i], 0.0
            longest = max(longest, law.starts[arms[i] + 1] - law.starts[arms[i]])
    for j in range(longest):
        for i in range(sums.size):
            p[i] = law.chances[min(law.starts[arms[i]] + j, law.starts[arms[i] + 1] - 1)]
            bits[i] = word(words[i], np.uint64(j))
        draw_block(bits, left, p, counts[: sums.size])
        for i in range(sums.size):
            reward = law.rewards[min(law.starts[arms[i]] + j, law.starts[arms[i] + 1] - 1)]
            if squares.size and counts[i] and left[i] < pulls[i]:
                drawn = pulls[i] - left[i]
                squares[i] += squares_between(drawn, sums[i] / drawn, counts[i], counts[i] * reward)
            sums[i] += counts[i] * reward
            left[i] -= counts[i]


@internal
def draw_sums(law: Law, rows: Counts, block: PullBlock) -> None:
    """Draw the reward sum, and if wanted the sum of squared deviations, of each arm in `block`.

    `rows` has each sum's trial, for arms whose sds vary by trial. A sum of one pull equals the
    single reward drawn from the same random bits. A user's simulator may raise.
    """
    if law.kind == BERNOULLI:
        _draw_bernoulli(block)
    elif law.kind == GAUSSIAN:
        _draw_gaussian(law, rows, block)
    elif law.kind == SIMULATOR:
        run_simulator(law, block)
    else:
        _draw_categorical(law, block)


@kernel
def draw_next_sums(
    law: Law, streams: Words, pulled: Counts, trials: Counts, arms: Ids, pulls: Floats, sums: Floats
) -> None:
    """Draw each (trial, arm) pair's sum of its next `pulls` rewards, and add those to `pulled`."""
    words, rows, block_arms = block_of(np.uint64), block_of(np.int64), block_of(np.int64)
    means, earlier = block_of(np.float64), block_of(np.int64)
    for start in range(0, sums.size, BLOCK):
        out = sums[start : start + BLOCK]
        for i in range(out.size):
            entry = np.uint64(start + i)
            trial, arm = np.uint64(trials[entry]), np.uint64(arms[entry])
            row = trial if law.means.shape[0] > 1 else np.uint64(0)
            rows[i], block_arms[i], means[i] = row, arm, law.means[row, arm]
            words[i], earlier[i] = streams[trial], pulled[trial, arm]
            pulled[trial, arm] += int(pulls[entry])
        for i in range(out.size):  # Apart from the look-ups, this loop vectorises.
            words[i] = pull_word(words[i], block_arms[i], earlier[i])
        draw_sums(law, rows, PullBlock(words, block_arms, means, pulls[start:], out, out[:0]))
