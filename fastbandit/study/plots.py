"""Works out what a study swept, and plots its figures against that."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

from matplotlib.figure import Figure

from fastbandit import checks
from fastbandit.reporting.plots import Axis, Panel, Series, draw

Row: TypeAlias = dict[str, Any]

ROUNDS_USED = "rounds_mean"
FIGURES = {
    "pulls": ("pulls_mean", Axis("mean pulls", log=True)),
    "rounds": (ROUNDS_USED, Axis("mean rounds", from_zero=True)),
    "error_rate": ("error_rate", Axis("error rate, with its 95% interval", from_zero=True)),
    "time": ("seconds_per_trial", Axis("processor seconds a trial", log=True)),
}
AXIS_LABELS = {"n": "n", "epsilon": "ε", "delta": "δ", "rounds": "round limit"}
_WIDE_RANGE = 15  # Values that span this factor get a logarithmic axis.


def _settings(row: Row) -> dict[str, Any]:
    return {**row["parameters"], "n": row["n"]}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _is_wide(values: list[float]) -> bool:
    return bool(values) and max(values) >= _WIDE_RANGE * min(values)


class Plots:
    """The plots of the cells that have trials."""

    def __init__(self, rows: list[Row]) -> None:
        self._rows = [row for row in rows if row["trials"]]
        self._varied: dict[str, dict[str, None]] = defaultdict(dict)
        for (algorithm, _), own in _grouped(rows, lambda r: (r["algorithm"], r["family"])).items():
            for name in _settings(own[0]):
                if len({repr(_settings(row).get(name)) for row in own}) > 1:
                    self._varied[algorithm][name] = None

    def families(self) -> list[str]:
        """The families of arms."""
        return list(_grouped(self._rows, lambda row: row["family"]))

    def largest_n(self, family: str) -> int:
        """The most arms that a family has."""
        return int(max(row["n"] for row in self._rows if row["family"] == family))

    def swept(self, family: str | None = None) -> list[str]:
        """The numeric settings that take several values for some algorithm, n first."""
        values = defaultdict(set)
        for row in self._rows:
            for name, value in _settings(row).items():
                if _is_number(value) and family in {None, row["family"]}:
                    values[name, row["algorithm"], row["family"]].add(value)
        names = dict.fromkeys(name for (name, _, _), own in values.items() if len(own) > 1)
        return sorted(names, key=lambda name: name != "n")

    def figure(self, y: str, x: str | None, family: str | None = None) -> Figure:
        """One figure against one setting. With nothing swept, the cells stand side by side."""
        column, y_axis = FIGURES[checks.known("y", y, FIGURES)]
        if not self._rows:
            raise ValueError("the study has no trials yet, so there is nothing to plot")
        numeric = {n: 0 for row in self._rows for n, v in _settings(row).items() if _is_number(v)}
        if x is None:
            x = next(iter(self.swept(family)), "")
        else:
            checks.known("x", x, [*numeric, ROUNDS_USED])
        labels = list(_grouped(self._rows, lambda row: self._label(row, x)))

        def place(row: Row) -> Any:
            if not x:
                return labels.index(self._label(row, x))
            return row[x] if x == ROUNDS_USED else _settings(row).get(x)

        rows = [r for r in self._rows if _is_number(place(r)) and family in {None, r["family"]}]
        if x == ROUNDS_USED:  # Costs compare only on the same arms, so take each family's largest.
            rows = [row for row in rows if row["n"] == self.largest_n(row["family"])]
        panels = []
        for title, members in _grouped(rows, lambda row: row["family"]).items():
            own = sorted(members, key=place)
            series = []
            for label, points in _grouped(own, lambda row: self._label(row, x)).items():
                ends = [row["error_interval"] for row in points] if y == "error_rate" else None
                series.append(Series(
                    label, labels.index(label), [*map(place, points)], [r[column] for r in points],
                    ends and [low for low, _ in ends], ends and [high for _, high in ends],
                    joined=x not in {"", ROUNDS_USED},
                ))  # fmt: skip
            promised = [row for row in own if _is_number(row["parameters"].get("delta"))]
            deltas = [row["parameters"]["delta"] for row in promised]
            limit = Series("δ, the rate allowed", 0, [*map(place, promised)], deltas)
            series.sort(key=lambda each: each.style)
            panels.append(Panel(title, series, limit if deltas and y == "error_rate" else None))

        if y == "rounds" and _is_wide([row[column] for row in rows]):
            y_axis = y_axis._replace(log=True)
        x_label = "mean rounds" if x == ROUNDS_USED else AXIS_LABELS.get(x, x)
        wide = _is_wide([*map(place, rows)])
        return draw(panels, Axis(x_label, log=bool(x) and wide), y_axis)

    def _label(self, row: Row, x: str) -> str:
        """An algorithm's name, with the settings other than x that tell its cells apart."""
        settings, hidden = _settings(row), {x, "n"} if x == ROUNDS_USED else {x}
        names = [name for name in self._varied[row["algorithm"]] if name not in hidden]
        given = [f"{name}={settings[name]}" for name in names if settings.get(name) is not None]
        return ", ".join([row["algorithm"], *given])
