"""Every `python`, `sh` and `toml` example in the README and the manual runs, page by page."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from fastbandit.study.spec import read_spec
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(page):
    return re.findall(r"^```(python|sh|toml)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_its_examples_run(page, cli):
    shutil.copytree(ROOT / "examples", "examples")
    names = {"__name__": __name__}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "toml":
            Path("study.toml").write_text(code, "utf-8")
            assert read_spec(Path("study.toml")).cells
        else:
            for command in re.findall(r"(?:^|&& )fastbandit (.*)", code.replace("\\\n", ""), re.M):
                if not command.startswith("reproduce"):  # It has a test of its own.
                    cli(*shlex.split(command))


@each_page
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
