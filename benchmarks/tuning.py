"""Tunes the constants that steer the races: `python -m benchmarks.tuning FAMILY [--search N]`.

A search sees only the tuning cases. What it finds, and what each constant gains, is then measured
on the checking cases. The cost of a case is its mean pulls, times a power of its mean rounds.
"""

import argparse
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import cma
import numpy as np

import fastbandit as fb
from benchmarks import items, pairwise, stages
from fastbandit.algorithms.racing import on_items as item_race
from fastbandit.algorithms.racing.anytime import planning as anytime_planning
from fastbandit.algorithms.racing.pairwise import state as pairwise_state
from fastbandit.algorithms.racing.staged import planning as staged_planning

ENTRIES_A_CASE = 4e5  # Sets the trials of a search. The checks take five times as many.
MOST_ROUNDS = 200
PENALTY = 10  # The power of a case's excess over the pulls that it should not pass.


class Family(NamedTuple):
    module: ModuleType
    """Its `TUNING` is a named tuple of positive numbers."""
    tuning_cases: Callable
    checking_cases: Callable
    """Each gives an algorithm and arms, and perhaps pulls that it should not pass."""
    without: dict
    """For each constant that could go, the value that takes it out of the formula."""
    rounds_power: float = 0.5
    """It counts only for an algorithm with no limit on rounds."""
    """Constants that a search leaves alone, as each new value needs new thresholds."""


def _of(kind, cases):
    return lambda: [(kind(k=k, epsilon=e, delta=delta), arms) for _, arms, k, e, delta in cases()]


def _on_tables(shapes):
    return lambda: [
        (
            fb.PairwiseRacing(k=k, epsilon=epsilon, delta=0.05),
            fb.ItemTable(items.classifiers(*shape)),
        )
        for shape in shapes
        for k, epsilon in [(1, 0), (1, 0.01), (5, 0.01)]
    ]


FAMILIES = {
    "pairwise": Family(
        pairwise_state,
        _of(fb.PairwiseRacing, pairwise.tuned_cases),
        _of(fb.PairwiseRacing, pairwise.unseen_cases),
        {
            "kelly_fraction": 1.0, "held_back": 1e-9, "caution": 0.0, "loyalty": 0.0,
            "selection_bias": 0.0, "least_growth": 0.0, "wealth_to_win": 1.0, "rank_power": 1.0,
        },
    ),
    "anytime": Family(
        anytime_planning,
        _of(fb.AnytimeRacing, pairwise.tuned_cases),
        _of(fb.AnytimeRacing, pairwise.unseen_cases),
        {"least_growth": 1.0, "most_growth": 2.0},
    ),
    "racing": Family(
        staged_planning,
        lambda: [
            *stages.questions(stages.tuned_cases(), (2, 3, 4, None)),
            *stages.questions(stages.exact_cases(pairwise.tuned_cases())),
        ],
        lambda: list(stages.questions(pairwise.unseen_cases(), (2, 3, 4, None))),
        {
            "caution": 0.0, "first_by_arms": 0.0, "naming_reach": 99.0,
            "gap_caution": 0.0, "lead_trust": 1.0, "margin_trust": 1.0, "spare_errors": 0.0,
            "last_spare_errors": 0.0, "growth": 1.0, "balance": 0.0,
        },
    ),
    "items": Family(
        item_race,
        _on_tables([(10_000, 67), (200, 40)]),
        _on_tables([(3000, 12), (500, 100), (40, 30)]),
        {
            "kelly_fraction": 1.0, "caution": 0.0, "least_edge": 1.0, "prior_squares": 0.0,
            "loyalty": 0.0, "first_share": 1.0,
        },
    ),
}  # fmt: skip


def measured(family, tuning, cases, seed, effort=1):
    """The geometric means of the cases' mean pulls, mean rounds and cost."""
    kept, family.module.TUNING, logs = family.module.TUNING, tuning, []
    try:
        for algorithm, arms, *most in cases:
            trials = effort * int(np.clip(ENTRIES_A_CASE / len(arms) / algorithm.k**0.7, 30, 4000))
            runs = fb.simulate(algorithm, arms, trials=trials, rng=seed, max_rounds=MOST_ROUNDS)
            pulls, rounds = np.log([runs.pulls.mean(), runs.rounds.mean()])
            power = 0 if getattr(algorithm, "rounds", None) else family.rounds_power
            excess = max(pulls - np.log(most[0]), 0) if most else 0
            logs.append([pulls, rounds, pulls + power * rounds + PENALTY * excess])
    finally:
        family.module.TUNING = kept
    return np.exp(np.mean(logs, axis=0))


def searched(family, evaluations):
    """CMA-ES on the constants' logarithms, with a new seed for each generation."""
    start, cases = family.module.TUNING, family.tuning_cases()
    free = start._asdict()

    def at(point):
        return start._replace(**dict(zip(free, np.exp(point).tolist(), strict=True)))

    search = cma.CMAEvolutionStrategy(np.log([*free.values()]), 0.15, {"seed": 1, "verbose": -9})
    while search.countevals < evaluations:
        points, seed = search.ask(), search.countiter + 1
        costs = [measured(family, at(point), cases, seed)[2] for point in points]
        search.tell(points, np.nan_to_num(costs, nan=np.inf).tolist())
    return start._make(float(f"{value:.2g}") for value in at(search.mean))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("--search", type=int, default=0, metavar="N", help="evaluations to spend")
    given = parser.parse_args()
    family = FAMILIES[given.family]
    now, cases = family.module.TUNING, family.checking_cases()
    others = {f"without {name}": now._replace(**{name: it}) for name, it in family.without.items()}
    if given.search:
        found = searched(family, given.search)
        print(found)
        others = {"found": found}
    today = measured(family, now, cases, seed=0, effort=5)
    print(f"{'on the checking cases, over today':36} pulls rounds   cost")
    for name, tuning in others.items():
        ratios = measured(family, tuning, cases, seed=0, effort=5) / today
        print(f"{name:36}", *(f"{ratio:6.3f}" for ratio in ratios), flush=True)


if __name__ == "__main__":
    main()
