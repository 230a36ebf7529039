"""A certificate says whether some k arms may be returned, and which arms stand in the way."""

from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.types import Flags, Floats, Ids, Words
from fastbandit.kernels.statistics import certificate, pairwise_bets
from fastbandit.kernels.statistics.pairwise_bets import NO_BET, Forecasts, Pulled, Style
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


class PairwiseCertificate:
    """From bets of each arm against each leader, on one round's pulls at a time.

    An arm's *evidence* against a leader adds the bets that have the margin. Its *sure* sum adds
    the lesser of those and the bets without it. An arm is beaten while all its evidence reaches
    the level. `variances` are those of one pull, in standard units, or 0 for bounded rewards.
    """

    def __init__(self, trials: int, k: int, variances: Floats, margin: float, style: Style) -> None:
        n = variances.size
        self.leaders = np.full((trials, k), -1, dtype=np.int32)
        self.sure, self.evidence = np.zeros((trials, k, n)), np.zeros((trials, k, n))
        self._variances, self._margin, self._style = variances, margin, style
        self.has_bets = False
        self._room = np.empty((9, n)), np.empty(n, dtype=np.int32), np.full(n, -1, dtype=np.int32)

    def change_leaders(self, leaders: Ids) -> None:
        """Carry the sums over to these leaders. One that stays must have kept its seat."""
        if self.has_bets:
            pairwise_bets.carry_over(self.leaders, leaders, self.sure, self.evidence, self._room[0])
        self.leaders[:] = leaders

    def settle(self, pulled: Pulled, forecasts: Forecasts) -> None:
        """Add a round. Its leaders and its forecasts must not have seen its rewards."""
        self.has_bets = self.has_bets or bool((forecasts.doubts != NO_BET).any())
        if not self.has_bets:
            return
        pairwise_bets.settle_bets(
            pulled, forecasts, self._variances, self.leaders, self._margin, self._style,
            self.sure, self.evidence, *self._room,
        )  # fmt: skip

    def find_shortfalls(self, level: float, withdrawn: Flags, running: Flags, out: Floats) -> None:
        """Write what each arm lacks of being beaten, and stop the trials in which all are."""
        pairwise_bets.find_shortfalls(self.evidence, self.leaders, withdrawn, level, running, out)
