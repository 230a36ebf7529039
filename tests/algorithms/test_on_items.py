"""PairwiseRacing and the fixed budgets on shared items."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
from scipy import stats

import fastbandit as fb
from benchmarks.items import classifiers, numpy_twin
from fastbandit.algorithms.racing import wealth
from fastbandit.kernels.statistics.gap_bets import log_e_value
from fastbandit.protocol.items import Seeds, Shuffle
from fastbandit.protocol.streams import trial_streams
from tests.helpers import EVERY, python, real_data, rows

FALSE_ALARM = 1e-5
BUDGETS = [
    fb.SequentialHalving,
    partial(fb.SequentialHalving, pooled=True),
    fb.SuccessiveRejects,
    fb.UniformAllocation,
]


def exceeds(errors, trials, delta):
    return stats.binom.sf(errors - 1, trials, delta) < FALSE_ALARM


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("stake", [0.3, 100.0])
def test_a_block_without_replacement_is_a_fair_bet_at_best(size, stake):
    differences = np.array([1, 1, -1, 0.5, -0.25, 0, -1, -1])
    blocks = [np.array(block) for block in itertools.combinations(differences, size)]

    def mean_factor(ceiling):
        return np.mean([np.exp(log_e_value(d, stake, ceiling, True)) for d in blocks])

    assert mean_factor(differences.mean()) <= 1 + 1e-12
    assert mean_factor(differences.mean() - 0.4) > 1


def test_the_unbounded_bet_is_fair_on_any_symmetric_differences():
    for centre, spread, stake in itertools.product([0, -0.3], np.geomspace(0.01, 50, 30), [0.1, 2]):
        sides = [np.array([centre + sign * spread]) for sign in (1, -1)]
        assert np.mean([math.exp(log_e_value(d, stake, 0.0, False)) for d in sides]) <= 1


def hard_table(items, n, k, lead):
    """The best k lead by so many items, and are right just where the others are wrong. Sorted."""
    best = np.arange(items) < items // 2 + lead
    return np.column_stack([best] * k + [np.arange(items) >= items - items // 2] * (n - k))


@pytest.mark.parametrize(
    ("items", "n", "k", "epsilon", "lead"),
    [(300, 2, 1, 0, 1), (3000, 8, 1, 0, 1), (2000, 6, 1, 0.03, 61), (600, 5, 2, 0.02, 13)],
)
@pytest.mark.parametrize("minimize", [False, True])
def test_errors_stay_within_delta_on_hard_sorted_tables(items, n, k, epsilon, lead, minimize):
    scores = hard_table(items, n, k, lead)
    table = fb.ItemTable(7 - 2.5 * scores if minimize else scores)
    algorithm = fb.PairwiseRacing(k=k, epsilon=epsilon * (2.5 if minimize else 1), delta=0.2)
    runs = fb.simulate(algorithm, table, trials=4000, rng=0, minimize=minimize)
    assert not exceeds((~runs.correct).sum(), 4000, 0.2)
    assert runs.pulls.max() <= scores.size


@pytest.mark.slow
def test_a_planted_fault_in_the_finite_correction_is_caught(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    code = """
import fastbandit as fb
from fastbandit.algorithms.racing import on_items
from tests.algorithms.test_on_items import hard_table
right = on_items.ceiling_under
on_items.ceiling_under = lambda margin, lead, *rest: right(margin, 5 * lead, *rest)
algorithm = fb.PairwiseRacing(epsilon=0, delta=0.2)
runs = fb.simulate(algorithm, fb.ItemTable(hard_table(300, 2, 1, 1)), trials=1000, rng=0, workers=1)
print((~runs.correct).sum())
"""
    assert exceeds(int(python(code)), 1000, 0.2)


def errors_on_endless_items(bounds, trials):
    """The best arm leads by a hair over epsilon, which is small beside its noise."""
    world = np.random.default_rng(0)

    def score(arm, seeds):
        return (world.choice([-1.0, 1.0], len(seeds)) + 0.05005) * (arm == 0)

    algorithm, arms = (
        fb.PairwiseRacing(epsilon=0.05, delta=0.05),
        fb.ItemOracle(2, score, None, bounds),
    )
    return sum(fb.run(algorithm, arms, rng=seed).selected[0] != 0 for seed in range(trials))


@pytest.mark.slow
@pytest.mark.parametrize("bounds", [None, (-1, 1.1)])
def test_errors_stay_within_delta_on_endless_items(bounds):
    assert not exceeds(errors_on_endless_items(bounds, 4000), 4000, 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("bounds", [None, (-1, 1.1)])
def test_that_test_notices_a_threshold_that_is_cut_tenfold(bounds, monkeypatch):
    level_after = wealth.level_after
    monkeypatch.setattr(
        wealth, "level_after", lambda *question: level_after(*question) - math.log(10)
    )
    assert exceeds(errors_on_endless_items(bounds, 4000), 4000, 0.05)


@pytest.mark.parametrize("epsilon", [0, 0.02])
def test_it_agrees_in_law_with_its_twin(epsilon):
    scores, rng = classifiers(1500, 12) * np.linspace(0.999, 1, 12), np.random.default_rng(0)
    twin = np.array([numpy_twin(scores, epsilon, 0.05, rng) for _ in range(400)])
    algorithm = fb.PairwiseRacing(epsilon=epsilon, delta=0.05)
    runs = fb.simulate(algorithm, fb.ItemTable(scores), trials=4000, rng=0)
    assert stats.ttest_ind(runs.pulls, twin[:, 1], equal_var=False).pvalue > FALSE_ALARM


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "cells", "ceilings"),
    [
        ("mmlu-pro.csv", 28 * 12_002, [(0.013, 11), (0.012, 10), (0.128, 15)]),
        ("imagenet-v2.csv", 67 * 10_000, [(0.111, 17), (0.094, 16), (0.249, 16)]),
        ("bluebirds-answers.csv", 39 * 108, [(0.59, 6), (0.60, 6), (0.82, 6)]),
    ],
)
def test_real_tables_take_a_small_share(file, cells, ceilings):
    table = fb.read_arms(real_data(file), paired=True)
    for (k, epsilon), (share, rounds) in zip([(1, 0), (1, 0.01), (5, 0.01)], ceilings, strict=True):
        algorithm = fb.PairwiseRacing(k=k, epsilon=epsilon, delta=0.05)
        runs = fb.simulate(algorithm, table, trials=1500, rng=0)
        assert runs.pulls.mean() / cells <= share
        assert runs.rounds.mean() <= rounds
        assert not exceeds((~runs.correct).sum(), 1500, 0.05)


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("make", BUDGETS)
def test_a_budget_beyond_the_table_is_exact_and_costs_no_more(make, k):
    scores = np.random.default_rng(0).random((50, 9))
    runs = fb.simulate(make(k=k, budget=10**6), fb.ItemTable(scores), trials=20, rng=0)
    assert runs.correct.all()
    assert (runs.pulls == scores.size).all()


@pytest.mark.parametrize("budget", [120, 330, 400])
@pytest.mark.parametrize("make", BUDGETS)
def test_an_arms_jth_pull_is_the_jth_item(make, budget):
    scores, seen = np.random.default_rng(0).random((50, 9)), {arm: [] for arm in range(9)}

    def score(arm, items):
        seen[arm] += items
        return scores[items, arm]

    algorithm = make(k=3, budget=budget)
    result = fb.run(algorithm, fb.ItemOracle(9, score, range(50)), rng=1)
    longest = max(seen.values(), key=len)
    assert len(set(longest)) == len(longest)
    assert all(items == longest[: len(items)] for items in seen.values())
    assert result.table["pulls"].tolist() == list(map(len, seen.values()))
    assert result.pulls <= budget
    runs = fb.simulate(algorithm, fb.ItemTable(scores), trials=200, rng=1)
    assert runs.selected[0].tolist() == result.selected.tolist()
    assert all(len(set(chosen)) == 3 for chosen in runs.selected.tolist())


@pytest.mark.parametrize("name", EVERY)
def test_other_algorithms_refuse_and_say_which_to_use(name):
    table, algorithm = fb.ItemTable(np.eye(4)), EVERY[name](1)
    if name.startswith(("pairwise", "racing", "sequential-halving", "successive", "uniform")):
        assert fb.run(algorithm, table).pulls == 16
    else:
        with pytest.raises(ValueError, match="Use PairwiseRacing"):
            fb.run(algorithm, table)


@pytest.mark.parametrize("limit", [{}, {"max_pulls": 0}, {"max_pulls": 2500}, {"max_rounds": 3}])
def test_a_trial_depends_only_on_its_seed_and_number(limit):
    table, algorithm = (
        fb.ItemTable(classifiers(900, 15)),
        fb.PairwiseRacing(k=2, epsilon=0.02, delta=0.1),
    )
    together = fb.simulate(algorithm, table, trials=12, rng=3, workers=1, **limit)
    apart = [
        fb.simulate(algorithm, table, trials=range(i, i + 1), rng=3, **limit) for i in range(12)
    ]
    assert rows(together) == [rows(one)[0] for one in apart]
    assert together.pulls.max() <= limit.get("max_pulls", math.inf)


def test_identical_arms_win_equally_often():
    scores = np.tile(np.random.default_rng(0).random((400, 1)) < 0.5, 5)
    for epsilon in (0, 0.1):
        algorithm = fb.PairwiseRacing(k=2, epsilon=epsilon, delta=0.1)
        runs = fb.simulate(algorithm, fb.ItemTable(scores), trials=3000, rng=0)
        assert stats.chisquare(np.bincount(runs.selected.ravel())).pvalue > FALSE_ALARM


def test_a_capacity_is_kept_and_can_be_filled():
    table = fb.ItemTable(classifiers(900, 15))
    for fill in (False, True):
        algorithm = fb.PairwiseRacing(epsilon=0, delta=0.1, capacity=1000, fill=fill)
        history = fb.run(algorithm, table, rng=0).history
        assert max(round.pulls for round in history) <= 1000
        assert all(round.pulls > 1000 - round.arms for round in history[:-1]) == fill
    with pytest.raises(ValueError, match="at least n = 15"):
        fb.run(fb.PairwiseRacing(epsilon=0, delta=0.1, capacity=14), table)


def test_tied_arms_on_endless_items_stop_at_the_limit(monkeypatch):
    monkeypatch.setattr("fastbandit.algorithms.racing.allocation.MOST_ITEMS", 5000)
    twins = fb.ItemOracle(2, lambda _, seeds: np.sin(seeds), bounds=None)
    assert fb.run(fb.PairwiseRacing(epsilon=0, delta=0.1), twins).status == "pull_limit"
    assert fb.run(fb.PairwiseRacing(epsilon=1e-6, delta=0.1), twins).rounds == 1


def test_every_order_is_equally_likely_however_it_is_asked_for():
    streams = trial_streams(0, range(24_000))
    whole, in_parts = Shuffle(4, streams), Shuffle(4, streams)
    whole.next(np.full(24_000, 4))
    for count in (1, 2, 1):
        in_parts.next(np.full(24_000, count))
    assert np.array_equal(whole.order, in_parts.order)
    counts = np.unique(whole.order, axis=0, return_counts=True)[1]
    assert counts.size == 24
    assert stats.chisquare(counts).pvalue > FALSE_ALARM


def test_seeds_never_repeat_and_fit_31_bits():
    seeds = Seeds(trial_streams(0, range(1)))
    drawn = np.concatenate([seeds.next_of_one(10**5) for _ in range(10)])
    assert np.unique(drawn).size == 10**6
    assert 0 <= drawn.min() <= drawn.max() < 2**31
