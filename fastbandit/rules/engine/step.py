"""Lists the computations that lead from the arms' totals to an algorithm's next pulls."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from fastbandit.kernels.runtime.types import Counts
from fastbandit.rules.engine import across_arms, across_trials, arm_values, by, substeps, use
from fastbandit.rules.engine.lanes import PAIR_TIE_WORDS, Lanes, place, tie_to_take
from fastbandit.rules.engine.substeps import Call, Substep, ask_for_each_trial


def plan_for(lanes: Lanes) -> Counts:
    """Return one step's C calls, as rows of (address, two arguments), compiling them if needed."""
    return _plan(int(lanes.uses), int(lanes.k), bool(lanes.gaussian))


@lru_cache(maxsize=256)
def _plan(uses: int, k: int, gaussian: bool) -> Counts:
    return np.array([(it.address, a, b) for it, a, b in _step(uses, k, gaussian)], np.int64)


def _step(uses: int, k: int, gaussian: bool) -> Iterator[Call]:
    layout, has_index = across_arms if uses & use.ACROSS_ARMS else across_trials, uses & use.INDEX
    find_costs = layout.find_gaussian_costs if gaussian else layout.find_bounded_costs, 0, 0

    if uses & use.TOP or (uses & use.LEADER and not has_index):
        yield from layout.find_leading(by.MEAN, k if uses & use.TOP else 0)
    if uses & use.GLR:
        for rank in reversed(range(k)):  # The best arm comes last, so it stays the leader.
            if k > 1:
                yield _set_leader, by.MEAN, rank
            yield find_costs
            yield layout.update_glr, rank, 0
    if uses & use.SHARES:
        yield across_trials.find_optimal_shares, 0, 0
    if uses & use.POSTERIOR:
        yield arm_values.draw_normals if gaussian else arm_values.draw_betas, 0, 0
    if uses & use.LEVEL:
        yield ask_for_each_trial, substeps.LEVEL_PHASE, 0
    if uses & use.BOUNDS:
        yield arm_values.find_gaussian_bounds if gaussian else arm_values.find_kl_bounds, 0, 0
    if has_index:
        yield layout.find_indices, 0, 0
        yield from layout.find_leading(by.INDEX, k if uses & use.LEAD else 0)

    costs_of_the_leader = [find_costs] if uses & use.COSTS else []
    if uses & use.PAIRS:
        leading = by.INDEX if has_index else by.MEAN
        for rank in range(k):
            yield _set_leader, leading, rank
            yield from costs_of_the_leader
            yield from layout.find_rival(rank, outside=leading)
            yield _keep_closest_pair, leading, rank
        yield from costs_of_the_leader
    else:
        if has_index or not uses & use.GLR:
            yield from costs_of_the_leader
        if uses & use.RIVAL:
            yield from layout.find_rival(0, outside=by.NOTHING)
    last_phase = substeps.ALLOCATE_PHASE if uses & use.ALLOCATE else substeps.CHOOSE_PHASE
    yield ask_for_each_trial, last_phase, 0


@Substep
def _set_leader(lanes: Lanes, ranking: int, rank: int) -> None:
    """Make the arm at `rank` the one that others are compared with (the leader), in each trial."""
    values = lanes.indices if ranking == by.INDEX else lanes.means
    for lane in range(lanes.active):
        arm = lanes.leading_arms[ranking][place(lanes, rank, lane)]
        lanes.leader[lane], lanes.leader_index[lane] = arm, values[place(lanes, arm, lane)]


@Substep
def _keep_closest_pair(lanes: Lanes, ranking: int, rank: int) -> None:
    """Keep the closest pair so far, of a top-k arm and its challenger. Use it at the last rank."""
    values = lanes.indices if ranking == by.INDEX else lanes.means
    for lane in range(lanes.active):
        value, highest = lanes.rival_index[lane], lanes.pair_index[lane]
        if rank == 0 or value >= highest:
            tied = lanes.pairs_tied[lane] + 1 if rank and value == highest else 1.0
            index = PAIR_TIE_WORDS + lanes.round[lane] * lanes.n + rank
            if tied == 1 or tie_to_take(lanes.stream[lane], index, tied) == 0:
                lanes.pair_leader[lane] = lanes.leader[lane]
                lanes.pair_rival[lane] = lanes.rival[lane]
            lanes.pair_index[lane], lanes.pairs_tied[lane] = value, tied
        if rank == lanes.k - 1:
            lanes.leader[lane], lanes.rival[lane] = lanes.pair_leader[lane], lanes.pair_rival[lane]
            lanes.leader_index[lane] = values[place(lanes, lanes.leader[lane], lane)]
            lanes.rival_index[lane] = lanes.pair_index[lane]
