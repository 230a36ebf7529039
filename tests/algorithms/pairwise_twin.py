"""A slow, obvious PairwiseRacing on Bernoulli arms. Only its constants come from the library."""

import math

import numpy as np

from fastbandit.algorithms.racing.pairwise.state import TUNING


def bet(leader, weakest, arm, margin, tuning):
    """Each side is (forecast, its variance, pulls, successes)."""
    (fa, da, na, _), (fb, db, nb, sb) = weakest, arm
    gap = tuning.kelly_fraction * (fa - fb) + margin
    edge = (gap + math.sqrt(gap**2 + da + db)) / 2
    low, high = (
        (1 - margin) * fa * na / (na + nb) / 2,
        (1 - margin) * (1 - (1 - fb) * nb / (na + nb) / 2),
    )
    x = min(max((na * fa + nb * (fb - margin)) / (na + nb), low), high)
    if margin:  # One of Newton's steps towards the pair that is nearest to the forecasts.
        y = x + margin
        value = na * (x - fa) * y * (1 - y) + nb * (y - fb) * x * (1 - x)
        slope = na * (y * (1 - y) + (x - fa) * (1 - 2 * y))
        slope += nb * (x * (1 - x) + (y - fb) * (1 - 2 * x))
        x -= value / max(slope, 1e-290)
        x = min(max(min(max(x, fb - margin), fa), low), high)
    y = x + margin
    stake = min(edge / (x * (1 - x) / na + y * (1 - y) / nb), 0.9 * na / x, 0.9 * nb / (1 - y))
    log = sb * math.log1p(-stake * (1 - y) / nb) + (nb - sb) * math.log1p(stake * y / nb)
    forecast, _, n, s = leader
    own_edge = edge + tuning.kelly_fraction * (forecast - fa)
    own_stake = own_edge / max(edge / stake + x * (1 - x) * (1 / n - 1 / na), 1e-300)
    own = min(stake, own_stake, 0.9 * n / x)
    log = own / stake * log + s * math.log1p(own * (1 - x) / n) + (n - s) * math.log1p(-own * x / n)
    return np.logaddexp(math.log(tuning.held_back), math.log1p(-tuning.held_back) + min(log, 600))


def carried(safe, with_margin, leaders):
    """One arm's sums, by leader, after a change of leaders."""
    gone = [leader for leader in safe if leader not in leaders]
    least = min(safe.values(), default=0)
    return [
        {a: min(sums[other] for other in [a, *gone]) if a in sums else least for a in leaders}
        for sums in (safe, with_margin)
    ]


def rival_forecasts(rivals, p, pulls, latest):
    m, total = len(rivals), pulls[rivals].sum()
    pooled = (pulls[rivals] @ p[rivals] / total + latest) / 2 if latest else p[rivals].mean()
    noise = pooled * (1 - pooled)
    excess = pulls[rivals] @ (p[rivals] - pooled) ** 2 - noise * max(m - 2 * math.sqrt(2 * m), 0)
    weight = noise * total / excess if excess > 0 else math.inf
    drawn = (m - 1) / (m + 8) * np.minimum(weight, (m - 1) * pulls[rivals])
    f = (pulls[rivals] * p[rivals] + drawn * pooled) / (pulls[rivals] + drawn)
    return f, f * (1 - f) / (pulls[rivals] + drawn)


def pairwise_racing(means, rng, k, epsilon, delta):
    n, level = len(means), math.log(k / (0.95 * delta))
    pulls = np.full(n, np.ceil(TUNING.first_pulls))
    sums = rng.binomial(pulls.astype(int), means).astype(float)
    safe, with_margin = [{} for _ in means], [{} for _ in means]
    leaders, m, latest, rounds = list(rng.permutation(n)[:k]), n, None, 1
    while True:
        p = (sums + 0.5) / (pulls + 1)
        error = np.sqrt(p * (1 - p) / (pulls + 1))
        score = p - TUNING.caution * m / (m + k) * error
        if rounds > 1:
            score[leaders] += TUNING.loyalty * epsilon
        old = leaders if rounds > 1 else []
        leaders = list(np.lexsort((rng.random(n), score))[-k:])
        for b in range(n):
            safe[b], with_margin[b] = carried(safe[b], with_margin[b], leaders)
        lacking = np.array([level - min(with_margin[b].values()) for b in range(n)])
        rivals = [b for b in range(n) if b not in leaders and lacking[b] > 0]
        if not (m := len(rivals)):
            return leaders, pulls.sum(), rounds

        f, variances = np.zeros(n), error**2
        f[rivals], variances[rivals] = rival_forecasts(rivals, p, pulls, latest)
        for a in leaders:
            bias = 0 if a in old else TUNING.selection_bias * math.sqrt(2 * math.log1p(m / k))
            f[a] = max(p[a] - bias * error[a], p[a] / 4)
        weakest = f[leaders].min()
        bar, wanted = min(weakest + epsilon, 1), np.zeros(n)

        bins = min(256, 8 * n) - 1
        place = ((p[rivals].max() - p[rivals]) * (bins / (np.ptp(p[rivals]) or math.inf))).astype(
            int
        )
        ranks = np.array([(place < at).sum() + ((place == at).sum() + 1) / 2 for at in place])
        weights = np.minimum(k / ranks, 1) ** TUNING.rank_power
        shares = pulls[rivals + leaders].sum() * weights / weights.sum()
        for b, share in zip(rivals, shares, strict=True):
            gap, x = bar - f[b], bar - (bar - f[b]) / 3
            needed = 2 * TUNING.wealth_to_win * lacking[b] * x * (1 - x) * (1 + math.sqrt(k / m))
            most = min(needed / gap**2 if gap > 0 else math.inf, max(pulls[b], share))
            wanted[b] = math.ceil(max(most, TUNING.least_growth * pulls[b]))
        total = wanted.sum()
        gap = max(
            weakest + epsilon - wanted @ f / total,
            math.sqrt(weakest * (1 - weakest) / wanted.max()),
        )
        parts = np.maximum((gap / (gap + f[leaders] - weakest)) ** 2, 0.02)
        each = math.sqrt(wanted @ wanted / parts.sum() * (1 + math.log(parts.sum())))
        wanted[leaders] = np.ceil(np.minimum(parts * each, 4 * (pulls[leaders] + total)))
        if epsilon == 0:
            neglected = (wanted == 0) & (pulls < 0.03 * pulls.mean())
            wanted[neglected] = pulls[neglected]

        paid = rng.binomial(wanted.astype(int), means)
        sides = list(zip(f, variances, wanted, paid, strict=True))
        last = min((sides[a] for a in leaders), key=lambda side: side[0])
        for b in rivals:
            for a in leaders:
                gain = bet(sides[a], last, sides[b], epsilon, TUNING)
                with_margin[b][a] += gain
                safe[b][a] += min(gain, bet(sides[a], last, sides[b], 0, TUNING))

        live = rivals + leaders
        count, expected = wanted[live].sum(), wanted[live] @ f[live]
        latest = (paid[live].sum() + 0.5) / (count + 1)
        if (paid[live].sum() - expected) ** 2 > 36 * wanted[live] @ (
            f * (1 - f) + wanted * variances
        )[live]:
            odds = latest / (1 - latest) * (count - expected) / expected
            sums = pulls * odds * sums / (pulls + (odds - 1) * sums)
        pulls, sums, rounds = pulls + wanted, sums + paid, rounds + 1
