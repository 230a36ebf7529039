"""Checks of users' arguments. Each names the argument, the value and what is valid."""

import difflib
import math
import numbers
import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fastbandit.kernels.types import Array, Floats, Ids

MOST_ARMS = 10**8
MOST_PLANNED_ROUNDS = 1000
MOST_PULLS_OF_AN_ARM = 2**52
MOST_PULLS = 2**63 - 1
MOST_TRIALS = 10**12 - 1

Rng: TypeAlias = int | np.integer[Any] | np.random.SeedSequence | np.random.Generator | None

_SEED_BITS = 53  # A seed that we choose survives JSON readers that have only doubles.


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


def _numeric(name: str, values: object, dimensions: int | None) -> Array:
    if np.ma.is_masked(values):
        raise ValueError(f"{name} must have no masked entries")
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} must be numbers in rows of equal length") from None
    if array.dtype == object and all(isinstance(item, numbers.Number) for item in array.flat):
        array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got {values!r:.80}")
    if dimensions is not None and array.ndim != dimensions:
        raise ValueError(f"{name} must have {dimensions} dimension(s), got shape {array.shape}")
    return array


def _refuse_any(name: str, array: Array, bad: Array, valid: str) -> None:
    if bad.any():
        where = np.unravel_index(bad.argmax(), bad.shape)
        position = f"[{', '.join(map(str, where))}]" if where else ""
        raise ValueError(f"{name} must be {valid}, but {name}{position} is {array[where]}")


def reals(
    name: str,
    values: object,
    low: float = -math.inf,
    high: float = math.inf,
    dimensions: int | None = 1,
    copy: bool = True,
) -> Floats:
    """Return an array that kernels can take, of finite numbers in [low, high]."""
    given = _numeric(name, values, dimensions)
    array = (
        np.array(given, np.float64, order="C")
        if copy
        else np.require(given, np.float64, ["C", "A", "W"])
    )
    if array.size and not _surely_within(array, low, high):
        valid = "finite" if low == -math.inf else f"finite and in [{low:g}, {high:g}]"
        _refuse_any(name, array, ~(np.isfinite(array) & (array >= low) & (array <= high)), valid)
    return array


def _surely_within(array: Floats, low: float, high: float) -> bool:
    if low == 0 and high < math.inf:  # One pass: as integers, NaNs and negative floats are largest.
        return bool(array.view(np.uint64).max() <= np.float64(high).view(np.uint64))
    return bool(low < array.min() and array.max() < high)


def comparable(name: str, values: object) -> Floats:
    """Return an array that kernels can take, of numbers that keep their order as doubles."""
    given = _numeric(name, values, 1)
    array: Floats = np.require(given, np.float64, ["C", "A", "W"])
    if given.dtype.kind == "f":
        _refuse_any(name, given, np.isnan(array), "numbers")
    else:
        _refuse_any(name, given, np.abs(array) >= 2**53, "integers below 2^53 in size, or floats")
    return array


def wholes(name: str, values: object, low: int, high: int, dimensions: int | None = 1) -> Floats:
    """Return a new array of whole numbers in [low, high], as floats. `high` is below 2^53."""
    given = _numeric(name, values, dimensions)
    array = np.array(given, dtype=np.float64, order="C")
    bad = ~((array >= low) & (array <= high) & (np.floor(array) == array))
    _refuse_any(name, given, bad, f"whole numbers from {low:,} to {high:,}")
    return array


def pull_counts(pulls: object, arms: int, most: int) -> Floats:
    """Return `pulls`, which is one count or one for each of `arms` arms, as one for each."""
    counts = wholes("pulls", pulls, 0, most, dimensions=None)
    if counts.shape not in {(), (arms,)}:
        raise ValueError(
            f"pulls must be one number or one for each of {arms:,} arms, got shape {counts.shape}"
        )
    return np.full(arms, counts)


def arm_indices(name: str, values: object, n: int) -> Ids:
    """Return `values` as indices of arms. A mask is refused, as it would read as arms 0 and 1."""
    array = _numeric(name, values, 1)
    if array.dtype == bool:
        raise TypeError(f"{name} must be indices, not a mask: use np.flatnonzero(mask)")
    return wholes(name, array, 0, n - 1).astype(np.int32)


def distinct_arms(name: str, values: object, n: int) -> Ids:
    """Return `values` as indices of arms, none of which comes twice."""
    arms = arm_indices(name, values, n)
    ordered = np.sort(arms)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    if repeats.size:
        raise ValueError(f"{name} must be distinct, but arm {repeats[0]} comes twice")
    return arms


def arm_count(n: object) -> int:
    """Return `n` as a number of arms."""
    return whole("the number of arms", n, 1, MOST_ARMS)


def arm_names(names: object, n: int | None = None) -> tuple[str, ...]:
    """Return `names` as distinct strings, n of them if n is given."""
    if isinstance(names, str | bytes | set | frozenset) or not isinstance(names, Iterable):
        raise TypeError(f"names must be a list with a name for each arm, got {names!r:.80}")
    texts = tuple(map(str, names))
    if n is not None and len(texts) != n:
        raise ValueError(f"names must have a name for each of {n:,} arms, got {len(texts):,}")
    if len(set(texts)) < len(texts):
        name, count = Counter(texts).most_common(1)[0]
        raise ValueError(f"names must be distinct, but {name!r} comes {count} times")
    return texts


def seed(rng: Rng) -> int:
    """Return the integer seed that `rng` stands for. A Generator is advanced."""
    if rng is None:
        return secrets.randbits(_SEED_BITS)
    if isinstance(rng, np.random.SeedSequence):
        rng = np.random.default_rng(rng)
    if isinstance(rng, np.random.Generator):
        return int(rng.integers(2**_SEED_BITS))
    if isinstance(rng, bool) or not isinstance(rng, int | np.integer):
        raise TypeError(f"rng must be None, an integer, a SeedSequence or a Generator, got {rng!r}")
    return whole("the seed", rng, 0)
