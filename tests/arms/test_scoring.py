"""Calls may fail, be interrupted or be known already, and no score is paid for twice or lost."""

import asyncio
import random
import threading
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbandit as fb
from fastbandit.arms.known_scores import KnownScores, Scored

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
        await asyncio.sleep(0.001)
        at_once[0] -= 1
        return paying(name, items)

    async def as_in_a_notebook():
        return run(score)

    assert outcome(asyncio.run(as_in_a_notebook())) == outcome(run(Paying()))
    assert at_once[1] > 2
    assert outcome(run(lambda name, items: score(name, items))) == outcome(run(Paying()))  # noqa: PLW0108


CALLS = []


def score_with_a_quota(_, items):
    """Dask imports this by its name, and so shares CALLS."""
    CALLS.append(items)
    if len(CALLS) == 12:
        raise ConnectionError("quota")
    time.sleep(0.03)
    return [1] * len(items)


def check_that_no_call_waits_in(executor):
    """Each of its two threads may begin a call while the error is on its way."""
    CALLS.clear()
    oracle = fb.ItemOracle(20, score_with_a_quota, range(5000), executor=executor, chunk=1)
    with pytest.raises(ConnectionError):
        fb.run(RACE, oracle, rng=0)
    assert oracle.scores["reward"].size == len(CALLS) - 1 <= 13


def test_no_call_begins_on_threads_after_an_error():
    with ThreadPoolExecutor(2) as pool:
        check_that_no_call_waits_in(pool)


@pytest.mark.slow
def test_a_dask_client_is_an_executor_on_which_no_call_begins_after_an_error():
    distributed = pytest.importorskip("distributed")
    with distributed.Client(
        processes=False, n_workers=1, threads_per_worker=2, host="127.0.0.1", protocol="tcp://",
        dashboard_address=None, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as client:  # fmt: skip
        result = run(lambda name, items: TABLE[NAMES.index(name), items], executor=client)
        check_that_no_call_waits_in(client)
    assert outcome(result) == outcome(run(Paying()))


def test_an_executor_that_does_not_give_its_size_is_filled():
    both_run = threading.Barrier(2, timeout=30)

    def score(_, items):
        both_run.wait()
        return [0] * len(items)

    with ThreadPoolExecutor(2) as pool:
        arms = fb.ItemOracle(2, score, range(9), executor=SimpleNamespace(submit=pool.submit))
        assert fb.run(fb.UniformAllocation(budget=18), arms).pulls == 18


def test_an_oracle_keeps_the_scores_of_all_its_runs():
    paying, held = Paying(), []

    def score(name, items):
        if len(paying.paid) >= 300:
            raise ConnectionError("quota")
        return paying(name, items)

    oracle = fb.ItemOracle(NAMES, score, range(1500))
    for _ in range(2):
        with pytest.raises(ConnectionError):
            fb.run(RACE, oracle, rng=0)
        held.append(oracle.scores["reward"].size)
    assert held == [len(paying.paid)] * 2


@pytest.mark.parametrize("bad", [np.nan, None, 25])
def test_an_oracle_on_pulls_keeps_every_sum(bad):
    replies = iter([[3, 4], [bad, 5]])
    oracle = fb.Oracle(["a", "b"], lambda *_: next(replies), binary=True)
    fb.run(fb.UniformAllocation(budget=20), oracle)
    with pytest.raises(ValueError, match="gave a bad answer"):
        fb.run(fb.UniformAllocation(budget=20), oracle)
    kept = ([20, 20], [28, 9]) if bad == 25 else ([10, 20], [3, 9])
    assert (oracle.totals["pulls"].tolist(), oracle.totals["sum"].tolist()) == kept


def test_failures_are_counted_for_each_arm_also_when_they_are_reused(tmp_path):
    def score(name, items):
        return [
            None if name == "d" and it % 3 == 0 else TABLE[NAMES.index(name), it] for it in items
        ]

    first = run(score, failed=0)
    scores = pd.DataFrame(first.scores)
    assert scores.failed.equals((scores.name == "d") & (scores["item"] % 3 == 0))
    scores.to_csv(tmp_path / "scores.csv", index=False)
    again = run(pytest.fail, known=tmp_path / "scores.csv")
    assert pd.DataFrame(again.scores).failed.sum() == scores.failed.sum() > 0
    fb.Experiment.create(tmp_path / "e.db", RACE, NAMES, items=1500, rng=0).run(score, failed=0)
    assert (
        fb.Experiment.open(tmp_path / "e.db").result.scores["failed"].sum() == scores.failed.sum()
    )


def test_only_the_failures_that_a_run_used_are_counted():
    book = KnownScores()
    book.add(Scored.of([0, 0, 0, 1, 1], [7, 3, 5, 3, 9], np.zeros(5), np.array([1, 1, 1, 1, 1])))
    assert book.failures(np.array([2, 3, 3]), np.array([7, 5, 3])).tolist() == [2, 1, 0]


QUESTIONS = [{"id": f"q{at}", "marks": np.array([at % 2]), "tags": {"x", "y"}} for at in range(60)]
FRAME = pd.DataFrame({"id": [it["id"] for it in QUESTIONS], "hard": True})


@pytest.mark.parametrize(
    ("whole", "part", "ids"),
    [
        (QUESTIONS, QUESTIONS[:29:-1], lambda some: [it["id"] for it in some]),
        (FRAME, FRAME[30:].reset_index(drop=True), lambda some: some["id"]),
        (FRAME.set_index("id"), FRAME[30:].set_index("id").assign(new=1), lambda some: some.index),
        (FRAME.to_numpy(str), FRAME.to_numpy(str)[30:], lambda some: some[:, 0]),
        (range(-30, 90, 2), range(88, 29, -2), lambda some: [f"q{it // 2 + 15}" for it in some]),
    ],
    ids=["dicts", "rows", "index", "array", "range"],
)
def test_reused_scores_stay_with_their_items_in_another_list(whole, part, ids):
    def score(arm, some):
        return [arm * int(it[1:]) / 100 for it in ids(some)]

    everything = fb.UniformAllocation(budget=120)
    known = fb.run(everything, fb.ItemOracle(2, score, whole), rng=0).scores
    result = fb.run(everything, fb.ItemOracle(2, pytest.fail, part, known=known), rng=1)
    assert result.estimates == pytest.approx([0.445])


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, lambda texts: [[it] for it in texts]])
def test_a_result_does_not_change_with_the_users_items(kind):
    items = kind([f"q{at}" for at in range(20)])
    arms = fb.ItemOracle(2, lambda _, some: ["q7" in str(it) for it in some], items)
    result = fb.run(fb.UniformAllocation(budget=40), arms, rng=0)
    if isinstance(items[7], list):
        items[7].clear()
    items[:] = list(items)[::-1]
    assert ["q7" in it for it in result.scores["item"]] == result.scores["reward"].tolist()


def test_a_long_range_is_never_listed():
    arms = fb.ItemOracle(2, lambda arm, some: [arm] * len(some), range(1, 3_000_000))
    result = fb.run(RACE, arms, rng=0)
    tracemalloc.start()
    fb.ItemOracle(2, pytest.fail, range(1, 3_000_000), known=result.scores)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


def test_a_reward_that_single_precision_takes_past_a_bound_is_clipped():
    above = float(np.float32(1.0000001))
    assert run(lambda _, items: [above] * len(items)).estimates.tolist() == [1]
    assert fb.ItemTable([[above, 0.5]]) == fb.ItemTable([[1, 0.5]])
    with pytest.raises(ValueError, match=r"a reward of 1\.000004, outside"):
        run(lambda _, items: [1.000004] * len(items))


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
    for seed in range(4):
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
    assert not any(errors)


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


@settings(max_examples=30)
@given(st.lists(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2**31 - 1)), max_size=9)))
def test_the_book_is_a_dict(batches):
    book, known = KnownScores(), {}
    for batch in batches:
        new = {pair: float(len(known) + at) for at, pair in enumerate({*batch} - {*known})}
        arms, places = np.array([*new], dtype=np.int64).reshape(-1, 2).T
        book.add(Scored.of(arms, places, np.array([*new.values()])))
        known |= new
    assert [book.look_up(np.array([arm]), place)[0] for arm, place in known] == [*known.values()]
    assert np.isnan(book.look_up(np.array([4]), 0)[0])
    assert book.all().arms.size == len(known)
    places = [place for _, place in known]
    by_arm = [[known.get((arm, place), np.nan) for place in places] for arm in range(5)]
    np.testing.assert_equal(book.look_up(np.arange(5)[:, None], np.array(places, int)), by_arm)
    assert book.counts(5).tolist() == [sum(it == arm for it, _ in known) for arm in range(5)]
