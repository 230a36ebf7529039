"""Every job that is timed against a peer, on one thread unless it says otherwise."""

import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

import fastbandit as fb
from benchmarks import baselines
from benchmarks.suite.workloads import (
    DELTA,
    DRAWS,
    EPSILON,
    PAC,
    draw_means,
    every_arm_drawn,
    instance,
)

instance = cache(instance)
draw_means = cache(draw_means)


class Comparison(NamedTuple):
    """Two ways to do a job. Each is a function of how many units of it to do."""

    table: str
    name: str
    ours: Callable[[int], object]
    peer: Callable[[int], object]
    units: int
    """Enough to time ours."""
    peer_units: int


def measure(comparison, repeats=7):
    """Median seconds a unit for ours and the peer, and the median ratio, from alternating runs."""

    def timed(job, units):
        start = time.perf_counter()
        job(units)
        return (time.perf_counter() - start) / units

    sides = (comparison.ours, comparison.units), (comparison.peer, comparison.peer_units)
    pairs = [[timed(*side) for side in sides] for _ in range(repeats + 1)][1:]  # One warms up.
    ours, peer = map(statistics.median, zip(*pairs, strict=True))
    return ours, peer, statistics.median(peer / ours for ours, peer in pairs)


def _simulated(algorithm, arms, workers=1):
    return lambda trials: fb.simulate(algorithm, arms(), trials=trials, rng=0, workers=workers)


def _looped(baseline, arms, *parameters):
    def play(trials):
        rng, means = np.random.default_rng(0), arms().means
        return [baseline(means, *parameters, rng) for _ in range(trials)]

    return play


def _draws():
    rng = np.random.default_rng(0)
    cases = [(m, "varied") for m in (1, 30, 100, 3000, 10**5, 10**9, 2**52)]
    for m, p in [*cases, (3000, 0.4), (30, 1e-4), (2**52, 1e-15), (3000, 0.0), (0, "varied")]:
        yield Comparison(
            "draws",
            f"m = {'2^52' if m == 2**52 else f'{m:,}'}, p {'' if p == 'varied' else '= '}{p}",
            lambda units, m=m, p=p: fb.binomial(m, draw_means(p)[:units], rng=0),
            lambda units, m=m, p=p: rng.binomial(m, draw_means(p)[:units]),
            DRAWS,
            DRAWS,
        )


def _against_numpy(name, algorithm, baseline, parameters, arms, units):
    peer = _looped(baseline, arms, *parameters)
    return Comparison("trials", name, _simulated(algorithm, arms), peer, *units)


def _trials():
    for n, units in {2000: (50_000, 400), 10**6: (200, 2)}.items():
        for family in ("uniform", "normal", "segment", "clustered"):
            for k in (1, 20):
                arms, parameters = partial(instance, family, n, k), (k, EPSILON, DELTA)
                yield _against_numpy(
                    f"k-δE, k = {k}, {family}, n = {n:,}",
                    fb.DeltaElimination(k=k, **PAC),
                    baselines.delta_elimination, parameters, arms, units,
                )  # fmt: skip
            yield _against_numpy(
                f"k-δER, k = 1, {family}, n = {n:,}",
                fb.RoundLimitedElimination(**PAC, rounds=2),
                baselines.two_round_elimination, (1, EPSILON, DELTA),
                partial(instance, family, n, 1), units,
            )  # fmt: skip
    for n, units in {2000: (5000, 400), 10**6: (10, 2)}.items():
        yield _against_numpy(
            f"k-δE drawing every arm, k = 1, uniform, n = {n:,}",
            fb.DeltaElimination(**PAC), baselines.delta_elimination, (1, EPSILON, DELTA),
            _every_arm("uniform", n), units,
        )  # fmt: skip
    yield _against_numpy(
        "k-δE, a single trial with its plan, uniform, n = 1,000,000",
        fb.DeltaElimination(**PAC), baselines.delta_elimination, (1, EPSILON, DELTA),
        partial(instance, "uniform", 10**6), (1, 1),
    )  # fmt: skip
    for family in ("uniform", "segment"):
        arms = partial(instance, family, 2000)
        yield _against_numpy(
            f"Median Elimination, {family}, n = 2,000",
            fb.MedianElimination(**PAC), baselines.median_elimination, (EPSILON, DELTA),
            arms, (2000, 200),
        )  # fmt: skip
        yield _against_numpy(
            f"EG-δE, {family}, n = 2,000",
            fb.ExponentialGap(delta=DELTA), baselines.exponential_gap, (DELTA,), arms, (2000, 150),
        )  # fmt: skip
    yield _against_numpy(
        "Racing in 4 rounds against NumPy's k-δE, ε = 0.01, uniform, n = 2,000",
        fb.Racing(epsilon=0.01, delta=DELTA, rounds=4), baselines.delta_elimination,
        (1, 0.01, DELTA), partial(instance, "uniform", 2000), (2000, 400),
    )  # fmt: skip


def _every_arm(family, n):
    return cache(lambda: every_arm_drawn(instance(family, n)))


def _sequential():
    for family in ("uniform", "segment"):
        arms = partial(instance, family, 2000)
        yield Comparison(
            "sequential",
            f"lil'UCB, {family}, n = 2,000",
            lambda pulls, arms=arms: fb.run(fb.LilUCB(delta=DELTA), arms(), max_pulls=pulls, rng=0),
            lambda pulls, arms=arms: baselines.lil_ucb(
                arms().means, DELTA, pulls, np.random.default_rng(0)
            ),
            30_000_000,
            100_000,
        )


def _laziness():
    algorithm = fb.DeltaElimination(**PAC)
    for family in ("uniform", "equal", "low rates", "rare", "near one"):
        for n in (200, 2000):
            lazy = _simulated(algorithm, partial(instance, family, n))
            full = _simulated(algorithm, _every_arm(family, n))
            yield Comparison("laziness", f"{family}, n = {n:,}", lazy, full, *[10**7 // n] * 2)


def _workers():
    for name, algorithm, n, trials in [
        ("k-δE, uniform, n = 2,000", fb.DeltaElimination(k=20, **PAC), 2000, 300_000),
        ("k-δE, uniform, n = 1,000,000", fb.DeltaElimination(**PAC), 10**6, 2000),
        ("Median Elimination, uniform, n = 2,000", fb.MedianElimination(**PAC), 2000, 20_000),
        ("one run of k-δE, uniform, n = 10,000,000", fb.DeltaElimination(**PAC), 10**7, 1),
        ("one run of Median Elimination, the same", fb.MedianElimination(**PAC), 10**7, 1),
    ]:
        arms = partial(instance, "uniform", n)
        two, one = (_simulated(algorithm, arms, workers) for workers in (2, 1))
        yield Comparison("workers", name, two, one, trials, trials)


COMPARISONS = [*_draws(), *_trials(), *_sequential(), *_laziness(), *_workers()]
