"""Live experiments on shared items."""

import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastbandit as fb
from tests.helpers import ROOT, facts, real_data

RACE = fb.PairwiseRacing(epsilon=0, delta=0.05)
NAMES = ["a", "=b", "007", "d"]
ITEMS = [f"q{number}" for number in range(400)]
SCORES = pd.DataFrame(
    (np.arange(400)[:, None] * [37, 11, 53, 29] % 100 < [50, 70, 64, 20]) * 1.0, ITEMS, NAMES
)
LOG = SCORES.rename_axis("item").reset_index().melt("item", var_name="name", value_name="reward")
SAMPLES = Path(__file__).parent / "samples"


def score(name, items):
    return SCORES.loc[items, name]


def created(path=None, algorithm=RACE, **options):
    return fb.Experiment.create(path, algorithm, NAMES, items=ITEMS, rng=0, **options)


def owed_rows(experiment):
    owed = experiment.ask()
    pairs = [
        (name, item) for name, items in zip(owed.names, owed.items, strict=True) for item in items
    ]
    return pd.DataFrame(pairs, columns=["name", "item"]).merge(LOG)


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("algorithm", [RACE, fb.SuccessiveRejects(k=2, budget=1500)])
def test_it_ends_as_a_run_on_an_item_oracle_does(tmp_path, algorithm, minimize):
    created(tmp_path / "e.db", algorithm, minimize=minimize)
    while not (experiment := fb.Experiment.open(tmp_path / "e.db")).done:
        rows = owed_rows(experiment).sample(frac=1, random_state=0)
        for part in (rows[:30], rows[20:], rows, LOG) if len(rows) else ():
            experiment.tell(part)
        experiment.advance()
    expected = fb.run(algorithm, fb.ItemOracle(NAMES, score, ITEMS), rng=0, minimize=minimize)
    assert facts(experiment.result) == facts(expected)


def test_a_pair_counts_once_and_a_change_needs_a_retraction():
    experiment = created()
    rows = owed_rows(experiment)
    label, changed = experiment.tell(rows[:10]), rows[:10].assign(reward=1 - rows.reward)
    with pytest.raises(ValueError, match=f"retract {label} first"):
        experiment.tell(changed)
    with pytest.raises(ValueError, match="another reward on this item"):
        experiment.tell(pd.concat([rows, changed]))
    assert (experiment.progress().pulls, len(experiment.ask().items[0])) == (10, 40)
    experiment.retract(label)
    experiment.tell(changed)
    with pytest.raises(ValueError, match="or withdraw the arm"):
        experiment.advance(force=True)
    experiment.tell(rows[10:])
    experiment.advance()
    with pytest.raises(ValueError, match="Its round is closed"):
        experiment.tell(rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"item": "nonesuch"}, "no item 'nonesuch'"),
        ({"name": "e"}, "no arm"),
        ({"reward": 2}, "from 0 to 1"),
    ],
)
def test_a_bad_row_records_nothing(change, message):
    experiment = created()
    rows = owed_rows(experiment)
    with pytest.raises(ValueError, match=message):
        experiment.tell(pd.concat([rows[1:], rows[:1].assign(**change)]))
    with pytest.raises(ValueError, match="name, item and reward"):
        experiment.tell(round=1, arms=[0], pulls=[50], sums=[3])
    assert experiment.progress().pulls == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"items": ["x", "x "]}, "distinct"),
        ({"items": [{"text": "?"}]}, "a text or a whole number"),
        ({"items": 5, "sd": 1}, "no sd"),
        ({"items": 5, "earlier": ([1, 1], [0, 1])}, "no earlier data"),
    ],
)
def test_bad_items_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fb.Experiment.create(None, RACE, 2, **options)


@pytest.mark.parametrize("is_stopped", [False, True])
def test_failures_are_counted_in_the_table_the_page_and_the_guarantee(is_stopped, cli):
    experiment, failures = created("e.db"), []

    def flaky(name, items):
        if is_stopped and experiment.progress().rounds == 1:
            fb.Experiment.open("e.db").stop()
        lost = [item for item in items if name == "007" and item.endswith("0")]
        failures.extend(lost)
        return score(name, items).mask(lambda own: own.index.isin(lost))

    experiment.run(flaky, failed=0)
    result = fb.Experiment.open("e.db").result
    assert result.table["failed"].tolist() == [0, 0, len(failures), 0] != [0] * 4
    said = f"count as real ones: {len(failures)} of 007."
    assert said in result.guarantee
    assert said in result.report("e.html").read_text(encoding="utf-8")
    assert " failed" in cli("experiment status e.db").out.split("\n\n")[1]


def test_ids_that_start_again_in_each_task_are_not_averaged():
    rows = pd.concat([LOG.assign(task="law"), LOG[LOG.item.isin(ITEMS[:5])].assign(task="algebra")])
    with pytest.raises(ValueError, match="task"):
        created().tell(rows, repeats="mean")


def test_a_call_that_raises_loses_no_other():
    experiment, all_begun = created(), threading.Barrier(4, timeout=30)

    def failing(name, items):
        all_begun.wait()
        return 1 / 0 if name == "a" else score(name, items)

    with ThreadPoolExecutor(4) as executor, pytest.raises(ZeroDivisionError):
        experiment.run(failing, executor=executor)
    assert experiment.ask().names == ("a",)
    assert facts(experiment.run(score)) == facts(created().run(score))


@pytest.mark.slow
def test_a_kill_loses_only_the_call_under_way(tmp_path):
    created(tmp_path / "e.db")
    code = """
import os, sys, fastbandit as fb
from tests.experiment.test_items import score
calls = iter(range(6))
fb.Experiment.open(sys.argv[1]).run(
    lambda name, items: os._exit(9) if next(calls) == 5 else score(name, items)
)"""
    assert (
        subprocess.run(
            [sys.executable, "-c", code, tmp_path / "e.db"], cwd=ROOT, check=False
        ).returncode
        == 9
    )
    experiment = fb.Experiment.open(tmp_path / "e.db")
    assert (experiment.ask().round, experiment.progress().pulls) == (
        2,
        4 * 50 + experiment.ask().pulls[0],
    )
    assert facts(experiment.run(score)) == facts(created().run(score))


@pytest.mark.parametrize("rounds", [0, 2])
@pytest.mark.parametrize("gone", [["=b"], ["=b", "007", "a"]])
def test_a_withdrawn_arm_is_never_chosen(tmp_path, rounds, gone):
    experiment = created(tmp_path / "e.db")
    for _ in range(rounds):
        experiment.tell(LOG)
        experiment.advance()
    experiment.withdraw(gone)
    result = fb.Experiment.open(tmp_path / "e.db").run(score)
    assert result.names == ("007" if len(gone) == 1 else "d",)
    if len(gone) == 1:
        assert "is the best" in result.guarantee


@pytest.mark.slow
def test_the_intervals_cover_the_means_over_all_items():
    missed, means = 0, SCORES.mean().to_numpy()
    for seed in range(40):
        experiment = fb.Experiment.create(
            None, fb.PairwiseRacing(epsilon=0, delta=0.1), NAMES, items=ITEMS, rng=seed
        )
        experiment.tell(LOG)
        experiment.advance()
        table = experiment.stop().table
        assert (table["pulls"] == 50).all()
        assert (table["upper"] - table["lower"]).max() < 0.7
        missed += ((means < table["lower"]) | (means > table["upper"])).any()
    assert stats.binom.sf(missed - 1, 40, 0.1) > 1e-5


def test_a_sheet_is_filled_in_parts_and_belongs_to_its_experiment(cli):
    Path("items.txt").write_text("\n".join(["=1+1", "007", "7", *ITEMS]))
    for file in ("e.db", "other.db"):
        cli(
            "experiment create",
            file,
            "--arms 2 --items items.txt --algorithm uniform-allocation --budget 900",
        )
    cli("experiment ask e.db --out sheet.csv")
    sheet = pd.read_csv("sheet.csv", dtype=str)
    assert len(sheet) == 2 * 403
    assert {"'=1+1", "'007", "7"} <= set(sheet.item)
    sheet.assign(reward=np.where(sheet.index < 100, "1", "")).to_csv("half.csv", index=False)
    sheet.assign(reward=np.where(sheet.arm_index == "0", 1, 0))[::-1].to_csv(
        "full.csv", index=False
    )
    assert "has 706 pending" in cli("experiment tell e.db half.csv").out
    assert "no such sheet" in cli("experiment tell other.db full.csv", status=2).err
    assert "Left out 100 row(s)" in cli("experiment tell e.db full.csv").out
    assert json.loads(cli("experiment advance e.db --json").out)["best"] == [0]


@pytest.mark.slow
def test_the_bluebirds_workers_go_from_compare_to_a_result(cli):
    log = real_data("bluebirds-answers.csv")
    printed = cli("compare", log, "--paired -k 4 --epsilon 0.01 --delta 0.05").out
    (advice,) = (line for line in printed.splitlines() if "experiment create" in line)
    files = {"FILE": "birds.db", "NAMES": log, "ITEMS": log}
    cli(*[files.get(word, word) for word in advice.split()[1:]], "--item-column image --seed 0")
    while not (status := json.loads(cli("experiment status birds.db --json").out))["done"]:
        cli("experiment tell birds.db", log)
        cli("experiment advance birds.db")
    assert [round(108 * mean) for mean in status["estimates"]] == [96, 94, 93, 92]


def test_the_stored_sample_and_its_sheet_go_on(cli):
    shutil.copy(SAMPLES / "items.v3.db", "e.db")
    assert "Recorded 30 row(s)" in cli("experiment tell e.db", SAMPLES / "items-sheet.v2.csv").out
    result = fb.Experiment.open("e.db").run(score)
    assert result.names == ("=b",)


def test_a_sheet_may_shield_one_item_into_the_label_of_another(cli):
    """The item =x is written as '=x, which is also an item."""
    fb.Experiment.create("e.db", fb.UniformAllocation(budget=4), ["a", "b"], items=["=x", "'=x"])
    cli("experiment ask e.db --out sheet.csv")
    sheet = pd.read_csv("sheet.csv", dtype=str)
    sheet.assign(reward=sheet.item_index).to_csv("told.csv", index=False)
    assert "Recorded 4 row(s)" in cli("experiment tell e.db told.csv").out
    scores = pd.DataFrame(fb.Experiment.open("e.db").stop().scores)
    assert {*zip(scores["item"], scores["reward"], strict=True)} == {("=x", 0), ("'=x", 1)}
