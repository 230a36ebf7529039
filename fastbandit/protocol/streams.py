"""How a seed splits into streams: by trial, then by purpose and that trial's own round."""

import enum

import numpy as np

from fastbandit.kernels.runtime.types import Array, Counts, Words
from fastbandit.kernels.sampling import words

_PURPOSE_SHIFT = 56  # Arms and rounds number below 2^56, so no purpose meets another's index.


class Purpose(enum.IntEnum):
    """What a stream is for. Stored experiments depend on these numbers."""

    MEANS = 1
    REWARDS = 2
    TIES = 3
    PICKS = 4
    ORDER = 5
    USER = 6


def _split(streams: Words, indices: Words) -> Words:
    out = np.empty_like(indices)
    words.split(streams, indices, out)
    return out


def trial_streams(seed: int, trials: range) -> Words:
    """The stream of each trial."""
    root: Array = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    numbers = np.arange(trials.start, trials.stop, trials.step, dtype=np.int64)
    return _split(root.repeat(len(trials)), numbers.view(np.uint64))


def substreams(streams: Words, purpose: Purpose, rounds: Counts | int = 0) -> Words:
    """A stream for one purpose, in one round, from each of `streams`."""
    indices = np.full(streams.size, purpose << _PURPOSE_SHIFT, dtype=np.int64)
    indices += rounds
    return _split(streams, indices.view(np.uint64))
