"""The dashboard's figures, and its command from end to end."""

import os
import subprocess
import sys

import pytest

from benchmarks import dashboard, report
from benchmarks.dashboard_page import Measured, change, exponent, page

SIZES = [100, 1000, 10_000]


def measured(name, pulls=1.0, times=(1, 1, 1), algorithms=("racing",)):
    curves = {
        "pulls": {n: pulls * n**1.25 for n in SIZES},
        "rounds": dict.fromkeys(SIZES, 3.0),
        "seconds_a_trial": {n: 1e-7 * n * factor for n, factor in zip(SIZES, times, strict=True)},
        "times_numpy": dict.fromkeys(SIZES, 12.0),
    }
    by_algorithm = {figure: dict.fromkeys(algorithms, curve) for figure, curve in curves.items()}
    return Measured(name, "<b>A subject</b>", "a processor", by_algorithm)


def test_the_exponent_of_a_power_law():
    assert exponent(measured("a", pulls=7).curves["pulls"]["racing"]) == pytest.approx(1.25)


@pytest.mark.parametrize(
    ("after", "row"),
    [
        ({}, ["+0.0%", "+0%", "+0% to +0%", "none seen"]),
        ({"times": (8, 1, 1)}, ["+0.0%", "+100%", "+0% to +700%", "none seen"]),
        ({"times": (2, 2, 2)}, ["+0.0%", "+100%", "+100% to +100%", "slower"]),
        (
            {"pulls": 0.9, "times": [0.5] * 3},
            ["-10.0%", "-50%", "-50% to -50%", "pulls differ, faster"],
        ),
    ],
)
def test_a_change_in_time_is_marked_only_if_every_size_shows_it(after, row):
    assert change("racing", measured("a"), measured("b", **after)) == row


def test_the_page_has_each_change_and_keeps_a_subject_as_text():
    text = page(
        [measured("a"), measured("b"), measured("c", algorithms=["racing", "me-as"])]
    ).decode()
    assert text.index("From b to c") < text.index("<td>new</td>") < text.index("From a to b")
    assert "&lt;b&gt;A subject" in text


def run(*words, **variables):
    command = [sys.executable, "-m", "benchmarks.dashboard", *words]
    options = {"cwd": dashboard.ROOT, "env": os.environ | variables}
    return subprocess.run(command, **options, capture_output=True, text=True, check=False)


def test_the_command_makes_a_page_and_leaves_the_home_folder_alone(tmp_path):
    (home := tmp_path / "home").mkdir()
    words = ["--commits", "1", "--sizes", "100", "300", "--algorithms", "racing", "me-as", "--out"]
    done = run(*words, tmp_path / "page.html", HOME=str(home))
    assert done.returncode == 0, done.stderr
    text = (tmp_path / "page.html").read_text("utf-8")
    assert [text.count(f"<td>{name}</td>") for name in ("racing", "me-as")] == [4, 3]
    assert "n = 300" in text
    assert [*home.iterdir()] == []


@pytest.mark.parametrize("words", ["--sizes 100", "--commits no-such", "--commits 0", "--out ."])
def test_a_bad_option_is_named(words):
    done = run(*words.split())
    assert (done.returncode, f"error: {words.split()[0]}" in done.stderr) == (2, True)


def test_each_table_has_one_place():
    text = "".join(it.read_text("utf-8") for it in report.PAGES)
    assert {text.count(f"<!-- {name} -->") for name in report.TABLES} == {1}
    assert text.count("<!-- end -->") == len(report.TABLES)
