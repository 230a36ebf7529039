"""Intervals, stopping and withdrawal for every algorithm, and AnytimeRacing under any serving."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastbandit as fb
from fastbandit.contract.certificates import ON_INTERVALS
from fastbandit.contract.guarantees import Promise
from fastbandit.statistics import intervals
from fastbandit.statistics.rewards import UNIT_INTERVAL
from tests.helpers import PAC, ROUND_BASED, facts, served_off_plan, world
from tests.laws import ALPHA, evenness

MEANS, NAMES = np.array([0.2, 0.8, 0.5, 0.45]), ["a", "b", "c", "d"]


def exactly(arms, pulls):
    return np.round(pulls * MEANS[arms])


def serve(experiment):
    owed = experiment.ask()
    experiment.tell(
        round=owed.round, arms=owed.arms, pulls=owed.pulls, sums=exactly(owed.arms, owed.pulls)
    )


@served_off_plan
@pytest.mark.parametrize(
    ("name", "minimize"),
    [
        *((name, False) for name in ROUND_BASED),
        *((name, True) for name in ("racing", "anytime-racing", "pairwise-racing", "own")),
    ],
)
def test_any_experiment_has_a_table_and_can_be_stopped(name, minimize, tmp_path):
    algorithm, path = ROUND_BASED[name](1), tmp_path / "e.db"
    experiment = fb.Experiment.create(path, algorithm, NAMES, rng=0, minimize=minimize, binary=True)
    assert (experiment.progress().certified_epsilon, experiment.progress().best.size) == (1, 0)
    experiment.tell(round=1, arms=NAMES, pulls=40, sums=40 * MEANS)
    progress = experiment.progress()
    table, best = pd.DataFrame(progress.table), 0 if minimize else 1
    bets = ["beaten"] if name == "pairwise-racing" else []
    assert list(table) == ["name", "pulls", "mean", "lower", "upper", *bets, "state"]
    np.testing.assert_allclose(
        [table.lower, table.upper], fb.intervals(40, 40 * MEANS, progress.delta, binary=True)
    )
    if name != "anytime-racing":  # Only that counts an open round.
        experiment.advance(force=True)
        progress = experiment.progress()
    if experiment.done:
        return
    assert 0 < progress.certified_epsilon < 1
    gaps = progress.gaps()
    ahead = np.delete(-gaps["lower"] if minimize else gaps["upper"], best).max()
    if name == "anytime-racing":  # The intervals that it stops on are tighter.
        assert 0.75 * ahead < progress.certified_epsilon < ahead
    else:
        assert progress.certified_epsilon == pytest.approx(ahead)

    result = experiment.stop()
    promised = float(result.guarantee.split("within ")[1].split()[0])
    assert progress.certified_epsilon <= promised < 1.01 * progress.certified_epsilon
    assert (result.names, result.pulls, result.status) == ((NAMES[best],), 160, "stopped")
    assert result.table["state"].tolist().count("chosen") == 1
    again = fb.Experiment.open(path, algorithm=algorithm)
    assert again.stop().to_dict() == json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert json.loads(json.dumps(again.progress().to_dict(), allow_nan=False))["done"]
    for call in (again.ask, again.advance, lambda: again.withdraw(["c"])):
        with pytest.raises(ValueError, match="is done"):
            call()


@pytest.mark.parametrize("name", ROUND_BASED)
@pytest.mark.parametrize("rounds_before", [0, 1])
def test_a_withdrawn_arm_is_never_asked_for_or_chosen(name, rounds_before, tmp_path):
    algorithm = ROUND_BASED[name](1)
    experiment = fb.Experiment.create(tmp_path / "e.db", algorithm, NAMES, rng=0, binary=True)
    for _ in range(rounds_before):
        serve(experiment)
        experiment.advance()
    if experiment.done:
        return
    for _ in range(2):
        experiment.withdraw(["b"])

    def pull(arms, pulls):
        assert 1 not in arms
        return exactly(arms, pulls)

    result = experiment.run(pull)
    assert result.names != ("b",)
    assert result.table["state"][1] == "withdrawn"
    assert result.guarantee == "none" or "Withdrawn arms do not count" in result.guarantee
    if "within" in result.guarantee:  # Whatever it now promises must be true.
        assert 0.5 - MEANS[result.selected[0]] <= float(
            result.guarantee.split("within ")[1].split()[0]
        )
    assert facts(fb.Experiment.open(tmp_path / "e.db", algorithm=algorithm).result) == facts(result)


def test_arms_come_back_when_their_leader_is_withdrawn():
    algorithm = fb.AnytimeRacing(epsilon=0.01, delta=0.1)
    earlier = [2000] * 4, [400, 1600, 1000, 900]
    experiment = fb.Experiment.create(None, algorithm, NAMES, earlier=earlier, binary=True)
    while "a" in experiment.ask().names:
        serve(experiment)
        experiment.advance()
    with pytest.raises(ValueError, match="would leave 0 arm"):
        experiment.withdraw(NAMES)
    experiment.withdraw(["b", "c"])
    result = experiment.run(exactly)
    assert (result.names, result.guarantee.startswith(algorithm.guarantee)) == (("d",), True)
    with pytest.raises(ValueError, match="earlier data"):
        fb.Experiment.create(None, fb.DeltaElimination(**PAC), NAMES, earlier=earlier, binary=True)


def test_it_uses_pulls_that_are_short_extra_unasked_or_late(tmp_path):
    algorithm = fb.AnytimeRacing(epsilon=0.01, delta=0.1, capacity=3)
    experiment = fb.Experiment.create(tmp_path / "e.db", algorithm, NAMES, rng=0, binary=True)
    assert experiment.ask().pulls.sum() == 3
    experiment.advance()
    for _ in range(2):
        experiment.tell(round=1, arms=NAMES, pulls=[5, 1, 2, 9], sums=[1, 1, 1, 4], label="late")
        experiment.advance(round=2)
    progress = fb.Experiment.open(tmp_path / "e.db").progress()
    assert (progress.round, progress.table["pulls"].tolist()) == (3, [5, 1, 2, 9])
    assert progress.guarantee.startswith(algorithm.guarantee)
    with pytest.raises(ValueError, match="round 4 cannot be closed"):
        experiment.advance(round=4)


def test_a_capacity_is_never_passed_and_favours_no_arm():
    algorithm, arms = fb.AnytimeRacing(**PAC, capacity=7), fb.Bernoulli([0.5] * 20)
    runs = fb.simulate(
        algorithm, arms, trials=4000, rng=0, max_rounds=2, history=True, allocation=True
    )
    assert {record.pulls for trial in runs.history for record in trial} == {7}
    assert evenness(runs.allocation.sum(axis=0)) > ALPHA


def broken_promises(trials=150):
    """A server that favours the leader, serves short, and stops when a wrong arm looks best."""
    rng, means, broken = np.random.default_rng(0), np.array([0.5, 0.501]), 0
    for seed in range(trials):
        experiment = fb.Experiment.create(
            None, fb.AnytimeRacing(epsilon=0.0005, delta=0.5), 2, rng=seed, binary=True
        )
        pulls, sums = np.zeros(2, dtype=int), np.zeros(2)
        bounds = ON_INTERVALS.own_bounds(Promise(1, 0.0005, 0.5), 2, UNIT_INTERVAL, False)
        for _ in range(200):  # It looks far more often than it reports.
            estimates = sums / np.maximum(pulls, 1)
            more = (1 + pulls.min() // 20) * np.where(estimates == estimates.max(), 2, 1)
            pulls, sums = pulls + more, sums + rng.binomial(more, means)
            lower, upper = bounds.of(pulls, sums)
            if lucky := lower[0] > lower[1] and upper[1] - lower[0] < 0.001:
                break
        experiment.advance()
        experiment.tell(round=1, arms=[0, 1], pulls=pulls, sums=sums)
        promised = experiment.progress().certified_epsilon
        wrong = means[1] - means[experiment.stop().selected[0]] > promised
        assert wrong == lucky
        broken += wrong
    return broken, trials


@pytest.mark.slow
def test_hostile_serving_breaks_fixed_sample_intervals_but_not_ours(monkeypatch):
    assert stats.binom.sf(broken_promises()[0] - 1, 150, 0.5) > 0.5

    def fixed_sample(_self, pulls, sums):
        pulls = np.maximum(pulls, 1)
        lower, upper = (stats.norm.isf(own) * 0.5 / np.sqrt(pulls) for own in (0.5 / 8, 1.5 / 4))
        return sums / pulls - lower, sums / pulls + upper

    monkeypatch.setattr(intervals.AnytimeBounds, "turned", fixed_sample)
    assert stats.binom.sf(broken_promises()[0] - 1, 150, 0.5) < ALPHA


@served_off_plan
@pytest.mark.slow
def test_it_finishes_within_delta_when_rounds_are_served_badly():
    rng, means, wrong = np.random.default_rng(0), np.array([0.45, 0.45, 0.551, 0.45]), 0
    for seed in range(100):
        experiment = fb.Experiment.create(None, fb.AnytimeRacing(**PAC), 4, rng=seed, binary=True)
        while not experiment.done:
            owed, pulls = experiment.ask(), np.zeros(4, dtype=int)
            pulls[owed.arms] = rng.binomial(owed.pulls, rng.random(owed.arms.size))
            pulls[experiment.progress().best] += 30
            experiment.tell(
                round=owed.round, arms=range(4), pulls=pulls, sums=rng.binomial(pulls, means)
            )
            experiment.advance()
        wrong += experiment.result.selected[0] != 2
    assert wrong <= 10


def test_run_goes_on_where_it_was_cut_short(tmp_path):
    algorithm, calls = fb.AnytimeRacing(**PAC), []

    def failing(arms, pulls):
        calls.append(arms)
        if len(calls) == 3:
            raise ConnectionError
        return world(MEANS)(arms, pulls)

    with pytest.raises(ConnectionError):
        fb.Experiment.create(tmp_path / "e.db", algorithm, 4, rng=1, binary=True).run(failing)
    result = fb.Experiment.open(tmp_path / "e.db").run(failing)
    assert facts(result) == facts(fb.run(algorithm, fb.Oracle(4, world(MEANS), binary=True), rng=1))


def test_earlier_data_from_better_days_are_no_evidence():
    algorithm, rates = fb.AnytimeRacing(epsilon=0.001, delta=0.05, capacity=20_000), [0.02, 0.022]
    rng, wrong = np.random.default_rng(0), 0
    for seed in range(20):
        earlier = [280_000, 0], [7000, 0]
        experiment = fb.Experiment.create(
            None, algorithm, 2, rng=seed, earlier=earlier, binary=True
        )
        progress = experiment.progress()
        assert progress.table["earlier"].tolist() == progress.table["pulls"].tolist() == earlier[0]
        assert (progress.certified_epsilon, progress.table["upper"].tolist()) == (1, [1, 1])
        result = experiment.run(lambda arms, pulls: rng.binomial(pulls, np.take(rates, arms)))
        wrong += result.selected[0] != 1
    assert stats.binom.sf(wrong - 1, 20, 0.05) > ALPHA


def test_earlier_data_steer_the_pulls():
    def pulls(earlier):
        experiment = fb.Experiment.create(
            None, fb.AnytimeRacing(**PAC), 40, earlier=earlier, rng=0, binary=True
        )
        experiment.tell(round=1, arms=range(40), pulls=20, sums=[10] * 40)
        experiment.advance()
        return experiment.ask().pulls[experiment.ask().arms == 7].sum()

    assert pulls((100, [50] * 7 + [90] + [50] * 32)) > 2 * pulls((100, [50] * 7 + [10] + [50] * 32))


@pytest.mark.slow
def test_the_bounds_cover_the_new_best_arm_after_each_withdrawal():
    """Pair j leaves after round j. Its best arm has two pulls, so each pair is a chance to err."""
    pairs, rng, wrong = 60, np.random.default_rng(0), 0
    means = np.repeat(-20.0 * np.arange(pairs), 2) - np.tile([0, 1e-3], pairs)
    pulls, algorithm = np.tile([2, 10**12], pairs), fb.AnytimeRacing(epsilon=0, delta=0.1)
    for seed in range(100):
        experiment = fb.Experiment.create(None, algorithm, 2 * pairs, sd=1, rng=seed)
        sums = rng.normal(pulls * means, np.sqrt(pulls))
        experiment.tell(round=1, arms=np.arange(2 * pairs), pulls=pulls, sums=sums)
        for pair in range(pairs - 1):
            experiment.withdraw([2 * pair, 2 * pair + 1])
            if experiment.progress().certified_epsilon == 0:
                wrong += experiment.stop().selected[0] != 2 * pair + 2
                break
    assert wrong <= 10


def test_a_best_arm_that_ill_luck_puts_out_comes_back():
    rng, means = np.random.default_rng(0), np.array([0.5] + [0.4] * 9)

    def pull(arms, pulls, calls=[]):  # noqa: B006
        calls.append(arms)
        return rng.binomial(pulls, np.where((arms == 0) & (len(calls) < 4), 0, means[arms]))

    result = fb.run(fb.AnytimeRacing(epsilon=0, delta=0.1), fb.Oracle(10, pull, binary=True), rng=0)
    assert (result.status, result.selected.tolist()) == ("finished", [0])


@served_off_plan
@pytest.mark.parametrize(
    "model", [{"binary": True}, {"sd": 0.5}, {"bounds": (0, 1), "minimize": True}]
)
@pytest.mark.parametrize("change", [lambda day: 0.2 * (day == 5), lambda day: 0.0015 * day])
def test_rounds_that_contradict_one_another_void_the_intervals(model, change, tmp_path):
    algorithm = fb.AnytimeRacing(epsilon=0, delta=0.1)
    experiment = fb.Experiment.create(tmp_path / "e.db", algorithm, NAMES, **model)
    for day in range(1, 61):
        worse = 0.4 + change(day) * (1 if "minimize" in model else -1)  # The others tie.
        sums = np.round(2000 * np.array([0.4, worse, 0.4, 0.4]))
        experiment.tell(round=day, arms=NAMES, pulls=2000, sums=sums)
        assert day > 4 or experiment.progress().unsteady is None
        if experiment.progress().unsteady:
            break
        experiment.advance()
    progress = fb.Experiment.open(tmp_path / "e.db").progress()
    assert "arm 'b'" in progress.unsteady
    assert np.isnan([progress.table["lower"], progress.table["upper"]]).all()
    assert (progress.guarantee, experiment.stop().guarantee) == ("none", "none")
