"""Stored work outlives changes to the library, and to a user's algorithm."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

import fastbandit as fb
from fastbandit import study
from fastbandit.algorithms import catalogue
from fastbandit.contract.algorithm import added_later
from tests.helpers import PAC, ROOT, TwoSweeps

SAMPLES = Path(__file__).parent / "samples"
RACING = fb.Racing(k=2, **PAC, rounds=2)
ARMS = {"small": fb.instances.segment(5, k=2), "large": fb.instances.segment(50, k=2)}


def trials_in(out):
    frame = pd.read_parquet(Path(out) / "trials").astype({"cell": str})
    return frame.sort_values(["cell", "trial"]).astype(str).to_numpy().tolist()


def test_the_stored_sample_is_resumed_and_gains_cells(tmp_path):
    out = shutil.copytree(SAMPLES / "v1", tmp_path / "v1")
    algorithms = [RACING, fb.SequentialHalving(budget=5000, pooled=True)]
    study.run(algorithms, ARMS, trials=50, out=out)
    study.run(algorithms, ARMS, trials=50, out=tmp_path / "new")
    assert trials_in(out) == trials_in(tmp_path / "new")
    cells = json.loads((out / "manifest.json").read_text())["cells"]
    assert [cell["stream_revision"] for cell in cells.values()] == [1, 1, 2, 2]


@pytest.mark.parametrize("sample", ["v1-from-file", "v2-from-file"])
def test_a_stored_study_file_goes_on_to_the_end_that_its_release_came_to(cli, sample):
    shutil.copytree(SAMPLES / sample, "out")
    (spec,) = json.loads(Path("out/manifest.json").read_text())["specs"]
    Path("s.toml").write_text(spec.replace("trials = 10", "trials = 30"))
    rows = json.loads(cli("study run s.toml --out out --json").out)
    ends = {r["cell"]: [r["errors"], r["pulls_mean"], round(r["regret_mean"], 12)] for r in rows}
    assert ends == json.loads((SAMPLES / f"{sample}.json").read_text())


def test_a_cell_stays_on_its_own_stream(tmp_path):
    racing = fb.Racing(k=2, epsilon=0.01, delta=0.1, rounds=3)
    arms = {"many": fb.instances.uniform(3000, rng=0)}
    new = trials_in(study.run([racing], arms, trials=30, out=tmp_path / "new").path)
    old = study.run([racing], arms, trials=1, out=tmp_path / "old").path
    manifest = (old / "manifest.json").read_text()
    (old / "manifest.json").write_text(manifest.replace('revision": 2', 'revision": 1'))
    assert trials_in(study.run([racing], arms, trials=30, out=old).path) != new

    (old / "manifest.json").write_text(manifest.replace('revision": 2', 'revision": 0'))
    study.run([racing, RACING], arms, trials=30, out=old)  # Nothing is continued.
    with pytest.raises(ValueError, match=r"random stream 0, not 2.*afresh=True"):
        study.run([racing], arms, trials=31, out=old)
    study.run([racing], arms, trials=31, out=old, afresh=True)
    assert all(row in trials_in(old) for row in new)
    assert sum(len(pd.read_parquet(part)) for part in old.glob("replaced/*/*")) == 30


def test_a_new_parameter_of_a_built_in_algorithm_changes_no_id(tmp_path, monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class Grown(fb.Racing):
        eager: bool = added_later(False)

    monkeypatch.setitem(catalogue.CATALOGUE, "racing", Grown)
    monkeypatch.setitem(catalogue._NAMES, Grown, "racing")
    same, other = (Grown(k=2, **PAC, rounds=2, eager=eager) for eager in (False, True))
    ids = [
        r["cell"] for r in study.run([same, other], ARMS, trials=2, out=tmp_path / "s").summary()
    ]
    assert ids[:2] == [row["cell"] for row in study.load(SAMPLES / "v1").summary()]
    assert len(set(ids)) == 4

    path = shutil.copy(ROOT / "tests/experiment/samples/racing.v1.db", tmp_path)
    assert not fb.Experiment.open(path, algorithm=Grown(k=2, **PAC, rounds=4)).done
    with pytest.raises(ValueError, match="parameters"):
        fb.Experiment.open(path, algorithm=Grown(k=2, **PAC, rounds=4, eager=True))


def test_a_new_field_of_a_users_algorithm_keeps_its_files(tmp_path):
    grown = dataclass(frozen=True, kw_only=True)(
        type("TwoSweeps", (TwoSweeps,), {"__annotations__": {"extra": int}, "extra": 0})
    )
    before = study.run([TwoSweeps(k=2, pulls=9)], ARMS, trials=2, out=tmp_path / "s").summary()
    after = study.run([grown(k=2, pulls=9)], ARMS, trials=4, out=tmp_path / "s").summary()
    assert [(row["cell"], 4) for row in before] == [(row["cell"], row["trials"]) for row in after]
    path = shutil.copy(ROOT / "tests/experiment/samples/own.v1.db", tmp_path)
    assert not fb.Experiment.open(path, algorithm=grown(k=2, pulls=2000)).done
    with pytest.raises(ValueError, match="parameters"):
        fb.Experiment.open(path, algorithm=grown(k=2, pulls=2000, extra=1))
