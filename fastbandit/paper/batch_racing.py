"""The experiment of Jun, Jamieson, Nowak and Zhu (2016): how many rounds a batch saves."""

import math

import numpy as np

from fastbandit.algorithms.racing.batch_racing import BatchRacing
from fastbandit.arms.bernoulli import Bernoulli
from fastbandit.kernels.runtime.types import Counts
from fastbandit.paper.measures import AGREES, DIFFERS, Exhibit, Mean
from fastbandit.paper.standard_methods import Simulate

_K, _DELTA, _TOLERANCE = 10, 0.1, 0.05
_STANDARD_ERRORS = 1.96  # For a 95% interval.
_BATCHES_AND_REPEATS = [(4, 1), (16, 1), (16, 4), (64, 1), (64, 8), (64, 32)]
_PUBLISHED = {
    "Linear": (np.linspace(1, 0, 100), [2.74, 3.18, 10.96, 3.21, 24.65, 63.99]),
    "Sparse": (np.repeat([0.5, 0.3], [10, 90]), [4.00, 15.83, 15.99, 58.28, 63.73, 63.90]),
}


def _ratio(first: Counts, second: Counts) -> Mean:
    """Of two independent means, with an interval from their logarithms."""
    ratio = float(first.mean() / second.mean())
    variance = sum(it.var(ddof=1) / it.size / it.mean() ** 2 for it in (first, second))
    factor = math.exp(_STANDARD_ERRORS * math.sqrt(variance))
    return Mean(ratio, ratio / factor, ratio * factor)


def speedup_table(simulate: Simulate) -> Exhibit:
    """Their Table 1: how many times fewer rounds BatchRacing takes than with one pull a round."""
    rows = [["instance", "batch", "repeats", "paper", "here (95% interval)", "trials", "verdict"]]
    records = []
    for instance, (means, published) in _PUBLISHED.items():
        one_by_one, *batched = (
            simulate(
                BatchRacing(k=_K, delta=_DELTA, batch=batch, repeats=repeats), Bernoulli(means)
            )
            for batch, repeats in [(1, 1), *_BATCHES_AND_REPEATS]
        )
        for (batch, repeats), runs, paper in zip(
            _BATCHES_AND_REPEATS, batched, published, strict=True
        ):
            speedup = _ratio(one_by_one.rounds, runs.rounds)
            verdict = AGREES if abs(speedup.value / paper - 1) <= _TOLERANCE else DIFFERS
            figures = f"{paper:.2f}", speedup.shown(".2f"), f"{len(runs):,}", verdict
            rows.append([instance, str(batch), str(repeats), *figures])
            records.append({
                "instance": instance, "batch": batch, "repeats": repeats, "paper_speedup": paper,
                **speedup.columns("speedup"), "trials": len(runs), "verdict": verdict,
            })  # fmt: skip
    title = f"Jun et al.'s Table 1: times fewer rounds. Agrees: within {_TOLERANCE:.0%}."
    return Exhibit(title, rows, records)
