"""Ranks the algorithms of a track."""

from statistics import fmean, geometric_mean
from typing import NamedTuple

from fastbandit.algorithms.catalogue import CATALOGUE, variant_of
from fastbandit.contract.algorithm import NO_GUARANTEE
from fastbandit.reporting.text import duration, rounded
from fastbandit.study.analysis.findings import breaks_its_guarantee, grouped
from fastbandit.study.analysis.summary import Row, flattened
from fastbandit.study.leaderboard.tracks import VERSION, Track

PROVED = "With a guarantee"
UNPROVED = "Without a guarantee"
INCOMPLETE = "Not ranked: some trials were unfinished, or some arms were refused"
BROKEN = "Not ranked: wrong more often than it promises"

FIGURE_NAMES = {
    "error_rate": "mean error rate",
    "pulls_mean": "mean pulls",
    "bound_ratio": "pulls over the bound",
}


class Entry(NamedTuple):
    """One algorithm in one track."""

    name: str
    division: str
    rank: int | None
    score: float
    """The geometric mean of its pulls or of those over the lower bound, or its mean error rate."""
    rows: dict[str, Row]
    """By the problem's name."""

    @property
    def algorithm(self) -> str:
        """Its name without its variant."""
        return str(next(iter(self.rows.values()))["algorithm"])

    @property
    def is_users(self) -> bool:
        """Whether it is not built in."""
        return self.algorithm not in CATALOGUE


def figure_of(track: Track) -> str:
    """What a track is ranked by."""
    question = track.problems[0].question
    if "budget" in question:
        return "error_rate"
    return "pulls_mean" if question.get("epsilon") else "bound_ratio"


def _name(row: Row) -> str:
    return variant_of(row["algorithm"], row["parameters"])


def _division(rows: list[Row], problems: int) -> str:
    if any(map(breaks_its_guarantee, rows)):
        return BROKEN
    if len(rows) < problems or any(
        row["unfinished"] or row["trials"] < row["trials_planned"] for row in rows
    ):
        return INCOMPLETE
    return UNPROVED if rows[0]["guarantee"] == NO_GUARANTEE else PROVED


def ranked(track: Track, summary: list[Row]) -> list[Entry]:
    """The track's entries by division, and best first in each."""
    names, figure = (
        {problem.instance.label: problem.name for problem in track.problems},
        figure_of(track),
    )
    played = [row for row in summary if row["instance"] in names and row["trials"]]
    entries = []
    for name, rows in grouped(played, _name).items():
        values = [row[figure] for row in rows]
        score = (
            fmean(values) if figure == "error_rate" or not all(values) else geometric_mean(values)
        )
        by_problem = {names[row["instance"]]: row for row in rows}
        entries.append(Entry(name, _division(rows, len(names)), None, score, by_problem))
    return [
        entry._replace(rank=rank if division in {PROVED, UNPROVED} else None)
        for division in (PROVED, UNPROVED, INCOMPLETE, BROKEN)
        for rank, entry in enumerate(
            sorted(
                (other for other in entries if other.division == division),
                key=lambda other: other.score,
            ),
            start=1,
        )
    ]


def table_of(track: Track, entries: list[Entry], each_problem: bool) -> list[list[str]]:
    """A header, a line of one cell for each division, and a line for each entry."""
    figure, names = figure_of(track), [problem.name for problem in track.problems if each_problem]
    by_error = figure == "error_rate"

    def shown(value: float) -> str:
        return f"{value:.3f}" if by_error else f"{value:.1f}" if value < 100 else rounded(value)

    score = FIGURE_NAMES[figure]
    table = [
        [
            "rank",
            "algorithm",
            score,
            *names,
            "rounds",
            "highest error rate",
            "time a trial",
            "unfinished",
        ]
    ]
    for at, entry in enumerate(entries):
        if not by_error or entry.rank is None:
            table += (
                [[entry.division]] if at == 0 or entry.division != entries[at - 1].division else []
            )
        rows = entry.rows.values()
        unfinished = sum(row["unfinished"] for row in rows) / sum(row["trials"] for row in rows)
        table.append([
            str(entry.rank or ""), entry.name,
            ("≥ " if unfinished > 0 and not by_error else '') + shown(entry.score),
            *(shown(entry.rows[name][figure]) if name in entry.rows else "" for name in names),
            rounded(geometric_mean(max(row["rounds_mean"], 1) for row in rows)),
            f"{max(row['error_rate'] for row in rows):.3f}",
            duration(geometric_mean(max(row["seconds_per_trial"], 1e-9) for row in rows)),
            f"{100 * unfinished:.3g}%" if unfinished else "",
        ])  # fmt: skip
    return table


def records_of(rankings: list[tuple[Track, list[Entry]]]) -> list[Row]:
    """A flat record for each entry and problem."""
    return flattened([
        {
            "leaderboard_version": VERSION, "class": track.group, "track": track.key,
            "division": entry.division, "rank": entry.rank, "entry": entry.name,
            "score": entry.score, "problem": problem, **row,
        }
        for track, entries in rankings for entry in entries for problem, row in entry.rows.items()
    ])  # fmt: skip
