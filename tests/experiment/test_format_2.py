"""Stored files of format 2 show what they showed when they were made, and go on to the same end."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fastbandit as fb

SAMPLES = Path(__file__).parent / "samples"
EXPECTED = json.loads((SAMPLES / "expected.v2.json").read_text())
MEANS = np.array([0.25, 0.75, 0.5, 0.5, 0.875, 0.125])


def so_far(experiment):
    progress = experiment.progress()
    return [progress.round, list(progress.labels), progress.table["pulls"].tolist()]


def end_of(experiment):
    result = experiment.run(lambda arms, pulls: pulls * MEANS[arms])
    return [list(result.names), result.pulls, result.rounds, str(result.status)]


@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_is_whole_and_is_finished(name, tmp_path):
    """The rewards have no noise and two arms tie, so the end rests on the stored random choices."""
    experiment = fb.Experiment.open(shutil.copy(SAMPLES / f"{name}.v2.db", tmp_path))
    assert [so_far(experiment), end_of(experiment)] == EXPECTED[name]


def test_a_sample_knows_the_rows_that_it_has_counted(cli):
    shutil.copy(SAMPLES / "anytime-racing.v2.db", "e.db")
    before = so_far(fb.Experiment.open("e.db"))[2]
    Path("log.csv").write_text("arm,reward\nb,1\nc,0\nb,1\na,0\n")  # Only the last row is new.
    cli("experiment tell e.db log.csv")
    assert so_far(fb.Experiment.open("e.db"))[2] == [before[0] + 1, *before[1:]]
