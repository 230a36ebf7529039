"""Arms from a table of real data."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, Literal

import numpy as np

from fastbandit import checks
from fastbandit.arms.base import note_wide_table
from fastbandit.arms.bernoulli import Bernoulli
from fastbandit.arms.categorical import Categorical, replaying
from fastbandit.arms.gaussian import Gaussian
from fastbandit.arms.item_table import ItemTable
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats
from fastbandit.statistics.rewards import Bounded, reward_model
from fastbandit.tables.columns import ColumnNames, Shape, find_shape, refuse_second_outcome
from fastbandit.tables.layout import list_layout, wide_layout
from fastbandit.tables.names import find_names, grouped, refuse_mixed_rows
from fastbandit.tables.numbers import Kind
from fastbandit.tables.paired import read_item_rewards
from fastbandit.tables.running_totals import TAKE_THE_LAST, CountSeries
from fastbandit.tables.summary_rows import drop_totals
from fastbandit.tables.table import BLANK_HINT, ReadOptions, Table, TableSource, column_name
from fastbandit.tables.wide import read_wide

_NOT_COUNTS = "running totals are for a table of counts, such as successes and pulls"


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
    """Read arms from a table. Columns need be named only where another could change the answer.

    Counts and logs are summed by name, in the order in which names first come. Arms without
    pulls are left out, with a warning.

    Args:
        path: A file of delimited text, JSON, Parquet or a workbook, a folder of Parquet files, or
            else a DataFrame.
        name_column: The arms' names, or a list of columns that make them together. Here and below,
            a dot reaches into nested records, as in "scores.match.value".
        mean_column: A mean in [0, 1] for each arm. A bare list of numbers is read as means.
        successes_column: With `pulls_column`, the successes of each arm.
        pulls_column: The pulls that those successes came from.
        reward_column: For a log with a row for each pull. Rewards other than 0 and 1 give
            `Categorical` arms.
        rating_columns: For a table with a column of votes for each rating: the reward that each
            column stands for, as in {"bad": 1, "fair": 2, "good": 3}.
        sd: Makes the arms `Gaussian`, with this standard deviation and any real means.
        sd_column: The same, with a standard deviation for each arm.
        wide: Each column is an arm, and each cell a pull. `name_column` then names the rows.
        arm_columns: The columns of a wide table that are arms. It implies `wide`.
        paired: All arms were scored on the same items, in a wide table or a log. It gives an
            `ItemTable`.
        item_column: With `paired`, the column that names the items, or a list of columns.
        where: Keeps the rows with these values, as in {"metric": "purchase"}. A list keeps any of
            its values, and "*" all.
        grades: The reward that each value of a cell stands for, as in {"C": 1, "I": 0}. None makes
            the cell a blank.
        repeats: With `paired`, "mean" takes the mean of an arm's several rewards on one item.
        bounds: For a log or a wide table, the least and the greatest reward that a pull could pay.
        blank_is_zero: A blank cell or an NA among the numbers means 0.
        skip_blank: Such a cell means that there is no result.
        running_totals: Each row of counts is an arm's total so far, so only its last one counts.
        encoding: The text's encoding, if it is neither Unicode nor Windows-1252.
        sheet: The sheet of a workbook that has several.
    """
    given = ColumnNames(name_column, mean_column, successes_column, pulls_column, reward_column)
    options = ReadOptions(
        where, encoding, blank_is_zero, skip_blank, sheet, arm_columns, grades, repeats
    )
    name_column, item_column = given.name, column_name(item_column)
    wide = checks.flag("wide", wide) or arm_columns is not None
    if checks.flag("running_totals", running_totals) and (wide or paired):
        raise ValueError(_NOT_COUNTS)
    if sum(choice is not None for choice in (rating_columns, sd, sd_column)) > 1:
        raise ValueError("give rating columns, or an sd, or an sd column: not two")
    span = None if bounds is None else reward_model(1, bounds=bounds, sd=None)
    assert isinstance(span, Bounded | None)
    if checks.flag("paired", paired):
        if rating_columns or sd is not None or sd_column:
            raise ValueError("paired arms replay their table, so give no sd and no rating columns")
        table, cells = read_item_rewards(path, given, item_column, wide, bool(span), options)
        low, high = cells.rewards.min(), cells.rewards.max()
        if span is None and not 0 <= low <= high <= 1:
            _warn_of_the_range(table, low, high)
        return ItemTable(cells.rewards, cells.names, bounds=bounds)
    if item_column is not None or repeats is not None:
        raise ValueError("--item-column and --repeats go with --paired (in Python, paired=True)")
    if wide:
        if given != ColumnNames(name_column) or rating_columns or sd_column:
            raise ValueError("in a wide table every column is an arm, so name no column of numbers")
        return _from_wide(
            Table(path, [*filter(None, [name_column]), *(arm_columns or ())], options, wide_layout),
            name_column,
            sd,
            span,
        )
    if rating_columns is not None:
        if span is not None:
            raise ValueError("rating columns state the rewards' range, so give no bounds")
        return _from_ratings(path, given, rating_columns, options, running_totals)

    table = Table(path, given.expected(), options)
    shape, gaussian = find_shape(table, given), sd is not None or sd_column is not None
    taken = shape.columns + ([table.named(sd_column)] if sd_column else [])
    is_log = shape.reward is not None
    if span is not None and (gaussian or not is_log):
        raise ValueError("bounds are for a log or a wide table, and take the place of an sd")
    named_by = find_names(table, name_column, shape, taken, needed=is_log)
    refuse_second_outcome(table, shape, given, [*taken, named_by])
    table.skip_blanks(shape.columns, named_by)
    sums, pulls = _sums_and_pulls(table, shape, named_by, gaussian)
    arms, names = grouped(table, named_by)
    refuse_mixed_rows(table, arms, [*taken, named_by], is_log)
    if shape.counts is not None:
        rising = [pulls] if gaussian else [pulls, sums]
        added = _rows_to_add(table, arms, named_by, rising, running_totals)
        sums, pulls = sums * added, pulls * added
    elif running_totals:
        raise ValueError(_NOT_COUNTS)
    made: Bernoulli | Categorical | Gaussian
    if shape.mean is not None and named_by is not None and arms.max() + 1 < arms.size:
        row = int((arms != np.arange(arms.size)).argmax())
        problem = f"this name is on {table.place(arms[row])} too, and means cannot be added up"
        raise table.error(row, named_by, f"{problem}; --where (in Python, where=) keeps some rows")
    if is_log and not gaussian:
        made = _from_pulls(table, arms, sums, names or [], None, span)
    else:
        sums, pulls = np.bincount(arms, sums), np.bincount(arms, pulls)
        if not gaussian and (sums > pulls).any():
            arm = (sums > pulls).argmax()
            problem = f"{sums[arm]:,.15g} successes cannot come from {pulls[arm]:,.0f} pulls"
            rows = np.flatnonzero(arms == arm)
            if rows.size > 1:
                problem += f", over this arm's {rows.size:,} rows"
            raise table.error(rows[0], shape.columns[0], problem)
        pulled, names = _pulled(table, pulls, names)
        means = sums[pulled] / pulls[pulled]
        sds = _sds(table, table.named(sd_column), arms)[pulled] if sd_column else sd
        made = Bernoulli(means, names) if sds is None else Gaussian(means, sds, names)
    table.note_reading(len(made), {"names": [] if named_by is None else [named_by], **shape.roles})
    return made


def _sums_and_pulls(
    table: Table, shape: Shape, named_by: int | None, gaussian: bool
) -> tuple[Array, Array]:
    """The numbers of each row that is not a total. A mean counts as the sum of one pull."""
    if shape.mean is not None:
        drop_totals(table, named_by, [])
        return table.numbers(shape.mean, Kind.REAL if gaussian else Kind.MEAN), np.ones(len(table))
    if shape.counts is None:
        rewards = table.numbers(shape.columns[0], Kind.REAL)
        rows = drop_totals(table, named_by, [rewards], row_is_a_pull=True)
        return rewards if rows.all() else rewards[rows], np.broadcast_to(1.0, len(table))
    # Counts come first: they show which mark groups thousands, which sums may leave open.
    pulls = table.numbers(shape.counts[1], Kind.COUNT)
    sums = table.numbers(shape.counts[0], Kind.REAL if gaussian else Kind.SUCCESSES)
    rows = drop_totals(table, named_by, [sums, pulls])
    return sums[rows], pulls[rows]


def _rows_to_add(
    table: Table, arms: Counts, named_by: int | None, counts: list[Floats], running_totals: bool
) -> Flags:
    """Each arm's last row if they are running totals, and otherwise all."""
    if named_by is not None:
        series = CountSeries(table, arms, named_by, counts)
        if running_totals:
            return series.latest()
        series.refuse_if_they_could_be_totals(TAKE_THE_LAST)
    return np.ones(len(table), dtype=bool)


def _from_wide(
    table: Table, row_names: str | None, sd: float | None, span: Bounded | None
) -> Bernoulli | Categorical | Gaussian:
    rewards, present, names, _ = read_wide(table, row_names, span is not None)
    if not (present.all() or table.options.skip_blank):
        warnings.warn(
            f"{table.name}: {np.count_nonzero(~present):,} blank cell(s) were not counted as "
            f"pulls. {BLANK_HINT}",
            stacklevel=3,
        )
    arms = _from_pulls(table, np.nonzero(present)[1], rewards[present], names, sd, span)
    note_wide_table(arms, rewards.size)
    return arms


def _from_pulls(
    table: Table, arms: Counts, rewards: Floats, names: list[str], sd: float | None,
    span: Bounded | None,
) -> Bernoulli | Categorical | Gaussian:  # fmt: skip
    low, high = float(rewards.min()), float(rewards.max())
    if span is not None and not span.low <= low <= high <= span.high:
        at = rewards.argmin() if low < span.low else rewards.argmax()
        raise ValueError(
            f"in {table.name}, {names[arms[at]]!r} has a reward of {rewards[at]:g}, outside the "
            f"bounds {span.low:g} and {span.high:g}"
        )
    pulled, kept = _pulled(table, np.bincount(arms, minlength=len(names)), names)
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
    warnings.warn(
        f"{table.name}: these arms pay {low:g} to {high:g}, as its pulls did. If real pulls can "
        "pay less or more, the costs will be too low. State the range with --bounds LOW HIGH (in "
        "Python, bounds=)",
        stacklevel=4,
    )


def _sds(table: Table, column: int, arms: Counts) -> Floats:
    sds = np.empty(arms.max() + 1)
    sds[arms] = by_row = table.numbers(column, Kind.REAL)
    if (bad := (by_row <= 0) | (by_row != sds[arms])).any():
        raise table.error(int(bad.argmax()), column, "an arm needs one sd, which is above 0")
    return sds


def read_names(
    path: TableSource, column: str | None, wide: bool, options: ReadOptions
) -> list[str]:
    """The distinct names in a table's column, in a bare list, or in a wide table's header."""
    if wide or options.arm_columns is not None:
        return read_wide(Table(path, (), options, wide_layout), column).names
    table = Table(path, ColumnNames(column).expected_for_names(), options, list_layout)
    try:  # A table of results has numbers, which show what its totals are.
        shape = find_shape(table, ColumnNames()) if len(table.used_columns) > 1 else Shape()
        summed = [table.numbers(at, Kind.REAL) for at in shape.columns if shape.mean is None]
    except ValueError:
        shape, summed = Shape(), []
    named_by = find_names(table, column, shape, shape.columns, needed=True)
    assert named_by is not None
    drop_totals(table, named_by, summed, row_is_a_pull=shape.reward is not None)
    names = grouped(table, named_by)[1] or []
    table.note_reading(len(names), {"names": [named_by]})
    return names


def _from_ratings(
    path: TableSource, given: ColumnNames, ratings: Mapping[str, float], options: ReadOptions,
    running_totals: bool,
) -> Categorical:  # fmt: skip
    if not isinstance(ratings, Mapping):
        raise TypeError(f"rating_columns must map column names to rewards, got {ratings!r}")
    if given != ColumnNames(given.name):
        raise ValueError("rating columns cannot be combined with other columns of numbers")
    if len(set(checks.reals("rating_columns", list(ratings.values())).tolist())) < 2:
        raise ValueError(f"rating_columns must have two or more different rewards, got {ratings!r}")
    table = Table(path, [*given.expected(), *map(str, ratings)], options)
    columns = [table.named(name) for name in ratings]
    named_by = find_names(table, given.name, Shape(), columns, needed=False)
    table.skip_blanks(columns, named_by)
    counts = [table.numbers(at, Kind.COUNT) for at in columns]
    rows = drop_totals(table, named_by, counts)
    arms, names = grouped(table, named_by)
    refuse_mixed_rows(table, arms, [*columns, named_by], is_log=False)
    counts = [count[rows] for count in counts]
    rows = _rows_to_add(table, arms, named_by, [np.sum(counts, axis=0), *counts], running_totals)
    votes = np.column_stack([np.bincount(arms, count * rows) for count in counts])
    pulled, names = _pulled(table, votes.sum(axis=1), names)
    table.note_reading(
        int(pulled.sum()), {"names": [] if named_by is None else [named_by], "votes": columns}
    )
    return Categorical(list(ratings.values()), votes[pulled], names)


def _pulled(table: Table, pulls: Array, names: list[str] | None) -> tuple[Flags, list[str] | None]:
    """Which arms have pulls, and their names. The others are left out."""
    pulled = pulls > 0
    if not pulled.any():
        raise ValueError(f"no arm in {table.name} has any pulls")
    if not pulled.all():
        left_out = np.count_nonzero(~pulled)
        warnings.warn(f"{table.name}: left out {left_out:,} arm(s) without pulls", stacklevel=3)
        # Unnamed arms take their rows' numbers for names, as their indices no longer match.
        names = list(compress(names or map(str, range(pulled.size)), pulled))
    return pulled, names
