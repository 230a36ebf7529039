"""The experiment's SQLite file. It holds only JSON and arrays of numbers, each with a checksum."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from fastbandit.experiment.database import Database
from fastbandit.kernels.runtime.types import Array, Counts, Floats

FORMAT_VERSION = 2
MOST_ARMS = 4 * 10**7  # A batch takes 20 bytes an arm, and SQLite allows a row 10^9 bytes.
_MOST_TEXT = 9 * 10**8
_APPLICATION_ID = int.from_bytes(b"fbEx")

_FIRST_TABLES = (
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
_ADDED_IN_2 = (
    "CREATE TABLE events (id INTEGER PRIMARY KEY, round INTEGER NOT NULL, kind TEXT NOT NULL, "
    "checksum TEXT NOT NULL, arms BLOB NOT NULL)",
    "CREATE TABLE logs (id INTEGER PRIMARY KEY, about TEXT NOT NULL, checksum TEXT NOT NULL, "
    "results BLOB NOT NULL, contexts BLOB NOT NULL, batches BLOB NOT NULL)",
)
_SCHEMAS = {1: _FIRST_TABLES, 2: _FIRST_TABLES + _ADDED_IN_2}
_TYPES = {"arms": "<i4", "pulls": "<i8", "sums": "<f8"}
_TYPES |= {"results": "<u8", "contexts": "<u8", "batches": "<i4"}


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


def _encoded(key: object, **arrays: Array) -> tuple[Any, ...]:
    """A checksum of a key, such as the round, and of the arrays, and then each array's bytes."""
    blobs = [array.astype(_TYPES[name]).tobytes() for name, array in arrays.items()]
    return _checksum(key, *blobs), *blobs


def fingerprint(round: int, rewards: Rewards) -> str:
    """What two batches with the same content share."""
    return str(_encoded(round, **rewards._asdict())[0])


def _exists_already(path: object) -> FileExistsError:
    return FileExistsError(f"{path} exists already; open it, or choose another name")


class Store(Database):
    """The tables of an experiment."""

    identity = ""
    """The checksum of the settings, once they have been read or written."""

    @classmethod
    def create(cls, path: str | os.PathLike[str] | None) -> Self:
        """A store in a new file, or in what a `create` that was killed has left."""
        if path is not None:
            try:
                Path(path).touch(exist_ok=False)
            except FileExistsError:
                if not Path(path).is_file() or (
                    Path(path).stat().st_size and not Path(f"{os.fspath(path)}-journal").exists()
                ):
                    raise _exists_already(path) from None
        return cls(path)

    def _check_identity(self) -> None:
        if self.identity and self._one("SELECT checksum FROM settings") != (self.identity,):
            raise ValueError(f"{self.name} now holds another experiment; open it again")

    def _decoded(self, key: object, row: Sequence[Any], *names: str) -> list[Array]:
        checksum, *blobs = row
        if not all(type(blob) is bytes for blob in blobs) or checksum != _checksum(key, *blobs):
            raise self.damaged("a record fails its checksum")
        return [np.frombuffer(blob, _TYPES[name]) for name, blob in zip(names, blobs, strict=True)]

    @property
    def _version(self) -> int:
        return int(self._one("PRAGMA user_version")[0])

    def _upgrade(self) -> None:
        """Give a file of format 1 the newer tables, in the transaction that first needs them."""
        if self._version == 1:
            for statement in _ADDED_IN_2:
                self._execute(statement)
            self._execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def initialise(self, settings: dict[str, Any], names: Sequence[str] | None) -> None:
        """Lay out an empty file."""
        if self._one("SELECT count(*) FROM sqlite_master") != (0,):
            raise _exists_already(self.name)
        content, listed = json.dumps(settings), json.dumps(names)
        if max(len(content), len(listed)) > _MOST_TEXT:
            raise ValueError("an experiment's names, and its settings, must each be under 900 MB")
        self._execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        self._execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        for statement in _SCHEMAS[FORMAT_VERSION]:
            self._execute(statement)
        self.identity = _checksum(content, listed)
        self._execute("INSERT INTO settings VALUES (?, ?)", content, self.identity)
        self._execute("INSERT INTO names VALUES (?)", listed)

    def inspect(self) -> tuple[dict[str, Any], list[str] | None]:
        """Make sure that the file is a sound experiment, and return its settings and names."""
        if self._one("PRAGMA application_id") != (_APPLICATION_ID,):
            empty = self._one("PRAGMA page_count") == (0,)
            hint = ": it is empty. If its creation was cut short, create it again" * empty
            raise ValueError(f"{self.name} is not a fastbandit experiment{hint}")
        if self._version > FORMAT_VERSION:
            raise ValueError(
                f"{self.name} has format {self._version}, from a newer fastbandit than this one, "
                f"which reads format {FORMAT_VERSION}; upgrade fastbandit"
            )
        # This also keeps out triggers and views, which would run SQL from the file.
        tables = {sql for (sql,) in self._execute("SELECT sql FROM sqlite_master")}
        if tables != set(_SCHEMAS.get(self._version, ())):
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
        self._execute("INSERT INTO requests VALUES (?, ?, ?, ?)", *row)

    def request(self, round: int) -> list[Array] | None:
        """The arms and pulls that a round asked for, if it was ever opened."""
        row = self._one("SELECT checksum, arms, pulls FROM requests WHERE round = ?", round)
        return None if row is None else self._decoded(round, row, "arms", "pulls")

    def add_totals(self, round: int, pulls: Counts, sums: Floats) -> None:
        """Close a round with all that was told of each of its arms."""
        row = round, *_encoded(round, pulls=pulls, sums=sums)
        self._execute("INSERT INTO totals VALUES (?, ?, ?, ?)", *row)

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
        self._execute("INSERT INTO batches VALUES (NULL, ?, ?, 0, ?, ?, ?, ?)", *row)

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
        return [label for (label,) in self._execute(query, prefix, prefix + "\U0010ffff")]

    def batch(self, label: str) -> Rewards:
        """The batch with this label, which must exist."""
        query = "SELECT round, checksum, arms, pulls, sums FROM batches WHERE label = ?"
        round, *row = self._one(f"{query} AND NOT retracted", label)
        return Rewards(*self._decoded(round, row, *Rewards._fields))

    def batches(self, round: int) -> Iterator[tuple[str, Rewards]]:
        """A round's batches with their labels, in the order they were told."""
        query = "SELECT label, checksum, arms, pulls, sums FROM batches WHERE round = ?"
        for label, *row in self._execute(f"{query} AND NOT retracted ORDER BY id", round):
            yield label, Rewards(*self._decoded(round, row, *Rewards._fields))

    def retract(self, label: str) -> None:
        """Stop counting a batch. It stays in the file."""
        query = "UPDATE batches SET retracted = 1 WHERE label = ? AND NOT retracted"
        self._execute(query, label)

    def pulls_after(self, batch: int) -> float:
        """The pulls of all later batches, retracted ones included."""
        blobs = self._execute("SELECT pulls FROM batches WHERE id > ?", batch)
        return sum(np.frombuffer(blob, _TYPES["pulls"]).sum(dtype=float) for (blob,) in blobs)

    def add_event(self, round: int, kind: str, arms: Counts) -> None:
        """Record something that the user did in a round, such as withdrawing arms."""
        self._upgrade()
        row = round, kind, *_encoded(f"{round} {kind}", arms=arms)
        self._execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", *row)

    def events(self) -> list[tuple[int, str, Counts]]:
        """The round, the kind and the arms of each event, in order."""
        query = "SELECT round, kind, checksum, arms FROM events ORDER BY id"
        return [
            (round, kind, self._decoded(f"{round} {kind}", row, "arms")[0])
            for round, kind, *row in (self._execute(query) if self._version > 1 else ())
        ]

    def add_log(self, about: dict[str, Any], replacing: Sequence[int], **rows: Array) -> None:
        """Remember a file's rows, in place of the files that it holds whole."""
        self._upgrade()
        for log in replacing:
            self._execute("DELETE FROM logs WHERE id = ?", log)
        text = json.dumps(about)
        self._execute(
            "INSERT INTO logs VALUES (NULL, ?, ?, ?, ?, ?)", text, *_encoded(text, **rows)
        )

    def logs(self) -> Iterator[tuple[int, dict[str, Any], list[Array]]]:
        """Each remembered file's id, description and rows."""
        query = "SELECT id, about, checksum, results, contexts, batches FROM logs ORDER BY id"
        for log, about, *row in self._execute(query) if self._version > 1 else ():
            rows = self._decoded(about, row, "results", "contexts", "batches")
            yield log, json.loads(about), rows
