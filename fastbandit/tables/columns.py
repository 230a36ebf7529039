"""Decides which columns of a table of arms or of results hold its numbers."""

from dataclasses import astuple, dataclass
from itertools import chain

from fastbandit.tables.layout import WIDE_HINT
from fastbandit.tables.numbers import is_truth_value
from fastbandit.tables.table import Table

# Names that need no flag. For the arms' names, an earlier group beats a later one.
NAMES = (
    ["name", "names", "arm", "arms", "arm name", "arm id"],
    ["ad", "ad name", "ad id", "worker", "workers", "worker id", "variant", "treatment",
     "target id"],
)  # fmt: skip
WEAK_NAMES = ["label", "item", "item id", "id"]
"""These name the arms only if no other column could."""
_MEANS = ["mean", "means", "p", "prob", "probability", "rate", "ctr", "theta", "accuracy"]
_MEANS += ["mean reward", "success rate", "click rate", "conversion rate"]
_SUCCESSES = ["successes", "sum", "sums", "clicks", "conversions", "wins", "hits"]
_PULLS = ["pulls", "trials", "views", "impressions", "visitors", "attempts", "count", "total", "n"]
_REWARDS = ["reward", "rewards", "rating", "outcome", "clicked", "converted"]
_SUCCESSES_OR_REWARDS = ["correct", "success", "click"]
NUMBER_NAMES = [*_MEANS, *_SUCCESSES, *_PULLS, *_REWARDS, *_SUCCESSES_OR_REWARDS]
_VERDICTS = ["pass", "passed", "result"]

_HOW_TO_SAY = (
    "name them with --mean-column, with --successes-column and --pulls-column, or with "
    "--reward-column (in Python, mean_column= and so on)"
)


@dataclass(frozen=True)
class ColumnNames:
    """The columns that a user named."""

    name: str | None = None
    mean: str | None = None
    successes: str | None = None
    pulls: str | None = None
    reward: str | None = None

    def __post_init__(self) -> None:
        for given in astuple(self):
            if not isinstance(given, str | None):
                raise TypeError(f"a column must be given by its name, got {given!r}")
        if sum(map(bool, [self.mean, self.successes or self.pulls, self.reward])) > 1:
            raise ValueError(
                "name a mean column, or successes and pulls, or a reward column: not two"
            )

    def expected_for_names(self) -> list[str]:
        """Names that the column of the arms' names may have."""
        return [*filter(None, [self.name]), *chain(*NAMES), *WEAK_NAMES]

    def expected(self) -> list[str]:
        """Names that a header may have."""
        return [*filter(None, astuple(self)), *NUMBER_NAMES, *_VERDICTS, *self.expected_for_names()]


@dataclass(frozen=True)
class Shape:
    """The columns of numbers: a mean, or successes and pulls, or a reward."""

    mean: int | None = None
    counts: tuple[int, int] | None = None
    reward: int | None = None

    @property
    def columns(self) -> list[int]:
        """Those in use."""
        return [at for at in (self.mean, self.reward, *(self.counts or ())) if at is not None]

    @property
    def roles(self) -> dict[str, list[int]]:
        """What each column serves for."""
        roles = ["sums", "pulls"] if self.counts else ["rewards" if self.mean is None else "means"]
        return {role: [at] for role, at in zip(roles, self.columns, strict=True)}


def find_shape(table: Table, given: ColumnNames) -> Shape:
    """Take the columns that were named, or else those whose names are obvious."""
    if given.mean:
        return Shape(mean=table.named(given.mean))
    if given.reward:
        return Shape(reward=table.named(given.reward))

    def find(name: str | None, usual: list[str]) -> int | None:
        return table.named(name) if name else table.like(usual, _HOW_TO_SAY)

    successes = find(given.successes, _SUCCESSES + _SUCCESSES_OR_REWARDS)
    pulls = None if successes is None and not given.pulls else find(given.pulls, _PULLS)
    if successes is not None and pulls is not None and successes != pulls:
        return Shape(counts=(successes, pulls))
    if not (given.successes or given.pulls):
        mean, reward = find(None, _MEANS), find(None, _REWARDS + _SUCCESSES_OR_REWARDS)
        if mean is not None and reward is None:
            return Shape(mean=mean)
        # Beside a count of pulls, a "reward" may as well be a sum or a mean.
        if reward is not None and mean is None and find(None, _PULLS) is None:
            return Shape(reward=reward)
        if len(table.used_columns) == 1 and successes is None:
            return Shape(mean=table.used_columns[0])
        verdicts = [
            at for at in table.used_columns if all(map(is_truth_value, table.columns[at].texts))
        ]
        if len(verdicts) == 1 and mean is None and reward is None:
            return Shape(reward=verdicts[0])
    raise ValueError(
        f"cannot tell which columns of {table.name} to use: {table.listing()}; {_HOW_TO_SAY}. "
        f"{WIDE_HINT}"
    )
