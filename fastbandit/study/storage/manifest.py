"""What a study's folder says of itself, and which cells may be added to it or continued."""

import json
import platform
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple, Self

import numba
import numpy as np

from fastbandit.algorithms import catalogue
from fastbandit.study.running.cells import Cell, Instance
from fastbandit.version import PLAYABLE_STREAMS, __version__

FORMAT_VERSION = 2
_FORMAT = "fastbandit-study"
_FORMAT_1_LABEL = re.compile(r"\w+ [0-9a-f]{8}")  # What it gave to arms without a label.
_KEYS = ["seed", "specs", "environments", "instances", "cells"]


class EnrolledCell(NamedTuple):
    """A cell as the folder knows it."""

    id: str
    record: dict[str, Any]
    cell: Cell
    afresh: bool = False
    """Whether its stored trials must make way."""


@dataclass
class Manifest:
    """The content of `manifest.json`, in the current format."""

    folder: Path
    seed: int
    specs: list[str] = field(default_factory=list)
    environments: list[dict[str, str]] = field(default_factory=list)
    instances: dict[str, str] = field(default_factory=dict)
    """The digest for each label."""
    cells: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def read(cls, content: bytes, file: Path) -> Self:
        """Read any format up to this release's."""
        try:
            stored = json.loads(content)
            version = stored["version"] if stored["format"] == _FORMAT else None
            if version == 1:  # One random stream served all cells, and none had conditions.
                for record in stored["cells"].values():
                    record |= {"stream_revision": stored["stream_revision"], "conditions": {}}
                    record |= {"attributes": {}, "bound": None, "code": None}
            if version in range(1, FORMAT_VERSION + 1):
                return cls(file.parent, *(stored[key] for key in _KEYS))
        except (ValueError, TypeError, KeyError, AttributeError):
            version = None
        if version is None:
            raise ValueError(f"{file} is damaged, or is not a study's manifest")
        raise ValueError(
            f"{file.parent} has format {version}, and this fastbandit reads up to format "
            f"{FORMAT_VERSION}; upgrade fastbandit"
        )

    def encoded(self) -> bytes:
        """The file's content."""
        content = {"format": _FORMAT, "version": FORMAT_VERSION}
        content |= {key: getattr(self, key) for key in _KEYS}
        return json.dumps(content, indent=2).encode() + b"\n"

    def note_run(self, seed: int, spec: str | None) -> None:
        """Record where a run takes place and by which study file."""
        self._insist("the seed", self.seed, seed)
        if spec is not None and spec not in self.specs:
            self.specs.append(spec)
        if (environment := _environment()) not in self.environments:
            self.environments.append(environment)

    def relabelled(self, cells: Sequence[Cell]) -> list[Cell]:
        """The cells, in which arms that the folder already has take the label they have there."""
        stored = {digest: label for label, digest in reversed(self.instances.items())}
        families = {record["instance"]: record["family"] for record in self.cells.values()}
        known: dict[Instance, Instance] = {}
        taken = dict(self.instances)
        for instance in dict.fromkeys(cell.instance for cell in cells):
            label, family, digest = instance.label, instance.family, instance.digest
            if instance.label_is_made_up and digest not in stored:
                numbered = (f"{instance.label} ({number})" for number in count(2))
                label = next(
                    own for own in chain([label], numbered) if taken.get(own, digest) == digest
                )
            elif digest in stored and (
                label not in self.instances
                or (instance.label_is_made_up and taken[label] != digest)
            ):
                label = stored[digest]
                if families.get(label) and not _FORMAT_1_LABEL.fullmatch(label):
                    family = families[label]
            if label not in self.instances and taken.setdefault(label, digest) != digest:
                raise ValueError(f"different arms share the label {label!r}")
            known[instance] = (
                instance
                if label == instance.label
                else replace(instance, label=label, family=family)
            )
        return [
            cell
            if known[cell.instance] is cell.instance
            else replace(cell, instance=known[cell.instance])
            for cell in cells
        ]

    def enrol(self, cell: Cell, trials: int, done: int, afresh: bool) -> EnrolledCell:
        """Add a cell or more trials to it, unless they would not mix with those that are `done`."""
        label, digest = cell.instance.label, cell.instance.digest
        self._insist(f"the digest of {label}", self.instances.setdefault(label, digest), digest)
        id = self.id_of(cell)
        old = self.cells.get(id)
        record, conflict = cell.record, None
        if old is not None and done:
            continued = _as_it_was(cell, old)
            conflict = _conflict(continued, old, finished=done >= trials)
            if conflict is None:
                cell, record = continued, continued.record | {
                    key: old[key] for key in ("parameters", "resolved", "stream_revision")
                }  # fmt: skip
            elif not afresh:
                raise ValueError(
                    f"in {self.folder}, {cell} was played with {conflict}, and the two must not be "
                    "mixed. To play such cells afresh, add --afresh (afresh=True in Python); "
                    "their old trials are then moved to the folder 'replaced'. To keep both, give "
                    "the new algorithm another name, or use another folder"
                )
        self.cells[id] = record | {"trials": max(trials, old["trials"] if old else 0)}
        return EnrolledCell(id, self.cells[id], cell, afresh=conflict is not None)

    def id_of(self, cell: Cell) -> str:
        """The cell's id. If its algorithm has gained a field, that is the id that it had before."""
        if cell.id not in self.cells:
            for id, old in self.cells.items():
                if all(
                    old[key] == cell.record[key] for key in ("instance", "algorithm", "conditions")
                ):
                    stored = old["parameters"]
                    if catalogue.as_stored_beside(cell.algorithm, stored) == stored:
                        return id
        return cell.id

    def _insist(self, what: str, stored: object, now: object) -> None:
        if stored != now:
            raise ValueError(
                f"{self.folder} was made with {what} {stored!s:.60}, not {now!s:.60}, and the two "
                "must not be mixed. It can still be read; run this study in another folder"
            )


def _as_it_was(cell: Cell, old: dict[str, Any]) -> Cell:
    """The cell, with the revision of its algorithm that was stored if that is still built in."""
    if (old["algorithm"], old["revision"]) not in catalogue.EARLIER_REVISIONS:
        return cell
    earlier = catalogue.build(old["algorithm"], old["parameters"], old["revision"])
    return replace(cell, algorithm=earlier)


def _conflict(cell: Cell, old: dict[str, Any], finished: bool) -> str | None:
    """What has changed since the stored trials were played, if it matters."""
    now = cell.record
    if old["revision"] != now["revision"]:
        return f"revision {old['revision']} of its algorithm, not {now['revision']}"
    if old["code"] and now["code"] and old["code"] != now["code"]:
        if old["code"]["python"] == now["code"]["python"]:
            return "code that has been edited since"
        warnings.warn(
            f"{cell} was played with another Python, so an edit to its code would not be noticed",
            stacklevel=2,
        )
    if any(now["resolved"].get(name) != value for name, value in old["resolved"].items()):
        return f"the parameters {old['resolved']!s:.200}, not {now['resolved']!s:.200}"
    if not finished and old["stream_revision"] not in PLAYABLE_STREAMS:
        return f"random stream {old['stream_revision']}, not {now['stream_revision']}"
    return None


def _environment() -> dict[str, str]:
    return {
        "fastbandit": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "numba": numba.__version__,
        "platform": f"{platform.system()} {platform.machine()}",
    }
