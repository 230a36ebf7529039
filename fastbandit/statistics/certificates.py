"""A certificate says whether some k arms may be returned, and which arms stand in the way."""

from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.types import Flags, Floats, Ids, Words
from fastbandit.kernels.statistics import certificate
from fastbandit.protocol.sets import ArmSets


class IntervalCertificate(NamedTuple):
    """From a confidence interval for each arm. Every field has a row for each trial."""

    leaders: Ids
    """(trials, k) places among a trial's entries."""
    bar: Floats
    """The leaders' lowest lower bound."""
    rival: Floats
    """The other arms' highest upper bound."""

    @staticmethod
    def of(
        arms: ArmSets, lower: Floats, upper: Floats, k: int, streams: Words
    ) -> "IntervalCertificate":
        """For the k arms with the highest lower bounds. A trial without arms has no rival."""
        found = np.zeros((arms.trials, k), np.int32), np.empty(arms.trials), np.empty(arms.trials)
        certificate.certify(arms.offsets, arms.arms, lower, upper, streams, np.empty(k), *found)
        return IntervalCertificate(*found)

    @staticmethod
    def of_chosen(leaders: Ids, lower: Floats, upper: Floats) -> "IntervalCertificate":
        """For one trial, whose leaders were chosen in another way."""
        bar, rival = certificate.bar_and_rival(lower, upper, leaders, np.empty(leaders.size))
        return IntervalCertificate(leaders[None], np.array([bar]), np.array([rival]))

    def holds(self, epsilon: float) -> Flags:
        """The trials whose leaders fall short by at most epsilon."""
        return self.rival <= self.bar + epsilon

    def leading(self, arms: ArmSets, trials: Flags) -> ArmSets:
        """The leaders of these trials, if they have arms."""
        trials = trials & (arms.sizes > 0)
        entries = arms.offsets[:-1][trials, None] + self.leaders[trials]
        return arms.take(np.sort(entries, axis=None))
