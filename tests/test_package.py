import ast
import graphlib
import importlib
import re
import sys

import pytest

import fastbandit as fb
from tests.helpers import EVERY, ROOT, python

# From the top down. A module may import only from its own package and from lower layers.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"study", "paper"},
    {"__init__"},
    {"experiment", "instances"},
    {"comparison"},
    {"algorithms"},
    {"engine", "rules"},
    {"contract", "arms"},
    {"statistics", "compiler"},
    {"tables", "protocol", "reporting"},
    {"caching", "checks", "version"},
    {"kernels"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imports():
    """Each module's name, and the package's modules that it imports anywhere in its text."""
    files = {
        ".".join(file.relative_to(ROOT / "fastbandit").with_suffix("").parts): file
        for file in (ROOT / "fastbandit").rglob("*.py")
    }
    found = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import) and node.names[0].name == "fastbandit":
                found[name].add("__init__")
            if isinstance(node, ast.ImportFrom) and node.module.startswith("fastbandit"):
                stem = node.module.split(".")[1:]
                for alias in node.names:
                    options = [[*stem, alias.name], [*stem, alias.name, "__init__"], stem]
                    targets = map(".".join, [*options, [*stem, "__init__"]])
                    found[name].add(next(target for target in targets if target in files))
    return found


def test_imports_point_down():
    found = {
        (own.split(".")[0], target.split(".")[0])
        for own, targets in imports().items()
        for target in targets
    }
    assert len(found) > 30
    assert {(own, to) for own, to in found if own != to and DEPTH[own] >= DEPTH[to]} == set()


def test_there_is_no_import_cycle():
    assert len(list(graphlib.TopologicalSorter(imports()).static_order())) > 100


def test_the_engine_knows_no_particular_arms():
    used = {to for own, targets in imports().items() if own.startswith("engine") for to in targets}
    assert {name for name in used if name.startswith("arms")} == {
        "arms.base",
        "arms.source",
    }


def test_the_public_names_are_these_and_no_more():
    algorithms = {type(make(1)).__name__ for name, make in EVERY.items() if name != "own"}
    assert set(fb.__all__) - algorithms == {
        "Algorithm", "Bernoulli", "Categorical", "Experiment", "Gaussian", "Oracle", "Request",
        "Result", "Rule", "RuleState", "lower_bound", "intervals",
        "ItemOracle", "ItemTable", "Arms", "Cost", "LowerBound", "OpenRequest", "Progress",
        "Status", "Trials", "__version__", "binomial", "compare", "instances",
        "read_arms", "run", "simulate", "top_k", "Thresholding", "optimal_shares", "Simulator",
    }  # fmt: skip
    assert fb.instances.__all__ == ["Listed", "Redrawn", "normal", "segment", "uniform"]
    assert fb.study.__all__ == ["Results", "load", "run"]


def test_importing_loads_only_what_numba_loads():
    code = """
import sys, numba
before = set(sys.modules)
import fastbandit
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert set(python(code).split()) <= {"fastbandit", "numba", "numpy"}


@pytest.mark.slow
def test_no_kernel_is_compiled_twice():
    for make in EVERY.values():
        for arms in (fb.instances.segment(200), fb.instances.Redrawn("normal", 3)):
            fb.simulate(make(1), arms, trials=2, rng=0, max_rounds=300)
    modules = [
        module
        for name, module in sys.modules.items()
        if name.startswith(("fastbandit.algorithms", "fastbandit.kernels", "fastbandit.rules"))
    ]
    kernels = {
        item for module in modules for item in vars(module).values() if hasattr(item, "py_func")
    }
    twice = {k.__name__ for k in kernels if k.targetoptions.get("nogil") and len(k.signatures) > 1}
    # These take arrays of several dtypes, and a rule's loops are compiled apart for `first_pulls`.
    by_dtype = {"add_up", "bet_on_scores", "count_up_to", "join", "_play_round", "spread"}
    assert twice - by_dtype - {"play_across_arms", "play_across_trials"} == set()
    assert "spread" in twice


@pytest.mark.parametrize("command", ["study run s.toml --out x", "reproduce --out x"])
def test_a_missing_extra_gives_the_install_line(command, tmp_path):
    code = """
import contextlib, sys
sys.modules["matplotlib"] = None
from fastbandit.cli import main
with contextlib.redirect_stderr(sys.stdout), contextlib.suppress(SystemExit):
    main()
"""
    assert 'pip install ".[study]"' in python(code, *command.split(), cwd=tmp_path)


def test_scipy_is_imported_only_under_the_compilers_lock():
    """Two threads that import its parts at once can deadlock."""
    for file in (ROOT / "fastbandit").rglob("*.py"):
        assert not re.search(r"^ +(from|import) scipy", file.read_text("utf-8"), re.M), file


def test_compiled_code_lives_where_the_disk_cache_looks():
    """The cache of a kernel is keyed on `kernels`, `compiler` and its own part of the package."""
    for name in imports():
        module, part = (
            importlib.import_module(f"fastbandit.{name}") if "__" not in name else fb,
            name.split(".")[0],
        )
        for function in (it.py_func for it in vars(module).values() if hasattr(it, "py_func")):
            if function.__module__ == module.__name__:
                used = (function.__globals__.get(key) for key in function.__code__.co_names)
                homes = {getattr(it, "__module__", getattr(it, "__name__", "")) for it in used}
                ours = {home.split(".")[1] for home in homes if home.startswith("fastbandit.")}
                assert ours <= {"kernels", "compiler", part}, function
