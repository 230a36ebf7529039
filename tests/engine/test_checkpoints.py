"""Each checkpoint must be the answer of a separate run with that `max_pulls`."""

from dataclasses import dataclass

import numpy as np
import pytest

import fastbandit as fb
from tests.helpers import EVERY, rows

MEANS = np.array([0.5, 0.62, 0.3, 0.55, 0.1, 0.4, 0.45])
ITEMS = fb.ItemTable(np.random.default_rng(0).random((900, 7)) < MEANS)


def assert_as_separate_runs(algorithm, arms, checkpoints, **options):
    options |= {"trials": 25, "rng": 3}
    runs = fb.simulate(algorithm, arms, checkpoints=checkpoints, **options)
    assert rows(runs) == rows(fb.simulate(algorithm, arms, **options))
    assert runs.checkpoints.tolist() == list(checkpoints)
    for at, pulls in enumerate(checkpoints):
        alone = fb.simulate(algorithm, arms, **options | {"max_pulls": pulls})
        assert runs.regret_at[:, at].tolist() == alone.regret.tolist(), pulls
        assert runs.correct_at[:, at].tolist() == alone.correct.tolist(), pulls
    return runs


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("k", [1, 3])
def test_every_algorithm(name, k):
    algorithm, arms = EVERY[name](k), fb.Bernoulli(MEANS)
    first = fb.simulate(algorithm, arms, trials=1, rng=3, max_pulls=10**9)
    (end,) = first.pulls.tolist()
    checkpoints = sorted({0, 6, 7, 8, 9, 30, 200, end // 9, end // 2, end - 1, end, 2 * end})
    assert np.ptp(assert_as_separate_runs(algorithm, arms, checkpoints).regret_at) > 0


@pytest.mark.parametrize(
    "name", ["top-two", "lucb", "lil-ucb", "kl-racing", "anytime-racing", "own"]
)
@pytest.mark.parametrize("limit", [{"max_rounds": 0}, {"max_rounds": 9}, {"max_pulls": 900}])
def test_beside_other_limits_on_redrawn_arms(name, limit):
    arms = fb.instances.Redrawn("normal", 9, sd=0.5)
    assert_as_separate_runs(EVERY[name](2), arms, [3, 12, 13, 40, 900], minimize=True, **limit)


@pytest.mark.parametrize(
    ("name", "arms", "checkpoints"),
    [
        ("top-two", fb.instances.uniform(80, rng=0), [79, 80, 81, 300, 301]),
        ("racing", fb.instances.uniform(2000, rng=0), [10**4, 10**5, 2 * 10**5, 10**6]),
        ("pairwise-racing", ITEMS, [10, 200, 1000, 3000]),
    ],
)
def test_across_arms_on_lazy_rounds_and_on_shared_items(name, arms, checkpoints):
    assert_as_separate_runs(EVERY[name](2), arms, checkpoints)


class Endless(fb.Rule):
    """It has no `done`, and its scores draw on the same random numbers as its choices."""

    def choose(self, state):
        return int(state.random() * state.n)

    def score(self, state, arm):
        return state.mean(arm) + state.random() / 10


def test_a_rule_needs_no_done_if_it_has_a_limit():
    arms = fb.Bernoulli(MEANS)
    runs = assert_as_separate_runs(Endless(), arms, [10, 50, 51, 80], max_pulls=80)
    assert set(runs.pulls) == {80}
    assert rows(fb.simulate(Endless(), arms, trials=25, rng=3, checkpoints=[80])) == rows(runs)
    oracle = fb.Oracle(7, lambda arms, pulls: pulls * MEANS[arms], bounds=(0, 1))
    assert fb.run(Endless(), oracle, max_pulls=20).pulls == 20
    for endless in (lambda: fb.run(Endless(), arms), lambda: fb.run(Endless(), oracle)):
        with pytest.raises(TypeError, match=r"would never stop.*or set max_pulls"):
            endless()
    with pytest.raises(TypeError, match="would never stop"):
        fb.Experiment.create(None, Endless(), 7, binary=True)


def test_a_score_that_would_change_its_trial_is_refused():
    @dataclass(frozen=True)
    class Forgetful(Endless):
        compiled = False

        def score(self, state, arm):
            state.set_arm_memory(arm, 0)
            return 0

    with pytest.raises(ValueError, match="score sets a memory"):
        fb.simulate(Forgetful(), fb.Bernoulli(MEANS), trials=1, checkpoints=[9])


def test_no_default_limit_comes_before_a_checkpoint(monkeypatch):
    monkeypatch.setattr("fastbandit.contract.compiled_trials._LEAST_STEPS", 10)
    monkeypatch.setattr("fastbandit.algorithms.by_pull.built_in_play._PULLS_ON_TIES", 10)
    for algorithm in (fb.TopTwo(delta=1e-9), fb.LilUCB(delta=1e-9)):
        with pytest.warns(UserWarning, match="default limit"):
            runs = fb.simulate(
                algorithm, fb.Bernoulli([0.5, 0.5]), trials=2, rng=0, checkpoints=[99]
            )
        assert runs.pulls.min() >= 99


@pytest.mark.parametrize(
    ("checkpoints", "message"),
    [
        (100, "must be a list"),
        ([], "from 1 to 10,000"),
        (range(10**12), "from 1 to 10,000"),
        ([1.5], "each checkpoint must be a whole number"),
        ([5, 5], "must rise, but 5 follows 5"),
        ([2000], "2,000 is past max_pulls = 1,000"),
    ],
)
def test_bad_checkpoints(checkpoints, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fb.simulate(
            EVERY["racing"](1),
            fb.Bernoulli(MEANS),
            trials=1,
            max_pulls=1000,
            checkpoints=checkpoints,
        )
