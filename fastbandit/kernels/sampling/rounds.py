"""Draws a round's reward sums for a batch of trials, in time that does not grow with the pulls."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, internal, kernel
from fastbandit.kernels.runtime.intrinsics import BLOCK, block_of
from fastbandit.kernels.runtime.types import Counts, Floats, Ids, Words
from fastbandit.kernels.sampling.binomial import draw_block
from fastbandit.kernels.sampling.laws import Law, PullBlock, run_simulator
from fastbandit.kernels.sampling.normal import fill_normals
from fastbandit.kernels.sampling.words import fill_words, half_word, word
from fastbandit.kernels.selection.ragged import members, owner

_WORTH_A_BLOCK = 64
_NEXT_REWARD = np.uint64(1 << 32)  # Arms number below this.


class Draws(NamedTuple):
    """A round to simulate: each trial's arms, pulls and random seed, and the output reward sums."""

    offsets: Counts
    arms: Ids
    pulls: Floats
    """How often to pull each arm: a count per trial, or per (trial, arm) pair if `by_arm`."""
    by_arm: bool
    streams: Words
    sums: Floats


@inline
def _is_even_run(arms: Ids) -> bool:
    """Whether the arms are consecutive, and start from an even one."""
    first = arms[0]
    strays = first % 2
    for i in range(arms.size):
        strays |= arms[i] - first - i
    return strays == 0


@internal
def load_block(
    draws: Draws, means: Floats, entries: range,
    lane_arms: Words, words: Words, m: Floats, mu: Floats,
) -> int:  # fmt: skip
    """Gather the arms, random bits, pulls and means of a block of draws, and return where it ends.

    The block starts at the first (trial, arm) pair in `entries`, and may span trials, to keep
    vectors full. `means` has one row, or one for each trial.
    """
    (offsets, arms, pulls, by_arm, streams, _), first, stop = draws, entries.start, entries.stop
    trial, entry, last = owner(offsets, first), first, min(first + BLOCK, stop)
    while entry < last:
        while offsets[trial + 1] <= entry:
            trial += 1
        end = min(last, offsets[trial + 1])
        run = members(offsets, arms, trial)[entry - offsets[trial] : end - offsets[trial]]
        row, stream = means[trial if means.shape[0] > 1 else 0], streams[trial]
        lane = np.uint64(entry - first)
        if by_arm:
            for i in range(run.size):
                m[lane + np.uint64(i)] = pulls[np.uint64(entry + i)]
        else:
            count = pulls[trial]
            for i in range(run.size):
                m[lane + np.uint64(i)] = count
        if entry == first and run.size >= _WORTH_A_BLOCK and _is_even_run(run):
            # As in most first rounds: nothing is gathered, and two arms share a Philox call.
            fill_words(stream, run[0], words[: run.size + run.size % 2])
            lowest = np.uint64(run[0])
            for i in range(run.size):
                lane_arms[i], mu[i] = lowest + np.uint64(i), row[lowest + np.uint64(i)]
            return end
        for i in range(run.size):
            at, arm = lane + np.uint64(i), np.uint32(run[i])
            words[at], lane_arms[at], mu[at] = stream, arm, row[arm]
        entry = end
    for i in range(last - first):
        words[i] = half_word(words[i], lane_arms[i])
    return last


@kernel
def draw_bernoulli_sums(draws: Draws, means: Floats, first: int, stop: int) -> None:
    """Draw binomial reward sums for the requested (trial, arm) pairs from `first` up to `stop`."""
    words, lane_arms = block_of(np.uint64), block_of(np.uint64)
    m, p = block_of(np.float64), block_of(np.float64)
    while first < stop:
        last = load_block(draws, means, range(first, stop), lane_arms, words, m, p)
        draw_block(words, m, p, draws.sums[first:last])
        first = last


@kernel
def draw_gaussian_sums(draws: Draws, means: Floats, sds: Floats, first: int, stop: int) -> None:
    """Draw normal reward sums for the (trial, arm) pairs from `first` up to `stop`.

    `sds` has one number, one row, or a row for each trial.
    """
    words, lane_arms = block_of(np.uint64), block_of(np.uint64)
    m, mu, sd = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    for i in range(BLOCK):
        sd[i] = sds[0, 0]
    while first < stop:
        last = load_block(draws, means, range(first, stop), lane_arms, words, m, mu)
        out = draws.sums[first:last]
        if sds.shape[0] > 1:
            load_block(draws, sds, range(first, stop), lane_arms, words, m, sd)
        elif sds.size > 1:
            for i in range(out.size):
                sd[i] = sds[0, lane_arms[i]]
        fill_normals(words, out)
        for i in range(out.size):
            out[i] = m[i] * mu[i] + math.sqrt(m[i]) * sd[i] * out[i]
        first = last


@kernel
def draw_categorical_sums(draws: Draws, law: Law, start: int, stop: int) -> None:
    """Draw categorical reward sums for the requested (trial, arm) pairs from `start` up to `stop`.

    Each of an arm's possible rewards takes a binomial part of the pulls that are left, by its
    probability given that no earlier one came up. For the last, that probability is 1.
    """
    lane_streams, indices, words = block_of(np.uint64), block_of(np.uint64), block_of(np.uint64)
    entries, places = block_of(np.uint64), block_of(np.uint64)
    left, p, counts = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    offsets, arms, pulls, by_arm, streams, sums = draws
    starts, rewards, chances, trial = law.starts, law.rewards, law.chances, owner(offsets, start)
    entry, busy = start, 0
    while entry < stop or busy:
        while entry < stop and busy < BLOCK:  # New entries take the lanes that came free.
            while offsets[trial + 1] <= entry:
                trial += 1
            arm = members(offsets, arms, trial)[entry - offsets[trial]]
            lane_streams[busy], indices[busy] = streams[trial], arm
            entries[busy] = entry
            places[busy] = starts[arm]
            left[busy] = pulls[entry if by_arm else trial]
            sums[entry] = 0.0
            entry += 1
            busy += 1
        for i in range(busy):
            p[i] = chances[places[i]]
        for i in range(busy):
            words[i] = word(lane_streams[i], indices[i])
        draw_block(words, left, p, counts[:busy])
        kept = 0
        for i in range(busy):
            sums[entries[i]] += counts[i] * rewards[places[i]]
            place, rest = places[i] + np.uint64(1), left[i] - counts[i]
            if rest > 0 and chances[place] == 1:
                sums[entries[i]] += rest * rewards[place]
            elif rest > 0:
                lane_streams[kept], indices[kept] = lane_streams[i], indices[i] + _NEXT_REWARD
                entries[kept], places[kept], left[kept] = entries[i], place, rest
                kept += 1
        busy = kept


@kernel
def draw_simulated_sums(draws: Draws, law: Law, use_total: bool, first: int, stop: int) -> None:
    """Draw reward sums with a user's simulator: whole sums if `use_total`, else pull by pull."""
    words, lane_arms, arms = block_of(np.uint64), block_of(np.uint64), block_of(np.int64)
    pulls, means, squares = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    while first < stop:
        last = load_block(draws, law.means, range(first, stop), lane_arms, words, pulls, means)
        for i in range(last - first):
            arms[i] = lane_arms[i]
        wanted = squares[: 0 if use_total else last - first]  # Only single pulls give squares.
        run_simulator(law, PullBlock(words, arms, means, pulls, draws.sums[first:last], wanted))
        first = last
