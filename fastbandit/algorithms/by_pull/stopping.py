"""The stopping thresholds and base classes that the standard fixed-confidence rules share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from fastbandit.contract.algorithm import FixedConfidence
from fastbandit.kernels.runtime.compiler import load_module
from fastbandit.rules.rule import Rule
from fastbandit.rules.state import RuleState

_GRID = 1 - np.geomspace(1e-4, 0.5, 2001)[:-1]  # Any point of (1/2, 1) gives a valid threshold.


def heuristic_threshold(t: int, delta: float) -> float:
    """Return the customary stopping threshold after t pulls, which has no proved guarantee."""
    return math.log((1 + math.log(t)) / delta)


def glr_constants(n: int, k: int, delta: float) -> dict[str, float]:
    """Return the constant terms of the likelihood-ratio stopping thresholds for the top k of n."""
    log_risk = math.log(max(k * (n - k), 1) / delta)  # Any pair across the top k may be at fault.
    return {
        "bounded_constant": math.log(2) + log_risk,
        "gaussian_constant": 2 * calibration(log_risk / 2),
    }


def calibration(x: float) -> float:
    """Return G(x), Kaufmann and Koolen's (2021) term in the Gaussian stopping threshold."""
    zeta = load_module("scipy.special").zeta
    terms = 2 * _GRID * (1 - np.log(4 * _GRID)) + np.log(zeta(2 * _GRID)) - np.log(1 - _GRID) / 2
    return float(((terms + x) / _GRID).min())


def bounded_glr_threshold(t: int, constant: float) -> float:
    """Return the log-likelihood ratio at which to stop after t pulls of bounded rewards.

    It is from Theorem 10 of Garivier and Kaufmann (2016).
    """
    return constant + math.log(t)


def gaussian_glr_threshold(t: int, constant: float) -> float:
    """Return the log-likelihood ratio at which to stop after t pulls of Gaussian rewards.

    It is from Kaufmann and Koolen (2021).
    """
    return constant + 4 * math.log(4 + math.log(t / 2))


class ConfidenceRule(FixedConfidence, Rule):
    """The base of fixed-confidence rules whose stopping `threshold` is proved or heuristic."""

    if TYPE_CHECKING:
        epsilon: float
        delta: float
        threshold: str

    _may_be_exact = True

    def _proviso(self) -> str | None:
        return None if self.threshold == "heuristic" else ""


class GLRRule(ConfidenceRule):
    """Stops when the generalised likelihood ratio for the empirical top k passes a threshold."""

    if TYPE_CHECKING:
        bounded_constant: float
        gaussian_constant: float

    def setup(self, n: int) -> Mapping[str, float]:
        """Return the constants of the proved stopping thresholds for n arms."""
        return glr_constants(n, self.k, self.delta)

    def done(self, state: RuleState) -> bool:
        """Return whether the generalised log-likelihood ratio has passed the stopping threshold."""
        if self.threshold == "heuristic":
            return state.glr > heuristic_threshold(state.t, self.delta)
        if state.gaussian:
            return state.glr > gaussian_glr_threshold(state.t, self.gaussian_constant)
        return state.glr > bounded_glr_threshold(state.t, self.bounded_constant)


@dataclass(frozen=True, kw_only=True)
class KLBoundsRule(ConfidenceRule):
    """The base of KL-LUCB and KL-Racing, which compare the arms' KL confidence bounds."""

    k: int = 1
    epsilon: float = 0.0
    delta: float
    threshold: Literal["proved", "heuristic"] = "proved"

    revision: ClassVar[int] = 2
    _promises_each_rank: ClassVar[bool] = False
