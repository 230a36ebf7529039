"""Formats a study's summary as a table: for a CSV file, for a terminal or a page, and for LaTeX."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from fastbandit.reporting.text import duration, power_of_ten, printable, rounded, settings_text
from fastbandit.study.analysis.summary import QUESTION, Record, Rows, checkpoints_text, is_number


def flattened(rows: Sequence[Record]) -> list[Record]:
    """Summary rows without nested values, for CSV: each parameter and attribute gets a column."""
    names = {
        group: dict.fromkeys(name for row in rows for name in row[f"{group}s"] if name != "k")
        for group in ("parameter", "attribute")
    }
    flat = []
    for row in rows:
        record: Record = {}
        for key, value in row.items():
            if (group := key.removesuffix("s")) in names:
                for name in names[group]:
                    item = value.get(name)
                    text = json.dumps(item) if isinstance(item, list | dict) else item
                    record[f"{group}_{name}" if name in row or name in record else name] = text
            elif key == "error_interval":
                record["error_low"], record["error_high"] = value or (None, None)
            elif not key.endswith("_at"):  # Those are lists, with a value for each checkpoint.
                record[key] = checkpoints_text(value) if key == "checkpoints" else value
        flat.append(record)
    return flat


def summary_table(rows: Sequence[Record]) -> tuple[list[list[str]], range]:
    """A study's summary as rows of text under a header, and the indices of its numeric columns."""
    figures: dict[str, Callable[[Record], str]] = {
        "mean pulls": lambda row: rounded(row["pulls_mean"]),
        "± s.e.": lambda row: rounded(float(f"{row['pulls_se'] or 0:.2g}")),
        "over bound": lambda row: rounded(row["bound_ratio"]) if row["bound_ratio"] else "",
        "mean rounds": lambda row: rounded(row["rounds_mean"]),
        "error rate (95% CI)": lambda row: "{:.2g} ({:.2g} to {:.2g})".format(
            row["error_rate"], *row["error_interval"]
        ),
    }
    if any(row["k"] != 1 for row in rows):  # Only then can an answer be partly right.
        figures["opportunity cost"] = lambda row: _if_stored(row["opportunity_cost_mean"])
        figures["precision"] = lambda row: _if_stored(row["precision_mean"])
    figures["time a trial"] = lambda row: duration(row["seconds_per_trial"])
    table = [["algorithm", "parameters", "arms", "trials", *figures]]
    for row in rows:
        given = settings_text(row["parameters"])
        trials, planned = row["trials"], row["trials_planned"]
        count = f"{trials:,}" + f" of {planned:,}" * (trials < planned)
        count += f" ({row['unfinished']:,} unfinished)" * bool(row["unfinished"])
        cells = [figure(row) if trials else "" for figure in figures.values()]
        table.append([row["algorithm"], " ".join(given), row["instance"], count, *cells])
    return table, range(3, len(table[0]))


def _if_stored(figure: float | None) -> str:
    return "not stored" if figure is None else f"{figure:.3g}"


_HEADINGS = {"instance": "Arms", "delta": r"$\delta$", "epsilon": r"$\varepsilon$", "k": "$k$"}
_SPECIAL = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}",
    **{character: "\\" + character for character in "&%$#_{}"},
}  # fmt: skip
_PLAIN_BELOW = 1e7
_GREEK_NAME = re.compile(r"GREEK (SMALL|CAPITAL) LETTER (?:FINAL )?(\w+)")
_GREEK = {"epsilon": r"\varepsilon", "lamda": r"\lambda", "Lamda": r"\Lambda", "omicron": "o"}
# LaTeX has no commands for the Greek capitals that look like Latin ones.
_LIKE_LATIN = dict(zip("αβεζηικμνορτχ".upper(), "ABEZHIKMNOPTX", strict=True))


def _escaped_character(character: str) -> str:
    letter = unicodedata.normalize("NFKD", character)[0]  # Without an accent, and micro as mu.
    if letter in _LIKE_LATIN:
        return rf"$\mathrm{{{_LIKE_LATIN[letter]}}}$"
    if greek := _GREEK_NAME.fullmatch(unicodedata.name(letter, "")):
        name = greek[2].lower() if greek[1] == "SMALL" else greek[2].title()
        return "$" + _GREEK.get(name, "\\" + name) + "$"
    return _SPECIAL.get(character, character)


def _escaped(value: object) -> str:
    return "".join(map(_escaped_character, printable(str(value))))


def _number(value: float, digits: int) -> str:
    """A number for LaTeX's math mode, to `digits` significant digits."""
    if value and not 1e-3 <= abs(value) < _PLAIN_BELOW:
        return power_of_ten(value, digits)
    return f"{float(f'{value:.{digits}g}'):,.10g}".replace(",", "{,}")


def _setting(value: Any) -> str:
    if is_number(value):
        return f"${_number(value, 7)}$"
    return "--" if value is None else _escaped(value)


def _pulls(row: Record) -> str:
    mean, error = row["pulls_mean"], row["pulls_se"]
    if mean < _PLAIN_BELOW:
        decimals = int(bool(error) and error < 1)
        spread = rf" \pm {error:,.{decimals}f}" if error else ""
        return f"${mean:,.{decimals}f}{spread}$".replace(",", "{,}")
    scale = 10 ** (power := math.floor(math.log10(mean)))
    shown = rf"({mean / scale:.3f} \pm {error / scale:.3f})" if error else f"{mean / scale:.3f}"
    return rf"${shown} \times 10^{{{power}}}$"


def _errors(row: Record) -> str:
    shown = row["error_rate"] or row["error_interval"][1]
    return f"${'' if row['errors'] else '< '}{_number(shown, 2)}$"


def latex_table(rows: Rows) -> str:
    """Summary rows as a booktabs `tabular`, grouped by arms and task, with only useful columns."""
    if not rows:
        raise ValueError("the study has no trials yet, so there is nothing to put in a table")
    groups = rows.varied(["instance", *QUESTION])
    figures: dict[str, Callable[[Record], str]] = {r"Mean pulls $\pm$ s.e.": _pulls}
    if any(row["bound_ratio"] for row in rows):
        figures["Pulls / bound"] = lambda row: (
            f"${row['bound_ratio']:,.1f}$".replace(",", "{,}") if row["bound_ratio"] else "--"
        )
    if rows.work_in_rounds():
        figures["Rounds"] = lambda row: f"${_number(row['rounds_mean'], 3)}$"
    figures["Error rate"] = _errors
    if rows.have_grades_of_several():
        figures["Opportunity cost"] = lambda row: f"${_number(row['opportunity_cost_mean'], 3)}$"
        figures["Precision"] = lambda row: f"${row['precision_mean']:.3f}$"
    if any(row["unfinished"] for row in rows):
        figures["Unfinished"] = lambda row: rf"${100 * row['unfinished'] / row['trials']:.3g}\%$"
    header = [_HEADINGS.get(name, _escaped(name)) for name in groups]
    columns, variants = "l" * (len(groups) + 1) + "r" * len(figures), rows.variants()
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines.append(" & ".join([*header, "Algorithm", *figures]) + r" \\")
    for on_arms in rows.by(["instance"]):
        blocks = on_arms.grouped(lambda row: tuple(_setting(row.settings.get(it)) for it in groups))
        for shared, block in blocks.items():
            lines.append(r"\midrule")
            for at, row in enumerate(block):
                cells = [*([""] * len(shared) if at else shared), _escaped(variants[row["cell"]])]
                cells += [figure(row) for figure in figures.values()]
                lines.append(" & ".join(cells) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
