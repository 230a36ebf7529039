"""Table 5: the exact algorithms."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.by_pull.lil_ucb import LilUCB
from fastbandit.algorithms.elimination.exponential_gap import ExponentialGap
from fastbandit.algorithms.racing.staged.algorithm import Racing
from fastbandit.arms import synthetic
from fastbandit.arms.bernoulli import Bernoulli
from fastbandit.contract.algorithm import Algorithm
from fastbandit.engine.results import Trials
from fastbandit.engine.simulation import simulate
from fastbandit.paper.measures import AGREES, DIFFERS, NOT_IN_PAPER, NOT_RUN, Exhibit, Mean
from fastbandit.paper.pac import DELTA, N

_FAMILIES = ("normal", "uniform", "segment")
_PULLS_TOLERANCE, _ROUNDS_TOLERANCE = 0.25, 3

# The costs hang on the top gaps, so these are the three best means of the authors' instances.
_BEST_MEANS = {"uniform": [0.999875, 0.999199, 0.998337], "normal": [0.997539, 0.994103, 0.989883]}


class PublishedRow(NamedTuple):
    """A row of the table, with the paper's figures on Normal, Uniform and Segment."""

    label: str
    algorithm: Algorithm
    paper_rounds: tuple[float, ...] | None = None
    paper_pulls: tuple[float, ...] | None = None


_EG = (21, 27, 6), (1.4e8, 2.8e9, 5.6e7)
_LIL_UCB = 9e7, 2.4e9, 2.2e8
_ENTRIES = [
    PublishedRow(
        "EG-δE, authors' constants", ExponentialGap(delta=DELTA, constants="authors"), *_EG
    ),
    PublishedRow("EG-δE, proved constants", ExponentialGap(delta=DELTA), *_EG),
    PublishedRow(
        "EG with Median Elimination",
        ExponentialGap(delta=DELTA, subroutine="median-elimination"),
        (36, 59, 24),
        (6.7e9, 1.2e11, 1.3e10),
    ),
    PublishedRow("lil'UCB, theory", LilUCB(delta=DELTA), paper_pulls=_LIL_UCB),
    PublishedRow("lil'UCB, heuristic", LilUCB(delta=DELTA, heuristic=True), paper_pulls=_LIL_UCB),
    PublishedRow("Racing (ours)", Racing(epsilon=0, delta=DELTA)),
]


def instance(family: str, rng: np.random.Generator) -> Bernoulli:
    """The authors' three best means, and the rest drawn from the family's law below them."""
    if family == "segment":
        return synthetic.segment(N)
    best = _BEST_MEANS[family]
    drawn = getattr(synthetic, family)(2 * N, rng=rng).means
    return Bernoulli([*best, *drawn[drawn < best[-1]][: N - len(best)]])


class TableEntry(NamedTuple):
    """One algorithm on one family. There is a set of trials for each instance."""

    entry: PublishedRow
    family: str
    runs: list[Trials]


def _sample_size(algorithm: Algorithm, family: str, full: bool) -> tuple[int, int]:
    """Instances, and trials on each. With its theory's settings lil'UCB takes seconds a trial."""
    if not isinstance(algorithm, LilUCB):
        return (100, 100) if full else (40, 25)
    if algorithm.heuristic:
        return (40 if full else 4), 2
    return (0 if family == "uniform" and not full else 4), 2  # On Uniform, over a minute.


def jobs(full: bool, seed: int, workers: int) -> Iterator[Callable[[], TableEntry]]:
    """The work for each cell."""

    def measure(entry: PublishedRow, family: str) -> TableEntry:
        instances, trials = _sample_size(entry.algorithm, family, full)
        rng = np.random.default_rng(seed)
        runs = [
            simulate(
                entry.algorithm, instance(family, rng), rng=seed, workers=workers,
                trials=range(at * trials, (at + 1) * trials),
            )
            for at in range(instances)
        ]  # fmt: skip
        return TableEntry(entry, family, runs)

    return (partial(measure, entry, family) for family in _FAMILIES for entry in _ENTRIES)


def table_5(cells: list[TableEntry]) -> Exhibit:
    """Mean rounds and pulls, beside the paper's. Intervals treat each instance as one sample."""
    header = ["instance", "algorithm", "paper rounds", "rounds", "paper pulls"]
    rows = [[*header, "pulls (95% interval)", "trials", "verdict"]]
    records: list[dict[str, object]] = []
    for entry, family, runs in cells:
        at = _FAMILIES.index(family)
        paper_rounds = entry.paper_rounds and entry.paper_rounds[at]
        paper_pulls = entry.paper_pulls and entry.paper_pulls[at]
        if not runs:
            rows.append([family, entry.label, "", "", f"{paper_pulls:.1e}", "", "0", NOT_RUN])
            names = {"instance": family, "algorithm": entry.label}
            records.append({**names, "paper_pulls": paper_pulls, "trials": 0, "verdict": NOT_RUN})
            continue
        rounds = Mean.of(np.array([run.rounds.mean() for run in runs]))
        pulls = Mean.of(np.array([run.pulls.mean() for run in runs]))
        verdict = NOT_IN_PAPER
        if paper_pulls:
            near = abs(pulls.value / paper_pulls - 1) <= _PULLS_TOLERANCE
            near &= not paper_rounds or abs(rounds.value - paper_rounds) <= _ROUNDS_TOLERANCE
            verdict = AGREES if near else DIFFERS
        trials = sum(map(len, runs))
        shown_rounds = "one a pull" if isinstance(entry.algorithm, LilUCB) else rounds.shown(".1f")
        rows.append([
            family, entry.label, f"{paper_rounds or ''}", shown_rounds,
            f"{paper_pulls:.1e}" if paper_pulls else "", pulls.shown(".2e"), f"{trials:,}", verdict,
        ])  # fmt: skip
        records.append({
            "instance": family, "algorithm": entry.label,
            "paper_rounds": paper_rounds, **rounds.columns("rounds"),
            "paper_pulls": paper_pulls, **pulls.columns("pulls"),
            "instances": len(runs), "trials": trials,
            "errors": sum(int((~run.correct).sum()) for run in runs),
            "unfinished": sum(run.summary()["unfinished"] for run in runs), "verdict": verdict,
        })  # fmt: skip
    title = (
        f"Table 5. The exact best arm. Agrees: within {_PULLS_TOLERANCE:.0%} in pulls and "
        f"{_ROUNDS_TOLERANCE} in rounds."
    )
    return Exhibit(title, rows, records)
