import json
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastbandit as fb
from fastbandit.arms.simulated import SimulatedSource
from fastbandit.engine import drivers
from fastbandit.engine.drivers import checked_inputs
from fastbandit.engine.results import error_interval
from fastbandit.protocol.helpers import Helpers
from tests.helpers import PAC, facts, python, rows

ALGORITHM, ARMS = fb.DeltaElimination(k=2, **PAC), fb.instances.normal(300, rng=0)
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.mark.parametrize(
    "rng", [None, 7, np.int8(7), 2**100, np.random.SeedSequence(7), np.random.default_rng(7)]
)
def test_the_recorded_seed_repeats_a_run(rng):
    result = fb.run(ALGORITHM, ARMS, rng=rng)
    assert facts(fb.run(ALGORITHM, ARMS, rng=result.seed)) == facts(result)


def test_a_generator_advances_and_a_seed_sequence_does_not():
    for rng, distinct in [(np.random.default_rng(0), 3), (np.random.SeedSequence(0), 1), (None, 3)]:
        assert len({fb.run(ALGORITHM, ARMS, rng=rng).seed for _ in range(3)}) == distinct


def test_each_algorithm_is_graded_by_its_own_promise():
    algorithms = ALGORITHM, fb.PACHalving(k=2, **PAC), fb.ExactElimination(k=2, delta=0.1)
    goals = [checked_inputs(it, ARMS, False, True).procedure.goal for it in algorithms]
    assert [goal.question for goal in goals] == [(2, 0.1, True), (2, 0.1, False), (2, 0, True)]


@pytest.mark.parametrize("errors", [0, 1, 399, 400])
def test_the_interval_of_an_error_rate(errors):
    exact = stats.binomtest(errors, 400).proportion_ci()
    assert error_interval(errors, 400) == pytest.approx([exact.low, exact.high], rel=1e-8)


def test_the_summary_and_the_columns():
    trials = fb.simulate(ALGORITHM, ARMS, trials=range(10, 410), rng=0, max_rounds=0)
    summary = json.loads(json.dumps(trials.summary()))
    interval = stats.binomtest(int((~trials.correct).sum()), 400).proportion_ci()
    assert summary["error_interval"] == pytest.approx([interval.low, interval.high])
    assert (summary["trials"], summary["unfinished"], summary["pulls_mean"]) == (400, 400, 0)
    frame = pd.DataFrame(trials.columns())
    assert (frame.shape, frame.trial[0], set(frame.status)) == ((400, 10), 10, {"round_limit"})


@pytest.mark.parametrize("workers", [1, 2])
def test_progress_rises_to_the_total(workers):
    calls = []
    fb.simulate(
        ALGORITHM, ARMS, trials=20_000, rng=0, workers=workers, progress=lambda *c: calls.append(c)
    )
    assert (calls, calls[-1]) == (sorted(calls), (20_000, 20_000))


def test_a_short_job_starts_no_thread(monkeypatch):
    monkeypatch.setattr(Helpers, "seconds", 0.01)
    monkeypatch.setattr(Helpers, "start", pytest.fail)
    assert fb.simulate(ALGORITHM, ARMS, trials=20_000, rng=0, workers=8).pulls.all()


def test_an_error_on_a_helper_reaches_the_caller(monkeypatch):
    def draw(*arguments):
        if threading.current_thread() is not threading.main_thread():
            raise OSError("on a helper")
        return real(*arguments)

    real = SimulatedSource.draw
    monkeypatch.setattr(Helpers, "seconds", 1.0)
    monkeypatch.setattr(SimulatedSource, "draw", draw)
    with pytest.raises(OSError, match="on a helper"):
        fb.simulate(ALGORITHM, ARMS, trials=20_000, rng=0, workers=3)


def test_a_long_job_has_larger_batches_and_the_same_trials(monkeypatch):
    monkeypatch.setattr(drivers, "_SECONDS_A_LONG_JOB", 0)
    monkeypatch.setattr(drivers, "_SECONDS_A_LONG_BATCH", 1e6)
    sizes, play = [], drivers.Driver.play
    monkeypatch.setattr(drivers.Driver, "play", lambda *a: sizes.append(len(a[1])) or play(*a))
    long = fb.simulate(ALGORITHM, ARMS, trials=200_000, rng=0, workers=1)
    assert max(sizes) == 200_000 // 8
    short = fb.simulate(ALGORITHM, ARMS, trials=range(150_000, 200_000), rng=0, workers=1)
    assert max(sizes[-7:]) == 8192
    assert np.array_equal(long.selected[150_000:], short.selected)
    assert np.array_equal(long.pulls[150_000:], short.pulls)


@pytest.mark.parametrize("minimize", [False, True])
def test_a_run_on_many_arms_is_the_same_on_any_number_of_threads(minimize):
    algorithm, arms = fb.MedianElimination(epsilon=0.9, delta=0.4), fb.Bernoulli([0.5] * 600_000)
    alone, shared = (fb.run(algorithm, arms, rng=0, workers=it, minimize=minimize) for it in (1, 3))
    assert (alone.selected, alone.estimates) == (shared.selected, shared.estimates)


def test_memory_grows_with_trials_only_by_the_results(monkeypatch):
    monkeypatch.setattr(drivers, "_TRIALS_IN_A_LONG_JOB", 8192)  # Both jobs reach this size.

    def peak(trials):
        tracemalloc.start()
        fb.simulate(ALGORITHM, ARMS, trials=trials, rng=0, workers=1)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1000)
    result_bytes = 2 * 4 + 5 * 8 + 2  # Two arms, pulls, rounds, three grades and two flags.
    assert peak(1_100_000) - peak(100_000) < 1.1 * result_bytes * 1_000_000


def test_it_can_be_called_from_several_threads():
    def play(seed):
        return rows(fb.simulate(ALGORITHM, ARMS, trials=2000, rng=seed))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(play, range(8))) == [*map(play, range(8))]


@posix
def test_it_works_after_a_fork():
    code = """
import multiprocessing, fastbandit as fb
def play(_):
    algorithm, arms = fb.DeltaElimination(epsilon=0.1, delta=0.1), fb.instances.normal(500, rng=0)
    return int(fb.simulate(algorithm, arms, trials=5000, rng=0, workers=2).pulls.sum())
before = play(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(play, [0, 1]) == [before, before])
"""
    assert python(code).strip() == "True"


@pytest.mark.slow
@posix
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    "algorithm",
    [
        "MedianElimination(epsilon=0.1, delta=0.1)",
        "LilUCB(delta=0.1)",
        "LUCB(epsilon=0.001, delta=0.1)",
    ],
)
def test_ctrl_c_stops_a_simulation_that_would_take_hours(algorithm, workers):
    code = f"""
import signal, fastbandit as fb
signal.signal(signal.SIGINT, signal.default_int_handler)
arms = fb.Bernoulli([0.5] * 10_000)
fb.run(fb.{algorithm}, arms, max_pulls=10**5 if "UCB" in "{algorithm}" else None)
print(flush=True)
fb.simulate(fb.{algorithm}, arms, trials=10**8, workers={workers})
"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        try:
            child.stdout.readline()
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]
        finally:
            child.kill()
