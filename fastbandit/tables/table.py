"""A table as columns of cells, with errors that point to a line."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from fastbandit.kernels.runtime.types import Flags, Floats
from fastbandit.tables.cells import Cells, Column
from fastbandit.tables.delimited import read_delimited
from fastbandit.tables.layout import PERCENT, LayoutFinder, normalised, table_layout
from fastbandit.tables.numbers import BadNumberError, Kind, parse_column
from fastbandit.tables.records import is_json_lines, read_frame, read_json_lines
from fastbandit.tables.text import read_text

TableSource: TypeAlias = str | os.PathLike[str] | Any
"""A path, or a data frame."""

BLANK_HINT = "If a blank cell means 0, add --blank-is-zero (in Python, blank_is_zero=True)"

_LOG = logging.getLogger("fastbandit")
_COLUMNS_LISTED = 12


def _cells_of(path: Path, expected: Iterable[str], layout: LayoutFinder) -> Cells:
    text = read_text(path)
    if is_json_lines(text, str(path)):
        return read_json_lines(text, str(path))
    return read_delimited(text, str(path), *layout(text, {normalised(name) for name in expected}))


class Table:
    """The cells of a file or a data frame. `expected` names help to find a header below a title."""

    def __init__(
        self,
        source: TableSource,
        expected: Iterable[str],
        layout: LayoutFinder = table_layout,
        blank_is_zero: bool = False,
    ) -> None:
        if isinstance(source, str | os.PathLike):
            self.name, self._row_word = str(Path(source)), "line"
            cells = _cells_of(Path(source), expected, layout)
        else:
            self.name, self._row_word, cells = "the DataFrame", "row", read_frame(source)
        self.header, self.columns, self._lines, self._separator, self.may_be_cut_short = cells
        self.blank_is_zero = blank_is_zero
        self._decimal_mark: str | None = None
        if not len(self):
            raise ValueError(f"{self.name} has no rows of data")

    def __len__(self) -> int:
        return self._lines.size

    @property
    def used_columns(self) -> list[int]:
        """The columns that have anything in them."""
        return [at for at, own in enumerate(self.columns) if any(map(str.strip, own.texts))]

    def listing(self) -> str:
        """The columns' names, for a message."""
        return "its columns are " + ", ".join(repr(name) for name in self.header if name)

    def called(self, *columns: int) -> str:
        """Some columns, as a message calls them."""
        names = [repr(self.header[at] or str(at + 1)) for at in columns]
        return ", ".join(names[:_COLUMNS_LISTED] + ["..."] * (len(names) > _COLUMNS_LISTED))

    def named(self, name: str) -> int:
        """The column that a user named. An exact spelling beats a loose one."""
        if not isinstance(name, str):
            raise TypeError(f"a column must be given by its name, got {name!r}")
        found = self.header.index(name) if self.header.count(name) == 1 else self.like([name])
        if found is None:
            raise ValueError(f"{self.name} has no column {name!r}; {self.listing()}")
        return found

    def like(self, names: Iterable[str], choose: str = "name the one to use") -> int | None:
        """The one column with any of these names, if there is one."""
        wanted = {normalised(name) for name in names}
        found = [at for at, name in enumerate(self.header) if normalised(name) in wanted]
        if len(found) > 1:
            raise ValueError(
                f"{self.name} has both {' and '.join(map(self.called, found))}; {choose}"
            )
        return found[0] if found else None

    def numbers(self, column: int, kind: Kind, rows: Flags | None = None) -> Floats:
        """A column's numbers. With `rows`, the other rows are not read, and count as 0."""
        cells = self.columns[column] if rows is None else self.columns[column].take(rows)
        try:
            values = self._parsed(cells, kind, bool(PERCENT.search(self.header[column])))
        except BadNumberError as error:
            row = cells.first_row(error.at)
            hint = "" if kind is Kind.MEAN or cells.texts[error.at].strip() else f". {BLANK_HINT}"
            row = row if rows is None else int(np.flatnonzero(rows)[row])
            raise self.error(row, column, f"{error}{hint}") from None
        numbers = np.zeros(len(self))
        numbers[slice(None) if rows is None else rows] = values[cells.codes]
        return numbers

    def _parsed(self, cells: Column, kind: Kind, in_percent: bool) -> Floats:
        texts = [t if t.strip() or not self.blank_is_zero else "0" for t in cells.texts]
        values, self._decimal_mark = parse_column(
            texts, kind, self._separator, in_percent, self._decimal_mark
        )
        return values

    def keep(self, rows: Flags) -> None:
        """Forget all other rows."""
        if not rows.all():
            self.may_be_cut_short &= bool(rows[-1])
            self._lines = self._lines[rows]
            self.columns = [column.take(rows) for column in self.columns]

    def place(self, row: int) -> str:
        """Where a row stands, as in "line 7"."""
        return f"{self._row_word} {self._lines[row]}"

    def error(self, row: int, column: int, problem: str) -> ValueError:
        """The error for a bad cell."""
        return ValueError(
            f"{self.name}, {self.place(row)}, column {self.called(column)}: {problem}"
        )

    def note(self, message: str) -> None:
        """Say how the table was read. Commands show this, and so does logging at level INFO."""
        _LOG.info("%s: %s", self.name, message)

    def note_reading(self, arms: int, roles: dict[str, list[int]]) -> None:
        """Say which columns served for what, and how many rows and arms there are."""
        used = [f"{role} from {self.called(*own)}" for role, own in roles.items() if own]
        self.note(f"read {len(self):,} row(s) as {arms:,} arm(s), with {', '.join(used)}.")
