"""The files that people fill in or export, and how each is counted exactly once.

A *sheet* is what `ask` writes. Each row names the sheet it belongs to, so a sheet may be handed in
as often as it grows, or in pieces. Any other file is known by its rows: those that an earlier
file began with are not counted again, so a log may grow too.
"""

import hashlib
import os
import re
import unicodedata
from typing import NamedTuple, TextIO

import numpy as np

from fastbandit.arms.files.columns import ColumnNames, find_names, find_shape
from fastbandit.arms.files.numbers import Kind
from fastbandit.arms.files.table import Table
from fastbandit.experiment.live import Experiment
from fastbandit.experiment.records import OpenRequest
from fastbandit.experiment.state import ExperimentState
from fastbandit.experiment.store import Rewards, fingerprint
from fastbandit.kernels.runtime.types import Counts, Flags, Floats
from fastbandit.reporting.text import printable, shielded, write_csv

_COLUMNS = ["round", "sheet", "arm_index", "name", "pulls", "sum"]
_SHEET_FORMAT = "v1"
_SHEET = re.compile(r"(v\d+)-([0-9a-f]{6})-\d+")
_ROWS_LABEL = re.compile(r"rows-(\d+)-(\d+)-([0-9a-f]+)")


class Receipt(NamedTuple):
    """What came of handing in a file."""

    labels: list[str]
    rows: int
    """Rows recorded now."""
    repeated: int
    """Rows that had been recorded before."""


class _Results(NamedTuple):
    """A file's rows that have a result."""

    table: Table
    round: int | None
    sheets: list[str] | None
    arms: Counts
    pulls: Floats
    sums: Floats


def prepare_sheet(experiment: ExperimentState) -> tuple[OpenRequest, str]:
    """What is owed, and the name of the sheet that asks for it."""
    store = experiment.store
    with store.transaction(write=False):
        return Experiment(
            experiment
        ).ask(), f"{_SHEET_FORMAT}-{store.identity[:6]}-{store.batches_ever()}"


def write_sheet(file: TextIO, owed: OpenRequest, sheet: str, terminal: bool) -> None:
    """Write a row for each arm, with its sum left to fill in."""
    arms = owed.arms.tolist()
    names = owed.names and (tuple(map(printable, owed.names)) if terminal else owed.names)
    rows = zip(arms, names or arms, owed.pulls.tolist(), strict=True)
    write_csv(file, _COLUMNS, ((owed.round, sheet, *row, None) for row in rows))


def hand_in(
    experiment: ExperimentState,
    path: str | os.PathLike[str],
    given: ColumnNames,
    round: int | None,
    label: str | None,
) -> Receipt:
    """Record a file's new rows, or all of them under a `label` of the user's choice."""
    results = _read(experiment, path, given)
    if round is not None and results.round not in {None, round}:
        raise ValueError(f"{path} is for round {results.round}, not round {round}")
    with experiment.current(write=True) as replay:
        known = experiment.store.find(label) if label else None
        round = round or results.round or (known[0] if known else replay.round)
        if label:
            batches = {label: np.ones(results.arms.size, dtype=bool)}
        elif results.sheets:
            batches = _new_in_sheets(experiment, results, round)
        else:
            batches = _new_in_rows(experiment, results)
        for name, rows in batches.items():
            arms, pulls, sums = results.arms[rows], results.pulls[rows], results.sums[rows]
            experiment.tell(round, experiment.checked(arms, pulls, sums), name)
    recorded = 0 if known else sum(int(rows.sum()) for rows in batches.values())
    return Receipt([] if known else list(batches), recorded, results.arms.size - recorded)


def _read(
    experiment: ExperimentState, path: str | os.PathLike[str], given: ColumnNames
) -> _Results:
    table = Table(path, [*given.expected(), *_COLUMNS])
    shape = find_shape(table, given)
    if shape.mean is not None:
        raise ValueError(
            f"{path} needs pulls and sums, or a reward for each pull; {table.listing()}"
        )
    summed = shape.columns[0]
    if shape.counts:  # A row whose sum is blank has not been done yet.
        table.keep([row for row, cell in enumerate(table.cells(summed)) if cell.strip()])
        if not table.lines:
            raise ValueError(f"{path} has no results: fill in its column {table.header[summed]!r}")
    # Counts come first: they show which mark groups thousands, which sums may leave open.
    table.drop_totals({**dict.fromkeys(shape.columns[1:], Kind.COUNT), summed: Kind.REAL})
    counted = shape.counts and table.numbers(shape.counts[1], Kind.COUNT)
    sums = table.numbers(summed, Kind.REAL)
    pulls = np.ones(sums.size) if counted is None else counted
    if fault := experiment.settings.rewards.impossible_sum(sums, pulls):
        raise table.error(fault[0], summed, f"the sum {fault[1]}")

    round_at, sheet_at, index_at = (table.like([name]) for name in _COLUMNS[:3])
    rounds = np.empty(0) if round_at is None else table.numbers(round_at, Kind.COUNT)
    for row in np.flatnonzero(np.diff(rounds))[:1] + 1:
        raise table.error(row, round_at or 0, "a file must hold one round's results only")
    taken = [*shape.columns, *(at for at in (round_at, sheet_at, index_at) if at is not None)]
    name_at = find_names(table, given.name, taken, needed=index_at is None)
    arms = _arms(experiment, table, index_at, name_at)
    sheets = None if sheet_at is None or not shape.counts else _sheets(experiment, table, sheet_at)
    return _Results(table, int(rounds[0]) if len(rounds) else None, sheets, arms, pulls, sums)


def _sheets(experiment: ExperimentState, table: Table, column: int) -> list[str] | None:
    sheets = table.cells(column)
    if not any(_SHEET.fullmatch(sheet.strip()) for sheet in set(sheets)):
        return None  # The user's own column of that name.
    for sheet in dict.fromkeys(sheets):
        match = _SHEET.fullmatch(sheet.strip())
        if match is None or match.groups() != (_SHEET_FORMAT, experiment.store.identity[:6]):
            raise table.error(sheets.index(sheet), column, "this experiment wrote no such sheet")
    return [sheet.strip() for sheet in sheets]


def _arms(
    experiment: ExperimentState, table: Table, index_at: int | None, name_at: int | None
) -> Counts:
    """Each row's arm: by its index if there is one, since spreadsheets rewrite names."""
    names, n = experiment.names, experiment.settings.n
    column = name_at if index_at is None else index_at
    assert column is not None
    if index_at is None and names:
        found = [_named(experiment, cell) for cell in table.cells(column)]
        arms = np.array([n if arm is None else arm for arm in found])
    else:
        arms = table.numbers(column, Kind.COUNT).astype(np.int64)
    for row in np.flatnonzero(arms >= n)[:1]:
        raise table.error(row, column, f"there is no arm {table.cells(column)[row]!r}")
    if names and index_at is not None and name_at is not None:
        for row, (arm, cell) in enumerate(zip(arms.tolist(), table.cells(name_at), strict=True)):
            if cell != shielded(names[arm]) and _named(experiment, cell) not in {None, arm}:
                raise table.error(row, name_at, f"arm_index {arm} is {names[arm]!r}, not {cell!r}")
    return arms


def _named(experiment: ExperimentState, cell: str) -> int | None:
    tidy = unicodedata.normalize("NFC", cell.strip())
    spellings = cell, cell.removeprefix("'"), tidy, tidy.removeprefix("'")
    return next(
        (experiment.indices[text] for text in spellings if text in experiment.indices), None
    )


def _new_in_sheets(experiment: ExperimentState, results: _Results, round: int) -> dict[str, Flags]:
    store, batches = experiment.store, {}
    for sheet in dict.fromkeys(results.sheets or ()):
        rows = np.array([own == sheet for own in results.sheets or ()])
        now = experiment.checked(results.arms[rows], results.pulls[rows], results.sums[rows])
        new = np.ones(now.arms.size, dtype=bool)
        for label in store.labels_from(f"{sheet}-"):
            before = store.batch(label)
            arms, here, there = np.intersect1d(now.arms, before.arms, True, return_indices=True)
            changed = (now.pulls[here] != before.pulls[there]) | (
                now.sums[here] != before.sums[there]
            )
            for arm in arms[changed][:1]:
                raise ValueError(
                    f"{results.table.path}: this sheet gave other numbers for "
                    f"{experiment.call(arm)} before. To correct them, retract {label} first. To "
                    "add further pulls, ask for a new sheet."
                )
            new[here] = False
        if new.any():
            content = fingerprint(round, Rewards(now.arms[new], now.pulls[new], now.sums[new]))
            batches[f"{sheet}-{content[:6]}"] = rows & np.isin(results.arms, now.arms[new])
    return batches


def _new_in_rows(experiment: ExperimentState, results: _Results) -> dict[str, Flags]:
    table = results.table
    # Other columns, such as a time, tell apart files whose results happen to be the same.
    columns = sorted(table.used_columns, key=lambda at: table.header[at].casefold())
    texts = [table.cells(at) for at in columns if at not in table.read_columns]
    numbers = np.column_stack([results.arms, results.pulls, results.sums]).astype("<f8")

    def digest(rows: int) -> str:
        hasher = hashlib.sha256(f"{results.round}".encode() + numbers[:rows].tobytes())
        for cells in texts:
            hasher.update("\0".join(map(str.strip, cells[:rows])).encode(errors="replace"))
        return hasher.hexdigest()[:12]

    new = np.ones(len(numbers), dtype=bool)
    for label in experiment.store.labels_from("rows-"):
        match = _ROWS_LABEL.fullmatch(label)
        if match and int(match[2]) <= new.size and digest(int(match[2])) == match[3]:
            new[int(match[1]) - 1 : int(match[2])] = False
    edges = np.flatnonzero(np.diff(new, prepend=False, append=False)).reshape(-1, 2).tolist()
    places = np.arange(new.size)
    return {
        f"rows-{start + 1}-{stop}-{digest(stop)}": (start <= places) & (places < stop)
        for start, stop in edges
    }
