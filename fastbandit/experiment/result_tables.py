"""Reads a table of results: a filled-in sheet, counts for each arm, or a row for each pull."""

import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbandit.arms.item_list import ItemNames
from fastbandit.arms.known_scores import Scored, read_failed
from fastbandit.experiment.arm_list import NO_PULLS, ArmList, ArmTotals
from fastbandit.experiment.state import ExperimentState
from fastbandit.experiment.store import fingerprint, text_keys
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Words
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.reporting.text import shielded
from fastbandit.statistics.rewards import Binary, RewardModel, reward_model
from fastbandit.tables import columns
from fastbandit.tables.layout import normalised
from fastbandit.tables.numbers import Kind, is_number
from fastbandit.tables.paired import ITEM_NAMES, find_items, refuse_different_items
from fastbandit.tables.summary_rows import CountSeries, sums_and_pulls
from fastbandit.tables.table import ReadOptions, Table, TableSource
from fastbandit.tables.users import columns_of_users, refuse_repeated_users, rewards_by_user

SHEET_COLUMNS = ["round", "sheet", "arm_index", "name", "pulls", "sum"]
ITEM_SHEET_COLUMNS = ["round", "sheet", "arm_index", "item_index", "name", "item", "reward"]
_SHEET_NAME = re.compile(r"(v\d+)-([0-9a-f]{6})-\d+")
_PLAIN_ID = re.compile(r"uuid|(event|pull|row|record|request|impression|log)?id")
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


class CountingFlags(NamedTuple):
    """The flags of the `tell` command that say which rows of a file of results are new."""

    new_rows: bool = False
    running_totals: bool = False
    id_columns: tuple[str, ...] = ()
    since_start: bool = False
    """Whether a file's cumulative counts leave out the data from before the experiment."""


class TableInput(NamedTuple):
    """A table of results, with the arguments of `tell` that say how to read it."""

    source: TableSource
    options: ReadOptions = ReadOptions()
    flags: CountingFlags = CountingFlags()
    round: int | None = None
    label: str | None = None
    bounds: object = None


class Receipt(NamedTuple):
    """What `tell` recorded from a table: the batches' labels, counts of rows, and arms' totals."""

    labels: list[str]
    rows: int
    """The number of the table's rows that this call of `tell` recorded."""
    repeated: int
    """The number of the table's rows that were skipped, as they had been recorded before."""
    counted: ArmTotals
    unasked: int = 0
    """The number of new (arm, item) scores that were stored before any round requested them."""


class ResultTable:
    """A table of an experiment's results, checked and parsed into each row's arm, pulls and sum.

    The columns `ids` identify its rows. In a sheet that the `ask` command wrote, rows whose result
    is still blank are skipped.
    """

    def __init__(
        self, table: Table, arm_list: ArmList, rewards: RewardModel, ids: list[int]
    ) -> None:
        self.table, self.arm_list, self.rewards = table, arm_list, rewards
        shape = columns.find_shape(table)
        if shape.mean is not None:
            raise ValueError(
                f"{table.name} needs pulls and sums, or a reward for each pull; {table.listing()}"
            )
        self.summed_at, self.row_is_a_pull = shape.columns[0], shape.counts is None
        self.round_at, sheet_at, index_at = (table.like([name]) for name in SHEET_COLUMNS[:3])
        self.sheet_at = self._own_sheets(sheet_at, index_at)
        """The index of the column "sheet" if the `ask` command wrote this table, or else None."""
        taken = [*shape.columns, *ids, self.round_at, sheet_at, index_at]
        not_names = [at for at in taken if at not in ids or rewards.items]  # An id may name arms.
        name_at = columns.find_names(table, shape, not_names, needed=index_at is None)
        self.arm_columns = [at for at in (index_at, name_at) if at is not None]
        self.read_columns = [*shape.columns, *self.arm_columns]
        arm_at, settled = self.arm_columns[0], [*taken, name_at]
        columns.refuse_second_outcome(table, shape, settled)
        table.skip_blanks(shape.columns, None)

        index_of = arm_list.index_in_cell if arm_list.names else None
        is_arm = (lambda text: index_of(text) >= 0) if index_of and index_at is None else is_number
        sums, pulls = sums_and_pulls(table, shape, arm_at, any_sums=True, is_arm=is_arm)
        self.totals = Totals(pulls, sums)
        """The pulls and the sum of rewards in each row of the table."""
        self._refuse_impossible_rows()
        names = arm_list.names or range(arm_list.n)
        self.arms = _read_indices(table, "arm", names, index_of, index_at, name_at)
        self.user_columns: list[int] = []
        """The columns of user ids: the one given as `user_column`, or any named like "user_id"."""
        if rewards.items is None:  # An id that takes several columns may repeat a user.
            not_users = [at for at in settled if at not in ids or len(ids) == 1 or at == name_at]
            refuse_repeated_users(table, not_users, None if self.row_is_a_pull else pulls)
            if self.is_by_user or pulls.max() == 1:
                self.user_columns = columns_of_users(table, not_users)
        if self.sheet_at is None:
            are_pulls = self.row_is_a_pull or self.is_by_user
            columns.refuse_mixed_rows(table, self.arms, settled, are_pulls)
        table.note_reading(np.unique(self.arms).size, {"arms": [arm_at], **shape.roles})
        if table.user_at is not None:
            self._reduce_to_users(table.user_at)

    def _own_sheets(self, sheet_at: int | None, index_at: int | None) -> int | None:
        """Drop a sheet's blank rows. Return `sheet_at`, unless that column is the user's own."""
        table = self.table
        if self.row_is_a_pull and table.like(["item_index"]) is None:
            return None
        sheets = [] if sheet_at is None else table.columns[sheet_at].texts
        is_ours = any(_SHEET_NAME.fullmatch(text.strip()) for text in sheets)
        if (is_ours or index_at is not None) and not table.options.blank_is_zero:
            table.keep(~table.columns[self.summed_at].blank)
            if not len(table):
                column = table.called(self.summed_at)
                raise ValueError(f"{table.name} has no results: fill in its column {column}")
        return sheet_at if is_ours else None

    def _refuse_impossible_rows(self) -> None:
        """Check each single reward. Check a sum only for fractions, as the range is for totals."""
        pulls, sums = self.totals
        are_fractions = isinstance(self.rewards, Binary) & (sums % 1 != 0)
        checked = np.flatnonzero(self.row_is_a_pull | are_fractions)
        if fault := self.rewards.impossible_sum(sums[checked], pulls[checked]):
            what = "reward" if self.row_is_a_pull else "sum"
            raise self.table.error(checked[fault[0]], self.summed_at, f"the {what} {fault[1]}")

    def _reduce_to_users(self, user_at: int) -> None:
        """Reduce the table to one pull for each user and arm, with the user's mean reward."""
        table, (pulls, sums), rewards = self.table, self.totals, self.rewards
        if rewards.items is not None or user_at in self.arm_columns:
            raise ValueError("user_column needs another column of arms, and an experiment on pulls")
        if not pulls.any():
            raise ValueError(f"no user in {table.name} has a pull")
        self.arms, means, first_rows = rewards_by_user(table, user_at, self.arms, sums, pulls)
        if isinstance(rewards, Binary) and means.size < pulls.sum():  # Means may be fractions.
            self.rewards = reward_model(self.arm_list.n, bounds=(0, 1), minimize=rewards.minimize)
        table.keep(np.isin(np.arange(len(table)), first_rows))
        self.totals, self.row_is_a_pull = Totals(np.ones(len(table)), means), True
        if fault := self.rewards.impossible_sum(means, self.totals.pulls):
            raise table.error(fault[0], self.summed_at, f"this user's mean {fault[1]}")

    @property
    def is_by_user(self) -> bool:
        """Whether the table was reduced to one row, with a mean reward, for each user and arm."""
        return self.table.user_at is not None

    def merged(self, rows: Flags | Counts | slice = slice(None)) -> ArmTotals:
        """Add up these rows by arm, and raise if an arm's sum is impossible for its pulls."""
        arms, (pulls, sums) = ArmTotals.added_up(self.arms[rows], *self.totals.take(rows))
        if fault := self.rewards.impossible_sum(sums, pulls):
            row = np.arange(self.arms.size)[rows][(self.arms[rows] == arms[fault[0]]).argmax()]
            raise self.table.error(row, self.summed_at, f"the sum {fault[1]}")
        return self.arm_list.merged(arms, pulls, sums, self.rewards)

    def refuse_foreign_sheets(self, token: str) -> None:
        """Refuse rows from a CSV form that another experiment wrote, as its `token` shows."""
        if (at := self.sheet_at) is not None:
            sheets = self.table.columns[at]
            for code, text in enumerate(sheets.texts):
                match = _SHEET_NAME.fullmatch(text.strip())
                if match[2] != token[:6] if match else self.rewards.items is None:
                    problem = "this experiment wrote no such sheet"
                    raise self.table.error(sheets.first_row(code), at, problem)

    def _series(self) -> CountSeries:
        pulls, sums = self.totals
        can_fall = getattr(self.rewards, "low", -1) < 0
        counts = [pulls] if can_fall else [pulls, sums]
        return CountSeries(self.table, self.arms, self.arm_columns[-1], counts)

    def refuse_running_totals(self, if_so: str) -> None:
        """Raise ValueError, with the advice `if_so`, if the table's counts could be cumulative."""
        if not self.row_is_a_pull and self.sheet_at is None:
            self._series().refuse_if_they_could_be_totals(if_so)

    def as_earlier_data(self, running_totals: bool) -> Totals:
        """Return every arm's totals: the sum of its rows, or with `running_totals` its last row."""
        if not running_totals:
            self.refuse_running_totals("add --running-totals")
        rows = self._series().latest() if running_totals and not self.row_is_a_pull else slice(None)
        return self.merged(rows).of_every_arm(self.arm_list.n)

    def merged_before(self, round: int, rows: Counts) -> ArmTotals:
        """Add up, by arm, those of `rows` whose column "round" is earlier than `round`."""
        rounds = self.rounds[rows]
        earlier = rows[(rounds > 0) & (rounds < round)]
        return self.merged(earlier) if earlier.size else NO_PULLS

    @property
    def rounds(self) -> Floats:
        """Each row's round number, from the table's column "round", or 0 if there is none."""
        if self.round_at is None:
            return np.zeros(self.arms.size)
        return self.table.numbers(self.round_at, Kind.COUNT)

    def description(self) -> dict[str, Any]:
        """Return what identifies the table: its digest, file time, path and column names."""
        table, path = self.table, Path(self.table.name)
        return {
            "digest": fingerprint(0, self.merged()),
            "written": path.stat().st_mtime_ns if table.is_file else None,
            "path": hashlib.sha256(bytes(path.resolve())).hexdigest() if table.is_file else None,
            "header": sorted(map(normalised, table.header)),
        }

    def _unread_columns(self) -> list[int]:
        return sorted({*self.table.used_columns} - {*self.read_columns, *self.user_columns})

    def time_keys(self) -> Words:
        """Return a digest of each distinct time, date or round number in the table."""
        table, unread = self.table, self._unread_columns()
        times = [table.columns[at] for at in unread if columns.holds_times(table, at)]
        keys = [text_keys(column.take(~column.blank).texts) for column in times]
        return np.unique(np.concatenate([np.empty(0, np.uint64), *keys]))

    def plain_id_column(self) -> list[str]:
        """Return the name of a log's one column of pull ids, like "event_id", in a list, or []."""
        table, arms = self.table, np.unique(self.arms).size
        found = [
            table.header[at]
            for at in self._unread_columns()
            if _PLAIN_ID.fullmatch(normalised(table.header[at]))
            and len(table.columns[at].texts) > arms
        ]
        return found if self.row_is_a_pull and len(found) == 1 else []

    def id_keys(self, names: Sequence[str]) -> Words:
        """Return a 64-bit digest of each row's id, made from its cells in the columns `names`."""
        table, keys = self.table, np.zeros(self.arms.size, dtype=np.uint64)
        for at in map(table.named, sorted(names)):
            column = table.columns[at]
            if column.blank.any():
                raise table.error(int(column.blank.argmax()), at, "the id is missing")
            columns.refuse_rounded_ids(table, at, column.codes, column.texts)
            keys = keys * _MIXER + text_keys(column.texts)[column.codes]
        return keys


def read_pulls(given: TableInput, arm_list: ArmList, rewards: RewardModel) -> ResultTable:
    """Read a table of an experiment's independent pulls, which may be a sheet that `ask` wrote."""
    table = Table(given.source, given.options, [*columns.USUAL_NAMES, *SHEET_COLUMNS])
    return ResultTable(table, arm_list, rewards, [*map(table.named, given.flags.id_columns)])


def read_scores(given: TableInput, state: ExperimentState, items: ItemNames) -> Scored:
    """Read a table of arms' rewards on items. An exact repeat of a score counts once."""
    usual_names = [*columns.USUAL_NAMES, *ITEM_SHEET_COLUMNS, *ITEM_NAMES]
    table, settings = Table(given.source, given.options, usual_names), state.settings
    index_at = table.like(["item_index"])
    item_at = table.like(ITEM_NAMES, given.options.item_column)
    of_items = [at for at in (index_at, item_at) if at is not None]
    results = ResultTable(table, state.arm_list, settings.rewards, of_items)
    if not results.row_is_a_pull:
        raise ValueError(
            f"{table.name} needs a name, an item and a reward in each row; {table.listing()}"
        )
    results.refuse_foreign_sheets(settings.token)
    read = [*results.read_columns, results.round_at, results.sheet_at]
    if not of_items:
        of_items = [item_at := find_items(table, read)]
    labels = items.labels or range(items.count)
    places = _read_indices(table, "item", labels, items.place_of, index_at, item_at)
    ones, rewards = results.totals
    rewards = settings.rewards.clipped(rewards, ones)
    scored = Scored(results.arms, places, rewards, read_failed(table))
    if given.options.repeats:
        refuse_different_items(table, of_items[0], places, results.arms, [*read, *of_items])
        return scored.means_of_repeats()
    return scored.once_each(table, results.summed_at, np.arange(len(table)))


def _read_indices(
    table: Table, of: str, names: Sequence[object], index_of: Callable[[str], int] | None,
    index_at: int | None, name_at: int | None,
) -> Counts:  # fmt: skip
    """Return each row's index among the `names` of arms or items, or refuse a cell that is none.

    `index_of` maps a cell to an index or to -1, and is None if indices serve as names. A column of
    indices decides, as spreadsheets rewrite names. But a name must not be that of another index.
    """
    at = name_at if index_at is None else index_at
    assert at is not None
    cells = table.columns[at]
    by_name = index_of if index_at is None else None
    found = cells.mapped(by_name, np.int64) if by_name else table.numbers(at, Kind.COUNT)
    if (unknown := (found < 0) | (found >= len(names))).any():
        row = int(unknown.argmax())
        columns.refuse_rounded_ids(table, at, cells.codes, cells.texts)
        raise table.error(row, at, f"there is no {of} {cells.cell(row)!r:.80}")
    indices = found.astype(np.int64, copy=False)
    if index_of and index_at is not None and name_at is not None:
        named = table.columns[name_at].mapped(index_of, np.int64)
        for row in np.flatnonzero((named >= 0) & (named != indices)).tolist():
            cell, name = table.columns[name_at].cell(row), names[indices[row]]
            if cell != shielded(str(name)):
                problem = f"{of}_index {indices[row]} is {name!r:.80}, not {cell!r:.80}"
                raise table.error(row, name_at, problem)
    return indices
