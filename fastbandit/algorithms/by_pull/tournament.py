"""What the sequential loops share: a tally of counters, and a tournament over the arms.

A tournament is a complete binary tree in an array, with its root at 1 and the arms as its leaves.
A node holds the highest key below it and how many arms have that key, so a winner can be drawn
uniformly from those that tie. Keys are floats, kept as integers, which compare faster.
"""

from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline
from fastbandit.kernels.runtime.intrinsics import bits_of_float, float_from_bits
from fastbandit.kernels.runtime.types import Counts, Floats, Word
from fastbandit.kernels.sampling.single_pulls import Law, pull_once
from fastbandit.kernels.sampling.words import uniform, word

PULLS, ROUNDS, DONE, WORDS_USED, HORIZON, LAST_ARM = range(6)
TALLY_SIZE = 6

_KEY, _TIED = range(2)
_MAGNITUDE = 2**63 - 1
ROOT = np.uint64(1)

STEPS_A_CALL = 1 << 19
"""Steps after which a loop returns to Python, which takes some hundredths of a second."""


class LoopState(NamedTuple):
    """One trial. A reward times the scale, plus the shift, is in the loop's units."""

    law: Law
    scale: float
    shift: float
    stream: Word
    pulls: Floats
    sums: Floats
    tally: Counts


@inline
def next_index(tally: Counts) -> Word:
    """The index of a word that the trial has not used."""
    tally[WORDS_USED] += 1
    return np.uint64(tally[WORDS_USED])


@inline
def next_uniform(stream: Word, tally: Counts) -> float:
    """A new uniform number."""
    return uniform(word(stream, next_index(tally)))


@inline
def next_reward(state: LoopState, arm: int) -> float:
    """A new pull, in the loop's units."""
    bits = word(state.stream, next_index(state.tally))
    return state.scale * pull_once(state.law, 0, arm, bits) + state.shift


def empty_trees(count: int, n: int) -> Counts:
    """Room for `count` tournaments over n arms, none of which has entered."""
    trees = np.zeros((count, 2 << (n - 1).bit_length(), 2), dtype=np.int64)
    trees[:, :, _KEY] = np.float64(-np.inf).view(np.int64) ^ _MAGNITUDE
    return trees


@inline
def _flip_negative(bits: int) -> int:
    """Maps a float's bits to an integer of the same order, and back."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


@inline
def _as_float(key: int) -> float:
    return float_from_bits(np.uint64(_flip_negative(key)))


@inline
def key_at(tree: Counts, node: Word) -> float:
    """The highest key below a node."""
    return _as_float(tree[node, _KEY])


@inline
def first_leaf(tree: Counts) -> Word:
    """The node of arm 0."""
    return np.uint64(tree.shape[0] // 2)


@inline
def enter(tree: Counts, arm: int, value: float) -> None:
    """Give an arm a new key. Minus infinity takes it out."""
    node = first_leaf(tree) + np.uint64(arm)
    key, tied = _flip_negative(int(np.int64(bits_of_float(value)))), 1
    tree[node, _KEY], tree[node, _TIED] = key, tied
    while node > ROOT:
        other_key, other_tied = tree[node ^ ROOT, _KEY], tree[node ^ ROOT, _TIED]
        tied = tied * (key >= other_key) + other_tied * (other_key >= key)
        key = max(key, other_key)
        node >>= ROOT
        tree[node, _KEY], tree[node, _TIED] = key, tied


@inline
def winner(tree: Counts, stream: Word, tally: Counts) -> int:
    """An arm with the highest key, uniformly at random."""
    key, node = tree[ROOT, _KEY], ROOT
    place = int(tree[ROOT, _TIED] * next_uniform(stream, tally))
    while node < first_leaf(tree):
        node += node
        # Masks, not branches, which would be mispredicted half the time.
        beyond = place - (tree[node, _TIED] & -np.int64(tree[node, _KEY] == key))
        left = beyond >> 63
        place = beyond ^ ((beyond ^ place) & left)
        node += np.uint64(left + 1)
    return int(np.int64(node - first_leaf(tree)))


@inline
def best_other(tree: Counts, arm: int) -> float:
    """The highest key among the other arms, of which there must be one."""
    node = first_leaf(tree) + np.uint64(arm)
    best = tree[node ^ ROOT, _KEY]
    while node > ROOT:
        best = max(best, tree[node ^ ROOT, _KEY])
        node >>= ROOT
    return _as_float(best)
