import dataclasses
import re
from functools import partial

import pytest

import fastbandit as fb
from fastbandit.comparison.compare import fitted_racing

ARMS = fb.instances.normal(300, rng=0)
QUESTION = {"epsilon": 0.05, "delta": 0.1, "rng": 0, "trials": 200}


def test_rows_are_frozen_cheapest_first_and_repeat_a_simulation():
    costs = fb.compare(ARMS, **QUESTION)
    assert (len(costs), costs[0].name) == (9, "pairwise-racing")
    assert [cost.pulls_mean for cost in costs] == sorted(cost.pulls_mean for cost in costs)
    for cost in costs:
        trials = fb.simulate(cost.algorithm, ARMS, trials=200, rng=0, history=True)
        assert cost.pulls_mean == trials.pulls.mean()
        assert (
            (trials.pulls <= cost.pulls_p95).mean() >= 0.95 > (trials.pulls < cost.pulls_p95).mean()
        )
        assert (len(cost.round_pulls), cost.round_pulls[0]) == (
            trials.rounds.max(),
            trials.history[0][0].pulls,
        )
        assert cost.name in str(costs)
    with pytest.raises(dataclasses.FrozenInstanceError):
        costs[0].pulls_mean = 0


def test_what_does_not_apply_is_left_out_with_the_reason():
    costs = fb.compare(ARMS, k=3, rounds=2, **QUESTION | {"delta": 0.3})
    assert {cost.name for cost in costs} == {"racing"}
    notes = " ".join(str(costs).split())
    assert re.search(r"Not listed: delta-elimination.*?, as delta must be", notes)
    assert "pac-halving (up to 7 rounds)" in notes


def test_fewer_rounds_are_listed_where_they_are_cheaper():
    question = {"epsilon": 0.01, "delta": 0.05, "rng": 0, "trials": 50}
    one, *others = fb.compare(fb.Bernoulli([0.505, 0.495]), rounds=2, **question)
    assert (one.label, others[0].label) == ("racing --rounds 1", "racing --rounds 2")

    costs = {cost.label: cost for cost in fb.compare(ARMS, rounds=2, **question)}
    one, two = costs["racing --rounds 1"], costs["racing --rounds 2"]
    assert one.pulls_most < two.pulls_most
    assert one.pulls_mean > two.pulls_mean
    assert "--rounds 1" not in repr(fb.compare(ARMS, **question))  # It is dearer on these arms.


def test_exact_algorithms_on_tied_arms_are_flagged():
    costs = fb.compare(fb.Bernoulli([0.5, 0.5]), epsilon=0, delta=0.1, rng=0, trials=20)
    assert {cost.name for cost in costs} == {
        "anytime-racing",
        "pairwise-racing",
        "racing",
        "exact-elimination",
        "exponential-gap",
    }
    assert "tied or nearly so" in str(costs)


def test_a_budget_buys_error_rates():
    arms = fb.Bernoulli([0.5, *[0.4] * 19])
    costs = fb.compare(arms, budget=2000, rng=0)
    assert [cost.error_rate for cost in costs] == sorted(cost.error_rate for cost in costs)
    assert costs[-1].error_interval[0] < 0.43581 < costs[-1].error_interval[1]  # An even split's.
    assert "sequential-halving --pooled" in repr(costs)
    assert costs[0].precision_mean == pytest.approx(1 - costs[0].error_rate)
    assert f"{0.1 * costs[0].error_rate:.3g}  " in repr(costs)  # Its opportunity cost.
    with pytest.raises(TypeError, match="or else a budget"):
        fb.compare(arms, budget=2000, delta=0.1)


def test_a_fitted_schedule_finds_the_lower_of_two_minima_under_any_seed():
    arms = fb.instances.uniform(2000, rng=0)  # Its cost has minima near 22 and near 100 pulls.
    for seed in range(3):
        play = partial(fb.simulate, arms=arms, rng=seed)
        fitted = fitted_racing(fb.Racing(k=20, epsilon=0.01, delta=0.1, rounds=4), play, 200)
        assert 85 < fitted.schedule[0] < 150


def test_a_fitted_schedule_is_cheaper_and_comes_with_its_flag():
    arms = fb.instances.uniform(500, rng=0)
    costs = fb.compare(arms, epsilon=0.01, delta=0.1, rounds=2, rng=0, trials=50)
    fitted, blind = (cost for cost in costs if cost.label.startswith("racing --rounds 2"))
    assert blind.algorithm.schedule is None
    assert fitted.pulls_mean < 0.9 * blind.pulls_mean
    assert f"racing --rounds 2 --schedule {fitted.algorithm.schedule[0]}" in repr(costs)


def test_pull_by_pull_methods_come_on_request_beside_the_bound():
    arms, question = fb.Bernoulli([0.7, 0.4, 0.3]), {"epsilon": 0, "delta": 0.1, "rng": 0}
    assert "track-and-stop" not in [cost.name for cost in fb.compare(arms, **question)]
    costs = fb.compare(arms, **question, all=True)
    assert {cost.name for cost in costs[:3]} == {"pairwise-racing", "track-and-stop", "top-two"}
    assert f"Lower bound: {fb.lower_bound(arms)}" in repr(costs)


def test_revenue_is_costed_by_its_sd_and_never_as_clicks():
    table = {"ad": list("abc"), "views": [10_000] * 3, "revenue": [4012.37, 4420.55, 4890.10]}
    columns = {"successes_column": "revenue", "pulls_column": "views"}
    question = {"epsilon": 0.02, "delta": 0.05, "rounds": 1, "trials": 2}
    with pytest.raises(ValueError, match="bounds"):
        fb.read_arms(table, **columns)
    arms = fb.read_arms(table, **columns, sd=4.8)
    costs = [fb.compare(arms, **question)[0], fb.compare(3, sd=4.8, **question)[0]]
    assert [cost.pulls_mean for cost in costs] == pytest.approx([1.27e6] * 2, rel=0.005)
    with pytest.raises(TypeError, match="give them to read_arms"):
        fb.compare(arms, sd=4.8, **question)
