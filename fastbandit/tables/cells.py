"""Columns of text, each kept as its distinct cells and a code for each row."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from fastbandit.kernels.runtime.types import Array, Counts, Flags, Ids

_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}


def is_missing(text: str) -> bool:
    """Whether a cell says that a number is missing."""
    return text.strip().lower() in _MISSING


class Column(NamedTuple):
    """Most cells of a long file repeat, so each is stored and parsed once."""

    texts: list[str]
    """The distinct cells, in the order in which they first come."""
    codes: Ids
    """Each row's place in `texts`."""

    def cell(self, row: int) -> str:
        """One row's text."""
        return self.texts[int(self.codes[row])]

    def first_row(self, code: int) -> int:
        """Where `texts[code]` first comes."""
        return int((self.codes == code).argmax())

    def mapped(self, function: Callable[[str], Any], dtype: type = bool) -> Array:
        """A function of each row's text."""
        by_text: Array = np.fromiter(map(function, self.texts), dtype, len(self.texts))
        return by_text[self.codes]

    @property
    def blank(self) -> Flags:
        """The rows that have nothing in this column."""
        return self.mapped(lambda text: not text.strip())

    @property
    def missing(self) -> Flags:
        """The rows that have nothing, or a mark such as NA, where a number should be."""
        return self.mapped(is_missing)

    def take(self, rows: Flags | Counts) -> "Column":
        """Only these rows."""
        codes = self.codes[rows]
        firsts = np.full(len(self.texts), codes.size)
        np.minimum.at(firsts, codes, np.arange(codes.size))
        order = np.argsort(firsts)
        kept = order[firsts[order] < codes.size].tolist()
        return Column([self.texts[code] for code in kept], order.argsort().astype(np.int32)[codes])


class ColumnBuilder:
    """Gathers a column, some rows at a time."""

    def __init__(self, cells: Iterable[str] = ()) -> None:
        self._code_of: dict[str, int] = defaultdict(count().__next__)
        self._codes = array("i")
        self.extend(cells)

    def extend(self, cells: Iterable[str]) -> None:
        """Add rows."""
        self._codes.fromlist(list(map(self._code_of.__getitem__, cells)))

    def built(self) -> Column:
        """The finished column."""
        return Column(list(self._code_of), np.frombuffer(self._codes, np.int32))


class Cells(NamedTuple):
    """A table as it was found, whatever its format."""

    header: list[str]
    columns: list[Column]
    lines: Ids
    """Where each row stands, for messages."""
    separator: str = ","
    """A comma means that 1.234 has a decimal point."""
    may_be_cut_short: bool = False
    """Whether the last row has no line end, as when its writer has not finished it."""
    row_word: str = "line"
    label_columns: int = 0
    """How many of the first columns are known to label the rows, as a data frame's index does."""
    is_workbook: bool = False


def cells_from(
    header: Sequence[str], columns: Iterable[Iterable[str]], lines: Iterable[int]
) -> Cells:
    """Cells from plain columns of text."""
    built = [ColumnBuilder(cells).built() for cells in columns]
    return Cells(list(header), built, np.fromiter(lines, np.int32))
