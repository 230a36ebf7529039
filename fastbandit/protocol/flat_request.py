"""The request of a single run as the outside sees it."""

import numpy as np

from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats
from fastbandit.protocol.rounds import Answer, SeededRequest


class FlatRequest:
    """All of a round's sweeps as one list, in the order of the arms."""

    def __init__(self, request: SeededRequest) -> None:
        self.seeded = request
        arms = np.concatenate([sweep.arms.column for sweep in request.sweeps])
        self._sorting = np.argsort(arms, kind="stable")
        pulls = np.concatenate([sweep.column for sweep in request.sweeps])
        self.arms: Counts = arms[self._sorting].astype(np.int64)
        self.pulls: Counts = pulls[self._sorting].astype(np.int64)

    def answers(self, sums: Floats, withdrawn: Flags | None = None) -> list[Answer]:
        """The answers to the round's sweeps, given the sums of `arms`."""
        sweeps = self.seeded.sweeps
        missing = self._by_sweep(withdrawn) if withdrawn is not None else [None] * len(sweeps)
        return list(map(self.seeded.answer, sweeps, self._by_sweep(sums), missing))

    def _by_sweep(self, column: Array) -> list[Array]:
        unsorted = np.empty_like(column)
        unsorted[self._sorting] = column
        ends = np.cumsum([sweep.arms.entries for sweep in self.seeded.sweeps])
        return np.split(unsorted, ends[:-1])
