import json
from pathlib import Path

import pytest

from fastbandit.study.running.spec import read_spec
from tests.helpers import ROOT

SPEC = """
trials = 10
[[arms]]
instance = "uniform"
n = [10, 20]
[[algorithms]]
name = "racing"
k = [1, 2]
epsilon = 0.1
delta = 0.1
"""


def cells(tmp_path, text, encoding="utf-8"):
    (tmp_path / "s.toml").write_text(text, encoding)
    return list(read_spec(tmp_path / "s.toml").cells)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lists_are_swept_and_algorithms_meet_the_same_arms(tmp_path, encoding):
    made = cells(tmp_path, SPEC, encoding)
    assert [(len(cell.instance.arms), cell.algorithm.k) for cell in made] == [
        (10, 1),
        (10, 2),
        (20, 1),
        (20, 2),
    ]
    assert made[0].instance is made[1].instance


def test_segments_follow_k_and_schedules_are_lists(tmp_path):
    made = cells(tmp_path, SPEC.replace("uniform", "segment") + "schedule = [5, 50]")
    assert [(c.instance.arms.means == 0.5).sum() for c in made] == [1, 2, 1, 2]
    assert {cell.algorithm.schedule for cell in made} == {(5, 50)}
    assert len(cells(tmp_path, SPEC + "schedule = [[5], [5, 50]]")) == 8


def test_the_example_is_sound():
    assert len(read_spec(ROOT / "examples/scaling.toml").cells) == 40


def test_files_are_found_beside_the_spec_and_a_change_is_noticed(cli):
    Path("in").mkdir()
    Path("in/s.toml").write_text(
        SPEC.replace('instance = "uniform"\nn = [10, 20]', 'file = "=a.csv"')
    )
    Path("in/=a.csv").write_text("0.1\n0.5\n0.9\n")
    assert json.loads(cli("study run in/s.toml --out out --json").out)[0]["n"] == 3
    assert ",'=a.csv," in Path("out/summary.csv").read_text("utf-8")
    Path("in/=a.csv").write_text("0.1\n0.5\n0.8\n")
    assert "for the arms '=a.csv'" in cli("study run in/s.toml --out out", status=2).err


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("trials", "trails", "did you mean 'trials'"),
        ("[[algorithms]]", "[[algorithm]]", "did you mean 'algorithms'"),
        ("instance", "instnce", "did you mean 'instance'"),
        ("epsilon", "epsilom", "did you mean 'epsilon'"),
        ("name", "nme", "did you mean 'name'"),
        ("racing", "racng", "did you mean 'racing'"),
        ("uniform", "unifrm", "did you mean 'uniform'"),
        ("trials = 10", "", "'trials' is missing"),
        ("trials = 10", "trials = 10\nformat = 2", "reads format 1"),
        ("delta = 0.1", "delta = 0.1\nseed = 1", "belongs at the top"),
        ("[1, 2]", "[1, 15]", "on uniform, n=10: k must be"),
        ("[1, 2]", "[]", "k is an empty list"),
        ("0.1\ndelta", "1e-9\nrounds = 1\ndelta", "first round would need"),
        ("0.1\ndelta", "0,1\ndelta", "line 9"),
        ('instance = "uniform"\nn = [10, 20]', 'file = "no.csv"', "cannot read no.csv"),
    ],
)
def test_a_bad_spec_is_refused_before_any_work(cli, right, wrong, message):
    Path("s.toml").write_text(SPEC.replace(right, wrong))
    assert message in cli("study run s.toml --out out", status=2).err
    assert not Path("out").exists()
