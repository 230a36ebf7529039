"""A compiled `rng` has the laws of NumPy's methods."""

from functools import cache
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from fastbandit.arms.compiled_functions import draw_instances
from tests.laws import ALPHA, binomial_fit, evenness, same_law

pytestmark = pytest.mark.slow

LAWS = [
    stats.uniform(), stats.uniform(-1, 4), stats.norm(), stats.norm(2, 3), stats.lognorm(0.5),
    stats.expon(scale=2), stats.gumbel_r(1, 2), stats.gamma(0.2, scale=3), stats.gamma(1),
    stats.gamma(40), stats.beta(2, 5), stats.beta(0.3, 2), stats.randint(0, 7),
    stats.randint(-3, 4), stats.poisson(0.3), stats.poisson(16), stats.poisson(16.5),
    stats.poisson(1e5),
]  # fmt: skip
DRAWS = 200_000


def each_law(rng, n):
    size = n // 20
    return np.concatenate((
        rng.random(size), rng.uniform(-1, 3, size), rng.standard_normal(size),
        rng.normal(np.full(size, 2), 3), rng.lognormal(0, 0.5, size), rng.exponential(2, size),
        rng.gumbel(1, 2, size), rng.gamma(0.2, 3, size), rng.gamma(1, size=size),
        rng.gamma(40, size=size), rng.beta(2, 5, (2, size // 2)).ravel(), rng.beta(0.3, 2, size),
        rng.integers(7, size=size), rng.integers(-3, 4, size), rng.poisson(0.3, size),
        rng.poisson(16, size), rng.poisson(16.5, size), rng.poisson(1e5, size),
        rng.binomial(12, 0.3, size), rng.binomial(10**6, 0.9, size),
    ))  # fmt: skip


def drawn(family, rows, n):
    out = np.empty((rows, n))
    seeds = np.random.SeedSequence(0).generate_state(rows, np.uint64)
    draw_instances(family, seeds, out, None)
    return out


@cache
def samples():
    return drawn(each_law, 1, 20 * DRAWS).reshape(20, -1)


def fit(draws, law):
    """The chi-square p-value, in cells that reach far into both tails."""
    reach = stats.norm.isf(30 / draws.size)
    edges = np.unique(law.ppf(stats.norm.cdf(np.linspace(-reach, reach, 40))))
    edges = edges[law.sf(edges) * draws.size >= 10]
    expected = np.diff([0, *law.cdf(edges), 1]) * draws.size
    observed = np.bincount(np.searchsorted(edges, draws), minlength=expected.size)
    return stats.chisquare(observed, expected).pvalue


@pytest.mark.parametrize("place", range(len(LAWS)))
def test_each_law(place):
    assert fit(samples()[place], LAWS[place]) > ALPHA
    assert fit(samples()[place] + 0.03 * LAWS[place].std(), LAWS[place]) < ALPHA


def test_binomial():
    assert binomial_fit(samples()[18], 12, 0.3) > ALPHA
    assert binomial_fit(samples()[19], 10**6, 0.9) > ALPHA


def orders_and_choices(rng, _n):
    items, chances, rows = [0, 1, 2], np.array([0.2, 0.0, 0.5, 0.3]), np.arange(6).reshape(3, 2)
    rng.shuffle(items)
    rng.shuffle(rows)
    return np.concatenate((
        rng.permutation(3), np.array(items), rows[:, 0] // 2, rng.choice(3, 3, replace=False),
        rng.choice(4, 2, replace=False, p=chances), rng.choice(np.arange(4) * 2, size=2, p=chances),
        np.array([rng.choice(4), rng.choice([5, 6]), rng.choice(4, p=chances)]),
        rng.multinomial(3, chances),
    ))  # fmt: skip


def test_orders_and_choices():
    ours = drawn(orders_and_choices, 20_000, 23)
    for start in range(0, 12, 3):
        orders = ours[:, start : start + 3]
        assert evenness([(orders == it).all(axis=1).sum() for it in permutations(range(3))]) > ALPHA
    rng = np.random.default_rng(0)
    theirs = np.array([orders_and_choices(rng, 0) for _ in range(3000)])
    for part in [slice(12, 14), slice(14, 16), slice(16, 19), slice(19, 23)]:
        assert same_law(*(list(map(tuple, it[:, part].tolist())) for it in (ours, theirs))) > ALPHA
