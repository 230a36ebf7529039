"""Reads a study file. All of it is checked before any work starts."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from fastbandit import checks
from fastbandit.algorithms import catalogue
from fastbandit.algorithms.base import Algorithm
from fastbandit.arms.files.reading import read_arms
from fastbandit.arms.files.table import read_text
from fastbandit.arms.synthetic import by_name
from fastbandit.study.cells import Cell, Instance

_SYNTHETIC_KEYS = ["instance", "n", "k", "redraw"]
_COLUMN_KEYS = [f"{kind}_column" for kind in ("name", "mean", "successes", "pulls", "reward")]
_FILE_KEYS = ["file", *_COLUMN_KEYS, "rating_columns", "label"]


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
    """Read and check a study file. Files of arms are found relative to it."""
    text = read_text(path)
    with _at(path):
        spec = tomllib.loads(text)
        for key in spec:
            checks.known("key", key, ["seed", "trials", "arms", "algorithms", "format"])
        if spec.get("format", 1) != 1:
            raise ValueError(f"this fastbandit reads format 1, not {spec['format']!r}; upgrade it")
        _require(spec, "trials", "arms", "algorithms")
        trials = checks.whole("trials", spec["trials"], 1, checks.MOST_TRIALS)
        seed = checks.whole("seed", spec.get("seed", 0), 0)

        algorithms: list[Algorithm] = []
        for place, table in _tables(spec, "algorithms"):
            with _at(place):
                algorithms += map(_algorithm, _swept(table))
        maker, cells = _InstanceMaker(path.parent, seed), []
        for place, table in _tables(spec, "arms"):
            with _at(place):
                for settings, algorithm in product(_swept(table), algorithms):
                    cells.append(Cell(algorithm, maker.make(settings, algorithm.k)))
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
    """Every combination of the table's lists. A schedule is itself a list, so it takes two deep."""
    choices = {}
    for key, value in table.items():
        if key in {"seed", "trials"}:
            raise ValueError(f"{key!r} belongs at the top of the file, above the first table")
        is_sweep = isinstance(value, list)
        if key == "schedule" and is_sweep:
            is_sweep = any(isinstance(item, list) for item in value)
        choices[key] = value if is_sweep else [value]
        if not choices[key]:
            raise ValueError(f"{key} is an empty list")
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def _algorithm(settings: dict[str, Any]) -> Algorithm:
    if "name" not in settings:
        for key in settings:
            checks.known("key", key, ["name", *catalogue.PARAMETERS])
    _require(settings, "name")
    return catalogue.build(settings.pop("name"), settings)


class _InstanceMaker:
    """Makes each instance once, so that all algorithms meet the same."""

    def __init__(self, folder: Path, seed: int) -> None:
        self._folder, self._seed = folder, seed
        self._files: dict[str, Instance] = {}
        self._synthetic = cache(self._new_synthetic)

    def make(self, settings: dict[str, Any], k: int) -> Instance:
        for key in settings:
            checks.known("key", key, _SYNTHETIC_KEYS + _FILE_KEYS)
            if "file" in settings or "instance" in settings:
                kind, keys = (
                    ("file", _FILE_KEYS) if "file" in settings else ("instance", _SYNTHETIC_KEYS)
                )
                checks.known(f"key beside {kind!r}", key, keys)
        if "file" in settings:
            if repr(settings) not in self._files:
                self._files[repr(settings)] = self._from_file(**settings)
            return self._files[repr(settings)]
        _require(settings, "instance", "n")
        family, n = str(settings["instance"]), checks.arm_count(settings["n"])
        redraw = checks.flag("redraw", settings.get("redraw", False))
        if family != "segment":
            if "k" in settings:
                raise ValueError("k belongs to the algorithms; among arms only a segment has one")
            return self._synthetic(family, n, 1, redraw, False)
        own_k = checks.whole("k", settings.get("k", k), 1, n)
        return self._synthetic(family, n, own_k, False, "k" in settings)

    def _new_synthetic(self, name: str, n: int, k: int, redraw: bool, own_k: bool) -> Instance:
        arms = by_name(name, n, k=k, seed=self._seed, redraw=redraw)
        family = f"{name}, redrawn" if redraw else name
        with_k = f"{family}, k={k}" if name == "segment" else family
        return Instance(f"{with_k}, n={n}", with_k if own_k else family, arms)

    def _from_file(self, file: str, label: str | None = None, **columns: Any) -> Instance:
        try:
            arms = read_arms(self._folder / file, **columns)
        except OSError as error:
            raise ValueError(f"cannot read {error.filename}: {error.strerror}") from None
        numbers = [str(columns[key]) for key in _COLUMN_KEYS[1:] if key in columns]
        label = str(label or ", ".join([file, *numbers]))
        return Instance(label, label, arms)
