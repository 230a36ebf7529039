"""Notices a sample ratio mismatch: arms' shares of a round that chance cannot explain."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.types import Counts

FALSE_ALARM = 1e-4
"""The most that pulls which are split at random are ever called off plan, over all rounds."""


class OffPlan(NamedTuple):
    """An arm's share of a round's pulls."""

    arm: int
    served: float
    planned: float


def arm_off_plan(arms: Counts, planned: Counts, served: Counts, round: int) -> OffPlan | None:
    """The arm that is furthest from its planned share, if Chernoff's bound rules that out."""
    arms, planned, served = (column[planned > 0] for column in (arms, planned, served))
    total = served.sum(dtype=np.float64)
    if arms.size < 2 or not total:
        return None
    p, q = (
        np.clip(pulls / pulls.sum(dtype=np.float64), 1e-300, 1 - 1e-15)
        for pulls in (served, planned)
    )
    evidence = total * (p * np.log(p / q) + (1 - p) * np.log1p((q - p) / (1 - q)))
    at = int(evidence.argmax())
    if evidence[at] <= math.log(2 * arms.size * round * (round + 1) / FALSE_ALARM):
        return None
    return OffPlan(int(arms[at]), float(p[at]), float(q[at]))
