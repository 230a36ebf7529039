"""A compiled `play` means what its Python says."""

import os
import re
import signal
import threading
import tracemalloc
from dataclasses import dataclass
from itertools import count

import numpy as np
import pytest

import fastbandit as fb
from fastbandit.compiler import supervised, translation
from fastbandit.contract import compiled_trials
from tests.contract import plays
from tests.contract.plays import Compiled, in_python
from tests.helpers import python, rows
from tests.laws import ALPHA, evenness, same_law

MEANS = [0.3, 0.6, 0.5, 0.45, 0.55]
ARMS = fb.Bernoulli(MEANS)
FEATURES = np.array([[1, 0], [0, 1], [0.5, 0.6], [0.7, 0.3], [0.2, 0.9]])
WITHOUT_RNG = [plays.Doubling(), plays.HeapUCB(), plays.Staged(), plays.AboveALine()]
KINDS = [
    ARMS,
    fb.Gaussian(np.add(MEANS, 1e9), [1, 2, 1, 1, 0.5]),
    fb.Categorical([0, 0.5, 1], np.arange(15).reshape(5, 3) % 4 + 1),
    fb.instances.Redrawn(lambda rng, n: (rng.normal(size=n), rng.uniform(1, 2, n)), 5),
]


def assert_same_trials(algorithm, arms, **options):
    ours, theirs = (
        fb.simulate(it, arms, trials=12, rng=1, history=True, allocation=True, **options)
        for it in (algorithm, in_python(algorithm))
    )
    assert rows(ours) == rows(theirs)
    assert ours.history == theirs.history
    np.testing.assert_array_equal(ours.allocation, theirs.allocation)
    np.testing.assert_array_equal(ours.regret_at, theirs.regret_at)


@pytest.mark.parametrize("algorithm", WITHOUT_RNG, ids=lambda it: type(it).__name__)
def test_without_rng_it_plays_the_very_trials_of_its_python(algorithm):
    for arms in KINDS:
        assert_same_trials(algorithm, arms)
        assert_same_trials(algorithm, arms, minimize=True)
    for limit in [{"max_pulls": 0}, {"max_pulls": 21}, {"max_rounds": 3}]:
        assert_same_trials(algorithm, ARMS, **limit)


@pytest.mark.parametrize(
    "algorithm",
    [
        plays.Thompson(),
        *(
            pytest.param(it, marks=pytest.mark.slow)
            for it in [plays.Tracking(), plays.Linear(features=FEATURES)]
        ),
    ],
    ids=lambda it: type(it).__name__,
)
def test_with_rng_it_has_the_law_of_its_python(algorithm):
    ours = fb.simulate(algorithm, ARMS, trials=20_000, rng=0, allocation=True)
    theirs = fb.simulate(in_python(algorithm), ARMS, trials=1000, rng=1, allocation=True)
    outcomes = [
        list(zip(it.selected.min(axis=1).tolist(), it.allocation.argmax(axis=1), strict=True))
        for it in (ours, theirs)
    ]
    assert same_law(*outcomes) > ALPHA
    unequal = fb.simulate(algorithm, fb.Bernoulli(MEANS[::-1]), trials=1000, rng=1)
    assert same_law(ours.selected[:, 0].tolist(), unequal.selected[:, 0].tolist()) < ALPHA


@dataclass(frozen=True, kw_only=True, eq=False)
class Ranks(Compiled):
    values: np.ndarray
    size: int
    k = 1

    def play(self, _n, rng):
        kept = [fb.top_k(self.values, self.size, rng=rng) for _ in range(9)]  # More than are spare.
        for place in kept[0]:
            yield fb.Request(place, place + 1)
        return kept[-1][-1]


def test_top_k_ranks_in_order_and_breaks_ties_evenly():
    values, arms = np.random.default_rng(0).permutation(40), fb.Bernoulli([0.5] * 40)
    for size in (1, 2, 7, 40):
        history = fb.run(Ranks(values=values, size=size), arms).history
        assert [pulls - 1 for _, pulls in history] == np.argsort(-values)[:size].tolist()
    tied = fb.simulate(Ranks(values=np.array([1, 2, 1, 0, 1]), size=3), ARMS, trials=6000, rng=0)
    counts = np.bincount(tied.selected[:, 0])
    assert (counts[1], counts[3], evenness(counts[::2]) > ALPHA) == (0, 0, True)


def test_a_trial_depends_only_on_the_seed_and_its_number():
    whole = rows(fb.simulate(plays.Thompson(), ARMS, trials=50_000, rng=3, workers=2))
    part = fb.simulate(plays.Thompson(), ARMS, trials=range(7, 50_000, 4999), rng=3, workers=1)
    assert rows(part) == whole[7::4999]


@pytest.mark.parametrize("algorithm", WITHOUT_RNG[:2], ids=lambda it: type(it).__name__)
def test_checkpoints_grade_its_own_answer(algorithm):
    checkpoints = [2, 12, 40, 41, 10**6]
    assert_same_trials(algorithm, ARMS, checkpoints=checkpoints)
    curve = fb.simulate(algorithm, ARMS, trials=200, rng=0, checkpoints=checkpoints)
    for column, pulls in enumerate(checkpoints):
        stopped = fb.simulate(algorithm, ARMS, trials=200, rng=0, max_pulls=pulls)
        np.testing.assert_array_equal(curve.regret_at[:, column], stopped.regret)


def test_a_limit_returns_best_and_not_the_best_mean():
    trials = fb.simulate(plays.HeapUCB(), ARMS, trials=200, rng=0, max_pulls=30, allocation=True)
    np.testing.assert_array_equal(trials.selected[:, 0], trials.allocation.argmax(axis=1))


@pytest.mark.parametrize("form", [lambda it: it, in_python])
def test_checkpoints_are_refused_without_best(form):
    with pytest.raises(ValueError, match=r"(?s)own answer.*best="):
        fb.simulate(form(plays.Thompson()), ARMS, trials=2, checkpoints=[4])


def test_it_shares_each_arms_rewards_with_another_algorithm():
    first, second = (fb.simulate(plays.HeapUCB(a=a), ARMS, trials=2000, rng=0) for a in (1, 1.1))
    assert np.corrcoef(first.correct, second.correct)[0, 1] > 0.5


@pytest.mark.slow
def test_other_values_of_the_fields_need_no_compilation():
    fb.run(plays.Linear(features=FEATURES), ARMS), fb.run(plays.Staged(), ARMS)
    compiled = len(translation._ENTRIES)
    assert fb.run(plays.Linear(features=np.eye(5)), ARMS).pulls == 12
    assert fb.run(plays.Staged(k=3, sizes=(1, 2)), ARMS).pulls == 16
    assert len(translation._ENTRIES) == compiled


def test_a_run_keeps_its_history_unless_that_is_long():
    assert fb.run(plays.HeapUCB(budget=7), ARMS).history == ((5, 5), (1, 1), (1, 1))
    assert fb.run(plays.HeapUCB(budget=40_000), ARMS).history is None
    trials = fb.simulate(plays.HeapUCB(budget=40_000), ARMS, trials=2, history=True)
    assert [len(rounds) for rounds in trials.history] == [39_996] * 2


def test_a_power_may_be_an_index_inside_nested_comprehensions():
    class Nested(Compiled):
        k = 1

        def play(self, n, _rng):
            arms = np.arange(n)
            table = [[arms[pow(2, j)] for j in range(2)] for _ in range(2)]
            yield fb.Request(table[1][1], 5)
            return table[1][1]

    assert fb.run(Nested(), ARMS, rng=0).selected.tolist() == [2]


def test_on_real_arms_it_runs_in_python():
    oracle = fb.Oracle(5, lambda arms, pulls: pulls * (arms == 3), binary=True)
    assert fb.run(plays.HeapUCB(), oracle).selected.tolist() == [3]
    experiment = fb.Experiment.create(None, plays.Linear(features=np.eye(5)), 5, binary=True)
    assert experiment.ask().pulls.tolist() == [3]


def far(values, place):
    return values[place]  # in a helper


@dataclass(frozen=True, kw_only=True)
class Faulty(Compiled):
    fault: int
    k = 2

    def play(self, n, rng):  # Each fault is marked with its number and what its message says.
        fault, arms, sums = self.fault, np.arange(n), np.zeros(n)
        zero = (yield fb.Request(0, 1)) * 0
        if fault == 1:
            zero = sums[n]  # 1 IndexError
        if fault == 2:
            zero = far(sums, -n - 1)
        if fault == 3:
            zero = 1 / zero  # 3 ZeroDivisionError: division by zero
        if fault == 4:
            yield fb.Request(arms // 2, 1)  # 4 arm 0 comes twice
        if fault == 5:
            yield fb.Request(arms // 2, arms + 2)  # 5 arm 0 comes twice
        if fault == 6:
            yield fb.Request(n, 1)  # 6 below n = 5, got 5
        if fault == 7:
            yield fb.Request(arms - 1, 1)  # 7 got -1
        if fault == 8:
            yield fb.Request(0, 2**-fault)  # 8 whole numbers
        if fault == 9:
            yield fb.Request(arms, 0)  # 9 at least one arm
        if fault == 10:
            yield fb.Request(arms, arms[1:])  # 10 one for each
        if fault == 11:
            return arms[:1]  # 11 k = 2 arms, got 1
        if fault == 12:
            return [1, 1]  # 12 comes twice
        if fault == 13:
            zero = sums[(sums > 0)[1:]].size  # 13 mask
        if fault == 14:
            zero = n * 3037000500 * 3037000500  # 14 OverflowError
        if fault == 15:
            zero = rng.normal(0, -1)  # 15 scale
        if fault == 16:
            raise KeyError("mine")  # 16 KeyError: 'mine'
        if fault == 17:
            sums[arms + 1] = 1  # 17 IndexError
        if fault == 18:
            arms[1:] += arms[:-1]
            return arms[1:3]
        if fault == 22:
            zero = len(range(n / 2))  # 22 whole number
        if fault == 23:
            for _ in count(n / 2):  # 23 count takes only whole numbers
                break
        if fault == 24:
            table = np.arange(1.0, 5.0).reshape(2, 2)
            table += table.T
            table -= table[:, :1]
            return [int(table[0, 1]), int(table[1, 1]) - 1]
        if fault == 25:
            zero = np.ones((2, n))[:, arms[1:] > 0].size  # 25 mask
        if fault == 26:
            return sorted([1, 2, 3], key=lambda arm: 2**-arm)[:2]
        if fault == 27:
            return sorted([1, 2, 3], key=lambda arm: 1 / (arm - 2))[:2]  # 27 ZeroDivisionError
        while fault == 19:  # stuck
            zero += 1
        while fault == 20:
            yield fb.Request(0, 1)
        return None  # 21 got None


def test_a_fault_raises_with_its_line():
    with open(__file__, encoding="utf-8") as file:  # noqa: PTH123
        marked = re.findall(r"# (\d+) (.*)", file.read())
    assert len(marked) == 21
    for number, message in marked:
        with pytest.raises(ValueError, match=f"Faulty.play .*{message}.*\n.*# {number} "):
            fb.run(Faulty(fault=int(number)), ARMS)
    with pytest.raises(ValueError, match=r"far, in Faulty .*IndexError.*\n.*# in a helper"):
        fb.run(Faulty(fault=2), ARMS)


@pytest.mark.parametrize(("fault", "answer"), [(18, {1, 3}), (24, {2, 3}), (26, {2, 3})])
def test_overlapping_operands_and_sort_keys_give_the_results_of_python(fault, answer):
    assert set(fb.run(Faulty(fault=fault), ARMS).selected) == answer
    assert set(fb.run(in_python(Faulty(fault=fault)), ARMS).selected) == answer


def test_endless_requests_end_at_the_default_limit(monkeypatch):
    monkeypatch.setattr(compiled_trials, "_STEPS_FOR_HARDNESS", 0)
    with pytest.warns(UserWarning, match="default limit of 1,000,000 rounds"):
        assert fb.run(Faulty(fault=20), ARMS).status == "round_limit"


def test_an_endless_loop_warns_and_can_be_interrupted(monkeypatch):
    monkeypatch.setattr(supervised, "_SECONDS_WITHOUT_PROGRESS", 0)
    with pytest.raises(UserWarning, match="made no request"):
        fb.run(Faulty(fault=19), ARMS)
    monkeypatch.undo()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        fb.simulate(Faulty(fault=19), ARMS, trials=4, workers=2)
    signal.signal(signal.SIGINT, previous)


def an_object(_self, n, _rng):
    yield fb.Request(0, 1)
    return object(n)


def a_try(_self, _n, _rng):
    try:
        yield fb.Request(0, 1)
    except ValueError:
        return 0


def other_randomness(_self, n, _rng):
    yield fb.Request(np.random.randint(n), 1)  # noqa: NPY002


def a_mask(_self, n, _rng):
    yield fb.Request(np.ones(n) > 0, 1)


def no_request(_self, _n, _rng):
    yield 3


def no_yield_from(self, n, rng):
    no_request(self, n, rng)
    yield fb.Request(0, 1)


@pytest.mark.parametrize(
    ("play", "message"),
    [
        (an_object, "cannot compile.*compiled = False"),
        (a_try, "`try`"),
        (other_randomness, "use rng, not np.random.randint"),
        (a_mask, r"not a mask.*\n.*np.ones\(n\)"),
        (no_request, "must yield a fastbandit.Request.*\n.*yield 3"),
        (no_yield_from, "just after `yield from`"),
    ],
)
def test_what_cannot_be_compiled_is_refused_with_its_place(play, message):
    with pytest.raises(TypeError, match=f"line \\d+.*{message}"):
        fb.run(type("Mine", (Compiled,), {"k": 1, "play": play})(), ARMS)


def test_trials_that_end_at_a_limit_free_their_arrays():
    def peak(**limit):  # numba allocates through Python, so tracemalloc sees it.
        tracemalloc.start()
        fb.simulate(plays.Staged(), ARMS, trials=20_000, rng=0, workers=1, **limit)
        left = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return left

    fb.simulate(plays.Staged(), ARMS, trials=2, max_rounds=3)  # Compiling is slow when traced.
    assert max(peak(), peak(max_rounds=3)) < 20_000 * 8


@pytest.mark.slow
def test_a_second_process_compiles_nothing_even_without_a_source_file():
    code = """
import heapq, numpy as np, fastbandit as fb
from numba.core import event
class Mine(fb.Algorithm):
    k, compiled = 1, True
    def play(self, n, rng):
        heap = [(-(yield fb.Request(0, 9)), 0), (-(yield fb.Request(1, 9)), 1)]
        heapq.heapify(heap)
        return fb.top_k(np.linalg.solve(np.eye(2), np.array([heap[0][1], 0.5])), 1, rng=rng)
with event.install_recorder("numba:run_pass") as passes:
    print(fb.run(Mine(), fb.Bernoulli([1.0, 0.0])).selected, len(passes.buffer))
"""
    python(code)
    assert python(code).split() == ["[1]", "0"]


def test_optimal_shares_agree_with_the_lower_bound():
    for sd, arms in [(None, ARMS), ([1, 2, 1, 1, 3], fb.Gaussian(MEANS, [1, 2, 1, 1, 3]))]:
        shares, time = fb.optimal_shares(MEANS, sd)
        bound = fb.lower_bound(arms)
        np.testing.assert_allclose([time, *shares], [bound.time, *bound.weights], rtol=1e-6)
    shares, time = fb.optimal_shares([0.5, 0.2, 0.5])
    assert (shares.tolist(), time) == ([0.5, 0, 0.5], np.inf)
    with pytest.raises(ValueError, match="from 0 to 1"):
        fb.optimal_shares([2, 1])
