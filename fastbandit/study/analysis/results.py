"""`Results` and `load`: reading a stored study, finished or not, without running a user's code."""

# ruff: noqa: PLC0415 - matplotlib is slow to load, so only plots and reports import it

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastbandit import checks
from fastbandit.algorithms.catalogue import name_of, parameters_of
from fastbandit.contract.algorithm import Algorithm
from fastbandit.study.analysis.summary import CONDITIONS, Row, Rows
from fastbandit.study.analysis.tables import flattened, latex_table
from fastbandit.study.storage.folder import Folder, Manifest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Where = Mapping[str, Any] | None
WhichCell = str | Algorithm | Mapping[str, Any]


class Results:
    """The summaries, tables and plots of a study, as its folder was when it was loaded.

    `study.run` and `study.load` return one. The trials are Parquet files in `path / "trials"`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        """The study's folder."""
        self._manifest, cells = Folder(path).read()
        self._rows = Rows(Row(id, cell) for id, cell in cells.items())

    def summary(self, *, by_instance: bool = False) -> list[dict[str, Any]]:
        """The settings and statistics of each cell, which is one algorithm on one set of arms.

        Args:
            by_instance: Give a dict for each instance of each cell on `Listed` arms instead. Its
                key `listed` is the instance's row in the list of means.

        Returns:
            A JSON-ready dict for each cell. The statistics of a cell without trials are None.

        Raises:
            ValueError: `by_instance` is true, but no cell has `Listed` arms.
        """
        rows: Sequence[dict[str, Any]] = self._rows
        if checks.flag("by_instance", by_instance):
            if not (listed := self._rows.having(lambda row: row.stored.record["listed"])):
                raise ValueError(
                    "by_instance needs a cell on Listed arms. If an earlier release stored one, "
                    "run the study again, which records its number of instances"
                )
            rows = [instance for row in listed for instance in row.for_each_instance()]
        return list(json.loads(json.dumps(rows)))

    def columns(self, *, by_instance: bool = False) -> dict[str, list[Any]]:
        """The study's summary statistics as a dict of columns, for a data frame.

        A row is one algorithm on one set of arms or, with `by_instance`, on one row of `Listed`
        means. Each algorithm parameter and each attribute of the arms gets a column of its own.
        """
        rows = flattened(self.summary(by_instance=by_instance))
        return {name: [row.get(name) for row in rows] for name in (rows[0] if rows else ())}

    def difference(self, a: WhichCell, b: WhichCell, *, where: Where = None) -> dict[str, Any]:
        """Compare two cells (each one algorithm on one set of arms): `a` minus `b`, trial by trial.

        Args:
            a: An algorithm, its name, a cell's id, a row of the summary, or a dict of settings.
            b: Another cell on the same arms, given in any of those ways.
            where: Settings that both must have, if `a` and `b` alone fit several cells.

        Returns:
            A dict. `error_rate`, `pulls`, `regret`, `opportunity_cost` and `precision` are the
            differences. `error_interval`, `pulls_interval` and so on are 95% confidence intervals,
            and `pulls_se` and so on are standard errors. `trials` counts the pairs, `unfinished`
            counts each cell's trials that met a limit, and `note` says why any value is None.

        Raises:
            ValueError: `a` or `b` fits no cell or several, or the two cells have different arms.
        """
        first, second = (self._one_cell(wanted, where) for wanted in (a, b))
        if len({self._manifest.instances[row["instance"]] for row in (first, second)}) > 1:
            raise ValueError(
                f"a difference needs two cells on the same arms, not on {first['instance']!r} and "
                f"{second['instance']!r}"
            )
        if first["unfinished"] or second["unfinished"]:
            checks.warn(
                f"{first['unfinished']:,} trial(s) of {first['algorithm']} and "
                f"{second['unfinished']:,} of {second['algorithm']} met a limit, so their pulls "
                "were cut short"
            )
        return first.minus(second)

    def _one_cell(self, wanted: object, where: Where) -> Row:
        if isinstance(wanted, Algorithm):
            wanted = {"algorithm": name_of(wanted), **parameters_of(wanted)}
        elif isinstance(wanted, str):
            wanted = {"cell" if wanted in self._manifest.cells else "algorithm": wanted}
        if not isinstance(wanted, Mapping):
            raise TypeError(
                f"a cell must be given by an algorithm, a name or a dict, got {wanted!r:.80}"
            )
        rows = self._rows.where({"cell": wanted["cell"]} if "cell" in wanted else wanted)
        if len(rows := rows.where(where) if len(rows) > 1 else rows) > 1:
            names = rows.varied(["algorithm", "instance", *rows.parameter_names(), *CONDITIONS])
            raise ValueError(
                f"{len(rows)} cells fit {dict(wanted)}; say which with where=, by "
                f"{', '.join(names)}"
            )
        if not rows[0]["trials"]:
            raise ValueError(f"the cell that fits {dict(wanted)!s:.200} has no trials yet")
        return rows[0]

    def plot(
        self,
        y: str | None = None,
        x: str | None = None,
        *,
        hue: str = "algorithm",
        panel: str | None = None,
        where: Where = None,
    ) -> "Figure":
        """Plot a statistic of the study, such as mean pulls, against a setting, such as n.

        Any other setting that varies gets a panel or a line style.

        Args:
            y: "pulls", "rounds", "error_rate", "correct_rate", "regret", "opportunity_cost",
                "precision" or "time". Or, without `x`, "distribution" for that of the pulls, or
                "shares" for each arm's share of the pulls. The default is "error_rate" if `x`
                counts pulls, and otherwise "pulls".
            x: "n", a numeric parameter or attribute of the arms, "checkpoint", "pulls_mean", or
                "rounds_mean" for the rounds used at the largest n. By default, the first setting
                that varies.
            hue: The setting that gets a colour for each of its values.
            panel: A setting that gets a panel for each of its values.
            where: Plot only the cells with these settings, as in {"delta": 0.1, "n": [10, 100]}.

        Returns:
            A matplotlib figure, which `savefig` writes as PDF, SVG or PNG.

        Raises:
            ValueError: A name is unknown, or no cell with trials matches `where`.
        """
        from fastbandit.study.analysis.plots import Plots

        y = y or ("error_rate" if x in {"checkpoint", "pulls_mean"} else "pulls")
        return Plots(self._rows, hue, panel).figure(y, x, where)

    def latex(self, *, where: Where = None) -> str:
        """Return the study's summary as a LaTeX `tabular`, for the booktabs package.

        Args:
            where: List only the cells with these settings, as in {"delta": 0.1}.
        """
        return latex_table(self._rows.where(where).played())

    def report(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write the study's findings, plots and tables as one offline HTML page; return its path.

        Args:
            path: The file to write. By default, `report.html` in the study's folder.
        """
        from fastbandit.study.analysis.report import report_page

        target = self.path / "report.html" if path is None else Path(path)
        target.write_bytes(report_page(self.path.resolve().name, self._manifest, self._rows))
        return target

    def __repr__(self) -> str:
        done = sum(row["trials"] for row in self._rows)
        planned = sum(row["trials_planned"] for row in self._rows)
        return f"<Results: {len(self._rows):,} cells, {done:,} of {planned:,} trials>"


def load(out: str | os.PathLike[str]) -> Results:
    """Return the `Results` of the study in the folder `out`, even while a run is adding to it.

    Raises:
        FileNotFoundError: The folder holds no study.
        ValueError: One of the study's files is damaged, or comes from a newer release.
    """
    return Results(out)


def stored_summary(results: Results) -> tuple[Manifest, Rows]:
    """A study's manifest and its summary rows, which can read their trials, for the library."""
    return results._manifest, results._rows  # noqa: SLF001
