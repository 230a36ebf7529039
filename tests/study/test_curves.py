"""Studies with checkpoints, and on redrawn Gaussian arms."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastbandit as fb
from fastbandit import study

SAMPLES = Path(__file__).parent / "samples"
ALGORITHMS = [fb.EBTC(epsilon=0.1, delta=0.1), fb.AnytimeRacing(epsilon=0.1, delta=0.1)]
ARMS = fb.instances.Redrawn("normal", 6, sd=0.5)
CHECKPOINTS = list(range(20, 700, 20))


def test_its_curves_are_those_of_a_simulation_however_the_trials_came(tmp_path):
    for trials in (70, 300):
        results = study.run(
            ALGORITHMS, [ARMS], trials=trials, out=tmp_path, checkpoints=CHECKPOINTS
        )
    curves = pd.read_csv(tmp_path / "checkpoints.csv")
    figures = {y: results.plot(y, "checkpoint").axes[0].lines for y in (None, "regret")}
    for at, (algorithm, row) in enumerate(zip(ALGORITHMS, results.summary(), strict=True)):
        runs = fb.simulate(algorithm, ARMS, trials=300, rng=0, checkpoints=CHECKPOINTS)
        own = curves[curves.cell == row["cell"]]
        assert own.checkpoint.tolist() == row["checkpoints"] == CHECKPOINTS
        assert own.errors.tolist() == (~runs.correct_at).sum(axis=0).tolist()
        assert row["regret_mean_at"] == pytest.approx(runs.regret_at.mean(axis=0))
        assert row["regret_se_at"] == pytest.approx(runs.regret_at.std(axis=0, ddof=1) / 300**0.5)
        assert figures["regret"][at].get_ydata() == pytest.approx(row["regret_mean_at"])
    assert figures[None][0].get_ydata()[0] == results.summary()[0]["error_rate_at"][0]
    assert "Regret against pulls" in results.report().read_text("utf-8")
    with pytest.raises(ValueError, match="y against checkpoints"):
        results.plot("pulls", "checkpoint")


def test_other_checkpoints_make_other_cells(tmp_path):
    for checkpoints in (None, [10, 20], [10, 30]):
        results = study.run(
            ALGORITHMS[1:], [ARMS], trials=20, out=tmp_path, checkpoints=checkpoints
        )
        if checkpoints is None:
            with pytest.raises(ValueError, match="have no checkpoints"):
                results.plot(x="checkpoint")
    assert len({row["pulls_mean"] for row in results.summary()}) == 1
    lines = results.plot("regret", "checkpoint").axes[0].lines
    assert [list(line.get_xdata()) for line in lines] == [[10, 20], [10, 30]]


def test_a_stored_study_with_checkpoints_opens_and_goes_on(cli):
    shutil.copytree(SAMPLES / "v3-checkpoints", "out")
    (row,) = study.load("out").summary()
    assert (row["checkpoints"], np.round(row["error_rate_at"], 9).tolist()) == (
        [0, 100, 1000],
        [0.75, 0.75, 0.35],
    )
    spec = json.loads(Path("out/manifest.json").read_text())["specs"][0]
    Path("s.toml").write_text(spec.replace("trials = 20", "trials = 50"))
    (longer,) = json.loads(cli("study run s.toml --out out --json").out)
    assert (longer["cell"], longer["trials"]) == (row["cell"], 50)
