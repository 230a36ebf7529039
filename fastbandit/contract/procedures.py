"""The two forms in which the engine runs an algorithm, and their inputs and outputs.

A `RoundProcedure` requests each round from the engine. A `LoopProcedure` is a compiled loop that
draws its own rewards.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbandit.caching import cached_property
from fastbandit.contract.certificates import AS_ASKED, Certificate
from fastbandit.contract.questions import BestK, Question
from fastbandit.kernels.runtime.types import Counts, Floats, Ids, Words
from fastbandit.kernels.sampling.laws import Law
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.helpers import Helpers
from fastbandit.protocol.limits import Limits
from fastbandit.protocol.rounds import Play, Query
from fastbandit.protocol.sets import ArmSets, PerTrial, Scores
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.rewards import RewardModel


class RoundRecord(NamedTuple):
    """The size of one round in a run's history."""

    arms: int
    """How many different arms the round pulled."""
    pulls: int
    """The round's total number of pulls."""


@dataclass(eq=False)
class Weakened(Scores):
    """A real run's chosen arms, with a larger epsilon as it got fewer data than it requested."""

    epsilon: float
    guarantee: str


@dataclass(frozen=True, eq=False, repr=False)
class Outcomes:
    """The results of a batch of trials. Each field has a row for each trial, or is None."""

    selected: Ids
    """(trials, k) chosen arms, best estimate first. If their number varies, it is padded to n."""
    estimates: Floats
    """(trials, k) the estimated means of the chosen arms."""
    pulls: Counts
    rounds: Counts
    status_codes: NDArray[np.uint8]
    """How each trial ended, as an index into `STATUSES`."""
    history: list[tuple[RoundRecord, ...]] | None
    """Each trial's arms and pulls in each round, if the user asked for a history."""
    allocation: Counts | None
    """(trials, n) each arm's number of pulls, if the user asked for them."""
    selected_at: Ids | None = field(default=None, kw_only=True)
    """(trials, checkpoints, k) the arms that each trial would have chosen at given pull counts."""
    memory: Floats | None = field(default=None, kw_only=True)
    weakened: Weakened | None = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False)
class Batch:
    """What an algorithm may know of the trials that it runs together. It has no true means."""

    everyone: ArmSets
    rewards: RewardModel
    streams: Words
    has_checkpoints: bool = field(default=False, kw_only=True)
    """Whether the best arms so far will be graded at some numbers of pulls."""

    @property
    def n(self) -> int:
        """The number of arms."""
        return self.everyone.n

    @property
    def nobody(self) -> Scores:
        """An empty set of arms for each trial."""
        offsets = np.zeros_like(self.everyone.offsets)
        return Scores(self.n, offsets, np.empty(0, dtype=np.int32), np.empty(0), self.streams)

    def top_query(self, arms: ArmSets, counts: PerTrial) -> Query | None:
        """Declare that a round needs only its highest `counts` sums, so other draws can be skipped.

        It returns None unless `arms` is the set of all arms.
        """
        return Query(int(np.asarray(counts).max())) if arms is self.everyone else None

    def reported(self, chosen: Scores, goal: "Goal") -> tuple[Ids, Floats]:
        """The chosen arms best first, with their estimates in the rewards' own units."""
        if goal.any_size:
            arms, means = chosen.padded(goal.n)
        else:
            ties = self.streams if goal.k == 1 else substreams(self.streams, Purpose.ORDER)
            arms, means = chosen.ranked(ties)
        return arms, self.rewards.to_rewards(means)

    def unit(self, difference: float) -> PerTrial:
        """Divide a difference between means, such as epsilon, by the rewards' range or scale."""
        return difference / self.rewards.span


@dataclass(frozen=True, eq=False)
class OwnSdsBatch(Batch):
    """A batch of trials on Gaussian arms whose standard deviations differ from trial to trial.

    The engine divides each trial's rewards by its `spans`. So each has its own standard units, in
    which its largest sd is 1/2. The sds in `rewards` are only placeholders.
    """

    sds: Floats
    """(trials, n) the standard deviation of one pull of each arm, in the rewards' units."""

    @cached_property
    def spans(self) -> Floats:
        """Twice each trial's largest sd, as a multiple of `rewards.span`."""
        spans: Floats = 2 * self.sds.max(axis=1) / self.rewards.span
        return spans

    def unit(self, difference: float) -> Floats:
        """Divide a difference between means by twice each trial's largest sd."""
        return difference / self.rewards.span / self.spans

    def reported(self, chosen: Scores, goal: "Goal") -> tuple[Ids, Floats]:
        """The chosen arms best first, with their estimates in the rewards' own units."""
        arms, means = super().reported(chosen, goal)
        return arms, means * self.spans[:, None]


@dataclass(frozen=True, eq=False)
class RealBatch(Batch):
    """A single trial on real arms, whose means may change between rounds."""


@dataclass(frozen=True, eq=False)
class LiveBatch(RealBatch):
    """The single trial of a live experiment, whose stored rounds are replayed to the algorithm."""

    rounds_played: int = 0
    """The number of rounds in the experiment's file, which a replay must read if pulls may vary."""
    earlier: Totals | None = None
    """Each arm's totals from before the experiment. They may guide pulls, but are no evidence."""
    withdrawn: Counts = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    """The arms that the user removed, if arms share items. The trial is replayed without them."""
    withdrawals: int = 0
    """How many times the user has removed arms from an experiment in which arms share items."""


class Goal(NamedTuple):
    """What an algorithm is to find among n arms, such as the best k, and its guarantee."""

    n: int
    question: Question
    guarantee: str
    never_stops: str | None = None
    """For an algorithm with no stopping rule, the error message if the user sets no limit."""
    needs_scale: bool = True
    """Whether the trials of a batch must share their sds, as the algorithm is tuned to them."""
    on_items: bool = False

    @property
    def k(self) -> int:
        """How many arms to choose, or 1 if the task is to find all arms above a threshold."""
        return self.question.k if isinstance(self.question, BestK) else 1

    @property
    def any_size(self) -> bool:
        """Whether an answer may have any number of arms."""
        return not isinstance(self.question, BestK)

    @property
    def most_chosen(self) -> int:
        """The most arms that an answer may have."""
        return self.n if self.any_size else self.k


@dataclass(frozen=True)
class RoundProcedure:
    """An algorithm in the form of a generator that yields a request for each round."""

    goal: Goal
    play: Callable[[Batch], Play[Scores]]
    """The generator that runs a batch of trials, and returns each one's k arms and their means."""
    opaque: bool = False
    """Whether this is a user's code, whose speed and eliminated arms the engine cannot know."""
    most_trials: int = 1 << 17
    """The most trials in one batch. A long job of quick trials may have eight times as many."""
    certificate: Certificate = AS_ASKED


class LoopJob(NamedTuple):
    """All that a compiled loop needs in order to run one batch of trials, with k < n."""

    batch: Batch
    goal: Goal
    law: Law
    limits: Limits
    history: bool | None
    """Whether to record each round's arms and pulls. None records them only if rounds are few."""
    allocation: bool
    helpers: Helpers

    @property
    def k(self) -> int:
        """How many arms to choose."""
        return self.goal.k


@dataclass(frozen=True)
class LoopProcedure:
    """An algorithm in the form of a compiled loop that draws its own simulated rewards."""

    goal: Goal
    play: Callable[[LoopJob], Outcomes]
    most_trials: int = 1
    """The most trials to run in one batch."""
    pull_by_pull: bool | None = True
    """Whether rounds are so many that no history is kept by default. None if that is unknown."""
    memory_slots: int = 0
    """How many of the algorithm's own state variables each trial reports with its results."""
    side_by_side: bool = True
    """Whether the loop advances a batch's trials together, using its own threads."""


Procedure = RoundProcedure | LoopProcedure
