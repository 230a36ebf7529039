import numpy as np
import pytest

import fastbandit as fb
from fastbandit.statistics.rewards import arguments_of
from tests.helpers import real_data

CLEAN = 'name,mean\nZoë,0.25\n"b, two",0.5\n'


@pytest.fixture
def read(tmp_path):
    def read(content, **columns):
        (tmp_path / "arms.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return fb.read_arms(tmp_path / "arms.csv", **columns)

    return read


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n\n,,\n"),
        "Pilot, week 3\nExported,2024-01-01\n\n" + CLEAN,
        "name;mean\nZoë;0,25\nb, two;0,5",
        "sep=;\nNAME ; Mean \nZoë ; 25 %\nb, two;50,0%\n",
        "name\tCTR (%)\nZoë\t25\nb, two\t50\n",
        "p|arm\n2.5e-1|Zoë\n.5|b, two\n",
        ',name,mean,note\n0,Zoë,"0,25","two\nlines"\n1,"b, two","0,50",\n',
        'ad,views,clicks\nZoë,"1,000",100\n"b, two",2,1\n'
        'ad,views,clicks\nZoë,600,300\nTotal,"1,602",401\n',
        "ad;views;clicks\nZoë;1.200;300\nb, two;2 000;1.000\n",
        'worker,correct\nZoë,1\n"b, two",TRUE\nZoë,0\nZoë,no\n"b, two",0\nZoë,0.0\n',
    ],
)
def test_files_as_people_save_them_give_the_same_arms(read, content):
    arms = read(content)
    assert (type(arms), arms.names, arms.means.tolist()) == (
        fb.Bernoulli,
        ("Zoë", "b, two"),
        [0.25, 0.5],
    )


@pytest.mark.parametrize(
    "content",
    [
        "0.25\n0.5\n",
        "0,25\n0,5\n",
        "0.25, 0.5",
        "0.25 0.5\n",
        "0,25;0,5",
        "My arms\n\nμ\n25%\n50%",
        "mean\n0,25\n0,5",
    ],
)
def test_a_bare_list(read, content):
    arms = read(content)
    assert (arms.names, arms.means.tolist()) == (None, [0.25, 0.5])


def test_names_stay_as_they_are_written(read):
    assert read("name,mean\nИван,0.1\n007,0.2\n7,0.3\nNA,0.4\n").names == ("Иван", "007", "7", "NA")


def test_a_row_of_data_is_not_taken_for_the_header(read):
    arms = read("who,score,note\nitem,0.5,rate\nb,0.1,x\n", name_column="who", mean_column="score")
    assert arms.names == ("item", "b")
    assert read("Votes\nfilm,1,2\nx,1,3\n", rating_columns={"1": 1, "2": 2}).means.tolist() == [
        1.75
    ]


def test_names_that_look_alike(read):
    assert read("arm,reward\nZo\u00eb,1\nZoe\u0308,0\n").means.tolist() == [0.5]
    with pytest.warns(UserWarning, match="'ANN' and 'ann' do, and were kept as separate"):
        assert read("arm,reward\nann,1\nANN,0\n").names == ("ann", "ANN")


def test_arms_without_pulls_are_left_out_with_a_warning(read):
    with pytest.warns(UserWarning, match="left out 2 arm"):
        arms = read("successes,pulls\n0,0\n1,2\n0,0\n")
    assert (arms.names, arms.means.tolist()) == (("1",), [0.5])


def test_other_rewards_and_votes_give_categorical_arms(read):
    log = read("who,stars\na,1\nb,4.5\na,2\nb,4.5\n", reward_column="Stars", bounds=(1, 4.5))
    votes = read("item,bad,good\na,1,1\nb,0,3\na,2,0\n", rating_columns={"bad": 1, "good": 3})
    assert (type(log), log.names, log.means.tolist(), arguments_of(log._rewards)["bounds"]) == (
        fb.Categorical,
        ("a", "b"),
        [1.5, 4.5],
        [1, 4.5],
    )
    assert (type(votes), votes.means.tolist()) == (fb.Categorical, [1.5, 3])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("name,mean\n", "no rows"),
        ('name,mean\n"a\nb",0.5\n\nc,x\n', "line 5, column 'mean': expected a mean .* got 'x'"),
        ("name,mean\na,25\n", "line 2, column 'mean'.*percentage"),
        ("name,mean\na,\nb,0.1\n", "line 2, column 'mean'.*an empty cell"),
        ("nan\n0.5\n", "line 1.*got 'nan'"),
        ("#DIV/0!\n0.5\n", "line 1.*got '#DIV/0!'"),
        ("Arm 0.5\nArm 0.25\n", "line 1: several columns need a header"),
        ("0.5x\n0.5\n", "line 1.*got '0.5x'"),
        ("name,mean\n,0.5\nb,0.1\n", "line 2, column 'name': the name is missing"),
        ("name,mean\na,0.5\na,0.4\n", "line 3.*on line 2 too"),
        ("name,mean\na,0,5\n", "line 2: there are 3 cells under 2"),
        ('name,mean\n"a,0.5\nb,0.4\n', "line 2: a quote is unmatched"),
        ("name,mean\na,0.5\nb,0.3\nAverage,0.4\n", "line 4.*summary row"),
        ("name;mean\na;0.5\nb;0,4\n", "line 3.*other cells have '.'"),
        ("ad,clicks,views\na,3,2\n", "line 2, column 'clicks': 3 successes cannot come from 2"),
        ("ad,clicks,views\na,1,2.5\n", "whole number"),
        ("ad,clicks,views\na,0,0\n", "no arm .* has any pulls"),
        ("arm;reward\na;1,234\nb;2\n", "'1,234' could be 1234 or 1.234"),
        ("x,y,z\na,1,2\n", "its columns are 'x', 'y', 'z'; name them with --mean-column"),
        ("ad,clicks,views,impressions\na,1,2,3\n", "both 'views' and 'impressions'"),
        ("time,reward\n1,0\n2,1\n", "--name-column"),
        ("candidate,task,reward\na,x,1\na,y,1\nb,x,0\n", "--name-column"),
        ("day,wins,n\n1,1,9\n1,2,9\n2,1,9\n", "--name-column"),
        ("a,0.5\nb,0.4\n", "need a header"),
        (b"PK\x03\x04", "not a workbook"),
        (b"\x00\x00\x00\x81\x00", "cannot be read as text"),
    ],
)
def test_a_bad_file_gets_its_message(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_wrong_column_lists_the_right_ones(read):
    with pytest.raises(ValueError, match="no column 'rate'; its columns are 'name', 'mean'"):
        read(CLEAN, mean_column="rate")
    with pytest.raises(ValueError, match="not two"):
        read(CLEAN, mean_column="mean", reward_column="mean")


def test_the_captions():
    path = real_data("captions-651.csv")
    arms = fb.read_arms(
        path, name_column="target_id", successes_column="funny", pulls_column="count"
    )
    assert (len(arms), np.sort(arms.means)[:-4:-1].round(4).tolist()) == (
        9250,
        [0.2857, 0.2716, 0.2561],
    )
    rated = fb.read_arms(path, rating_columns={"unfunny": 1, "somewhat_funny": 2, "funny": 3})
    assert (rated.names[rated.means.argmax()], rated.means.max().round(4)) == ("5504", 1.7716)


def test_the_bluebirds():
    arms = fb.read_arms(real_data("bluebirds-answers.csv"))
    assert (len(arms), (np.sort(arms.means)[:-6:-1] * 108).round().tolist()) == (
        39,
        [96, 94, 93, 92, 86],
    )
