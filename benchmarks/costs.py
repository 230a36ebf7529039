"""Pulls, rounds and errors, which do not depend on the machine. Each function gives a table."""

import math
from functools import partial
from pathlib import Path

import numpy as np

import fastbandit as fb
from benchmarks import pairwise
from benchmarks.suite.workloads import CLOSE_MEANS, DELTA, instance
from fastbandit.paper import experiments as paper
from fastbandit.reporting.text import rounded

CAPTIONS = Path(__file__).parents[2] / "shared/data/captions-651.csv"


def _pulls(algorithm, instances):
    runs = [fb.simulate(algorithm, arms, trials=100, rng=i) for i, arms in enumerate(instances)]
    return np.mean([run.pulls for run in runs])


def overview():
    """The main algorithms, on the arms with ε > 0 that no search has seen."""
    kinds = {
        "k-δE": fb.DeltaElimination,
        **{f"Racing with `rounds={r}`": partial(fb.Racing, rounds=r) for r in (1, 2, 3, 4)},
        "AnytimeRacing": fb.AnytimeRacing, "PairwiseRacing": fb.PairwiseRacing,
    }  # fmt: skip
    yield ["algorithm", "mean rounds", "times fewer pulls than k-δE", "at the least", "at the most"]
    cases, theirs = [case for case in pairwise.unseen_cases() if case[3]], None
    for name, kind in kinds.items():
        runs = [
            fb.simulate(kind(k=k, epsilon=epsilon, delta=delta), arms, trials=400, rng=0)
            for _, arms, k, epsilon, delta in cases
        ]
        pulls = np.array([run.pulls.mean() for run in runs])
        theirs = pulls if theirs is None else theirs
        savings, rounds = theirs / pulls, np.mean([run.rounds for run in runs])
        figures = np.exp(np.log(savings).mean()), savings.min(), savings.max()
        yield [name, f"{rounds:.1f}", *map(rounded, figures)]


def racing_savings():
    """k-δE's pulls over Racing's, for 1, 2, 3 and 4 rounds."""
    yield ["arms", "ε", "k = 1", "k = 20"]
    seeds, rng = range(10), np.random.default_rng(0)
    low_rates = [fb.Bernoulli(rng.beta(4, 396, 2000)) for _ in seeds]
    families = {
        ("Uniform", 0.01): lambda _k: [fb.instances.uniform(2000, rng=seed) for seed in seeds],
        ("Normal", 0.01): lambda _k: [fb.instances.normal(2000, rng=seed) for seed in seeds],
        ("Segment", 0.01): lambda k: [fb.instances.segment(2000, k=k)] * 10,
        ("All means 0.5", 0.01): lambda _k: [fb.Bernoulli([0.5] * 2000)] * 10,
        ("Rates near 1%, from Beta(4, 396)", 0.001): lambda _k: low_rates,
    }
    if CAPTIONS.exists():
        captions = fb.read_arms(CAPTIONS, successes_column="funny", pulls_column="count")
        families["Captions", 0.01] = lambda _k: [captions] * 10
    for (name, epsilon), make in families.items():
        row = [name, epsilon]
        for k in (1, 20):
            question = {"k": k, "epsilon": epsilon, "delta": DELTA}
            theirs = _pulls(fb.DeltaElimination(**question), make(k))
            ratios = [
                theirs / _pulls(fb.Racing(**question, rounds=r), make(k)) for r in (1, 2, 3, 4)
            ]
            row.append(" / ".join(f"{float(f'{ratio:.3g}'):,g}" for ratio in ratios))
        yield row


def racing_errors():
    """The worst of 1, 2, 4 and unlimited rounds, over 100,000 trials each, at ε = 0.1."""
    yield ["arms", "n", "k", "highest error rate", "trials past their round limit"]
    for n, k in [(2, 1), (20, 19), (2000, 1)]:
        best = np.arange(n) < k
        for name, arms in {
            "0.55 and 0.4499": fb.Bernoulli(np.where(best, 0.55, 0.4499)),
            "0.1001 and 0": fb.Bernoulli(np.where(best, 0.1001, 0)),
            "1 and 0.8999": fb.Bernoulli(np.where(best, 1, 0.8999)),
            "rewards 0, ½ and 1": fb.Categorical(
                [0, 0.5, 1], np.where(best[:, None], [0.4, 0.1, 0.5], [0.5001, 0.1, 0.3999])
            ),
        }.items():
            worst = late = 0
            for rounds in (1, 2, 4, None):
                algorithm = fb.Racing(k=k, epsilon=0.1, delta=DELTA, rounds=rounds)
                trials = fb.simulate(algorithm, arms, trials=100_000, rng=0)
                worst = max(worst, trials.summary()["error_rate"])
                late += int((trials.rounds > (rounds or math.inf)).sum())
            yield [name, f"{n:,}", k, f"{worst:.2g}", late]


def exact_growth():
    """ExactElimination with k = 5 against the sum in Theorem 3, Σ Δ⁻² ln(k ln(e/Δ)/δ)."""
    yield ["other arms", "n", "gap", "mean rounds", "mean pulls", "pulls over the sum"]
    k, top = 5, 0.6
    gaps = [("at the gap", 1000, 2.0**-j) for j in (3, 6, 9, 12)]
    sizes = [("at the gap", n, 2.0**-6) for n in (10, 10**5)]
    spread = [("spread down to 0", n, 2.0**-j) for n, j in ((1000, 6), (1000, 12), (10**5, 12))]
    for kind, n, gap in gaps + sizes + spread:
        others = np.linspace(top - gap, top - gap if kind == "at the gap" else 0, n - k)
        deltas = np.r_[[gap] * k, top - others]
        bound = (np.log(k * np.log(math.e / deltas) / DELTA) / deltas**2).sum()
        algorithm, arms = fb.ExactElimination(k=k, delta=DELTA), fb.Bernoulli([*[top] * k, *others])
        trials = fb.simulate(algorithm, arms, trials=100, rng=0)
        pulls = trials.pulls.mean()
        yield [
            kind,
            f"{n:,}",
            f"1/{1 / gap:,.0f}",
            f"{trials.rounds.mean():.1f}",
            f"{pulls:.2e}",
            f"{pulls / bound:.0f}",
        ]


def anytime_cases():
    """Ten questions, each as (name, arms, its parameters)."""
    rng, best = np.random.default_rng(0), {"k": 1, "delta": DELTA}
    for family in ("normal", "uniform", "segment"):
        yield f"Table 5's {family.title()}", paper.instance(family, rng), best | {"epsilon": 0}
    for k in (1, 20):
        for family in ("uniform", "segment"):
            yield family.title(), instance(family, 2000, k), best | {"k": k, "epsilon": 0.01}
    yield "0.5, 0.45, 0.43, 0.4", fb.Bernoulli(CLOSE_MEANS), best | {"epsilon": 0}
    rates = fb.Bernoulli(np.linspace(0.01, 0.02, 20))
    yield "20 rates from 1% to 2%", rates, best | {"epsilon": 0.001, "delta": 0.05}
    yield "200 means of 0.5", fb.Bernoulli([0.5] * 200), best | {"epsilon": 0.05}


def anytime_savings():
    """AnytimeRacing against Racing without a limit on rounds, over 300 trials each."""
    yield ["arms", "k", "ε", "Racing's pulls", "times fewer", "rounds", "over the lower bound"]
    savings = []
    for name, arms, question in anytime_cases():
        theirs, ours = (
            fb.simulate(kind(**question), arms, trials=300, rng=0)
            for kind in (fb.Racing, fb.AnytimeRacing)
        )
        savings.append(theirs.pulls.mean() / ours.pulls.mean())
        bound = None if question["epsilon"] else fb.lower_bound(arms, **question).pulls
        yield [
            name, question["k"], question["epsilon"], rounded(theirs.pulls.mean()),
            f"{savings[-1]:.1f}", f"{ours.rounds.mean():.1f}",
            f"{ours.pulls.mean() / bound:.1f}" if bound else "",
        ]  # fmt: skip
    yield ["Geometric mean", "", "", "", f"{np.exp(np.log(savings).mean()):.2f}", "", ""]
