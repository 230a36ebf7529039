"""The time of a trial in every public way of running, on few arms and on many, to find slow paths.

No constant of the library was tuned on these instances.
"""

import tempfile
import time
from dataclasses import dataclass
from functools import partial

import numpy as np

import fastbandit as fb
from benchmarks.suite.rules import MyUCBE
from fastbandit.reporting.text import duration

SIZES = 9, 30_000
PAC = {"epsilon": 0.07, "delta": 0.05}
_SECONDS_A_JOB = 0.2


@dataclass(frozen=True, kw_only=True)
class Halving(fb.Algorithm):
    """Pull each remaining arm `pulls` times, and drop the worse half, until one is left."""

    pulls: int
    k = 1
    compiled = True

    def play(self, n, rng):
        live = np.arange(n)
        while live.size > 1:
            sums = yield fb.Request(live, self.pulls, best=live[0])
            live = live[fb.top_k(sums, live.size // 2, rng=rng)]
        return live


def algorithms(n):
    return {
        "k-δE": fb.DeltaElimination(**PAC),
        "PairwiseRacing": fb.PairwiseRacing(**PAC),
        "a user's UCB-E": MyUCBE(budget=4 * n, a=1),
        "a compiled `play`": Halving(pulls=20),
    }


def draw_means(rng, n):
    means = 0.6 * rng.beta(2, 3, n)
    means[n // 3] = 0.75
    return means


def draw_means_and_sds(rng, n):
    return draw_means(rng, n), 0.2 + 0.3 * rng.random(n)


def exponential_reward(rng, _arm, mean):
    return rng.exponential(mean)


def exponential_total(rng, _arm, mean, pulls):
    return rng.gamma(pulls, mean)


def _simulating(arms, **options):
    return lambda algorithm, trials: fb.simulate(
        algorithm, arms, trials=trials, rng=0, workers=1, **options
    )


def _one_by_one(run):
    return lambda algorithm, trials: [run(algorithm, rng=seed) for seed in range(trials)]


def _in_a_study(arms):
    def run(algorithm, trials):
        with tempfile.TemporaryDirectory() as out:
            return fb.study.run([algorithm], [arms], trials=trials, out=out).summary()

    return run


def ways(n):
    """For each way of running, a function of an algorithm and a number of trials."""
    rng, redrawn = np.random.default_rng(n), partial(fb.instances.Redrawn, n=n)
    means, sds = draw_means_and_sds(rng, n)
    arms = fb.Bernoulli(means)

    def pull(arms, pulls):
        return rng.binomial(pulls, means[arms])

    def experiment(algorithm, rng):
        return fb.Experiment.create(None, algorithm, n, binary=True, rng=rng).run(pull)

    simulated = {
        "`Bernoulli`": arms,
        "`Gaussian`": fb.Gaussian(means, sds),
        "`Categorical`": fb.Categorical([0, 0.5, 1], np.c_[1 - means, np.full(n, 0.1), means]),
        "`Simulator`": fb.Simulator(means, exponential_reward, total=exponential_total, sd=0.8),
        "`Listed`": fb.instances.Listed([means, means[::-1]]),
        "`Redrawn`": redrawn(draw_means),
        "`Redrawn`, compiled": redrawn(draw_means, compiled=True),
        "the same with its own sds": redrawn(draw_means_and_sds, compiled=True),
    }
    checkpoints = [int(n * 1.5**power) for power in range(1, 25)]
    return {name: _simulating(arms) for name, arms in simulated.items()} | {
        "`minimize=True`": _simulating(fb.Bernoulli(1 - means), minimize=True),
        "`history=True`": _simulating(arms, history=True),
        "`allocation=True`": _simulating(arms, allocation=True),
        "24 checkpoints": _simulating(arms, checkpoints=checkpoints),
        "a study": _in_a_study(arms),
        "`fb.run`": _one_by_one(partial(fb.run, arms=arms)),
        "an `Oracle`": _one_by_one(partial(fb.run, arms=fb.Oracle(n, pull, binary=True))),
        "an experiment in memory": _one_by_one(experiment),
    }


def seconds_a_trial(job):
    """The processor time of a trial, in a call with enough of them. A first call may compile."""
    job(1)
    trials = 1
    while True:
        start = time.process_time()
        job(trials)
        if (seconds := time.process_time() - start) >= _SECONDS_A_JOB:
            return seconds / trials
        trials *= 4


def every_way():
    yield ["a trial on 9 arms, and on 30,000", *algorithms(SIZES[0])]
    by_size = {n: ways(n) for n in SIZES}
    for way in by_size[SIZES[0]]:
        cells = []
        for name in algorithms(SIZES[0]):
            jobs = [partial(by_size[n][way], algorithms(n)[name]) for n in SIZES]
            if "UCB-E" in name and way.startswith("an "):  # Each of 90,000 pulls is a round.
                del jobs[1:]
            cells.append(", ".join(duration(seconds_a_trial(job)) for job in jobs))
        yield [way, *cells]
