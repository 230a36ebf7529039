"""Which rewards a rule gets: those of any other algorithm under its seed, and its first pulls."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats

import fastbandit as fb
from benchmarks.suite.rules import MyUCBE
from fastbandit.rules import program
from tests.arms.test_simulator import exponential
from tests.laws import ALPHA, normal_fit
from tests.rules.test_meaning import slow
from tests.rules.test_rules import ARMS, MEANS

GAUSSIAN = fb.Gaussian([7.0, 3.0, 0.0], sd=[2.0, 1.0, 5.0])


@dataclass(frozen=True, kw_only=True)
class Reports(fb.Rule):
    """Stops at a budget, and keeps in its memory what it knows of the first and the last arm."""

    budget: int

    def done(self, state):
        for slot, arm in enumerate((0, state.n - 1)):
            state.set_trial_memory(state.mean(arm), slot)
            state.set_trial_memory(state.variance(arm), 2 + slot)
        return state.t >= self.budget


@dataclass(frozen=True, kw_only=True)
class InPairs(Reports):
    """Pulls the arms in turn, each twice in a step."""

    first_pulls: int = 1

    def choose(self, state):
        return state.round % state.n, state.round % state.n


@dataclass(frozen=True, kw_only=True)
class InRounds(Reports):
    first_pulls: int = 0

    def allocate(self, state):
        for arm in range(state.n):
            state.request(state.n - 1 - arm, 1)


class ArmByArm(fb.Algorithm):
    """Takes seven rewards of one arm before it goes on to the next."""

    k, seen = 1, None

    def play(self, n, _rng):
        rewards = []
        for pull in range(7 * n):
            rewards.append((yield fb.Request(pull // 7, 1)))
        self.seen.append(np.reshape(rewards, (n, 7)))
        return 0


@pytest.fixture(params=["across trials", "across arms", "in rounds"])
def kind(request, monkeypatch):
    """A rule for each of the engine's loops."""
    if request.param == "across arms":
        monkeypatch.setattr(program, "MANY_ARMS", 2)
    return InRounds if request.param == "in rounds" else InPairs


@pytest.mark.parametrize("compiled", [False, *slow(True)])
def test_an_arms_rewards_are_those_that_a_play_gets_in_another_order(kind, compiled, monkeypatch):
    simulator = fb.Simulator(MEANS, exponential, sd=1, compiled=compiled)
    for arms in [simulator] if compiled else [*ARMS.values(), simulator]:
        memory = fb.simulate(kind(budget=35), arms, trials=70, rng=4).memory
        for trial in (0, 69):
            monkeypatch.setattr(ArmByArm, "seen", [])
            fb.simulate(ArmByArm(), arms, trials=range(trial, trial + 1), rng=4)
            rewards = ArmByArm.seen[0][[0, -1]]
            expected = [*rewards.mean(axis=1), *rewards.var(axis=1, ddof=1)]
            assert memory[trial, :4] == pytest.approx(expected)


def test_two_settings_of_a_rule_share_their_luck():
    arms = fb.Bernoulli([0.5, 0.45, 0.43, 0.4])
    runs = [fb.simulate(MyUCBE(budget=1000, a=a), arms, trials=4000, rng=0) for a in (1, 1.1)]
    assert np.corrcoef([it.correct for it in runs])[0, 1] >= 0.8


def test_a_simulator_draws_only_the_pulls_that_are_used_and_may_raise(kind):
    calls, most = [], [np.inf]

    def draw(rng, _arm, mean):
        calls.append(mean)
        if len(calls) > most[0]:
            raise OSError("the model has failed")
        return rng.normal(mean)

    arms = fb.Simulator(MEANS, draw, sd=1, compiled=False)
    fb.run(kind(budget=5), arms, rng=0)  # The simulator is checked at its first use.
    calls.clear()
    assert fb.simulate(kind(budget=35), arms, trials=3, rng=0).pulls.sum() == len(calls) == 105
    for most[0] in (2, 20):  # In the opening, and after it.
        calls.clear()
        with pytest.raises(OSError, match="the model has failed"):
            fb.run(kind(budget=35), arms, rng=0)


@pytest.mark.parametrize("kind", [InRounds, *slow(InPairs)])
def test_first_pulls_are_one_round_with_the_exact_mean_and_variance(kind):
    runs = fb.simulate(kind(budget=0, first_pulls=80), GAUSSIAN, trials=20_000, rng=0)
    assert (set(runs.pulls), set(runs.rounds)) == ({240}, {1})
    assert normal_fit((runs.memory[:, 0] - 7) / 2 * 80**0.5) > ALPHA
    assert normal_fit(stats.norm.ppf(stats.chi2.cdf(runs.memory[:, 3] * 79 / 25, 79))) > ALPHA


@pytest.mark.slow
def test_first_pulls_keep_to_limits_and_checkpoints(kind, monkeypatch):
    rule, arms = kind(budget=10**6, first_pulls=80), fb.Bernoulli([0, 1, 0])
    assert fb.run(rule, arms, max_pulls=239, rng=0).pulls == 0
    assert fb.run(rule, arms, max_rounds=1, rng=0).pulls == 240
    runs = fb.simulate(rule, arms, trials=300, rng=0, checkpoints=[239, 240], max_pulls=250)
    assert runs.regret_at[:, 0].any()
    assert not runs.regret_at[:, 1].any()
    monkeypatch.setattr("fastbandit.contract.compiled_trials._LEAST_STEPS", 100)
    rule = replace(rule, budget=0, first_pulls=10**9)  # The default limit counts from the opening.
    assert fb.run(rule, arms, rng=0).pulls == 3 * 10**9


@pytest.mark.parametrize(
    ("rewards", "rounds"), [({"binary": True}, [12, 2]), ({"bounds": (0, 1)}, [3, 3, 3, 3, 2])]
)
@pytest.mark.parametrize("minimize", [False, True])
def test_on_real_arms_the_first_pulls_give_the_variance(rewards, rounds, minimize, tmp_path):
    seen, pulled = [], np.zeros(3, int)

    class Looks(InPairs):
        def done(self, state):
            seen.append((state.round, state.t, state.variance(0)))
            return state.t > 12

    def pull(arms, pulls):  # Each arm pays 1 at its first pull alone.
        sums, pulled[arms] = 1.0 * (pulled[arms] == 0), pulled[arms] + pulls
        return sums

    rule = Looks(budget=0, first_pulls=4)
    result = fb.run(rule, fb.Oracle(3, pull, **rewards), minimize=minimize, rng=0)
    assert [it.pulls for it in result.history] == rounds
    assert seen[0] == (1, 12, pytest.approx(0.25))
    pulled[:] = 0
    experiment = fb.Experiment.create(tmp_path / "e.db", rule, 3, minimize=minimize, **rewards)
    while not experiment.done:
        owed = experiment.ask()
        sums = pull(owed.arms, owed.pulls)
        experiment.tell(round=owed.round, arms=owed.arms, pulls=owed.pulls, sums=sums)
        experiment.advance()
    assert experiment.result.history == result.history


def test_first_pulls_may_be_a_class_attribute_and_are_checked():
    class Opens(fb.Rule):
        first_pulls = 5

        def done(self, _state):
            return True

    result = fb.run(Opens(), fb.Oracle(2, lambda _arms, pulls: pulls / 2, bounds=(0, 1)))
    assert (result.pulls, result.rounds) == (10, 1)
    for bad in (0, 2.5, 2**53):
        with pytest.raises(ValueError, match="first_pulls must be a whole number from 1 to"):
            fb.run(InPairs(budget=9, first_pulls=bad), GAUSSIAN)
