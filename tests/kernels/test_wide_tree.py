"""The wide tournament tree, against plain NumPy."""

import numba
import numpy as np
import pytest

from fastbandit.kernels.runtime import intrinsics
from fastbandit.kernels.selection import wide_tree


@numba.njit
def winners_after(tree, leaves, values):
    """Change all these leaves, tell the tree only then, and list the winners."""
    for i in range(leaves.size):
        tree.values[leaves[i]] = values[i]
    for leaf in leaves:
        wide_tree.update(tree, leaf)
    if leaves.size == 0:
        wide_tree.build(tree)
    return [wide_tree.winner(tree, i) for i in range(wide_tree.tied_at(tree, wide_tree.ROOT))]


@pytest.mark.parametrize("n", [1, 16, 17, 256, 257, 4200])
@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_the_winners_are_the_highest_leaves_in_order(n, sign):
    rng, nodes = np.random.default_rng(n), wide_tree.node_count(n)
    kinds = np.array([np.nan, -np.inf, -1.0, -0.0, 0.0, 2.0, np.inf])
    values = np.full(wide_tree.padded(n), np.nan)
    values[:n] = rng.choice(kinds[:5], n)
    highest, ties = np.full(nodes, np.nan), np.empty(nodes, np.int64)
    tree = wide_tree.Tree(values, sign, highest, ties, wide_tree.first_parent(n))
    found = winners_after(tree, np.empty(0, np.int64), kinds)
    for _ in range(300):
        best = np.fmax.reduce(sign * values)
        assert found == np.flatnonzero(sign * values == best).tolist()
        leaves = np.append(rng.integers(n, size=2), found[:2]).astype(np.int64)
        found = winners_after(tree, leaves, rng.choice(kinds, leaves.size))


def test_each_way_finds_the_bit_after_so_many_others():
    both = numba.njit(
        lambda word, i: (intrinsics.bit_after(word, i), intrinsics._bit_by_bit(word, i))
    )
    for word in np.random.default_rng(0).integers(-(2**63), 2**63, 50).tolist():
        places = [place for place in range(64) if word >> place & 1]
        assert [both(word, i) for i in range(len(places) + 1)] == [(p, p) for p in [*places, 64]]
