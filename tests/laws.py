"""Statistical tests. Each is seeded, and would fail a correct program with chance ALPHA."""

from collections import Counter

import numpy as np
from scipy import stats

ALPHA = 1e-5


def binomial_cdf(counts, m, p):
    """SciPy 1.16 gives NaN at a huge variance, where Edgeworth's series is right to 1e-12."""
    sd = np.sqrt(m * p * (1 - p))
    if sd < 1e6:
        return stats.binom.cdf(counts, m, p)
    z = (counts - m * p + 0.5) / sd
    return stats.norm.cdf(z) - (1 - 2 * p) / (6 * sd) * (z**2 - 1) * stats.norm.pdf(z)


def binomial_fit(draws, m, p):
    """The chi-square p-value against the exact law, in cells that reach far into both tails."""
    if p > 0.5:
        draws, p = m - draws, 1 - p
    reach = stats.norm.isf(20 / draws.size)
    if m * p < 1e6:
        edges = stats.binom.ppf(stats.norm.cdf(np.linspace(-reach, reach, 150)), m, p)
    else:
        edges = np.floor(m * p + np.sqrt(m * p * (1 - p)) * np.linspace(-reach, reach, 150))
    edges = np.unique(edges)
    edges = edges[(1 - binomial_cdf(edges, m, p)) * draws.size >= 10]
    expected = np.diff([0, *binomial_cdf(edges, m, p), 1]) * draws.size
    observed = np.bincount(np.searchsorted(edges, draws), minlength=expected.size)
    return stats.chisquare(observed, expected).pvalue


def normal_fit(draws):
    """The chi-square p-value against the standard normal law, far into both tails."""
    reach = stats.norm.isf(20 / draws.size)
    edges = np.linspace(-reach, reach, 40)
    expected = np.diff([0, *stats.norm.cdf(edges), 1]) * draws.size
    observed = np.bincount(np.searchsorted(edges, draws), minlength=expected.size)
    return stats.chisquare(observed, expected).pvalue


def same_law(first, second):
    """The chi-square p-value that two samples of hashable outcomes share one law."""
    counts = [Counter(first), Counter(second)]
    least = 10 * (len(first) + len(second)) / min(len(first), len(second))
    common = [key for key, total in (counts[0] + counts[1]).items() if total >= least]
    table = np.array([[own[key] for key in common] for own in counts]).reshape(2, -1)
    rest = np.array([len(first), len(second)]) - table.sum(axis=1)
    if rest.sum() >= least:
        table = np.column_stack([table, rest])
    assert table.shape[1] > 1, "the outcomes do not vary, so this comparison shows nothing"
    return stats.chi2_contingency(table).pvalue


def evenness(counts):
    """The chi-square p-value that all cells are equally likely."""
    return stats.chisquare(counts).pvalue


def within_delta(trials, delta, exact=False):
    """Whether the wrong or unfinished trials are few enough for a true rate of at most delta."""
    failures = (
        (trials.regret > 0 if exact else ~trials.correct) | (trials.status != "finished")
    ).sum()
    return stats.binom.sf(failures - 1, len(trials), delta) > ALPHA
