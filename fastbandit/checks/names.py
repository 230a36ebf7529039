"""Checks of how many arms there are, and of what they are called."""

import numbers
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fastbandit.checks.limits import MOST_ARMS
from fastbandit.checks.scalars import whole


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


def count_and_names(n_or_names: object) -> tuple[int, tuple[str, ...] | None]:
    """Read an argument that is a number of arms or their names."""
    if isinstance(n_or_names, numbers.Real):
        return arm_count(n_or_names), None
    names = arm_names(n_or_names)
    return arm_count(len(names)), names


def labels_of(values: object) -> list[Any] | None:
    """The keys of a dict, or the labels of a pandas object unless they only count its rows."""
    if isinstance(values, Mapping):
        return list(values)
    index = getattr(values, "index", None)
    if index is None or not hasattr(index, "is_unique"):
        return None
    counts_rows = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    return None if counts_rows else list(index)


def in_order_of(names: Sequence[str] | None, what: str, values: Any) -> Any:
    """Values that have labels, put in the order of the arms' `names`. Others stay as they are."""
    labels = labels_of(values)
    if labels is None:
        return values
    items = list(values.values() if isinstance(values, Mapping) else values)
    by_name = dict(zip(arm_names(labels), items, strict=True))
    wanted = list(map(str, range(len(items)))) if names is None else names
    for name in wanted:
        if name not in by_name:
            raise ValueError(f"{what} has labels, but none for the arm {name!r}")
    if len(by_name) > len(wanted):
        raise ValueError(f"{what} has the label {min(by_name.keys() - wanted)!r}, which is no arm")
    return [by_name[name] for name in wanted]
