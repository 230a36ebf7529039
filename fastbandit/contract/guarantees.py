"""Writes the sentences that state algorithms' guarantees, and validates their shared parameters."""

from decimal import ROUND_CEILING, Context
from typing import NamedTuple

from fastbandit import checks
from fastbandit.statistics.rewards import RewardModel

NO_GUARANTEE = "none"


class Promise(NamedTuple):
    """A PAC guarantee: with probability 1 - delta, each of k chosen arms is within epsilon."""

    k: int
    epsilon: float
    delta: float


def checked_capacity(capacity: object, fill: bool, least: int) -> int | None:
    """Validate `capacity`, the most pulls in a round, which `fill` says to use in full."""
    if capacity is not None:
        return checks.whole("capacity", capacity, least, checks.MOST_PULLS_OF_AN_ARM)
    if fill:
        raise ValueError("fill needs a capacity: the pulls to ask for in each round")
    return None


def check_capacity_on_items(capacity: int | None, n: int, rewards: RewardModel) -> None:
    """Raise if arms share items, and a round's capacity cannot score all n arms on one item."""
    if rewards.items is not None and capacity is not None and capacity < n:
        raise ValueError(
            f"every arm is scored on the same items, so capacity must be at least n = {n:,}, "
            f"got {capacity:,}"
        )


def checked_delta(delta: object, below_a_quarter: bool = False) -> float:
    """Validate the error probability delta: at most 1/2, or below 1/4 if `below_a_quarter`."""
    chance = checks.failure_chance(delta, *((0.25, "()") if below_a_quarter else (0.5, "(]")))
    return checks.real("delta", chance, 1e-100, 1, "[)")  # Leaves room to divide it further.


def rounded_up(epsilon: float) -> float:
    """Round epsilon up to three significant figures, as printed guarantees show it."""
    return float(Context(3, ROUND_CEILING).create_decimal(repr(float(epsilon))))


def likely(delta: float, claim: str) -> str:
    """The sentence that a `claim` holds with probability at least 1 - `delta`."""
    confidence = f"{1 - delta:.12g}" if delta >= 1e-6 else f"1 - {delta:g}"
    return f"With probability at least {confidence}, {claim}."


def by_rank(k: int, epsilon: float, delta: float, proviso: str = "") -> str:
    """The guarantee that each i-th best chosen mean is within epsilon of the true i-th best."""
    if epsilon == 0:
        claim = "the chosen arm is the best" if k == 1 else f"the chosen arms are the best {k}"
    elif k == 1:
        claim = f"the chosen mean is within {epsilon:g} of the best"
    else:
        claim = f"the i-th best chosen mean is within {epsilon:g} of the i-th best, for every i"
    return likely(delta, f"{claim}, provided that {proviso}" if proviso else claim)


def under_drift(k: int, epsilon: float, delta: float) -> str:
    """The guarantee of a race that compares arms within rounds, if means drift between rounds."""
    if epsilon == 0:
        return by_rank(k, 0, delta, "the arms kept their order from round to round")
    best = "the best arm" if k == 1 else f"one of the best {k} that was left out"
    return likely(
        delta,
        f"no chosen arm was more than {epsilon:g} behind {best} in every round, provided that the "
        "arms kept their order. In some rounds it may have been further behind",
    )


def in_the_last_round(k: int, epsilon: float, delta: float) -> str:
    """The guarantee of a trial in stages if means drift. It is about the last round's means."""
    promise = by_rank(k, epsilon, delta, "the arms kept their order from round to round")
    return promise + (" The means are those of the last round." if epsilon else "")


def near_the_kth(k: int, epsilon: float, delta: float) -> str:
    """The guarantee that no chosen mean is more than epsilon below the k-th best mean."""
    if k == 1 or epsilon == 0:
        return by_rank(k, epsilon, delta)
    return likely(delta, f"no chosen mean is more than {epsilon:g} below the k-th best (k = {k})")


def beats_the_line(above: float | None, epsilon: float, delta: float) -> str:
    """The guarantee for choosing all arms above the number `above` or, if None, a control arm."""
    line, by = "the control" if above is None else f"{above:g}", f" by {epsilon:g} or more"
    claim = (
        f"every chosen arm beats {line}, and no arm that beats it{by * bool(epsilon)} is left out"
    )
    return likely(delta, claim)


def check_budget(budget: int, n: int, k: int, least: int) -> None:
    """Raise if `budget` is below the `least` pulls needed, unless k = n so that none are needed."""
    if k < n and budget < least:
        raise ValueError(f"budget must be at least {least:,} for {n:,} arms, got {budget:,}")
