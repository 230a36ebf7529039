"""Writes the HTML page that explains a real run's answer to someone who did not make the run."""

from collections.abc import Iterator

import numpy as np

from fastbandit.contract.guarantees import NO_GUARANTEE
from fastbandit.contract.questions import Line
from fastbandit.engine.evidence import GapTable, RunEvidence, failure_sentence
from fastbandit.protocol.items import ENDLESS
from fastbandit.reporting import gap_display, pages
from fastbandit.reporting.pages import element, paragraph

_WORDS = (
    "On this page, an arm is one of the options compared. A pull tries an arm once, and its reward "
    "is the outcome. A gap is an arm's mean reward minus {}, so a negative gap is a lower mean."
)
_ON_MEANS = (
    "A mean is the one observed in all of an arm's pulls, so two means need not differ by exactly "
    "their gap. A chosen arm tends to look better than it is."
)
_ON_THE_OTHERS = (
    "An arm that is not chosen was not pulled after its last round. It need not be worse than a "
    "chosen arm: its confidence interval shows how good it could be."
)
_WHAT_TO_QUOTE = (
    " Quote that figure for an interval, and the guarantee's figure for the answer itself."
)


def report_page(
    evidence: RunEvidence, to: object, unfinished: str | None, pulls: int, rounds: int
) -> bytes:
    """A run's HTML report, with each arm compared with the arm `to`.

    `unfinished` says why the run has not finished, such as "it met a limit", if it has not.
    """
    parts = [pages.note(f"This test has not run to its end: {unfinished}.")] if unfinished else []
    parts += _findings(evidence, evidence.table(to))
    parts += [element("h2", "What it took"), paragraph(_cost(evidence, pulls, rounds))]
    return pages.page("Result of the test", parts)


def _findings(evidence: RunEvidence, table: GapTable) -> Iterator[str]:
    yield element("p", evidence.answer(), "answer")
    subtracted = "that of " * (table.reference_arm is not None) + table.reference
    yield element("p", _WORDS.format(subtracted), "words")
    if has_guarantee := evidence.guarantee != NO_GUARANTEE:
        yield paragraph(f"Guarantee: {evidence.guarantee}")
    else:
        failures = failure_sentence(evidence.failed, evidence.names)
        yield paragraph(f"No guarantee comes with this answer.{failures}")
    yield from _main_gap(evidence, table)

    n, shown = evidence.states.size, gap_display.ARMS_DRAWN
    yield element("h2", "By how much")
    caption = f"Each arm's mean reward minus {subtracted}"
    caption += f", for the first {shown} of {n:,} arms" * (n > shown)
    caption += ". Lower is better" * evidence.finder.observed.rewards.minimize
    is_out = table.columns["state"] == "out"
    columns = table.columns | {"state": np.where(is_out, "not chosen", table.columns["state"])}
    yield gap_display.picture(columns, caption)
    confidence, *notes = table.meaning
    confidence += _WHAT_TO_QUOTE * (has_guarantee and not evidence.withheld)
    yield paragraph("A dot is a gap's estimate, and a bar is its confidence interval.", confidence)
    header, *rows = gap_display.text_rows(columns)
    numeric = range(2, len(header))
    yield pages.table([header, *rows[:shown]], numeric)
    if n > shown:
        rest = pages.table([header, *rows[shown:]], numeric)
        yield f"<details>{element('summary', f'The other {n - shown:,} arms')}{rest}</details>"
    yield pages.bullets([*notes, _ON_MEANS, *[_ON_THE_OTHERS] * bool(is_out.any())])


def _main_gap(evidence: RunEvidence, table: GapTable) -> Iterator[str]:
    """A report's paragraph on how the baseline arm compares with its strongest competitor."""
    columns, is_chosen = table.columns, np.isin(table.arms, evidence.chosen)
    has_gap = (table.arms != table.reference_arm) & ~np.isnan(columns["gap"] + columns["lower"])
    has_line = isinstance(evidence.finder.question, Line)
    of_rival = table.reference_arm in evidence.chosen and not has_line
    for at in np.flatnonzero(has_gap & ~(is_chosen & of_rival))[:1].tolist():
        decimals, name = gap_display.decimals_for(columns), evidence.name_of(table.arms[at])
        gap, lower, upper = (columns[column][at] for column in ("gap", "lower", "upper"))
        subject = f"The nearest rival, {name}," if of_rival else name
        text = (
            f"{subject} is an estimated {abs(gap):,.{decimals}f} {'below' if gap < 0 else 'above'} "
            f"{table.reference} in mean reward (confidence interval for the gap: "
            f"{gap_display.interval_in_words(lower, upper, decimals)})."
        )
        if lift := gap_display.lift_in_words(columns["lift"][at]) if "lift" in columns else "":
            text += f" That is a lift of {lift}."
        if has_line and is_chosen[at] and 0 in table.cut_ends and 0 in (lower, upper):
            text += " The interval reaches 0, but the guarantee excludes a gap of 0 itself."
        yield paragraph(text)


def _cost(evidence: RunEvidence, pulls: int, rounds: int) -> str:
    observed = evidence.finder.observed
    taken = f"It took {pulls:,} pulls in {rounds:,} round{'s' * (rounds != 1)}."
    if (items := observed.rewards.items) and items != ENDLESS:
        whole, other = observed.n * int(items), f"To score every arm on all {items:,} items"
    elif observed.last_rounds.min() == observed.last_rounds.max():
        return taken  # No arm left early.
    else:
        whole = observed.n * int(observed.pulls.max())
        other = "To pull every arm as often as the one that was pulled most"
    if whole <= pulls:
        return taken
    return f"{taken} {other} would take {whole:,}, so {1 - pulls / whole:.1%} were saved."
