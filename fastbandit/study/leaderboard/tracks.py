"""The leaderboard's problems and algorithms. A change to any problem needs a new `VERSION`."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

import fastbandit as fb
from fastbandit.algorithms import catalogue
from fastbandit.arms.base import info_of
from fastbandit.arms.published import AUDIBERT_BUBECK_MUNOS, GARIVIER_KAUFMANN, BudgetExperiment
from fastbandit.kernels.runtime.types import Floats
from fastbandit.protocol.limits import Limits
from fastbandit.study.running.cells import Cell, Instance

VERSION = 2
SEED = 0
DELTA = 0.1
MEDIANS_TO_THE_CAP = 100

_MOST_ROUNDS = 1_000_000
_FEW_ROUNDS = 4
_TOP = 5
_UCB_E_EXPLORATION = 2
_PULLS_AN_ARM_IN_A_BATCH = 100
_CLICK_RATES = [0.08, 0.04, 0.035, 0.03, 0.02, 0.02, 0.015, 0.01]


class Problem(NamedTuple):
    """A set of arms on the leaderboard, with the task set on them, such as its k and delta."""

    name: str
    instance: Instance
    question: dict[str, Any]
    limits: Limits
    hints: Mapping[str, Mapping[str, float]] = {}
    """For each algorithm that must be told more than the task, by name: its further parameters."""


class Track(NamedTuple):
    """A set of leaderboard problems on which the algorithms get one ranking."""

    key: str
    group: str
    title: str
    about: str
    trials: int
    problems: list[Problem]
    in_rounds_only: bool = False
    """Whether this group of problems leaves out the algorithms that decide after every pull."""


def _problem(
    track: str, name: str, means: Sequence[float] | Floats, sd: float | None = None, **question: Any
) -> Problem:
    """A problem on these means in a random order, which is the same with any version of NumPy."""
    label = f"{track}: {name}"
    order = fb.instances.uniform(len(means), rng=zlib.crc32(label.encode())).means.argsort()
    placed = np.asarray(means)[order]
    arms = fb.Bernoulli(placed) if sd is None else fb.Gaussian(placed, sd)
    instance = Instance(label, label, arms, info_of(arms).attributes)
    hints = {"batch-racing": {"batch": _PULLS_AN_ARM_IN_A_BATCH * len(arms)}}
    budget, rounds = question.get("budget"), question.get("rounds", _MOST_ROUNDS)
    limits = Limits(pulls=budget) if budget else Limits(rounds=rounds)
    return Problem(name, instance, question, limits, hints)


def _paper_families(track: str, n: int, epsilon: float, **more: Any) -> list[Problem]:
    problem: Callable[..., Problem] = partial(_problem, track, epsilon=epsilon, delta=DELTA, **more)
    uniform = fb.instances.uniform(n, rng=SEED).means
    normal = fb.instances.normal(n, rng=SEED).means
    return [
        problem("Uniform", uniform),
        problem("Normal", normal),
        problem("Segment", fb.instances.segment(n, k=more.get("k", 1)).means),
        problem("Click rates", 0.01 + 0.07 * uniform**4, epsilon=epsilon / 2),
        problem("Gaussian", normal, sd=0.5),
    ]


def _exact() -> list[Problem]:
    mu1, mu2 = GARIVIER_KAUFMANN.values()
    problem = partial(_problem, "exact", delta=DELTA)
    return [
        problem("mu1", mu1),
        problem("mu2", mu2),
        problem("Segment", AUDIBERT_BUBECK_MUNOS[1].means),
        problem("Click rates", _CLICK_RATES),
        problem("mu1, Gaussian", mu1, sd=0.5),
        problem("5 to 1, Gaussian", [5, 4, 3, 2, 1], sd=1.0),
    ]


def _budgets() -> list[Problem]:
    def problem(name: str, setup: BudgetExperiment, sd: float | None = None) -> Problem:
        hints = {"ucb-e": {"a": _UCB_E_EXPLORATION * setup.budget / setup.hardness}}
        return _problem("budget", name, setup.means, sd, budget=setup.budget)._replace(hints=hints)

    return [
        *(problem(f"Experiment {number}", it) for number, it in AUDIBERT_BUBECK_MUNOS.items()),
        problem("Click rates", BudgetExperiment(_CLICK_RATES, 1000)),
        problem("mu1, Gaussian", BudgetExperiment(GARIVIER_KAUFMANN["mu1"], 2000), sd=0.5),
    ]


def tracks() -> list[Track]:
    """The leaderboard's tracks: the groups of benchmark problems that each get one ranking."""
    return [
        Track(
            "exact", "Fixed confidence", "the best arm",
            f"δ = {DELTA}, on 4 to 20 arms, in at most {_MOST_ROUNDS:,} rounds.", 256, _exact(),
        ),
        Track(
            "near", "Fixed confidence", "an arm within ε of the best",
            f"δ = {DELTA} and ε = 0.05 (0.025 for click rates), on 12 arms, in at most "
            f"{_MOST_ROUNDS:,} rounds.", 128,
            _paper_families("near", 12, 0.05),
        ),
        Track(
            "top-k", "Fixed confidence", f"the best {_TOP} of 20 arms, to within ε",
            f"δ = {DELTA} and ε = 0.1 (0.05 for click rates), in at most "
            f"{_MOST_ROUNDS:,} rounds.", 64,
            _paper_families("top-k", 20, 0.1, k=_TOP),
        ),
        Track(
            "many", "Fixed confidence", "the best of 2,000 arms",
            f"δ = {DELTA}, for the algorithms that work in rounds.", 48,
            _paper_families("many", 2000, 0.0)[:3],
            in_rounds_only=True,
        ),
        Track(
            "rounds", "Limited rounds", f"at most {_FEW_ROUNDS}",
            f"δ = {DELTA} and ε = 0.02 (0.01 for click rates), on 2,000 arms.", 1000,
            _paper_families("rounds", 2000, 0.02, rounds=_FEW_ROUNDS),
            in_rounds_only=True,
        ),
        Track(
            "budget", "Fixed budget", "the best arm",
            "600 to 6,000 pulls, on 4 to 30 arms. UCB-E is told the instance's hardness H1, with "
            "a = 2 × budget / H1.", 10_000, _budgets(),
        ),
    ]  # fmt: skip


def cells_of(track: Track, users_classes: Sequence[type[Any]]) -> list[Cell]:
    """List the simulations for a group of leaderboard problems: each with each suited algorithm."""
    entrants = list(catalogue.CATALOGUE.items())
    for kind in users_classes:
        by_pull = issubclass(kind, fb.Rule) and kind.allocate is fb.Rule.allocate
        entrants.append((kind.__name__, catalogue.Traits(kind, by_pull)))
    cells = []
    for problem, (name, traits) in product(track.problems, entrants):
        usual = {"k": 1, "epsilon": 0} if "delta" in problem.question else {"k": 1}
        settings = traits.settings_for(usual | problem.question)
        if settings is None or (track.in_rounds_only and traits.by_pull):
            continue
        if name not in catalogue.CATALOGUE and (missing := traits.lacks(settings)):
            raise ValueError(
                f"{name} needs {' and '.join(missing)}; the leaderboard sets only delta, epsilon, "
                "budget, rounds and k, so give any other field a default"
            )
        for variant in traits.variants.values():
            try:
                given = {**settings, **problem.hints.get(name, {}), **variant}
                algorithm = catalogue.build_from(traits.kind, name, given)
                cells.append(Cell(algorithm, problem.instance, problem.limits))
            except ValueError:  # A built-in algorithm may lack a parameter, or refuse these arms.
                if name not in catalogue.CATALOGUE:
                    raise
    return cells
