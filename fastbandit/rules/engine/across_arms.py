"""The parts of an algorithm's step for many arms: one trial runs, vectorised over its arms.

Only the values that a pull has changed are recomputed, and tournament trees find the highest. The
journal lists the most recently pulled arms. Each cached value records how many pulls (*changes*) it
reflects, and is then updated for the later arms, or for all if there are too many.

A *row* caches the comparisons of one leading arm with every arm. A few rows are kept, so an arm
that takes the lead again can reuse its own.
"""

import math
from collections.abc import Iterator

import numpy as np

from fastbandit.kernels.runtime.compiler import inline
from fastbandit.kernels.runtime.intrinsics import array_at, block_of, interleave
from fastbandit.kernels.runtime.types import Floats
from fastbandit.kernels.selection import wide_tree
from fastbandit.kernels.selection.wide_tree import ROOT, WIDTH, Tree
from fastbandit.kernels.statistics import divergences
from fastbandit.kernels.statistics.divergences import as_chance
from fastbandit.rules.engine import by, use
from fastbandit.rules.engine.lanes import (
    COST_ROW,
    JOURNAL_SIZE,
    MOST_LANES,
    NOTHING_SEEN,
    RIVAL_ROW,
    Lanes,
    copy,
    first_tie_word,
    tie_to_take,
)
from fastbandit.rules.engine.substeps import INDEX_PHASE, RIVAL_PHASE, Call, Substep, ask_rule

_ARMS_IN_THE_TIME_OF_ONE = 16  # In a pass over all of them.
_MOST_WORK_OF_A_TREE = 1 << 18  # So that a loop takes several steps before it returns to Python.


@inline
def note_pull(lanes: Lanes, arm: int) -> None:
    """Add an arm to the journal of recently pulled arms."""
    lanes.journal[lanes.changes & (JOURNAL_SIZE - 1)] = arm
    lanes.changes += 1


@inline
def changed_arm(lanes: Lanes, change: int) -> int:
    """Return the arm of the pull numbered `change`, from the circular log of recent pulls."""
    return lanes.journal[change & (JOURNAL_SIZE - 1)]


@inline
def is_far_behind(lanes: Lanes, seen: int) -> bool:
    """Return whether a cache that reflects `seen` pulls must be rebuilt, and not just updated."""
    return lanes.changes - seen > min(lanes.n // _ARMS_IN_THE_TIME_OF_ONE + 2, JOURNAL_SIZE)


@inline
def take_row(lanes: Lanes, kind: int, rest: float) -> tuple[Floats, int]:
    """Return the leading arm's cached comparisons with all arms, and how many pulls they reflect.

    The caller must update them. The cache's key is the leading arm's pulls, its mean, and `rest`:
    whatever else the values depend on. A new entry replaces the least recently used one.
    """
    leader, seen = lanes.leader[0], lanes.row_seen[kind]
    pulls, mean, row = lanes.pulls[leader], lanes.means[leader], lanes.row_of_arm[kind][leader]
    if not _is_for(lanes, kind, row, pulls, mean, rest):
        for other in range(lanes.rows):
            if _is_for(lanes, kind, other, pulls, mean, rest):
                row = other
                break
            row = other if seen[other] < seen[row] else row
        else:
            lanes.row_pulls[kind][row], lanes.row_mean[kind][row] = pulls, mean
            lanes.row_rest[kind][row], seen[row] = rest, NOTHING_SEEN
        lanes.row_of_arm[kind][leader] = row
    before, seen[row], lanes.current_row[kind] = seen[row], lanes.changes, 2 * row + kind
    return lanes.leader_rows[2 * row + kind], before


@inline
def _is_for(lanes: Lanes, kind: int, row: int, pulls: float, mean: float, rest: float) -> bool:
    has_totals = (lanes.row_pulls[kind][row] == pulls) & (lanes.row_mean[kind][row] == mean)
    return has_totals & (lanes.row_rest[kind][row] == rest)


def find_leading(ranking: int, marked: int) -> Iterator[Call]:
    """Yield the calls that find the arm ranked first, by mean or index, and the top `marked`."""
    yield _pick_leader, ranking, 0
    if marked:
        yield _mark_leader, ranking, marked
    if marked > 1:
        yield _pick_others, ranking, marked


def find_rival(rank: int, outside: int) -> Iterator[Call]:
    """Yield the calls that find the leading arm's challenger, outside a ranking's top k."""
    yield _find_rival, rank, outside


@inline
def tree_of(lanes: Lanes, ranking: int, column: Floats, sign: float) -> Tree:
    """Return the tournament tree that finds the arm with the highest sign * value in `column`."""
    leaves = array_at(column, ((lanes.n + WIDTH - 1) & -WIDTH,))
    highest = array_at(lanes.tree_highest[ranking], (lanes.length,))
    return Tree(leaves, sign, highest, lanes.tree_ties[ranking], lanes.first_parent)


@inline
def catch_up(lanes: Lanes, ranking: int, tree: Tree) -> None:
    """Update a tournament tree's inner nodes for the arms pulled since its last use."""
    seen, changes = lanes.tree_seen[ranking], lanes.changes
    if is_far_behind(lanes, seen):
        wide_tree.build(tree)
        lanes.work += min(lanes.n, _MOST_WORK_OF_A_TREE)
    else:
        for change in range(seen, changes):
            wide_tree.update(tree, changed_arm(lanes, change))
    lanes.tree_seen[ranking] = changes


@inline
def catch_up_on_row(lanes: Lanes, ranking: int, tree: Tree, outside: int, is_steady: bool) -> None:
    """Update the tournament tree that picks the leading arm's challenger from outside the top k.

    It is rebuilt unless it `is_steady` and the leading arm and its pulls are unchanged.
    """
    name = int(lanes.pulls[lanes.leader[0]]) * lanes.n + lanes.leader[0]
    if not is_steady or name != lanes.tree_leader[ranking]:
        lanes.tree_seen[ranking] = NOTHING_SEEN
    lanes.tree_leader[ranking] = name
    count, hidden = 0 if outside == by.NOTHING else lanes.k, lanes.leading_arms[outside]
    for rank in range(count):
        arm = np.uint64(hidden[rank])
        lanes.spare[rank], tree.values[arm] = tree.values[arm], math.nan
    catch_up(lanes, ranking, tree)
    for rank in range(count):
        tree.values[np.uint64(hidden[rank])] = lanes.spare[rank]


@inline
def draw_winner(lanes: Lanes, lane: int, ranking: int, rank: int, tree: Tree) -> int:
    """Return the arm with the highest value in `tree`, breaking ties uniformly at random."""
    n, tied, skipped = lanes.n, wide_tree.tied_at(tree, ROOT), 0
    if tied > 1:
        index = first_tie_word(ranking) + lanes.round[lane] * n + rank
        skipped = tie_to_take(lanes.stream[lane], index, float(tied))
    return int(min(wide_tree.winner(tree, skipped), n - 1))


@inline
def _ask_about_changes(lanes: Lanes, phase: int, seen: int) -> None:
    if is_far_behind(lanes, seen):
        ask_rule(lanes, phase, 0, lanes.n)
        return
    for change in range(seen, lanes.changes):
        arm = changed_arm(lanes, change)
        if not ask_rule(lanes, phase, arm, arm + 1):
            return


@Substep
def find_indices(lanes: Lanes, _a: int, _b: int) -> None:
    """Recompute the algorithm's `index`, which ranks arms, where its value may have changed."""
    seen = lanes.indices_seen
    if not lanes.uses & use.LOCAL_INDEX:
        seen = lanes.tree_seen[by.INDEX] = NOTHING_SEEN
    lanes.indices_seen = lanes.changes
    _ask_about_changes(lanes, INDEX_PHASE, seen)


@Substep
def _pick_leader(lanes: Lanes, ranking: int, _: int) -> None:
    tree = tree_of(lanes, ranking, lanes.indices if ranking == by.INDEX else lanes.means, 1.0)
    catch_up(lanes, ranking, tree)
    lanes.leader[0] = draw_winner(lanes, 0, ranking, 0, tree)
    lanes.leader_index[0] = tree.highest[ROOT]


@Substep
def _mark_leader(lanes: Lanes, ranking: int, count: int) -> None:
    listed, marks = lanes.leading_arms[ranking], lanes.is_leading[ranking]
    for rank in range(count):
        marks[listed[rank]] = 0.0
    listed[0], marks[lanes.leader[0]] = lanes.leader[0], 1.0


@Substep
def _pick_others(lanes: Lanes, ranking: int, count: int) -> None:
    tree = tree_of(lanes, ranking, lanes.indices if ranking == by.INDEX else lanes.means, 1.0)
    listed, aside = lanes.leading_arms[ranking], lanes.spare
    for rank in range(1, count):
        arm = listed[rank - 1]
        aside[rank - 1], tree.values[arm] = tree.values[arm], math.nan
        wide_tree.update(tree, arm)
        listed[rank] = draw_winner(lanes, 0, ranking, rank, tree)
        lanes.is_leading[ranking][listed[rank]] = 1.0
    for rank in range(count - 1):
        tree.values[listed[rank]] = aside[rank]
        wide_tree.update(tree, listed[rank])


@Substep
def _find_rival(lanes: Lanes, rank: int, outside: int) -> None:
    is_local = lanes.uses & use.LOCAL_RIVAL_INDEX != 0
    if is_local:
        row, seen = take_row(lanes, RIVAL_ROW, float(lanes.leader[0]))
    else:
        row, seen = lanes.leader_rows[lanes.current_row[RIVAL_ROW]], NOTHING_SEEN
    _ask_about_changes(lanes, RIVAL_PHASE, seen)
    tree = tree_of(lanes, by.RIVAL_INDEX, row, 1.0)
    is_steady = is_local and outside == by.NOTHING
    catch_up_on_row(lanes, by.RIVAL_INDEX, tree, outside, is_steady)
    lanes.rival[0] = draw_winner(lanes, 0, by.RIVAL_INDEX, rank, tree)
    lanes.rival_index[0] = tree.highest[ROOT]


@Substep
def find_gaussian_costs(lanes: Lanes, _a: int, _b: int) -> None:
    """Update the leading arm's cached log-likelihood ratio against each Gaussian arm."""
    pulls, means, sds, leader = lanes.pulls, lanes.means, lanes.sds, lanes.leader[0]
    n_a, mean_a, v_a, epsilon = pulls[leader], means[leader], sds[leader] ** 2, lanes.epsilon
    costs, seen = take_row(lanes, COST_ROW, sds[leader])
    if is_far_behind(lanes, seen):
        for b in range(lanes.n):
            lead = mean_a - means[b] + epsilon
            costs[b] = divergences.gaussian_cost(n_a, v_a, pulls[b], sds[b] * sds[b], lead)
        return
    for change in range(seen, lanes.changes):
        b = changed_arm(lanes, change)
        lead = mean_a - means[b] + epsilon
        costs[b] = divergences.gaussian_cost(n_a, v_a, pulls[b], sds[b] * sds[b], lead)


@Substep
def find_bounded_costs(lanes: Lanes, _a: int, _b: int) -> None:
    """Update the leading arm's cached log-likelihood ratio against each bounded arm."""
    worst, per_span, leader = lanes.worst, lanes.per_span, lanes.leader[0]
    pulls_a, chance_a = lanes.pulls[leader], as_chance(lanes.means[leader], worst, per_span)
    (costs, seen), epsilon = take_row(lanes, COST_ROW, 0.0), lanes.epsilon * per_span
    if not is_far_behind(lanes, seen):
        for change in range(seen, lanes.changes):
            b = changed_arm(lanes, change)
            chance = as_chance(lanes.means[b], worst, per_span)
            costs[b] = divergences.pair_cost(pulls_a, chance_a, lanes.pulls[b], chance, epsilon)
        return
    n_a, p_a, x = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    n_b, p_b = block_of(np.float64), block_of(np.float64)
    for i in range(MOST_LANES):
        n_a[i], p_a[i] = pulls_a, chance_a
    for start in range(0, lanes.n, MOST_LANES):
        size = min(lanes.n - start, MOST_LANES)
        for i in range(size):
            n_b[i] = lanes.pulls[start + i]
            p_b[i] = as_chance(lanes.means[start + i], worst, per_span)
        divergences.fill_cheapest_means(n_a, p_a, n_b, p_b, epsilon, x, size)
        for i in range(size):
            x[i] = divergences.cost_at(x[i], pulls_a, chance_a, n_b[i], p_b[i], epsilon)
            interleave()
        copy(x, costs, start, size)


@Substep
def update_glr(lanes: Lanes, rank: int, _: int) -> None:
    """Update the least log-likelihood ratio of a top-k arm against the rest. Rank k - 1 resets."""
    tree = tree_of(lanes, by.COST, lanes.leader_rows[lanes.current_row[COST_ROW]], -1.0)
    catch_up_on_row(lanes, by.COST, tree, by.MEAN, lanes.k == 1)
    so_far = math.inf if rank == lanes.k - 1 else lanes.glr[0]
    lanes.glr[0] = min(so_far, -tree.highest[ROOT])
