"""The leaderboard as one HTML page."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from fastbandit.reporting import pages
from fastbandit.reporting.pages import element
from fastbandit.reporting.plots import Axis, Panel, Series, draw_dots
from fastbandit.study.layout import styles_of
from fastbandit.study.leaderboard.ranking import Entry, figure_of, table_of
from fastbandit.study.leaderboard.tracks import VERSION, Track
from fastbandit.study.manifest import Manifest
from fastbandit.study.report import provenance

_HOW_TO_READ = (
    "The bound is the fewest pulls that any algorithm with the guarantee needs on average. For "
    "ε > 0 it holds only as δ goes to 0, and a setting without a guarantee is not bound by it. "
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
    panel = Panel("", series, Series("lower bound", 0, [0], [1.0]))
    axis = Axis("pulls over the bound, on each instance", log=True)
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
                size = sum(own.division == entry.division for own in entries)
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
        users = {own.name for own in entries if own.is_users}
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
