"""Reads a table of results: a filled-in sheet, counts for each arm, or a row for each pull."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fastbandit.experiment.ledger import Ledger
from fastbandit.experiment.roster import Roster
from fastbandit.experiment.store import NOTHING, Told
from fastbandit.kernels.runtime.types import Counts, Flags, Floats
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.reporting.text import shielded
from fastbandit.statistics.rewards import Binary, RewardModel
from fastbandit.tables.columns import ColumnNames, find_shape, refuse_second_outcome
from fastbandit.tables.names import find_names, refuse_mixed_rows, refuse_rounded_ids
from fastbandit.tables.numbers import Kind, is_number
from fastbandit.tables.running_totals import CountSeries
from fastbandit.tables.table import ReadOptions, Table, TableSource
from fastbandit.tables.totals import drop_totals

SHEET_COLUMNS = ["round", "sheet", "arm_index", "name", "pulls", "sum"]
SHEET_NAME = re.compile(r"(v\d+)-([0-9a-f]{6})-\d+")


@dataclass(frozen=True)
class ResultTable:
    """A table's rows that have a result."""

    table: Table
    roster: Roster
    rewards: RewardModel
    arms: Counts
    totals: Totals
    """Like `arms`, with an entry for each row."""
    row_is_a_pull: bool
    number_columns: list[int]
    arm_columns: list[int]
    round_at: int | None
    sheet_at: int | None
    """The column that names our sheet, if this is one."""

    def merged(self, rows: Flags | Counts | slice = slice(None)) -> Told:
        """These rows, added up for each arm. Only the totals must be possible."""
        arms, places = np.unique(self.arms[rows], return_inverse=True)
        pulls, sums = (np.bincount(places, column[rows]).astype(float) for column in self.totals)
        if fault := self.rewards.impossible_sum(sums, pulls):
            row = np.arange(self.arms.size)[rows][(places == fault[0]).argmax()]
            raise self.table.error(row, self.number_columns[0], f"the sum {fault[1]}")
        return self.roster.merged(arms, pulls, sums, self.rewards)

    def _series(self) -> CountSeries:
        pulls, sums = self.totals
        can_fall = getattr(self.rewards, "low", -1) < 0
        counts = [pulls] if can_fall else [pulls, sums]
        return CountSeries(self.table, self.arms, self.arm_columns[-1], counts)

    def refuse_running_totals(self, if_so: str) -> None:
        """Ask about counts that may each be an arm's total so far."""
        if not self.row_is_a_pull and self.sheet_at is None:
            self._series().refuse_if_they_could_be_totals(if_so)

    def latest(self) -> Flags:
        """Each arm's last row, where the rows are running totals."""
        return np.ones(self.arms.size, bool) if self.row_is_a_pull else self._series().latest()

    def tell(
        self,
        ledger: Ledger,
        round: int,
        label: str | None,
        rows: Flags | Counts | slice = slice(None),
    ) -> str:
        """Record these rows as one batch, and return its label."""
        rows = np.arange(self.arms.size)[rows]
        return ledger.tell(round, self.merged(rows), label, self.merged_before(round, rows))

    def merged_before(self, round: int, rows: Counts) -> Told:
        """Those of these rows that say they are from an earlier round, added up."""
        rounds = self.rounds[rows]
        earlier = rows[(rounds > 0) & (rounds < round)]
        return self.merged(earlier) if earlier.size else NOTHING

    @property
    def rounds(self) -> Floats:
        """Each row's round, or 0 if the table does not say."""
        if self.round_at is None:
            return np.zeros(self.arms.size)
        return self.table.numbers(self.round_at, Kind.COUNT)

    def round_for(
        self,
        ledger: Ledger,
        given: int | None,
        label: str | None,
        rows: Counts | slice = slice(None),
    ) -> int:
        """The round to tell it in: the one given, its own, that of its label, or the open one."""
        with ledger.facts() as facts:
            rounds, open_round = self.rounds[rows], facts.round
            if not facts.outcome.terms.takes_any_pulls and (rounds != rounds[0]).any():
                row = np.arange(self.arms.size)[rows][(rounds != rounds[0]).argmax()]
                problem = "a file must hold new results for one round only"
                raise self.table.error(row, self.round_at or 0, problem)
            stated = int(rounds.max())
            if given is not None and stated not in {0, given}:
                raise ValueError(f"{self.table.name} is for round {stated}, not round {given}")
            known = ledger.store.find(label) if isinstance(label, str) else None
        return given if given is not None else stated or (known[0] if known else open_round)


def read_results(
    source: TableSource, roster: Roster, rewards: RewardModel, given: ColumnNames,
    options: ReadOptions, id_columns: Iterable[str] = (),
) -> ResultTable:  # fmt: skip
    """Read and check a table. Only our own sheets have rows that wait for their sum."""
    table = Table(source, [*given.expected(), *SHEET_COLUMNS], options)
    shape = find_shape(table, given)
    if shape.mean is not None:
        raise ValueError(
            f"{table.name} needs pulls and sums, or a reward for each pull; {table.listing()}"
        )
    summed, is_log = shape.columns[0], shape.counts is None
    round_at, sheet_at, index_at = (table.like([name]) for name in SHEET_COLUMNS[:3])
    taken = [*shape.columns, *(at for at in (round_at, sheet_at, index_at) if at is not None)]
    if sheet_at is not None and (
        is_log
        or not any(SHEET_NAME.fullmatch(text.strip()) for text in table.columns[sheet_at].texts)
    ):
        sheet_at = None  # The user's own column of that name.
    if (sheet_at is not None or index_at is not None) and not (options.blank_is_zero or is_log):
        table.keep(~table.columns[summed].blank)
        if not len(table):
            raise ValueError(
                f"{table.name} has no results: fill in its column {table.called(summed)}"
            )
    name_at = find_names(table, given.name, shape, taken, needed=index_at is None)
    arm_at = name_at if index_at is None else index_at
    assert arm_at is not None
    by_name = index_at is None and roster.names is not None
    settled = [*taken, name_at, *map(table.named, id_columns)]
    refuse_second_outcome(table, shape, given, settled)
    table.skip_blanks(shape.columns, None)

    # Counts come first: they show which mark groups thousands, which sums may leave open.
    pulls = np.ones(len(table)) if is_log else table.numbers(shape.columns[1], Kind.COUNT)
    sums = table.numbers(summed, Kind.REAL)
    rows = drop_totals(
        table, arm_at, [sums] if is_log else [sums, pulls], row_is_a_pull=is_log,
        is_arm=(lambda text: _named(roster, text) >= 0) if by_name else is_number,
    )  # fmt: skip
    pulls, sums = pulls[rows], sums[rows]
    # Of counts, only an arm's total must be within its range. A fraction shows in any row.
    checked = np.flatnonzero(is_log | (isinstance(rewards, Binary) & (sums % 1 != 0)))
    if fault := rewards.impossible_sum(sums[checked], pulls[checked]):
        raise table.error(checked[fault[0]], summed, f"the sum {fault[1]}")
    arms = arms_in(table, roster, arm_at, by_name)
    if sheet_at is None:
        refuse_mixed_rows(table, arms, settled, is_log)
    if roster.names and index_at is not None and name_at is not None:
        check_names_beside_indices(table, roster, arms, name_at)
    table.note_reading(np.unique(arms).size, {"arms": [arm_at], **shape.roles})
    arm_columns = [at for at in (index_at, name_at) if at is not None]
    return ResultTable(
        table,
        roster,
        rewards,
        arms,
        Totals(pulls, sums),
        is_log,
        shape.columns,
        arm_columns,
        round_at,
        sheet_at,
    )


def arms_in(table: Table, roster: Roster, column: int, by_name: bool) -> Counts:
    """Each row's arm, from a column of names or of indices."""
    cells = table.columns[column]
    if by_name:
        arms = cells.mapped(lambda text: _named(roster, text), np.int64)
    else:
        arms = table.numbers(column, Kind.COUNT).astype(np.int64)
    if (unknown := (arms < 0) | (arms >= roster.n)).any():
        row = int(unknown.argmax())
        refuse_rounded_ids(table, column, cells.codes, cells.texts)
        raise table.error(row, column, f"there is no arm {cells.cell(row)!r:.80}")
    return arms


def check_names_beside_indices(table: Table, roster: Roster, arms: Counts, name_at: int) -> None:
    """The index decides, since spreadsheets rewrite names. But a name must not be another arm's."""
    cells, names = table.columns[name_at], roster.names or ()
    named = cells.mapped(lambda text: _named(roster, text), np.int64)
    for row in np.flatnonzero((named >= 0) & (named != arms)).tolist():
        if (cell := cells.cell(row)) != shielded(name := names[arms[row]]):
            raise table.error(row, name_at, f"arm_index {arms[row]} is {name!r}, not {cell!r}")


def _named(roster: Roster, cell: str) -> int:
    """The arm that a cell names, or -1."""
    tidy = unicodedata.normalize("NFC", cell.strip())
    spellings = cell, cell.removeprefix("'"), tidy, tidy.removeprefix("'")
    return next((roster.index_of[text] for text in spellings if text in roster.index_of), -1)
