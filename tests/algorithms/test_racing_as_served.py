"""A real closing round chooses the highest means, and its counts earn the printed epsilon."""

import re
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

import fastbandit as fb
from fastbandit.algorithms.racing.staged.closing import (
    ClosingRound,
    chance_by_scores,
    closing_size,
    earned_epsilon,
)
from tests.helpers import served_off_plan


def closed(algorithm, pulls, sums, seed=0, **rewards):
    rewards = rewards or {"binary": True}
    trial = fb.Experiment.create(None, algorithm, len(pulls), rng=seed, **rewards)
    trial.tell(round=1, arms=np.arange(len(pulls)), pulls=pulls, sums=sums)
    trial.advance()
    return trial.result


def printed(result):
    return float(re.search(r"within ([\d.e-]+) of", result.guarantee)[1])


def worst_error(pulls, epsilon, k=1, levels=None):
    """The greatest chance that an arm is tied or passed by one of n - k that are epsilon below."""
    levels, worst = np.linspace(epsilon, 1, 201) if levels is None else levels, 0
    for best, m in enumerate(pulls):
        counts = np.arange(m + 1)[:, None]
        below = [stats.binom.cdf(-(-counts * n // m) - 1, n, levels - epsilon) for n in pulls]
        for rivals in combinations(below[:best] + below[best + 1 :], len(pulls) - k):
            chances = stats.binom.pmf(counts, m, levels) * (1 - np.prod(rivals, axis=0))
            worst = max(worst, chances.sum(axis=0).max())
    return worst


def worst_normal_error(errors, epsilon):
    z, weights = np.polynomial.hermite_e.hermegauss(200)
    wins = [
        weights @ stats.norm.cdf((epsilon + own * z[:, None]) / np.delete(errors, best)).prod(1)
        for best, own in enumerate(errors)
    ]
    return 1 - min(wins) / weights.sum()


def binary_round(pulls, delta, k=1):
    return ClosingRound(k, len(pulls) - k, delta, True, True)


def test_the_same_data_give_the_same_winner():
    design = fb.Racing(epsilon=0.15, delta=0.1, rounds=1)
    for pulls, sums, winner in [
        ([74, 71, 75, 72, 73, 66], [22, 20, 25, 29, 31, 29], 5),
        ([72, 74, 74, 73, 73, 73], [36, 37, 37, 20, 20, 20], 1),  # A tie goes to more pulls.
    ]:
        results = [closed(design, pulls, sums, seed) for seed in range(8)]
        assert {(it.selected[0], it.guarantee) for it in results} == {
            (winner, results[0].guarantee)
        }
        assert worst_error(pulls, printed(results[0])) <= 0.1


@pytest.mark.parametrize(
    ("pulls", "delta"),
    [
        ([1, 2], 0.4), ([3, 4], 0.2), ([10, 11], 0.1), ([10, 20, 20], 0.3), ([2, 90, 91], 0.05),
        ([12, 12, 12, 13], 0.5), ([81, 78, 81, 80, 81, 81], 0.1), ([200, 201, 150], 1e-9),
    ],
)  # fmt: skip
def test_epsilon_is_within_two_percent_of_what_exact_sums_allow(pulls, delta):
    earned = earned_epsilon(binary_round(pulls, delta), np.array(pulls, float), 0.01)
    assert worst_error(pulls, earned) <= delta < worst_error(pulls, 0.98 * earned)


@pytest.mark.parametrize(("pulls", "k"), [([30, 31, 25, 33], 2), ([40, 41, 42, 38, 20], 4)])
def test_several_places_divide_delta_and_have_fewer_rivals(pulls, k):
    earned = earned_epsilon(binary_round(pulls, 0.2, k), np.array(pulls, float), 0.01)
    assert worst_error(pulls, earned, k) <= 0.2 / k < worst_error(pulls, 0.85 * earned, k)


def test_one_more_pull_can_break_every_tie_and_costs_epsilon():
    """The exact design has 81 pulls of each, and no longer keeps its promise if one arm has 82."""
    design = fb.Racing(epsilon=0.15, delta=0.1, rounds=1)
    assert printed(closed(design, [81] * 6, [9] * 6)) == 0.15
    earned = printed(closed(design, pulls := [81] * 5 + [82], [9] * 6))
    assert worst_error(pulls, earned) <= 0.1 < worst_error(pulls, 0.15)


@pytest.mark.parametrize("pulls", [[5, 9], [40, 41, 400], [300, 290, 310, 305]])
def test_the_bound_for_large_counts_is_never_below_the_exact_sum(pulls):
    for low, high, epsilon in [(0.3, 0.3, 0.02), (0.5, 0.6, 0.1), (0.06, 0.2, 0.05), (0.9, 1, 0.2)]:
        counts = min(pulls) * 1.0, max(pulls) * 1.0
        bound = chance_by_scores(len(pulls) - 1, True, counts, (low, high * 1.0), epsilon)
        assert worst_error(pulls, epsilon, levels=np.linspace(low, high, 9)) <= bound


@pytest.mark.parametrize(("n", "epsilon"), [(2, 0.1), (6, 0.15), (4, 0.02), (3, 0.005)])
def test_dropouts_keep_delta_at_the_printed_epsilon_and_few_cost_little(n, epsilon):
    design, world = fb.Racing(epsilon=epsilon, delta=0.1, rounds=1), np.random.default_rng(0)
    asked = int(closing_size(binary_round(range(n), 0.1), epsilon))
    for share, most in [(0.02, 1.1), (0.2, 1.25)]:
        pulls = world.binomial(asked, 1 - share, n)
        earned = printed(closed(design, pulls, pulls // 2))
        assert worst_error(list(pulls), earned, levels=np.array([0.5 + earned / 2])) <= 0.1
        assert earned < most * epsilon


@served_off_plan
@pytest.mark.parametrize("pulls", [[100, 329], [30, 400, 500, 410], [5000] * 3 + [20]])
def test_normal_arms_get_no_noise_and_earn_what_their_own_variances_allow(pulls):
    design, sums = fb.Racing(epsilon=0.1, delta=0.1, rounds=1), np.eye(len(pulls))[1] / 1e6
    results = [closed(design, pulls, sums, seed, sd=1, normal=True) for seed in range(3)]
    assert {it.selected[0] for it in results} == {1}
    errors, earned = np.array(pulls) ** -0.5, printed(results[0])
    z = np.random.default_rng(0).normal(size=(400_000, len(pulls))) * errors

    def error(gap):
        return max(np.mean((z + gap * it).argmax(1) != it.argmax()) for it in np.eye(len(pulls)))

    assert error(earned) < 0.102 < error(0.96 * earned)


@pytest.mark.parametrize(("n", "delta"), [(2, 0.5), (5, 0.1), (40, 0.45)])
def test_more_precise_normal_arms_never_make_an_error_likelier(n, delta):
    epsilon = ClosingRound(1, n - 1, delta, False, True).threshold
    for errors in np.random.default_rng(0).choice([0.3, 0.8, 1.0], (10, n)):
        assert worst_normal_error(errors, epsilon) <= delta + 1e-6
