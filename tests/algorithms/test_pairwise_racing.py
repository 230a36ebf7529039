"""PairwiseRacing's bets are fair, its sums are carried rightly, and it keeps to delta."""

import math
from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial.hermite_e import hermegauss
from scipy import stats

import fastbandit as fb
from fastbandit.algorithms.racing import wealth
from fastbandit.algorithms.racing.allocation import RoundOptions
from fastbandit.algorithms.racing.pairwise import bets
from fastbandit.algorithms.racing.pairwise import state as states
from fastbandit.algorithms.racing.pairwise.algorithm import PairwiseRace
from fastbandit.algorithms.racing.pairwise.bets import Side, bet_against, log_e_value
from fastbandit.algorithms.racing.pairwise.planning import learn
from fastbandit.algorithms.racing.pairwise.state import TUNING
from fastbandit.contract.guarantees import Promise
from fastbandit.contract.procedures import Batch
from fastbandit.kernels.statistics.totals import PullRound, Totals
from fastbandit.protocol.sets import ArmSets
from fastbandit.protocol.streams import trial_streams
from fastbandit.statistics.rewards import Binary
from tests.algorithms import pairwise_twin
from tests.algorithms.test_twins import agreement
from tests.helpers import PAC, rows
from tests.laws import ALPHA

BOLD = TUNING._replace(kelly_fraction=3.0, held_back=1e-9)


def log_factor(leader, weakest, arm, margin, tuning, bounded):
    bet = bet_against(arm, weakest, margin, tuning.kelly_fraction, bounded)
    return log_e_value(leader, weakest, bet, tuning, bounded)


def mean_of_bet(forecasts, pulls, laws, margin, tuning, weakest=None):
    """`laws` are each side's chances of the sums 0, 1/2, 1, ... up to its pulls."""
    total = 0
    for (a, chance_a), (b, chance_b) in product(*map(enumerate, laws)):
        leader = Side(forecasts[0], 0.01, 0.25, float(pulls[0]), a / 2)
        arm = Side(forecasts[1], 0.02, 0.25, float(pulls[1]), b / 2)
        gain = log_factor(leader, weakest or leader, arm, margin, tuning, True)
        total += chance_a * chance_b * math.exp(gain)
    return total


def law_of_sum(mean, pulls, halves):
    """Of rewards 0, 1/2 and 1, with that share of the most halves that the mean allows."""
    half = halves * 2 * min(mean, 1 - mean)
    law = [1.0]
    for _ in range(pulls):
        law = np.convolve(law, [1 - mean - half / 2, half, mean - half / 2])
    return law


@pytest.mark.parametrize("tuning", [TUNING, BOLD])
@pytest.mark.parametrize("margin", [0.0, 0.05, 0.6])
@pytest.mark.parametrize("weakest_pulls", [None, 1.0, 300.0])
def test_a_bet_has_a_mean_of_at_most_one_if_the_arm_is_ahead_by_the_margin(
    margin, tuning, weakest_pulls
):
    highest = 0
    forecasts = [(0.6, 0.4), (0.02, 0.001), (0.999, 0.9), (0.3, 0.7), (0.99, 0.01)]
    for forecast, pulls, halves in product(forecasts, [(1, 1), (5, 2), (1, 6), (4, 4)], [0, 0.7]):
        for low, beyond in product(np.linspace(0, 1 - margin, 6), [0, 0.1]):
            means = low, min(low + margin + beyond, 1)
            laws = [law_of_sum(*side, halves) for side in zip(means, pulls, strict=True)]
            weakest = weakest_pulls and Side(0.9 * forecast[0], 0.01, 0.25, weakest_pulls, math.nan)
            highest = max(highest, mean_of_bet(forecast, pulls, laws, margin, tuning, weakest))
    assert 0.999 < highest <= 1 + 1e-12
    behind = [law_of_sum(mean, 4, 0) for mean in (0.6, 0.4)]
    assert mean_of_bet((0.6, 0.4), (4, 4), behind, margin, tuning) > 1.02


@pytest.mark.parametrize("margin", [0.0, 0.1])
@pytest.mark.parametrize("weakest_pulls", [7.0, 70.0])
def test_a_gaussian_bet_has_the_mean_one_at_the_margin_or_less_with_a_share(margin, weakest_pulls):
    weakest, mean = Side(0.3, 0.01, 0.25, weakest_pulls, math.nan), 0
    for (y, chance_y), (z, chance_z) in product(zip(*hermegauss(60), strict=True), repeat=2):
        leader = Side(0.3, 0.01, 0.25, 7.0, 7 * (5 - margin) + y * math.sqrt(7 * 0.25))
        arm = Side(0.1, 0.01, 0.04, 2.0, 2 * 5 + z * math.sqrt(2 * 0.04))
        factor = math.exp(log_factor(leader, weakest, arm, margin, TUNING, False))
        mean += chance_y * chance_z * factor / (2 * math.pi)
    assert mean == pytest.approx(1) if weakest_pulls == 7 else 0.5 < mean < 0.99


def test_a_bet_keeps_its_digits_over_many_pulls():
    for pulls in (1e6, 2.0**52):
        gap = 3 / math.sqrt(pulls)
        sides = [(mean, 0.25 / pulls, pulls, mean * pulls) for mean in (0.5 + gap, 0.5)]
        leader, arm = (Side(f, variance, 0.25, n, s) for f, variance, n, s in sides)
        ours = log_factor(leader, leader, arm, 0.0, TUNING, True)
        assert ours == pytest.approx(pairwise_twin.bet(sides[0], *sides, 0, TUNING), abs=1e-5)


def first_state(trials, n, epsilon):
    """The state of a race for the top 3 of n binary arms, before any pull."""
    everyone = ArmSets.shared(n, np.arange(n, dtype=np.int32), trials)
    batch = Batch(everyone, Binary(), trial_streams(0, range(trials)))
    return PairwiseRace(batch, Promise(3, epsilon, 0.1), RoundOptions())._state


@pytest.mark.parametrize("epsilon", [0.0, 0.05])
@pytest.mark.parametrize("n", [80, 2100])
def test_a_round_adds_the_twins_bet_for_each_pair(epsilon, n):
    rng, leaders = np.random.default_rng(0), [3, 50, 9]
    means, variances = rng.choice([0.2, 0.5], n), np.full(n, 0.01)
    pulls = rng.choice([4.0, 9.0], n)
    means[leaders], pulls[leaders], variances[7], pulls[8] = [0.9, 0.6, 0.7], [2, 90, 30], -1, 0
    sums, arms = 1.0 * rng.binomial(pulls.astype(int), means), np.arange(n, dtype=np.int32)
    state = first_state(1, n, epsilon)
    held, state.forecasts[:], state.forecast_variances[:] = state.wealth, means, variances
    held.leaders[:] = leaders
    results = PullRound(np.array([0, n]), arms, pulls, sums, np.zeros(1, dtype=np.uint64))
    bets.settle_bets(results, state, bets.SettlingWorkspace.empty(n, 3))
    sides, expected = [*zip(means, variances, pulls, sums, strict=True)], np.zeros((2, 3, n))
    for (kind, margin), (slot, a), b in product(enumerate([epsilon, 0]), enumerate(leaders), arms):
        if b not in {*leaders, 7, 8}:
            expected[kind, slot, b] = pairwise_twin.bet(
                sides[a], sides[50], sides[b], margin, TUNING
            )
    assert held.with_margin[0] == pytest.approx(expected[0])
    assert held.safe[0] == pytest.approx(expected.min(axis=0))


def test_wealth_is_carried_over_to_new_leaders():
    rng, held = np.random.default_rng(0), wealth.Wealth.at_start(1, 3, 7)
    held.leaders[:] = 0, 1, 2
    for _ in range(200):
        held.safe[:] += rng.normal(size=(1, 3, 7))
        held.with_margin[:] = held.safe + rng.random((1, 3, 7))
        old, leaving = held.leaders.copy(), rng.random(3) < 0.4
        held.leaders[0, leaving] = rng.permutation(np.setdiff1d(range(7), old))[: leaving.sum()]
        sums = [array[0, :, 5] for array in (held.safe, held.with_margin)]
        by_leader = (dict(zip(old[0], it, strict=True)) for it in sums)
        expected = pairwise_twin.carried(*by_leader, held.leaders[0])
        wealth.change_leaders(held, old)
        assert [it.tolist() for it in sums] == [list(it.values()) for it in expected]


def test_only_arms_that_are_beaten_for_good_lose_their_columns():
    rng, state = np.random.default_rng(0), first_state(2, 50, 0.1)
    totals, scales = Totals(*rng.random((2, 2, 50))), rng.random((2, 50))
    state, held = state._replace(totals=totals, scales=scales), state.wealth
    held.leaders[:], held.safe[:] = [40, 7, 22], rng.normal(3, 2, (2, 3, 50))
    held.with_margin[:] = held.safe + 5
    arrays = [state.arms, scales, *totals, held.with_margin, held.safe]
    before = [array.copy() for array in arrays]
    kept = (held.safe[0].min(axis=0) < 1) | np.isin(range(50), held.leaders)
    state.running[1] = False
    states.drop_for_good(state, 1.0, np.empty(50))
    assert held.sizes.tolist() == [kept.sum(), 50]
    assert np.take_along_axis(state.arms, held.leaders, 1).tolist() == [[40, 7, 22]] * 2
    for old, new in zip(before, arrays, strict=True):
        assert np.array_equal(new[0, ..., : kept.sum()], old[0][..., kept])
        assert np.array_equal(new[1], old[1])


def test_on_many_arms_to_drop_some_changes_no_trial(monkeypatch):
    """Here no arm that is beaten for good would have led again."""
    arms, algorithm = (
        fb.instances.segment(30_000, k=2, low=0.1, rng=0),
        fb.PairwiseRacing(k=2, **PAC),
    )
    dropping = fb.simulate(algorithm, arms, trials=3, rng=0)
    monkeypatch.setattr(states, "drop_for_good", lambda *_: None)
    assert rows(fb.simulate(algorithm, arms, trials=3, rng=0)) == rows(dropping)
    assert dropping.correct.all()


def hard(n, k, gap=0.1001):
    return np.where(np.arange(n) < k, 0.55, 0.55 - gap)


def hostile_days(algorithm, means):
    """Each day is as bad as can be for the best arm's record: poor when it is pulled the most."""
    chosen = []
    for seed in range(200):
        world = np.random.default_rng(seed)

        def pull(arms, pulls, world=world):
            is_favoured = pulls[arms == 0].sum() >= pulls.mean()
            return world.binomial(pulls, means[arms] + (-0.2 if is_favoured else 0.2))

        result = fb.run(
            algorithm, fb.Oracle(means.size, pull, binary=True), rng=seed, max_rounds=300
        )
        chosen.append(result.selected[0] if result.status == "finished" else 0)
    return np.array(chosen) != 0


def withdrawals(algorithm, means):
    """The last arm, which is the clear winner, leaves after a round in which it led."""
    wrong = []
    for seed in range(80):
        world = np.random.default_rng(seed)
        test = fb.Experiment.create(None, algorithm, means.size, rng=seed, binary=True)
        while not test.done and test.ask().round < 80:
            if test.ask().round == 3:
                test.withdraw([means.size - 1])
            owed = test.ask()
            sums = world.binomial(owed.pulls, means[owed.arms])
            test.tell(round=owed.round, arms=owed.arms, pulls=owed.pulls, sums=sums)
            test.advance()
        wrong.append(test.done and test.result.rounds > 2 and test.result.selected[0] != 0)
    return np.array(wrong)


def simulated(algorithm, means, sd=None):
    arms = fb.Bernoulli(means) if sd is None else fb.Gaussian(means, sd)
    trials = fb.simulate(algorithm, arms, trials=2000, rng=0, max_rounds=300, workers=1)
    return ~trials.correct & (trials.status == "finished")


SDS = [0.5, 0.005, 0.5, 0.3] + [0.5, 0.45] * 28
HARD = {
    "one best": (simulated, hard(20, 1), {"capacity": 60}),
    "k = 2": (simulated, hard(60, 2), {"k": 2, "capacity": 200}),
    "unequal sds": (partial(simulated, sd=SDS), hard(60, 1), {"capacity": 180}),
    "changing leaders": (simulated, hard(8, 2), {"k": 2, "capacity": 24}),
    "hostile days": (hostile_days, hard(12, 1), {"capacity": 60, "fill": True}),
    "withdrawals": (withdrawals, np.append(hard(60, 1), 0.75), {"capacity": 600, "fill": True}),
}
ALSO = {
    "k = 4": (simulated, hard(20, 4), {"k": 4, "capacity": 200}),
    "exact": (simulated, hard(6, 1, 0.01), {"epsilon": 0}),
    "low rates": (simulated, np.array([0.1001] + [0] * 30), {}),
    "graded": (simulated, np.array([0.7, 0.62, 0.55, 0.519, 0.449, 0.449]), {"k": 3}),
    "no capacity": (simulated, hard(20, 1), {}),
}


def shortfalls(race):
    """(trials, n) by arm. One that has lost its column lacks nothing."""
    arms, sizes = race._state.arms, race.wealth.sizes
    kept, by_arm = np.arange(arms.shape[1]) < sizes[:, None], np.zeros(arms.shape)
    by_arm[kept.nonzero()[0], arms[kept]] = race.wealth.shortfalls[kept]
    return by_arm


def failures(case, delta, monkeypatch):
    """The trials in which one of the best arms was ever beaten while a far worse arm led.

    The proof bounds the chance of that by delta. Wrong answers, which are far rarer, need it.
    """
    (play, means, options), plan, failed = case, PairwiseRace.plan_round, {}
    algorithm = fb.PairwiseRacing(**{"epsilon": 0.1, "delta": delta} | options)

    def watched(race):
        sweep = plan(race)
        leaders, left = race.leaders, np.where(race._state.withdrawn[0], -np.inf, means)
        best = np.argsort(-left)[: algorithm.k]
        is_far = means[best] > means[leaders].min(axis=1)[:, None] + algorithm.epsilon
        is_out = (shortfalls(race)[:, best] == 0) & (best[:, None] != leaders[:, None]).all(axis=2)
        failed[race] = failed.get(race, False) | (is_far & is_out).any(axis=1)
        return sweep

    monkeypatch.setattr(PairwiseRace, "plan_round", watched)
    wrong = play(algorithm, means)
    ever = np.concatenate(list(failed.values()))[-wrong.size :]
    assert not (wrong & ~ever).any()
    return ever


def is_within(errors, delta):
    return stats.binom.sf(errors.sum() - 1, errors.size, delta) > ALPHA


@pytest.mark.parametrize("name", [
    pytest.param(name, marks=[pytest.mark.slow] * (name in {"hostile days", "withdrawals"}))
    for name in HARD | ALSO
])  # fmt: skip
def test_the_error_stays_within_delta(name, monkeypatch):
    assert is_within(failures((HARD | ALSO)[name], 0.05, monkeypatch), 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", HARD)
def test_those_tests_notice_leaders_that_are_chosen_with_the_rounds_rewards(name, monkeypatch):
    """The arms that paid most take the leaders' slots, with the stakes that were set for those."""
    settle, name_leaders = PairwiseRace.take_in, PairwiseRace.name_leaders

    def settle_after_peeking(race, results):
        if race.has_bets:
            known = race._state
            race._state = known._replace(totals=Totals(*np.zeros((2, *known.forecasts.shape))))
            learn(race._by_column(results), race._state)
            trials, old = np.arange(race.running.size)[:, None], race.wealth.leaders.copy()
            name_leaders(race)
            race._state, new, means = known, race.wealth.leaders, known.forecasts
            means[trials, old], means[trials, new] = means[trials, new], means[trials, old]
        settle(race, results)

    def keep_leaders(race):
        if not race.has_bets or race._state.withdrawn[0, race.wealth.leaders[0]].any():
            name_leaders(race)

    monkeypatch.setattr(PairwiseRace, "take_in", settle_after_peeking)
    monkeypatch.setattr(PairwiseRace, "name_leaders", keep_leaders)
    assert not is_within(failures(HARD[name], 0.05, monkeypatch), 0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("means", "k", "epsilon"),
    [
        ([0.5, 0.4, 0.35, 0.2], 1, 0),
        (np.linspace(0.3, 0.6, 12), 3, 0.05),
        ([0.05, 0.04, 0, 0], 1, 0.02),
    ],
)
def test_it_agrees_in_law_with_its_twin(means, k, epsilon):
    parameters = {"k": k, "epsilon": epsilon, "delta": 0.1}
    twin = pairwise_twin.pairwise_racing
    assert agreement(fb.PairwiseRacing(**parameters), twin, means, parameters, 800) > ALPHA
    other = fb.PairwiseRacing(**parameters | {"delta": 0.02})
    assert agreement(other, twin, means, parameters, 400) < ALPHA


def test_a_best_arm_that_ill_luck_has_beaten_comes_back():
    algorithm = fb.PairwiseRacing(epsilon=0, delta=0.3)
    trials = fb.simulate(algorithm, fb.instances.segment(20), trials=100_000, rng=0)
    assert trials.summary()["unfinished"] == 0


def test_a_lucky_leader_or_an_arm_with_a_small_sd_is_not_starved():
    rare, uneven = fb.Bernoulli([2e-6] * 4 + [1e-6]), fb.Gaussian([1, 0, 0], sd=[3, 1, 0.001])
    runs = [
        fb.simulate(fb.PairwiseRacing(k=4, epsilon=0, delta=1e-6), rare, trials=2000, rng=0),
        fb.simulate(
            fb.PairwiseRacing(epsilon=0.1, delta=0.1, capacity=20), uneven,
            trials=50, rng=0, max_rounds=1500,
        ),
    ]  # fmt: skip
    assert [own.summary()["unfinished"] for own in runs] == [0, 0]


@st.composite
def odd_races(draw):
    """Arms with distinct means of any scale, and an algorithm for them."""
    steps = np.array(draw(st.lists(st.integers(0, 9), min_size=2, max_size=7, unique=True)))
    if draw(st.booleans()):
        sds = st.sampled_from([1e-9, 1e-3, 0.3, 3])
        arms = fb.Gaussian(steps, draw(st.lists(sds, min_size=steps.size, max_size=steps.size)))
    else:
        rates = steps * draw(st.sampled_from([1e-9, 1e-6, 1e-3, 1 / 9]))
        arms = fb.Bernoulli(1 - rates if draw(st.booleans()) else rates)
    k, gap = draw(st.integers(1, steps.size - 1)), np.diff(np.sort(arms.means)).min()
    capacity = draw(st.sampled_from([None, k + 1, k + 2, 20, 1000]))
    return arms, fb.PairwiseRacing(
        k=k, epsilon=gap * draw(st.sampled_from([0, 0.5])), capacity=capacity,
        delta=draw(st.sampled_from([0.1, 1e-6])), fill=bool(capacity) and draw(st.booleans()),
    )  # fmt: skip


@settings(max_examples=80)
@given(odd_races())
def test_every_arm_in_the_way_is_pulled_again_within_n_rounds(case):
    (arms, algorithm), plan, waits = case, PairwiseRace.plan_round, {}

    def watched(race):
        sweep, trials = plan(race), np.arange(race.running.size)
        pulled = np.zeros((trials.size, len(arms)), dtype=bool)
        pulled[sweep.arms.spread(trials), sweep.arms.column] = True
        assert pulled[trials[:, None], race.leaders][race.running].all()
        waiting = (shortfalls(race) > 0) & race.running[:, None] & ~pulled
        waits[race] = (waits.get(race, 0) + 1) * waiting
        assert waits[race].max() < len(arms)
        return sweep

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PairwiseRace, "plan_round", watched)
        runs = fb.simulate(algorithm, arms, trials=20, rng=0, max_rounds=150, workers=1)
    assert algorithm.capacity or (runs.status == "finished").all()


def test_it_takes_far_fewer_pulls_than_anytime_racing():
    arms, question = fb.Bernoulli([0.5, 0.45, 0.43, 0.4]), {"epsilon": 0, "delta": 0.1}
    ours, theirs = (
        fb.simulate(kind(**question), arms, trials=2000, rng=0)
        for kind in (fb.PairwiseRacing, fb.AnytimeRacing)
    )
    assert 2.5 * ours.pulls.mean() < theirs.pulls.mean()


@pytest.mark.parametrize(("k", "capacity"), [(1, 2), (3, 4), (2, 37), (1, 5000)])
@pytest.mark.parametrize("fill", [False, True])
def test_capacity(k, capacity, fill):
    algorithm = fb.PairwiseRacing(k=k, epsilon=0, delta=0.05, capacity=capacity, fill=fill)
    trials = fb.simulate(
        algorithm, fb.Bernoulli(np.linspace(0.1, 0.9, 6)), trials=30, rng=0, history=True
    )
    sizes = {record.pulls for history in trials.history for record in history}
    assert sizes == {capacity} if fill else max(sizes) <= capacity
    assert trials.correct.mean() > 0.8


@pytest.mark.parametrize(
    "arms",
    [
        fb.Bernoulli([1, 0, 0]), fb.Bernoulli([3e-9, 1e-9, 0]), fb.Bernoulli([1, 1 - 1e-9, 0.5]),
        fb.Gaussian([1e90, 0, -1e90], 1e80), fb.Gaussian([1e15 + 1, 1e15, 1e15], 1),
        fb.Gaussian([1, 0, 0.9], [1e-11, 5, 1e-3]), fb.Categorical([-3, 0, 9], np.eye(3)[::-1] + 1),
    ],
)  # fmt: skip
@pytest.mark.parametrize("minimize", [False, True])
def test_extreme_arms(arms, minimize):
    algorithm = fb.PairwiseRacing(k=2 if minimize else 1, epsilon=0, delta=0.001)
    trials = fb.simulate(algorithm, arms, trials=200, rng=0, minimize=minimize)
    assert (trials.summary()["unfinished"], trials.correct.mean() > 0.98) == (0, True)


def test_bad_settings():
    with pytest.raises(ValueError, match="fill needs a capacity"):
        fb.PairwiseRacing(epsilon=0, delta=0.1, fill=True)
    with pytest.raises(ValueError, match="capacity"):
        fb.PairwiseRacing(k=3, epsilon=0, delta=0.1, capacity=3)
    with pytest.raises(ValueError, match="n times k must be at most 20,000,000"):
        fb.run(fb.PairwiseRacing(k=2001, epsilon=0.1, delta=0.1), fb.instances.segment(10_000))


@pytest.mark.parametrize("minimize", [False, True])
def test_a_leader_that_is_behind_by_less_than_epsilon_still_wins_at_extreme_rates(minimize):
    """A stake that suits only one of two unequal variances can lose for ever."""
    rates = np.array([0.062, 0.061, 0.058, 0.048, 0.041, 0.027, 0.024, *[0.012] * 13])
    arms, algorithm = (
        fb.Bernoulli(1 - rates if minimize else rates),
        fb.PairwiseRacing(k=5, epsilon=0.05, delta=0.1),
    )
    assert fb.simulate(algorithm, arms, trials=3000, rng=0, minimize=minimize).pulls.max() < 10**6
