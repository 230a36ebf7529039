import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import distributed
import duckdb
import pandas as pd
import polars as pl
import pytest

import fastbandit as fb
from benchmarks.suite.rules import MyTopTwo
from fastbandit import study
from fastbandit.study.running import cluster, enrolment
from tests.helpers import PAC, ROOT, TwoSweeps, python

ALGORITHMS = [fb.DeltaElimination(k=2, **PAC), fb.Racing(**PAC, rounds=3)]
ARMS = {"fixed": fb.instances.normal(200, rng=0), "new": fb.instances.Redrawn("uniform", 50)}
TRIALS = 3000


def trials_in(out):
    return pl.read_parquet(Path(out) / "trials").sort("cell", "trial")


def run(out, algorithms=ALGORITHMS, arms=ARMS, **options):
    return study.run(algorithms, arms, **{"trials": TRIALS, "seed": 4, "out": out} | options)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    with ThreadPoolExecutor(1) as one_worker:
        return trials_in(run(tmp_path_factory.mktemp("study"), executor=one_worker).path)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(enrolment, "_MOST_TRIALS", 170)


@pytest.fixture(scope="module")
def client():
    # Any free port: even without a dashboard, two test processes would both take the default one.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as local,
        distributed.Client(local) as made,
    ):
        yield made


def test_a_cell_is_a_simulation_and_every_reader_reads_it(tmp_path):
    summary = run(tmp_path).summary()[0]
    simulated = fb.simulate(ALGORITHMS[0], ARMS["fixed"], trials=TRIALS, rng=4)
    frame = pd.read_parquet(tmp_path / "trials")
    cell = frame[frame.cell == summary["cell"]].sort_values("trial")
    assert [list(arms) for arms in cell.selected] == simulated.selected.tolist()
    for name in ("trial", "pulls", "rounds", "status", "regret", "correct", "precision"):
        assert cell[name].tolist() == simulated.columns()[name].tolist()
    for key in (
        "error_interval",
        "pulls_mean",
        "rounds_mean",
        "regret_mean",
        "opportunity_cost_mean",
    ):
        assert summary[key] == pytest.approx(simulated.summary()[key], rel=1e-12)
    tables = f"'{tmp_path}/trials/*.parquet' JOIN '{tmp_path}/summary.csv' USING (cell)"
    joined = f"SELECT count(*) FROM {tables} WHERE rounds_mean > 0"
    assert duckdb.sql(joined).fetchall()[0] == (len(trials_in(tmp_path)),) == (4 * TRIALS,)


@pytest.mark.usefixtures("small_parts")
@pytest.mark.slow
def test_threads_and_processes_give_the_same_trials(tmp_path, expected):
    assert trials_in(run(tmp_path / "threads").path).equals(expected)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert trials_in(run(tmp_path / "processes", executor=pool).path).equals(expected)


def test_adding_cells_and_trials_changes_nothing_already_there(tmp_path, expected):
    run(tmp_path, ALGORITHMS[1:], trials=100)
    before = {file: file.stat().st_mtime_ns for file in (tmp_path / "trials").iterdir()}
    run(tmp_path)
    assert before == {file: file.stat().st_mtime_ns for file in before}
    assert trials_in(tmp_path).equals(expected)
    calls = []
    assert (
        len(run(tmp_path, ALGORITHMS[:1], trials=5, progress=lambda *c: calls.append(c)).summary())
        == 4
    )
    assert (calls, trials_in(tmp_path).equals(expected)) == ([(10, 10)], True)


@pytest.mark.slow
def test_killed_partway_it_resumes_and_meanwhile_keeps_others_out(tmp_path, expected):
    code = """
import sys, time
from fastbandit.study.running import enrolment
from tests.study.test_running import run
enrolment._MOST_TRIALS = 170
def stall(done, total):
    if done > total / 3:
        print(flush=True)
        time.sleep(99)
run(sys.argv[1], progress=stall)
"""
    command = [sys.executable, "-c", code, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as child:
        try:
            child.stdout.readline()
            with pytest.raises(OSError, match="another run is using"):
                run(tmp_path)
        finally:
            child.kill()
    assert 0 < sum(row["trials"] for row in study.load(tmp_path).summary()) < 4 * TRIALS
    min((tmp_path / "trials").iterdir()).unlink()
    assert trials_in(run(tmp_path).path).equals(expected)


@pytest.mark.usefixtures("small_parts")
@pytest.mark.slow
def test_a_cluster_gives_the_same_trials_and_is_sent_the_arms_once(
    tmp_path, expected, client, monkeypatch
):
    sent = []
    monkeypatch.setattr(
        fb.Bernoulli, "__getstate__", lambda self: sent.append(1) or vars(self), raising=False
    )
    assert trials_in(run(tmp_path, executor=client.get_executor()).path).equals(expected)
    assert len(sent) == 1
    assert not any(
        client.run(
            lambda dask_worker: [n for n in dask_worker.plugins if "fastbandit" in n]
        ).values()
    )


@pytest.mark.slow
def test_a_cluster_tells_apart_arms_that_differ_only_in_their_names(tmp_path, client):
    algorithm = fb.Thresholding(control="old", epsilon=0.05, delta=0.05)
    arms = [fb.Bernoulli([0.3, 0.5], names=it) for it in (["old", "b"], ["b", "old"])]
    results = study.run([algorithm], arms, trials=20, out=tmp_path, executor=client)
    own = [fb.simulate(algorithm, it, trials=20, rng=0).pulls.mean() for it in arms]
    assert [row["pulls_mean"] for row in results.summary()] == own


@pytest.mark.slow
def test_the_command_reaches_a_scheduler(cli, client):
    Path("s.toml").write_text(
        'trials = 50\narms = {instance = "normal", n = 20}\n'
        'algorithms = {name = "lucb", epsilon = 0.5, delta = 0.1}'
    )
    cli("study run s.toml --out far --scheduler", client.scheduler.address)
    cli("study run s.toml --out near --workers 1")
    assert trials_in("far").equals(trials_in("near"))


def test_a_scheduler_that_is_not_one_is_explained():
    with pytest.raises(OSError, match="cannot reach a Dask scheduler"):
        cluster.connect("nonsense://")


@pytest.mark.usefixtures("small_parts")
@pytest.mark.slow
def test_losing_a_worker_loses_nothing(tmp_path, expected, client):
    victims = [min(client.run(os.getpid).values())]

    def sabotage(done, _total):
        if done and victims:
            os.kill(victims.pop(), 9)

    assert trials_in(run(tmp_path, executor=client, progress=sabotage).path).equals(expected)
    assert not victims
    client.wait_for_workers(2)


@pytest.mark.parametrize("cue", ["plugin-add", "plugin-remove"])
@pytest.mark.slow
def test_a_worker_may_be_lost_while_arms_are_sent_or_freed(tmp_path, expected, client, cue):
    victim = min(client.run(os.getpid).values())

    def doom(dask_worker):
        if os.getpid() == victim:
            dask_worker.handlers[cue] = lambda **_: os._exit(1)

    client.run(doom)
    assert trials_in(run(tmp_path, executor=client).path).equals(expected)
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()
    left = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))
    assert not [name for name in left if "fastbandit" in name]


@pytest.mark.slow
def test_an_executors_options_are_kept(tmp_path, client):
    address = min(client.nthreads())
    with distributed.get_task_stream(client) as stream:
        run(tmp_path, executor=client.get_executor(workers=[address], retries=2))
    assert {task["worker"] for task in stream.data} == {address}


@pytest.mark.slow
def test_a_users_rule_gives_the_same_trials_on_threads_processes_and_a_cluster(cli, client):
    shutil.copy(ROOT / "examples/mine.py", "mine.py")
    Path("s.toml").write_text(
        "trials = 300\narms = {means = [0.3, 0.6]}\n"
        'algorithms = {name = "mine:MyTopTwo", delta = 0.1}'
    )
    cli("study run s.toml --out far --scheduler", client.scheduler.address)
    cli("study run s.toml --out near")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        arms = {"means 0.3, 0.6": fb.Bernoulli([0.3, 0.6])}
        study.run([MyTopTwo(delta=0.1)], arms, trials=300, out="pool", executor=pool)
    assert trials_in("far").equals(trials_in("near"))
    assert trials_in("pool").equals(trials_in("near"))


def test_other_numbers_are_refused_and_the_folder_stays_readable(tmp_path, expected, monkeypatch):
    run(tmp_path)
    with pytest.raises(ValueError, match="the seed 4, not 5"):
        run(tmp_path, seed=5)
    with pytest.raises(ValueError, match="other code for the arms 'fixed'"):
        run(tmp_path, arms={"fixed": fb.instances.normal(200, rng=1)})
    monkeypatch.setattr(fb.Racing, "revision", 99)
    with pytest.raises(ValueError, match=r"of its algorithm, not 99.*--afresh"):
        run(tmp_path)
    assert (len(study.load(tmp_path).summary()), trials_in(tmp_path).equals(expected)) == (4, True)


def test_foreign_newer_and_damaged_folders_are_explained(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(ValueError, match="holds other files"):
        run(tmp_path)
    with pytest.raises(FileNotFoundError, match="no study"):
        study.load(tmp_path)
    out = run(tmp_path / "out", trials=5).path
    manifest = json.loads((out / "manifest.json").read_text())
    for content, message in [(json.dumps(manifest | {"version": 99}), "upgrade"), ("{", "damaged")]:
        (out / "manifest.json").write_text(content)
        with pytest.raises(ValueError, match=message):
            study.load(out)
    part = min((out / "trials").iterdir())
    copy = shutil.copy(part, part.with_name(f"copy of {part.name}"))
    with pytest.raises(ValueError, match=r"damaged or foreign.*its name does not fit"):
        study.load(out)
    copy.unlink()
    part.write_bytes(b"PAR1")
    with pytest.raises(ValueError, match="damaged or foreign; delete it"):
        study.load(out)


@dataclass(frozen=True)
class Broken(fb.Algorithm):
    k: int = 1

    def play(self, _n, _rng):
        yield {}["key"]


def test_a_failing_cell_is_named_and_the_others_finish(tmp_path):
    with pytest.raises(RuntimeError, match=r"2 cell\(s\) failed.*Broken\(k=1\) on .*KeyError"):
        run(tmp_path, [Broken(), TwoSweeps(k=1, pulls=9)], trials=40)
    assert [row["trials"] for row in study.load(tmp_path).summary()] == [0, 0, 40, 40]


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
@pytest.mark.slow
def test_a_full_disk_keeps_the_finished_work(tmp_path, expected):
    code = """
import resource, sys
from tests.study.test_running import run
run(sys.argv[1], trials=10)
resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))
try:
    run(sys.argv[1])
except OSError as error:
    print(error)
"""
    assert "Finished work is kept" in python(code, tmp_path)
    assert len(trials_in(tmp_path)) >= 40
    assert trials_in(run(tmp_path).path).equals(expected)
