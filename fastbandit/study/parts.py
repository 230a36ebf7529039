"""A part is a range of one cell's trials, as a Parquet file whose footer sums it up."""

import json
import threading
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastbandit.algorithms.base import Algorithm
from fastbandit.arms.base import Arms
from fastbandit.engine.batches import GradedTrials, play_graded
from fastbandit.engine.drivers import Options, driver_for, paired
from fastbandit.kernels.runtime.types import Array, Counts
from fastbandit.kernels.runtime.watch import WorkStopwatch
from fastbandit.protocol.limits import STATUSES, Limits
from fastbandit.study.cells import MOST_ARMS_WITH_SHARES
from fastbandit.version import PLAYABLE_STREAMS

FOOTER_KEY, ALLOCATION_KEY = b"fastbandit", b"fastbandit.allocation"

_TRIALS_WITH_SHARES = 1000


class Task(NamedTuple):
    """All that a worker needs for a part, apart from the arms."""

    cell: str
    record: dict[str, Any]
    algorithm: Algorithm
    seed: int
    trials: range


class Totals(NamedTuple):
    """Sums over a part's trials."""

    trials: int
    errors: int
    unfinished: int
    pulls: int
    rounds: int
    regret: float
    seconds: float
    """Processor time, without compilation."""


def play_part(
    task: Task, arms: Arms, cancelled: threading.Event | None = None
) -> tuple[bytes, Totals]:
    """Simulate and encode a part. This runs on the worker, which needs no access to the folder."""
    record, stream = task.record, task.record["stream_revision"]
    if stream not in PLAYABLE_STREAMS or record["revision"] != task.algorithm.revision:
        raise RuntimeError("a worker has another release of fastbandit, which gives other numbers")
    stopwatch = WorkStopwatch()
    pairing = paired(
        task.algorithm, arms, record["conditions"].get("minimize", False), simulated=True
    )
    limits = Limits(*map(record["conditions"].get, ["max_pulls", "max_rounds"]))
    shares = len(arms) <= MOST_ARMS_WITH_SHARES and task.trials.start < _TRIALS_WITH_SHARES
    driver = driver_for(
        pairing, Options(task.seed, limits, allocation=shares, stream_revision=stream)
    )
    driver.cancelled = cancelled or driver.cancelled
    trials = play_graded(driver, task.trials, 1, lambda *_: None)
    seconds = stopwatch.seconds()
    totals = Totals(
        seconds=seconds,
        trials=len(task.trials),
        errors=len(task.trials) - int(np.count_nonzero(trials.correct)),
        unfinished=int(np.count_nonzero(trials.status)),
        pulls=_exact_sum(trials.pulls),
        rounds=_exact_sum(trials.rounds),
        regret=float(trials.regret.sum()),
    )
    return _encoded(task, trials, totals), totals


def _exact_sum(counts: Counts) -> int:
    """Sum in halves, which cannot overflow."""
    return (int((counts >> 32).sum()) << 32) + int((counts & 0xFFFFFFFF).sum())


def _arrow(numbers: Array) -> Any:
    """Wrap an array. `pa.array` would do too, but first spends half a second importing pandas."""
    kind = pa.from_numpy_dtype(numbers.dtype)
    data = np.packbits(numbers, bitorder="little") if numbers.dtype == bool else numbers
    return pa.Array.from_buffers(kind, numbers.size, [None, pa.py_buffer(data)])


def _coded(codes: Array, texts: list[str]) -> Any:
    encoded = [text.encode(errors="replace") for text in texts]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    words = pa.StringArray.from_buffers(
        len(texts), pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))
    )
    return pa.DictionaryArray.from_arrays(_arrow(codes), words, safe=False)


def _encoded(task: Task, trials: GradedTrials, totals: Totals) -> bytes:
    size, k = trials.selected.shape
    same = np.zeros(size, dtype=np.int8)
    starts = np.arange(0, size * k + 1, k, dtype=np.int32)
    columns = {
        "cell": _coded(same, [task.cell]),
        "algorithm": _coded(same, [task.record["algorithm"]]),
        "instance": _coded(same, [task.record["instance"]]),
        "trial": _arrow(np.arange(task.trials.start, task.trials.stop)),
        "pulls": _arrow(trials.pulls),
        "rounds": _arrow(trials.rounds),
        "status": _coded(trials.status.view(np.int8), list(STATUSES)),
        "regret": _arrow(trials.regret),
        "correct": _arrow(trials.correct),
        "selected": pa.ListArray.from_arrays(_arrow(starts), _arrow(trials.selected.ravel())),
    }
    # Columns that cannot be null, and have no statistics, are the quickest to write.
    schema = pa.schema([pa.field(name, own.type, nullable=False) for name, own in columns.items()])
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink, schema, store_schema=False, write_statistics=False, write_page_checksum=True,
        use_dictionary=["cell", "algorithm", "instance", "status"], compression="zstd",
        compression_level=-1, write_batch_size=1 << 14,
    ) as writer:  # fmt: skip
        writer.write_table(pa.Table.from_arrays(list(columns.values()), schema=schema))
        writer.add_key_value_metadata({FOOTER_KEY: json.dumps(totals._asdict())})
        if trials.allocation is not None:
            early = trials.allocation[: _TRIALS_WITH_SHARES - task.trials.start]
            writer.add_key_value_metadata({ALLOCATION_KEY: json.dumps([*map(_exact_sum, early.T)])})
    return bytes(sink.getvalue().to_pybytes())
