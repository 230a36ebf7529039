"""Reads the cells of JSON Lines, and of data frames."""

import io
import json
import re
from array import array
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from fastbandit import checks
from fastbandit.tables.cells import Cells, ColumnBuilder, cells_from

_OBJECT_START = re.compile(r'(?:\A|[\r\n])[ \t]*\{[ \t]*"[^\r\n]*"[ \t]*:')
_LIST_START = re.compile(r'\s*\[\s*\{\s*"')
_RECORDS_AT_ONCE = 500
_HEAD = 1 << 12  # Characters in which a first record must start.

# Numbers stay as they are written, since one may be a name or too long for a float.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def is_json_lines(text: str, name: str) -> bool:
    """Whether a text has an object on each line, perhaps below a title."""
    if _LIST_START.match(text):
        raise ValueError(f"{name} is one JSON list; save it as JSON Lines, an object on each line")
    return _OBJECT_START.search(text, 0, _HEAD) is not None


def read_json_lines(text: str, name: str) -> Cells:
    """A column for each key. A key that a record lacks is a blank cell."""
    first = _OBJECT_START.search(text)
    assert first is not None
    titles = len(io.StringIO(text[: first.end()], newline=None).readlines()) - 1
    numbered = islice(enumerate(io.StringIO(text, newline=None), start=1), titles, None)
    builders: dict[str, ColumnBuilder] = {}
    lines = array("q")
    while some := list(islice(numbered, _RECORDS_AT_ONCE)):
        found = {at: _record(line, at, name) for at, line in some if line.strip()}
        for key in {key: None for record in found.values() for key in record}:
            if key not in builders:
                builders[key] = ColumnBuilder([""] * len(lines))
        for key, builder in builders.items():
            builder.extend(_as_text(record.get(key)) for record in found.values())
        lines.extend(found)
    columns = [builder.built() for builder in builders.values()]
    return Cells(list(builders), columns, np.frombuffer(lines, np.int64))


def _record(line: str, at: int, name: str) -> dict[str, Any]:
    try:
        record = _DECODER.decode(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise ValueError(
            f"{name}, line {at}: expected a whole JSON object, got {line.strip()!r:.60}"
        )
    return record


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or str(value) in {"nan", "NaN", "<NA>", "NaT"}:
        return ""
    return str(value)


def read_frame(frame: Any) -> Cells:
    """The cells of a pandas or Polars data frame, or of a dict of columns."""
    if not (isinstance(frame, Mapping) or hasattr(frame, "columns")):
        raise TypeError(f"a table must be given as a path or a DataFrame, got {frame!r:.80}")
    columns = list((frame if hasattr(frame, "items") else frame.to_dict()).items())
    if (labels := checks.labels_of(frame)) is not None and hasattr(frame, "index"):
        index = frame.index  # Labels that only number some rows are left out, as after a filter.
        if any(index.names) or not all(isinstance(label, int) for label in labels):
            levels = [index.get_level_values(at) for at in range(index.nlevels)]
            columns = [(own.name or "", own) for own in levels if own.name not in frame] + columns
    sizes = {len(values) for _, values in columns}
    if len(sizes) > 1:
        raise ValueError(f"the columns of a table must be equally long, got {sorted(sizes)} rows")
    texts = (map(_as_text, values) for _, values in columns)
    return cells_from([str(key) for key, _ in columns], texts, range(1, max(sizes, default=0) + 1))
