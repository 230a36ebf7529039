"""Intervals, stopping and withdrawal for every algorithm, and AnytimeRacing under any serving."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastbandit as fb
from fastbandit.statistics import intervals
from tests.helpers import PAC, ROUND_BASED, facts, world
from tests.laws import ALPHA, evenness

MEANS, NAMES = np.array([0.2, 0.8, 0.5, 0.45]), ["a", "b", "c", "d"]
SAMPLES = Path(__file__).parent / "samples"


def exactly(arms, pulls):
    return pulls * MEANS[arms]


def serve(experiment):
    owed = experiment.ask()
    experiment.tell(
        round=owed.round, arms=owed.arms, pulls=owed.pulls, sums=exactly(owed.arms, owed.pulls)
    )


@pytest.mark.parametrize("name", ROUND_BASED)
@pytest.mark.parametrize("minimize", [False, True])
def test_any_experiment_has_a_table_and_can_be_stopped(name, minimize, tmp_path):
    algorithm, path = ROUND_BASED[name](1), tmp_path / "e.db"
    experiment = fb.Experiment.create(path, algorithm, NAMES, rng=0, minimize=minimize)
    assert (experiment.progress().certified_epsilon, experiment.progress().best.size) == (1, 0)
    experiment.tell(round=1, arms=NAMES, pulls=40, sums=40 * MEANS)
    progress = experiment.progress()
    table, best = pd.DataFrame(progress.table), 0 if minimize else 1
    assert list(table) == ["name", "pulls", "mean", "lower", "upper", "state"]
    np.testing.assert_allclose(
        [table.lower, table.upper], fb.intervals(40, 40 * MEANS, progress.delta)
    )
    if name != "anytime-racing":  # That has tighter bounds of its own.
        others = table.drop(best)
        gap = (
            table.upper[0] - others.lower.min() if minimize else others.upper.max() - table.lower[1]
        )
        assert progress.certified_epsilon == pytest.approx(gap)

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
    experiment = fb.Experiment.create(tmp_path / "e.db", algorithm, NAMES, rng=0)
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
    assert (result.guarantee == algorithm.guarantee) == (
        result.guarantee == "none" == algorithm.guarantee
    )
    if "within" in result.guarantee:  # Whatever it now promises must be true.
        assert 0.5 - MEANS[result.selected[0]] <= float(
            result.guarantee.split("within ")[1].split()[0]
        )
    assert facts(fb.Experiment.open(tmp_path / "e.db", algorithm=algorithm).result) == facts(result)


def test_arms_come_back_when_their_leader_is_withdrawn():
    algorithm = fb.AnytimeRacing(epsilon=0.01, delta=0.1)
    earlier = [2000] * 4, [400, 1600, 1000, 1580]
    experiment = fb.Experiment.create(None, algorithm, NAMES, earlier=earlier)
    assert (experiment.ask().names, experiment.progress().pulls) == (("b", "d"), 0)
    with pytest.raises(ValueError, match="would leave 0 arm"):
        experiment.withdraw(NAMES)
    experiment.withdraw(["b", "d"])
    result = experiment.run(exactly)
    assert (result.names, result.guarantee.startswith(algorithm.guarantee)) == (("c",), True)
    with pytest.raises(ValueError, match="only AnytimeRacing"):
        fb.Experiment.create(None, fb.Racing(**PAC), NAMES, earlier=earlier)


def test_it_uses_pulls_that_are_short_extra_unasked_or_late(tmp_path):
    algorithm = fb.AnytimeRacing(epsilon=0.01, delta=0.1, capacity=3)
    experiment = fb.Experiment.create(tmp_path / "e.db", algorithm, NAMES, rng=0)
    assert experiment.ask().pulls.sum() == 3
    experiment.advance()
    for _ in range(2):
        experiment.tell(round=1, arms=NAMES, pulls=[5, 1, 2, 9], sums=[1, 1, 1, 4], label="late")
        experiment.advance(round=2)
    progress = fb.Experiment.open(tmp_path / "e.db").progress()
    assert (progress.round, progress.table["pulls"].tolist()) == (3, [5, 1, 2, 9])
    assert progress.guarantee == algorithm.guarantee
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
            None, fb.AnytimeRacing(epsilon=0.0005, delta=0.5), 2, rng=seed
        )
        pulls, sums = np.zeros(2, dtype=int), np.zeros(2)
        bounds = experiment._state._replay.anytime_bounds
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


def test_hostile_serving_breaks_fixed_sample_intervals_but_not_ours(monkeypatch):
    assert stats.binom.sf(broken_promises()[0] - 1, 150, 0.5) > 0.5

    def fixed_sample(_self, pulls, sums):
        pulls = np.maximum(pulls, 1)
        lower, upper = (stats.norm.isf(own) * 0.5 / np.sqrt(pulls) for own in (0.5 / 8, 1.5 / 4))
        return sums / pulls - lower, sums / pulls + upper

    monkeypatch.setattr(intervals.AnytimeBounds, "turned", fixed_sample)
    assert stats.binom.sf(broken_promises()[0] - 1, 150, 0.5) < ALPHA


def test_it_finishes_within_delta_when_rounds_are_served_badly():
    rng, means, wrong = np.random.default_rng(0), np.array([0.45, 0.45, 0.551, 0.45]), 0
    for seed in range(100):
        experiment = fb.Experiment.create(None, fb.AnytimeRacing(**PAC), 4, rng=seed)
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
        fb.Experiment.create(tmp_path / "e.db", algorithm, 4, rng=1).run(failing)
    result = fb.Experiment.open(tmp_path / "e.db").run(failing)
    assert facts(result) == facts(fb.run(algorithm, fb.Oracle(4, world(MEANS)), rng=1))


def test_a_file_of_format_1_gains_what_it_needs(tmp_path):
    path = shutil.copy(SAMPLES / "racing.v1.db", tmp_path)
    before = fb.Experiment.open(path).progress()
    fb.Experiment.open(path).withdraw([0])
    result = fb.Experiment.open(path).stop()
    assert (result.pulls, result.table["state"][0]) == (before.pulls, "withdrawn")
