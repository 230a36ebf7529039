"""The race that PairwiseRacing and Racing run when all arms are scored on the same items.

It tests each arm against the k leading arms, on one block of items after another. The items come in
random order. The leaders and the e-values' parameters (*stakes*) for a block are chosen from
earlier blocks only. The guarantee rests on this file and that order of steps, but not on `TUNING`.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.algorithms.racing import wealth
from fastbandit.algorithms.racing.allocation import ItemSchedule, RoundOptions
from fastbandit.algorithms.racing.base import LiveRace, Race
from fastbandit.contract.guarantees import Promise
from fastbandit.contract.procedures import Batch
from fastbandit.kernels.runtime.compiler import inline, internal, kernel, reduction
from fastbandit.kernels.runtime.elementary import total_of
from fastbandit.kernels.runtime.intrinsics import block_of
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Ids, Word, Words
from fastbandit.kernels.sampling.item_rewards import ItemRound, read_rewards
from fastbandit.kernels.selection.heap import is_below
from fastbandit.kernels.statistics.gap_bets import LONGEST_BLOCK, ceiling_under, log_e_value
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.rounds import Sweep
from fastbandit.protocol.sets import PerTrial, Scores

_REWARDS_IN_A_BLOCK = 1 << 16  # The most to process at once, unless a single item has more.
_BLOCK_GROWTH = 0.35
_SHORTEST_BLOCK = 4
_BLOCKS_IN_THE_REST = 20  # A block's ceiling stays as it was at its start, so it must be short.
_ITEMS_FOR_A_SCALE = 12  # Without bounds, a variance that is far too low would lose without limit.
_SPREAD_A_STAKE = 0.7  # Without bounds, a larger stake would lean harder on the symmetry.


class ItemTuning(NamedTuple):
    """Tuning constants of the race on shared items. They affect its cost, not its guarantee."""

    kelly_fraction: float = 0.85
    """The fraction of the growth-optimal (Kelly) stake that each betting e-value uses."""
    caution: float = 0.43
    """How many standard errors are taken off the estimated gap between two arms, to set a stake."""
    least_edge: float = 0.25
    """The scale, in standard errors, of a smooth floor that keeps the estimated gap above 0."""
    prior_squares: float = 2.5
    """For bounded rewards, a prior sum of squares that is added to estimate a gap's variance."""
    loyalty: float = 0.33
    """A leading arm is replaced only when it falls behind by this fraction of epsilon."""
    first_items: float = 50.0
    first_share: float = 0.28
    """The greatest fraction of all the items that the first round may use."""
    growth: float = 0.43
    """The new items in each later round, as a fraction of the items seen so far."""


TUNING = ItemTuning()
"""The tuning of the race on shared items. `python -m benchmarks.tuning items` checks it. The first
three constants help only together."""


class _State(NamedTuple):
    """The constants of a race on shared items, and its arrays with a row for each trial."""

    items: float
    bounded: bool
    margin: float
    level: float
    """The log e-value at which an arm is ruled out."""
    tuning: ItemTuning
    wealth: wealth.Wealth
    """The leading arms and their log e-values. Between changes of leaders, `safe` adds up only
    those of the tests without the margin epsilon."""
    out: Flags
    """(trials, n) whether each arm has been eliminated for good."""
    totals: Totals
    """(trials, n) each arm's count and sum of rewards, over all items that it has seen."""
    seen: Floats
    squares: Floats
    """(trials, k, n) a discounted sum of squared deviations of leader-minus-arm differences."""
    weights: Floats
    """(trials, k) the discounted count of items, which turns sums of squares into variances."""
    block: Floats
    """Scratch space for the rewards on one block of items, for one arm after another."""
    places: Ids
    """(n,) each arm's position in the list of arms that its trial scores in this round."""
    old_leaders: Ids


@inline
def _block_size(seen: float, left_in_round: int, arms: int, items: float) -> int:
    size = min(max(_BLOCK_GROWTH * seen, _SHORTEST_BLOCK), (items - seen) / _BLOCKS_IN_THE_REST)
    return max(min(int(min(size, LONGEST_BLOCK)), left_in_round, _REWARDS_IN_A_BLOCK // arms), 1)


@inline
def _stake(edge: float, variance: float, seen: float, state: _State) -> float:
    """About the Kelly stake for a betting test, given the expected excess and its variance."""
    tuning, error = state.tuning, math.sqrt(variance / seen)
    edge -= tuning.caution * error
    edge = (edge + math.sqrt(edge * edge + (tuning.least_edge * error) ** 2)) / 2.0
    square = variance + edge * edge
    if square == 0:
        return 0.0
    stake = tuning.kelly_fraction * edge / square
    return stake if state.bounded else min(stake, _SPREAD_A_STAKE / math.sqrt(square))


@reduction
def _squared_errors(leader: Floats, arm: Floats, forecast: float) -> float:
    total = 0.0
    for i in range(arm.size):
        total += (leader[i] - arm[i] - forecast) ** 2
    return total


@inline
def _settle(trial: int, arms: Ids, size: int, state: _State) -> None:
    """Update the e-values with a block of items, and drop the arms that all leaders have beaten."""
    leaders, sums, seen = state.wealth.leaders[trial], state.totals.sums[trial], state.seen[trial]
    prior = state.tuning.prior_squares if state.bounded else 0.0
    differences = block_of(np.float64)[:size]
    for entry in range(arms.size):
        arm = arms[entry]
        if state.out[trial, arm] or arm in leaders:
            continue
        own, least = state.block[entry * size : (entry + 1) * size], math.inf
        for slot in range(leaders.size):
            start, at = state.places[leaders[slot]] * size, (trial, slot, arm)
            leader, lead = state.block[start : start + size], sums[leaders[slot]] - sums[arm]
            variance = (state.squares[at] + prior) / state.weights[trial, slot]
            gain = 0.0
            for i in range(size):
                differences[i] = leader[i] - own[i]
            for with_margin in range(2):
                if state.margin or not with_margin:
                    ceiling = ceiling_under(with_margin * state.margin, lead, seen, state.items)
                    stake = _stake(lead / seen - ceiling, variance, seen, state)
                    gain = log_e_value(differences, stake, ceiling, state.bounded)
                (state.wealth.with_margin if with_margin else state.wealth.safe)[at] += gain
            least = min(least, state.wealth.safe[at], state.wealth.with_margin[at])
        state.out[trial, arm] = least >= state.level


@inline
def _name_leaders(trial: int, arms: Ids, ties: Word, state: _State) -> None:
    """Update the k leading arms: fill empty slots, and replace any that is clearly overtaken."""
    leaders, out, sums = state.wealth.leaders[trial], state.out[trial], state.totals.sums[trial]
    seen, changed = state.seen[trial], False
    loyalty = state.tuning.loyalty * state.margin * seen if seen < state.items else 0.0
    for slot in range(leaders.size):
        state.old_leaders[slot] = leaders[slot]
    while True:
        best, worst = -1, 0
        for arm in arms:
            if not out[arm] and (best < 0 or is_below(sums, None, ties, best, arm)):
                best = best if arm in leaders else arm
        for slot in range(1, leaders.size):
            arm, held = leaders[slot], leaders[worst]
            if held >= 0 and (arm < 0 or is_below(sums, None, ties, arm, held)):
                worst = slot
        if best < 0 or (leaders[worst] >= 0 and sums[best] - sums[leaders[worst]] <= loyalty):
            break
        leaders[worst], changed = best, True
    if changed:
        _change_leaders(trial, arms, state)


@internal
def _change_leaders(trial: int, arms: Ids, state: _State) -> None:
    """After the leading arms change, carry the e-values over and discount old variances."""
    for slot in range(state.wealth.leaders.shape[1]):
        old, new = state.old_leaders[slot], state.wealth.leaders[trial, slot]
        fading = 0.5 if new != old else 1.0
        if old >= 0:  # It is the same pair, the other way round.
            state.squares[trial, slot, old] = state.squares[trial, slot, new]
        state.weights[trial, slot] *= fading
        for arm in arms:
            at = trial, slot, arm
            state.wealth.safe[at] = min(state.wealth.safe[at], state.wealth.with_margin[at])
            state.squares[at] *= fading
    wealth.carry_over(state.wealth, trial, state.old_leaders)


@inline
def _learn_variances(trial: int, arms: Ids, size: int, state: _State) -> None:
    leaders, sums, seen = state.wealth.leaders[trial], state.totals.sums[trial], state.seen[trial]
    for slot in range(leaders.size):
        start = state.places[leaders[slot]] * size
        leader = state.block[start : start + size]
        state.weights[trial, slot] += size
        for entry in range(arms.size):
            own, arm = state.block[entry * size : (entry + 1) * size], arms[entry]
            gap = (sums[leaders[slot]] - sums[arm]) / seen
            state.squares[trial, slot, arm] += _squared_errors(leader, own, gap)


@kernel
def _play_round(round: ItemRound, ties: Words, state: _State) -> None:
    """Update the tests with a round of item scores. Each running trial needs k arms or more."""
    rewards = round.rewards
    for trial in range(ties.size):
        first, last = rewards.offsets[trial], rewards.offsets[trial + 1]
        arms, start, stop = round.arms[first:last], rewards.starts[trial], rewards.stops[trial]
        is_last = state.seen[trial] + (stop - start) == state.items  # Its sums will be exact.
        items = math.inf if is_last else state.items
        for entry in range(arms.size):
            state.places[arms[entry]] = entry
        while start < stop:
            seen = state.seen[trial]
            size = _block_size(seen, stop - start, arms.size, items)
            rows = rewards.rows[trial, start : start + size]
            for entry in range(arms.size):
                read_rewards(round, rows, first + entry, state.block[entry * size :])
            if seen >= (1 if state.bounded else _ITEMS_FOR_A_SCALE) and not is_last:
                _settle(trial, arms, size, state)
            for entry in range(arms.size):
                own = state.block[entry * size : (entry + 1) * size]
                state.totals.pulls[trial, arms[entry]] += size
                state.totals.sums[trial, arms[entry]] += total_of(own)
            start, state.seen[trial] = start + size, seen + size
            if start == stop or not is_last:
                _name_leaders(trial, arms, ties[trial], state)
                _learn_variances(trial, arms, size, state)


class ItemRace(Race[ItemRound]):
    """A race in which all remaining arms see the same items, so an eliminated arm cannot return."""

    def __init__(self, batch: Batch, promise: Promise, options: RoundOptions) -> None:
        super().__init__(batch)
        (trials, n), (k, epsilon, self._delta) = self.shape, promise
        items, level = float(batch.rewards.items or 0), wealth.level_after(0, k, self._delta)
        first = min(TUNING.first_items, TUNING.first_share * items)
        self._schedule = ItemSchedule(items, first, TUNING.growth, options)
        self._state = _State(
            items, math.isfinite(batch.rewards.worst), float(batch.unit(epsilon)), level, TUNING,
            wealth=wealth.Wealth.at_start(trials, k, n), out=np.zeros((trials, n), dtype=bool),
            totals=self.totals, seen=np.zeros(trials), squares=np.zeros((trials, k, n)),
            weights=np.zeros((trials, k)), block=np.empty(max(_REWARDS_IN_A_BLOCK, n)),
            places=np.empty(n, np.int32), old_leaders=np.empty(k, np.int32),
        )  # fmt: skip

    def plan_round(self) -> Sweep:
        """Request scores on the next items for every arm that has not been eliminated."""
        in_play = ~self._state.out & self.running[:, None]
        return self._schedule.next_sweep(self.batch.everyone.keep(in_play.ravel()))

    def take_in(self, results: ItemRound) -> None:
        """Test on the new scores. A trial ends when only k arms are unbeaten, or items run out."""
        state = self._state
        _play_round(results, self.ties, state)
        wealth.find_shortfalls(state.wealth, state.level, state.out, self.running)
        self.running &= state.seen < state.items

    def top(self, counts: PerTrial) -> Scores:
        """The best `counts` of each trial's k leading arms, with their means."""
        return self.best_of(self._state.wealth.leaders, counts)


class LiveItemRace(ItemRace, LiveRace[ItemRound]):
    """The race on shared items in a live experiment. A withdrawal replays it from the start."""

    def withdraw(self, arms: Counts, withdrawals: int) -> None:
        """Exclude these arms, and test with the part of delta reserved for this withdrawal."""
        level = wealth.level_after(withdrawals, self._state.weights.shape[1], self._delta)
        self._state.out[0, arms], self._state = True, self._state._replace(level=level)

    def share_beaten(self) -> Floats:
        """The fraction gathered of the evidence that rules out each arm. Leading arms get NaN."""
        return self._state.wealth.share_beaten(self._state.level)
