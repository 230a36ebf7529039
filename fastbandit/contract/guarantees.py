"""The promises that algorithms make, and the checks of the parameters that they share."""

from decimal import ROUND_CEILING, Context
from typing import NamedTuple

from fastbandit import checks
from fastbandit.statistics.rewards import RewardModel

NO_GUARANTEE = "none"


class Promise(NamedTuple):
    """The best k, each within epsilon, but for a chance of delta."""

    k: int
    epsilon: float
    delta: float


def checked_k(k: object) -> int:
    """Check k as far as one can without the arms."""
    return checks.whole("k", k, 1, checks.MOST_ARMS)


def checked_rounds(rounds: object) -> int:
    """Check a planned number of rounds."""
    return checks.whole("rounds", rounds, 1, checks.MOST_PLANNED_ROUNDS)


def checked_capacity(capacity: object, fill: object, least: int) -> dict[str, object]:
    """Check those two fields, and return them by name."""
    fill = checks.flag("fill", fill)
    if capacity is not None:
        capacity = checks.whole("capacity", capacity, least, checks.MOST_PULLS_OF_AN_ARM)
    elif fill:
        raise ValueError("fill needs a capacity: the pulls to ask for in each round")
    return {"capacity": capacity, "fill": fill}


def check_capacity_on_items(capacity: int | None, n: int, rewards: RewardModel) -> None:
    """Refuse a round that could not hold one item for each arm."""
    if rewards.items is not None and capacity is not None and capacity < n:
        raise ValueError(
            f"every arm is scored on the same items, so capacity must be at least n = {n:,}, "
            f"got {capacity:,}"
        )


def checked_delta(delta: object, below_a_quarter: bool = False) -> float:
    """Check delta, which is otherwise at most 1/2."""
    chance = checks.failure_chance(delta, *((0.25, "()") if below_a_quarter else (0.5, "(]")))
    return checks.real("delta", chance, 1e-100, 1, "[)")  # Leaves room to divide it further.


def rounded_up(epsilon: float) -> float:
    """To the three figures that a promise shows."""
    return float(Context(3, ROUND_CEILING).create_decimal(repr(float(epsilon))))


def _likely(delta: float, claim: str) -> str:
    confidence = f"{1 - delta:.12g}" if delta >= 1e-6 else f"1 - {delta:g}"
    return f"With probability at least {confidence}, {claim}."


def by_rank(k: int, epsilon: float, delta: float, proviso: str = "") -> str:
    """The promise of the PAC algorithms, which for epsilon = 0 is the exact top k."""
    if epsilon == 0:
        claim = "the chosen arm is the best" if k == 1 else f"the chosen arms are the best {k}"
    elif k == 1:
        claim = f"the chosen mean is within {epsilon:g} of the best"
    else:
        claim = f"the i-th best chosen mean is within {epsilon:g} of the i-th best, for every i"
    return _likely(delta, f"{claim}, provided that {proviso}" if proviso else claim)


def under_drift(k: int, epsilon: float, delta: float) -> str:
    """What is left of `by_rank` if means change between rounds, for tests within each round."""
    if epsilon == 0:
        return by_rank(k, 0, delta, "the arms kept their order from round to round")
    best = "the best arm" if k == 1 else f"one of the best {k} that was left out"
    return _likely(
        delta,
        f"no chosen arm was more than {epsilon:g} behind {best} in every round, provided that the "
        "arms kept their order. In some rounds it may have been further behind",
    )


def in_the_last_round(k: int, epsilon: float, delta: float) -> str:
    """What is left of `by_rank` if means change between rounds, for a race in stages."""
    promise = by_rank(k, epsilon, delta, "the arms kept their order from round to round")
    return promise + (" The means are those of the last round." if epsilon else "")


def near_the_kth(k: int, epsilon: float, delta: float) -> str:
    """The weaker promise that says nothing of the ranks above k."""
    if k == 1 or epsilon == 0:
        return by_rank(k, epsilon, delta)
    return _likely(delta, f"no chosen mean is more than {epsilon:g} below the k-th best (k = {k})")


def beats_the_line(above: float | None, epsilon: float, delta: float) -> str:
    """The promise of an answer of any size. Without a number, the line is the control's mean."""
    line, by = "the control" if above is None else f"{above:g}", f" by {epsilon:g} or more"
    claim = (
        f"every chosen arm beats {line}, and no arm that beats it{by * bool(epsilon)} is left out"
    )
    return _likely(delta, claim)


def check_budget(budget: int, n: int, k: int, least: int) -> None:
    """Refuse a budget below the `least` that n arms need, unless all of them are to be chosen."""
    if k < n and budget < least:
        raise ValueError(f"budget must be at least {least:,} for {n:,} arms, got {budget:,}")
