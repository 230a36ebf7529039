"""A run's observed rewards, and the confidence intervals that they give on gaps between arms."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbandit.caching import cached_property
from fastbandit.kernels.runtime.types import Counts, Flags, Floats
from fastbandit.kernels.statistics import gap_bets
from fastbandit.kernels.statistics.gap_bets import Gaps, ItemRange, Mixture, PullHistory
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.sets import offsets_of
from fastbandit.statistics.intervals import AnytimeBounds
from fastbandit.statistics.rewards import Bounded, RewardModel

_DOUBLINGS = np.arange(-3, 9)
_WEIGHTS = np.array([2, 3, 10, 35, 22, 10, 6, 4, 3, 2, 2, 1]) / 100
_EDGES_WITHOUT_EPSILON = 0.5 / 2.5 ** np.arange(_DOUBLINGS.size)
_EVEN_LOG_WEIGHTS = np.full(_DOUBLINGS.size, -math.log(_DOUBLINGS.size))
_ITEMS_FOR_A_SCALE = 8
_MEANING_IF_POOLED = "These gaps pool all rounds, so they assume that no arm's mean has changed."

Rounds = Sequence[tuple[Counts, Totals]]


class Reference(NamedTuple):
    """What each arm's mean is compared with: another arm, or a number in the rewards' units."""

    arm: int | None
    number: float = 0.0


def _mixture(epsilon: float, chance: float) -> Mixture:
    """Return a mixture of tests of a gap, with error rate `chance`, tuned to gaps near epsilon."""
    if epsilon:
        return Mixture(epsilon * 2.0**_DOUBLINGS, np.log(_WEIGHTS), -math.log(chance))
    return Mixture(_EDGES_WITHOUT_EPSILON, _EVEN_LOG_WEIGHTS, -math.log(chance))


class Observed(ABC):
    """The rewards of a run's finished rounds, from which gaps between arms are estimated."""

    meaning: str
    """A sentence for reports, which says what these gaps estimate."""

    def __init__(self, rewards: RewardModel, pulls: Counts, last_rounds: Counts) -> None:
        self.rewards, self.n, self.pulls = rewards, pulls.size, pulls
        self.last_rounds = last_rounds
        """The last round that pulled each arm, counted from 1, or 0 if none did."""
        self._zero = rewards.low if isinstance(rewards, Bounded) else rewards.offset

    def gaps(self, to: Reference, chance: float, epsilon: float) -> Gaps:
        """Estimate each arm's mean minus a reference (`to`, an arm or number), with an interval.

        Each end of an interval is wrong with probability at most `chance`, and the intervals are
        tuned for gaps near `epsilon`. An arm that shares no round or item with the reference gets a
        NaN estimate and the widest possible interval. All values are in the rewards' units.
        """
        span, bounded = self.rewards.span, isinstance(self.rewards, Bounded)
        number = (to.number - self._zero) / span
        low, high = (-1.0, 1.0) if to.arm is not None else (-number, 1 - number)
        low, high = (low, high) if bounded else (-math.inf, math.inf)
        found = Gaps(*np.repeat([[math.nan], [low], [high], [math.nan]], self.n, axis=1))
        self._find(to._replace(number=number), _mixture(epsilon / span, chance), found)
        # Clip each interval to the possible gaps, and widen it to contain the estimate.
        lower = np.fmin(np.clip(found.lower, low, high), found.estimate)
        upper = np.fmax(np.clip(found.upper, low, high), found.estimate)
        if to.arm is not None:
            found.estimate[to.arm] = lower[to.arm] = upper[to.arm] = 0.0
        base = self._zero + span * found.base
        return Gaps(span * found.estimate, span * lower, span * upper, base)

    @abstractmethod
    def _find(self, to: Reference, bets: Mixture, out: Gaps) -> None:
        """Fill `out` with each arm's scaled mean minus that of `to`, and confidence intervals."""


class RoundTotals(Observed):
    """Each arm's pulls and reward sum, round by round. Means may change between rounds.

    A run whose sample sizes may depend on the rewards gives an error rate, `pooled_at`. Its rounds
    are pooled, and a gap's interval is the difference of two anytime-valid confidence intervals on
    means, which all hold together with probability 1 - `pooled_at`.
    """

    meaning = "Each gap is an average over the rounds in which both were pulled."
    _tested: tuple[Reference, Flags] | None = None
    """The control or threshold that arms were tested against, and which (arm, round)s count."""

    def __init__(
        self, n: int, rewards: RewardModel, rounds: Rounds, pooled_at: float | None = None
    ) -> None:
        parts = [(np.empty(0, dtype=np.int64), Totals.zeros(0)), *rounds]
        arms = np.concatenate([arms for arms, _ in parts])
        pulls, sums = np.hstack([totals for _, totals in parts])
        numbers = np.arange(len(parts)).repeat([part.size for part, _ in parts])
        entries = np.flatnonzero(pulls)
        entries = entries[np.argsort(arms[entries], kind="stable")]
        self._arms, self._rounds = arms[entries], numbers[entries]
        self._totals, last = Totals(pulls[entries], sums[entries]), np.zeros(n, dtype=np.int64)
        np.maximum.at(last, self._arms, self._rounds)
        super().__init__(rewards, np.bincount(arms, pulls, n).astype(np.int64), last)
        self._pooled_at = pooled_at
        if pooled_at is not None:
            self.meaning = _MEANING_IF_POOLED

    @cached_property
    def _history(self) -> PullHistory:
        rewards, (pulls, sums) = self.rewards, self._totals
        scaled, variances = (sums - self._zero * pulls) / rewards.span, np.empty(0)
        if isinstance(rewards, Bounded):
            scaled = np.clip(scaled, 0, pulls)
        else:
            variances = rewards.standard_variances(self.n)
        offsets = offsets_of(np.bincount(self._arms, minlength=self.n))
        return PullHistory(offsets, self._rounds, pulls, scaled, variances)

    def keep_to_tested_rounds(
        self, line: Reference, needs_level: bool, last_tested: Counts | None
    ) -> None:
        """Estimate gaps to a control or threshold from only the rounds that tested each arm.

        Args:
            line: The control arm or the number that the arms were tested against.
            needs_level: Whether the control's first round served only to estimate its mean.
            last_tested: The last round that each arm began undecided, or None for its last pull.
        """
        last = self.last_rounds if last_tested is None else last_tested
        tested = self._rounds <= last[self._arms]
        if needs_level:
            tested &= ~np.isin(self._rounds, self._rounds[self._arms == line.arm][:1])
        self._tested = line._replace(number=(line.number - self._zero) / self.rewards.span), tested
        first = ", and not in the first round, which only measured the control's mean"
        self.meaning = (
            "Each gap is an average over the rounds in which the arm was tested: until it was "
            f"decided{first * needs_level}."
        )

    def _find(self, to: Reference, bets: Mixture, out: Gaps) -> None:
        if self._pooled_at is not None:
            self._find_pooled(to, self._pooled_at, out)
            return
        history, rounds = self._history, self.last_rounds.max() + 1
        reference = gap_bets.Reference(np.full(rounds, math.inf), np.full(rounds, to.number), 0.0)
        if to.arm is not None:
            own, reference.pulls[:] = slice(*history.offsets[to.arm : to.arm + 2]), 0
            reference.pulls[history.rounds[own]] = history.pulls[own]
            reference.means[history.rounds[own]] = history.sums[own] / history.pulls[own]
            if history.variances.size:
                reference = reference._replace(variance=float(history.variances[to.arm]))
        if self._tested and to == self._tested[0]:  # The reference has no pulls in round 0.
            reference.pulls[0] = 0
            history = history._replace(rounds=history.rounds * self._tested[1])
        order = np.lexsort((np.bincount(self._arms, history.sums, self.n), self.pulls))
        gap_bets.find_gaps_on_pulls(history, order, reference, bets, out)

    def _find_pooled(self, to: Reference, delta: float, out: Gaps) -> None:
        sums = np.bincount(self._arms, self._totals.sums, self.n).astype(np.float64)
        totals = Totals(self.pulls.astype(np.float64), sums)
        ends = AnytimeBounds.simultaneous(self.n, self.rewards, delta).of(*totals)
        scaled = (np.stack([totals.means(), *ends]) - self._zero) / self.rewards.span
        means, lower, upper = scaled
        mean, least, most = [to.number] * 3 if to.arm is None else scaled[:, to.arm]
        out.estimate[:], out.base[:] = means - mean, mean
        out.lower[:], out.upper[:] = lower - most, upper - least


class ItemScores(Observed):
    """Each arm's rewards on the first items of one shuffled order that all arms share."""

    meaning = "Each gap estimates the mean difference over all items, from those that were scored."

    def __init__(self, rewards: RewardModel, scores: Sequence[Floats], last_rounds: Counts) -> None:
        super().__init__(rewards, np.array([own.size for own in scores]), last_rounds)
        self._scores = [(own - self._zero) / rewards.span for own in scores]

    def _find(self, to: Reference, bets: Mixture, out: Gaps) -> None:
        items, lines = float(self.rewards.items or 0), np.empty((4, bets.edges.size))
        theirs = np.full(self.pulls.max(), to.number) if to.arm is None else self._scores[to.arm]
        for arm, own in enumerate(self._scores):
            if not (seen := min(own.size, theirs.size)):
                continue
            differences = own[:seen] - theirs[:seen]
            gap = out.estimate[arm] = differences.mean()
            out.base[arm] = theirs[:seen].mean()
            if not isinstance(self.rewards, Bounded):
                out.lower[arm], out.upper[arm] = _symmetric_ends(differences, bets.level)
                continue
            known, unseen = ItemRange(items, out.lower[arm], out.upper[arm]), 1 - seen / items
            lower, upper = gap_bets.ends_on_items(differences, bets, known, lines)
            # Clip the interval to the means that the unseen items could still produce.
            out.lower[arm] = min(max(lower, gap + unseen * (known.low - gap)), gap)
            out.upper[arm] = max(min(upper, gap + unseen * (known.high - gap)), gap)


def _symmetric_ends(differences: Floats, level: float) -> tuple[float, float]:
    """Return a confidence interval for the centre of symmetric, unbounded differences."""
    before, shifted = np.arange(differences.size), differences - differences[0]
    sums, squares = (np.cumsum(it) - it for it in (shifted, shifted**2))
    variances = (squares - sums**2 / np.maximum(before, 1)) / np.maximum(before - 1, 1)
    scales = np.zeros(before.size)
    np.power(variances, -0.5, out=scales, where=(before >= _ITEMS_FOR_A_SCALE) & (variances > 0))
    bets = Mixture(0.5 ** np.arange(_DOUBLINGS.size, dtype=float), _EVEN_LOG_WEIGHTS, level)
    reach, first = 100 * float(np.ptp(differences)), float(differences[0])
    lower = first + gap_bets.symmetric_lower_end(shifted, scales, reach, bets)
    return lower, first - gap_bets.symmetric_lower_end(-shifted, scales, reach, bets)
