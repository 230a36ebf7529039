"""What Racing fixes before any pull: delta's split by round, the first round and the most pulls.

The guarantee rests on this file.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastbandit.algorithms.racing.staged import planning, thresholds
from fastbandit.algorithms.racing.staged.closing import ClosingRound, closing_size
from fastbandit.algorithms.racing.staged.thresholds import Thresholds, thresholds_for
from fastbandit.algorithms.racing.staged.verdicts import StagedSetting, Tests
from fastbandit.caching import cached_property
from fastbandit.kernels.runtime.types import Flags, Floats
from fastbandit.kernels.statistics.totals import Totals

TESTING_SHARE, SHARE_POWER = 0.6, 1.9
"""The fraction of delta for all rounds before the last. Round j's part grows as j to this power."""
NAMED_SHARE = 0.9
"""The fraction of a round's delta for testing the arms that were shortlisted before the round."""


@dataclass(frozen=True)
class Design:
    """Racing's error budget and sample sizes for each round. `played` counts earlier rounds."""

    n: int
    k: int
    delta: float
    rounds: int | None
    schedule: tuple[int, ...]
    setting: StagedSetting

    def unspent(self, played: int) -> float:
        """The part of delta left after `played` rounds, all of which a final round may use."""
        if self.rounds is None or planning.is_open(self.rounds):
            return self.delta * (3 / (played + 3))
        parts = [(j + 1) ** SHARE_POWER for j in range(self.rounds - 1)]
        return self.delta * (1 - TESTING_SHARE * sum(parts[:played]) / (sum(parts) or 1))

    def share(self, played: int) -> float:
        """The part of delta for the tests in the round after `played`. The last has no test."""
        return self.unspent(played) - self.unspent(played + 1)

    def _thresholds(self, share: float, circle: bool = True) -> Thresholds:
        return thresholds_for(share, self.setting.normal_scores, circle, self.k, self.n)

    def tests(self, played: int, least_arms: int) -> Tests:
        """The critical values for the elimination tests in the round after `played` rounds."""
        share = self.share(played)
        shares = NAMED_SHARE * share, share - NAMED_SHARE * share, share
        of_named, of_all, alone = map(self._thresholds, shares)
        return Tests(of_named, of_all, alone, planning.TUNING.caution, least_arms)

    @cached_property
    def first_threshold(self) -> float:
        """The critical value of the first round's test, when no arm has been shortlisted."""
        others, chance = float(self.n - self.k), self.share(0) / self.k
        normal_scores = self.setting.normal_scores
        return thresholds.solve_threshold(others, chance, normal_scores, True, thresholds.ROUGHLY)

    def closing(
        self, played: int, places: int, others: int, low: float = 0.0, high: float = 1.0
    ) -> ClosingRound:
        """Describe a final round. A bound on the best means is kept if it excludes about 1/2."""
        epsilon, bounded, normal_scores, *_ = self.setting
        ends = (low, 1.0) if low > (1 + epsilon) / 2 else (0.0, high if high < 0.5 else 1.0)
        return ClosingRound(places, others, self.unspent(played), bounded, normal_scores, *ends)

    def closing_size(self, round: ClosingRound) -> float:
        """The pulls that the noisiest arm needs in a final selection round."""
        return min(closing_size(round, self.setting.epsilon, exact=False), self._largest_closing)

    @cached_property
    def _largest_closing(self) -> float:
        """The pulls per arm of the last round if no arm was dropped, which suffice in any round."""
        if self.rounds is None:
            return math.inf
        round = self.closing(self.rounds - 1, self.k, self.n - self.k)
        return closing_size(round, self.setting.epsilon)

    def _scheduled(self, played: int) -> int:
        totals = (0, *self.schedule)
        return totals[played + 1] - totals[played] if played < len(self.schedule) else 0

    def _first_closing(self, exact: bool) -> Floats:
        """The pulls per arm if the first round is also the last, with a row per noise scale."""
        round, epsilon = self.closing(0, self.k, self.n - self.k), self.setting.epsilon
        size = closing_size(round, epsilon, exact) if epsilon else math.inf
        return size * self.setting.spans[:, None] ** 2

    @cached_property
    def _blind_pulls(self) -> Floats:
        round = self.closing(0, self.k, self.n - self.k)
        return planning.blind_pulls(round, self._first_closing(exact=False), self.rounds)

    @cached_property
    def first_round(self) -> tuple[Floats, Flags]:
        """The first round's pulls per arm without earlier data, and whether it is also the last."""
        scales = self.setting.scales.reshape(self.setting.spans.size, -1)
        if self.schedule:
            pulls, share = np.full((len(scales), 1), float(self.schedule[0])), 1.0
        else:
            pulls, share = np.ceil(self._blind_pulls * scales), planning.TUNING.closing_share
        closing = share * self._first_closing(exact=False)[:, 0] * scales.mean(axis=1)
        if (closes := (pulls.mean(axis=1) >= closing) | (self.rounds == 1)).any():
            sizes = np.ceil(self._first_closing(exact=True) * scales)
            pulls = np.where(closes[:, None], sizes, pulls)
        return pulls, closes

    def plan_inputs(self, played: int, known: Totals) -> planning.PlanInputs:
        """What is needed to plan the round after `played` rounds from the `known` data."""
        return planning.PlanInputs(
            tuning=planning.TUNING, known=known,
            rounds_left=float((self.rounds or math.inf) - played),
            is_open=planning.is_open(self.rounds), scheduled=float(self._scheduled(played)),
            least_cap=0.0 if played else float(self._blind_pulls[0, 0]),
            largest_closing=float(self._largest_closing),
            of_named=self.tests(played, 0).of_named,
            of_closing=self._thresholds(self.unspent(played), circle=False),
        )  # fmt: skip

    def most_pulls(self, has_earlier_data: bool) -> int | None:
        """The most pulls of any run that gets the pulls it asks for. None without a round limit."""
        if self.rounds is None:
            return None
        scales, (first, closes) = self.setting.scales, self.first_round
        if closes[0] and not has_earlier_data:
            return _total(first, self.n)
        last = _total(np.ceil(self._largest_closing * scales), self.n)
        tests = [
            min(self._scheduled(played) * self.n, last)
            or math.floor(planning.TUNING.closing_share * last)
            for played in range(self.rounds - 1)
        ]
        if not has_earlier_data:
            tests[0] = _total(first, self.n)
        return sum(tests) + last


def _total(pulls: Floats, n: int) -> int:
    return sum(map(int, pulls.ravel().tolist())) * (n // pulls.size)
