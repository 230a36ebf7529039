"""A rule means what its Python says, or raises an error with the method and line."""

import enum
import math
import operator
from dataclasses import dataclass, replace
from unittest.mock import Mock

import numba
import numpy as np
import pytest

import fastbandit as fb
from fastbandit.compiler import arithmetic, translation
from fastbandit.compiler.code_reading import UserCode
from fastbandit.rules import spot_check
from tests.helpers import SEQUENTIAL, rows
from tests.rules.test_rules import ARMS, RULES

TWO = fb.Bernoulli([0.4, 0.6])
both_ways = pytest.mark.parametrize("compiled", [True, False])


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def in_mode(rule, compiled):
    object.__setattr__(rule, "compiled", compiled)
    return rule


def defined(source, **names):
    names |= {"fb": fb, "math": math, "np": np, "__name__": "__main__"}
    exec(source, names)
    return names


def rule_of_expressions(expressions):
    """Rule i requests pulls that show the value of expression i in each of a few rounds."""
    branches = "".join(
        f"        if self.which == {at}:\n            return {text}\n"
        for at, text in enumerate(expressions)
    )
    return defined(f"""
def halved(x, by=2):
    return x / by

class Mine(fb.Rule):
    def __init__(self, which, compiled):
        self.which, self.compiled = which, compiled

    def value(self, r, m, big):
{branches}        return 0.0

    def allocate(self, state):
        if state.round < 4:
            value = self.value(state.round, state.mean(0) - 0.5, (state.round + 1) * 100_000)
            size = math.log1p(min(abs(value), 1e300)) if value == value else 900.0
            state.request(0, 2)
            state.request(1, 1 + math.floor(1000.3 * size + 0.4) * 2 + (value < 0))
""")["Mine"]


def outcome(rule):
    try:
        return fb.run(rule, TWO, rng=3).history
    except (ValueError, ArithmeticError, TypeError, NameError) as error:
        return error


def test_powers_and_truth_values_are_pythons():
    texts = [
        "2 ** -r", "big ** 4 / 1e19", "math.log(5 * 3 * big**4 / 0.4)", "(m > -1) + (m > -1)",
        "-(m > -1)", "(1, 5, 9, 7)[2 ** (r // 2)]", "len(range(3**r))", "-7 // (r + 2) % -3",
        "math.ceil(math.log(2 ** (r + 1), 2))", "max(math.inf - math.inf, m)", "pow(10, -r)",
        "1 << 2**r", "min(r, m, 0.25)",
    ]  # fmt: skip
    kind = rule_of_expressions(texts)
    for at, text in enumerate(texts):
        compiled, plain = outcome(kind(at, True)), outcome(kind(at, False))
        assert isinstance(plain, tuple), text
        assert compiled == plain, text


def test_what_raises_in_python_raises_compiled_and_so_does_what_cannot_be_followed():
    raising = {
        "math.log(m - 1)": "ValueError", "math.sqrt(-r - 1)": "ValueError", "7 // r": "ZeroDiv",
        "m / r": "ZeroDiv", "m % r": "ZeroDiv", "halved(m, by=r)": "halved, in Mine.*ZeroDiv",
        "math.exp(big)": "Overflow", "0 ** -(r + 1)": "ZeroDiv", "math.acos(big)": "ValueError",
        "int(m * math.inf)": "Error", "1 << -big": "ValueError", "math.log(2, r)": "ValueError",
        "big * big * big * big": "cannot follow", "big**4 % 7": "cannot follow",
    }  # fmt: skip
    kind = rule_of_expressions(raising)
    for at, (text, said) in enumerate(raising.items()):
        line = 3 if "halved" in text else 11 + 2 * at
        with pytest.raises(ValueError, match=said) as caught:
            fb.run(kind(at, True), TWO, rng=3)
        assert f"line {line})" in str(caught.value), text


def random_expression(rng, depth):
    if depth == 0:
        return str(rng.choice(["r", "r", "m", "m", "big", "2", "3", "-1", "0.5", "(m > 0)"]))
    a, b, c = (random_expression(rng, rng.integers(depth)) for _ in range(3))
    forms = [f"({a} {sign} {b})" for sign in ("+", "-", "*", "/", "//", "%", "<")]
    forms += [f"math.{name}({a})" for name in ("log", "sqrt", "exp", "floor", "log2", "tanh")]
    forms += [f"{name}({a}, {b})" for name in ("max", "min", "halved")]
    forms += [f"({a} if {b} > 0 else {c})", f"(-{a})", f"abs({a})", f"round({a})"]
    return str(rng.choice([*forms, f"({a}) ** {rng.choice(['r', '-r', '2', '4', 'm'])}"]))


@pytest.mark.parametrize("seed", [0, *slow(1, 2)])
def test_rules_that_are_written_at_random_agree_in_both_modes(seed, monkeypatch):
    monkeypatch.setattr(spot_check.SpotCheck, "run_if_due", lambda _self: None)
    rng = np.random.default_rng(seed)
    texts = [f"(r - r + {random_expression(rng, 3)})" for _ in range(40)]
    texts = [text for text in texts if "j" not in str(compile(text, "", "eval").co_consts)]
    kind, agreed = rule_of_expressions(texts), 0
    for at, text in enumerate(texts):
        compiled, plain = outcome(kind(at, True)), outcome(kind(at, False))
        if isinstance(compiled, Exception):
            assert "line" in str(compiled), text
            assert isinstance(plain, Exception) or "cannot follow" in str(compiled), text
        else:
            assert compiled == plain, text
            agreed += 1
    assert agreed > 15


def test_a_variable_that_was_never_set():
    class Mine(fb.Rule):
        def done(self, state):
            if state.t > 5:
                last = state.t
            return last > 9

    with pytest.raises(ValueError, match=r"Mine.done .*UnboundLocalError"):
        fb.run(Mine(), TWO)


@dataclass(frozen=True)
class Optimist(fb.Rule):
    budget: int = 200

    def index(self, state, arm):
        return state.mean(arm) + 1 / state.pulls(arm)

    def done(self, state):
        return state.t >= self.budget


@dataclass(frozen=True)
class Inherits(Optimist):
    cap: int | None = None
    stops: tuple = (50, 70.5)
    mode: str = "a"

    def index(self, state, arm):
        return super().index(state, arm) + 0.0 * self.stops[arm]

    def done(self, state):
        if self.cap is not None and self.mode in ("a", "c") and state.t >= self.cap:
            return True
        return state.t >= self.stops[1] if self.mode not in {"a", "b"} else super().done(state)


@pytest.mark.slow
@both_ways
def test_super_none_tuples_and_strings_simply_work(compiled):
    options = {"trials": 5, "rng": 0, "allocation": True}
    expected = fb.simulate(in_mode(Optimist(), False), TWO, **options).allocation
    assert (fb.simulate(in_mode(Inherits(), compiled), TWO, **options).allocation == expected).all()
    for cap, pulls in [(30, 30), (99, 71)]:
        assert fb.run(in_mode(Inherits(cap=cap, mode="c"), compiled), TWO).pulls == pulls


class Judge:
    def enough(self, state):
        return state.glr > 3


JUDGE = Judge()


@pytest.mark.parametrize(
    "done",
    [lambda _, state: getattr(state, "glr") > 3, lambda _, state: JUDGE.enough(state)],  # noqa: B009
)
def test_a_statistic_that_is_reached_in_another_way_is_computed(done):
    plain, other = (
        type("Mine", (fb.Rule,), {"choose": lambda _, s: s.t % 2, "done": it, "compiled": False})()
        for it in (lambda _, state: state.glr > 3, done)
    )
    assert fb.run(other, TWO, rng=0).pulls == fb.run(plain, TWO, rng=0).pulls


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"done": lambda _, state: operator.attrgetter("GLR".lower())(state)}, "not computed"),
        ({"level": lambda _, state: state.leader}, "leader is not known yet"),
        ({"level": lambda _, state: state.level}, "level is not known yet"),
        ({"rival_index": lambda _, state, _arm: state.rival}, "rival is not known yet"),
        ({"level": lambda _, state: state.kl(0, 1)}, r"sds differ, so write state.kl\(x, y, arm"),
    ],
)
def test_a_statistic_never_reads_as_0_or_as_its_last_value(methods, message):
    rule = type("Mine", (fb.Rule,), {"done": lambda _, s: s.t > 9, "compiled": False, **methods})
    with pytest.raises(ValueError, match=message):
        fb.run(rule(), fb.Gaussian([0, 1], sd=[1, 2]))


def test_a_cost_in_the_level_is_fresh_and_kl_takes_an_arms_sd():
    class Mine(fb.Rule):
        def level(self, state):
            return state.cost(0, 1)

        def choose(self, state):
            return state.t % 2

        def done(self, state):
            return state.t > 40 or abs(state.level - state.cost(0, 1)) + state.kl(0, 2, 1) > 0.501

    assert set(fb.simulate(Mine(), fb.Gaussian([2, 0], sd=[1, 2]), trials=200).pulls) == {41}


class Mode(enum.Enum):
    SHORT, LONG = 1, 2


@pytest.mark.parametrize(
    ("source", "edit"),
    [
        ("def f(a=0, b=0): return a + 2 * b\ndef stop(): return f(a=9)", ("a=9", "b=9")),
        ("def f(a, b): return a - b\ndef stop(): return 9 + f(5, 1)", ("(a, b)", "(b, a)")),
        ("M = Mode.SHORT\ndef stop(): return 4 if M == Mode.LONG else 8", ("SHORT", "LONG")),
        ("@numba.vectorize\ndef f(x): return x + 3\ndef stop(): return f(1)", "37"),
    ],
)
def test_an_edit_gives_the_machine_code_another_name(source, edit):
    def name_for(text):
        text += "\nclass Mine(fb.Rule):\n    def done(self, state): return state.t >= stop()"
        kind = defined(text, Mode=Mode, numba=numba)["Mine"]
        code = UserCode("Mine", kind(), {"done": kind.done})
        return translation.compiled_once(code, {}, "only its name", lambda digest, _: digest)

    assert name_for(source) != name_for(source.replace(*edit))
    assert "vectorize" in source or name_for(source) == name_for(source)


def test_setup_may_not_escape_the_seed():
    class Mine(Optimist):
        def setup(self, _n):
            return {"noise": np.random.default_rng().random()}

    with pytest.raises(TypeError, match="setup gives other numbers each time"):
        fb.run(Mine(), TWO)


def test_the_spot_check_catches_a_planted_miscompilation(monkeypatch):
    """Powers of whole numbers are left to numba, which gives 0 from the 30th pull on."""
    monkeypatch.setattr(arithmetic, "AS_REAL", arithmetic.AS_NUMBER)
    monkeypatch.setattr(translation, "_ENTRIES", {})
    monkeypatch.setattr("fastbandit.kernels.runtime.compiler.attach_cache", lambda _: None)

    class Mine(fb.Rule):
        def __init__(self, in_index):
            self.in_index = in_index

        def index(self, state, arm):
            return state.mean(arm) + self.in_index * 2 ** -(state.t // 30)

        def choose(self, state):
            return self.in_index or 2 ** -(state.t // 30) > 0

        def done(self, state):
            return state.t > 99

    for method in ("index", "choose"):
        with pytest.raises(RuntimeError, match=rf"Mine.{method} .* compiled, but .* in Python"):
            fb.simulate(Mine(method == "index"), TWO, trials=100, rng=0)


@pytest.mark.parametrize(
    ("rule", "few", "many"),
    [(fb.KLRacing(delta=0.1), 200, 201), (fb.UCBE(budget=10**6, a=2), 20_000, 20_001)],
)
def test_the_spot_check_waits_only_on_many_arms(rule, few, many, monkeypatch):
    checked, compare, clock = set(), spot_check.SpotCheck._compare, Mock()
    monkeypatch.setattr(spot_check, "_DUE", {})
    monkeypatch.setattr(spot_check, "time", clock)

    def noting(check, *ends):
        checked.add(check._copy.n)
        compare(check, *ends)

    monkeypatch.setattr(spot_check.SpotCheck, "_compare", noting)
    for seconds, expected in (0.0, {few}), (1.0, {few, many}):
        clock.monotonic.return_value = seconds
        for n in (few, many):
            fb.simulate(rule, fb.instances.segment(n), trials=50, rng=0, max_rounds=2000)
        assert checked == expected


def test_a_rule_may_take_the_logarithm_of_an_array():
    class Mine(fb.Rule):
        def done(self, state):
            return state.t > np.log(np.exp(np.full(3, 2.5))).sum()

    assert fb.run(Mine(), TWO, rng=0).pulls == 8


def test_a_rule_may_read_any_number_of_fields():
    values = {f"x{i}": [i, i / 2, i % 2 == 0][i % 3] for i in range(70)}
    total = " + ".join(f"self.{name}" for name in values)
    kind = defined(f"class Mine(fb.Rule):\n def done(self, state): return state.t >= {total}")
    rule = kind["Mine"]()
    vars(rule).update(values)
    assert fb.run(rule, TWO, rng=0).pulls == math.ceil(sum(values.values()))


BUILT_IN = [make(k) for name, make in SEQUENTIAL.items() for k in (1, 2)]
BUILT_IN = list(dict.fromkeys(rule for rule in BUILT_IN if isinstance(rule, fb.Rule)))


@pytest.mark.parametrize("rule", [*RULES, *slow(*BUILT_IN)], ids=repr)
def test_the_spot_check_gives_no_false_alarm(rule, monkeypatch):
    """The means are close or tied, so that runs are long. Some rewards are huge, or never vary."""
    monkeypatch.setattr(spot_check, "_DUE", due := {})
    rule = replace(
        rule,
        **{
            name: value
            for name, value in [("epsilon", 1e-3), ("budget", 10**5)]
            if name in vars(rule)
        },
    )
    tied = [
        fb.Bernoulli([0.5] * 12),
        fb.Bernoulli([1, 1, 1, 0]),
        fb.Gaussian([1e15] * 3, sd=[1, 9, 99]),
    ]
    for arms in [*ARMS.values(), *tied]:
        runs = fb.simulate(rule, arms, trials=2, rng=0, workers=1, max_rounds=40_000)
        assert rows(runs)
    assert max(due.values())[0] > (4 if type(rule).__name__ == "MyElimination" else 2**14)


@dataclass(frozen=True, kw_only=True)
class DrawsInAllocate(fb.Rule):
    def allocate(self, state):
        wins = 0
        for _ in range(1000 if state.round == 1 else 0):
            wins += state.posterior_draw(0) > state.posterior_draw(1)
        state.request(0, 1 if state.round == 0 else wins)
        state.request(1, state.round == 0)


@dataclass(frozen=True, kw_only=True)
class DrawsInIndex(fb.Rule):
    def index(self, state, arm):
        return arm if state.posterior_draw(arm) != state.posterior_draw(arm) else -arm


@pytest.mark.parametrize(
    ("arms", "chance"), [(fb.Bernoulli([1, 0]), 5 / 6), (fb.Gaussian([0, 0], 1), 0.5)]
)
@pytest.mark.slow
def test_each_posterior_draw_is_a_new_one(arms, chance):
    wins = (
        fb.simulate(DrawsInAllocate(), arms, trials=300, rng=0, allocation=True).allocation[:, 0]
        - 1
    )
    assert abs(wins.mean() - 1000 * chance) < 4.5 * wins.std() / 300**0.5
    assert np.median(np.minimum(wins, 1000 - wins)) > 100
    runs = fb.simulate(DrawsInIndex(), arms, trials=9, rng=0, max_pulls=20, allocation=True)
    assert runs.allocation.tolist() == [[1, 19]] * 9
