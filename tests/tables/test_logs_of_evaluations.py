"""Logs as evaluation tools write them are read by keywords."""

import json

import pandas as pd
import pytest

import fastbandit as fb


@pytest.fixture
def read(tmp_path):
    def means(text, name="log.csv", paired=True, **keywords):
        (tmp_path / name).write_text(text)
        arms = fb.read_arms(tmp_path / name, paired=paired, **keywords)
        return dict(zip(arms.names, arms.means.round(9).tolist(), strict=True))

    return means


def test_three_columns_need_no_keyword(read):
    assert read("model,question,f1\nx,q,0\nx,r,1\ny,q,1\ny,r,1\n") == {"x": 0.5, "y": 1}


def test_colour_codes_are_text(read):
    assert read("question,x,y\n\x1b[1mq\x1b[0m,0,1\nr,1,1\n") == {"x": 0.5, "y": 1}


@pytest.mark.parametrize(
    "text",
    [
        "model,question,epoch,correct\nx,q,1,0\nx,q,2,1\nx,r,1,1\ny,q,1,0\ny,r,1,1\ny,r,2,1\n",
        "question,x,y\nq,0,0\nq,1,0\nr,1,1\n",
    ],
)
def test_repeats_are_averaged_within_each_item_only_on_request(read, text):
    with pytest.raises(ValueError, match="--repeats mean|--wide"):  # noqa: RUF043
        read(text)
    assert read(text, repeats="mean", item_column="question") == {"x": 0.75, "y": 0.5}


def test_lists_of_columns_never_join_different_cells_alike(read):
    text = "a,b,set,id,cost\nx/y,z,s,0,0\nx/y,z,t,0,1\nx,y/z,s,0,1\nx,y/z,t,0,1\n"
    means = read(text, name_column=["a", "b"], item_column=["set", "id"])
    assert means == {r"x\/y/z": 0.5, r"x/y\/z": 1}
    with pytest.raises(TypeError, match="list of names"):
        read(text, name_column=["a", 3])


def test_grades(read):
    log, wide = "model,item,reward\nx,q,C\nx,r,P\ny,q,I\ny,r,C\n", "item,x,y\nq,C,I\nr,P,C\n"
    for text in (log, wide):
        with pytest.raises(ValueError, match="--grades"):
            read(text)
        assert read(text, grades={"C": 1, "P": 0.5, "I": 0}) == {"x": 0.75, "y": 0.5}
        with pytest.raises(ValueError, match="got 'P'"):
            read(text.replace("r,P,C", "r,P,C\ns,C,C"), grades={"C": 1, "I": 0})
    failures = "name,reward\nx,-1\nx,1\nx,0\ny,-1.0\ny,1\ny,1\n"
    with pytest.raises(ValueError, match="--skip-blank"):
        read(failures, paired=False, grades={-1: None})
    assert read(failures, paired=False, grades={-1: None}, skip_blank=True) == {"x": 0.5, "y": 1}


def test_a_table_of_words_is_split_at_its_own_delimiter(read):
    with pytest.raises(ValueError, match="its columns are 'topic', 'x', 'y'"):
        read("topic,x,y\nt,good 1 indeed,bad one\nu,good 2 indeed,bad one\n")


RECORDS = [
    {"run": {"model": name}, "item": item, "scores": [{"exact": {"value": reward}}]}
    for name, item, reward in [("x", 0, 0), ("x", 1, 1), ("y", 0, 1), ("y", 1, 1)]
]
NESTED = {"name_column": "run.model", "reward_column": "scores.0.exact.value"}


def test_a_dot_reaches_into_records_of_every_format(read, tmp_path):
    assert read("\n".join(map(json.dumps, RECORDS)), "log.jsonl", **NESTED) == {"x": 0.5, "y": 1}
    pd.DataFrame(RECORDS).to_parquet(tmp_path / "log.parquet")
    for source in (RECORDS, pd.DataFrame(RECORDS), tmp_path / "log.parquet"):
        assert fb.read_arms(source, paired=True, **NESTED).means.tolist() == [0.5, 1]
    with pytest.raises(ValueError, match=r"no column 'scores\.0\.loose'"):
        fb.read_arms(RECORDS, paired=True, **NESTED | {"reward_column": "scores.0.loose"})


def test_a_folder_of_parquet_files(tmp_path):
    frame = pd.DataFrame({"model": [*"xxyy"], "item": [0, 1, 0, 1], "reward": [0, 1, 1, 1]})
    frame.to_parquet(tmp_path / "log", partition_cols=["model"])
    assert fb.read_arms(tmp_path / "log", paired=True).means.tolist() == [0.5, 1]
    (tmp_path / "empty").mkdir()
    with pytest.raises(IsADirectoryError, match="no Parquet files"):
        fb.read_arms(tmp_path / "empty")


def test_the_flags(cli, tmp_path):
    rows = [
        f"{name},s,{item},{grade}"
        for name, item, grade in zip("xxxyy", "00101", "CICCC", strict=True)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["model,set,id,verdict", *rows, ""]))
    items, reading = (
        "--item-column set --item-column id",
        "--reward-column verdict --grades C=1,I=0 --repeats mean",
    )
    question = "--algorithm racing --epsilon 0.1 --delta 0.1"
    assert (
        "y"
        in cli(f"simulate log.csv --paired {items} {reading} {question} --trials 5").out.split()[-2]
    )
    cli(
        f"experiment create e.db --arms log.csv --name-column model --items log.csv {items} "
        f"--where verdict=* {question}"
    )
    cli(f"experiment tell e.db log.csv --name-column model {items} {reading}")
    assert fb.Experiment.open("e.db").run(pytest.fail).estimates.tolist() == [1]


TASKS = [
    {"model": name, "task": task, "doc_id": at, "acc": int(at < rate * size)}
    for name, rates in {"x": (0.8, 0), "y": (0.6, 1)}.items()
    for (task, size), rate in zip([("law", 50), ("algebra", 5)], rates, strict=True)
    for at in range(size)
]


@pytest.mark.parametrize("item_column", [None, "doc_id"])
@pytest.mark.parametrize("repeats", [None, "mean"])
@pytest.mark.parametrize("wide", [False, True])
def test_ids_that_start_again_in_each_task_are_never_averaged(item_column, repeats, wide):
    table, options = TASKS, {"paired": True, "name_column": "model", "reward_column": "acc"}
    if wide:
        rows = zip(TASKS[:55], TASKS[55:], strict=True)
        table = [
            {"task": x["task"], "doc_id": x["doc_id"], "x": x["acc"], "y": y["acc"]}
            for x, y in rows
        ]
        options = {"paired": True, "wide": True}
    if item_column or repeats or not wide:
        with pytest.raises(ValueError, match=r"item_column=\['task', 'doc_id'\]"):
            fb.read_arms(table, item_column=item_column, repeats=repeats, **options)
    arms = fb.read_arms(table, item_column=["task", "doc_id"], repeats=repeats, **options)
    assert arms.means == pytest.approx([40 / 55, 35 / 55])


def test_repeats_with_their_own_ids_and_times_are_averaged():
    rows = [it | {"task": "law"} for it in TASKS if it["task"] == "law"] * 2
    rows = [it | {"call_id": at, "seconds": at / 7} for at, it in enumerate(rows)]
    options = {"name_column": "model", "item_column": "doc_id", "reward_column": "acc"}
    assert fb.read_arms(rows, paired=True, repeats="mean", **options).means.tolist() == [0.8, 0.6]


def test_a_cell_of_csv_may_hold_a_line_of_json(tmp_path):
    answers = ['Here it is:\n{"city": "Oslo"}', "no idea"]
    log = pd.DataFrame({"model": ["a", "b"], "response": answers, "correct": [1, 0]})
    log.to_csv(tmp_path / "log.csv", index=False)
    assert fb.read_arms(tmp_path / "log.csv", name_column="model").means.tolist() == [1, 0]


def test_the_column_of_sds_may_be_nested():
    rows = [{"name": name, "loss": {"mean": 5, "sd": sd}} for name, sd in [("a", 1), ("b", 2)]]
    arms = fb.read_arms(rows, mean_column="loss.mean", sd_column="loss.sd")
    assert arms == fb.Gaussian([5, 5], [1, 2], names=["a", "b"])
