"""A study as one HTML page, with no script and nothing to fetch."""

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from matplotlib.figure import Figure

from fastbandit.study.manifest import Manifest
from fastbandit.study.plots import AXIS_LABELS, FIGURES, ROUNDS_USED, Plots, Row
from fastbandit.study.table import summary_table

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(title: str, manifest: Manifest, rows: list[Row]) -> str:
    """The whole page."""
    style = files("fastbandit.study").joinpath("report.css").read_text(encoding="utf-8")
    table = summary_table(rows)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
<title>Study: {escape(title)}</title>
<style>{style}</style>
<main>
<h1>Study: {escape(title)}</h1>
{_overview(rows)}
{"".join(_plot_sections(Plots(rows)))}
<h2>Cells</h2>
{_table(table[0], table[1:], "cells")}
<h2>Guarantees</h2>
{_table(["algorithm", "guarantee"], {(r["algorithm"], r["guarantee"]): 0 for r in rows})}
<h2>Provenance</h2>
{_provenance(manifest)}
</main>
</html>
"""


def _overview(rows: list[Row]) -> str:
    done, planned = (sum(row[key] for row in rows) for key in ("trials", "trials_planned"))
    notes = [f"<p>{len(rows):,} cell(s), {done:,} trials.</p>"]
    if done < planned:
        notes.append(
            f'<p class="note">This study is partial: {done:,} of {planned:,} trials are done. '
            "Run it again to finish it.</p>"
        )
    if unfinished := sum(row["unfinished"] for row in rows):
        notes.append(
            f'<p class="note">{unfinished:,} trial(s) were stopped by the limit on pulls. They are '
            "graded on their best guess, which has no guarantee.</p>"
        )
    return "".join(notes)


def _plot_sections(plots: Plots) -> Iterable[str]:
    for family in plots.families():
        name = family or "All arms"
        yield f"<h2>{escape(name)}</h2>"
        pictures = []
        for x in plots.swept(family) or [""]:
            for y in FIGURES:
                what = f"{y.replace('_', ' ')}{f' against {AXIS_LABELS.get(x, x)}' if x else ''}"
                pictures.append(_picture(plots.figure(y, x or None, family), what, name))
        trade_off = plots.figure("pulls", ROUNDS_USED, family)
        what = f"pulls against rounds, at n = {plots.largest_n(family):,}"
        pictures.append(_picture(trade_off, what, name))
        yield f'<div class="plots">{"".join(pictures)}</div>'


def _picture(figure: Figure, what: str, family: str) -> str:
    figure.axes[0].set_title("")  # The section's heading says it.
    svg = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The table has such names in full.
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    caption = escape(what[0].upper() + what[1:])
    return (
        f"<figure><figcaption>{caption}</figcaption>"
        f'<img alt="{caption}, on {escape(family)}" src="{source}"></figure>'
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[object]], kind: str = "") -> str:
    def row_of(cells: Sequence[object], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>\n"

    body = "".join(row_of(row, "td") for row in rows)
    return (
        f'<div class="scroll" tabindex="0"><table class="{kind}">'
        f"<thead>{row_of(header, 'th')}</thead><tbody>{body}</tbody></table></div>"
    )


def _provenance(manifest: Manifest) -> str:
    streams = sorted({cell["stream_revision"] for cell in manifest.cells.values()})
    facts = [("seed", str(manifest.seed))]
    facts += [("random stream", f"revision {stream}") for stream in streams]
    for environment in manifest.environments:
        facts.append(
            ("run with", ", ".join(f"{key} {value}" for key, value in environment.items()))
        )
    revisions = {(cell["algorithm"], cell["revision"]): 0 for cell in manifest.cells.values()}
    facts += [(name, f"revision {revision}") for name, revision in revisions]
    facts += [(label, f"SHA-256 {digest}") for label, digest in manifest.instances.items()]
    specs = "".join(f"<h3>Study file</h3><pre>{escape(spec)}</pre>" for spec in manifest.specs)
    return _table(["item", "value"], facts) + specs
