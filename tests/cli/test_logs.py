"""A user's own files are counted once, or the command says why it cannot tell."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import ROOT

RNG = np.random.default_rng(0)
LOG = [f"{'ab'[arm]},{reward}" for arm, reward in RNG.integers(2, size=(90, 2))]
TIMED = [f"{row},12:{at // 60:02}:{at % 60:02}" for at, row in enumerate(LOG)]


@pytest.fixture
def tell(cli):
    Path("names.txt").write_text("a\nb\n")
    cli("experiment create e.db --arms names.txt --algorithm sequential-halving --budget 9000")

    def tell(header, rows, flags="", end="\n", status=0):
        Path("log.csv").write_text("\n".join([header, *rows]) + end)
        tell.printed = cli(f"experiment tell e.db log.csv {flags}", status=status)
        return json.loads(cli("experiment status e.db --json").out)["pulls"]

    return tell


def test_a_blank_column_gets_its_first_value(tell):
    assert tell("arm,reward,note", [f"{row}," for row in LOG[:5]]) == 5
    assert tell("arm,reward,note", [f"{LOG[0]},checked", *LOG[1:5], f"{LOG[5]},odd"]) == 6


@pytest.mark.parametrize(("cut", "first"), [("b,4,10", 110), ("b,4,100", 200)])
def test_a_last_line_that_was_half_written(tell, cut, first):
    assert tell("arm,clicks,views,day", ["a,3,100,1", cut], end="") == first
    with pytest.warns(UserWarning, match="half written") if first == 110 else nullcontext():
        assert tell("arm,clicks,views,day", ["a,3,100,1", "b,4,100,1", "a,1,50,2"]) == 250


def test_a_half_written_line_in_a_closed_round_does_not_leak(tell, cli):
    tell("arm,clicks,views", ["a,3,100", "b,4,10"], end="")
    cli("experiment advance e.db --force")
    with pytest.warns(UserWarning, match="round 1, which is closed"):
        assert tell("arm,clicks,views", ["a,3,100", "b,4,100"]) == 110


def test_new_rows_come_first(tell):
    assert [tell("arm,reward", LOG[start:]) for start in (60, 50, 60, 0)] == [30, 40, 40, 90]


def test_too_few_rows_to_be_sure_get_a_message(tell):
    tell("arm,reward", ["a,1", "b,0"])
    assert tell("arm,reward", ["b,1", "a,1", "b,0"], status=2) == 2
    assert "--new-rows" in tell.printed.err
    assert tell("arm,reward", ["b,1", "a,1", "b,0"], "--running-totals") == 3


def test_rows_with_times_are_known_in_any_order_and_any_window(tell):
    assert tell("arm,reward,time", TIMED[:40]) == 40
    assert tell("arm,reward,time", sorted(TIMED[:50])) == 50
    assert tell("arm,reward,time", TIMED[45:70]) == 70


def test_one_name_for_each_days_new_rows(tell):
    assert [tell("arm,reward", LOG[start : start + 30]) for start in (0, 30, 60)] == [30, 60, 90]
    assert tell("arm,reward", [*LOG, "a,0"]) == 91  # The days, joined.
    days = [["a,3,100", "b,9,100"], ["a,5,100", "b,2,100"], ["a,7,120", "b,9,130"]]
    assert [tell("arm,clicks,views", day) for day in days] == [291, 491, 741]
    assert "a      120    7" in tell.printed.out


def test_running_totals(tell):
    header = "arm,clicks,views"
    assert tell(header, ["a,3,100", "a,7,200"], status=2) == 0
    assert tell(header, ["a,3,100"]) == 100
    assert tell(header, ["a,7,200"], status=2) == 100
    assert "--running-totals" in tell.printed.err
    for _ in range(2):
        assert tell(header, ["a,7,200", "b,1,20", "b,2,50"], "--running-totals") == 250
    assert tell(header, ["a,1,150"], "--running-totals", status=2) == 250
    assert tell(header, ["a,1,10"], status=2) == 250
    assert tell(header, ["a,1,10"], "--new-rows") == 260


def test_rows_that_merely_could_be_totals_are_counted_with_a_warning(tell):
    tell("arm,clicks,views", ["a,3,100"])
    with pytest.warns(UserWarning, match="could hold running totals"):
        assert tell("arm,clicks,views", ["a,5,110"]) == 210


def test_blank_clicks_do_not_drop_their_row(tell):
    assert tell("arm,clicks,views", ["a,,100", "b,2,50"], status=2) == 0
    assert "--blank-is-zero" in tell.printed.err
    assert tell("arm,clicks,views", ["a,,100", "b,2,50"], "--blank-is-zero") == 150


def test_a_retracted_batch_is_counted_again(tell, cli):
    tell("arm,reward", LOG[:30])
    tell("arm,reward", LOG[:50])
    cli(
        "experiment retract e.db", json.loads(cli("experiment status e.db --json").out)["labels"][0]
    )
    assert tell("arm,reward", LOG[:60]) == 60


def test_a_log_that_format_1_counted_is_not_counted_again(tell):
    shutil.copy(ROOT / "tests/experiment/samples/log.v1.db", "e.db")
    rows = ["a,1,mon,", "b,0,mon,", "a,0,tue,", "b,1,tue,late"]
    assert [tell("arm,reward,day,note", rows[:size]) for size in (3, 4, 4)] == [3, 4, 4]
