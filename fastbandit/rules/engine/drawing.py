"""Draws simulated rewards for a rule's trials, and adds them to the arms' totals.

A reward depends only on the trial, the arm and its pulls so far, so that algorithms share rewards.
A user's simulator may raise, which a `Substep` cannot pass on, so only the loops' kernels draw.
"""

from typing import Any, NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, internal
from fastbandit.kernels.runtime.intrinsics import BLOCK, block_of, interleave
from fastbandit.kernels.runtime.types import Counts, Floats, Word, Words
from fastbandit.kernels.sampling import laws
from fastbandit.kernels.sampling.laws import Law, PullBlock, pull_word, reward_of
from fastbandit.kernels.sampling.normal import normal
from fastbandit.kernels.sampling.words import uniform
from fastbandit.kernels.trials import NO_ARM
from fastbandit.rules.engine import use
from fastbandit.rules.engine.lanes import Lanes, add_pulls, add_squares, place


class _Requests(NamedTuple):
    lanes: Counts
    arms: Counts
    pulls: Floats


@internal
def _draw_block(law: Law, lanes: Lanes, requests: _Requests, size: int, several: Any) -> None:
    """Simulate and record `size` requests for pulls. `several` is None if each is for one pull."""
    (owners, arms, pulls), stride, sign = requests, lanes.stride, lanes.sign
    rows, numbers, words = block_of(np.int64), block_of(np.int64), block_of(np.uint64)
    means, sums, squares = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    for i in range(size):
        rows[i], words[i] = lanes.law_row[owners[i]], lanes.pull_stream[owners[i]]
        numbers[i] = np.uint64(lanes.pulls[arms[i] * stride + owners[i]])
        means[i] = law.means[np.uint64(rows[i]), np.uint64(arms[i])]
    for i in range(size):
        words[i] = pull_word(words[i], arms[i], numbers[i])
        interleave()
    with_squares = size if lanes.uses & use.VARIANCE else 0
    block = PullBlock(words, arms, means, pulls, sums[:size], squares[:with_squares])
    if several is not None:  # numba settles this by type, and so saves compiling `draw_sums`.
        laws.draw_sums(law, rows, block)
    elif law.kind == laws.SIMULATOR:
        laws.run_simulator(law, block)
    else:
        laws.fill_noise(law, words, block.sums)
        for i in range(size):
            sums[i], squares[i] = reward_of(law, rows[i], arms[i], sums[i]), 0.0
    for i in range(with_squares):
        add_squares(lanes, arms[i] * stride + owners[i], pulls[i], sign * sums[i], squares[i])
    for i in range(size):
        add_pulls(lanes, arms[i] * stride + owners[i], pulls[i], sign * sums[i])


@internal
def draw_opening(law: Law, lanes: Lanes, lane: int, first_pulls: int | None) -> None:
    """Pull each arm `first_pulls` times (once if None), in the trial at the position `lane`."""
    block = _Requests(block_of(np.int64), block_of(np.int64), block_of(np.float64))
    for start in range(0, lanes.n, BLOCK):
        size = min(lanes.n - start, BLOCK)
        for i in range(size):
            block.lanes[i], block.arms[i] = lane, start + i
            block.pulls[i] = 1 if first_pulls is None else first_pulls
        _draw_block(law, lanes, block, size, first_pulls)


@internal
def draw_requests(law: Law, lanes: Lanes, pulls: Counts) -> None:
    """Simulate the round that the algorithm requested, in each trial whose `pulls` is not 0."""
    block, size = _Requests(block_of(np.int64), block_of(np.int64), block_of(np.float64)), 0
    for lane in range(lanes.active):
        for j in range(lanes.requests[lane] if pulls[lane] else 0):
            i, arm = np.uint64(size), lanes.requested_arms[place(lanes, j, lane)]
            entry, size = place(lanes, arm, lane), size + 1
            block.lanes[i], block.arms[i], block.pulls[i] = lane, arm, lanes.requested[entry]
            lanes.requested[entry] = 0.0
            if size == BLOCK:
                _draw_block(law, lanes, block, size, 1)
                size = 0
        lanes.requests[lane], lanes.pulls_requested[lane] = 0, 0.0
    if size:
        _draw_block(law, lanes, block, size, 1)


@inline
def _simulate(law: Law, words: Words, arms: Counts, means: Floats, rewards: Floats) -> None:
    """Fill `rewards` with one pull of each arm from a user's simulator, skipping `NO_ARM`."""
    ones, start = block_of(np.float64), 0
    for stop in range(rewards.size + 1):
        ones[stop] = 1.0
        if stop == rewards.size or arms[stop] == NO_ARM:
            if start < stop:
                out = rewards[start:stop]
                block = PullBlock(words[start:], arms[start:], means[start:], ones, out, out[:0])
                laws.run_simulator(law, block)
            start = stop + 1


@internal
def pull_in_each_lane(law: Law, lanes: Lanes, arms: Counts) -> None:
    """Pull one given arm in each running trial (none for `NO_ARM`), and record the rewards."""
    n, stride, active, sign = lanes.n, lanes.stride, lanes.active, lanes.sign
    pulls, sums, means = lanes.pulls, lanes.sums, lanes.means
    counts, totals, true_means = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    words, draws = block_of(np.uint64), block_of(np.float64)
    for lane in range(active):
        arm = max(arms[lane], 0)
        counts[lane], totals[lane] = pulls[arm * stride + lane], sums[arm * stride + lane]
        true_means[lane] = law.means[np.uint64(lanes.law_row[lane]), np.uint64(arm)]
    for lane in range(active):
        words[lane] = pull_word(np.uint64(lanes.pull_stream[lane]), arms[lane], int(counts[lane]))
        interleave()

    if law.kind == laws.BERNOULLI:  # `reward_of` without its branches, so it vectorises.
        for lane in range(active):
            draws[lane] = 1.0 if uniform(words[lane]) < true_means[lane] else 0.0
    elif law.kind == laws.SIMULATOR:
        _simulate(law, words, arms, true_means, draws[:active])
    else:
        laws.fill_noise(law, words, draws[:active])
        for lane in range(active):
            draws[lane] = reward_of(law, lanes.law_row[lane], max(arms[lane], 0), draws[lane])

    for lane in range(active if lanes.uses & use.VARIANCE else 0):
        if arms[lane] != NO_ARM:
            entry = place(lanes, arms[lane], lane)
            add_squares(lanes, entry, 1.0, sign * draws[lane], 0.0)
            lanes.squares[place(lanes, n, lane)] = lanes.squares[entry]
    repeated = n * stride
    for lane in range(active):  # Unlike `add_pulls`, this divides whole vectors.
        count, totals[lane] = counts[lane] + 1.0, totals[lane] + sign * draws[lane]
        pulls[repeated + lane], means[repeated + lane] = count, totals[lane] / count
    for lane in range(active):
        if arms[lane] != NO_ARM:
            entry = arms[lane] * stride + lane
            pulls[entry], means[entry] = pulls[repeated + lane], means[repeated + lane]
            sums[entry] = totals[lane]


@inline
def _word_after(lanes: Lanes, arm: int, more_pulls: int) -> Word:
    return pull_word(np.uint64(lanes.pull_stream[0]), arm, int(lanes.pulls[arm]) + more_pulls)


@inline
def _noise_after(law: Law, lanes: Lanes, arm: int, more_pulls: int) -> float:
    bits = _word_after(lanes, arm, more_pulls)
    return normal(bits) if law.kind == laws.GAUSSIAN else uniform(bits)


@inline
def pull_in_one_lane(law: Law, lanes: Lanes, arm: int) -> None:
    """Pull an arm of the one running trial, and draw the noise of its next pull in advance."""
    if law.kind == laws.SIMULATOR:  # Its pulls may be slow, so none is drawn ahead.
        arms, words, rewards = block_of(np.int64), block_of(np.uint64), block_of(np.float64)
        arms[0], words[0] = arm, _word_after(lanes, arm, 0)
        _simulate(law, words, arms, law.means[lanes.law_row[0]][arm:], rewards[:1])
        reward = lanes.sign * rewards[0]
    else:
        noise = lanes.next_noise[arm] or _noise_after(law, lanes, arm, 0)
        reward = lanes.sign * reward_of(law, lanes.law_row[0], arm, noise)
        lanes.next_noise[arm] = _noise_after(law, lanes, arm, 1)
    if lanes.uses & use.VARIANCE:
        add_squares(lanes, arm, 1.0, reward, 0.0)
    add_pulls(lanes, arm, 1.0, reward)
