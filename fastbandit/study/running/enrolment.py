"""Registers simulations in a study's folder, checks stored ones, and finds the missing trials."""

import platform
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain, count
from typing import Any

import numba
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastbandit.reporting.text import abridged
from fastbandit.study.running.cells import Cell, CellIds, Instance
from fastbandit.study.running.spec import Spec
from fastbandit.study.running.workers import Workers
from fastbandit.study.storage.folder import Folder, Manifest, StoredPart
from fastbandit.study.storage.parts import PartSummary, Task
from fastbandit.version import STREAM_REVISION, __version__

_SECONDS_TO_REPEAT, _FEWEST_REPEATS, _MOST_REPEATS = 0.1, 3, 1000
_SECONDS_A_PART = 0.7
_FIRST_PART_ARMS = 4_000_000
_GROWTH = 64
_MOST_TRIALS, _MOST_SELECTED = 1 << 19, 1 << 22  # These two bound the memory of a task.


class Backlog:
    """The trials of the task `whole` that a study still lacks, split into one-second tasks."""

    def __init__(self, cell: Cell, whole: Task, done: list[range]) -> None:
        self.cell, self.whole, trials = cell, whole, len(whole.trials)
        starts = [0, *(stored.stop for stored in done)]
        stops = [*(min(stored.start, trials) for stored in done), trials]
        self._gaps = deque(filter(None, map(range, starts, stops)))
        self.unstarted = sum(map(len, self._gaps))
        self.done = trials - self.unstarted
        self.seconds_a_trial = 0.0
        """The processor time of one trial in the latest task, or 0 until a task has finished."""
        driver, n = cell.driver(), len(cell.instance.arms)
        width = (cell.record["k"] or n) + len(cell.limits.checkpoints)
        self._fewest, self._most = driver.trials_at_once, min(_MOST_TRIALS, _MOST_SELECTED // width)
        self._size = 1 if driver.has_slow_trials else min(_FIRST_PART_ARMS // n, 10_000)

    def next_task(self, slots: int) -> Task:
        """Take the next trials. Tasks shrink near the end, to keep all `slots` workers busy."""
        size = min(self._size, self._most)
        size = max(min(size, max(self.unstarted // slots, size // 8)), self._fewest)
        gap = self._gaps.popleft()
        if len(gap) > size:
            self._gaps.appendleft(gap[size:])
        self.unstarted -= len(gap[:size])
        return self.whole._replace(trials=gap[:size])

    def finish(self, totals: PartSummary) -> None:
        """Count a finished task's trials, and size the next task by the time that they took."""
        self.done += totals.trials
        self.seconds_a_trial = max(totals.seconds, 1e-6) / totals.trials
        fitting = _SECONDS_A_PART / self.seconds_a_trial
        self._size = int(min(fitting, _GROWTH * max(totals.trials, self._size)))


def enrol(folder: Folder, spec: Spec, afresh: bool, workers: Workers) -> list[Backlog]:
    """Add cells (each one algorithm on one instance) to a study's manifest, with trial counts.

    Returns each cell's missing trials. Raises ValueError, and changes nothing, if a stored cell was
    played with other code or settings and `afresh` is false.
    """
    parts = folder.parts()
    manifest = folder.manifest() if folder.manifest_file.exists() else Manifest(seed=spec.seed)
    if manifest.seed != spec.seed:
        raise _not_to_be_mixed(folder, f"the seed {manifest.seed}, not {spec.seed}")
    _note_run(manifest, spec.text)
    ids, enrolled, replaced = CellIds(manifest.cells), {}, []
    for cell, trials in zip(_relabelled(manifest, spec.cells), spec.cells.values(), strict=True):
        label, digest = cell.instance.label, cell.instance.digest
        if manifest.instances.setdefault(label, digest) != digest:
            raise _not_to_be_mixed(folder, f"other means or other code for the arms {label!r}")
        if (id := ids.id_of(cell)) in enrolled:
            continue
        old, done = manifest.cells.get(id, {}), [part.trials for part in parts[id]]
        planned = max(trials, old.get("trials", 0))
        record: dict[str, Any] = cell.record | {"trials": planned, "makers": []}
        whole = Task(id, cell.record, cell.algorithm, cell.limits, spec.seed, range(trials))
        if old and done:
            conflict = _conflict(cell.record, old)
            if conflict is None and cell.record["code"]:
                conflict = _conflict_in_play(whole, cell.instance, parts[id][-1], old, workers)
            if conflict is None:
                record |= {key: old[key] for key in ("parameters", "resolved", "makers")}
            elif afresh:
                replaced.append(id)
                done = []
            else:
                raise ValueError(
                    f"in {folder.path}, {cell} was played with {conflict}, and old and new trials "
                    "must not be mixed. To restart such cells, add --afresh (afresh=True in "
                    "Python), which moves their old trials to the folder 'replaced'. To keep both, "
                    "give the new algorithm another name, or use another folder"
                )
        manifest.cells[id] = record
        enrolled[id] = Backlog(cell, whole, done)
        if enrolled[id].unstarted:
            _note_maker(record["makers"], done)
    for id in replaced:
        folder.set_aside(id, parts[id])
    folder.write_manifest(manifest)
    return list(enrolled.values())


def _not_to_be_mixed(folder: Folder, difference: str) -> ValueError:
    return ValueError(
        f"{folder.path} was made with {difference}, and old and new trials must not be mixed. "
        "The folder can still be read; run this study in another folder"
    )


def _note_run(manifest: Manifest, text: str | None) -> None:
    """Add the study file's text, the libraries' versions and the platform to the manifest."""
    environment = {
        "fastbandit": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "numba": numba.__version__,
        "platform": f"{platform.system()} {platform.machine()}",
    }
    if text is not None and text not in manifest.specs:
        manifest.specs.append(text)
    if environment not in manifest.environments:
        manifest.environments.append(environment)


def _note_maker(makers: list[dict[str, Any]], done: list[range]) -> None:
    """Append this release to `makers`, the list of releases that simulated the stored trials."""
    maker = {"stream_revision": STREAM_REVISION, "fastbandit": __version__}
    if not makers or not maker.items() <= makers[-1].items():
        makers.append(maker | {"after": [[part.start, part.stop] for part in done]})


def _conflict(now: dict[str, Any], old: dict[str, Any]) -> str | None:
    """How a simulation's stored settings differ from its present ones, in words, or None."""
    if old["revision"] != now["revision"]:
        return f"revision {old['revision']} of its algorithm, not {now['revision']}"
    before, after = old["code"], now["code"]
    if before and after and before["python"] == after["python"] and before != after:
        return "code that has been edited since"
    for name, arm in old["named_arms"].items():
        if arm != (moved := now["named_arms"].get(name)):
            was = "an arm that was not recorded" if arm is None else f"arm {arm}"
            return f"the name {name!r} on {was}, where it is now on arm {moved}"
    for name, was in old["resolved"].items():
        value = now["resolved"].get(name)
        if value != was and repr(value) != repr(was):  # NaN is unequal to itself.
            return f"the parameter {name}={abridged(was)}, not {abridged(value)}"
    return None


def _conflict_in_play(
    whole: Task, instance: Instance, stored: StoredPart, old: dict[str, Any], workers: Workers
) -> str | None:
    """Play a stored file's first trials again, and say so if they end differently. Else None."""
    revision = None  # Of the random stream that the file's trials were drawn from.
    for maker in old["makers"]:
        if not any(start <= stored.trials.start < stop for start, stop in maker["after"]):
            revision = maker["stream_revision"]
    fitting = int(_SECONDS_TO_REPEAT * len(stored.trials) / max(stored.totals.seconds, 1e-9))
    task = whole._replace(trials=stored.trials[: min(max(fitting, _FEWEST_REPEATS), _MOST_REPEATS)])
    # A part that fails here will fail the cell too, if the cell has more trials to play.
    if revision != STREAM_REVISION or (again := workers.submit(task, instance)).exception():
        return None

    def outcomes(source: object) -> Any:
        with pq.ParquetFile(source) as file:
            return file.read(["pulls", "rounds", "selected"], use_threads=False)[: len(task.trials)]

    if outcomes(pa.BufferReader(again.result()[0])) == outcomes(stored.file):
        return None
    return "code or data that have changed since, as its stored trials now end in another way"


def _relabelled(manifest: Manifest, cells: Collection[Cell]) -> Iterator[Cell]:
    """Yield a study's simulations, giving arms that its folder already has their stored label.

    Other arms keep their own label, which is numbered if it was generated and is already taken. Two
    sets of arms share a label only if every trial on them is the same.
    """
    digests, labels_by_digest = dict(manifest.instances), defaultdict(list)
    for label, digest in digests.items():
        labels_by_digest[digest].append(label)
    families = {record["instance"]: record["family"] for record in manifest.cells.values()}
    # The indices of the arms that algorithms refer to by name, for each label and each instance.
    named: dict[str | Instance, dict[str, int | None]] = defaultdict(dict)
    for record in manifest.cells.values():
        named[record["instance"]] |= record["named_arms"]
    for cell in cells:
        named[cell.instance] |= cell.record["named_arms"]

    def fits(instance: Instance, label: str) -> bool:
        same = all(named[label].get(name) in {None, arm} for name, arm in named[instance].items())
        return same and digests.get(label, instance.digest) == instance.digest

    taken, renamed = set(), {}
    for instance in dict.fromkeys(cell.instance for cell in cells):
        label, is_generated = instance.label, instance.label_is_generated
        if label not in manifest.instances or (is_generated and not fits(instance, label)):
            numbered = (f"{instance.label} ({number})" for number in count(2))
            stored = labels_by_digest[instance.digest]
            choices = chain(stored, [label], numbered if is_generated else ())
            label = next((choice for choice in choices if fits(instance, choice)), label)
        if label in taken and not fits(instance, label):
            raise ValueError(f"different arms share the label {label!r}")
        taken.add(label)
        digests.setdefault(label, instance.digest)
        named[label] |= named[instance]
        if label != instance.label:
            family = families.get(label) or instance.family
            renamed[instance] = replace(instance, label=label, family=family)
    for cell in cells:
        yield replace(cell, instance=renamed[cell.instance]) if cell.instance in renamed else cell
