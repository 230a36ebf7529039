"""Runs the experiments of four published papers again, and compares the results with theirs."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from matplotlib.figure import Figure
from scipy.special import stdtrit

import fastbandit as fb
from fastbandit.arms.published import AUDIBERT_BUBECK_MUNOS, GARIVIER_KAUFMANN
from fastbandit.arms.redrawn import by_name
from fastbandit.kernels.runtime.types import Array
from fastbandit.reporting.plots import Axis, Panel, Series, draw, draw_dots, draw_table
from fastbandit.reporting.progress_bar import with_progress
from fastbandit.reporting.text import aligned, csv_bytes

Record: TypeAlias = dict[str, Any]
_Published: TypeAlias = tuple[float | None, ...]
"""A paper's figure for each of three families of arms, or None where it has none."""

_DELTA = 0.1
_UNPUBLISHED = None, None, None
_NAMES = {"instance": "instance", "algorithm": "algorithm"}
_DIFFERS = "DIFFERS"
_DOTS_PER_INCH = 150
_STANDARD_ERRORS = 1.96  # For a 95% confidence interval.


class Estimate(NamedTuple):
    """A measured value with its 95% confidence interval. It formats as "2.0 (1.9 to 2.1)"."""

    value: float
    low: float
    high: float

    def __format__(self, style: str) -> str:
        return f"{self.value:{style}} ({self.low:{style}} to {self.high:{style}})"


def mean_of(samples: Array) -> Estimate:
    """The mean of two or more independent counts, with Student's t interval."""
    mean, size = float(samples.mean()), len(samples)
    half = float(stdtrit(size - 1, 0.975) * samples.std(ddof=1) / math.sqrt(size))
    return Estimate(mean, max(mean - half, 0.0), mean + half)


def ratio_of(first: Array, second: Array) -> Estimate:
    """The ratio of two independent sample means, with a 95% interval by the delta method."""
    ratio = float(first.mean() / second.mean())
    variance = sum(it.var(ddof=1) / it.size / it.mean() ** 2 for it in (first, second))
    factor = math.exp(_STANDARD_ERRORS * math.sqrt(variance))
    return Estimate(ratio, ratio / factor, ratio * factor)


def verdict(agrees: bool | None) -> str:
    """The word for whether a result agrees with the published one. None means unpublished."""
    return "not in the paper" if agrees is None else "agrees" if agrees else _DIFFERS


@dataclass(frozen=True)
class Reproduction:
    """The options of `fastbandit reproduce`, and the tables that it has made so far."""

    out: Path
    full: bool
    seed: int
    workers: int
    printed: dict[str, str] = field(default_factory=dict)
    """Each table as text, by the name of its files."""
    records: dict[str, list[Record]] = field(default_factory=dict)
    """The rows of each CSV file, by the file's name."""

    def simulate(
        self, algorithm: fb.Algorithm, arms: fb.Arms, trials: int, batch: int = 0
    ) -> fb.Trials:
        """Simulate so many trials. Trials with another `batch` number are independent of these."""
        numbers = range(batch * trials, (batch + 1) * trials)
        return fb.simulate(algorithm, arms, trials=numbers, rng=self.seed, workers=self.workers)

    def save(self, name: str, figure: Figure, records: list[Record]) -> None:
        """Write NAME.png, and NAME.csv with three columns for each `Estimate` in the records."""
        self.records[name] = [dict(_flat(record)) for record in records]
        figure.savefig(self.out / f"{name}.png", dpi=_DOTS_PER_INCH)
        (self.out / f"{name}.csv").write_bytes(csv_bytes(self.records[name]))

    def save_table(
        self, name: str, title: str, columns: Mapping[str, str], records: list[Record]
    ) -> None:
        """Save reproduced results as a table, ending with trials and agreement with the paper.

        `columns` has a record's key and its format for each other heading, as in "pulls:.2e".
        """
        columns = {**columns, "trials": "trials:,", "verdict": "verdict"}
        fields = [column.partition(":") for column in columns.values()]
        rows = [list(columns)] + [
            ["" if it.get(key) is None else format(it[key], style) for key, _, style in fields]
            for it in records
        ]
        self.printed[name] = f"{title}\n{aligned(rows)}"
        differing = [record["verdict"] == _DIFFERS for record in records]
        self.save(name, draw_table(title, rows, differing), records)


def _flat(record: Record) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, Estimate):
            yield from zip([key, f"{key}_low", f"{key}_high"], value, strict=True)
        else:
            yield key, value


# Jin, Shi, Xiao and Chen (NeurIPS 2019)

_JIN_ARMS = 2000
_EPSILONS = [step / 100 for step in range(1, 11)]
_PAC_ROUNDS_TOLERANCE, _EXACT_ROUNDS_TOLERANCE, _PULLS_TOLERANCE = 0.2, 3, 0.25
_PAC_FAMILIES = "uniform", "normal", "segment"
_PAC_COLOURS = 3, 0, 1, 4, 2


def _pac_algorithms(k: int, family: str) -> dict[str, tuple[Callable[..., Any], _Published]]:
    """The algorithms in Table 4, by label, each with any published rounds on `_PAC_FAMILIES`."""
    prefix, rounds = ("", (2.2, 3.4, 3.9)) if k == 1 else ("k-", (2.1, 3.0, 3.8))
    limited = partial(fb.RoundLimitedElimination, k=k, rounds=2)
    # The paper gives ME-AS the top mean. With 2,000 random means that is all but 1.
    me_as = partial(fb.MEAS, k=k, scale=0.5 if family == "segment" else 1.0)
    baseline = (fb.MedianElimination, (11, 11, 11)) if k == 1 else (me_as, (6, 6, 6))
    return {
        "ME" if k == 1 else "ME-AS": baseline,
        f"{prefix}δE": (partial(fb.DeltaElimination, k=k), rounds),
        f"{prefix}δER, authors' constants": (partial(limited, constants="authors"), (2, 2, 2)),
        f"{prefix}δER, proved constants": (limited, (2, 2, 2)),
        "Racing in 2 rounds (ours)": (partial(fb.Racing, k=k, rounds=2), _UNPUBLISHED),
    }


def pac_experiments(job: Reproduction) -> None:
    """Simulate and save Jin et al.'s Figures 1 and 2 and Table 4, with new means in each trial."""
    trials, table = 10_000 if job.full else 1000, []
    for number, k in enumerate([1, 20], start=1):
        panels, points = [], []
        for at, family in enumerate(with_progress(_PAC_FAMILIES)):
            arms = by_name(family, _JIN_ARMS, k=k, seed=job.seed, redraw=True)
            series: list[Series] = []
            for label, (make, published) in _pac_algorithms(k, family).items():
                runs = [
                    job.simulate(make(epsilon=epsilon, delta=_DELTA), arms, trials, batch)
                    for batch, epsilon in enumerate(_EPSILONS)
                ]
                names = {"k": k, "instance": family, "algorithm": label}
                pulls = [mean_of(run.pulls) for run in runs]
                for epsilon, mean in zip(_EPSILONS, pulls, strict=True):
                    points.append(names | {"epsilon": epsilon, "pulls": mean, "trials": trials})
                means, lows, highs = zip(*pulls, strict=True)
                colour, paper = _PAC_COLOURS[len(series)], published[at]
                series.append(Series(label, colour, _EPSILONS, means, lows, highs, not paper))
                rounds = mean_of(np.concatenate([run.rounds for run in runs]))
                agrees = abs(rounds.value - paper) <= _PAC_ROUNDS_TOLERANCE if paper else None
                errors = sum(int((~run.correct).sum()) for run in runs)
                table.append({
                    **names, "paper_rounds": paper, "rounds": rounds, "trials": trials * len(runs),
                    "errors": errors, "verdict": verdict(agrees),
                })  # fmt: skip
            panels.append(Panel(family.capitalize(), series))
        figure = draw(panels, Axis("ε"), Axis("mean pulls", log=True))
        figure.suptitle(f"Figure {number}. Pulls for k = {k}, n = {_JIN_ARMS:,} and δ = {_DELTA}")
        job.save(f"figure{number}", figure, points)
    title = "Table 4. Rounds, averaged over ε = 0.01 to 0.1."
    columns = {"k": "k", **_NAMES, "paper": "paper_rounds:g", "here (95% CI)": "rounds:.2f"}
    job.save_table("table4", f"{title} Agrees: within {_PAC_ROUNDS_TOLERANCE}.", columns, table)


_EXACT_FAMILIES = "normal", "uniform", "segment"
# The costs depend on the top gaps, so these are the three best means of the authors' instances.
_BEST_MEANS = {"uniform": [0.999875, 0.999199, 0.998337], "normal": [0.997539, 0.994103, 0.989883]}
_GAP = partial(fb.ExponentialGap, delta=_DELTA)
_EG = (21, 27, 6), (1.4e8, 2.8e9, 5.6e7)
_EG_WITH_ME = (36, 59, 24), (6.7e9, 1.2e11, 1.3e10)
_LIL_UCB = _UNPUBLISHED, (9e7, 2.4e9, 2.2e8)
_EXACT_ALGORITHMS: dict[str, tuple[fb.Algorithm, _Published, _Published]] = {
    "EG-δE, authors' constants": (_GAP(constants="authors"), *_EG),
    "EG-δE, proved constants": (_GAP(), *_EG),
    "EG with Median Elimination": (_GAP(subroutine="median-elimination"), *_EG_WITH_ME),
    "lil'UCB, theory": (fb.LilUCB(delta=_DELTA), *_LIL_UCB),
    "lil'UCB, heuristic": (fb.LilUCB(delta=_DELTA, heuristic=True), *_LIL_UCB),
    "Racing (ours)": (fb.Racing(epsilon=0, delta=_DELTA), _UNPUBLISHED, _UNPUBLISHED),
}
"""The algorithms in Table 5, by label, with their published rounds and pulls on each family."""


def instance(family: str, rng: np.random.Generator) -> fb.Bernoulli:
    """Arms for Jin et al.'s Table 5: their three best means, and lower ones drawn from `family`."""
    if family == "segment":
        return fb.instances.segment(_JIN_ARMS)
    best = _BEST_MEANS[family]
    drawn = getattr(fb.instances, family)(2 * _JIN_ARMS, rng=rng).means
    return fb.Bernoulli([*best, *drawn[drawn < best[-1]][: _JIN_ARMS - len(best)]])


def _sample_size(algorithm: fb.Algorithm, family: str, full: bool) -> tuple[int, int]:
    """The numbers of instances, and of trials on each, with which to redo Jin et al.'s Table 5."""
    if not isinstance(algorithm, fb.LilUCB):
        return (100, 100) if full else (40, 25)
    if algorithm.heuristic:
        return (40 if full else 4), 2
    return (0 if family == "uniform" and not full else 4), 2  # On Uniform, over a minute.


def _exact_record(job: Reproduction, family: str, label: str) -> Record:
    """Simulate a row of Jin et al.'s Table 5. Its intervals treat each instance as one sample."""
    at, rng = _EXACT_FAMILIES.index(family), np.random.default_rng(job.seed)
    algorithm, published_rounds, published_pulls = _EXACT_ALGORITHMS[label]
    paper_rounds, paper_pulls = published_rounds[at], published_pulls[at]
    names = {"instance": family, "algorithm": label}
    instances, trials = _sample_size(algorithm, family, job.full)
    if not instances:
        return names | {"paper_pulls": paper_pulls, "trials": 0, "verdict": "needs --full"}
    runs = [job.simulate(algorithm, instance(family, rng), trials, it) for it in range(instances)]
    rounds = mean_of(np.array([run.rounds.mean() for run in runs]))
    pulls = mean_of(np.array([run.pulls.mean() for run in runs]))
    agrees = abs(pulls.value / paper_pulls - 1) <= _PULLS_TOLERANCE if paper_pulls else None
    if paper_rounds and abs(rounds.value - paper_rounds) > _EXACT_ROUNDS_TOLERANCE:
        agrees = False
    return {
        **names, "paper_rounds": paper_rounds, "rounds": rounds, "paper_pulls": paper_pulls,
        "pulls": pulls, "instances": instances, "trials": instances * trials,
        "errors": sum(int((~run.correct).sum()) for run in runs),
        "unfinished": sum(run.summary()["unfinished"] for run in runs), "verdict": verdict(agrees),
    }  # fmt: skip


def exact_experiments(job: Reproduction) -> None:
    """Redo Jin et al.'s Table 5: the mean rounds and pulls needed to find the exact best arm."""
    rows = with_progress([*product(_EXACT_FAMILIES, _EXACT_ALGORITHMS)])
    columns = _NAMES | {"paper rounds": "paper_rounds", "rounds": "rounds:.3g"}
    columns |= {"paper pulls": "paper_pulls:.1e", "pulls (95% CI)": "pulls:.2e"}
    title = (
        f"Table 5. The exact best arm. Agrees: within {_PULLS_TOLERANCE:.0%} in pulls and "
        f"{_EXACT_ROUNDS_TOLERANCE} in rounds."
    )
    job.save_table("table5", title, columns, [_exact_record(job, *row) for row in rows])


# Garivier and Kaufmann (2016), Audibert, Bubeck and Munos (2010), and Jun et al. (2016)

_TOLERANCE = 0.05
_PUBLISHED_PULLS = {
    "Track-and-Stop": (fb.TrackAndStop, {"mu1": 4052, "mu2": 1406}),
    "KL-LUCB": (fb.KLLUCB, {"mu1": 8437, "mu2": 2716}),
    "KL-Racing": (fb.KLRacing, {"mu1": 9590, "mu2": 3334}),
}
_EXPLORATIONS = 1, 2, 4, 8
_JUN_K = 10
_BATCHES_AND_REPEATS = [(4, 1), (16, 1), (16, 4), (64, 1), (64, 8), (64, 32)]
_PUBLISHED_SPEEDUPS = {
    "Linear": (np.linspace(1, 0, 100), [2.74, 3.18, 10.96, 3.21, 24.65, 63.99]),
    "Sparse": (np.repeat([0.5, 0.3], [10, 90]), [4.00, 15.83, 15.99, 58.28, 63.73, 63.90]),
}


def garivier_kaufmann(job: Reproduction) -> None:
    """Write Garivier and Kaufmann's Table 1: mean pulls, with the heuristic stopping threshold."""
    trials, records = 100_000 if job.full else 10_000, []
    for instance, label in with_progress([*product(GARIVIER_KAUFMANN, _PUBLISHED_PULLS)]):
        arms, (kind, published) = fb.Bernoulli(GARIVIER_KAUFMANN[instance]), _PUBLISHED_PULLS[label]
        runs = job.simulate(kind(delta=_DELTA, threshold="heuristic"), arms, trials)
        pulls, paper = mean_of(runs.pulls), published[instance]
        records.append({
            "instance": instance, "algorithm": label,
            "lower_bound": fb.lower_bound(arms, delta=_DELTA).pulls, "paper_pulls": paper,
            "pulls": pulls, "error_rate": runs.summary()["error_rate"], "trials": trials,
            "verdict": verdict(abs(pulls.value / paper - 1) <= _TOLERANCE),
        })  # fmt: skip
    columns = _NAMES | {"lower bound": "lower_bound:,.0f", "paper pulls": "paper_pulls:,"}
    columns |= {"pulls (95% CI)": "pulls:,.0f", "error rate": "error_rate:.2g"}
    title = f"Garivier and Kaufmann's Table 1, at δ = {_DELTA}. Agrees: within {_TOLERANCE:.0%}."
    job.save_table("garivier-kaufmann", title, columns, records)


def audibert(job: Reproduction) -> None:
    """Write the error rates in Audibert, Bubeck and Munos's experiments, as a chart and a table."""
    labels = ["Uniform", "Successive Rejects", *(f"UCB-E, c = {c}" for c in _EXPLORATIONS)]
    trials, rows = 40_000 if job.full else 4000, [["experiment", "budget", *labels]]
    panels, records = [], []
    for number, experiment in with_progress([*AUDIBERT_BUBECK_MUNOS.items()]):
        budget, series = experiment.budget, []
        untuned = fb.UniformAllocation(budget=budget), fb.SuccessiveRejects(budget=budget)
        tuned = (fb.UCBE(budget=budget, a=c * budget / experiment.hardness) for c in _EXPLORATIONS)
        for style, (label, algorithm) in enumerate(zip(labels, [*untuned, *tuned], strict=True)):
            summary = job.simulate(algorithm, fb.Bernoulli(experiment.means), trials).summary()
            rate = Estimate(summary["error_rate"], *summary["error_interval"])
            series.append(Series(label, min(style, 2), [0], [rate.value], [rate.low], [rate.high]))
            names = {"experiment": number, "budget": budget, "algorithm": label}
            records.append(names | {"error_rate": rate, "trials": trials})
        rows.append([str(number), f"{budget:,}", *(f"{line.y[0]:.3f}" for line in series)])
        panels.append(Panel(f"Experiment {number}, {budget:,} pulls", series))
    title = f"Audibert, Bubeck and Munos's experiments: error rates in {trials:,} trials."
    job.printed["audibert"] = f"{title}\n{aligned(rows)}"
    job.save("audibert", draw_dots(panels, Axis("error rate", from_zero=True)), records)


def jun(job: Reproduction) -> None:
    """Write Jun et al.'s Table 1: how many times fewer rounds batches take than single pulls."""
    trials, records = 120 if job.full else 12, []
    racing = partial(fb.BatchRacing, k=_JUN_K, delta=_DELTA)
    for instance, (means, published) in with_progress([*_PUBLISHED_SPEEDUPS.items()]):
        one_by_one = job.simulate(racing(batch=1, repeats=1), fb.Bernoulli(means), trials)
        for (batch, repeats), paper in zip(_BATCHES_AND_REPEATS, published, strict=True):
            runs = job.simulate(racing(batch=batch, repeats=repeats), fb.Bernoulli(means), trials)
            speedup = ratio_of(one_by_one.rounds, runs.rounds)
            records.append({
                "instance": instance, "batch": batch, "repeats": repeats, "paper_speedup": paper,
                "speedup": speedup, "trials": trials,
                "verdict": verdict(abs(speedup.value / paper - 1) <= _TOLERANCE),
            })  # fmt: skip
    columns = {name: name for name in ("instance", "batch", "repeats")}
    columns |= {"paper": "paper_speedup:.2f", "here (95% CI)": "speedup:.2f"}
    title = f"Jun et al.'s Table 1: times fewer rounds. Agrees: within {_TOLERANCE:.0%}."
    job.save_table("jun", title, columns, records)


PAPERS = {
    "jin": [pac_experiments, exact_experiments],
    "garivier-kaufmann": [garivier_kaufmann],
    "audibert": [audibert],
    "jun": [jun],
}
