"""The share of a job for which one worker holds the interpreter's lock, and its hand-overs.

`python -m benchmarks.lock [NAME ...]` prints the rows with those names. Each job runs in a child
process that has lock_clock.c preloaded. That needs Linux, a C compiler, and a Python that was
built with its shared library.
"""

import ctypes
import inspect
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import fastbandit as fb
from benchmarks.suite.rules import SuccessiveElimination
from fastbandit import study
from fastbandit.algorithms.catalogue import CATALOGUE

SIZES = [20, 2000, 10**6]
SECONDS_A_JOB = 2.0
PAC = {"epsilon": 0.05, "delta": 0.1}
_IS_CHILD = "FASTBANDIT_LOCK_CLOCK"


class CompiledElimination(SuccessiveElimination):
    """The `play` of docs/reference/play.md, compiled."""

    compiled = True


def built_in(name, n):
    """A built-in algorithm with the usual settings for the fields that it has."""
    kind = CATALOGUE[name].kind
    fields = inspect.signature(kind).parameters
    usual = {"gap": 0.1, "rounds": 3, "budget": min(5000 * n, 10**8), "a": 2, "batch": n}
    needed = {key for key, field in fields.items() if field.default is field.empty}
    settings = {key: value for key, value in usual.items() if key in needed}
    settings |= {key: value for key, value in (PAC | {"above": 0.55}).items() if key in fields}
    return kind(**settings)


def has_many_rounds(name):
    """Whether a row's algorithm has a round for every few pulls of an arm."""
    return name == "batch-racing" or (name in CATALOGUE and CATALOGUE[name].by_pull)


def processor_seconds(work, **arguments):
    """The processor time of one call, on all threads."""
    start = time.process_time()
    work(**arguments)
    return time.process_time() - start


def simulation(name, n):
    """A function that simulates so many trials on one worker."""
    algorithm = built_in(name, n) if name in CATALOGUE else CompiledElimination(**PAC)
    simulate = partial(fb.simulate, algorithm, fb.instances.segment(n), rng=0, workers=1)
    if has_many_rounds(name) and n > SIZES[0]:
        # A whole trial could take hours. It gets a limit on pulls that lets it last a while.
        simulate(trials=1, max_pulls=n + 1)
        wanted, limit = SECONDS_A_JOB / (4 if n == SIZES[-1] else 40), n + 1
        while limit < 10**8 and processor_seconds(simulate, trials=1, max_pulls=limit) < wanted:
            limit += 3 * (limit - n)
        simulate = partial(simulate, max_pulls=limit)
    return lambda trials: simulate(trials=trials)


def stored_study(n):
    """A function that runs a study of the paper's three algorithms, and reads its summary."""
    names = ["delta-elimination", "round-limited-elimination", "exact-elimination"]
    algorithms, arms = [built_in(name, n) for name in names], [fb.instances.segment(n)]

    def run(trials):
        with tempfile.TemporaryDirectory() as out, ThreadPoolExecutor(1) as worker:
            study.run(algorithms, arms, trials=trials, out=out, executor=worker).summary()

    return run


def long_job(name, n):
    """The job of a row and a size, with its kernels loaded, and enough trials to last a while."""
    play = stored_study(n) if name == "a study" else simulation(name, n)
    wanted = SECONDS_A_JOB * (3 if name == "a study" else 1)
    for _ in range(2):  # The first pass may load or compile a kernel, and stop too early.
        trials = 1
        while (seconds := processor_seconds(play, trials=trials)) < wanted / 10:
            trials *= 4
    # Its trials are so slow that a job of that length would never reach its largest batches.
    least = max(2**20 // n, 32) if name == "successive-rejects" else 1
    return partial(play, max(math.ceil(trials * wanted / seconds), least))


def measure(job):
    """The lock's share of the job's processor time, and its releases in a second of that time."""
    clock = ctypes.CDLL(os.environ[_IS_CHILD])
    held = ctypes.c_double.in_dll(clock, "seconds_held")
    releases = ctypes.c_long.in_dll(clock, "releases")

    def totals():
        np.zeros(10_000).sum()  # This releases the lock, which brings the totals up to date.
        return np.array([held.value, releases.value, time.process_time()])

    before = totals()
    job()
    seconds_held, released, seconds = totals() - before
    if not released:
        sys.exit("this Python has no shared library, so its lock cannot be timed")
    return seconds_held / seconds, released / seconds


def shares(names=()):
    """The table's header, and then a row for each of the names, or for every job."""
    yield ["the lock's share, and hand-overs a second", *(f"n = {n:,}" for n in SIZES)]
    with tempfile.TemporaryDirectory() as folder:
        clock, source = f"{folder}/lock_clock.so", Path(__file__).with_name("lock_clock.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", clock, source, "-ldl"], check=True)
        command = [sys.executable, "-m", "benchmarks.lock", *names]
        variables = os.environ | {"LD_PRELOAD": clock, _IS_CHILD: clock}
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as child:
            yield from map(json.loads, child.stdout)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)


def _print_rows(names):
    rounds_first = sorted(CATALOGUE, key=lambda name: (has_many_rounds(name), name))
    for name in names or [*rounds_first, "a compiled play", "a study"]:
        figures = [measure(long_job(name, n)) for n in SIZES]
        cells = [f"{share:.1%}, {float(f'{rate:.2g}'):,.0f}" for share, rate in figures]
        print(json.dumps([name, *cells]), flush=True)


if __name__ == "__main__":
    if _IS_CHILD in os.environ:
        _print_rows(sys.argv[1:])
    else:
        for row in shares(sys.argv[1:]):
            print(" | ".join(row), flush=True)
