"""Ranks the algorithms in one track (a group of benchmark problems) of the leaderboard."""

from statistics import fmean, geometric_mean

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.catalogue import CATALOGUE, variant_of
from fastbandit.contract.guarantees import NO_GUARANTEE
from fastbandit.protocol.limits import Status
from fastbandit.reporting.text import duration, rounded
from fastbandit.study.analysis.summary import Row, Rows, is_clearly_above
from fastbandit.study.leaderboard.tracks import DELTA, MEDIANS_TO_THE_CAP, Track

PROVED = "With a guarantee"
UNPROVED = "Without a guarantee"
INCOMPLETE = "Not ranked: too many trials were unfinished, or some arms were refused"
BROKEN = "Not ranked: wrong more often than it promises"
_DIVISIONS = PROVED, UNPROVED, INCOMPLETE, BROKEN
_FIGURE_NAMES = {
    "error_rate": "mean error rate",
    "pulls_mean": "mean pulls",
    "bound_ratio": "pulls over the bound",
}


class Entry:
    """One algorithm's results in one track (a group of benchmark problems) of the leaderboard."""

    def __init__(self, name: str, rows: dict[str, Row], figure: str, problems: int) -> None:
        self.name, self.rows, own = name, rows, list(rows.values())
        self.algorithm, self.division = own[0]["algorithm"], _division(own, problems)
        values = [row[figure] for row in own]
        self.score = (geometric_mean if figure != "error_rate" and all(values) else fmean)(values)
        """The statistic that the leaderboard ranks by, averaged over the problems in `rows`."""
        self.rounds = geometric_mean(max(row["rounds_mean"], 1) for row in own)
        self.pulls = geometric_mean(max(row["pulls_mean"], 1) for row in own)
        self.rank: int | None = None


def _cap_pulls(row: Row) -> None:
    """Recompute a summary row with each trial's pulls capped, and capped trials as failures.

    An algorithm that wrongly drops the best arm may be left with tied arms and never stop. That one
    trial would dominate the mean.
    """
    cap = min(MEDIANS_TO_THE_CAP * max(row["pulls_median"], 1), checks.MOST_PULLS)
    pulls, correct, status = row.stored.whole_columns("pulls", "correct", "status").values()
    has_finished = (status == Status.FINISHED.value) & (pulls <= cap)
    row["pulls_mean"] = float(np.minimum(pulls, cap).mean())
    row["bound_ratio"] = row["lower_bound"] and row["pulls_mean"] / row["lower_bound"]
    row["failures"] = int(np.count_nonzero(~(correct & has_finished)))
    row["failure_rate"] = row["failures"] / row["trials"]
    row["unfinished"] = int(np.count_nonzero(~has_finished))


def _division(rows: list[Row], problems: int) -> str:
    def too_often(column: str) -> bool:
        return any(is_clearly_above(row[column], row["trials"], DELTA) for row in rows)

    is_proved = rows[0]["guarantee"] != NO_GUARANTEE
    is_partial = len(rows) < problems or any(row["trials"] < row["trials_planned"] for row in rows)
    if any(row.breaks_its_guarantee for row in rows):
        return BROKEN
    is_capped = "failures" in rows[0]
    if is_partial or (is_capped and too_often("failures" if is_proved else "unfinished")):
        return INCOMPLETE
    return PROVED if is_proved else UNPROVED


class Ranking:
    """The algorithms on one group of problems, best first, split into proved and unproved."""

    def __init__(self, track: Track, summary: Rows) -> None:
        self.track, self.title = track, f"{track.group}: {track.title}"
        question = track.problems[0].question
        figure = "pulls_mean" if question.get("epsilon") else "bound_ratio"
        self.figure = figure = "error_rate" if "budget" in question else figure
        """The summary statistic, such as "pulls_mean", by which algorithms are ranked."""
        self.figure_name = _FIGURE_NAMES[figure]
        names = {problem.instance.label: problem.name for problem in track.problems}
        played = summary.played().having(lambda row: row["instance"] in names)
        if figure != "error_rate":  # With a fixed budget, reaching the limit is no failure.
            for row in played:
                _cap_pulls(row)
        variants = played.grouped(lambda row: variant_of(row["algorithm"], row["parameters"]))
        self.entries = [
            Entry(name, {names[row["instance"]]: row for row in rows}, figure, len(names))
            for name, rows in variants.items()
        ]
        self.entries.sort(key=lambda entry: (_DIVISIONS.index(entry.division), entry.score))
        for division in (PROVED, UNPROVED):
            for rank, entry in enumerate(self.division(division), start=1):
                entry.rank = rank

    def division(self, name: str) -> list[Entry]:
        """The algorithms in one division, such as those with a guarantee, best first."""
        return [entry for entry in self.entries if entry.division == name]

    def headline(self) -> str:
        """A sentence on the best algorithms with and without guarantees, and the user's ranks."""
        said = []
        for entry in self.entries:
            is_plain = self.figure == "error_rate" and entry.rank
            division = "" if is_plain else f" {entry.division[0].lower()}{entry.division[1:]}"
            if entry.algorithm not in CATALOGUE:
                size = len(self.division(entry.division))
                place = f"is number {entry.rank} of {size}" if entry.rank else "is"
                said.append(f"{entry.name} {place}{division}")
            elif entry.rank == 1:
                said.append(f"the first{division} is {entry.name}")
        return f"{self.track.group}, {self.track.title}: {'; '.join(said)}."

    def table(self, each_problem: bool) -> tuple[list[list[str]], list[int]]:
        """The ranking as rows of text under a header, and the indices of its numeric columns."""
        names = [problem.name for problem in self.track.problems if each_problem]
        entries, figure, by_error = self.entries, self.figure, self.figure == "error_rate"

        def shown(value: float) -> str:
            return f"{value:.3f}" if by_error else f"{value:.1f}" if value < 100 else rounded(value)

        worst = "highest error rate" if by_error else "highest failure rate"
        costs = ["rounds", worst, "time a trial", "unfinished"]
        table = [["rank", "algorithm", self.figure_name, *names, *costs]]
        for at, entry in enumerate(entries):
            opens_division = at == 0 or entry.division != entries[at - 1].division
            if opens_division and not (by_error and entry.rank):
                table.append([entry.division])
            rows = entry.rows.values()
            unfinished = sum(row["unfinished"] for row in rows) / sum(row["trials"] for row in rows)
            table.append([
                str(entry.rank or ""), entry.name,
                ("≥ " if unfinished > 0 and entry.rank is None else "") + shown(entry.score),
                *(shown(entry.rows[name][figure]) if name in entry.rows else "" for name in names),
                rounded(entry.rounds),
                f"{max(row['error_rate' if by_error else 'failure_rate'] for row in rows):.3f}",
                duration(geometric_mean(max(row["seconds_per_trial"], 1e-9) for row in rows)),
                f"{100 * unfinished:.3g}%" if unfinished else "",
            ])  # fmt: skip
        return table, [0, *range(2, len(table[0]))]
