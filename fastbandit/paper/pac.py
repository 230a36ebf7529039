"""Table 4 and Figures 1 and 2: the PAC algorithms, for ε from 0.01 to 0.1."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from fastbandit.algorithms.elimination.delta_elimination import DeltaElimination
from fastbandit.algorithms.elimination.round_limited_elimination import RoundLimitedElimination
from fastbandit.algorithms.halving.me_as import MEAS
from fastbandit.algorithms.halving.median_elimination import MedianElimination
from fastbandit.algorithms.racing.staged.algorithm import Racing
from fastbandit.arms.redrawn import by_name
from fastbandit.arms.synthetic import FAMILIES
from fastbandit.contract.algorithm import Algorithm
from fastbandit.engine.simulation import simulate
from fastbandit.kernels.runtime.types import Counts
from fastbandit.paper.measures import AGREES, DIFFERS, NOT_IN_PAPER, Exhibit, Mean
from fastbandit.reporting.plots import Axis, Panel, Series, draw

N, DELTA = 2000, 0.1
_EPSILONS = [step / 100 for step in range(1, 11)]
_ROUNDS_TOLERANCE = 0.2


class Compared(NamedTuple):
    """An algorithm in the comparison."""

    label: str
    k: int
    make: Callable[..., Algorithm]
    paper_rounds: tuple[float, float, float] | None
    """On Uniform, Normal and Segment."""
    style: int


def _entries(k: int, family: str) -> list[Compared]:
    prefix = "" if k == 1 else "k-"
    limited = partial(RoundLimitedElimination, k=k, rounds=2)
    # The paper gives ME-AS the top mean. With 2,000 random means that is all but 1.
    me_as = partial(MEAS, k=k, scale=0.5 if family == "segment" else 1.0)
    rounds = (2.2, 3.4, 3.9) if k == 1 else (2.1, 3.0, 3.8)
    return [
        Compared("ME", k, MedianElimination, (11, 11, 11), 3)
        if k == 1
        else Compared("ME-AS", k, me_as, (6, 6, 6), 3),
        Compared(f"{prefix}δE", k, partial(DeltaElimination, k=k), rounds, 0),
        Compared(
            f"{prefix}δER, authors' constants",
            k,
            partial(limited, constants="authors"),
            (2, 2, 2),
            1,
        ),
        Compared(f"{prefix}δER, proved constants", k, limited, (2, 2, 2), 4),
        Compared("Racing in 2 rounds (ours)", k, partial(Racing, k=k, rounds=2), None, 2),
    ]


class Curve(NamedTuple):
    """One algorithm on one family, at every ε."""

    entry: Compared
    family: str
    pulls: list[Mean]
    rounds: Counts
    """Of every trial at every ε."""
    errors: int


def jobs(trials: int, seed: int, workers: int) -> Iterator[Callable[[], Curve]]:
    """The work for each curve. Every trial has new means, the same for all algorithms."""

    def measure(entry: Compared, family: str) -> Curve:
        arms = by_name(family, N, k=entry.k, seed=seed, redraw=True)
        runs = [
            simulate(
                entry.make(epsilon=epsilon, delta=DELTA), arms, rng=seed, workers=workers,
                trials=range(at * trials, (at + 1) * trials),
            )
            for at, epsilon in enumerate(_EPSILONS)
        ]  # fmt: skip
        errors = sum(int((~run.correct).sum()) for run in runs)
        rounds = np.concatenate([run.rounds for run in runs])
        return Curve(entry, family, [Mean.of(run.pulls) for run in runs], rounds, errors)

    for k in (1, 20):
        for family in FAMILIES:
            yield from (partial(measure, entry, family) for entry in _entries(k, family))


def table_4(curves: list[Curve]) -> Exhibit:
    """Mean rounds, beside the paper's."""
    rows = [["k", "instance", "algorithm", "paper", "here (95% interval)", "trials", "verdict"]]
    records: list[dict[str, object]] = []
    for entry, family, _, rounds, errors in curves:
        mean = Mean.of(rounds)
        paper = entry.paper_rounds and entry.paper_rounds[FAMILIES.index(family)]
        verdict = NOT_IN_PAPER
        if paper:
            verdict = AGREES if abs(mean.value - paper) <= _ROUNDS_TOLERANCE else DIFFERS
        names = {"k": entry.k, "instance": family, "algorithm": entry.label}
        figures = [f"{paper:g}" if paper else "", mean.shown(".2f"), f"{rounds.size:,}", verdict]
        rows.append([*map(str, names.values()), *figures])
        counts = {"trials": rounds.size, "errors": errors, "verdict": verdict}
        records.append({**names, "paper_rounds": paper, **mean.columns("rounds"), **counts})
    title = f"Table 4. Rounds, averaged over ε = 0.01 to 0.1. Agrees: within {_ROUNDS_TOLERANCE}."
    return Exhibit(title, rows, records)


def figure(curves: list[Curve], k: int) -> tuple[Figure, list[dict[str, object]]]:
    """Figure 1 for k = 1, or Figure 2, and its points."""
    at_k = [curve for curve in curves if curve.entry.k == k]
    panels = [
        Panel(family.capitalize(), [_series(curve) for curve in group])
        for family, group in groupby(at_k, lambda curve: curve.family)
    ]
    records: list[dict[str, object]] = [
        {"k": k, "instance": curve.family, "algorithm": curve.entry.label, "epsilon": epsilon}
        | mean.columns("pulls")
        | {"trials": curve.rounds.size // len(_EPSILONS)}
        for curve in at_k
        for epsilon, mean in zip(_EPSILONS, curve.pulls, strict=True)
    ]
    title = f"Figure {1 if k == 1 else 2}. Pulls for k = {k}, n = {N:,} and δ = {DELTA}"
    return draw(panels, Axis("ε"), Axis("mean pulls", log=True), title), records


def _series(curve: Curve) -> Series:
    means, lows, highs = zip(*curve.pulls, strict=True)
    entry = curve.entry
    return Series(
        entry.label, entry.style, _EPSILONS, means, lows, highs, int(not entry.paper_rounds)
    )
