"""What a rule has to compile, and what it finds on the disk."""

import os
import re
import sys

import numba
import numpy as np
import pytest

from fastbandit.kernels.runtime import compiler
from fastbandit.kernels.sampling.normal import normal
from fastbandit.reporting.progress_bar import announce_compiling
from tests.helpers import python

SCRIPT = """
import math, types, numpy as np, fastbandit as fb
from fastbandit.kernels.runtime import compiler, watch
settings = types.ModuleType("settings")
settings.LIMIT, settings.add = {limit}, lambda a, b: a + b
class Mine(fb.Rule):
    def done(self, state):
        limit = settings.add(settings.LIMIT, math.floor(np.sqrt(4.0)))
        return state.t >= limit and state.t != -{unique}
watch.on_first_compilation(lambda: print("compiling"))
print(fb.run(Mine(), fb.Bernoulli([0.2, 0.8]), rng=0).pulls, len(compiler._C_FUNCTIONS))
"""


@pytest.mark.slow
def test_a_users_rule_is_compiled_once_for_all_processes_until_it_changes():
    unique = int.from_bytes(os.urandom(5))  # So that no earlier run has left it on the disk.

    def run(limit):
        return python(SCRIPT.format(limit=limit, unique=unique)).split()

    # It needs only itself, the best mean, and the stage that asks it.
    assert run(10) == ["compiling", "12", "3"]
    assert run(10) == ["12", "3"]
    assert run(20) == ["compiling", "22", "3"]


@pytest.mark.slow
def test_a_rule_that_hashes_strings_loads_from_the_disk():
    code = """
import fastbandit as fb
class Mine(fb.Rule):
    mode = "a"
    def done(self, state):
        return state.t >= 5 + (hash(self.mode) == state.t)
print(fb.run(Mine(), fb.Bernoulli([0.2, 0.8]), rng=0).pulls)
"""
    assert python(code).split() == python(code).split() == ["5"]


def test_only_a_terminal_or_a_notebook_is_told(capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    announce_compiling()
    assert capsys.readouterr().err == ""
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    announce_compiling()
    assert "is compiling" in capsys.readouterr().err


def test_a_c_function_lends_no_symbol_to_other_kernels():
    """LLVM changes how its helpers are called, so a kernel that was linked to one would crash."""

    def entry(x):
        return normal(np.uint64(x)) + normal(np.uint64(x + 1)) + normal(np.uint64(x + 2))

    compiler.c_function(entry, ((numba.int64,), numba.float64), "lender", on_disk=False)
    defined = re.findall(
        r"^define (\w+) .*?@(\S{6})", compiler._C_FUNCTIONS[-1].inspect_llvm(), re.M
    )
    assert {linkage for linkage, name in defined if name != "cfunc."} == {"private"}


@pytest.mark.slow
@pytest.mark.parametrize("statement", ["pass", "print(state.t)"])
def test_a_rule_from_the_disk_imports_nothing_and_may_print(statement, tmp_path):
    source = f"""
import fastbandit as fb
class Mine(fb.Rule):
    def done(self, state):
        {statement}
        return state.t >= 3 and state.t != -{int.from_bytes(os.urandom(5))}
"""
    for name in ("first", "second"):
        (tmp_path / f"{name}.py").write_text(source)
        code = (
            f"import {name}, sys; from fastbandit import *; run({name}.Mine(), Bernoulli([0, 1]))"
        )
        printed = python(f"{code}; print({{'first', 'second'}} & set(sys.modules))", cwd=tmp_path)
        assert ("3" in printed, printed.splitlines()[-1]) == (statement != "pass", f"{{'{name}'}}")
