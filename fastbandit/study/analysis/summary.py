"""A study's summary, which has a row for each cell: one algorithm on one set of arms."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from fastbandit import checks
from fastbandit.comparison.bound import evidence_needed
from fastbandit.contract.guarantees import NO_GUARANTEE
from fastbandit.contract.questions import LINE_FIELDS
from fastbandit.engine.results import error_interval
from fastbandit.kernels.runtime.compiler import load_module
from fastbandit.reporting.text import abridged
from fastbandit.study.storage.folder import StoredCell
from fastbandit.study.storage.parts import CHECKPOINTS_KEY, GRADES, SUMS_KEY, PartSummary

Record: TypeAlias = dict[str, Any]

NAMING = "cell", "algorithm", "instance", "family", "n", "k"
CONDITIONS = "minimize", "max_pulls", "max_rounds", "checkpoints"
QUESTION = "k", *LINE_FIELDS, "epsilon", "delta", "budget", "max_pulls", "max_rounds", "checkpoints"
"""The settings that define a task. Two algorithms are comparable where all of these agree."""
SYMBOLS = {"epsilon": "ε", "delta": "δ"}

_NAMED = {"algorithm", "instance", "family", "kind"}  # Shown without the setting's name.
_FALSE_ALARM = 0.001  # The level of each cell's test. A study may have hundreds of cells.
_QUANTILES = {"p05": 0.05, "median": 0.5, "p95": 0.95}
_AVERAGES = [f"{grade}_{figure}" for grade in GRADES for figure in ("mean", "se")]
_NOT_STORED = (
    "Some trials were stored before studies kept the opportunity cost and the precision. For the "
    "figures that are missing, run the study in a new folder."
)


def is_number(value: object) -> bool:
    """Whether a value is an int or a float, and not a bool."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_clearly_above(count: int, trials: int, chance: float) -> bool:
    """Whether `count` events in `trials` show a probability above `chance`, with p below 0.001."""
    return count > 0 and error_interval(count, trials, 2 * _FALSE_ALARM)[0] > chance


class Row(dict[str, Any]):
    """The settings and statistics of a cell (one algorithm on one set of arms), as JSON values."""

    def __init__(self, id: str, stored: StoredCell) -> None:
        self.stored, record = stored, stored.record
        self["cell"] = id
        self |= {key: record[key] for key in NAMING[1:]}
        self["parameters"] = {name: abridged(it) for name, it in record["parameters"].items()}
        self["attributes"] = record["attributes"]
        self |= dict.fromkeys(CONDITIONS) | {"minimize": False} | record["conditions"]
        self.settings = {**self["attributes"], **self["parameters"]}
        """All that a user can select or plot cells by, such as n and the algorithm's parameters."""
        self.settings |= {key: self[key] for key in (*NAMING, *CONDITIONS)}
        self.settings["checkpoints"] = checkpoints_text(self["checkpoints"])
        self |= _statistics(stored)

    def values_of(self, names: Iterable[str]) -> str:
        """The cell's values of the named settings, as one string that can key a dict."""
        return repr([*map(self.settings.get, names)])

    def described(self, names: Iterable[str]) -> str:
        """The named settings as text, such as "racing, δ=0.1". Missing ones are skipped."""
        texts = (
            str(value) if name in _NAMED else f"{SYMBOLS.get(name, name)}={value}"
            for name in names
            if (value := self.settings.get(name)) is not None
        )
        return ", ".join(filter(None, texts))

    @property
    def promises_a_delta(self) -> bool:
        """Whether the cell's algorithm has a guarantee, with a delta that bounds its errors."""
        return self["guarantee"] != NO_GUARANTEE and is_number(self["parameters"].get("delta"))

    @property
    def breaks_its_guarantee(self) -> bool:
        """Whether the cell's finished trials have an error rate significantly above its delta."""
        delta, errors = self["parameters"].get("delta"), self["errors"] - self["unfinished"]
        return self.promises_a_delta and is_clearly_above(errors, self["trials"], delta)

    def _naming(self) -> Record:
        """The columns that name the cell's algorithm and arms, and count its trials."""
        keys = *NAMING, "parameters", "attributes", *CONDITIONS, "trials"
        return {key: self[key] for key in keys}

    def at_each_checkpoint(self) -> list[Record]:
        """Split the row into one for each checkpoint, a pull count at which it was graded."""
        rows, trials = [], self["trials"]
        for at, pulls in enumerate(self["checkpoints"] if self["error_rate_at"] else ()):
            errors = _error_figures(round(self["error_rate_at"][at] * trials), trials)
            figures = {name: self[f"{name}_at"] and self[f"{name}_at"][at] for name in _AVERAGES}
            rows.append(self._naming() | {"checkpoint": pulls} | errors | figures)
        return rows

    def for_each_instance(self) -> list[Record]:
        """Split the row of an algorithm on `Listed` arms into one for each list of means."""
        sums: Record = defaultdict(int)
        instances = self.stored.record["listed"]
        for terms in self.stored.columns("trial", "status", "pulls", "rounds", "correct", *GRADES):
            instance_of_trial = terms.pop("trial") % instances
            terms |= {f"squared_{name}": terms[name] ** 2 for name in GRADES}
            terms["unfinished"] = terms.pop("status") != "finished"
            for name, values in [*terms.items(), ("trials", None)]:
                sums[name] += np.bincount(instance_of_trial, values, instances)
        rows = []
        for instance in np.flatnonzero(sums["trials"]).tolist():
            own = {name: it[instance] for name, it in sums.items() if not np.isnan(it[instance])}
            count = int(own["trials"])
            rows.append({
                **self._naming(), "listed": instance, "trials": count,
                **_error_figures(count - int(own["correct"]), count),
                **{f"{name}_mean": float(own[name] / count) for name in ("pulls", "rounds")},
                **_averages(own, count), "unfinished": int(own["unfinished"]), "note": self["note"],
            })  # fmt: skip
        return rows

    def minus(self, other: "Row") -> Record:
        """Two cells' differences in mean results, paired by trial, with 95% intervals."""
        names = "trial", "correct", "pulls", *GRADES
        ours, theirs = self.stored.whole_columns(*names), other.stored.whole_columns(*names)
        _, here, there = np.intersect1d(ours["trial"], theirs["trial"], True, return_indices=True)
        if (trials := here.size) < 2:
            raise ValueError(
                f"a difference needs two or more trials that both cells have, got {trials}"
            )
        found: Record = {"trials": trials}
        quantile = float(load_module("scipy.special").stdtrit(trials - 1, 0.975))
        for name in ("pulls", *GRADES):
            gaps = (ours[name][here] - theirs[name][there]).astype(float)
            mean, error = float(gaps.mean()), float(gaps.std(ddof=1)) / math.sqrt(trials)
            interval = [mean - quantile * error, mean + quantile * error]
            figures = {name: mean, f"{name}_se": error, f"{name}_interval": interval}
            found |= dict.fromkeys(figures) if math.isnan(mean) else figures

        # Only trials with just one wrong answer count. Two exact 97.5% intervals hold together.
        correct, other_correct = ours["correct"][here], theirs["correct"][there]
        worse = int(np.count_nonzero(~correct & other_correct))
        better = int(np.count_nonzero(correct & ~other_correct))
        least_worse, most_worse = error_interval(worse, trials, chance=0.025)
        least_better, most_better = error_interval(better, trials, chance=0.025)
        return found | {
            "error_rate": (worse - better) / trials,
            "error_interval": [least_worse - most_better, most_worse - least_better],
            "note": _NOT_STORED if found["precision"] is None else None,
            "unfinished": [self["unfinished"], other["unfinished"]],
        }


def checkpoints_text(pulls: list[int] | None) -> str | None:
    """A list of checkpoints as a short label, such as "100 from 20 to 2,000"."""
    return f"{len(pulls):,} from {pulls[0]:,} to {pulls[-1]:,}" if pulls else None


def _statistics(cell: StoredCell) -> Record:
    """The statistics in a cell's summary row. Without any trials, most of them are None."""
    record, parts = cell.record, [part.totals for part in cell.parts]
    total = PartSummary(*(sum(getattr(it, key) for it in parts) for key in PartSummary._fields))

    def mean(value: float) -> float | None:
        return value / total.trials if parts else None

    delta, bound = record["parameters"].get("delta"), None
    if record["bound"] and is_number(delta) and 0 < delta < 0.5:
        bound = record["bound"]["time"] * evidence_needed(delta)
    sums_at = cell.sums(CHECKPOINTS_KEY) if "checkpoints" in record["conditions"] else {}
    row = {
        "trials": total.trials,
        "trials_planned": record["trials"],
        **_error_figures(total.errors, total.trials),
        "pulls_mean": mean(total.pulls),
        **_spread(cell, "pulls"),
        "lower_bound": bound,
        "bound_ratio": mean(total.pulls / bound) if bound else None,
        "rounds_mean": mean(total.rounds),
        **_spread(cell, "rounds"),
        **_averages(cell.sums(SUMS_KEY), total.trials),
        "unfinished": total.unfinished,
        "seconds_per_trial": mean(total.seconds),
        "guarantee": record["guarantee"],
        "error_rate_at": (sums_at["errors"] / total.trials).tolist() if sums_at else None,
        **{f"{name}_at": it for name, it in _averages(sums_at, total.trials).items()},
    }
    is_missing = row["precision_mean_at" if sums_at else "precision_mean"] is None
    return row | {"note": _NOT_STORED if parts and is_missing else None}


def _spread(cell: StoredCell, name: str) -> Record:
    """The standard error of a cell's mean "pulls" or "rounds", and their quantiles."""
    figures = dict.fromkeys(f"{name}_{figure}" for figure in ("se", *_QUANTILES))
    if cell.parts:
        values, counts = cell.distributions[name]
        so_far, trials = np.cumsum(counts), counts.sum()
        squares = counts @ (values - np.average(values, weights=counts)) ** 2
        figures[f"{name}_se"] = math.sqrt(squares / (trials - 1) / trials) if trials > 1 else None
        for figure, share in _QUANTILES.items():
            figures[f"{name}_{figure}"] = int(values[np.searchsorted(so_far / trials, share)])
    return figures


def _error_figures(errors: int, trials: int) -> Record:
    return {
        "errors": errors,
        "error_rate": errors / trials if trials else None,
        "error_se": (errors * (trials - errors) / trials**3) ** 0.5 if trials else None,
        "error_interval": error_interval(errors, trials) if trials else None,
    }


def _averages(sums: Mapping[str, Any], trials: int) -> Record:
    """The mean and standard error of regret and other scores, from sums and sums of squares."""
    figures = dict.fromkeys(_AVERAGES)
    for name in sums.keys() & GRADES:
        mean = sums[name] / trials
        figures[f"{name}_mean"] = mean.tolist()
        if trials > 1:
            variance = np.maximum(sums[f"squared_{name}"] / trials - mean**2, 0)
            figures[f"{name}_se"] = np.sqrt(variance / (trials - 1)).tolist()
    return figures


class Rows(list[Row]):
    """Some rows of a study's summary, which can be selected and grouped by their settings."""

    def having(self, condition: Callable[[Row], object]) -> "Rows":
        """The rows for which `condition(row)` is true."""
        return Rows(filter(condition, self))

    def played(self) -> "Rows":
        """The rows of the cells that have some trials."""
        return self.having(lambda row: row["trials"])

    def where(self, wanted: Mapping[str, Any] | None) -> "Rows":
        """The rows that match a dict of a value, or a list of values, by setting.

        A row that lacks a setting is kept. A value that no row has raises ValueError.
        """
        if not isinstance(wanted, Mapping | None):
            raise TypeError(f"where must be a dict such as {{'delta': 0.1}}, got {wanted!r:.80}")
        rows = self
        for name, given in (wanted or {}).items():
            checks.known("setting", name, self.setting_names())
            plain = given.tolist() if isinstance(given, np.ndarray) else given
            choices = [plain, *plain] if isinstance(plain, list | tuple | set) else [plain]
            allowed = [*map(abridged, choices)]
            values = [row.settings[name] for row in rows if name in row.settings]
            if not any(value in allowed for value in values):
                stored = ", ".join(dict.fromkeys(map(repr, values)))
                raise ValueError(
                    f"no cell has {name} = {allowed[0]!r}; it has the values {stored:.300}"
                )
            rows = Rows(row for row in rows if row.settings.get(name, allowed[0]) in allowed)
        return rows

    def grouped(self, key: Callable[[Row], Hashable]) -> dict[Any, "Rows"]:
        """Group the rows by `key(row)`, with the keys in order of first appearance."""
        groups: dict[Any, Rows] = defaultdict(Rows)
        for row in self:
            groups[key(row)].append(row)
        return groups

    def by(self, names: Collection[str]) -> Collection["Rows"]:
        """Split the rows into groups, each of which agrees on all the named settings."""
        return self.grouped(lambda row: row.values_of(names)).values()

    def parameter_names(self) -> list[str]:
        """The names of all the algorithm parameters that occur in these rows."""
        return list(dict.fromkeys(name for row in self for name in row["parameters"]))

    def setting_names(self) -> list[str]:
        """The names of all the settings that occur in these rows."""
        return list(dict.fromkeys(name for row in self for name in row.settings))

    def varied(self, names: Iterable[str], within: Collection[str] = ()) -> list[str]:
        """The settings among `names` that vary among rows that agree on the settings `within`."""
        groups = self.by(within)
        return [name for name in dict.fromkeys(names) if any(_varies(it, name) for it in groups)]

    def variants(self) -> dict[str, str]:
        """For each cell's id, its algorithm's name with the parameters that set it apart here."""
        found: dict[str, str] = {}
        for same in self.by(["algorithm"]):
            names = same.varied(name for name in same.parameter_names() if name not in QUESTION)
            found |= {row["cell"]: row.described(["algorithm", *names]) for row in same}
        return found

    def have_grades_of_several(self) -> bool:
        """Whether some row has k > 1, and all have an opportunity cost and a precision."""
        return any(row["k"] != 1 for row in self) and not any(row["note"] for row in self)

    def work_in_rounds(self) -> bool:
        """Whether some row has far fewer rounds than pulls, so that rounds are worth showing."""
        return any(row["rounds_mean"] < 0.4 * row["pulls_mean"] for row in self)


def _varies(rows: Rows, name: str) -> bool:
    # A setting that only some cells of one algorithm have is a field that it has gained.
    alike = len({row["algorithm"] for row in rows}) == 1
    return len({repr(row.settings.get(name)) for row in rows if alike or name in row.settings}) > 1
