"""A tournament tree, which tracks an array's maximum, with 16 children to a node for SIMD.

Its leaves are an array of values. A node holds the highest value below it, which of its children
have that value, and how many leaves do, so a winner can be drawn uniformly from those that tie.
The root is node 1, and node i has the children from 16 i on. It is built in one pass.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from fastbandit.kernels.runtime.compiler import has_feature, inline, operation
from fastbandit.kernels.runtime.intrinsics import bit_after, bit_count, lowest_bit
from fastbandit.kernels.runtime.types import Counts, Floats

WIDTH = 16
ROOT = 1
_SHIFT, _LAST_CHILD, _CHILDREN = 4, WIDTH - 1, 2**WIDTH - 1
_LANES = 8 if has_feature("avx512f") else 4
_VECTOR, _SIZE = ir.VectorType(ir.DoubleType(), _LANES), ir.IntType(64)
_FOUND = types.Tuple((types.float64, types.int64))


class Tree(NamedTuple):
    """A tournament tree over `values`. NaN never wins, and pads each level to a multiple of 16."""

    values: Floats
    sign: float
    """1 if the highest value wins. With -1 the lowest wins, and nodes hold negated values."""
    highest: Floats
    ties: Counts
    """For each tree node: 16 bits that mark its best children, then the count of tied leaves."""
    first_parent: int
    """The number of the node whose children are the first 16 leaves."""


def first_parent(leaves: int) -> int:
    """Return the number of the first node just above the leaves, in a 16-ary tree of this size."""
    node = ROOT
    while node * WIDTH < leaves:
        node *= WIDTH
    return node


def node_count(leaves: int) -> int:
    """Return the length of the node arrays for a tournament tree with so many leaves."""
    return padded(first_parent(leaves) + padded(leaves) // WIDTH)


def padded(size: int) -> int:
    """Round `size` up to a multiple of `WIDTH`, the number of children of a tree node."""
    return -(-size // WIDTH) * WIDTH


def _shuffled(builder: Any, vector: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), _LANES)(places))


def _highest_in_python(values: Floats, start: int, sign: float) -> tuple[float, int]:
    group = sign * values[start : start + WIDTH]
    highest = np.fmax.reduce(group, initial=-np.inf)
    return highest, sum(1 << int(place) for place in np.flatnonzero(group == highest))


@operation(lambda values, *_: _FOUND(values, types.int64, types.float64), _highest_in_python)
def _highest_of(
    context: Any, builder: Any, signature: Any, values: Any, start: Any, sign: Any
) -> Any:
    """Return the maximum of 16 values times `sign`, and a bit mask of those that equal it."""

    def higher(a: Any, b: Any) -> Any:  # It is b if a is NaN.
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    data = context.make_array(signature.args[0])(context, builder, values).data
    signs = _shuffled(builder, builder.insert_element(_VECTOR(None), sign, _SIZE(0)), [0] * _LANES)
    first = builder.bitcast(builder.gep(data, [start]), _VECTOR.as_pointer())
    addresses = [builder.gep(first, [_SIZE(i)]) for i in range(WIDTH // _LANES)]
    vectors = [builder.fmul(builder.load(address, align=8), signs) for address in addresses]
    highest, bits = _VECTOR([-np.inf] * _LANES), _SIZE(0)
    for vector in vectors:
        highest = higher(vector, highest)
    for turn in range(_LANES.bit_length() - 1):  # Until every lane has met every other.
        swapped = _shuffled(builder, highest, [lane ^ 1 << turn for lane in range(_LANES)])
        highest = higher(swapped, highest)
    for i, vector in enumerate(vectors):
        equal = builder.bitcast(builder.fcmp_ordered("==", vector, highest), ir.IntType(_LANES))
        bits = builder.or_(bits, builder.shl(builder.zext(equal, _SIZE), _SIZE(i * _LANES)))
    return context.make_tuple(builder, _FOUND, (builder.extract_element(highest, _SIZE(0)), bits))


@inline
def tied_at(tree: Tree, node: int) -> int:
    """Return how many leaves below a node share the highest value there."""
    return int(tree.ties[np.uint64(node)] >> WIDTH)


@inline
def _of_leaves(tree: Tree, group: int) -> tuple[float, int]:
    highest, bits = _highest_of(tree.values, group << _SHIFT, tree.sign)
    return highest, bit_count(bits) << WIDTH | bits


@inline
def _of_nodes(tree: Tree, node: int) -> tuple[float, int]:
    highest, ties = _highest_of(tree.highest, node << _SHIFT, 1.0)
    left = ties
    while left:
        ties += tied_at(tree, (node << _SHIFT) + lowest_bit(left)) << WIDTH
        left &= left - 1
    return highest, ties


@inline
def build(tree: Tree) -> None:
    """Compute every node of a tournament tree from its leaves."""
    first, count = tree.first_parent, tree.values.size >> _SHIFT
    for group in range(count):
        parent = np.uint64(first + group)
        tree.highest[parent], tree.ties[parent] = _of_leaves(tree, group)
    while first > ROOT:
        first, count = first >> _SHIFT, (count + _LAST_CHILD) >> _SHIFT
        for node in range(first, first + count):
            tree.highest[np.uint64(node)], tree.ties[np.uint64(node)] = _of_nodes(tree, node)


@inline
def update(tree: Tree, leaf: int) -> None:
    """Update a tournament tree's nodes above a leaf whose value has changed."""
    value, tied, was_tied = tree.sign * tree.values[np.uint64(leaf)], 1, 1
    child, node = leaf, tree.first_parent + (leaf >> _SHIFT)
    while node >= ROOT:
        highest, ties = tree.highest[np.uint64(node)], tree.ties[np.uint64(node)]
        bit = 1 << (child & _LAST_CHILD)
        others = ties - (was_tied << WIDTH | bit) if ties & bit else ties
        was_tied = ties >> WIDTH
        if value > highest:
            highest, ties = value, tied << WIDTH | bit
        elif value == highest:
            ties = others + (tied << WIDTH | bit)
        elif not ties & bit:
            return
        elif others:
            ties = others
        elif node >= tree.first_parent:
            highest, ties = _of_leaves(tree, leaf >> _SHIFT)
        else:
            highest, ties = _of_nodes(tree, node)
        tree.highest[np.uint64(node)], tree.ties[np.uint64(node)] = highest, ties
        value, tied, child, node = highest, ties >> WIDTH, node, node >> _SHIFT


@inline
def winner(tree: Tree, skipped: int) -> int:
    """Return the leaf with the highest value, skipping the first `skipped` leaves that tie."""
    node = ROOT
    while node < tree.first_parent:
        left, start = tree.ties[np.uint64(node)] & _CHILDREN, node << _SHIFT
        node = start + (lowest_bit(left) & _LAST_CHILD)
        while left & (left - 1) and skipped >= tied_at(tree, node):
            skipped, left = skipped - tied_at(tree, node), left & (left - 1)
            node = start + lowest_bit(left)
    place = bit_after(tree.ties[np.uint64(node)], skipped) & _LAST_CHILD
    return int(((node - tree.first_parent) << _SHIFT) + place)
