"""PairwiseRacing on Bernoulli arms with epsilon above 0, as a careful researcher would write it.

Each round is a few NumPy operations over the unbeaten arms, and over their pairs with the leaders.
"""

import math

import numpy as np

from fastbandit.algorithms.racing.pairwise.state import TUNING


def _bets(leaders, rivals, margin):
    """(k, m) log e-values. Each side is (forecasts, their variances, pulls, sums)."""
    weakest = leaders[0].argmin()
    (fa, va, na, _), (fb, vb, nb, sb) = (it[weakest] for it in leaders), rivals
    gap, weight = TUNING.kelly_fraction * (fa - fb) + margin, na / (na + nb)
    edge, rest = (gap + np.sqrt(gap * gap + va + vb)) / 2, 1 - weight
    low, high = (1 - margin) * weight * fa / 2, (1 - margin) * (1 - rest * (1 - fb) / 2)
    x = np.clip(weight * fa + rest * (fb - margin), low, high)
    if margin:  # One of Newton's steps towards the pair that is nearest to the forecasts.
        y = x + margin
        ours, theirs, vx, vy = weight * (x - fa), rest * (y - fb), x * (1 - x), y * (1 - y)
        slope = weight * vy + ours * (1 - 2 * y) + rest * vx + theirs * (1 - 2 * x)
        x = x - (ours * vy + theirs * vx) / np.maximum(slope, 1e-290)
        x = np.clip(np.minimum(np.maximum(x, fb - margin), fa), low, high)
    y = x + margin
    size = edge / (x * (1 - x) * rest + y * (1 - y) * weight)
    b = weight * np.minimum(size, 0.9 / np.maximum(x * rest, (1 - y) * weight))
    stake, gain = b * nb, sb * np.log1p(-b * (1 - y)) + (nb - sb) * np.log1p(b * y)
    forecasts, _, pulls, sums = (it[:, None] for it in leaders)
    a = stake / pulls
    if len(pulls) > 1:
        own = edge + TUNING.kelly_fraction * (forecasts - fa)
        share = own / np.maximum(edge + stake * x * (1 - x) * (1 / pulls - 1 / na), own)
        share = np.minimum(share, 0.9 / (a * x))
        a, gain = share * a, share * gain
    gain = gain + sums * np.log1p(a * (1 - x)) + (pulls - sums) * np.log1p(-a * x)
    return np.log(TUNING.held_back + (1 - TUNING.held_back) * np.exp(np.minimum(gain, 600)))


def _shrunk(means, pulls, latest):
    m, total = means.size, pulls.sum()
    pooled = pulls @ means / total
    pooled = (pooled + latest) / 2 if latest else pooled
    noise = pooled * (1 - pooled)
    excess = pulls @ (means - pooled) ** 2 - noise * max(m - 2 * math.sqrt(2 * m), 0)
    prior = np.minimum(noise * total / excess if excess > 0 else math.inf, (m - 1) * pulls)
    prior *= (m - 1) / (m + 8)
    forecasts = (pulls * means + prior * pooled) / (pulls + prior)
    return forecasts, forecasts * (1 - forecasts) / (pulls + prior)


def _rank_weights(means, k):
    places = ((means.max() - means) * (255 / (np.ptp(means) or math.inf))).astype(np.intp)
    counts = np.bincount(places)
    ranks = counts.cumsum() - (counts - 1) / 2
    weights = (np.minimum(k / ranks, 1) ** TUNING.rank_power)[places]
    return weights / weights.sum()


def pairwise_racing(means, k, epsilon, delta, rng):
    n, level = means.size, math.log(k / (0.95 * delta))
    pulls = np.full(n, TUNING.first_pulls)
    sums = rng.binomial(int(TUNING.first_pulls), means).astype(float)
    wealth, leaders = np.zeros((2, k, n)), np.full(k, -1)  # With the margin, and safe.
    m, latest, rounds = n, None, 1
    while True:
        p = (sums + 0.5) / (pulls + 1)
        errors = np.sqrt(p * (1 - p) / (pulls + 1))
        scores = p - TUNING.caution * m / (m + k) * errors
        scores[leaders] += TUNING.loyalty * epsilon * (rounds > 1)
        best = scores.argmax(keepdims=True) if k == 1 else np.argpartition(scores, -k)[-k:]
        is_new = (leaders[:, None] != best).all(axis=1)
        if is_new.any():
            least = wealth[1].min(axis=0)
            np.minimum(wealth, wealth[:, is_new].min(axis=1, keepdims=True), out=wealth)
            wealth[:, is_new] = least
            leaders[is_new] = best[(best[:, None] != leaders).all(axis=1)]
        lacking = level - wealth[0].min(axis=0)
        lacking[leaders] = 0
        rivals = np.flatnonzero(lacking > 0)
        if not (m := rivals.size):
            return leaders, pulls.sum(), rounds

        had, led = pulls[rivals], pulls[leaders]
        theirs, variances = _shrunk(p[rivals], had, latest)
        bias = is_new * TUNING.selection_bias * math.sqrt(2 * math.log1p(m / k))
        ours = np.maximum(p[leaders] - bias * errors[leaders], p[leaders] / 4)
        weakest = ours.min()
        bar = min(weakest + epsilon, 1)
        gaps = np.maximum(bar - theirs, 1e-100)
        noise = (bar - gaps / 3) * (1 - bar + gaps / 3) * (1 + math.sqrt(k / m))
        needed = 2 * TUNING.wealth_to_win * lacking[rivals] * noise / gaps**2
        most = np.maximum(had, (had.sum() + led.sum()) * _rank_weights(p[rivals], k))
        wanted = np.ceil(np.maximum(np.minimum(needed, most), TUNING.least_growth * had))
        total, error = wanted.sum(), math.sqrt(weakest * (1 - weakest) / wanted.max())
        gap = max(weakest + epsilon - wanted @ theirs / total, error)
        shares = np.maximum((gap / (gap + ours - weakest)) ** 2, 0.02)
        each = math.sqrt(wanted @ wanted / shares.sum() * (1 + math.log(shares.sum())))
        more = np.ceil(np.minimum(shares * each, 4 * (led + total)))

        arms, counts = np.concatenate([rivals, leaders]), np.concatenate([wanted, more])
        paid = rng.binomial(counts.astype(np.int64), means[arms])
        sides = (ours, errors[leaders] ** 2, more, paid[m:]), (theirs, variances, wanted, paid[:m])
        gains = _bets(*sides, epsilon)
        wealth[0][:, rivals] += gains
        wealth[1][:, rivals] += np.minimum(gains, _bets(*sides, 0))
        pulls[arms] += counts
        sums[arms] += paid
        latest, rounds = (paid.sum() + 0.5) / (counts.sum() + 1), rounds + 1
