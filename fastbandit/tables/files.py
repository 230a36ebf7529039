"""Reads the cells of a table from a file of any format, or from a data frame."""

import gzip
import io
import json
import re
import zlib
from array import array
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from fastbandit import checks
from fastbandit.tables import cells
from fastbandit.tables.layout import LayoutFinder, read_delimited

_USUAL = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_BYTE_ORDER_MARK = re.compile("\ufeff(?<![^\r\n\ufeff]\ufeff)")
_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""The first bytes of a gzip file, of a Parquet file and of the two kinds of workbook."""
_RECORD_ON_A_LINE = re.compile(r'(?:\A|[\r\n])[ \t]*\{[ \t]*(?!""[^:])"[^\r\n]*"[ \t]*:')
"""The start of a line of JSON Lines. JSON inside a quoted cell of CSV has its quotes doubled."""
_DOCUMENT = re.compile(r'\s*(\[\s*[\[{\]]|\{[ \t]*[\r\n]|\{\s*"[^"]*"\s*:\s*\[\s*\{.*\]\s*\}\s*\Z)')
_RECORDS_AT_ONCE = 500
_LONGEST_TITLE = 1 << 12
_Columns = list[tuple[object, Any]]

# Numbers stay as they are written, since one may be a name or too long for a float.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def read_cells(
    path: Path, encoding: str | None, sheet: str | None, layout: LayoutFinder,
    expected: Collection[str], paths: Collection[str],
) -> cells.Cells:  # fmt: skip
    """Read the table in a file of any supported format, or in a folder of Parquet files.

    `expected` column names help to find a header below a title. `paths` are dotted names, such as
    "scores.value", which become columns with the values of nested records.
    """
    if path.is_dir():
        return _parquet_cells(path, str(path), paths)
    content, name = path.read_bytes(), str(path)
    if content.startswith(_GZIP):
        content = _unzipped(content, name)
    if content.startswith(_PARQUET):
        return _parquet_cells(content, name, paths)
    if content.startswith(_WORKBOOKS):
        from fastbandit.tables.workbooks import sheet_as_csv  # noqa: PLC0415 - it loads calamine

        text, of_sheet = sheet_as_csv(content, name, sheet)
        return read_delimited(text, name, layout, expected)._replace(**of_sheet)
    # Files that were joined each start with a byte order mark.
    text = _BYTE_ORDER_MARK.sub("", decoded(content, name, encoding)).rstrip("\x1a")
    del content
    if _DOCUMENT.match(text):
        return read_frame(_json_list(text, name), name, paths)._replace(row_word="record")
    if first := _RECORD_ON_A_LINE.search(text, 0, _LONGEST_TITLE):  # Titles may stand above it.
        return _cells_of_records(_json_lines(text, first.end(), name), name, paths)
    return read_delimited(text, name, layout, expected)


def _unzipped(content: bytes, name: str) -> bytes:
    try:
        with gzip.open(io.BytesIO(content)) as file:  # Seeking finds the size without storing.
            cells.check_unpacked_size(name, file.seek(cells.MOST_UNPACKED_BYTES + 1))
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{name} is a damaged gzip file: {error}") from None


def decoded(content: bytes, name: str, encoding: str | None = None) -> str:
    """Decode a file's bytes to text. Without `encoding`, they must be Unicode or Windows-1252."""
    import chardet  # noqa: PLC0415 - importing fastbandit must not load it

    if not encoding:
        found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_USUAL)
        encoding = found["encoding"] or "utf-8"  # It finds none in a terminal's colour codes.
    try:
        return content.decode(encoding)
    except (LookupError, UnicodeError) as error:
        raise ValueError(
            f"{name} cannot be read as text ({error}); name its encoding with --encoding (in "
            "Python, encoding=)"
        ) from None


def _parquet_cells(source: bytes | Path, name: str, paths: Collection[str]) -> cells.Cells:
    """Read a table from a Parquet file's bytes, or from a folder of Parquet files."""
    if isinstance(source, Path) and not any(source.rglob("*.parquet")):
        raise IsADirectoryError(f"{name} is a folder, and has no Parquet files; name a file in it")
    checks.require_extra("parquet")
    from pyarrow import ArrowException, BufferReader, parquet  # noqa: PLC0415 - an extra

    try:
        if isinstance(source, Path):
            whole = parquet.ParquetDataset(source)
            parts = [part.metadata.schema.names for part in whole.fragments]
            if any(set(part) != set(parts[0]) for part in parts):
                raise ValueError(f"the files in {name} have different columns; name one of them")
            rows = sum(part.metadata.num_rows for part in whole.fragments)
            cells.check_cells(name, rows, len(whole.schema))
        else:
            whole = parquet.ParquetFile(BufferReader(source))
            cells.check_cells(name, whole.metadata.num_rows, whole.metadata.num_columns)
        table = whole.read()
    except (ArrowException, OSError) as error:
        raise ValueError(f"{name} is a damaged Parquet file: {error}") from None
    labels = []
    for level in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(level, str):
            labels.append(level)
        elif level["name"] is not None and str(level["name"]) not in table.column_names:
            # pandas stores an index of evenly spaced numbers as its ends and its step alone.
            numbers = np.arange(level["start"], level["stop"], level["step"])
            if numbers.size == table.num_rows:
                labels.append(str(level["name"]))
                table = table.append_column(labels[-1], [numbers])
    table = table.select([*labels, *(key for key in table.column_names if key not in labels)])
    read = read_frame(table, name, paths)
    header = [re.sub(r"__index_level_\d+__", "", key) for key in read.header]
    return read._replace(header=header, label_columns=len(labels))


def _json_list(text: str, name: str) -> Any:
    """Return the records in a JSON document: a list of them, or an object with one such list."""
    try:
        document = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not valid JSON: {error}") from None
    parts = document.values() if isinstance(document, dict) else [document]
    lists = [part for part in parts if _are_records(part)]
    if len(lists) != 1:
        raise ValueError(f"{name} is JSON, so it must hold one list with an object for each row")
    return lists[0]


def _are_records(rows: object) -> bool:
    return isinstance(rows, list) and bool(rows) and all(isinstance(row, dict) for row in rows)


def _json_lines(text: str, start: int, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each line's number and record, from the line that holds the position `start` on."""
    first = len(io.StringIO(text[:start], newline=None).readlines())
    for at, line in enumerate(io.StringIO(text, newline=None), start=1):
        if at < first or line.isspace():
            continue
        try:
            record = _DECODER.decode(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            found = f"{line.strip()!r:.60}"
            raise ValueError(f"{name}, line {at}: expected a whole JSON object, got {found}")
        yield at, record


def _at_path(cell: Any, path: str) -> Any:
    """Return the value at a dotted path, such as "match.value", in nested records, or None."""
    while path:
        key, _, rest = path.partition(".")
        if isinstance(cell, Mapping):
            cell, path = (cell[path], "") if path in cell else (cell.get(key), rest)
        elif isinstance(cell, list | np.ndarray) and key.isdecimal() and int(key) < len(cell):
            cell, path = cell[int(key)], rest
        else:
            return None
    return cell


def _unnested(record: dict[str, Any], paths: Collection[str]) -> dict[str, Any]:
    """Return a record in which each dotted path is a key, in place of the nested value it is in."""
    found = {path: it for path in paths if (it := _at_path(record, path)) is not None}
    tops = {path.partition(".")[0] for path in found if path not in record}
    return {key: it for key, it in record.items() if key not in tops} | found


def _cells_of_records(
    numbered: Iterator[tuple[int, dict[str, Any]]], name: str, paths: Collection[str]
) -> cells.Cells:
    """Make a table with a row per record and a column per key. A missing key is a blank cell."""
    builders: dict[str, cells.ColumnBuilder] = {}
    lines, filled = array("i"), 0
    while some := dict(islice(numbered, _RECORDS_AT_ONCE)):
        some = {at: _unnested(it, paths) for at, it in some.items()} if paths else some
        new_keys = {key: None for record in some.values() for key in record if key not in builders}
        filled += sum(map(len, some.values()))
        fix = "its records must share their keys"
        cells.check_cells(name, len(lines) + len(some), len(builders) + len(new_keys), filled, fix)
        builders |= {key: cells.ColumnBuilder([""] * len(lines)) for key in new_keys}
        for key, builder in builders.items():
            builder.extend(cells.as_text(record.get(key)) for record in some.values())
        lines.extend(some)
    columns = [builder.built() for builder in builders.values()]
    return cells.Cells(list(map(str, builders)), columns, np.frombuffer(lines, np.int32))


def read_frame(frame: Any, name: str, paths: Collection[str]) -> cells.Cells:
    """Read a table from a data frame of any library, a dict of columns, or a list of records."""
    if _are_records(frame):
        return _cells_of_records(enumerate(frame, start=1), name, paths)._replace(row_word="row")
    labels, columns = _dict_columns(frame) if isinstance(frame, Mapping) else _frame_columns(frame)
    for path in sorted({*paths} - {key for key, _ in columns}):
        top, _, rest = path.partition(".")
        reached = [_at_path(cell, rest) for key, values in columns if key == top for cell in values]
        if any(it is not None for it in reached):
            columns.append((path, reached))
    columns = labels + columns
    sizes = {len(values) for _, values in columns}
    if len(sizes) > 1:
        raise ValueError(f"the columns of a table must be equally long, got {sorted(sizes)} rows")
    cells.check_cells(name, rows := max(sizes, default=0), len(columns))
    header, lines = [str(key) for key, _ in columns], np.arange(1, rows + 1, dtype=np.int32)
    built = [cells.column_of(values) for _, values in columns]
    return cells.Cells(header, built, lines, row_word="row", label_columns=len(labels))


def _frame_columns(frame: Any) -> tuple[_Columns, _Columns]:
    """Return a data frame's index levels and its columns, each as pairs of a name and values."""
    import narwhals  # noqa: PLC0415 - importing fastbandit must not load it

    table = narwhals.from_native(frame, pass_through=True)
    if isinstance(table, narwhals.LazyFrame):
        table = table.collect()
    if not isinstance(table, narwhals.DataFrame):
        raise TypeError(f"a table must be given as a path or a DataFrame, got {frame!r:.80}")
    columns: _Columns = [(column.name, _values_of(column)) for column in table.iter_columns()]
    index = narwhals.maybe_get_index(table)
    return [] if index is None else _index_columns(index, table.columns), columns


def _values_of(column: Any) -> Any:
    """Return a frame's column as a NumPy array if that keeps every number exact, else as a list."""
    kind = column.dtype
    is_exact = (kind.is_integer() or kind.is_boolean()) and not column.null_count()
    is_exact = is_exact and "128" not in str(kind)  # NumPy has no integers of 128 bits.
    return column.to_numpy() if is_exact or kind.is_float() else column.to_list()


def _index_columns(index: Any, header: list[Any]) -> _Columns:
    """Return a pandas index's levels as columns, except unnamed integers, which number rows."""
    levels = map(index.get_level_values, range(index.nlevels))
    return [
        ("" if level.name is None else level.name, level)
        for level in levels
        if level.name not in header and (level.name is not None or level.dtype.kind not in "iu")
    ]


def _dict_columns(frame: Mapping[Any, Any]) -> tuple[_Columns, _Columns]:
    """Return the row labels and the columns of a dict, aligning Series and dicts by label."""
    for key, column in frame.items():
        if isinstance(column, str) or not hasattr(column, "__len__"):
            raise TypeError(f"in a table, {key!r} must be a column, got {column!r:.60}")
    orders = {key: list(column.keys()) for key, column in frame.items() if hasattr(column, "keys")}
    labels = next(iter(orders.values()), [])
    columns = dict(frame)
    if all(order == labels for order in orders.values()):
        columns |= {key: [cell for _, cell in frame[key].items()] for key in orders}
    elif len(orders) < len(frame) or any(len(set(order)) < len(order) for order in orders.values()):
        raise ValueError("the columns' labels differ, so all must have labels, and none twice")
    else:
        labels = list({label: None for order in orders.values() for label in order})
        columns = {key: list(map(dict(frame[key].items()).get, labels)) for key in orders}
    title = getattr(getattr(next(iter(frame.values()), None), "index", None), "name", None)
    only_count = title is None and all(isinstance(label, int) for label in labels)
    return [] if only_count or title in frame else [(title or "", labels)], list(columns.items())
