"""Checks of single numbers, flags and names."""

import difflib
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def _number(name: str, value: object, kind: str) -> Any:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be {kind}, got {value!r}")
    return value.item() if isinstance(value, np.generic) else value


def whole(name: str, value: object, low: int, high: int | None = None) -> int:
    """Return `value` as an int. A float such as 1e6 will do."""
    kind = f"a whole number from {low:,} " + ("up" if high is None else f"to {high:,}")
    number = _number(name, value, kind)
    if not (low <= number <= (math.inf if high is None else high) and number % 1 == 0):
        raise ValueError(f"{name} must be {kind}, got {number!r}")
    return int(number)


def real(name: str, value: object, low: float, high: float = math.inf, ends: str = "()") -> float:
    """Return `value` as a float. `ends` has the interval's brackets, as in "[)"."""
    kind = f"a number in {ends[0]}{low:g}, {high:g}{ends[1]}"
    number = _number(name, value, kind)
    at_closed_end = (number == low and ends[0] == "[") or (number == high and ends[1] == "]")
    if not (low < number < high or at_closed_end):
        raise ValueError(f"{name} must be {kind}, got {number!r}")
    return float(number)


def failure_chance(value: object, high: float, ends: str) -> float:
    """Return `value` as a delta, with a hint for those who gave a confidence."""
    try:
        return real("delta", value, 0, high, ends)
    except ValueError as error:
        if isinstance(value, numbers.Real) and 0.5 < float(value) < 100:
            hint = "delta is the chance of failure: for 95% confidence, use 0.05"
            raise ValueError(f"{error}; {hint}") from None
        raise


def choice(name: str, value: object, options: Sequence[str]) -> str:
    """Return `value`, which must be one of `options`."""
    if isinstance(value, str) and value in options:
        return value
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")


def known(what: str, name: object, options: Iterable[str]) -> str:
    """Return `name`, or refuse it with the nearest of `options`."""
    options = list(options)
    if isinstance(name, str) and name in options:
        return name
    nearest = difflib.get_close_matches(str(name).lower(), options, n=1)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    raise ValueError(f"unknown {what}: {name!r}; {hint}(choose from: {', '.join(options)})")


def flag(name: str, value: object) -> bool:
    """Return `value`, which must be a truth value."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)
