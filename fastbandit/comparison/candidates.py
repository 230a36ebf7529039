"""The algorithms that can answer a question."""

from typing import NamedTuple

_MOST_ARMS_FOR_A_ROUND_EACH = 2000


class Candidate(NamedTuple):
    """An algorithm by its name and its parameters besides k."""

    name: str
    parameters: dict[str, object]
    pull_by_pull: bool = False


def for_a_guarantee(
    k: int, epsilon: float, delta: float, rounds: int | None, capacity: int | None
) -> list[Candidate]:
    """Those that promise this, each with its proved settings."""
    exact: dict[str, object] = {"delta": delta}
    pac = exact | {"epsilon": epsilon}
    found = [Candidate("racing", pac | {"rounds": rounds})]
    if rounds is None or capacity:
        found.append(Candidate("anytime-racing", pac | {"capacity": capacity}))
    if epsilon == 0:
        found += [
            Candidate(name, exact)
            for name in ["exact-elimination", *["exponential-gap"] * (k == 1)]
        ]
    else:
        found.append(Candidate("round-limited-elimination", pac | {"rounds": rounds or 2}))
        names = ["delta-elimination", "pac-halving", "me-as", *["median-elimination"] * (k == 1)]
        found += [Candidate(name, pac) for name in names]
    found += [Candidate(name, pac, True) for name in ("top-two", "kl-lucb", "kl-racing", "lucb")]
    if epsilon == 0 and k == 1:
        found += [Candidate(name, exact, True) for name in ("track-and-stop", "lil-ucb")]
    return found


def for_a_budget(n: int, budget: int, rounds: int | None) -> list[Candidate]:
    """Those that spend a fixed budget, and need no tuning to the true means."""
    found = [
        Candidate("sequential-halving", {"budget": budget, "rounds": rounds, "pooled": pooled})
        for pooled in (True, False)
    ]
    return [
        *found,
        Candidate("successive-rejects", {"budget": budget}, n > _MOST_ARMS_FOR_A_ROUND_EACH),
        Candidate("uniform-allocation", {"budget": budget}),
    ]
