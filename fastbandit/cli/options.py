"""The command-line options that several commands share, and how a parameter becomes an option.

A parameter of a command is annotated with its type and its help, as in `Annotated[int, "Help."]`.
After the help may come flags to replace its own name, and a name in capitals for its value.
"""

import csv
import functools
import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, BadParameter, Option

from fastbandit.algorithms import catalogue
from fastbandit.arms import synthetic
from fastbandit.arms.base import Arms
from fastbandit.arms.reading import read_arms
from fastbandit.arms.redrawn import by_name
from fastbandit.contract.algorithm import Algorithm

_MEAN = "mean"
_HELP_WIDTH = 56


def _count(text: str | int) -> int:
    """Parse a whole number, which may be written as 1e6 or 1_000_000."""
    try:
        return int(text)
    except ValueError:
        if re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d\d?", str(text)) and float(text) % 1 == 0:
            return int(float(text))
        raise BadParameter(f"{text!r} is not a whole number") from None


Seed = Annotated[int | None, "The random seed. By default a new one."]
Workers = Annotated[int | None, "The most threads. By default, all cores."]
Json = Annotated[bool, "Print JSON instead of a table."]
Minimize = Annotated[bool, "The lowest means are the best."]
ArmsArgument = Annotated[
    str, Argument(metavar="ARMS", help="A table of arms, or uniform:N, normal:N or segment:N.")
]
ItemColumn = Annotated[list[str] | None, "The column of the items' ids. Can be repeated."]
Repeats = Annotated[
    str | None, "'mean' averages repeated items. For batch-racing: an arm's most pulls a round."
]
Wide = Annotated[bool, "The table has a column for each arm."]
ArmColumns = Annotated[str | None, "The columns of a wide table that are arms, as oak,elm."]
Bounds = Annotated[tuple[float, float] | None, "The range of one pull's reward.", "LOW HIGH"]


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

    k: Annotated[int, "How many arms to choose.", "-k", "--k"] = 1
    above: Annotated[float | None, "Choose every arm that beats this number."] = None
    control: Annotated[str | None, "Choose every arm that beats this arm."] = None
    epsilon: Annotated[float | None, "Shortfall to tolerate, in reward units."] = None
    delta: Annotated[float | None, "Chance of a wrong answer, such as 0.05."] = None
    budget: Annotated[int | None, "A fixed budget: the pulls in all."] = None
    rounds: Annotated[int | None, "Plan for at most this many rounds."] = None
    capacity: Annotated[int | None, "The most pulls in one round."] = None


@dataclass(kw_only=True)
class AlgorithmOptions(QuestionOptions):
    """The options that name an algorithm and set its parameters."""

    algorithm: Annotated[str, _algorithms_by_question(), "NAME"]
    schedule: Annotated[str | None, "racing: an arm's total pulls after each round, as 50,400."] = (
        None
    )
    fill: Annotated[bool | None, "Use all of --capacity each round."] = None
    margin: Annotated[float | None, "delta-elimination: its margin, as a share of epsilon."] = None
    q: Annotated[float | None, "delta-elimination: its sample size constant."] = None
    constants: Annotated[
        str | None, "The constants in sample sizes: proved, or authors (no guarantee)."
    ] = None
    subroutine: Annotated[str | None, "exponential-gap: its PAC algorithm."] = None
    gap: Annotated[float | None, "aggressive-elimination: the k-th best mean minus the next."] = (
        None
    )
    scale: Annotated[float | None, "me-as: a bound on the top mean."] = None
    heuristic: Annotated[bool | None, "lil-ucb: stop sooner, with no guarantee."] = None
    threshold: Annotated[
        str | None, "The stopping threshold: proved, or heuristic (no guarantee)."
    ] = None
    leader: Annotated[str | None, "top-two: empirical, thompson or ucb."] = None
    batch: Annotated[int | None, "batch-racing: the pulls in a round."] = None
    repeats: Repeats = None
    a: Annotated[float | None, "ucb-e: how much to explore."] = None
    pooled: Annotated[bool | None, "sequential-halving: rank on all pulls so far."] = None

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

    name_column: Annotated[list[str] | None, "The column of the arms' names. Can be repeated."] = (
        None
    )
    successes_column: Annotated[str | None, "The column of summed rewards."] = None
    pulls_column: Annotated[str | None, "The column of the numbers of pulls."] = None
    reward_column: Annotated[str | None, "The column of rewards, one to a pull."] = None
    user_column: Annotated[
        list[str] | None,
        "The column of users, each of whom is one pull; * if rows are independent.",
    ] = None
    where: Annotated[
        list[str] | None, "Keep only these rows; * keeps all. Can be repeated.", "COLUMN=VALUE"
    ] = None
    grades: Annotated[
        str | None, "The reward for each text in a cell, as C=1,I=0. N= reads N as blank."
    ] = None
    blank_is_zero: Annotated[bool, "Read blank cells as 0."] = False
    skip_blank: Annotated[bool, "Skip blank cells."] = False
    encoding: Annotated[str | None, "A text file's encoding, such as cp1251."] = None
    sheet: Annotated[str | None, "The sheet of a workbook that has several."] = None

    def keywords(self, arm_columns: str | None = None) -> dict[str, Any]:
        """Parse these options into the keywords of the same names, as `read_arms` takes them."""
        where: dict[str, list[str]] = {}
        for condition in self.where or ():
            column, equals, value = condition.partition("=")
            if not equals:
                raise ValueError(f"--where must look like metric=purchase, got {condition!r}")
            where.setdefault(column, []).append(value)
        return vars(self) | {
            "where": where,
            "arm_columns": None if arm_columns is None else next(csv.reader([arm_columns])),
            "grades": _rewards_of(self.grades, "--grades"),
            "user_column": "*" if self.user_column == ["*"] else self.user_column or None,
        }


@dataclass
class ArmsOptions(ResultColumns):
    """The options that say how to read or generate the arms that a command simulates."""

    mean_column: Annotated[str | None, "The column of means."] = None
    rating_columns: Annotated[
        str | None, "Columns of votes and their rewards, as bad=1,fair=2,good=3."
    ] = None
    sd: Annotated[float | None, "Makes the arms Gaussian, with this sd."] = None
    sd_column: Annotated[str | None, "The column of Gaussian arms' sds."] = None
    wide: Wide = False
    arm_columns: ArmColumns = None
    running_totals: Annotated[bool, "Each row is an arm's total so far."] = False
    paired: Annotated[bool, "Arms were scored on the same items."] = False
    item_column: ItemColumn = None
    repeats: Repeats = None
    bounds: Bounds = None
    redraw: Annotated[bool, "New means for each trial."] = False

    def load(self, arms: str, k: int, seed: int) -> Arms:
        """Read the arms from the file `arms`, or generate them for a name such as "uniform:100"."""
        keywords = self.keywords(self.arm_columns)
        keywords["rating_columns"] = _rewards_of(self.rating_columns, "--rating-columns")
        redraw, sd = keywords.pop("redraw"), keywords.pop("sd")
        if (self.repeats or "")[:1].isdecimal():  # A number is batch-racing's parameter.
            del keywords["repeats"]
        family, colon, n = arms.partition(":")
        is_a_family = family in synthetic.FAMILIES or re.fullmatch(r"\w\w+:\d+", arms)
        if is_a_family and not Path(arms).exists():
            if not colon or any(value or value == "" for value in keywords.values()):
                raise ValueError(f"{family} takes a size, as in {family}:2000, and has no columns")
            return by_name(family, _count(n), k=k, seed=seed, redraw=redraw, sd=sd)
        if redraw:
            raise ValueError("--redraw is for uniform:N and normal:N; a file's means are fixed")
        return read_arms(arms, sd=sd, **keywords)


def _rewards_of(text: str | None, option: str) -> dict[str, float | None] | None:
    if text is None:
        return None
    try:
        pairs = (pair.rsplit("=", 1) for pair in text.split(","))
        return {name.strip(): float(reward) if reward else None for name, reward in pairs}
    except ValueError:
        raise ValueError(f"{option} must look like bad=1,good=2, got {text!r}") from None


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    """Return a command's parameter, with a Typer option in place of any plain text of help."""
    kind, about, *words = get_args(parameter.annotation)
    if isinstance(about, str):
        flags = [word for word in words if word.startswith("-")]
        about = Option(*flags or [f"--{parameter.name.replace('_', '-')}"], help=about)
        about.metavar = next(filter(str.isupper, words), None)
        if kind in (int, int | None):
            about.parser, about.metavar = _count, "N"
    return parameter.replace(annotation=Annotated[kind, about], kind=parameter.KEYWORD_ONLY)


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command for Typer. Each field of a dataclass parameter becomes an option too."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {}
    flat: dict[str, inspect.Parameter] = {}  # Groups may share a parameter.
    for name, parameter in parameters.items():
        members = [parameter]
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            members = [*inspect.signature(groups[name]).parameters.values()]
        flat |= {member.name: _for_typer(member) for member in members}

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field: given[field] for field in group.__dataclass_fields__})
        command(**{name: given[name] for name in parameters})

    gathered.__signature__ = inspect.Signature([*flat.values()])  # type: ignore[attr-defined]
    gathered.__annotations__ = {name: parameter.annotation for name, parameter in flat.items()}
    return gathered
