"""The field's standard methods against values that other programs measured."""

import math

import numpy as np
import pytest

import fastbandit as fb
from benchmarks.suite.rules import MyTopTwo
from fastbandit.algorithms.by_pull import stopping
from tests.helpers import SEQUENTIAL

MU = [0.5, 0.45, 0.43, 0.4], [0.3, 0.21, 0.2, 0.19, 0.18]
HEURISTIC = {"delta": 0.1, "threshold": "heuristic"}
DEVIATIONS = 4.5  # Both errors together pass this with a chance below 10^-5.


@pytest.mark.slow
@pytest.mark.parametrize("instance", [0, 1])
@pytest.mark.parametrize(
    ("algorithm", "measured", "published"),
    [
        (fb.TrackAndStop(**HEURISTIC), [(4064, 20), (1400, 7)], [4052, 1406]),
        (fb.KLLUCB(**HEURISTIC), [(8296, 44), (2702, 30)], [8437, 2716]),
        (fb.KLRacing(**HEURISTIC), [(9555, 40), (3261, 19)], [9590, 3334]),
        (fb.TopTwo(**HEURISTIC), [(4262, 18), (1546, 6)], None),
        (fb.TopTwo(**HEURISTIC, leader="thompson"), [(3940, 26), (1375, 7)], None),
        (fb.TrackAndStop(delta=0.1), [(13032, 110), (4053, 32)], None),
    ],
    ids=repr,
)
def test_mean_pulls(algorithm, measured, published, instance):
    trials = 6000 if algorithm.threshold == "heuristic" else 1500
    pulls = fb.simulate(algorithm, fb.Bernoulli(MU[instance]), trials=trials, rng=0).pulls
    mean, error = measured[instance]
    assert abs(pulls.mean() - mean) < DEVIATIONS * math.hypot(error, pulls.std() / trials**0.5)
    assert not published or abs(pulls.mean() / published[instance] - 1) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    ("others", "budget", "uniform", "rejects", "ucb_e"),
    [
        ([0.4] * 19, 2000, 0.43581, 0.1891, [0.171, 0.161, 0.199, 0.251]),
        ([0.42] * 5 + [0.38] * 14, 2000, 0.41875, 0.1756, [0.155, 0.143, 0.195, 0.248]),
        ([0.42, 0.4, 0.4, 0.35, 0.35], 600, 0.21659, 0.1517, [0.147, 0.119, 0.126, 0.145]),
        ([0.48] + [0.37] * 18, 6000, 0.31292, 0.1904, [0.196, 0.116, 0.125, 0.158]),
        (
            [0.45] * 5 + [0.43] * 14 + [0.38] * 10,
            6000,
            0.52354,
            0.1941,
            [0.191, 0.165, 0.229, 0.302],
        ),
    ],
)
def test_error_rates(others, budget, uniform, rejects, ucb_e):
    gaps = 0.5 - np.array([max(others), *others])
    cases = [
        (fb.UniformAllocation(budget=budget), uniform, 0, 200_000),
        (fb.SuccessiveRejects(budget=budget), rejects, 0.001, 50_000),
        *(
            (fb.UCBE(budget=budget, a=c * budget / (gaps**-2).sum()), rate, 0.005, 4000)
            for c, rate in zip([1, 2, 4, 8], ucb_e, strict=True)
        ),
    ]
    for algorithm, rate, error, trials in cases:
        ours = (
            1
            - fb.simulate(
                algorithm, fb.Bernoulli([0.5, *others]), trials=trials, rng=0
            ).correct.mean()
        )
        assert abs(ours - rate) < DEVIATIONS * math.hypot(
            error, (rate * (1 - rate) / trials) ** 0.5
        )


@pytest.mark.slow
def test_the_top_two_rule_takes_the_expected_pulls():
    pulls = fb.simulate(MyTopTwo(delta=0.1), fb.Bernoulli(MU[0]), trials=4000, rng=0).pulls
    assert abs(pulls.mean() - 4262) < DEVIATIONS * math.hypot(18, pulls.std() / 4000**0.5)


def test_thresholds():
    t, constants = 10**4, stopping.glr_constants(4, 1, 0.1)
    assert [
        stopping.heuristic_threshold(t, 0.1),
        stopping.bounded_glr_threshold(t, constants["bounded_constant"]),
        stopping.gaussian_glr_threshold(t, constants["gaussian_constant"]),
        *map(stopping.calibration, [1, 5, 10]),
    ] == pytest.approx([4.6260, 13.3047, 16.6325, 2.5071, 6.7573, 11.9546], abs=1e-4)


def test_the_mixture_behind_the_proved_threshold_holds_for_fractional_sums():
    """The regret of the Beta(1/2, 1/2) mixture is at most ln(2√N) for any sum from 0 to N."""
    from scipy import special  # noqa: PLC0415

    for n in (1, 2, 7, 1000):
        s = np.linspace(0, n, 2001)
        best = special.xlogy(s, s / n) + special.xlogy(n - s, 1 - s / n)
        regret = best - special.betaln(s + 0.5, n - s + 0.5) + math.log(math.pi)
        assert regret.max() <= math.log(2 * n**0.5) + 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(SEQUENTIAL.keys() - {"ucb-e", "eb-tc", "batch-racing"}))
def test_ties_end_at_the_default_limit(name, monkeypatch):
    monkeypatch.setattr("fastbandit.contract.compiled_trials._LEAST_STEPS", 20_000)
    algorithm = SEQUENTIAL[name](1)
    exact = type(algorithm)(
        **vars(algorithm) | ({"epsilon": 0} if "epsilon" in vars(algorithm) else {})
    )
    with pytest.warns(UserWarning, match="default limit"):
        result = fb.run(exact, fb.Bernoulli([0.5, 0.5, 0.1]), rng=0)
    assert (result.status != "finished", result.guarantee) == (True, "none")
    assert result.pulls <= 10**7 + 3


def test_only_proved_settings_promise_anything():
    for kind in (fb.TrackAndStop, fb.TopTwo, fb.KLLUCB, fb.KLRacing):
        assert kind(delta=0.1).guarantee.endswith("the chosen arm is the best.")
        assert kind(**HEURISTIC).guarantee == "none"


def test_lil_ucbs_stopping_factor_meets_the_manuals_condition():
    algorithm = fb.LilUCB(delta=0.5)
    a, _, factor, d = algorithm._constants(2)
    failure = (2 + a) / a / math.log1p(a) ** (1 + a) * d
    good_share = 1 - failure / (algorithm.delta - failure / (1 - d))
    assert factor * good_share > 9 * (1 + math.log1p(math.log(factor) / math.log(3)) / -math.log(d))
