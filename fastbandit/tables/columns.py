"""Finds the columns with a table's numbers and its arms' names, and refuses to guess."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from fastbandit import checks
from fastbandit.kernels.runtime.types import Array, Counts
from fastbandit.tables.cells import Column, ColumnBuilder, is_missing, is_spreadsheet_error
from fastbandit.tables.layout import PERCENT, WIDE_HINT, last_word, normalised
from fastbandit.tables.numbers import is_number, rough_value
from fastbandit.tables.table import Table, Taken, where_hint

# Column names that are recognised without a keyword. NAMES' first group is preferred.
NAMES = (
    ["name", "names", "arm", "arms", "arm name", "arm id"],
    ["ad", "ad name", "ad id", "worker", "workers", "worker id", "variant", "variation",
     "treatment", "target id"],
)  # fmt: skip
NAMES_OF_ARMS = {*map(normalised, chain(*NAMES)), "model", "modelname", "system", "method"}
"""Column names which show that the column identifies arms, and not items."""
WEAK_NAMES = ["label", "item", "item id", "id"]
"""Column names that identify the arms only if the table has no better column for that."""
_MEANS = ["mean", "means", "p", "prob", "probability", "rate", "ctr", "theta", "accuracy"]
_MEANS += ["mean reward", "success rate", "click rate", "conversion rate"]
_SUCCESSES = ["successes", "sum", "sums", "clicks", "conversions", "wins", "hits"]
PULLS = ["pulls", "trials", "views", "impressions", "visitors", "attempts", "count", "total", "n"]
_REWARDS = ["reward", "rewards", "rating", "outcome", "clicked", "converted"]
_SUCCESSES_OR_REWARDS = ["correct", "success", "click"]
_VERDICTS = ["pass", "passed", "result"]
"""Column names that are taken for the rewards only if no other column has a usual name."""
_NUMBERS = [*_MEANS, *_SUCCESSES, *PULLS, *_REWARDS, *_SUCCESSES_OR_REWARDS, *_VERDICTS]
NUMBER_NAMES = {*map(normalised, _NUMBERS)}
ARM_COLUMN_NAMES = [*chain(*NAMES), *WEAK_NAMES]
USUAL_NAMES = [*_NUMBERS, *ARM_COLUMN_NAMES]
_LITERAL = {"mean", "means", "meanreward", "successes", "sum", "sums", "reward", "rewards"}
"""Names of an outcome's column that are so explicit that no other column is considered."""

# The last words of names that tell what else a column holds.
SPREADS = {"sd", "std", "stddev", "stdev", "stderr", "se", "sem", "variance", "min", "max", "ci"}
COUNTERS = {"", "id", "idx", "index", "no", "number", "row", "rank", "seed", "step", "trial", "run"}
TIMES = {"date", "day", "hour", "week", "month", "year", "time", "timestamp", "datetime", "round"}

_NAME_THE_NUMBERS = (
    "name them with --mean-column, with --successes-column and --pulls-column, or with "
    "--reward-column (in Python, mean_column= and so on)"
)
_NAME_THE_ARMS = "say which names the arms with --name-column (in Python, name_column=)"
_TIME = re.compile(r"\d+[-/.:]\d+[-/.:]\d.*|\d+:\d\d.*")
_METRIC = re.compile(r"(metric|measure|kpi|goal|event|action|stat|statistic|variable)(name|type)?")
_RESPONSES = {"response", "resp", "output", "answer", "prediction", "completion", "generation"}
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)")
_KEPT_DIGITS = 15  # A spreadsheet turns a number's further digits into zeros.


class Shape(NamedTuple):
    """The indices of a table's numeric columns: its means, its sums and pulls, or its rewards."""

    mean: int | None = None
    counts: tuple[int, int] | None = None
    reward: int | None = None

    @property
    def columns(self) -> list[int]:
        """The indices of the numeric columns that are read, with the outcome's column first."""
        return [at for at in (self.mean, self.reward, *(self.counts or ())) if at is not None]

    @property
    def roles(self) -> dict[str, list[int]]:
        """A map from each kind of number, such as "sums" or "pulls", to its column's index."""
        roles = ["sums", "pulls"] if self.counts else ["rewards" if self.mean is None else "means"]
        return {role: [at] for role, at in zip(roles, self.columns, strict=True)}


def find_shape(table: Table) -> Shape:
    """Find a table's numeric columns, from the user's keywords or from usual column names."""
    shape = _shape_of(table)
    if shape.reward is not None:
        table.grade(shape.reward)
    elif table.options.grades:
        raise ValueError("grades are for a log's column of rewards, or for a wide table")
    return shape


def _shape_of(table: Table) -> Shape:
    given, find = table.options, partial(table.like, advice=_NAME_THE_NUMBERS)
    if given.mean_column:
        return Shape(mean=table.named(given.mean_column))
    if given.reward_column:
        return Shape(reward=table.named(given.reward_column))
    successes = find(_SUCCESSES + _SUCCESSES_OR_REWARDS, given.successes_column)
    may_be_counts = successes is not None or given.pulls_column
    pulls = find(PULLS, given.pulls_column) if may_be_counts else None
    if successes is not None and pulls is not None and successes != pulls:
        return Shape(counts=(successes, pulls))
    if not given.number_columns:
        mean, reward = find(_MEANS), find(_REWARDS + _SUCCESSES_OR_REWARDS)
        if mean is not None and reward is None:
            return Shape(mean=mean)
        if mean is None and reward is None:
            reward = find(_VERDICTS)
        # Beside a count of pulls, a "reward" may as well be a sum or a mean.
        if reward is not None and mean is None and find(PULLS) is None:
            return Shape(reward=reward)
        if len(table.used_columns) == 1 and successes is None:
            return Shape(mean=table.used_columns[0])
    raise ValueError(
        f"cannot tell which columns of {table.name} to use: {table.listing()}; "
        f"{_NAME_THE_NUMBERS}. {WIDE_HINT}"
    )


def refuse_second_outcome(table: Table, shape: Shape, taken: Taken) -> None:
    """Refuse a table in which an unused column could be the outcome, unless the user named one."""
    chosen, given = shape.columns[0], table.options
    is_named = given.mean_column or given.successes_column or given.reward_column
    if is_named or normalised(table.header[chosen]) in _LITERAL:
        return
    for at in table.left_out(taken):
        word = last_word(table.header[at]).removesuffix("s")
        if word not in SPREADS | COUNTERS | TIMES and _could_be_outcome(table, at, shape):
            role = "successes" if shape.counts else "reward" if shape.mean is None else "mean"
            votes = (
                ". If they count outcomes of one pull, such as wins and draws, give each its "
                "reward with --rating-columns (in Python, rating_columns=)"
            )
            raise ValueError(
                f"in {table.name}, {table.called(at)} could be an outcome as well as "
                f"{table.called(chosen)}; {table.listing()}. Say which to use with --{role}-column "
                f"(in Python, {role}_column=){votes if shape.counts else ''}"
            )


def _could_be_outcome(table: Table, at: int, shape: Shape) -> bool:
    """Whether column `at` could hold the rewards: it is in their range, and has new information."""
    seen = np.fromiter(_rough_values(table, shape.columns[-1]), float)
    low, high = np.nanmin(seen, initial=0), np.nanmax(seen, initial=1)
    are_whole = bool(shape.counts) or (shape.reward is not None and not np.nansum(seen % 1))
    for text, value in zip(table.columns[at].texts, _rough_values(table, at), strict=True):
        if not (is_missing(text) or (low <= value <= high and not (are_whole and value % 1))):
            return False
    other, outcome, *pulls = (
        np.fromiter(_rough_values(table, column), float)[table.columns[column].codes]
        for column in [at, *shape.columns]
    )
    most = pulls[0] if pulls else np.ones(len(table))
    known = ~np.isnan(other + outcome + most)
    if known.mean() <= 0.5 or (pulls and (other > most).any()):
        return False
    implied = outcome, most - outcome, most
    return not any(np.allclose(other[known], values[known]) for values in implied)


def _rough_values(table: Table, at: int) -> Iterator[float]:
    """Yield the number, or NaN, in each distinct cell of a table's column `at`."""
    in_percent = PERCENT.search(table.header[at]) is not None
    return (rough_value(text, in_percent) for text in table.columns[at].texts)


def holds_times(table: Table, at: int) -> bool:
    """Whether column `at` of a table holds dates or times, judged by its name or first cell."""
    word = last_word(table.header[at]).removesuffix("s")
    named_so = word in TIMES or word.endswith(("time", "stamp", "weekday"))
    return named_so or bool(_TIME.fullmatch(table.columns[at].texts[0].strip()))


def find_names(table: Table, shape: Shape, taken: Taken, *, needed: bool) -> int | None:
    """Return the index of the column that names the arms, or None if each row is an unnamed arm.

    The `taken` columns have other roles. A table is refused if two columns could name the arms, or
    if names are `needed` and no column has them.
    """
    if table.options.name_column is not None:
        return table.named(table.options.name_column)
    for usual in NAMES:
        if (found := table.like(usual, advice=_NAME_THE_ARMS)) is not None and found not in taken:
            return found
    free = table.free(taken)
    if len(table.used_columns) == 1:
        return free[0] if free else None
    words = [at for at in free if _has_words(table.columns[at])]
    if 0 in words and normalised(table.header[0]) in {"", "unnamed0"} and shape.reward is None:
        return 0  # A data frame's index.
    found = table.like(WEAK_NAMES, advice=_NAME_THE_ARMS)
    usable = [found] if found in free else sorted(words, key=lambda at: holds_times(table, at))
    rivals = [at for at in table.left_out(taken) if _could_name_arms(table, at, shape)]
    times = [table.columns[at] for at in free if holds_times(table, at)]
    if not usable and (needed or rivals or any(1 < len(it.texts) < len(table) for it in times)):
        raise ValueError(
            f"cannot tell the arms of {table.name} apart: {table.listing()}; {_NAME_THE_ARMS}"
        )
    if not usable:
        return None
    found = next((at for at in usable if at in rivals), usable[0])
    for at in rivals:
        if not np.array_equal(table.columns[at].codes, table.columns[found].codes):
            raise ValueError(
                f"in {table.name}, both {table.called(found)} and {table.called(at)} could name "
                f"the arms; {table.listing()}; {_NAME_THE_ARMS}"
            )
    if shape.reward is not None and _describes_pulls(table, found):
        raise ValueError(
            f"in {table.name}, {table.called(found)} seems to describe each pull, but a log's "
            f"names repeat; {table.listing()}; {_NAME_THE_ARMS}. If the whole log is of one arm, "
            "add a column with its name, and join it to the others' logs"
        )
    return found


def _describes_pulls(table: Table, at: int) -> bool:
    """Whether a column seems to describe single pulls, as "response" does, and not to name arms."""
    rows = np.bincount(table.columns[at].codes)
    named_so = last_word(table.header[at]).removesuffix("s") in _RESPONSES
    return named_so or 2 * int(np.count_nonzero(rows == 1)) > rows.size + 1


def _has_words(column: Column) -> bool:
    """Whether a column has words, and is at most half blank, unlike a column of notes."""
    has_words = any(
        any(map(str.isalpha, text)) and not is_number(text) and not _TIME.fullmatch(text)
        for text in column.texts
        if not is_missing(text)
    )
    return has_words and column.blank.mean() <= 0.5


def _has_labels(table: Table, at: int) -> bool:
    """Whether a column could label groups of rows: it has words or repeated whole numbers."""
    column = table.columns[at]
    if holds_times(table, at) or normalised(table.header[at]) in NUMBER_NAMES:
        return False
    are_codes = len(column.texts) < len(table) and all(
        text.strip().removesuffix(".0").isdecimal() for text in column.texts
    )
    return are_codes or _has_words(column)


def _could_name_arms(table: Table, at: int, shape: Shape) -> bool:
    repeats = len(table.columns[at].texts) < len(table)
    if shape.reward is not None and not repeats:
        return False  # In a log, a column without repeats names single pulls.
    if shape.mean is not None and repeats:  # Repeated names of means would be an error.
        return len(table.columns[at].texts) > 1 and not any(map(_has_words, table.columns))
    return _has_labels(table, at)


def refuse_mixed_rows(table: Table, arms: Counts, taken: Taken, is_log: bool) -> None:
    """Refuse to add up an arm's rows if an unused column, such as a metric, separates them.

    In a log of single pulls, only the column's name can show that. A table of counts should have
    one row for each arm and time.
    """
    times = (table.columns[at] for at in table.used_columns if holds_times(table, at))
    keys = arms if is_log else joint_codes(arms, times)
    for at in table.left_out(taken):
        column = table.columns[at]
        is_suspect = _METRIC.fullmatch(normalised(table.header[at])) or (
            not is_log and 2 * len(column.texts) <= len(table) + 1 and _has_labels(table, at)
        )
        if is_suspect and joint_codes(keys, [column]).max() + 1 > np.unique(keys).size:
            name, first = table.header[at], column.texts[0].strip()
            raise ValueError(
                f"in {table.name}, an arm has rows for several values of {table.called(at)}: "
                f"{table.values_in(at)}. Keep one with {where_hint(name, first)}, or add them all "
                f"up with {where_hint(name)}"
            )


def joint_codes(keys: Counts, columns: Iterable[Column]) -> Counts:
    """Number the rows, so that two get the same number if their `keys` and `columns` all agree."""
    for column in columns:
        pairs = keys.astype(np.int64) * len(column.texts) + column.codes
        keys = np.unique(pairs, return_inverse=True)[1]
    return keys


def grouped(table: Table, named_by: int | None) -> tuple[Counts, list[str]]:
    """Return each row's group index and the groups' names, from the column `named_by`.

    The groups are arms or items. Without a column, each row is a group, and there are no names.
    """
    if named_by is None:
        return np.arange(len(table)), []
    column = table.columns[named_by]
    cells = [text.strip().replace("\r\n", "\n") for text in column.texts]
    for code, cell in enumerate(cells):
        if not cell or is_spreadsheet_error(cell):
            problem = f"{cell} is not a name" if cell else "the name is missing"
            raise table.error(column.first_row(code), named_by, problem)
    # An accent can be written in two ways. An arm keeps the first spelling of its name.
    codes = ColumnBuilder(unicodedata.normalize("NFC", name) for name in cells).built().codes
    names = [cells[code] for code in np.unique(codes, return_index=True)[1].tolist()]
    arms = codes.astype(np.int64)[column.codes]
    refuse_rounded_ids(table, named_by, arms, names)
    _warn_of_lookalikes(table, names)
    return arms, names


def refuse_rounded_ids(table: Table, named_by: int, arms: Array, names: list[str]) -> None:
    """Warn of ids that a spreadsheet rounded, such as 1.2E+17. Raise if two rows share one."""
    rounded = [at for at, name in enumerate(names) if _ROUNDED_ID.fullmatch(name)]
    long = [at for at, name in enumerate(names) if len(name) > _KEPT_DIGITS and name.isdecimal()]
    tails = "".join(names[at].lstrip("0")[_KEPT_DIGITS:] for at in long)
    if len(tails) >= 3 and not tails.strip("0"):
        rounded += long
    if not rounded:
        return
    rows = np.bincount(arms)
    arm = max(rounded, key=lambda at: rows[at])
    error = table.error(
        int(np.flatnonzero(arms == arm)[-1]), named_by,
        f"a spreadsheet has rounded ids such as {names[arm]!r}, so different ones may now be "
        "equal. Export the table again, without a spreadsheet or with this column as text",
    )  # fmt: skip
    if rows[arm] > 1:
        raise error
    checks.warn(str(error))


def _warn_of_lookalikes(table: Table, names: list[str]) -> None:
    first_like: dict[str, str] = {}
    odd = [name for name in names if first_like.setdefault(_loosely(name), name) != name]
    if odd:
        table.warn(
            f"{len(odd):,} name(s) look like another, as {odd[0]!r} and "
            f"{first_like[_loosely(odd[0])]!r} do, and were kept as separate arms"
        )


def _loosely(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
