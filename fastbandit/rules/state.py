"""`RuleState`, through which a user's algorithm reads its trial's data, compiled or in Python."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import compiled_as, portable, scalar
from fastbandit.kernels.runtime.intrinsics import bits_of_float
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.kernels.sampling.words import uniform, word
from fastbandit.kernels.statistics import divergences, posterior
from fastbandit.rules.engine import by, substeps, use
from fastbandit.rules.engine.lanes import ARM_SLOTS, TRIAL_SLOTS, UNIFORM_WORDS, Lanes
from fastbandit.rules.engine.substeps import FAULT

NOT_FOR_AN_ARM = -(2**62)

_TOO_EARLY = (
    "state.{} is not known yet. Each step computes the level, the indices, the leader, the rival "
    "indices and the rival, in that order, and a method can read only what comes before it"
)
_NOT_COMPUTED = (
    "state.{0} was not computed, as the rule's code does not show that it is used. Write it out as "
    "state.{0} in one of the rule's methods"
)
_SDS_DIFFER = "the arms' sds differ, so write state.kl(x, y, arm)"
_BAD_SHAPES = "beta's shapes must be finite and above 0, got {}"
_ONLY_SUMS = (
    "the variance of arm {} is not known, as only the sum of several rewards was reported. Pull "
    "an arm once a round if the rule needs its variance"
)


class RuleError(ValueError):
    """A rule's method made an invalid request or returned an invalid value."""


def _mark_fault(flags: Counts, holds: bool, _problem: str, _value: Any) -> None:
    flags[0] |= 0 if holds else FAULT


@compiled_as(lambda *_: _mark_fault)
def require(_flags: Counts, holds: bool, problem: str, value: Any) -> None:
    """Raise a RuleError unless `holds`. Compiled code sets the FAULT flag instead, and goes on."""
    if not holds:
        raise RuleError(problem, value)


def _have_same_bits(a: float, b: float) -> bool:
    return bits_of_float(float(a)) == bits_of_float(b)


@compiled_as(lambda *_: _have_same_bits)
def _are_identical(a: float, b: float) -> bool:
    """Whether a == b, in a form that the compiler can settle when both are one variable."""
    return a == b


@scalar
def _uniform_at(stream: int, index: int) -> float:
    return uniform(word(np.uint64(stream), np.uint64(index)))


class Shared(NamedTuple):
    """The settings and arrays that all trials share during one call of an algorithm's method.

    Settings are copied here once, so that a branch in the method does not load them for each trial.
    """

    lanes: Lanes
    costs: Floats
    """The log-likelihood ratio of the leading arm against each arm."""
    wholes: Counts
    """Scratch integers, of which the first count the random numbers that each trial has used."""
    values: Floats
    """Scratch floats, which receive the values that the rule's method returns."""
    flags: Counts
    uses: int
    n: int
    stride: int
    gaussian: int
    epsilon: float
    worst: float
    span: float
    per_span: float
    sd: float


class RuleState:
    """The data of one trial so far, which the library passes to each method of a `Rule`.

    Arms are numbered from 0. Means are in the rewards' units, and negated if lower is better. An
    invalid argument, such as an arm that does not exist, ends the run with a ValueError.
    """

    def __init__(
        self, shared: Shared, ready: int, lane: int, this_arm: int, this_slot: int
    ) -> None:
        self._shared, self._lanes, self._lane = shared, shared.lanes, lane
        self._ready = ready
        """Bit flags for the statistics that this step has already computed."""
        self._this_arm, self._this_slot = this_arm, this_slot
        """The arm that a per-arm method is called for, and where its totals are stored."""

    @property
    def n(self) -> int:
        """The number of arms."""
        return int(self._shared.n)

    @property
    def t(self) -> int:
        """The total number of pulls so far in this trial, over all arms."""
        return int(self._lanes.t[self._lane])

    @property
    def round(self) -> int:
        """The number of rounds that this trial has finished."""
        return int(self._lanes.round[self._lane])

    @property
    def gaussian(self) -> bool:
        """Whether the rewards are sub-Gaussian with a known sd, as opposed to bounded."""
        return bool(self._shared.gaussian != 0)

    @property
    def leader(self) -> int:
        """The leading arm: the one that the algorithm's `index` method ranks highest now."""
        self._need(use.LEADER, "leader")
        return int(self._lanes.leader[self._lane])

    @property
    def leader_index(self) -> float:
        """The highest value over all arms of the algorithm's `index` method, at this step."""
        self._need(use.LEADER, "leader_index")
        return float(self._lanes.leader_index[self._lane])

    @property
    def rival(self) -> int:
        """The challenger: the arm with the highest `rival_index`, other than the leading arm."""
        self._need(use.RIVAL, "rival")
        return int(self._lanes.rival[self._lane])

    @property
    def rival_index(self) -> float:
        """The challenger's score: the highest `rival_index` of any arm but the leading one."""
        self._need(use.RIVAL, "rival_index")
        return float(self._lanes.rival_index[self._lane])

    @property
    def level(self) -> float:
        """The number, such as an exploration rate, that `Rule.level` returned at this step."""
        require(self._shared.flags, self._ready & use.LEVEL != 0, _TOO_EARLY, "level")
        return float(self._lanes.level[self._lane])

    @property
    def glr(self) -> float:
        """The least log-likelihood ratio of an arm in the empirical top k against one outside."""
        self._need(use.GLR, "glr")
        return float(self._lanes.glr[self._lane])

    def pulls(self, arm: int) -> float:
        """Return the number of times that an arm has been pulled in this trial."""
        return self._total(self._lanes.pulls, arm)

    def mean(self, arm: int) -> float:
        """Return an arm's sample mean, or 0 if it has no pulls."""
        return self._total(self._lanes.means, arm)

    def variance(self, arm: int) -> float:
        """Return the unbiased sample variance of an arm's rewards, or 0 below two pulls."""
        self._need(use.VARIANCE, "variance")
        squares = self._total(self._lanes.squares, arm)
        require(self._shared.flags, not math.isnan(squares), _ONLY_SUMS, arm)
        return squares / max(self.pulls(arm) - 1.0, 1.0)

    def sd(self, arm: int) -> float:
        """Return an arm's known standard deviation or, for bounded rewards, half their range."""
        return self._value(self._lanes.sds, arm)

    def in_top(self, arm: int) -> bool:
        """Return whether an arm is among the k with the highest sample means."""
        self._need(use.TOP, "in_top")
        return self._value(self._lanes.is_leading[by.MEAN], arm) != 0

    def in_lead(self, arm: int) -> bool:
        """Return whether an arm is among the k that the algorithm's `index` ranks highest."""
        self._need(use.LEAD, "in_lead")
        ranking = by.INDEX if self._shared.uses & use.INDEX else by.MEAN
        return self._value(self._lanes.is_leading[ranking], arm) != 0

    def posterior_draw(self, arm: int) -> float:
        """Return a draw of an arm's mean from its beta or normal posterior.

        In `index` and `rival_index`, the first call returns a draw that is made once per arm and
        step, and is shared by the calls for all arms. No call of a method gets the same draw twice.
        """
        if self._ready & use.FOR_AN_ARM:
            kind = substeps.DREW_OWN if arm == self._this_arm else substeps.DREW_OTHER
            is_first = self._shared.flags[substeps.DRAWS_TAKEN] & kind == 0
            self._shared.flags[substeps.DRAWS_TAKEN] |= kind
            if is_first:
                self._need(use.POSTERIOR, "posterior_draw")
                return self._value(self._lanes.posterior, arm)
        pulls, mean, sd = self.pulls(arm), self.mean(arm), self.sd(arm)
        stream, index = self._next_word("posterior_draw")
        if self.gaussian:
            return float(posterior.normal_posterior(stream, index, mean, sd, pulls))
        successes = pulls * self._chance(mean)
        chance = float(posterior.beta(stream, index, 1 + successes, 1 + pulls - successes))
        return self._shared.worst + self._shared.span * chance

    def optimal_share(self, arm: int) -> float:
        """Return an arm's optimal share of pulls for finding the best arm, at the sample means."""
        self._need(use.SHARES, "optimal_share")
        return self._value(self._lanes.shares, arm)

    def kl(self, x: float, y: float, arm: int = NOT_FOR_AN_ARM) -> float:
        """Return the KL divergence between the means x and y. Give `arm` if the sds differ."""
        if self.gaussian:
            sd = self._shared.sd if arm == NOT_FOR_AN_ARM else self.sd(arm)
            require(self._shared.flags, sd > 0, _SDS_DIFFER, "")
            return (x - y) * (x - y) / (2.0 * sd * sd)
        return float(divergences.kl(self._chance(x), (y - self._shared.worst) / self._shared.span))

    def upper(self, arm: int, level: float) -> float:
        """Return an upper confidence bound: the highest q with pulls * kl(mean, q) <= level."""
        return self._bound(arm, level, 1.0)

    def lower(self, arm: int, level: float) -> float:
        """Return a lower confidence bound: the lowest q with pulls * kl(mean, q) <= level."""
        return self._bound(arm, level, -1.0)

    def cost(self, a: int, b: int) -> float:
        """Return the log-likelihood ratio against arm b's mean being epsilon or more above a's."""
        if self._ready & use.COSTS and a == self._lanes.leader[self._lane]:
            self._note_reading(b)
            cost = self._value(self._shared.costs, b)
            is_a_rival = self._ready & use.FOR_AN_ARM and b == self._this_arm  # Never the leader.
            return cost if is_a_rival or a != b else 0.0
        epsilon, n_a, n_b = self._shared.epsilon, self.pulls(a), self.pulls(b)
        if a == b:
            return 0.0
        if self.gaussian:
            lead = self.mean(a) - self.mean(b) + epsilon
            v_a, v_b = self.sd(a) ** 2, self.sd(b) ** 2
            return float(divergences.gaussian_cost(n_a, v_a, n_b, v_b, lead))
        p_a, p_b = self._chance(self.mean(a)), self._chance(self.mean(b))
        return float(divergences.pair_cost(n_a, p_a, n_b, p_b, epsilon * self._shared.per_span))

    def cost_share(self, a: int, b: int) -> float:
        """Return the fraction of the log-likelihood ratio between arms a and b that is from a."""
        n_a, n_b, cost = self.pulls(a), self.pulls(b), self.cost(a, b)
        if self.gaussian or cost == 0:
            part, whole = self.sd(a) ** 2 * n_b, self.sd(a) ** 2 * n_b + self.sd(b) ** 2 * n_a
            return part / whole if whole else 0.5
        p_a, p_b = self._chance(self.mean(a)), self._chance(self.mean(b))
        epsilon = self._shared.epsilon * self._shared.per_span
        cheapest = divergences.cheapest_mean(n_a, p_a, n_b, p_b, epsilon)
        return float(n_a * divergences.kl(p_a, cheapest) / cost)

    def random(self) -> float:
        """Return a uniform random number between 0 and 1, from the trial's seeded stream."""
        stream, index = self._next_word("random")
        return float(_uniform_at(stream, index))

    def normal(self) -> float:
        """Return a standard normal random number, from the trial's seeded stream."""
        stream, index = self._next_word("normal")
        return float(posterior.normal_posterior(stream, index, 0.0, 1.0, 1.0))

    def beta(self, a: float, b: float) -> float:
        """Return a random draw from Beta(a, b). Both shapes must be finite and above 0."""
        least, is_valid = min(a, b), (a > 0) & (b > 0) & (a + b < math.inf)
        require(self._shared.flags, is_valid, _BAD_SHAPES, least)
        stream, index = self._next_word("beta")
        return float(posterior.any_beta(stream, index, a * 1.0, b * 1.0)) if is_valid else 0.0

    def _next_word(self, name: str) -> tuple[int, int]:
        self._need(use.RANDOM, name)
        drawn = self._shared.wholes[self._lane]
        self._shared.wholes[self._lane] = drawn + 1
        return int(self._lanes.stream[self._lane]), UNIFORM_WORDS + drawn

    def request(self, arm: int, pulls: float) -> None:
        """Add `pulls` pulls of an arm to the next round. Only a rule's `allocate` may call it."""
        whole = (pulls >= 0) & (pulls < math.inf) & (np.floor(pulls * 1.0) == pulls)
        require(self._shared.flags, whole, "pulls must be a whole number from 0 up, got {}", pulls)
        allocating = self._ready & use.IN_ALLOCATE != 0
        require(self._shared.flags, allocating, "only allocate may request pulls (of arm {})", arm)
        lanes, lane, entry = self._lanes, self._lane, self._place(arm)
        if whole and allocating and pulls > 0:
            if lanes.requested[entry] == 0:
                listed = lanes.requests[lane]
                lanes.requested_arms[listed * self._shared.stride + lane] = self._arm(arm)
                lanes.requests[lane] = listed + 1
            lanes.requested[entry] += pulls
            lanes.pulls_requested[lane] += pulls

    def arm_memory(self, arm: int, slot: int = 0) -> float:
        """Return the number that the rule stored for an arm in `slot` (0 to 3), at first 0."""
        self._need(use.MEMORY, "arm_memory")
        return self._value(self._lanes.arm_memory[self._slot(slot, ARM_SLOTS)], arm)

    def set_arm_memory(self, arm: int, value: float, slot: int = 0) -> None:
        """Store a number for an arm in `slot` (0 to 3), for `arm_memory` to read later."""
        self._need(use.MEMORY, "set_arm_memory")
        self._lanes.arm_memory[self._slot(slot, ARM_SLOTS)][self._place(arm)] = value

    def trial_memory(self, slot: int = 0) -> float:
        """Return the number that the rule stored for this trial in `slot` (0 to 7), at first 0."""
        return float(self._lanes.trial_memory[self._slot(slot, TRIAL_SLOTS)][self._lane])

    def set_trial_memory(self, value: float, slot: int = 0) -> None:
        """Store a number for this trial in `slot` (0 to 7), for `trial_memory` to read later."""
        self._lanes.trial_memory[self._slot(slot, TRIAL_SLOTS)][self._lane] = value

    def _need(self, bit: int, name: str) -> None:
        require(self._shared.flags, self._shared.uses & bit != 0, _NOT_COMPUTED, name)
        require(self._shared.flags, self._ready & bit != 0, _TOO_EARLY, name)

    def _value(self, column: Floats, arm: int) -> float:
        return float(column[self._place(arm)])

    def _arm(self, arm: int) -> int:
        if self._ready & use.FOR_AN_ARM and arm == self._this_arm:
            return self._this_arm  # With no test in the way, a loop over the arms vectorises.
        return index_below(self._shared.flags, arm, self.n)

    def _slot(self, slot: int, slots: int) -> int:
        return index_below(self._shared.flags, slot, slots, "this memory has no slot {}")

    def _place(self, arm: int) -> int:
        return self._arm(arm) * self._shared.stride + self._lane

    def _total(self, column: Floats, arm: int) -> float:
        if arm == self._this_arm:
            return float(column[self._this_slot * self._shared.stride + self._lane])
        self._note_reading(arm)
        return self._value(column, arm)

    def _note_reading(self, arm: int) -> None:
        """Flag that a per-arm method has read an arm other than its own or the leading one."""
        leader = self._lanes.leader[self._lane]
        is_leader = (self._ready & use.LEADER != 0) & (arm == leader)
        is_other = not (is_leader | (arm == self._this_arm))
        self._shared.flags[0] |= substeps.READ_OTHER_ARM if is_other else 0

    def _chance(self, mean: float) -> float:
        return min(max((mean - self._shared.worst) * self._shared.per_span, 0.0), 1.0)

    def _bound(self, arm: int, level: float, side: float) -> float:
        require(self._shared.flags, level >= 0, "a level must be 0 or more, got {}", level)
        if self._ready & use.BOUNDS and _are_identical(level, self._lanes.level[self._lane]):
            return self._value(self._lanes.upper if side > 0 else self._lanes.lower, arm)
        mean, pulls = self.mean(arm), self.pulls(arm)
        each = min(level / pulls, 1e100) if pulls > 0 else math.inf
        if self.gaussian:
            return mean + side * self.sd(arm) * math.sqrt(2.0 * each)
        p = self._chance(mean) if side > 0 else 1.0 - self._chance(mean)
        q = float(divergences.kl_upper(p, min(each, 1e100)))
        return self._shared.worst + self._shared.span * (q if side > 0 else 1.0 - q)


@portable
def index_below(flags: Counts, value: Any, size: int, problem: str = "there is no arm {}") -> int:
    """Return `value` as an index below `size`, or raise. Compiled code flags it and returns 0."""
    within = (value >= 0) & (value < size)
    index = int(value) if within else 0
    require(flags, within & (index == value), problem, value)
    return index
