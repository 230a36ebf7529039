"""Calls may fail, be interrupted or be known already, and no score is paid for twice or lost."""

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
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbandit as fb
from fastbandit.arms.score_book import ScoreBook, Scored
from fastbandit.arms.scoring import Call, Caller, Scorer
from fastbandit.statistics.rewards import UNIT_INTERVAL
from tests.algorithms.test_racing import is_within

NAMES, RACE = list("abcde"), fb.PairwiseRacing(epsilon=0.005, delta=0.05)
TABLE = 1.0 * (np.random.default_rng(0).random((5, 1500)) < [[0.3], [0.5], [0.66], [0.7], [0.6]])


class Paying:
    """Counts what it is paid for. Each attempt fails with the given chance."""

    def __init__(self, failing=0.0, table=TABLE):
        self.paid, self.sizes, self.table = Counter(), [], table
        self._failing, self._rng = failing, random.Random(0)

    def __call__(self, name, items):
        self.sizes.append(len(items))
        fails = {item for item in items if self._rng.random() < self._failing}
        self.paid.update((name, item) for item in items if item not in fails)
        failure = self._rng.choice([None, np.nan, pd.NA])
        return [failure if it in fails else self.table[NAMES.index(name), it] for it in items]


def run(score, algorithm=RACE, names=NAMES, rng=0, **options):
    return fb.run(algorithm, fb.ItemOracle(names, score, range(1500), **options), rng=rng)


def outcome(result):
    return result.names, result.pulls, result.history, result.estimates.tolist()


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("workers", [0, 4])
def test_failures_change_nothing_and_each_score_is_paid_for_once(live, workers):
    score = Paying(failing=0.05)
    with ThreadPoolExecutor(workers or 1) as pool:
        options = {"retries": 8, "chunk": 40, "executor": pool if workers else None}
        experiment = fb.Experiment.create(None, RACE, NAMES, items=1500, rng=0)
        result = experiment.run(score, **options) if live else run(score, **options)
    assert outcome(result) == outcome(run(Paying()))
    assert (len(score.paid), max(score.paid.values()), max(score.sizes)) == (result.pulls, 1, 40)
    scores = result.scores
    assert {*zip(scores["name"], scores["item"].tolist(), strict=True)} == {*score.paid}


def test_an_item_that_always_fails_stops_the_run_or_gets_the_stated_reward():
    first, tries = [], Counter()

    def score(name, items):
        first.extend(items[:1])
        tries.update((name, it) for it in items)
        return [None if (name, it) == ("c", first[0]) else TABLE[0, it] for it in items]

    oracle = fb.ItemOracle(NAMES, score, range(1500), retries=2)
    with pytest.raises(ValueError, match=r"'c' no reward on 1 item\(s\), such as \[\d+\], after 3"):
        fb.run(RACE, oracle, rng=0)
    assert oracle.scores["reward"].size == len(tries) - 1
    assert tries["c", first[0]] == 3
    scores = pd.DataFrame(run(score, failed=0.25, known=oracle.scores).scores)
    assert scores[scores.reward == 0.25][["name", "item"]].to_numpy().tolist() == [["c", first[0]]]
    assert Counter(tries.values())[2] == 0


def test_a_coroutine_function_runs_side_by_side_even_inside_a_running_loop():
    paying, at_once = Paying(), [0, 0]

    async def score(name, items):
        at_once[0] += 1
        at_once[1] = max(at_once)
        await asyncio.sleep(0.03)
        at_once[0] -= 1
        return paying(name, items)

    async def as_in_a_notebook():
        return run(score)

    assert outcome(asyncio.run(as_in_a_notebook())) == outcome(run(Paying()))
    assert at_once[1] > 2
    assert outcome(run(lambda name, items: score(name, items))) == outcome(run(Paying()))  # noqa: PLW0108


def test_a_dask_client_is_an_executor():
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        result = run(lambda name, items: TABLE[NAMES.index(name), items], executor=client)
    assert outcome(result) == outcome(run(Paying()))


@pytest.mark.parametrize(
    "items",
    [
        range(300), [f"q{at}" for at in range(300)], np.arange(300)[::-1], [7] * 300, None,
        [{"text": at} for at in range(300)], pd.DataFrame({"text": range(300)}, range(5, 305)),
    ],
    ids=["range", "texts", "array", "repeats", "seeds", "dicts", "frame"],
)  # fmt: skip
@pytest.mark.parametrize("names", [3, ["x", "007", "z"]])
def test_a_run_that_knows_its_own_scores_makes_no_call(items, names, tmp_path):
    world, algorithm = np.random.default_rng(0), fb.PairwiseRacing(epsilon=0.1, delta=0.1)
    first = fb.run(
        algorithm, fb.ItemOracle(names, lambda _, it: world.random(len(it)), items), rng=0
    )
    pd.DataFrame(first.scores).to_csv(tmp_path / "scores.csv", index=False)
    for known in (first.scores, pd.DataFrame(first.scores), tmp_path / "scores.csv"):
        again = fb.run(algorithm, fb.ItemOracle(names, pytest.fail, items, known=known), rng=0)
        assert outcome(again) == outcome(first)


def test_a_late_candidate_pays_only_for_what_is_new():
    old, new = Paying(), Paying()
    earlier = run(old, names=NAMES[:4])
    assert run(new, known=earlier.scores, rng=1).names == ("d",)
    assert not old.paid & new.paid


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({"name": ["a", "a"], "item": [1, 1], "reward": [0, 1]}, "another reward on this item"),
        ({"name": ["a"], "item": [1], "reward": [7]}, "must be from 0 to 1"),
        ({"name": ["A"], "item": [1], "reward": [1]}, "no row of known has one of these arms"),
        ({"name": ["a"], "reward": [1]}, "needs the columns name, item and reward"),
    ],
)
def test_bad_known_scores_are_refused(known, message):
    with pytest.raises(ValueError, match=message):
        run(pytest.fail, known=known)


def test_an_experiment_keeps_scores_until_their_turn_and_can_take_them_back(tmp_path):
    experiment = fb.Experiment.create(tmp_path / "e.db", RACE, NAMES, items=1500, rng=0)
    cached = {"name": ["d"] * 1500, "item": np.arange(1500), "reward": TABLE[3]}
    experiment.retract(experiment.tell(cached | {"reward": 1 - TABLE[3]}))
    assert "d" in experiment.ask().names
    experiment.tell(cached)
    assert "d" not in experiment.ask().names
    result = fb.Experiment.open(tmp_path / "e.db").run(score := Paying())
    assert outcome(result) == outcome(run(Paying()))
    assert "d" not in {name for name, _ in score.paid}
    assert result.scores["reward"].size == 1500 + len(score.paid)


@pytest.mark.parametrize("kind", [fb.PairwiseRacing, fb.Racing])
def test_arms_that_a_withdrawn_arm_had_beaten_catch_up(kind):
    means = [[0.1], [0.2], [0.3], [0.1], [0.95], [0.94]]
    table, errors = 1.0 * (np.random.default_rng(1).random((6, 1500)) < means), []
    algorithm = kind(epsilon=0.005, delta=0.05)
    for seed in range(10):
        experiment, paid = fb.Experiment.create(None, algorithm, 6, items=1500, rng=seed), Counter()

        def score(arm, items, experiment=experiment, paid=paid):
            if (
                experiment.progress().round == 2
                and "withdrawn" not in experiment.progress().table["state"]
            ):
                assert experiment.progress().table["state"][2] == "out"
                experiment.withdraw([4, 5])
            paid.update((arm, item) for item in items)
            return table[arm, items]

        result = experiment.run(score)
        assert result.guarantee.startswith(algorithm.guarantee)
        assert (len(paid), max(paid.values())) == (result.pulls, 1)
        errors.append(result.selected[0] != 2)
    assert is_within(errors, 0.05)
    assert not all(errors)


def test_a_second_run_is_refused_until_the_first_ends(tmp_path):
    experiment, paying = fb.Experiment.create(tmp_path / "e.db", RACE, NAMES, items=1500), Paying()

    def score(name, items):
        with pytest.raises(RuntimeError, match="being run elsewhere"):
            fb.Experiment.open(tmp_path / "e.db").run(pytest.fail)
        return paying(name, items)

    assert (
        experiment.run(score).pulls == fb.Experiment.open(tmp_path / "e.db").run(pytest.fail).pulls
    )
    assert [file.name for file in tmp_path.iterdir()] == ["e.db"]


def test_ctrl_c_keeps_the_calls_under_way():
    paying, pressed = Paying(), threading.Event()

    def score(name, items):
        time.sleep(0.1)
        if name == "c" and not pressed.is_set():
            pressed.set()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.1)
        return paying(name, items)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    experiment = fb.Experiment.create(None, RACE, NAMES, items=1500)
    try:
        with ThreadPoolExecutor(3) as pool, pytest.raises(KeyboardInterrupt):
            experiment.run(score, executor=pool)
    finally:
        signal.signal(signal.SIGINT, previous)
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
            caller, tracer = Caller(NAMES.__getitem__, list, keep), sys.gettrace()
            try:
                sys.settrace(press)
                scorer.score_all(calls, caller)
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

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()  # Python ignores whatever is raised while it frees other tests' objects.
    try:
        assert next(line for line in itertools.count(0, 3) if not is_pressed_at(line)) > 300
    finally:
        gc.enable()
        signal.signal(signal.SIGINT, previous)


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


@pytest.mark.parametrize("times", [12, pytest.param(100, marks=pytest.mark.slow)])
def test_kills_interrupts_and_withdrawals_lose_only_the_calls_under_way(times, tmp_path):
    algorithm, rng, saved = fb.PairwiseRacing(epsilon=0, delta=0.05), random.Random(0), set()
    experiment = fb.Experiment.create(tmp_path / "e.db", algorithm, 60, items=10**5, rng=0)
    command, pipe = [sys.executable, "-c", RUNNER], subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, stdin=pipe, stdout=pipe, text=True) as runner:
        for turn in range(times):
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
            with experiment._file.facts() as facts:
                saved = {*zip(*(it.tolist() for it in facts.book.all()[:2]), strict=True)}
            under_way = workers + 1 if way == signal.SIGKILL else 1
            assert len(paid - saved) <= 5 * under_way
    assert len(saved) > 10 * times


@given(st.lists(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2**31 - 1)), max_size=9)))
def test_the_book_is_a_dict(batches):
    book, known = ScoreBook(), {}
    for batch in batches:
        new = {pair: float(len(known) + at) for at, pair in enumerate({*batch} - {*known})}
        arms, places = np.array([*new], dtype=np.int64).reshape(-1, 2).T
        book.add(Scored(arms, places, np.array([*new.values()])))
        known |= new
    assert [book.look_up(np.array([arm]), place)[0] for arm, place in known] == [*known.values()]
    assert np.isnan(book.look_up(np.array([4]), 0)[0])
    assert book.all().arms.size == len(known)
