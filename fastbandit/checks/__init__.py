"""Checks of users' arguments. Each names the argument, the value and what is valid."""

from fastbandit.checks.arrays import (
    arm_indices,
    comparable,
    distinct_arms,
    pull_counts,
    reals,
    wholes,
)
from fastbandit.checks.labels import aligned
from fastbandit.checks.limits import (
    LAST_TRIAL,
    MOST_ARMS,
    MOST_PLANNED_ROUNDS,
    MOST_PULLS,
    MOST_PULLS_OF_AN_ARM,
    MOST_TRIALS,
)
from fastbandit.checks.names import arm_count, arm_names, count_and_names, in_order_of, labels_of
from fastbandit.checks.scalars import choice, failure_chance, flag, known, real, whole
from fastbandit.checks.seeds import Rng, seed

__all__ = [
    "LAST_TRIAL",
    "MOST_ARMS",
    "MOST_PLANNED_ROUNDS",
    "MOST_PULLS",
    "MOST_PULLS_OF_AN_ARM",
    "MOST_TRIALS",
    "Rng",
    "aligned",
    "arm_count",
    "arm_indices",
    "arm_names",
    "choice",
    "comparable",
    "count_and_names",
    "distinct_arms",
    "failure_chance",
    "flag",
    "in_order_of",
    "known",
    "labels_of",
    "pull_counts",
    "real",
    "reals",
    "seed",
    "whole",
    "wholes",
]
