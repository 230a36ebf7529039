"""Reads a table in which all arms share their items: a wide one, or a log."""

from collections.abc import Collection
from shlex import quote

import numpy as np

from fastbandit.tables.columns import (
    NAMES_OF_ARMS,
    NUMBER_NAMES,
    ColumnNames,
    find_shape,
    refuse_second_outcome,
)
from fastbandit.tables.layout import list_layout, normalised, wide_layout
from fastbandit.tables.names import find_names, grouped, joint_codes, refuse_mixed_rows
from fastbandit.tables.numbers import Kind
from fastbandit.tables.summary_rows import drop_totals
from fastbandit.tables.table import ANY_VALUE, ReadOptions, Table, TableSource
from fastbandit.tables.wide import WideTable, is_no_arm, read_wide

ITEM_NAMES = ["item", "items", "item id", "question", "question id", "task", "task id", "seed"]
_HOW_TO_SAY = "say which names the items with --item-column (in Python, item_column=)"
_MOST_CELLS_A_ROW = 100  # A log with more gaps than this would fill the memory with them.


def read_item_rewards(
    source: TableSource, given: ColumnNames, item_column: str | None, wide: bool, bounded: bool,
    options: ReadOptions,
) -> tuple[Table, WideTable]:  # fmt: skip
    """Every arm's reward on every item. It is a log if a column of rewards is named or obvious."""
    if given != ColumnNames(given.name, reward=given.reward) or (wide and given.reward):
        raise ValueError(
            "shared items need a reward for each arm and item: a log with its --reward-column, "
            "or a wide table, in which no column of numbers is named"
        )
    if wide or not (given.reward or given.name):
        table = Table(source, (), options, wide_layout)
        if wide or {*map(normalised, table.header)}.isdisjoint(map(normalised, NUMBER_NAMES)):
            if not wide:
                _refuse_a_log(table, item_column)
            return table, _complete(
                table, read_wide_items(table, item_column or given.name, bounded)
            )
    table = Table(source, [*given.expected(), *ITEM_NAMES, item_column or ""], options)
    return table, _complete(table, _from_log(table, given, item_column))


def _refuse_a_log(table: Table, item_column: str | None) -> None:
    """In a wide table each row is another item. In a log, the labels repeat."""
    given = [] if item_column is None else [table.named(item_column)]
    arms = [at for at in table.used_columns if at not in given and not is_no_arm(table, at)]
    if len(arms) < 2 or any(
        len(table.columns[at].texts) < len(table) for at in table.left_out(arms)
    ):
        raise ValueError(
            f"{table.name} may be a log: {table.listing()}. If so, name its columns with "
            "--name-column, --item-column and --reward-column. If each arm has a column, add "
            "--wide (in Python, name_column= and so on, or wide=True)"
        )


def read_wide_items(table: Table, item_column: str | None, bounded: bool) -> WideTable:
    """As `read_wide`, but an item that has two rows, as for two epochs, is refused."""
    cells = read_wide(table, item_column, bounded)
    named_so = {*map(normalised, ITEM_NAMES)} - {"task"}  # A task often has many questions.
    for at in cells.labels[:1] if item_column else cells.labels:
        column, is_of_items = table.columns[at], normalised(table.header[at]) in named_so
        if (
            (item_column or is_of_items)
            and at not in table.added_up
            and len(column.texts) < len(table)
        ):
            row, title = int((column.codes != np.arange(len(table))).argmax()), table.title(at)
            raise table.error(
                row, at,
                f"this item is on {table.place(column.codes[row])} too. Keep one row for each item "
                f"with --where. If each row is another item, add --where {quote(f'{title}=*')} (in "
                f"Python, where={ {title: ANY_VALUE}!r})",
            )  # fmt: skip
    return cells


def find_items(table: Table, given: str | None, taken: list[int | None]) -> int:
    """The column that names the items: the one given, one named so, or the only one left."""
    found = table.named(given) if given else table.like(ITEM_NAMES, _HOW_TO_SAY)
    if found is None and len(left := table.left_out(taken)) == 1:
        return left[0]
    if found is None or found in taken:
        raise ValueError(
            f"cannot tell the items of {table.name} apart: {table.listing()}; {_HOW_TO_SAY}"
        )
    return found


def read_item_labels(
    source: TableSource, column: str | None, arms: Collection[str], options: ReadOptions
) -> list[str]:
    """The items in a table's column, or in a bare list. Each may come once for each arm."""
    table = Table(source, [*ITEM_NAMES, "id", column or "id"], options, list_layout)
    item_at = find_items(table, column, [])
    items, labels = grouped(table, item_at)
    others = table.left_out([item_at])
    of_arms = [at for at in others if any(text.strip() in arms for text in table.columns[at].texts)]
    of_arms += [at for at in others if normalised(table.header[at]) in NAMES_OF_ARMS]
    cells = joint_codes(items, (table.columns[at] for at in of_arms))
    rows = joint_codes(cells, (table.columns[at] for at in others))
    if rows.max() > cells.max() and item_at not in table.added_up:
        raise ValueError(
            f"in {table.name}, rows that differ have the same {table.called(item_at)}, so it may "
            f"not tell the items apart: {table.listing()}; {_HOW_TO_SAY}. If such rows are one "
            f"item, add --where {quote(f'{table.title(item_at)}={ANY_VALUE}')}"
        )
    assert labels is not None
    return labels


def _from_log(table: Table, given: ColumnNames, item_column: str | None) -> WideTable:
    shape = find_shape(table, given)
    if shape.reward is None:
        raise ValueError(
            f"{table.name} needs a reward for each arm and item; {table.listing()}. Name its "
            "column with --reward-column (in Python, reward_column=)"
        )
    item_at = table.named(item_column) if item_column else table.like(ITEM_NAMES, _HOW_TO_SAY)
    taken = [shape.reward] if item_at is None else [shape.reward, item_at]
    name_at = find_names(table, given.name, shape, taken, needed=True)
    item_at = find_items(table, item_column, [shape.reward, name_at])
    refuse_second_outcome(table, shape, given, [shape.reward, name_at, item_at])
    table.skip_blanks([shape.reward], name_at)
    rewards = table.numbers(shape.reward, Kind.REAL)
    rewards = rewards[drop_totals(table, name_at, [rewards], row_is_a_pull=True)]
    (arms, names), (items, labels) = grouped(table, name_at), grouped(table, item_at)
    assert names is not None and labels is not None  # noqa: PT018
    refuse_mixed_rows(table, arms, [shape.reward, name_at, item_at], is_log=True)
    if len(names) * len(labels) > _MOST_CELLS_A_ROW * len(table):
        raise ValueError(
            f"the arms of {table.name} do not share their items: it has {len(table):,} rows for "
            f"{len(names):,} arms and {len(labels):,} values of {table.called(item_at)}"
        )
    first_rows = np.unique(items * len(names) + arms, return_index=True)[1]
    if first_rows.size < len(table):
        row = int(np.setdiff1d(np.arange(len(table)), first_rows)[0])
        raise table.error(
            row, item_at,
            f"{names[arms[row]]!r} has been scored on {labels[items[row]]!r} before. Keep one row "
            "for each arm and item, as with --where (in Python, where=)",
        )  # fmt: skip
    cells = np.zeros((len(labels), len(names)))
    present = np.full(cells.shape, table.options.blank_is_zero)
    cells[items, arms], present[items, arms] = rewards, True
    assert name_at is not None
    table.note_reading(len(names), {"names": [name_at], "items": [item_at], **shape.roles})
    return WideTable(cells, present, names, [item_at])


def _complete(table: Table, cells: WideTable) -> WideTable:
    """Refuse missing cells, unless the user has said to leave out their items."""
    missing = ~cells.present
    whole = ~missing.any(axis=1)
    if whole.all():
        return cells
    if not (table.options.skip_blank and whole.any()):
        worst = missing.sum(axis=0).argmax()
        skip = "add --skip-blank to leave those items out; " if whole.any() else ""
        raise ValueError(
            f"in {table.name}, {missing.sum():,} reward(s) are missing, on {(~whole).sum():,} of "
            f"{whole.size:,} items. {cells.names[worst]!r} lacks {missing[:, worst].sum():,}. "
            f"Every arm needs every item: {skip}add --blank-is-zero if a missing reward is 0; or "
            "leave arms out (in Python, skip_blank=True or blank_is_zero=True)"
        )
    table.note(f"left out {(~whole).sum():,} of {whole.size:,} items, which some arm lacks.")
    return cells._replace(rewards=cells.rewards[whole], present=cells.present[whole])
