import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbandit as fb
from fastbandit.protocol.sets import ArmSets
from fastbandit.protocol.streams import trial_streams
from tests.laws import ALPHA, evenness


def repeated(values, trials):
    sets = ArmSets.shared(len(values), np.arange(len(values), dtype=np.int32), trials)
    return sets.scored(
        np.tile(np.array(values, dtype=float), trials), trial_streams(0, range(trials))
    )


@given(
    st.lists(st.floats(allow_nan=False) | st.sampled_from([0.0, 1.0]), min_size=1, max_size=80),
    st.data(),
)
def test_top_k_agrees_with_sorting(values, data):
    k = data.draw(st.integers(1, len(values)))
    chosen = fb.top_k(values, k, rng=0).tolist()
    assert len(set(chosen)) == k
    assert [values[i] for i in chosen] == sorted(values, reverse=True)[:k]


@pytest.mark.parametrize("n", [511, 512, 5000, 100_003])
def test_long_inputs_of_awkward_shapes(n):
    rng, places = np.random.default_rng(0), np.arange(n)
    fools_the_sample = np.where(places % (n // 128) == 0, n + places, rng.random(n))
    shapes = [
        places,
        -places,
        np.zeros(n),
        places % 3,
        rng.random(n),
        fools_the_sample,
        abs(places - n / 2),
    ]
    for values in shapes:
        for k in (1, 2, 129, n // 4, n // 2, n - 1, n):
            chosen = fb.top_k(values, k, rng=0)
            assert np.unique(chosen).size == k
            assert np.array_equal(values[chosen], np.sort(values)[::-1][:k])


@pytest.mark.parametrize("tied", [5, 600])
def test_ties_at_the_border_fall_evenly(tied):
    chosen = repeated([2, *[1] * tied, 0], 30_000).top(2)
    counts = np.bincount(chosen.arms, minlength=tied + 2)
    assert (counts[0], counts[-1]) == (30_000, 0)
    assert evenness(counts[1:-1]) > ALPHA


def test_every_order_of_tied_arms_is_equally_likely():
    scores = repeated([1, 1, 1, 1], 24_000)
    _, counts = np.unique(scores.ranked(scores.streams)[0], axis=0, return_counts=True)
    assert counts.size == 24
    assert evenness(counts) > ALPHA


def test_long_tied_rows_are_ordered_at_random_too():
    scores = repeated([1] * 200, 10_000)
    assert evenness(np.bincount(scores.ranked(scores.streams)[0][:, 0], minlength=200)) > ALPHA


def test_a_smaller_top_lies_within_a_larger_one():
    scores = repeated(np.arange(1000) % 4, 200)
    assert scores.top(10).within(scores.top(30)).all()


def test_picks_are_even_whatever_the_scores_and_the_ties():
    picked = repeated([1, 1, 1, 1, 2, 0], 30_000).top(3).sample(1)
    counts = np.bincount(picked.arms, minlength=6)
    assert evenness([counts[0] + counts[1], counts[2] + counts[3], counts[4]]) > ALPHA
