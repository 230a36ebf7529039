"""Reads a table with a column for each arm, and a pull in each cell."""

import warnings
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.types import Array, Flags, Floats
from fastbandit.tables.columns import COUNTERS, SPREADS, TIMES
from fastbandit.tables.layout import last_word, normalised
from fastbandit.tables.numbers import Kind, is_number
from fastbandit.tables.table import Table
from fastbandit.tables.totals import drop_totals, is_summary_name

_ROW_NAMES = {*COUNTERS, *TIMES, "item", "question", "task", "example", "sample", "unnamed0"}


class WideTable(NamedTuple):
    """The cells that are rewards, with a row for each row and a column for each arm."""

    rewards: Floats
    present: Flags
    names: list[str]
    labels: list[int]
    """The table's columns that are no arms."""


def read_wide(table: Table, row_names: str | None, bounded: bool = False) -> WideTable:
    """Find the arms' columns, and read them. `row_names` is a column that is no arm.

    `bounded` says that the user gave the rewards' range, which ids would not keep to.
    """
    used = set(table.used_columns)
    given = [] if row_names is None else [table.named(row_names)]
    others = given + [at for at in table.used_columns if at not in given and _is_no_arm(table, at)]
    others += _spreads(table, others)
    columns = [at for at in table.used_columns if at not in others]
    if not columns:
        raise ValueError(f"{table.name} has no column of rewards; {table.listing()}")
    _refuse_numbers_as_header(table)
    empty = [at for at, title in enumerate(table.header) if title and at not in used]
    if empty:
        warnings.warn(f"{table.name}: left out {table.called(*empty)}, as empty", stacklevel=3)
    options = table.options
    present = np.column_stack(
        [~table.columns[at].missing | options.blank_is_zero for at in columns]
    )
    rewards = np.column_stack([
        table.numbers(at, Kind.REAL, rows) for at, rows in zip(columns, present.T, strict=True)
    ])  # fmt: skip
    rows = drop_totals(table, others[0] if others else None, list(rewards.T), row_is_a_pull=True)
    rewards, present = rewards[rows], present[rows]
    are_arms = ~_summary_columns(table, columns, rewards)
    columns = [at for at, is_arm in zip(columns, are_arms, strict=True) if is_arm]
    rewards, present = rewards[:, are_arms], present[:, are_arms]
    if not bounded:
        _refuse_ids(table, columns, rewards)
    table.note_reading(len(columns), {"rewards": columns, "no arm": others})
    return WideTable(rewards, present, [table.header[at] for at in columns], others)


def _is_no_arm(table: Table, at: int) -> bool:
    """Whether a column holds text, or is named as labelling the rows."""
    cells, title = table.columns[at], table.header[at]
    word = last_word(title)
    if at < table.label_columns or at in table.filtered_by:
        return True
    if normalised(title) in _ROW_NAMES or word in {"id", "idx", "index"}:
        return True
    return bool(2 * cells.mapped(is_number).sum() <= (~cells.missing).sum())


def _refuse_numbers_as_header(table: Table) -> None:
    titles = [table.header[at] for at in table.used_columns]
    counted = [[str(first + at) for at in range(len(titles))] for first in (0, 1)]
    if table.is_file and all(map(is_number, titles)) and titles not in counted:
        raise ValueError(
            f"the first row of {table.name} has only numbers. Add a header that names the arms; "
            "or if these do, add a first column called row"
        )


def _spreads(table: Table, left_out: list[int]) -> list[int]:
    """Beside "loss", a "loss_min" and a "loss_max" are no arms. But "qwen_max" alone may be one."""
    names = set(map(normalised, table.header))
    stems = {
        at: stem
        for at, title in enumerate(table.header)
        if at not in left_out
        and last_word(title) in SPREADS
        and (stem := normalised(title).removesuffix(last_word(title))) in names - {""}
    }
    for at, stem in stems.items():
        if last_word(table.header[at]) in {"min", "max"} and {stem + "min", stem + "max"} - names:
            raise ValueError(
                f"in {table.name}, {table.called(at)} could be an arm, or the extreme of another "
                "column; if it is an arm, rename it, and otherwise give it as --name-column (in "
                "Python, name_column=)"
            )
    return list(stems)


def _refuse_ids(table: Table, columns: list[int], rewards: Floats) -> None:
    """Whole numbers that count the rows, or go far beyond all other columns, may be ids."""
    heights = np.abs(rewards).max(axis=0)
    for place, column in enumerate(rewards.T):
        counts_rows = column.size > 2 and (np.diff(column) == 1).all()
        stands_out = place == heights.argmax() and heights.size > 1 and column.size > 1
        stands_out = stands_out and heights[place] > 2 * max(np.sort(heights)[-2], 1)
        if (counts_rows or stands_out) and not (column % 1).any():
            raise ValueError(
                f"in {table.name}, {table.called(columns[place])} could label the rows. If so, "
                "give it as --name-column; if it is an arm, give the rewards' range with --bounds "
                "(in Python, name_column= or bounds=)"
            )


def _summary_columns(table: Table, columns: list[int], rewards: Floats) -> Array:
    """The columns that are the sum or the mean of the others."""
    whole, others = rewards.sum(axis=1, keepdims=True), max(len(columns) - 1, 1)
    adds_up = np.isclose(2 * rewards, whole).all(axis=0) & (others > 1)
    averages = np.isclose(rewards, (whole - rewards) / others, atol=0.0051).all(axis=0)
    called_so = np.array([is_summary_name(table.header[at]) for at in columns])
    stands_out = rewards.max(axis=0) > np.sort(rewards.max(axis=0))[-min(2, len(columns))]
    found: Array = (adds_up & (called_so | stands_out)) | (averages & called_so & (others > 1))
    for at, is_found in zip(
        np.array(columns)[found | called_so], found[found | called_so], strict=True
    ):
        fate = (
            "sums up the others, and was left out"
            if is_found
            else "was kept as an arm, though it is named like a summary"
        )
        warnings.warn(f"{table.name}: the column {table.called(at)} {fate}", stacklevel=4)
    return found
