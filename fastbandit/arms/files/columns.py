"""Decides what the columns of a table of arms or of results mean."""

from dataclasses import astuple, dataclass

from fastbandit.arms.files.numbers import looks_numeric
from fastbandit.arms.files.table import Table

# Names that need no flag. For the arms' names, an earlier group beats a later one.
_NAMES = (
    ["name", "names", "arm", "arms", "arm name", "arm id"],
    [
        "ad",
        "ad name",
        "ad id",
        "worker",
        "workers",
        "worker id",
        "variant",
        "treatment",
        "target id",
    ],
    ["label", "item", "item id", "id"],
)
_MEANS = ["mean", "means", "p", "prob", "probability", "rate", "ctr", "theta", "accuracy"]
_MEANS += ["mean reward", "success rate", "click rate", "conversion rate"]
_SUCCESSES = ["successes", "sum", "sums", "clicks", "conversions", "wins", "hits"]
_PULLS = ["pulls", "trials", "views", "impressions", "visitors", "attempts", "count", "total", "n"]
_REWARDS = ["reward", "rewards", "rating", "outcome", "clicked", "converted"]
_SUCCESSES_OR_REWARDS = ["correct", "success", "click"]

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
        return [*filter(None, [self.name]), *(name for names in _NAMES for name in names)]

    def expected(self) -> list[str]:
        """Names that a header may have."""
        usual = [*_MEANS, *_SUCCESSES, *_PULLS, *_REWARDS, *_SUCCESSES_OR_REWARDS]
        return [*filter(None, astuple(self)), *usual, *self.expected_for_names()]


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
    raise ValueError(
        f"cannot tell which columns of {table.path} to use: {table.listing()}; {_HOW_TO_SAY}"
    )


def find_names(table: Table, given: str | None, taken: list[int], needed: bool) -> int | None:
    """The column that names the arms, or None if each row is an arm without a name."""
    how = "say which names the arms with --name-column (in Python, name_column=)"
    if given:
        return table.named(given)
    for usual in _NAMES:
        if (found := table.like(usual, how)) is not None and found not in taken:
            return found
    used = table.used_columns
    texts = [at for at in used if at not in taken and (len(used) == 1 or _has_text(table, at))]
    if len(texts) == 1:
        return texts[0]
    if texts or needed:
        raise ValueError(f"cannot tell the arms of {table.path} apart: {table.listing()}; {how}")
    return None


def _has_text(table: Table, column: int) -> bool:
    return any(cell.strip() and not looks_numeric(cell) for cell in table.cells(column))
