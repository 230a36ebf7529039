"""A delimited text file as columns of cells, with errors that point to a line."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fastbandit.arms.files.layout import (
    PERCENT,
    Row,
    filled,
    list_layout,
    normalised,
    rows_of,
    table_layout,
)
from fastbandit.arms.files.numbers import CellError, Kind, parse_column
from fastbandit.kernels.runtime.types import Floats

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|average|mean|overall", re.IGNORECASE)


def read_text(path: Path) -> str:
    """A text file's content, in whichever usual encoding it was saved."""
    content = path.read_bytes()
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x1f\x8b")):
        raise ValueError(f"{path} is a workbook or a compressed file; save it as CSV first")
    # Statistical detectors misread some short UTF-8 files. Excel's plain CSV is Windows-1252.
    for encoding in (json.detect_encoding(content), "cp1252"):
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := content.decode(encoding)):
                return text.lstrip("\ufeff").rstrip("\x1a")
    raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")


class Table:
    """The cells of a file, by column. `expected` names help to find the header below a title.

    With `bare_text`, a single column of text need not have a header.
    """

    def __init__(
        self, path: str | os.PathLike[str], expected: Iterable[str], bare_text: bool = False
    ) -> None:
        self.path = Path(path)
        text = read_text(self.path)
        layout = list_layout if bare_text else table_layout
        self._separator, at = layout(text, {normalised(name) for name in expected})
        rows = rows_of(text, self._separator, self.path)
        above = list(islice(rows, at + 1))
        self.header = [" ".join(cell.split()) for cell in above[-1].cells] if above else []
        self.lines: list[int] = []
        self._decimal_mark: str | None = None
        self.read_columns: set[int] = set()
        """Those that have been read as numbers."""
        self._columns: list[list[str]] = [[] for _ in self.header]
        if above:
            self._fill(row for row in rows if row.cells != above[-1].cells)  # Files get joined.
        else:
            self._fill_bare(list(rows))
        if not self.lines:
            raise ValueError(f"{self.path} has no rows of data")

    def _fill(self, rows: Iterable[Row]) -> None:
        width = len(self.header)
        for line, cells in rows:
            if len(cells) > width and filled(cells[width:]):
                raise ValueError(
                    f"{self.path}, line {line}: there are {len(cells)} cells under {width} "
                    f"column name(s); put quotes around any cell with {self._separator!r} in it"
                )
            cells.extend([""] * (width - len(cells)))
            self.lines.append(line)
            for column, cell in zip(self._columns, cells, strict=False):
                column.append(sys.intern(cell))  # Most cells of a long file repeat.

    def _fill_bare(self, rows: list[Row]) -> None:
        """A list of numbers, one a line or all on one line."""
        if len(rows) > 1 and (wide := next((r for r in rows if filled(r.cells) > 1), None)):
            raise ValueError(
                f"{self.path}, line {wide.line}: several columns need a header that names them, "
                "such as name,mean"
            )
        found = [(line, cell) for line, cells in rows for cell in cells if cell.strip()]
        self.header, self.lines = ["1"], [line for line, _ in found]
        self._columns = [[cell for _, cell in found]]

    @property
    def used_columns(self) -> list[int]:
        """The columns that have anything in them."""
        return [at for at, cells in enumerate(self._columns) if any(map(str.strip, cells))]

    def listing(self) -> str:
        """The columns' names, for a message."""
        return "its columns are " + ", ".join(repr(name) for name in self.header if name)

    def named(self, name: str) -> int:
        """The column that a user named. An exact spelling beats a loose one."""
        if not isinstance(name, str):
            raise TypeError(f"a column must be given by its name, got {name!r}")
        found = self.header.index(name) if self.header.count(name) == 1 else self.like([name])
        if found is None:
            raise ValueError(f"{self.path} has no column {name!r}; {self.listing()}")
        return found

    def like(self, names: Iterable[str], choose: str = "name the one to use") -> int | None:
        """The one column with any of these names, if there is one."""
        wanted = {normalised(name) for name in names}
        found = [at for at, name in enumerate(self.header) if normalised(name) in wanted]
        if len(found) > 1:
            rivals = " and ".join(repr(self.header[at]) for at in found)
            raise ValueError(f"{self.path} has both {rivals}; {choose}")
        return found[0] if found else None

    def cells(self, column: int) -> list[str]:
        """A column's text, as it was written."""
        return self._columns[column]

    def names(self, column: int) -> list[str]:
        """A column's text, trimmed, none of it empty."""
        names = [cell.strip().replace("\r\n", "\n") for cell in self._columns[column]]
        if not all(names):
            raise self.error(names.index(""), column, "the name is missing")
        return names

    def numbers(self, column: int, kind: Kind) -> Floats:
        """A column's numbers."""
        self.read_columns.add(column)
        in_percent = bool(PERCENT.search(self.header[column]))
        try:
            numbers, self._decimal_mark = parse_column(
                self._columns[column], kind, self._separator, in_percent, self._decimal_mark
            )
        except CellError as error:
            raise self.error(error.row, column, str(error)) from None
        return numbers

    def keep(self, rows: Sequence[int]) -> None:
        """Forget all other rows."""
        if len(rows) < len(self.lines):
            self.lines = [self.lines[row] for row in rows]
            self._columns = [[column[row] for row in rows] for column in self._columns]

    def drop_totals(self, summed: Mapping[int, Kind]) -> None:
        """Drop a last row that adds up the columns `summed`. Refuse one that only says it does."""
        first = next(cells[-1].strip() for cells in self._columns if cells[-1].strip())
        if len(self.lines) < 2 or not _TOTAL.fullmatch(first):
            return
        columns = (self.numbers(column, kind) for column, kind in summed.items())
        if not summed or any(abs(c[:-1].sum() - c[-1]) > 1e-9 * abs(c[-1]) for c in columns):
            raise ValueError(
                f"{self.path}, line {self.lines[-1]}: {first!r} looks like a summary row; "
                "delete it or, if it is an arm, move it up"
            )
        self.keep(range(len(self.lines) - 1))

    def error(self, row: int, column: int, problem: str) -> ValueError:
        """The error for a bad cell."""
        name = self.header[column] or str(column + 1)
        return ValueError(f"{self.path}, line {self.lines[row]}, column {name!r}: {problem}")
