"""What the standard fixed-confidence rules share: their parameters, thresholds and promises."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from fastbandit import checks
from fastbandit.algorithms import guarantees
from fastbandit.algorithms.base import NO_GUARANTEE
from fastbandit.algorithms.rules.rule import Rule
from fastbandit.kernels.rules.state import RuleState
from fastbandit.statistics import thresholds


class ConfidenceRule(Rule):
    """A rule with the fields `k`, `epsilon`, `delta` and `threshold`."""

    if TYPE_CHECKING:
        epsilon: float
        delta: float
        threshold: str

    def __post_init__(self) -> None:
        checks.choice("threshold", self.threshold, thresholds.THRESHOLDS)
        self._store(delta=guarantees.checked_delta(self.delta))
        if "k" in vars(self):
            epsilon = checks.real("epsilon", self.epsilon, 0, ends="[)")
            self._store(k=guarantees.checked_k(self.k), epsilon=epsilon)

    @property
    def guarantee(self) -> str:
        """What a finished run promises."""
        if self.threshold == "heuristic":
            return NO_GUARANTEE
        promise = guarantees.by_rank if self._promises_each_rank else guarantees.near_the_kth
        return promise(self.k, self.epsilon, self.delta)


class GLRRule(ConfidenceRule):
    """Stops when the generalised likelihood ratio for the empirical top k passes a threshold."""

    if TYPE_CHECKING:
        bounded_constant: float
        gaussian_constant: float

    def setup(self, n: int) -> Mapping[str, float]:
        """The proved thresholds' constants."""
        return thresholds.glr_constants(n, self.k, self.delta)

    def done(self, state: RuleState) -> bool:
        """Whether the evidence is enough."""
        if self.threshold == "heuristic":
            return state.glr > thresholds.heuristic_threshold(state.t, self.delta)
        if state.gaussian:
            return state.glr > thresholds.gaussian_glr_threshold(state.t, self.gaussian_constant)
        return state.glr > thresholds.bounded_glr_threshold(state.t, self.bounded_constant)


@dataclass(frozen=True, kw_only=True)
class KLBoundsRule(ConfidenceRule):
    """Compares KL confidence bounds, all at one level."""

    k: int = 1
    epsilon: float = 0.0
    delta: float
    threshold: str = "proved"

    _promises_each_rank: ClassVar[bool] = False

    def level(self, state: RuleState) -> float:
        """The evidence that a bound demands."""
        if self.threshold == "heuristic":
            return thresholds.heuristic_threshold(max(state.t, 1), self.delta)
        return thresholds.exploration_rate(state.t, state.n, self.delta)
