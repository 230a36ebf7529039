"""Plots, for studies, for the paper's figures and for the benchmarks. They need no display."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from fastbandit.reporting.text import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
COLOURS += ["#882255", "#999933", "#777777"]
_MARKERS = "os^Dv<>PX*h"
_PANEL_INCHES = 4.2, 3.0
_LEGEND_LINE_INCHES = 0.19
_LEGEND_CHARACTERS = 52
_MOST_COLUMNS = 3
_MOST_TICKS = 7


class Series(NamedTuple):
    """Points that belong together. Equal `style` numbers look alike in every plot."""

    label: str
    style: int
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None
    dashed: bool = False
    joined: bool = True


class Axis(NamedTuple):
    """An axis. It is logarithmic if `log` and all its values are positive."""

    label: str
    log: bool = False
    from_zero: bool = False


class Panel(NamedTuple):
    """One set of axes, with an optional line to compare against."""

    title: str
    series: Sequence[Series]
    limit: Series | None = None


def literal(text: str) -> str:
    """Stop matplotlib from reading a user's text as mathematics."""
    return printable(text).replace("$", r"\$")


def draw(panels: Sequence[Panel], x: Axis, y: Axis, title: str = "") -> Figure:
    """Panels side by side, on one vertical scale, above one legend."""
    columns = min(len(panels), _MOST_COLUMNS)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(layout="constrained")
    handles: dict[str, Any] = {}
    for at, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, at + 1, sharey=figure.axes[0] if at else None)
        handles |= _draw_panel(axes, panel, x)
        axes.set_ylabel(y.label if at % columns == 0 else "")
    heights = [value for panel in panels for series in panel.series for value in series.y]
    if y.log and heights and min(heights) > 0:
        figure.axes[0].set_yscale("log")
    elif y.from_zero:
        top = figure.axes[0].get_ylim()[1] * 1.05
        figure.axes[0].set_ylim(-0.03 * top, top)

    labels = [textwrap.fill(literal(label), _LEGEND_CHARACTERS) for label in handles]
    legend = figure.legend(
        handles.values(), [" "] * len(labels), loc="outside lower center", ncols=columns,
        frameon=False, fontsize="small",
    )  # fmt: skip
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # Given directly, a label that starts with "_" would be dropped.
    lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    width, height = _PANEL_INCHES
    figure.set_size_inches(width * columns, height * rows + _LEGEND_LINE_INCHES * (lines + 1))
    if title:
        figure.suptitle(literal(title))
    return figure


def _draw_panel(axes: Axes, panel: Panel, x: Axis) -> dict[str, Any]:
    handles = {}
    for series in panel.series:
        colour = COLOURS[series.style % len(COLOURS)]
        (handles[series.label],) = axes.plot(
            series.x, series.y, color=colour, marker=_MARKERS[series.style % len(_MARKERS)],
            linestyle=("--" if series.dashed else "-") if series.joined else "none",
            markersize=5, linewidth=1.4, markerfacecolor="none",
        )  # fmt: skip
        if series.low is not None and series.high is not None:
            axes.vlines(series.x, series.low, series.high, color=colour, linewidth=1)
    if limit := panel.limit:
        if len(set(limit.y)) == 1:
            handles[limit.label] = axes.axhline(limit.y[0], color="#555555", linestyle=":")
        else:
            (handles[limit.label],) = axes.plot(limit.x, limit.y, "_", color="#555555", ms=14)
    places = sorted({value for series in panel.series for value in series.x})
    if x.log and places and places[0] > 0:
        axes.set_xscale("log")
    if not x.label:
        axes.set_xticks([])
    elif len(places) <= _MOST_TICKS and all(series.joined for series in panel.series):
        axes.set_xticks(places)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: _tick(value)))
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set(xlabel=literal(x.label), title=textwrap.fill(literal(panel.title), 40))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return handles


def _tick(value: float) -> str:
    power = math.log10(value) if value >= 1e4 else 0.5
    return f"$10^{{{power:.0f}}}$" if power % 1 == 0 else f"{value:,g}"


def draw_table(title: str, rows: Sequence[Sequence[str]], marked: Sequence[bool]) -> Figure:
    """A table as a picture. The first row is its header, and `marked` rows are tinted."""
    widths = [max(map(len, column)) + 3 for column in zip(*rows, strict=True)]
    figure = Figure(figsize=(0.082 * sum(widths), 0.27 * (len(rows) + 2)), layout="constrained")
    axes = figure.add_subplot()
    axes.set_axis_off()
    axes.set_title(title, loc="left")
    table = axes.table(
        [list(row) for row in rows], colWidths=[width / sum(widths) for width in widths],
        cellLoc="left", bbox=axes.dataLim.unit(),
    )  # fmt: skip
    table.auto_set_font_size(False)
    for (row, column), cell in table.get_celld().items():
        tint = "#e8e8e8" if row == 0 else "#fde5d4" if marked[row - 1] else "white"
        cell.set(facecolor=tint, edgecolor="#cccccc", fontsize=9)
        cell.PAD = 1 / widths[column]
    return figure
