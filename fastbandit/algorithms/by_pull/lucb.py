"""LUCB1 (Kalyanakrishnan, Tewari, Auer and Stone, 2012).

Every arm's radius grows with each step, so a plain loop would scan all arms each time. Here the
bounds are kept in tournaments as they will be at a *horizon*, some steps ahead. Those keys are
never below today's, so a search need open only the few branches that might beat its best find.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from fastbandit.algorithms.by_pull.compiled_loop import LoopAlgorithm, LoopTrial, pulls_for_ties
from fastbandit.algorithms.by_pull.tournament import (
    DONE,
    HORIZON,
    PULLS,
    ROOT,
    ROUNDS,
    STEPS_A_CALL,
    WORDS_USED,
    LoopState,
    empty_trees,
    enter,
    first_leaf,
    key_at,
    next_reward,
    next_uniform,
    winner,
)
from fastbandit.contract.algorithm import FixedConfidence
from fastbandit.contract.procedures import LoopJob, Outcomes
from fastbandit.kernels.runtime.compiler import inline, kernel, stage
from fastbandit.kernels.runtime.intrinsics import block_of
from fastbandit.kernels.runtime.types import Counts, Floats

_DEFAULT_MAX_PULLS = 10**9
# The arms outside the top k have two tournaments, one of means and one of upper bounds.
# Those inside have the same of negated means, so that the lowest wins.
_OUTSIDE, _INSIDE = 0, 1
_BOUNDS = 2
_TREES = 4


@dataclass(frozen=True, kw_only=True)
class LUCB(FixedConfidence, LoopAlgorithm):
    """Pull the two arms most likely to be on the wrong side (Kalyanakrishnan et al., 2012).

    With probability 1 - delta, no chosen mean is more than epsilon below the k-th best. Each pair
    of pulls is a round. It runs on simulated arms only, and `max_pulls` defaults to 10^9.

    Args:
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units. 0 asks for the exact top k.
        delta: The chance of failure, at most 1/2.

    >>> import fastbandit as fb
    >>> arms = fb.Bernoulli([0.1, 0.9, 0.6])
    >>> fb.run(LUCB(k=2, epsilon=0.1, delta=0.1), arms, rng=0).selected.tolist()
    [1, 2]
    """

    k: int = 1
    epsilon: float
    delta: float

    _promises_each_rank: ClassVar[bool] = False
    _may_be_exact = True

    def _play_trial(self, job: LoopJob) -> Outcomes:
        on_ties = None if self.epsilon else pulls_for_ties(job, self.k)
        n, trial = job.batch.n, LoopTrial(job, on_ties or _DEFAULT_MAX_PULLS)
        sides = _Sides(self.k, np.zeros(n), empty_trees(_TREES, n))
        epsilon, level = job.batch.unit(self.epsilon), math.log(1.25 * n / self.delta)

        def steps(most_pulls: int) -> bool:
            return _play_steps(trial.state, sides, epsilon, level, most_pulls, trial.most_rounds)

        return trial.run(steps, lambda _: sides.in_top.copy(), first_rounds=1)


class _Sides(NamedTuple):
    """Which arms have the best k means, and the tournaments of both sides."""

    k: int
    in_top: Floats
    trees: Counts


@inline
def _level_at(step: int, level: float) -> float:
    return level + 4.0 * math.log(step)


@inline
def _bound(side: int, total: float, count: float, level: float) -> float:
    return (1.0 - 2.0 * side) * total / count + math.sqrt(level / (2.0 * count))


@stage
def _enter_side(
    trees: Counts, side: int, arm: int, total: float, count: float, level: float
) -> None:
    enter(trees[side], arm, (1.0 - 2.0 * side) * total / count)
    enter(trees[_BOUNDS + side], arm, _bound(side, total, count, level))


@stage
def _cross(trees: Counts, arm: int, in_top: Floats, state: LoopState, level: float) -> None:
    """Move an arm to the other side."""
    side = int(in_top[arm])
    enter(trees[side], arm, -math.inf)
    enter(trees[_BOUNDS + side], arm, -math.inf)
    in_top[arm] = 1 - side
    _enter_side(trees, 1 - side, arm, state.sums[arm], state.pulls[arm], level)


@stage
def _highest_bound(
    trees: Counts, side: int, level: float, state: LoopState
) -> tuple[int, float, int]:
    """Return the arm with the highest bound today, that bound, and the nodes visited."""
    tree, stack = trees[_BOUNDS + side], block_of(np.uint64)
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
        bound = _bound(side, state.sums[arm], state.pulls[arm], level)
        if bound >= best:
            tied = tied + 1 if bound == best else 1
            if tied == 1 or tied * next_uniform(state.stream, state.tally) < 1:
                best_arm, best = arm, bound
    return best_arm, best, visited


@kernel
def _play_steps(
    state: LoopState, sides: _Sides, epsilon: float, level: float, most_pulls: int, most_rounds: int
) -> bool:
    """Play on for a moment, and return whether the trial is over."""
    (k, in_top, trees), stream, tally = sides, state.stream, state.tally
    counts, sums = state.pulls, state.sums
    if tally[ROUNDS] == 0:
        for arm in range(sums.size):
            sums[arm], counts[arm] = next_reward(state, arm), 1.0
            enter(trees[_OUTSIDE], arm, sums[arm])
        for _ in range(k):
            _cross(trees, winner(trees[_OUTSIDE], stream, tally), in_top, state, level)
        tally[PULLS], tally[ROUNDS] = sums.size, 1

    work = 0
    ahead = _level_at(max(tally[HORIZON], 1), level)
    while work < STEPS_A_CALL:
        if tally[ROUNDS] > tally[HORIZON]:
            tally[HORIZON] = tally[ROUNDS] + min(4 * sums.size, tally[ROUNDS])
            ahead = _level_at(tally[HORIZON], level)
            for arm in range(sums.size):
                _enter_side(trees, int(in_top[arm]), arm, sums[arm], counts[arm], ahead)
            work += sums.size
        while key_at(trees[_OUTSIDE], ROOT) > -key_at(trees[_INSIDE], ROOT):
            riser = winner(trees[_OUTSIDE], stream, tally)
            faller = winner(trees[_INSIDE], stream, tally)
            _cross(trees, riser, in_top, state, ahead)
            _cross(trees, faller, in_top, state, ahead)

        now, words_used = _level_at(tally[ROUNDS], level), tally[WORDS_USED]
        outside, upper, seen = _highest_bound(trees, _OUTSIDE, now, state)
        inside, minus_lower, more = _highest_bound(trees, _INSIDE, now, state)
        work += seen + more
        tally[DONE] = upper + minus_lower <= epsilon
        if tally[DONE] or tally[ROUNDS] >= most_rounds or tally[PULLS] + 2 > most_pulls:
            tally[WORDS_USED] = words_used  # So that it can go on as if it had not stopped.
            return True
        for arm in (outside, inside):
            sums[arm] += next_reward(state, arm)
            counts[arm] += 1.0
            _enter_side(trees, int(in_top[arm]), arm, sums[arm], counts[arm], ahead)
        tally[PULLS] += 2
        tally[ROUNDS] += 1
    return False
