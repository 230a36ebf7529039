"""Tables in which a row is an arm's total so far, and how to tell them from tables of new pulls."""

import warnings

import numpy as np

from fastbandit.experiment.logs import NEW_ROWS_HINT
from fastbandit.experiment.replay import Replay
from fastbandit.experiment.result_tables import ResultTable
from fastbandit.experiment.state import ExperimentState
from fastbandit.experiment.store import Rewards
from fastbandit.kernels.runtime.types import Counts, Flags, Floats
from fastbandit.tables.names import is_time

LABEL_PREFIX = "totals-"

_HINT = "If each row is an arm's total so far, add --running-totals"
_TELLING_GROWTH = 1.5  # A second total is about twice the first, and a second day about the same.


def _told_so_far(state: ExperimentState, replay: Replay) -> tuple[Counts, Floats]:
    (pulls, sums), told = replay.totals(), state.told(replay)[0]
    pulls[told.arms] += told.pulls
    sums[told.arms] += told.sums
    earlier_pulls, earlier_sums = state.settings.earlier or (0, 0.0)
    return pulls - earlier_pulls, sums - earlier_sums


def _are_possible(results: ResultTable, pulls: Floats, sums: Floats, size: Floats) -> Flags:
    """Whether so many further pulls could have added so much to sums of this size."""
    possible: Flags = np.abs(results.rewards.clipped(sums, pulls) - sums) <= 1e-9 * np.abs(size)
    return possible & (pulls >= 0) & ((pulls > 0) | (np.abs(sums) <= 1e-9 * np.abs(size)))


def increase(state: ExperimentState, replay: Replay, results: ResultTable) -> Rewards:
    """What the table's totals have beyond all that has been told since the experiment began."""
    table = results.table
    if results.row_is_a_pull:
        arms, pulls, sums = results.merged()
    else:  # An arm's row with the most pulls is its latest.
        order = np.lexsort((results.sums, results.pulls, results.arms))
        latest = np.zeros(order.size, dtype=bool)
        latest[order[np.diff(results.arms[order], append=-1) != 0]] = True
        arms, pulls, sums = results.merged(latest)
    before_pulls, before_sums = (column[arms] for column in _told_so_far(state, replay))
    for at in np.flatnonzero(pulls < before_pulls)[:1]:
        raise ValueError(
            f"{table.name} has {pulls[at]:,} pull(s) of {state.roster.call(arms[at])}, but "
            f"{before_pulls[at]:,} have been told, so it cannot hold the latest running totals"
        )
    more_pulls, more_sums = pulls - before_pulls, sums - before_sums
    possible = _are_possible(results, more_pulls.astype(float), more_sums, sums)
    for arm in arms[~possible][:1]:
        warnings.warn(
            f"{table.name}: the sum of {state.roster.call(arm)} has changed by more than its new "
            f"pulls explain. {np.count_nonzero(~possible):,} such arm(s) wait for further pulls",
            stacklevel=2,
        )
    new = possible & (more_pulls > 0)
    return Rewards(
        arms[new],
        more_pulls[new].astype(np.int64),
        results.rewards.clipped(more_sums, more_pulls)[new],
    )


def check_for_totals(
    state: ExperimentState, replay: Replay, results: ResultTable, rows: Flags, follows_counts: bool
) -> None:
    """Refuse new rows that look like running totals, and warn of those that merely could be."""
    table = results.table
    if results.row_is_a_pull or results.round_at is not None:
        return
    if state.store.labels_from(LABEL_PREFIX):
        raise ValueError(
            f"running totals were handed in before {table.name}. {_HINT}. {NEW_ROWS_HINT}"
        )
    order = np.flatnonzero(rows)[np.argsort(results.arms[rows], kind="stable")]
    arms, pulls, sums = results.arms[order], results.pulls[order], results.sums[order]
    is_first = np.diff(arms, prepend=-1) != 0
    told_pulls, told_sums = (own[arms] * follows_counts for own in _told_so_far(state, replay))
    before = np.where(is_first, told_pulls, np.roll(pulls, 1))
    gains = sums - np.where(is_first, told_sums, np.roll(sums, 1))
    later = before > 0
    if (
        pulls[later].sum() <= before[later].sum()
        or not _are_possible(results, pulls - before, gains, sums).all()
    ):
        return

    owed, told = np.zeros(state.settings.n), np.bincount(arms, pulls, state.settings.n)
    owed[replay.open_round().arms] = state.owed(replay, state.told(replay)[0])
    if (told[arms] == owed[arms]).all() and is_first.all():
        return  # It answers the request exactly.
    at = int((later & (pulls > before)).argmax())
    problem = (
        f"{table.name} could hold running totals: {state.roster.call(arms[at])} has "
        f"{pulls[at]:,.0f} pull(s) on {table.place(order[at])}, after {before[at]:,.0f}"
    )
    fills_the_round = (
        owed[arms].all() and (pulls >= owed[arms]).all() and (pulls - before < owed[arms]).any()
    )
    if (
        pulls[later].sum() >= _TELLING_GROWTH * before[later].sum()
        and not (fills_the_round and not state.told(replay)[1])
        and not any(map(is_time, table.header))
    ):
        raise ValueError(f"{problem}. {_HINT}. {NEW_ROWS_HINT}")
    warnings.warn(
        f"{problem}. Its rows were counted as further pulls. If they are totals, retract the batch "
        "and add --running-totals; if not, --new-rows silences this",
        stacklevel=2,
    )
