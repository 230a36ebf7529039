"""A study's folder: its manifest, its parts, and the lock that keeps two runs apart."""

import json
import os
import platform
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from fastbandit.study.cells import Cell
from fastbandit.study.parts import FOOTER_KEY, Totals
from fastbandit.version import STREAM_REVISION, __version__

FORMAT_VERSION = 1
_FORMAT = "fastbandit-study"
_PART = re.compile(r"([0-9a-f]{16})-(\d+)-(\d+)\.parquet")
_MANIFEST_KEYS = {"seed", "stream_revision", "specs", "environments", "instances", "cells"}


class Folder:
    """Every file in it appears whole or not at all."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._manifest = self.path / "manifest.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder if need be, and be its only writer. The lock ends with the process."""
        self.path.mkdir(parents=True, exist_ok=True)
        visible = any(not file.name.startswith(".") for file in self.path.iterdir())
        if visible and not self._manifest.exists():
            raise ValueError(
                f"{self.path} holds other files than a study's; choose an empty folder"
            )
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise OSError(f"another run is using {self.path}; wait for it, or stop it") from None
        try:
            for draft in self.path.glob(".draft-*"):
                draft.unlink(missing_ok=True)
            yield
        finally:
            lock.release()

    def write(self, name: str, content: bytes) -> None:
        """Put a file in place, atomically."""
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
                "once that is mended, run the study again",
            ) from None
        finally:
            draft.unlink(missing_ok=True)

    def write_part(self, cell: str, trials: range, content: bytes) -> None:
        """Add a part."""
        self.write(f"trials/{cell}-{trials.start:012}-{trials.stop:012}.parquet", content)

    def parts(self) -> dict[str, list[tuple[range, Totals]]]:
        """Each cell's finished parts, in order. Only their footers are read."""
        found: dict[str, list[tuple[range, Totals]]] = defaultdict(list)
        for file in sorted(self.path.glob("trials/[!._]*.parquet")):
            name = _PART.fullmatch(file.name)
            try:
                totals = Totals(**json.loads(pq.read_metadata(file).metadata[FOOTER_KEY]))
            except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
                name = None
            if name is None or int(name[3]) - int(name[2]) != totals.trials:
                raise ValueError(
                    f"{file} is damaged or foreign; delete it, and run the study again"
                )
            earlier = found[name[1]]
            if earlier and earlier[-1][0].stop > int(name[2]):
                raise ValueError(f"{file} repeats trials of another part; delete it")
            earlier.append((range(int(name[2]), int(name[3])), totals))
        return found

    def manifest(self) -> dict[str, Any]:
        """What the study is."""
        try:
            manifest = json.loads(self._manifest.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise FileNotFoundError(f"there is no study in {self.path}") from None
        except ValueError:
            manifest = None
        ours = isinstance(manifest, dict) and manifest.get("format") == _FORMAT
        if ours and manifest.get("version") != FORMAT_VERSION:
            raise ValueError(
                f"{self.path} has format {manifest.get('version')}, and this fastbandit reads "
                f"format {FORMAT_VERSION}; upgrade fastbandit"
            )
        if not (ours and manifest.keys() >= _MANIFEST_KEYS):
            raise ValueError(f"{self._manifest} is damaged, or is not a study's manifest")
        return dict(manifest)

    def enrol(self, cells: Sequence[Cell], trials: int, seed: int, spec: str | None) -> None:
        """Add cells and trials to the manifest, unless they would not mix with what is there."""
        manifest: dict[str, Any] = {
            "format": _FORMAT, "version": FORMAT_VERSION, "seed": seed,
            "stream_revision": STREAM_REVISION, "specs": [], "environments": [],
            "instances": {}, "cells": {},
        }  # fmt: skip
        if self._manifest.exists():
            manifest = self.manifest()
        self._insist("the seed", manifest["seed"], seed)
        self._insist("the random stream's revision", manifest["stream_revision"], STREAM_REVISION)
        revisions = {old["algorithm"]: old["revision"] for old in manifest["cells"].values()}
        for cell in cells:
            name, label, digest = (
                cell.record["algorithm"],
                cell.instance.label,
                cell.instance.digest,
            )
            revision, resolved = cell.record["revision"], cell.record["resolved"]
            self._insist(f"the revision of {name}", revisions.setdefault(name, revision), revision)
            self._insist(
                f"the digest of {label}", manifest["instances"].setdefault(label, digest), digest
            )
            old = manifest["cells"].get(cell.id, {"trials": 0, "resolved": resolved})
            self._insist(f"the parameters of {name}", old["resolved"], resolved)
            manifest["cells"][cell.id] = {**cell.record, "trials": max(trials, old["trials"])}
        for key, value in (("specs", spec), ("environments", _environment())):
            if value is not None and value not in manifest[key]:
                manifest[key].append(value)
        self.write(self._manifest.name, json.dumps(manifest, indent=2).encode() + b"\n")

    def _insist(self, what: str, stored: object, now: object) -> None:
        if stored != now:
            raise ValueError(
                f"{self.path} was made with {what} {stored!s:.60}, not {now!s:.60}, and the two "
                "must not be mixed. It can still be read; run this study in another folder"
            )


def _environment() -> dict[str, str]:
    return {
        "fastbandit": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "numba": numba.__version__,
        "platform": f"{platform.system()} {platform.machine()}",
    }
