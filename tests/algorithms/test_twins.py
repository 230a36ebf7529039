from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbandit as fb
from fastbandit.algorithms.fixed_budget import successive_rejects
from tests.algorithms import method_twins, round_twins, twins
from tests.laws import ALPHA, same_law

CLOSE = np.linspace(0.3, 0.6, 50)


def agreement(algorithm, twin, means, parameters, count):
    """The least p-value over the chosen arms, the pulls and the rounds."""
    rng = np.random.default_rng(0)
    slow = [twin(means, rng, **parameters) for _ in range(count)]
    sd = parameters.get("sd")
    arms = fb.Gaussian(means, sd) if sd else fb.Bernoulli(means)
    fast = fb.simulate(algorithm, arms, trials=4 * count, rng=0)
    chosen, pulls, rounds = zip(*slow, strict=True)
    edges = np.unique(np.quantile([*pulls, *fast.pulls], np.linspace(0, 1, 13), method="lower"))
    least = 1.0
    for theirs, ours in [
        ([min(arms) for arms in chosen], fast.selected.min(axis=1).tolist()),
        ([max(arms) for arms in chosen], fast.selected.max(axis=1).tolist()),
        (np.digitize(pulls, edges).tolist(), np.digitize(fast.pulls, edges).tolist()),
        (rounds, fast.rounds.tolist()) if max(rounds) < 20 else ([0], [0]),
    ]:
        if len(theirs) + len(ours) - max(Counter([*theirs, *ours]).values()) >= 50:
            least = min(least, same_law(theirs, ours))
        else:
            assert np.median(theirs) == np.median(ours)
    if len(set(pulls)) == 1:
        assert set(fast.pulls) == set(pulls)
    return least


@pytest.mark.parametrize("k", [1, 3])
def test_delta_elimination(k):
    parameters = {"k": k, "epsilon": 0.4, "delta": 0.24, "margin": 0.2}
    assert (
        agreement(
            fb.DeltaElimination(**parameters), twins.delta_elimination, CLOSE, parameters, 2500
        )
        > ALPHA
    )


def test_the_comparison_notices_a_planted_fault():
    parameters = {"k": 1, "epsilon": 0.4, "delta": 0.24, "margin": 0.2}
    faulty = fb.DeltaElimination(**parameters | {"margin": 0.1, "q": 2 / 0.8**2})
    assert agreement(faulty, twins.delta_elimination, CLOSE, parameters, 2500) < ALPHA


@pytest.mark.slow
@pytest.mark.parametrize(("k", "rounds", "n"), [(1, 1, 30), (1, 2, 300), (1, 4, 300), (3, 2, 30)])
def test_round_limited_elimination(k, rounds, n):
    parameters = {"k": k, "epsilon": 0.9, "delta": 0.24, "rounds": rounds}
    algorithm, means = fb.RoundLimitedElimination(**parameters), np.linspace(0.3, 0.6, n)
    assert agreement(algorithm, twins.round_limited_elimination, means, parameters, 800) > ALPHA


@pytest.mark.slow
@pytest.mark.parametrize(
    ("means", "heuristic", "count"),
    [
        ([0.2, 0.5, 0.75, 0.3, 0.55], True, 1000),
        ([0.8, 0.55], True, 1000),
        ([0.1, 0.9, 0.05], False, 300),
    ],
)
def test_lil_ucb(means, heuristic, count):
    parameters = {"delta": 0.3, "heuristic": heuristic}
    assert agreement(fb.LilUCB(**parameters), twins.lil_ucb, means, parameters, count) > ALPHA


@pytest.mark.slow
def test_lucb():
    parameters = {"k": 2, "epsilon": 0.6, "delta": 0.3}
    means = [0.2, 0.5, 0.9, 0.45, 0.55]
    assert agreement(fb.LUCB(**parameters), twins.lucb, means, parameters, 1000) > ALPHA


@pytest.mark.parametrize("k", [1, 2, 5])
def test_exact_elimination(k):
    parameters, means = {"k": k, "delta": 0.2}, [0.3, 0.39, 0.44, 0.485, 0.58, 0.625]
    algorithm = fb.ExactElimination(**parameters)
    assert agreement(algorithm, twins.exact_elimination, means, parameters, 800) > ALPHA


def test_exponential_gap():
    algorithm, means = fb.ExponentialGap(delta=0.2), [0.37, 0.38, 0.43, 0.44, 0.5]
    assert agreement(algorithm, twins.exponential_gap, means, {"delta": 0.2}, 1500) > ALPHA


def recorded(log, seed):
    rng = np.random.default_rng(seed)
    means = rng.uniform(0.2, 0.7, 40)

    def pull(arms, pulls):
        log.append((list(arms), list(pulls)))
        return rng.binomial(pulls, means[arms]) + rng.random(len(arms)) / 2

    return pull


HALVING = [
    (fb.MedianElimination, round_twins.median_elimination, {"epsilon": 0.3, "delta": 0.1}),
    (fb.PACHalving, round_twins.pac_halving, {"k": 3, "epsilon": 0.3, "delta": 0.1}),
    (fb.MEAS, round_twins.me_as, {"k": 2, "epsilon": 0.3, "delta": 0.1, "scale": 0.8}),
    *(
        (fb.AggressiveElimination, round_twins.aggressive_elimination,
         {"k": 2, "gap": 0.3, "delta": 0.1, "rounds": rounds})
        for rounds in (1, 3, 9)
    ),
    *(
        (fb.SequentialHalving, round_twins.sequential_halving,
         {"k": 5, "budget": 4000, "rounds": 3, "pooled": pooled})
        for pooled in (False, True)
    ),
]  # fmt: skip


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("kind", "twin", "parameters"), HALVING)
def test_a_halving_method_asks_for_the_same_pulls(kind, twin, parameters, seed):
    ours, theirs = [], []
    result = fb.run(kind(**parameters), fb.Oracle(40, recorded(ours, seed), bounds=(0, 1)), rng=0)
    assert set(result.selected) == set(twin(40, recorded(theirs, seed), **parameters))
    assert ours == theirs


METHODS = [
    (fb.TrackAndStop, method_twins.track_and_stop, {}, 250),
    *(
        (fb.TopTwo, method_twins.top_two, {"k": k, "leader": leader}, 600)
        for k in (1, 2) for leader in ("empirical", "thompson", "ucb")
    ),
    *(
        (kind, twin, {"k": k, "epsilon": epsilon}, 400)
        for kind, twin in [(fb.KLLUCB, method_twins.kl_lucb), (fb.KLRacing, method_twins.kl_racing)]
        for k, epsilon in [(1, 0), (2, 0.2)]
    ),
]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("sd", [None, 0.4])
@pytest.mark.parametrize(("kind", "twin", "parameters", "count"), METHODS)
def test_a_fixed_confidence_method(kind, twin, parameters, count, sd):
    algorithm, means = kind(**parameters, delta=0.4, threshold="heuristic"), [0.5, 0.15, 0.9, 0.1]
    assert agreement(algorithm, twin, means, parameters | {"delta": 0.4, "sd": sd}, count) > ALPHA


@pytest.mark.slow
def test_the_comparison_notices_another_threshold():
    algorithm, parameters = fb.TopTwo(delta=0.2, threshold="heuristic"), METHODS[1][2]
    given = parameters | {"delta": 0.4, "sd": None}
    assert agreement(algorithm, method_twins.top_two, [0.5, 0.15, 0.9, 0.1], given, 600) < ALPHA


@pytest.mark.parametrize("sd", [None, 0.4])
@pytest.mark.parametrize(
    ("kind", "twin", "parameters"),
    [
        (fb.UCBE, method_twins.ucb_e, {"budget": 40, "a": 0.5}),
        (fb.UniformAllocation, method_twins.uniform_allocation, {"budget": 40, "k": 2}),
        *(
            (fb.SuccessiveRejects, method_twins.successive_rejects, {"budget": budget, "k": k})
            for budget, k in [(60, 1), (12, 1), (60, 3), (12, 2)]
        ),
    ],
)
def test_a_fixed_budget_method(kind, twin, parameters, sd):
    means = [0.5, 0.3, 0.7, 0.4, 0.6, 0.55]
    assert agreement(kind(**parameters), twin, means, parameters | {"sd": sd}, 2000) > ALPHA


@given(st.data())
def test_accepts_and_rejects_decides_several_phases_as_it_would_one_by_one(data):
    values = st.sampled_from([-np.inf, 0.0, 0.1, 0.2, 0.3, 0.5, 1.0])  # Withdrawn arms, and ties.
    means = data.draw(st.lists(values, min_size=2, max_size=12))
    places, decisions = (data.draw(st.integers(1, len(means) - 1)) for _ in range(2))
    live, accepts = sorted(means, reverse=True), 0
    for _ in range(decisions):
        left = places - accepts
        if len(live) == left or live[0] - live[left] > live[left - 1] - live[-1]:
            live, accepts = live[1:], accepts + 1
        else:
            live.pop()
    found = successive_rejects._accepts_among(np.array([means]), np.array([places]), decisions)
    assert found.tolist() == [accepts]
