"""What the round algorithms for a fixed budget share."""

from dataclasses import dataclass

from fastbandit import checks
from fastbandit.contract import guarantees
from fastbandit.contract.algorithm import RoundAlgorithm
from fastbandit.statistics.rewards import RewardModel


@dataclass(frozen=True, kw_only=True)
class FixedBudget(RoundAlgorithm):
    """Chooses k arms with at most `budget` pulls, and promises nothing."""

    k: int = 1
    budget: int

    def __post_init__(self) -> None:
        self._store(
            k=guarantees.checked_k(self.k),
            budget=checks.whole("budget", self.budget, 1, checks.MOST_PULLS),
        )

    def _least_budget(self, n: int) -> int:
        return n

    def _check_against(self, n: int, rewards: RewardModel) -> None:
        super()._check_against(n, rewards)
        guarantees.check_budget(self.budget, n, self.k, self._least_budget(n))
