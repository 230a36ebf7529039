"""Plays the leaderboard's study, and writes its page and its CSV file."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from fastbandit.reporting.figures import encoded
from fastbandit.reporting.text import csv_bytes
from fastbandit.study.folder import Folder
from fastbandit.study.leaderboard.entrants import cells_of
from fastbandit.study.leaderboard.page import leaderboard_page, picture_of
from fastbandit.study.leaderboard.ranking import Entry, ranked, records_of
from fastbandit.study.leaderboard.tracks import SEED, VERSION, Track, tracks
from fastbandit.study.running import run_cells
from fastbandit.study.users_algorithms import Finder
from fastbandit.study.workers import Workers


def run_leaderboard(
    out: Path, own: Sequence[str], workers: AbstractContextManager[Workers], afresh: bool
) -> list[tuple[Track, list[Entry]]]:
    """Play what `out` still lacks. `own` are the user's algorithms, as module:Class."""
    finder, every_track = Finder(Path()), tracks()
    classes = [finder.algorithm_class(name) for name in dict.fromkeys(own)]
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
