import numpy as np
import pytest
from scipy import optimize, special

import fastbandit as fb

MU1 = [0.5, 0.45, 0.43, 0.4]


@pytest.mark.parametrize(
    ("arms", "options", "time", "weights"),
    [
        (fb.Bernoulli(MU1), {}, 989.7921, [0.4165, 0.3903, 0.1362, 0.0570]),
        (
            fb.Bernoulli([0.3, 0.21, 0.2, 0.19, 0.18]),
            {},
            326.6421,
            [0.3359, 0.2515, 0.1766, 0.1324, 0.1036],
        ),
        (fb.Bernoulli(MU1), {"k": 2}, 5246.21, [0.0201, 0.4699, 0.4694, 0.0406]),
        (fb.Bernoulli(MU1), {"epsilon": 0.05}, 279.43, [0.3878, 0.3305, 0.1821, 0.0995]),
        (fb.Gaussian(MU1, 0.5), {}, 993.20, [0.4168, 0.3896, 0.1364, 0.0573]),
        (
            fb.Gaussian([1, 2, 3, 4, 5]),
            {"minimize": True},
            8.9354,
            [0.4505, 0.4449, 0.0639, 0.0263, 0.0144],
        ),
        (
            fb.Bernoulli([0.6, 0.57, 0.55, 0.5]),
            {"k": 3},
            989.7921,
            [0.0570, 0.1362, 0.3903, 0.4165],
        ),
        (fb.Gaussian([0, 2], [1, 3]), {}, 8, [0.25, 0.75]),
        (fb.Bernoulli([1, 0]), {}, 1 / np.log(2), [0.5, 0.5]),
    ],
)
def test_known_values(arms, options, time, weights):
    bound = fb.lower_bound(arms, **options)
    assert (bound.time, bound.exact) == (pytest.approx(time, rel=2e-5), True)
    np.testing.assert_allclose(bound.weights, weights, atol=6e-5)
    if "epsilon" not in options:
        assert bound.pulls == pytest.approx(time * 0.8 * np.log(9), rel=2e-5)
    assert ("as delta goes to 0" in str(bound)) == bound.asymptotic == ("epsilon" in options)


def test_an_arm_that_nothing_can_be_below_needs_no_pulls():
    assert fb.lower_bound(fb.Bernoulli([0, 0, 0]), epsilon=0.1).time == pytest.approx(
        -2 / np.log(0.9)
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_bracket_for_many_arms_holds_the_true_time(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    arms = (
        fb.Gaussian(rng.random(12), rng.uniform(0.2, 1, 12))
        if seed % 2
        else fb.Bernoulli(rng.random(12))
    )
    exact = fb.lower_bound(arms, 2 + seed)
    monkeypatch.setattr("fastbandit.comparison.bound._MOST_ARMS_SOLVED", 5)
    bracket = fb.lower_bound(arms, 2 + seed)
    assert 0.8 * exact.time < bracket.time <= exact.time * (1 + 1e-4) < bracket.time_at_most
    assert (bracket.exact, "T* is between" in str(bracket)) == (False, True)


def test_what_has_no_bound_is_refused():
    with pytest.raises(ValueError, match=r"ranks 2 and 3 are both 0.4.*give an epsilon"):
        fb.lower_bound(fb.Bernoulli([0.4, 0.9, 0.4]), k=2)
    with pytest.raises(TypeError, match="known for Bernoulli and Gaussian"):
        fb.lower_bound(fb.Categorical([0, 1, 2], [[1, 1, 1], [1, 2, 3]]))


def test_top_two_for_two_arms_stays_above_the_bound_and_near_its_shares():
    arms, algorithm = fb.Bernoulli([0.8, 0.6, 0.45, 0.3]), fb.TopTwo(k=2, delta=1e-30)
    bound = fb.lower_bound(arms, k=2, delta=1e-30)
    runs = fb.simulate(algorithm, arms, trials=128, rng=0, allocation=True)
    assert bound.pulls < runs.pulls.mean() < 1.3 * bound.pulls
    np.testing.assert_allclose(
        runs.allocation.mean(axis=0) / runs.pulls.mean(), bound.weights, atol=0.02
    )


def test_with_an_epsilon_the_time_is_that_of_the_cheapest_good_answer():
    arms = fb.Gaussian([1e-4, 0, 0], sd=[1, 0.01, 1])
    bound = fb.lower_bound(arms, epsilon=0.1)
    assert (round(bound.time), bound.exact, bound.weights.argmin()) == (406, True, 1)
    assert not fb.lower_bound(arms, k=2, epsilon=0.1).exact


def test_with_an_epsilon_the_pulls_hold_at_the_delta_given():
    assert fb.lower_bound(fb.Gaussian([0, 0]), epsilon=0.1).pulls == 0  # Either arm will do.
    bound = fb.lower_bound(fb.Gaussian([0, -0.05, -0.4]), epsilon=0.1, delta=0.1)
    assert bound.pulls == pytest.approx(0.8 * np.log(9) / (0.5**2 / 2))
    assert fb.lower_bound(fb.Bernoulli([0.95, 0.1]), epsilon=0.1).pulls == 0
    assert "Lower bound" not in repr(
        fb.compare(fb.Bernoulli(MU1), epsilon=0.1, delta=0.1, trials=5)
    )


def least_cost(arms, weights, epsilon):
    """By a search over the pair of means, for the first arm against each other."""
    p, costs = arms.means, []
    for b in range(1, p.size):

        def cost(x, b=b):
            pairs = (p[0], x), (p[b], min(x + epsilon, 1))
            kls = [special.rel_entr(m, q) + special.rel_entr(1 - m, 1 - q) for m, q in pairs]
            return weights[0] * kls[0] + (weights[b] and weights[b] * kls[1])

        ends = max(p[b] - epsilon, 0), min(p[0], 1 - epsilon)
        found = optimize.minimize_scalar(cost, bounds=ends, options={"xatol": 1e-13}).fun
        costs.append(min(found, *map(cost, ends)))
    return min(costs)


@pytest.mark.parametrize("epsilon", [0, 1e-3, 0.1, 0.6])
@pytest.mark.parametrize("power", [0.02, 1, 8])
def test_no_other_shares_buy_more_than_the_optimal_ones(epsilon, power):
    rng = np.random.default_rng(0)
    arms = fb.Bernoulli(np.sort(rng.random(5) ** power)[::-1])
    bound = fb.lower_bound(arms, epsilon=epsilon)
    assert least_cost(arms, bound.weights, epsilon) * bound.time == pytest.approx(1, rel=1e-5)
    for _ in range(10):
        others = (bound.weights + 1e-3) * rng.uniform(0.9, 1.1, 5)
        assert least_cost(arms, others / others.sum(), epsilon) * bound.time < 1 + 1e-5


def test_a_mean_within_epsilon_of_1_may_need_only_its_own_pulls():
    bound = fb.lower_bound(fb.Bernoulli([1, 1, 1, 0.3]), epsilon=0.1)
    assert (bound.time, bound.weights[0]) == pytest.approx((-1 / np.log(0.9), 1))
