"""Reads delimited text, such as CSV: finds its separator and its header, and then its cells."""

import csv
import io
import re
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastbandit.tables.cells import Cells, ColumnBuilder, check_cells
from fastbandit.tables.numbers import is_number

_SEPARATORS = "\t;|, "  # On a tie the earlier wins, as a comma may also be a decimal mark.
_ROWS_TO_INSPECT = 100
_ROWS_AT_ONCE = 500  # Few enough not to wake the garbage collector.
_HEAD = 1 << 18  # Characters in which to look for the header.
_LONGEST_CELL = 2**31 - 1
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?\r?$', re.IGNORECASE | re.MULTILINE)  # From Excel.
_NUMBER_OR_GAP = re.compile(
    r"[-+−]?[.,]?\d(?!.*[^\W\d_]{4}).*|nan|#?n/?a|null|none|[-+]?inf|#\S+[!?]|[-?]", re.IGNORECASE
)
"""Matches a number, a malformed number, or a marker of a missing number."""

PERCENT = re.compile(r"%|(?i:(?<![a-z])(percent(age)?|pct)(?![a-z]))|(?<=[a-z])(Percent|Pct)\b")
NO_HEADER = -1
WIDE_HINT = "If it has a column for each arm, add --wide (in Python, wide=True)"

LayoutFinder: TypeAlias = Callable[[str, Collection[str]], tuple[str, int]]
"""A function of a text and likely column names that returns its separator and header row."""


class TextRow(NamedTuple):
    """The cells of one row of delimited text, and the number of the line on which it starts."""

    line: int
    cells: list[str]


def normalised(name: str) -> str:
    """Return a column's name without case, punctuation or "percent", to compare spellings."""
    return re.sub(r"[\W_]+", "", PERCENT.sub("", name).casefold()) or name.strip()


def last_word(name: str) -> str:
    """Return the last word of a column's name in lower case: "id" for doc_id or docId."""
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name)
    return next((word.casefold() for word in reversed(words) if word), "")


def reader_of(text: str, separator: str, strict: bool) -> Any:
    """Return a `csv.reader` over `text` that accepts cells of any length."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), _LONGEST_CELL)))
    lines = chain.from_iterable(io.StringIO(part, newline="") for part in _parts(text))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _parts(text: str) -> Iterator[str]:
    """Yield `text` in blocks of whole lines, as a StringIO takes four times its text's memory."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _HEAD) + 1 or len(text)
        yield text[start:end]
        start = end


def rows_of(text: str, separator: str, path: str | None = None) -> Iterator[TextRow]:
    """Yield the non-blank rows of delimited text. Bad quoting raises only if `path` is given."""
    reader = reader_of(text, separator, strict=bool(path))
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield TextRow(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if path:
            raise ValueError(f"{path}, line {line}: a quote is unmatched ({error})") from None


def filled(cells: list[str]) -> int:
    """Return how many of a row's cells are not blank."""
    return sum(bool(cell.strip()) for cell in cells)


def with_whole_header(text: str) -> str:
    """Add a blank first name to a header that is one short, as R's `write.table` leaves it."""
    for separator in _SEPARATORS:
        rows = list(islice(rows_of(text[:_HEAD], separator), _ROWS_TO_INSPECT))
        if len(text) > _HEAD:
            rows = rows[:-1]
        width = len(rows[-1].cells) if rows else 0
        at = max((at for at, row in enumerate(rows) if len(row.cells) != width), default=None)
        if at is None or len(rows[at].cells) != width - 1 or any(map(is_number, rows[at].cells)):
            continue
        lines = io.StringIO(text[:_HEAD], newline="").readlines()
        header, body = lines[rows[at].line - 1], [row.cells for row in rows[at + 1 :]]
        numbered = [cells[0] for cells in body] == [str(row + 1) for row in range(len(body))]
        # A slip, such as a comma in a name, also makes a row too long. These signs rule that out.
        is_from_r = separator == "\t" or header.startswith('"') or (numbered and separator == " ")
        is_data = any(map(is_number, body[0][1:])) and any(cells[-1].strip() for cells in body)
        if is_from_r and is_data and (width > 2 or numbered):
            start = sum(map(len, lines[: rows[at].line - 1]))
            return f'{text[:start]}""{separator}{text[start:]}'
    return text


def _header_score(row: TextRow, expected: Collection[str]) -> int:
    """Score a row as a header: `expected` column names raise the score, and numbers lower it."""
    names = {normalised(cell) for cell in row.cells}
    numbers = any(is_number(cell) and normalised(cell) not in expected for cell in row.cells)
    return max(2 * len(names.intersection(expected)) - 3 * numbers, 0)


def _header_in(rows: list[TextRow], expected: Collection[str]) -> tuple[int, int]:
    """Return the header's row and score. With no known name, it is the last row above numbers."""
    scores = [_header_score(row, expected) for row in rows]
    if max(scores):
        return scores.index(max(scores)), max(scores)
    width = Counter(filled(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    for at, (_, cells) in enumerate(rows):
        if filled(cells) >= width and any(_NUMBER_OR_GAP.fullmatch(it.strip()) for it in cells):
            return at - 1, 0
    return 0, 0


def _wide_header_in(rows: list[TextRow]) -> int:
    """Find a wide table's header: the first row with no blank, but for its first cell."""
    width = max(filled(row.cells) for row in rows)
    return next(at for at, (_, cells) in enumerate(rows) if filled(cells[1:]) >= width - 1)


def table_layout(text: str, expected: Collection[str], is_wide: bool = False) -> tuple[str, int]:
    """Return a delimited text's separator, and its header's index among the non-blank rows.

    The separator that gives the most `expected` column names wins, and then the one that gives the
    most rows of equal length. The header of a table that `is_wide` holds arbitrary names of arms.
    """
    hint = _SEPARATOR_HINT.match(text)
    options = []
    for separator in hint[1] if hint else _SEPARATORS:
        rows = list(islice(rows_of(text, separator), _ROWS_TO_INSPECT))
        if not rows:
            return separator, NO_HEADER
        at, likeness = (_wide_header_in(rows), 0) if is_wide else _header_in(rows, expected)
        width = len(rows[max(at, 0)].cells)
        even = sum(len(row.cells) == width for row in rows[at + 1 :]) / max(len(rows) - at - 1, 1)
        numeric = any(is_number(cell) for row in rows[at + 1 :][-2:] or rows for cell in row.cells)
        if separator == " " and not hint and (even < 1 or not numeric):
            continue
        # Without a header, lines such as 0,5 are one number each.
        decimals = at == NO_HEADER and separator == "," and width == 2 and len(rows) > 1
        splits = width > 1 and even > 0.5 and numeric and not decimals
        # A wide table's header has no known names, and its cells may be words.
        is_whole = is_wide and at == 0 and width > 1 and even == 1
        options.append(((likeness, splits or is_whole, is_whole, even, numeric), separator, at))
    return max(options, key=lambda option: option[0])[1:]


def list_layout(text: str, expected: Collection[str]) -> tuple[str, int]:
    """Return the separator and header row of a text that may be a bare list, one name per line.

    Any name may look like a header. So a list's header must be its first line, or follow a blank
    line or comment lines.
    """
    head, separator = text[:_HEAD], "\t"
    for mark in "\t;,":
        rows = list(rows_of(head, mark))
        if any(filled(row.cells) > 1 for row in rows):
            found, at = table_layout(text, expected)
            header = next(islice(rows_of(head, found), max(at, 0), None))
            if found != " " and filled(header.cells) > 1:
                return found, at
        elif any(len(row.cells) > 1 for row in rows):  # Lines end in this separator.
            separator = mark
    rows = list(islice(rows_of(head, separator), _ROWS_TO_INSPECT))
    for at, row in enumerate(rows):
        comments = all(above.cells[0].startswith(("#", "sep=")) for above in rows[:at])
        if _header_score(row, expected) and (comments or row.line > rows[at - 1].line + 1):
            return separator, at
    return separator, NO_HEADER


def read_delimited(text: str, name: str, layout: LayoutFinder, expected: Collection[str]) -> Cells:
    """Parse delimited text, such as CSV, into its header and the columns of cells below that."""
    text = with_whole_header(text)
    separator, header_at = layout(text, expected)
    if header_at == NO_HEADER:
        return _bare_list(text, separator, name)
    reader = reader_of(text, separator, strict=True)
    try:
        above = list(islice(filter(filled, reader), header_at + 1))
        header = [" ".join(cell.split()) for cell in above[-1]]
        builders, lines, written = [ColumnBuilder() for _ in header], array("i"), len(header)
        while rows := _next_rows(reader, lines):
            written += sum(map(len, rows))
            fix = "its rows are shorter than its header"
            check_cells(name, len(lines), len(header), written, fix)
            if set(map(len, rows)) != {len(header)}:
                _even_out(rows, lines[-len(rows) :], len(header), name, separator)
            for builder, cells in zip(builders, zip(*rows, strict=True), strict=True):
                builder.extend(cells)
    except csv.Error:
        for _ in rows_of(text, separator, name):  # This slower reader names the bad line.
            pass
        raise
    columns = [builder.built() for builder in builders]
    wanted = np.ones(len(lines), dtype=bool)
    for row in [[""], *above]:  # Blank rows go, and so do the titles and headers of joined files.
        cells_of_row = chain(map(str.strip, row), [""] * len(columns))
        same = np.ones(len(lines), dtype=bool)
        for column, cell in zip(columns, cells_of_row, strict=False):
            if same.any():
                same &= column.matches(cell)
        wanted &= ~same
    places = np.frombuffer(lines, np.int32)
    if not wanted.all():
        columns, places = [column.take(wanted) for column in columns], places[wanted]
    return Cells(header, columns, places, separator)


def _next_rows(reader: Any, lines: "array[int]") -> list[list[str]]:
    """Read the next rows from a CSV reader, and append each one's line number to `lines`."""
    line = reader.line_num + 1
    rows = list(islice(reader, _ROWS_AT_ONCE))
    if reader.line_num + 1 == line + len(rows):
        lines.extend(range(line, line + len(rows)))
    else:
        for row in rows:
            lines.append(line)
            text = ",".join(row)
            line += 1 + text.count("\n") + text.count("\r") - text.count("\r\n")
    return rows


def _even_out(
    rows: list[list[str]], lines: "array[int]", width: int, name: str, separator: str
) -> None:
    for line, cells in zip(lines, rows, strict=True):
        if filled(cells[width:]):
            raise ValueError(
                f"{name}, line {line}: there are {len(cells)} cells under {width} column "
                f"name(s); put quotes around any cell with {separator!r} in it"
            )
        cells[:] = (cells + [""] * width)[:width]


def _bare_list(text: str, separator: str, name: str) -> Cells:
    """Make a one-column table from headerless numbers, one per line or all on one line."""
    rows = list(rows_of(text, separator, name))
    if len(rows) > 1 and (wide := next((row for row in rows if filled(row.cells) > 1), None)):
        raise ValueError(
            f"{name}, line {wide.line}: several columns need a header that names them, such as "
            f"name,mean. {WIDE_HINT}"
        )
    found = [(line, cell) for line, cells in rows for cell in cells if cell.strip()]
    column = ColumnBuilder(cell for _, cell in found).built()
    return Cells(["1"], [column], np.array([line for line, _ in found], np.int32), separator)
