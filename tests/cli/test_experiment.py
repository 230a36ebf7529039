import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fastbandit as fb
from fastbandit.experiment.store import Store
from tests.helpers import ROOT, real_data

NAMES = ["=1+1", "007", "7", 'Zoë, "B"', "'=1+1", "two\nlines\x1b[2J"]


def read(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write(path, rows, **dialect):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)


def status(cli):
    return json.loads(cli("experiment status e.db --json").out)


@pytest.fixture
def sheet(cli):
    """The first sheet of an experiment, which asks for 100 pulls of each arm."""
    write("names.csv", [{"name": name} for name in NAMES])
    created = cli(
        "experiment create e.db --binary --arms names.csv "
        "--algorithm sequential-halving -k 5 --budget 600"
    )
    assert "requests 600 pull(s)" in created.out
    cli("experiment ask e.db --out sheet.csv")
    return [row | {"sum": 60 - at} for at, row in enumerate(read("sheet.csv"))]


def test_names_come_back_as_they_went_and_never_run(cli, sheet):
    assert [row["name"] for row in sheet] == ["'=1+1", "'007", "7", 'Zoë, "B"', "''=1+1", NAMES[5]]
    sheet[5]["sum"] = 99
    write("filled.csv", sheet[::-1], delimiter=";")
    cli("experiment tell e.db filled.csv")
    assert r"two\nlines\x1b[2J" in cli("experiment advance e.db").out
    assert status(cli)["best_names"] == [NAMES[5], *NAMES[:4]]


def test_a_sheet_counts_once_however_often_and_in_whatever_state_it_comes(cli, sheet):
    assert "has no results" in cli("experiment tell e.db sheet.csv", status=2).err
    write("sheet.csv", sheet[:2] + [row | {"sum": ""} for row in sheet[2:]])
    cli("experiment tell e.db sheet.csv")
    assert "exists already" in cli("experiment ask e.db --out sheet.csv", status=2).err
    write("copy.csv", sheet[::-1], delimiter="\t")
    assert "Left out 2 row(s)" in cli("experiment tell e.db copy.csv").out
    cli("experiment tell e.db copy.csv")
    assert status(cli)["pulls"] == 600

    write("mended.csv", [sheet[0] | {"sum": 1}, *sheet[1:]])
    first = status(cli)["labels"][0]
    assert f"retract {first} first" in cli("experiment tell e.db mended.csv", status=2).err
    cli("experiment retract e.db", first)
    cli("experiment tell e.db mended.csv")
    cli("experiment advance e.db")
    assert "Left out 6 row(s)" in cli("experiment tell e.db mended.csv").out
    assert (status(cli)["pulls"], "=1+1" in status(cli)["best_names"]) == (600, False)


@pytest.mark.usefixtures("sheet")
def test_a_log_that_grows_is_counted_once(cli):
    log = [{"worker": NAMES[at % 4], "correct": at % 2} for at in range(30)]
    for size, pulls in [(10, 10), (10, 10), (30, 30), (30, 30)]:
        write("log.csv", log[:size])
        cli("experiment tell e.db log.csv --running-totals")
        assert status(cli)["pulls"] == pulls
    for _ in range(2):
        cli("experiment tell e.db log.csv --label more")
        assert status(cli)["pulls"] == 60


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sum": 101}, "line 3, column 'sum': the sum must be from 0 to 100"),
        ({"sum": "lots"}, "line 3, column 'sum': expected a number"),
        ({"arm_index": 6}, "line 3, column 'arm_index': there is no arm '6'"),
        ({"arm_index": 3}, "line 3, column 'name'"),
        ({"round": 2}, "for one round only"),
        ({"sheet": "v1-abcdef-0"}, "wrote no such sheet"),
    ],
)
def test_a_bad_row_records_nothing(cli, sheet, change, message):
    write("filled.csv", [sheet[0], sheet[1] | change])
    assert message in cli("experiment tell e.db filled.csv", status=2).err
    assert status(cli)["pulls"] == 0


def test_the_pulls_show_how_to_read_the_sums(cli):
    cli("experiment create e.db --binary --arms 2 --algorithm sequential-halving --budget 10000")
    Path("counts.csv").write_text("arm;pulls;sum\n0;5.000;1.250\n1;900;2\n")
    cli("experiment tell e.db counts.csv")
    cli("experiment advance e.db --force")
    assert status(cli)["estimates"] == [0.25]


def test_a_stored_sheet_is_still_read(cli):
    samples = ROOT / "tests/experiment/samples"
    shutil.copy(samples / "racing.v1.db", "e.db")
    cli("experiment tell e.db", samples / "racing-sheet.v1.csv")
    assert status(cli)["owed"] == 0


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("ann\nbo b\n007\n", ("ann", "bo b", "007")),
        ("Worker 1\nWorker 2\n", ("Worker 1", "Worker 2")),
        ("p\nid\nDoe, Jo\n", ("p", "id", "Doe, Jo")),
        ("Our team\n\nName,\nann,\nbo,\n", ("ann", "bo")),
        ("# exported\nname\nann\nbo\n", ("ann", "bo")),
        ("1\n2\n", ("1", "2")),
        ("Worker\n1\n2\n1\n", ("1", "2")),
        ("who;age\nx;1\ny;2\n", ("x", "y")),
    ],
)
def test_names_may_be_a_bare_list_or_a_column(cli, content, names):
    Path("names.txt").write_text(content)
    cli(
        "experiment create e.db --binary --arms names.txt "
        "--algorithm racing --epsilon 0.1 --delta 0.1"
    )
    assert fb.Experiment.open("e.db").ask().names == names


def test_replaying_the_bluebirds_finds_the_top_4_workers(cli):
    path = real_data("bluebirds-answers.csv")
    answers = {}
    for row in read(path):
        answers.setdefault(row["worker"], []).append(int(row["correct"]))
    cli(
        "experiment create e.db --binary --arms",
        path,
        "--algorithm racing -k 4 --epsilon 0.05 --delta 0.05 --rounds 4 --seed 0",
    )
    rng = np.random.default_rng(0)
    while not status(cli)["done"]:
        asked = csv.DictReader(cli("experiment ask e.db").out.splitlines())
        write("log.csv", [
            {"worker": row["name"], "correct": correct}
            for row in asked for correct in rng.choice(answers[row["name"]], int(row["pulls"]))
        ])  # fmt: skip
        cli("experiment tell e.db log.csv")
        cli("experiment advance e.db")
    assert sorted(sum(answers[name]) for name in status(cli)["best_names"]) == [92, 93, 94, 96]


def test_status_promises_nothing_of_a_leader_and_stop_says_what_holds(cli):
    cli(
        "experiment create e.db --binary --arms 3 "
        "--algorithm racing --epsilon 0.01 --delta 0.05 --rounds 3"
    )
    Path("day.csv").write_text("arm,sum,pulls\n0,500,1000\n1,480,1000\n2,100,1000\n")
    cli("experiment tell e.db day.csv")
    for _ in range(2):
        printed = cli("experiment advance e.db --round 1").out
    assert ("within 0.01 " in printed, "if stopped now" in printed) == (False, True)
    assert "withdrawn" in cli("experiment withdraw e.db 2").out
    cli("experiment status e.db --plot intervals.svg")
    assert Path("intervals.svg").stat().st_size > 1000
    assert "done (stopped)" in cli("experiment stop e.db").out
    assert (status(cli)["best"], status(cli)["table"]["pulls"]) == ([0], [1000] * 3)


def test_a_full_disk_leaves_no_half_sheet(cli, monkeypatch):
    def no_room(_file):
        raise OSError(28, "No space left on device")

    cli("experiment create e.db --binary --arms 3 --algorithm uniform-allocation --budget 9")
    monkeypatch.setattr("os.fsync", no_room)
    assert "sheet.csv: No space" in cli("experiment ask e.db --out sheet.csv", status=1).err
    assert [file.name for file in Path().iterdir()] == ["e.db"]


@pytest.mark.parametrize(
    ("file", "columns", "question"),
    [
        ("bluebirds-answers.csv", "", "-k 4 --epsilon 0.05 --capacity 3000"),
        (
            "captions-651.csv",
            "--successes-column funny --pulls-column count",
            "--epsilon 0.05 --capacity 200000",
        ),
    ],
)
def test_real_arms_go_from_compare_to_a_result_under_a_daily_capacity(cli, file, columns, question):
    path, words, rng = real_data(file), question.split(), np.random.default_rng(0)
    given = dict(zip(["successes_column", "pulls_column"], columns.split()[1::2], strict=False))
    arms = fb.read_arms(path, **given)
    printed = cli("compare", path, columns, question, "--delta 0.05 --seed 0 --trials 5").out
    (command,) = (line for line in printed.splitlines() if "experiment create" in line)
    command = command.replace("FILE", "e.db").replace("NAMES", str(path))
    cheapest = printed.splitlines()[1].split()[0]
    assert f"--algorithm {cheapest} " in command
    cli(command.replace("fastbandit ", "", 1), "--seed 0")
    while not status(cli)["done"]:
        sheet = list(csv.DictReader(cli("experiment ask e.db").out.splitlines()))
        assert sum(int(row["pulls"]) for row in sheet) <= int(words[-1])
        write(
            "day.csv",
            [
                row | {"sum": rng.binomial(int(row["pulls"]), arms.means[int(row["arm_index"])])}
                for row in sheet
            ],
        )
        cli("experiment tell e.db day.csv")
        cli("experiment advance e.db")
    chosen = np.sort(arms.means[status(cli)["best"]])
    assert (np.sort(arms.means)[-chosen.size :] - chosen).max() <= 0.05


def test_earlier_results_come_from_a_file(cli):
    Path("pilot.csv").write_text("ad,clicks,views\na,5,100\nb,9,100\nb,1,20\n")
    cli(
        "experiment create e.db --binary --arms pilot.csv --earlier pilot.csv "
        "--algorithm anytime-racing --epsilon 0.01 --delta 0.1"
    )
    assert (status(cli)["table"]["pulls"], status(cli)["pulls"]) == ([100, 120], 0)


def test_an_experiment_is_never_created_without_the_note_of_its_earlier_file(cli, monkeypatch):
    """Without that note, the earlier file's rows could be told and counted again."""

    def add_record(store, kind, *arrays, add=Store.add_record, **about):
        if kind == "file":
            raise OSError("the disk is full")
        add(store, kind, *arrays, **about)

    Path("pilot.csv").write_text("ad,clicks,views\na,5,100\nb,9,100\n")
    create = (
        "experiment create e.db --binary --arms pilot.csv --earlier pilot.csv "
        "--algorithm anytime-racing --epsilon 0.01 --delta 0.1"
    )
    with monkeypatch.context() as patch:
        patch.setattr(Store, "add_record", add_record)
        assert "the disk is full" in cli(create, status={1, 2}).err
    cli(create)
    assert "Left out 2 row(s)" in cli("experiment tell e.db pilot.csv").out


def test_status_never_shows_less_than_the_certified_epsilon(cli):
    algorithm = fb.AnytimeRacing(epsilon=0.01, delta=0.1)
    experiment = fb.Experiment.create("e.db", algorithm, 2, rng=0, binary=True)
    for day in range(10):
        experiment.tell(round=1, arms=[0, 1], pulls=[100, 100], sums=[50, 49], label=f"day {day}")
        printed = cli("experiment status e.db").out
        shown = printed.partition("certified epsilon")[2].split()[0]
        assert float(shown) >= experiment.progress().certified_epsilon
        assert f"within {shown} " in printed
