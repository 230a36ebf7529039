"""A picture of each arm's mean and interval."""

import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from fastbandit.kernels.runtime.types import Array
from fastbandit.reporting.figures import COLOURS, ShownFigure, literal

_COLOUR_OF = {"chosen": COLOURS[0], "leading": COLOURS[0], "in play": COLOURS[4]}
_COLOUR_OF |= {"out": "#888888", "withdrawn": "#cccccc"}
_NAME_CHARACTERS = 36


def draw_intervals(table: Mapping[str, Array], title: str) -> Figure:
    """A line for each row of an experiment's table, from the top down."""
    rows = np.arange(table["name"].size)
    figure = ShownFigure(figsize=(7, 1.7 + 0.22 * rows.size), layout="constrained")
    axes = figure.add_subplot()
    ends = np.concatenate([table["lower"], table["upper"]])
    finite = ends[np.isfinite(ends)] if np.isfinite(ends).any() else np.array([-1.0, 1.0])
    lower, upper = (np.clip(table[end], finite.min(), finite.max()) for end in ("lower", "upper"))
    for state, colour in _COLOUR_OF.items():
        if (shown := table["state"] == state).any():
            axes.hlines(rows[shown], lower[shown], upper[shown], color=colour, linewidth=2)
            axes.plot(
                table["mean"][shown], rows[shown], "o", color=colour, markersize=5, label=state
            )
    names = [
        textwrap.wrap(str(name), _NAME_CHARACTERS, max_lines=1, placeholder="…")
        for name in table["name"]
    ]
    axes.set_yticks(rows, [literal("".join(name)) for name in names], fontsize="small")
    axes.set(ylim=(rows.size - 0.4, -0.6), xlabel="mean reward")
    axes.grid(axis="x", alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, fontsize="medium")
    figure.legend(loc="outside lower center", ncols=len(_COLOUR_OF), frameon=False)
    return figure
