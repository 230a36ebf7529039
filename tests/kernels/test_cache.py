"""These run a copy of the package in new processes, so they may damage its files."""

import os
import shutil
from pathlib import Path

import pytest

import fastbandit
from tests.helpers import python

PROBE = """
import fastbandit.protocol.streams as s
print(s.trial_streams(0, range(1))[0], sum(s.words.split.stats.cache_hits.values()))
"""


@pytest.fixture
def copy(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(fastbandit.__file__).parent, tmp_path / "fastbandit", ignore=ignored)
    return tmp_path


def probe(folder, code=PROBE, **variables):
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    return python(code, cwd=folder, env=environment | variables).split()


@pytest.mark.slow
def test_a_damaged_cache_is_replaced(copy):
    word, hits = probe(copy)
    assert hits == "0"
    (file,) = copy.rglob("*.nbc")
    sound = file.read_bytes()
    flipped = sound[:2000] + bytes([sound[2000] ^ 1]) + sound[2001:]
    for damaged in (b"", sound[: len(sound) // 2], flipped):
        file.write_bytes(damaged)
        assert probe(copy) == [word, "0"]
    assert probe(copy) == [word, "1"]


@pytest.mark.slow
def test_editing_a_callee_in_another_file_recompiles(copy):
    code = "import fastbandit as fb; print(*fb.top_k([0] * 100, 5, rng=0))"
    only_selection = (
        code + "; print(sum(fb.kernels.selection.top.select_top.stats.cache_hits.values()))"
    )
    *before, _ = probe(copy, only_selection)
    words = copy / "fastbandit/kernels/sampling/words.py"
    words.write_text(words.read_text("utf-8").replace("_ROUNDS = 7", "_ROUNDS = 8"), "utf-8")
    *after, hits = probe(copy, only_selection)
    assert hits == "0"
    assert after != before


def test_it_works_with_no_writable_folder(copy):
    blocked = copy / "fastbandit/kernels/sampling/__pycache__"
    blocked.touch()  # A file in the folder's place stops even root.
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"], str(blocked))
    word = str(fastbandit.protocol.streams.trial_streams(0, range(1))[0])
    assert probe(copy, **homes) == [word, "0"]
    assert not list(copy.rglob("*.nbc"))


@pytest.mark.slow
def test_a_processor_without_vector_extensions_gives_the_same_draws(copy):
    code = """
import fastbandit as fb, numpy as np
draws = fb.binomial(np.arange(3000), np.linspace(0, 1, 3000), rng=0)
print(draws.sum(), *fb.top_k(draws % 50, 70, rng=0))
"""
    assert (
        probe(copy, code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == python(code).split()
    )
