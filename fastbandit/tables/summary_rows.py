"""Finds a table's rows, or columns, that repeat others' results: totals, means, running totals."""

import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats
from fastbandit.tables.cells import first_repeat
from fastbandit.tables.columns import PULLS, Shape, holds_times, joint_codes
from fastbandit.tables.numbers import Kind
from fastbandit.tables.table import Table, where_hint

_WORDS = (
    "(grand |sub-?|sous-|zwischen)?(totals?|totale|totaal|totalt|sum|summe|summa|suma|soma|somme)"
    "|total g[eé]n[eé]ral|gesamt(summe|ergebnis)?|insgesamt|razem|celkem|toplam|yhteensä|i alt"
    "|итого|всего|σύνολο|合計|合计|总计|總計|総計|합계|المجموع"
    "|average|avg|mean|overall|mittelwert|durchschnitt|moyenne|promedio|média|среднее|平均"
)
_SUMMARY = re.compile(rf"\s*({_WORDS})\s*([:(].*)?", re.IGNORECASE | re.DOTALL)
"""Matches a row's or column's name that means a total or an average, in several languages."""
_HINTS_AT_SUMMARY = re.compile(rf"\b({_WORDS}|all)\b|\A[\W_]*\Z", re.IGNORECASE)
_REFUSED_LAST = re.compile(r"(grand |sub)?totals?:?|sum|average|mean|overall", re.IGNORECASE)
_STATISTIC = re.compile(
    r"count|n|median|min|max|sd|std|stdev|se|sem|stderr|var|\d\d%", re.IGNORECASE
)
_NameTest: TypeAlias = Callable[[str], bool] | None
_ROUNDING = 0.0051  # The rounding error of a mean that was written with two decimals.
_FEWEST_PARTS = 3  # An arm may well be the sum of two others by chance.
TAKE_THE_LAST = "add --running-totals (in Python, running_totals=True)"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def summary_columns(table: Table, columns: list[int], rewards: Floats) -> Flags:
    """Return a mask of a wide table's columns that are the sum or the mean of the other columns."""
    whole, others = rewards.sum(axis=1), max(len(columns) - 1, 1)
    highest = rewards.max(axis=0)
    stands_out = highest > np.sort(highest)[-min(2, len(columns))]
    found = np.zeros(len(columns), dtype=bool)
    for place, (at, own) in enumerate(zip(columns, rewards.T, strict=True)):
        called_so = _SUMMARY.fullmatch(table.header[at])
        adds_up = (called_so or stands_out[place]) and np.allclose(2 * own, whole)
        averages = called_so and np.allclose(own, (whole - own) / others, atol=_ROUNDING)
        if others > 1 and (adds_up or averages):
            found[place] = True
            table.warn(f"the column {table.called(at)} sums up the others, and was left out")
        elif called_so:
            fate = "was kept as an arm, though it is named like a summary"
            table.warn(f"the column {table.called(at)} {fate}")
    return found


def drop_row_of_means(table: Table, label_at: int | None, rewards: Floats, present: Flags) -> Flags:
    """Drop the row of column means from a table with a column per arm. Mask the rows kept.

    Such a row has a label such as "average", or is the first or last row and the only one with
    fractions.
    """
    kept, statistics = np.ones(len(table), dtype=bool), np.zeros(len(table), dtype=bool)
    suspects = (rewards != np.floor(rewards)).any(axis=1)
    suspects &= suspects.sum() == suspects[[0, -1]].sum() == 1
    if label_at is not None and not table.columns[label_at].numeric.all():
        labels = table.columns[label_at]
        once = np.bincount(labels.codes)[labels.codes] == 1
        suspects |= once & labels.mapped(_HINTS_AT_SUMMARY.search)
        statistics = labels.mapped(lambda text: _STATISTIC.fullmatch(text.strip()))
    if not suspects.any() or np.count_nonzero(plain := ~suspects & ~statistics) < 2:
        return kept
    means = rewards[plain].sum(axis=0) / np.maximum(present[plain].sum(axis=0), 1)
    kept[suspects] = ~np.isclose(rewards[suspects], means, atol=_ROUNDING).all(axis=1)
    if not kept.all():
        if statistics.any():
            place = table.place(int(statistics.argmax()))
            raise ValueError(f"{table.name}, {place}: this looks like a summary row; delete it")
        table.note(f"left out {table.place(int(kept.argmin()))}, which holds the columns' means.")
        table.keep(kept)
    return kept


def sums_and_pulls(
    table: Table, shape: Shape, named_by: int | None, any_sums: bool, is_arm: _NameTest = None
) -> tuple[Floats, Floats]:
    """Drop a table's rows of totals, and return each other row's sum of rewards and its pulls.

    A mean or a single reward counts as the sum of one pull. Unless `any_sums`, means must be from 0
    to 1, and sums must be counts. A row whose name passes `is_arm` is never dropped.
    """
    if shape.mean is not None:
        drop_totals(table, named_by, [])
        return table.numbers(shape.mean, Kind.REAL if any_sums else Kind.MEAN), np.ones(len(table))
    if shape.counts is None:
        rewards = table.numbers(shape.columns[0], Kind.REAL)
        rows = drop_totals(table, named_by, [rewards], is_arm, row_is_a_pull=True)
        return rewards if rows.all() else rewards[rows], np.broadcast_to(1.0, len(table))
    # Counts come first: they show which mark groups thousands, which sums may leave open.
    pulls = table.numbers(shape.counts[1], Kind.COUNT)
    sums = table.numbers(shape.counts[0], Kind.REAL if any_sums else Kind.SUCCESSES)
    rows = drop_totals(table, named_by, [sums, pulls], is_arm)
    return sums[rows], pulls[rows]


def drop_totals(
    table: Table,
    named_by: int | None,
    summed: Sequence[Floats],
    is_arm: _NameTest = None,
    *,
    row_is_a_pull: bool = False,
) -> Flags:
    """Drop a table's rows that are totals of other rows, and return a mask of the rows kept.

    `summed` are the columns that a total would add up. A row that only may be a total is kept, with
    a warning. A row whose name passes `is_arm` is never dropped.
    """
    label_at = table.used_columns[0] if named_by is None else named_by
    labels = table.columns[label_at]
    arms = labels.codes if named_by is not None else np.arange(len(table))
    # In a log, a name with several rows is an arm, even if it is called "sum".
    possible = (np.bincount(arms) == 1)[arms] | (not row_is_a_pull)
    possible &= ~labels.mapped(is_arm) if is_arm else True
    called_so = possible & labels.mapped(_SUMMARY.fullmatch)
    hinted = possible & labels.mapped(_HINTS_AT_SUMMARY.search)
    totals = np.zeros(len(table), dtype=bool)
    if summed and len(table) > 1 and possible.any():
        values = np.column_stack(summed)
        whole = possible & _sum_of_all_others(values, arms)
        if row_is_a_pull:  # An unnamed total holds a highest value, and some column has only one.
            is_highest = values == values.max(axis=0)
            whole &= hinted | is_highest.any(axis=1) & (is_highest.sum(axis=0) == 1).any()
        else:
            totals = _subtotals(values, hinted, called_so)
        if (whole & hinted).any():
            totals |= whole & hinted
        elif whole.any() and not totals.any():
            parts = np.unique(arms[values.any(axis=1)]).size - 1
            _warn_of_unnamed_total(table, label_at, int(whole.argmax()), parts)
            totals = whole & (parts >= _FEWEST_PARTS)
        if (totals & hinted).any():
            place = table.place(int((totals & hinted).argmax()))
            table.note(f"left out {totals.sum():,} row(s) of totals, such as {place}.")

    if (called_so & ~totals).any():
        row = np.flatnonzero(called_so & ~totals)[-1]
        label = labels.cell(row).strip()
        problem = f"{label!r} looks like a summary row"
        if 0 < row == len(table) - 1 and _REFUSED_LAST.fullmatch(label):
            advice = "delete it or, if it is an arm, move it up"
            raise ValueError(f"{table.name}, {table.place(row)}: {problem}; {advice}")
        table.warn(f"{problem}, but does not add up, and was kept as an arm", row)
    table.keep(~totals)
    return ~totals


def _are_equal(first: Array, second: Array) -> Flags:
    return np.asarray(np.isclose(first, second, rtol=1e-9, atol=0).all(axis=-1))


def _sum_of_all_others(values: Floats, arms: Array) -> Flags:
    """Return a mask of the rows of any arm whose totals equal those of all other arms together."""
    by_arm = np.column_stack([np.bincount(arms, column) for column in values.T])
    return (_are_equal(2 * by_arm, by_arm.sum(axis=0)) & by_arm.any(axis=1))[arms]


def _subtotals(values: Floats, hinted: Flags, called_so: Flags) -> Flags:
    """Mask the rows named like totals that equal the sum of all others, or of an adjacent block."""
    rows = np.flatnonzero(hinted)
    so_far = np.cumsum(values * ~hinted[:, None], axis=0)
    runs = np.diff(so_far[rows], axis=0, prepend=0, append=so_far[-1:])
    lengths = np.diff(rows, prepend=-1, append=hinted.size) - 1
    fewest = np.where(called_so[rows], 1, 2)
    totals = np.zeros_like(hinted)
    totals[rows] = (
        _are_equal(values[rows], so_far[-1]) & (lengths.sum() >= fewest)
        | _are_equal(values[rows], runs[:-1]) & (lengths[:-1] >= fewest)
        | _are_equal(values[rows], runs[1:]) & (lengths[1:] >= fewest)
    )
    return totals


def _warn_of_unnamed_total(table: Table, label_at: int, row: int, parts: int) -> None:
    """Warn of a row that is the sum of all other `parts`, but is not named like a total."""
    if parts > 1:
        fate = "was kept as an arm. If it is a total, delete it"
        if parts >= _FEWEST_PARTS:
            fate = "was left out as a total. If it is an arm, give the arms as means"
        label = table.columns[label_at].cell(row).strip()
        table.warn(f"{label!r} is the sum of the other {parts:,} arms, and {fate}", row)


class CountSeries:
    """A table's rows of counts, grouped by arm, to test whether they are running totals.

    `counts` are columns in which a running total could never fall, with the pulls first. Rows that
    differ in a column of the `where` filter belong to separate series.
    """

    def __init__(self, table: Table, arms: Counts, name_at: int, counts: Sequence[Floats]) -> None:
        self._table, self._counts = table, np.column_stack(counts)
        self._over = [*_times(table, name_at), name_at]
        parts = [table.columns[at] for at in table.filtered_by if at not in self._over]
        self._series = joint_codes(arms, parts)
        self._rising = np.lexsort((*counts[::-1], self._series))

    def _steps(self, order: Counts) -> Floats:
        """Return the changes in each arm's counts between its successive rows, taken in `order`."""
        steps: Floats = np.diff(self._counts[order], axis=0)[np.diff(self._series[order]) == 0]
        return steps

    def refuse_if_they_could_be_totals(self, if_so: str) -> None:
        """Raise ValueError, with the advice `if_so`, if the table's counts could be cumulative."""
        table = self._table
        if any(at in table.added_up for at in self._over):
            return
        by_size, times = self._steps(self._rising), _in_time(table, self._over[:-1])
        order = np.lexsort([np.arange(len(table)) if times is None else times, self._series])
        never_fall = (self._steps(order) >= 0).all()
        if times is None and self._over[:-1] and len(by_size) > 1:  # Times may be in any order.
            never_fall |= (self._steps(order) <= 0).all()
            never_fall |= (by_size >= 0).all() and not by_size[by_size[:, 0] == 0].any()
        if never_fall and by_size[:, 0].any():
            raise ValueError(
                f"in {table.name}, each arm's counts only grow from row to row, so they may be "
                f"running totals. If they are, {if_so}. If the rows add up, add "
                f"{where_hint(table.title(self._over[0]))}"
            )

    def latest(self) -> Flags:
        """Return a mask of each arm's last row of running totals: the one with the most pulls."""
        order = self._rising
        is_last = np.append(np.diff(self._series[order]) != 0, True)
        if (falls := (np.diff(self._counts[order], axis=0) < 0).any(axis=1) & ~is_last[:-1]).any():
            fewer, more = (self._table.place(order[falls.argmax() + at]) for at in range(2))
            raise ValueError(
                f"{self._table.name} cannot hold running totals: {more} has more pulls than "
                f"{fewer}, but a lower count"
            )
        rows = np.zeros(order.size, dtype=bool)
        rows[order[is_last]] = True
        return rows


def rows_to_add(
    table: Table, arms: Counts, name_at: int | None, counts: list[Floats], running_totals: bool
) -> Flags:
    """Mask the rows of counts to add up: all, or each arm's last if they are running totals."""
    if name_at is not None:
        series = CountSeries(table, arms, name_at, counts)
        if running_totals:
            return series.latest()
        series.refuse_if_they_could_be_totals(TAKE_THE_LAST)
    return np.ones(len(table), dtype=bool)


def keep_last_means(table: Table, arms: Counts, name_at: int, running_totals: bool) -> Flags:
    """Of an arm's several means, keep the last if `running_totals`, else raise. Mask those kept."""
    rows = np.ones(len(table), dtype=bool)
    if running_totals:
        at = table.like(PULLS, advice="keep only the one that counts the pulls")
        times = _times(table, name_at)
        order = _in_time(table, times) if at is None else table.numbers(at, Kind.COUNT)
        if order is None:
            raise ValueError(
                f"cannot tell which row of an arm is its last: {table.name} needs a column called "
                f"pulls or count, or one of times in whole numbers or ISO dates; {table.listing()}"
            )
        rows = CountSeries(table, arms, name_at, [order.astype(float)]).latest()
        table.keep(rows)
    if repeat := first_repeat(arms[rows]):
        raise table.error(
            repeat[0], name_at,
            f"this name is on {table.place(repeat[1])} too, and means cannot be added up. "
            "Keep some rows with --where (in Python, where=)"
            + f". If each row is an arm's mean so far, {TAKE_THE_LAST}" * (not running_totals),
        )  # fmt: skip
    return rows


def _times(table: Table, name_at: int) -> list[int]:
    return [at for at in table.used_columns if at != name_at and holds_times(table, at)]


def _in_time(table: Table, times: list[int]) -> Array | None:
    """Return keys that sort rows by time, given one column of integers or ISO dates, or None."""
    cells = table.columns[times[0]] if len(times) == 1 else None
    if cells and all(text.strip().isdecimal() for text in cells.texts):
        return cells.mapped(float, float)
    if cells and all(_ISO_DATE.match(text) for text in cells.texts):
        return np.argsort(np.argsort(cells.texts))[cells.codes]
    return None
