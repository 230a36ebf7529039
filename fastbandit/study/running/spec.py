"""Reads a study's TOML file, and checks all of it before any trial is played."""

import inspect
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import fastbandit as fb
from fastbandit import checks
from fastbandit.algorithms import catalogue
from fastbandit.arms.base import Arms, info_of
from fastbandit.arms.redrawn import by_name
from fastbandit.contract.algorithm import Algorithm, k_of
from fastbandit.protocol.limits import Limits
from fastbandit.study.running.cells import Cell, Instance
from fastbandit.study.running.users_algorithms import Finder
from fastbandit.tables.files import decoded

_KEYS_AT_THE_TOP = "seed", "trials", "max_pulls", "max_rounds", "checkpoints"


class Spec(NamedTuple):
    """What one run of a study is asked to play, whether by a study file or by `study.run`."""

    cells: dict[Cell, int]
    """The number of trials for each algorithm on each instance."""
    seed: int
    text: str | None = None


@contextmanager
def _at(place: object) -> Iterator[None]:
    """Put `place`, such as a table's number, before the message of any error in the block."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place}: {error}") from None


def read_spec(path: Path) -> Spec:
    """Read and check a study file. Files of arms and modules are found relative to it."""
    text = decoded(path.read_bytes(), str(path))
    with _at(path):
        spec = tomllib.loads(text)
        for key in spec:
            checks.known("key", key, ["arms", "algorithms", "format", *_KEYS_AT_THE_TOP])
        if spec.get("format", 1) != 1:
            raise ValueError(f"this fastbandit reads format 1, not {spec['format']!r}; upgrade it")
        if missing := [key for key in ("trials", "arms", "algorithms") if key not in spec]:
            raise ValueError(f"{missing[0]!r} is missing")
        trials = checks.whole("trials", spec["trials"], 1, checks.MOST_TRIALS)
        seed = checks.whole("seed", spec.get("seed", 0), 0)
        limits = Limits.checked(*map(spec.get, ["max_pulls", "max_rounds", "checkpoints"]))

        finder = Finder(path.parent)
        algorithms: list[Algorithm] = []
        for place, table in _tables(spec, "algorithms"):
            with _at(place):
                algorithms += [_algorithm(settings, finder) for settings in _swept(table)]
        cells, made = [], {}  # Each instance is made once, so that all algorithms meet the same.
        for place, table in _tables(spec, "arms"):
            with _at(place):
                sweeps_sd = isinstance(table.get("sd"), list)
                for settings, algorithm in product(_swept(table), algorithms):
                    follows_k = settings.get("instance") == "segment" and "k" not in settings
                    k = (k_of(algorithm) or 1) if follows_k else 1
                    if (key := repr([settings, k])) not in made:
                        made[key] = _instance(dict(settings), k, sweeps_sd, path.parent, seed)
                    cells.append(Cell(algorithm, made[key], limits))
    return Spec(dict.fromkeys(cells, trials), seed, text)


def _tables(spec: Mapping[str, Any], key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    tables = [spec[key]] if isinstance(spec[key], dict) else spec[key]
    if not (isinstance(tables, list) and tables and all(isinstance(t, dict) for t in tables)):
        raise ValueError(f"{key} must be one or more [[{key}]] tables, got {tables!r}")
    return ((f"[[{key}]] number {at}", table) for at, table in enumerate(tables, start=1))


def _swept(table: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A dict for each combination of the values that a TOML table lists for its keys.

    A setting that is itself a list, such as `means`, is swept only by a list of lists.
    """
    choices = {}
    for key, value in table.items():
        if key in _KEYS_AT_THE_TOP:
            raise ValueError(f"{key!r} belongs at the top of the file, above the first table")
        is_sweep = isinstance(value, list)
        if key in {"schedule", "means", "bounds", "arm_columns"} and is_sweep:
            is_sweep = any(isinstance(item, list) for item in value)
        is_sweep &= key != "listed"
        choices[key] = value if is_sweep else [value]
        if not choices[key]:
            raise ValueError(f"{key} is an empty list")
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def _algorithm(settings: dict[str, Any], finder: Finder) -> Algorithm:
    if "name" not in settings:
        for key in settings:
            checks.known("key", key, ["name", *catalogue.PARAMETERS])
        raise ValueError("'name' is missing")
    name = settings.pop("name")
    if isinstance(name, str) and ":" in name:
        return catalogue.build_from(finder.algorithm_class(name), name, settings)
    return catalogue.build(name, settings)


_NUMBER_COLUMNS = [f"{kind}_column" for kind in ("mean", "successes", "pulls", "reward", "sd")]
_SHOWN_IN_LABELS = [*_NUMBER_COLUMNS, "bounds", "sheet", "arm_columns"]
_COMMON_KEYS = ["label", "sd", "minimize"]
_KEYS_BESIDE = {
    "file": [name for name in inspect.signature(fb.read_arms).parameters if name != "path"],
    "instance": ["n", "k", "redraw", "high", "low", "gap"],
    "means": [],
    "listed": [],
}
_ALL_KEYS = [*_KEYS_BESIDE, *_COMMON_KEYS, *(key for keys in _KEYS_BESIDE.values() for key in keys)]


def _instance(
    settings: dict[str, Any], k: int, sweeps_sd: bool, folder: Path, seed: int
) -> Instance:
    """Build the arms for an [[arms]] section of a study file, given one value for each setting."""
    for key in settings:
        checks.known("key", key, _ALL_KEYS)
    kind = next((kind for kind in _KEYS_BESIDE if kind in settings), None)
    if kind is None:
        raise ValueError("'instance', 'file', 'listed' or 'means' is missing")
    for key in settings:
        checks.known(f"key beside {kind!r}", key, [kind, *_KEYS_BESIDE[kind], *_COMMON_KEYS])
    minimize = checks.flag("minimize", settings.pop("minimize", False))
    given_label, sd = settings.pop("label", None), settings.get("sd")
    details, attributes = "", dict[str, Any]()
    if kind == "instance":
        arms, family, details, attributes = _synthetic(k, seed, **settings)
    elif kind == "listed":
        arms, family = fb.instances.Listed(settings["listed"], sd), "listed"
    elif kind == "file":
        arms, family = _from_file(folder, **settings)
    else:
        arms = fb.Bernoulli(settings["means"]) if sd is None else fb.Gaussian(settings["means"], sd)
        family = f"means {', '.join(map(repr, arms.means.tolist()))}"
    family = str(given_label or (f"{family}, lowest best" if minimize else family))
    if sd is not None and (sweeps_sd or not given_label):
        details += f", sd={sd}"
    attributes = {**info_of(arms).attributes, **attributes}
    return Instance(family + details, family, arms, attributes, minimize)


def _synthetic(
    algorithms_k: int, seed: int, instance: object, n: object = None, k: object = None,
    redraw: object = False, sd: Any = None, **means: Any,
) -> tuple[Arms, str, str, dict[str, Any]]:  # fmt: skip
    """Generate a study file's synthetic arms. Return (arms, family, label suffix, attributes)."""
    if n is None:
        raise ValueError("'n' is missing")
    name, n, redraw = str(instance), checks.arm_count(n), checks.flag("redraw", redraw)
    if name != "segment":
        if k is not None:
            raise ValueError("only a segment's arms take k; put k under [[algorithms]]")
        if means:
            raise ValueError(f"{next(iter(means))} is only for instance = 'segment'")
        family = f"{name}, redrawn" if redraw else name
        arms = by_name(name, n, k=1, seed=seed, redraw=redraw, sd=sd)
        return arms, family, f", n={n}", {"kind": family}
    details = "".join(f", {key}={value}" for key, value in means.items()) + f", n={n}"
    if "gap" in means:
        if "low" in means:
            raise ValueError("give a segment's low or its gap, not both")
        high = checks.real("high", means.get("high", 0.5), 0, 1, "[]")
        means["low"] = round(high - checks.real("gap", means.pop("gap"), 0, high, "[]"), 12)
    best = checks.whole("k", algorithms_k if k is None else k, 1, n)
    plain = fb.instances.segment(n, k=best, **means)
    arms = plain if sd is None else fb.Gaussian(plain.means, sd)
    attributes = dict(info_of(plain).attributes)
    if k is None:
        return arms, name, f", k={best}{details}", attributes
    return arms, f"{name}, k={best}", details, attributes


def _from_file(folder: Path, file: str, **options: Any) -> tuple[Arms, str]:
    """The arms in a table, and a label made of the file's name and of how it was read."""
    try:
        arms = fb.read_arms(folder / file, **options)
    except OSError as error:
        raise ValueError(f"cannot read {error.filename}: {error.strerror}") from None
    chosen = [str(options[key]) for key in _SHOWN_IN_LABELS if key in options]
    chosen += [f"{column}={value}" for column, value in options.get("where", {}).items()]
    if options.get("paired"):
        chosen.append("paired")
    return arms, ", ".join([file, *chosen])
