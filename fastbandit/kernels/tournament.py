"""What the sequential loops share: a tally of counters, and a tournament over the arms.

A tournament is a complete binary tree in an array, with its root at 1 and the arms as its leaves.
A node holds the highest key below it and how many arms have that key, so a winner can be drawn
uniformly from those that tie.
"""

import numpy as np

from fastbandit.kernels.compiler import inline
from fastbandit.kernels.types import Counts, Floats, Word
from fastbandit.kernels.words import uniform, word

PULLS, ROUNDS, DONE, WORDS_USED, HORIZON = range(5)
TALLY_SIZE = 5

KEY, TIED = range(2)
ROOT = np.uint64(1)

WORK_A_SPELL = 1 << 19
"""Steps after which a loop returns to Python, which takes some hundredths of a second."""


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
def first_leaf(tree: Floats) -> Word:
    """The node of arm 0."""
    return np.uint64(tree.shape[0] // 2)


@inline
def enter(tree: Floats, arm: int, key: float) -> None:
    """Give an arm a new key. Minus infinity takes it out."""
    node = first_leaf(tree) + np.uint64(arm)
    tied = 1.0
    tree[node, KEY], tree[node, TIED] = key, tied
    while node > ROOT:
        other_key, other_tied = tree[node ^ ROOT, KEY], tree[node ^ ROOT, TIED]
        tied = tied * (key >= other_key) + other_tied * (other_key >= key)
        key = max(key, other_key)
        node >>= ROOT
        tree[node, KEY], tree[node, TIED] = key, tied


@inline
def winner(tree: Floats, stream: Word, tally: Counts) -> int:
    """An arm with the highest key, uniformly at random."""
    key, node = tree[ROOT, KEY], ROOT
    place = tree[ROOT, TIED] * next_uniform(stream, tally) if tree[ROOT, TIED] > 1 else 0.5
    while node < first_leaf(tree):
        node += node
        on_left = tree[node, TIED] * (tree[node, KEY] == key)
        right = place >= on_left
        place -= on_left * right
        node += np.uint64(right)
    return int(np.int64(node - first_leaf(tree)))


@inline
def best_other(tree: Floats, arm: int) -> float:
    """The highest key among the other arms."""
    node, best = first_leaf(tree) + np.uint64(arm), -np.inf
    while node > ROOT:
        best = max(best, tree[node ^ ROOT, KEY])
        node >>= ROOT
    return best
