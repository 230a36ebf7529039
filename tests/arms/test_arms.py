import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastbandit as fb
from fastbandit.arms.known import KnownArms
from fastbandit.arms.source import Resources, Source
from fastbandit.arms.synthetic import draw_means
from fastbandit.protocol.rounds import Sweep
from fastbandit.protocol.sets import ArmSets
from fastbandit.protocol.streams import trial_streams
from tests.helpers import PAC, ROUND_BASED, world
from tests.laws import ALPHA, binomial_fit, evenness, normal_fit, same_law


def sums(arms, pulls, trials):
    sweep = Sweep.of(ArmSets.shared(len(arms), np.arange(len(arms), dtype=np.int32), trials), pulls)
    streams = trial_streams(0, range(trials))
    return arms._source(streams, Resources()).draw(sweep, streams).reshape(trials, -1)


def test_means_come_in_any_real_form_and_are_copied():
    source = np.array([0.25, 9, 0.5, 9])
    frozen = source[::2]
    frozen.flags.writeable = False
    forms = [frozen, frozen.astype(">f2"), (0.25, 0.5), pd.Series([0.25, 0.5], dtype="Float32")]
    made = [fb.Bernoulli(form) for form in forms]
    source[0] = 1
    for arms in [*made, pickle.loads(pickle.dumps(made[0]))]:
        assert (arms.means.tolist(), arms.names) == ([0.25, 0.5], None)
        with pytest.raises(ValueError, match="read-only"):
            arms.means[0] = 2
    assert fb.Bernoulli(np.array([True, False])).means.tolist() == [1, 0]


def test_labels_become_names():
    labelled = {"a": 0.1, "b": 0.9}
    assert fb.Bernoulli(labelled).names == fb.Bernoulli(pd.Series(labelled)).names == ("a", "b")
    assert fb.Categorical([1, 2], pd.DataFrame([[1, 1]], index=["x"])).names == ("x",)


def test_instances_follow_their_laws():
    uniform, normal = fb.instances.uniform(200_000, rng=0), fb.instances.normal(200_000, rng=0)
    assert stats.kstest(uniform.means, "uniform").pvalue > ALPHA
    assert stats.kstest(normal.means, stats.truncnorm(-2.5, 2.5, 0.5, 0.2).cdf).pvalue > ALPHA


def test_redrawn_arms_are_new_in_each_trial_and_the_same_for_every_algorithm():
    means = draw_means("normal", 5, trial_streams(3, range(200)))
    assert np.unique(means).size == means.size
    for algorithm in (fb.SequentialHalving(budget=50), fb.LUCB(epsilon=0.9, delta=0.5)):
        trials = fb.simulate(algorithm, fb.instances.Redrawn("normal", 5), trials=200, rng=3)
        chosen = means[np.arange(200), trials.selected[:, 0]]
        assert np.array_equal(trials.regret, means.max(axis=1) - chosen)


@pytest.mark.parametrize("pulls", [1, 7, 400])
def test_categorical_sums_follow_the_multinomial_law(pulls):
    values, weights = np.array([1, 2, 5, 3]), np.array([[1, 2, 3, 4], [0, 9, 0, 1], [5, 1, 1, 0]])
    ours = sums(fb.Categorical(values, weights), pulls, 100_000)
    rng = np.random.default_rng(0)
    for arm, row in enumerate(weights):
        theirs = rng.multinomial(pulls, row / row.sum(), 100_000) @ values
        assert same_law(ours[:, arm].tolist(), theirs.tolist()) > ALPHA


def test_categorical_sums_are_exact_for_huge_counts_and_rare_rewards():
    drawn = sums(fb.Categorical([0, 1], [[1, 1e-15], [0, 1]]), 2**52, 200_000)
    assert binomial_fit(drawn[:, 0], 2**52, 1e-15) > ALPHA
    assert (drawn[:, 1] == 2**52).all()


def test_an_oracle_is_called_once_a_round_with_copies():
    calls, pull = [], world(np.linspace(0, 1, 300))

    def spoiling(arms, pulls):
        calls.append((arms.size, pulls.sum()))
        answer = pull(arms, pulls)
        arms[:], pulls[:] = 0, 0
        return answer.tolist()

    result = fb.run(
        fb.ExactElimination(k=200, delta=0.1), fb.Oracle(300, spoiling, binary=True), rng=0
    )
    assert (set(result.selected), list(result.history)) == (set(range(100, 300)), calls)


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        ([1], ValueError, "each of 2 asked for, got 1"),
        ([1, np.nan], ValueError, r"sums\[1\] is nan"),
        ([1, -1], ValueError, "sum of arm 1 must be from 0 to 2,952"),
        ([1e9, 1], ValueError, "sum of arm 0"),
        (None, TypeError, "real numbers, got None"),
    ],
)
def test_an_oracles_answer_is_checked(answer, error, message):
    with pytest.raises(error, match=f"bad answer.*{message}"):
        fb.run(fb.DeltaElimination(**PAC), fb.Oracle(2, lambda *_: answer, binary=True))


@pytest.mark.parametrize("error", [KeyError("mine"), StopIteration(), ValueError("mine")])
def test_an_oracles_exceptions_pass_through(error):
    def pull(_arms, _pulls):
        raise error

    with pytest.raises(type(error)) as caught:
        fb.run(fb.DeltaElimination(**PAC), fb.Oracle(2, pull, binary=True))
    assert caught.value is error


def test_gaussian_sums_are_normal_and_independent():
    drawn = sums(fb.Gaussian([-3.0, 1e6, 0.0], sd=[0.5, 7, 2]), 9, 1_000_000)
    standard = (drawn - 9 * np.array([-3.0, 1e6, 0.0])) / (3 * np.array([0.5, 7, 2]))
    assert normal_fit(standard.ravel()) > ALPHA > normal_fit(1.01 * standard.ravel())
    assert normal_fit(standard.sum(axis=1) / 3**0.5) > ALPHA


def test_a_segment_has_its_own_means_and_places():
    assert fb.instances.segment(3, high=0.9, low=0.1).means.tolist() == [0.9, 0.1, 0.1]
    placed = np.array([fb.instances.segment(5, k=2, rng=seed).means for seed in range(2000)]) == 0.5
    assert (placed.sum(axis=1) == 2).all()
    assert evenness(placed.sum(axis=0)) > ALPHA


@pytest.mark.parametrize("draw", ["uniform", lambda rng, n: rng.beta(2, 5, n)])
def test_redrawn_arms_show_the_means_of_each_trial(draw):
    arms = fb.instances.Redrawn(draw, 6)
    trials = fb.simulate(fb.SequentialHalving(budget=50), arms, trials=40, rng=3)
    means = np.array([arms.means(trial, rng=3) for trial in range(40)])
    assert np.array_equal(trials.regret, means.max(1) - means[range(40), trials.selected[:, 0]])
    assert np.unique(means).size == means.size


@pytest.mark.parametrize(("means", "message"), [([0.5], "n = 2, got 1"), ([0, 2], r"\[1\] is 2")])
def test_a_bad_function_of_means_is_explained(means, message):
    with pytest.raises(ValueError, match=f"Redrawn's function.*{message}"):
        fb.run(fb.Racing(**PAC), fb.instances.Redrawn(lambda *_: means, 2))


@pytest.mark.parametrize("name", ROUND_BASED)
def test_a_new_kind_of_arms_needs_no_other_change(name):
    class Steady(KnownArms):
        """Arms that always pay their mean."""

        def __init__(self, means):
            self._take_means(means, None, 0, 1)

        def _source(self, _streams, _resources):
            source = Source()
            source.means = self._means
            source.draw = lambda sweep, _: sweep.column * self.means[sweep.arms.column]
            return source

    for minimize, best in [(False, 1), (True, 2)]:
        runs = fb.simulate(
            ROUND_BASED[name](1), Steady([0.5, 0.9, 0.2]), trials=3, minimize=minimize
        )
        assert runs.selected.tolist() == [[best]] * 3
