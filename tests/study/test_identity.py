"""Arms are known by their law, and a user's algorithm by its code."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import fastbandit as fb
from fastbandit import study
from tests.helpers import PAC, python

RACING = fb.Racing(**PAC)
MINE = """
from dataclasses import dataclass
import numpy as np
import fastbandit as fb

def pulls():
    return 20

@dataclass(frozen=True)
class Mine(fb.Algorithm):
    k: int = 1
    EXTRA = 0

    def play(self, n, rng):
        sums = yield fb.Request(np.arange(n), pulls() + self.EXTRA)
        return fb.top_k(sums, self.k, rng=rng)
"""
SPEC = 'trials = 3\narms = {means = [0.2, 0.8]}\nalgorithms = {name = "mine:Mine"}'


@pytest.fixture
def mine(cli):
    Path("work").mkdir()
    Path("work/s.toml").write_text(SPEC)

    def run(source, flags="", status=0):
        Path("work/mine.py").write_text(source)
        printed = cli(f"study run work/s.toml --out out --json {flags}", status=status)
        return printed.err if status else json.loads(printed.out)[0]["pulls_mean"]

    yield run
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    "edit", [("20", "21"), ("EXTRA = 0", "EXTRA = 1"), ("pulls() +", "1 + pulls() +")]
)
def test_edited_code_is_noticed_and_comments_are_not(mine, edit):
    assert (
        mine(MINE)
        == mine(MINE.replace("        sums", '        """Why."""\n        # How.\n        sums'))
        == 40
    )
    assert "code that has been edited since" in mine(MINE.replace(*edit), status=2)
    assert mine(MINE.replace(*edit), "--afresh") == 42


def test_a_stored_study_imports_nothing_and_a_bad_module_is_named(mine):
    mine(MINE)
    assert "cannot load mine" in mine("1 / 0", status=2)
    assert "choose from: Mind" in mine(MINE.replace("Mine", "Mind"), status=2)
    code = (
        "import sys, fastbandit as fb; fb.study.load('../out').report(); print('mine' in "
        "sys.modules)"
    )
    assert python(code, cwd="work").strip() == "False"


def test_families_come_from_the_arms_and_not_from_their_labels(tmp_path):
    arms = {
        f"{name} with {n}": make(n, rng=0)
        for name, make in [("flat", fb.instances.uniform), ("step", fb.instances.segment)]
        for n in (10, 30, 100)
    }
    figure = study.run([RACING], arms, trials=3, out=tmp_path).plot()
    assert [(axes.get_title(), axes.lines[0].get_xdata().tolist()) for axes in figure.axes] == [
        ("uniform", [10, 30, 100]),
        ("segment", [10, 30, 100]),
    ]


def test_python_extends_a_files_study_without_doubling_it(cli):
    Path("s.toml").write_text(
        'trials = 3\nmax_rounds = 2\narms = {instance = "segment", n = 9, gap = [0.1, 0.2]}\n'
        'algorithms = {name = "racing", epsilon = 0.1, delta = 0.1}'
    )
    cli("study run s.toml --out out")
    arms = [fb.instances.segment(9, low=low) for low in (0.4, 0.3, 0.2)]
    for given in (arms, dict(zip("abc", arms, strict=True))):
        results = study.run([RACING], given, trials=5, out="out", max_rounds=2)
        assert [(row["trials"], row["rounds_p95"]) for row in results.summary()] == [(5, 2)] * 3
    assert results.plot().axes[0].lines[0].get_xdata().tolist() == [0.1, 0.2, 0.3]


def test_unlabelled_arms_get_names_with_their_n(tmp_path):
    for means in ([0.1, 0.9], [0.2, 0.9], [0.2, 0.9]):
        results = study.run([RACING], [fb.Bernoulli(means)], trials=2, out=tmp_path)
    assert [row["instance"] for row in results.summary()] == [
        "Bernoulli, n=2",
        "Bernoulli, n=2 (2)",
    ]


def test_unlabelled_arms_of_format_1_keep_their_cells(tmp_path):
    out = shutil.copytree(Path(__file__).parent / "samples/v1", tmp_path / "v1")
    arms = [fb.instances.segment(n, k=2) for n in (5, 50)]
    results = study.run([fb.Racing(k=2, **PAC, rounds=2)], arms, trials=25, out=out)
    assert [(row["instance"], row["trials"]) for row in results.summary()] == [
        ("small", 25),
        ("large", 25),
    ]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_leaves_no_thread_running(tmp_path):
    code = """
import signal, sys, threading, time, fastbandit as fb

class Endless(fb.Algorithm):
    k = 1
    def __init__(self, asks):
        self.asks = asks
    def play(self, n, rng):
        while True:
            if self.asks:
                yield fb.Request([0], 1)

signal.signal(signal.SIGALRM, signal.default_int_handler)
for asks in (True, False):
    try:
        arm = lambda *_: signal.getitimer(0)[0] or signal.setitimer(0, 0.5)
        arms = [fb.Bernoulli([0, 1])]
        fb.study.run([Endless(asks)], arms, trials=9, out=sys.argv[1], progress=arm)
    except KeyboardInterrupt:
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join(30)
        print(threading.active_count())
"""
    assert python(code, tmp_path).split() == ["1", "1"]
