"""Who runs in which track."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from fastbandit.algorithms import catalogue
from fastbandit.contract.algorithm import Algorithm
from fastbandit.rules.rule import Rule
from fastbandit.study.leaderboard.tracks import Problem, Track
from fastbandit.study.running.cells import Cell

_HEURISTIC = {"threshold": "heuristic"}
_LEADERS = [{"leader": leader} for leader in ("empirical", "thompson", "ucb")]
_VARIANTS: dict[str, list[dict[str, Any]]] = {
    "track-and-stop": [{}, _HEURISTIC],
    "top-two": [*_LEADERS, *(leader | _HEURISTIC for leader in _LEADERS)],
    "kl-lucb": [{}, _HEURISTIC],
    "kl-racing": [{}, _HEURISTIC],
    "lil-ucb": [{}, {"heuristic": True}],
    "sequential-halving": [{}, {"pooled": True}],
    "aggressive-elimination": [],  # It must be told the gap.
}
_ALSO_EXACT = {"racing", "anytime-racing", "lucb"}
_PULL_BY_PULL = {"lil-ucb", "lucb", "kl-racing"}
_UCB_E_EXPLORATION = 2


def _parameters(
    kind: type[Any], name: str, track: Track, problem: Problem
) -> dict[str, Any] | None:
    """What a class is told of a problem, or None if it does not answer such questions."""
    fields, question = inspect.signature(kind).parameters, dict(problem.question)
    if "rounds" in question:
        by_pull = name in _PULL_BY_PULL or (
            issubclass(kind, Rule) and kind.allocate is Rule.allocate
        )
        if by_pull:
            return None
        if "rounds" not in fields:
            del question["rounds"]
    elif track.key == "near" and name == "round-limited-elimination":
        question["rounds"] = 2
    if track.key == "exact" and "epsilon" in fields:
        if fields["epsilon"].default != 0 and name not in _ALSO_EXACT:
            return None
        question["epsilon"] = 0
    if "k" in fields:
        question["k"] = 1
    if name == "ucb-e" and problem.hardness:
        question["a"] = _UCB_E_EXPLORATION * question["budget"] / problem.hardness
    return question if question.keys() <= fields.keys() else None


def _built_in(track: Track, problem: Problem) -> Iterator[Algorithm]:
    for name, kind in catalogue.CATALOGUE.items():
        if (parameters := _parameters(kind, name, track, problem)) is not None:
            yield from (
                catalogue.build(name, parameters | own) for own in _VARIANTS.get(name, [{}])
            )


def cells_of(track: Track, own_classes: Sequence[type[Any]]) -> list[Cell]:
    """A cell for each problem and each algorithm that takes it."""
    cells = []
    for problem in track.problems:
        for algorithm in _built_in(track, problem):
            with suppress(ValueError):  # ME-AS refuses Gaussian arms.
                cells.append(Cell(algorithm, problem.instance, problem.limits))
        for kind in own_classes:
            if (parameters := _parameters(kind, kind.__name__, track, problem)) is not None:
                try:
                    algorithm = catalogue.build_from(kind, kind.__name__, parameters)
                except ValueError as error:
                    raise ValueError(
                        f"{error}; the leaderboard sets only delta, epsilon, budget, rounds and "
                        "k, so give any other field a default"
                    ) from None
                cells.append(Cell(algorithm, problem.instance, problem.limits))
    return cells
