"""`read_arms`, which makes simulated arms from a table of real data."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, Literal, TypeAlias

import numpy as np

from fastbandit import checks
from fastbandit.arms.base import note_wide_table
from fastbandit.arms.bernoulli import Bernoulli
from fastbandit.arms.categorical import Categorical, replaying
from fastbandit.arms.gaussian import Gaussian
from fastbandit.arms.item_table import ItemTable
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats
from fastbandit.statistics.rewards import BINARY, UNIT_INTERVAL, Bounded
from fastbandit.tables import columns
from fastbandit.tables.layout import list_layout
from fastbandit.tables.numbers import Kind
from fastbandit.tables.paired import read_item_rewards
from fastbandit.tables.summary_rows import drop_totals, keep_last_means, rows_to_add, sums_and_pulls
from fastbandit.tables.table import ANY_VALUE, BLANK_HINT, ReadOptions, Table, TableSource
from fastbandit.tables.users import refuse_repeated_users, rewards_by_user
from fastbandit.tables.wide import open_wide, read_wide

_NOT_COUNTS = "running totals are for a table of counts or of means, and not for single pulls"

_IndependentArms: TypeAlias = Bernoulli | Categorical | Gaussian


def read_arms(
    path: TableSource,
    *,
    name_column: str | Sequence[str] | None = None,
    mean_column: str | None = None,
    successes_column: str | None = None,
    pulls_column: str | None = None,
    reward_column: str | None = None,
    rating_columns: Mapping[str, float] | None = None,
    sd: float | None = None,
    sd_column: str | None = None,
    wide: bool = False,
    arm_columns: Sequence[str] | None = None,
    paired: bool = False,
    item_column: str | Sequence[str] | None = None,
    user_column: str | Sequence[str] | None = None,
    where: Mapping[str, object] | None = None,
    grades: Mapping[Any, float | None] | None = None,
    repeats: Literal["mean"] | None = None,
    bounds: tuple[float, float] | None = None,
    blank_is_zero: bool = False,
    skip_blank: bool = False,
    running_totals: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Bernoulli | Categorical | Gaussian | ItemTable:
    """Make simulated arms from a table of means, of counts, or of single rewards.

    Columns with usual names, such as "clicks" and "views", need no keyword. Rows are added up by
    arm, and arms are ordered by their first row. Arms without pulls are left out, with a warning.

    Args:
        path: A file of delimited text, JSON, Parquet or a workbook, a folder of Parquet files, or
            else a DataFrame.
        name_column: The column of the arms' names, or a list of columns to join into names. In any
            column's name, a dot reaches into nested records, as in "scores.match.value".
        mean_column: The column of the arms' means, in [0, 1]. A bare list of numbers is read so.
        successes_column: The column with each row's number of successes, or its sum of rewards.
        pulls_column: The column with the number of pulls behind each row's successes.
        reward_column: The column of rewards, in a log with a row for each pull. Rewards other than
            0 and 1 give `Categorical` arms.
        rating_columns: For a table with a column of votes for each rating: the reward that each
            column stands for, as in {"bad": 1, "fair": 2, "good": 3}.
        sd: Makes the arms `Gaussian`, with this standard deviation and any real means.
        sd_column: Makes the arms `Gaussian`, with each arm's standard deviation from this column.
        wide: Each column is an arm, and each cell a pull. `name_column` then names the rows.
        arm_columns: The columns of a wide table that are arms. It implies `wide`.
        paired: All arms were scored on the same items, in a wide table or a log. It gives an
            `ItemTable`.
        item_column: With `paired`, the column that names the items, or a list of columns.
        user_column: The column that names users. One pull is then one user, whose reward is the
            mean of their rows. "*" says that rows are independent, though users repeat.
        where: Keeps the rows with these values, as in {"metric": "purchase"}. A list keeps any of
            its values, and "*" all.
        grades: The reward that each value of a cell stands for, as in {"C": 1, "I": 0}. None makes
            the cell a blank.
        repeats: With `paired`, "mean" takes the mean of an arm's several rewards on one item.
        bounds: The least and the greatest possible reward of one pull. Sums with fractions need
            this or an sd. If the table has only sums or means, every simulated reward is one of
            these two values, which gives the largest variance that the means allow.
        blank_is_zero: A blank cell or an NA among the numbers means 0.
        skip_blank: A blank cell or an NA among the numbers means that there is no result.
        running_totals: Each row is an arm's counts or mean so far, so only its last one counts.
        encoding: The text's encoding, if it is neither Unicode nor Windows-1252.
        sheet: The sheet of a workbook that has several.

    Returns:
        `Bernoulli` arms for rewards of 0 and 1, `Gaussian` ones with an sd, an `ItemTable` if
        `paired`, and otherwise `Categorical` arms.

    Raises:
        ValueError: If a cell is invalid, or if the table can be read in more than one way. The
            message names the cell's line, or the keyword that settles the question.
    """
    options = ReadOptions(
        where, encoding, blank_is_zero, skip_blank, sheet, arm_columns, grades, repeats,
        user_column, name_column, item_column, mean_column, successes_column, pulls_column,
        reward_column, sd_column,
    )  # fmt: skip
    wide = checks.flag("wide", wide) or arm_columns is not None
    if checks.flag("running_totals", running_totals) and (wide or paired):
        raise ValueError(_NOT_COUNTS)
    if sum(choice is not None for choice in (rating_columns, sd, sd_column, bounds)) > 1:
        raise ValueError("give rating columns, or bounds, or an sd, or an sd column: not two")
    if user_column not in (None, ANY_VALUE) and (paired or rating_columns or running_totals):
        raise ValueError("user_column cannot go with paired, rating_columns or running_totals")
    span = None if bounds is None else Bounded.checked(bounds)
    if checks.flag("paired", paired):
        if rating_columns or sd is not None or sd_column:
            raise ValueError("paired arms replay their table, so give no sd and no rating columns")
        table, cells = read_item_rewards(path, options, wide, bool(span))
        low, high = cells.rewards.min(), cells.rewards.max()
        if span is None and UNIT_INTERVAL.excludes(np.array([low, high])).any():
            _warn_of_the_range(table, low, high)
        return ItemTable(cells.rewards, cells.names, bounds=bounds)
    if item_column is not None or repeats is not None:
        raise ValueError("--item-column and --repeats go with --paired (in Python, paired=True)")
    if wide:
        if options.number_columns or rating_columns or sd_column:
            raise ValueError("in a wide table every column is an arm, so name no column of numbers")
        return _from_wide(open_wide(path, options), sd, span)
    if rating_columns is not None:
        return _from_ratings(path, options, rating_columns, running_totals)
    return _from_rows(Table(path, options, columns.USUAL_NAMES), sd, span, running_totals)


def _from_rows(
    table: Table, sd: float | None, span: Bounded | None, running_totals: bool
) -> _IndependentArms:
    """Make arms from a table whose rows each hold a mean, a sum and pulls, or one pull's reward."""
    shape, sd_column = columns.find_shape(table), table.options.sd_column
    sd_at = table.named(sd_column) if sd_column else None
    taken, gaussian = [*shape.columns, sd_at], sd is not None or sd_column is not None
    is_log, by_user = shape.reward is not None, table.user_at is not None
    if running_totals and is_log:
        raise ValueError(_NOT_COUNTS)
    named_by = columns.find_names(table, shape, taken, needed=is_log or by_user)
    if by_user and (shape.mean is not None or sd_column or table.user_at == named_by):
        raise ValueError("user_column needs another column of arms, and no column of means or sds")
    columns.refuse_second_outcome(table, shape, [*taken, named_by])
    table.skip_blanks(shape.columns, named_by)
    sums, pulls = sums_and_pulls(table, shape, named_by, gaussian or span is not None)
    arms, names = columns.grouped(table, named_by)
    if shape.mean is None:
        refuse_repeated_users(table, [*taken, named_by], None if is_log else pulls)
    columns.refuse_mixed_rows(table, arms, [*taken, named_by], is_log or by_user)
    if shape.mean is not None and named_by is not None and arms.max() + 1 < arms.size:
        rows = keep_last_means(table, arms, named_by, running_totals)
        arms, sums, pulls = arms[rows], sums[rows], pulls[rows]
    if shape.counts is not None and not by_user:
        can_fall = gaussian or (span is not None and span.low < 0)
        rising = [pulls] if can_fall else [pulls, sums]
        added = rows_to_add(table, arms, named_by, rising, running_totals)
        sums, pulls = sums * added, pulls * added
    if by_user or (is_log and not gaussian):
        made = _from_pulls(table, arms, sums, names, sd, span, None if is_log else pulls)
    else:
        sds = sd if sd_at is None else _sds(table, sd_at, arms)
        if not gaussian and (span or shape.counts):
            _refuse_impossible_sums(table, shape.columns[0], arms, sums, pulls, span)
        made = _from_sums(table, arms, sums, pulls, names, sds, span)
    table.note_reading(len(made), {"names": [named_by], **shape.roles})
    return made


def _refuse_impossible_sums(
    table: Table, column: int, arms: Counts, sums: Floats, pulls: Floats, span: Bounded | None
) -> None:
    """Refuse an arm whose total reward is impossible. One row's may be, as clicks can come late."""
    totals, counts = np.bincount(arms, sums).astype(float), np.bincount(arms, pulls)
    if fault := (span or BINARY).impossible_sum(totals, counts):
        arm, rows = fault[0], np.flatnonzero(arms == fault[0])
        over = f", over this arm's {rows.size:,} rows" * (rows.size > 1)
        too_many = f"{totals[arm]:,.15g} successes cannot come from {counts[arm]:,.0f} pulls"
        problem = f"{too_many}{over}; expected {Kind.SUCCESSES.value}"
        raise table.error(rows[0], column, f"the sum {fault[1]}{over}" if span else problem)


def _from_sums(
    table: Table, arms: Counts, sums: Array, pulls: Array, names: list[str],
    sd: float | Floats | None, span: Bounded | None,
) -> _IndependentArms:  # fmt: skip
    """Make arms with the means of these sums and pulls. With a `span`, rewards are its two ends."""
    sums, pulls = np.bincount(arms, sums), np.bincount(arms, pulls)
    pulled, kept = _pulled(table, pulls, names)
    means = sums[pulled] / pulls[pulled]
    if sd is not None:
        return Gaussian(means, sd[pulled] if isinstance(sd, np.ndarray) else sd, kept)
    if span is None:
        return Bernoulli(means, kept)
    weights = np.column_stack([span.high - means, means - span.low]).clip(0)
    return Categorical([span.low, span.high], weights, kept)


def _from_wide(table: Table, sd: float | None, span: Bounded | None) -> _IndependentArms:
    rewards, present, names, labels = read_wide(table, span is not None)
    refuse_repeated_users(table, {*table.used_columns} - {*labels})
    if not (present.all() or table.options.skip_blank):
        table.warn(f"{(~present).sum():,} blank cell(s) were not counted as pulls. {BLANK_HINT}")
    rows, arms = np.nonzero(present)
    made = _from_pulls(table, arms, rewards[present], names, sd, span, rows=rows)
    note_wide_table(made, rewards.size)
    return made


def _from_pulls(
    table: Table, arms: Counts, rewards: Floats, names: list[str], sd: float | None,
    span: Bounded | None, pulls: Floats | None = None, rows: Counts | None = None,
) -> _IndependentArms:  # fmt: skip
    """Make arms that resample these rewards, or each user's mean reward if users are declared."""
    if table.user_at is not None:
        most = 1 if pulls is None else pulls
        if span is None and ((rewards % 1 == 0) & (rewards >= 0) & (rewards <= most)).all():
            span = UNIT_INTERVAL
        arms, rewards, _ = rewards_by_user(table, table.user_at, arms, rewards, pulls, rows)
    pulled, kept = _pulled(table, np.bincount(arms, minlength=len(names)), names)
    if span is not None:
        if fault := span.impossible_sum(rewards, np.broadcast_to(1.0, rewards.size)):
            raise ValueError(
                f"in {table.name}, {names[arms[fault[0]]]!r} has a reward of "
                f"{rewards[fault[0]]:.15g}, outside the bounds {span.low:.15g} and {span.high:.15g}"
            )
        rewards = rewards.clip(span.low, span.high)
    low, high = float(rewards.min()), float(rewards.max())
    arms = arms if pulled.all() else (np.cumsum(pulled) - 1)[arms]
    means = np.bincount(arms, rewards) / np.bincount(arms)
    if sd is not None:
        return Gaussian(means, sd, kept)
    if ((rewards == 0) | (rewards == 1)).all() and (not span or (span.low, span.high) == (0, 1)):
        return Bernoulli(means, kept)
    if low == high:
        raise ValueError(f"in {table.name} every reward is {low:g}, so no arm is best")
    if span is None:
        _warn_of_the_range(table, low, high)
    return replaying(arms, rewards, kept or (), span or Bounded.between(low, high))


def _warn_of_the_range(table: Table, low: float, high: float) -> None:
    table.warn(
        f"the rewards are taken to range from {low:g} to {high:g}, as they do in the table. If "
        "real rewards can be lower or higher, simulated sample sizes will be too small. State "
        "the range with --bounds LOW HIGH (in Python, bounds=)"
    )


def _sds(table: Table, column: int, arms: Counts) -> Floats:
    sds = np.empty(arms.max() + 1)
    sds[arms] = by_row = table.numbers(column, Kind.REAL)
    if (bad := (by_row <= 0) | (by_row != sds[arms])).any():
        raise table.error(int(bad.argmax()), column, "an arm needs one sd, which is above 0")
    return sds


def read_names(path: TableSource, options: ReadOptions, wide: bool) -> list[str]:
    """Read the arms' distinct names from a table's column, a bare list or a wide table's header."""
    if wide or options.arm_columns is not None:
        return read_wide(open_wide(path, options)).names
    table = Table(path, options, columns.ARM_COLUMN_NAMES, list_layout)
    try:  # A table of results has numbers, which show what its totals are.
        shape = columns.find_shape(table) if len(table.used_columns) > 1 else columns.Shape()
        summed = [table.numbers(at, Kind.REAL) for at in shape.columns if shape.mean is None]
    except ValueError:
        shape, summed = columns.Shape(), []
    named_by = columns.find_names(table, shape, shape.columns, needed=True)
    drop_totals(table, named_by, summed, row_is_a_pull=shape.reward is not None)
    names = columns.grouped(table, named_by)[1]
    table.note_reading(len(names), {"names": [named_by]})
    return names


def _from_ratings(
    path: TableSource, options: ReadOptions, ratings: Mapping[str, float], running_totals: bool
) -> Categorical:
    if not isinstance(ratings, Mapping):
        raise TypeError(f"rating_columns must map column names to rewards, got {ratings!r}")
    if options.number_columns:
        raise ValueError("rating columns cannot be combined with other columns of numbers")
    if len(set(checks.reals("rating_columns", list(ratings.values())).tolist())) < 2:
        raise ValueError(f"rating_columns must have two or more different rewards, got {ratings!r}")
    table = Table(path, options, [*columns.USUAL_NAMES, *map(str, ratings)])
    of_votes = [table.named(name) for name in ratings]
    named_by = columns.find_names(table, columns.Shape(), of_votes, needed=False)
    table.skip_blanks(of_votes, named_by)
    counts = [table.numbers(at, Kind.COUNT) for at in of_votes]
    rows = drop_totals(table, named_by, counts)
    arms, names = columns.grouped(table, named_by)
    columns.refuse_mixed_rows(table, arms, [*of_votes, named_by], is_log=False)
    counts = [count[rows] for count in counts]
    rows = rows_to_add(table, arms, named_by, [np.sum(counts, axis=0), *counts], running_totals)
    votes = np.column_stack([np.bincount(arms, count * rows) for count in counts])
    pulled, kept = _pulled(table, votes.sum(axis=1), names)
    table.note_reading(int(pulled.sum()), {"names": [named_by], "votes": of_votes})
    return Categorical(list(ratings.values()), votes[pulled], kept)


def _pulled(table: Table, pulls: Array, names: list[str]) -> tuple[Flags, list[str] | None]:
    """Return a mask of the arms that have pulls, and their names. Warn of arms that have none."""
    pulled = pulls > 0
    if not pulled.any():
        raise ValueError(f"no arm in {table.name} has any pulls")
    if not pulled.all():
        table.warn(f"left out {np.count_nonzero(~pulled):,} arm(s) without pulls")
        # Unnamed arms take their rows' numbers for names, as their indices no longer match.
        names = list(compress(names or map(str, range(pulled.size)), pulled))
    return pulled, names or None
