"""The parts of an algorithm's step for few arms: many trials run, vectorised over the trials."""

import math
from collections.abc import Iterator

import numpy as np

from fastbandit.kernels.runtime import intrinsics
from fastbandit.kernels.runtime.compiler import inline
from fastbandit.kernels.runtime.intrinsics import bit_after, bit_count, block_of, interleave
from fastbandit.kernels.runtime.types import Counts
from fastbandit.kernels.statistics import divergences
from fastbandit.kernels.statistics.divergences import as_chance
from fastbandit.kernels.statistics.optimal_shares import Problems, solve
from fastbandit.rules.engine import by, substeps
from fastbandit.rules.engine.lanes import (
    COST_ROW,
    RIVAL_ROW,
    Lanes,
    copy,
    first_tie_word,
    place,
    tie_to_take,
)
from fastbandit.rules.engine.substeps import Call, Substep, ask_for_each_trial, ask_rule

_ARMS_A_WORD = 64
_ARMS_A_PASS = 4  # Over the lanes, so that a running best stays in registers for a while.
_LANES_A_VECTOR_IS_WORTH = 12  # With a tie in fewer lanes than one in so many, they go one by one.

# For the optimal shares.
_TOLERANCE = 1e-4
_GROUP = 32  # Trials solved together. All iterate until the slowest converges, so few are best.
_ROWS = tuple(vars(Lanes)[name].index for name in ("means", "sds", "ratios", "shares", "spare"))
_COLUMNS = Lanes.columns.size


def find_leading(ranking: int, marked: int) -> Iterator[Call]:
    """Yield the calls that find the arm ranked first, by mean or index, and the top `marked`."""
    yield _pick_highest, ranking, 0
    if marked:
        yield _mark_leader, ranking, 0
    for rank in range(1, marked):
        yield _pick_highest, ranking, rank


def find_rival(rank: int, outside: int) -> Iterator[Call]:
    """Yield the calls that find the leading arm's challenger, outside a ranking's top k."""
    yield ask_for_each_trial, substeps.RIVAL_PHASE, 0
    if outside != by.NOTHING:
        yield _hide_rivals, outside, 0
    yield _pick_highest, by.RIVAL_INDEX, rank


@Substep
def find_indices(lanes: Lanes, _a: int, _b: int) -> None:
    """Recompute the algorithm's `index`, which ranks arms, in each trial where it has changed."""
    indexed, active = lanes.indexed, lanes.active
    if indexed and not ask_rule(lanes, substeps.REFRESH_PHASE, 0, indexed):
        return
    if indexed < active:
        ask_rule(lanes, substeps.INDEX_PHASE, indexed, active)


@inline
def _draw_ties(lanes: Lanes, first_word: int, tied: Counts, skipped: Counts) -> None:
    n, active, with_ties = lanes.n, lanes.active, 0
    for lane in range(active):
        with_ties += int(tied[lane] > 1)
        skipped[lane] = 0
    if with_ties * _LANES_A_VECTOR_IS_WORTH > active:
        for lane in range(active):
            index = first_word + lanes.round[lane] * n
            skipped[lane] = tie_to_take(lanes.stream[lane], index, float(np.int32(tied[lane])))
            interleave()
        return
    lane = 0
    for _ in range(with_ties):
        while tied[lane] <= 1:
            lane += 1
        index = first_word + lanes.round[lane] * n
        skipped[lane] = tie_to_take(lanes.stream[lane], index, float(tied[lane]))
        lane += 1


@Substep
def _pick_highest(lanes: Lanes, ranking: int, rank: int) -> None:
    """Find each trial's highest arm not yet picked in a ranking, breaking ties at random."""
    n, stride, active, is_rival = lanes.n, lanes.stride, lanes.active, ranking == by.RIVAL_INDEX
    values = lanes.spare if rank else lanes.indices if ranking == by.INDEX else lanes.means
    values = lanes.leader_rows[RIVAL_ROW] if is_rival else values
    highest, tied, winner = block_of(np.float64), block_of(np.int64), block_of(np.int64)
    for lane in range(active):
        highest[lane], tied[lane] = -math.inf, 0
    for first in range(0, n, _ARMS_A_PASS):
        for lane in range(active):
            best = highest[lane]
            for step in range(_ARMS_A_PASS):
                value = values[min(first + step, n - 1) * stride + lane]
                best = value if value > best else best  # NaN never wins.
            highest[lane] = best

    # Each lane gets a bit for each of its highest arms, and draws how many of them to pass over.
    words, bits = lanes.tie_bits, block_of(np.int64)
    for start in range(0, n, _ARMS_A_WORD):
        for lane in range(active):
            bits[lane] = 0
        for first in range(start, min(start + _ARMS_A_WORD, n), _ARMS_A_PASS):
            for lane in range(active):
                found = bits[lane]
                for step in range(_ARMS_A_PASS):
                    arm = min(first + step, n - 1)
                    is_highest = values[arm * stride + lane] == highest[lane]
                    found |= np.int64(1) << (arm - start) if is_highest else 0
                bits[lane] = found
        for lane in range(active):
            words[start * stride + lane] = bits[lane]
            tied[lane] += bit_count(bits[lane])
    skipped = block_of(np.int64)
    _draw_ties(lanes, first_tie_word(ranking) + rank, tied, skipped)
    for lane in range(active):
        winner[lane] = bit_after(words[lane], skipped[lane]) & (_ARMS_A_WORD - 1)
    for start in range(_ARMS_A_WORD, n, _ARMS_A_WORD):
        for lane in range(active):
            skipped[lane] -= bit_count(words[(start - _ARMS_A_WORD) * stride + lane])
            later = bit_after(words[start * stride + lane], skipped[lane])
            is_later = (skipped[lane] >= 0) & (later < _ARMS_A_WORD)
            winner[lane] = start + later if is_later else winner[lane]

    if rank and not is_rival:
        for lane in range(active):
            entry = winner[lane] * stride + lane
            values[entry], lanes.is_leading[ranking][entry] = math.nan, 1.0
        copy(winner, lanes.leading_arms[ranking], rank * stride, active)
    else:
        copy(winner, lanes.rival if is_rival else lanes.leader, 0, active)
        copy(highest, lanes.rival_index if is_rival else lanes.leader_index, 0, active)


@Substep
def _mark_leader(lanes: Lanes, ranking: int, _: int) -> None:
    """Flag each trial's first-ranked arm, and copy the other arms' values for ranking the rest."""
    active, leaders, marks = lanes.active, lanes.leader, lanes.is_leading[ranking]
    values = lanes.indices if ranking == by.INDEX else lanes.means
    with_others = active if lanes.k > 1 else 0
    for arm in range(lanes.n):
        start = arm * lanes.stride
        for lane in range(active):
            marks[start + lane] = 1.0 if leaders[lane] == arm else 0.0
        for lane in range(with_others):
            lanes.spare[start + lane] = math.nan if leaders[lane] == arm else values[start + lane]
    copy(leaders, lanes.leading_arms[ranking], 0, with_others)


@Substep
def _hide_rivals(lanes: Lanes, ranking: int, _: int) -> None:
    values, marks, active = lanes.leader_rows[RIVAL_ROW], lanes.is_leading[ranking], lanes.active
    for start in range(0, lanes.n * lanes.stride, lanes.stride):
        for entry in range(start, start + active):
            values[entry] = math.nan if marks[entry] else values[entry]


@Substep
def find_gaussian_costs(lanes: Lanes, _a: int, _b: int) -> None:
    """Compute, in each trial, the leading arm's log-likelihood ratio against each Gaussian arm."""
    stride, active, epsilon, costs = lanes.stride, lanes.active, lanes.epsilon, block_of(np.float64)
    n_a, mean_a, v_a = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    for lane in range(active):
        a = place(lanes, lanes.leader[lane], lane)
        n_a[lane], mean_a[lane], v_a[lane] = lanes.pulls[a], lanes.means[a], lanes.sds[a] ** 2
    for start in range(0, lanes.n * stride, stride):
        for lane in range(active):
            n_b, v_b = lanes.pulls[start + lane], lanes.sds[start + lane] ** 2
            lead = mean_a[lane] - lanes.means[start + lane] + epsilon
            costs[lane] = divergences.gaussian_cost(n_a[lane], v_a[lane], n_b, v_b, lead)
        copy(costs, lanes.leader_rows[COST_ROW], start, active)


@Substep
def find_bounded_costs(lanes: Lanes, _a: int, _b: int) -> None:
    """Compute, in each trial, the leading arm's log-likelihood ratio against each bounded arm."""
    stride, active, worst, per_span = lanes.stride, lanes.active, lanes.worst, lanes.per_span
    pulls, means, leaders = lanes.pulls, lanes.means, lanes.leader
    epsilon = lanes.epsilon * per_span
    n_a, p_a, x = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    n_b, p_b, costs = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    for lane in range(active):
        a = place(lanes, leaders[lane], lane)
        n_a[lane], p_a[lane] = pulls[a], as_chance(means[a], worst, per_span)
    for arm in range(lanes.n - 1):
        for lane in range(active):
            b, skipped = arm * stride + lane, arm >= leaders[lane]
            pulls_here, mean_here = pulls[b], means[b]
            pulls_next, mean_next = pulls[b + stride], means[b + stride]
            n_b[lane] = pulls_next if skipped else pulls_here
            p_b[lane] = as_chance(mean_next if skipped else mean_here, worst, per_span)
        divergences.fill_cheapest_means(n_a, p_a, n_b, p_b, epsilon, x, active)
        for lane in range(active):
            cost = divergences.cost_at(x[lane], n_a[lane], p_a[lane], n_b[lane], p_b[lane], epsilon)
            x[lane], costs[lane] = cost if arm < leaders[lane] else costs[lane], cost
            interleave()
        copy(x, lanes.leader_rows[COST_ROW], arm * stride, active)
    copy(costs, lanes.leader_rows[COST_ROW], (lanes.n - 1) * stride, active)


@Substep
def update_glr(lanes: Lanes, rank: int, _: int) -> None:
    """Update the least log-likelihood ratio of a top-k arm against the rest. Rank k - 1 resets."""
    n, stride, active, least = lanes.n, lanes.stride, lanes.active, block_of(np.float64)
    costs, in_top = lanes.leader_rows[COST_ROW], lanes.is_leading[by.MEAN]
    for lane in range(active):
        least[lane] = math.inf if rank == lanes.k - 1 else lanes.glr[lane]
    for first in range(0, n, _ARMS_A_PASS):
        for lane in range(active):
            lowest = least[lane]
            for step in range(_ARMS_A_PASS):
                entry = min(first + step, n - 1) * stride + lane
                cost = costs[entry] + (0.0 if in_top[entry] == 0 else math.inf)
                lowest = cost if cost < lowest else lowest
            least[lane] = lowest
    copy(least, lanes.glr, 0, active)


@Substep
def find_optimal_shares(lanes: Lanes, _a: int, _b: int) -> None:
    """Compute each arm's optimal share of pulls in each trial. Tied best arms split them all."""
    n, stride, active = lanes.n, lanes.stride, lanes.active
    means, ratios = lanes.means, lanes.ratios
    best, total, tied = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    for lane in range(active):
        best[lane] = means[place(lanes, lanes.leader[lane], lane)]
        tied[lane] = total[lane] = 0.0
    for start in range(0, n * stride, stride):
        for lane in range(active):
            tied[lane] += 1.0 if means[start + lane] == best[lane] else 0.0
            ratios[start + lane] = ratios[start + lane] or 1.0
    table = intrinsics.array_at(lanes.columns[0], (_COLUMNS, lanes.length))
    going = block_of(np.float64)
    problems = Problems(_ROWS, n, stride, lanes.gaussian != 0, 0.0, lanes.worst, lanes.per_span)
    for first in range(0, active, _GROUP):  # Each starts from its last step's answer.
        leaders = intrinsics.array_at(lanes.leader, (active,))[first : first + _GROUP]
        for i in range(leaders.size):
            going[i] = tied[first + i] == 1
        solve(table, problems, first, leaders, going[: leaders.size], going[:0], _TOLERANCE)
    for start in range(0, n * stride, stride):
        for lane in range(active):
            share = ratios[start + lane] if tied[lane] == 1 else 0.0
            lanes.shares[start + lane] = share = 1.0 if means[start + lane] == best[lane] else share
            total[lane] += share
    for start in range(0, n * stride, stride):
        for lane in range(active):
            lanes.shares[start + lane] /= total[lane]
