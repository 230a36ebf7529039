"""A row of figures for each cell: how to make, pick, compare and print them."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from fastbandit import checks
from fastbandit.comparison.bound import evidence_needed
from fastbandit.engine.results import error_interval
from fastbandit.kernels.runtime.compiler import load_module
from fastbandit.reporting.text import duration, rounded
from fastbandit.study.storage.parts import PartSummary, StoredTrials

Row: TypeAlias = dict[str, Any]

_NAMING = "cell", "algorithm", "instance", "family", "n", "k"
_QUANTILES = {"p05": 0.05, "median": 0.5, "p95": 0.95}
CONDITIONS = "minimize", "max_pulls", "max_rounds", "checkpoints"
_AT_CHECKPOINTS = "error_rate_at", "regret_mean_at", "regret_se_at"


def is_number(value: object) -> bool:
    """Whether a setting can stand on an axis."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def summed_up(
    cell: str, record: dict[str, Any], parts: list[PartSummary], trials: StoredTrials
) -> Row:
    """A cell's row. Without trials, its figures are None."""
    total = (
        PartSummary(*map(sum, zip(*parts, strict=True)))
        if parts
        else PartSummary(0, 0, 0, 0, 0, 0, 0)
    )

    def mean(value: float) -> float | None:
        return value / total.trials if parts else None

    def spread(name: str) -> dict[str, float | None]:
        law = trials.distributions[name] if parts else None
        quantiles = {
            f"{name}_{key}": law and law.quantile(share) for key, share in _QUANTILES.items()
        }
        return {f"{name}_se": law and law.standard_error(), **quantiles}

    delta, bound = record["parameters"].get("delta"), None
    if record["bound"] and is_number(delta) and 0 < delta < 0.5:
        bound = record["bound"]["time"] * evidence_needed(delta)
    return {
        "cell": cell,
        **{
            key: record[key]
            for key in ("algorithm", "instance", "family", "n", "k", "parameters", "attributes")
        },
        **{key: record["conditions"].get(key) for key in CONDITIONS},
        "minimize": record["conditions"].get("minimize", False),
        "trials": total.trials,
        "trials_planned": record["trials"],
        "errors": total.errors,
        "error_rate": mean(total.errors),
        "error_se": (total.errors * (total.trials - total.errors) / total.trials**3) ** 0.5
        if parts
        else None,
        "error_interval": error_interval(total.errors, total.trials) if parts else None,
        "pulls_mean": mean(total.pulls),
        **spread("pulls"),
        "lower_bound": bound,
        "bound_ratio": mean(total.pulls / bound) if bound else None,
        "rounds_mean": mean(total.rounds),
        **spread("rounds"),
        "regret_mean": mean(total.regret),
        "regret_se": trials.regret_standard_error if parts else None,
        "unfinished": total.unfinished,
        "seconds_per_trial": mean(total.seconds),
        "guarantee": record["guarantee"],
        **_at_checkpoints(trials, total.trials if "checkpoints" in record["conditions"] else 0),
    }


def _at_checkpoints(trials: StoredTrials, count: int) -> dict[str, list[float] | None]:
    if not count:
        return dict.fromkeys(_AT_CHECKPOINTS)
    errors, regret, squares = (sums / count for sums in trials.checkpoint_sums())
    spread = np.sqrt(np.maximum(squares - regret**2, 0) / max(count - 1, 1))
    return dict(zip(_AT_CHECKPOINTS, (it.tolist() for it in (errors, regret, spread)), strict=True))


def at_each_checkpoint(row: Row) -> list[Row]:
    """A row for each checkpoint of a cell, with the figures that it had there."""
    rows = []
    for at, pulls in enumerate(row["checkpoints"] if row["error_rate_at"] else ()):
        figures = {name.removesuffix("_at"): row[name][at] for name in _AT_CHECKPOINTS}
        errors = round(figures["error_rate"] * row["trials"])
        figures["error_interval"] = error_interval(errors, row["trials"])
        named = {
            key: row[key] for key in [*_NAMING, "parameters", "attributes", *CONDITIONS, "trials"]
        }
        rows.append(named | {"checkpoint": pulls, "errors": errors} | figures)
    return rows


def settings_of(row: Row) -> dict[str, Any]:
    """All that a cell can be picked by, or plotted against."""
    measured = {key: row[key] for key in (*_NAMING, *CONDITIONS)}
    if pulls := row["checkpoints"]:
        measured["checkpoints"] = f"{len(pulls):,} from {pulls[0]:,} to {pulls[-1]:,}"
    return {
        **row["attributes"],
        **row["parameters"],
        **measured,
    }


def selected(rows: list[Row], where: Mapping[str, Any] | None) -> list[Row]:
    """The rows whose settings have these values, or any of a list. One without a setting stays."""
    if where is None:
        return rows
    if not isinstance(where, Mapping):
        raise TypeError(f"where must be a dict such as {{'delta': 0.1}}, got {where!r:.80}")
    known = {name: None for row in rows for name in settings_of(row)}
    for name, wanted in where.items():
        checks.known("setting", name, known)
        allowed = list(wanted) if isinstance(wanted, list | tuple | set) else [wanted]
        values = [settings_of(row)[name] for row in rows if name in settings_of(row)]
        if not any(value in [wanted, *allowed] for value in values):
            choices = ", ".join(dict.fromkeys(map(repr, values)))
            raise ValueError(f"no cell has {name} = {wanted!r}; it has the values {choices:.300}")
        rows = [row for row in rows if settings_of(row).get(name, wanted) in [wanted, *allowed]]
    return rows


def varied(rows: Iterable[Row], names: Iterable[str]) -> list[str]:
    """The settings that have several values among the rows that have them."""
    settings = list(map(settings_of, rows))
    alike = (
        len({setting["algorithm"] for setting in settings}) == 1
    )  # Then it has gained a parameter.
    return [
        name
        for name in names
        if len({repr(setting.get(name)) for setting in settings if alike or name in setting}) > 1
    ]


def parameter_names(rows: Iterable[Row]) -> list[str]:
    """The parameters that any of these rows has."""
    return list(dict.fromkeys(name for row in rows for name in row["parameters"]))


def flattened(rows: list[Row]) -> list[Row]:
    """The rows with a column for each parameter and attribute, and for each end of the interval."""
    names = {
        group: dict.fromkeys(name for row in rows for name in row[f"{group}s"] if name != "k")
        for group in ("parameter", "attribute")
    }
    flat = []
    for row in rows:
        record: Row = {}
        for key, value in row.items():
            if (group := key.removesuffix("s")) in names:
                for name in names[group]:
                    item = value.get(name)
                    text = json.dumps(item) if isinstance(item, list | dict) else item
                    record[f"{group}_{name}" if name in row or name in record else name] = text
            elif key == "error_interval":
                record["error_low"], record["error_high"] = value or (None, None)
            elif key == "checkpoints":
                record[key] = settings_of(row)[key]
            elif key not in _AT_CHECKPOINTS:
                record[key] = value
        flat.append(record)
    return flat


def paired_difference(first: StoredTrials, second: StoredTrials) -> dict[str, Any]:
    """The first's mean pulls and error rate less the second's, on the trials that both have."""
    stdtrit = load_module("scipy.special").stdtrit
    (numbers, pulls, correct), (other_numbers, other_pulls, other_correct) = (
        [
            np.concatenate(parts)
            for parts in zip(*side.columns("trial", "pulls", "correct"), strict=True)
        ]
        for side in (first, second)
    )
    _, here, there = np.intersect1d(numbers, other_numbers, True, return_indices=True)
    if (trials := here.size) < 2:
        raise ValueError(
            f"a difference needs two or more trials that both cells have, got {trials}"
        )
    gaps = (pulls[here] - other_pulls[there]).astype(float)
    mean, error = float(gaps.mean()), float(gaps.std(ddof=1)) / math.sqrt(trials)
    half = float(stdtrit(trials - 1, 0.975)) * error

    # Only trials on which they disagree count. Exact intervals for both kinds hold together.
    worse = int(np.count_nonzero(~correct[here] & other_correct[there]))
    better = int(np.count_nonzero(correct[here] & ~other_correct[there]))
    (least_worse, most_worse), (least_better, most_better) = (
        error_interval(count, trials, chance=0.025) for count in (worse, better)
    )
    return {
        "trials": trials,
        "pulls": mean,
        "pulls_se": error,
        "pulls_interval": [mean - half, mean + half],
        "error_rate": (worse - better) / trials,
        "error_interval": [least_worse - most_better, most_worse - least_better],
    }


_HEADER = ["algorithm", "parameters", "arms", "trials", "mean pulls", "± s.e.", "over bound"]
NUMERIC_COLUMNS = range(3, 10)


def summary_table(rows: list[dict[str, Any]]) -> list[list[str]]:
    """A header, and a row for each cell."""
    table = [[*_HEADER, "mean rounds", "error rate (95% interval)", "time a trial"]]
    for row in rows:
        given = {name: value for name, value in row["parameters"].items() if value is not None}
        trials, planned = row["trials"], row["trials_planned"]
        figures = [""] * 6
        if trials:
            low, high = row["error_interval"]
            errors = f"{row['error_rate']:.2g} ({low:.2g} to {high:.2g})"
            rounds = rounded(row["rounds_mean"])
            figures = [
                rounded(row["pulls_mean"]),
                rounded(float(f"{row['pulls_se'] or 0:.2g}")),
                rounded(row["bound_ratio"]) if row["bound_ratio"] else "",
                rounds,
                errors,
                duration(row["seconds_per_trial"]),
            ]
        table.append([
            row["algorithm"], " ".join(f"{name}={value}" for name, value in given.items()),
            row["instance"], f"{trials:,}" + (f" of {planned:,}" if trials < planned else "")
            + (f" ({row['unfinished']:,} unfinished)" if row["unfinished"] else ''),
            *figures,
        ])  # fmt: skip
    return table
