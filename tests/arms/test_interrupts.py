"""Ctrl-C, exits, kills and forks lose no score that came back, and cause no hang."""

import asyncio
import contextlib
import gc
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastbandit as fb
from fastbandit.arms.scoring import Call, Scorer, ScoringRound
from fastbandit.statistics.rewards import UNIT_INTERVAL
from tests.arms.test_scoring import NAMES, RACE, Paying, run


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def test_ctrl_c_keeps_the_coroutine_that_a_plain_function_returned():
    paying = Paying()

    async def score(name, items):
        if name == "b":
            press_ctrl_c()
        await asyncio.sleep(0.05)
        return paying(name, items)

    oracle = fb.ItemOracle(NAMES, lambda *arguments: score(*arguments), range(1500))  # noqa: PLW0108
    with pytest.raises(KeyboardInterrupt):
        fb.run(RACE, oracle)
    assert {*oracle.scores["name"]} == {"a", "b"}
    assert oracle.scores["reward"].size == len(paying.paid)


def test_a_second_ctrl_c_cancels_the_coroutines_and_leaves_no_thread_to_wait_for():
    cancelled, before = threading.Event(), {*threading.enumerate()}

    async def score(name, _):
        for _ in range(2 * (name == "a")):
            await asyncio.sleep(0.1)
            press_ctrl_c()
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    with pytest.raises(KeyboardInterrupt):
        run(score)
    assert cancelled.wait(30)
    assert all(thread.daemon for thread in {*threading.enumerate()} - before)


@pytest.mark.parametrize("in_a_task", [False, True])
def test_an_exit_in_a_coroutine_passes_through(in_a_task):
    async def leave():
        sys.exit("no key")

    async def score(*_):
        await (asyncio.create_task(leave()) if in_a_task else leave())

    with pytest.raises(SystemExit, match="no key"):
        run(score)


POOL = """
import multiprocessing, os, signal, sys, time
from concurrent.futures import ProcessPoolExecutor
import fastbandit as fb
def score(arm, items):
    os.write(1, b"+")
    time.sleep(1.5 * arm)
    return [1] * len(items)
if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with ProcessPoolExecutor(2, multiprocessing.get_context(sys.argv[1])) as pool:
        fb.run(fb.UniformAllocation(budget=2), fb.ItemOracle(2, score, range(9), executor=pool))
        oracle = fb.ItemOracle(2, score, range(9), executor=pool)
        try:
            fb.run(fb.UniformAllocation(budget=18), oracle)
        except KeyboardInterrupt:
            print(len(oracle.scores["reward"]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_ctrl_c_at_a_terminal_spares_a_pools_busy_and_idle_workers(method, tmp_path):
    (tmp_path / "pool.py").write_text(POOL)
    command = [sys.executable, tmp_path / "pool.py", method]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as child:
        assert child.stdout.read(4) == b"++++"
        time.sleep(0.3)
        os.killpg(child.pid, signal.SIGINT)
        assert child.stdout.read().strip() == b"18"


FORKS = """
import os, signal, threading, time
import numpy as np
import fastbandit as fb
arms, stop = fb.Bernoulli(np.random.default_rng(0).random(5000)), threading.Event()
async def score(arm, items):
    return [arm] * len(items)
def play(turn):
    racing = fb.Racing(epsilon=0.02 + turn * 1e-6, delta=0.1, rounds=2)
    fb.simulate(racing, arms, trials=2, rng=0, workers=1)
    fb.run(fb.UniformAllocation(budget=4), fb.ItemOracle(2, score, range(9)))
play(0)
thread = threading.Thread(target=lambda: any(play(at) or stop.is_set() for at in range(10**5)))
thread.start()
for _ in range(8):
    time.sleep(0.013)
    if not (child := os.fork()):
        signal.alarm(20)
        play(0)
        os._exit(0)
    print(os.waitpid(child, 0)[1], flush=True)
stop.set()
"""


@pytest.mark.slow
def test_a_child_that_is_forked_beside_a_busy_thread_can_work():
    assert subprocess.check_output([sys.executable, "-c", FORKS]).split() == [b"0"] * 8


def test_ctrl_c_keeps_the_calls_under_way():
    paying, pressed = Paying(), threading.Event()

    def score(name, items):
        time.sleep(0.1)
        if name == "c" and not pressed.is_set():
            pressed.set()
            press_ctrl_c()
        time.sleep(0.1)
        return paying(name, items)

    experiment = fb.Experiment.create(None, RACE, NAMES, items=1500)
    with ThreadPoolExecutor(3) as pool, pytest.raises(KeyboardInterrupt):
        experiment.run(score, executor=pool)
    assert experiment.progress().pulls == len(paying.paid) >= 150


@pytest.mark.parametrize("workers", [0, 3])
def test_ctrl_c_at_any_line_ends_a_round_and_keeps_its_scores(workers):
    """Raised inside `concurrent.futures.wait`, it would leave a lock taken, and never end."""

    def is_pressed_at(line):
        paying, kept, lines = Paying(), set(), itertools.count()

        def press(_frame, _event, _argument):
            if next(lines) == line:
                signal.raise_signal(signal.SIGINT)
            return press

        def keep(scored):
            kept.update(zip(scored.arms.tolist(), scored.places.tolist(), strict=True))
            return ()

        with ThreadPoolExecutor(workers or 1) as pool:
            scorer = Scorer(paying, UNIT_INTERVAL, pool if workers else None, None, 0, None)
            calls = [Call(arm, np.arange(1)) for arm in range(3)]
            tracer = sys.gettrace()
            try:
                sys.settrace(press)
                ScoringRound(scorer, NAMES, list, keep).make(calls)
                sys.settrace(tracer)
            except KeyboardInterrupt:
                return True
            finally:
                sys.settrace(tracer)
                pool.shutdown()
                assert len(paying.paid) - len(kept) <= (0 if workers else 1)
                assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert next(lines) <= line
        return False

    gc.disable()  # Python ignores whatever is raised while it frees other tests' objects.
    try:
        assert next(line for line in itertools.count(0, 3) if not is_pressed_at(line)) > 300
    finally:
        gc.enable()


RUNNER = """
import gc, os, random, signal, sys, time
from concurrent.futures import ThreadPoolExecutor
import fastbandit as fb
race = fb.PairwiseRacing(epsilon=0, delta=0.05)
fb.Experiment.create(None, race, 2, items=99).run(lambda arm, items: [arm] * len(items))
def score(arm, items):
    time.sleep(random.choice([0, 0, 0.002, 0.02]))
    os.write(log, "".join(f"{arm} {item}\\n" for item in items).encode())
    return [item % 2 for item in items]
for line in sys.stdin:
    if not (child := os.fork()):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        gc.disable()
        log = os.open("paid", os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_TRUNC)
        executor = ThreadPoolExecutor(int(line)) if int(line) else None
        try:
            experiment = fb.Experiment.open("e.db")
            print(os.getpid(), flush=True)
            experiment.run(score, chunk=5, executor=executor)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    print("ended", flush=True)
"""


@pytest.mark.slow
def test_kills_interrupts_and_withdrawals_lose_only_the_calls_under_way(tmp_path):
    algorithm, rng, saved = fb.PairwiseRacing(epsilon=0, delta=0.05), random.Random(0), set()
    experiment = fb.Experiment.create(tmp_path / "e.db", algorithm, 60, items=10**5, rng=0)
    command, pipe = [sys.executable, "-c", RUNNER], subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, stdin=pipe, stdout=pipe, text=True) as runner:
        for turn in range(40):
            workers, way = rng.choice([0, 4]), rng.choice([signal.SIGKILL, signal.SIGINT])
            print(workers, file=runner.stdin, flush=True)
            child = int(runner.stdout.readline())
            time.sleep(rng.uniform(0.02, 0.15))
            if turn % 3 == 0:
                experiment.withdraw([turn // 3])
                time.sleep(rng.uniform(0, 0.03))
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, way)
            assert runner.stdout.readline() == "ended\n"
            paid = {
                tuple(map(int, it.split())) for it in (tmp_path / "paid").read_text().splitlines()
            }
            assert not paid & saved
            with experiment._file.transaction() as state:
                saved = {*zip(*(it.tolist() for it in state.known.all()[:2]), strict=True)}
            under_way = workers + 1 if way == signal.SIGKILL else 1
            assert len(paid - saved) <= 5 * under_way
    assert len(saved) > 400
