"""What an algorithm knows of its trials, and how they can end."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbandit import checks
from fastbandit.kernels.runtime.types import Words
from fastbandit.protocol.scale import Scale
from fastbandit.protocol.sets import ArmSets, Scores


class Status(enum.StrEnum):
    """How a run ended. Only a finished run carries its algorithm's guarantee."""

    FINISHED = "finished"
    PULL_LIMIT = "pull_limit"
    ROUND_LIMIT = "round_limit"


class Limits(NamedTuple):
    """What no trial may pass. None leaves it to the library."""

    pulls: int | None = None
    rounds: int | None = None

    @staticmethod
    def checked(max_pulls: object, max_rounds: object) -> "Limits":
        """The limits for a user's arguments."""
        most = checks.MOST_PULLS
        return Limits(
            None if max_pulls is None else checks.whole("max_pulls", max_pulls, 0, most),
            None if max_rounds is None else checks.whole("max_rounds", max_rounds, 0, most),
        )


@dataclass(frozen=True, eq=False)
class Batch:
    """Trials that are played together. There is no true mean in here."""

    everyone: ArmSets
    scale: Scale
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

    def unit(self, difference: float) -> float:
        """A difference between means, such as epsilon, as a share of the rewards' range."""
        return difference / self.scale.span
