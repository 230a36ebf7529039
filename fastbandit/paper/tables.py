"""Simulates a paper's experiments, and writes their tables and figures as PNG and CSV files."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from matplotlib.figure import Figure
from scipy.special import stdtrit

import fastbandit as fb
from fastbandit.kernels.runtime.types import Array
from fastbandit.reporting.plots import draw_table
from fastbandit.reporting.text import aligned, csv_bytes

Record: TypeAlias = dict[str, Any]

NAMES = {"instance": "instance", "algorithm": "algorithm"}
_DIFFERS = "DIFFERS"
_DOTS_PER_INCH = 150
_STANDARD_ERRORS = 1.96  # For a 95% confidence interval.


class Estimate(NamedTuple):
    """A measured value with its 95% confidence interval. It formats as "2.0 (1.9 to 2.1)"."""

    value: float
    low: float
    high: float

    def __format__(self, style: str) -> str:
        return f"{self.value:{style}} ({self.low:{style}} to {self.high:{style}})"


def mean_of(samples: Array) -> Estimate:
    """The mean of two or more independent counts, with Student's t interval."""
    mean, size = float(samples.mean()), len(samples)
    half = float(stdtrit(size - 1, 0.975) * samples.std(ddof=1) / math.sqrt(size))
    return Estimate(mean, max(mean - half, 0.0), mean + half)


def ratio_of(first: Array, second: Array) -> Estimate:
    """The ratio of two independent sample means, with a 95% interval by the delta method."""
    ratio = float(first.mean() / second.mean())
    variance = sum(it.var(ddof=1) / it.size / it.mean() ** 2 for it in (first, second))
    factor = math.exp(_STANDARD_ERRORS * math.sqrt(variance))
    return Estimate(ratio, ratio / factor, ratio * factor)


def verdict(agrees: bool | None) -> str:
    """The word for whether a result agrees with the published one. None means unpublished."""
    return "not in the paper" if agrees is None else "agrees" if agrees else _DIFFERS


@dataclass(frozen=True)
class Reproduction:
    """The options of `fastbandit reproduce`, and the tables that it has made so far."""

    out: Path
    full: bool
    seed: int
    workers: int
    printed: dict[str, str] = field(default_factory=dict)
    """Each table as text, by the name of its files."""
    records: dict[str, list[Record]] = field(default_factory=dict)
    """The rows of each CSV file, by the file's name."""

    def simulate(
        self, algorithm: fb.Algorithm, arms: fb.Arms, trials: int, batch: int = 0
    ) -> fb.Trials:
        """Simulate so many trials. Trials with another `batch` number are independent of these."""
        numbers = range(batch * trials, (batch + 1) * trials)
        return fb.simulate(algorithm, arms, trials=numbers, rng=self.seed, workers=self.workers)

    def save(self, name: str, figure: Figure, records: list[Record]) -> None:
        """Write NAME.png, and NAME.csv with three columns for each `Estimate` in the records."""
        self.records[name] = [dict(_flat(record)) for record in records]
        figure.savefig(self.out / f"{name}.png", dpi=_DOTS_PER_INCH)
        (self.out / f"{name}.csv").write_bytes(csv_bytes(self.records[name]))

    def save_table(
        self, name: str, title: str, columns: Mapping[str, str], records: list[Record]
    ) -> None:
        """Save reproduced results as a table, ending with trials and agreement with the paper.

        `columns` has a record's key and its format for each other heading, as in "pulls:.2e".
        """
        columns = {**columns, "trials": "trials:,", "verdict": "verdict"}
        fields = [column.partition(":") for column in columns.values()]
        rows = [list(columns)] + [
            ["" if it.get(key) is None else format(it[key], style) for key, _, style in fields]
            for it in records
        ]
        self.printed[name] = f"{title}\n{aligned(rows)}"
        differing = [record["verdict"] == _DIFFERS for record in records]
        self.save(name, draw_table(title, rows, differing), records)


def _flat(record: Record) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, Estimate):
            yield from zip([key, f"{key}_low", f"{key}_high"], value, strict=True)
        else:
            yield key, value
