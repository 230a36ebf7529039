"""Reads a table in which all arms are scored on the same items, as a wide table or as a log."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from shlex import quote
from typing import Any

import numpy as np

from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats
from fastbandit.tables import columns
from fastbandit.tables.cells import first_repeat
from fastbandit.tables.layout import list_layout, normalised
from fastbandit.tables.summary_rows import sums_and_pulls
from fastbandit.tables.table import ReadOptions, Table, TableSource, Taken, parts_of, where_hint
from fastbandit.tables.wide import WideTable, open_wide, read_wide, row_label_columns

ITEM_NAMES = ["item", "items", "item id", "question", "question id", "task", "task id", "seed"]
_HOW_TO_SAY = "say which names the items with --item-column (in Python, item_column=)"
_OR_THE_MEAN = 'or take the mean of its rewards with --repeats mean (in Python, repeats="mean")'
_REPEATS = re.compile(
    r"(epoch|rep|repeat|repetition|replicate|run|trial|attempt|seed)(id|idx|index)?"
)
_GROUPS_OF_ITEMS = re.compile(
    r".*(task|subject|dataset|benchmark|subset|split|id|idx|index)(name)?"
)
_ARMS_OF_AN_ITEM = 1.5  # The least mean number of arms per item that suggests shared items.
_MOST_CELLS_A_ROW = 100  # A log with more gaps than this would fill the memory with them.


def read_item_rewards(
    source: TableSource, options: ReadOptions, wide: bool, bounded: bool
) -> tuple[Table, WideTable]:
    """Read every arm's reward on every shared item, from a wide table or from a log of rewards."""
    if options.number_columns and (wide or not options.reward_column):
        raise ValueError(
            "shared items need a reward for each arm and item: a log with its --reward-column, "
            "or a wide table, in which no column of numbers is named"
        )
    if wide or not (options.reward_column or options.name_column):
        table = open_wide(source, options)
        is_a_log = any(normalised(title) in columns.NUMBER_NAMES for title in table.header)
        if wide or not (is_a_log or _only_other_column(table)):
            return table, _complete(table, read_wide_items(table, bounded, may_be_a_log=not wide))
    table = Table(source, options, [*columns.USUAL_NAMES, *ITEM_NAMES])
    return table, _complete(table, _from_log(table))


def _column_of_arms(table: Table) -> int | None:
    """Return the column that names each row's arm: the user's choice, or one named like "model"."""
    if table.options.name_column:
        return table.named(table.options.name_column)
    named = _named_like(table, columns.NAMES_OF_ARMS)
    return named[0] if len(named) == 1 and len(table.columns[named[0]].texts) < len(table) else None


def _only_other_column(table: Table) -> str | None:
    """Return the name of a table's only column besides those naming arms and items, or None."""
    of_items = row_label_columns(table) or _named_like(table, ITEM_NAMES)
    of_arms = _column_of_arms(table)
    others = table.free([of_arms, *of_items])
    is_clear = of_arms is not None and len(of_items) == len(others) == 1
    return table.title(*others) if is_clear else None


def _named_like(table: Table, names: Iterable[str]) -> list[int]:
    """Return the unused columns of a table that have one of these names, and several values."""
    wanted = {*map(normalised, names)}
    return [at for at in table.left_out([]) if normalised(table.header[at]) in wanted]


def read_wide_items(table: Table, bounded: bool, may_be_a_log: bool = False) -> WideTable:
    """Read a table with a column per arm and a row per item. Repeated items need `repeats`."""
    cells = read_wide(table, bounded, may_be_a_log)
    of_arms = {*table.used_columns} - {*cells.labels}
    if table.options.repeats:
        item_at = find_items(table, of_arms)
        items = columns.grouped(table, item_at)[0]
        refuse_different_items(table, item_at, items, None, of_arms)
        means, present = _means_by_item(items[:, None], np.arange(len(cells.names)), *cells[:2])
        return cells._replace(rewards=means, present=present)
    # A task often has many questions, so its column may repeat.
    names = {*map(normalised, ITEM_NAMES)} - {"task"}
    named_so = [at for at in cells.labels if normalised(table.header[at]) in names]
    for at in cells.labels[:1] if table.options.item_column else named_so:
        if at not in table.added_up and (repeat := first_repeat(table.columns[at].codes)):
            refuse_different_items(table, at, table.columns[at].codes, None, of_arms)
            raise table.error(
                repeat[0], at,
                f"this item is on {table.place(repeat[1])} too. Keep one row for each item with "
                f"--where, {_OR_THE_MEAN}. If each row is another item, add "
                f"{where_hint(table.title(at))}",
            )  # fmt: skip
    return cells


def _means_by_item(
    items: Array, arms: Array, rewards: Floats, present: Any
) -> tuple[Floats, Flags]:
    """Return the mean reward for each item and arm, and a mask of the pairs that have a reward."""
    sums, counts = np.zeros((2, items.max() + 1, arms.max() + 1))
    np.add.at(sums, (items, arms), rewards)
    np.add.at(counts, (items, arms), present)
    return sums / np.maximum(counts, 1), counts > 0


def refuse_different_items(
    table: Table, item_at: int, items: Array, arms: Counts | None, taken: Taken
) -> None:
    """Refuse rows that share an arm and an item, if another column shows that they may differ.

    Ids often start again in each task. To average such rows would weight the items wrongly.
    `arms` has each row's arm, or is None for a wide table.
    """
    others = table.left_out([item_at, *taken])
    of_repeats = [at for at in others if _REPEATS.fullmatch(normalised(table.header[at]))]
    pairs = items if arms is None else items * (arms.max() + 1) + arms
    keys = columns.joint_codes(pairs, (table.columns[at] for at in of_repeats))
    distinct = np.unique(keys).size
    for at in others if distinct < len(table) else ():
        column, other = table.columns[at], table.title(at)
        finer = columns.joint_codes(keys, [column]).max() + 1
        is_named_so = _GROUPS_OF_ITEMS.fullmatch(normalised(other))
        if arms is None or (arms == arms[0]).all():
            may_name_items = is_named_so and finer > distinct
        else:  # An item comes under several arms, but a call's own id or output does not.
            joined = columns.joint_codes(items, [column])
            arms_each = np.unique(joined * (arms.max() + 1) + arms).size / (joined.max() + 1)
            separates = finer == len(table) or (is_named_so and finer > distinct)
            may_name_items = separates and arms_each >= _ARMS_OF_AN_ITEM
        if not may_name_items:
            continue
        parts = parts_of(table.options.item_column or table.title(item_at))
        both = [*parts, other] if at > item_at else [other, *parts]
        flags = " ".join(f"--item-column {quote(part)}" for part in both)
        raise ValueError(
            f"in {table.name}, rows with the same {table.called(item_at)} differ in {other!r}, "
            f"such as {column.texts[0]!r:.40}. If they are different items, add {flags} (in "
            f"Python, item_column={both!r}). If they are different arms, add that column to "
            "name_column. To keep one of its values, use where. If they are repeats of one item, "
            f"take their mean with repeats, and add {where_hint(other)}"
        )


def find_items(table: Table, taken: Taken) -> int:
    """Return a table's column of items: the one given, one named like "item", or the only other."""
    found = table.like(ITEM_NAMES, table.options.item_column, _HOW_TO_SAY)
    if found is None and len(left := table.left_out(taken)) == 1:
        return left[0]
    if found is None or found in taken:
        raise ValueError(
            f"cannot tell the items of {table.name} apart: {table.listing()}; {_HOW_TO_SAY}"
        )
    return found


def read_item_labels(source: TableSource, arms: Collection[str], options: ReadOptions) -> list[str]:
    """Read the distinct item ids from a list, or from a table with a row per arm and item."""
    table = Table(source, options, [*ITEM_NAMES, "id"], list_layout)
    item_at = find_items(table, [])
    items, labels = columns.grouped(table, item_at)
    others = table.left_out([item_at])
    of_arms = [at for at in others if any(text.strip() in arms for text in table.columns[at].texts)]
    of_arms += {*others} & {*_named_like(table, columns.NAMES_OF_ARMS)}
    cells = columns.joint_codes(items, (table.columns[at] for at in of_arms))
    rows = columns.joint_codes(cells, (table.columns[at] for at in others))
    if rows.max() > cells.max() and item_at not in table.added_up:
        raise ValueError(
            f"in {table.name}, rows that differ have the same {table.called(item_at)}, so it may "
            f"not tell the items apart: {table.listing()}; {_HOW_TO_SAY}. If such rows are one "
            f"item, add {where_hint(table.title(item_at))}"
        )
    return labels


def _from_log(table: Table) -> WideTable:
    if not table.options.reward_column:
        table.options = replace(table.options, reward_column=_only_other_column(table))
    shape = columns.find_shape(table)
    if shape.reward is None:
        raise ValueError(
            f"{table.name} needs a reward for each arm and item; {table.listing()}. Name its "
            "column with --reward-column (in Python, reward_column=)"
        )
    item_at = table.like(ITEM_NAMES, table.options.item_column, _HOW_TO_SAY)
    name_at = _column_of_arms(table)
    if name_at is None:
        name_at = columns.find_names(table, shape, [shape.reward, item_at], needed=True)
    item_at = find_items(table, [shape.reward, name_at])
    columns.refuse_second_outcome(table, shape, [shape.reward, name_at, item_at])
    table.skip_blanks([shape.reward], name_at)
    rewards, _ = sums_and_pulls(table, shape, name_at, any_sums=True)
    arms, names = columns.grouped(table, name_at)
    items, labels = columns.grouped(table, item_at)
    columns.refuse_mixed_rows(table, arms, [shape.reward, name_at, item_at], is_log=True)
    if len(names) * len(labels) > _MOST_CELLS_A_ROW * len(table):
        raise ValueError(
            f"the arms of {table.name} do not share their items: it has {len(table):,} rows for "
            f"{len(names):,} arms and {len(labels):,} values of {table.called(item_at)}"
        )
    if repeat := first_repeat(items * len(names) + arms):
        refuse_different_items(table, item_at, items, arms, [shape.reward, name_at])
    if repeat and not table.options.repeats:
        raise table.error(
            row := repeat[0], item_at,
            f"{names[arms[row]]!r} has been scored on {labels[items[row]]!r} before. Keep one row "
            f"for each arm and item with --where (in Python, where=), {_OR_THE_MEAN}",
        )  # fmt: skip
    means, present = _means_by_item(items, arms, rewards, 1)
    table.note_reading(len(names), {"names": [name_at], "items": [item_at], **shape.roles})
    return WideTable(means, present | table.options.blank_is_zero, names, [item_at])


def _complete(table: Table, cells: WideTable) -> WideTable:
    """Raise if an arm lacks a reward on an item, or drop such items if `skip_blank` is set."""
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
