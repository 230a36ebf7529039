"""Finds the highest arms in trees, which follow the changes."""

import math
from collections.abc import Iterator

import numpy as np

from fastbandit.kernels.runtime.compiler import inline
from fastbandit.kernels.runtime.intrinsics import row_of_wholes, row_slice
from fastbandit.kernels.selection import wide_tree
from fastbandit.kernels.selection.wide_tree import ROOT, WIDTH, Tree
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.across_arms.changes import changed_arm, is_far_behind, take_row
from fastbandit.rules.engine.lanes import Lanes
from fastbandit.rules.engine.stages import Call, Stage, ask_rule
from fastbandit.rules.engine.ties import first_tie_word, tie_to_take


def find_leading(ranking: int, marked: int) -> Iterator[Call]:
    """Find the leader by mean or by index, and mark and list the first so many arms."""
    yield _pick_leader, ranking, 0
    if marked:
        yield _mark_leader, ranking, marked
    if marked > 1:
        yield _pick_others, ranking, marked


def find_rival(rank: int, outside: int) -> Iterator[Call]:
    """Find the rival of the leader at this rank, `outside` the first k of a ranking, if any."""
    yield _find_rival, rank, outside


@inline
def tree_of(lanes: Lanes, ranking: int, column: int, sign: float) -> Tree:
    """A ranking's tree, over a column."""
    columns, leaves = lanes.columns, (lanes.counts[at.SETTINGS, at.N] + WIDTH - 1) & -WIDTH
    return Tree(
        row_slice(columns, column, 0, leaves), sign,
        row_slice(columns, at.HIGHEST + ranking, 0, columns.shape[1]),
        row_of_wholes(columns, at.TREE_TIES + ranking, 0, columns.shape[1]),
        lanes.counts[at.SETTINGS, at.FIRST_PARENT],
    )  # fmt: skip


@inline
def catch_up(lanes: Lanes, ranking: int, tree: Tree) -> None:
    """Bring a tree up to date, once its leaves are."""
    counts = lanes.counts
    seen, changes = counts[at.SETTINGS, at.TREE_SEEN + ranking], counts[at.SETTINGS, at.CHANGES]
    if is_far_behind(lanes, seen):
        wide_tree.build(tree)
        counts[at.SETTINGS, at.WORK] += counts[at.SETTINGS, at.N]
    else:
        for change in range(seen, changes):
            wide_tree.update(tree, changed_arm(lanes, change))
    counts[at.SETTINGS, at.TREE_SEEN + ranking] = changes


@inline
def catch_up_on_row(lanes: Lanes, ranking: int, tree: Tree, outside: int, is_steady: bool) -> None:
    """As `catch_up`, for the leader's row, without the first k arms of the ranking `outside`.

    The tree is built anew unless it `is_steady`, and the leader's totals are those of last time.
    """
    counts, leader = lanes.counts, lanes.counts[at.LEADER, 0]
    name = int(lanes.columns[at.PULLS, np.uint64(leader)]) * counts[at.SETTINGS, at.N] + leader
    if not is_steady or name != counts[at.SETTINGS, at.TREE_LEADER + ranking]:
        counts[at.SETTINGS, at.TREE_SEEN + ranking] = at.NOTHING_SEEN
    counts[at.SETTINGS, at.TREE_LEADER + ranking] = name
    count = 0 if outside == at.NO_RANKING else counts[at.SETTINGS, at.K]
    hidden = row_of_wholes(lanes.columns, at.TOP_ARMS + outside, 0, count)
    aside = row_slice(lanes.columns, at.SPARE, 0, count)
    for rank in range(count):
        arm = np.uint64(hidden[rank])
        aside[rank], tree.values[arm] = tree.values[arm], math.nan
    catch_up(lanes, ranking, tree)
    for rank in range(count):
        tree.values[np.uint64(hidden[rank])] = aside[rank]


@inline
def draw_winner(lanes: Lanes, lane: int, ranking: int, rank: int, tree: Tree) -> int:
    """One of the arms with the highest value."""
    counts, tied, skipped = lanes.counts, wide_tree.tied_at(tree, ROOT), 0
    n = counts[at.SETTINGS, at.N]
    if tied > 1:
        index = first_tie_word(ranking) + counts[at.ROUND, lane] * n + rank
        skipped = tie_to_take(counts[at.STREAM, lane], index, float(tied))
    return int(min(wide_tree.winner(tree, skipped), n - 1))


@inline
def _ask_about_changes(lanes: Lanes, phase: int, seen: int) -> None:
    if is_far_behind(lanes, seen):
        ask_rule(lanes, phase, 0, lanes.counts[at.SETTINGS, at.N])
        return
    for change in range(seen, lanes.counts[at.SETTINGS, at.CHANGES]):
        arm = changed_arm(lanes, change)
        if not ask_rule(lanes, phase, arm, arm + 1):
            return


@Stage
def find_indices(lanes: Lanes, _a: int, _b: int) -> None:
    """Bring `INDICES` up to date."""
    counts = lanes.counts
    seen = counts[at.SETTINGS, at.INDICES_SEEN]
    if not counts[at.SETTINGS, at.USES] & at.HAS_LOCAL_INDEX:
        seen = counts[at.SETTINGS, at.TREE_SEEN + at.BY_INDEX] = at.NOTHING_SEEN
    counts[at.SETTINGS, at.INDICES_SEEN] = counts[at.SETTINGS, at.CHANGES]
    _ask_about_changes(lanes, at.INDEX_PHASE, seen)


@Stage
def _pick_leader(lanes: Lanes, ranking: int, _: int) -> None:
    tree = tree_of(lanes, ranking, at.INDICES if ranking == at.BY_INDEX else at.MEANS, 1.0)
    catch_up(lanes, ranking, tree)
    lanes.counts[at.LEADER, 0] = draw_winner(lanes, 0, ranking, 0, tree)
    lanes.numbers[at.LEADER_INDEX, 0] = tree.highest[ROOT]


@Stage
def _mark_leader(lanes: Lanes, ranking: int, count: int) -> None:
    """Start a ranking's marks and list anew."""
    listed = row_of_wholes(lanes.columns, at.TOP_ARMS + ranking, 0, count)
    for rank in range(count):
        lanes.columns[at.IN_TOP + ranking, np.uint64(listed[rank])] = 0.0
    listed[0] = lanes.counts[at.LEADER, 0]
    lanes.columns[at.IN_TOP + ranking, np.uint64(listed[0])] = 1.0


@Stage
def _pick_others(lanes: Lanes, ranking: int, count: int) -> None:
    """Each arm on the list stands aside while the next is picked."""
    tree = tree_of(lanes, ranking, at.INDICES if ranking == at.BY_INDEX else at.MEANS, 1.0)
    listed = row_of_wholes(lanes.columns, at.TOP_ARMS + ranking, 0, count)
    aside = row_slice(lanes.columns, at.SPARE, 0, count)
    for rank in range(1, count):
        arm = listed[rank - 1]
        aside[rank - 1], tree.values[arm] = tree.values[arm], math.nan
        wide_tree.update(tree, arm)
        listed[rank] = draw_winner(lanes, 0, ranking, rank, tree)
        lanes.columns[at.IN_TOP + ranking, listed[rank]] = 1.0
    for rank in range(count - 1):
        tree.values[listed[rank]] = aside[rank]
        wide_tree.update(tree, listed[rank])


@Stage
def _find_rival(lanes: Lanes, rank: int, outside: int) -> None:
    counts, row, seen = lanes.counts, 0, at.NOTHING_SEEN
    is_local = counts[at.SETTINGS, at.USES] & at.HAS_LOCAL_RIVAL_INDEX != 0
    if is_local:
        row, seen = take_row(lanes, at.RIVAL_KEYS, float(counts[at.LEADER, 0]))
    column = counts[at.SETTINGS, at.RIVAL_COLUMN] = at.FIRST_ROW + 2 * row + 1
    _ask_about_changes(lanes, at.RIVAL_PHASE, seen)
    tree = tree_of(lanes, at.BY_RIVAL_INDEX, column, 1.0)
    is_steady = is_local and outside == at.NO_RANKING
    catch_up_on_row(lanes, at.BY_RIVAL_INDEX, tree, outside, is_steady)
    counts[at.RIVAL, 0] = draw_winner(lanes, 0, at.BY_RIVAL_INDEX, rank, tree)
    lanes.numbers[at.RIVAL_INDEX, 0] = tree.highest[ROOT]
