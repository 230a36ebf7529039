"""Slow, obvious versions of the algorithms, pull by pull. They import nothing from the library."""

import math

from scipy import special


def sweep(arms, pulls, means, rng):
    """(mean, arm) pairs, best first with ties in random order, and the pulls that they took."""
    pulls = math.ceil(pulls)
    if pulls > 10_000:  # Too many to pull one by one.
        scored = [(rng.binomial(pulls, means[arm]) / pulls, arm) for arm in arms]
    else:
        scored = [((rng.random(pulls) < means[arm]).mean(), arm) for arm in arms]
    return ranked(scored, rng), pulls * len(arms)


def ranked(scored, rng):
    return sorted(scored, key=lambda pair: (-pair[0], rng.random()))


def pick(order, share, picks, rng):
    pool = order[: max(1, math.ceil(share * len(order) / 2)) + picks - 1]
    return [pool[i][1] for i in rng.permutation(len(pool))[:picks]]


def delta_elimination(means, rng, k, epsilon, delta, margin):
    live, tested, beta, r, spent = list(range(len(means))), [], 1, 0, 0
    while live:
        r += 1
        delta_r = delta / 2 ** (r + 1)
        pulls = beta * 2 / ((1 - margin) * epsilon) ** 2 * math.log(k / delta_r)
        order, cost = sweep(live, pulls, means, rng)
        picked = pick(order, (delta_r / k) ** beta, min(k, len(live)), rng)
        retested, more = sweep(picked, pulls, means, rng)
        tested, spent = ranked(tested + retested, rng), spent + cost + more
        bar = tested[k - 1][0] + margin * epsilon
        survivors = [arm for mean, arm in order if mean >= bar and arm not in picked]
        if survivors:
            few = len(survivors) <= 2 * delta / k * len(live)
            beta *= len(live) / len(survivors) / (2 if few else 1)
        live = survivors
    return [arm for _, arm in tested[:k]], spent, 2 * r


def round_limited_elimination(means, rng, k, epsilon, delta, rounds):
    x, q = len(means), 57 / epsilon**2
    for _ in range(rounds):
        x = math.log(x, k / delta) if x > 1 else x
    live, aside, beta, r, spent = list(range(len(means))), [], 1 + max(1, x), 1, 0
    while live and r < rounds:
        delta_r = delta / 2 ** (r + 1)
        order, cost = sweep(live, beta * q * math.log(k / delta_r), means, rng)
        picks, share = min(k, len(live)), (delta_r / k) ** beta
        picked = pick(order, share, picks, rng)
        kept = order[: max(1, math.ceil(2 * share * len(live))) + picks - 1]
        survivors = [arm for _, arm in kept if arm not in picked]
        beta *= len(live) / (2 * max(len(survivors), 1))
        live, aside, r, spent = survivors, aside + picked, r + 1, spent + cost
    last, cost = sweep(live, q * beta * math.log(2 * k * 2**rounds / delta), means, rng)
    retested, more = sweep(aside, q * math.log(4 * max(len(aside), 1) / delta), means, rng)
    return [arm for _, arm in ranked(last[:k] + retested, rng)[:k]], spent + cost + more, r


def lil_ucb(means, rng, delta, heuristic):
    n = len(means)
    a, b, dominance, d = 0, 0.5, 1 + 10 / n, delta / 5
    if not heuristic:
        c = 2.01 / 0.01 / math.log(1.01) ** 1.01
        a, b, dominance, d = 0.01, 1, 10.1, (math.sqrt(1 + delta) - 1) ** 2 / (4 * c)
    sums, counts = [int(rng.random() < mean) for mean in means], [1] * n

    def index(arm):
        level = (1 + a) * math.log(math.log((1 + a) * counts[arm] + 2) / d)
        bonus = (1 + b) * (1 + math.sqrt(a)) * math.sqrt(level / (2 * counts[arm]))
        return sums[arm] / counts[arm] + bonus, rng.random()

    while max(counts) < 1 + dominance * (sum(counts) - max(counts)):
        arm = max(range(n), key=index)
        sums[arm] += rng.random() < means[arm]
        counts[arm] += 1
    return [counts.index(max(counts))], sum(counts), sum(counts)


def lucb(means, rng, k, epsilon, delta):
    n, t = len(means), 1
    sums, counts = [int(rng.random() < mean) for mean in means], [1] * n
    while True:
        order = ranked([(sums[arm] / counts[arm], arm) for arm in range(n)], rng)
        radius = [math.sqrt(math.log(1.25 * n * t**4 / delta) / (2 * count)) for count in counts]
        lower, _, weak = min((mean - radius[arm], rng.random(), arm) for mean, arm in order[:k])
        upper, _, strong = max((mean + radius[arm], rng.random(), arm) for mean, arm in order[k:])
        if upper - lower <= epsilon:
            return [arm for _, arm in order[:k]], sum(counts), t
        for arm in (weak, strong):
            sums[arm] += rng.random() < means[arm]
            counts[arm] += 1
        t += 1


def kl(x, y):
    return special.rel_entr(x, y) + special.rel_entr(1 - x, 1 - y)


def means_of(arms, pulls, means, rng):
    order, cost = sweep(arms, pulls, means, rng)
    return {arm: mean for mean, arm in order}, cost


def near_best(arms, means, rng, k, epsilon, delta, sign=1):
    """k-δE on some arms, or with a sign of -1 for the worst of them."""
    if len(arms) <= k:
        return arms, 0, 0
    own = [means[arm] if sign > 0 else 1 - means[arm] for arm in arms]
    chosen, spent, rounds = delta_elimination(own, rng, k, epsilon, delta, 0.5)
    return [arms[at] for at in chosen], spent, rounds


def exponential_gap(means, rng, delta):
    live, r, spent, rounds = list(range(len(means))), 0, 0, 0
    while len(live) > 1:
        r += 1
        e, d = 2.0**-r / 4, delta / (50 * r**3)
        seen, cost = means_of(live, 2 / e**2 * math.log(2 / d), means, rng)
        (leader,), more, taken = near_best(live, means, rng, 1, e / 2, d)
        live = [arm for arm in live if seen[arm] >= seen[leader] - e]
        spent, rounds = spent + cost + more, rounds + 1 + taken
    return live, spent, rounds


def exact_elimination(means, rng, k, delta):
    live, accepted, r, spent, rounds = list(range(len(means))), [], 0, 0, 0
    while 0 < k - len(accepted) < len(live):
        r += 1
        e, d, p = 2.0**-r, delta / (20 * r**2), k - len(accepted)
        q = len(live) - p
        side, split, taken = near_best(live, means, rng, min(p, q), e / 8, d, 1 if p <= q else -1)
        high = [arm for arm in live if (arm in side) == (p <= q)]
        low = [arm for arm in live if arm not in high]
        (top,), top_cost, top_rounds = near_best(low, means, rng, 1, e / 16, d / 2)
        (bottom,), bottom_cost, bottom_rounds = near_best(high, means, rng, 1, e / 16, d / 2, -1)
        edge, edge_cost = means_of([top, bottom], 128 / e**2 * math.log(4 / d), means, rng)
        seen, cost = means_of(live, 128 / e**2 * math.log(min(p, q) / d), means, rng)
        accepted += [arm for arm in high if seen[arm] >= edge[top] + 3 * e / 16]
        dropped = [arm for arm in low if seen[arm] <= edge[bottom] - 3 * e / 16]
        live = [arm for arm in live if arm not in accepted + dropped]
        spent += split + top_cost + bottom_cost + edge_cost + cost
        rounds += taken + max(top_rounds, bottom_rounds) + 2
    return accepted if len(accepted) == k else accepted + live, spent, rounds
