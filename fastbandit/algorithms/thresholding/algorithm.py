"""Thresholding finds the arms that beat a number, or a control arm.

The guarantee rests on this file's checks, and on its passing each round to the tests once. The
sizes of the rounds affect only the cost.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.racing.allocation import ItemSchedule, RoundOptions
from fastbandit.algorithms.racing.base import LiveRace, Race, Round, play
from fastbandit.algorithms.thresholding import bets
from fastbandit.algorithms.thresholding.bets import CHOSEN, CONTROL, NO_CONTROL, REJECTED, UNDECIDED
from fastbandit.contract import guarantees
from fastbandit.contract.algorithm import FixedConfidence, RoundAlgorithm
from fastbandit.contract.certificates import AGAINST_A_LINE
from fastbandit.contract.procedures import Batch, Goal, LiveBatch, Procedure, RoundProcedure
from fastbandit.contract.questions import Line
from fastbandit.kernels.runtime.compiler import kernel
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats, Ids
from fastbandit.kernels.sampling.item_rewards import ItemRound
from fastbandit.kernels.statistics.gap_bets import DOWN, UP, ItemRange
from fastbandit.kernels.statistics.totals import PullRound, Totals
from fastbandit.protocol.items import ENDLESS
from fastbandit.protocol.rounds import Play, Sweep
from fastbandit.protocol.sets import UNKNOWN, ArmSets, PerTrial, Scores
from fastbandit.statistics.rewards import Bounded, RewardModel, Unbounded

_ENTRIES_A_BATCH = 1 << 17  # Each may have two cache lines of log-wealths, or more.

_GROWTH = 0.5  # Each round adds this fraction of an arm's pulls so far.
_FIRST_ITEMS, _FIRST_SHARE = 50.0, 0.25
_FIRST_PULLS, _MOST_FIRST_PULLS, _PULLS_BY_EPSILON = 10, 25, 0.25
_EARLY_GROWTH = 3.0  # Until a round has the pulls by epsilon, so that few rounds are that small.
_LEAST_LEVEL_PULLS, _MOST_FIRST_LEVEL_PULLS, _LEVEL_PULLS_BY_EPSILON = 30.0, 100.0, 3.0
_SUCCESSES_FOR_A_LEVEL = 20.0  # A stake from so many loses about a twentieth of its gain.
_EASY_GAP = 0.25  # The widest bets soon decide such an arm, whatever the level.


@dataclass(frozen=True, kw_only=True)
class Thresholding(FixedConfidence, RoundAlgorithm):
    """Choose every arm that beats a number, or a control arm. The answer may be empty.

    With probability 1 - delta, every chosen arm beats that threshold, and no arm that beats it by
    epsilon or more is left out. A control is compared only within a round, so means may drift. A
    live experiment may make any pulls that do not depend on their round's rewards.

    Args:
        above: The number to beat, in the rewards' units. With `minimize`, lower means beat it.
        control: In place of `above`, the arm to beat, by its name or its index.
        epsilon: An arm that beats the threshold by less than this may be left out.
        delta: The allowed probability of a wrong answer, at most 1/2.
        rounds: The most rounds to use. It needs a finite set of shared items.
        capacity: The most pulls to ask for in one round, if there is a limit.
        fill: Ask for the whole capacity in each round, as when a day's visitors come anyway.

    Raises:
        ValueError: If a parameter is out of range, if not exactly one of `above` and `control` is
            given, or if both `rounds` and `capacity` are.

    >>> import fastbandit as fb
    >>> arms = fb.Bernoulli({"old": 0.30, "blue": 0.25, "green": 0.38})
    >>> fb.run(Thresholding(control="old", epsilon=0.02, delta=0.05), arms, rng=0).names
    ('green',)
    """

    revision: ClassVar[int] = 2
    above: float | None = None
    control: str | int | None = None
    epsilon: float
    delta: float
    rounds: int | None = None
    capacity: int | None = None
    fill: bool = False
    _needs_scale: ClassVar[bool] = True
    _takes_shared_items: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.above is None) == (self.control is None):
            raise ValueError("Thresholding needs either above, a number, or control, an arm")
        if self.above is not None:
            self._store(above=checks.real("above", self.above, -math.inf))
        if self.rounds and self.capacity is not None:
            raise ValueError(
                "give rounds or capacity, not both: the last round takes all items left"
            )
        self._store(capacity=guarantees.checked_capacity(self.capacity, self.fill, least=2))

    @property
    def guarantee(self) -> str:
        """The sentence that says what a finished run guarantees, and with what probability."""
        return guarantees.beats_the_line(self.above, self.epsilon, self.delta)

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        kinds = (ItemTests, LiveItemTests) if batch.rewards.items else (PullTests, LivePullTests)
        kind, line = kinds[isinstance(batch, LiveBatch)], Line.asked_by(self, self.epsilon, batch.n)
        options = RoundOptions(self.rounds, self.capacity, self.fill)
        return play(kind(batch, line, self.delta, options))

    def _check_against(self, n: int, rewards: RewardModel) -> None:
        super()._check_against(n, rewards)
        if isinstance(rewards, Unbounded):
            raise ValueError("Thresholding needs the bounds of the rewards on shared items")
        if self.rounds and rewards.items in {None, ENDLESS}:
            raise ValueError(
                "rounds needs a finite set of shared items, as only those can run out; leave it out"
            )
        if isinstance(rewards, Bounded) and self.above is not None:
            checks.real("above, for these rewards,", self.above, rewards.low, rewards.high, "()")
        guarantees.check_capacity_on_items(self.capacity, n, rewards)

    def _procedure(self, goal: Goal, compiled: bool) -> Procedure:  # noqa: ARG002
        most = max(_ENTRIES_A_BATCH // goal.n, 1)
        return RoundProcedure(goal, self._play_batch, most_trials=most, certificate=AGAINST_A_LINE)


@kernel
def _find_open(offsets: Counts, arms: Ids, fates: Array, out: Flags) -> None:
    for trial in range(offsets.size - 1):
        own = fates[trial]
        for entry in range(np.uint64(offsets[trial]), np.uint64(offsets[trial + 1])):
            fate = own[np.uint32(arms[entry])]
            out[entry] = (fate == UNDECIDED) | (fate == CONTROL)


class Decisions(Race[Round]):
    """Thresholding's state for a batch of trials: each arm is undecided, chosen or rejected."""

    weights: ClassVar[list[float]]
    """The mixture weight of each e-value. Most goes to the one tuned to a gap of epsilon."""

    def __init__(self, batch: Batch, line: Line, delta: float) -> None:
        super().__init__(batch)
        self._tests = bets.Tests.of(batch, line, delta, self.weights, self.totals)
        self._control = self._tests.control
        self._live: ArmSets = batch.everyone

    def _still_live(self) -> ArmSets:
        """The arms still to pull: the undecided ones, and the control of a trial that has any."""
        live, is_open = self._live, np.empty(self._live.entries, dtype=bool)
        _find_open(live.offsets, live.column, self._tests.fates, is_open)
        live = live.keep(is_open)
        self._live = live.where(self.running & (live.sizes > (self._control != NO_CONTROL)))
        return self._live

    def _chosen(self) -> Flags:
        """The chosen arms and, if stopped early, undecided ones epsilon / 2 above the threshold."""
        tests, (pulls, sums) = self._tests, self.totals
        chosen = tests.fates == CHOSEN
        if self._live:
            means = sums / np.maximum(pulls, 1)
            line = tests.number if self._control == NO_CONTROL else means[:, [self._control]]
            chosen |= (tests.fates == UNDECIDED) & (means > line + tests.epsilon / 2) & (pulls > 0)
        return chosen

    def top(self, counts: PerTrial) -> Scores:
        """The best `counts` of each trial's arms that are chosen so far, with their means."""
        entries = np.flatnonzero(self._chosen())
        means = Totals(*(column.ravel()[entries] for column in self.totals)).means(UNKNOWN)
        return self.batch.everyone.take(entries).scored(means, self.ties).top(counts)


class LiveDecisions(Decisions[Round], LiveRace[Round]):
    """Thresholding in a live experiment, where the answer so far has only arms proved better."""

    def _chosen(self) -> Flags:
        return np.equal(self._tests.fates, CHOSEN)

    def withdraw(self, arms: Counts, withdrawals: int) -> None:
        """Mark these arms as withdrawn from the experiment, and reject them."""
        super().withdraw(arms, withdrawals)
        self._tests.fates[0, arms] = REJECTED

    def undecided(self) -> ArmSets:
        """The arms still being pulled: those neither chosen nor rejected, and the control."""
        return self._live


class PullTests(Decisions[PullRound]):
    """Thresholding on independent pulls. With a control, its mean is estimated before testing."""

    weights: ClassVar[list[float]] = [0.01, 0.03, 0.8, 0.06, 0.04, 0.02, 0.02, 0.02]

    def __init__(self, batch: Batch, line: Line, delta: float, options: RoundOptions) -> None:
        super().__init__(batch, line, delta)
        (trials, n), self._options = self.shape, options
        bounded = math.isfinite(batch.rewards.worst)
        variances = np.empty(0) if bounded else batch.rewards.standard_variances(n)
        log_wealths = np.zeros((trials, 0 if line.control is None else n, 1)) + self._tests.starts
        levels = np.full((2, trials), math.nan if bounded else 0.0)
        self._state = bets.PullState(variances, log_wealths, *levels)
        self._asked = np.zeros(trials)
        """For each trial, the pulls requested of each undecided arm in all rounds so far."""
        self._turns = np.zeros(trials)
        self._level_pulls = max(_LEAST_LEVEL_PULLS, _LEVEL_PULLS_BY_EPSILON / self._tests.epsilon)

    def plan_round(self) -> Sweep:
        """Request the next pulls. A control gets √m times those of each of m undecided arms."""
        live, has_control = self._still_live(), self._control != NO_CONTROL
        _, capacity, fill, _ = self._options
        others = np.maximum(live.sizes - has_control, 1)
        for_control = np.sqrt(others) * has_control
        least = max(_FIRST_PULLS, _PULLS_BY_EPSILON / self._tests.epsilon)
        early = np.minimum(np.maximum(_EARLY_GROWTH * self._asked, _MOST_FIRST_PULLS), least)
        each = np.ceil(np.maximum(_GROWTH * self._asked, early))
        theirs = np.ceil(each * for_control)
        if has_control and not fill and np.isnan(self._state.first_levels).any():
            for_level = np.minimum(self._pulls_for_level(), capacity or math.inf)
            may_skip = np.isnan(self._state.levels) & (self._level_pulls > _MOST_FIRST_LEVEL_PULLS)
            each = each * (may_skip | (for_level == 0))
            theirs = np.where(for_level, for_level, theirs)
        if capacity is None and not has_control:
            self._asked += each
            return Sweep(live, each)
        total = each * others
        if capacity is not None:
            is_full = fill | (total + theirs > capacity)
            shared = np.rint(capacity * for_control / (others + for_control))
            theirs = np.where(is_full, np.clip(shared, has_control, capacity - 1), theirs)
            total = np.where(is_full, capacity - theirs, total)
        self._asked += total / others
        return self._shared_out(total, others, theirs)

    def _pulls_for_level(self) -> Floats:
        """The pulls to spend on estimating the control's mean, in trials yet to start testing.

        A mean near 0 or 1 takes many pulls to estimate. They are skipped if a first few pulls of
        the other arms put them all far from it.
        """
        (pulls, sums), levels = self.totals, self._state.levels
        wanted = np.fmin(_SUCCESSES_FOR_A_LEVEL / (levels * (1 - levels)), self._level_pulls)
        is_near = np.abs(sums - pulls * levels[:, None]) <= _EASY_GAP * pulls
        is_hard = (is_near & (self._tests.fates == UNDECIDED)).any(axis=1)
        had = pulls[:, self._control]
        more = np.where(is_hard & (2 * had < wanted), wanted - had, 0)
        more[had == 0] = min(self._level_pulls, _MOST_FIRST_LEVEL_PULLS)
        return np.ceil(more * np.isnan(self._state.first_levels))

    def _shared_out(self, total: Floats, others: Counts, theirs: Floats) -> Sweep:
        """Split `total` pulls evenly among the undecided arms. The remainder rotates by round."""
        live, (each, extra) = self._live, np.divmod(total, others)
        pulls, is_control = live.spread(each), live.column == self._control
        if extra.any():
            ranks = np.arange(live.entries) - live.spread(live.offsets[:-1])
            ranks -= (live.column > self._control) & (self._control != NO_CONTROL)
            pulls += (ranks - live.spread(self._turns)) % live.spread(others) < live.spread(extra)
            self._turns = (self._turns + extra) % others
        pulls[is_control] = theirs[live.sizes > 0] if self._control != NO_CONTROL else 0
        return Sweep(live.keep(pulls > 0), pulls[pulls > 0], by_arm=True)

    def take_in(self, results: PullRound) -> None:
        """Update each arm's e-values with the round's rewards, and choose or reject arms."""
        if self._control == NO_CONTROL:
            bets.bet_against_number(results, self._tests, self._state.variances)
        else:
            bets.bet_against_control(results, self._tests, self._state)


class LivePullTests(PullTests, LiveDecisions[PullRound]):
    """Thresholding on independent pulls in a live experiment, which may have earlier data."""

    def start_from(self, earlier: Totals) -> None:
        """Estimate the control's mean from earlier data, so that testing starts in round one."""
        if self._control != NO_CONTROL and (pulls := earlier.pulls[self._control]):
            level = (earlier.sums[self._control] + 0.5) / (pulls + 1)
            self._state.first_levels[0] = self._state.levels[0] = level


class ItemTests(Decisions[ItemRound]):
    """Thresholding by paired tests, in which undecided arms and the control see the same items."""

    weights: ClassVar[list[float]] = [0.02, 0.05, 0.5, 0.15, 0.1, 0.08, 0.06, 0.04]

    def __init__(self, batch: Batch, line: Line, delta: float, options: RoundOptions) -> None:
        super().__init__(batch, line, delta)
        items = float(batch.rewards.items or 0)
        least = batch.rewards.standard_worst - self._tests.number
        ends = (least, least + 1) if line.control is None else (-1.0, 1.0)
        self._known, self._so_far = ItemRange(items, *ends), np.zeros((*self.shape, 3))
        self._lines = np.zeros((*self.shape, 4, self._tests.edges.size))
        self._lines[:, :, [UP, DOWN]] = self._tests.starts.reshape(2, -1)
        first = min(_FIRST_ITEMS, _FIRST_SHARE * items)
        self._schedule = ItemSchedule(items, first, _GROWTH, options)

    def plan_round(self) -> Sweep:
        """Request scores for the undecided arms and the control on the next items."""
        return self._schedule.next_sweep(self._still_live())

    def take_in(self, results: ItemRound) -> None:
        """Update each arm's e-values with the new items' scores, and choose or reject arms."""
        bets.bet_on_scores(results, self._tests, self._known, self._so_far, self._lines)


class LiveItemTests(ItemTests, LiveDecisions[ItemRound]):
    """Thresholding in a live experiment in which all arms are scored on the same items."""
