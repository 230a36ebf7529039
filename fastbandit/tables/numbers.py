"""Parses a column of numbers, with a decimal point or a decimal comma, and refuses to guess."""

import enum
import math
import re
from collections.abc import Callable
from decimal import Decimal

import numpy as np

from fastbandit import checks
from fastbandit.kernels.runtime.types import Floats


class Kind(enum.Enum):
    """The kind of numbers that a column must hold. Each value describes it for an error message."""

    MEAN = "a mean from 0 to 1 (or a percentage, with %; other means need --sd, or sd= in Python)"
    COUNT = "a whole number from 0 up"
    SUCCESSES = "a count of successes (other sums need --bounds or --sd, or bounds= or sd=)"
    REAL = "a number"


def _style(decimal: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{group} '’]\d{{2,3}})*[{group} '’]\d{{3}}"
    digits = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"([-+]?(?:{digits})(?:[eE][-+]?\d{{1,4}})?) ?(%?)", re.ASCII)


_STYLES = {".": _style(".", ","), ",": _style(",", ".")}
_TIDY = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2212": "-"})
_TRUTH = dict.fromkeys(["true", "yes", "pass", "passed"], 1.0)
_TRUTH |= dict.fromkeys(["false", "no", "fail", "failed"], 0.0)


def _value(text: str, mark: str, in_percent: bool) -> float | None:
    """Parse `text` as a number with `mark` as its decimal mark, or return None if that fails."""
    if text.isascii() and text.isdigit() and not in_percent:
        return float(text)
    match = _STYLES[mark].fullmatch(text.translate(_TIDY).strip())
    if match is None:
        return _TRUTH.get(text.strip().lower())
    plain = re.sub(rf"[^-+\deE{mark}]", "", match[1]).replace(mark, ".")
    return float(Decimal(plain).scaleb(-2) if match[2] or in_percent else plain)


def is_number(text: str) -> bool:
    """Whether a cell's text is a number, with either a decimal point or a decimal comma."""
    return any(_value(text, mark, False) is not None for mark in _STYLES)


def rough_value(text: str, in_percent: bool) -> float:
    """Parse a cell's number, trying a decimal point before a comma, or else return NaN."""
    values = (_value(text, mark, in_percent) for mark in _STYLES)
    return next((value for value in values if value is not None), math.nan)


def _fits(value: float | None, kind: Kind) -> bool:
    if value is None or not math.isfinite(value):
        return False
    if kind in {Kind.COUNT, Kind.SUCCESSES}:
        return 0 <= value <= checks.MOST_PULLS_OF_AN_ARM and value % 1 == 0
    return kind is Kind.REAL or 0 <= value <= 1


def parse_column(
    texts: list[str], kind: Kind, separator: str, in_percent: bool, usual_mark: str | None,
    bad_cell: Callable[[int, str], ValueError],
) -> tuple[Floats, str | None]:  # fmt: skip
    """Parse a column's distinct cells as numbers, which must all have the same decimal mark.

    Returns the numbers and that mark. Where the cells do not show the mark, it is `usual_mark`,
    from the table's other columns. `bad_cell` makes the error for a cell's index and a problem.
    """
    mark: str | None = "."
    if any("." in text or "," in text for text in texts):
        usual_mark = mark = _decimal_mark(texts, kind, separator, in_percent) or usual_mark
    values = np.empty(len(texts))
    for at, text in enumerate(texts):
        values[at] = value = _value(text, mark or ".", in_percent)
        if mark is None and value != (other := _value(text, ",", in_percent)):
            raise bad_cell(
                at,
                f"{text!r} could be {value:g} or {other:g}; write it without a thousands "
                "separator, or with other than three decimals",
            )
        if not _fits(value, kind):
            found = f"{text.strip()!r:.60}" if text.strip() else "an empty cell"
            mixed = value is None and is_number(text)
            hint = f", but other cells have {mark!r} as their decimal mark" if mixed else ""
            raise bad_cell(at, f"expected {kind.value}, got {found}{hint}")
    return values, usual_mark


def _decimal_mark(texts: list[str], kind: Kind, separator: str, in_percent: bool) -> str | None:
    """Return a column's decimal mark, "." or ",", or None if cells such as 1,234 fit both."""
    marked = [text for text in texts if "." in text or "," in text]
    unsure = []
    for text in marked:
        readings = {mark: _value(text, mark, in_percent) for mark in _STYLES}
        possible = [mark for mark, value in readings.items() if value is not None]
        if len(possible) == 1:
            return possible[0]
        if possible:
            unsure.append(readings)
    if not unsure:
        return "."
    seen = "." if "." in marked[0] else ","
    if kind is Kind.MEAN or (seen == "." and separator == ","):
        return seen
    if kind is not Kind.REAL:
        # A count has no fraction, and a format with fixed decimals would show in every cell.
        fractions = not all(_fits(readings[seen], kind) for readings in unsure)
        if fractions or len(marked) < len(texts) or seen == separator:
            return "," if seen == "." else "."
    return None
