import pickle
from copy import copy

import numpy as np
import pytest

import fastbandit as fb
from benchmarks.suite.workloads import every_arm_drawn, instance
from fastbandit.arms import lazy_plans as plans
from fastbandit.arms.source import Resources
from fastbandit.kernels.sampling import lazy as lazy_kernels
from fastbandit.kernels.sampling import lazy_plan as plan_kernels
from fastbandit.protocol.rounds import Query, SeededRequest, Sweep
from fastbandit.protocol.sets import ArmSets
from fastbandit.protocol.streams import trial_streams
from tests.helpers import rows
from tests.laws import ALPHA, binomial_fit, normal_fit, same_law

TRIALS = 100_000
# A small margin, so that arms survive and the later rounds depend on the first.
ALGORITHM = fb.DeltaElimination(k=2, epsilon=0.05, delta=0.2, margin=0.25)
ARMS = fb.Bernoulli(np.r_[np.linspace(0.37, 0.41, 150), np.full(100, 0.39), 0.0, 0.42])


@pytest.fixture
def spy(monkeypatch):
    """The rows of output in each call that drew lazily, and in each that drew the rest."""
    seen = {"draw_hits": [], "draw_rest": []}
    for name, calls in seen.items():
        kernel = getattr(lazy_kernels, name)
        monkeypatch.setattr(
            lazy_kernels, name, lambda *a, k=kernel, c=calls: c.append(len(a[-1])) or k(*a)
        )
    return seen


def agreement(algorithm, arms, **options):
    lazily = fb.simulate(algorithm, arms, trials=TRIALS, rng=1, **options)
    fully = fb.simulate(algorithm, every_arm_drawn(arms), trials=TRIALS, rng=2, **options)
    views = [
        lambda t: t.selected[:, 0],
        lambda t: t.selected[:, -1],
        lambda t: np.round(8 * np.log(t.pulls)),
        lambda t: t.rounds,
    ]
    varied = [view for view in views if np.mean(view(fully) != np.median(view(fully))) > 0.01]
    return min(same_law(view(lazily).tolist(), view(fully).tolist()) for view in varied)


@pytest.mark.parametrize(
    ("algorithm", "arms"),
    [
        (ALGORITHM, ARMS),
        (fb.DeltaElimination(epsilon=0.1, delta=0.2), fb.instances.segment(400)),
        (fb.DeltaElimination(k=3, epsilon=0.2, delta=0.2), instance("uniform", 400)),
        (
            fb.RoundLimitedElimination(k=2, epsilon=0.3, delta=0.2, rounds=2),
            instance("clustered", 300),
        ),
        (fb.SequentialHalving(k=2, budget=30 * 300, rounds=1), instance("uniform", 300)),
    ],
)
def test_lazy_and_full_rounds_have_one_law(algorithm, arms, spy):
    assert agreement(algorithm, arms) > ALPHA
    assert spy["draw_hits"]


def test_they_have_one_law_with_the_fallback_forced(spy, monkeypatch):
    choose = plan_kernels.choose_count
    monkeypatch.setattr(plan_kernels, "choose_count", lambda h, m, k, _: choose(h, m, k / 2, 0.0))
    assert agreement(ALGORITHM, copy(ARMS)) > ALPHA  # A copy keeps no plan.
    assert sum(spy["draw_rest"]) > TRIALS / 2


def test_the_comparisons_notice_a_planted_bias(monkeypatch):
    chance = plans._hit_chance
    monkeypatch.setattr(plans, "_hit_chance", lambda cutoffs: 0.7 * chance(cutoffs))
    assert agreement(ALGORITHM, copy(ARMS)) < ALPHA
    # Whole trials dilute a bias among the arms that are seldom drawn. One round shows far less.
    monkeypatch.setattr(plans, "_hit_chance", lambda cutoffs: 0.95 * chance(cutoffs))
    for kind, query in [("bernoulli", Query(20)), ("gaussian", Query(20)), ("redrawn", Query(5)),
                        ("bernoulli", Query(1, lambda last: last - 0.005))]:  # fmt: skip
        assert round_fit(kind, 3000, 0.4, one_round(kind, 3000, 0.4, 1000, 10_000, query)) < ALPHA


def one_round(kind, m, mean, n, trials, query, minimize=False):
    arms = {
        "bernoulli": lambda: fb.Bernoulli([mean] * n),
        "gaussian": lambda: fb.Gaussian([mean] * n, sd=[2.0] * n),
        "redrawn": lambda: fb.instances.Redrawn(lambda _rng, n: np.full(n, mean), n),
    }[kind]()
    sweep = Sweep.of(ArmSets.shared(n, np.arange(n, dtype=np.int32), trials), m, query)
    rewards, ties = (trial_streams(seed, range(trials)) for seed in (0, 1))
    units = arms._rewards.directed(minimize).units
    request = SeededRequest([sweep], rewards, ties, units, np.zeros(trials, dtype=bool))
    (answer,) = arms._source(rewards, Resources()).answer(request)
    assert answer.held < n * trials / 4
    return answer


def round_fit(kind, m, mean, answer):
    sums = answer.units.sign * answer.sums.values
    if kind == "gaussian":
        return normal_fit((sums - m * mean) / (2 * m**0.5))
    return binomial_fit(sums, m, mean)


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("kind", ["bernoulli", "gaussian", "redrawn"])
@pytest.mark.parametrize(("m", "mean"), [(3000, 0.4), (2000, 0.97), (10**6, 2e-5), (10**9, 1e-7)])
def test_one_round_is_exact_and_all_queries_see_the_same_one(m, mean, kind, minimize):
    trials = 300
    answer = one_round(kind, m, mean, 10_000, trials, Query(2), minimize)
    top, units = answer.top(2), answer.units
    bars = np.where(np.arange(trials) % 2, top.lowest(), units.sign * mean / units.span)
    more, reaching, everything = answer.top(300), answer.at_least(bars), answer.sums
    assert round_fit(kind, m, mean, answer) > ALPHA
    for got, expected in [
        (top, everything.top(2)),
        (more, everything.top(300)),
        (reaching, everything.at_least(bars * units.span * m)),
    ]:
        assert np.array_equal(got.offsets, expected.offsets)
        assert got.within(expected).all()


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize(
    "algorithm", [ALGORITHM, fb.Racing(k=2, epsilon=0.05, delta=0.2, rounds=2)]
)
@pytest.mark.parametrize(
    "arms",
    [
        instance("uniform", 300),
        fb.instances.Redrawn("normal", 200),
        fb.Gaussian(np.linspace(0, 1, 300), sd=np.linspace(0.5, 0.2, 300)),
    ],
)
def test_they_have_one_law_on_every_kind_of_arms_and_in_both_directions(
    algorithm, arms, minimize, spy
):
    assert agreement(algorithm, arms, minimize=minimize) > ALPHA
    has_equal_pulls = algorithm is ALGORITHM or not isinstance(arms, fb.Gaussian)
    assert bool(spy["draw_hits"]) == has_equal_pulls


@pytest.mark.parametrize(
    ("algorithm", "arms"),
    [
        (ALGORITHM, instance("uniform", 50)),
        (fb.MedianElimination(epsilon=0.1, delta=0.1), ARMS),
        (ALGORITHM, fb.Bernoulli(np.ones(1000))),
    ],
)
def test_every_arm_is_drawn_where_laziness_cannot_pay(algorithm, arms):
    expected = rows(fb.simulate(algorithm, every_arm_drawn(arms), trials=50, rng=0))
    assert rows(fb.simulate(algorithm, arms, trials=50, rng=0)) == expected


@pytest.mark.parametrize("algorithm", [ALGORITHM, fb.MedianElimination(epsilon=0.1, delta=0.1)])
def test_a_large_run_is_the_same_on_any_number_of_threads(algorithm):
    arms = instance("normal", 700_001)
    one, three = (fb.run(algorithm, arms, rng=0, workers=workers) for workers in (1, 3))
    assert (one.history, one.selected.tolist(), one.estimates.tolist()) == (
        three.history,
        three.selected.tolist(),
        three.estimates.tolist(),
    )


def test_plans_that_arms_keep_change_no_trial_and_are_not_pickled():
    means = fb.instances.uniform(3000, rng=0).means
    kept, size = fb.Bernoulli(means), len(pickle.dumps(fb.Bernoulli(means)))
    for epsilon, minimize in [(0.05, False), (0.05, True), (0.0501, True)]:
        for kind in (fb.DeltaElimination, fb.Racing, fb.Racing):
            algorithm, options = kind(epsilon=epsilon, delta=0.1), {"trials": 20, "rng": 0}
            ours, theirs = (
                rows(fb.simulate(algorithm, arms, minimize=minimize, **options))
                for arms in (kept, fb.Bernoulli(means))
            )
            assert ours == theirs
    assert kept._last_plans[1]
    assert len(pickle.dumps(kept)) == size
