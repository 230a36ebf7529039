from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastbandit.paper import experiments


def test_instances_have_the_authors_best_means():
    means = np.sort(experiments.instance("uniform", np.random.default_rng(0)).means)
    assert (means.size, means[-3:].tolist()) == (2000, [0.998337, 0.999199, 0.999875])


@pytest.mark.slow
def test_the_command_reproduces_the_paper_and_shows_where_it_does_not(cli):
    printed = cli("reproduce --out paper --only jin").out
    rounds, table = pd.read_csv("paper/table4.csv"), pd.read_csv("paper/table5.csv")
    in_paper = rounds.dropna(subset="paper_rounds")
    assert len(in_paper) == 24
    assert (abs(in_paper.rounds - in_paper.paper_rounds) <= 0.2).all()

    as_run = table[table.algorithm.str.contains("authors|Median")]
    assert (len(as_run), set(as_run.verdict), as_run.trials.min()) == (6, {"agrees"}, 1000)
    assert (abs(as_run.pulls / as_run.paper_pulls - 1) <= 0.25).all()
    assert (abs(as_run.rounds - as_run.paper_rounds) <= 3).all()
    assert set(table[table.algorithm.str.contains("proved")].verdict) == {"DIFFERS"}
    assert printed.count("DIFFERS") == (table.verdict == "DIFFERS").sum()

    ours = table[table.algorithm == "Racing (ours)"]
    assert (ours.pulls <= [3.2e5, 8e5, 4e6]).all()
    assert (ours.rounds <= 8).all()
    for name in ("figure1", "figure2"):
        assert len(pd.read_csv(f"paper/{name}.csv")) == 3 * 5 * 10


@pytest.mark.slow
def test_the_standard_methods_experiments_can_be_run_alone(cli):
    cli("reproduce --out paper --only garivier-kaufmann --only audibert")
    assert not Path("paper/table4.csv").exists()
    assert pd.read_csv("paper/garivier-kaufmann.csv").verdict.tolist() == ["agrees"] * 6
    rates = pd.read_csv("paper/audibert.csv").set_index(["experiment", "algorithm"])
    assert len(rates) == 5 * 6
    assert rates.error_rate_low[1, "Uniform"] < 0.43581 < rates.error_rate_high[1, "Uniform"]
