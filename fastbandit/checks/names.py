"""Checks of how many arms there are, and of what they are called."""

import numbers
from collections import Counter
from collections.abc import Iterable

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
