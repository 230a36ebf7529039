"""Measures the tables of the manual again: `python -m benchmarks.report [TABLE ...]`."""

import os
import platform
import re
import sys
from functools import partial
from pathlib import Path

import numba
import numpy as np

from benchmarks import (
    costs,
    growth,
    items,
    limits,
    lock,
    pairwise,
    processors,
    stages,
    survey,
    thresholds,
)
from benchmarks.comparisons import COMPARISONS, measure
from benchmarks.suite.workloads import ROUND_BASED, SIZES, measure_scaling
from fastbandit.reporting.text import duration, rounded

FOLDER = Path(__file__).parent
PAGES = [FOLDER.parent / "docs/performance.md", *FOLDER.glob("*.md")]


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    kind = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()[1]
    yield ["processor", "cores", "system", "Python", "NumPy", "numba"]
    yield [
        f"{named[1] if named else platform.processor()} ({kind})", os.cpu_count(),
        platform.system(), platform.python_version(), np.__version__, numba.__version__,
    ]  # fmt: skip


def ratios(table, *header):
    yield [*header, "ratio"]
    for comparison in COMPARISONS:
        if comparison.table == table:
            ours, peer, ratio = measure(comparison)
            yield [
                comparison.name,
                duration(ours),
                duration(peer),
                f"{ratio:.{0 if ratio > 20 else 1 if ratio > 1 else 2}f}",
            ]


def scaling():
    """The time for each arm, which should not rise with n."""
    measured = {name: [measure_scaling(name, n) for n in SIZES] for name in ROUND_BASED}
    yield ["nanoseconds a trial, over n", *(f"n = 10^{len(str(n)) - 1}" for n in SIZES)]
    for name, points in measured.items():
        yield [name, *(rounded(p.seconds / n * 1e9) for p, n in zip(points, SIZES, strict=True))]


TABLES = {
    "hardware": hardware,
    "overview": costs.overview,
    "racing-blind": stages.blind,
    "draws": partial(ratios, "draws", "a draw of Binomial(m, p)", "fastbandit", "NumPy"),
    "trials": partial(ratios, "trials", "a whole trial", "fastbandit", "NumPy"),
    "sequential": partial(ratios, "sequential", "a pull", "fastbandit", "NumPy"),
    "other-rounds": partial(ratios, "other-rounds", "a trial, n = 2,000", "fastbandit", "NumPy"),
    "python": partial(ratios, "python", "a trial", "fastbandit", "NumPy"),
    "rules": partial(ratios, "rules", "a trial", "fastbandit", "by hand"),
    "plays": partial(ratios, "plays", "a trial", "fastbandit", "numba by hand"),
    "play-workers": partial(ratios, "play-workers", "a trial", "two workers", "one worker"),
    "play-compiling": limits.compiling_plays,
    "simulators": partial(ratios, "simulators", "a trial, n = 16", "fastbandit", "numba by hand"),
    "many-arms": partial(ratios, "many-arms", "a step", "fastbandit", "scalar numba"),
    "kernel-or-rule": partial(ratios, "kernel-or-rule", "a pull", "as a `play`", "as a rule"),
    "checkpoints": partial(
        ratios, "checkpoints", "a trial, n = 20", "alone", "with 200 checkpoints"
    ),
    "lower-bound": limits.lower_bounds,
    "methods": partial(ratios, "methods", "a trial", "fastbandit", "scalar numba"),
    "anytime": partial(
        ratios, "anytime", "a trial, ε = 0.01, n = 2,000", "Racing", "AnytimeRacing"
    ),
    "pairwise": partial(
        ratios, "pairwise", "a trial, ε = 0.01, n = 2,000", "AnytimeRacing", "PairwiseRacing"
    ),
    "pairwise-twin": partial(
        ratios, "pairwise-twin", "a trial, ε = 0.01, n = 2,000", "PairwiseRacing", "NumPy"
    ),
    "pairwise-savings": pairwise.savings,
    "pairwise-unseen": pairwise.unseen,
    "pairwise-by-pull": pairwise.by_pull,
    "pairwise-errors": pairwise.errors,
    "items": partial(ratios, "items", "a trial, 10,000 items and 67 arms", "fastbandit", "NumPy"),
    "item-shares": items.shares,
    "item-simulators": items.simulators,
    "item-errors": items.skewed,
    "item-memory": limits.item_memory,
    "survey": survey.every_way,
    "growth": growth.tenfold,
    "processors": processors.whole_trials,
    "compiling": limits.compiling,
    "reading": limits.reading,
    "anytime-savings": costs.anytime_savings,
    "laziness": partial(ratios, "laziness", "a trial of k-δE", "as it runs", "drawing every arm"),
    "workers": partial(ratios, "workers", "a trial", "two workers", "one worker"),
    "default-workers": partial(
        ratios, "default-workers", "a call's trials", "default", "one worker"
    ),
    "lock": lock.shares,
    "listed": partial(ratios, "listed", "a trial, against", "`Listed`", "the other"),
    "scaling": scaling,
    "startup": limits.startup,
    "memory": limits.memory,
    "experiments": limits.experiments,
    "studies": limits.studies,
    "racing-savings": costs.racing_savings,
    "racing-tuned": stages.savings,
    "racing-unseen": stages.unseen,
    "racing-exact": stages.exact,
    "thresholding": thresholds.visitors,
    "gaps": thresholds.gap_times,
    "racing-errors": costs.racing_errors,
    "exact-growth": costs.exact_growth,
}


def main(names):
    if unknown := set(names) - TABLES.keys():
        sys.exit(f"unknown table {unknown.pop()!r}; choose from: {', '.join(TABLES)}")
    for name in names or TABLES:
        header, *rows = [*TABLES[name]()] or [None]
        if header is None:
            print(f"{name} needs other people's data, so it is left as it is.\n")
            continue
        lines = [header, ["---"] * len(header), *rows]
        table = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
        print(table, flush=True)
        (page,) = (it for it in PAGES if f"<!-- {name} -->" in it.read_text("utf-8"))
        before, rest = page.read_text("utf-8").split(f"<!-- {name} -->\n")
        after = rest[rest.index("<!-- end -->") :]
        page.write_text(f"{before}<!-- {name} -->\n{table}{after}", "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
