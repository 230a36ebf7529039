"""A table's cells as columns of text, and the limits on a table's size."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import count
from typing import Any, Literal, NamedTuple

import numpy as np

from fastbandit.caching import cached_property
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Ids
from fastbandit.tables.numbers import is_number

UNCALCULATED = "#UNCALCULATED!"
"""The cell text that replaces a workbook's formula whose result was never stored."""

_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}
_SPREADSHEET_ERROR = re.compile(
    r"#(REF!|DIV/0!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|CALC!|UNCALCULATED!)"
)
MOST_CELLS = 5 * 10**8
MOST_UNPACKED_BYTES = 10**9

_FEW_CELLS = 10**6
_MOST_CELLS_FOR_EACH_FILLED = 100


def is_missing(text: str) -> bool:
    """Whether a cell's text is blank, or is a marker of a missing value such as NA or null."""
    return text.strip().lower() in _MISSING


def is_spreadsheet_error(text: str) -> bool:
    """Whether a cell's text is a spreadsheet's error value, such as #REF! or #DIV/0!."""
    return _SPREADSHEET_ERROR.fullmatch(text.strip()) is not None


def as_text(value: object) -> str:
    """Return a value of a data frame or a JSON record as text. None, NaN and NA become ""."""
    if isinstance(value, str):
        return value
    if value is None or str(value) in {"nan", "NaN", "<NA>", "NaT"}:
        return ""
    return str(value)


class Column:
    """A column of text, stored as its distinct cells and, for each row, an index into those."""

    def __init__(self, texts: list[str], codes: Ids) -> None:
        self._coded = texts, codes

    @property
    def texts(self) -> list[str]:
        """The column's distinct cells, in the order in which they first appear."""
        return self._coded[0]

    @property
    def codes(self) -> Ids:
        """For each row of the column, the index of its cell in the list of distinct `texts`."""
        return self._coded[1]

    def cell(self, row: int) -> str:
        """Return the text of the column's cell in one row."""
        return self.texts[int(self.codes[row])]

    def first_row(self, code: int) -> int:
        """Return the first row of the column whose cell is `texts[code]`."""
        return int((self.codes == code).argmax())

    def mapped(self, function: Callable[[str], Any], dtype: type = bool) -> Array:
        """Return an array of `function` of each row's text, with one call per distinct text."""
        by_text: Array = np.fromiter(map(function, self.texts), dtype, len(self.texts))
        return by_text[self.codes]

    def rewritten(self, function: Callable[[str], str]) -> "Column":
        """Return a new column in which each row's text is replaced by `function` of that text."""
        distinct = ColumnBuilder(map(function, self.texts)).built()
        return Column(distinct.texts, distinct.codes[self.codes])

    def matches(self, wanted: str) -> Flags:
        """Return a mask of the column's rows whose text is `wanted`, apart from outer spaces."""
        return self.mapped(lambda text: text.strip() == wanted)

    @property
    def is_used(self) -> bool:
        """Whether any cell of the column is not blank."""
        return any(map(str.strip, self.texts))

    @property
    def blank(self) -> Flags:
        """A mask of the column's rows that are empty or hold only white space."""
        return self.matches("")

    @property
    def missing(self) -> Flags:
        """A mask of the column's rows that are blank, or hold a marker such as NA."""
        return self.mapped(is_missing)

    @property
    def numeric(self) -> Flags:
        """A mask of the column's rows that hold a number, or a spreadsheet error such as #REF!."""
        return self.mapped(lambda text: is_number(text) or is_spreadsheet_error(text))

    def take(self, rows: Flags | Counts) -> "Column":
        """Return a new column with only the rows that a mask or an array of indices selects."""
        kept, codes = _by_first_row(self.codes[rows], len(self.texts))
        return Column([self.texts[code] for code in kept.tolist()], codes)


def _by_first_row(codes: Array, count: int) -> tuple[Counts, Ids]:
    """Renumber codes below `count` by their first rows. Return those in use, and the new codes."""
    firsts = np.full(count, codes.size, dtype=np.int32)
    np.minimum.at(firsts, codes, np.arange(codes.size, dtype=np.int32))
    order = np.argsort(firsts)
    return order[firsts[order] < codes.size], order.argsort().astype(np.int32)[codes]


class NumberColumn(Column):
    """A data frame's numeric column, which is converted to text only when text is needed."""

    def __init__(self, values: Array) -> None:
        self.values = values

    @cached_property
    def _coded(self) -> tuple[list[str], Ids]:
        values, highest = self.values, self.values.max(initial=0)
        if values.dtype.kind == "f":  # Equal floats may differ as text, as 0.0 and -0.0 do.
            column = column_of(values.tolist())
            return column.texts, column.codes
        if values.dtype.kind == "i" and highest < values.size and values.min() >= 0:
            distinct, codes = np.arange(int(highest) + 1), values  # No sort is needed.
        else:
            distinct, codes = np.unique(values, return_inverse=True)
        kept, codes = _by_first_row(codes, distinct.size)
        return list(map(str, distinct[kept].tolist())), codes

    @property
    def is_used(self) -> bool:
        """Whether any value of the numeric column is not NaN."""
        return bool(self.numeric.any())

    @property
    def missing(self) -> Flags:
        """A mask of the numeric column's rows that are NaN."""
        return ~self.numeric

    @property
    def numeric(self) -> Flags:
        """A mask of the numeric column's rows that are not NaN."""
        return np.equal(self.values, self.values)

    def take(self, rows: Flags | Counts) -> "Column":
        """Return a new numeric column with only the rows that a mask or indices select."""
        return NumberColumn(self.values[rows])


class ColumnBuilder:
    """Builds a `Column` from cells of text that arrive a few rows at a time."""

    def __init__(self, cells: Iterable[str] = ()) -> None:
        self._code_of: dict[str, int] = defaultdict(count().__next__)
        self._codes = array("i")
        self.extend(cells)

    def extend(self, cells: Iterable[str]) -> None:
        """Append these cells as further rows of the column that is being built."""
        self._codes.fromlist(list(map(self._code_of.__getitem__, cells)))

    def built(self) -> Column:
        """Return the `Column` of all cells that have been appended so far."""
        return Column(list(self._code_of), np.frombuffer(self._codes, np.int32))


def column_of(values: Iterable[object]) -> Column:
    """Return a column with a row for each of `values`. An array of numbers is kept as numbers."""
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf":
        return NumberColumn(values)
    return ColumnBuilder(map(as_text, values)).built()


class Cells(NamedTuple):
    """The header and the columns of a table as they were read, from a file of any format."""

    header: list[str]
    columns: list[Column]
    lines: Ids
    """Each row's line number in the file, or its record number, for error messages."""
    separator: str = ","
    """The character between a file's cells, which also hints at the numbers' decimal mark."""
    row_word: str = "line"
    label_columns: int = 0
    """How many of the table's first columns label its rows, as a data frame's index does."""
    workbook: Literal["xlsx", "other", None] = None
    merged_number_columns: Collection[int] = ()


def first_repeat(codes: Array) -> tuple[int, int] | None:
    """Return the first row whose code repeats an earlier row's, and that earlier row, or None."""
    _, firsts, groups = np.unique(codes, return_index=True, return_inverse=True)
    row = int((firsts[groups] != np.arange(codes.size)).argmax())
    return (row, int(firsts[groups[row]])) if firsts.size < codes.size else None


def check_cells(
    name: str, rows: int, columns: int, filled: int | None = None, fix: str = ""
) -> None:
    """Refuse a table with too many cells, or a large one in which under 1% are `filled`."""
    cells, size = rows * columns, f"{name} has {rows:,} rows and {columns:,} columns"
    if filled is not None and cells > max(_FEW_CELLS, _MOST_CELLS_FOR_EACH_FILLED * filled):
        raise ValueError(f"{size}, but only {filled:,} of those cells are filled; {fix}")
    if cells > MOST_CELLS:
        raise ValueError(
            f"{size}, and a table may have at most {MOST_CELLS:,} cells; leave out the columns "
            "that are not needed, or add up each arm's rows first"
        )


def check_unpacked_size(name: str, size: int) -> None:
    """Refuse a compressed file that unpacks to too many bytes."""
    if size > MOST_UNPACKED_BYTES:
        raise ValueError(
            f"{name} unpacks to more than {MOST_UNPACKED_BYTES:,} bytes, the most for a compressed "
            "table; if it really is one table, give it as a plain CSV file or as Parquet"
        )
