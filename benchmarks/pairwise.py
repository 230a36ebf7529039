"""What PairwiseRacing costs and how often it errs. Each function gives a table."""

import numpy as np

import fastbandit as fb
from benchmarks.suite.workloads import CLOSE_MEANS
from fastbandit.instances import normal, segment, uniform
from fastbandit.reporting.text import rounded


def tuned_cases():
    """Each is (name, arms, k, epsilon, delta)."""
    close, five = fb.Bernoulli(CLOSE_MEANS), fb.Bernoulli([0.3, 0.21, 0.2, 0.19, 0.18])
    return [
        ("0.5, 0.45, 0.43, 0.4", close, 1, 0, 0.1),
        ("0.3, 0.21, 0.2, 0.19, 0.18", five, 1, 0, 0.1),
        ("Segment, n = 20", segment(20), 1, 0, 0.1),
        ("20 rates from 1% to 2%", fb.Bernoulli(np.linspace(0.01, 0.02, 20)), 1, 0.001, 0.05),
        ("200 means of 0.5", fb.Bernoulli([0.5] * 200), 1, 0.05, 0.1),
        ("Normal, n = 2,000", normal(2000, rng=0), 1, 0.01, 0.1),
        ("Uniform, n = 2,000", uniform(2000, rng=0), 1, 0.01, 0.1),
        ("Segment, n = 2,000", segment(2000), 1, 0, 0.1),
        ("0.5, 0.45, 0.43, 0.4", close, 2, 0, 0.1),
        ("30 means from 0.5 to 0.95", fb.Bernoulli(np.linspace(0.5, 0.95, 30)), 3, 0.02, 0.1),
        ("Segment, n = 20", segment(20, k=5), 5, 0, 0.1),
        ("Uniform, n = 200", uniform(200, rng=0), 5, 0.01, 0.1),
        ("Uniform, n = 2,000", uniform(2000, rng=0), 20, 0.01, 0.1),
        ("Segment, n = 2,000", segment(2000, k=20), 20, 0.01, 0.1),
    ]


def unseen_cases():
    """The same for arms that no search has seen."""
    rng = np.random.default_rng(1)
    ratings = fb.Categorical([1, 2, 3, 4, 5], rng.dirichlet([3] * 5, 40))
    unequal = fb.Gaussian(rng.random(12), np.geomspace(0.1, 10, 12))
    return [
        ("0.9 and 0.1", fb.Bernoulli([0.9, 0.1]), 1, 0, 0.05),
        ("Rates of 4% and 4.4%", fb.Bernoulli([0.04, 0.044]), 1, 0, 0.05),
        ("8 accuracies from 0.9 to 0.97", fb.Bernoulli(np.linspace(0.9, 0.97, 8)), 1, 0.005, 0.05),
        ("500 rates from Beta(4, 396)", fb.Bernoulli(rng.beta(4, 396, 500)), 1, 0.001, 0.05),
        ("40 items rated 1 to 5", ratings, 3, 0.05, 0.05),
        ("100 Gaussian arms", fb.Gaussian(rng.normal(size=100), 3), 1, 0.05, 0.05),
        ("12 with sds from 0.1 to 10", unequal, 2, 0.05, 0.05),
        ("Normal, n = 300", normal(300, rng=5), 10, 0.02, 0.05),
        ("Uniform, n = 20,000", uniform(20_000, rng=5), 1, 0.005, 0.05),
        ("Normal, n = 500", normal(500, rng=6), 100, 0.02, 0.05),
        ("0.3 among 499 of 0.22", segment(500, high=0.3, low=0.22), 1, 0, 0.05),
        ("4 of 0.8 among 56 of 0.7", segment(60, k=4, high=0.8, low=0.7), 4, 0.02, 0.01),
        ("50 means of 0.2", fb.Bernoulli([0.2] * 50), 2, 0.03, 0.05),
        ("3,000 means from Beta(2, 5)", fb.Bernoulli(rng.beta(2, 5, 3000)), 3, 0.02, 0.1),
        ("6 means from 0.35 to 0.62", fb.Bernoulli([0.62, 0.6, 0.55, 0.5, 0.5, 0.35]), 1, 0, 0.001),
        ("10 Gaussian arms, evenly spaced", fb.Gaussian(np.linspace(0, 1, 10), 1), 2, 0, 0.05),
    ]  # fmt: skip


def _savings(cases):
    yield [
        "arms",
        "k",
        "ε",
        "pulls",
        "rounds",
        "AnytimeRacing's over those",
        "over the lower bound",
    ]
    savings = []
    for name, arms, k, epsilon, delta in cases:
        ours, theirs = (
            fb.simulate(
                kind(k=k, epsilon=epsilon, delta=delta), arms, rng=0,
                trials=3000 if len(arms) < 100 else 400,
            )
            for kind in (fb.PairwiseRacing, fb.AnytimeRacing)
        )  # fmt: skip
        pulls = ours.pulls.mean()
        savings.append(theirs.pulls.mean() / pulls)
        excess = "" if epsilon else f"{pulls / fb.lower_bound(arms, k, 0, delta).pulls:.1f}"
        rounds = f"{ours.rounds.mean():.1f}"
        yield [name, k, epsilon, rounded(pulls), rounds, f"{savings[-1]:.2f}", excess]
    mean = np.exp(np.log(savings).mean())
    yield ["Geometric mean", "", "", "", "", f"{mean:.2f}", ""]


def savings():
    return _savings(tuned_cases())


def unseen():
    return _savings(unseen_cases())


def by_pull():
    yield ["pulls / rounds", "PairwiseRacing", "Track-and-Stop", "top-two"]
    for name, arms, _, _, delta in tuned_cases()[:2]:
        kinds = (
            fb.PairwiseRacing(epsilon=0, delta=delta),
            fb.TrackAndStop(delta=delta),
            fb.TopTwo(delta=delta),
        )
        runs = [fb.simulate(kind, arms, trials=1000, rng=0) for kind in kinds]
        yield [
            name,
            *(f"{rounded(run.pulls.mean())} / {rounded(run.rounds.mean())}" for run in runs),
        ]


def errors():
    yield ["arms", "k", "δ", "error rate", "runs that did not end"]
    cases = [
        (f"hard, n = {n}", segment(n, k=k, high=0.55, low=0.4499), k, 0.1, delta)
        for n, k in [(2, 1), (20, 1), (20, 5)]
        for delta in (0.1, 0.4)
    ]
    for name, arms, k, epsilon, delta in [*cases, ("Segment, n = 20", segment(20), 1, 0, 0.3)]:
        algorithm = fb.PairwiseRacing(k=k, epsilon=epsilon, delta=delta)
        summary = fb.simulate(algorithm, arms, trials=100_000, rng=0).summary()
        yield [name, k, delta, f"{summary['error_rate']:.2g}", summary["unfinished"]]
