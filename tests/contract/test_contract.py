"""What every algorithm must do."""

import dataclasses
import pickle
import typing

import numpy as np
import pytest

import fastbandit as fb
from fastbandit.algorithms import catalogue
from fastbandit.engine import drivers
from tests.helpers import EVERY, ROUND_BASED, SEQUENTIAL, facts, rows
from tests.laws import ALPHA, evenness

every = pytest.mark.parametrize("name", EVERY)
round_based = pytest.mark.parametrize("name", ROUND_BASED)
EASY = fb.Bernoulli([0.3, 0.95, 0.1, 0.7, 0.2, 0.0, 0.25])
EXACT = {
    "exact-elimination",
    "exponential-gap",
    "exponential-gap-median",
    "racing-exact",
    "lil-ucb",
}


def test_the_suite_covers_the_catalogue():
    """Thresholding answers another question, and has a suite of its own."""
    assert {fb.Thresholding} | {type(make(1)) for make in EVERY.values()} >= {
        traits.kind for traits in catalogue.CATALOGUE.values()
    }


@every
def test_it_is_a_frozen_value(name):
    algorithm = EVERY[name](2)
    assert pickle.loads(pickle.dumps(algorithm)) == algorithm
    assert hash(algorithm) == hash(EVERY[name](2))
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(algorithm, dataclasses.fields(algorithm)[0].name, 1)
    with pytest.raises(TypeError):
        type(algorithm)(1)


@every
def test_it_finds_the_best_of_easy_arms(name):
    algorithm = EVERY[name](2)
    result = fb.run(algorithm, EASY, rng=0)
    assert result.selected.tolist() == [1, 3][: algorithm.k]
    assert np.abs(result.estimates - EASY.means[result.selected]).max() < 0.15
    assert (result.status, result.guarantee) == ("finished", algorithm.guarantee)
    if name in ROUND_BASED:
        assert (len(result.history), sum(r.pulls for r in result.history)) == (
            result.rounds,
            result.pulls,
        )
    first = fb.simulate(algorithm, EASY, trials=1, rng=0)
    assert (first.pulls[0], first.selected[0].tolist()) == (result.pulls, result.selected.tolist())


@every
@pytest.mark.parametrize("k", [1, 3])
def test_choosing_all_arms_takes_no_pull(name, k):
    algorithm = EVERY[name](k)
    result = fb.run(algorithm, fb.Bernoulli([0.5] * algorithm.k), rng=0)
    assert sorted(result.selected) == [*range(algorithm.k)]
    assert (result.pulls, result.rounds, result.status) == (0, 0, "finished")
    assert np.isnan(result.estimates).all()


@every
def test_means_of_exactly_0_and_1(name):
    result = fb.run(EVERY[name](1), fb.Bernoulli([0, 0, 1, 0]), rng=0)
    assert (result.selected.tolist(), result.estimates.tolist()) == ([2], [1.0])


@round_based
@pytest.mark.parametrize("k", [1, 3, 150])
@pytest.mark.parametrize("limited", [False, True])
def test_a_trial_is_the_same_however_the_work_is_split(name, k, limited, monkeypatch):
    algorithm = ROUND_BASED[name](k)
    arms = fb.Bernoulli(np.round(fb.instances.normal(200, rng=1).means, 4))
    options = {"rng": 5, "history": True}
    if limited:  # This stops some trials and not others.
        options["max_pulls"] = int(
            np.median(fb.simulate(algorithm, arms, trials=24, **options).pulls)
        )
    whole = fb.simulate(algorithm, arms, trials=24, workers=1, **options)
    assert rows(fb.simulate(algorithm, arms, trials=24, workers=3, **options)) == rows(whole)
    assert (
        rows(fb.simulate(algorithm, arms, trials=range(20, 3, -4), **options))
        == rows(whole)[20:3:-4]
    )
    monkeypatch.setattr(drivers, "_MOST_TRIALS", 1)
    monkeypatch.setattr(drivers, "_TRIALS_IN_A_LONG_JOB", 1)
    alone = fb.simulate(algorithm, arms, trials=24, workers=1, **options)
    assert (rows(alone), alone.history) == (rows(whole), whole.history)


@pytest.mark.parametrize("name", SEQUENTIAL)
def test_a_sequential_trial_is_the_same_however_the_work_is_split(name):
    whole = rows(fb.simulate(SEQUENTIAL[name](2), EASY, trials=9, rng=5, workers=1))
    assert (
        rows(fb.simulate(SEQUENTIAL[name](2), EASY, trials=range(4, 9), rng=5, workers=2))
        == whole[4:]
    )


@every
def test_limits_are_never_passed_and_leave_a_sound_guess(name):
    algorithm = EVERY[name](2)
    free = fb.run(algorithm, EASY, rng=0)
    assert facts(
        fb.run(algorithm, EASY, rng=0, max_pulls=free.pulls, max_rounds=free.rounds)
    ) == facts(free)
    cuts = [{"max_pulls": free.pulls - 1}, {"max_pulls": 0}, {"max_rounds": free.rounds - 1}]
    for cut in cuts + [{"max_rounds": rounds} for rounds in range(min(free.rounds, 12))]:
        result = fb.run(algorithm, EASY, rng=0, **cut)
        assert result.status == ("pull_limit" if "max_pulls" in cut else "round_limit")
        assert result.pulls <= cut.get("max_pulls", np.inf)
        assert result.rounds <= cut.get("max_rounds", np.inf)
        assert (len(set(result.selected)), result.guarantee) == (algorithm.k, "none")
        if result.pulls > 200:
            assert set(result.selected) == set([1, 3][: algorithm.k])


@every
def test_equal_arms_are_returned_equally_often(name):
    n, trials = (8, 2000) if name in {*SEQUENTIAL, "own"} else (40, 8000)
    limit = {"max_rounds": 60 if name in SEQUENTIAL else 7} if name in {*EXACT, *SEQUENTIAL} else {}
    for mean in (0.5, 1.0):  # At 1, every comparison is a tie.
        runs = fb.simulate(EVERY[name](2), fb.Bernoulli([mean] * n), trials=trials, rng=0, **limit)
        assert evenness(np.bincount(runs.selected[:, 0], minlength=n)) > ALPHA


@pytest.mark.parametrize("name", sorted(EXACT & ROUND_BASED.keys()))
@pytest.mark.parametrize(("n", "mean"), [(2, 0.5), (3, 1.0), (3, 0.0), (20_000, 0.5)])
def test_tied_means_end_at_the_pull_limit(name, n, mean):
    result = fb.run(EVERY[name](1), fb.Bernoulli([mean] * n), rng=0)
    assert result.status == "pull_limit"
    assert 2**50 < result.pulls == sum(r.pulls for r in result.history) < 2**63
    assert max(r.pulls / r.arms for r in result.history) <= 2**52


@round_based
def test_epsilon_and_estimates_are_in_the_rewards_units(name):
    weights = np.column_stack([1 - EASY.means, EASY.means])
    algorithm = ROUND_BASED[name](2)
    changes = {
        key: 4 * getattr(algorithm, key) for key in ("epsilon", "gap") if hasattr(algorithm, key)
    }
    plain = fb.run(algorithm, fb.Categorical([0, 1], weights), rng=0)
    scaled = fb.run(
        dataclasses.replace(algorithm, **changes), fb.Categorical([-1, 3], weights), rng=0
    )
    assert scaled.selected.tolist() == plain.selected.tolist() == [1, 3][: algorithm.k]
    assert scaled.history == plain.history
    np.testing.assert_allclose(scaled.estimates, 4 * plain.estimates - 1)


@pytest.mark.parametrize("name", sorted(EVERY.keys() - {"own"}))
def test_every_count_flag_and_choice_is_checked(name):
    algorithm = EVERY[name](1)
    kinds, bad = typing.get_type_hints(type(algorithm)), {"k": 0, "rounds": 1001}
    for field in dataclasses.fields(algorithm):
        is_choice = typing.get_origin(kinds[field.name]) is typing.Literal
        if is_choice or kinds[field.name] is bool or field.name in bad:
            with pytest.raises((TypeError, ValueError), match=field.name):
                dataclasses.replace(algorithm, **{field.name: bad.get(field.name, "other")})


def test_a_subclass_may_give_its_own_fields_any_values():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Mine(fb.DeltaElimination):
        rounds: int = 5000
        verbose: bool = 1

    assert Mine(epsilon=0.1, delta=0.1).rounds == 5000
