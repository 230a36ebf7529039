from itertools import pairwise

import pytest

from fastbandit.reporting.plots import Axis, Panel, Series, draw


def x_labels(x, log):
    panel = Panel("", [Series("a", 0, x, range(len(x)))])
    figure = draw([panel], Axis("pulls", log=log), Axis("errors"))
    figure.draw_without_rendering()
    (axes,) = figure.axes
    low, high = axes.get_xlim()
    return [label for label in axes.get_xticklabels() if low <= label.get_position()[0] <= high]


@pytest.mark.parametrize(
    ("x", "log"),
    [([100, 200, 400, 800, 1600], False), ([1000, 1100, 10_000], True), ([1, 2, 5000], False)],
)
def test_labels_of_close_values_do_not_overlap(x, log):
    boxes = [label.get_window_extent() for label in x_labels(x, log)]
    assert len(boxes) > 1
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))


def test_values_that_have_room_are_the_labels():
    labels = x_labels([150, 600, 2400], log=True)
    assert [label.get_text() for label in labels] == ["150", "600", "2,400"]


def test_the_legend_names_each_series_once_whatever_its_name_starts_with():
    panel = Panel("", [Series("_mine", 0, [1], [1]), Series("$a$", 1, [1], [2])])
    (legend,) = draw([panel, panel], Axis("pulls"), Axis("errors")).legends
    assert [text.get_text().strip() for text in legend.get_texts()] == ["_mine", r"\$a\$"]
