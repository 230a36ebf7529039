"""The command-line options that several commands share."""

import csv
import dataclasses
import functools
import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer
from typer import Option

from fastbandit.algorithms import catalogue
from fastbandit.arms import synthetic
from fastbandit.arms.base import Arms
from fastbandit.arms.reading import read_arms
from fastbandit.arms.redrawn import by_name
from fastbandit.contract.algorithm import Algorithm
from fastbandit.tables.table import ReadOptions

_MEAN = "mean"
_HELP_WIDTH = 56


def _count(text: str | int) -> int:
    """Parse a whole number, which may be written as 1e6 or 1_000_000."""
    try:
        return int(text)
    except ValueError:
        if re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d\d?", str(text)) and float(text) % 1 == 0:
            return int(float(text))
        raise typer.BadParameter(f"{text!r} is not a whole number") from None


def count_option(*names: str, help: str) -> Any:
    """A command-line option that takes a whole number, such as 1000 or 1e6."""
    return Option(*names, parser=_count, metavar="N", help=help)


Seed: TypeAlias = Annotated[int | None, count_option(help="The random seed. By default a new one.")]
Workers: TypeAlias = Annotated[
    int | None, count_option(help="The most threads. By default, all cores.")
]
Json: TypeAlias = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Minimize: TypeAlias = Annotated[bool, Option("--minimize", help="The lowest means are the best.")]
ArmsArgument: TypeAlias = Annotated[
    str,
    typer.Argument(metavar="ARMS", help="A table of arms, or uniform:N, normal:N or segment:N."),
]
ItemColumn: TypeAlias = Annotated[
    list[str] | None, Option(help="The column of the items' ids. Can be repeated.")
]
Repeats: TypeAlias = Annotated[
    str | None,
    Option(help="'mean' averages repeated items. For batch-racing: an arm's most pulls a round."),
]
Wide: TypeAlias = Annotated[bool, Option("--wide", help="The table has a column for each arm.")]
ArmColumns: TypeAlias = Annotated[
    str | None, Option(help="The columns of a wide table that are arms, as oak,elm.")
]
Bounds: TypeAlias = Annotated[
    tuple[float, float] | None, Option(metavar="LOW HIGH", help="The range of one pull's reward.")
]


def _algorithms_by_question() -> str:
    """The help for --algorithm. A first line of a backspace stops Click from rewrapping it."""
    lines = ["\b", "One of these. `compare` shows what each would cost."]
    for question in catalogue.QUESTIONS:
        names = [
            name + "*" * traits.from_the_paper
            for name, traits in catalogue.CATALOGUE.items()
            if traits.question == question
        ]
        wrapped = textwrap.wrap(", ".join(names), _HELP_WIDTH, break_on_hyphens=False)
        lines += [question, *(f"  {line}" for line in wrapped)]
    return "\n".join([*lines, "* From the paper of Jin, Shi, Xiao and Chen (2019)."])


@dataclass
class QuestionOptions:
    """The options that say what to find, how surely, and within which limits."""

    k: Annotated[int, count_option("-k", "--k", help="How many arms to choose.")] = 1
    above: Annotated[float | None, Option(help="Choose every arm that beats this number.")] = None
    control: Annotated[str | None, Option(help="Choose every arm that beats this arm.")] = None
    epsilon: Annotated[float | None, Option(help="Shortfall to tolerate, in reward units.")] = None
    delta: Annotated[float | None, Option(help="Chance of a wrong answer, such as 0.05.")] = None
    budget: Annotated[int | None, count_option(help="A fixed budget: the pulls in all.")] = None
    rounds: Annotated[int | None, count_option(help="Plan for at most this many rounds.")] = None
    capacity: Annotated[int | None, count_option(help="The most pulls in one round.")] = None


@dataclass(kw_only=True)
class AlgorithmOptions(QuestionOptions):
    """The options that name an algorithm and set its parameters."""

    algorithm: Annotated[str, Option(metavar="NAME", help=_algorithms_by_question())]
    schedule: Annotated[
        str | None, Option(help="racing: an arm's total pulls after each round, as 50,400.")
    ] = None
    fill: Annotated[bool | None, Option("--fill", help="Use all of --capacity each round.")] = None
    margin: Annotated[
        float | None, Option(help="delta-elimination: its margin, as a share of epsilon.")
    ] = None
    q: Annotated[float | None, Option(help="delta-elimination: its sample size constant.")] = None
    constants: Annotated[
        str | None, Option(help="The constants in sample sizes: proved, or authors (no guarantee).")
    ] = None
    subroutine: Annotated[str | None, Option(help="exponential-gap: its PAC algorithm.")] = None
    gap: Annotated[
        float | None, Option(help="aggressive-elimination: the k-th best mean minus the next.")
    ] = None
    scale: Annotated[float | None, Option(help="me-as: a bound on the top mean.")] = None
    heuristic: Annotated[
        bool | None, Option("--heuristic", help="lil-ucb: stop sooner, with no guarantee.")
    ] = None
    threshold: Annotated[
        str | None, Option(help="The stopping threshold: proved, or heuristic (no guarantee).")
    ] = None
    leader: Annotated[str | None, Option(help="top-two: empirical, thompson or ucb.")] = None
    batch: Annotated[int | None, count_option(help="batch-racing: the pulls in a round.")] = None
    repeats: Repeats = None
    a: Annotated[float | None, Option("--a", help="ucb-e: how much to explore.")] = None
    pooled: Annotated[
        bool | None, Option("--pooled", help="sequential-halving: rank on all pulls so far.")
    ] = None

    def build(self) -> Algorithm:
        """Make the algorithm that the options describe, or raise ValueError for a bad option."""
        given = {key: value for key, value in vars(self).items() if value is not None}
        if given.pop("repeats", _MEAN) != _MEAN:
            given["repeats"] = _count(self.repeats or "")
        if self.schedule is not None:
            given["schedule"] = [_count(step) for step in self.schedule.split(",")]
        return catalogue.build(given.pop("algorithm"), given)


@dataclass
class ResultColumns:
    """The options that say how to read a table of results: its columns, rows and encoding."""

    name_column: Annotated[
        list[str] | None, Option(help="The column of the arms' names. Can be repeated.")
    ] = None
    successes_column: Annotated[str | None, Option(help="The column of summed rewards.")] = None
    pulls_column: Annotated[str | None, Option(help="The column of the numbers of pulls.")] = None
    reward_column: Annotated[str | None, Option(help="The column of rewards, one to a pull.")] = (
        None
    )
    user_column: Annotated[
        list[str] | None,
        Option(help="The column of users, each of whom is one pull; * if rows are independent."),
    ] = None
    where: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Keep only these rows; * keeps all. Can be repeated."),
    ] = None
    grades: Annotated[
        str | None,
        Option(help="The reward for each text in a cell, as C=1,I=0. N= reads N as blank."),
    ] = None
    blank_is_zero: Annotated[bool, Option("--blank-is-zero", help="Read blank cells as 0.")] = False
    skip_blank: Annotated[bool, Option("--skip-blank", help="Skip blank cells.")] = False
    encoding: Annotated[str | None, Option(help="A text file's encoding, such as cp1251.")] = None
    sheet: Annotated[str | None, Option(help="The sheet of a workbook that has several.")] = None

    def reading(self, arm_columns: str | None = None, repeats: str | None = None) -> ReadOptions:
        """Parse the options that choose a table's rows and interpret its cells."""
        where: dict[str, list[str]] = {}
        for condition in self.where or ():
            column, equals, value = condition.partition("=")
            if not equals:
                raise ValueError(f"--where must look like metric=purchase, got {condition!r}")
            where.setdefault(column, []).append(value)
        listed = None if arm_columns is None else next(csv.reader([arm_columns]))
        grades = None if self.grades is None else _rewards_of(self.grades, "--grades")
        blanks = self.blank_is_zero, self.skip_blank
        users = "*" if self.user_column == ["*"] else self.user_column or None
        return ReadOptions(
            where, self.encoding, *blanks, self.sheet, listed, grades, repeats, users
        )


@dataclass
class ArmsOptions(ResultColumns):
    """The options that say how to read or generate the arms that a command simulates."""

    mean_column: Annotated[str | None, Option(help="The column of means.")] = None
    rating_columns: Annotated[
        str | None, Option(help="Columns of votes and their rewards, as bad=1,fair=2,good=3.")
    ] = None
    sd: Annotated[float | None, Option(help="Makes the arms Gaussian, with this sd.")] = None
    sd_column: Annotated[str | None, Option(help="The column of Gaussian arms' sds.")] = None
    wide: Wide = False
    arm_columns: ArmColumns = None
    running_totals: Annotated[
        bool, Option("--running-totals", help="Each row is an arm's total so far.")
    ] = False
    paired: Annotated[bool, Option("--paired", help="Arms were scored on the same items.")] = False
    item_column: ItemColumn = None
    repeats: Repeats = None
    bounds: Bounds = None
    redraw: Annotated[bool, Option("--redraw", help="New means for each trial.")] = False

    def load(self, arms: str, k: int, seed: int) -> Arms:
        """Read the arms from the file `arms`, or generate them for a name such as "uniform:100"."""
        given = {key: value for key, value in vars(self).items() if key not in {"redraw", "sd"}}
        columns = {key: value for key, value in given.items() if value or value == ""}
        if (self.repeats or "")[:1].isdecimal():  # A number is batch-racing's parameter.
            del columns["repeats"]
        family, colon, n = arms.partition(":")
        if not Path(arms).exists() and (
            family in synthetic.FAMILIES or re.fullmatch(r"\w\w+:\d+", arms)
        ):
            if columns or not colon:
                raise ValueError(f"{family} takes a size, as in {family}:2000, and has no columns")
            return by_name(family, _count(n), k=k, seed=seed, redraw=self.redraw, sd=self.sd)
        if self.redraw:
            raise ValueError("--redraw is for uniform:N and normal:N; a file's means are fixed")
        if self.rating_columns:
            columns["rating_columns"] = _rewards_of(self.rating_columns, "--rating-columns")
        reading = self.reading(self.arm_columns)
        parsed = "where", "arm_columns", "grades", "user_column"
        columns |= {name: getattr(reading, name) for name in parsed}
        return read_arms(arms, sd=self.sd, **columns)


def _rewards_of(text: str, option: str) -> dict[str, float | None]:
    try:
        pairs = (pair.rsplit("=", 1) for pair in text.split(","))
        return {name.strip(): float(reward) if reward else None for name, reward in pairs}
    except ValueError:
        raise ValueError(f"{option} must look like bad=1,good=2, got {text!r}") from None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a Typer command, so that each field of a dataclass parameter becomes an option."""
    groups: dict[str, Any] = {}
    flat: dict[str, inspect.Parameter] = {}  # Groups may share a parameter.
    for parameter in (parameters := inspect.signature(command).parameters).values():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            flat |= inspect.signature(groups[parameter.name]).parameters
        else:
            flat[parameter.name] = parameter

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        made = {
            name: group(**{field: given[field] for field in group.__dataclass_fields__})
            for name, group in groups.items()
        }
        command(**{name: it for name, it in given.items() if name in parameters}, **made)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat.values()]
    gathered.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    gathered.__annotations__ = {name: parameter.annotation for name, parameter in flat.items()}
    return gathered
