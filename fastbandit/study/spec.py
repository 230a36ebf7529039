"""Reads a study file. All of it is checked before any work starts."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from fastbandit import checks
from fastbandit.algorithms import catalogue
from fastbandit.algorithms.base import Algorithm
from fastbandit.arms.files.text import read_text
from fastbandit.protocol.limits import Limits
from fastbandit.study.cells import Cell
from fastbandit.study.spec_arms import InstanceMaker
from fastbandit.study.users_algorithms import Finder


class Spec(NamedTuple):
    """A study file's meaning, and its text."""

    cells: list[Cell]
    trials: int
    seed: int
    text: str


@contextmanager
def _at(place: object) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place}: {error}") from None


def read_spec(path: Path) -> Spec:
    """Read and check a study file. Files of arms and modules are found relative to it."""
    text = read_text(path)
    with _at(path):
        spec = tomllib.loads(text)
        for key in spec:
            checks.known(
                "key",
                key,
                ["seed", "trials", "arms", "algorithms", "format", "max_pulls", "max_rounds"],
            )
        if spec.get("format", 1) != 1:
            raise ValueError(f"this fastbandit reads format 1, not {spec['format']!r}; upgrade it")
        _require(spec, "trials", "arms", "algorithms")
        trials = checks.whole("trials", spec["trials"], 1, checks.MOST_TRIALS)
        seed = checks.whole("seed", spec.get("seed", 0), 0)
        limits = Limits.checked(spec.get("max_pulls"), spec.get("max_rounds"))

        finder = Finder(path.parent)
        algorithms: list[Algorithm] = []
        for place, table in _tables(spec, "algorithms"):
            with _at(place):
                algorithms += [_algorithm(settings, finder) for settings in _swept(table)]
        maker, cells = InstanceMaker(path.parent, seed), []
        for place, table in _tables(spec, "arms"):
            with _at(place):
                for settings, algorithm in product(_swept(table), algorithms):
                    instance = maker.make(settings, algorithm.k, isinstance(table.get("sd"), list))
                    cells.append(Cell(algorithm, instance, limits))
    return Spec(cells, trials, seed, text)


def _require(table: Mapping[str, Any], *keys: str) -> None:
    for key in keys:
        if key not in table:
            raise ValueError(f"{key!r} is missing")


def _tables(spec: Mapping[str, Any], key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    tables = [spec[key]] if isinstance(spec[key], dict) else spec[key]
    if not (isinstance(tables, list) and tables and all(isinstance(t, dict) for t in tables)):
        raise ValueError(f"{key} must be one or more [[{key}]] tables, got {tables!r}")
    return ((f"[[{key}]] number {at}", table) for at, table in enumerate(tables, start=1))


def _swept(table: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Every combination of the table's lists. To sweep what is itself a list takes two deep."""
    choices = {}
    for key, value in table.items():
        if key in {"seed", "trials", "max_pulls", "max_rounds"}:
            raise ValueError(f"{key!r} belongs at the top of the file, above the first table")
        is_sweep = isinstance(value, list)
        if key in {"schedule", "means"} and is_sweep:
            is_sweep = any(isinstance(item, list) for item in value)
        choices[key] = value if is_sweep else [value]
        if not choices[key]:
            raise ValueError(f"{key} is an empty list")
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def _algorithm(settings: dict[str, Any], finder: Finder) -> Algorithm:
    if "name" not in settings:
        for key in settings:
            checks.known("key", key, ["name", *catalogue.PARAMETERS])
    _require(settings, "name")
    name = settings.pop("name")
    if isinstance(name, str) and ":" in name:
        return catalogue.build_from(finder.algorithm_class(name), name, settings)
    return catalogue.build(name, settings)
