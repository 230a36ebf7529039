"""Arms are known by their law, and a user's algorithm by its code."""

import importlib
import json
import multiprocessing
import os
import re
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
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


@pytest.mark.parametrize(
    ("helper", "call"),
    [
        ("SETTINGS = {'m': 20}", "SETTINGS['m']"),
        ("STEPS = [20, 1]", "STEPS[0]"),
        ("@dataclass\nclass Config:\n    m: int = 20\nCONFIG = Config()", "CONFIG.m"),
        ("def f(*, m=20): return m", "f()"),
        ("import functools\n@functools.cache\ndef f(): return 20", "f()"),
        ("import functools\nf = functools.partial(max, 20)", "f(1)"),
        ("class Helper:\n    def m(self): return 20", "Helper().m()"),
    ],
)
def test_an_edit_to_what_the_code_reaches_is_noticed(mine, helper, call):
    source = MINE.replace("def pulls():\n    return 20", f"{helper}\ndef pulls(): return {call}")
    assert mine(source) == mine(source) == 40
    assert "code that has been edited since" in mine(source.replace("20", "21"), status=2)


def test_a_change_that_no_reading_can_see_is_caught_by_playing_again(mine, monkeypatch):
    source = "import os\n" + MINE.replace("return 20", "return int(os.getenv('PULLS'))")
    monkeypatch.setenv("PULLS", "20")
    assert mine(source) == mine(source) == 40
    monkeypatch.setenv("PULLS", "21")
    assert "stored trials now end in another way" in mine(source, status=2)
    assert mine(source, "--afresh") == 42


def test_only_trials_of_the_present_random_stream_are_played_again(mine, monkeypatch):
    source = "import os\n" + MINE.replace("return 20", "return int(os.getenv('PULLS'))")
    monkeypatch.setenv("PULLS", "20")
    mine(source)
    monkeypatch.setattr("fastbandit.study.running.enrolment.STREAM_REVISION", 99)
    monkeypatch.setenv("PULLS", "21")
    assert mine(source) == 40
    Path("work/s.toml").write_text(SPEC.replace("trials = 3", "trials = 6"))
    assert mine(source) == 41
    monkeypatch.setenv("PULLS", "22")
    assert "stored trials now end in another way" in mine(source, status=2)


def test_a_memo_that_fills_as_it_plays_is_no_edit(tmp_path):
    names = {"__name__": "__main__"}
    exec(MINE.replace("    return 20", "    MEMO[0] = 20\n    return MEMO[0]") + "MEMO = {}", names)
    for trials in (2, 4):
        results = study.run([names["Mine"]()], [fb.Bernoulli([0, 1])], trials=trials, out=tmp_path)
    assert names["MEMO"] == {0: 20}
    assert [(row["trials"], row["pulls_mean"]) for row in results.summary()] == [(4, 40)]


@pytest.mark.slow
def test_workers_that_live_long_never_play_old_code(mine, tmp_path, monkeypatch):
    def pulls(algorithm, out):
        results = study.run([algorithm], [fb.Bernoulli([0, 1])], trials=3, out=out, executor=pool)
        return results.summary()[0]["pulls_mean"]

    monkeypatch.syspath_prepend(tmp_path)
    Path("library.py").write_text(MINE)
    library, notebook = importlib.import_module("library"), {"__name__": "__main__"}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pulls(library.Mine(), "a") == 40
        monkeypatch.setattr(library.Mine, "EXTRA", 5)
        with pytest.raises(RuntimeError, match="start the workers again"):
            pulls(library.Mine(), "b")
        for number in (20, 21):
            exec(MINE.replace("20", str(number)), notebook)
            assert pulls(notebook["Mine"](), f"out{number}") == 2 * number

        Path("work/helper.py").write_text("def pulls(): return 7")  # No worker can import this.
        assert mine("import helper\n" + MINE.replace("return 20", "return helper.pulls()")) == 14
        assert pulls(sys.modules["mine"].Mine(), "c") == 14
    del sys.modules["library"]


@pytest.mark.slow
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


CONTROLLED = [fb.Thresholding(control="old", epsilon=0.05, delta=0.05)]
SWAPPED = [
    fb.Bernoulli([0.3, 0.5, 0.31], names=it) for it in (["old", "b", "c"], ["b", "old", "c"])
]


def test_a_name_that_an_algorithm_reads_may_not_move_under_one_label(tmp_path):
    study.run([RACING, *CONTROLLED], {"x": SWAPPED[0]}, trials=2, out=tmp_path)
    with pytest.raises(ValueError, match="the name 'old' on arm 0, where it is now on arm 1"):
        study.run(CONTROLLED, {"x": SWAPPED[1]}, trials=4, out=tmp_path)
    results = study.run([RACING], {"x": SWAPPED[1]}, trials=4, out=tmp_path)  # It reads no names.
    assert [row["trials"] for row in results.summary()] == [4, 2]


@pytest.mark.parametrize(
    "runs", [[SWAPPED], [SWAPPED[:1], SWAPPED[1:], SWAPPED], [{"x": SWAPPED[0]}, {"y": SWAPPED[1]}]]
)
def test_arms_with_another_control_get_another_cell(tmp_path, runs):
    for arms in runs:
        results = study.run(CONTROLLED, arms, trials=20, out=tmp_path)
    own = [fb.simulate(*CONTROLLED, arms, trials=20, rng=0).pulls.mean() for arms in SWAPPED]
    assert [row["pulls_mean"] for row in results.summary()] == own


def test_a_control_of_format_4_is_not_taken_on_trust(tmp_path):
    study.run(CONTROLLED, SWAPPED[:1], trials=2, out=tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | {"version": 4}))
    with pytest.raises(ValueError, match="the name 'old' on an arm that was not recorded"):
        study.run(CONTROLLED, SWAPPED[1:], trials=4, out=tmp_path)
    results = study.run(CONTROLLED, SWAPPED[1:], trials=4, out=tmp_path, afresh=True)
    assert [row["trials"] for row in results.summary()] == [4]


def test_unlabelled_arms_of_format_1_keep_their_cells(tmp_path):
    out = shutil.copytree(Path(__file__).parent / "samples/v1", tmp_path / "v1")
    arms = [fb.instances.segment(n, k=2) for n in (5, 50)]
    results = study.run([fb.Racing(k=2, **PAC, rounds=2)], arms, trials=25, out=out, afresh=True)
    assert [(row["instance"], row["trials"]) for row in results.summary()] == [
        ("small", 25),
        ("large", 25),
    ]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.slow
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


@dataclass(frozen=True)
class Weighted(fb.Algorithm):
    weights: np.ndarray
    k = 1

    def play(self, n, rng):
        sums = yield fb.Request(np.arange(n), int(self.weights[700]))
        return fb.top_k(sums, 1, rng=rng)


def test_an_array_field_is_known_by_its_content_and_gets_a_short_label(tmp_path):
    weights = np.ones((2, 2000))
    weights[:, 0], weights[1, 700] = np.nan, 5
    for trials in (2, 4):
        pair = [Weighted(row.copy()) for row in weights]
        results = study.run(pair, [fb.Bernoulli([0, 1])], trials=trials, out=tmp_path)
    assert [(row["trials"], row["pulls_mean"]) for row in results.summary()] == [(4, 2), (4, 10)]
    assert results.difference(*pair)["pulls"] == -8
    assert results.latex(where={"weights": weights[1]}).count("Weighted") == 1
    labels = re.findall(r"weights=\[2,000 items #\w{8}\]", results.report().read_text("utf-8"))
    assert len(set(labels)) == 2


def noisy(sd):
    return fb.Simulator([0, 1], lambda rng, _arm, mean: rng.normal(mean, sd), sd=1, compiled=False)


def test_a_simulator_is_known_by_its_code(tmp_path):
    algorithms = [fb.UniformAllocation(budget=4)]
    for trials in (2, 4):
        results = study.run(algorithms, {"x": noisy(1)}, trials=trials, out=tmp_path)
    assert [row["trials"] for row in results.summary()] == [4]
    with pytest.raises(ValueError, match="other code for the arms 'x'"):
        study.run(algorithms, {"x": noisy(0.9)}, trials=6, out=tmp_path)


DRAW = "SD = 1.0\ndef draw(rng, arm, mean): return rng.normal(mean, SD)"


@pytest.mark.slow
def test_a_simulator_reaches_a_process_pool_and_never_as_old_code(tmp_path, monkeypatch):
    def errors(arms, out, executor):
        algorithms = [fb.UniformAllocation(budget=2)]
        results = study.run(algorithms, [arms], trials=99, out=tmp_path / out, executor=executor)
        return results.summary()[0]["errors"]

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "draws.py").write_text(DRAW)
    draws = importlib.import_module("draws")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert errors(noisy(1), "pool", pool) == errors(noisy(1), "threads", None) > 0
        draws.SD = 0.9
        with pytest.raises(RuntimeError, match="start the workers again"):
            errors(fb.Simulator([0, 1], draws.draw, sd=1, compiled=False), "edited", pool)
    del sys.modules["draws"]
