import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fastbandit as fb
from fastbandit.kernels.sampling.rounds import Draws, draw_bernoulli_sums
from fastbandit.protocol.sets import ArmSets
from fastbandit.protocol.streams import Purpose, substreams, trial_streams
from tests.laws import ALPHA, binomial_fit

DRAWS = 2_000_000
INVERSION = [(1, 0.5), (2, 0.9), (30, 0.4), (39, 0.5), (64, 0.01), (1000, 0.0101), (2**52, 1e-15)]
BORDER = [(40, 0.5), (41, 0.5), (111, 0.1), (112, 0.1), (112, 0.9), (10**9, 1.0000001e-8)]
EXPANSION = [(100, 0.4), (400, 0.4), (700, 0.1), (1459, 0.4), (3000, 0.5), (2**52, 1e-13)]
HUGE = [(2**34 - 4, 0.5), (2**34 + 4, 0.5), (10**15, 0.4), (2**52, 0.5)]
NEAR_ONE = [(50, 0.999), (10**5, 0.9999), (10**6, 0.9999), (2**52, 1 - 2**-50), (2**52, 1 - 2**-45)]


def a_round(sets, pulls, means, round=1):
    sums = np.empty(sets.entries)
    streams = substreams(trial_streams(0, range(sets.trials)), Purpose.REWARDS, np.array([round]))
    draws = Draws(sets.offsets, sets.arms, sets.per_trial(pulls), False, streams, sums)
    draw_bernoulli_sums(draws, means[None], 0, sums.size)
    return sums


@pytest.mark.parametrize(("m", "p"), INVERSION + BORDER + EXPANSION + HUGE + NEAR_ONE)
def test_draws_fit_the_exact_law(m, p):
    assert binomial_fit(fb.binomial(m, np.full(DRAWS, p), rng=0), m, p) > ALPHA


@pytest.mark.parametrize(("m", "p"), [(30, 0.4), (1459, 0.4), (2**52, 1e-15)])
def test_the_fit_notices_a_planted_fault(m, p):
    nudged = p * (1 + 0.01 / np.sqrt(m * p))  # About a hundredth of a standard deviation.
    assert binomial_fit(fb.binomial(m, np.full(DRAWS, nudged), rng=0), m, p) < ALPHA


def test_paths_mixed_in_one_block_do_not_disturb_each_other():
    cases = INVERSION + EXPANSION + NEAR_ONE
    ms, ps = (np.array(column) for column in zip(*cases, strict=True))
    draws = fb.binomial(ms, np.tile(ps, (300_000, 1)), rng=1)
    assert min(binomial_fit(draws[:, at], *case) for at, case in enumerate(cases)) > ALPHA


def test_the_low_digits_of_huge_draws_are_even():
    draws = fb.binomial(2**52, np.full(DRAWS, 0.7), rng=0)
    assert stats.chisquare(np.bincount(draws % 64)).pvalue > ALPHA


@given(st.integers(0, 2**52), st.floats(0, 1), st.integers(0, 600))
def test_every_draw_is_possible(m, p, size):
    draws = fb.binomial(m, np.full(size, p), rng=0)
    reach = 9 * np.sqrt(m * p * (1 - p)) + (0 if p in {0, 1} else 20)
    assert ((draws >= 0) & (draws <= m) & (np.abs(draws - m * p) <= reach)).all()


@pytest.mark.parametrize("m", [5, 3000])
def test_draws_are_independent_across_arms_rounds_and_trials(m):
    n, trials = 1000, 1000
    sets = ArmSets.shared(n, np.arange(n, dtype=np.int32), trials)
    first, second = (a_round(sets, m, np.full(n, 0.4), r).reshape(trials, n) for r in (1, 2))
    edges = np.unique(np.quantile(first, np.linspace(0.1, 0.9, 9)))
    first, second = np.digitize(first, edges), np.digitize(second, edges)
    for a, b in [
        (first[:, 0::2], first[:, 1::2]),  # These share a Philox call.
        (first[:, 1:-1:2], first[:, 2::2]),
        (first[0::2], first[1::2]),
        (first, second),
        (first[:-1], second[1:]),
    ]:
        table = stats.contingency.crosstab(a.ravel(), b.ravel()).count
        assert stats.chi2_contingency(table).pvalue > ALPHA


@given(
    st.lists(st.sets(st.integers(0, 699), max_size=40), min_size=1, max_size=20),
    st.sampled_from([3, 90, 5000]),
)
def test_a_draw_depends_on_its_arm_and_not_on_its_neighbours(subsets, m):
    n, means = 700, np.linspace(0, 1, 700)
    full = a_round(ArmSets.shared(n, np.arange(n, dtype=np.int32), len(subsets)), m, means)
    lists = [
        [*subset, *range(300 + t, 500)] if t % 3 == 1 else [*subset]
        for t, subset in enumerate(subsets)
    ]
    offsets = np.cumsum([0, *map(len, lists)])
    some = ArmSets(n, offsets, np.array([arm for own in lists for arm in own], dtype=np.int32))
    expected = [full[t * n + arm] for t, own in enumerate(lists) for arm in own]
    assert a_round(some, m, means).tolist() == expected
