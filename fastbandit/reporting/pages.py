"""Builds HTML pages that have no scripts and work offline. Text given to it is escaped."""

import html
from collections.abc import Collection, Iterable, Sequence
from importlib.resources import files

from fastbandit.reporting.text import printable

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def escaped(text: object) -> str:
    """Any value as HTML text, with markup and control characters escaped."""
    return html.escape(printable(str(text)))


def element(tag: str, text: object, kind: str = "") -> str:
    """An HTML element that holds escaped text. `kind` is its CSS class, if any."""
    return f"<{tag}{f' class={kind}' if kind else ''}>{escaped(text)}</{tag}>"


def paragraph(*sentences: str) -> str:
    """An HTML paragraph of these sentences."""
    return element("p", " ".join(sentences))


def note(text: str) -> str:
    """An HTML paragraph that stands out, for a warning."""
    return element("p", text, "note")


def bullets(lines: Iterable[str]) -> str:
    """An HTML bulleted list of these lines of text."""
    return f"<ul>{''.join(element('li', line) for line in lines)}</ul>"


def table(
    rows: Sequence[Sequence[object]], numeric: Collection[int] = (), marked: Collection[int] = ()
) -> str:
    """An HTML table whose first row is its header. A later row of one cell is a subheading.

    The columns numbered in `numeric` align to the right, and the rows in `marked` are tinted.
    """
    lines = []
    for at, row in enumerate(rows):
        if len(row) == 1 < len(rows[0]):
            lines.append(f"<tr class=group><th colspan={len(rows[0])}>{escaped(row[0])}</th></tr>")
            continue
        cells = (
            element("td" if at else "th", cell, "number" if column in numeric else "")
            for column, cell in enumerate(row)
        )
        lines.append(f"<tr{' class=marked' if at in marked else ''}>{''.join(cells)}</tr>\n")
    body = f"<thead>{lines[0]}</thead><tbody>{''.join(lines[1:])}</tbody>"
    return f"<div class=scroll tabindex=0><table>{body}</table></div>"


def page(title: str, parts: Iterable[str]) -> bytes:
    """A whole HTML page as UTF-8, with a title, the style sheet and these pieces of HTML."""
    style = files("fastbandit.reporting").joinpath("page.css").read_text(encoding="utf-8")
    body = "\n".join(parts)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
{element("title", title)}
<style>{style}</style>
<main>
{element("h1", title)}
{body}
</main>
</html>
""".encode()
