"""Arms from a table of real data."""

import warnings
from collections.abc import Mapping
from itertools import compress

import numpy as np

from fastbandit import checks
from fastbandit.arms.bernoulli import Bernoulli
from fastbandit.arms.categorical import Categorical, replaying
from fastbandit.arms.gaussian import Gaussian
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats
from fastbandit.tables import wide as wide_tables
from fastbandit.tables.columns import ColumnNames, Shape, find_shape
from fastbandit.tables.layout import list_layout, wide_layout
from fastbandit.tables.names import find_names, grouped
from fastbandit.tables.numbers import Kind
from fastbandit.tables.table import Table, TableSource
from fastbandit.tables.totals import drop_totals


def read_arms(
    path: TableSource,
    *,
    name_column: str | None = None,
    mean_column: str | None = None,
    successes_column: str | None = None,
    pulls_column: str | None = None,
    reward_column: str | None = None,
    rating_columns: Mapping[str, float] | None = None,
    sd: float | None = None,
    sd_column: str | None = None,
    wide: bool = False,
    blank_is_zero: bool = False,
) -> Bernoulli | Categorical | Gaussian:
    """Read arms from delimited text, JSON Lines or a DataFrame. Obvious columns need not be named.

    Counts and logs are summed by name, in the order in which names first come. Arms without
    pulls are left out, with a warning.

    Args:
        path: The file, or a pandas or Polars DataFrame.
        name_column: The arms' names.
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
        blank_is_zero: A blank cell among the numbers means 0.
    """
    given = ColumnNames(name_column, mean_column, successes_column, pulls_column, reward_column)
    if sum(own is not None for own in (rating_columns, sd, sd_column)) > 1:
        raise ValueError("give rating columns, or an sd, or an sd column: not two")
    blank_is_zero = checks.flag("blank_is_zero", blank_is_zero)
    if checks.flag("wide", wide):
        if given != ColumnNames(name_column) or rating_columns or sd_column:
            raise ValueError("in a wide table every column is an arm, so name no column of numbers")
        table = Table(path, (), wide_layout, blank_is_zero)
        return _from_pulls(table, *wide_tables.read_pulls(table, name_column), sd)
    if rating_columns is not None:
        return _from_ratings(path, given, rating_columns, blank_is_zero)

    table = Table(path, given.expected(), blank_is_zero=blank_is_zero)
    shape, gaussian = find_shape(table, given), sd is not None or sd_column is not None
    taken = shape.columns + ([table.named(sd_column)] if sd_column else [])
    is_log = shape.reward is not None
    named_by = find_names(table, name_column, taken, needed=is_log, row_is_a_pull=is_log)
    sums, pulls = _sums_and_pulls(table, shape, named_by, gaussian)
    arms, names = grouped(table, named_by)
    made: Bernoulli | Categorical | Gaussian
    if shape.mean is not None and named_by is not None:
        for row in np.flatnonzero(arms != np.arange(arms.size))[:1]:
            problem = f"this name is on {table.place(arms[row])} too, and means cannot be added up"
            raise table.error(row, named_by, problem)
    if is_log and not gaussian:
        made = _from_pulls(table, arms, sums, names or [], None)
    else:
        sums, pulls = np.bincount(arms, sums), np.bincount(arms, pulls)
        for arm in np.flatnonzero((sums > pulls) & (not gaussian))[:1]:
            problem = f"{sums[arm]:,.15g} successes cannot come from {pulls[arm]:,.0f} pulls"
            rows = np.flatnonzero(arms == arm)
            problem += f", over this arm's {rows.size:,} rows" * (rows.size > 1)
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
        return rewards[drop_totals(table, named_by, [rewards], row_is_a_pull=True)], np.ones(
            len(table)
        )
    # Counts come first: they show which mark groups thousands, which sums may leave open.
    pulls = table.numbers(shape.counts[1], Kind.COUNT)
    sums = table.numbers(shape.counts[0], Kind.REAL if gaussian else Kind.SUCCESSES)
    rows = drop_totals(table, named_by, [sums, pulls])
    return sums[rows], pulls[rows]


def _from_pulls(
    table: Table, arms: Counts, rewards: Floats, names: list[str], sd: float | None
) -> Bernoulli | Categorical | Gaussian:
    pulled, kept = _pulled(table, np.bincount(arms, minlength=len(names)), names)
    arms = arms if pulled.all() else (np.cumsum(pulled) - 1)[arms]
    means = np.bincount(arms, rewards) / np.bincount(arms)
    if sd is not None:
        return Gaussian(means, sd, kept)
    if ((rewards == 0) | (rewards == 1)).all():
        return Bernoulli(means, kept)
    if rewards.min() == rewards.max():
        raise ValueError(f"in {table.name} every reward is {rewards[0]:g}, so no arm is best")
    return replaying(arms, rewards, kept or ())


def _sds(table: Table, column: int, arms: Counts) -> Floats:
    sds = np.empty(arms.max() + 1)
    sds[arms] = by_row = table.numbers(column, Kind.REAL)
    for row in np.flatnonzero((by_row <= 0) | (by_row != sds[arms]))[:1]:
        raise table.error(row, column, "an arm needs one sd, which is above 0")
    return sds


def read_names(path: TableSource, column: str | None, wide: bool = False) -> list[str]:
    """The distinct names in a table's column, in a bare list, or in a wide table's header."""
    if wide:
        return wide_tables.read_pulls(Table(path, (), wide_layout), column)[2]
    table = Table(path, ColumnNames(column).expected_for_names(), list_layout)
    try:  # A table of results has numbers, which show what its totals are.
        shape = find_shape(table, ColumnNames()) if len(table.used_columns) > 1 else Shape()
        summed = [table.numbers(at, Kind.REAL) for at in shape.columns if shape.mean is None]
    except ValueError:
        shape, summed = Shape(), []
    is_log = shape.reward is not None
    named_by = find_names(table, column, shape.columns, needed=True, row_is_a_pull=is_log)
    assert named_by is not None
    drop_totals(table, named_by, summed, row_is_a_pull=is_log)
    names = grouped(table, named_by)[1] or []
    table.note_reading(len(names), {"names": [named_by]})
    return names


def _from_ratings(
    path: TableSource, given: ColumnNames, ratings: Mapping[str, float], blank_is_zero: bool
) -> Categorical:
    if not isinstance(ratings, Mapping):
        raise TypeError(f"rating_columns must map column names to rewards, got {ratings!r}")
    if given != ColumnNames(given.name):
        raise ValueError("rating columns cannot be combined with other columns of numbers")
    if len(set(checks.reals("rating_columns", list(ratings.values())).tolist())) < 2:
        raise ValueError(f"rating_columns must have two or more different rewards, got {ratings!r}")
    table = Table(path, [*given.expected(), *map(str, ratings)], blank_is_zero=blank_is_zero)
    columns = [table.named(name) for name in ratings]
    named_by = find_names(table, given.name, columns, needed=False)
    counts = [table.numbers(at, Kind.COUNT) for at in columns]
    rows = drop_totals(table, named_by, counts)
    arms, names = grouped(table, named_by)
    votes = np.column_stack([np.bincount(arms, own[rows]) for own in counts])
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
