"""Turns a file into cells, whatever its format."""

import csv
import gzip
import io
import re
import warnings
import zlib
from collections.abc import Collection
from pathlib import Path

from fastbandit.checks.extras import require
from fastbandit.tables.cells import Cells
from fastbandit.tables.delimited import read_delimited
from fastbandit.tables.layout import LayoutFinder
from fastbandit.tables.records import is_json, read_frame, read_json

_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_SAY_ENCODING = "name its encoding with --encoding (in Python, encoding=)"
_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""How files of these formats start."""


def read_cells(
    path: Path, encoding: str | None, layout: LayoutFinder, expected: Collection[str]
) -> Cells:
    """A file's table. `expected` names help to find a header below a title."""
    content, name = path.read_bytes(), str(path)
    if content.startswith(_GZIP):
        try:
            content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{name} is a damaged gzip file: {error}") from None
    if content.startswith(_PARQUET):
        return _parquet_cells(content, name)
    is_workbook = content.startswith(_WORKBOOKS)
    text = _workbook_as_csv(content, name) if is_workbook else decoded(content, name, encoding)
    del content
    if is_json(text):
        return read_json(text, name)
    return read_delimited(text, name, layout, expected)._replace(is_workbook=is_workbook)


def decoded(content: bytes, name: str, encoding: str | None = None) -> str:
    """The text of a file's bytes."""
    import chardet  # noqa: PLC0415 - importing fastbandit must not load it

    used = encoding or chardet.detect(
        content,
        max_bytes=len(content) + 1,
        include_encodings=[*_UNICODE, "cp1252"],
        compat_names=False,
    ).get("encoding")
    if used is None:
        raise ValueError(f"{name} is not text in a usual encoding; if it is text, {_SAY_ENCODING}")
    try:
        text = content.decode(used)
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"{name} cannot be read as {used} ({error}); {_SAY_ENCODING}") from None
    if text.startswith("ï»¿"):  # UTF-8's byte order mark, as Windows-1252 shows it.
        raise ValueError(f"{name} is marked as UTF-8; --encoding utf-8 shows any byte that is not")
    if not encoding and used not in _UNICODE:
        warnings.warn(
            f"{name} is not Unicode, and was read as Windows-1252. If that garbles it, "
            f"{_SAY_ENCODING}",
            stacklevel=5,
        )
    # Files that were joined each start with a byte order mark.
    return re.sub("\ufeff(?<![^\r\n\ufeff]\ufeff)", "", text).rstrip("\x1a")


def _parquet_cells(content: bytes, name: str) -> Cells:
    require("parquet")
    from pyarrow import ArrowException, BufferReader, parquet  # noqa: PLC0415 - an extra

    try:
        table = parquet.ParquetFile(BufferReader(content)).read()
    except (ArrowException, OSError) as error:
        raise ValueError(f"{name} is a damaged Parquet file: {error}") from None
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    labels = [label for label in index if isinstance(label, str)]
    table = table.select([*labels, *(key for key in table.column_names if key not in labels)])
    header = [re.sub(r"__index_level_\d+__", "", key) for key in table.column_names]
    return read_frame(table)._replace(header=header, label_columns=len(labels))


def _workbook_as_csv(content: bytes, name: str) -> str:
    """The one sheet that has cells. Numbers keep the 15 digits that a spreadsheet shows."""
    from python_calamine import CalamineError, load_workbook  # noqa: PLC0415 - seldom needed

    try:
        book = load_workbook(io.BytesIO(content))
        sheets = [sheet for sheet in map(book.get_sheet_by_name, book.sheet_names) if sheet.height]
    except CalamineError as error:
        raise ValueError(f"{name} is not a workbook that can be read: {error}") from None
    if len(sheets) != 1:
        raise ValueError(
            f"{name} must have one sheet with cells, but has {[sheet.name for sheet in sheets]}; "
            "save the one to use as a file of its own"
        )
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(
        [f"{cell:.15g}" if isinstance(cell, float) else cell for cell in row]
        for row in sheets[0].to_python(skip_empty_area=False)
    )
    return text.getvalue()
