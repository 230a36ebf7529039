"""A table of cells from any source, with the user's filters, and errors that name a line."""

import logging
import os
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import Any, TypeAlias

import numpy as np

from fastbandit import checks
from fastbandit.kernels.runtime.types import Flags, Floats
from fastbandit.tables.cells import UNCALCULATED, ColumnBuilder, NumberColumn, is_missing
from fastbandit.tables.files import read_cells, read_frame
from fastbandit.tables.layout import PERCENT, LayoutFinder, normalised, table_layout
from fastbandit.tables.numbers import Kind, parse_column, rough_value

TableSource: TypeAlias = str | os.PathLike[str] | Any
"""What a table can be read from: a file's path, a data frame, or a list or dict of data."""
ColumnName: TypeAlias = str | tuple[str, ...]
"""A column's name, or the names of several columns whose cells are to be joined into one."""
Taken: TypeAlias = Collection[int | None]
"""The indices of the columns that have a role already. None stands for an absent column."""

BLANK_HINT = (
    "If there is no result, add --skip-blank; if a blank means 0, add --blank-is-zero (in Python, "
    "skip_blank=True or blank_is_zero=True)"
)
GRADES_HINT = "If cells stand for rewards, say which, as in --grades C=1,I=0 (in Python, grades=)"
ANY_VALUE = "*"

_LOG = logging.getLogger("fastbandit")
_LISTED = 12
_NUMBER_OPTIONS = "mean_column", "successes_column", "pulls_column", "reward_column"
_TYPES_OF_OPTIONS: dict[str, tuple[Any, str]] = {
    "grades": (Mapping, "map cells to rewards"),
    "sheet": (str, "be the name of a workbook's sheet"),
    "arm_columns": (list | tuple, "be a list of columns"),
    "where": (Mapping, "map columns to values"),
    "encoding": (str, "be a name such as 'cp1251'"),
    **dict.fromkeys([*_NUMBER_OPTIONS, "sd_column"], (str, "give a column by its name")),
}


def where_hint(title: str, value: str = ANY_VALUE) -> str:
    """Return the text of a `where` filter, as a flag and in Python, for an error message."""
    return f"--where {quote(f'{title}={value}')} (in Python, where={ {title: value}!r})"


def parts_of(name: ColumnName) -> tuple[str, ...]:
    """Return the names of the columns that are joined in `name`, which may be just one."""
    return name if isinstance(name, tuple) else (name,)


def _checked_name(given: Any) -> ColumnName | None:
    """Return a user's column name as it is, or a list of several names as a tuple."""
    if isinstance(given, str | None):
        return given
    if not (isinstance(given, list | tuple) and given and all(isinstance(it, str) for it in given)):
        raise TypeError(f"a column must be given by its name, or by a list of names, got {given!r}")
    return tuple(given) if len(given) > 1 else str(given[0])


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `read_arms` that say which rows and columns of a table to read, and how."""

    where: Mapping[str, object] | None = None
    encoding: str | None = None
    blank_is_zero: bool = False
    skip_blank: bool = False
    sheet: str | None = None
    arm_columns: Sequence[str] | None = None
    grades: Mapping[Any, float | None] | None = None
    repeats: str | None = None
    user_column: Any = None
    name_column: Any = None
    item_column: Any = None
    mean_column: str | None = None
    successes_column: str | None = None
    pulls_column: str | None = None
    reward_column: str | None = None
    sd_column: str | None = None

    def __post_init__(self) -> None:
        for key in ("user_column", "name_column", "item_column"):
            object.__setattr__(self, key, _checked_name(getattr(self, key)))
        for key, (kind, must) in _TYPES_OF_OPTIONS.items():
            if not isinstance(value := getattr(self, key), kind | None):
                raise TypeError(f"{key} must {must}, got {value!r:.80}")
        counts = self.successes_column or self.pulls_column
        if sum(map(bool, [self.mean_column, counts, self.reward_column])) > 1:
            raise ValueError(
                "name a mean column, or successes and pulls, or a reward column: not two"
            )
        checks.reals("grades", [it for it in (self.grades or {}).values() if it is not None])
        if self.repeats is not None:
            checks.known("repeats", self.repeats, ["mean"])
        checks.flag("blank_is_zero", self.blank_is_zero)
        if checks.flag("skip_blank", self.skip_blank) and self.blank_is_zero:
            raise ValueError("give skip_blank or blank_is_zero, not both")

    @property
    def number_columns(self) -> list[str]:
        """The columns that the user has named for means, successes, pulls or rewards."""
        return [*filter(None, (getattr(self, key) for key in _NUMBER_OPTIONS))]


class Table:
    """The columns of a file or a data frame, with only the rows that `options.where` keeps.

    Methods refer to a column by its index. `usual_names` of columns help to find a header that
    stands below a title.
    """

    def __init__(
        self,
        source: TableSource,
        options: ReadOptions,
        usual_names: Iterable[str],
        layout: LayoutFinder = table_layout,
    ) -> None:
        self.is_file = isinstance(source, str | os.PathLike)
        users = None if options.user_column == ANY_VALUE else options.user_column
        named = options.name_column, options.item_column, options.sd_column, users
        expected = [*usual_names, *options.number_columns, *filter(None, named)]
        given = [part for name in expected for part in parts_of(name)]
        paths = {name for name in [*given, *(options.where or ())] if "." in str(name)}
        if self.is_file:
            self.name, names = str(Path(source)), {*map(normalised, given)}
            cells = read_cells(Path(source), options.encoding, options.sheet, layout, names, paths)
        else:
            self.name = "the DataFrame"
            cells = read_frame(source, self.name, paths)
        self.header, self.columns, self._lines = cells.header, cells.columns, cells.lines
        self.label_columns = cells.label_columns
        self._titled: dict[str, list[int]] = {}
        for at in range(len(self.header)):
            self._titled.setdefault(self.title(at), []).append(at)
        self.options, self._format = options, cells._replace(columns=[])
        self._decimal_mark: str | None = None
        if not len(self):
            raise ValueError(f"{self.name} has no rows of data")
        self.added_up: list[int] = []
        """The columns that the user's filter sets to "*", so rows are pooled over their values."""
        self.joined_parts: list[int] = []
        self.filtered_by = [self._keep_where(*pair) for pair in (options.where or {}).items()]
        self.user_at = None if users is None else self.named(users)
        """The index of the column of user ids that the keyword `user_column` names, or None."""

    def _keep_where(self, name: str, wanted: object) -> int:
        at = self.named(name)
        values = list(wanted) if isinstance(wanted, list | tuple | set) else [wanted]
        if values == [ANY_VALUE]:
            self.added_up.append(at)
        else:
            self._refuse_labels_of_groups(at)
            present, kept = {*map(cell_value, self.columns[at].texts)}, {*map(cell_value, values)}
            if not kept or not kept <= present:
                absent = [value for value in values if cell_value(value) not in present]
                raise ValueError(
                    f"no row of {self.name} has any of {absent} in the column {self.called(at)}; "
                    f"it has {self.values_in(at)}"
                )
            self.keep(self.columns[at].mapped(lambda text: cell_value(text) in kept))
        return at

    def _refuse_labels_of_groups(self, at: int) -> None:
        """Refuse a column in which only each group's first row has a value, as if merged."""
        blank, values = self.columns[at].blank, len(self.columns[at].texts) - 1
        if blank.any() and not blank[0] and 1 < values == np.count_nonzero(~blank):
            problem = "a value stands only in the first row of its group; repeat it in every row"
            raise self.error(int(blank.argmax()), at, problem)

    def __len__(self) -> int:
        return self._lines.size

    @property
    def used_columns(self) -> list[int]:
        """The indices of the table's columns that are not wholly blank."""
        return [at for at, cells in enumerate(self.columns) if cells.is_used]

    def free(self, taken: Taken) -> list[int]:
        """Return the non-blank columns that are not `taken`, and that the user has not named."""
        settled = {*taken, *self.filtered_by, *self.joined_parts, self.user_at}
        return [at for at in self.used_columns if at not in settled]

    def left_out(self, taken: Taken) -> list[int]:
        """Return the table's unused columns that are not `taken` and hold several values."""
        return [at for at in self.free(taken) if self.columns[at].texts[1:]]

    def values_in(self, column: int) -> str:
        """Return a column's first few distinct values, quoted, for an error message."""
        texts = self.columns[column].texts[: _LISTED + 1]
        return _listed([f"{text.strip()!r:.40}" for text in texts])

    def listing(self) -> str:
        """Return a phrase that lists the table's column names, for an error message."""
        return "its columns are " + ", ".join(map(self.called, self.used_columns))

    def called(self, *columns: int) -> str:
        """Return the quoted names of these columns, separated by commas, for a message."""
        return _listed([repr(self.title(at)) for at in columns])

    def title(self, column: int) -> str:
        """Return a column's name in the header, or a name such as "column 3" if that is blank."""
        return self.header[column] or f"column {column + 1}"

    def named(self, name: ColumnName) -> int:
        """Return the index of the column called `name`, or raise. An exact spelling wins."""
        if isinstance(name, tuple):
            name = self._join(name)
        if not isinstance(name, str):
            raise TypeError(f"a column must be given by its name, got {name!r}")
        exact = self._titled.get(name, [])
        found = exact[0] if len(exact) == 1 else self.like([name])
        if found is None:
            raise ValueError(f"{self.name} has no column {name!r}; {self.listing()}")
        return found

    def _join(self, names: tuple[str, ...]) -> str:
        """Add a column that joins several columns' cells, as in "algebra/7". Return its name."""
        if (name := "/".join(names)) in self.header:
            return name
        parts = [*map(self.named, names)]
        for at in parts:
            if (blank := self.columns[at].blank).any():
                raise self.error(int(blank.argmax()), at, "the name is missing")
        cells = [self.columns[at].mapped(_as_part, object) for at in parts]
        self._titled[name] = [len(self.header)]
        self.header, self.joined_parts = [*self.header, name], self.joined_parts + parts
        self.columns.append(ColumnBuilder(map("/".join, zip(*cells, strict=True))).built())
        return name

    def grade(self, column: int) -> None:
        """Replace a column's cells, such as "C" and "I", by rewards from the user's `grades`."""
        if self.options.grades:
            grades = {cell_value(cell): it for cell, it in self.options.grades.items()}
            shown = {cell: "" if it is None else repr(float(it)) for cell, it in grades.items()}
            cells = self.columns[column]
            self.columns[column] = cells.rewritten(lambda text: shown.get(cell_value(text), text))

    def like(self, names: Iterable[str], given: Any = None, advice: str = "") -> int | None:
        """Return the column `given` by the user, or else the one with any of `names`, or None."""
        if given:
            return self.named(given)
        wanted = {normalised(name) for name in names}
        found = [at for at, name in enumerate(self.header) if normalised(name) in wanted]
        if len(found) > 1:
            both = " and ".join(map(self.called, found))
            raise ValueError(f"{self.name} has both {both}; {advice or 'name the one to use'}")
        return found[0] if found else None

    def numbers(self, column: int, kind: Kind, rows: Flags | None = None) -> Floats:
        """Parse a column as numbers of this `kind`. Rows outside the mask `rows` count as 0."""
        cells = self.columns[column] if rows is None else self.columns[column].take(rows)

        def bad_cell(code: int, problem: str) -> ValueError:
            row, text = cells.first_row(code), cells.texts[code]
            row = row if rows is None else int(np.flatnonzero(rows)[row])
            is_a_word = kind is Kind.REAL and text.strip().isalpha()
            hint = f". {BLANK_HINT}" if is_missing(text) else f". {GRADES_HINT}" * is_a_word
            return self.error(row, column, problem + hint)

        self._refuse_unclear_sheet(column)
        in_percent = bool(PERCENT.search(self.header[column]))
        is_plain = kind is Kind.REAL and not in_percent
        if is_plain and isinstance(cells, NumberColumn) and np.isfinite(cells.values).all():
            values = cells.values
        else:
            texts = cells.texts
            if self.options.blank_is_zero:
                texts = ["0" if is_missing(text) else text for text in texts]
            distinct, self._decimal_mark = parse_column(
                texts, kind, self._format.separator, in_percent, self._decimal_mark, bad_cell
            )
            values = distinct[cells.codes]
        numbers = np.zeros(len(self))
        numbers[slice(None) if rows is None else rows] = values
        return numbers

    def _refuse_unclear_sheet(self, column: int) -> None:
        if not self._format.workbook:
            return
        if column in self._format.merged_number_columns:
            raise ValueError(
                f"in {self.name}, {self.called(column)} has a number that is merged over several "
                "rows, so it could be each row's or their total; give each row its own"
            )
        texts = self.columns[column].texts
        if PERCENT.search(self.header[column]) and not any("%" in text for text in texts):
            are_small = not any(rough_value(text, False) > 1 for text in texts)
            if are_small or self._format.workbook != "xlsx":
                raise ValueError(
                    f"in {self.name}, {self.called(column)} may hold percentages, or fractions; "
                    "format its cells as percentages, and save it as .xlsx or CSV"
                )

    def skip_blanks(self, columns: list[int], named_by: int | None) -> None:
        """Drop the rows that lack a number in any of `columns`, if the user gave `skip_blank`."""
        if not self.options.skip_blank:
            return
        blank = np.any([self.columns[at].missing for at in columns], axis=0)
        if blank.all():
            raise ValueError(f"{self.name} has no row with a number in {self.called(*columns)}")
        names = [] if named_by is None else self.columns[named_by].texts
        self.keep(~blank)
        self.note(f"skipped {blank.sum():,} row(s) with a blank.")
        if named_by is not None and (lost := {*names} - {"", *self.columns[named_by].texts}):
            self.warn(f"{len(lost):,} arm(s), such as {min(lost)!r}, have only blanks")

    def keep(self, rows: Flags) -> None:
        """Drop all rows of the table except those in the mask `rows`."""
        if not rows.all():
            self._lines = self._lines[rows]
            self.columns = [column.take(rows) for column in self.columns]

    def place(self, row: int) -> str:
        """Return a row's position in its source, such as "line 7", for a message."""
        return f"{self._format.row_word} {self._lines[row]}"

    def error(self, row: int, column: int, problem: str) -> ValueError:
        """Return a ValueError that names the table, a cell's line and column, and the `problem`."""
        if self._format.workbook and self.columns[column].cell(row) == UNCALCULATED:
            problem = "this formula was never calculated; recalculate the workbook, and save it"
        cell = f"{self.name}, {self.place(row)}, column {self.called(column)}"
        return ValueError(f"{cell}: {problem}")

    def note(self, message: str) -> None:
        """Log, at level INFO, a message on how the table was read. Commands print such messages."""
        _LOG.info("%s: %s", self.name, message)

    def warn(self, message: str, row: int | None = None) -> None:
        """Issue a warning that begins with the table's name, and with the `row` if one is given."""
        place = "" if row is None else f", {self.place(row)}"
        checks.warn(f"{self.name}{place}: {message}")

    def note_reading(self, arms: int, roles: Mapping[str, Sequence[int | None]]) -> None:
        """Log how many rows and arms were read from the table, and which column had each role."""
        found = {role: [at for at in some if at is not None] for role, some in roles.items()}
        used = [f"{role} from {self.called(*some)}" for role, some in found.items() if some]
        self.note(f"read {len(self):,} row(s) as {arms:,} arm(s), with {', '.join(used)}.")


def _as_part(cell: str) -> str:
    return cell_value(cell).replace("\\", "\\\\").replace("/", "\\/")


def _listed(items: list[str]) -> str:
    return ", ".join(items if len(items) <= _LISTED else [*items[:_LISTED], "..."])


def cell_value(cell: object) -> str:
    """Return a cell's text in a form for comparing: "1.0" as "1", "TRUE" as "true", no midnight."""
    text = unicodedata.normalize("NFC", str(cell).strip()).removesuffix(" 00:00:00")
    if text.lower() in {"true", "false"}:
        return text.lower()
    return text.removesuffix(".0") if text[:-2].lstrip("-").isdecimal() else text
