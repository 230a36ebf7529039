"""Fits Racing's first round to given arms, by simulation."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from fastbandit.algorithms.racing.staged.algorithm import Racing
from fastbandit.engine.results import Trials

_FIRST_TRIAL = 1 << 40  # No simulation that grades the fit reaches these trials.
_DOUBLINGS = range(-4, 7)
_FINER_STEPS = (2**0.5, 2**0.25)


def fitted_racing(racing: Racing, simulate: Callable[..., Trials], trials: int) -> Racing:
    """With the first round that takes the fewest pulls in all. Later rounds adapt by themselves."""
    numbers = range(_FIRST_TRIAL, _FIRST_TRIAL + trials)
    history = simulate(racing, trials=numbers[:1], history=True).history
    assert history is not None
    usual = history[0][0].pulls / history[0][0].arms

    @cache
    def cost(pulls: int) -> float:
        return float(simulate(replace(racing, schedule=[pulls]), trials=numbers).pulls.mean())

    def cheapest(sizes: list[float]) -> int:
        return min((min(max(round(size), 1), 1 << 40) for size in sizes), key=cost)

    best = cheapest([usual * 2.0**doublings for doublings in _DOUBLINGS])
    for step in _FINER_STEPS:
        best = cheapest([best, best / step, best * step])
    return replace(racing, schedule=[best])
