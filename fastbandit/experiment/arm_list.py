"""An experiment's arms: the names or indices that users give them, and batches of their totals."""

import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastbandit import checks
from fastbandit.arms.oracle import checked_sums
from fastbandit.caching import cached_property
from fastbandit.kernels.runtime.types import Array, Counts, Ids
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.statistics.rewards import RewardModel

_LONGEST_NAME = 32_766  # The characters in a spreadsheet's cell, less one for an apostrophe.


class ArmTotals(NamedTuple):
    """The indices of some arms, with each one's number of pulls and sum of rewards."""

    arms: Counts
    totals: Totals

    @staticmethod
    def of_all(totals: Totals) -> "ArmTotals":
        """Return the arms that have pulls, with their totals, given totals for every arm."""
        arms = np.flatnonzero(totals.pulls)
        return ArmTotals(arms, totals.take(arms))

    @staticmethod
    def added_up(arms: Array, pulls: Array, sums: Array) -> "ArmTotals":
        """Add up pulls and sums by arm, in ascending order, from entries that may repeat an arm."""
        distinct, entries = np.unique(arms, return_inverse=True)
        totals = (np.bincount(entries, column).astype(float) for column in (pulls, sums))
        return ArmTotals(distinct.astype(np.int64), Totals(*totals))

    @staticmethod
    def from_arrays(arrays: Mapping[str, Array]) -> "ArmTotals":
        """Make an `ArmTotals` from stored arrays under the keys "arms", "pulls" and "sums"."""
        columns = (arrays[name].astype(np.float64) for name in Totals._fields)
        return ArmTotals(arrays["arms"].astype(np.int64), Totals(*columns))

    def arrays(self) -> dict[str, Array]:
        """Return a dict of the arrays "arms", "pulls" and "sums", for storing."""
        return {"arms": self.arms, **self.totals._asdict()}

    def take(self, entries: Array) -> "ArmTotals":
        """Return only the arms, with their totals, that a mask or an array of indices selects."""
        return ArmTotals(self.arms[entries], self.totals.take(entries))

    def of_every_arm(self, n: int) -> Totals:
        """Return pulls and sums for all `n` arms, with zeros for the arms that are not listed."""
        totals = Totals.zeros(n)
        totals.add_at(self.arms, self.totals)
        return totals

    @property
    def pulls(self) -> int:
        """The total number of pulls of all the listed arms, as an exact integer."""
        return exact_sum(self.totals.pulls)


NO_PULLS = ArmTotals(np.empty(0, dtype=np.int64), Totals.zeros(0))


def exact_sum(counts: Array) -> int:
    """Return the sum of an array of whole numbers as an int, exactly even above 2^53."""
    total = counts.sum(dtype=np.float64)
    return int(total) if total < 2**53 else sum(map(int, counts.tolist()))


class _Indices(np.ndarray[Any, Any]):
    """Marks the arm indices that `ask` returns, so `tell` cannot mistake them for numeric names."""

    def __array_wrap__(self, array: Any, _context: Any = None, scalar: bool = False) -> Any:
        return array[()] if scalar else array.view(np.ndarray)  # Arithmetic drops the mark.

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


def check_names(names: tuple[str, ...], of: str = "arm") -> None:
    """Refuse an arm's or item's name that is too long for a spreadsheet's cell, or is invalid."""

    def fault_of(text: str) -> str | None:
        if text.encode(errors="ignore").decode() != text:
            return "is not valid Unicode"
        return "has a NUL character" if "\0" in text else None

    if fault_of("".join(names)) or max(map(len, names)) > _LONGEST_NAME:
        for at, name in enumerate(names):
            too_long = len(name) > _LONGEST_NAME and f"has over {_LONGEST_NAME:,} characters"
            if fault := fault_of(name) or too_long:
                problem = f"the name of {of} {at} {fault}"
                raise ValueError(f"{problem}, so no CSV sheet can hold it: {name!r:.60}")


class ArmList:
    """An experiment's `n` arms, with their names if they have any."""

    def __init__(self, n: int, names: tuple[str, ...] | None) -> None:
        self.n, self.names = n, names

    @cached_property
    def _index_of(self) -> dict[str, int]:
        """A dict from each arm's name to its index. It is empty if the arms have no names."""
        return {name: arm for arm, name in enumerate(self.names or ())}

    @cached_property
    def _has_numbers_for_names(self) -> bool:
        return any(map(str.isdecimal, self.names or ()))

    def names_of(self, arms: Counts) -> tuple[str, ...] | None:
        """Return the names of the arms with these indices, or None if the arms have no names."""
        if not self.names:
            return None
        if arms.size == self.n and (arms == np.arange(self.n)).all():
            return self.names  # A fast path for the first round, which has every arm.
        return tuple(map(self.names.__getitem__, arms.tolist()))

    def call(self, arm: int) -> str:
        """Return a phrase such as "arm 'blue'" or "arm 3", for a message."""
        return f"arm {self.names[arm]!r}" if self.names else f"arm {arm}"

    def for_user(self, arms: Counts) -> Counts:
        """Return arm indices for a user, marked as indices if some arms' names are numbers."""
        return arms.view(_Indices) if self._has_numbers_for_names else arms

    def indices(self, arms: Any) -> Ids:
        """Return the indices of arms that a user gave by name or by index, or raise if unclear."""
        if hasattr(arms, "__iter__") and not hasattr(arms, "__getitem__"):
            arms = list(arms)
        if _are_names(arms):
            try:
                return np.array([self._index_of[name] for name in arms], dtype=np.int32)
            except KeyError as unknown:
                raise ValueError(f"no arm is named {str(unknown.args[0])!r:.80}") from None
        if self._has_numbers_for_names and not isinstance(arms, _Indices):
            given = checks.wholes("arms", arms, 0, 2**53 - 1).astype(np.int64).tolist()
            named = [self._index_of.get(str(number), -1) for number in given]
            if min(named, default=-1) >= 0 and named != given:
                number = next(it for it, arm in zip(given, named, strict=True) if it != arm)
                raise ValueError(
                    f"arms has the number {number}, which could be a name or an index; give names "
                    f"as strings, such as '{number}', or indices as the array that ask() gave"
                )
        return checks.arm_indices("arms", arms, self.n)

    def index_in_cell(self, cell: str) -> int:
        """Return the index of the arm that a table's cell names, or -1 if there is no such arm."""
        tidy = unicodedata.normalize("NFC", cell.strip())
        spellings = cell, cell.removeprefix("'"), tidy, tidy.removeprefix("'")
        return next((self._index_of[text] for text in spellings if text in self._index_of), -1)

    def batch(self, arms: Any, pulls: Any, sums: Any, rewards: RewardModel) -> ArmTotals:
        """Check the arms, pulls and sums given to `tell`, and add them up by arm."""
        listed = self.indices(arms)
        pulls = self._matched("pulls", pulls, arms, listed)
        sums = self._matched("sums", sums, arms, listed)
        return self.merged(listed, pulls, sums, rewards)

    def _matched(self, what: str, values: Any, arms: Any, listed: Ids) -> Any:
        if hasattr(arms, "iloc") and hasattr(values, "iloc"):  # They may be one frame's columns.
            if arms.index.equals(values.index):
                return values
            if arms.index.is_unique and arms.index.sort_values().equals(values.index.sort_values()):
                return values.loc[arms.index]
        return checks.aligned(what, values, listed, self.names, by_name=_are_names(arms))

    def merged(self, arms: Ids | Counts, pulls: Any, sums: Any, rewards: RewardModel) -> ArmTotals:
        """Check the pulls and sums of these arm indices, and add up the entries of each arm."""
        counts = checks.pull_counts(pulls, arms.size, checks.MOST_PULLS_OF_AN_ARM)
        totals = checked_sums(sums, counts, rewards, lambda at: self.call(arms[at]))
        return ArmTotals.added_up(arms, counts, totals)


def _are_names(arms: Any) -> bool:
    return np.iterable(arms) and not isinstance(arms, str) and isinstance(next(iter(arms), 0), str)
