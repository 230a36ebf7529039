"""Simulates the leaderboard's study, and writes its HTML page, its picture and its CSV file."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from fastbandit.algorithms.catalogue import CATALOGUE
from fastbandit.kernels.runtime.types import Floats
from fastbandit.reporting import pages, plots
from fastbandit.reporting.pages import element, paragraph
from fastbandit.reporting.plots import Axis, Panel, Series, draw_dots, picture
from fastbandit.reporting.text import csv_bytes
from fastbandit.study.analysis.plots import styles_of
from fastbandit.study.analysis.report import provenance
from fastbandit.study.analysis.results import stored_summary
from fastbandit.study.analysis.tables import flattened
from fastbandit.study.leaderboard.ranking import PROVED, UNPROVED, Entry, Ranking
from fastbandit.study.leaderboard.tracks import MEDIANS_TO_THE_CAP, SEED, VERSION, cells_of, tracks
from fastbandit.study.running.runs import run_spec
from fastbandit.study.running.spec import Spec
from fastbandit.study.running.users_algorithms import Finder
from fastbandit.study.storage.folder import Folder, Manifest

_PICTURED = "top-k", "many"
_PICTURE_INCHES = 5.4, 4.2
_MARKER_PIXELS = 5
_SIDEWAYS, _UPWARDS = (7, -7, 24, -24), (0, 7, -7, 15, -15, 24, -24, 34, -34)  # In points.
_SHIFTS = sorted(product(_SIDEWAYS, _UPWARDS), key=lambda it: abs(it[0]) + abs(it[1]))
_ABOUT_THE_PICTURES = (
    "Each round is a wait for results, so fewer rounds and fewer pulls are both better. The "
    "frontier joins the algorithms with a guarantee that no other such algorithm beats in both. A "
    "variant is left out if another variant of the same algorithm beats it."
)
_ABOUT_THE_TABLES = (
    "The lower bound is the fewest pulls that any algorithm with the guarantee needs on average. "
    "It is shown only where ε is 0, and an algorithm without a guarantee may take fewer. Pulls, "
    "rounds and times are geometric means over a table's instances. A column that is named after "
    "an instance gives the ranked statistic on that instance. A trial's pulls are capped at "
    f"{MEDIANS_TO_THE_CAP} times the algorithm's median on the instance. A trial counts as a "
    "failure if it is wrong, or reaches that cap or any limit. Only times depend on the machine."
)


def run_leaderboard(
    out: Path, entrants: Sequence[str], executor: object, afresh: bool
) -> list[Ranking]:
    """Simulate the leaderboard's missing trials in the folder `out`, and rank the algorithms.

    `entrants` names the user's own algorithms, each as "module:Class".
    """
    finder, every_track = Finder(Path()), tracks()
    classes = [finder.algorithm_class(name) for name in dict.fromkeys(entrants)]
    if len({kind.__name__ for kind in classes}) < len(classes):
        raise ValueError("your algorithms are known by their classes' names, so those must differ")
    trials = {cell: track.trials for track in every_track for cell in cells_of(track, classes)}
    for kind in classes:
        if not any(type(cell.algorithm) is kind for cell in trials):
            raise ValueError(
                f"{kind.__name__} needs a field delta or a field budget, to have a place on the "
                "leaderboard"
            )
    spec = Spec(trials, SEED, f"# The fastbandit leaderboard, version {VERSION}")
    manifest, summary = stored_summary(run_spec(spec, out, executor, True, afresh))
    rankings, folder = [Ranking(track, summary) for track in every_track], Folder(out)
    folder.write("leaderboard.csv", csv_bytes(records_of(rankings)))
    pictured = {it.track.title: it for it in rankings if it.track.key in _PICTURED}
    folder.write("leaderboard.html", _page(rankings, pictured, manifest))
    folder.write("leaderboard.png", plots.encoded(_trade_offs(pictured), "png"))
    return rankings


def unbeaten(entries: Iterable[Entry]) -> list[Entry]:
    """The Pareto frontier: the entries that no other beats in both rounds and pulls, by rounds."""
    found: list[Entry] = []
    for entry in sorted(entries, key=lambda entry: (entry.rounds, entry.pulls)):
        if not found or entry.pulls < found[-1].pulls:
            found.append(entry)
    return found


def _best_variants(entries: list[Entry]) -> list[Entry]:
    """The entries that no other variant of the same algorithm beats in both rounds and pulls."""
    best = []
    for algorithm in dict.fromkeys(entry.algorithm for entry in entries):
        best += unbeaten(entry for entry in entries if entry.algorithm == algorithm)
    return best


def _costs(entries: Iterable[Entry]) -> Floats:
    return np.reshape([(entry.rounds, entry.pulls) for entry in entries], (-1, 2))


def _trade_offs(rankings: Mapping[str, Ranking]) -> Figure:
    """Plot mean pulls against mean rounds, in a panel for each title and its ranking."""
    titles = [title[:1].upper() + title[1:] for title in rankings]
    figure, panels = plots.new_figure(titles, "mean rounds", shares_y=False)[0], []
    blue, red = plots.COLOURS[:2]
    for axes, ranking in zip(figure.axes, rankings.values(), strict=True):
        proved, unproved = (_best_variants(ranking.division(it)) for it in (PROVED, UNPROVED))
        axes.step(*_costs(unbeaten(proved)).T, where="post", c=blue, lw=1.2, label="frontier")
        axes.plot(*_costs(proved).T, "o", c=blue, ms=5, label="with a guarantee")
        axes.plot(*_costs(unproved).T, "D", c=red, ms=5, mfc="white", label="without one")
        axes.set(xscale="log", yscale="log", ylabel="mean pulls", xmargin=0.16, ymargin=0.1)
        panels.append((axes, proved + unproved, unbeaten(proved)))
    plots.add_legend(figure, _PICTURE_INCHES[0] * len(titles), _PICTURE_INCHES[1])
    figure.draw_without_rendering()  # This settles where each point is.
    for panel in panels:
        _name_points(*panel)
    return figure


def _name_points(axes: Axes, entries: list[Entry], frontier: list[Entry]) -> None:
    """Label each point where the label overlaps least, beginning with the Pareto frontier."""
    frame, in_pixels = axes.get_window_extent(), axes.transData.transform
    taken = [Bbox([centre, centre]).padded(_MARKER_PIXELS) for centre in in_pixels(_costs(entries))]
    for (left, top), (right, bottom) in pairwise(in_pixels(_costs(frontier))):  # Its steps.
        taken.append(Bbox([(left, top), (right, top)]).padded(3))
        taken.append(Bbox([(right, bottom), (right, top)]).padded(1))
    for entry in sorted(entries, key=lambda entry: entry not in frontier):
        place, weight = (entry.rounds, entry.pulls), "bold" if entry in frontier else "normal"
        name = axes.annotate(plots.literal(entry.name), place, (0, 0), textcoords="offset points")
        name.set(fontsize=7.5, fontweight=weight, va="center", in_layout=False)

        def covered(shift: tuple[int, int], name: Any = name) -> int:
            name.set(position=shift, ha="left" if shift[0] > 0 else "right")
            box = name.get_window_extent()
            is_outside = box.x0 < frame.x0 or box.x1 > frame.x1 or box.y0 < frame.y0
            return int(box.count_overlaps(taken) + 2 * is_outside)

        shift = min(_SHIFTS, key=covered)
        covered(shift)
        taken.append(name.get_window_extent().padded(1))
        if shift not in _SHIFTS[:6]:
            line = {"arrowstyle": "-", "color": plots.GREY, "lw": 0.5, "shrinkA": 0, "shrinkB": 3}
            axes.annotate(
                "", place, shift, textcoords="offset points", arrowprops=line, in_layout=False
            )


def _dot_plot(ranking: Ranking) -> Figure:
    """Plot one leaderboard ranking, with a row for each algorithm and a dot for each instance."""
    figure, styles = ranking.figure, styles_of([entry.algorithm for entry in ranking.entries])
    ranked = [entry for entry in ranking.entries if entry.rank] or ranking.entries
    series = [
        Series(it.name, styles[it.algorithm], [], [row[figure] for row in it.rows.values()])
        for it in ranked
    ]
    if figure == "error_rate":
        return draw_dots([Panel("", series)], Axis("error rate on each instance", from_zero=True))
    bound = Series("lower bound", 0, [0], [1.0]) if figure == "bound_ratio" else None
    axis = Axis(f"{ranking.figure_name}, on each instance", log=True)
    return draw_dots([Panel("", series, bound)], axis, [entry.division for entry in ranked])


def _page(rankings: list[Ranking], pictured: Mapping[str, Ranking], manifest: Manifest) -> bytes:
    pictures = "".join(
        picture(_trade_offs({"": ranking}), f"Pulls against rounds: {title}")
        for title, ranking in pictured.items()
    )
    parts = [f"<div class=plots>{pictures}</div>", paragraph(_ABOUT_THE_PICTURES)]
    parts += [pages.bullets(map(Ranking.headline, rankings)), paragraph(_ABOUT_THE_TABLES)]
    for ranking in rankings:
        track, (table, numeric) = ranking.track, ranking.table(each_problem=True)
        users = {entry.name for entry in ranking.entries if entry.algorithm not in CATALOGUE}
        marked = [at for at, line in enumerate(table) if line[1:] and line[1] in users]
        parts += [
            element("h2", ranking.title),
            paragraph(f"{track.about} There are {track.trials:,} trials on each instance."),
            pages.table(table, numeric, marked),
            picture(_dot_plot(ranking), "The ranked algorithms, in the same order"),
        ]
    parts += ["<details>", element("summary", "Provenance"), *provenance(manifest), "</details>"]
    return pages.page(f"fastbandit leaderboard, version {VERSION}", parts)


def records_of(rankings: list[Ranking]) -> list[dict[str, Any]]:
    """The rows of `leaderboard.csv`: a flat dict for each algorithm on each problem."""
    return flattened([
        {
            "leaderboard_version": VERSION, "class": it.track.group, "track": it.track.key,
            "division": entry.division, "rank": entry.rank, "entry": entry.name,
            "score": entry.score, "problem": problem, **row,
        }
        for it in rankings for entry in it.entries for problem, row in entry.rows.items()
    ])  # fmt: skip
