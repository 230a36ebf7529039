"""Reads a wide table: one with a column for each arm, and one pull's reward in each cell."""

import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.types import Flags, Floats
from fastbandit.tables.columns import COUNTERS, NAMES_OF_ARMS, SPREADS, TIMES, joint_codes
from fastbandit.tables.layout import last_word, normalised, table_layout
from fastbandit.tables.numbers import Kind, is_number, rough_value
from fastbandit.tables.summary_rows import drop_row_of_means, drop_totals, summary_columns
from fastbandit.tables.table import GRADES_HINT, ReadOptions, Table, TableSource

_ROW_NAMES = {*COUNTERS, *TIMES, "item", "question", "task", "example", "sample", "unnamed0"}
_FAILURE = re.compile(r"error|exception|time(d )?out", re.IGNORECASE)
_HOW_TO_SAY = "list the arms' columns with --arm-columns (in Python, arm_columns=)"


class WideTable(NamedTuple):
    """Rewards with a column for each arm, and a mask of the cells in which one is `present`."""

    rewards: Floats
    present: Flags
    names: list[str]
    labels: list[int]
    """The indices of the source table's columns that are not arms, such as its row labels."""


def open_wide(source: TableSource, options: ReadOptions) -> Table:
    """Open a table with a column for each arm, in which `name_column` labels rows, not arms."""
    options = replace(options, item_column=options.item_column or options.name_column)
    return Table(source, options, options.arm_columns or (), partial(table_layout, is_wide=True))


def row_label_columns(table: Table) -> list[int]:
    """Return a list with the column that the user named as labelling the rows, or an empty list."""
    return [table.named(table.options.item_column)] if table.options.item_column else []


def read_wide(table: Table, bounded: bool = False, may_be_a_log: bool = False) -> WideTable:
    """Find which columns of a wide table are arms, and read their rewards.

    `bounded` says that the user gave the rewards' range, so no column is suspected of being ids.
    `may_be_a_log` says that the user has not called the table wide.
    """
    given, chosen = row_label_columns(table), table.options.arm_columns
    for at in table.used_columns:
        if at not in given and not _labels_rows(table, at):
            table.grade(at)
    if may_be_a_log:
        _refuse_a_log(table, given)
    columns = _columns_of_numbers(table, given) if chosen is None else [*map(table.named, chosen)]
    if not columns:
        raise ValueError(f"{table.name} has no column of rewards; {table.listing()}. {GRADES_HINT}")
    labels = given + sorted({*table.used_columns} - {*columns, *given})
    if chosen is not None:  # The column that names the rows comes first.
        labels.sort(key=lambda at: at not in given and not _is_no_arm(table, at))
    rewards, present = _rewards_in(table, columns, labels[0] if labels else None)
    if chosen is None:
        are_arms = ~summary_columns(table, columns, rewards)
        columns = [at for at, is_arm in zip(columns, are_arms, strict=True) if is_arm]
        if not are_arms.all():
            rewards, present = rewards[:, are_arms], present[:, are_arms]
        _refuse_rows_of_arms(table, labels[len(given) :], len(columns))
        _refuse_failed_arms(table, labels[len(given) :], rewards)
        if not bounded:
            _refuse_ids(table, columns, labels, rewards)
        if not table.options.grades:
            _refuse_two_kinds(table, columns, rewards, bounded)
    table.note_reading(len(columns), {"rewards": columns, "no arm": labels})
    return WideTable(rewards, present, [table.header[at] for at in columns], labels)


def _refuse_a_log(table: Table, given: list[int]) -> None:
    """Refuse to read a table as one column per arm if it may instead have one row per reward."""
    arms = [at for at in table.used_columns if at not in given and not _is_no_arm(table, at)]
    labels = [table.columns[at] for at in table.left_out(arms)]
    labels = [] if given and table.options.repeats and len(labels) <= 2 else labels
    if len(arms) == 1 or (arms and any(len(column.texts) < len(table) for column in labels)):
        raise ValueError(
            f"{table.name} may be a log: {table.listing()}. If so, name its columns with "
            "--name-column, --item-column and --reward-column. If each arm has a column, add "
            "--wide (in Python, name_column= and so on, or wide=True)"
        )


def _columns_of_numbers(table: Table, given: list[int]) -> list[int]:
    used = table.used_columns
    others = {*given, *(at for at in used if _is_no_arm(table, at))}
    others.update(_spreads(table, others))
    _refuse_numbers_as_header(table)
    if empty := sorted({at for at, title in enumerate(table.header) if title}.difference(used)):
        table.warn(f"left out {table.called(*empty)}, as empty")
    return [at for at in used if at not in others]


def _rewards_in(table: Table, columns: list[int], label_at: int | None) -> tuple[Floats, Flags]:
    """Return these columns' numbers and a mask of those present, without any summary rows."""
    present = np.array([~table.columns[at].missing | table.options.blank_is_zero for at in columns])
    rewards = np.empty(present.shape)
    for column, at, rows in zip(rewards, columns, present, strict=True):
        column[:] = table.numbers(at, Kind.REAL, rows)
    if not (rows := drop_row_of_means(table, label_at, rewards.T, present.T)).all():
        rewards, present = rewards[:, rows], present[:, rows]
    if not (rows := drop_totals(table, label_at, list(rewards), row_is_a_pull=True)).all():
        rewards, present = rewards[:, rows], present[:, rows]
    return rewards.T, present.T


def _is_no_arm(table: Table, at: int) -> bool:
    """Whether a wide table's column is not an arm: it is mostly text, or is named like an id."""
    cells = table.columns[at]
    return _labels_rows(table, at) or bool(2 * cells.numeric.sum() <= (~cells.missing).sum())


def _labels_rows(table: Table, at: int) -> bool:
    title = table.header[at]
    if at < table.label_columns or at in {*table.filtered_by, *table.joined_parts, table.user_at}:
        return True
    return normalised(title) in _ROW_NAMES or last_word(title) in {"id", "idx", "index"}


def _refuse_numbers_as_header(table: Table) -> None:
    titles = [table.header[at] for at in table.used_columns]
    counted = [[str(first + at) for at in range(len(titles))] for first in (0, 1)]
    if table.is_file and all(map(is_number, titles)) and titles not in counted:
        raise ValueError(
            f"the first row of {table.name} has only numbers. Add a header that names the arms; "
            "or if these do, add a first column called row"
        )


def _spreads(table: Table, left_out: set[int]) -> list[int]:
    """Return the columns that give another column's spread, such as "loss_sd" beside "loss"."""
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
                f"column; {_HOW_TO_SAY}"
            )
    return list(stems)


def _refuse_rows_of_arms(table: Table, labels: list[int], columns: int) -> None:
    """Refuse a wide table that seems transposed, with a row for each arm instead of a column."""
    for at in labels:
        named_so = normalised(table.header[at]) in NAMES_OF_ARMS
        is_short = normalised(table.header[at]) not in _ROW_NAMES - {""} and columns > len(table)
        is_text = not table.columns[at].numeric.any()
        if (named_so or (is_short and is_text)) and len(table.columns[at].texts) == len(table) > 1:
            raise ValueError(
                f"in {table.name}, {table.called(at)} may name the arms, but a wide table has a "
                "column for each arm. If so, transpose the table. If it names the rows, give it "
                "as --name-column (in Python, name_column=)"
            )


def _refuse_failed_arms(table: Table, labels: list[int], rewards: Floats) -> None:
    """Refuse a wide table with a text column that may be an arm whose pulls mostly gave errors."""
    low, high = min(rewards.min(), 0), max(rewards.max(), 1)
    for at in labels:
        cells = table.columns[at]
        if _labels_rows(table, at) or not _is_no_arm(table, at):
            continue
        has_reward = any(low <= rough_value(text, False) <= high for text in cells.texts)
        if has_reward or cells.mapped(_FAILURE.search).mean() > 0.5:
            raise ValueError(
                f"in {table.name}, {table.called(at)} could be an arm whose pulls have failed: it "
                f"has {table.values_in(at)}. If it is, put a number or a blank in each cell. If it "
                f"is not, {_HOW_TO_SAY}"
            )


def _refuse_ids(table: Table, columns: list[int], labels: list[int], rewards: Floats) -> None:
    """Refuse a wide table in which a column of whole numbers may be ids instead of rewards.

    Such a column counts the rows, far exceeds all others, or separates rows with equal labels.
    """
    heights, keys = np.abs(rewards).max(axis=0), np.zeros(len(table), dtype=np.int64)
    keys = joint_codes(keys, (table.columns[at] for at in labels))
    labels_repeat = 2 < keys.max() + 1 <= len(table) / 2
    for place, column in enumerate(rewards.T):
        counts_rows = column.size > 2 and (np.diff(column) == 1).all()
        stands_out = place == heights.argmax() and heights.size > 1 and column.size > 1
        stands_out = stands_out and heights[place] > 2 * max(np.sort(heights)[-2], 1)
        if not (counts_rows or stands_out or labels_repeat) or (column % 1).any():
            continue
        cells = table.columns[columns[place]]
        if counts_rows or stands_out or joint_codes(keys, [cells]).max() + 1 == len(table):
            raise ValueError(
                f"in {table.name}, {table.called(columns[place])} could label the rows. If so, "
                "give it as --name-column; if it is an arm, give the rewards' range with --bounds "
                f"(in Python, name_column= or bounds=). Or {_HOW_TO_SAY}"
            )


def _refuse_two_kinds(table: Table, columns: list[int], rewards: Floats, bounded: bool) -> None:
    """Refuse a wide table with columns of only 0 and 1 beside columns of other numbers."""
    are_binary = ((rewards == 0) | (rewards == 1)).all(axis=0)
    are_other = (rewards != np.floor(rewards)).any(axis=0) if bounded else ~are_binary
    if are_binary.any() and are_other.any():
        raise ValueError(
            f"in {table.name}, {table.called(columns[are_binary.argmax()])} has only 0 and 1, but "
            f"{table.called(columns[are_other.argmax()])} has other numbers, so they may not all "
            f"be arms; {_HOW_TO_SAY}"
        )
