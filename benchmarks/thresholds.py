"""Thresholding's costs, its NumPy twin, and the time that gaps take."""

import math
import time

import numpy as np

import fastbandit as fb
from benchmarks import items
from fastbandit.algorithms.thresholding.algorithm import PullTests
from fastbandit.reporting.text import duration


def numpy_twin(means, above, epsilon, delta, rng):
    """One trial on Bernoulli arms, with the same rounds and bets: the chosen arms and the pulls."""
    ratio = max((0.125 / epsilon) ** (1 / 3), 2)
    edges = epsilon * np.append([0.25, 0.5, 1, 2, 4], 4 * ratio ** np.arange(1, 4))
    levels = np.array([[above], [above + epsilon]])
    stakes = edges / (levels * (1 - levels))
    stakes[:, 0] = np.minimum(stakes[:, 0], 3 * epsilon)
    stakes = np.minimum(stakes, 0.9 / np.abs(levels - [[0], [1]])) * [[1], [-1]]
    miss = np.log1p(-stakes * levels).reshape(-1, 1)
    hit = np.log1p(stakes * (1 - levels)).reshape(-1, 1) - miss
    start = np.log(np.tile(PullTests.weights, 2) * delta / means.size)[:, None]
    live, sums, chosen, seen, pulls = np.arange(means.size), np.zeros(means.size), [], 0, 0
    while live.size:
        count = math.ceil(max(seen / 2, min(max(3 * seen, 25), max(10, 0.25 / epsilon))))
        sums += rng.binomial(count, means[live])
        seen, pulls = seen + count, pulls + count * live.size
        wealths = np.exp(np.clip(hit * sums + (start + seen * miss), -50, 1))
        is_above, is_below = wealths.reshape(2, edges.size, -1).sum(axis=1) >= 1
        chosen.append(live[is_above])
        kept = ~(is_above | is_below)
        live, sums = live[kept], sums[kept]
    return np.concatenate(chosen), pulls


def visitors():
    yield ["rates, the control first", "mean visitors", "error rate"]
    algorithm = fb.Thresholding(control=0, epsilon=0.003, delta=0.05, capacity=10_000, fill=True)
    for rates in [(3, 3, 3, 3), (3, 3, 3, 3.3), (3, 2.7, 3, 3.6)]:
        runs = fb.simulate(algorithm, fb.Bernoulli(np.array(rates) / 100), trials=10_000, rng=0)
        named = ", ".join(f"{rate}%" for rate in rates)
        yield [named, f"{runs.pulls.mean():,.0f}", f"{(~runs.correct).mean():.2g}"]


def gap_times():
    yield ["`gaps` on", "time"]
    answers = items.classifiers(n=100)
    oracle = fb.ItemOracle(100, lambda arm, rows: answers[rows, arm], items=np.arange(len(answers)))
    result, times = fb.run(fb.UniformAllocation(budget=answers.size), oracle, rng=0), []
    for arm in range(5):
        start = time.perf_counter()
        result.gaps(to=arm)
        times.append(time.perf_counter() - start)
    yield [f"100 arms and {len(answers):,} items, all scored", duration(np.median(times))]
