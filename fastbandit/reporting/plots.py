"""Draws line plots, dot plots and tables with matplotlib, without needing a display."""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis as MatplotlibAxis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from fastbandit.kernels.runtime.types import Array
from fastbandit.reporting.gap_display import STATE_COLOURS, shown_range
from fastbandit.reporting.pages import element, escaped
from fastbandit.reporting.text import power_of_ten, printable

# The first seven are Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = [
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255",
    "#999933", "#777777", "#332288", "#44AA99", "#AA4499", "#8C510A", "#E31A1C", "#66A61E",
    "#7570B3", "#1A3FFF", "#01454F", "#B8A000", "#FF7F50", "#E7298A", "#6A3D9A", "#00A0A0",
    "#5C4033", "#117733", "#CC6677", "#4477AA", "#9B2F00", "#556B2F", "#B266FF", "#2F4F4F",
    "#C2185B", "#3CB371", "#A67C52",
]  # fmt: skip
BLACK = COLOURS.index("#000000")

_SAVING: Any = {"pdf.fonttype": 42, "ps.fonttype": 42, "svg.hashsalt": "fastbandit"}
_PIXELS_AN_INCH = 96
_WIDE_INCHES = 6.5
_MARKERS = "osD^<>PX*hp"
_DASH_PATTERNS = (5, 2), (1, 1.2), (6, 2, 1, 2), (10, 3), (3, 1, 1, 1, 1, 1)
_DASHES: list[Any] = ["-", *((0, pattern) for pattern in _DASH_PATTERNS)]
GREY = "#555555"
_NONE_SEEN, _CUT_SHORT = "none seen: upper limit", "some trials met a limit"
_PANEL_INCHES = 4.2, 3.0
_LINE_INCHES = 0.2
_INCHES_A_CHARACTER = 0.068
_LINE_CHARACTERS = 46
_MOST_COLUMNS = 3
_MOST_TICKS = 7
_LEAST_TICK_GAP = 0.12  # As a share of the range plotted.


class ShownFigure(Figure):
    """A matplotlib figure that displays itself in a notebook, although pyplot does not know it."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Save the figure with TrueType fonts, as many publishers refuse the usual Type 3 fonts."""
        with matplotlib.rc_context(_SAVING):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        return encoded(self, "png")


def encoded(figure: Figure, kind: str) -> bytes:
    """A figure as the content of a "png" or an "svg" file."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Tables have such names in full.
        figure.savefig(file, format=kind, dpi=110, metadata={"Date": None, "Creator": None})
    return file.getvalue()


def literal(text: str) -> str:
    """Escape a user's text for matplotlib, which would read what is between $ signs as maths."""
    return printable(text).replace("$", r"\$")


def picture(figure: Figure, caption: str) -> str:
    """A matplotlib figure and its caption as HTML. A wide figure scrolls instead of shrinking."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(encoded(figure, 'svg')).decode()}"
    inches = float(figure.get_figwidth())
    width = round(inches * _PIXELS_AN_INCH)
    style, opening = f"max-width:{round(1.15 * width)}px", "<figure>"
    if inches > _WIDE_INCHES:
        style, opening = f"{style};min-width:{round(0.7 * width)}px", "<figure class=wide>"
    return (
        f"{opening}{element('figcaption', caption)}"
        f'<div class=scroll><img alt="{escaped(caption)}" style="{style}" src="{source}">'
        "</div></figure>"
    )


class Series(NamedTuple):
    """One line or set of points in a plot, with optional intervals. `style` picks its colour."""

    label: str
    style: int
    x: Sequence[float] = ()
    y: Sequence[float] = ()
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None
    variant: int = 0
    """Picks the dash pattern and the marker, to distinguish series of one colour."""
    joined: bool = True
    marked: bool = True
    cut_short: Sequence[bool] = ()
    """For each point, whether a limit stopped some of its trials. Such points are crossed out."""


class Axis(NamedTuple):
    """The label and the scale of a plot's axis. `log` applies only if the values allow it.

    On a logarithmic axis, a value of 0 is drawn as an upper limit, at the top of its interval.
    """

    label: str
    log: bool = False
    from_zero: bool = False


class Panel(NamedTuple):
    """One subplot: its title, its series, and an optional reference line such as a lower bound."""

    title: str
    series: list[Series]
    limit: Series | None = None


def new_figure(titles: Sequence[str], x_label: str, shares_y: bool) -> tuple[Figure, int, int]:
    """A figure with empty axes for each title, and the numbers of rows and columns in its grid."""
    columns = 2 if len(titles) == 4 else min(len(titles), _MOST_COLUMNS)
    figure, rows = ShownFigure(layout="constrained"), math.ceil(len(titles) / columns)
    for at, title in enumerate(titles):
        first = figure.axes[0] if at and shares_y else None
        axes = figure.add_subplot(rows, columns, at + 1, sharey=first, xlabel=_wrapped(x_label))
        axes.set_title(_wrapped(title), fontsize="medium")
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, rows, columns


def _wrapped(text: str) -> str:
    return textwrap.fill(literal(text), _LINE_CHARACTERS)


def _can_be_log(axis: Axis, panels: Sequence[Panel]) -> bool:
    tops = [top for panel in panels for series in panel.series for top in series.high or series.y]
    return axis.log and min(tops, default=0) > 0


def _draw_series(axes: Axes, series: Series, log: bool, sideways: bool = False) -> None:
    """Draw a series with its intervals. With `sideways`, its y values run along the x-axis."""

    def plot(x: Any, y: Any, shape: str, **look: Any) -> None:
        axes.plot(*((y, x) if sideways else (x, y)), marker=shape, **look)

    places, values = np.array(series.x), np.array(series.y, dtype=float)
    is_limit = (values == 0) & log & (series.high is not None)
    tops = np.where(is_limit, series.high or series.y, values)
    colour = COLOURS[series.style % len(COLOURS)]
    marker = _MARKERS[(series.style + series.variant) % len(_MARKERS)] if series.marked else ""
    dashes = _DASHES[series.variant % len(_DASHES)] if series.joined else "none"
    look = {"color": colour, "ls": dashes, "lw": 1.4, "ms": 5, "markerfacecolor": "none"}
    # A legend would leave out a label that starts with "_".
    look["label"] = " " * series.label.startswith("_") + _wrapped(series.label)
    plot(places, np.where(is_limit, np.nan, values), marker, **look)
    if series.low is not None and series.high is not None:
        low, high = np.array([series.low, series.high])
        if series.marked:
            bars = places[~is_limit], low[~is_limit], high[~is_limit]
            (axes.hlines if sideways else axes.vlines)(*bars, color=colour, lw=1)
        else:  # A curve gets a band.
            axes.fill_between(places, low, high, ~is_limit, color=colour, alpha=0.18, lw=0)
    if (limits := np.flatnonzero(is_limit)).size:
        limits = limits if series.marked else limits[:: math.ceil(limits.size / _MOST_TICKS)]
        arrow = "<" if sideways else "v"
        plot(places[limits], tops[limits], arrow, color=colour, ls="")
        plot([], [], arrow, color=GREY, ls="", label=_NONE_SEEN)
    if (cut := np.flatnonzero(series.cut_short)).size:
        plot(places[cut], tops[cut], "x", color="black", ms=11, ls="", zorder=3, label=_CUT_SHORT)


def draw(panels: Sequence[Panel], x: Axis, y: Axis) -> Figure:
    """A grid of line plots above one legend. Panels whose values overlap share their y-axis."""
    heights = [[value for series in panel.series for value in series.y] for panel in panels]
    lows, highs, log = [*map(min, heights)], [*map(max, heights)], _can_be_log(y, panels)
    shares_y = not log or max(lows) <= min(highs) or not min(lows)
    figure, rows, columns = new_figure([panel.title for panel in panels], x.label, shares_y)
    for axes, panel in zip(figure.axes, panels, strict=True):
        _draw_panel(axes, panel, x, log)
    for at, axes in enumerate(figure.axes):  # A shared scale needs the values of all panels.
        axes.set_ylabel(y.label if at % columns == 0 else "")
        if log:
            _make_logarithmic(axes.yaxis)
        elif y.from_zero:
            top = max(highs) or 1
            axes.set_ylim(-0.03 * top, max(axes.get_ylim()[1], 1.05 * top))
    add_legend(figure, _PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows + _LINE_INCHES / 2)
    return figure


def add_legend(figure: Figure, width: float, height: float) -> None:
    """Give a figure's plots this size in inches, and add one legend below for all their labels."""
    drawn = (line for axes in figure.axes for line in axes.get_legend_handles_labels()[0])
    handles: dict[str, Any] = {str(line.get_label()): line for line in drawn}
    if handles:
        labels = sorted(handles, key=lambda it: (handles[it].get_color() == GREY, it == _CUT_SHORT))
        lines = "\n".join(labels).splitlines()
        column_width = max(map(len, lines)) * _INCHES_A_CHARACTER + 0.65
        columns = max(min(int(width / column_width), len(labels)), 1)
        figure.legend(
            handles=[handles[label] for label in labels], loc="outside lower center",
            ncols=columns, frameon=False, fontsize="small", handlelength=3, columnspacing=1.2,
        )  # fmt: skip
        height += _LINE_INCHES * math.ceil(len(lines) / columns)
    figure.set_size_inches(width, height)


def _draw_panel(axes: Axes, panel: Panel, x: Axis, log: bool) -> None:
    for series in panel.series:
        _draw_series(axes, series, log)
    if (limit := panel.limit) and len(set(limit.y)) == 1 and limit.joined:
        axes.axhline(limit.y[0], color=GREY, linestyle=":", label=limit.label)
    elif limit:
        shape = ":" if limit.joined else "_"  # A dotted line, or a dash at each point.
        axes.plot(limit.x, limit.y, shape, color=GREY, markersize=22, label=limit.label)
    ticks = sorted({value for series in panel.series for value in series.x})
    if x.log and ticks and ticks[0] > 0:
        _make_logarithmic(axes.xaxis)
    if _have_room(ticks, axes.xaxis) and any(it.joined and it.marked for it in panel.series):
        axes.set_xticks(ticks, [_tick(value, ticks[0]) for value in ticks])
        axes.set_xticks([], minor=True)


def _have_room(ticks: Sequence[float], axis: MatplotlibAxis) -> bool:
    """Whether tick values are few enough, and far enough apart, for each to have a label."""
    gaps = np.diff(axis.get_transform().transform(np.array(ticks, float)))
    return len(ticks) <= _MOST_TICKS and bool(np.all(gaps >= _LEAST_TICK_GAP * gaps.sum()))


def _make_logarithmic(axis: MatplotlibAxis) -> None:
    """Give an axis a log scale. If it spans few decades, label values such as 2 and 5 in full."""
    is_upright = axis is axis.axes.yaxis
    (axis.axes.set_yscale if is_upright else axis.axes.set_xscale)("log")
    low, high = sorted(axis.get_view_interval())
    if high < 300 * low:
        steps = (1, 2, 5) if is_upright and high > 5 * low else (1, 3) if high > 10 * low else None
        locator = LogLocator(subs=steps) if steps else MaxNLocator(4, steps=[1, 2, 5, 10])
        axis.set_major_locator(locator)
        axis.set_major_formatter(FuncFormatter(lambda value, _: _tick(value, low)))
    axis.set_minor_formatter(NullFormatter())


def _tick(value: float, lowest: float) -> str:
    """A tick's label. All labels use powers of ten if the `lowest` tick is small enough to."""
    is_plain = value <= 0 or (1e-3 <= value < 1e5 and not 0 < lowest < 5e-4)
    return f"{value:,g}" if is_plain else f"${power_of_ten(value, 3)}$"


def draw_dots(panels: Sequence[Panel], axis: Axis, groups: Sequence[str] = ()) -> Figure:
    """A dot plot, with a labelled row for each series and its y values along the horizontal axis.

    `groups` names a group for each row. A group's rows are adjacent, and it is named at the right.
    """
    labels = list(dict.fromkeys(series.label for panel in panels for series in panel.series))
    names, log = [*map(_wrapped, labels)], _can_be_log(axis, panels)
    figure, rows, columns = new_figure([panel.title for panel in panels], axis.label, False)
    for at, (axes, panel) in enumerate(zip(figure.axes, panels, strict=True)):
        for series in panel.series:  # The axis names them, so the legend need not.
            line = [labels.index(series.label)] * len(series.y)
            _draw_series(axes, series._replace(label="", x=line, joined=False), log, sideways=True)
        if panel.limit and len(set(panel.limit.y)) == 1:
            axes.axvline(panel.limit.y[0], color=GREY, linestyle=":", label=panel.limit.label)
        if log:
            _make_logarithmic(axes.xaxis)
        elif axis.from_zero:
            axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
        else:
            axes.locator_params(axis="x", nbins=4)  # Long numbers would overlap.
        shown = names if at % columns == 0 else [""] * len(names)
        axes.set_yticks(range(len(names)), shown, fontsize="small")
        axes.set_ylim(len(names) - 0.4, -0.6)
        beside: Any = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
        for group in dict.fromkeys(groups):
            if first := groups.index(group):
                axes.axhline(first - 0.5, color=GREY, linewidth=0.8)
            axes.text(0.99, first, literal(group), color=GREY, fontsize="small", **beside)
    lines = "\n".join(names).splitlines()
    width = 3.2 * columns + max(map(len, lines)) * _INCHES_A_CHARACTER + 0.2
    add_legend(figure, width, rows * (0.95 + 1.1 * _LINE_INCHES * len(lines)))
    return figure


def draw_gaps(table: Mapping[str, Array], title: str, reference: str) -> Figure:
    """A dot plot of each arm's mean minus `reference`'s, with a bar for its interval."""
    lower, upper = (np.clip(table[end], *shown_range(table)) for end in ("lower", "upper"))
    series, names = [], []
    for at, (name, state) in enumerate(zip(table["name"], table["state"], strict=True)):
        style = COLOURS.index(STATE_COLOURS[state])
        series.append(Series(str(at), style, (), [table["gap"][at]], [lower[at]], [upper[at]]))
        short = textwrap.fill(str(name), _LINE_CHARACTERS, max_lines=1, placeholder="…")
        names.append(literal(f"{short} ({state})"))
    axis = Axis(f"mean reward minus {reference:.{_LINE_CHARACTERS}}")
    figure = draw_dots([Panel("", series, limit=Series("", 0, y=[0]))], axis)
    figure.axes[0].set_yticklabels(names)
    figure.set_size_inches(8, figure.get_figheight() + 2 * _LINE_INCHES)
    figure.suptitle(textwrap.fill(title, 90), fontsize="small")
    return figure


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
