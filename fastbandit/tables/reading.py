"""Finds the table in a delimited text file: its separator, its header and its cells."""

import csv
import io
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fastbandit.kernels.types import Floats
from fastbandit.tables.numbers import CellError, Kind, looks_numeric, parse_column

_SEPARATORS = "\t;|, "  # On a tie the earlier wins, as a comma may also be a decimal mark.
_ROWS_TO_INSPECT = 100
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?\r?$', re.IGNORECASE | re.MULTILINE)  # Excel's own.
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|average|mean|overall", re.IGNORECASE)
_PERCENT = re.compile(r"%|\bpercent\b|\bpct\b", re.IGNORECASE)


class _Row(NamedTuple):
    line: int
    cells: list[str]


def normalised(name: str) -> str:
    """A column's name without the case, punctuation or unit in which spellings differ."""
    return re.sub(r"[\W_]+", "", _PERCENT.sub("", name).casefold()) or name.strip()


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


def _rows(text: str, separator: str, path: Path | None = None) -> Iterator[_Row]:
    """The rows that are not blank. Bad quoting is an error only if there is a `path` to blame."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=bool(path))
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if path:
            raise ValueError(f"{path}, line {line}: a quote is unmatched ({error})") from None


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _header_in(rows: list[_Row], expected: Collection[str]) -> tuple[int, int]:
    """Which row is the header, or -1 if numbers come first, and how many expected names it has."""
    matches = [
        0 if any(map(looks_numeric, row.cells[-1:])) and at else _known(row.cells, expected)
        for at, row in enumerate(rows)
    ]
    if max(matches):
        return matches.index(max(matches)), max(matches)
    width = Counter(_filled(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    for at, row in enumerate(rows):
        if _filled(row.cells) >= width and any(map(looks_numeric, row.cells)):
            return at - 1, 0
    return 0, 0


def _known(cells: list[str], expected: Collection[str]) -> int:
    return len({normalised(cell) for cell in cells}.intersection(expected))


def _layout(text: str, expected: Collection[str]) -> tuple[str, int, bool]:
    """Return the separator, the header's row, and whether that row has an expected name.

    The separator is the one that finds the most expected names, and then the most even rows.
    """
    hint = _SEPARATOR_HINT.match(text)
    head = text[: 1 << 18]
    options = []
    for separator in hint[1] if hint else _SEPARATORS:
        rows = list(islice(_rows(head, separator), _ROWS_TO_INSPECT))
        if not rows:
            return separator, -1, False
        at, matches = _header_in(rows, expected)
        width = len(rows[max(at, 0)].cells)
        even = sum(len(row.cells) == width for row in rows[at + 1 :]) / max(len(rows) - at - 1, 1)
        numeric = any(looks_numeric(cell, whole_cell=True) for cell in rows[-1].cells)
        if separator == " " and (even < 1 or not numeric):
            continue
        # Without a header, lines such as 0,5 are one number each.
        splits = width > 1 and not (at < 0 and separator == "," and width == 2 and len(rows) > 1)
        options.append(((matches, even > 0.5 and splits and numeric, even, numeric), separator, at))
    (matches, *_), separator, at = max(options, key=lambda option: option[0])
    return separator, at, matches > 0


class Table:
    """The cells of a file, by column. `expected` names help to find the header below a title.

    With `bare_text`, a single column under no expected name is a list without a header.
    """

    def __init__(
        self, path: str | os.PathLike[str], expected: Iterable[str], bare_text: bool = False
    ) -> None:
        self.path = Path(path)
        text = read_text(self.path)
        self._separator, at, recognised = _layout(text, {normalised(name) for name in expected})
        if bare_text and not recognised:
            widths = {len(row.cells) for row in _rows(text, self._separator)}
            at = -1 if widths == {1} and not all("," in line for line in text.split()) else at
        rows = _rows(text, self._separator, self.path)
        above = list(islice(rows, at + 1))
        self.header = [" ".join(cell.split()) for cell in above[-1].cells] if above else []
        self.lines: list[int] = []
        self.read_columns: set[int] = set()
        """Those that have been read as numbers."""
        self._columns: list[list[str]] = [[] for _ in self.header]
        if above:
            self._fill(row for row in rows if row.cells != above[-1].cells)  # Files get joined.
        else:
            self._fill_bare(list(rows))
        if not self.lines:
            raise ValueError(f"{self.path} has no rows of data")

    def _fill(self, rows: Iterable[_Row]) -> None:
        width = len(self.header)
        for line, cells in rows:
            if len(cells) > width and _filled(cells[width:]):
                raise ValueError(
                    f"{self.path}, line {line}: there are {len(cells)} cells under {width} "
                    f"column name(s); put quotes around any cell with {self._separator!r} in it"
                )
            cells.extend([""] * (width - len(cells)))
            self.lines.append(line)
            for column, cell in zip(self._columns, cells, strict=False):
                column.append(cell)

    def _fill_bare(self, rows: list[_Row]) -> None:
        """A list of numbers, one a line or all on one line."""
        if len(rows) > 1 and (wide := next((r for r in rows if _filled(r.cells) > 1), None)):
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
        in_percent = bool(_PERCENT.search(self.header[column]))
        try:
            return parse_column(self._columns[column], kind, self._separator, in_percent)
        except CellError as error:
            raise self.error(error.row, column, str(error)) from None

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
