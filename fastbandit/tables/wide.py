"""Reads a table with a column for each arm, and a pull in each cell."""

import warnings

import numpy as np

from fastbandit.kernels.runtime.types import Array, Counts, Floats
from fastbandit.tables.layout import normalised
from fastbandit.tables.numbers import Kind, is_number
from fastbandit.tables.table import BLANK_HINT, Table
from fastbandit.tables.totals import drop_totals, is_summary_name

_ROW_NAMES = {"", "id", "index", "row", "item", "question", "task", "example", "sample", "seed"}
_ROW_NAMES |= {"trial", "run", "day", "date", "time", "unnamed0"}


def read_pulls(table: Table, row_names: str | None) -> tuple[Counts, Floats, list[str]]:
    """Each pull's arm and reward, and the arms' names. `row_names` is a column that is no arm."""
    given = [table.named(row_names)] if row_names else []
    others = given + [at for at in table.used_columns if at not in given and _names_rows(table, at)]
    columns = [at for at in table.used_columns if at not in others]
    if not columns:
        raise ValueError(f"{table.name} has no column of rewards; {table.listing()}")
    present = np.column_stack([~table.columns[at].blank | table.blank_is_zero for at in columns])
    rewards = np.column_stack([
        table.numbers(at, Kind.REAL, rows) for at, rows in zip(columns, present.T, strict=True)
    ])  # fmt: skip
    rows = drop_totals(table, others[0] if others else None, list(rewards.T), row_is_a_pull=True)
    rewards, present = rewards[rows], present[rows]
    are_arms = ~_summary_columns(table, columns, rewards)
    columns = [at for at, is_arm in zip(columns, are_arms, strict=True) if is_arm]
    rewards, present = rewards[:, are_arms], present[:, are_arms]
    if not present.all():
        warnings.warn(
            f"{table.name}: {np.count_nonzero(~present):,} blank cell(s) were not counted as "
            f"pulls. {BLANK_HINT}",
            stacklevel=3,
        )
    table.note_reading(len(columns), {"rewards": columns, "no arm": others})
    return np.nonzero(present)[1], rewards[present], [table.header[at] for at in columns]


def _names_rows(table: Table, at: int) -> bool:
    """Whether a column holds text, or numbers the rows, as its name or its steady rise shows."""
    texts = [text.strip() for text in table.columns[at].texts if text.strip()]
    name = normalised(table.header[at])
    if name in _ROW_NAMES or name.removesuffix("id") in _ROW_NAMES:
        return True
    cells = table.columns[at]
    if 2 * np.count_nonzero(cells.mapped(is_number)) <= np.count_nonzero(~cells.blank):
        return True
    numbers = [int(text) for text in texts if text.isdecimal() and len(text) < 20]
    return at == 0 and len(numbers) >= max(len(table) - 1, 3) and numbers == sorted(numbers)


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
