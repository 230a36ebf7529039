"""Finds the column that names the arms, and groups the rows by it."""

import re
import unicodedata
import warnings

import numpy as np

from fastbandit.kernels.runtime.types import Array, Counts
from fastbandit.tables.cells import Column
from fastbandit.tables.columns import NAMES, NUMBER_NAMES, WEAK_NAMES
from fastbandit.tables.layout import normalised
from fastbandit.tables.numbers import is_number, looks_numeric
from fastbandit.tables.table import Table

_HOW_TO_SAY = "say which names the arms with --name-column (in Python, name_column=)"
_TIME_NAME = re.compile(r"(date|day|hour|week|month|year|time|stamp|round)s?\Z")
_TIME = re.compile(r"\d+[-/.:]\d+[-/.:]\d.*|\d+:\d\d.*")
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)")
_SPREADSHEET_DIGITS = 15


def is_time(header: str) -> bool:
    """Whether a column's name says that it holds times."""
    return _TIME_NAME.search(normalised(header)) is not None


def holds_times(table: Table, at: int) -> bool:
    """Whether a column's name says so, or its first cell is a date or a time of day."""
    return is_time(table.header[at]) or bool(_TIME.fullmatch(table.columns[at].texts[0].strip()))


def find_names(
    table: Table, given: str | None, taken: list[int], *, needed: bool, row_is_a_pull: bool = False
) -> int | None:
    """The column that names the arms, or None if each row is an arm without a name."""
    if given:
        return table.named(given)
    for usual in NAMES:
        if (found := table.like(usual, _HOW_TO_SAY)) is not None and found not in taken:
            return found
    free = [at for at in table.used_columns if at not in taken]
    found = table.like(WEAK_NAMES, _HOW_TO_SAY)
    is_weak = found is not None and found not in taken
    if not is_weak:
        texts = [at for at in free if len(table.used_columns) == 1 or _has_text(table.columns[at])]
        if len(texts) > 1 or (needed and not texts):
            raise ValueError(
                f"cannot tell the arms of {table.name} apart: {table.listing()}; {_HOW_TO_SAY}"
            )
        found = texts[0] if texts else None
    if found is not None:
        for at in free:
            if _is_rival(table, at, found, row_is_a_pull, numbers_too=is_weak and row_is_a_pull):
                raise ValueError(
                    f"in {table.name}, both {table.called(found)} and {table.called(at)} could "
                    f"name the arms; {_HOW_TO_SAY}"
                )
    return found


def _has_text(column: Column) -> bool:
    """Mostly blank, it would be a column of notes."""
    has_words = any(text.strip() and not looks_numeric(text) for text in column.texts)
    return has_words and column.blank.mean() <= 0.5


def _is_rival(table: Table, at: int, chosen: int, row_is_a_pull: bool, numbers_too: bool) -> bool:
    """Whether a column could name the arms too, and would group the rows in another way."""
    column, header = table.columns[at], table.header[at]
    if (
        len(column.texts) < 2
        or (row_is_a_pull and len(column.texts) == len(table))
        or np.array_equal(column.codes, table.columns[chosen].codes)
        or is_time(header)
        or normalised(header) in map(normalised, NUMBER_NAMES)
        or column.blank.mean() > 0.5
    ):
        return False
    texts = [text.strip() for text in column.texts if text.strip()]
    if numbers_too and all(text.isdecimal() for text in texts):
        return True
    return any(
        any(map(str.isalpha, text)) and not (is_number(text) or _TIME.fullmatch(text))
        for text in texts
        if not looks_numeric(text) or text[0].isdigit()
    )


def grouped(table: Table, named_by: int | None) -> tuple[Counts, list[str] | None]:
    """Each row's arm, and the arms' names."""
    if named_by is None:
        return np.arange(len(table)), None
    column = table.columns[named_by]
    cells = [text.strip().replace("\r\n", "\n") for text in column.texts]
    if not all(cells):
        raise table.error(column.first_row(cells.index("")), named_by, "the name is missing")
    names: list[str] = []
    arm_of: dict[str, int] = {}
    for name in cells:
        composed = unicodedata.normalize("NFC", name)  # An accent can be written in two ways.
        arm_of[name] = arm_of.setdefault(composed, len(names))
        if arm_of[name] == len(names):
            names.append(name)
    arms = np.array([arm_of[name] for name in cells])[column.codes]
    refuse_rounded_ids(table, named_by, arms, names)
    _warn_of_lookalikes(table, names)
    return arms, names


def refuse_rounded_ids(table: Table, named_by: int, arms: Array, names: list[str]) -> None:
    """A spreadsheet shows a long id as 1.2E+17, or keeps 15 of its digits."""
    rounded = [at for at, name in enumerate(names) if _ROUNDED_ID.fullmatch(name)]
    long = [
        at for at, name in enumerate(names) if len(name) > _SPREADSHEET_DIGITS and name.isdecimal()
    ]
    tails = "".join(names[at].lstrip("0")[_SPREADSHEET_DIGITS:] for at in long)
    if len(tails) >= 3 and not tails.strip("0"):
        rounded += long
    if not rounded:
        return
    rows = np.bincount(arms)
    arm = max(rounded, key=lambda at: rows[at])
    error = table.error(
        int(np.flatnonzero(arms == arm)[-1]), named_by,
        f"a spreadsheet has rounded ids such as {names[arm]!r}, so different arms may now share "
        "one. Export the table again, without a spreadsheet or with this column as text",
    )  # fmt: skip
    if rows[arm] > 1:
        raise error
    warnings.warn(str(error), stacklevel=4)


def _warn_of_lookalikes(table: Table, names: list[str]) -> None:
    first_like: dict[str, str] = {}
    odd = [name for name in names if first_like.setdefault(_roughly(name), name) != name]
    if odd:
        warnings.warn(
            f"{table.name}: {len(odd):,} name(s) look like another, as {odd[0]!r} and "
            f"{first_like[_roughly(odd[0])]!r} do, and were kept as separate arms",
            stacklevel=4,
        )


def _roughly(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
