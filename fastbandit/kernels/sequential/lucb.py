"""The loop of LUCB.

Every arm's radius grows with each step, so a plain loop would scan all arms each time. Here the
bounds are kept in tournaments as they will be at a *horizon*, some steps ahead. Those keys are
never below today's, so a search need open only the few branches that might beat its best find.
"""

import math

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, stage
from fastbandit.kernels.runtime.intrinsics import block_of
from fastbandit.kernels.runtime.types import Counts, Floats, Word
from fastbandit.kernels.sampling.single_pulls import Law
from fastbandit.kernels.sequential.tournament import (
    DONE,
    HORIZON,
    PULLS,
    ROOT,
    ROUNDS,
    STEPS_A_CALL,
    WORDS_USED,
    enter,
    first_leaf,
    key_at,
    next_reward,
    next_uniform,
    winner,
)

# The arms outside the top k have two tournaments, one of means and one of upper bounds.
# Those inside have the same of negated means, so that the lowest wins.
_OUTSIDE, _INSIDE = 0, 1
_BOUNDS = 2
TREES = 4


@inline
def _level_at(step: int, level: float) -> float:
    return level + 4.0 * math.log(step)


@inline
def _bound(side: int, total: float, count: float, level: float) -> float:
    return (1.0 - 2.0 * side) * total / count + math.sqrt(level / (2.0 * count))


@stage
def _seat(trees: Counts, side: int, arm: int, total: float, count: float, level: float) -> None:
    enter(trees[side], arm, (1.0 - 2.0 * side) * total / count)
    enter(trees[_BOUNDS + side], arm, _bound(side, total, count, level))


@stage
def _cross(
    trees: Counts, arm: int, in_top: Floats, sums: Floats, counts: Floats, level: float
) -> None:
    """Move an arm to the other side."""
    side = int(in_top[arm])
    enter(trees[side], arm, -math.inf)
    enter(trees[_BOUNDS + side], arm, -math.inf)
    in_top[arm] = 1 - side
    _seat(trees, 1 - side, arm, sums[arm], counts[arm], level)


@stage
def _boldest(
    tree: Counts, side: int, sums: Floats, counts: Floats, level: float, stream: Word, tally: Counts
) -> tuple[int, float, int]:
    """Return the arm with the highest bound today, that bound, and the nodes visited."""
    stack = block_of(np.uint64)
    stack[0], depth = ROOT, 1
    best_arm, best, tied, visited = 0, -math.inf, 0, 0
    while depth:
        depth -= 1
        node = stack[depth]
        if key_at(tree, node) < best:
            continue
        while node < first_leaf(tree):
            node += node
            node += np.uint64(key_at(tree, node + ROOT) > key_at(tree, node))
            stack[depth] = node ^ ROOT
            depth += 1
        visited += 1
        arm = int(np.int64(node - first_leaf(tree)))
        bound = _bound(side, sums[arm], counts[arm], level)
        if bound >= best:
            tied = tied + 1 if bound == best else 1
            if tied == 1 or tied * next_uniform(stream, tally) < 1:
                best_arm, best = arm, bound
    return best_arm, best, visited


@kernel
def play_steps(
    law: Law,
    scaling: tuple[float, float],
    stream: Word,
    k: int,
    epsilon: float,
    level: float,
    most_pulls: int,
    most_rounds: int,
    sums: Floats,
    counts: Floats,
    in_top: Floats,
    trees: Counts,
    tally: Counts,
) -> bool:
    """Play on for a moment, and return whether the trial is over. `in_top` marks the best k."""
    if tally[ROUNDS] == 0:
        for arm in range(sums.size):
            sums[arm], counts[arm] = next_reward(law, scaling, arm, stream, tally), 1.0
            enter(trees[_OUTSIDE], arm, sums[arm])
        for _ in range(k):
            _cross(trees, winner(trees[_OUTSIDE], stream, tally), in_top, sums, counts, level)
        tally[PULLS], tally[ROUNDS] = sums.size, 1

    work = 0
    ahead = _level_at(max(tally[HORIZON], 1), level)
    while work < STEPS_A_CALL:
        if tally[ROUNDS] > tally[HORIZON]:
            tally[HORIZON] = tally[ROUNDS] + min(4 * sums.size, tally[ROUNDS])
            ahead = _level_at(tally[HORIZON], level)
            for arm in range(sums.size):
                _seat(trees, int(in_top[arm]), arm, sums[arm], counts[arm], ahead)
            work += sums.size
        while key_at(trees[_OUTSIDE], ROOT) > -key_at(trees[_INSIDE], ROOT):
            riser = winner(trees[_OUTSIDE], stream, tally)
            faller = winner(trees[_INSIDE], stream, tally)
            _cross(trees, riser, in_top, sums, counts, ahead)
            _cross(trees, faller, in_top, sums, counts, ahead)

        now, words_used = _level_at(tally[ROUNDS], level), tally[WORDS_USED]
        outside, upper, seen = _boldest(
            trees[_BOUNDS + _OUTSIDE], _OUTSIDE, sums, counts, now, stream, tally
        )
        inside, minus_lower, more = _boldest(
            trees[_BOUNDS + _INSIDE], _INSIDE, sums, counts, now, stream, tally
        )
        work += seen + more
        tally[DONE] = upper + minus_lower <= epsilon
        if tally[DONE] or tally[ROUNDS] >= most_rounds or tally[PULLS] + 2 > most_pulls:
            tally[WORDS_USED] = words_used  # So that it can go on as if it had not stopped.
            return True
        for arm in (outside, inside):
            sums[arm] += next_reward(law, scaling, arm, stream, tally)
            counts[arm] += 1.0
            _seat(trees, int(in_top[arm]), arm, sums[arm], counts[arm], ahead)
        tally[PULLS] += 2
        tally[ROUNDS] += 1
    return False
