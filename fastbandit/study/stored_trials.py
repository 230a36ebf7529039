"""Reads one cell's trials back, in little memory."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastbandit.kernels.runtime.types import Array, Counts, Floats
from fastbandit.study.parts import ALLOCATION_KEY

_ROWS_AT_A_TIME = 1 << 15


class Distribution(NamedTuple):
    """How often each value came."""

    values: Counts
    """Ascending."""
    counts: Array

    def quantile(self, share: float) -> int:
        """The least value that this share of the trials did not pass."""
        so_far = np.cumsum(self.counts)
        return int(self.values[np.searchsorted(so_far, share * so_far[-1] * (1 - 1e-15))])

    def standard_error(self) -> float | None:
        """Of the mean. One trial has none."""
        trials = self.counts.sum()
        mean = np.average(self.values, weights=self.counts)
        squares = self.counts @ (self.values - mean) ** 2
        return math.sqrt(squares / (trials - 1) / trials) if trials > 1 else None


def _merged(distributions: Sequence[Distribution]) -> Distribution:
    values, counts = map(np.concatenate, zip(*distributions, strict=True))
    distinct, places = np.unique(values, return_inverse=True)
    return Distribution(distinct, np.bincount(places, counts))


class StoredTrials:
    """The parts that a cell had when its study was loaded."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files

    def columns(self, *names: str) -> Iterator[list[Array]]:
        """These columns, some thousands of rows at a time."""
        for file in self._files:
            try:
                with pq.ParquetFile(file, page_checksum_verification=True) as part:
                    for rows in part.iter_batches(_ROWS_AT_A_TIME, None, names, use_threads=False):
                        yield [_as_array(rows[name]) for name in names]
            except (pa.ArrowException, OSError) as error:
                raise ValueError(
                    f"cannot read {file} ({error}); delete it, and run the study again"
                ) from None
        pa.default_memory_pool().release_unused()  # Arrow would hold on to some 40 MB.

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        """Of the pulls and of the rounds."""
        found: dict[str, list[Distribution]] = {"pulls": [], "rounds": []}
        for columns in self.columns(*found):
            for so_far, column in zip(found.values(), columns, strict=True):
                so_far.append(Distribution(*np.unique(column, return_counts=True)))
                if sum(own.values.size for own in so_far[1:]) > so_far[0].values.size:
                    so_far[:] = [_merged(so_far)]
        return {name: _merged(parts) for name, parts in found.items()}

    def shares(self) -> Floats | None:
        """Each arm's share of the pulls in the first trials, if that was kept."""
        footers = (pq.read_metadata(file).metadata for file in self._files)
        parts = [json.loads(own[ALLOCATION_KEY]) for own in footers if ALLOCATION_KEY in own]
        pulls: Floats = (
            np.array(parts, dtype=object).sum(axis=0).astype(float) if parts else np.zeros(1)
        )
        return pulls / pulls.sum() if pulls.any() else None


def _as_array(column: Any) -> Array:
    """`to_numpy` would do too, but first spends half a second importing pandas."""
    if pa.types.is_boolean(column.type):
        bits = np.unpackbits(np.frombuffer(column.buffers()[1], np.uint8), bitorder="little")
        return bits[column.offset : column.offset + len(column)].astype(bool)
    return np.from_dlpack(column)
