"""What a study has found: the best algorithm for each question, and any broken guarantee."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from fastbandit.algorithms.base import NO_GUARANTEE
from fastbandit.engine.results import error_interval
from fastbandit.reporting.text import rounded
from fastbandit.study.summary import Row, is_number, parameter_names, settings_of, varied

QUESTION = "k", "epsilon", "delta", "budget", "max_pulls", "max_rounds"
"""Algorithms can be compared where these agree."""

SYMBOLS = {"epsilon": "ε", "delta": "δ"}

_NAMED = {"algorithm", "instance", "family", "kind"}  # Their values speak for themselves.
_FALSE_ALARM = 0.001  # For each cell, of which a study may have hundreds.


def grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> dict[Any, list[Row]]:
    """The rows for each key, in the order in which the keys first come."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def described(row: Row, names: Iterable[str]) -> list[str]:
    """Those of these settings that a row has, as text."""
    own = settings_of(row)
    return [
        str(own[name]) if name in _NAMED else f"{SYMBOLS.get(name, name)}={own[name]}"
        for name in names
        if own.get(name) is not None
    ]  # fmt: skip


def variant_of(row: Row, rows: list[Row]) -> str:
    """An algorithm's name, with the parameters that tell it from its other cells for a question."""
    same = [own for own in rows if own["algorithm"] == row["algorithm"]]
    names = [name for name in varied(same, parameter_names(same)) if name not in QUESTION]
    return ", ".join(described(row, ["algorithm", *names]))


def breaks_its_guarantee(row: Row) -> bool:
    """Whether the finished trials alone were wrong far too often for the delta that it promises."""
    delta, errors = row["parameters"].get("delta"), row["errors"] - row["unfinished"]
    if row["guarantee"] == NO_GUARANTEE or not is_number(delta) or errors <= 0:
        return False
    return bool(error_interval(errors, row["trials"], 2 * _FALSE_ALARM)[0] > delta)


def broken_guarantees(rows: list[Row]) -> list[str]:
    """A sentence for each."""
    return [
        f"{variant_of(row, rows)} broke its guarantee on {row['instance']}: it was wrong in "
        f"{row['error_rate']:.1%} of {row['trials']:,} trials, with δ={row['parameters']['delta']}."
        for row in filter(breaks_its_guarantee, rows)
    ]


def _question_of(row: Row) -> tuple[Any, ...]:
    own = settings_of(row)
    return row["instance"], row["minimize"], *(repr(own.get(name) or None) for name in QUESTION)


def winners(rows: list[Row]) -> list[list[str]]:
    """A header, and a line for each question that several algorithms have answered."""
    table = [["arms", "question", "best", "its result", "next best"]]
    for rivals in grouped(rows, _question_of).values():
        has_budget = "budget" in rivals[0]["parameters"]
        figure = "error_rate" if has_budget else "pulls_mean"
        sound = [
            row
            for row in rivals
            if row["trials"] and not (row["unfinished"] or breaks_its_guarantee(row))
        ]
        if len(rivals) < 2 or not sound:
            continue
        first, *others = sorted(sound, key=lambda row, figure=figure: row[figure])  # type: ignore[misc]

        def name(row: Row, has_budget: bool = has_budget) -> str:
            unproved = row["guarantee"] == NO_GUARANTEE and not has_budget
            return variant_of(row, rows) + " (no guarantee)" * unproved

        result = (
            f"error rate {first['error_rate']:.2g}"
            if has_budget
            else f"{rounded(first['pulls_mean'])} pulls"
        )
        runner_up = ""
        if others:
            second, error = others[0], "error_se" if has_budget else "pulls_se"
            clear = second[figure] - first[figure] > 2 * math.hypot(
                first[error] or 0, second[error] or 0
            )
            ratio = second[figure] / first[figure] if first[figure] else math.inf
            margin = (
                f"error rate {second[figure]:.2g}"
                if has_budget
                else f"{ratio:,.{2 if ratio < 2 else 1}f} times as many"
            )
            runner_up = f"{name(second)}: {margin if clear else 'too close to tell'}"
        question = described(first, [own for own in QUESTION if settings_of(first).get(own)])
        table.append([first["instance"], ", ".join(question), name(first), result, runner_up])
    return table


def headline(table: list[list[str]]) -> str:
    """The table of winners in a sentence."""
    wins = Counter(line[2] for line in table[1:]).most_common()
    if len(wins) == 1:
        return f"{wins[0][0]} did best in every comparison."
    return (
        f"Of {len(table) - 1} comparisons, "
        + ", ".join(f"{name} did best in {count}" for name, count in wins)
        + "."
    )
