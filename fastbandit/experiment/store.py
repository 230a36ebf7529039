"""An experiment's SQLite file, which holds only JSON and numeric arrays, each with a checksum."""

import hashlib
import json
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import numpy as np

from fastbandit.experiment.arm_list import ArmTotals
from fastbandit.kernels.runtime.types import Array, Words

FORMAT_VERSION = 5
MOST_ARMS = 4 * 10**7  # A batch takes 20 bytes an arm, and SQLite allows a row 10^9 bytes.
_MOST_TEXT = 9 * 10**8
_APPLICATION_ID = int.from_bytes(b"fbEx")
_SECONDS_TO_WAIT = 120
_SECONDS_A_TRY = 0.1  # SQLite's own waiting cannot be interrupted, so it is kept short.

TABLES = (
    "CREATE TABLE settings (content TEXT NOT NULL, checksum TEXT NOT NULL)",
    "CREATE TABLE names (content TEXT NOT NULL)",
    "CREATE TABLE batches (id INTEGER PRIMARY KEY, round INTEGER NOT NULL, label TEXT NOT NULL, "
    "retracted INTEGER NOT NULL, checksum TEXT NOT NULL, "
    "arms BLOB NOT NULL, pulls BLOB NOT NULL, sums BLOB NOT NULL)",
    "CREATE UNIQUE INDEX batch_labels ON batches (label) WHERE NOT retracted",
    "CREATE INDEX batch_rounds ON batches (round) WHERE NOT retracted",
    "CREATE TABLE records (id INTEGER PRIMARY KEY, about TEXT NOT NULL, checksum TEXT NOT NULL, "
    "arrays BLOB NOT NULL)",
    "CREATE TABLE attachments (id INTEGER PRIMARY KEY, about TEXT NOT NULL, "
    "checksum TEXT NOT NULL, arrays BLOB NOT NULL)",
)
_IS_FROM_ANALYZE = "name GLOB 'sqlite_stat[1-4]' AND sql GLOB 'CREATE TABLE sqlite_stat*'"
_TYPES = {"arms": "<i4", "best": "<i4", "pulls": "<i8", "in_play": "u1", "keys": "<u8"}
_TYPES |= {"places": "<i4", "failed": "u1"}
_USUAL_TYPE = "<f8"


class Record(NamedTuple):
    """A stored event of an experiment, such as a closed round. Records are only ever appended."""

    id: int
    about: dict[str, Any]
    """The record's JSON fields, including "kind", which says what type of event it is."""
    arrays: dict[str, Array]


def checksum(*parts: object) -> str:
    """Return a SHA-256 digest, in hex, of a sequence of byte strings and other values' texts."""
    digest = hashlib.sha256()
    for part in parts:
        content = part if isinstance(part, bytes) else str(part).encode()
        digest.update(len(content).to_bytes(8, "little"))
        digest.update(content)
    return digest.hexdigest()


def _blobs(arrays: Mapping[str, Array]) -> list[bytes]:
    return [array.astype(_TYPES.get(name, _USUAL_TYPE)).tobytes() for name, array in arrays.items()]


def fingerprint(round: int, batch: ArmTotals) -> str:
    """Return a digest of a round number and a batch's arms, pulls and sums, to detect repeats."""
    return checksum(round, *_blobs(batch.arrays()))


def text_keys(texts: Iterable[str]) -> Words:
    """Return a 64-bit digest of each text, such as an id, to compare later tables' cells with."""
    contents = (text.strip().encode(errors="replace") for text in texts)
    digests = [hashlib.blake2b(content, digest_size=8).digest() for content in contents]
    return np.frombuffer(b"".join(digests), "<u8")


def _exists_already(path: object) -> FileExistsError:
    return FileExistsError(f"{path} exists already; open it, or choose another name")


def uri_of(path: PurePath) -> str:
    """Return a path's file URI with an empty host, as SQLite needs even for a network path."""
    text = path.as_posix()
    return "file://" + quote(os.fsencode(text if text.startswith("/") else f"/{text}"), safe="/:")


def _connect(path: Path | None) -> sqlite3.Connection:
    """Connect to an existing database file, or to a new database in memory if `path` is None."""
    uri = ":memory:" if path is None else f"{uri_of(path)}?mode=rw"
    connection = sqlite3.connect(
        uri, timeout=_SECONDS_A_TRY, isolation_level=None, check_same_thread=False, uri=True
    )
    connection.execute("PRAGMA trusted_schema = OFF")
    return connection


class Store:
    """Reads and writes an experiment's settings, records and batches, in a file or in memory.

    A file is open only during a `transaction`. A database in memory starts with the `content`.
    """

    def __init__(self, path: str | os.PathLike[str] | None, content: bytes | None = None) -> None:
        self.name = "the experiment" if path is None else os.fspath(path)
        self.path = None if path is None else Path(path).resolve()
        self.rollbacks = 0
        """The number of transactions that failed after they had written, and so were undone."""
        self.is_read_only = False
        self._lock, self._in_transaction = threading.RLock(), False
        self._identity = ""  # The checksum of the settings, once they have been read or written.
        self._memory: sqlite3.Connection | None = None
        if path is None:
            self.move_to_memory(content)

    @classmethod
    def create(cls, path: str | os.PathLike[str] | None) -> Self:
        """Create an empty file for an experiment, or reuse one whose creation was interrupted."""
        if path is not None:
            file, journal = Path(path), Path(f"{os.fspath(path)}-journal")
            with suppress(FileExistsError):
                file.touch(exist_ok=False)
            if not file.is_file() or (file.stat().st_size and not journal.exists()):
                raise _exists_already(path)
        return cls(path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a database in memory with its content, and one in a file as the file's path."""
        with self._lock:
            content = self._memory.serialize() if self._memory and not self.path else None
        return type(self), (self.path, content)

    def move_to_memory(self, content: bytes | None = None) -> None:
        """Work in memory from now on, on a copy of a read-only file, or on serialised `content`."""
        self._memory = _connect(None)
        weakref.finalize(self, self._memory.close)
        if self.path:
            with closing(_connect(self.path)) as file:
                file.backup(self._memory)
        elif content:
            self._memory.deserialize(content)

    @contextmanager
    def transaction(self, write: bool) -> Iterator[None]:
        """Make a block atomic, and on disk when it ends. A nested block joins the outer one."""
        with self._lock:
            try:
                with nullcontext() if self._in_transaction else self._outermost(write):
                    yield
            except (sqlite3.Error, UnicodeDecodeError) as error:
                raise self._error_for(error) from None

    @contextmanager
    def _outermost(self, write: bool) -> Iterator[None]:
        if write and self.is_read_only:
            raise PermissionError(f"cannot write to {self.name}, and nothing was changed")
        self._connection = self._memory or _connect(self.path)
        changes = self._connection.total_changes
        try:
            self._in_transaction = True
            self._begin(write)
            yield
            self._retry_if_busy("COMMIT")
        except BaseException:
            self.rollbacks += self._connection.total_changes > changes
            raise
        finally:
            self._in_transaction = False
            self._connection.rollback() if self._memory else self._connection.close()

    def _begin(self, write: bool) -> None:
        if self._memory:  # A database in memory needs no syncing and no locks.
            self.execute("BEGIN")
            return
        self._retry_if_busy("PRAGMA synchronous = EXTRA")
        self._retry_if_busy("PRAGMA fullfsync = ON")  # macOS's plain fsync stops short of the disk.
        self._retry_if_busy("BEGIN IMMEDIATE" if write else "BEGIN")
        self._retry_if_busy("SELECT count(*) FROM sqlite_master")  # A reader takes its lock here.
        if self._identity and self.first_row("SELECT checksum FROM settings") != (self._identity,):
            raise ValueError(f"{self.name} now holds another experiment; open it again")

    def _retry_if_busy(self, statement: str) -> None:
        deadline = time.monotonic() + _SECONDS_TO_WAIT
        while True:
            try:
                self.first_row(statement)
                return
            except sqlite3.OperationalError as error:
                is_busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not is_busy or time.monotonic() > deadline:
                    raise

    @property
    def revision(self) -> tuple[object, int]:
        """A value that changes whenever the database may have changed. Read it in a transaction."""
        return self._connection, self._connection.total_changes

    def _error_for(self, error: Exception) -> Exception:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return ValueError(f"{self.name} is not a fastbandit experiment")
        if code in {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT}:
            return self.damaged(str(error))
        hint = "; is the disk full?" if code == sqlite3.SQLITE_IOERR else ""
        return OSError(f"cannot use {self.name}, and nothing was changed: {error}{hint}")

    def damaged(self, how: str) -> ValueError:
        """Return the ValueError for a corrupt database file, with `how` as the reason."""
        return ValueError(f"{self.name} is damaged ({how}); restore it from a copy")

    def execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        """Run an SQL statement with these parameter values, in the current transaction."""
        return self._connection.execute(statement, values)

    def first_row(self, query: str, *values: object) -> Any:
        """Run an SQL query, and return its first row, or None if it has no rows."""
        with closing(self.execute(query, *values)) as cursor:
            return cursor.fetchone()

    def initialise(self, settings: dict[str, Any], names: Sequence[str] | None) -> None:
        """Create an experiment's tables in an empty file, and write its settings and arm names."""
        if self.first_row("SELECT count(*) FROM sqlite_master") != (0,):
            raise _exists_already(self.name)
        self.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        for statement in TABLES:
            self.execute(statement)
        self.write_settings(settings, names)

    def write_settings(self, settings: dict[str, Any], names: Sequence[str] | None) -> None:
        """Write an experiment's settings, its arms' names and the current format version."""
        content, listed = json.dumps(settings), json.dumps(names)
        if max(len(content), len(listed)) > _MOST_TEXT:
            raise ValueError("an experiment's names, and its settings, must each be under 900 MB")
        self._identity = checksum(content, listed)
        self.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self.execute("DELETE FROM settings")
        self.execute("DELETE FROM names")
        self.execute("INSERT INTO settings VALUES (?, ?)", content, self._identity)
        self.execute("INSERT INTO names VALUES (?)", listed)

    def version(self) -> int:
        """Return the file's format version. Raise if it is newer, or is not an experiment's."""
        if self.first_row("PRAGMA application_id") != (_APPLICATION_ID,):
            problem = f"{self.name} is not a fastbandit experiment"
            if self.first_row("PRAGMA page_count") == (0,):
                problem += ": it is empty. If its creation was cut short, create it again"
            raise ValueError(problem)
        (version,) = self.first_row("PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{self.name} has format {version}, from a newer fastbandit than this one, "
                f"which reads format {FORMAT_VERSION}; upgrade fastbandit"
            )
        return int(version)

    def read_settings(self, tables: Sequence[str] = TABLES) -> tuple[Any, tuple[str, ...] | None]:
        """Check the file's integrity, and return the experiment's settings and its arms' names."""
        # This also keeps out triggers and views, which would run SQL from the file.
        query = f"SELECT sql FROM sqlite_master WHERE ({_IS_FROM_ANALYZE}) IS NOT TRUE"
        if {sql for (sql,) in self.execute(query)} != set(tables):
            raise self.damaged("its tables are not those of an experiment")
        if self.first_row("PRAGMA integrity_check(1)") != ("ok",):
            raise self.damaged("it fails SQLite's integrity check")
        query = "SELECT settings.content, names.content, checksum FROM settings, names"
        row = self.first_row(query)
        if row is None or checksum(*row[:2]) != row[2]:
            raise self.damaged("its settings fail their checksum")
        self._identity, names = row[2], json.loads(row[1])
        return json.loads(row[0]), None if names is None else tuple(names)

    def decoded(self, key: object, row: Sequence[Any], *names: str) -> dict[str, Array]:
        """Verify a database row of a checksum and blobs, and return the blobs as named arrays."""
        stored, *blobs = row
        if not all(type(blob) is bytes for blob in blobs) or stored != checksum(key, *blobs):
            raise self.damaged("a record fails its checksum")
        types = [_TYPES.get(name, _USUAL_TYPE) for name in names]
        return dict(zip(names, map(np.frombuffer, blobs, types), strict=True))

    def add_record(self, kind: str, arrays: Mapping[str, Array] = {}, **about: Any) -> None:
        """Append an event of this `kind` to the experiment's file, with arrays and JSON fields."""
        self._add("records", {"kind": kind, **about}, arrays)

    def records(self, after: int = 0) -> Iterator[Record]:
        """Yield the experiment's stored records in order, starting after the id `after`."""
        rows = self.execute("SELECT * FROM records WHERE id > ? ORDER BY id", after)
        for id, row in enumerate(rows, start=after + 1):
            if row[0] != id:
                raise self.damaged("a record is missing")
            yield self._record(*row)

    def attach(self, **arrays: Array) -> int:
        """Store arrays that are read only on demand, and return an id for a record to refer to."""
        return self._add("attachments", {}, arrays)

    def attachment(self, id: int) -> dict[str, Array]:
        """Return the named arrays that `attach` stored under this id."""
        for row in self.execute("SELECT * FROM attachments WHERE id = ?", id):
            return self._record(*row).arrays
        raise self.damaged("a record is missing")

    def _add(self, table: str, about: dict[str, Any], arrays: Mapping[str, Array]) -> int:
        (id,) = self.first_row(f"SELECT coalesce(max(id), 0) + 1 FROM {table}")
        text = json.dumps(about | {"sizes": {name: array.size for name, array in arrays.items()}})
        content = b"".join(_blobs(arrays))
        row = id, text, checksum(f"{id} {text}", content), content
        self.execute(f"INSERT INTO {table} VALUES (?, ?, ?, ?)", *row)
        return int(id)

    def _record(self, id: int, text: str, stored: str, content: bytes) -> Record:
        if type(content) is not bytes or stored != checksum(f"{id} {text}", content):
            raise self.damaged("a record fails its checksum")
        about, arrays, start = json.loads(text), {}, 0
        for name, size in about.pop("sizes").items():
            arrays[name] = np.frombuffer(content, _TYPES.get(name, _USUAL_TYPE), size, start)
            start += arrays[name].nbytes
        return Record(id, about, arrays)

    def add_batch(self, round: int, label: str, batch: ArmTotals) -> None:
        """Write a batch of arms' pulls and sums to the file, under its round and its label."""
        blobs = _blobs(batch.arrays())
        row = round, label, checksum(round, *blobs), *blobs
        self.execute("INSERT INTO batches VALUES (NULL, ?, ?, 0, ?, ?, ?, ?)", *row)

    def batches_ever(self) -> int:
        """Return how many batches of results have ever been stored, including retracted ones."""
        return int(self.first_row("SELECT coalesce(max(id), 0) FROM batches")[0])

    def new_label(self, stem: str) -> str:
        """Return an unused label for a batch of results, such as "rows-7" for the stem "rows"."""
        label = f"{stem}-{self.batches_ever() + 1}"
        while self.find(label):
            label += "+"
        return label

    def find(self, label: str) -> tuple[int, str] | None:
        """Return the round and the digest of the stored batch called `label`, or None."""
        query = "SELECT round, checksum FROM batches WHERE label = ? AND NOT retracted"
        found: tuple[int, str] | None = self.first_row(query, label)
        return found

    def batches_labelled(self, prefix: str) -> Iterator[tuple[int, str, ArmTotals]]:
        """Yield the id, label and totals of each stored batch whose label starts with `prefix`."""
        return self._batches("label >= ? AND label < ?", prefix, prefix + "\U0010ffff")

    def batches_of(self, round: int, after: int = 0) -> Iterator[tuple[int, str, ArmTotals]]:
        """Yield the id, label and totals of each of a round's batches after the id `after`."""
        return self._batches("round = ? AND id > ?", round, after)

    def _batches(self, condition: str, *values: object) -> Iterator[tuple[int, str, ArmTotals]]:
        columns = "id, label, round, checksum, arms, pulls, sums"
        query = f"SELECT {columns} FROM batches WHERE {condition} AND NOT retracted ORDER BY id"
        for id, label, round, *row in self.execute(query, *values):
            arrays = self.decoded(round, row, "arms", "pulls", "sums")
            yield id, label, ArmTotals.from_arrays(arrays)

    def retract(self, label: str) -> None:
        """Mark the batch called `label` as retracted. It stays in the file, but is not counted."""
        self.execute("UPDATE batches SET retracted = 1 WHERE label = ? AND NOT retracted", label)
        self.add_record("retraction", label=label)


@contextmanager
def exclusive_run(experiment: Path | None) -> Iterator[None]:
    """Lock a file beside an experiment's, so that a second `Experiment.run` raises RuntimeError.

    The lock is SQLite's, which also excludes other threads, ends with the process, and is not
    inherited by a pool's workers.
    """
    if experiment is None:
        yield
        return
    path = Path(f"{experiment}-run")
    path.touch()
    before = path.stat()
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as lock:
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            is_ours = os.path.samestat(before, path.stat())  # Another run may have replaced it.
        except (sqlite3.OperationalError, FileNotFoundError):
            is_ours = False
        if not is_ours:
            raise RuntimeError(
                f"{experiment} is being run elsewhere, and both runs would make the same pulls. "
                "Wait for that run, or end it. To make more calls at once, give one run an executor"
            )
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()
