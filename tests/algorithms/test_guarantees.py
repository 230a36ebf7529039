"""Every promise is kept on hard arms, by a check that notices too few pulls."""

import dataclasses

import numpy as np
import pytest
from scipy import stats

import fastbandit as fb
from fastbandit.statistics.rewards import UNIT_INTERVAL
from tests.helpers import EVERY, SEQUENTIAL
from tests.laws import ALPHA, within_delta

PROMISING = sorted(name for name, make in EVERY.items() if make(1).guarantee != "none")
promising = pytest.mark.parametrize("name", PROMISING)

# These proofs leave much room: each round has to order arms that are only this share of epsilon
# apart. At a gap of epsilon, they would still be right with a hundredth of their pulls.
PROVED_RESOLUTION = {
    "delta-elimination": 1 / 2,
    "round-limited-elimination": 1 / 5,
    "median-elimination": 1 / 4,
    "pac-halving": 1 / 4,
    "me-as": 1 / 8,
    "exponential-gap-median": 1 / 20,  # Of the usual gap, which gives more rounds to err in.
}


TRIALS = 1000


def hard_runs(name, n, k, make_arms, share=1.0, **options):
    """Trials in which k arms are just far enough ahead that any other answer is wrong."""
    n = min(n, 5) if name in SEQUENTIAL else n
    algorithm = EVERY[name](min(k, n - 1))
    epsilon = getattr(algorithm, "epsilon", 0)
    if name in SEQUENTIAL and epsilon:  # A wider gap pays for as many trials as the others get.
        algorithm = dataclasses.replace(algorithm, epsilon=0.3)
    gap = 0.3001 if name in SEQUENTIAL else 0.1001 if epsilon else 0.02
    gaps = np.where(np.arange(n) >= n - algorithm.k, 0, share * gap)
    return fb.simulate(algorithm, make_arms(gaps), trials=TRIALS, rng=0, **options)


def test_so_many_trials_would_show_twice_the_promised_error():
    most_that_pass = stats.binom.isf(ALPHA, TRIALS, 0.1)
    assert stats.binom.cdf(most_that_pass, TRIALS, 0.2) < ALPHA


@promising
@pytest.mark.parametrize(("n", "k"), [(2, 1), (12, 3), (12, 11), (300, 1), (300, 20)])
@pytest.mark.parametrize("place", [0.01, 0.5, 1.0])
def test_errors_stay_within_delta_on_hard_bernoulli_arms(name, n, k, place):
    runs = hard_runs(name, n, k, lambda gaps: fb.Bernoulli(place + (1 - place) * gaps.max() - gaps))
    # An exact algorithm that has misjudged an arm may be left with a tie, and count as failed.
    assert not getattr(EVERY[name](k), "epsilon", 0) or (runs.status == "finished").all()
    assert within_delta(runs, 0.1)


@pytest.mark.parametrize("name", sorted(set(PROMISING) - {"me-as"}))
@pytest.mark.parametrize(("n", "k"), [(2, 1), (12, 11), (300, 1), (300, 20)])
@pytest.mark.parametrize("minimize", [False, True])
def test_errors_stay_within_delta_on_hard_gaussian_arms(name, n, k, minimize):
    def arms(gaps):  # When minimising, the best arms are also the noisiest.
        if minimize:
            return fb.Gaussian(gaps - 7, sd=np.where(gaps, 0.3, 0.6))
        return fb.Gaussian(1e9 - gaps, sd=0.5)

    assert within_delta(hard_runs(name, n, k, arms, minimize=minimize), 0.1)


def test_me_as_refuses_gaussian_arms_and_says_why():
    with pytest.raises(ValueError, match="needs bounded rewards: its proof"):
        fb.run(EVERY["me-as"](1), fb.Gaussian([0, 1]))


class Thinned(fb.Gaussian):
    """Arms on which `factor` pulls tell only as much as the algorithm expects of one."""

    def __init__(self, means, factor, bounded):
        super().__init__(means, sd=0.5 * factor**0.5)
        self._honest = fb.Gaussian(means, sd=0.5 * factor**0.5)
        self._rewards = UNIT_INTERVAL if bounded else fb.Gaussian(means, sd=0.5)._rewards

    def _source(self, streams, workspace):
        return self._honest._source(streams, workspace)


@promising
@pytest.mark.parametrize("factor", [1, 100])
def test_the_check_fails_every_algorithm_that_gets_a_hundredth_of_its_pulls(name, factor):
    def arms(gaps):
        return Thinned(0.5 - gaps, factor, bounded=name == "me-as")

    n = 2 if name in PROVED_RESOLUTION and "gap" not in name else 300
    runs = hard_runs(name, n, 1, arms, PROVED_RESOLUTION.get(name, 1.0), max_rounds=10**5)
    assert within_delta(runs, 0.1, exact=True) == (factor == 1)


@pytest.mark.parametrize("name", sorted(set(PROMISING) - {"me-as"}))
@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize(
    "sds", [[1, 1, 100, 1], [1, 1, 100, 20], [100, 1, 1, 1], [100, 100, 1, 100]]
)
def test_errors_stay_within_delta_where_sds_differ_a_hundredfold(name, k, sds):
    algorithm = EVERY[name](k)
    gap = 1.001 * getattr(algorithm, "epsilon", 0) or 0.1
    means = [-gap, 0 if algorithm.k == 2 else -1.1 * gap, 0, -2 * gap]
    arms = fb.Gaussian(means, sd=np.array(sds) / 500)
    assert within_delta(fb.simulate(algorithm, arms, trials=TRIALS, rng=0), 0.1)


@pytest.mark.parametrize("name", PROMISING)
def test_a_subclass_that_changes_behaviour_does_not_inherit_a_guarantee(name):
    algorithm = EVERY[name](1)
    kind, hook = type(algorithm), "done" if isinstance(algorithm, fb.Rule) else "_check_against"

    def guarantee_of(*mixins, **members):
        return type("Mine", (*mixins, kind), members)(**vars(algorithm)).guarantee

    change = {hook: lambda *_: True}
    assert guarantee_of(**change) == guarantee_of(type("Mixin", (), change)) == "none"
    assert guarantee_of(compiled=False, delta=0.1, describe=print) == algorithm.guarantee
    assert guarantee_of(**change, guarantee="Mine.") == "Mine."


def test_kl_racing_takes_its_own_papers_threshold():
    arms = fb.Bernoulli([0.5, 0.45, 0.43, 0.4])
    pulls = fb.simulate(fb.KLRacing(delta=0.1), arms, trials=500, rng=0).pulls
    assert abs(pulls.mean() - 35_400) < 4.5 * pulls.std() / 500**0.5 + 500  # That figure's error.
