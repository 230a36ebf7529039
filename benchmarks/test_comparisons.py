"""The comparisons under pytest-benchmark. Both sides of a group do the same amount of work."""

import numpy as np
import pytest

import fastbandit as fb
from benchmarks import baselines, pairwise_twin, scalar_baselines
from benchmarks.comparisons import COMPARISONS
from benchmarks.suite import many_arms
from benchmarks.suite.workloads import DELTA, EPSILON, PAC


@pytest.mark.parametrize("side", ["ours", "peer"])
@pytest.mark.parametrize("comparison", COMPARISONS, ids=lambda own: f"{own.table}: {own.name}")
def test_speed(benchmark, comparison, side):
    benchmark.group = f"{comparison.table}: {comparison.name}"
    job, units = getattr(comparison, side), min(comparison.units, 25 * comparison.peer_units)
    job(comparison.peer_units)  # Compiles, and makes the arms.
    assert benchmark.pedantic(job, (units,), rounds=3) is not None


def test_every_comparison_runs():
    for comparison in COMPARISONS:
        units = max(comparison.peer_units // 40, 1)
        assert comparison.ours(units) is not None
        assert comparison.peer(units) is not None


@pytest.mark.parametrize(
    ("algorithm", "baseline", "parameters"),
    [
        (fb.DeltaElimination(k=20, **PAC), baselines.delta_elimination, (20, EPSILON, DELTA)),
        (
            fb.RoundLimitedElimination(**PAC, rounds=2),
            baselines.two_round_elimination,
            (1, EPSILON, DELTA),
        ),
        (fb.MedianElimination(**PAC), baselines.median_elimination, (EPSILON, DELTA)),
        (fb.ExponentialGap(delta=DELTA), baselines.exponential_gap, (DELTA,)),
    ],
)
def test_a_baseline_does_the_same_work(algorithm, baseline, parameters):
    arms, rng = fb.instances.segment(2000, k=algorithm.k), np.random.default_rng(0)
    _, pulls, rounds = zip(
        *(baseline(arms.means, *parameters, rng) for _ in range(101)), strict=True
    )
    ours = fb.simulate(algorithm, arms, trials=101, rng=0)
    assert np.median(pulls) == pytest.approx(np.median(ours.pulls), rel=0.05)
    assert np.median(rounds) == np.median(ours.rounds)


@pytest.mark.parametrize("k", [1, 5])
def test_the_pairwise_twin_does_the_same_work(k):
    arms, rng = fb.instances.uniform(200, rng=0), np.random.default_rng(0)
    shuffled = (rng.permutation(arms.means) for _ in range(1000))  # The twin's ties go by order.
    runs = [pairwise_twin.pairwise_racing(means, k, 0.01, DELTA, rng)[1:] for means in shuffled]
    ours = fb.simulate(fb.PairwiseRacing(k=k, epsilon=0.01, delta=DELTA), arms, trials=4000, rng=0)
    assert np.mean(runs, axis=0) == pytest.approx([ours.pulls.mean(), ours.rounds.mean()], rel=0.07)


def test_the_gaussian_top_two_baseline_does_the_same_work():
    rule, arms = many_arms.workload("Gaussian top-two", 4)
    rng, budget = np.random.default_rng(0), many_arms.budget(4)
    chosen = scalar_baselines.gaussian_top_two(arms.means, rule.epsilon, budget, 40_000, rng)[:, 0]
    ours = fb.simulate(rule, arms, trials=40_000, rng=0).selected[:, 0]
    assert np.mean(chosen == 0) == pytest.approx(np.mean(ours == 0), abs=0.005)


@pytest.mark.parametrize(
    ("kind", "baseline"),
    [
        (fb.TopTwo, scalar_baselines.top_two),
        (fb.TrackAndStop, scalar_baselines.track_and_stop),
        (fb.KLLUCB, scalar_baselines.kl_lucb),
    ],
)
def test_a_scalar_baseline_does_the_same_work(kind, baseline):
    arms = fb.Bernoulli([0.5, 0.35, 0.3])
    pulls = baseline(arms.means, DELTA, 4000, np.random.default_rng(0))[:, 1]
    ours = fb.simulate(kind(delta=DELTA, threshold="heuristic"), arms, trials=4000, rng=0)
    assert pulls.mean() == pytest.approx(ours.pulls.mean(), rel=0.07)
