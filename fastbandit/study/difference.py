"""Compares two cells trial by trial. They share their seed, so their trials are not independent."""

import math
from typing import Any

import numpy as np

from fastbandit.engine.results import error_interval
from fastbandit.study.stored_trials import StoredTrials


def paired_difference(first: StoredTrials, second: StoredTrials) -> dict[str, Any]:
    """The first's mean pulls and error rate less the second's, on the trials that both have."""
    from scipy.special import stdtrit  # noqa: PLC0415 - slow to load, and seldom needed

    (numbers, pulls, correct), (other_numbers, other_pulls, other_correct) = (
        [
            np.concatenate(parts)
            for parts in zip(*own.columns("trial", "pulls", "correct"), strict=True)
        ]
        for own in (first, second)
    )
    _, here, there = np.intersect1d(numbers, other_numbers, True, return_indices=True)
    if (trials := here.size) < 2:
        raise ValueError(
            f"a difference needs two or more trials that both cells have, got {trials}"
        )
    gaps = (pulls[here] - other_pulls[there]).astype(float)
    mean, error = float(gaps.mean()), float(gaps.std(ddof=1)) / math.sqrt(trials)
    half = float(stdtrit(trials - 1, 0.975)) * error

    # Only trials on which they disagree count. Exact intervals for both kinds hold together.
    worse = int(np.count_nonzero(~correct[here] & other_correct[there]))
    better = int(np.count_nonzero(correct[here] & ~other_correct[there]))
    (least_worse, most_worse), (least_better, most_better) = (
        error_interval(count, trials, chance=0.025) for count in (worse, better)
    )
    return {
        "trials": trials,
        "pulls": mean,
        "pulls_se": error,
        "pulls_interval": [mean - half, mean + half],
        "error_rate": (worse - better) / trials,
        "error_interval": [least_worse - most_better, most_worse - least_better],
    }
