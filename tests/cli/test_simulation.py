import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fastbandit as fb
from fastbandit.algorithms import catalogue
from tests.helpers import EVERY, real_data

PAC = "--epsilon 0.1 --delta 0.1"
ABOVE = fb.Thresholding(above=0.42, epsilon=0.05, delta=0.1)


@pytest.mark.parametrize("name", catalogue.CATALOGUE)
def test_every_algorithm_gives_the_librarys_numbers(cli, name):
    algorithm = EVERY[name](2) if name in EVERY else ABOVE
    given = {key: value for key, value in vars(algorithm).items() if value}
    flags = " ".join(f"--{key} {value}" for key, value in given.items())
    printed = cli(f"simulate segment:5 --algorithm {name} {flags} --trials 1e1 --seed 3 --json")
    expected = fb.simulate(
        algorithm, fb.instances.segment(5, k=given.get("k", 1)), trials=10, rng=3
    )
    assert json.loads(printed.out).items() >= expected.summary().items()
    assert printed.err == ""


def test_every_count_may_be_written_with_an_exponent(cli):
    command = "simulate segment:3 --algorithm batch-racing --delta 0.1 --trials 1 --json"
    printed = cli(command, "--batch 1e3 --repeats 5e2").out
    assert json.loads(printed)["parameters"].items() >= {"batch": 1000, "repeats": 500}.items()


def test_the_captions(cli):
    columns = "--name-column target_id --successes-column funny --pulls-column count"
    rest = "--algorithm delta-elimination -k 20 --epsilon 0.02 --delta 0.1 --trials 100000 --seed 0"
    assert "9,250 from" in cli("simulate", real_data("captions-651.csv"), columns, rest).out


@pytest.mark.parametrize(
    ("arms", "declared"),
    [
        ("votes.csv --rating-columns bad=1,good=5", "--bounds 1 5"),
        ("ads.csv --successes-column clicks", "--binary"),
        ("ads.csv --successes-column revenue --bounds 0 50", "--bounds 0 50"),
        ("ads.csv --successes-column revenue --sd 4.8", "--sd 4.8 --normal"),
        ("3", "--binary"),
        ("3 --sd 2", "--sd 2 --normal"),
    ],
)
def test_compare_prints_a_command_that_declares_the_rewards_and_runs(cli, arms, declared):
    Path("votes.csv").write_text("item,bad,good\na,5,1\nb,1,5\nc,3,3\n")
    Path("ads.csv").write_text("ad,views,clicks,revenue\na,99,9,40.3\nb,99,7,44.5\nc,99,5,48.1\n")
    question = f"compare {arms} {PAC} --rounds 2 --seed 0 --trials 20"
    printed = cli(question).out
    (command,) = re.findall(r"  fastbandit (.*)", printed)
    assert command.endswith(declared)
    assert "FILE is a new file" in printed
    cli(command.replace("NAMES", "3"))
    first_round = json.loads(cli(question, "--json").out)[0]["round_pulls"][0]
    assert fb.Experiment.open("FILE").progress().round_pulls == first_round


def test_a_log_with_returning_users_needs_its_user_column(cli):
    rows = [f"u{at // 3},{'ab'[at // 3 % 2]},{int(at % 7 < 3)}" for at in range(60)]
    Path("log.csv").write_text("\n".join(["user_id,variant,converted", *rows]))
    command = "compare log.csv --budget 99 --trials 5"
    assert "--user-column" in cli(command, status=2).err
    assert "--bounds" in cli(command, "--user-column user_id").out
    assert "--bounds" not in cli(command, "--user-column *").out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"missing.csv --algorithm racing {PAC}", "missing.csv: No such file"),
        (f". --algorithm racing {PAC}", "no Parquet files"),
        (f"unifrom:9 --algorithm racing {PAC}", "did you mean 'uniform'"),
        (f"uniform --algorithm racing {PAC}", "takes a size"),
        (f"uniform:x --algorithm racing {PAC}", "'x' is not a whole number"),
        (f"uniform:0 --algorithm racing {PAC}", "number of arms"),
        (f"uniform:9 --algorithm racng {PAC}", "did you mean 'racing'"),
        (f"uniform:9 --algorithm racing {PAC} --budget 9", "parameter of racing: 'budget'"),
        (f"uniform:9 --algorithm median-elimination -k 2 {PAC}", "k must be 1"),
        ("uniform:9 --algorithm racing", "needs epsilon and delta"),
        ("uniform:9 --algorithm racing --epsilon 0.1 --delta 0.95", "chance of failure"),
        (f"a.csv --redraw --algorithm racing {PAC}", "a file's means are fixed"),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, command, message):
    printed = cli("simulate", command, status=2)
    assert (printed.out, message in printed.err, "Traceback" in printed.err) == ("", True, False)


def test_help_and_version(cli):
    assert cli("--version").out == f"fastbandit {fb.__version__}\n"
    for command in ("", "simulate", "compare", "reproduce", "experiment", "study"):
        assert "Example" in cli(command, "--help").out
    shown = " ".join(cli("simulate --help").out.split())
    assert {*catalogue.CATALOGUE} <= {*re.findall(r"[a-z-]+", shown)}
    assert "a number, or a control? thresholding What is the best that a budget buys?" in shown
    assert len(re.findall(r"elimination\*", shown)) == 3


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_a_notice_of_compiling(tmp_path):
    screen, terminal = os.openpty()
    command = f"simulate segment:3 -k 3 --algorithm racing {PAC} --json".split()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "TERM": "xterm"}
    with subprocess.Popen(
        [sys.executable, "-m", "fastbandit", *command],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=environment,
    ) as child:
        os.close(terminal)
        shown = b""
        try:
            while more := os.read(screen, 4096):
                shown += more
        except OSError:  # This is how a pseudo-terminal ends on Linux.
            pass
        os.close(screen)
        assert json.load(child.stdout)["trials"] == 1000
    assert (shown.count(b"is compiling"), b"1,000 of 1,000 trials" in shown) == (1, True)
