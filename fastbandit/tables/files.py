"""Turns a file into cells, whatever its format."""

import gzip
import io
import re
import warnings
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from fastbandit.checks.extras import require
from fastbandit.tables import sizes
from fastbandit.tables.cells import Cells
from fastbandit.tables.delimited import read_delimited
from fastbandit.tables.layout import LayoutFinder
from fastbandit.tables.records import is_json, read_frame, read_json

_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_SAY_ENCODING = "name its encoding with --encoding (in Python, encoding=)"
_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""How files of these formats start."""


def read_cells(
    path: Path, encoding: str | None, sheet: str | None, layout: LayoutFinder,
    expected: Collection[str], paths: Collection[str],
) -> Cells:  # fmt: skip
    """A file's table. `expected` names help to find a header below a title.

    `paths` are dotted names, which reach into nested records.
    """
    if path.is_dir():
        return _parquet_cells(path, str(path), paths)
    content, name, traits = path.read_bytes(), str(path), None
    if content.startswith(_GZIP):
        content = _unzipped(content, name)
    if content.startswith(_PARQUET):
        return _parquet_cells(content, name, paths)
    if content.startswith(_WORKBOOKS):
        from fastbandit.tables.workbooks import sheet_as_csv  # noqa: PLC0415 - it loads calamine

        text, traits = sheet_as_csv(content, name, sheet)
    else:
        text = decoded(content, name, encoding)
    del content
    if is_json(text):
        return read_json(text, name, paths)
    return read_delimited(text, name, layout, expected)._replace(sheet=traits)


def _unzipped(content: bytes, name: str) -> bytes:
    try:
        with gzip.open(io.BytesIO(content)) as file:  # Seeking unpacks it, and keeps nothing.
            sizes.check_unpacked_size(name, file.seek(sizes.MOST_UNPACKED_BYTES + 1))
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{name} is a damaged gzip file: {error}") from None


def decoded(content: bytes, name: str, encoding: str | None = None) -> str:
    """The text of a file's bytes."""
    import chardet  # noqa: PLC0415 - importing fastbandit must not load it

    used = encoding or chardet.detect(
        content.replace(b"\x1b", b" "),  # Colour codes are no sign of a binary file.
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


def _parquet_cells(source: bytes | Path, name: str, paths: Collection[str]) -> Cells:
    """A file's content, or a folder of such files, whose subfolders may name columns."""
    if isinstance(source, Path) and not any(source.rglob("*.parquet")):
        raise IsADirectoryError(f"{name} is a folder, and has no Parquet files; name a file in it")
    require("parquet")
    from pyarrow import ArrowException, BufferReader, parquet  # noqa: PLC0415 - an extra

    try:
        if isinstance(source, Path):
            whole = parquet.ParquetDataset(source)
            parts = [part.metadata.schema.names for part in whole.fragments]
            if any(set(part) != set(parts[0]) for part in parts):
                raise ValueError(f"the files in {name} have different columns; name one of them")
            rows = sum(part.metadata.num_rows for part in whole.fragments)
            sizes.check_cells(name, rows, len(whole.schema))
        else:
            whole = parquet.ParquetFile(BufferReader(source))
            sizes.check_cells(name, whole.metadata.num_rows, whole.metadata.num_columns)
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
    cells = read_frame(table, name, paths)
    header = [re.sub(r"__index_level_\d+__", "", key) for key in cells.header]
    return cells._replace(header=header, label_columns=len(labels))
