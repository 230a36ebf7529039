"""The data that Racing's compiled functions share. The guarantee rests on this file."""

from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.racing.base import relative_variances
from fastbandit.kernels.runtime.compiler import inline
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats, Ids
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.statistics.rewards import Binary, Bounded, Normal, RewardModel


class StagedSetting(NamedTuple):
    """Racing's tolerance, and what is known of the rewards: their range, tails and variances."""

    epsilon: float
    bounded: bool
    normal_scores: bool
    """Whether normal tail bounds apply, as for binary and normal rewards, or only Chernoff's."""
    scales: Floats
    """Each arm's variance divided by the greatest, or a single 1 if all are equal."""
    spans: Floats
    """Each trial's reward unit if trials have their own sds (`scales` then covers all), or just
    1."""

    @staticmethod
    def of(epsilon: float, rewards: RewardModel) -> "StagedSetting":
        """Build the setting from a reward model and an epsilon in the rewards' own units."""
        scales = relative_variances(rewards)
        bounded, normal_scores = isinstance(rewards, Bounded), isinstance(rewards, Binary | Normal)
        return StagedSetting(epsilon / rewards.span, bounded, normal_scores, scales, np.ones(1))


@inline
def of_trial(setting: StagedSetting, trial: int) -> StagedSetting:
    """The setting for one trial, with that trial's own variances and its rescaled epsilon."""
    epsilon, bounded, normal_scores, scales, spans = setting
    row, n = trial if spans.size > 1 else 0, scales.size // spans.size
    own = scales[row * n : (row + 1) * n], spans[row : row + 1]
    return StagedSetting(epsilon / spans[row], bounded, normal_scores, *own)


class LiveArms(NamedTuple):
    """The arms that are neither dropped nor accepted, and their data, one trial after another."""

    offsets: Counts
    arms: Ids
    totals: Totals
    """Each arm's pulls and reward sum over all rounds. No test uses them."""
    is_named: Flags


class Standings(NamedTuple):
    """Each trial's progress in Racing: the arms accepted so far, and whether it is about to end."""

    places: Counts
    """For each trial, how many of the k arms are still to be chosen."""
    chosen: Ids
    """(trials, k) the accepted arms, filled from the end. The first `places` are not yet set."""
    chosen_means: Floats
    low: Floats
    high: Floats
    """The true means of each trial's best undecided arms lie between `low` and `high`."""
    is_closing: Flags
    """For each trial, whether the current round is its last, which picks the highest means."""


class Workspace(NamedTuple):
    """Scratch arrays for testing or planning a round of one trial's undecided arms."""

    means: Floats
    weights: Floats
    scores: Floats
    fates: Array
    heap: Ids

    @staticmethod
    def empty(m: int, k: int) -> "Workspace":
        """Allocate scratch arrays for up to m arms, of which k are to be chosen."""
        means, weights, scores = np.empty((3, m))
        return Workspace(means, weights, scores, np.empty(m, np.int8), np.empty(k + 1, np.int32))
