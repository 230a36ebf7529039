"""Whole trials compiled for this processor, and for one that has AVX2 but not AVX-512."""

import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import fastbandit as fb
from benchmarks.suite import many_arms
from benchmarks.suite.rules import MyTopTwo, MyUCBE
from benchmarks.suite.workloads import CLOSE_MEANS, DELTA, PAC, instance, unplanned
from fastbandit.reporting.text import duration

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt,+sse4.1,+sse4.2,+ssse3",
    "NUMBA_CACHE_DIR": str(Path(tempfile.gettempdir()) / "fastbandit-avx2"),
}


def jobs():
    uniform, segment = instance("uniform", 2000), instance("segment", 2000)
    racing, close = fb.Racing(epsilon=0.01, delta=DELTA, rounds=4), fb.Bernoulli(CLOSE_MEANS)
    return {
        "k-δE, k = 1, uniform": (fb.DeltaElimination(**PAC), uniform, 100_000),
        "k-δE, k = 20, uniform": (fb.DeltaElimination(k=20, **PAC), uniform, 20_000),
        "k-δE, k = 20, segment": (fb.DeltaElimination(k=20, **PAC), segment, 20_000),
        "k-δE, Gaussian arms": (
            fb.DeltaElimination(**PAC),
            fb.Gaussian(uniform.means, 0.5),
            50_000,
        ),
        "Median Elimination, uniform": (fb.MedianElimination(**PAC), uniform, 2000),
        "Racing, uniform": (racing, uniform, 5000),
        "Racing, segment": (racing, segment, 1000),
        "a user's UCB-E, n = 4": (MyUCBE(budget=2000, a=2), close, 4000),
        "a user's top-two rule, n = 4": (MyTopTwo(delta=DELTA), close, 500),
        **{
            f"a user's {name}, n = {n:,}": (*many_arms.workload(name, n), 20_000 // n)
            for name, n in product(["UCB-E", "Gaussian top-two"], [100, 1000])
        },
    }


def serve():
    """Time the job that each line of input names."""
    known = jobs()
    for line in sys.stdin:
        algorithm, arms, trials = known[json.loads(line)]
        start = time.perf_counter()
        runs = fb.simulate(algorithm, unplanned(arms), trials=trials, rng=0, workers=1)
        seconds = (time.perf_counter() - start) / trials
        digest = hashlib.sha256(runs.selected.tobytes() + runs.pulls.tobytes()).hexdigest()
        print(json.dumps([seconds, digest]), flush=True)


def whole_trials():
    yield [
        "a trial, n = 2,000 unless stated",
        "as compiled here",
        "for AVX2",
        "ratio",
        "same trials",
    ]
    command, pipes = (
        [sys.executable, "-m", __name__],
        {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True},
    )
    with (
        subprocess.Popen(command, **pipes) as native,
        subprocess.Popen(command, env=os.environ | AVX2, **pipes) as older,
    ):

        def timed(child, name):
            print(json.dumps(name), file=child.stdin, flush=True)
            return json.loads(child.stdout.readline())

        for name in jobs():
            pairs = [(timed(native, name), timed(older, name)) for _ in range(8)][1:]
            here, there = (statistics.median(pair[side][0] for pair in pairs) for side in (0, 1))
            ratio = statistics.median(slow[0] / fast[0] for fast, slow in pairs)
            same = pairs[0][0][1] == pairs[0][1][1]
            yield [name, duration(here), duration(there), f"{ratio:.2f}", "yes" if same else "NO"]


if __name__ == "__main__":
    serve()
