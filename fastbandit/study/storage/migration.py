"""Converts a study folder of an earlier file format to the current one.

Format 4 added algorithms without a k, and a column for rules' memory. Format 5 added opportunity
cost, precision, the indices of arms that an algorithm names, and the length of a `Listed`.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastbandit.kernels.runtime.types import Floats
from fastbandit.study.storage.parts import CHECKPOINTS_KEY, SUMS_KEY, parquet_bytes, sums_of

_FIRST_WITH_MAKERS = 3
_MADE_UP_LABEL = re.compile(r"\w+ [0-9a-f]{8}")  # What format 1 called arms without a label.


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """Update a parsed `manifest.json` of an earlier format, in memory, to the current format."""
    for record in stored["cells"].values():
        if stored["version"] < _FIRST_WITH_MAKERS:
            _add_makers(record, stored)
        control = record["parameters"].get("control")  # Which arm had that name was not stored.
        record["named_arms"] = {control: None} if isinstance(control, str) else {}
        record["listed"] = None
    return stored


def _add_makers(record: dict[str, Any], stored: dict[str, Any]) -> None:
    """Add to a manifest record of format 1 or 2 the list of releases that simulated its trials."""
    if stored["version"] == 1:  # One random stream served all cells, and none had conditions.
        record |= {"stream_revision": stored["stream_revision"], "conditions": {}}
        record |= {"attributes": {}, "bound": None}
    if _MADE_UP_LABEL.fullmatch(record["instance"]):
        record["family"] = ""
    if record["parameters"].get("epsilon"):  # The stored lower bound holds only at epsilon = 0.
        record["bound"] = None
    if record["algorithm"] == "sequential-halving":  # `pooled` was stored only if true.
        record["parameters"].setdefault("pooled", False)
    if (record["algorithm"], record["revision"]) == ("lil-ucb", 1):
        record["guarantee"] = "none"  # That revision stopped sooner than its proof allows.
    record["code"] = None  # The old digest is not comparable, so only replaying checks the code.
    record["makers"] = [{"stream_revision": record.pop("stream_revision"), "after": []}]


def grades_from_regret(regret: Floats, k: int | None) -> dict[str, Floats]:
    """Opportunity cost and precision for old trials: from the regret at k = 1, otherwise NaN."""
    unknown = np.full(regret.size, np.nan)
    return {
        "opportunity_cost": regret if k == 1 else unknown,
        "precision": 1.0 * (regret == 0) if k == 1 else unknown,
    }


def footers_of(part: Path, k: int | None) -> dict[bytes, bytes]:
    """The metadata of a Parquet file of trials, with any sums that its older format lacked."""
    footers = dict(pq.read_metadata(part).metadata)
    if SUMS_KEY not in footers:
        with pq.ParquetFile(part, page_checksum_verification=True) as file:
            regret: Any = np.from_dlpack(file.read(["regret"])["regret"].combine_chunks())
        sums = sums_of({"regret": regret, **grades_from_regret(regret, k)})
        footers[SUMS_KEY] = json.dumps(sums).encode()
        if k == 1 and CHECKPOINTS_KEY in footers:
            sums = json.loads(footers[CHECKPOINTS_KEY])
            sums |= {name.replace("regret", "opportunity_cost"): it for name, it in sums.items()}
            footers[CHECKPOINTS_KEY] = json.dumps(sums).encode()
    return footers


def migrated_part(part: Path, k: int | None) -> bytes:
    """An old Parquet file with all the current columns, as data frames need files to agree."""
    with pq.ParquetFile(part, page_checksum_verification=True) as file:
        table = file.read()
    added = {"memory": pa.array([[]] * len(table), pa.list_(pa.float64()))}
    added |= grades_from_regret(table["regret"].to_numpy(), k)
    for name in [name for name in added if name not in table.column_names]:
        column = pa.array(added[name])
        table = table.append_column(pa.field(name, column.type, nullable=False), column)
    return parquet_bytes(table, footers_of(part, k))
