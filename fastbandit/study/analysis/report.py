"""Writes a simulation study's findings, plots, tables and provenance as one HTML page."""

import math
from collections import Counter
from collections.abc import Iterator

from fastbandit.contract.guarantees import NO_GUARANTEE
from fastbandit.reporting import pages
from fastbandit.reporting.pages import element
from fastbandit.reporting.plots import literal, picture
from fastbandit.reporting.text import rounded
from fastbandit.study.analysis.plots import AXIS_LABELS, CHECKPOINT, FIGURES, Plots, swept
from fastbandit.study.analysis.summary import QUESTION, Row, Rows
from fastbandit.study.analysis.tables import summary_table
from fastbandit.study.storage.folder import Manifest

_FOR_SEVERAL_ARMS = "opportunity_cost", "precision"


def report_page(title: str, manifest: Manifest, rows: Rows) -> bytes:
    """A simulation study's whole report as HTML, from its manifest and its summary."""
    promises = dict.fromkeys((row["algorithm"], row["guarantee"]) for row in rows)
    return pages.page(f"Study: {title}", [
        *_what_was_found(rows),
        *_plot_sections(rows),
        element("h2", "Cells"), pages.table(*summary_table(rows)),
        element("h2", "Guarantees"), pages.table([("algorithm", "guarantee"), *promises]),
        element("h2", "Provenance"), *provenance(manifest),
    ])  # fmt: skip


def _question_of(row: Row) -> tuple[object, ...]:
    asked = (repr(row.settings.get(name) or None) for name in QUESTION)
    return row["instance"], row["minimize"], *asked


def _finding(sound: list[Row], names: dict[str, str]) -> tuple[str | None, list[str]]:
    """Compare algorithms at one task on one set of arms. `names` has each cell's name, by its id.

    Returns the winner, or None if the lead is within two standard errors, and a row for a table.
    """
    has_budget = "budget" in sound[0]["parameters"]
    figure, error = ("error_rate", "error_se") if has_budget else ("pulls_mean", "pulls_se")
    if has_budget and all(row["error_rate"] > 0.5 and not row["note"] for row in sound):
        figure, error = "opportunity_cost_mean", "opportunity_cost_se"
    first, *others = sorted(sound, key=lambda row: row[figure])

    def name(row: Row) -> str:
        unproved = row["guarantee"] == NO_GUARANTEE and not has_budget
        return names[row["cell"]] + (" (no guarantee)" if unproved else "")

    def result(row: Row) -> str:
        called = figure.removesuffix("_mean").replace("_", " ")
        return f"{called} {row[figure]:.2g}" if has_budget else f"{rounded(row[figure])} pulls"

    question = first.described(filter(first.settings.get, QUESTION))
    cells = [first["instance"], question, name(first), result(first)]
    if not others:
        return name(first), [*cells, ""]
    second = others[0]
    if second[figure] - first[figure] <= 2 * math.hypot(first[error] or 0, second[error] or 0):
        return None, [*cells, f"{name(second)}: too close to tell"]
    ratio = second[figure] / first[figure] if first[figure] else math.inf
    margin = result(second) if has_budget else f"{ratio:,.{2 if ratio < 2 else 1}f} times as many"
    return name(first), [*cells, f"{name(second)}: {margin}"]


def _headline(winners: list[str | None]) -> str:
    """One sentence on which algorithms did best. None stands for a comparison without a winner."""
    wins, close = Counter(filter(None, winners)).most_common(), winners.count(None)
    if not wins:
        return "The leaders were too close to tell apart."
    if len(wins) == 1 and not close:
        return f"{wins[0][0]} did best in every comparison."
    said = [f"{name} did best in {count}" for name, count in wins]
    said += [f"and the lead was too close to tell in {close}"] if close else []
    return f"Of {len(winners)} comparisons, {', '.join(said)}."


def _what_was_found(rows: Rows) -> Iterator[str]:
    done, planned = (sum(row[key] for row in rows) for key in ("trials", "trials_planned"))
    names, findings = rows.variants(), []
    for row in (broken := rows.having(lambda row: row.breaks_its_guarantee)):
        yield pages.note(
            f"{names[row['cell']]} broke its guarantee on {row['instance']}: with "
            f"δ={row['parameters']['delta']}, it was wrong in {row['error_rate']:.1%} of "
            f"{row['trials']:,} trials."
        )
    for rivals in rows.grouped(_question_of).values():
        sound = [row for row in rivals.played() if not row["unfinished"] and row not in broken]
        if len(rivals) > 1 and sound:
            findings.append(_finding(sound, names))
    if done < planned:
        yield pages.note(
            f"This study is partial: {done:,} of {planned:,} trials are done. Run it again to "
            "finish it."
        )
    said = [_headline([winner for winner, _ in findings])] if findings else []
    if not broken and any(row.promises_a_delta for row in rows.played()):
        said.append("No guarantee was seen to be broken.")
    yield pages.paragraph(*said, f"There are {len(rows):,} cell(s), with {done:,} trials.")
    if findings:
        header = "arms", "question", "best", "its result", "next best"
        yield pages.table([header, *(cells for _, cells in findings)])
        yield pages.paragraph(
            "The best is the cheapest in mean pulls. For a budget, it is the least often wrong or, "
            "where all are mostly wrong, the one with the lowest opportunity cost."
        )
    if unfinished := sum(row["unfinished"] for row in rows):
        yield pages.note(
            f"{unfinished:,} trial(s) were stopped by a limit. They are graded on their best "
            "guess, which has no guarantee, and their cells cannot count as the best."
        )
    yield from (pages.note(note) for note in {row["note"] for row in rows} if note)


def _shows_something(rows: Rows, y: str) -> bool:
    if y == "rounds" and not rows.work_in_rounds():
        return False  # With a round for each pull, the rounds only repeat the pulls.
    if y == "pulls" and all("budget" in row["parameters"] for row in rows):
        return False  # The pulls only repeat the budget.
    if y in {"correct_rate", "regret"}:
        return False  # These two add little to the error rate.
    if y in _FOR_SEVERAL_ARMS and not rows.have_grades_of_several():
        return False
    return len({row[FIGURES[y][0]] for row in rows}) > 1


def _changes_pulls(rows: Rows, setting: str) -> bool:
    """Whether varying this setting changes some algorithm's mean pulls on the same arms."""
    if setting == "k":
        return True  # k can change the arms themselves, as it does for a segment.
    having = rows.having(lambda row: row["parameters"].get(setting) is not None)
    alike = having.by(["algorithm", "instance"])
    return not having or any(_shows_something(group, "pulls") for group in alike)


def _plots_worth_showing(rows: Rows) -> Iterator[tuple[str, str, str]]:
    """Yield (y statistic, x setting, caption's end) for each plot that a study's report needs."""
    x, *others = swept(rows) or [""]
    others = [setting for setting in others if _changes_pulls(rows, setting)]
    shown = [y for y in FIGURES if _shows_something(rows, y)]
    for y in shown:
        for setting in [x, *others] if y == "pulls" else [x]:
            yield y, setting, setting and f" against {AXIS_LABELS.get(setting, setting)}"
    if any(row["checkpoints"] for row in rows):
        for y in ("error_rate", "regret", *_FOR_SEVERAL_ARMS * rows.have_grades_of_several()):
            yield y, CHECKPOINT, " against pulls"
    if "rounds" in shown and "pulls" in shown and len({row["algorithm"] for row in rows}) > 1:
        yield "pulls", "rounds_mean", f" against rounds, at n = {max(row['n'] for row in rows):,}"


def _plot_sections(everything: Rows) -> Iterator[str]:
    for family, rows in everything.played().grouped(lambda row: row["family"]).items():
        pictures = ""
        for y, x, against in _plots_worth_showing(rows):
            figure = Plots(everything).figure(y, x or None, {"family": family})
            for axes in figure.axes:  # The section's heading already names the family.
                title = axes.get_title().removeprefix(literal(family)).lstrip(", ")
                axes.set_title(title, fontsize="medium")
            pictures += picture(figure, y.replace("_", " ").capitalize() + against)
        if pictures:
            yield element("h2", family or "All arms")
            yield f"<div class=plots>{pictures}</div>"


def provenance(manifest: Manifest) -> Iterator[str]:
    """HTML that lists what is needed to repeat a study: seed, versions, digests and study files."""
    makers = [maker for cell in manifest.cells.values() for maker in cell["makers"]]
    streams = sorted({maker["stream_revision"] for maker in makers})
    items = [("item", "value"), ("seed", str(manifest.seed))]
    items += [("random stream", f"revision {stream}") for stream in streams]
    for environment in manifest.environments:
        items.append(("run with", ", ".join(map(" ".join, environment.items()))))
    revisions = {(cell["algorithm"], cell["revision"]): 0 for cell in manifest.cells.values()}
    items += [(name, f"revision {revision}") for name, revision in revisions]
    items += [(label, f"SHA-256 {digest}") for label, digest in manifest.instances.items()]
    yield pages.table(items)
    for spec in manifest.specs:
        lines = "\n".join(pages.escaped(line.expandtabs()) for line in spec.splitlines())
        yield f"<h3>Study file</h3><pre>{lines}</pre>"
