"""What an expert would write in numba: one trial at a time, with NumPy's generator.

Each returns the chosen arm and the pulls of every trial. Ties fall to the first arm, which is
cheaper than breaking them at random. Thresholds are the customary ln((1 + ln t) / δ).
"""

import math

import numba
import numpy as np

jit = numba.njit(error_model="numpy")
inline = numba.njit(error_model="numpy", inline="always")


@inline
def _kl(p, q):
    first = p * math.log(p / q) if p > 0 else 0.0
    return first + ((1 - p) * math.log((1 - p) / (1 - q)) if p < 1 else 0.0)


@inline
def _pull(arm, means, sums, counts, estimates, rng):
    sums[arm] += rng.random() < means[arm]
    counts[arm] += 1
    estimates[arm] = sums[arm] / counts[arm]


@inline
def _start(means, sums, counts, estimates, rng):
    for arm in range(means.size):
        sums[arm] = counts[arm] = 0.0
        _pull(arm, means, sums, counts, estimates, rng)


@inline
def _best(values):
    best, highest = 0, values[0]
    for arm in range(1, values.size):
        if values[arm] > highest:
            best, highest = arm, values[arm]
    return best


@inline
def _cost(a, b, counts, estimates):
    if estimates[a] <= estimates[b]:
        return 0.0
    pooled = (counts[a] * estimates[a] + counts[b] * estimates[b]) / (counts[a] + counts[b])
    return counts[a] * _kl(estimates[a], pooled) + counts[b] * _kl(estimates[b], pooled)


@inline
def _room(means, trials):
    n = means.size
    return np.empty(n), np.empty(n), np.empty(n), np.empty((trials, 2), dtype=np.int64)


@jit
def ucb_e(means, budget, a, trials, rng):
    """Only the pulled arm's index is found again."""
    sums, counts, estimates, out = _room(means, trials)
    indices = np.empty(means.size)
    for trial in range(trials):
        _start(means, sums, counts, estimates, rng)
        for arm in range(means.size):
            indices[arm] = estimates[arm] + math.sqrt(a)
        for _ in range(budget - means.size):
            leader = _best(indices)
            _pull(leader, means, sums, counts, estimates, rng)
            indices[leader] = estimates[leader] + math.sqrt(a / counts[leader])
        out[trial, 0], out[trial, 1] = _best(estimates), budget
    return out


@jit
def gaussian_top_two(means, epsilon, budget, trials, rng):
    """EB-TC on unit Gaussians. One pass finds the rival, whose cost is also the GLR."""
    inverses, counts, estimates, out = _room(means, trials)
    for trial in range(trials):
        for arm in range(means.size):
            inverses[arm] = counts[arm] = 1.0
            estimates[arm] = means[arm] + rng.standard_normal()
        for _ in range(budget - means.size):
            leader, rival, least = _best(estimates), 0, math.inf
            best, inverse = estimates[leader], inverses[leader]
            estimates[leader] = -math.inf  # A test for the leader would halve the speed on AVX-512.
            for arm in range(means.size):
                cost = (best + epsilon - estimates[arm]) ** 2 / (2 * (inverse + inverses[arm]))
                if cost < least:
                    rival, least = arm, cost
            estimates[leader] = best
            share = counts[rival] / (counts[leader] + counts[rival])
            arm = leader if rng.random() < share else rival
            counts[arm] += 1
            inverses[arm] = 1 / counts[arm]
            estimates[arm] += (means[arm] + rng.standard_normal() - estimates[arm]) * inverses[arm]
        out[trial, 0], out[trial, 1] = _best(estimates), budget
    return out


@jit
def top_two(means, delta, trials, rng, budget=2**62):
    """EB-TCI. One cost for each arm serves both the stopping rule and the choice of a rival."""
    sums, counts, estimates, out = _room(means, trials)
    log_counts = np.empty(means.size)
    for trial in range(trials):
        _start(means, sums, counts, estimates, rng)
        log_counts[:], t = 0.0, means.size
        while True:
            leader, rival, glr, least = _best(estimates), 0, math.inf, math.inf
            for arm in range(means.size):
                if arm != leader:
                    cost = _cost(leader, arm, counts, estimates)
                    glr = min(glr, cost)
                    if cost + log_counts[arm] < least:
                        rival, least = arm, cost + log_counts[arm]
            if glr > math.log((1 + math.log(t)) / delta) or t == budget:
                break
            arm = leader if rng.random() < 0.5 else rival
            _pull(arm, means, sums, counts, estimates, rng)
            log_counts[arm], t = math.log(counts[arm]), t + 1
        out[trial, 0], out[trial, 1] = leader, t
    return out


@inline
def _kl_upper(p, level):
    """Newton's method from Pinsker's bound, to 10^-9."""
    if p >= 1:
        return 1.0
    q = min(p + math.sqrt(level / 2), 1 - 1e-12)
    for _ in range(100):
        step = (_kl(p, q) - level) * q * (1 - q) / (q - p)
        q -= max(step, 0.0)
        if step < 1e-9 * (1 - q) or (q < 0.99 and step < 3e-5):  # Its square is what is left.
            break
    return q


@jit
def kl_lucb(means, delta, trials, rng):
    sums, counts, estimates, out = _room(means, trials)
    for trial in range(trials):
        _start(means, sums, counts, estimates, rng)
        t = means.size
        while True:
            leader, rival, highest = _best(estimates), 0, -math.inf
            level = math.log((1 + math.log(t)) / delta)
            for arm in range(means.size):
                if arm != leader:
                    upper = _kl_upper(estimates[arm], level / counts[arm])
                    if upper > highest:
                        rival, highest = arm, upper
            if highest < 1 - _kl_upper(1 - estimates[leader], level / counts[leader]):
                break
            _pull(leader, means, sums, counts, estimates, rng)
            _pull(rival, means, sums, counts, estimates, rng)
            t += 2
        out[trial, 0], out[trial, 1] = leader, t
    return out


@inline
def _solve_ratios(leader, estimates, ratios, levels, slopes):
    """The library's own Newton steps, from the last answer and to the same tolerance."""
    best, moved = estimates[leader], True
    for _ in range(100):
        level, weight = 1.0, 0.0
        for arm in range(estimates.size):
            if arm != leader:
                own, x = estimates[arm], ratios[arm]
                c = (best + x * own) / (1 + x)
                to_best, per_own = _kl(best, c), 1 / max(_kl(own, c), 1e-100)
                levels[arm], slopes[arm] = to_best + x / per_own, per_own
                rise = (c - own) ** 2 / ((1 + x) * c * (1 - c)) * levels[arm] * per_own**3
                level += rise * levels[arm] - to_best * per_own
                weight += rise
        moved = False
        for arm in range(estimates.size):
            if arm != leader:
                x = ratios[arm]
                stepped = x + (level / weight - levels[arm]) * slopes[arm]
                ratios[arm] = max(min(stepped, 2 * x + 0.5) if stepped > 0 else x / 4, 1e-14)
                moved |= abs(ratios[arm] - x) > 1e-4 * x
        if not moved:
            break


@jit
def track_and_stop(means, delta, trials, rng):
    sums, counts, estimates, out = _room(means, trials)
    n = means.size
    ratios, levels, slopes = np.empty(n), np.empty(n), np.empty(n)
    for trial in range(trials):
        _start(means, sums, counts, estimates, rng)
        ratios[:], t = 1.0, n
        while True:
            leader, glr, fewest, tied = _best(estimates), math.inf, 0, 0
            for arm in range(n):
                if arm != leader:
                    glr = min(glr, _cost(leader, arm, counts, estimates))
                    tied = arm if estimates[arm] == estimates[leader] else tied
                fewest = arm if counts[arm] < counts[fewest] else fewest
            if glr > math.log((1 + math.log(t)) / delta):
                break
            if tied:
                chosen = tied if rng.random() < 0.5 else leader
            elif counts[fewest] <= math.sqrt(t) - n / 2:
                chosen = fewest
            else:
                _solve_ratios(leader, estimates, ratios, levels, slopes)
                ratios[leader] = 1.0
                scale = t / ratios.sum()
                for arm in range(n):
                    levels[arm] = scale * ratios[arm] - counts[arm]
                chosen = _best(levels)
            _pull(chosen, means, sums, counts, estimates, rng)
            t += 1
        out[trial, 0], out[trial, 1] = leader, t
    return out


@jit
def successive_rejects(means, budget, trials, rng):
    """With one binomial draw for each arm and phase."""
    n = means.size
    sums, live, out = np.empty(n), np.empty(n, np.int64), np.empty((trials, 2), dtype=np.int64)
    harmonic = 0.5 + (1 / np.arange(2, n + 1)).sum()
    for trial in range(trials):
        for arm in range(n):
            sums[arm], live[arm] = 0.0, arm
        before = spent = 0
        for size in range(n, 1, -1):
            total, worst = math.ceil((budget - n) / (harmonic * size)), 0
            for at in range(size):
                if total > before:
                    sums[at] += rng.binomial(total - before, means[live[at]])
                worst = at if sums[at] <= sums[worst] else worst
            sums[worst], live[worst] = sums[size - 1], live[size - 1]
            before, spent = total, spent + size * (total - before)
        out[trial, 0], out[trial, 1] = live[0], spent
    return out
