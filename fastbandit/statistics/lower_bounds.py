"""The characteristic time T* of Garivier and Kaufmann (2016), for any k and epsilon.

T* is the least total of pulls N at which every pair across the top k has a cost of at least 1.
All arrays here have the arms in falling order of their means.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import load_module
from fastbandit.kernels.runtime.types import Array, Floats

_MOST_ARMS_SOLVED = 40  # For k > 1. Beyond this, T* is bracketed.
_EDGE = 1e-12  # Keeps means off 0 and 1, so that every root lies inside its bracket.
_GOLDEN = (math.sqrt(5) - 1) / 2


class Pairs(ABC):
    """The costs of pairs of arms, given by their places, with the better arm first."""

    means: Floats
    epsilon: float

    @abstractmethod
    def parts(self, a: Array, b: Array, ratios: Floats) -> tuple[Floats, Floats]:
        """What each pull of a and of b adds to their cost, when b has `ratios` times a's pulls."""

    @abstractmethod
    def needed(self, a: int, pulls: float, b: Array) -> Floats:
        """The pulls that give each b a cost of 1 against a's `pulls`. They may be infinite."""

    @abstractmethod
    def divergences(self, levels: Floats) -> Floats:
        """Each arm's divergence from its level."""

    @abstractmethod
    def mirrored(self) -> "Pairs":
        """The same arms upside down, so that the last comes first."""


class GaussianPairs(Pairs):
    """Everything has a closed form."""

    def __init__(self, means: Floats, variances: Floats, epsilon: float) -> None:
        self.means, self.variances, self.epsilon = means, variances, epsilon

    def parts(self, a: Array, b: Array, ratios: Floats) -> tuple[Floats, Floats]:
        """See `Pairs`."""
        v_a, v_b = self.variances[a], self.variances[b]
        scale = ((self.means[a] - self.means[b] + self.epsilon) / (v_b + ratios * v_a)) ** 2 / 2
        return scale * ratios**2 * v_a, scale * v_b

    def needed(self, a: int, pulls: float, b: Array) -> Floats:
        """See `Pairs`."""
        room = (self.means[a] - self.means[b] + self.epsilon) ** 2 / 2 - self.variances[a] / pulls
        return np.where(room > 0, self.variances[b] / room, np.inf)

    def divergences(self, levels: Floats) -> Floats:
        """See `Pairs`."""
        return (self.means - levels) ** 2 / (2 * self.variances)

    def mirrored(self) -> Pairs:
        """See `Pairs`."""
        return GaussianPairs(-self.means[::-1], self.variances[::-1], self.epsilon)


def _kl(p: Floats, q: Floats) -> Floats:
    divergence: Floats = p * np.log1p((p - q) / q) + (1 - p) * np.log1p((q - p) / (1 - q))
    return divergence


class BernoulliPairs(Pairs):
    """Everything is a function of x, the mean of a at which a pair's cost is least."""

    def __init__(self, means: Floats, epsilon: float) -> None:
        self.means, self.epsilon = np.clip(means, _EDGE, 1 - _EDGE), epsilon

    def _bracket(self, p_a: Floats, p_b: Floats) -> tuple[Floats, Floats]:
        room = _EDGE / 1000
        return np.maximum(p_b - self.epsilon, room), np.minimum(p_a, 1 - self.epsilon - room)

    def _ratio(self, x: Floats, p_a: Floats, p_b: Floats) -> tuple[Floats, Floats]:
        """The ratio of pulls for which x is the cheapest, and the slope of its logarithm."""
        y = x + self.epsilon
        ratio = (p_a - x) * y * (1 - y) / ((y - p_b) * x * (1 - x))
        return ratio, 1 / (x - p_a) + 1 / (p_b - y) + 1 / y - 1 / (1 - y) - 1 / x + 1 / (1 - x)

    def parts(self, a: Array, b: Array, ratios: Floats) -> tuple[Floats, Floats]:
        """See `Pairs`."""
        p_a, p_b = self.means[a], self.means[b]

        def excess(x: Floats) -> tuple[Floats, Floats]:
            ratio, slope = self._ratio(x, p_a, p_b)
            return np.log(ratio / ratios), slope

        x = _falling_root(excess, *self._bracket(p_a, p_b))
        return _kl(p_a, x), _kl(p_b, x + self.epsilon)

    def needed(self, a: int, pulls: float, b: Array) -> Floats:
        """See `Pairs`."""
        p_a, p_b = np.full(b.size, self.means[a]), self.means[b]
        low, high = self._bracket(p_a, p_b)
        possible = (p_b < self.epsilon) | (pulls * _kl(p_a, low) > 1)
        free = pulls * _kl(p_a, high) >= 1
        needed, open_ = np.where(possible, 0.0, np.inf), possible & ~free
        p_a, p_b = p_a[open_], p_b[open_]

        def excess(x: Floats) -> tuple[Floats, Floats]:
            ratio, slope = self._ratio(x, p_a, p_b)
            part = ratio * _kl(p_b, x + self.epsilon)
            return _kl(p_a, x) + part - 1 / pulls, slope * part

        x = _falling_root(excess, low[open_], high[open_])
        needed[open_] = np.maximum(1 - pulls * _kl(p_a, x), 0) / _kl(p_b, x + self.epsilon)
        return needed

    def divergences(self, levels: Floats) -> Floats:
        """See `Pairs`."""
        return _kl(self.means, np.clip(levels, _EDGE / 1000, 1 - _EDGE / 1000))

    def mirrored(self) -> Pairs:
        """See `Pairs`."""
        return BernoulliPairs(1 - self.means[::-1], self.epsilon)


def _falling_root(
    function: Callable[[Floats], tuple[Floats, Floats]], low: Floats, high: Floats
) -> Floats:
    """Newton's method on values and slopes, which bisects wherever it would leave the bracket."""
    x, close = (low + high) / 2, 1e-11 * (high - low) + 4e-16 * high
    for _ in range(100):
        value, slope = function(x)
        low, high = np.where(value > 0, x, low), np.where(value > 0, high, x)
        stepped = x - value / slope
        x, before = np.where((low <= stepped) & (stepped <= high), stepped, (low + high) / 2), x
        if (np.abs(x - before) <= close).all():
            break
    return x


def _least_at(function: Callable[[float], float], most: float, tolerance: float) -> float:
    """Where a convex function of pulls is least. It may be infinite for too few of them."""
    low, high = math.log(most) - 50, math.log(most)
    left, right = high - _GOLDEN * (high - low), low + _GOLDEN * (high - low)
    at_left, at_right = function(math.exp(left)), function(math.exp(right))
    while high - low > tolerance:
        if at_left < at_right:
            high, right, at_right = right, left, at_left
            left = high - _GOLDEN * (high - low)
            at_left = function(math.exp(left))
        else:
            low, left, at_left = left, right, at_right
            right = low + _GOLDEN * (high - low)
            at_right = function(math.exp(right))
    return math.exp(right)


class Solution(NamedTuple):
    """Pulls whose total is T*, or is at most T*, and a total that is at least T*."""

    pulls: Floats
    at_most: float


def solve(pairs: Pairs, k: int) -> Solution:
    """The means at rank k must differ, unless epsilon > 0."""
    if k == 1 and pairs.epsilon and isinstance(pairs, GaussianPairs):
        return _cheapest_answer(pairs)
    return _certifying_the_first(pairs, k)


def time_to_rule_out(pairs: Pairs, k: int) -> float:
    """A bound that holds at any delta, for epsilon > 0.

    Raised to more than epsilon above the best, an arm would have to be chosen. So one that is too
    far behind to be chosen needs the pulls that tell those two cases apart.
    """
    means, raised = pairs.means, pairs.means[0] + pairs.epsilon
    if isinstance(pairs, BernoulliPairs) and raised >= 1:
        return 0.0
    too_far_behind = means < means[k - 1] - pairs.epsilon * (1 + _EDGE)
    return float((1 / pairs.divergences(np.full(means.size, raised))[too_far_behind]).sum())


def _cheapest_answer(pairs: GaussianPairs) -> Solution:
    """Any arm within epsilon of the best will do (Degenne and Koolen, 2019).

    Where all arms have one law but for their means, the best is the cheapest to certify.
    """
    means, sds, best = pairs.means, np.sqrt(pairs.variances), _certifying_the_first(pairs, 1)
    good = np.flatnonzero(means > means[0] - pairs.epsilon)
    for arm in good[1:] if sds.min() < sds.max() else ():
        order = np.concatenate([[arm], np.delete(np.arange(means.size), arm)])
        leads = means[arm] - means[order[1:]] + pairs.epsilon
        if 2 * (sds[order[1:]] ** 2 / leads**2).sum() < best.at_most:  # It needs more than that.
            reordered = GaussianPairs(means[order], pairs.variances[order], pairs.epsilon)
            pulls, total = _certifying_the_first(reordered, 1)
            best = Solution(pulls[np.argsort(order)], total) if total < best.at_most else best
    return best


def _certifying_the_first(pairs: Pairs, k: int) -> Solution:
    n = pairs.means.size
    if 1 < k == n - 1:
        pulls, at_most = _certifying_the_first(pairs.mirrored(), 1)
        return Solution(pulls[::-1], at_most)
    with np.errstate(all="ignore"):
        enough = _enough_pulls(pairs, k)
        if k > 1 and n > _MOST_ARMS_SOLVED:
            return Solution(_against_the_edges(pairs, k, enough.sum(), 1e-4), float(enough.sum()))
        pulls = (
            _against_the_edges(pairs, k, enough.sum(), 1e-8)
            if k == 1
            else _all_pairs(pairs, k, enough)
        )
    return Solution(pulls, float(pulls.sum()))


def _enough_pulls(pairs: Pairs, k: int) -> Floats:
    """Pulls that give each arm a cost of 1 by itself, against one level between the two sides."""
    means, epsilon = pairs.means, pairs.epsilon
    low, high = means[k] - epsilon, means[k - 1]
    if isinstance(pairs, BernoulliPairs):
        low, high = max(low, 0), min(high, 1 - epsilon)
    return 1 / pairs.divergences((low + high) / 2 + epsilon * (np.arange(means.size) >= k))


def _against_the_edges(pairs: Pairs, k: int, most: float, tolerance: float) -> Floats:
    """The least pulls for the pairs that have the k-th arm or the next. For k = 1, all do."""
    n, mirrored = pairs.means.size, pairs.mirrored()

    def top_side(next_pulls: float) -> Floats:
        above = mirrored.needed(n - 1 - k, next_pulls, np.arange(n - 1, n - k, -1))
        return np.append(above, next_pulls)

    least_next = _least_at(lambda pulls: top_side(pulls).sum(), most, tolerance) if k > 1 else 0.0

    def everyone(kth_pulls: float) -> Floats:
        below = pairs.needed(k - 1, kth_pulls, np.arange(k, n))
        top = top_side(max(below[0], least_next)) if k > 1 and below[0] < np.inf else below[:1]
        return np.concatenate([top[:-1], [kth_pulls], top[-1:], below[1:]])

    return everyone(_least_at(lambda pulls: everyone(pulls).sum(), most, tolerance))


def _all_pairs(pairs: Pairs, k: int, start: Floats) -> Floats:
    """The convex problem itself, in the logarithms of the pulls."""
    minimize = load_module("scipy.optimize").minimize
    n = start.size
    a, b = (side.ravel() for side in np.meshgrid(np.arange(k), np.arange(k, n)))
    rows, scale = np.arange(a.size), start.sum()

    def shares(logs: Floats) -> tuple[Floats, Floats]:
        part, other = pairs.parts(a, b, np.exp(logs[b] - logs[a]))
        return scale * np.exp(logs[a]) * part, scale * np.exp(logs[b]) * other

    def log_costs(logs: Floats) -> Floats:
        costs: Floats = np.log(np.add(*shares(logs)))
        return costs

    def slopes(logs: Floats) -> Floats:
        (part, other), matrix = shares(logs), np.zeros((a.size, n))
        matrix[rows, a], matrix[rows, b] = part / (part + other), other / (part + other)
        return matrix

    found = minimize(
        lambda logs: np.exp(logs).sum(), np.log(start / scale), jac=np.exp, method="SLSQP",
        bounds=[(-40, 1)] * n, options={"ftol": 1e-12, "maxiter": 500},
        constraints={"type": "ineq", "fun": log_costs, "jac": slopes},
    )  # fmt: skip
    pulls: Floats = scale * np.exp(found.x) / np.add(*shares(found.x)).min()
    return pulls
