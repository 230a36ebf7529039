"""Users' rules: compiled, uncompiled, on real arms, and however the work is split."""

import itertools
import os
import tracemalloc
from dataclasses import dataclass, replace
from unittest.mock import Mock

import numba
import numpy as np
import pytest

import fastbandit as fb
from benchmarks.suite.rules import MyElimination, MyTopTwo, MyUCBE
from fastbandit.compiler import translation
from fastbandit.engine.drivers import Options, checked_inputs, driver_for
from fastbandit.protocol import helpers
from fastbandit.rules import on_law
from tests.helpers import facts, python, rows, world
from tests.laws import ALPHA, binomial_fit, evenness, normal_fit, same_law

MEANS = np.array([0.5, 0.8, 0.3, 0.55, 0.1])
ARMS = {
    "bernoulli": fb.Bernoulli(MEANS),
    "categorical": fb.Categorical([0, 0.25, 1], np.column_stack([1 - MEANS, [0.2] * 5, MEANS])),
    "gaussian": fb.Gaussian(MEANS, sd=[0.5, 0.3, 0.4, 0.5, 0.2]),
    "redrawn": fb.instances.Redrawn("uniform", 5),
}
RULES = [MyUCBE(budget=60, a=1), MyTopTwo(delta=0.3), MyElimination(epsilon=0.3, delta=0.3)]
each_rule = pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)


def uncompiled(rule):
    kind = type(type(rule).__name__, (type(rule),), {"compiled": False})
    return kind(**vars(rule))


@each_rule
@pytest.mark.parametrize("kind", ARMS)
def test_compiled_and_uncompiled_runs_agree_trial_for_trial(rule, kind):
    options = {"trials": 12, "rng": 1, "max_pulls": 400, "history": True, "allocation": True}
    options["minimize"] = kind == "gaussian"
    fast, slow = (fb.simulate(own, ARMS[kind], **options) for own in (rule, uncompiled(rule)))
    assert (rows(fast), fast.history) == (rows(slow), slow.history)
    assert np.array_equal(fast.allocation, slow.allocation)
    assert [sum(r.pulls for r in own) for own in fast.history] == fast.pulls.tolist()
    assert [len(own) for own in fast.history] == fast.rounds.tolist()


@each_rule
@pytest.mark.parametrize("kind", ARMS)
def test_a_trial_does_not_depend_on_lanes_batches_or_workers(rule, kind, monkeypatch):
    options = {"rng": 1, "max_pulls": 2000}
    whole = rows(fb.simulate(rule, ARMS[kind], trials=700, workers=1, **options))
    assert rows(fb.simulate(rule, ARMS[kind], trials=700, workers=3, **options)) == whole
    assert (
        rows(fb.simulate(rule, ARMS[kind], trials=range(600, 9, -7), **options)) == whole[600:9:-7]
    )
    monkeypatch.setattr(on_law, "_MOST_ENTRIES", 1)
    monkeypatch.setattr(on_law, "_MOST_ENTRIES_IN_ROUNDS", 1)
    assert rows(fb.simulate(rule, ARMS[kind], trials=100, **options)) == whole[:100]


def test_a_rule_with_slow_steps_returns_to_python_often(monkeypatch):
    """A made-up clock charges 10 ms for each step, on many arms."""
    steps, play, clock = [], on_law.play_across_arms, Mock()

    def counted(plan, law, batch, lanes, *others):
        before = int(lanes.round[0])
        state = play(plan, law, batch, lanes, *others)
        steps.append(int(lanes.round[0]) - before)
        return state

    clock.perf_counter = lambda: 0.01 * sum(steps)
    monkeypatch.setattr(on_law, "play_across_arms", counted)
    monkeypatch.setattr(on_law, "time", clock)
    fb.run(fb.UCBE(budget=3000, a=1), fb.instances.segment(300), rng=0)
    assert sum(steps) > 2500
    assert 8 <= max(steps) <= 20


@each_rule
@pytest.mark.parametrize("kind", ARMS)
@pytest.mark.parametrize("trials", [7, 100])
def test_trials_in_play_move_to_other_threads_unchanged(rule, kind, trials, monkeypatch):
    options = {"trials": trials, "rng": 1, "checkpoints": [20, 50], "max_pulls": 400}
    alone = fb.simulate(rule, ARMS[kind], workers=1, history=True, **options)
    looks, split, moved = itertools.count(), on_law._Loop._split, []
    monkeypatch.setattr(on_law, "_WORK_A_CALL", 1)
    monkeypatch.setattr(
        helpers.Helpers, "seconds", property(lambda _: 1e-3 if next(looks) < 3 else 1.0)
    )
    monkeypatch.setattr(on_law._Loop, "_split", lambda loop: moved.append(1) or split(loop))
    shared = fb.simulate(rule, ARMS[kind], workers=4, history=True, **options)
    assert len(moved) >= 3
    assert (rows(shared), shared.history) == (rows(alone), alone.history)
    assert np.array_equal(shared.regret_at, alone.regret_at)


@each_rule
@pytest.mark.parametrize("n", [3, 13])
@pytest.mark.parametrize("mean", [0.5, 1.0])
def test_on_equal_arms_every_arm_wins_and_is_pulled_equally_often(rule, n, mean):
    runs = fb.simulate(
        rule, fb.Bernoulli([mean] * n), trials=20_000, rng=0, max_pulls=47, allocation=True
    )
    assert evenness(np.bincount(runs.selected[:, 0])) > ALPHA
    if np.ptp(runs.allocation):
        assert (
            same_law(runs.allocation[::2, 0].tolist(), runs.allocation[1::2, -1].tolist()) > ALPHA
        )


@dataclass(frozen=True)
class Sampler(fb.Rule):
    """Stops at once after `pulls` pulls of arm 0, which it then chooses."""

    pulls: float
    at_once: bool

    @property
    def allocate(self):
        return self.in_one_round if self.at_once else super().allocate

    def in_one_round(self, state):
        state.request(0, self.pulls // 2)
        state.request(0, self.pulls - self.pulls // 2)

    def index(self, _state, arm):
        return -arm

    def score(self, _state, arm):
        return -arm

    def done(self, state):
        return state.pulls(0) >= self.pulls


def sums_of(rule, arms, trials=50_000):
    driver = driver_for(checked_inputs(rule, arms, False, True), Options(0))
    outcome, _ = driver.play(range(trials), helpers.Helpers())
    return outcome.estimates[:, 0] * rule.pulls


@pytest.mark.parametrize(("pulls", "at_once"), [(9, False), (9, True), (5000, True)])
def test_draws_are_exact(pulls, at_once):
    rule = Sampler(pulls, at_once)
    assert binomial_fit(sums_of(rule, fb.Bernoulli([0.3, 0])).round(), pulls, 0.3) > ALPHA
    assert (
        normal_fit((sums_of(rule, fb.Gaussian([2, 0], [3, 1])) - 2 * pulls) / (3 * pulls**0.5))
        > ALPHA
    )
    values, weights = np.array([1, 2, 5]), np.array([[5, 1, 4], [1, 0, 0]])
    theirs = np.random.default_rng(0).multinomial(pulls, weights[0] / 10, 50_000) @ values
    assert (
        same_law(sums_of(rule, fb.Categorical(values, weights)).round().tolist(), theirs.tolist())
        > ALPHA
    )


@dataclass(frozen=True, kw_only=True)
class NearTheFirst(fb.Rule):
    """Its index looks local, but reads another arm's mean."""

    k: int
    budget: int

    def index(self, state, arm):
        return bonus(state.pulls(arm)) - abs(state.mean(arm) - state.mean(0))

    def done(self, state):
        return state.t >= self.budget


@numba.njit
def bonus(pulls):
    return WIDTHS[0] / np.sqrt(pulls)


WIDTHS = np.array([0.5])


def test_an_index_may_read_other_arms_and_call_helpers():
    rule, options = NearTheFirst(k=2, budget=80), {"trials": 20, "rng": 0, "allocation": True}
    fast, slow = (
        fb.simulate(own, ARMS["bernoulli"], **options) for own in (rule, uncompiled(rule))
    )
    assert (rows(fast), fast.allocation.tolist()) == (rows(slow), slow.allocation.tolist())


def test_a_sweep_compiles_once_and_changed_code_compiles_afresh():
    source = "\nclass Mine(fb.Rule):\n    def done(self, state): return state.t >= stop()"
    fb.run(RULES[0], ARMS["bernoulli"])
    compiled = len(translation._ENTRIES)
    for n, a, budget in [(2, 0.5, 10), (70, 3, 500)]:
        assert fb.run(MyUCBE(budget=budget, a=a), fb.instances.segment(n)).pulls == budget
    assert len(translation._ENTRIES) == compiled

    notebook = {"fb": fb, "__name__": "__main__"}
    cells = ["def stop(): return 20" + source, "def stop(): return 30"]
    for cell, pulls in zip(cells, [20, 30], strict=True):
        exec(cell, notebook)
        assert fb.run(notebook["Mine"](), ARMS["bernoulli"]).pulls == pulls


@each_rule
def test_a_rule_runs_on_an_oracle_and_in_an_experiment(rule, tmp_path):
    def pull(arms, pulls):  # Nothing is random but the rule's own choices.
        return pulls * MEANS[arms]

    expected = fb.run(rule, fb.Oracle(5, pull, bounds=(0, 1)), rng=2)
    experiment = fb.Experiment.create(tmp_path / "e.db", rule, 5, bounds=(0, 1), rng=2)
    while not experiment.done:
        owed = experiment.ask()
        experiment.tell(
            round=owed.round, arms=owed.arms, pulls=owed.pulls, sums=pull(owed.arms, owed.pulls)
        )
        experiment.advance()
    assert facts(fb.Experiment.open(tmp_path / "e.db", algorithm=rule).result) == facts(expected)
    assert expected.selected.tolist() == [1]
    assert (
        fb.run(rule, fb.Oracle(5, world(MEANS), binary=True), max_rounds=2).status == "round_limit"
    )


def test_on_an_oracle_it_has_the_law_of_a_simulation():
    rng, rule = np.random.default_rng(0), MyUCBE(budget=12, a=0.3)
    oracle = fb.Oracle(5, lambda arms, pulls: rng.binomial(pulls, MEANS[arms]), binary=True)
    real = [int(fb.run(rule, oracle, rng=seed).selected[0]) for seed in range(300)]
    simulated = fb.simulate(rule, ARMS["bernoulli"], trials=5000, rng=0).selected[:, 0]
    assert same_law(real, simulated.tolist()) > ALPHA


@pytest.mark.slow
def test_without_the_compiler_the_library_imports_and_gives_the_same_trials():
    code = """
import fastbandit as fb
from benchmarks.suite.rules import *
bernoulli, gaussian = fb.Bernoulli([0.2, 0.9, 0.5]), fb.Gaussian([0, 1, 3])
for algorithm in [
    MyUCBE(budget=30, a=1), MyTopTwo(delta=0.3), MyElimination(epsilon=0.3, delta=0.3),
    fb.Racing(epsilon=0.1, delta=0.1), fb.AnytimeRacing(epsilon=0.1, delta=0.1),
    fb.TrackAndStop(delta=0.3, threshold="heuristic"),
]:
    for arms in (bernoulli, gaussian):
        runs = fb.simulate(algorithm, arms, trials=3, rng=0, allocation=True)
        print(runs.selected.tolist(), runs.allocation.tolist())
many = fb.instances.segment(70)
print(fb.run(fb.TopTwo(k=2, delta=0.3), many, rng=0, max_pulls=80).selected)
"""
    assert python(code, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}) == python(code)


def test_memory_does_not_grow_with_the_pulls_and_many_arms_are_fine():
    def peak(budget):
        tracemalloc.start()
        fb.run(replace(RULES[0], budget=budget), ARMS["bernoulli"], rng=0)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(10**6) < 2 * peak(100)
    arms = fb.Bernoulli(np.arange(10**5) == 77)
    assert fb.run(MyUCBE(budget=10**5 + 200, a=0.1), arms, rng=0).selected.tolist() == [77]
