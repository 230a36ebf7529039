"""One page on a real run, for someone who did not make it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastbandit.contract.guarantees import NO_GUARANTEE
from fastbandit.engine.evidence import GapTable, RunEvidence
from fastbandit.protocol.items import ENDLESS
from fastbandit.reporting import gap_display, pages
from fastbandit.reporting.pages import element


class RunFacts(NamedTuple):
    """How a run stands."""

    unfinished: str | None
    """Why it has not come to its own end, if it has not."""
    guarantee: str
    pulls: int
    rounds: int


def write_report(
    path: str | os.PathLike[str], evidence: RunEvidence, run: RunFacts, to: object
) -> Path:
    """Write the page, and return its path."""
    if Path(path).suffix.lower() not in {".html", ".htm"}:
        raise ValueError(
            f"a report is a web page, so its name must end in .html, got {str(path)!r}"
        )
    Path(path).write_bytes(
        pages.page("Result of the test", _parts(evidence, run, evidence.table(to)))
    )
    return Path(path)


def _parts(evidence: RunEvidence, run: RunFacts, table: GapTable) -> Iterator[str]:
    if run.unfinished:
        yield element("p", f"This test has not run to its end: {run.unfinished}.", "note")
    yield element("p", evidence.answer(), "answer")
    is_promised = run.guarantee != NO_GUARANTEE
    yield element("p", run.guarantee if is_promised else "No guarantee comes with this answer.")
    yield from _headline(table)

    n, shown = evidence.states.size, gap_display.ARMS_DRAWN
    yield element("h2", "By how much")
    caption = f"The gap in mean reward over {table.reference}"
    caption += f", for the first {shown} of {n:,} arms" * (n > shown)
    caption += ". Lower is better" * evidence.finder.observed.rewards.minimize
    yield gap_display.picture(table.columns, caption)
    yield element(
        "p", "A dot is an estimate, and a bar is its interval. " + " ".join(table.meaning)
    )
    header, *rows = gap_display.text_rows(table.columns)
    numeric = range(2, len(header))
    yield pages.table([header, *rows[:shown]], numeric)
    if n > shown:
        rest = pages.table([header, *rows[shown:]], numeric)
        yield f"<details>{element('summary', f'The other {n - shown:,} arms')}{rest}</details>"
    lift = "The lift is the gap over the reference's observed mean. " * ("lift" in header)
    yield element("p", f"{lift}An arm that is out dropped out after its last round.")

    yield element("h2", "What it took")
    yield element("p", _cost(evidence, run))


def _headline(table: GapTable) -> Iterator[str]:
    """The first arm against the reference or, if it is the reference, the next."""
    columns = table.columns
    decimals = gap_display.decimals_for(columns)
    for at in np.flatnonzero(columns["upper"] > columns["lower"])[:1].tolist():
        ends = [float(columns[name][at]) for name in ("gap", "lower", "upper")]
        if not np.isnan(ends[0]):
            gap, lower, upper = (gap_display.signed(it, decimals) for it in ends)
            lift = gap_display.lift_of(ends, columns["base"][at]) if "base" in columns else ""
            yield element(
                "p",
                f"The gap of {columns['name'][at]} over {table.reference} is {gap}, and lies "
                f"between {lower} and {upper}." + f" That is a lift of {lift}." * bool(lift),
            )


def _cost(evidence: RunEvidence, run: RunFacts) -> str:
    observed = evidence.finder.observed
    taken = f"It took {run.pulls:,} pulls in {run.rounds:,} round(s)."
    if (items := observed.rewards.items) and items != ENDLESS:
        whole, other = observed.n * int(items), f"To score every arm on all {items:,} items"
    else:
        whole = observed.n * int(observed.pulls.max())
        other = "To pull every arm as often as the one that was pulled most"
    if whole <= run.pulls:
        return taken
    return f"{taken} {other} would take {whole:,}, so {1 - run.pulls / whole:.1%} were saved."
