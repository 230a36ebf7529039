"""The loop of lil'UCB."""

import math

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel
from fastbandit.kernels.runtime.types import Counts, Floats, Word
from fastbandit.kernels.sampling.normal import normal
from fastbandit.kernels.sampling.quantile import quantile
from fastbandit.kernels.sampling.single_pulls import BERNOULLI, Law
from fastbandit.kernels.sampling.words import word
from fastbandit.kernels.sequential.tournament import (
    DONE,
    LAST_ARM,
    PULLS,
    ROUNDS,
    STEPS_A_CALL,
    best_other,
    enter,
    next_index,
    next_reward,
    winner,
)

_LEAST_BULK = 24  # Fewer pulls are quicker one by one than as a binomial draw.


def empty_bonus_table() -> Floats:
    """Room to remember the bonus for small pull counts, which all arms pass through."""
    return np.zeros(1 << 15)


@inline
def _bonus(count: float, shape: tuple[float, float, float], table: Floats) -> float:
    if count < table.size and table[int(count)] > 0:
        return table[int(count)]
    width, stretch, d = shape
    bonus = width * math.sqrt(math.log(math.log(stretch * count + 2.0) / d) / count)
    if count < table.size:
        table[int(count)] = bonus
    return bonus


@inline
def _sum_of(
    pulls: float, law: Law, scaling: tuple[float, float], arm: int, stream: Word, tally: Counts
) -> float:
    if pulls >= _LEAST_BULK and law.kind == BERNOULLI:
        successes = quantile(pulls, law.means[0, arm], normal(word(stream, next_index(tally))))
        return scaling[0] * successes + scaling[1] * pulls
    total = 0.0
    for _ in range(int(pulls)):
        total += next_reward(law, scaling, arm, stream, tally)
    return total


@kernel
def play_steps(
    law: Law,
    scaling: tuple[float, float],
    stream: Word,
    shape: tuple[float, float, float],
    dominance: float,
    most_pulls: int,
    pause: int,
    sums: Floats,
    counts: Floats,
    bonuses: Floats,
    tree: Counts,
    tally: Counts,
) -> bool:
    """Play on for a moment, and return whether the trial is over, or has reached the `pause`.

    It is done when one arm has 1 + `dominance` times the pulls of all others together.
    """
    work = 0
    while tally[PULLS] < sums.size and work < STEPS_A_CALL:
        arm = tally[PULLS]
        sums[arm], counts[arm] = next_reward(law, scaling, arm, stream, tally), 1.0
        enter(tree, arm, sums[arm] + _bonus(1.0, shape, bonuses))
        tally[PULLS] += 1
        work += 1

    while work < STEPS_A_CALL and tally[PULLS] < min(most_pulls, pause) and not tally[DONE]:
        arm = winner(tree, stream, tally)
        rival = best_other(tree, arm)
        total, count = sums[arm], counts[arm]
        others = tally[PULLS] - count
        enough = np.ceil(1.0 + dominance * others)
        last = min(enough, most_pulls - others)
        pulls = 1.0
        while True:
            total += _sum_of(pulls, law, scaling, arm, stream, tally)
            count += pulls
            work += 1
            index = total / count + _bonus(count, shape, bonuses)
            if index <= rival or count >= last:
                break
            # After j failures the index is still at least count / (count + j) of this one, so
            # the arm is sure of that many more pulls, and they can be one draw.
            if law.kind == BERNOULLI:
                pulls = min(max(np.floor(count * (index / rival - 1.0)), 1.0), last - count)
        sums[arm], counts[arm] = total, count
        enter(tree, arm, index)
        tally[PULLS], tally[DONE] = others + count, count >= enough
        tally[LAST_ARM] = arm
    tally[ROUNDS] = tally[PULLS]
    return bool(tally[DONE] or tally[PULLS] >= min(most_pulls, pause))
