"""Puts labelled answers, such as dicts and pandas Series, in the order of the arms they are for."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from fastbandit.checks.names import labels_of
from fastbandit.kernels.runtime.types import Array


def aligned(
    what: str, values: Any, arms: Array, names: Sequence[str] | None, by_name: bool = False
) -> Any:
    """`values` in the order of `arms`. Labels must be those arms' names or their indices.

    Values without labels stay as they are. With `by_name`, the user has named the arms, so labels
    that are numbers may only count rows.
    """
    labels = labels_of(values)
    counts_rows = labels is None
    if labels is None:
        if not (names and hasattr(values, "index") and hasattr(values, "iloc")):
            return values
        labels = list(range(len(values)))  # These could still be names, if the names are numbers.
    items = list(values.values() if isinstance(values, Mapping) else values)
    are_numbers = all(isinstance(label, numbers.Integral) for label in labels)
    texts = list(map(str, labels))

    as_names = _places(texts, [names[arm] for arm in arms]) if names else None
    as_indices = None
    if not counts_rows and (are_numbers or not names):
        as_indices = _places(texts, list(map(str, arms)))
    readings = [places for places in (as_names, as_indices) if places is not None]
    if counts_rows or (
        by_name and are_numbers and as_names is None and not isinstance(values, Mapping)
    ):
        readings.append(list(range(len(items))))
    if not readings:
        wanted = [names[arm] for arm in arms] if names and not are_numbers else list(map(str, arms))
        raise ValueError(f"{what} has labels, but {_mismatch(texts, wanted)}")
    if any(places != readings[0] for places in readings):
        raise ValueError(
            f"{what} is labelled with numbers, which could be the arms' names or their places; "
            "label it with the names as strings, or give a plain array in the order of the arms"
        )
    return [items[place] for place in readings[0]]


def _places(labels: list[str], wanted: list[str]) -> list[int] | None:
    """Where each of `wanted` stands among the labels, if that matches them one to one."""
    if labels == wanted:
        return list(range(len(labels)))
    place_of = {label: place for place, label in enumerate(labels)}
    if len(labels) == len(wanted) == len(place_of) and place_of.keys() == set(wanted):
        return [place_of[label] for label in wanted]
    return None


def _mismatch(labels: list[str], wanted: list[str]) -> str:
    if missing := set(wanted).difference(labels):
        return f"none for the arm {min(missing)!r}"
    if extra := set(labels).difference(wanted):
        return f"{min(extra)!r} is not among the arms in question"
    return "an arm comes more than once"
