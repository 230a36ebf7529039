import pytest

from fastbandit.reporting.text import printable, rounded, shielded


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-x", "@a", "\t=1", " =1", "007", "1e5", "3/4", "TRUE", "'a"]
)
def test_what_a_spreadsheet_would_change_is_shielded(text):
    assert shielded(text) == "'" + text


@pytest.mark.parametrize("text", ["Zoë", "a=1", "39", "0", ""])
def test_other_text_is_left_alone(text):
    assert shielded(text) == text


def test_text_cannot_steer_a_terminal():
    assert printable("é\x1b[2J\n\u202e") == r"é\x1b[2J\n\u202e"


def test_counts_are_rounded_as_people_say_them():
    counts = [2.5, 12_345, 999_999, 4.567e9, 1e18]
    assert [*map(rounded, counts)] == ["2.5", "12,300", "1 million", "4.57 billion", "1e+18"]
