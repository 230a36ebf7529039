"""Each mistake in a rule gets a short message with the user's method and line."""

import math
import random
import re
from random import uniform

import numpy as np
import pytest

import fastbandit as fb

ARMS = fb.Bernoulli([0.2, 0.5, 0.8])
TABLE, GENERATOR = np.zeros(3), np.random.default_rng(0)


def far_entry(t):
    return TABLE[t]  # far


class Faulty(fb.Rule):
    """One class for all mistakes that show only at run time, so that it compiles once."""

    def __init__(self, mistake, compiled):
        self.mistake, self.compiled = mistake, compiled

    def index(self, state, arm):
        if state.t > 20 and self.mistake == 0:
            return state.mean(arm + 10**12)  # huge
        if self.mistake == 1:
            return state.mean(arm - 1)  # negative
        if self.mistake == 2 and state.t > 20:
            return math.nan  # nan
        if self.mistake == 3:
            return state.arm_memory(arm, 4)  # slot
        if self.mistake == 4:
            return state.cost(state.leader, arm)  # early
        return state.mean(arm)

    def choose(self, state):
        if self.mistake == 5:
            return state.n  # past
        if self.mistake == 6:
            return 0.5  # fraction
        if self.mistake == 7:
            state.request(0, 1)  # request
        return far_entry(state.t) if self.mistake == 8 else 0

    def done(self, state):
        turns = 1.0
        while self.mistake == 9 and turns > 0: turns += state.mean(0)  # endless  # noqa: E701  # fmt: skip
        return state.t > 50


class FaultyInRounds(fb.Rule):
    def __init__(self, pulls, compiled):
        self.pulls, self.compiled = float(pulls), compiled

    def allocate(self, state):
        state.request(1, self.pulls)  # count

    def done(self, _state):
        return False


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (0, r"Faulty.index .*there is no arm 1000000000000\n.*# huge"),
        (1, r"Faulty.index .*there is no arm -1\n.*# negative"),
        (2, r"Faulty.index .*must return a number, got nan\n.*# nan"),
        (3, r"Faulty.index .*no slot 4\n.*# slot"),
        (4, r"Faulty.index .*state.leader is not known yet.*\n.*# early"),
        (5, r"Faulty.choose .*there is no arm 3\n.*# past"),
        (6, r"Faulty.choose .*there is no arm 0.5\n.*# fraction"),
        (7, r"Faulty.choose .*only allocate may request.*\n.*# request"),
    ],
)
def test_a_bad_value(mistake, message, compiled):
    with pytest.raises(ValueError, match=message) as caught:
        fb.simulate(Faulty(mistake, compiled), ARMS, trials=100, rng=0)
    assert "test_mistakes.py, line " in str(caught.value)
    assert len(str(caught.value).splitlines()) == 2


def test_an_index_past_the_users_own_array():
    with pytest.raises(ValueError, match=r"far_entry, in Faulty .*IndexError.*\n.*# far"):
        fb.run(Faulty(8, compiled=True), ARMS)
    with pytest.raises(IndexError):  # Uncompiled, a debugger gets the exception itself.
        fb.run(Faulty(8, compiled=False), ARMS)


@pytest.mark.slow
def test_a_loop_that_never_ends():
    with pytest.raises(ValueError, match=r"Faulty.done .*does not end\n.*# endless"):
        fb.run(Faulty(9, compiled=True), ARMS)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("pulls", [-1, 2.5, math.nan, math.inf, 0])
def test_a_bad_count(pulls, compiled):
    message = f"whole number from 0 up, got {pulls}" if pulls else "requests no pull, but done is"
    with pytest.raises(ValueError, match=rf"FaultyInRounds.allocate .*{message}.*\n.*# count"):
        fb.run(FaultyInRounds(pulls, compiled), ARMS)


def test_a_rule_that_never_stops_ends_at_a_limit_and_says_so(monkeypatch):
    monkeypatch.setattr("fastbandit.contract.compiled_trials._LEAST_ROUNDS", 1000)
    monkeypatch.setattr("fastbandit.contract.compiled_trials._STEPS_FOR_HARDNESS", 0)
    for pulls, status in [(1, "round_limit"), (2.0**53, "pull_limit"), (1e300, "pull_limit")]:
        with pytest.warns(
            UserWarning, match=r"FaultyInRounds.done .*default limit of 1,000 rounds"
        ):
            assert fb.run(FaultyInRounds(pulls, True), ARMS).status == status
    assert fb.run(FaultyInRounds(2.0**52, True), ARMS, max_rounds=10**4).rounds == 2047


def factorial(n):
    return n * factorial(n - 1) if n else 1


def rule_with(**methods):
    return type("Mine", (fb.Rule,), {"done": lambda _self, state: state.t > 9, **methods})()


def uses_a_dict(_self, state, arm):
    best = {"mean": state.mean(arm)}
    return best.nothing  # unknown


def misspells(_self, state, arm):
    return state.meen(arm)  # misspelt


def forgets(_self, state, arm):
    if arm:
        return state.mean(arm)
    return None


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (uses_a_dict, r"Mine.uses_a_dict .*nothing.*compiled = False.*\n.*# unknown"),
        (misspells, r"Unknown attribute 'meen'.*compiled = False.*\n.*# misspelt"),
        (lambda _self, _state, _arm: "best", "must always return a number"),
        (lambda _self, _state, arm: factorial(arm), "factorial, in Mine .*calls itself"),
        (lambda _self, _state, _arm: random.random(), r"use state.random\(\), not random.random"),
        (lambda _self, _state, _arm: uniform(0, 1), "not uniform, which the seed"),
        (lambda _self, _state, _arm: GENERATOR.random(), "not GENERATOR"),
        (lambda _self, _state, _arm: np.random.rand(), r"use state.random\(\)"),  # noqa: NPY002
        (lambda _self, state, arm: state._lanes.means[arm], "uses _lanes, which is not part"),
        (lambda _self, _state: 0, r"must be a method index\(self, state, arm\)"),
    ],
)
def test_code_that_cannot_be_compiled(index, message):
    with pytest.raises(TypeError, match=message) as caught:
        fb.run(rule_with(index=index), ARMS)
    assert len(str(caught.value)) < 500
    # A lambda's line is quoted with its pattern, which must not be what matches.
    assert "\\n" in message or re.search(message, str(caught.value).splitlines()[0])


def test_a_branch_that_returns_nothing():
    with pytest.raises(ValueError, match="must return a number, got None"):
        fb.run(rule_with(index=forgets), ARMS)


def test_an_incomplete_rule():
    with pytest.raises(TypeError, match="would never stop"):
        fb.run(fb.Rule(), ARMS)
    with pytest.raises(TypeError, match="both choose and allocate"):
        fb.run(rule_with(choose=lambda _self, _state: 0, allocate=lambda _self, _state: 0), ARMS)
