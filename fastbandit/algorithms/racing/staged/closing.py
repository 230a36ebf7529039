"""The sample size of Racing's *closing round*, its last, which picks the highest sample means.

The size comes from bounds on the probability that a best arm is *outranked*: that its sample mean
is passed by that of an arm epsilon worse. They also give the epsilon that unplanned pull counts can
prove. Bounded rewards lie in [0, 1], and a *level* is the true mean of a best arm. The guarantee
rests on this file.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.racing.staged.thresholds import any_of, closing_threshold, score_tail
from fastbandit.kernels.runtime.compiler import inline, internal, kernel, load_module, scalar
from fastbandit.kernels.runtime.types import Floats
from fastbandit.kernels.sampling.pmf import divergence, pmf
from fastbandit.kernels.statistics.divergences import kl_upper

LEVEL_SHARE = 0.05
"""The fraction of a final round's delta spent on bounding the best arms' means, on real arms."""

_MOST_PULLS_FOUND_EXACTLY = 20_000
_SLACK = 0.006  # Of a larger size. It lets far fewer cells of levels be checked.
_STEPS_IN_EPSILON = 1000
_FINEST_SHARE = 0.003  # Of epsilon, which is found to within a few times this.
_NORMAL_REACH, _NORMAL_CELLS, _MOST_WEIGHTS = 7.0, 8192, 64
_MOST_VARIANCE_SUMMED = 250.0**2  # Beyond it, the bound from normal scores costs under 2% of N.
_MOST_WORK_AS_SERVED = 1e5  # Exact sums for all levels then take about a second.
_IMPOSSIBLE = -1e3  # For the log of 0.
_SDS_ABOVE = 5.0
_NEGLIGIBLE = 1e-9
_NEAR_UNDERFLOW = 1e-250
_CELLS = 768
_FINEST_CELL = 1e-8
_WIDEST_CELL = 0.25

_Range = tuple[float, float]


class ClosingRound(NamedTuple):
    """What sets the sample size of a final round that picks the `places` highest sample means."""

    places: int
    others: int
    share: float
    bounded: bool
    normal_scores: bool
    low: float = 0.0
    high: float = 1.0
    """The true means of the best arms are known to lie between `low` and `high`."""

    @property
    def chance(self) -> float:
        """The allowed probability that a given top arm is outranked by one epsilon worse."""
        return self.share / self.places

    @property
    def threshold(self) -> float:
        """How many standard errors of one sample mean epsilon must span, by the tail bound used."""
        return closing_threshold(self.others, self.chance, self.normal_scores)

    def is_enough(self, pulls: float, epsilon: float) -> bool:
        """Whether `pulls` per arm make the top sample means epsilon-good often enough."""
        if not self.bounded:
            return 2 * epsilon * math.sqrt(pulls) >= self.threshold
        return epsilon >= 1 or _is_rare_at_all_levels(self, float(pulls), epsilon)


class _Served(NamedTuple):
    """The pull counts that binary arms really got in a final round, which may be unequal."""

    pulls: Floats
    """The distinct pull counts among the arms, in ascending order."""
    arms: Floats
    """How many arms got each of the distinct pull counts."""
    others: int
    work: Floats
    """Scratch space: three rows, with a column for each distinct pull count."""


def _least(is_enough: Callable[[int], bool], guess: int, step: int, floor: int = 0) -> int:
    """Search from `guess` for the least integer over `floor` that `is_enough`, within `step`."""
    fails, passes, stride = floor, guess, step
    while not is_enough(passes):
        fails, passes, stride = passes, passes + stride, 2 * stride
    while passes - fails > step:
        middle = max(passes - stride, (fails + passes) // 2)
        fails, passes = (fails, middle) if is_enough(middle) else (middle, passes)
        stride *= 2
    return passes


@lru_cache(1 << 16)
def closing_size(round: ClosingRound, epsilon: float, exact: bool = True) -> float:
    """The fewest pulls per arm for a final selection round. Up to 1% more if not `exact`."""
    if not round.bounded:
        return (round.threshold / (2 * epsilon)) ** 2
    level = min(max((1 + epsilon) / 2, round.low, epsilon), max(round.high, epsilon))
    gap = 2 * (math.asin(math.sqrt(level)) - math.asin(math.sqrt(level - epsilon)))
    guess = (round.threshold / max(gap, epsilon)) ** 2
    if guess > 2 * checks.MOST_PULLS_OF_AN_ARM:
        return guess  # No round can be so large, so the run is refused or stopped there.
    slack = 0 if exact and guess <= _MOST_PULLS_FOUND_EXACTLY else int(_SLACK * guess)
    step, at_one_level = max(slack // 2, 1), round._replace(low=level, high=level)
    size = _least(lambda m: at_one_level.is_enough(m, epsilon), math.ceil(guess), step) + slack
    return _least(lambda m: round.is_enough(m, epsilon), size, step, floor=size - 1)


def shown_levels(round: ClosingRound, pulls: float, kth: float, best: float) -> tuple[float, float]:
    """Confidence bounds on the best arms' true means, from the k-th highest and top sample means.

    A union bound covers the lower bounds of all arms, and the upper bounds of the best.
    """
    chance = round.share * LEVEL_SHARE / (1 - LEVEL_SHARE) / (2 * round.places + round.others)
    level = -math.log(chance) / pulls
    return 1 - kl_upper(1 - float(kth), level), kl_upper(float(best), level)


def earned_epsilon(round: ClosingRound, weights: Floats, epsilon: float) -> float:
    """The least tolerance, not below epsilon, that a final round with these sample sizes proves."""
    distinct, arms = np.unique(weights, return_counts=True)
    with_the_least = partial(round.is_enough, distinct[0])
    if distinct.size == 1 or not round.normal_scores:
        return _least_epsilon(with_the_least, epsilon)
    if round.bounded:
        served = distinct, arms.astype(np.float64), round.others, np.empty((3, arms.size))
        return _at_all_levels(round, _Served(*served), epsilon)
    starts = np.arange(0, distinct.size, math.ceil(distinct.size / _MOST_WEIGHTS))
    is_rare = partial(_is_rare_if_normal, round, distinct[starts], np.add.reduceat(arms, starts))
    return _least_epsilon(lambda gap: with_the_least(gap) or is_rare(gap), epsilon)


def _least_epsilon(is_enough: Callable[[float], bool], epsilon: float) -> float:
    start = _STEPS_IN_EPSILON
    steps = _least(lambda steps: is_enough(steps / start * epsilon), start, 1, start - 1)
    return steps / start * epsilon


def _at_all_levels(round: ClosingRound, served: _Served, epsilon: float) -> float:
    """Raise epsilon until a final round on binary arms is reliable at every possible best mean."""

    def is_rare(low: float, high: float, gap: float) -> bool:
        return gap >= high or _chance_as_served(served, low, high, gap) <= round.chance

    def is_rare_in_the_middle(gap: float) -> bool:  # As a rule, that level is the worst.
        level = min(max((1 + gap) / 2, round.low), round.high, 1 - 1e-15)
        return is_rare(level, level, gap * (1 - 2 * _FINEST_SHARE))

    epsilon = _least_epsilon(is_rare_in_the_middle, epsilon)
    level, width = max(round.low, epsilon), epsilon
    while level < round.high:
        if is_rare(level, min(level + width, round.high), epsilon):
            level, width = level + width, 1.25 * width
        elif width > _FINEST_SHARE * epsilon:
            width /= 2
        else:
            epsilon *= 1 + _FINEST_SHARE
    return epsilon


def _is_rare_if_normal(round: ClosingRound, weights: Floats, arms: Floats, gap: float) -> bool:
    """Whether the best normal arm is rarely outranked, if `arms[i]` have `weights[i]` pulls."""
    special, errors = load_module("scipy.special"), 0.5 / np.sqrt(weights)[:, None]
    reach = _NORMAL_REACH * errors.max()
    means = np.append(-np.inf, np.linspace(-reach, gap + reach, _NORMAL_CELLS))
    logs = np.maximum(special.log_ndtr(means / errors), _IMPOSSIBLE)  # Of being below each mean.
    all_below = np.maximum((arms - np.eye(arms.size)) @ logs, round.others * logs.min(axis=0))
    own = np.diff(special.ndtr((means - gap) / errors), append=1.0)
    return bool((own * -np.expm1(all_below)).sum(axis=1).max() <= round.chance)


@inline
def _rest_of_tail(term: float, ratio: float) -> float:
    """Bound the sum of a series after `term`, if each term is at most `ratio` times the last."""
    return 0.0 if ratio == 0 else term * ratio / (1.0 - ratio) if ratio < 1 else 1.0


@inline
def _loses(others: int, above: float, tied: float) -> float:
    """P(an arm loses), if each of `others` is above or tied with these chances. Ties are random."""
    share = min(tied / (1.0 - above), 1.0) if above < 1 else 1.0
    if others * share < 1e-4:  # The exact form would cancel, and Jensen's bound is as good.
        return any_of(others, above + tied / 2.0)
    wins_the_lot = any_of(others + 1.0, share) / ((others + 1.0) * share)
    return 1.0 - (1.0 - any_of(others, above)) * wins_the_lot


@inline
def _highest_terms(m: float, p: float, q: float) -> tuple[float, float, float]:
    """A count far above m p, P(X = count) and a bound on P(X > count) for X ~ Binomial(m, q)."""
    count = min(math.ceil(m * p + _SDS_ABOVE * (math.sqrt(m * p * (1.0 - p)) + 1.0)), m) * 1.0
    term = pmf(count, m, q)
    return count, term, _rest_of_tail(term, (m - count) / (count + 1.0) * q / (1.0 - q))


@inline
def _term_below(term: float, count: float, m: float, p: float) -> float:
    """The Binomial(m, p) probability of `count` - 1, given that of `count`, which is `term`."""
    if term > _NEAR_UNDERFLOW or count == 0:
        return term * (count / (m - count + 1.0)) * (1.0 - p) / p
    return pmf(count - 1.0, m, p)


@internal
def _summed(m: float, others: int, p: float, q: float) -> float:
    """P(a Bernoulli(p) arm is outranked by one of `others` Bernoulli(q) arms), at m pulls each."""
    count, tied, above = _highest_terms(m, p, q)
    own, total = pmf(count, m, p), any_of(others, above)
    while True:
        total += own * _loses(others, above, tied)
        rest = _rest_of_tail(own, count / (m - count + 1.0) * (1.0 - p) / p)
        if rest <= _NEGLIGIBLE * total:
            return total + rest
        above, tied = above + tied, _term_below(tied, count, m, q)
        count, own = count - 1.0, _term_below(own, count, m, p)


@internal
def _summed_as_served(served: _Served, m: float, p: float, q: float) -> float:
    """Bound P(a Bernoulli(p) arm of m pulls is tied or passed by a `served` Bernoulli(q) arm)."""
    pulls, counts, terms, tails = served.pulls, served.work[0], served.work[1], served.work[2]
    for j in range(pulls.size):
        counts[j], terms[j], tails[j] = _highest_terms(pulls[j], p, q)
    (count, own, higher), total = _highest_terms(m, p, p), 0.0
    while True:
        all_below = least = 0.0  # Logs of the chances that rivals stay below this count's mean.
        for j in range(pulls.size):
            while counts[j] / pulls[j] >= count / m:
                tails[j] += terms[j]
                counts[j], terms[j] = counts[j] - 1.0, _term_below(terms[j], counts[j], pulls[j], q)
            below = math.log1p(-tails[j]) if tails[j] < 1 else _IMPOSSIBLE
            all_below += (served.arms[j] - (pulls[j] == m)) * below
            least = min(least, below)
        total -= (own + higher) * math.expm1(max(all_below, served.others * least))
        rest = _rest_of_tail(own, count / (m - count + 1.0) * (1.0 - p) / p)
        if rest <= _NEGLIGIBLE * total:
            return total + rest
        count, own, higher = count - 1.0, _term_below(own, count, m, p), 0.0


@inline
def _score(count: float, m: float, mean: float) -> float:
    count = min(max(count, 0.0), m)
    return math.copysign(math.sqrt(2.0 * max(divergence(count, m, mean), 0.0)), count - m * mean)


@inline
def _tail(distance: float, sign: float, binary: bool, pulls: _Range, means: _Range) -> float:
    """Bound P(a sample mean is `distance` above its true mean or, with the sign -1, below it).

    It holds for any pull count and any true mean in the given ranges.
    """
    (m, most), (low, high) = pulls, means
    step, shrink = sign * (distance - binary / m), 1.0 + (high - low)
    if sign * step > 0:
        z = sign * _score(m * (high + step) / shrink, m, high / shrink)
    elif binary and low + step >= 0 and high + step <= 1:
        z = sign * _score(most * (low + step), most, low)
        z = min(z, sign * _score(most * (high + step), most, high))
    else:
        return 1.0
    return score_tail(z, binary)


@scalar
def chance_by_scores(others: int, binary: bool, pulls: _Range, levels: _Range, gap: float) -> float:
    """Bound P(an arm is tied or passed by one of `others` that are `gap` worse), by tail bounds."""
    low, high = levels
    reach = _SDS_ABOVE * math.sqrt(high * (1.0 - low) / pulls[0]) * binary
    total, reached, loses, width = 0.0, 0.0, 1.0, (gap + 2.0 * reach) / _CELLS
    for cell in range(_CELLS + 1):
        rise = cell * width - reach
        below = _tail(gap - rise, -1.0, binary, pulls, levels)
        total, reached = total + max(below - reached, 0.0) * loses, max(below, reached)
        passed = _tail(rise, 1.0, binary, pulls, (max(low - gap, 0.0), high - gap))
        loses = any_of(others, passed)
    return total + (1.0 - reached) * loses


@kernel
def _chance_as_served(served: _Served, low: float, high: float, epsilon: float) -> float:
    """Bound P(the best binary arm is outranked) at unequal pulls, for its mean in [low, high]."""
    least, most, chance = served.pulls[0], served.pulls[-1], 0.0
    if served.pulls.size**2 * most * (high * (1.0 - low) + 1.0 / least) > _MOST_WORK_AS_SERVED:
        return chance_by_scores(served.others, True, (least, most), (low, high), epsilon)
    for m in served.pulls:
        chance = max(chance, _summed_as_served(served, m, low, high - epsilon))
    return chance


@internal
def _at_most(round: ClosingRound, m: float, epsilon: float, low: float, high: float) -> float:
    """Bound P(a best arm is outranked at m pulls each) for every true mean from `low` to `high`.

    Rewards with any of those means can be shifted and shrunk to rewards with the means p and q. If
    `low` equals `high`, nothing is lost by that.
    """
    binary, shrink = round.normal_scores, 1.0 + (high - low)
    p, q = high / shrink, (high - epsilon) / shrink
    if not binary:
        apart = (math.sqrt(p) - math.sqrt(q)) ** 2 + (math.sqrt(1.0 - q) - math.sqrt(1.0 - p)) ** 2
        by_pairs = round.others * math.exp(2.0 * m * math.log1p(-apart / 2.0))
        if by_pairs <= round.share / round.places:
            return by_pairs
    elif m * max(p * (1.0 - p), q * (1.0 - q)) <= _MOST_VARIANCE_SUMMED:
        return _summed(m, round.others, p, q)
    return chance_by_scores(round.others, binary, (m, m), (p, p), p - q)


@kernel
def _is_rare_at_all_levels(round: ClosingRound, m: float, epsilon: float) -> bool:
    """Whether a best arm is outranked rarely enough at m pulls each, at any level it may have.

    The range is covered by intervals, each narrowed until its bound is tight enough.
    """
    level, width, chance = max(round.low, epsilon), _WIDEST_CELL, round.share / round.places
    while level <= round.high:
        end = min(level + width, round.high)
        if _at_most(round, m, epsilon, level, end) <= chance:
            if end == round.high:
                break
            level, width = end, 1.25 * width
        elif end - level < _FINEST_CELL or _at_most(round, m, epsilon, end, end) > chance:
            return False
        else:
            width = (end - level) / 3.0
    return True
