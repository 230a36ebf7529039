"""`lower_bound`: the fewest pulls, on average, that any algorithm needs to find the best arms."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbandit import checks
from fastbandit.arms.base import Arms, info_of
from fastbandit.arms.bernoulli import Bernoulli
from fastbandit.arms.gaussian import Gaussian
from fastbandit.contract import guarantees
from fastbandit.kernels.runtime.compiler import load_module
from fastbandit.kernels.runtime.types import Floats
from fastbandit.kernels.statistics.optimal_shares import MEANS, PRICES, SDS, fill_parts, find_pulls
from fastbandit.reporting.text import rounded
from fastbandit.statistics.rewards import SubGaussian

_MOST_ARMS_IN_PASSING = 20_000  # Beyond this, the bound would delay a command that only shows it.
_MOST_ARMS_SOLVED = 40  # For k > 1. Beyond this, T* is bracketed.
_EDGE = 1e-12  # Keeps means off 0 and 1, so that every divergence is finite.
_LEAST_PRICE = 1e-6


@dataclass(frozen=True, eq=False)
class LowerBound:
    """A lower bound on the mean pulls that finding the best arms takes, from `lower_bound`."""

    time: float
    """The characteristic time T* in the lower bound on pulls. Unless `exact`, it is at most T*."""
    weights: Floats
    """(n,) the optimal allocation w*: the share of the pulls that each arm should get."""
    pulls: float
    """A lower bound on any algorithm's mean pulls. At epsilon = 0, T* × kl(delta, 1 - delta)."""
    time_at_most: float
    """An upper bound on the characteristic time T*. It equals `time` if that is exact."""
    asymptotic: bool
    """Whether the characteristic time bounds the pulls only as delta goes to 0, as for epsilon > 0.

    `pulls` is then a separate bound, which holds at any delta but is often far too low.
    """

    @property
    def exact(self) -> bool:
        """Whether `time` is the characteristic time T* itself, and not only a bound on T*."""
        return self.time == self.time_at_most

    def __str__(self) -> str:
        text = f"{rounded(self.pulls)} pulls on average, for any algorithm"
        if not self.exact:
            return f"{text} (T* is between {rounded(self.time)} and {rounded(self.time_at_most)})"
        return text + f" (T* is {rounded(self.time)} as delta goes to 0)" * self.asymptotic


def evidence_needed(delta: float) -> float:
    """The Bernoulli KL divergence kl(delta, 1 - delta), a factor of the lower bound on pulls."""
    return (1 - 2 * delta) * math.log((1 - delta) / delta)


def lower_bound(
    arms: Arms, k: int = 1, epsilon: float = 0.0, delta: float = 0.1, *, minimize: bool = False
) -> LowerBound:
    """The fewest pulls, on average, that any algorithm needs to find the best k of these arms.

    The bound holds for algorithms that err with a probability of at most delta, whatever the means.

    Args:
        arms: `Bernoulli` or `Gaussian` arms.
        k: How many arms to choose.
        epsilon: How far a chosen mean may fall short, in the rewards' units.
        delta: The largest probability of a wrong answer, at most 1/2.
        minimize: Whether the lowest means are the best.

    Returns:
        A `LowerBound`, with the pulls, the characteristic time T* and the optimal allocation w*.

    Raises:
        TypeError: The arms are of another kind.
        ValueError: An argument is out of range, or epsilon is 0 and the means tie at rank k.

    >>> import fastbandit as fb
    >>> bound = lower_bound(fb.Bernoulli([0.5, 0.45, 0.43, 0.4]), delta=0.1)
    >>> round(bound.time), bound.weights.round(2).tolist(), round(bound.pulls)
    (990, [0.42, 0.39, 0.14, 0.06], 1740)
    """
    info = info_of(arms)
    n, rewards = info.n, info.rewards.directed(minimize)
    if not isinstance(arms, Bernoulli | Gaussian):
        raise TypeError(
            f"the lower bound is known for Bernoulli and Gaussian arms, not for {arms!r}"
        )
    k, delta = checks.whole("k", k, 1, n), guarantees.checked_delta(delta)
    if epsilon := checks.real("epsilon", epsilon, 0, ends="[)"):
        rewards.check_difference("epsilon", epsilon)
    if k == n:
        return LowerBound(0.0, np.full(n, 1 / n), 0.0, 0.0, asymptotic=False)

    means = arms.means
    order = (means if rewards.minimize else -means).argsort(kind="stable")
    means = means[order]
    if means[k - 1] == means[k] and not epsilon:
        raise ValueError(
            f"the means at ranks {k} and {k + 1} are both {means[k]:g}, so no number "
            "of pulls can tell them apart; give an epsilon above 0"
        )
    if isinstance(rewards, SubGaussian):  # In units of the largest sd, nothing overflows.
        unit = rewards.span / 2
        sds = rewards.sd[order] / unit if rewards.sd.size > 1 else rewards.sd / unit
        problem = _Problem((means - means[k]) / (rewards.sign * unit), sds, epsilon / unit, k)
    else:
        problem = _Problem(1 - means if rewards.minimize else means, None, epsilon, k)
    pulls, at_most = problem.solve()
    time = float(np.add.reduce(pulls))
    weights = np.empty(n)
    weights[order] = pulls / time
    at_most, at_any_delta = max(at_most, time), time
    if epsilon:
        at_any_delta = problem.time_to_rule_out()
        time = time if k == 1 else at_any_delta  # Other answers may be cheaper than the top k.
    return LowerBound(time, weights, at_any_delta * evidence_needed(delta), at_most, epsilon > 0)


def bound_if_any(
    arms: Arms, k: int, epsilon: float, delta: object, minimize: bool
) -> LowerBound | None:
    """The lower bound on pulls to print beside a simulation, or None if unknown, loose or slow."""
    if epsilon or not isinstance(delta, float) or not k < len(arms) <= _MOST_ARMS_IN_PASSING:
        return None
    try:
        return lower_bound(arms, k, epsilon, delta, minimize=minimize)
    except (TypeError, ValueError):  # Other kinds of arms, and ties.
        return None


class _Problem(NamedTuple):
    """Computes T*, the constant in Garivier and Kaufmann's (2016) lower bound on pulls.

    The cost of a pair of arms is the least sum of pulls × KL divergence that would reverse their
    order. T* is the least total of pulls that gives each pair across the top k a cost of 1 or more.
    """

    means: Floats
    """In descending order. All other arrays here have the arms in that order too."""
    sds: Floats | None
    """None for Bernoulli arms."""
    epsilon: float
    k: int

    def table(self) -> Floats:
        """The arms' means and sds, as the working array of the optimal-allocation solver."""
        table = np.empty((PRICES + 1, self.means.size))
        table.fill(1.0)  # On few arms this is quicker than np.ones.
        if self.sds is None:
            table[MEANS] = np.minimum(np.maximum(self.means, _EDGE), 1 - _EDGE)
        else:
            table[MEANS], table[SDS] = self.means, self.sds
        return table

    def pulls_to_certify(self, arm: int, table: Floats) -> Floats:
        """The fewest pulls of each arm to show `arm` beats every other, with KL evidence of 1."""
        pulls = np.empty(table.shape[1])
        find_pulls(table, self.sds is not None, self.epsilon, arm, pulls)
        return pulls

    def divergences(self, levels: Floats | float) -> Floats:
        """The KL divergence of each arm's rewards from the same family's with the mean `levels`."""
        if self.sds is not None:
            return ((self.means - levels) / self.sds) ** 2 / 2
        p, q = self.table()[MEANS], np.clip(levels, _EDGE / 1000, 1 - _EDGE / 1000)
        divergence: Floats = p * np.log1p((p - q) / q) + (1 - p) * np.log1p((q - p) / (1 - q))
        return divergence

    def mirrored(self) -> "_Problem":
        """The same arms with their rewards reflected, so that the worst arm becomes the best."""
        if self.sds is None:
            return self._replace(means=1 - self.means[::-1])
        return self._replace(means=-self.means[::-1], sds=self.sds[::-1])

    def solve(self) -> tuple[Floats, float]:
        """Bracket the characteristic time T*, the constant in the lower bound on pulls.

        Returns each arm's pulls, whose total is at most T*, and an upper bound on T*. They agree
        unless k > 1 and arms are many. At epsilon = 0, the k-th mean must differ from the next.
        """
        n, k = self.means.size, self.k
        if k == 1:
            pulls = self._for_the_cheapest_answer()
        elif k == n - 1:
            mirrored = self.mirrored()
            pulls = mirrored.pulls_to_certify(0, mirrored.table())[::-1]
        elif n <= _MOST_ARMS_SOLVED:
            pulls = self._for_all_pairs()
        else:
            pulls = self._against_the_edges()
            return pulls, float(self._enough_pulls().sum())
        return pulls, float(np.add.reduce(pulls))

    def time_to_rule_out(self) -> float:
        """For epsilon > 0, the constant in a lower bound on mean pulls that holds at any delta.

        If an arm's mean were raised to more than epsilon above the best, it would have to be
        chosen. So an arm too far behind to be chosen needs enough pulls to tell those cases apart.
        """
        means, raised = self.means, self.means[0] + self.epsilon
        if self.sds is None and raised >= 1:
            return 0.0
        too_far_behind = means < means[self.k - 1] - self.epsilon * (1 + _EDGE)
        return float((1 / self.divergences(raised)[too_far_behind]).sum())

    def _for_the_cheapest_answer(self) -> Floats:
        """The optimal allocation when any one arm within epsilon of the best will do.

        See Degenne and Koolen (2019). If arms differ only in means, the best is the cheapest.
        """
        (means, sds, epsilon, _), best = self, self.pulls_to_certify(0, self.table())
        if epsilon and sds is not None and sds.min() < sds.max():
            for arm in np.flatnonzero(means - means[0] + epsilon > 0)[1:].tolist():
                least = 2 * np.delete(sds / (means[arm] - means + epsilon), arm) ** 2
                if least.sum() < best.sum():
                    best = min(best, self.pulls_to_certify(arm, self.table()), key=np.sum)
        return best

    def _enough_pulls(self) -> Floats:
        """An allocation that suffices, by testing arms singly. Its total is at least T*."""
        means, sds, epsilon, k = self
        low, high = means[k] - epsilon, means[k - 1]
        if sds is None:
            low, high = max(low, 0), min(high, 1 - epsilon)
        with np.errstate(divide="ignore"):
            return 1 / self.divergences((low + high) / 2 + epsilon * (np.arange(means.size) >= k))

    def _against_the_edges(self) -> Floats:
        """Bound the characteristic time below, using only pairs with the arm ranked k or k + 1.

        Returns each arm's pulls. Each of those two arms is compared with the whole other side. The
        two subproblems split the cost of their shared pulls. Any split is valid; the best is found.
        """
        n, k, minimize = self.means.size, self.k, load_module("scipy.optimize").minimize
        below = np.ascontiguousarray(self.table()[:, k - 1 :])
        above = np.ascontiguousarray(self.mirrored().table()[:, n - k - 1 :])

        def priced(split: Floats) -> tuple[Floats, Floats]:
            below[PRICES, :2], above[PRICES, :2] = split, 1 - split[::-1]
            low, high = self.pulls_to_certify(0, below), self.pulls_to_certify(0, above)[::-1]
            shared = split * low[:2] + (1 - split) * high[-2:]
            return np.concatenate([high[:-2], shared, low[2:]]), low[:2] - high[-2:]

        def loss(split: Floats) -> tuple[float, Floats]:
            pulls, slopes = priced(split)
            return -np.log(pulls.sum()), -slopes / pulls.sum()

        bounds = [(_LEAST_PRICE, 1 - _LEAST_PRICE)] * 2
        found = minimize(loss, np.full(2, 0.5), jac=True, bounds=bounds, options={"ftol": 1e-7})
        return priced(found.x)[0]

    def _for_all_pairs(self) -> Floats:
        """The optimal allocation for k > 1, by convex optimisation over all pairs."""
        minimize, start = load_module("scipy.optimize").minimize, self._enough_pulls()
        n, table, scale = start.size, self.table(), start.sum()
        pairs = np.array([side.ravel() for side in np.meshgrid(*np.split(np.arange(n), [self.k]))])

        def parts(logs: Floats) -> Floats:
            out, pulls = np.empty(pairs.shape), scale * np.exp(logs)
            fill_parts(table, self.sds is not None, self.epsilon, pairs, pulls, out)
            return out

        def log_costs(logs: Floats) -> Floats:
            costs: Floats = np.log(parts(logs).sum(axis=0))
            return costs

        def slopes(logs: Floats) -> Floats:
            both, matrix = parts(logs), np.zeros((pairs.shape[1], n))
            matrix[np.arange(len(matrix)), pairs] = both / both.sum(axis=0)
            return matrix

        found = minimize(
            lambda logs: np.exp(logs).sum(), np.log(start / scale), jac=np.exp, method="SLSQP",
            bounds=[(-40, 1)] * n, options={"ftol": 1e-12, "maxiter": 500},
            constraints={"type": "ineq", "fun": log_costs, "jac": slopes},
        )  # fmt: skip
        pulls: Floats = scale * np.exp(found.x) / parts(found.x).sum(axis=0).min()
        return pulls
