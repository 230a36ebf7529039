import hashlib
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from fastbandit.algorithms.catalogue import CATALOGUE
from fastbandit.study.leaderboard import page as leaderboard
from fastbandit.study.leaderboard.entrants import cells_of
from fastbandit.study.leaderboard.tracks import VERSION, tracks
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
    assert (VERSION, hashlib.sha256(repr(asked).encode()).hexdigest()[:12]) == (1, "6b91b33e6254")


def test_every_algorithm_has_a_place_and_the_best_arms_move():
    cells = [cell for track in tracks() for cell in cells_of(track, [])]
    assert {type(cell.algorithm) for cell in cells} == {
        traits.kind for name, traits in CATALOGUE.items() if name != "aggressive-elimination"
    }
    assert len({int(cell.instance.arms.means.argmax()) for cell in cells}) > 10


def test_a_users_rule_gets_its_place(cli, monkeypatch):
    small = [track._replace(trials=20, problems=track.problems[-1:]) for track in tracks()]
    monkeypatch.setattr(leaderboard, "tracks", lambda: small)
    shutil.copy(ROOT / "examples/mine.py", "mine.py")
    cli("leaderboard --out board")
    assert "MyTopTwo is number" in cli("leaderboard --out board --with mine:MyTopTwo").out
    board = pd.read_csv("board/leaderboard.csv")
    assert set(board["class"]) == {"Fixed confidence", "Limited rounds", "Fixed budget"}
    proved = board[board.division == "With a guarantee"]
    assert (proved.guarantee != "none").all()
    assert (board[board.unfinished > 0]["rank"].isna()).all()
    assert board.unfinished.any()
    assert proved.groupby("track").score.is_monotonic_increasing.all()
    page = Path("board/leaderboard.html").read_text("utf-8")
    assert ("<script" in page, "http://" in page, page.count("<img")) == (False, False, 4)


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
