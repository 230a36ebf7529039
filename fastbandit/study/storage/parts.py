"""Simulates a range of trials of one algorithm on one instance, and encodes it as Parquet.

The file's footer holds sums over the trials, so that a summary need not read every row.
"""

import json
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastbandit.arms.base import Arms
from fastbandit.contract.algorithm import Algorithm
from fastbandit.engine.batches import play_graded
from fastbandit.engine.drivers import Options, checked_inputs, driver_for
from fastbandit.engine.results import Trials
from fastbandit.kernels.runtime.types import Array, Counts, Floats
from fastbandit.kernels.runtime.watch import WorkStopwatch
from fastbandit.protocol.limits import STATUSES, Limits
from fastbandit.protocol.sets import offsets_of
from fastbandit.study.running.cells import MOST_ARMS_WITH_SHARES
from fastbandit.version import STREAM_REVISION

SUMMARY_KEY, SUMS_KEY = b"fastbandit", b"fastbandit.sums"
ALLOCATION_KEY, CHECKPOINTS_KEY = b"fastbandit.allocation", b"fastbandit.checkpoints"
GRADES = "regret", "opportunity_cost", "precision"
"""The measures of an answer's quality that a study averages over its trials."""

_TRIALS_WITH_SHARES = 1000


class PartSummary(NamedTuple):
    """The totals over the trials in one of a study's Parquet files."""

    trials: int
    errors: int
    unfinished: int
    pulls: int
    rounds: int
    seconds: float
    """The processor time that the trials took, without compilation."""


def sums_of(grades: Mapping[str, Floats]) -> dict[str, Any]:
    """The sum and the sum of squares of each named array, over its rows. NaN sums are left out."""
    terms = {**grades, **{f"squared_{name}": values**2 for name, values in grades.items()}}
    sums = {name: values.sum(axis=0) for name, values in terms.items()}
    return {name: total.tolist() for name, total in sums.items() if not np.isnan(total).any()}


class Task(NamedTuple):
    """A range of one algorithm's trials for a worker to simulate. The arms are sent separately."""

    cell: str
    record: dict[str, Any]
    algorithm: Algorithm
    limits: Limits
    seed: int
    trials: range
    stream_revision: int = STREAM_REVISION


def play_part(
    task: Task, arms: Arms, cancelled: threading.Event | None = None
) -> tuple[bytes, PartSummary]:
    """Simulate a task's trials on a worker. Return them as a Parquet file, with their totals."""
    record, limits, seed = task.record, task.limits, task.seed
    if task.stream_revision != STREAM_REVISION or record["revision"] != task.algorithm.revision:
        raise RuntimeError("a worker has another release of fastbandit, which gives other numbers")
    stopwatch, minimize = WorkStopwatch(), "minimize" in record["conditions"]
    inputs = checked_inputs(task.algorithm, arms, minimize, simulated=True)
    shares = len(arms) <= MOST_ARMS_WITH_SHARES and task.trials.start < _TRIALS_WITH_SHARES
    options = Options(seed, limits, allocation=shares, trials_a_worker=len(task.trials))
    trials = play_graded(driver_for(inputs, options), task.trials, 1, lambda *_: None, cancelled)
    totals = PartSummary(
        seconds=stopwatch.seconds(),
        trials=len(task.trials),
        errors=len(task.trials) - int(np.count_nonzero(trials.correct)),
        unfinished=int(np.count_nonzero(trials.status_codes)),
        pulls=_exact_sum(trials.pulls),
        rounds=_exact_sum(trials.rounds),
    )
    columns = _columns(task, trials)
    # Columns that cannot be null are the quickest to write.
    schema = pa.schema(pa.field(name, it.type, nullable=False) for name, it in columns.items())
    table = pa.Table.from_arrays(list(columns.values()), schema=schema)
    return parquet_bytes(table, _footers(task, trials, totals)), totals


def _exact_sum(counts: Counts) -> int:
    """Sum 64-bit counts without overflow, by adding their high and low 32 bits separately."""
    return (int((counts >> 32).sum()) << 32) + int((counts & 0xFFFFFFFF).sum())


def _arrow(numbers: Array) -> Any:
    """A NumPy array as an Arrow array. `pa.array` would spend half a second importing pandas."""
    kind = pa.from_numpy_dtype(numbers.dtype)
    data = np.packbits(numbers, bitorder="little") if numbers.dtype == bool else numbers
    return pa.Array.from_buffers(kind, numbers.size, [None, pa.py_buffer(data)])


def _lists(items: Array, sizes: Counts) -> Any:
    return pa.ListArray.from_arrays(_arrow(offsets_of(sizes).astype(np.int32)), _arrow(items))


def _categories(codes: Array, texts: list[str]) -> Any:
    encoded = [text.encode(errors="replace") for text in texts]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))
    words = pa.StringArray.from_buffers(len(texts), *buffers)
    return pa.DictionaryArray.from_arrays(_arrow(codes), words, safe=False)


def _columns(task: Task, trials: Trials) -> dict[str, Any]:
    same, is_chosen = np.zeros(len(trials), dtype=np.int8), trials.selected >= 0
    memory = np.empty((len(trials), 0)) if trials.memory is None else trials.memory
    return {
        "cell": _categories(same, [task.cell]),
        "algorithm": _categories(same, [task.record["algorithm"]]),
        "instance": _categories(same, [task.record["instance"]]),
        "trial": _arrow(np.arange(task.trials.start, task.trials.stop)),
        "pulls": _arrow(trials.pulls),
        "rounds": _arrow(trials.rounds),
        "status": _categories(trials.status_codes.view(np.int8), list(STATUSES)),
        "regret": _arrow(trials.regret),
        "correct": _arrow(trials.correct),
        "selected": _lists(trials.selected[is_chosen], is_chosen.sum(axis=1)),
        "memory": _lists(memory.ravel(), np.full(len(trials), memory.shape[1])),
        "opportunity_cost": _arrow(trials.opportunity_cost),
        "precision": _arrow(trials.precision),
    }


def parquet_bytes(table: Any, footers: Mapping[bytes, str | bytes]) -> bytes:
    """Encode an Arrow table of trials as a Parquet file, with `footers` as its metadata."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink, table.schema, store_schema=False, write_statistics=False, write_page_checksum=True,
        use_dictionary=["cell", "algorithm", "instance", "status", *GRADES],
        compression="zstd", compression_level=-1, write_batch_size=1 << 14,
    ) as writer:  # fmt: skip
        writer.write_table(table)
        writer.add_key_value_metadata(footers)
    return bytes(sink.getvalue().to_pybytes())


def _footers(task: Task, trials: Trials, totals: PartSummary) -> dict[bytes, str]:
    content: dict[bytes, Any] = {
        SUMMARY_KEY: totals._asdict(),
        SUMS_KEY: sums_of({name: getattr(trials, name) for name in GRADES}),
    }
    if trials.allocation is not None:
        early = trials.allocation[: _TRIALS_WITH_SHARES - task.trials.start]
        content[ALLOCATION_KEY] = [*map(_exact_sum, early.T)]
    if trials.correct_at is not None:
        sums = sums_of({name: getattr(trials, f"{name}_at") for name in GRADES})
        content[CHECKPOINTS_KEY] = {"errors": (~trials.correct_at).sum(axis=0).tolist(), **sums}
    return {key: json.dumps(value) for key, value in content.items()}
