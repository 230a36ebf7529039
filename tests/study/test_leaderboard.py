import hashlib
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import fastbandit as fb
from fastbandit.algorithms.catalogue import CATALOGUE
from fastbandit.protocol.limits import Limits
from fastbandit.study.analysis.results import stored_summary
from fastbandit.study.leaderboard import page as leaderboard
from fastbandit.study.leaderboard.ranking import Ranking
from fastbandit.study.leaderboard.tracks import VERSION, Problem, Track, cells_of, tracks
from fastbandit.study.running.cells import Instance
from tests.helpers import ROOT


def test_its_questions_change_only_with_its_version():
    asked = [
        (
            t.trials,
            p.instance.label,
            p.instance.arms.means.round(9).tolist(),
            p.question,
            tuple(p.limits),
        )
        for t in tracks()
        for p in t.problems
    ]
    assert (VERSION, hashlib.sha256(repr(asked).encode()).hexdigest()[:12]) == (2, "d96c94aa111f")


def test_every_algorithm_has_a_place_and_the_best_arms_move():
    cells = [cell for track in tracks() for cell in cells_of(track, [])]
    assert {type(cell.algorithm) for cell in cells} == {
        traits.kind
        for name, traits in CATALOGUE.items()
        if name not in {"aggressive-elimination", "thresholding"}
    }
    assert len({int(cell.instance.arms.means.argmax()) for cell in cells}) > 10


@pytest.mark.slow
def test_a_users_rule_gets_its_place(cli, monkeypatch):
    small = [track._replace(trials=20, problems=track.problems[-1:]) for track in tracks()]
    monkeypatch.setattr(leaderboard, "tracks", lambda: small)
    shutil.copy(ROOT / "examples/mine.py", "mine.py")
    with monkeypatch.context() as first_version:  # Its folder has fewer tracks, and goes on.
        first_version.setattr(leaderboard, "VERSION", 1)
        first_version.setattr(leaderboard, "_PICTURED", ["near"])
        first_version.setattr(leaderboard, "tracks", lambda: small[1:2])
        cli("leaderboard --out board")
    assert "MyTopTwo is number" in cli("leaderboard --out board --with mine:MyTopTwo").out
    board = pd.read_csv("board/leaderboard.csv")
    assert set(board["class"]) == {"Fixed confidence", "Limited rounds", "Fixed budget"}
    proved = board[board.division == "With a guarantee"]
    assert (proved.guarantee != "none").all()
    assert (board[board.unfinished > 10]["rank"].isna()).all()
    assert board.unfinished.any()
    assert proved.groupby("track").score.is_monotonic_increasing.all()
    page = Path("board/leaderboard.html").read_text("utf-8")
    assert ("<script" in page, "http://" in page, page.count("<img")) == (False, False, 8)


@pytest.mark.parametrize(
    ("fields", "message"),
    [("pass", "needs a field delta"), ("budget: int; a: float", "needs a; .* a default")],
)
def test_an_algorithm_without_a_place_is_told_why(cli, fields, message):
    source = (
        "import dataclasses, fastbandit as fb\n@dataclasses.dataclass\nclass Odd(fb.Rule):\n    "
    )
    Path("odd.py").write_text(source + fields)
    assert re.search(message, cli("leaderboard --out board --with odd:Odd", status=2).err)
    assert not Path("board").exists()


@dataclass(frozen=True, kw_only=True)
class Unlucky(fb.Algorithm):
    """It is always right, but so often never ends."""

    delta: float
    stalls: float
    k, guarantee = 1, "It is right."

    def play(self, _n, rng):
        yield fb.Request([0], 100)
        if rng.random() < self.stalls:
            yield fb.Request([0], 10**12)
            yield fb.Request([0], 2**60)
        return [0]


@pytest.mark.parametrize(("stalls", "rank"), [(0.01, 1), (0.3, None)])
def test_a_run_that_never_ends_is_capped_and_counts_against_delta(stalls, rank, tmp_path):
    arms = fb.Bernoulli([0.9, 0.1])
    results = fb.study.run(
        [Unlucky(delta=0.1, stalls=stalls)], {"a": arms}, trials=400, out=tmp_path
    )
    problem = Problem("a", Instance("a", "a", arms, {}), {"epsilon": 0.1}, Limits())
    track = Track("", "", "", "", 400, [problem])
    stalled = results.summary()[0]["unfinished"]
    (entry,) = Ranking(track, stored_summary(results)[1]).entries
    assert (entry.rank, entry.rows["a"]["failures"], stalled > 0) == (rank, stalled, True)
    assert entry.score == pytest.approx(100 + 9900 * stalled / 400)


def test_the_frontier_has_the_points_that_none_beats_in_both_costs():
    costs = {"a": (1, 90), "b": (2, 95), "c": (3, 40), "d": (3, 50), "e": (90, 10), "f": (99, 10)}
    entries = [SimpleNamespace(name=name, rounds=it[0], pulls=it[1]) for name, it in costs.items()]
    assert [entry.name for entry in leaderboard.unbeaten(entries)] == ["a", "c", "e"]
