"""Plays the leaderboard's study, and writes its page, its picture and its CSV file."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from matplotlib.figure import Figure

from fastbandit.reporting import pages
from fastbandit.reporting.figures import encoded
from fastbandit.reporting.pages import element
from fastbandit.reporting.plots import Axis, Panel, Series, draw_dots
from fastbandit.reporting.text import csv_bytes
from fastbandit.study.analysis.layout import styles_of
from fastbandit.study.analysis.report import provenance
from fastbandit.study.leaderboard.entrants import cells_of
from fastbandit.study.leaderboard.ranking import (
    FIGURE_NAMES,
    Entry,
    figure_of,
    ranked,
    records_of,
    table_of,
)
from fastbandit.study.leaderboard.tracks import SEED, VERSION, Track, tracks
from fastbandit.study.running.runs import run_cells
from fastbandit.study.running.users_algorithms import Finder
from fastbandit.study.running.workers import Workers
from fastbandit.study.storage.folder import Folder
from fastbandit.study.storage.manifest import Manifest


def run_leaderboard(
    out: Path, entrants: Sequence[str], workers: AbstractContextManager[Workers], afresh: bool
) -> list[tuple[Track, list[Entry]]]:
    """Play what `out` still lacks. `entrants` are the user's algorithms, as module:Class."""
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
    spec = f"# The fastbandit leaderboard, version {VERSION}"
    summary = run_cells(trials, SEED, spec, out, workers, True, afresh).summary()
    rankings, folder = [(track, ranked(track, summary)) for track in every_track], Folder(out)
    folder.write("leaderboard.csv", csv_bytes(records_of(rankings)))
    folder.write("leaderboard.html", leaderboard_page(rankings, folder.manifest()))
    folder.write("leaderboard.png", encoded(picture_of(*rankings[0]), "png"))
    return rankings


_HOW_TO_READ = (
    "The bound is the fewest pulls that any algorithm with the guarantee needs on average. It is "
    "shown only where ε is 0, and a setting without a guarantee is not bound by it. "
    "Pulls, rounds and times are geometric means over a track's instances, and the columns that "
    "are named after instances give the ranked figure on each. A guarantee is as its algorithm "
    "states it. Times depend on the machine; all else is the same everywhere."
)


def picture_of(track: Track, entries: list[Entry]) -> Figure:
    """A line for each ranked entry, with a dot for each instance."""
    figure, styles = figure_of(track), styles_of([entry.algorithm for entry in entries])
    ranked = [entry for entry in entries if entry.rank] or entries
    series = [
        Series(
            entry.name, styles[entry.algorithm], [], [row[figure] for row in entry.rows.values()]
        )
        for entry in ranked
    ]
    if figure == "error_rate":
        return draw_dots([Panel("", series)], Axis("error rate on each instance", from_zero=True))
    bound = Series("lower bound", 0, [0], [1.0]) if figure == "bound_ratio" else None
    panel, axis = (
        Panel("", series, bound),
        Axis(f"{FIGURE_NAMES[figure]}, on each instance", log=True),
    )
    return draw_dots([panel], axis, [entry.division for entry in ranked])


def headlines(rankings: list[tuple[Track, list[Entry]]]) -> Iterator[str]:
    """Who leads each division, and where each of the user's algorithms stands."""
    for track, entries in rankings:
        said = []
        for entry in entries:
            division = (
                ""
                if track.key == "budget" and entry.rank
                else f" {entry.division[0].lower()}{entry.division[1:]}"
            )
            if entry.is_users:
                size = sum(other.division == entry.division for other in entries)
                place = f"is number {entry.rank} of {size}" if entry.rank else "is"
                said.append(f"{entry.name} {place}{division}")
            elif entry.rank == 1:
                said.append(f"the first{division} is {entry.name}")
        yield f"{track.group}, {track.title}: {'; '.join(said)}."


def leaderboard_page(rankings: list[tuple[Track, list[Entry]]], manifest: Manifest) -> bytes:
    """The whole page."""
    parts = [pages.bullets(headlines(rankings)), element("p", _HOW_TO_READ)]
    for track, entries in rankings:
        table = table_of(track, entries, each_problem=True)
        users = {other.name for other in entries if other.is_users}
        marked = [at for at, line in enumerate(table) if line[1:] and line[1] in users]
        parts += [
            element("h2", f"{track.group}: {track.title}"),
            element("p", f"{track.about} There are {track.trials:,} trials on each instance."),
            pages.table(table, [0, *range(2, len(table[0]))], marked),
            pages.picture(picture_of(track, entries), "The ranked algorithms, in the same order"),
        ]  # fmt: skip
    details = (
        f"<details>{element('summary', 'Provenance')}{''.join(provenance(manifest))}</details>"
    )
    return pages.page(f"fastbandit leaderboard, version {VERSION}", [*parts, details])
