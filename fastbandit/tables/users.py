"""Makes each user in a table one pull, since several rows of one user are not independent."""

import re

import numpy as np

from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.tables.cells import Column, NumberColumn, is_missing, is_spreadsheet_error
from fastbandit.tables.columns import refuse_rounded_ids
from fastbandit.tables.layout import normalised
from fastbandit.tables.table import Table, Taken, cell_value

_PERSON = (
    "(user|visitor|customer|client|member|account|subscriber|shopper|buyer|player|person|patient"
    "|participant|respondent|subject|student|session|cookie)"
)
_ID = "(pseudo)?(id|uid|uuid|guid|key|hash|token|name|email|number|no)s?"
_NAMES_USERS = re.compile(
    rf"{_PERSON}s?|.*{_PERSON}{_ID}|(anonymous|distinct|device|cust|unit)id|uid|email"
)


def columns_of_users(table: Table, taken: Taken) -> list[int]:
    """Return the column given as `user_column`, or else those with names such as "user_id"."""
    if table.options.user_column is not None:
        return [] if table.user_at is None else [table.user_at]
    others = sorted({*table.used_columns} - {*taken, *table.joined_parts})
    return [at for at in others if _NAMES_USERS.fullmatch(normalised(table.header[at]))]


def user_column_advice(title: str) -> str:
    """Return advice, for an error message, on how to declare `title` as the column of users."""
    return (
        f"add --user-column {title!r} (in Python, user_column={title!r}), which makes a user one "
        "pull with the mean of their rewards. If all pulls are independent, add --user-column '*' "
        "(in Python, user_column='*')"
    )


def refuse_repeated_users(table: Table, taken: Taken, pulls: Floats | None = None) -> None:
    """Refuse a table in which a user has several pulls, unless `user_column` was given.

    `taken` are the columns that serve for something else. `pulls` has each row's count, for a
    table of counts. Without it, each row is one pull.
    """
    for at in columns_of_users(table, taken) if table.user_at is None else ():
        title, users = table.title(at), ids_in(table, at)
        if pulls is not None and (len(users.texts) == 1 or title.lower().endswith("s")):
            continue  # In a report of counts, this is the account's owner or a number of users.
        counts = np.bincount(users.codes, pulls)
        repeated = (it for it in np.flatnonzero(counts > 1) if not is_missing(users.texts[it]))
        if (user := next(repeated, None)) is not None:
            raise ValueError(
                f"in {table.name}, {table.called(at)} seems to name users, and "
                f"{users.texts[user]!r:.60} has {counts[user]:,.0f} pulls. One user's "
                f"pulls are not independent. To count each user once, {user_column_advice(title)}"
            )


def rewards_by_user(
    table: Table, user_at: int, arms: Counts, sums: Floats, pulls: Floats | None = None,
    rows: Counts | None = None,
) -> tuple[Counts, Floats, Counts]:  # fmt: skip
    """Return the arm, the mean reward and the first row of each pair of a user and an arm.

    The column `user_at` has the users' ids. `arms`, `sums` and `pulls` have an entry for each of
    `rows`, by default all rows. Without `pulls`, each entry is one pull.
    """
    users = ids_in(table, user_at)
    rows = np.arange(len(table)) if rows is None else rows
    is_unknown = users.mapped(lambda text: is_missing(text) or is_spreadsheet_error(text))[rows]
    if is_unknown.any():
        problem = "the user is missing; give this row its user's id, or delete it"
        raise table.error(int(rows[is_unknown.argmax()]), user_at, problem)
    refuse_rounded_ids(table, user_at, users.codes, users.texts)
    keys = arms.astype(np.int64) * len(users.texts) + users.codes[rows]
    _, firsts, pairs = np.unique(keys, return_index=True, return_inverse=True)
    totals, counts = np.bincount(pairs, sums), np.bincount(pairs, pulls)
    order = firsts.argsort()
    order = order[counts[order] > 0]
    firsts = firsts[order]
    table.note(f"took {order.size:,} pull(s), one for each {table.called(user_at)} and arm.")
    return arms[firsts], totals[order] / counts[order], rows[firsts]


def ids_in(table: Table, at: int) -> Column:
    """Return a table's column of ids, in which spellings such as 7 and 7.0 are one id."""
    column = table.columns[at]
    if isinstance(column, NumberColumn) and column.values.dtype.kind in "iu":
        return column
    return column.rewritten(cell_value)
