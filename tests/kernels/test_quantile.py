from itertools import accumulate

import mpmath
import numba
import numpy as np
import pytest
from scipy import stats

from fastbandit.kernels.sampling import pmf, quantile


@numba.njit
def mass(count, m, p):
    return pmf.pmf(count, m, p)


@numba.njit
def quantiles(m, p, ws):
    return [quantile.quantile(m, p, w) for w in ws]


@numba.njit
def expansions(m, p, ws):
    return [quantile.expansion(m, p, w) for w in ws]


def exact_mass(count, m, p):
    return mpmath.binomial(m, count) * mpmath.mpf(p) ** count * (1 - mpmath.mpf(p)) ** (m - count)


def steps(m, p):
    """Each count that the expansion may decide, and the w at which the quantile reaches it."""
    variance = m * p * (1 - p)
    reach = np.sqrt(variance) * 13 + 60
    counts = np.arange(max(1, int(m * p - reach)), min(m, int(m * p + reach)) + 1)
    # Each mass from the one before, as the tails of SciPy 1.16 lose digits at large m.
    odds = np.longdouble(p) / (1 - np.longdouble(p))
    masses = np.cumprod(np.append(1, odds * (m - counts + 1) / counts))
    masses /= masses.sum()
    below = np.cumsum(masses)[:-1].astype(float)
    above = np.cumsum(masses[::-1])[-2::-1].astype(float)
    ws = np.where(below < 0.5, stats.norm.ppf(below), stats.norm.isf(above))
    inside = ws**2 < min(64, 16 + variance / 64)
    return counts[inside], ws[inside]


def worst_error(m, p, counts, ws):
    whole, rest, margin = np.array(expansions(float(m), p, ws)).T
    return np.abs((whole - counts + rest) / margin).max()


@pytest.mark.parametrize(
    ("m", "p"), [(10, 0.3), (1459, 0.4), (10**12, 0.4), (2**52, 1e-15), (2**52, 1 - 2**-50)]
)
def test_the_pmf_keeps_its_digits(m, p):
    sd = (m * p * (1 - p)) ** 0.5
    with mpmath.workdps(60):
        for count in {min(max(int(m * p + z * sd), 0), m) for z in range(-8, 9)}:
            expected = float(exact_mass(count, m, p))
            assert mass(float(count), float(m), p) == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.slow
def test_the_margin_bounds_the_expansions_error():
    rng = np.random.default_rng(0)
    checked = worst = 0
    for variance in np.geomspace(10, 1e6, 1500):
        rare = rng.choice([rng.uniform(0.01, 0.5), 10 ** rng.uniform(-6, -2)])
        p = rng.choice([rare, 1 - rare])
        m = int(np.ceil(variance / (p * (1 - p))))
        counts, ws = steps(m, p)
        checked, worst = checked + counts.size, max(worst, worst_error(m, p, counts, ws))
    assert checked > 4_000_000
    assert 0.3 < worst < 0.75  # The lower end shows that the check sees the error at all.


@pytest.mark.parametrize(("m", "p"), [(10**8, 0.4), (10**15, 1e-8), (10**9, 0.99)])
def test_the_margin_holds_where_doubles_cannot_check_it(m, p):
    sd = int((m * p * (1 - p)) ** 0.5)
    counts = range(int(m * p) - 14 * sd, int(m * p) + 7 * sd)
    with mpmath.workdps(40):
        odds = mpmath.mpf(p) / (1 - mpmath.mpf(p))
        first = exact_mass(counts[0], m, p)
        masses = accumulate(counts[:-1], lambda f, j: f * odds * (m - j) / (j + 1), initial=first)
        cumulative = list(accumulate(masses))
        picks = range(7 * sd, len(counts), sd // 4)
        ws = np.array([float(mpmath.sqrt(2) * mpmath.erfinv(2 * cumulative[i] - 1)) for i in picks])
    assert worst_error(m, p, np.array([counts[i] + 1 for i in picks]), ws) < 0.75


@pytest.mark.parametrize(
    ("m", "p"),
    [
        (1, 0.5),
        (7, 0.02),
        (40, 0.5),
        (41, 0.5),
        (100, 0.88),
        (700, 0.1),
        (10**5, 1e-4),
        (10**5, 0.3),
    ],
)
def test_the_quantile_is_exact_on_both_sides_of_every_step(m, p):
    counts, ws = steps(m, p)
    assert quantiles(float(m), p, ws + 1e-9) == counts.tolist()
    assert quantiles(float(m), p, ws - 1e-9) == (counts - 1).tolist()
    far = np.linspace(-9, 0, 1000)[:-1]
    assert quantiles(float(m), p, far) == stats.binom.ppf(stats.norm.cdf(far), m, p).tolist()
    assert (
        quantiles(float(m), p, -far)
        == (m - stats.binom.ppf(stats.norm.cdf(far), m, 1 - p)).tolist()
    )
