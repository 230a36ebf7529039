"""Plots a study's statistics, such as mean pulls, against the settings that the study varied."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fastbandit import checks
from fastbandit.algorithms.catalogue import CATALOGUE
from fastbandit.reporting.plots import BLACK, COLOURS, Axis, Panel, Series, draw, draw_dots
from fastbandit.study.analysis.summary import CONDITIONS, QUESTION, SYMBOLS, Row, Rows, is_number
from fastbandit.study.running.cells import MOST_ARMS_WITH_SHARES
from fastbandit.study.storage.parts import GRADES

PULLS_USED, ROUNDS_USED, CHECKPOINT = "pulls_mean", "rounds_mean", "checkpoint"
FIGURES = {
    "pulls": ("pulls_mean", Axis("mean pulls", log=True)),
    "rounds": (ROUNDS_USED, Axis("mean rounds", from_zero=True)),
    "error_rate": ("error_rate", Axis("error rate", log=True)),
    "correct_rate": ("error_rate", Axis("chance of a correct selection")),
    "regret": ("regret_mean", Axis("mean regret", from_zero=True)),
    "opportunity_cost": ("opportunity_cost_mean", Axis("mean opportunity cost", from_zero=True)),
    "precision": ("precision_mean", Axis("mean precision")),
    "time": ("seconds_per_trial", Axis("processor seconds a trial", log=True)),
}
AXIS_LABELS = SYMBOLS | {"rounds": "round limit"}
AXIS_LABELS |= {ROUNDS_USED: "mean rounds", PULLS_USED: "mean pulls"}

_WIDE_RANGE = 15  # Values that span this factor get a logarithmic axis.
_STANDARD_ERRORS = 1.96  # For a 95% confidence interval.
_CURVE_POINTS = 400
_MOST_MARKED = 20
_MOST_ARMS_NAMED = 12
_EFFORTS = "budget", "max_pulls", "delta", "epsilon"  # The settings that most often set the pulls.


def styles_of(algorithms: Collection[str]) -> dict[str, int]:
    """Map each algorithm's name to an index into `COLOURS`, which is fixed for built-in ones."""
    coloured = [at for at in range(len(COLOURS)) if at != BLACK]
    styles = {name: at for name, at in zip(CATALOGUE, coloured, strict=False) if name in algorithms}
    free = [BLACK, *(at for at in reversed(coloured) if at not in styles.values())]
    unstyled = [name for name in dict.fromkeys(algorithms) if name not in styles]
    return styles | {name: free[at % len(free)] for at, name in enumerate(unstyled)}


def _is_wide(values: list[float]) -> bool:
    return max(values) >= _WIDE_RANGE * min(values)


def _estimate(row: Mapping[str, Any], y: str) -> tuple[float, float, float]:
    """A summary row's statistic `y`, and the two ends of its 95% confidence interval."""
    value = row[FIGURES[y][0]]
    if y in {"error_rate", "correct_rate"}:
        low, high = row["error_interval"]
        return (value, low, high) if y == "error_rate" else (1 - value, 1 - high, 1 - low)
    half = _STANDARD_ERRORS * (row.get(f"{y}_se") or 0)
    highest = 1 if y == "precision" else np.inf
    return value, max(value - half, value / 10), min(value + half, highest)


def _with_points(line: Series, x: list[Any], rows: Sequence[Mapping[str, Any]], y: str) -> Series:
    """The plot's `line` with a point at `x` for each summary row's statistic `y` and interval."""
    values, low, high = zip(*(_estimate(row, y) for row in rows), strict=True)
    cut_short = [bool(row.get("unfinished")) for row in rows]
    return line._replace(x=x, y=values, low=low, high=high, cut_short=cut_short)


def _place(row: Row, x: str) -> Any:
    """A summary row's position on the x-axis `x`, or None if it has none. Without an axis, 0."""
    if x in {PULLS_USED, ROUNDS_USED}:
        return row[x]
    value = row.settings.get(x) if x else 0
    return value if is_number(value) else None


def _having(rows: Rows, y: str, column: str) -> Rows:
    """The summary rows with a value in `column`. Warns if some lack it; raises if all do."""
    if lacking := [row for row in rows if row[column] is None]:
        message = f"{len(lacking):,} cell(s) have no {y.replace('_', ' ')}. {lacking[0]['note']}"
        if len(lacking) == len(rows):
            raise ValueError(message)
        checks.warn(message)
    return rows.having(lambda row: row[column] is not None)


def _effort_settings(rows: Rows) -> set[str]:
    """For each algorithm in a study, the varied parameter that most directly sets its pulls."""
    tried = [*_EFFORTS, *(name for name in rows.parameter_names() if name != "k")]
    return {name for group in rows.by(["algorithm"]) for name in group.varied(tried)[:1]}


def _label_of(line: Series, row: Row) -> str:
    return line.label + " (some trials met a limit)" * bool(row["unfinished"])


def swept(rows: Rows) -> list[str]:
    """The numeric settings, such as n or delta, that a study varies for an algorithm, "n" first."""
    values = defaultdict(set)
    for row in rows:
        for name, value in row.settings.items():
            if is_number(value) and name != "best":
                values[name, row["algorithm"], row["family"]].add(value)
    names = dict.fromkeys(name for (name, _, _), seen in values.items() if len(seen) > 1)
    return sorted(names, key=lambda name: name != "n")


@dataclass(frozen=True)
class Plots:
    """Plots a study's summary rows, with a colour for each value of the setting `hue`."""

    all_rows: Rows
    hue: str = "algorithm"
    panel: str | None = None

    def figure(self, y: str, x: str | None, where: Mapping[str, Any] | None) -> Figure:
        """Plot a study's statistic `y` against the setting `x`, or as a dot plot if none varies."""
        checks.known("y", y, [*FIGURES, "distribution", "shares"])
        if not (rows := self.all_rows.where(where).played()):
            raise ValueError("the study has no such trials yet, so there is nothing to plot")
        names = [name for name in rows.setting_names() if name != "cell"]
        checks.known("hue", self.hue, names)
        checks.known("panel", self.panel or self.hue, names)
        if y not in FIGURES:
            if x is not None:
                raise ValueError(f"a plot of {y} has an x-axis of its own, so give no x")
            return self._shares(rows) if y == "shares" else self._distribution(rows)
        if x == CHECKPOINT:
            return self._curves(rows, y)
        if x is None:
            x = next((name for name in swept(rows) if name not in {self.hue, self.panel}), "")
        else:
            numeric = [it for it in names if any(_place(row, it) is not None for row in rows)]
            checks.known("x", x, [*numeric, PULLS_USED, ROUNDS_USED, CHECKPOINT])
        return self._against(_having(rows, y, FIGURES[y][0]), y, x)

    def _layout(self, rows: Rows, along: Collection[str]) -> tuple[list[str], list[str]]:
        """The settings that get a panel for each value, and those that get a line style.

        With `hue`, they tell apart all rows but those that differ only in the settings `along`.
        """
        asked = [self.panel] if self.panel else []
        placed = {*along, self.hue, *asked}
        of_arms = [] if placed & {"instance", "family", "kind"} else ["family"]
        if "instance" not in placed:
            attributes = [name for row in rows for name in ["n", *row["attributes"]]]
            free = [name for name in attributes if name not in {*placed, "kind", "best"}]
            of_arms += rows.varied(free, within=[*asked, *of_arms])
        free = [name for name in [*rows.parameter_names(), *CONDITIONS] if name not in placed]
        changing = rows.varied(free, within=["algorithm", "family"])
        # Each task that several algorithms share gets a panel, so that only comparable lines meet.
        varied_by_each = [name for it in rows.by(["algorithm"]) for name in it.varied(QUESTION)]
        shared = [name for name in changing if varied_by_each.count(name) > 1]
        of_lines = [name for name in ["algorithm", *changing] if name not in {*placed, *shared}]
        if rows.varied(["instance"], within=[*placed, *of_arms, *shared, *of_lines]):
            of_arms = ["instance"]
        return [*asked, *of_arms, *shared], of_lines

    def _panels(
        self,
        rows: Rows,
        series_of: Callable[[Series, Rows], Iterable[Series]],
        limit_of: Callable[[Rows], Series | None] = lambda _: None,
        along: Collection[str] = (),
    ) -> list[Panel]:
        """Divide summary rows among a plot's panels and lines.

        `series_of` is given each line without points, and the rows for it, which differ only in the
        settings `along`. `limit_of` makes a panel's reference line from all of its rows.
        """
        (of_panels, of_lines), hue = self._layout(rows, along), [self.hue]
        # Colours are assigned on all of the study's rows, so that `where` changes none.
        styles = {it[0].values_of(hue): at for at, it in enumerate(self.all_rows.by(hue))}
        if self.hue == "algorithm":
            by_name = styles_of([row["algorithm"] for row in self.all_rows])
            styles = {row.values_of(hue): by_name[row["algorithm"]] for row in rows}
        line_of: dict[str, Series] = {}
        for same_hue in rows.by(hue):
            style, names = styles[same_hue[0].values_of(hue)], same_hue.varied(of_lines)
            for variant, alike in enumerate(same_hue.by(names)):
                label = alike[0].described([*hue, *names]) or f"no {self.hue}"
                line_of |= {row["cell"]: Series(label, style, variant=variant) for row in alike}
        panels = []
        for members in rows.by(of_panels):
            lines = members.by([*hue, *of_lines])
            series = [it for own in lines for it in series_of(line_of[own[0]["cell"]], own)]
            panels.append(Panel(members[0].described(of_panels), series, limit_of(members)))
        return panels

    def _against(self, rows: Rows, y: str, x: str) -> Figure:
        if x in QUESTION or x not in rows.parameter_names():
            rows = rows.having(lambda row: _place(row, x) is not None)
        places, x_label = sorted({_place(row, x) for row in rows} - {None}), AXIS_LABELS.get(x, x)
        if x == ROUNDS_USED:  # Costs compare only on the same arms, so take each family's largest.
            largest = {row["family"]: row["n"] for row in sorted(rows, key=lambda row: row["n"])}
            rows = rows.having(lambda row: row["n"] == largest[row["family"]])

        def series_of(line: Series, members: Rows) -> Iterator[Series]:
            points = members.having(lambda row: _place(row, x) is not None)
            points.sort(key=lambda row: _place(row, x))
            if points:
                drawn = _with_points(line, [_place(row, x) for row in points], points, y)
                yield drawn._replace(joined=x != ROUNDS_USED)
            label, variant = f"{line.label} (no {x_label})", line.variant + bool(points)
            flat = line._replace(label=label, variant=variant, marked=len(places) == 1)
            for row in members:
                if _place(row, x) is None:  # Without the setting x, a cell is a flat line.
                    yield _with_points(flat, places, [row] * len(places), y)

        along = _effort_settings(rows) if x == PULLS_USED else [x]
        panels = self._panels(rows, series_of, lambda it: _reference_line(it, y, x, places), along)
        column, y_axis = FIGURES[y]
        if y == "rounds" and _is_wide([row[column] for row in rows]):
            y_axis = y_axis._replace(log=True)
        if not x:
            return draw_dots(panels, y_axis)
        return draw(panels, Axis(x_label, log=_is_wide(places)), y_axis)

    def _curves(self, rows: Rows, y: str) -> Figure:
        checks.known("y against checkpoints", y, ["error_rate", "correct_rate", *GRADES])
        if not (rows := rows.having(lambda row: row["checkpoints"])):
            raise ValueError(
                "these cells have no checkpoints; give the study some, and run it again"
            )
        column, y_axis = FIGURES[y]
        rows = _having(rows, y, f"{column}_at")

        def curve(line: Series, cells: Rows) -> Iterator[Series]:
            points = _with_points(line, cells[0]["checkpoints"], cells[0].at_each_checkpoint(), y)
            yield points._replace(marked=len(points.x) <= _MOST_MARKED)

        # Evenly spaced checkpoints get a linear axis, however wide their range.
        steps = np.diff(rows[0]["checkpoints"])
        x_axis = Axis("pulls", log=steps.size > 1 and _is_wide(steps.tolist()))
        return draw(self._panels(rows, curve), x_axis, y_axis)

    def _distribution(self, rows: Rows) -> Figure:
        def steps(line: Series, cells: Rows) -> Iterator[Series]:
            values, counts = cells[0].stored.distributions["pulls"]
            shares = np.cumsum(counts) / counts.sum()
            kept = np.unique(np.searchsorted(shares, np.linspace(0, 1, _CURVE_POINTS) * shares[-1]))
            heights = [0, *shares[kept].repeat(2)[:-1].tolist()]
            pulls = values[kept].repeat(2).tolist()
            yield line._replace(label=_label_of(line, cells[0]), x=pulls, y=heights, marked=False)

        y_axis = Axis("share of trials that took no more", from_zero=True)
        return draw(self._panels(rows, steps), Axis("pulls", log=True), y_axis)

    def _shares(self, rows: Rows) -> Figure:
        if not (rows := rows.having(lambda row: row.stored.shares)):
            raise ValueError(
                f"each arm's share of the pulls is kept only for up to {MOST_ARMS_WITH_SHARES} arms"
            )

        def dots(line: Series, cells: Rows) -> Iterator[Series]:
            label, shares = _label_of(line, cells[0]), cells[0].stored.shares
            yield line._replace(label=label, y=shares, joined=False)

        def optimum(cells: Rows) -> Series | None:
            bounds = filter(None, (row.stored.record["bound"] for row in cells))
            best, *others = {tuple(it["weights"]) for it in bounds if it["weights"]} or [()]
            optimal = Series("w*", 0, range(len(best)), best, joined=False)
            return optimal if best and not others else None

        for panel in (panels := self._panels(rows, dots, optimum)):
            for at, series in enumerate(panel.series):  # The dots for one arm stand side by side.
                shift = 0.5 * ((at + 0.5) / len(panel.series) - 0.5)
                panel.series[at] = series._replace(x=[arm + shift for arm in range(len(series.y))])
        figure = draw(panels, Axis("arm"), Axis("share of the pulls", from_zero=True))
        if (most := max(row["n"] for row in rows)) <= _MOST_ARMS_NAMED:
            for axes in figure.axes:
                axes.set_xticks(range(most))
        return figure


def _reference_line(rows: Rows, y: str, x: str, places: list[Any]) -> Series | None:
    """A reference line for a plot: the lower bound on pulls, or delta. None if the rows differ."""
    points = set()
    for row in rows:
        value = {"pulls": row["lower_bound"], "error_rate": row["parameters"].get("delta")}.get(y)
        if is_number(value) and x != PULLS_USED:
            own = _place(row, x)
            points |= {(place, value) for place in (places if own is None else [own])}
    if not points or len(dict(points)) < len(points):
        return None
    label = "lower bound" if y == "pulls" else "δ, the rate allowed"
    return Series(label, 0, *zip(*sorted(points), strict=True))
