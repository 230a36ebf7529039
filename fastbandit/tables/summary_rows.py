"""Finds the rows that sum up other rows, so that none is taken for an arm in silence."""

import re
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from fastbandit.kernels.runtime.types import Array, Flags, Floats
from fastbandit.tables.table import Table

_WORDS = (
    "(grand |sub-?|sous-|zwischen)?(totals?|totale|totaal|totalt|sum|summe|summa|suma|soma|somme)"
    "|total g[eé]n[eé]ral|gesamt(summe|ergebnis)?|insgesamt|razem|celkem|toplam|yhteensä|i alt"
    "|итого|всего|σύνολο|合計|合计|总计|總計|総計|합계|المجموع"
    "|average|avg|mean|overall|mittelwert|durchschnitt|moyenne|promedio|média|среднее|平均"
)
_SUMMARY = re.compile(rf"({_WORDS})\s*([:(].*)?", re.IGNORECASE | re.DOTALL)
_HINTS_AT_SUMMARY = re.compile(rf"\b({_WORDS}|all)\b|\A[\W_]*\Z", re.IGNORECASE)
_REFUSED_LAST = re.compile(r"(grand |sub)?totals?:?|sum|average|mean|overall", re.IGNORECASE)
_STATISTIC = re.compile(
    r"count|n|median|min|max|sd|std|stdev|se|sem|stderr|var|\d\d%", re.IGNORECASE
)
_ROUNDING = 0.0051  # Of a mean that was written with two decimals.
_FEWEST_PARTS = 3  # An arm may well be the sum of two others by chance.


def is_summary_name(name: str) -> bool:
    """Whether a name says that it stands for a total or an average."""
    return _SUMMARY.fullmatch(name.strip()) is not None


def are_means(written: Floats, means: Floats) -> Flags:
    """Where numbers are these means, perhaps rounded."""
    return np.isclose(written, means, atol=_ROUNDING)


def drop_row_of_means(table: Table, label_at: int | None, rewards: Floats, present: Flags) -> Flags:
    """Leave out the row of a wide table that holds each column's mean, and return which were kept.

    It is known by its label or, as the first or the last row, by being the only one with fractions.
    """
    kept, statistics = np.ones(len(table), dtype=bool), np.zeros(len(table), dtype=bool)
    suspects = (rewards != np.floor(rewards)).any(axis=1)
    suspects &= suspects.sum() == suspects[[0, -1]].sum() == 1
    if label_at is not None and not table.columns[label_at].numeric.all():
        labels = table.columns[label_at]
        once = np.bincount(labels.codes)[labels.codes] == 1
        suspects |= once & labels.mapped(lambda text: _HINTS_AT_SUMMARY.search(text) is not None)
        statistics = labels.mapped(lambda text: _STATISTIC.fullmatch(text.strip()) is not None)
    if not suspects.any() or np.count_nonzero(plain := ~suspects & ~statistics) < 2:
        return kept
    means = rewards[plain].sum(axis=0) / np.maximum(present[plain].sum(axis=0), 1)
    kept[suspects] = ~are_means(rewards[suspects], means).all(axis=1)
    if not kept.all():
        if statistics.any():
            place = table.place(int(statistics.argmax()))
            raise ValueError(f"{table.name}, {place}: this looks like a summary row; delete it")
        table.note(f"left out {table.place(int(kept.argmin()))}, which holds the columns' means.")
        table.keep(kept)
    return kept


def drop_totals(
    table: Table,
    named_by: int | None,
    summed: Sequence[Floats],
    *,
    row_is_a_pull: bool = False,
    is_arm: Callable[[str], bool] = lambda _: False,
) -> Flags:
    """Leave out the rows that add up others, warn of doubtful ones, and return which were kept.

    `summed` are the columns that a total would add up. A name that `is_arm` always stays.
    """
    label_at = table.used_columns[0] if named_by is None else named_by
    labels = table.columns[label_at]
    arms = labels.codes if named_by is not None else np.arange(len(table))
    # In a log, a name with several rows is an arm, even if it is called "sum".
    possible = ~labels.mapped(is_arm) & ((np.bincount(arms) == 1)[arms] | (not row_is_a_pull))
    called_so = possible & labels.mapped(is_summary_name)
    hinted = possible & labels.mapped(lambda text: _HINTS_AT_SUMMARY.search(text) is not None)
    totals = np.zeros(len(table), dtype=bool)
    if summed and len(table) > 1 and possible.any():
        values = np.column_stack(summed)
        whole = possible & _sum_of_all_others(values, arms)
        if row_is_a_pull:
            whole &= hinted | (values == values.max(axis=0)).any(axis=1) & _stands_out(values)
        else:
            totals = _subtotals(values, hinted, called_so)
        if (whole & hinted).any():
            totals |= whole & hinted
        elif not totals.any():
            totals = _unnamed_total(
                table, label_at, whole, np.unique(arms[values.any(axis=1)]).size
            )
        if (totals & hinted).any():
            place = table.place(int((totals & hinted).argmax()))
            table.note(f"left out {totals.sum():,} row(s) of totals, such as {place}.")

    if (called_so & ~totals).any():
        row = np.flatnonzero(called_so & ~totals)[-1]
        label = labels.cell(row).strip()
        problem = f"{table.name}, {table.place(row)}: {label!r} looks like a summary row"
        if 0 < row == len(table) - 1 and _REFUSED_LAST.fullmatch(label):
            raise ValueError(f"{problem}; delete it or, if it is an arm, move it up")
        warnings.warn(f"{problem}, but does not add up, and was kept as an arm", stacklevel=4)
    table.keep(~totals)
    return ~totals


def _are_equal(first: Array, second: Array) -> Flags:
    return np.asarray(np.isclose(first, second, rtol=1e-9, atol=0).all(axis=-1))


def _stands_out(values: Floats) -> bool:
    """Whether some column's highest value comes only once."""
    return bool(((values == values.max(axis=0)).sum(axis=0) == 1).any())


def _sum_of_all_others(values: Floats, arms: Array) -> Flags:
    """The rows of an arm that is the sum of all other arms."""
    by_arm = np.column_stack([np.bincount(arms, column) for column in values.T])
    found: Flags = (_are_equal(2 * by_arm, by_arm.sum(axis=0)) & by_arm.any(axis=1))[arms]
    return found


def _subtotals(values: Floats, hinted: Flags, called_so: Flags) -> Flags:
    """The hinted rows that add up all plain rows, or the run of them just above or below."""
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


def _unnamed_total(table: Table, label_at: int, whole: Flags, arms: int) -> Flags:
    """A row that adds up, under a name that does not say so."""
    parts = arms - 1
    if whole.any() and parts > 1:
        row = int(whole.argmax())
        fate = (
            "was left out as a total. If it is an arm, give the arms as means"
            if parts >= _FEWEST_PARTS
            else "was kept as an arm. If it is a total, delete it"
        )
        warnings.warn(
            f"{table.name}, {table.place(row)}: {table.columns[label_at].cell(row).strip()!r} is "
            f"the sum of the other {parts:,} arms, and {fate}",
            stacklevel=5,
        )
    return whole & (parts >= _FEWEST_PARTS)
