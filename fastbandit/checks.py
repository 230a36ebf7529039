"""Checks of users' arguments. Each error names the argument, its value and what is valid."""

import difflib
import inspect
import math
import numbers
import secrets
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np

from fastbandit.kernels.runtime.types import Array, Floats, Ids

MOST_ARMS = 10**8
MOST_PLANNED_ROUNDS = 1000
MOST_PULLS_OF_AN_ARM = 2**52
MOST_PULLS = 2**63 - 1
MOST_TRIALS = 10**12 - 1
LAST_TRIAL = 2**62

Rng: TypeAlias = (
    int | np.integer[Any] | Sequence[int] | np.ndarray[Any, Any] | np.random.SeedSequence
    | np.random.BitGenerator | np.random.Generator | np.random.RandomState | None
)  # fmt: skip

_SEED_BITS = 53  # A seed that we choose survives JSON readers that have only doubles.
_PACKAGES_OF_EXTRA = {
    "parquet": ["pyarrow"],
    "study": ["cloudpickle", "filelock", "matplotlib", "pyarrow"],
    "dask": ["distributed"],
}


def _number(name: str, value: object, kind: str) -> Any:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be {kind}, got {value!r}")
    return value.item() if isinstance(value, np.generic) else value


def whole(name: str, value: object, low: int, high: int | None = None) -> int:
    """Return the argument `name` as an int from `low` to `high`. A float such as 1e6 is valid."""
    if type(value) is int and low <= value and (high is None or value <= high):
        return value  # Fast path: no error message is built.
    kind = f"a whole number from {low:,} " + ("up" if high is None else f"to {high:,}")
    number = _number(name, value, kind)
    if not (low <= number <= (math.inf if high is None else high) and number % 1 == 0):
        raise ValueError(f"{name} must be {kind}, got {number!r}")
    return int(number)


def real(name: str, value: object, low: float, high: float = math.inf, ends: str = "()") -> float:
    """Return the argument `name` as a float in an interval. `ends` has its brackets, as in "[)"."""
    if type(value) is float and (low < value or (low == value and ends[0] == "[")) and value < high:
        return value
    kind = f"a number in {ends[0]}{low:.15g}, {high:.15g}{ends[1]}"
    number = _number(name, value, kind)
    at_closed_end = (number == low and ends[0] == "[") or (number == high and ends[1] == "]")
    if not (low < number < high or at_closed_end):
        raise ValueError(f"{name} must be {kind}, got {number!r}")
    return float(number)


def failure_chance(value: object, high: float, ends: str) -> float:
    """Validate the error probability delta. The error message has a hint for values like 0.95."""
    try:
        return real("delta", value, 0, high, ends)
    except ValueError as error:
        if isinstance(value, numbers.Real) and 0.5 < float(value) < 100:
            hint = "delta is the chance of failure: for 95% confidence, use 0.05"
            raise ValueError(f"{error}; {hint}") from None
        raise


def known(what: str, name: object, options: Iterable[str]) -> str:
    """Return `name` if it is one of `options`. Otherwise raise, and suggest a similar one."""
    options = list(options)
    if isinstance(name, str) and name in options:
        return name
    error = ValueError if isinstance(name, str) else TypeError
    nearest = difflib.get_close_matches(str(name).lower(), options, n=1)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    raise error(f"unknown {what}: {name!r}; {hint}(choose from: {', '.join(options)})")


def flag(name: str, value: object) -> bool:
    """Return the argument `name` as a bool, or raise TypeError unless it is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def seed(rng: Rng) -> int:
    """Return an integer seed for a user's `rng`. None picks one; a Generator is advanced."""
    if rng is None:
        return secrets.randbits(_SEED_BITS)
    if isinstance(rng, int | np.integer):
        return whole("the seed", rng, 0)
    try:
        return int(np.random.default_rng(rng).integers(2**_SEED_BITS))
    except (TypeError, ValueError) as error:
        raise type(error)(
            "rng must be None, an integer, a Generator, or anything else that "
            f"numpy.random.default_rng takes, got {rng!r:.80}"
        ) from None


def numeric(name: str, values: object, dimensions: int | None) -> Array:
    """Return the argument `name` as an array of real numbers. An array is not copied."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} must have no masked entries")
    if hasattr(values, "cast") and type(values).__module__.startswith("polars"):
        types = getattr(values, "dtypes", None) or getattr(values, "dtype", None)
        values = values.cast(float) if "Int128" in str(types) else values  # NumPy has no int128.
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


def numbers_or_nan(name: str, values: Any, size: int) -> Floats:
    """Return `values` as a new array of exactly `size` floats, with NaN for each None or NA."""
    is_plain = type(values) is np.ndarray and values.dtype != object
    if np.iterable(values) and not (is_plain or isinstance(values, str)):
        listed = values.tolist() if hasattr(values, "tolist") else values
        values = [math.nan if it is None or type(it).__name__ == "NAType" else it for it in listed]
    array = numeric(name, values, dimensions=1).astype(np.float64)
    if array.size != size:
        raise ValueError(f"{name} must be one for each of {size:,} asked for, got {array.size:,}")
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
    """Return the argument `name` as a contiguous array of finite floats in [low, high]."""
    given = numeric(name, values, dimensions)
    array = given.astype(np.float64, order="C", copy=copy or not given.flags.behaved)
    if array.size and not _surely_within(array, low, high):
        valid = "finite" if low == -math.inf else f"finite and in [{low:.15g}, {high:.15g}]"
        _refuse_any(name, array, ~(np.isfinite(array) & (array >= low) & (array <= high)), valid)
    return array


def _surely_within(array: Floats, low: float, high: float) -> bool:
    if low == 0 and high < math.inf:  # One pass: as integers, NaNs and negative floats are largest.
        return bool(array.view(np.uint64).max() <= np.float64(high).view(np.uint64))
    return bool(low < array.min() and array.max() < high)


def comparable(name: str, values: object) -> Floats:
    """Return `values` as floats to be ranked. NaN, and integers that would round, are refused."""
    given = numeric(name, values, 1)
    array: Floats = np.require(given, np.float64, ["C", "A", "W"])
    if given.dtype.kind == "f":
        _refuse_any(name, given, np.isnan(array), "numbers")
    else:
        _refuse_any(name, given, np.abs(array) >= 2**53, "integers below 2^53 in size, or floats")
    return array


def wholes(name: str, values: object, low: int, high: int, dimensions: int | None = 1) -> Floats:
    """Return the argument `name` as a new float array of whole numbers in [low, high] < 2^53."""
    given = numeric(name, values, dimensions)
    array = np.array(given, dtype=np.float64, order="C")
    bad = ~((array >= low) & (array <= high) & (np.floor(array) == array))
    _refuse_any(name, given, bad, f"whole numbers from {low:,} to {high:,}")
    return array


def pull_counts(pulls: object, arms: int, most: int) -> Floats:
    """Return a number of pulls for each arm, from one number for all arms or one for each."""
    counts = wholes("pulls", pulls, 0, most, dimensions=None)
    if counts.shape not in {(), (arms,)}:
        raise ValueError(
            f"pulls must be one number or one for each of {arms:,} arms, got shape {counts.shape}"
        )
    return np.full(arms, counts)


def arm_indices(name: str, values: object, n: int) -> Ids:
    """Return `values` as indices of `n` arms. A boolean mask is refused, not read as 0 and 1."""
    array = numeric(name, values, 1)
    if array.dtype == bool:
        raise TypeError(f"{name} must be indices, not a mask: use np.flatnonzero(mask)")
    return wholes(name, array, 0, n - 1).astype(np.int32)


def distinct_arms(name: str, values: object, n: int) -> Ids:
    """Return `values` as indices of `n` arms, or raise ValueError if an arm comes twice."""
    arms = arm_indices(name, values, n)
    ordered = np.sort(arms)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    if repeats.size:
        raise ValueError(f"{name} must be distinct, but arm {repeats[0]} comes twice")
    return arms


def arm_count(n: object) -> int:
    """Return `n` as an int, or raise an error unless it is a valid number of arms."""
    return whole("the number of arms", n, 1, MOST_ARMS)


def arm_names(names: object, n: int | None = None) -> tuple[str, ...]:
    """Return the arms' `names` as distinct strings. If `n` is given, there must be `n` of them."""
    if isinstance(names, str | bytes | set | frozenset) or not isinstance(names, Iterable):
        raise TypeError(f"names must be a list with a name for each arm, got {names!r:.80}")
    texts = tuple(map(str, names))
    if n is not None and len(texts) != n:
        raise ValueError(f"names must have a name for each of {n:,} arms, got {len(texts):,}")
    if len(set(texts)) < len(texts):
        name, count = Counter(texts).most_common(1)[0]
        raise ValueError(f"names must be distinct, but {name!r} comes {count} times")
    return texts


def count_and_names(n_or_names: object) -> tuple[int, tuple[str, ...] | None]:
    """Return the number of arms and their names or None, given either a number or the names."""
    if isinstance(n_or_names, numbers.Real):
        return arm_count(n_or_names), None
    names = arm_names(n_or_names)
    return arm_count(len(names)), names


def labels_of(values: object) -> list[Any] | None:
    """Return the keys of a dict, or the index of a Series. A default index or a list gives None."""
    if isinstance(values, Mapping):
        return list(values)
    if hasattr(values, "coords") and len(indexes := getattr(values, "indexes", ())) == 1:
        return list(*indexes.values())  # type: ignore[union-attr]  # An xarray.
    index = getattr(values, "index", None)
    if index is None or not hasattr(index, "is_unique"):
        return None
    counts_rows = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    return None if counts_rows and index.name is None else list(index)


def in_order_of(names: Sequence[str] | None, what: str, values: Any) -> Any:
    """Reorder a dict or a Series to match the arms' `names`. Unlabelled values are unchanged."""
    labels = labels_of(values)
    if labels is None and names and hasattr(values, "iloc"):
        counted = list(map(str, range(len(values))))
        labels = counted if set(counted) == set(names) else None
    if labels is None:
        return values
    texts = list(arm_names(labels))
    wanted = list(map(str, range(len(texts))) if names is None else names)
    if (places := places_among(texts, wanted)) is None:
        raise ValueError(f"{what} has labels, but {_mismatch(texts, wanted)}")
    return values_at(values, places)


def aligned(
    what: str, values: Any, arms: Array, names: Sequence[str] | None, by_name: bool = False
) -> Any:
    """Reorder a dict or a Series, labelled with arms' names or indices, to match `arms`.

    Unlabelled values are unchanged, and labels that fit in two ways are refused. `by_name` says
    that the user listed the arms by name, so integer labels may be mere row numbers.
    """
    labels = labels_of(values)
    counts_rows = labels is None
    if labels is None:
        if not (names and hasattr(values, "iloc")):
            return values
        labels = list(range(len(values)))  # A default index could match numeric names.
    are_numbers = all(isinstance(label, numbers.Integral) for label in labels)
    texts = list(map(str, labels))

    as_names = places_among(texts, [names[arm] for arm in arms]) if names else None
    as_indices = None
    if not counts_rows and (are_numbers or not names):
        as_indices = places_among(texts, list(map(str, arms)))
    readings = [places for places in (as_names, as_indices) if places is not None]
    may_count_rows = by_name and are_numbers and not isinstance(values, Mapping)
    if counts_rows or (may_count_rows and as_names is None):
        readings.append(list(range(len(labels))))
    if not readings:
        wanted = [names[arm] for arm in arms] if names and not are_numbers else list(map(str, arms))
        raise ValueError(f"{what} has labels, but {_mismatch(texts, wanted)}")
    if any(places != readings[0] for places in readings):
        raise ValueError(
            f"{what} is labelled with numbers, which could be the arms' names or their places; "
            "label it with the names as strings, or give a plain array in the order of the arms"
        )
    return values_at(values, readings[0])


def values_at(values: Any, places: list[int]) -> list[Any]:
    """Return the values of a dict or a Series at the positions `places`, as a list."""
    listed = list(values.values() if isinstance(values, Mapping) else values)
    return [listed[place] for place in places]


def places_among(labels: list[Any], wanted: list[Any]) -> list[int] | None:
    """Return the position in `labels` of each of `wanted`, or None unless both hold the same."""
    if not all(isinstance(label, Hashable) for label in wanted):
        return None
    if labels == wanted:
        return list(range(len(labels)))
    place_of = {label: place for place, label in enumerate(labels)}
    if len(labels) == len(place_of) and place_of.keys() == set(wanted):
        return [place_of[label] for label in wanted]
    return None


def _mismatch(labels: list[str], wanted: list[str]) -> str:
    if missing := set(wanted).difference(labels):
        return f"none for the arm {min(missing)!r}"
    if extra := set(labels).difference(wanted):
        return f"{min(extra)!r} is not among the arms in question"
    return "an arm comes more than once"


def one_arm(what: str, arm: object, n: int, names: Sequence[str] | None) -> int:
    """Return the index of the arm that the argument `what` gives by its name or by its index."""
    if not isinstance(arm, str):
        index = whole(what, arm, 0)
        if names is None or str(index) not in names or names.index(str(index)) == index:
            return whole(what, index, 0, n - 1)
        if index < n:
            raise ValueError(
                f"{what}={index} could be a name or an index; give a name, as '{index}'"
            )
        arm = str(index)
    if names is None and arm.isdecimal():
        return whole(what, int(arm), 0, n - 1)
    if names is None or arm not in names:
        some = "have no names" if names is None else f"are {', '.join(map(repr, names[:12])):.300}"
        raise ValueError(f"{what} must be one of the arms, got {arm!r:.80}; the arms {some}")
    return names.index(arm)


def require_extra(extra: str) -> None:
    """Raise ImportError, with the pip command, unless an optional extra's packages are present."""
    missing = [package for package in _PACKAGES_OF_EXTRA[extra] if find_spec(package) is None]
    if missing:
        raise ImportError(
            f"this needs {' and '.join(missing)}; in a clone of fastbandit, run: "
            f'pip install ".[{extra}]"'
        )


def warn(message: str) -> None:
    """Issue a warning that points to the user's own line, which called into fastbandit."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("fastbandit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
