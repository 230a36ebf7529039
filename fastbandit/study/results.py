"""A study's results, finished or not."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastbandit.engine.results import error_interval
from fastbandit.reporting.text import csv_bytes
from fastbandit.study.folder import Folder
from fastbandit.study.parts import Totals

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results:
    """What a study's folder held when it was loaded. The trials are in `path / "trials"`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._folder = Folder(path)
        parts = self._folder.parts()  # First, as a run adds to the manifest before it adds parts.
        self._manifest = self._folder.manifest()
        self._rows = [
            _summed_up(cell, record, [totals for _, totals in parts[cell]])
            for cell, record in self._manifest.cells.items()
        ]

    @property
    def path(self) -> Path:
        """The study's folder."""
        return self._folder.path

    def summary(self) -> list[dict[str, Any]]:
        """A JSON-ready dict for each cell. A cell without trials has None for its figures."""
        rows: list[dict[str, Any]] = json.loads(json.dumps(self._rows))
        return rows

    def plot(self, y: str = "pulls", x: str | None = None) -> "Figure":
        """Plot a figure against a setting, with a panel for each family of arms.

        Args:
            y: "pulls", "rounds", "error_rate" or "time".
            x: "n", a numeric parameter, or "rounds_mean" for the rounds used at the largest n.
                By default, the first setting that was swept.
        """
        from fastbandit.study.plots import Plots  # noqa: PLC0415 - matplotlib is slow to load

        return Plots(self._rows).figure(y, x)

    def report(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write one HTML page that works offline, by default `report.html` in the folder."""
        from fastbandit.study.report import page  # noqa: PLC0415 - matplotlib is slow to load

        target = self.path / "report.html" if path is None else Path(path)
        target.write_bytes(page(self.path.resolve().name, self._manifest, self._rows).encode())
        return target

    def __repr__(self) -> str:
        done = sum(row["trials"] for row in self._rows)
        planned = sum(row["trials_planned"] for row in self._rows)
        return f"<Results: {len(self._rows):,} cells, {done:,} of {planned:,} trials>"


def save_summary(results: Results) -> None:
    """Write `summary.csv` into the study's folder."""
    Folder(results.path).write("summary.csv", csv_bytes(_flattened(results.summary())))


def load(out: str | os.PathLike[str]) -> Results:
    """Read a study's folder, also while a run is adding to it."""
    return Results(out)


def _summed_up(cell: str, record: dict[str, Any], parts: list[Totals]) -> dict[str, Any]:
    total = Totals(*map(sum, zip(*parts, strict=True))) if parts else Totals(0, 0, 0, 0, 0, 0, 0)

    def mean(value: float) -> float | None:
        return value / total.trials if parts else None

    return {
        "cell": cell,
        **{key: record[key] for key in ("algorithm", "instance", "family", "n", "k", "parameters")},
        "minimize": record["conditions"].get("minimize", False),
        "trials": total.trials,
        "trials_planned": record["trials"],
        "errors": total.errors,
        "error_rate": mean(total.errors),
        "error_interval": error_interval(total.errors, total.trials) if parts else None,
        "pulls_mean": mean(total.pulls),
        "rounds_mean": mean(total.rounds),
        "regret_mean": mean(total.regret),
        "unfinished": total.unfinished,
        "seconds_per_trial": mean(total.seconds),
        "guarantee": record["guarantee"],
    }


def _flattened(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The summary with a column for each parameter, and for each end of the interval."""
    names = dict.fromkeys(name for row in rows for name in row["parameters"] if name != "k")
    flat = []
    for row in rows:
        record: dict[str, Any] = {}
        for key, value in row.items():
            if key == "parameters":
                for name in names:
                    own = value.get(name)
                    text = json.dumps(own) if isinstance(own, list | dict) else own
                    record[f"parameter_{name}" if name in row else name] = text
            elif key == "error_interval":
                record["error_low"], record["error_high"] = value or (None, None)
            else:
                record[key] = value
        flat.append(record)
    return flat
