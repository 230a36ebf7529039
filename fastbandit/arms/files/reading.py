"""Arms from a table of real data."""

import os
import unicodedata
import warnings
from collections.abc import Mapping
from itertools import compress

import numpy as np

from fastbandit import checks
from fastbandit.arms.bernoulli import Bernoulli
from fastbandit.arms.categorical import Categorical, replaying
from fastbandit.arms.files.columns import ColumnNames, Shape, find_names, find_shape
from fastbandit.arms.files.numbers import Kind
from fastbandit.arms.files.table import Table
from fastbandit.arms.gaussian import Gaussian
from fastbandit.kernels.runtime.types import Array, Counts, Flags


def read_arms(
    path: str | os.PathLike[str],
    *,
    name_column: str | None = None,
    mean_column: str | None = None,
    successes_column: str | None = None,
    pulls_column: str | None = None,
    reward_column: str | None = None,
    rating_columns: Mapping[str, float] | None = None,
    sd: float | None = None,
    sd_column: str | None = None,
) -> Bernoulli | Categorical | Gaussian:
    """Read arms from a CSV file, or other delimited text. Obvious columns need not be named.

    Counts and logs are summed by name, in the order in which names first come. Arms without
    pulls are left out, with a warning.

    Args:
        path: The file.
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
    """
    given = ColumnNames(name_column, mean_column, successes_column, pulls_column, reward_column)
    if sum(own is not None for own in (rating_columns, sd, sd_column)) > 1:
        raise ValueError("give rating columns, or an sd, or an sd column: not two")
    if rating_columns is not None:
        return _from_ratings(path, given, rating_columns)
    table = Table(path, given.expected())
    shape = find_shape(table, given)
    gaussian = sd is not None or sd_column is not None
    table.drop_totals(dict.fromkeys(shape.counts or (), Kind.REAL if gaussian else Kind.COUNT))
    named_by = find_names(table, name_column, shape.columns, needed=shape.reward is not None)
    arms, names = _grouped(table, named_by)

    if shape.mean is not None:
        repeats = np.flatnonzero(arms != np.arange(arms.size))
        if named_by is not None and repeats.size:
            problem = f"this name is on line {table.lines[arms[repeats[0]]]} too"
            raise table.error(repeats[0], named_by, f"{problem}, and means cannot be added up")
    if gaussian:
        return _gaussian(table, shape, arms, names, sd, sd_column)
    if shape.mean is not None:
        return Bernoulli(table.numbers(shape.mean, Kind.MEAN), names)

    if shape.reward is not None:
        rewards = table.numbers(shape.reward, Kind.REAL)
        if np.isin(rewards, (0, 1)).all():
            return Bernoulli(np.bincount(arms, rewards) / np.bincount(arms), names)
        if rewards.min() == rewards.max():
            raise table.error(0, shape.reward, f"every reward is {rewards[0]:g}, so no arm is best")
        return replaying(arms, rewards, names or ())

    successes, pulls = (table.numbers(column, Kind.COUNT) for column in shape.columns)
    for row in np.flatnonzero(successes > pulls)[:1]:
        problem = f"{successes[row]:,.0f} successes cannot come from {pulls[row]:,.0f} pulls"
        raise table.error(row, shape.columns[0], problem)
    pulled, names = _pulled(table, totals := np.bincount(arms, pulls), names)
    return Bernoulli(np.bincount(arms, successes)[pulled] / totals[pulled], names)


def _gaussian(
    table: Table, shape: Shape, arms: Counts, names: list[str] | None,
    sd: float | None, sd_column: str | None,
) -> Gaussian:  # fmt: skip
    pulls = table.numbers(shape.counts[1], Kind.COUNT) if shape.counts else np.ones(arms.size)
    sums = table.numbers(shape.columns[0], Kind.REAL)
    sds = np.empty(arms.max() + 1)
    if sd_column is None:
        sds[:] = checks.real("sd", sd, 0)
    else:
        column = table.named(sd_column)
        sds[arms] = by_row = table.numbers(column, Kind.REAL)
        for row in np.flatnonzero((by_row <= 0) | (by_row != sds[arms]))[:1]:
            raise table.error(row, column, "an arm needs one sd, which is above 0")
    pulled, names = _pulled(table, np.bincount(arms, pulls), names)
    means = np.bincount(arms, sums)[pulled] / np.bincount(arms, pulls)[pulled]
    return Gaussian(means, sds[pulled] if sd is None else sd, names)


def read_names(path: str | os.PathLike[str], column: str | None) -> list[str]:
    """The distinct names in a table's column, or in a bare list with one on each line."""
    table = Table(path, ColumnNames(column).expected_for_names(), bare_text=True)
    table.drop_totals({})
    named_by = find_names(table, column, [], needed=True)
    return _grouped(table, named_by)[1] or []


def _from_ratings(
    path: str | os.PathLike[str], given: ColumnNames, ratings: Mapping[str, float]
) -> Categorical:
    if not isinstance(ratings, Mapping):
        raise TypeError(f"rating_columns must map column names to rewards, got {ratings!r}")
    if given != ColumnNames(given.name):
        raise ValueError("rating columns cannot be combined with other columns of numbers")
    if len(set(checks.reals("rating_columns", list(ratings.values())).tolist())) < 2:
        raise ValueError(f"rating_columns must have two or more different rewards, got {ratings!r}")
    table = Table(path, [*given.expected(), *map(str, ratings)])
    columns = [table.named(name) for name in ratings]
    table.drop_totals(dict.fromkeys(columns, Kind.COUNT))
    arms, names = _grouped(table, find_names(table, given.name, columns, needed=False))
    votes = np.column_stack([np.bincount(arms, table.numbers(at, Kind.COUNT)) for at in columns])
    pulled, names = _pulled(table, votes.sum(axis=1), names)
    return Categorical(list(ratings.values()), votes[pulled], names)


def _grouped(table: Table, named_by: int | None) -> tuple[Counts, list[str] | None]:
    """Each row's arm, and the arms' names."""
    if named_by is None:
        return np.arange(len(table.lines)), None
    cells = table.names(named_by)
    names: list[str] = []
    arm_of: dict[str, int] = {}
    lookalikes: dict[str, str] = {}
    for name in dict.fromkeys(cells):
        composed = unicodedata.normalize("NFC", name)  # An accent can be written in two ways.
        arm_of[name] = arm_of.setdefault(composed, len(names))
        if arm_of[name] == len(names):
            names.append(name)
            lookalikes.setdefault(_roughly(name), name)
    if len(lookalikes) < len(names):
        odd = next(name for name in names if lookalikes[_roughly(name)] != name)
        warnings.warn(
            f"{table.path}: {len(names) - len(lookalikes):,} name(s) look like another, as {odd!r} "
            f"and {lookalikes[_roughly(odd)]!r} do, and were kept as separate arms",
            stacklevel=3,
        )
    return np.array([arm_of[name] for name in cells]), names


def _roughly(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def _pulled(table: Table, pulls: Array, names: list[str] | None) -> tuple[Flags, list[str] | None]:
    """Which arms have pulls, and their names. The others are left out."""
    pulled = pulls > 0
    if not pulled.any():
        raise ValueError(f"no arm in {table.path} has any pulls")
    if not pulled.all():
        left_out = np.count_nonzero(~pulled)
        warnings.warn(f"{table.path}: left out {left_out:,} arm(s) without pulls", stacklevel=3)
        # Unnamed arms take their rows' numbers for names, as their indices no longer match.
        names = list(compress(names or map(str, range(pulled.size)), pulled))
    return pulled, names
