"""Settings for the site: `sphinx-build -W -c docs . build/site`, from the project's root.

The root is the source folder, so that a link works alike in the Markdown and on the site.
"""

from sphinx.application import Sphinx

import fastbandit

project, release = "fastbandit", fastbandit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "benchmarks/*.md"]
exclude_patterns = [".*", "build", "fastbandit", "tests"]
myst_heading_anchors = 3
smartquotes = False  # Or the two hyphens of a flag would become a dash.

default_role = "code"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"
autodoc_preserve_defaults = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"fastbandit {release}"
html_show_copyright = html_copy_source = False
html_extra_path = ["site/index.html"]
html_static_path, html_css_files = ["site/manual.css"], ["manual.css"]

FIRST_GUIDES = ["staged-trial", "fewest-pulls", "choosing-models", "online-tests", "own-algorithm"]
SIDEBAR = {
    "Guides": [f"docs/guides/{name}" for name in [*FIRST_GUIDES, "*"]],
    "Reference": [
        "docs/reference/simulating",
        "docs/reference/racing",
        "docs/reference/*",
        "docs/performance",
        "docs/glossary",
    ],
    "API": ["docs/api/*"],
    "Proofs": ["docs/proofs/*"],
    "The project": ["benchmarks/*", "docs/internals", "CHANGELOG"],
}


def add_sidebar(_app: Sphinx, page: str, source: list[str]) -> None:
    """Append the tables of contents here, as in the README they would show as code."""
    for caption, pages in SIDEBAR.items() if page == root_doc else ():
        lines = ["", "```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", *pages, "```"]
        source[0] += "\n".join(lines) + "\n"


def keep_first_line(
    _app: Sphinx, kind: str, _name: str, _member: object, _options: object, lines: list[str]
) -> None:
    """Open with an empty comment, or napoleon would take the words before a colon for a type."""
    if kind in {"attribute", "property"} and lines:
        lines[:0] = ["..", ""]


def setup(app: Sphinx) -> None:
    """Sphinx calls this."""
    app.connect("source-read", add_sidebar)
    app.connect("autodoc-process-docstring", keep_first_line, priority=400)
