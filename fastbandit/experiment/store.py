"""The experiment's SQLite file. It holds only JSON and arrays of numbers, each with a checksum."""

import hashlib
import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from fastbandit.kernels.runtime.types import Array, Counts, Floats

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"fbEx")
_SECONDS_TO_WAIT = 120

_SCHEMA = (
    "CREATE TABLE settings (content TEXT NOT NULL, checksum TEXT NOT NULL)",
    "CREATE TABLE names (content TEXT NOT NULL)",
    "CREATE TABLE requests (round INTEGER PRIMARY KEY, checksum TEXT NOT NULL, "
    "arms BLOB NOT NULL, pulls BLOB NOT NULL)",
    "CREATE TABLE totals (round INTEGER PRIMARY KEY, checksum TEXT NOT NULL, "
    "pulls BLOB NOT NULL, sums BLOB NOT NULL)",
    "CREATE TABLE batches (id INTEGER PRIMARY KEY, round INTEGER NOT NULL, label TEXT NOT NULL, "
    "retracted INTEGER NOT NULL, checksum TEXT NOT NULL, "
    "arms BLOB NOT NULL, pulls BLOB NOT NULL, sums BLOB NOT NULL)",
    "CREATE UNIQUE INDEX batch_labels ON batches (label) WHERE NOT retracted",
    "CREATE INDEX batch_rounds ON batches (round) WHERE NOT retracted",
)
_TYPES = {"arms": "<i4", "pulls": "<i8", "sums": "<f8"}


class Rewards(NamedTuple):
    """Pulls of distinct arms, in ascending order, and what they paid."""

    arms: Counts
    pulls: Counts
    sums: Floats


def _checksum(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        content = part if isinstance(part, bytes) else str(part).encode()
        digest.update(len(content).to_bytes(8, "little"))
        digest.update(content)
    return digest.hexdigest()


def _encoded(round: int, **arrays: Array) -> tuple[Any, ...]:
    """A checksum of the round and the arrays, and then each array's bytes."""
    blobs = [array.astype(_TYPES[name]).tobytes() for name, array in arrays.items()]
    return _checksum(round, *blobs), *blobs


def fingerprint(round: int, rewards: Rewards) -> str:
    """What two batches with the same content share."""
    return str(_encoded(round, **rewards._asdict())[0])


class Store:
    """Reads and writes only inside `transaction`, which holds the file open no longer than that."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.name = "the experiment" if path is None else os.fspath(path)
        self.identity = ""
        """The checksum of the settings, once they have been read or written."""
        self._uri = ":memory:" if path is None else f"{Path(path).resolve().as_uri()}?mode=rw"
        self._lock = threading.RLock()
        self._depth = 0
        self._memory = self._connect() if path is None else None
        if self._memory:
            weakref.finalize(self, self._memory.close)

    @classmethod
    def create(cls, path: str | os.PathLike[str] | None) -> Self:
        """A store in a new, empty file."""
        if path is not None:
            try:
                Path(path).touch(exist_ok=False)
            except FileExistsError:
                raise FileExistsError(
                    f"{path} exists already; open it, or choose another name"
                ) from None
        return cls(path)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._uri, _SECONDS_TO_WAIT, isolation_level=None, check_same_thread=False, uri=True
        )
        connection.execute("PRAGMA trusted_schema = OFF")
        return connection

    @contextmanager
    def transaction(self, write: bool) -> Iterator[None]:
        """All or nothing, and on the disk by the time it ends. An inner one joins the outer."""
        with self._lock:
            self._depth += 1
            try:
                if self._depth > 1:
                    yield
                else:
                    with self._outermost(write):
                        yield
            except (sqlite3.Error, UnicodeDecodeError) as error:
                raise self._explained(error) from None
            finally:
                self._depth -= 1

    @contextmanager
    def _outermost(self, write: bool) -> Iterator[None]:
        self._db = self._memory or self._connect()
        try:
            self._db.execute("PRAGMA synchronous = EXTRA")
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if self.identity and self._one("SELECT checksum FROM settings") != (self.identity,):
                raise ValueError(f"{self.name} now holds another experiment; open it again")
            yield
            self._db.execute("COMMIT")
        finally:
            self._db.rollback() if self._memory else self._db.close()

    def _explained(self, error: Exception) -> Exception:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return ValueError(f"{self.name} is not a fastbandit experiment")
        if code in {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT}:
            return self.damaged(str(error))
        hint = "; is the disk full?" if code == sqlite3.SQLITE_IOERR else ""
        return OSError(f"cannot use {self.name}, and nothing was changed: {error}{hint}")

    def damaged(self, how: str) -> ValueError:
        """The error for a file that cannot be trusted."""
        return ValueError(f"{self.name} is damaged ({how}); restore it from a copy")

    def _one(self, query: str, *values: object) -> Any:
        with closing(self._db.execute(query, values)) as cursor:
            return cursor.fetchone()

    def _decoded(self, round: int, row: Sequence[Any], *names: str) -> list[Array]:
        checksum, *blobs = row
        if not all(type(blob) is bytes for blob in blobs) or checksum != _checksum(round, *blobs):
            raise self.damaged(f"a record of round {round} fails its checksum")
        return [np.frombuffer(blob, _TYPES[name]) for name, blob in zip(names, blobs, strict=True)]

    def initialise(self, settings: dict[str, Any], names: Sequence[str] | None) -> None:
        """Lay out an empty file."""
        self._db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        for statement in _SCHEMA:
            self._db.execute(statement)
        content, listed = json.dumps(settings), json.dumps(names)
        self.identity = _checksum(content, listed)
        self._db.execute("INSERT INTO settings VALUES (?, ?)", (content, self.identity))
        self._db.execute("INSERT INTO names VALUES (?)", (listed,))

    def inspect(self) -> tuple[dict[str, Any], list[str] | None]:
        """Make sure that the file is a sound experiment, and return its settings and names."""
        if self._one("PRAGMA application_id") != (_APPLICATION_ID,):
            raise ValueError(f"{self.name} is not a fastbandit experiment")
        (version,) = self._one("PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{self.name} has format {version}, from a newer fastbandit than this one, which "
                f"reads format {FORMAT_VERSION}; upgrade fastbandit"
            )
        # This also keeps out triggers and views, which would run SQL from the file.
        if {sql for (sql,) in self._db.execute("SELECT sql FROM sqlite_schema")} != set(_SCHEMA):
            raise self.damaged("its tables are not those of an experiment")
        if self._one("PRAGMA integrity_check(1)") != ("ok",):
            raise self.damaged("it fails SQLite's integrity check")
        row = self._one("SELECT settings.content, names.content, checksum FROM settings, names")
        if row is None or _checksum(*row[:2]) != row[2]:
            raise self.damaged("its settings fail their checksum")
        self.identity = row[2]
        return json.loads(row[0]), json.loads(row[1])

    def add_request(self, round: int, arms: Counts, pulls: Counts) -> None:
        """Record what a round asks for."""
        row = round, *_encoded(round, arms=arms, pulls=pulls)
        self._db.execute("INSERT INTO requests VALUES (?, ?, ?, ?)", row)

    def request(self, round: int) -> list[Array] | None:
        """The arms and pulls that a round asked for, if it was ever opened."""
        row = self._one("SELECT checksum, arms, pulls FROM requests WHERE round = ?", round)
        return None if row is None else self._decoded(round, row, "arms", "pulls")

    def add_totals(self, round: int, pulls: Counts, sums: Floats) -> None:
        """Close a round with all that was told of each arm in its request."""
        row = round, *_encoded(round, pulls=pulls, sums=sums)
        self._db.execute("INSERT INTO totals VALUES (?, ?, ?, ?)", row)

    def totals(self, round: int) -> list[Array] | None:
        """The pulls and sums of a round, if it is closed."""
        row = self._one("SELECT checksum, pulls, sums FROM totals WHERE round = ?", round)
        return None if row is None else self._decoded(round, row, "pulls", "sums")

    def rounds_stored(self) -> tuple[int, int]:
        """How many rounds have been opened, and how many closed."""
        query = "SELECT (SELECT count(*) FROM requests), (SELECT count(*) FROM totals)"
        counts: tuple[int, int] = self._one(query)
        return counts

    def add_batch(self, round: int, label: str, rewards: Rewards) -> None:
        """Record a batch of results."""
        row = round, label, *_encoded(round, **rewards._asdict())
        self._db.execute("INSERT INTO batches VALUES (NULL, ?, ?, 0, ?, ?, ?, ?)", row)

    def batches_ever(self) -> int:
        """How many batches have been told, retracted ones included."""
        return int(self._one("SELECT coalesce(max(id), 0) FROM batches")[0])

    def find(self, label: str) -> tuple[int, str] | None:
        """The round and the fingerprint of the batch with this label."""
        query = "SELECT round, checksum FROM batches WHERE label = ? AND NOT retracted"
        found: tuple[int, str] | None = self._one(query, label)
        return found

    def labels_from(self, prefix: str) -> list[str]:
        """The labels, in any round, that start with `prefix`."""
        query = "SELECT label FROM batches WHERE label >= ? AND label < ? AND NOT retracted"
        return [label for (label,) in self._db.execute(query, (prefix, prefix + "\U0010ffff"))]

    def batch(self, label: str) -> Rewards:
        """The batch with this label, which must exist."""
        query = "SELECT round, checksum, arms, pulls, sums FROM batches WHERE label = ?"
        round, *row = self._one(f"{query} AND NOT retracted", label)
        return Rewards(*self._decoded(round, row, *Rewards._fields))

    def batches(self, round: int) -> Iterator[tuple[str, Rewards]]:
        """A round's batches with their labels, in the order they were told."""
        query = "SELECT label, checksum, arms, pulls, sums FROM batches WHERE round = ?"
        for label, *row in self._db.execute(f"{query} AND NOT retracted ORDER BY id", (round,)):
            yield label, Rewards(*self._decoded(round, row, *Rewards._fields))

    def retract(self, label: str) -> None:
        """Stop counting a batch. It stays in the file."""
        query = "UPDATE batches SET retracted = 1 WHERE label = ? AND NOT retracted"
        self._db.execute(query, (label,))
