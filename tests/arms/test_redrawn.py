"""Gaussian arms whose means, and perhaps sds, are drawn anew in each trial."""

from dataclasses import dataclass

import numpy as np
import pytest

import fastbandit as fb
from fastbandit.contract.procedures import OwnSdsBatch
from fastbandit.instances import Redrawn
from tests.helpers import EVERY, rows
from tests.laws import ALPHA, normal_fit, within_delta


def scaled(rng, n):
    """The sds range a hundredfold between trials, and the first mean gives them away."""
    scale = 10 ** rng.uniform(-1, 1)
    return np.r_[scale, rng.uniform(0, scale, n - 1)], scale * np.linspace(0.1, 0.4, n)


@dataclass(frozen=True)
class Teller(fb.Rule):
    """Tells arm 2's sd and mean in the pulls of arm 0."""

    def allocate(self, state):
        if state.round == 0:
            state.request(2, 9)
        elif state.round < 3:
            state.request(0, round(1e9 * (state.sd(2) if state.round == 1 else state.mean(2) + 99)))


@dataclass(frozen=True)
class Listener(fb.Algorithm):
    heard: list
    k = 1

    def play(self, n, _rng):
        self.heard.append((yield fb.Request(np.arange(n), 9))[2] / 9)
        return [0]


def test_rules_and_rounds_draw_with_each_trials_own_means_and_sds():
    arms, listener = Redrawn(scaled, 3), Listener([])
    means = np.array([arms.means(trial, rng=5) for trial in range(1500)])
    history = fb.simulate(Teller(), arms, trials=1500, rng=5, history=True).history
    sds, seen = np.array([[round.pulls / 1e9 for round in own[1:]] for own in history]).T
    assert sds == pytest.approx(0.4 * means[:, 0], abs=1e-8)
    fb.simulate(listener, arms, trials=1500, rng=5, workers=1)
    for estimates in (seen - 99, np.array(listener.heard)):
        assert normal_fit((estimates - means[:, 2]) * 3 / sds) > ALPHA


@pytest.mark.parametrize(
    "name", sorted(EVERY.keys() - {"me-as", "ucb-e", "aggressive-elimination"})
)
def test_every_guarantee_follows_the_redrawn_sds(name):
    algorithm, arms = EVERY[name](2), Redrawn(scaled, 5)
    limit = 20_000 if isinstance(algorithm, fb.Rule | fb.LilUCB | fb.LUCB) else None
    runs = fb.simulate(algorithm, arms, trials=60, rng=0, max_pulls=limit, workers=1)
    finished = runs.status == "finished"
    assert finished.any()
    assert runs.guarantee == "none" or (~runs.correct & finished).sum() <= 6
    again = fb.simulate(algorithm, arms, trials=range(59, 0, -20), rng=0, max_pulls=limit)
    assert rows(again) == rows(runs)[59:0:-20]


@pytest.mark.parametrize(
    "algorithm",
    [
        fb.Racing(epsilon=0.1, delta=0.1, rounds=3),
        fb.Racing(epsilon=0.3, delta=0.1, k=2),
        fb.Racing(epsilon=0, delta=0.1),
        fb.PairwiseRacing(epsilon=0.1, delta=0.1),
        fb.PairwiseRacing(epsilon=0, delta=0.1, k=2),
        fb.DeltaElimination(epsilon=0.1, delta=0.1, k=2),
        fb.RoundLimitedElimination(epsilon=0.1, delta=0.1, rounds=3),
        fb.ExactElimination(delta=0.1, k=3),
        fb.ExponentialGap(delta=0.1),
        fb.MedianElimination(epsilon=0.1, delta=0.1),
        fb.PACHalving(epsilon=0.1, delta=0.1, k=2),
        fb.AggressiveElimination(gap=0.1, delta=0.1, rounds=2),
        fb.SuccessiveRejects(budget=200, k=2),
    ],
    ids=repr,
)
@pytest.mark.parametrize("options", [{}, {"minimize": True, "max_rounds": 2}])
def test_trials_with_own_sds_are_the_same_together_as_alone(algorithm, options, monkeypatch):
    def family(rng, n):
        return rng.normal(size=n), 10 ** rng.uniform(-2, 1) * rng.uniform(0.3, 1, n)

    def played():
        run = fb.run(algorithm, arms, rng=0, **options)
        return rows(fb.simulate(algorithm, arms, trials=60, rng=0, **options)), run.estimates

    arms = Redrawn(family, 5)
    together, estimates = played()
    monkeypatch.setattr(type(algorithm), "_needs_scale", True)
    alone, estimates_alone = played()
    assert together == alone
    assert estimates == pytest.approx(estimates_alone, rel=1e-12, nan_ok=True)


def test_that_would_notice_one_scale_for_all_trials(monkeypatch):
    algorithm, arms = (
        fb.PairwiseRacing(epsilon=0.01, delta=0.01),
        Redrawn(lambda rng, n: (rng.normal(size=n), 30), 5),
    )
    assert within_delta(fb.simulate(algorithm, arms, trials=200, rng=0), 0.01)
    monkeypatch.setattr(OwnSdsBatch, "spans", property(lambda batch: np.ones(len(batch.sds))))
    assert fb.simulate(algorithm, arms, trials=200, rng=0).correct.mean() < 0.8


def test_with_one_sd_the_means_are_those_of_the_bernoulli_family():
    gaussian, bernoulli = Redrawn("uniform", 6, sd=0.2), Redrawn("uniform", 6)
    assert gaussian.means(3, rng=1).tolist() == bernoulli.means(3, rng=1).tolist()
    estimates = fb.run(fb.UniformAllocation(k=2, budget=6), gaussian, rng=1).estimates
    assert not set(estimates) & {0, 1}
    assert Redrawn(lambda *_: (0.2, 0.7), 2).means(rng=0).tolist() == [0.2, 0.7]  # No pair.


@pytest.mark.parametrize(
    ("draw", "sd", "message"),
    [
        (scaled, 1.0, "returns sds, so give it no sd"),
        (lambda _, n: (np.zeros(n), np.zeros(n)), None, "sd must be"),
        (lambda _, n: (np.zeros(n), [1, 2]), None, "one for each of 4 arms"),
        (lambda _, n: np.full(n, np.nan), 1.0, "the means from Redrawn's function"),
        (lambda _, n: np.full(n, 1e30), 1.0, r"within 2\^40"),
        (
            lambda rng, n: np.zeros(n) if rng.random() < 0.5 else (np.zeros(n), 1),
            None,
            "or in none",
        ),
        (lambda _, n: np.full(n, 2.0), None, "the means from Redrawn's function"),
    ],
)
def test_a_bad_draw_is_refused(draw, sd, message):
    with pytest.raises(ValueError, match=message):
        fb.simulate(fb.UniformAllocation(budget=9), Redrawn(draw, 4, sd), trials=20, rng=0)
