"""Reads rewards on shared items: a filled-in sheet, or a log with a row for each arm and item."""

import numpy as np

from fastbandit.experiment.intake.result_tables import (
    SHEET_NAME,
    arms_in,
    check_names_beside_indices,
)
from fastbandit.experiment.items import ItemList, Scored
from fastbandit.experiment.ledger import Ledger
from fastbandit.kernels.runtime.types import Counts
from fastbandit.tables.columns import ColumnNames, find_shape, refuse_second_outcome
from fastbandit.tables.items import ITEM_NAMES, find_items
from fastbandit.tables.names import find_names, refuse_mixed_rows
from fastbandit.tables.numbers import Kind
from fastbandit.tables.table import ReadOptions, Table, TableSource

ITEM_SHEET_COLUMNS = ["round", "sheet", "arm_index", "item_index", "name", "item", "reward"]


def read_scored(
    source: TableSource, ledger: Ledger, given: ColumnNames, item_column: str | None,
    options: ReadOptions,
) -> Scored:  # fmt: skip
    """Read and check a table. A pair that comes twice with one reward counts once."""
    roster, items, rewards = ledger.roster, ledger.items, ledger.settings.rewards
    assert items is not None
    table = Table(source, [*given.expected(), *ITEM_SHEET_COLUMNS, *ITEM_NAMES], options)
    shape = find_shape(table, given)
    if shape.reward is None:
        raise ValueError(
            f"{table.name} needs a name, an item and a reward in each row; {table.listing()}"
        )
    ours = [table.like([name]) for name in ITEM_SHEET_COLUMNS[:4]]
    _, sheet_at, arm_index_at, item_index_at = ours
    if item_index_at is not None and not options.blank_is_zero:  # A sheet may be filled in parts.
        table.keep(~table.columns[shape.reward].blank)
        if not len(table):
            raise ValueError(f"{table.name} has no results: fill in its column 'reward'")
    _refuse_another_experiments_sheet(table, sheet_at, ledger.settings.token)
    item_at = table.named(item_column) if item_column else table.like(ITEM_NAMES)
    taken = [at for at in (shape.reward, item_at, *ours) if at is not None]
    name_at = find_names(table, given.name, shape, taken, needed=arm_index_at is None)
    if item_index_at is None:
        item_at = find_items(table, item_column, [shape.reward, name_at, *ours])
    refuse_second_outcome(table, shape, given, [*taken, name_at, item_at])
    table.skip_blanks([shape.reward], None)
    values, ones = table.numbers(shape.reward, Kind.REAL), np.ones(len(table))
    if fault := rewards.impossible_sum(values, ones):
        raise table.error(fault[0], shape.reward, f"the reward {fault[1]}")
    arm_at = name_at if arm_index_at is None else arm_index_at
    assert arm_at is not None
    arms = arms_in(table, roster, arm_at, arm_index_at is None and roster.names is not None)
    if roster.names and arm_index_at is not None and name_at is not None:
        check_names_beside_indices(table, roster, arms, name_at)
    refuse_mixed_rows(table, arms, [*taken, name_at, item_at], is_log=True)
    places = _places(table, items, item_at, item_index_at)
    _, firsts, pairs = np.unique(places * roster.n + arms, return_index=True, return_inverse=True)
    if (differs := values != values[firsts][pairs]).any():
        row = int(differs.argmax())
        problem = f"this arm has another reward on this item on {table.place(firsts[pairs[row]])}"
        raise table.error(row, shape.reward, problem)
    return Scored(arms, places, rewards.clipped(values, ones)).take(firsts)


def _refuse_another_experiments_sheet(table: Table, sheet_at: int | None, token: str) -> None:
    if sheet_at is not None:
        for code, text in enumerate(table.columns[sheet_at].texts):
            if (match := SHEET_NAME.fullmatch(text.strip())) and match[2] != token[:6]:
                row = table.columns[sheet_at].first_row(code)
                raise table.error(row, sheet_at, "this experiment wrote no such sheet")


def _places(table: Table, items: ItemList, item_at: int | None, index_at: int | None) -> Counts:
    """An index decides, since spreadsheets rewrite ids. But an id must not be another item's."""
    at = item_at if index_at is None else index_at
    assert at is not None
    named = None if item_at is None else table.columns[item_at].mapped(items.place_of, np.int64)
    places = (
        table.numbers(at, Kind.COUNT).astype(np.int64) if named is None or at != item_at else named
    )
    if (unknown := (places < 0) | (places >= items.count)).any():
        row = int(unknown.argmax())
        raise table.error(row, at, f"there is no item {table.columns[at].cell(row)!r:.80}")
    if named is not None and (others := (named >= 0) & (named != places)).any():
        row = int(others.argmax())
        raise table.error(
            row, at, f"{places[row]} is {items.at(places[[row]])[0]!r:.60}, not this row's item"
        )
    return places
