"""Slow, obvious versions of the field's standard methods. They import nothing from the library.

Each takes the means and a generator, and returns (arms, pulls, rounds). With an `sd` the arms are
Gaussian. Thresholds are the customary ones.
"""

import math

import numpy as np
from scipy import optimize


class Bandit:
    def __init__(self, means, rng, sd, delta=None):
        self.true, self.rng, self.sd, self.delta, self.n = means, rng, sd, delta, len(means)
        self.arms, self.rounds = range(self.n), 0
        self.sums, self.counts = [0.0] * self.n, [0] * self.n

    def pull(self, *arms):
        for arm in arms:
            mean = self.true[arm]
            self.sums[arm] += (
                self.rng.normal(mean, self.sd) if self.sd else self.rng.random() < mean
            )
            self.counts[arm] += 1
        self.rounds += 1

    @property
    def t(self):
        return sum(self.counts)

    @property
    def level(self):
        return math.log((1 + math.log(self.t)) / self.delta)

    def mean(self, arm):
        return self.sums[arm] / self.counts[arm]

    def ranked(self, key, arms=None):
        return sorted(arms or self.arms, key=lambda arm: (-key(arm), self.rng.random()))

    def kl(self, p, q):
        if self.sd:
            return (p - q) ** 2 / (2 * self.sd**2)
        return sum(a * math.log(a / max(b, 1e-300)) for a, b in [(p, q), (1 - p, 1 - q)] if a > 0)

    def parts(self, a, b):
        (n_a, m_a), (n_b, m_b) = ((self.counts[arm], self.mean(arm)) for arm in (a, b))
        x = (n_a * m_a + n_b * m_b) / (n_a + n_b)
        return (n_a * self.kl(m_a, x), n_b * self.kl(m_b, x)) if m_a > m_b else (0, 0)

    def cost(self, a, b):
        return sum(self.parts(a, b))

    def glr(self, k):
        order = self.ranked(self.mean)
        return min(self.cost(a, b) for a in order[:k] for b in order[k:])

    def bound(self, arm, side):
        mean, each = self.mean(arm), self.level / self.counts[arm]
        if self.sd:
            return mean + side * self.sd * math.sqrt(2 * each)
        end = float(side > 0)
        if self.kl(mean, end) <= each:
            return end
        return optimize.brentq(lambda q: self.kl(mean, q) - each, mean, end)

    def answer(self, k):
        return self.ranked(self.mean)[:k], self.t, self.rounds


def optimal_shares(bandit):
    best, *others = bandit.ranked(bandit.mean)
    top = bandit.mean(best)

    def parts(arm, x):
        c = (top + x * bandit.mean(arm)) / (1 + x)
        return bandit.kl(top, c), bandit.kl(bandit.mean(arm), c)

    def ratio(arm, y):
        return optimize.brentq(lambda x: np.dot(parts(arm, x), [1, x]) - y, 1e-12, 1e6, rtol=1e-6)

    def excess(x):  # The runner-up's ratio sets the level for all.
        ratios = {arm: ratio(arm, np.dot(parts(others[0], x), [1, x])) for arm in others[1:]}
        ratios[others[0]] = x
        return sum(np.divide(*parts(*pair)) for pair in ratios.items()) - 1, ratios

    ratios = excess(optimize.brentq(lambda x: excess(x)[0], 0.01, 100, rtol=1e-6))[1] | {best: 1}
    return [ratios[arm] / sum(ratios.values()) for arm in bandit.arms]


def track_and_stop(means, rng, sd, delta):
    bandit = Bandit(means, rng, sd, delta)
    bandit.pull(*bandit.arms)
    while (glr := bandit.glr(1)) <= bandit.level:
        if glr == 0:
            bandit.pull(bandit.ranked(bandit.mean)[0])
        elif min(bandit.counts) <= math.sqrt(bandit.t) - bandit.n / 2:
            bandit.pull(bandit.ranked(lambda arm: -bandit.counts[arm])[0])
        else:
            owed = np.round(bandit.t * np.array(optimal_shares(bandit)) - bandit.counts, 4)
            bandit.pull(bandit.ranked(owed.__getitem__)[0])
    return bandit.answer(1)


def top_two(means, rng, sd, delta, k, leader):
    bandit = Bandit(means, rng, sd, delta)
    bandit.pull(*bandit.arms)
    turns, pulled = [0] * bandit.n, [0] * bandit.n

    def index(arm):
        n, mean = bandit.counts[arm], bandit.mean(arm)
        if leader == "thompson":
            return rng.normal(mean, sd / n**0.5) if sd else rng.beta(1 + n * mean, 1 + n - n * mean)
        return mean + (leader == "ucb") * (sd or 0.5) * math.sqrt(5.28 * math.log(bandit.t) / n)

    def closeness(a, b):
        bonus = math.log(bandit.counts[a] * bandit.counts[b]) if leader == "empirical" else 0
        return -bandit.cost(a, b) - bonus

    while bandit.glr(k) <= bandit.level:
        order = bandit.ranked(index)
        rivals = {a: bandit.ranked(lambda b, a=a: closeness(a, b), order[k:])[0] for a in order[:k]}
        a, b = bandit.ranked(lambda pair: closeness(*pair), rivals.items())[0]
        if k > 1:
            own, other = (
                bandit.parts(a, b) if bandit.cost(a, b) else (bandit.counts[b], bandit.counts[a])
            )
            first = rng.random() < own / (own + other)
        elif leader == "ucb":
            turns[a] += 1
            first = pulled[a] <= turns[a] / 2
            pulled[a] += first
        else:
            first = rng.random() < 0.5
        bandit.pull(a if first else b)
    return bandit.answer(k)


def kl_lucb(means, rng, sd, delta, k, epsilon):
    bandit = Bandit(means, rng, sd, delta)
    bandit.pull(*bandit.arms)
    while True:
        order = bandit.ranked(bandit.mean)
        weak = bandit.ranked(lambda arm: -bandit.bound(arm, -1), order[:k])[0]
        strong = bandit.ranked(lambda arm: bandit.bound(arm, 1), order[k:])[0]
        if bandit.bound(strong, 1) - bandit.bound(weak, -1) < epsilon:
            return bandit.answer(k)
        bandit.pull(weak, strong)


def kl_racing(means, rng, sd, delta, k, epsilon):
    bandit, accepted = Bandit(means, rng, sd, delta), []
    live = list(bandit.arms)
    while 0 < (places := k - len(accepted)) < len(live):
        bandit.pull(*live)
        live = bandit.ranked(bandit.mean, live)
        accept = bandit.bound(live[places], 1) - bandit.bound(live[0], -1)
        reject = bandit.bound(live[-1], 1) - bandit.bound(live[places - 1], -1)
        if accept < epsilon and accept <= reject:
            accepted.append(live.pop(0))
        elif reject < epsilon:
            live.pop()
    return (accepted + live)[:k], bandit.t, bandit.rounds


def ucb_e(means, rng, sd, budget, a):
    bandit = Bandit(means, rng, sd)
    bandit.pull(*bandit.arms)
    width = 2 * sd if sd else 1
    while bandit.t < budget:
        bandit.pull(
            bandit.ranked(lambda i: bandit.mean(i) + width * (a / bandit.counts[i]) ** 0.5)[0]
        )
    return bandit.answer(1)


def uniform_allocation(means, rng, sd, budget, k):
    bandit = Bandit(means, rng, sd)
    bandit.pull(*list(bandit.arms) * (budget // bandit.n))
    return bandit.answer(k)


def successive_rejects(means, rng, sd, budget, k):
    bandit, accepted = Bandit(means, rng, sd), []
    live, harmonic = list(bandit.arms), 0.5 + sum(1 / i for i in range(2, bandit.n + 1))
    while 0 < (places := k - len(accepted)) < len(live):
        more = math.ceil((budget - bandit.n) / (harmonic * len(live))) - bandit.counts[live[0]]
        if more:
            bandit.pull(*live * more)
        live = bandit.ranked(bandit.mean, live)
        m = [bandit.mean(arm) for arm in live]
        if m[0] - m[places] > m[places - 1] - m[-1]:
            accepted.append(live.pop(0))
        else:
            live.pop()
    return (accepted + live)[:k], bandit.t, bandit.rounds
