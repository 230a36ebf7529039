"""The sheets that `ask` writes. Each row names its sheet, so none is counted twice."""

import os
import uuid
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from fastbandit.experiment.intake.item_tables import ITEM_SHEET_COLUMNS
from fastbandit.experiment.intake.result_tables import SHEET_COLUMNS, SHEET_NAME, ResultTable
from fastbandit.experiment.ledger import Ledger
from fastbandit.experiment.standing import OpenRequest
from fastbandit.experiment.store import Told, fingerprint
from fastbandit.kernels.runtime.types import Counts, Flags
from fastbandit.reporting.text import printable, write_csv

_FORMAT, _ITEM_FORMAT = "v1", "v2"


class Sheet(NamedTuple):
    """What is owed, with its results left to fill in."""

    owed: OpenRequest
    name: str
    places: list[Counts] | None
    """Those of the items that each arm owes, if the arms share their items."""

    @staticmethod
    def of(ledger: Ledger) -> "Sheet":
        """The sheet for what the open round still needs."""
        with ledger.facts() as facts:
            # The number rises with every batch and every round, so a new request has a new sheet.
            number, owed = ledger.store.batches_ever() + len(facts.history), ledger.ask()
            name = (
                f"{_ITEM_FORMAT if ledger.items else _FORMAT}-{ledger.settings.token[:6]}-{number}"
            )
            return Sheet(owed, name, facts.owed_places() if ledger.items else None)

    def write(self, file: TextIO, terminal: bool) -> None:
        """Write a row for each arm or, with items, for each arm and item."""
        owed, arms = self.owed, self.owed.arms.tolist()

        def shown(label: object) -> object:
            return printable(label) if terminal and isinstance(label, str) else label

        names, start = list(map(shown, owed.names or arms)), (owed.round, self.name)
        if owed.items is None or self.places is None:
            rows = zip(arms, names, owed.pulls.tolist(), strict=True)
            write_csv(file, SHEET_COLUMNS, ((*start, *row, None) for row in rows))
            return
        pairs = (
            (*start, arm, place, name, shown(item), None)
            for arm, name, places, items in zip(arms, names, self.places, owed.items, strict=True)
            for place, item in zip(places.tolist(), items, strict=True)
        )
        write_csv(file, ITEM_SHEET_COLUMNS, pairs)

    def save(self, path: Path) -> None:
        """Write a new file, which appears whole or not at all."""
        if path.exists():
            raise ValueError(f"{path} exists already, and may hold results; choose another name")
        draft = path.with_name(f".draft-{uuid.uuid4().hex}")
        try:
            with draft.open("x", newline="", encoding="utf-8-sig") as text:
                self.write(text, terminal=False)
                text.flush()
                os.fsync(text.fileno())
            draft.replace(path)
        except OSError as error:
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
        finally:
            draft.unlink(missing_ok=True)


def new_in_sheets(ledger: Ledger, results: ResultTable, round: int) -> dict[str, Flags]:
    """The rows that have not been recorded, under a label for each sheet that they are from."""
    assert results.sheet_at is not None
    store, batches, column = ledger.store, {}, results.table.columns[results.sheet_at]
    for sheet in dict.fromkeys(text.strip() for text in column.texts):
        rows = column.mapped(lambda text, sheet=sheet: text.strip() == sheet)  # type: ignore[misc]
        match = SHEET_NAME.fullmatch(sheet)
        if match is None or match.groups() != (_FORMAT, ledger.settings.token[:6]):
            raise results.table.error(
                int(rows.argmax()), results.sheet_at, "this experiment wrote no such sheet"
            )
        now = results.merged(rows)
        new = np.ones(now.arms.size, dtype=bool)
        for _, label, before in store.batches_labelled(f"{sheet}-"):
            arms, here, there = np.intersect1d(now.arms, before.arms, True, return_indices=True)
            changed = np.any(now.totals.take(here).minus(before.totals.take(there)), axis=0)
            if changed.any():
                raise ValueError(
                    f"{results.table.name}: this sheet gave other numbers for "
                    f"{ledger.roster.call(arms[changed][0])} before. To correct them, retract "
                    f"{label} first. To add further pulls, ask for a new sheet."
                )
            new[here] = False
        if new.any():
            content = fingerprint(round, Told(now.arms[new], now.totals.take(new)))
            batches[f"{sheet}-{content[:6]}"] = rows & np.isin(results.arms, now.arms[new])
    return batches
