"""Racing's pulls and errors, which do not depend on the machine. Each function gives a table."""

import json
from functools import partial
from pathlib import Path

import numpy as np

import fastbandit as fb
from benchmarks import pairwise
from fastbandit.comparison.compare import fitted_racing
from fastbandit.reporting.text import rounded

ROUNDS = (1, 2, 3, 4, None)
BASELINE = json.loads(Path(__file__).with_name("racing-revision-1.json").read_text())
"""The mean pulls of racing on KL intervals and a fixed grid, as fastbandit 0.3 has it."""


def tuned_cases():
    """The tuner sees these. Each is (name, arms, k, epsilon, delta)."""
    yield "0.5, 0.45", fb.Bernoulli([0.5, 0.45]), 1, 0.05, 0.1
    yield "0.2, 0.2, 0.25, 0.3, 0.4", fb.Bernoulli([0.2, 0.2, 0.25, 0.3, 0.4]), 1, 0.15, 0.1
    yield "0.5, 0.45, 0.43, 0.4", fb.Bernoulli([0.5, 0.45, 0.43, 0.4]), 1, 0.02, 0.1
    yield "20 rates from 1% to 2%", fb.Bernoulli(np.linspace(0.01, 0.02, 20)), 1, 0.001, 0.05
    yield "200 means of 0.5", fb.Bernoulli([0.5] * 200), 1, 0.05, 0.1
    yield "30 means from 0.5 to 0.95", fb.Bernoulli(np.linspace(0.5, 0.95, 30)), 3, 0.02, 0.1
    yield "Uniform, n = 200", fb.instances.uniform(200, rng=0), 5, 0.01, 0.1
    for k in (1, 20):
        yield "Uniform, n = 2,000", fb.instances.uniform(2000, rng=0), k, 0.01, 0.1
        yield "Normal, n = 2,000", fb.instances.normal(2000, rng=0), k, 0.01, 0.1
        yield "Segment, n = 2,000", fb.instances.segment(2000, k=k), k, 0.01, 0.1


def exact_cases(cases):
    return [case for case in cases if not case[3]]


def questions(cases, rounds=ROUNDS):
    """For each case and each limit that suits it: Racing, the arms, and the baseline's pulls."""
    for name, arms, k, epsilon, delta in cases:
        pulls = BASELINE[f"{name} k={k}" + ("" if epsilon else " exact")]
        for limit, theirs in zip(ROUNDS if epsilon else [None], pulls, strict=True):
            if limit in rounds:
                yield fb.Racing(k=k, epsilon=epsilon, delta=delta, rounds=limit), arms, theirs


def _savings(cases):
    yield ["arms", "k", "ε", "1 round", "2", "3", "4", "no limit", "fitted, 2", "3", "4"]
    ratios = []
    for case in cases:
        name, arms, k, epsilon, _ = case
        trials, asked = 4000 if len(arms) < 100 else 400, list(questions([case]))
        play = partial(fb.simulate, arms=arms, rng=0)
        asked += [(fitted_racing(it, play, 200), arms, theirs) for it, _, theirs in asked[1:4]]
        ratios.append([
            theirs / fb.simulate(algorithm, arms, trials=trials, rng=0).pulls.mean()
            for algorithm, _, theirs in asked
        ])  # fmt: skip
        yield [name, k, epsilon, *(f"{ratio:.2f}" for ratio in ratios[-1])]
    yield ["Geometric mean", "", "", *(f"{it:.2f}" for it in np.exp(np.log(ratios).mean(axis=0)))]


def savings():
    """The baseline's pulls over Racing's, on the cases that the tuner saw."""
    return _savings(tuned_cases())


def unseen():
    """The same on cases that it did not see."""
    return _savings(case for case in pairwise.unseen_cases() if case[3])


def exact():
    """The same at ε = 0."""
    yield ["arms", "k", "seen by the tuner", "times fewer pulls", "rounds"]
    for seen, cases in {"yes": pairwise.tuned_cases(), "no": pairwise.unseen_cases()}.items():
        for case in exact_cases(cases):
            ((algorithm, arms, theirs),) = questions([case])
            runs = fb.simulate(algorithm, arms, trials=4000 if len(arms) < 100 else 400, rng=0)
            ratio, rounds = theirs / runs.pulls.mean(), runs.rounds.mean()
            yield [case[0], algorithm.k, seen, f"{ratio:.2f}", f"{rounds:.1f}"]


def blind():
    """What the blind first round costs on very many arms."""
    yield ["pulls for each arm", "2 rounds", "with a fitted schedule", "3 rounds", "fitted"]
    for name, arms in {
        "Means spread from 0 to 1": fb.instances.uniform(10**5, rng=0),
        "One mean of 0.5, and the rest 0.4": fb.instances.segment(10**5),
    }.items():
        play, row = partial(fb.simulate, arms=arms, rng=0), [name]
        for rounds in (2, 3):
            algorithm = fb.Racing(epsilon=0.01, delta=0.1, rounds=rounds)
            for own in (algorithm, fitted_racing(algorithm, play, 20)):
                row.append(rounded(play(own, trials=20).pulls.mean() / len(arms)))
        yield row
