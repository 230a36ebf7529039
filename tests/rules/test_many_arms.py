"""On many arms a rule plays one trial at a time, and must play the very same trials."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

import fastbandit as fb
from benchmarks.suite.rules import MyElimination, MyGaussianTopTwo, MyTopTwo, MyUCBE
from fastbandit.rules import program
from tests.helpers import rows
from tests.laws import ALPHA, evenness
from tests.rules.test_meaning import slow
from tests.rules.test_rules import NearTheFirst


@dataclass(frozen=True, kw_only=True)
class Nosy(fb.Rule):
    """Its rival index looks local, but later on reads its neighbour's cost. It pulls pairs."""

    def index(self, state, arm):
        return state.mean(arm) + math.sqrt(state.variance(arm) + 1 / state.pulls(arm))

    def rival_index(self, state, arm):
        other = (arm + 1) % state.n if state.pulls(arm) > 2 else arm
        return -state.cost(state.leader, other) - (state.leader + arm) % 3 - state.pulls(arm)

    def done(self, state):
        return state.glr > 9 or state.cost(state.leader, state.leader) != 0

    def choose(self, state):
        return state.leader, state.rival if state.random() < 0.8 else state.leader


RULES = [
    MyUCBE(budget=700, a=1),
    MyTopTwo(delta=0.3),
    Nosy(),
    fb.TopTwo(k=3, epsilon=0.05, delta=0.1),
    *slow(
        NearTheFirst(k=2, budget=700),
        MyElimination(epsilon=0.3, delta=0.3),
        MyGaussianTopTwo(budget=700),
        fb.TopTwo(k=3, delta=0.1, leader="thompson"),
        fb.KLLUCB(k=2, delta=0.1),
    ),
]


def play(monkeypatch, many, rule, arms, **options):
    monkeypatch.setattr(program, "MANY_ARMS", many)
    monkeypatch.setattr(program, "MANY_ARMS_WITH_LOCAL_INDEX", many)
    runs = fb.simulate(rule, arms, rng=1, allocation=True, history=True, **options)
    return rows(runs), runs.allocation.tolist(), runs.history


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_both_layouts_play_the_same_trials(rule, monkeypatch):
    rng = np.random.default_rng(0)
    for n in (5, 16, 17, 300):  # Trees of one, two and three levels, with many ties.
        means = rng.integers(0, 6, n) / 5
        for arms in (fb.Bernoulli(means), fb.Gaussian(means, sd=rng.choice([0.3, 0.5], n))):
            options = {"trials": 5, "max_pulls": 5000 if isinstance(rule, MyElimination) else 700}
            across_arms = play(monkeypatch, 2, rule, arms, **options)
            assert across_arms == play(monkeypatch, 10**9, rule, arms, **options)


@pytest.mark.slow
def test_that_notices_an_index_that_is_wrongly_taken_to_be_local(monkeypatch):
    allowed = program._LOCAL_METHODS["index"][1] | {"t"}
    monkeypatch.setitem(program._LOCAL_METHODS, "index", (program.use.LOCAL_INDEX, allowed))
    rule, arms = fb.TopTwo(delta=0.1, leader="ucb"), fb.instances.segment(20)
    planted = play(monkeypatch, 2, rule, arms, trials=5, max_pulls=700)
    monkeypatch.undo()
    assert planted != play(monkeypatch, 2, rule, arms, trials=5, max_pulls=700)


def test_rows_that_were_replaced_are_found_again(monkeypatch):
    rule, arms, options = RULES[3], fb.instances.uniform(100), {"trials": 3, "max_pulls": 900}
    roomy = play(monkeypatch, 2, rule, arms, **options)
    monkeypatch.setattr(program, "_MOST_ENTRIES_IN_ROWS", 1)
    assert play(monkeypatch, 2, rule, arms, **options) == roomy


@pytest.mark.parametrize("rule", [RULES[0], RULES[1], RULES[3]], ids=repr)
def test_a_trial_depends_only_on_its_seed_and_number(rule):
    arms, options = fb.instances.Redrawn("uniform", 260), {"rng": 1, "max_pulls": 400}
    whole = rows(fb.simulate(rule, arms, trials=40, workers=1, **options))
    assert (
        rows(fb.simulate(rule, arms, trials=range(39, 2, -5), workers=2, **options))
        == whole[39:2:-5]
    )


@pytest.mark.parametrize("rule", [RULES[0], RULES[1], RULES[3]], ids=repr)
@pytest.mark.parametrize("mean", [0.5, 1.0])
def test_on_equal_arms_each_wins_and_is_pulled_equally_often(rule, mean):
    arms = fb.Bernoulli([mean] * 270)
    runs = fb.simulate(rule, arms, trials=8000, rng=0, max_pulls=271, allocation=True)
    assert evenness(np.bincount(runs.selected[:, 0], minlength=270)) > ALPHA
    assert evenness((runs.allocation - 1).sum(axis=0)) > ALPHA


@pytest.mark.slow
def test_a_mistake_is_reported_with_its_line():
    @dataclass(frozen=True, kw_only=True)
    class Faulty(MyTopTwo):
        def rival_index(self, state, arm):
            return math.log(3 - state.pulls(arm)) + state.pulls(arm)

    with pytest.raises(ValueError, match=r"(?s)Faulty.rival_index.*math.log\(3"):
        fb.run(Faulty(delta=0.1), fb.instances.segment(100), rng=0)


@pytest.mark.parametrize("kind", [fb.TopTwo, *slow(fb.KLLUCB)])
def test_an_honest_run_on_the_papers_arms_needs_no_limit(kind):
    runs = fb.simulate(
        kind(k=20, epsilon=0.1, delta=0.1), fb.instances.uniform(2000), trials=1, rng=0
    )
    assert (runs.status.tolist(), runs.correct.tolist()) == (["finished"], [True])


def test_the_default_limit_grows_with_the_hardness_of_each_trial(monkeypatch):
    monkeypatch.setattr("fastbandit.contract.compiled_trials._LEAST_STEPS", 100)
    endless = MyTopTwo(delta=1e-300)
    for gap, steps in [(0.5, 2000 * 2), (0.25, 2000 * 8), (1e-6, 100), (0, 100)]:
        with pytest.warns(UserWarning, match=f"default limit of {2 + steps:,} pulls"):
            assert fb.run(endless, fb.Gaussian([0, gap], sd=0.5), rng=0).pulls == 2 + steps
