"""Formats text for terminals, spreadsheets and JSON, so that no user's text is run or altered."""

import csv
import hashlib
import io
import json
import math
import re
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, TextIO

import numpy as np

# What a spreadsheet would run as a formula, trim, or turn into a number, a date or a truth value.
_UNSAFE = re.compile(
    r"[-=+@'\s\uff1d\uff0b\uff0d\uff20]|(?!(0|[1-9]\d{0,10})\Z)[.,]?\d|(true|false)\Z",
    re.IGNORECASE,
)
_LONGEST_LIST = 60  # In characters.
_INVISIBLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_JOINERS = "\u200c\u200d"  # Part of many scripts, and of emoji.


def shielded(text: str) -> str:
    """`text` for a CSV cell, after an apostrophe if a spreadsheet would run or convert it."""
    return "'" + text if _UNSAFE.match(text) else text


def printable(text: str) -> str:
    """`text` on one line, with control characters, which a terminal would obey, as escapes."""
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in _INVISIBLE and c not in _JOINERS else c
        for c in text
    )


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table as CSV, protecting any text that a spreadsheet would run as a formula."""
    writer = csv.writer(file)
    writer.writerow(map(shielded, header))
    writer.writerows([shielded(x) if isinstance(x, str) else x for x in row] for row in rows)


def csv_bytes(records: Sequence[Mapping[str, object]]) -> bytes:
    """Dicts as the rows of a CSV file, with a byte order mark so that Excel reads it as UTF-8."""
    header = list(dict.fromkeys(key for record in records for key in record))
    text = io.StringIO(newline="")
    write_csv(text, header, ([record.get(key) for key in header] for record in records))
    return text.getvalue().encode("utf-8-sig")


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> str:
    """Rows as plain text in columns. The columns numbered in `right` align to the right.

    In a table of several columns, a row of one cell is a heading for the rows below it.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    full_rows = [row for row in cells if len(row) == len(cells[0])]
    widths = [max(map(len, column)) for column in zip(*full_rows, strict=True)]
    styles = [f"{'>' if at in right else '<'}{width}" for at, width in enumerate(widths)]
    lines = (
        "  ".join(map(format, row, styles)) if len(row) == len(styles) else f"{row[0]}:"
        for row in cells
    )
    return "\n".join(line.rstrip() for line in lines)


def abridged(value: Any) -> Any:
    """A JSON value, or for a long list a label such as "[2,000 items #3fa9c1d2]", from its hash."""
    text = json.dumps(value, default=str) if isinstance(value, list | tuple) else ""
    if len(text) <= _LONGEST_LIST:
        return value
    return f"[{len(value):,} items #{hashlib.sha256(text.encode()).hexdigest()[:8]}]"


def settings_text(settings: Mapping[str, Any]) -> list[str]:
    """Each setting that is not None, as "name=value"."""
    return [f"{name}={abridged(it)}" for name, it in settings.items() if it is not None]


def rounded(count: float) -> str:
    """A count to three significant figures, as text: "950", "12,300" or "4.56 million"."""
    count = float(f"{count:.3g}")
    if count >= 1e15:
        return f"{count:.3g}"
    for size, name in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if count >= size:
            return f"{count / size:.3g} {name}"
    return f"{count:,g}"


def power_of_ten(value: float, digits: int) -> str:
    """A number in scientific notation for TeX's math mode, to `digits` significant digits."""
    mantissa, power = f"{value:.{digits - 1}e}".split("e")
    return rf"{float(mantissa):g} \times 10^{{{int(power)}}}".removeprefix(r"1 \times ")


def duration(seconds: float) -> str:
    """A number of seconds to three significant figures, with a unit, such as "12.3 ms"."""
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{rounded(seconds / size)} {unit}"
    return f"{rounded(seconds * 1e9)} ns"


def json_ready(value: Any) -> Any:
    """Convert arrays, tuples and named tuples to JSON values. NaN and infinity become None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    if isinstance(value, str):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
