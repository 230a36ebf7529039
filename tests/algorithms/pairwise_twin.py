"""A slow, obvious PairwiseRacing on Bernoulli arms. Only its constants come from the library."""

import math

import numpy as np

from fastbandit.algorithms.racing.pairwise_race import tuning


def bet(leader, arm, margin, style):
    """Each side is (forecast, its variance, pulls, successes)."""
    (fa, da, na, sa), (fb, db, nb, sb) = leader, arm
    gap = style.trust * (fa - fb) + margin
    hope = style.hope if margin else style.hope_without_margin
    edge = (gap + math.sqrt(gap**2 + hope**2 * (da + db))) / 2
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
    log = sa * math.log1p(stake * (1 - x) / na) + (na - sa) * math.log1p(-stake * x / na)
    log += sb * math.log1p(-stake * (1 - y) / nb) + (nb - sb) * math.log1p(stake * y / nb)
    return np.logaddexp(math.log(style.held_back), math.log1p(-style.held_back) + min(log, 600))


def carried(sure, evidence, leaders):
    """One arm's sums, by leader, after a change of leaders."""
    gone = [leader for leader in sure if leader not in leaders]
    least = min(sure.values(), default=0)
    return [
        {a: min(sums[other] for other in [a, *gone]) if a in sums else least for a in leaders}
        for sums in (sure, evidence)
    ]


def rival_forecasts(rivals, p, pulls, latest, outlook):
    m, total = len(rivals), pulls[rivals].sum()
    pack = (pulls[rivals] @ p[rivals] / total + latest) / 2 if latest else p[rivals].mean()
    noise = pack * (1 - pack)
    excess = pulls[rivals] @ (p[rivals] - pack) ** 2 - noise * max(m - 2 * math.sqrt(2 * m), 0)
    weight = noise * total / excess if excess > 0 else math.inf
    drawn = (m - 1) / (m + 8) * np.minimum(weight, outlook.most_shrinkage * pulls[rivals])
    f = (pulls[rivals] * p[rivals] + drawn * pack) / (pulls[rivals] + drawn)
    return f, f * (1 - f) / (pulls[rivals] + drawn), noise


def pairwise_racing(means, rng, k, epsilon, delta):
    n, level = len(means), math.log(k / (0.95 * delta))
    style, outlook, pace = tuning(k)
    pulls = np.full(n, pace.first_pulls)
    sums = rng.binomial(pulls.astype(int), means).astype(float)
    sure, evidence = [{} for _ in means], [{} for _ in means]
    leaders, m, latest, rounds = list(rng.permutation(n)[:k]), n, None, 1
    while True:
        p = (sums + 0.5) / (pulls + 1)
        error = np.sqrt(p * (1 - p) / (pulls + 1))
        score = (
            p - (outlook.caution + outlook.caution_in_a_crowd * m / (m + outlook.crowd * k)) * error
        )
        if rounds > 1:
            score[leaders] += (
                outlook.loyalty * error[leaders] + outlook.loyalty_in_epsilons * epsilon
            )
        old = leaders if rounds > 1 else []
        leaders = list(np.lexsort((rng.random(n), score))[-k:])
        for b in range(n):
            sure[b], evidence[b] = carried(sure[b], evidence[b], leaders)
        lacking = np.array([level - min(evidence[b].values()) for b in range(n)])
        rivals = [b for b in range(n) if b not in leaders and lacking[b] > 0]
        if not (m := len(rivals)):
            return leaders, pulls.sum(), rounds

        f, doubt = np.zeros(n), error**2
        f[rivals], doubt[rivals], noise = rival_forecasts(rivals, p, pulls, latest, outlook)
        for a in leaders:
            luck = (
                outlook.old_luck
                if a in old
                else outlook.new_luck * math.sqrt(2 * math.log1p(m / k))
            )
            f[a] = max(p[a] - luck * error[a], p[a] / 4)
        weakest = f[leaders].min()
        bar, wanted = min(weakest + epsilon, 1), np.zeros(n)

        bins = min(256, 8 * n) - 1
        place = ((p[rivals].max() - p[rivals]) * (bins / (np.ptp(p[rivals]) or math.inf))).astype(
            int
        )
        ranks = np.array([(place < at).sum() + ((place == at).sum() + 1) / 2 for at in place])
        weights = np.minimum(k / ranks, 1) ** pace.rank_power
        shares = pace.by_rank * pulls[rivals + leaders].sum() * weights / weights.sum()
        growth = pace.growth + pace.early_growth / (1 + noise * pulls[rivals].mean())
        for b, share in zip(rivals, shares, strict=True):
            gap, x = bar - f[b], bar - (bar - f[b]) / 3
            needed = 2 * pace.margin * lacking[b] * x * (1 - x) * (1 + math.sqrt(k / m))
            most = min(needed / gap**2 if gap > 0 else math.inf, max(growth * pulls[b], share))
            wanted[b] = math.ceil(max(most, pace.least_growth * pulls[b]))
        total = wanted.sum()
        gap = max(
            weakest + epsilon - wanted @ f / total,
            math.sqrt(weakest * (1 - weakest) / wanted.max()),
        )
        parts = (gap / (gap + pace.sparing * (f[leaders] - weakest))) ** 2
        each = pace.leader_weight * math.sqrt(
            wanted @ wanted / parts.sum() * (1 + math.log(parts.sum()))
        )
        wanted[leaders] = np.ceil(np.minimum(parts * each, 4 * (pulls[leaders] + total)))
        if epsilon == 0:
            neglected = (wanted == 0) & (pulls < pace.to_the_beaten * pulls.mean())
            wanted[neglected] = pulls[neglected]

        paid = rng.binomial(wanted.astype(int), means)
        sides = list(zip(f, doubt, wanted, paid, strict=True))
        for b in rivals:
            for a in leaders:
                helped = bet(sides[a], sides[b], epsilon, style)
                evidence[b][a] += helped
                sure[b][a] += min(helped, bet(sides[a], sides[b], 0, style))

        live = rivals + leaders
        count, expected = wanted[live].sum(), wanted[live] @ f[live]
        latest = (paid[live].sum() + 0.5) / (count + 1)
        if (paid[live].sum() - expected) ** 2 > 36 * wanted[live] @ (f * (1 - f) + wanted * doubt)[
            live
        ]:
            odds = latest / (1 - latest) * (count - expected) / expected
            sums = pulls * odds * sums / (pulls + (odds - 1) * sums)
        pulls, sums, rounds = pulls + wanted, sums + paid, rounds + 1
