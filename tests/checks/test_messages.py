"""Every bad argument gets a message that names it, its value and what is valid."""

import numpy as np
import pytest

import fastbandit as fb
from tests.helpers import PAC

ALGORITHM, ARMS = fb.DeltaElimination(**PAC), fb.Bernoulli([0.1, 0.5, 0.9])
RATINGS = fb.Categorical([1, 3], [[1, 1], [1, 2]])


def delta_e(**changes):
    return fb.DeltaElimination(**PAC | changes)


BAD_VALUES = [
    (lambda: fb.Bernoulli([0.5, np.nan]), r"in \[0, 1\], but means\[1\] is nan"),
    (lambda: fb.Bernoulli([np.inf]), r"means\[0\] is inf"),
    (lambda: fb.Bernoulli([-0.1]), r"means\[0\] is -0.1"),
    (lambda: fb.Bernoulli([1.1]), r"means\[0\] is 1.1"),
    (lambda: fb.Bernoulli([]), "number of arms must be .* from 1 to 100,000,000, got 0"),
    (lambda: fb.Bernoulli([[0.5]]), r"shape \(1, 1\)"),
    (lambda: fb.Bernoulli(np.ma.array([0.5], mask=True)), "masked"),
    (lambda: fb.Bernoulli([0.5, 0.5], names=["a"]), "each of 2 arms, got 1"),
    (lambda: fb.Bernoulli([0.5, 0.5], names=["a", "a"]), "'a' comes 2 times"),
    (lambda: fb.Categorical([1, 2], [[0, 0]]), r"weights\[0\] has none"),
    (lambda: fb.Categorical([1, 2], [[1, -1]]), r"weights\[0, 1\] is -1"),
    (lambda: fb.Categorical([1, 2], [[1, 1, 1]]), "each of 2 values"),
    (lambda: fb.Categorical([2, 2], [[1, 1]]), "two or more different"),
    (lambda: fb.Oracle(2, print, bounds=(1, 1)), "low < high"),
    (lambda: fb.instances.uniform(10**8 + 1), "to 100,000,000"),
    (lambda: fb.instances.segment(3, k=4), "k must be .* 1 to 3, got 4"),
    (lambda: fb.instances.Redrawn("segment", 3), "uniform, normal"),
    (lambda: delta_e(k=0), "k must be .* got 0"),
    (lambda: delta_e(k=1.5), "k must be a whole number .* got 1.5"),
    (lambda: fb.run(delta_e(k=4), ARMS), "k must be .* 1 to 3, got 4"),
    (lambda: delta_e(epsilon=0), r"epsilon must be a number in \(0, inf\), got 0"),
    (lambda: delta_e(epsilon=np.nan), "epsilon .* got nan"),
    (lambda: fb.run(delta_e(epsilon=1), ARMS), r"epsilon must be in \(0, 1\).* got 1"),
    (lambda: fb.run(delta_e(epsilon=2), RATINGS), r"\(0, 2\), as the rewards range from 1 to 3"),
    (lambda: delta_e(delta=0.25), r"delta must be a number in \(0, 0.25\), got 0.25"),
    (lambda: delta_e(delta=0.95), "delta is the chance of failure"),
    (lambda: fb.Racing(epsilon=0.1, delta=0.95), "delta is the chance of failure"),
    (lambda: delta_e(q=7.9), "q must be at least .* = 8"),
    (lambda: delta_e(margin=1), r"margin must be a number in \(0, 1\)"),
    (lambda: fb.RoundLimitedElimination(**PAC, rounds=1001), "rounds .* 1 to 1,000, got 1001"),
    (lambda: fb.RoundLimitedElimination(**PAC, rounds=2, constants="x"), "proved, authors"),
    (lambda: fb.Racing(epsilon=0, delta=0.1, rounds=3), "rounds needs epsilon > 0"),
    (lambda: fb.Racing(**PAC, schedule=[5, 5]), "schedule must rise"),
    (lambda: fb.Racing(**PAC, rounds=2, schedule=[5, 6]), "at most 1 step"),
    (lambda: fb.run(fb.SequentialHalving(budget=5), ARMS), "budget must be at least 6"),
    (lambda: fb.run(fb.MEAS(**PAC, scale=0.1), ARMS), r"scale must be a number in \(0.1, 1\]"),
    (lambda: fb.run(delta_e(epsilon=1e-9), ARMS), "first round would need .* 2\\^52"),
    (lambda: fb.run(delta_e(epsilon=1e-300), ARMS), "2\\^52"),
    (lambda: fb.run(delta_e(epsilon=1e-7), fb.instances.segment(10**4)), "2\\^63"),
    (lambda: fb.run(fb.LilUCB(delta=0.1), fb.Oracle(2, print, binary=True)), "only on simulated"),
    (lambda: fb.simulate(fb.LilUCB(delta=0.1), ARMS, trials=1, history=True), "no history"),
    (lambda: fb.run(ALGORITHM, ARMS, rng=-1), "seed .* got -1"),
    (lambda: fb.run(ALGORITHM, ARMS, max_pulls=-1), "max_pulls .* got -1"),
    (lambda: fb.simulate(ALGORITHM, ARMS, trials=0), "trials .* got 0"),
    (lambda: fb.simulate(ALGORITHM, ARMS, trials=range(-1, 2)), "range within 0"),
    (lambda: fb.simulate(delta_e(k=2), ARMS, trials=10**9), "a study has no such limit"),
    (lambda: fb.simulate(ALGORITHM, ARMS, trials=1, workers=0), "workers .* got 0"),
    (lambda: fb.binomial(2**52 + 1, [0.5]), "pulls is 4503599627370497"),
    (lambda: fb.binomial([1, 2], [0.5] * 3), "must broadcast"),
    (lambda: fb.top_k([1, np.nan], 1), r"values\[1\] is nan"),
    (lambda: fb.top_k([2**53, 2**53 + 1], 1), "below 2\\^53"),
    (lambda: fb.top_k([1], 2), "k must be .* 1 to 1, got 2"),
]
BAD_TYPES = [
    (lambda: fb.Bernoulli(["0.5"]), "means must hold real numbers"),
    (lambda: fb.Bernoulli([0.5j]), "means must hold real numbers"),
    (lambda: fb.Bernoulli([0.5, 0.5], names="ab"), "names must be a list"),
    (lambda: delta_e(k=True), "k must be a whole number .* got True"),
    (lambda: delta_e(epsilon="0.1"), "epsilon must be a number"),
    (lambda: fb.RoundLimitedElimination(**PAC, rounds=2, constants=1), "unknown constants: 1"),
    (lambda: fb.run(fb.DeltaElimination, ARMS), "algorithm must be an instance"),
    (lambda: fb.run(ALGORITHM, [0.5]), "arms must be arms such as Bernoulli"),
    (lambda: fb.run(ALGORITHM, ARMS, rng=0.5), "rng must be None, an integer"),
    (lambda: fb.simulate(ALGORITHM, fb.Oracle(2, print, binary=True), trials=1), r"use run\(\)"),
    (lambda: fb.simulate(ALGORITHM, ARMS, trials=1, progress="yes"), "progress must be"),
]


@pytest.mark.parametrize(("call", "message"), BAD_VALUES)
def test_a_bad_value(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(("call", "message"), BAD_TYPES)
def test_a_wrong_type(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_what_is_odd_but_fine():
    assert delta_e(k=np.float32(2), epsilon=np.float64(0.1)) == delta_e(k=2)
    assert fb.run(delta_e(epsilon=1.5), RATINGS, rng=0).status == "finished"
    assert fb.binomial([[0], [3]], [-0.0, 1], rng=0).tolist() == [[0, 0], [0, 3]]
    assert (fb.binomial(3, [], rng=0).shape, fb.binomial(3, 1, rng=0).tolist()) == ((0,), 3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [1, 2],
        lambda: np.array([1, 2]),
        lambda: np.random.PCG64(1),
        lambda: np.random.SeedSequence(1),
    ],
)
def test_rng_takes_what_default_rng_does(make):
    def drawn(rng):
        return fb.instances.uniform(5, rng=rng).means.tolist()

    assert drawn(make()) == drawn(np.random.default_rng(make())) != drawn(1)
