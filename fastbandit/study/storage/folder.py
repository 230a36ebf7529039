"""Reads and writes a study's folder: its manifest, its Parquet files and its lock."""

import json
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from fastbandit.caching import cached_property
from fastbandit.kernels.runtime.types import Array, Counts, Floats
from fastbandit.study.storage import migration
from fastbandit.study.storage.parts import ALLOCATION_KEY, SUMMARY_KEY, PartSummary

_FORMAT, _FORMAT_VERSION = "fastbandit-study", 5
_ROWS_AT_A_TIME = 1 << 15
_PART = re.compile(r"([0-9a-f]{16})-(\d+)-(\d+)\.parquet")

Distribution: TypeAlias = tuple[Counts, Array]
"""The distinct values of a column of trials, ascending, and how many trials had each."""


def _merged(distributions: Sequence[Distribution]) -> Distribution:
    values, counts = map(np.concatenate, zip(*distributions, strict=True))
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, np.bincount(places, counts)


@contextmanager
def _reading(part: Path) -> Iterator[None]:
    """Turn a failure to read a Parquet file into a ValueError that says what to do."""
    try:
        yield
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        advice = "delete it, and run the study again"
        raise ValueError(f"{part} is damaged or foreign; {advice} ({error})") from None


class StoredPart(NamedTuple):
    """A Parquet file in a study's folder, with the trials that it holds and their totals."""

    file: Path
    trials: range
    totals: PartSummary


class StoredCell:
    """The stored trials of one algorithm on one instance: their settings and Parquet files."""

    def __init__(self, record: dict[str, Any], parts: list[StoredPart]) -> None:
        self.record, self.parts = record, parts

    def columns(self, *names: str) -> Iterator[dict[str, Array]]:
        """Yield the named columns of the stored trials, some thousands of rows at a time.

        With "opportunity_cost" or "precision", ask for "regret" too: older files derive them from
        it.
        """
        for file, _, _ in self.parts:
            with _reading(file), pq.ParquetFile(file, page_checksum_verification=True) as part:
                stored = [name for name in names if name in part.schema_arrow.names]
                for rows in part.iter_batches(_ROWS_AT_A_TIME, None, stored, use_threads=False):
                    found = {name: _as_array(rows[name]) for name in stored}
                    if len(stored) < len(names):
                        found |= migration.grades_from_regret(found["regret"], self.record["k"])
                    yield found
        pa.default_memory_pool().release_unused()  # Arrow would hold on to some 40 MB.

    def whole_columns(self, *names: str) -> dict[str, Array]:
        """The named columns of all the stored trials at once."""
        pieces = list(self.columns(*names))
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in names}

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        """The distributions of the stored trials' numbers of pulls and of rounds."""
        found: dict[str, list[Distribution]] = {"pulls": [], "rounds": []}
        for columns in self.columns(*found):
            for name, so_far in found.items():
                so_far.append(np.unique(columns[name], return_counts=True))
                if sum(values.size for values, _ in so_far[1:]) > so_far[0][0].size:
                    so_far[:] = [_merged(so_far)]
        return {name: _merged(parts) for name, parts in found.items()}

    def _from_footers(self, key: bytes) -> Iterator[Any]:
        for file, _, _ in self.parts:
            with _reading(file):
                if stored := migration.footers_of(file, self.record["k"]).get(key):
                    yield json.loads(stored)

    def sums(self, key: bytes) -> dict[str, Floats]:
        """Add up the statistics under `key` in the Parquet files' metadata, if all have them."""
        parts = list(self._from_footers(key))
        shared = set.intersection(*map(set, parts)) if parts else set()
        return {name: np.sum([part[name] for part in parts], axis=0) for name in shared}

    @cached_property
    def shares(self) -> list[float]:
        """Each arm's fraction of the pulls in the first 1,000 trials. Empty if not stored."""
        pulls = [*map(sum, zip(*self._from_footers(ALLOCATION_KEY), strict=True))]
        return [own / sum(pulls) for own in pulls] if any(pulls) else []


def _as_array(column: Any) -> Array:
    """An Arrow column as a NumPy array. `to_numpy` would spend half a second importing pandas."""
    if pa.types.is_string(column.type):
        return np.array(column.to_pylist())
    if pa.types.is_boolean(column.type):
        bits = np.unpackbits(np.frombuffer(column.buffers()[1], np.uint8), bitorder="little")
        return bits[column.offset : column.offset + len(column)].astype(bool)
    return np.from_dlpack(column)


@dataclass(kw_only=True)
class Manifest:
    """The content of a study's `manifest.json`, brought to the current format."""

    version: int = _FORMAT_VERSION
    """The format that the folder's files are stored in."""
    seed: int
    specs: list[str] = field(default_factory=list)
    environments: list[dict[str, str]] = field(default_factory=list)
    instances: dict[str, str] = field(default_factory=dict)
    """For each label of a set of arms, the digest of their reward distributions."""
    cells: dict[str, dict[str, Any]] = field(default_factory=dict)


class Folder:
    """A study's folder on disk. Writes are atomic, so no reader sees half a file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.manifest_file = self.path / "manifest.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the study's folder if need be, and keep other runs out until the block ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        visible = any(not file.name.startswith(".") for file in self.path.iterdir())
        if visible and not self.manifest_file.exists():
            raise ValueError(
                f"{self.path} holds other files than a study's; choose an empty folder"
            )
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise OSError(f"another run is using {self.path}; wait for it, or stop it") from None
        with lock:
            for draft in self.path.glob(".draft-*"):
                draft.unlink(missing_ok=True)
            yield

    def write(self, name: str | Path, content: bytes) -> None:
        """Write a file into the study's folder atomically, replacing any of that name."""
        draft, target = self.path / f".draft-{os.getpid()}", self.path / name
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            target.parent.mkdir(exist_ok=True)
            draft.replace(target)
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot write {target}: {error.strerror}. Finished work is kept; "
                "once the cause is fixed, run the study again",
            ) from None
        finally:
            draft.unlink(missing_ok=True)

    def write_part(self, cell: str, trials: range, content: bytes) -> None:
        """Write a Parquet file of `trials` for the algorithm and instance with the id `cell`."""
        self.write(f"trials/{cell}-{trials.start:012}-{trials.stop:012}.parquet", content)

    def parts(self) -> dict[str, list[StoredPart]]:
        """List the Parquet files of trials for each simulation's id, reading only metadata."""
        found: dict[str, list[StoredPart]] = defaultdict(list)
        for file in sorted(self.path.glob("trials/[!._]*.parquet")):
            with _reading(file):
                footer = json.loads(pq.read_metadata(file).metadata[SUMMARY_KEY])
                totals = PartSummary(*(footer[key] for key in PartSummary._fields))
                name = _PART.fullmatch(file.name)
                if name is None or int(name[3]) - int(name[2]) != totals.trials:
                    raise ValueError("its name does not fit its trials")
            earlier = found[name[1]]
            if earlier and earlier[-1].trials.stop > int(name[2]):
                raise ValueError(f"{file} repeats trials of another part; delete it")
            earlier.append(StoredPart(file, range(int(name[2]), int(name[3])), totals))
        return found

    def set_aside(self, cell: str, parts: list[StoredPart]) -> None:
        """Move the trials of the simulation with the id `cell` out of the study, to `replaced/`."""
        (self.path / "replaced").mkdir(exist_ok=True)
        place = Path(tempfile.mkdtemp(prefix=f"{cell}-", dir=self.path / "replaced"))
        for file, _, _ in parts:
            file.replace(place / file.name)

    def manifest(self) -> Manifest:
        """Read `manifest.json`, in any format up to this release's."""
        try:
            stored = json.loads(self.manifest_file.read_bytes())
            version = stored["version"] if stored["format"] == _FORMAT else None
            if version in range(1, _FORMAT_VERSION):
                stored = migration.migrated(stored)
            if version in range(1, _FORMAT_VERSION + 1):
                return Manifest(**{key: stored[key] for key in Manifest.__dataclass_fields__})
        except (FileNotFoundError, NotADirectoryError):
            raise FileNotFoundError(f"there is no study in {self.path}") from None
        except (ValueError, TypeError, KeyError, AttributeError):
            version = None
        if version is None:
            raise ValueError(f"{self.manifest_file} is damaged, or is not a study's manifest")
        raise ValueError(
            f"{self.path} has format {version}, and this fastbandit reads up to format "
            f"{_FORMAT_VERSION}; upgrade fastbandit"
        )

    def read(self) -> tuple[Manifest, dict[str, StoredCell]]:
        """Read the study's manifest and its stored simulations by id, even during a run."""
        parts = self.parts()  # First, as a run adds to the manifest before it adds parts.
        manifest = self.manifest()
        return manifest, {id: StoredCell(it, parts[id]) for id, it in manifest.cells.items()}

    def write_manifest(self, manifest: Manifest) -> None:
        """Store the manifest, after converting Parquet files of an earlier format to this one."""
        for cell, record in manifest.cells.items() if manifest.version < _FORMAT_VERSION else ():
            for file in list(self.path.glob(f"trials/{cell}-*.parquet")):
                with _reading(file):
                    content = migration.migrated_part(file, record["k"])
                self.write(file.relative_to(self.path), content)
        stored = {"format": _FORMAT, **vars(manifest), "version": _FORMAT_VERSION}
        self.write(self.manifest_file.name, json.dumps(stored, indent=2).encode() + b"\n")
