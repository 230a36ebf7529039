"""What a careful researcher would write in NumPy: one binomial call and one partition a round.

They make the same choices as the library, except that ties fall as NumPy leaves them, which is
cheaper than breaking them at random. Each returns (arms, pulls, rounds).
"""

import math
from itertools import count

import numpy as np


def _best(values, count):
    if count >= values.size:
        return np.arange(values.size)
    if count == 1:
        return values.argmax(keepdims=True)
    return np.argpartition(values, -count)[-count:]


def _pick(pool, count, rng):
    return pool if count == pool.size else rng.permutation(pool)[:count]


def delta_elimination(means, k, epsilon, delta, rng):
    live, beta, delta_r = None, 1.0, delta / 4
    best, estimates = np.empty(0, dtype=np.intp), np.empty(0)
    spent = rounds = 0
    while True:
        m = math.ceil(beta * 8 / epsilon**2 * math.log(k / delta_r))
        sums = rng.binomial(m, means)
        picks = min(k, means.size)
        pool = _best(sums, max(1, math.ceil((delta_r / k) ** beta * means.size / 2)) + picks - 1)
        picked = _pick(pool, picks, rng)
        best = np.concatenate([best, picked if live is None else live[picked]])
        estimates = np.concatenate([estimates, rng.binomial(m, means[picked]) / m])
        spent, rounds = spent + m * (means.size + picks), rounds + 2
        top = _best(estimates, k)
        best, estimates = best[top], estimates[top]
        sums[picked] = -1
        survivors = np.flatnonzero(sums >= (estimates.min() + epsilon / 2) * m)
        if survivors.size == 0:
            return best, spent, rounds
        few = survivors.size <= 2 * delta / k * means.size
        beta *= means.size / survivors.size / (2 if few else 1)
        live = survivors if live is None else live[survivors]
        means, delta_r = means[survivors], delta_r / 2


def two_round_elimination(means, k, epsilon, delta, rng):
    q, x = 57 / epsilon**2, means.size
    for _ in range(2):
        x = math.log(x, k / delta) if x > 1 else x
    beta = 1 + max(1, x)
    m = math.ceil(beta * q * math.log(4 * k / delta))
    sums = rng.binomial(m, means)
    share = (delta / 4 / k) ** beta * means.size
    kept = _best(sums, max(1, math.ceil(2 * share)) + k - 1)
    picked = _pick(_best(sums[kept], max(1, math.ceil(share / 2)) + k - 1), k, rng)
    beta *= means.size / (2 * max(kept.size - k, 1))
    pulls = np.full(kept.size, math.ceil(q * beta * math.log(8 * k / delta)))
    pulls[picked] = math.ceil(q * math.log(4 * k / delta))
    estimates = rng.binomial(pulls, means[kept]) / pulls
    return kept[_best(estimates, k)], m * means.size + int(pulls.sum()), 2


def median_elimination(means, epsilon, delta, rng):
    live, e, d = np.arange(means.size), epsilon / 4, delta / 2
    spent = rounds = 0
    while live.size > 1:
        m = math.ceil(4 / e**2 * math.log(3 / d))
        spent, rounds = spent + m * live.size, rounds + 1
        live = live[_best(rng.binomial(m, means[live]), (live.size + 1) // 2)]
        e, d = e * 0.75, d / 2
    return live, spent, rounds


def exponential_gap(means, delta, rng):
    live, r = np.arange(means.size), 0
    spent = rounds = 0
    while live.size > 1:
        r += 1
        e, d = 2.0**-r / 4, delta / (50 * r**3)
        m = math.ceil(2 / e**2 * math.log(2 / d))
        sums = rng.binomial(m, means)
        (leader,), pulls, more = delta_elimination(means, 1, e / 2, d, rng)
        spent, rounds = spent + m * live.size + pulls, rounds + 1 + more
        survivors = np.flatnonzero(sums >= sums[leader] - e * m)
        live, means = live[survivors], means[survivors]
    return live, spent, rounds


def lil_ucb(means, delta, most_pulls, rng):
    a = 0.01
    d = (math.sqrt(1 + delta) - 1) ** 2 / (4 * (2 + a) / a / math.log1p(a) ** (1 + a))

    def bonus(pulls):
        level = math.log(math.log((1 + a) * pulls + 2) / d)
        return 2 * (1 + math.sqrt(a)) * math.sqrt((1 + a) * level / (2 * pulls))

    first = rng.binomial(1, means)
    indices, sums, counts = first + bonus(1), first.tolist(), [1] * means.size
    chances, spent = means.tolist(), means.size
    for coin in rng.random(most_pulls - spent).tolist():
        arm = int(indices.argmax())
        sums[arm] += coin < chances[arm]
        counts[arm] += 1
        spent += 1
        indices[arm] = sums[arm] / counts[arm] + bonus(counts[arm])
        if counts[arm] >= 1 + 9 * (spent - counts[arm]):
            break
    return np.argmax(counts, keepdims=True), spent, spent


def ucb_e_in_full(means, budget, a, trials, rng):
    """Vectorised over trials, with every index computed at every step, as the rule states it."""
    n = means.size
    sums, counts = (rng.random((trials, n)) < means).astype(float), np.ones((trials, n))
    rows = np.arange(trials) * n
    for _ in range(budget - n):
        arms = (sums / counts + np.sqrt(a / counts)).argmax(axis=1)
        sums.ravel()[rows + arms] += rng.random(trials) < means[arms]
        counts.ravel()[rows + arms] += 1
    return (sums / counts).argmax(axis=1)


def ucb_e(means, budget, a, trials, rng):
    """Vectorised over trials. Only the pulled arm's index changes, so only that is computed."""
    n = means.size
    sums = (rng.random((trials, n)) < means).astype(float).ravel()
    counts, rows = np.ones(trials * n), np.arange(trials) * n
    indices = (sums + math.sqrt(a)).reshape(trials, n)
    for _ in range(budget - n):
        arms = indices.argmax(axis=1)
        at = rows + arms
        sums[at] = total = sums[at] + (rng.random(trials) < means[arms])
        counts[at] = pulls = counts[at] + 1
        indices.ravel()[at] = total / pulls + np.sqrt(a / pulls)
    return (sums / counts).reshape(trials, n).argmax(axis=1)


def successive_elimination(means, epsilon, delta, rng):
    """The manual's `play`, and its rule in rounds, as a plain loop."""
    n = means.size
    live, sums, pulls, spent = np.arange(n), np.zeros(n), 0, 0
    for r in count(1):
        sums[live] += rng.binomial(2**r, means[live])
        pulls, spent = pulls + 2**r, spent + 2**r * live.size
        radius = np.sqrt(np.log(4 * n * r**2 / delta) / (2 * pulls))
        live = live[sums[live] >= sums[live].max() - 2 * radius * pulls]
        if live.size == 1 or 2 * radius <= epsilon:
            break
    return live[_best(sums[live], 1)], spent, r


def sequential_halving(draw, n, budget, rng):
    """`draw(rng, pulls, arms)` gives the arms' sums."""
    live, rounds, spent = np.arange(n), (n - 1).bit_length(), 0
    for r in range(1, rounds + 1):
        pulls, size = budget // rounds // live.size, math.ceil(n ** (1 - r / rounds) * (1 - 1e-14))
        spent, live = spent + pulls * live.size, live[_best(draw(rng, pulls, live), size)]
    return live, spent, rounds


def multinomial_draws(values, chances):
    return lambda rng, pulls, arms: rng.multinomial(pulls, chances[arms]) @ values


def chained_draws(values, chances):
    """For three values."""
    first, second = chances[:, 0].copy(), chances[:, 1] / (chances[:, 1] + chances[:, 2])

    def draw(rng, pulls, arms):
        one = rng.binomial(pulls, first[arms])
        two = rng.binomial(pulls - one, second[arms])
        return one * (values[0] - values[2]) + two * (values[1] - values[2])

    return draw


class GaussianGenerator:
    """Stands in for a generator in the baselines above, to give normal sums with an sd of 1/2."""

    def __init__(self, rng):
        self.permutation, self._normal = rng.permutation, rng.standard_normal

    def binomial(self, pulls, means):
        return pulls * means + math.sqrt(pulls) / 2 * self._normal(means.size)


def redrawn_means(family, n, rng):
    if family == "uniform":
        return rng.random(n)
    means = rng.normal(0.5, 0.2, n + n // 20 + 50)  # Enough that n of them are inside [0, 1].
    return means[(means >= 0) & (means <= 1)][:n]
