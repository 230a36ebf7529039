"""Records a table's results that were not recorded before, and refuses if it cannot tell."""

from typing import Any

import numpy as np

from fastbandit.experiment.arm_list import NO_PULLS, ArmTotals
from fastbandit.experiment.file import ExperimentFile
from fastbandit.experiment.result_tables import CountingFlags, Receipt, ResultTable, TableInput
from fastbandit.experiment.store import fingerprint, text_keys
from fastbandit.kernels.runtime.types import Counts, Flags, Words
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.tables.cells import is_missing
from fastbandit.tables.layout import normalised
from fastbandit.tables.users import ids_in, user_column_advice

_WHICH_FLAG = (
    "If all its rows are further pulls, add --new-rows. If it holds everything so far, as totals "
    "or as a log that has grown, add --running-totals. If a column has an id for each row, name "
    "it with --id-column. The flag is remembered for files with these columns"
)
_KEEP_THE_LATEST = "keep only the latest, as with --where date=DATE, and add --running-totals"
_TELL_THE_GAINS = "tell only what each arm has gained since it was last told"
_ROUNDING = 1e-9


class TableCounter:
    """Compares a table of results with those that an experiment has, and records its new rows."""

    def __init__(self, file: ExperimentFile, results: ResultTable, given: TableInput) -> None:
        self._file, self._results, self._given = file, results, given
        self._about, self._name = results.description(), results.table.name
        self._rows = ArmTotals(results.arms, results.totals)
        self._every_row = np.arange(results.arms.size)
        self._users = _Users(file, results, given.label)

    def record(self) -> Receipt:
        """Record the table's new results. A label, or a data frame, makes all of them new."""
        results, flags, label = self._results, self._given.flags, self._given.label
        if flags.running_totals and (flags.new_rows or flags.id_columns or label):
            raise ValueError(
                "--running-totals cannot be combined with --new-rows, --id-column or --label"
            )
        if flags.since_start and not flags.running_totals:
            raise ValueError("--since-start goes with --running-totals")
        if not results.table.is_file:
            results.refuse_running_totals(_TELL_THE_GAINS)
            return self._count_rows(self._users.rows_to_count(), [])
        if label:
            if not flags.new_rows:
                results.refuse_running_totals(_KEEP_THE_LATEST)
            id_names = list(flags.id_columns) or results.plain_id_column()
            return self._count_rows(self._users.rows_to_count(), id_names)
        if results.sheet_at is not None and not flags.running_totals:
            return self._count_sheets(results.sheet_at)

        flags = self._flags_to_use()
        if results.is_by_user:
            return self._count_by_users(flags)
        if flags.running_totals:
            return self._count_increase(flags)
        names = list(flags.id_columns) if any(flags) else results.plain_id_column()
        return self._count_by_ids(names, flags) if names else self._count_whole_file(flags)

    def _flags_to_use(self) -> CountingFlags:
        """Return and store the user's flags, or else the last ones for files with this header."""
        given, header, remembered = self._given.flags, self._about["header"], CountingFlags()
        for told in self._file.files:
            if told.get("header") == header and "way" in told:
                way = CountingFlags(*told["way"])
                remembered = way._replace(id_columns=tuple(way.id_columns))
        if any(given) and given != remembered:
            self._file.store.add_record("file", label=None, header=header, way=given)
        return given if any(given) else remembered

    def _count_whole_file(self, flags: CountingFlags) -> Receipt:
        """Record all rows of a file without ids, unless it has been told, or may overlap others."""
        twins = [told for told in self._file.files if told.get("digest") == self._about["digest"]]
        stamps = {(told["written"], told.get("path")) for told in twins}
        if (self._about["written"], self._about["path"]) in stamps:
            return self._receipt([], self._every_row[:0])
        # The same file may have been moved, or told as a DataFrame, which has no file time.
        may_be_old = any(written in {None, self._about["written"]} for written, _ in stamps)
        if twins and (not flags.new_rows or (may_be_old and not self._given.flags.new_rows)):
            raise ValueError(f"{self._name} has just the results of an earlier file. {_WHICH_FLAG}")
        if not flags.new_rows:
            self._results.refuse_running_totals(_KEEP_THE_LATEST)
            self._refuse_unless_new(self._file.files, self._all_so_far(with_earlier=True))
        return self._count_rows(self._every_row, [])

    def _all_so_far(self, with_earlier: bool) -> Totals:
        totals, earlier = self._file.closed.plus(self._file.open), self._file.settings.earlier
        return totals.plus(earlier) if earlier and with_earlier else totals

    def _refuse_unless_new(self, files: list[dict[str, Any]], had: Totals) -> None:
        """Refuse a file without ids that could contain results which have been recorded before."""
        if not had.pulls.any():
            return
        file, store, (arms, totals) = self._file, self._file.store, self._results.merged()
        times = self._results.time_keys()
        shares_a_time = times.size and any(
            np.isin(times, store.attachment(told["times"])["keys"]).any()
            for told in files
            if told.get("times")
        )
        pending = file.pending()
        is_what_is_pending = (
            np.array_equal(arms, file.decision.arms[pending > 0])
            and np.array_equal(totals.pulls, pending[pending > 0])
            and np.any(totals.minus(had.take(arms)))
        )
        times_are_known = all(told.get("written", 0) is not None for told in files)
        has_fewer = times_are_known and (totals.pulls < had.pulls[arms]).any()
        if shares_a_time or not (is_what_is_pending or has_fewer):
            why = "shares a time with" if shares_a_time else "could hold"
            raise ValueError(f"{self._name} {why} results that were told before. {_WHICH_FLAG}")

    def _count_rows(self, rows: Counts, id_names: list[str]) -> Receipt:
        """Record these rows as one batch, unless the user's label shows that this is a retry."""
        store, label, is_file = self._file.store, self._given.label, self._results.table.is_file
        if not rows.size:
            return self._receipt([], rows)
        is_retry = label is not None and store.find(label) is not None
        self._users.refuse_returning(rows)
        if is_file:
            label = label or store.new_label("rows")
        label = self._record(self._round_of(rows), label, rows)  # Raises if a retry differs.
        if is_retry:
            return self._receipt([], rows[:0])
        if is_file or self._results.user_columns:
            self._remember(label, rows, id_names)
        return self._receipt([label], rows)

    def _round_of(self, rows: Counts) -> int:
        """Return the round of these rows: the user's, the table's, the label's, or the open one."""
        results, given, label = self._results, self._given.round, self._given.label
        rounds = results.rounds[rows]
        if not self._file.decision.spec.takes_any_pulls and (rounds != rounds[0]).any():
            row = rows[(rounds != rounds[0]).argmax()]
            problem = "a file must hold new results for one round only"
            raise results.table.error(row, results.round_at or 0, problem)
        stated = int(rounds.max())
        if given is not None and stated not in {0, given}:
            raise ValueError(f"{self._name} is for round {stated}, not round {given}")
        known = self._file.store.find(label) if label else None
        return given if given is not None else stated or (known[0] if known else self._file.round)

    def _record(self, round: int, label: str | None, rows: Counts) -> str:
        batch, late = self._results.merged(rows), self._results.merged_before(round, rows)
        return self._file.record_batch(round, batch, label, late)

    def _receipt(self, labels: list[str], rows: Counts) -> Receipt:
        left_out = 0 if self._results.is_by_user else self._every_row.size - rows.size
        return Receipt(labels, rows.size, left_out, self._results.merged(rows))

    def remember_as_earlier(self) -> None:
        """Store that the table gave the data from before the experiment, so it counts as told."""
        self._remember(None, self._every_row, self._results.plain_id_column())

    def _remember(self, label: str | None, rows: Counts, id_names: list[str]) -> None:
        """Store digests of a recorded table's times, ids and users, to compare later files with."""
        results, store, about = self._results, self._file.store, dict(self._about)
        if (times := results.time_keys()).size:
            about["times"] = store.attach(keys=times)
        if id_names:
            keys = results.id_keys(id_names)[rows]
            about |= self._stored_ids(keys, self._rows.take(rows))
            about["id_columns"] = sorted(map(str.casefold, id_names))
        store.add_record("file", label=label, **about, **self._users.store(rows))

    def _stored_ids(self, keys: Words, rows: ArmTotals) -> dict[str, Any]:
        store, order = self._file.store, np.argsort(keys)
        ids, by_key = store.attach(keys=keys[order]), store.attach(**rows.take(order).arrays())
        return {"ids": ids, "rows": by_key, "pulls": rows.pulls}

    def _count_by_users(self, flags: CountingFlags) -> Receipt:
        with_users = sum(told.get("user_count", 0) for told in self._file.files)
        if not flags.new_rows and with_users < self._all_so_far(with_earlier=True).pulls.sum():
            raise ValueError(
                f"{self._name} could hold results that were told before without their users. If "
                "it has none of those, add --new-rows. That is remembered for files with these "
                "columns"
            )
        return self._count_rows(self._users.rows_to_count(), [])

    def _count_by_ids(self, names: list[str], flags: CountingFlags) -> Receipt:
        keys, rows = self._distinct_rows(names, is_plain=not flags.id_columns)
        columns = sorted(map(str.casefold, names))
        with_ids = [told for told in self._file.files if told.get("id_columns") == columns]
        had = self._all_so_far(with_earlier=True)
        if not flags.new_rows and sum(told["pulls"] for told in with_ids) < had.pulls.sum():
            for told in with_ids:  # Pulls that were told without ids may be in this table.
                old = ArmTotals.from_arrays(self._file.store.attachment(told["rows"]))
                np.subtract.at(had.pulls, old.arms, old.totals.pulls)
            others = [told for told in self._file.files if told.get("id_columns") != columns]
            self._refuse_unless_new(others, had)

        is_new = np.ones(keys.size, dtype=bool)
        for told in with_ids:
            old_keys = self._file.attachment(told["ids"])["keys"]
            places = np.minimum(np.searchsorted(old_keys, keys), old_keys.size - 1)
            if (seen := old_keys[places] == keys).any():
                is_new &= ~seen
                now = self._rows.take(rows[seen])
                self._correct(told, old_keys, places[seen], now, is_plain=not flags.id_columns)
        return self._count_rows(np.sort(rows[is_new]), names)

    def _distinct_rows(self, names: list[str], is_plain: bool) -> tuple[Words, Counts]:
        """Return the sorted digests of the table's distinct ids, and one row for each id."""
        results = self._results
        keys, rows, places = np.unique(results.id_keys(names), True, True)
        firsts = rows[places]
        differs = results.arms != results.arms[firsts]
        differs |= np.any(results.totals.minus(results.totals.take(firsts)), axis=0)
        if (unclear := firsts != self._every_row if is_plain else differs).any():
            row = int(unclear.argmax())
            raise results.table.error(
                row, results.table.named(names[0]),
                f"this id is on {results.table.place(firsts[row])} too. To count each id once, "
                "name its column with --id-column, and repeat that flag for any other column that "
                "tells such rows apart. To count every row, add --new-rows",
            )  # fmt: skip
        return keys, rows

    def _correct(
        self, told: dict[str, Any], keys: Words, places: Counts, now: ArmTotals, is_plain: bool
    ) -> None:
        """Update recorded rows whose ids now have other results. If their round is closed, warn."""
        file, label = self._file, told["label"]
        rows = ArmTotals.from_arrays(file.store.attachment(told["rows"]))
        moved = rows.arms[places] != now.arms
        has_other_totals = np.any(now.totals.minus(rows.totals.take(places)), axis=0)
        changed = np.count_nonzero(moved | has_other_totals)
        if is_plain and moved.any():
            raise ValueError(
                f"{self._name} has ids that belonged to other arms before, so they may start again "
                "in each file. If they do, add --new-rows; if not, name them with --id-column"
            )
        said = f"{changed:,} id(s) have another result than before"
        if changed and label in file.labels and not file.done:
            rows.arms[places] = now.arms
            for column, values in zip(rows.totals, now.totals, strict=True):
                column[places] = values
            was_late = label in file.late_parts
            file.store.retract(label)
            batch = file.arm_list.merged(rows.arms, *rows.totals, file.settings.rewards)
            file.record_batch(file.round, batch, label, batch if was_late else NO_PULLS)
            about = {key: value for key, value in told.items() if key != "kind"}
            file.store.add_record("file", **about | self._stored_ids(keys, rows))
            self._results.table.warn(f"{said}, and {label} has been corrected")
        elif changed:
            self._results.table.warn(f"{said}. Their round is closed, so the old results count")

    def _count_increase(self, flags: CountingFlags) -> Receipt:
        results, file, rewards = self._results, self._file, self._results.rewards
        since_start = flags.since_start or file.settings.totals_since_start
        self._refuse_several_totals()
        arms, totals = results.merged()
        before = self._all_so_far(with_earlier=not since_start).take(arms)
        pulls, sums = totals.minus(before)
        if (pulls < 0).any():
            at = int((pulls < 0).argmax())
            arm = file.arm_list.call(arms[at])
            problem = (
                f"{self._name} has {totals.pulls[at]:,.0f} pull(s) of {arm}, but "
                f"{before.pulls[at]:,.0f} have been told, so it cannot hold everything so far"
            )
            if file.settings.earlier and not since_start:
                problem += ". If it leaves out the earlier data, add --since-start"
            raise ValueError(problem)
        possible = np.where(pulls > 0, rewards.clipped(sums, pulls), 0.0)
        waits = np.abs(possible - sums) > _ROUNDING * np.abs(totals.sums)
        if waits.any():
            results.table.warn(
                f"the sum of {file.arm_list.call(arms[waits][0])} has changed by more than its "
                f"new pulls explain. {waits.sum():,} such arm(s) wait for more pulls"
            )
        new = (pulls > 0) & ~waits
        told, labels = ArmTotals(arms[new], Totals(pulls, possible).take(new)), []
        if new.any():
            last = self._every_row[results.rounds == results.rounds.max()]
            round = self._round_of(last)
            late = self._late_part(told, round, since_start)
            labels = [file.record_batch(round, told, file.store.new_label("totals"), late)]
            self._remember(labels[0], self._every_row, [])
        rows = int(np.isin(results.arms, told.arms).sum())
        return Receipt(labels, rows, results.arms.size - rows, told)

    def _late_part(self, increase: ArmTotals, round: int, since_start: bool) -> ArmTotals:
        """Return the part of an `increase` in cumulative counts that is from earlier rounds."""
        file, n = self._file, self._file.arm_list.n
        had = self._all_so_far(not since_start).minus(file.open).plus(file.late)
        more = self._results.merged_before(round, self._every_row).of_every_arm(n).minus(had)
        (pulls, sums), whole = more.take(increase.arms), increase.totals
        rest = whole.minus(Totals(pulls, sums))
        possible = self._results.rewards.clipped
        splits = (rest.pulls > 0) & (possible(sums, pulls) == sums)
        splits &= possible(rest.sums, rest.pulls) == rest.sums
        late = Totals(np.where(splits, pulls, whole.pulls), np.where(splits, sums, whole.sums))
        return ArmTotals(increase.arms[pulls > 0], late.take(pulls > 0))

    def _refuse_several_totals(self) -> None:
        """Raise if an arm has several rows of counts, which could each be a running total."""
        results, arms = self._results, self._results.arms
        follows = np.diff(np.sort(arms)) == 0
        if results.row_is_a_pull or not follows.any():
            return
        steps = np.diff(results.totals.pulls[np.argsort(arms, kind="stable")])[follows]
        rising = results.totals.take(np.lexsort((*results.totals[::-1], arms)))
        pulls, sums = (np.diff(column)[follows] for column in rising)
        is_monotonic = (steps > 0).all() or (steps < 0).all()
        if is_monotonic or not results.rewards.impossible_sum(sums, pulls):
            raise ValueError(
                f"{self._name} has several rows for an arm, and each could be a running "
                "total. If so, keep only the latest, as with --where date=DATE. If the rows add "
                "up, name the columns that tell them apart with --id-column, as in --id-column "
                "date --id-column arm"
            )

    def _count_sheets(self, sheet_at: int) -> Receipt:
        """Record the rows of each filled-in sheet from `ask` that have not been recorded before."""
        results, round = self._results, self._round_of(self._every_row)
        results.refuse_foreign_sheets(self._file.settings.token)
        column, labels = results.table.columns[sheet_at], []
        is_recorded = np.zeros(results.arms.size, dtype=bool)
        for sheet in dict.fromkeys(map(str.strip, column.texts)):
            rows = np.flatnonzero(column.matches(sheet))
            now = results.merged(rows)
            if (new := now.take(self._are_new_in_sheet(sheet, now))).arms.size:
                rows = rows[np.isin(results.arms[rows], new.arms)]
                labels.append(self._record(round, f"{sheet}-{fingerprint(round, new)[:6]}", rows))
                is_recorded[rows] = True
        return self._receipt(labels, self._every_row[is_recorded])

    def _are_new_in_sheet(self, sheet: str, now: ArmTotals) -> Flags:
        """Mask the arms whose totals in a sheet are unrecorded. Raise if others have changed."""
        is_new = np.ones(now.arms.size, dtype=bool)
        for _, label, before in self._file.store.batches_labelled(f"{sheet}-"):
            arms, here, there = np.intersect1d(now.arms, before.arms, True, return_indices=True)
            changed = np.any(now.totals.take(here).minus(before.totals.take(there)), axis=0)
            if changed.any():
                raise ValueError(
                    f"{self._name}: this sheet gave other numbers for "
                    f"{self._file.arm_list.call(arms[changed][0])} before. To correct them, "
                    f"retract {label} first. To add further pulls, ask for a new sheet."
                )
            is_new[here] = False
        return is_new


class _Users:
    """Compares the users in a table of results with the users of the tables recorded before.

    The recorded batch called `label` is ignored, as this table may be a retry of that batch.
    """

    def __init__(self, file: ExperimentFile, results: ResultTable, label: str | None) -> None:
        self._store, self._results, table = file.store, results, results.table
        files = [it for it in file.files if "users" in it and not (label and it["label"] == label)]
        if table.options.user_column is None:
            given = {name for told in files if told["by_user"] for name in told["users"]}
            if again := [name for name in table.header if normalised(name) in given]:
                raise ValueError(
                    f"earlier tables were counted by the users in {again[0]!r}, so {table.name} "
                    f"must be too: {user_column_advice(again[0])}"
                )
        self._columns: dict[int, tuple[Words, Counts, Counts]] = {}
        """For each column of user ids: each row's hash, and the rows of new and returning users."""
        for at in results.user_columns:
            ids, name = ids_in(table, at), normalised(table.header[at])
            keys = text_keys(ids.texts)
            order, returns = np.argsort(keys), np.zeros(keys.size, dtype=bool)
            in_order = keys[order]
            for stored in (told["users"] for told in files):  # A column may have been renamed.
                for attachment in [stored[name]] if name in stored else stored.values():
                    old = file.attachment(attachment)["keys"]
                    places = np.searchsorted(in_order[:-1], old)
                    returns[order[places[in_order[places] == old]]] = True
            returns, is_new = returns[ids.codes], ~ids.mapped(is_missing) & ~returns[ids.codes]
            self._columns[at] = keys[ids.codes], np.flatnonzero(is_new), np.flatnonzero(returns)

    def rows_to_count(self) -> Counts:
        """Return all rows, or with `user_column` those of new users, who must each have one arm."""
        if not self._results.is_by_user:
            return np.arange(self._results.arms.size)
        table, ((at, (keys, new, returning)),) = self._results.table, self._columns.items()
        _, firsts, counts = np.unique(keys[new], return_index=True, return_counts=True)
        if (several := new[firsts[counts > 1]]).size:
            raise table.error(
                int(several.min()), at,
                f"this user is under more than one arm, as {several.size:,} user(s) are in all. A "
                "user is one pull of one arm: delete each one's rows under all arms but the first "
                "that they were served, and tell the table again",
            )  # fmt: skip
        if returning.size:
            table.warn(
                f"left out {np.unique(keys[returning]).size:,} user(s) who were in earlier tables. "
                "Each user counts once, under their first arm, so the pulls stay independent and "
                "the guarantee holds"
            )
        return new

    def refuse_returning(self, rows: Counts) -> None:
        """Raise ValueError if any of `rows` belongs to a user who was in an earlier table."""
        table = self._results.table
        for at, (_, _, returning) in self._columns.items():
            if (again := np.intersect1d(rows, returning)).size:
                raise table.error(
                    int(again[0]), at,
                    "this user was in an earlier table, and one user's pulls are not independent. "
                    f"To count each user once, {user_column_advice(table.title(at))}",
                )  # fmt: skip

    def store(self, rows: Counts) -> dict[str, Any]:
        """Store digests of the new users in `rows`. Return the fields for the table's record."""
        header, stored, count = self._results.table.header, {}, 0
        for at, (keys, new, _) in self._columns.items():
            own = np.sort(keys[np.intersect1d(rows, new)])
            stored[normalised(header[at])] = self._store.attach(keys=own)
            count = max(count, own.size)
        fields = {"users": stored, "user_count": count, "by_user": self._results.is_by_user}
        return fields if stored else {}
