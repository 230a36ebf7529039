"""Shows each arm's gap (its mean minus a reference's) and confidence interval, as text and SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastbandit.kernels.runtime.types import Array
from fastbandit.reporting.pages import escaped

STATE_COLOURS = {"chosen": "#0072B2", "leading": "#0072B2", "in play": "#E69F00"}
STATE_COLOURS |= dict.fromkeys(["out", "not chosen", "withdrawn"], "#777777")
STATE_COLOURS |= {"control": "#000000"}
ARMS_DRAWN = 40

_MARGIN = 7.0  # On each side, in percent.
_WIDEST_SHOWN = 4  # Times the typical interval. Wider ones run off the picture.


def decimals_for(columns: Mapping[str, Array]) -> int:
    """The decimal places for a table of mean differences: enough to show its narrowest interval."""
    largest_gap = np.nanmax(np.abs(columns["gap"]), initial=0)
    sizes = np.append(columns["upper"] - columns["lower"], 10 * largest_gap)
    narrowest = sizes[np.isfinite(sizes) & (sizes > 0)].min(initial=1.0)
    return max(2 - math.floor(math.log10(max(narrowest, 1e-12))), 0)


def signed(value: float, decimals: int, unit: str = "") -> str:
    """A number with its sign, as text. NaN gives "", and infinity gives "no upper (lower) end"."""
    if math.isinf(value):
        return f"no {'upper' if value > 0 else 'lower'} end"
    return "" if math.isnan(value) else f"{value:+,.{decimals}f}{unit}" if value else "0"


def interval_in_words(lower: float, upper: float, decimals: int, unit: str = "") -> str:
    """A confidence interval as text: "+0.01 to +0.05", or "+0.01 or more, with no upper end"."""
    low, high = signed(lower, decimals, unit), signed(upper, decimals, unit)
    if math.isinf(lower):
        return f"{low} and {high}" if math.isinf(upper) else f"{high} or less, with {low}"
    return f"{low} or more, with {high}" if math.isinf(upper) else f"{low} to {high}"


def lift_in_words(lift: Sequence[float]) -> str:
    """A relative lift and its interval's two ends, as text such as "+5.0% (+1.0% to +9.0%)"."""
    if any(map(math.isnan, lift)) or not any(lift):
        return ""
    estimate, lower, upper = (100 * it for it in lift)
    return f"{signed(estimate, 1, '%')} ({interval_in_words(lower, upper, 1, '%')})"


def text_rows(columns: Mapping[str, Array]) -> list[list[str]]:
    """A table of arms' mean differences as rows of text: the header, then each arm's row."""
    decimals = decimals_for(columns)
    formats: dict[str, Callable[[Any], str]] = {
        "name": str,
        "state": str,
        "mean": lambda mean: "" if math.isnan(mean) else f"{mean:,.{decimals}f}",
        **dict.fromkeys(["gap", "lower", "upper"], partial(signed, decimals=decimals)),
        "lift": lift_in_words,
        **dict.fromkeys(["pulls", "failed"], "{:,}".format),
        "last round": lambda round: str(round or ""),
        "beaten": lambda share: "" if math.isnan(share) else f"{math.floor(100 * share)}%",
        "earlier": "{:,}".format,
    }
    header = [name for name in formats if name in columns]
    texts = [map(formats[name], columns[name].tolist()) for name in header]
    return [header, *map(list, zip(*texts, strict=True))]


def shown_range(columns: Mapping[str, Array]) -> tuple[float, float]:
    """The axis limits for a plot of arms' mean differences. They include 0 and every estimate."""
    gaps, widths = np.nan_to_num(columns["gap"]), columns["upper"] - columns["lower"]
    widths = widths[np.isfinite(widths) & (widths > 0)]
    reach = _WIDEST_SHOWN * float(np.median(widths)) if widths.size else 0.0
    low = np.fmax(columns["lower"], gaps - reach).min(initial=0.0)
    high = np.fmin(columns["upper"], gaps + reach).max(initial=0.0)
    return (float(low), float(high)) if low < high else (-1.0, 1.0)


def _ticks(low: float, high: float) -> list[float]:
    unit = 10.0 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * it for it in (1, 2, 2.5, 5, 10) if (high - low) / (unit * it) <= 6)
    return [step * at for at in range(math.ceil(low / step), math.floor(high / step) + 1)]


def picture(columns: Mapping[str, Array], caption: str) -> str:
    """An HTML figure with a dot for each arm's mean difference and a bar for its interval."""
    columns = {name: column[:ARMS_DRAWN] for name, column in columns.items()}
    low, high = shown_range(columns)

    def x(gap: float) -> str:
        share = (min(max(gap, low), high) - low) / (high - low)
        return f"{_MARGIN + (100 - 2 * _MARGIN) * share:.2f}%"

    ticks, rows = _ticks(low, high), []
    grid = "".join(
        f'<line x1="{x(it)}" x2="{x(it)}" y2="100%" stroke="{"#e4e4e4" if it else "#555"}"/>'
        for it in ticks
    )
    shown = (columns[name].tolist() for name in ("name", "gap", "lower", "upper", "state"))
    for name, gap, lower, upper, state in zip(*shown, strict=True):
        colour, marks = STATE_COLOURS[state], grid
        if not math.isnan(lower):
            ends = f'x1="{x(lower)}" x2="{x(upper)}" y1="50%" y2="50%"'
            marks += f'<line {ends} stroke="{colour}" stroke-width="4"/>'
        if not math.isnan(gap):
            marks += f'<circle cx="{x(gap)}" cy="50%" r="5" fill="{colour}"/>'
        remark = ", ".join([state, *(signed(end, 0) for end in (lower, upper) if math.isinf(end))])
        rows.append(f"<div>{escaped(name)} <span>{remark}</span></div><svg>{marks}</svg>")
    axis = "".join(f'<text x="{x(tick)}" y="18">{tick:.3g}</text>' for tick in ticks)
    return (
        f"<figure class=gaps><figcaption>{escaped(caption)}</figcaption>"
        f"{''.join(rows)}<div></div><svg>{axis}</svg></figure>"
    )
