import numba
import numpy as np
import pytest
from scipy import stats

from fastbandit.kernels.runtime import elementary
from fastbandit.kernels.sampling import normal, words
from fastbandit.protocol.streams import Purpose, substreams, trial_streams
from tests.laws import ALPHA


def joined(low, high):
    return np.uint64(low | high << 32)


@numba.njit
def philox(low, high, key):
    return words.philox(low, high, key)


@numba.njit
def normals(stream, out):
    for i in range(out.size):
        out[i] = normal.normal(words.word(stream, np.uint64(i)))


@numba.njit
def elementary_functions(x):
    return elementary.exp(-40 * x), elementary.log(x), elementary.log_of_complement(x / 2)


# The known answers that Philox's authors publish for philox4x32 with 7 rounds.
@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        ([0] * 4, [0] * 2, [0x5F6FB709, 0x0D893F64, 0x4F121F81, 0x4F730A48]),
        ([2**32 - 1] * 4, [2**32 - 1] * 2, [0x5207DDC2, 0x45165E59, 0x4D8EE751, 0x8C52F662]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0x4DFCCABA, 0x190A87F0, 0xC47362BA, 0xB6B5242A],
        ),
    ],
)
def test_philox_gives_the_known_answers(counter, key, expected):
    got = philox(joined(*counter[:2]), joined(*counter[2:]), joined(*key))
    assert got == (joined(*expected[:2]), joined(*expected[2:]))


def test_streams_differ_by_seed_trial_purpose_and_round():
    trials = np.concatenate([trial_streams(seed, range(500)) for seed in (0, 1, 2**70)])
    streams = [substreams(trials, purpose, np.array([r])) for purpose in Purpose for r in range(4)]
    assert np.unique([trials, *streams]).size == trials.size * (len(streams) + 1)


def test_the_ziggurats_equal_strips_cover_the_curve_and_their_tags_stay_under_it():
    widths, heights = normal.WIDTHS, normal.HEIGHTS
    np.testing.assert_allclose(widths * np.diff(heights), widths[0] * heights[1], rtol=1e-12)
    assert 1 <= heights[-1] < 1 + 1e-6
    assert (np.exp(-(widths[1:] ** 2) / 2) <= heights[1:-1] + 1e-16).all()
    shares = (widths.view(np.uint64) & 4095) / 4096
    assert (np.exp(-((shares * widths) ** 2) / 2) >= np.minimum(heights[1:], 1)).all()
    assert shares.mean() > 0.997


def test_normal_numbers_fit_out_into_the_tail():
    draws = np.empty(20_000_000)
    normals(np.uint64(1), draws)
    observed, edges = np.histogram(draws, 480, (-4.8, 4.8))
    groups = np.r_[0, 20, 30, 40:441, 450, 460]
    expected = np.add.reduceat(np.diff(stats.norm.cdf(edges)), groups)
    expected *= observed.sum() / expected.sum()
    assert stats.chisquare(np.add.reduceat(observed, groups), expected).pvalue > ALPHA


def test_the_vector_functions_match_libm_to_a_few_ulps():
    xs = np.r_[np.geomspace(2.0**-60, 1, 2000), 1 - np.geomspace(1e-16, 0.5, 2000)]
    expected = np.column_stack([np.exp(-40 * xs), np.log(xs), np.log1p(-xs / 2)])
    np.testing.assert_allclose([elementary_functions(x) for x in xs], expected, rtol=1e-15)
