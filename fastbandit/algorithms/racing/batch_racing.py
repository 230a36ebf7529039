"""BatchRacing: accept or reject arms by confidence bounds. Its guarantee rests on this file."""

import math
from dataclasses import dataclass

from fastbandit import checks
from fastbandit.contract.algorithm import FixedConfidence
from fastbandit.rules.rule import Rule
from fastbandit.rules.state import RuleState

# The slots of each arm's memory. `_QUEUE` lists the undecided arms, in the order of their turns.
_RADIUS, _VERDICT, _QUEUE = range(3)
_ACCEPTED, _REJECTED = 1, -1
_UPPER, _LOWER = 1, -1
# The slots of a trial's memory: the undecided arms, the arms still to accept, and the next turn.
_LIVE, _PLACES, _TURN = range(3)
_FAR_BEHIND = 1e300  # An arm without pulls comes after all others but the rejected.


@dataclass(frozen=True, kw_only=True)
class BatchRacing(FixedConfidence, Rule):
    """Share rounds of a fixed size evenly among the unsettled arms (Jun et al., 2016).

    With probability 1 - delta, the chosen arms are the best k.

    Args:
        k: How many arms to choose.
        delta: The allowed probability of a wrong answer, at most 1/2.
        batch: The most pulls in one round.
        repeats: The most pulls of one arm in one round. By default, the whole batch.

    Raises:
        ValueError: If k, delta, batch or repeats is out of range.

    >>> import fastbandit as fb
    >>> algorithm = BatchRacing(k=2, delta=0.1, batch=300)
    >>> fb.run(algorithm, fb.Bernoulli([0.3, 0.7, 0.5]), rng=0).selected.tolist()
    [1, 2]
    """

    k: int = 1
    delta: float
    batch: int
    repeats: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(batch=checks.whole("batch", self.batch, 1, checks.MOST_PULLS_OF_AN_ARM))
        if self.repeats is not None:
            self._store(repeats=checks.whole("repeats", self.repeats, 1, self.batch))

    def allocate(self, state: RuleState) -> None:
        """Accept or reject arms by their bounds, and pull the rest unless the top k is known."""
        if state.t == 0:
            self._line_up(state)
        elif _any_is_clear(state):
            _settle(state)
        if 0 < state.trial_memory(_PLACES) < state.trial_memory(_LIVE):
            self._take_turns(state)

    def score(self, state: RuleState, arm: int) -> float:
        """Rank an arm for the answer: accepted first, then undecided by mean, then rejected."""
        verdict = state.arm_memory(arm, _VERDICT)
        mean = state.mean(arm) if state.pulls(arm) else -_FAR_BEHIND
        return verdict * math.inf if verdict else mean

    def _line_up(self, state: RuleState) -> None:
        """Queue the arms in a random order."""
        for arm in range(state.n):
            place = int(state.random() * (arm + 1))
            state.set_arm_memory(arm, state.arm_memory(place, _QUEUE), _QUEUE)
            state.set_arm_memory(place, arm, _QUEUE)
            state.set_arm_memory(arm, math.inf, _RADIUS)
        state.set_trial_memory(state.n, _LIVE)
        state.set_trial_memory(self.k, _PLACES)

    def _take_turns(self, state: RuleState) -> None:
        """Request a round of pulls, in turn among the undecided arms, and update their radii."""
        live, turn = int(state.trial_memory(_LIVE)), int(state.trial_memory(_TURN))
        total = self.batch
        if self.repeats is not None and self.repeats <= total // live:
            total = self.repeats * live
        risk = math.sqrt(self.delta / (6 * state.n))
        for step in range(min(total, live)):
            arm = _queued(state, (turn + step) % live)
            more = total // live + (step < total % live)
            state.request(arm, more)
            pulls = state.pulls(arm) + more
            width = math.sqrt(4 * math.log(math.log2(2 * pulls) / risk) / pulls)
            state.set_arm_memory(arm, 2 * state.sd(arm) * width, _RADIUS)
        state.set_trial_memory((turn + total) % live, _TURN)


def _queued(state: RuleState, place: int) -> int:
    return int(state.arm_memory(place, _QUEUE))


def _bound(state: RuleState, place: int, side: int) -> float:
    arm = _queued(state, place)
    return state.mean(arm) + side * state.arm_memory(arm, _RADIUS)


def _any_is_clear(state: RuleState) -> bool:
    """Whether the confidence bounds allow any undecided arm to be accepted or rejected."""
    live, places = int(state.trial_memory(_LIVE)), state.trial_memory(_PLACES)
    highest_lower, lowest_upper, within_reach, ahead = -math.inf, math.inf, 0, 0
    for place in range(live):
        highest_lower = max(highest_lower, _bound(state, place, _LOWER))
        lowest_upper = min(lowest_upper, _bound(state, place, _UPPER))
    for place in range(live if highest_lower > lowest_upper else 0):
        within_reach += _bound(state, place, _UPPER) >= highest_lower
        ahead += _bound(state, place, _LOWER) > lowest_upper
    return 0 < within_reach <= places or ahead >= places


def _bound_at_rank(state: RuleState, rank: float, side: int) -> float:
    """The rank-th highest upper or lower confidence bound of the undecided arms, by quickselect."""
    live, reached, too_high = int(state.trial_memory(_LIVE)), -math.inf, math.nan
    for first in range(live):
        pivot = _bound(state, first, side)
        if pivot > reached and not pivot >= too_high:
            count = 0
            for place in range(live):
                count += _bound(state, place, side) >= pivot
            reached, too_high = (pivot, too_high) if count >= rank else (reached, pivot)
    return reached


def _settle(state: RuleState) -> None:
    """Accept or reject each arm whose confidence bounds allow it, and take it out of the queue."""
    places, turn, kept = state.trial_memory(_PLACES), state.trial_memory(_TURN), 0
    to_pass = _bound_at_rank(state, places + 1, _UPPER)
    to_reach = _bound_at_rank(state, places, _LOWER)
    next_turn = 0
    for place in range(int(state.trial_memory(_LIVE))):
        arm = _queued(state, place)
        if _bound(state, place, _LOWER) > to_pass:
            state.set_arm_memory(arm, _ACCEPTED, _VERDICT)
            places -= 1
        elif _bound(state, place, _UPPER) < to_reach:
            state.set_arm_memory(arm, _REJECTED, _VERDICT)
        else:
            state.set_arm_memory(kept, arm, _QUEUE)
            kept, next_turn = kept + 1, next_turn + (place < turn)
    state.set_trial_memory(kept, _LIVE)
    state.set_trial_memory(places, _PLACES)
    state.set_trial_memory(next_turn, _TURN)
