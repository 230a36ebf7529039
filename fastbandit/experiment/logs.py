"""Counts each row of a user's own file once, however the file grows and is handed in again."""

import hashlib
import re
import warnings
from typing import Any

import numpy as np

from fastbandit.experiment.result_tables import ResultTable
from fastbandit.experiment.row_matching import Match, Rows, context_hashes, match, result_hashes
from fastbandit.experiment.state import ExperimentState
from fastbandit.kernels.runtime.types import Array, Flags
from fastbandit.tables.names import is_time

NEW_ROWS_HINT = "If they are further pulls, add --new-rows"

_ROWS_LABEL = re.compile(r"rows-(\d+)-(\d+)-([0-9a-f]{12})")
_NEW = -1


class Log:
    """A file whose rows are matched against those of the files before it."""

    def __init__(
        self, state: ExperimentState, results: ResultTable, open_round: int, new_rows: bool
    ) -> None:
        self._store, self._results, self._open_round = state.store, results, open_round
        self._table, self._hashes = results.table, result_hashes(results)
        self._column_called = {name.casefold(): at for at, name in enumerate(self._table.header)}
        self._labels: list[str] = []
        self._batch_of = np.full(self._hashes.size, _NEW)
        """Each row's place in the labels."""
        self._contained: list[int] = []
        self.follows_counts = False
        """Whether a table of counts has been handed in before."""
        stored = list(self._store.logs())
        for log, about, rows in stored:
            self.follows_counts |= not about["row_is_a_pull"]
            self._compare(log, about, rows, new_rows)
        self._compare_with_format_1({label for _, about, _ in stored for label in about["labels"]})
        counted = [self._store.find(label) is not None for label in self._labels]
        self.new: Flags = ~np.array([*counted, False])[self._batch_of]
        """The rows that no batch counts."""

    def _rows(self, context: list[str]) -> Rows:
        columns = [self._column_called[name] for name in context]
        contexts = context_hashes(self._results, columns)
        has_key = any(
            is_time(self._table.header[at])
            or len(self._table.columns[at].texts) == contexts.size > 2
            for at in columns
            if self._results.row_is_a_pull or is_time(self._table.header[at])
        )
        identified = has_key and np.unique(contexts).size == contexts.size
        return Rows(self._hashes, contexts, identified, self._results.row_is_a_pull)

    def _compare(
        self, log: int, about: dict[str, Any], stored: list[Array], new_rows: bool
    ) -> None:
        unknown = np.flatnonzero(self._batch_of == _NEW)
        if not unknown.size:
            return
        results, contexts, batches = stored
        if set(about["context"]) <= self._column_called.keys():
            old = Rows(results, contexts, about["identified"], about["row_is_a_pull"])
            new = self._rows(about["context"])
        else:
            old = Rows(results, np.zeros_like(results), False, about["row_is_a_pull"])
            new = Rows(self._hashes, np.zeros_like(self._hashes), False, old.row_is_a_pull)
        ends = set((np.flatnonzero(np.diff(batches)) + 1).tolist())
        found = self._completed(old, new, about, about["labels"][batches[-1]]) or match(
            old, new, unknown[0], unknown[-1] + 1, ends
        )
        if found is None or (found.doubt and new_rows):
            return
        if found.doubt:
            label = about["labels"][batches[found.old[0]]]
            if self._store.find(label):
                raise ValueError(
                    f"{self._table.name}: {found.new.size:,} row(s) from "
                    f"{self._table.place(found.new.min())} look like rows recorded as {label}, "
                    f"{found.doubt}. {NEW_ROWS_HINT}. If not, retract that batch, or add "
                    "--running-totals if this file has all results so far"
                )
            return
        self._batch_of[found.new] = len(self._labels) + batches[found.old]
        self._labels += about["labels"]
        if found.old.size == results.size:
            self._contained.append(log)

    def _completed(self, old: Rows, new: Rows, about: dict[str, Any], label: str) -> Match | None:
        """Match an old file whose last line was only half written, and count that line afresh."""
        last = old.results.size - 1
        if about["open_line"] is None or last >= new.results.size:
            return None
        was, now = about["open_line"], self._line(last)
        if was == now or not now.startswith(was):
            return None
        if not (
            np.array_equal(old.results[:last], new.results[:last])
            and np.array_equal(old.contexts[:last], new.contexts[:last])
        ):
            return None
        if old.results[last] != new.results[last] and (batch := self._store.find(label)):
            told = f"{self._table.name}, {self._table.place(last)}, was half written when it was"
            if batch[0] == self._open_round:
                self._store.retract(label)
                warnings.warn(f"{told} recorded, so {label} has been counted afresh", stacklevel=2)
            else:
                warnings.warn(f"{told} counted in round {batch[0]}, which is closed", stacklevel=2)
        return Match(np.arange(last + 1), np.arange(last + 1))

    def _line(self, row: int) -> str:
        return "\0".join(column.cell(row) for column in self._table.columns).rstrip("\0")

    def _compare_with_format_1(self, known: set[str]) -> None:
        """Its labels hold a digest of the rows that a file began with."""
        results, table = self._results, self._table
        read = [*results.number_columns, results.round_at]
        if (
            len(results.arm_columns) > 1
            or not results.roster.names
            or table.like(["arm_index"]) is not None
        ):
            read.append(results.arm_columns[0])
        columns = sorted(
            (at for at in table.used_columns if at not in read),
            key=lambda at: table.header[at].casefold(),
        )
        for label in self._store.labels_from("rows-"):
            parts = _ROWS_LABEL.fullmatch(label)
            if parts is None or label in known or (stop := int(parts[2])) > len(table):
                continue
            numbers = np.column_stack([results.arms, results.pulls, results.sums])[:stop].astype(
                "<f8"
            )
            hasher = hashlib.sha256(
                f"{int(results.rounds[0]) or None}".encode() + numbers.tobytes()
            )
            for cells in (table.columns[at].take(np.arange(stop)) for at in columns):
                if not cells.blank.all():
                    hasher.update(
                        "\0".join(cells.mapped(str.strip, object)).encode(errors="replace")
                    )
            if hasher.hexdigest()[:12] == parts[3]:
                self._batch_of[int(parts[1]) - 1 : stop] = len(self._labels)
                self._labels.append(label)

    def remember(self) -> str:
        """Store the file's rows, and return the label for the new ones."""
        results, table = self._results, self._table
        used = [*results.number_columns, *results.arm_columns, results.round_at]
        # A column with blanks may be filled in later. The last line may be half written.
        context = [
            name for name, at in self._column_called.items()
            if at not in used and not table.columns[at].blank[: max(len(table) - 1, 1)].any()
        ]  # fmt: skip
        rows, new = self._rows(context), np.flatnonzero(self.new)
        digest = hashlib.sha256(rows.results.tobytes() + rows.contexts.tobytes() + new.tobytes())
        label = f"rows-{new[0] + 1}-{new[-1] + 1}-{digest.hexdigest()[:12]}"
        places, batches = np.unique(
            np.where(self.new, len(self._labels), self._batch_of), return_inverse=True
        )
        about = {
            "labels": [*(self._labels[place] for place in places[:-1]), label],
            "context": context,
            "identified": rows.identified,
            "row_is_a_pull": results.row_is_a_pull,
            "open_line": self._line(-1) if table.may_be_cut_short else None,
        }
        self._store.add_log(
            about, self._contained, results=rows.results, contexts=rows.contexts, batches=batches
        )
        return label
