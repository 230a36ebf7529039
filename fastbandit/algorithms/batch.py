"""What an algorithm knows of its trials."""

from dataclasses import dataclass

import numpy as np

from fastbandit.kernels.runtime.types import Words
from fastbandit.protocol.rounds import Query
from fastbandit.protocol.sets import ArmSets, PerTrial, Scores
from fastbandit.statistics.rewards import RewardModel


@dataclass(frozen=True, eq=False)
class Batch:
    """Trials that are played together. There is no true mean in here."""

    everyone: ArmSets
    rewards: RewardModel
    streams: Words

    @property
    def n(self) -> int:
        """The number of arms."""
        return self.everyone.n

    @property
    def nobody(self) -> Scores:
        """An empty set for each trial."""
        offsets = np.zeros_like(self.everyone.offsets)
        return Scores(self.n, offsets, np.empty(0, dtype=np.int32), np.empty(0), self.streams)

    def top_query(self, arms: ArmSets, counts: PerTrial) -> Query | None:
        """Declare that a sweep will be asked for its top, if it is an opening sweep of all arms."""
        return Query(int(np.max(counts))) if arms is self.everyone else None

    def unit(self, difference: float) -> float:
        """A difference between means, such as epsilon, in standard units."""
        return difference / self.rewards.span
