"""The base class of algorithms that spend a fixed budget of pulls in rounds."""

from dataclasses import dataclass
from typing import ClassVar

from fastbandit import checks
from fastbandit.contract import guarantees
from fastbandit.contract.algorithm import RoundAlgorithm
from fastbandit.contract.procedures import Batch
from fastbandit.protocol.items import ENDLESS, MOST_ITEMS
from fastbandit.protocol.rounds import Play, pull
from fastbandit.protocol.sets import Scores
from fastbandit.statistics.arm_table import ArmTable
from fastbandit.statistics.rewards import RewardModel


@dataclass(frozen=True, kw_only=True)
class FixedBudget(RoundAlgorithm):
    """An algorithm that chooses k arms with at most `budget` pulls, and has no guarantee."""

    k: int = 1
    budget: int
    _takes_shared_items: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(budget=checks.whole("budget", self.budget, 1, checks.MOST_PULLS))

    def _spend(self, batch: Batch) -> Play[Scores]:
        """Play the rounds as if items never ran out. A round pulls all its arms equally often."""
        raise NotImplementedError

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        if batch.rewards.items is None:
            return self._spend(batch)
        return _until_the_items_run_out(self._spend(batch), batch, self.k)

    def _most_pulls(self, n: int, rewards: RewardModel, has_earlier_data: bool) -> int | None:
        cells = super()._most_pulls(n, rewards, has_earlier_data)
        return self.budget if cells is None else min(self.budget, cells)

    def _least_budget(self, n: int) -> int:
        return n

    def _check_against(self, n: int, rewards: RewardModel) -> None:
        super()._check_against(n, rewards)
        guarantees.check_budget(self.budget, n, self.k, self._least_budget(n))
        if rewards.items == ENDLESS and self.budget > MOST_ITEMS:
            raise ValueError(
                f"on endless items, budget must be at most {MOST_ITEMS:,}, got {self.budget:,}"
            )


def _until_the_items_run_out(play: Play[Scores], batch: Batch, k: int) -> Play[Scores]:
    """Run an algorithm until it would use up the test items, then rank its arms on all items."""
    table, left = ArmTable(batch.everyone, batch.streams), batch.rewards.items or 0
    request = next(play)
    while (count := request.sweeps[0].pulls.max()) < left:
        (answer,) = yield request
        table.add_round(answer)
        left -= count
        try:
            request = play.send([answer])
        except StopIteration as end:
            chosen: Scores = end.value
            return chosen
    in_play, accepted = request.sweeps[0].arms, batch.nobody
    for ranking in request.guess:
        accepted = accepted | (ranking.top(batch.n) - in_play)
    answer = yield from pull(in_play, left, request.guess)
    table.add_round(answer)
    return accepted | table.means(of=answer.sweep.arms).top(k - accepted.sizes)
