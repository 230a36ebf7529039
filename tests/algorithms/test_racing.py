"""Racing's sizes are exact, its tests keep to their shares, and its answers keep to delta."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import fastbandit as fb
from benchmarks import racing_twin as twin
from fastbandit.algorithms.racing.staged import design, verdicts
from fastbandit.algorithms.racing.staged.algorithm import StagedRace
from fastbandit.algorithms.racing.staged.closing import ClosingRound, closing_size
from fastbandit.algorithms.racing.staged.thresholds import EXACTLY, solve_threshold
from fastbandit.algorithms.racing.staged.verdicts import StagedSetting
from fastbandit.arms.base import info_of
from fastbandit.contract.algorithm import most_pulls
from tests.laws import ALPHA, same_law, within_delta


def one_round(arms, **question):
    return fb.run(fb.Racing(**question, rounds=1), arms, rng=0).pulls // len(arms)


def worst_error(pulls, n, epsilon):
    levels = np.linspace(epsilon, 1, 401 if pulls < 3000 else 41)
    return twin.outranked(pulls, n - 1, levels, epsilon).max()


def test_one_round_has_sobel_and_huyetts_sizes():
    sizes = [one_round(fb.Bernoulli([0.5] * n), epsilon=0.15, delta=0.1) for n in range(2, 9)]
    assert sizes == [37, 55, 67, 75, 81, 87, 91]


@pytest.mark.parametrize(
    ("n", "epsilon", "delta"),
    [
        (2, 0.05, 0.1), (3, 0.3, 0.01), (2, 0.9, 0.4), (1000, 0.5, 0.3), (50, 0.1, 1e-6),
        (10**5, 0.2, 0.5), (4, 0.02, 0.1), (2000, 0.03, 0.1),
    ],
)  # fmt: skip
def test_one_round_is_just_large_enough_at_the_worst_level(n, epsilon, delta):
    pulls = one_round(fb.Bernoulli([0.5] * n), epsilon=epsilon, delta=delta)
    fewer = pulls - 1 if pulls < 20_000 else int(0.97 * pulls)
    assert worst_error(pulls, n, epsilon) <= delta < worst_error(fewer, n, epsilon)


@pytest.mark.parametrize(
    ("others", "epsilon", "low", "high"),
    [(1, 0.001, 0.0, 1.0), (30, 0.002, 0.0, 1.0), (19, 0.001, 0.0, 0.03), (200, 0.01, 0.95, 1.0)],
)
def test_a_rough_size_is_enough_and_within_3_percent(others, epsilon, low, high):
    pulls = closing_size(ClosingRound(1, others, 0.1, True, True, low, high), epsilon, exact=False)
    level = min(max((1 + epsilon) / 2, low), high)
    error, with_fewer = (
        twin.outranked(int(m), others, level, epsilon) for m in (pulls, 0.97 * pulls)
    )
    assert error <= 0.1 < with_fewer


def test_normal_arms_get_bechhofers_size_in_proportion_to_their_variances():
    assert twin.bechhofer(2, 0.05) == pytest.approx(2.7101, abs=1e-4)  # His table of 1954.
    algorithm, arms = (
        fb.Racing(epsilon=0.1, delta=0.05, rounds=1),
        fb.Gaussian([0, 0, 0], [1, 2, 3]),
    )
    trials = fb.simulate(algorithm, arms, trials=1, rng=0, allocation=True)
    expected = np.ceil((twin.bechhofer(2, 0.05) * np.array([1, 2, 3]) / 0.1) ** 2)
    assert trials.allocation[0].tolist() == expected.tolist()


@pytest.mark.parametrize("others", [1, 7, 2000, 10**8])
@pytest.mark.parametrize("chance", [0.4, 0.01, 1e-9, 1e-30])
def test_the_thresholds_are_scipys(others, chance):
    for circle, theirs in [(True, twin.circle), (False, twin.bechhofer)]:
        ours = solve_threshold(float(others), chance, True, circle, EXACTLY)
        assert ours == pytest.approx(theirs(others, chance), abs=2e-5)


@pytest.mark.parametrize("others", [1, 30])
def test_the_thresholds_for_chernoffs_law_are_those_of_a_simulation(others):
    scores = np.sqrt(np.random.default_rng(0).exponential(2, (400_000, others + 2)))
    up, down, own = scores[:, 2:].max(axis=1), scores[:, 0], scores[:, 1]
    c, h = (solve_threshold(float(others), 0.05, False, it, EXACTLY) for it in (True, False))
    assert np.mean(up**2 + down**2 > c * c) + np.mean(own > c) == pytest.approx(0.05, abs=0.0016)
    by_pairs = others * math.exp(-h * h / 4)
    assert min(np.mean(up + down > h), by_pairs) == pytest.approx(0.05, abs=0.0016)


@settings(max_examples=200)
@given(st.floats(0, 1), st.integers(1, 10**6), st.floats(0.1, 12), st.booleans())
def test_no_arm_is_left_undrawn_that_the_first_test_would_keep(kth, pulls, c, binary):
    bars = np.empty(1)
    setting = StagedSetting(0.0, True, binary, np.ones(1), np.ones(1))
    verdicts.find_bars(np.array([kth]), float(pulls), c, setting, bars)
    a, b = kth - binary / pulls, bars[0] + binary / pulls
    assert bars[0] < 0 or pulls * (twin.kl(a, (a + b) / 2) + twin.kl(b, (a + b) / 2)) > c * c / 2


def arms_of(kind, means):
    means = np.asarray(means)
    if kind == "ratings":  # As noisy as bounded rewards can be, but not known to be binary.
        return fb.Categorical([0, 0.5, 1], np.stack([1 - means, 0 * means, means], axis=1))
    sds = {"normal": 0.5, "unequal sds": np.resize([0.5, 0.02, 0.3], means.size)}
    return fb.Bernoulli(means) if kind == "binary" else fb.Gaussian(means, sds[kind])


KINDS = ["binary", "ratings", "normal", "unequal sds"]


def is_within(events, chance):
    return stats.binom.sf(np.sum(events) - 1, len(events), chance) > ALPHA


def drops_of_the_best(kind, k, rounds):
    """Among arms that all but tie, the trials in which a round drops one of the best k."""
    arms = arms_of(kind, np.where(np.arange(60) < k, 0.5 + 1e-9, 0.5))
    play = partial(fb.simulate, arms=arms, trials=6000, rng=0, allocation=True, workers=1)
    algorithm = fb.Racing(k=k, epsilon=0, delta=0.4, schedule=[400])
    before, after = (play(algorithm, max_rounds=most) for most in (rounds, rounds + 1))
    is_out = (before.allocation == after.allocation)[:, :k]
    return (is_out & ~(after.selected[:, :, None] == np.arange(k)).any(axis=1)).any(axis=1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("k", [1, 3])
def test_testing_rounds_drop_the_best_no_more_often_than_their_shares(kind, k):
    assert is_within(drops_of_the_best(kind, k, rounds=1), 0.4 / 4)
    assert is_within(drops_of_the_best(kind, k, rounds=3), 0.4 / 2)


@pytest.mark.parametrize("kind", ["binary", "normal"])
def test_that_test_notices_arms_that_are_named_after_the_rounds_rewards(kind, monkeypatch):
    judge = StagedRace._judge

    def after_peeking(race, served, *rest, **named):
        means = race._arms.scored(served.means(), race.ties)
        race._is_named[:] = race._arms.within(means.top(race._standings.places))
        judge(race, served, *rest, **named)

    monkeypatch.setattr(StagedRace, "_judge", after_peeking)
    assert not is_within(drops_of_the_best(kind, 1, rounds=1), 0.4 / 4)


@pytest.mark.parametrize("kind", ["binary", "normal"])
def test_that_test_notices_a_threshold_for_too_few_arms(kind, monkeypatch):
    right = design.thresholds_for

    def for_one_rival(share, normal_scores, circle, k, n):
        table = right(share, normal_scores, circle, k, n)
        c = solve_threshold(1.0, share / k, normal_scores, circle, EXACTLY)
        return table._replace(solved=np.full_like(table.solved, c))

    monkeypatch.setattr(design, "thresholds_for", for_one_rival)
    assert not is_within(drops_of_the_best(kind, 1, rounds=1), 0.4 / 4)


@pytest.mark.parametrize("rounds", [2, None])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("n", "k", "level"), [(2, 1, 0.55), (40, 1, 0.55), (12, 4, 0.55), (30, 1, 0.0301), (30, 2, 1.0)]
)
def test_it_keeps_its_promises_on_hard_instances(kind, rounds, n, k, level):
    arms = arms_of(kind, np.where(np.arange(n) < k, level, level - 0.0301))
    algorithm = fb.Racing(k=k, epsilon=0.03, delta=0.2, rounds=rounds)
    trials = fb.simulate(algorithm, arms, trials=5000, rng=0)
    assert within_delta(trials, 0.2)
    assert trials.rounds.max() <= (rounds or 12)
    assert trials.pulls.max() <= (most_pulls(algorithm, n, info_of(arms).rewards) or math.inf)


@pytest.mark.parametrize("kind", ["binary", "normal"])
def test_one_round_spends_all_of_delta(kind):
    arms = arms_of(kind, [0.55, 0.4499, 0.4499, 0.4499])
    trials = fb.simulate(fb.Racing(epsilon=0.1, delta=0.2, rounds=1), arms, trials=100_000, rng=0)
    assert within_delta(trials, 0.2)
    assert 1 - trials.correct.mean() > 0.19


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([0, 1e-4, 0.02, 0.3, 0.5, 0.5001, 0.98, 1]), min_size=2, max_size=9),
    st.integers(1, 8), st.sampled_from([1e-4, 0.01, 0.6]), st.sampled_from([1e-30, 0.5]),
    st.sampled_from([1, 2, 3, 8, 1000, None]), st.sampled_from(KINDS), st.booleans(),
)  # fmt: skip
def test_every_run_ends_within_its_bounds(means, k, epsilon, delta, rounds, kind, minimize):
    arms, k = arms_of(kind, means), min(k, len(means))
    algorithm = fb.Racing(k=k, epsilon=epsilon, delta=delta, rounds=rounds)
    trials = fb.simulate(algorithm, arms, trials=4, rng=0, max_rounds=80, minimize=minimize)
    assert (trials.status == "finished").all()
    assert trials.correct.all() or delta == 0.5
    assert trials.rounds.max() <= (rounds or 80)
    assert trials.pulls.max() <= (
        most_pulls(algorithm, len(arms), info_of(arms).rewards) or math.inf
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("means", "k", "epsilon", "rounds"),
    [
        ([0.5, 0.47, 0.45, 0.4, 0.3], 1, 0.02, 3),
        (np.linspace(0.5, 0.95, 30), 3, 0.02, 4),
        (np.linspace(0.01, 0.12, 12), 2, 0.02, 3),
        (np.linspace(0, 0.98, 300), 1, 0.01, 4),
    ],
)
def test_a_slow_twin_agrees_in_law(means, k, epsilon, rounds):
    means, rng = np.array(means), np.random.default_rng(0)
    algorithm = fb.Racing(k=k, epsilon=epsilon, delta=0.1, rounds=rounds, schedule=[200])
    ours = fb.simulate(algorithm, fb.Bernoulli(means), trials=20_000, rng=0)
    chosen, pulls, taken = zip(
        *(twin.racing(means, k, epsilon, 0.1, rounds, 200, rng) for _ in range(500)), strict=True
    )
    assert same_law(ours.rounds.tolist(), taken) > ALPHA
    outcomes = [*zip(map(frozenset, ours.selected.tolist()), ours.rounds.tolist(), strict=True)]
    assert same_law(outcomes, [*zip(map(frozenset, chosen), taken, strict=True)]) > ALPHA
    assert stats.mannwhitneyu(ours.pulls, pulls).pvalue > ALPHA


def test_on_an_oracle_an_exact_race_brings_dropped_arms_back():
    """The best arm has no success in the first round, and the other two tie for ever."""
    days = iter([[0, 0.5, 0.5], *[[0.9, 0.5, 0.5]] * 40])
    oracle = fb.Oracle(3, lambda arms, pulls: np.take(next(days), arms) * pulls // 1, binary=True)
    result = fb.run(fb.Racing(epsilon=0, delta=0.1, schedule=[200]), oracle, rng=0, max_rounds=40)
    assert (result.history[1].arms, result.status, result.selected[0]) == (2, "finished", 0)


def test_a_schedule_sets_the_first_rounds_and_a_late_step_gives_way_to_the_closing_round():
    arms = fb.Bernoulli([0.5] * 50)
    algorithm = fb.Racing(epsilon=0.1, delta=0.1, rounds=4, schedule=[5, 20, 10**6])
    *first, last = [it.pulls // it.arms for it in fb.run(algorithm, arms, rng=0).history]
    assert first == [5, 15]
    assert one_round(arms, epsilon=0.1, delta=0.1) < last < one_round(arms, epsilon=0.1, delta=0.03)


def test_bounded_rewards_cost_what_chernoffs_tails_ask():
    pulls = one_round(arms_of("ratings", [0.5, 0.5]), epsilon=0.1, delta=0.1)
    by_pairs = optimize.brentq(lambda m: (2 * math.sqrt(0.55 * 0.45)) ** (2 * m) - 0.1, 1, 1e4)
    assert pulls == math.ceil(by_pairs)


TABLE = fb.ItemTable(np.random.default_rng(0).random((2000, 8)) < np.linspace(0.5, 0.7, 8))


@pytest.mark.parametrize("rounds", [1, 2, 3, 5])
def test_on_items_it_keeps_to_its_rounds(rounds):
    algorithm = fb.Racing(k=2, epsilon=0.005, delta=0.05, rounds=rounds)
    trials = fb.simulate(algorithm, TABLE, trials=300, rng=0, history=True)
    assert within_delta(trials, 0.05)
    assert trials.rounds.max() <= rounds
    assert trials.history[0][0].pulls == 8 * math.ceil(50 * (2000 / 50) ** (1 / rounds))


def test_on_items_a_schedule_counts_items_and_endless_ones_have_no_last_round():
    algorithm = fb.Racing(epsilon=0.001, delta=0.05, rounds=3, schedule=[10, 30])
    assert [it.pulls // it.arms for it in fb.run(algorithm, TABLE, rng=0).history] == [10, 20, 1970]
    endless = fb.ItemOracle(2, lambda arm, items: [arm] * len(items))
    with pytest.raises(ValueError, match="finite set of items"):
        fb.run(algorithm, endless)
    assert fb.run(fb.Racing(epsilon=0.1, delta=0.05), endless, rng=0).selected.tolist() == [1]
