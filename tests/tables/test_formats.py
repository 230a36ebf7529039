"""One table gives the same arms in every format and from every library."""

import gzip
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastbandit as fb

COLUMNS = {"ad": ["Zürich", "sale, big"], "clicks": [12, 30], "views": [400, 1200]}
FRAME = pd.DataFrame(COLUMNS)
CSV, RECORDS = FRAME.to_csv(index=False), FRAME.to_dict("records")
RATES = {"Zürich": 0.03, "sale, big": 0.025}


def workbook(*sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


ROWS = [list(COLUMNS), *FRAME.to_numpy().tolist()]
FILES = {
    "gzip": gzip.compress(CSV.encode("utf-16")),
    "parquet": FRAME.to_parquet(),
    "parquet with an index": FRAME.set_index("ad").to_parquet(),
    "workbook": workbook([["Week 3"], [], *ROWS, ["Total", 42, 1600]]),
    "JSON list": json.dumps(RECORDS),
    "indented JSON list": json.dumps(RECORDS, indent=1),
    "JSON object": json.dumps({"version": 1, "results": RECORDS}, indent=1),
    "R": '"ad" "clicks" "views"\n"1" "Zürich" 12 400\n"2" "sale, big" 30 1200\n',
    "R, names as row names": "clicks\tviews\nZürich\t12\t400\nsale, big\t30\t1200\n",
    "R's CSV": '"","ad","clicks","views"\n"1","Zürich",12,400\n"2","sale, big",30,1200\n',
}


@pytest.mark.parametrize("kind", FILES)
def test_files(read, kind):
    assert read(FILES[kind]) == RATES


@pytest.mark.parametrize("kind", ["gzip", "parquet", "workbook", "JSON list"])
def test_a_file_that_is_cut_short(read, kind):
    with pytest.raises(ValueError, match=r"a.csv is (a damaged|not)"):
        read(FILES[kind][:-9])


def test_a_matrix_from_r(read):
    assert read('"a" "b"\n"1" 0 1\n"2" NA 1\n"3" 1 1', wide=True, skip_blank=True) == {
        "a": 0.5,
        "b": 1,
    }


def test_what_a_workbook_leaves_open(read):
    with pytest.raises(ValueError, match="say which to read"):
        read(workbook(ROWS, ROWS))
    with pytest.raises(ValueError, match="may hold percentages, or fractions"):
        read(workbook([["ad", "CTR %"], ["a", 0.03], ["b", 0.02]]))
    with pytest.raises(ValueError, match="rounded ids"):
        read(workbook([ROWS[0], [120211000000001234, 1, 9], [120211000000001235, 1, 9]]))


def test_encodings(read):
    for encoding in ("cp1252", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        assert read(CSV.encode(encoding)) == RATES
    assert list(read("name,mean\nВесна,0.5".encode("cp1251"), encoding="cp1251")) == ["Весна"]  # noqa: RUF001
    with pytest.raises(ValueError, match=r"a.csv .*byte 0xfc in position"):
        read("Zürich".encode("cp1252"), encoding="utf-8")
    with pytest.raises(ValueError, match="unknown encoding"):
        read(CSV, encoding="klingon")


BY_AD = FRAME.set_index("ad")


@pytest.mark.parametrize(
    "frame",
    [
        FRAME, BY_AD, BY_AD.rename_axis(None), FRAME.to_dict(), BY_AD.to_dict(), COLUMNS, RECORDS,
        {"clicks": BY_AD.clicks, "views": BY_AD.views[::-1]}, pl.DataFrame(COLUMNS),
        {"ad": FRAME.ad, "clicks": FRAME.clicks[::-1], "views": FRAME.views},
        pl.LazyFrame(COLUMNS), pa.table(COLUMNS), pl.DataFrame(COLUMNS).to_dict(),
    ],
)  # fmt: skip
def test_frames_are_read_by_their_labels(frame):
    arms = fb.read_arms(frame)
    assert dict(zip(arms.names, arms.means, strict=True)) == RATES


def test_an_index_of_numbers():
    scores = pd.DataFrame({"doc": [0, 1], "part": [1, 0], "a": [0, 1], "b": [1, 1]})
    assert fb.read_arms(scores.set_index(["doc", "part"]), wide=True).names == ("a", "b")
    means = pd.DataFrame({"arm": range(2), "mean": [0.1, 0.2]}).set_index("arm")
    assert fb.read_arms(means).names == fb.Bernoulli(means["mean"]).names == ("0", "1")


def test_series_are_matched_in_tell_and_intervals(tmp_path):
    pulls, sums = pd.Series([10, 1000]), pd.Series([5, 1])[::-1]
    assert (
        fb.intervals(pulls, sums, binary=True)[1].tolist()
        == fb.intervals([1000, 10], [1, 5], binary=True)[1].tolist()
    )
    told = {"arms": pd.Series(["a", "b"]), "pulls": pulls, "sums": sums}
    for at, (table, keywords) in enumerate([(None, told), (told, {})]):
        test = fb.Experiment.create(
            tmp_path / f"{at}", fb.AnytimeRacing(epsilon=0, delta=0.1), ["a", "b"], binary=True
        )
        test.tell(table, round=1, **keywords)
        assert test.progress().estimates.tolist() == [0.5]


def test_integers_of_128_bits():
    frame = pl.DataFrame(COLUMNS).with_columns(pl.col("clicks", "views").cast(pl.Int128))
    assert fb.read_arms(frame).means.tolist() == [*RATES.values()]
    assert fb.Gaussian(frame["clicks"], 1).means.tolist() == COLUMNS["clicks"]


@pytest.mark.parametrize("ids", [[3, 0, 3, 1, 0], [3, 0, 3, 100, 0], [3, -1, 3, 1, -1]])
@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integer_names_keep_the_order_of_their_first_rows(ids, dtype):
    """Small ids that are not negative are numbered without a sort."""
    arms = fb.read_arms({"arm": np.array(ids, dtype), "reward": np.array([1, 0, 0, 1, 0])})
    assert arms.names == tuple(map(str, dict.fromkeys(ids)))
    assert arms.means.tolist() == [0.5, 0, 1]
