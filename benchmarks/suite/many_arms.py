"""Three rules against the number of arms. Each trial makes up to 24 pulls for each arm."""

import time

import numpy as np

import fastbandit as fb

from .rules import MyGaussianTopTwo, MyTopTwo, MyUCBE

RULES = ["UCB-E", "Gaussian top-two", "Bernoulli top-two"]
SIZES = [10, 100, 1000, 10_000]
A, EPSILON, DELTA = 25.0, 0.1, 1e-100  # No trial stops before its budget is spent.


def budget(n):
    return min(25 * n, n + 10_000)


def workload(name, n):
    """The rule and its arms."""
    if name == "Gaussian top-two":
        arms = fb.Gaussian(1 - (np.arange(n) / (n - 1)) ** 0.3)
        return MyGaussianTopTwo(budget=budget(n), epsilon=EPSILON), arms
    rule = MyUCBE(budget=budget(n), a=A) if name == "UCB-E" else MyTopTwo(delta=DELTA)
    return rule, fb.Bernoulli(np.r_[0.5, np.full(n - 1, 0.4)])


def trials_for(steps, n):
    return -(-steps // (budget(n) - n))


def play(name, n, steps):
    """So many steps after the opening pulls, in whole trials."""
    trials = trials_for(steps, n)
    return fb.simulate(*workload(name, n), trials=trials, rng=0, workers=1, max_pulls=budget(n))


class Rules:
    params, param_names = (RULES, SIZES), ("rule", "n")

    def track_step(self, name, n):
        play(name, n, 120_000)
        start = time.perf_counter()
        play(name, n, 120_000)
        return (time.perf_counter() - start) / 120_000

    track_step.unit = "seconds"
